//! Both graphs and the mapper between them.

use crate::{
    ConnectionKey, ControlGraph, ControlTag, CoordinateGraph, CoordinateTag, DimensionType,
    Element, LookupError, Mapper,
};

/// A kernel: where its elements live, what it does, and which operation uses which coordinate.
#[derive(Clone, Debug, Default)]
pub struct KernelGraph {
    /// The dimensions.
    pub coordinates: CoordinateGraph,
    /// The operations.
    pub control: ControlGraph,
    /// The connections from operations to dimensions.
    pub mapper: Mapper,
}

impl KernelGraph {
    /// An empty kernel.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `dimension` and connects `control` to it, so that
    /// [`get_dimension`](Self::get_dimension) finds it under `key`.
    pub fn add_dimension<T: DimensionType>(
        &mut self,
        control: ControlTag,
        key: impl ConnectionKey,
        dimension: T,
    ) -> CoordinateTag {
        let tag = self.coordinates.add_node(dimension);
        self.connect::<T>(control, key, tag);
        tag
    }

    /// Connects `control` to an existing dimension, under the spec that `key` stands for when a `T`
    /// is wanted. Returns the coordinate that this replaces, as [`Mapper::connect`] does.
    pub fn connect<T: DimensionType>(
        &mut self,
        control: ControlTag,
        key: impl ConnectionKey,
        coordinate: CoordinateTag,
    ) -> Option<CoordinateTag> {
        self.mapper.connect(control, coordinate, key.spec(T::KIND))
    }

    /// The dimension that `control` has under `key`, which must be exactly a `T`.
    ///
    /// The key is a [`ConnectionSpec`](crate::ConnectionSpec), a
    /// [`NaryArgument`](crate::NaryArgument), a sub-dimension number, or `()` for number 0. Nothing
    /// is allocated, and the control graph is not consulted.
    ///
    /// ```
    /// use tensorbits_graph::dimension::{ElementNumber, MacroTile, VGPR};
    /// use tensorbits_graph::{KernelGraph, NaryArgument, Operation};
    ///
    /// let mut kernel = KernelGraph::new();
    /// let load = kernel.control.add_node(Operation::LoadTiled);
    /// let tile = kernel.add_dimension(load, (), MacroTile::with_sizes([64, 32]));
    /// kernel.add_dimension(load, 1, ElementNumber::sized(4));
    /// kernel.add_dimension(load, NaryArgument::Dest, VGPR::default());
    ///
    /// let (tag, found) = kernel.get_dimension::<MacroTile>(load, ())?;
    /// assert_eq!((tag, &found.sizes[..]), (tile, &[64, 32][..]));
    /// assert_eq!(kernel.get_dimension::<ElementNumber>(load, 1)?.1.size, Some(4));
    /// assert_eq!(
    ///     kernel.get_dimension::<MacroTile>(load, NaryArgument::Dest).unwrap_err().to_string(),
    ///     "control 1, connection DEST: expected a MacroTile, found a VGPR at coordinate 3"
    /// );
    /// # Ok::<(), tensorbits_graph::LookupError>(())
    /// ```
    #[inline]
    #[doc(alias = "getDimension")]
    pub fn get_dimension<T: DimensionType>(
        &self,
        control: ControlTag,
        key: impl ConnectionKey,
    ) -> Result<(CoordinateTag, &T), LookupError> {
        let (spec, wanted) = (key.spec(T::KIND), T::KIND);
        let Some(tag) = self.mapper.get(control, spec) else {
            return Err(LookupError::NotConnected { control, spec, wanted });
        };
        match self.coordinates.get(tag) {
            None => Err(LookupError::Dangling { control, spec, wanted, tag }),
            Some(Element::Edge(edge)) => {
                Err(LookupError::NotADimension { control, spec, wanted, tag, found: edge.name() })
            }
            Some(Element::Node(node)) => match node.downcast() {
                Some(dimension) => Ok((tag, dimension)),
                None => {
                    Err(LookupError::WrongKind { control, spec, wanted, tag, found: node.kind() })
                }
            },
        }
    }
}
