//! Both graphs and the mapper between them.

use crate::{
    ConnectionKey, ConnectionSpec, ControlGraph, ControlTag, CoordinateGraph, CoordinateTag,
    Dimension, DimensionKind, DimensionType, Element, KeyTaken, LookupError, Mapper,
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
    /// [`get_dimension`](Self::get_dimension) finds it under `key`. The key `()` stands for the
    /// dimension's own axis number.
    ///
    /// # Panics
    ///
    /// Where [`try_add_dimension`](Self::try_add_dimension) fails.
    #[track_caller]
    pub fn add_dimension<T: DimensionType>(
        &mut self,
        control: ControlTag,
        key: impl ConnectionKey,
        dimension: T,
    ) -> CoordinateTag {
        match self.try_add_dimension(control, key, dimension) {
            Ok(tag) => tag,
            Err(error) => panic!("{error}"),
        }
    }

    /// As [`add_dimension`](Self::add_dimension). Fails, changing nothing, if `control` already has
    /// a coordinate under `key` that is still in the graph.
    pub fn try_add_dimension(
        &mut self,
        control: ControlTag,
        key: impl ConnectionKey,
        dimension: impl Into<Dimension>,
    ) -> Result<CoordinateTag, KeyTaken> {
        let dimension = dimension.into();
        let spec = key.spec_on_axis(dimension.kind(), dimension.dim().unwrap_or(0));
        match self.mapper.get(control, spec).filter(|&tag| self.coordinates.get(tag).is_some()) {
            Some(tag) => Err(KeyTaken { control, spec, tag }),
            None => Ok(self.replace_dimension(control, spec, dimension)),
        }
    }

    /// As [`add_dimension`](Self::add_dimension), but takes the key from any coordinate that has
    /// it. That coordinate stays in the graph.
    pub fn replace_dimension(
        &mut self,
        control: ControlTag,
        key: impl ConnectionKey,
        dimension: impl Into<Dimension>,
    ) -> CoordinateTag {
        let dimension = dimension.into();
        let spec = key.spec_on_axis(dimension.kind(), dimension.dim().unwrap_or(0));
        let tag = self.coordinates.add_node(dimension);
        self.mapper.connect(control, tag, spec);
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
        let dim = self.coordinates.node(coordinate).ok().and_then(Dimension::dim);
        self.mapper.connect(control, coordinate, key.spec_on_axis(T::KIND, dim.unwrap_or(0)))
    }

    /// The dimension that `control` has under `key`, which must be exactly a `T`.
    ///
    /// The key is a [`ConnectionSpec`], a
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
        self.look_up(control, key.spec(T::KIND), T::KIND, Dimension::downcast)
    }

    /// As [`get_dimension`](Self::get_dimension), for a kind that is known only at run time.
    pub fn get_dimension_of_kind(
        &self,
        kind: DimensionKind,
        control: ControlTag,
        key: impl ConnectionKey,
    ) -> Result<(CoordinateTag, &Dimension), LookupError> {
        self.look_up(control, key.spec(kind), kind, |node| (node.kind() == kind).then_some(node))
    }

    #[inline]
    fn look_up<T>(
        &self,
        control: ControlTag,
        spec: ConnectionSpec,
        wanted: DimensionKind,
        downcast: impl FnOnce(&Dimension) -> Option<&T>,
    ) -> Result<(CoordinateTag, &T), LookupError> {
        let Some(tag) = self.mapper.get(control, spec) else {
            return Err(LookupError::NotConnected { control, spec, wanted });
        };
        match self.coordinates.get(tag) {
            None => Err(LookupError::Dangling { control, spec, wanted, tag }),
            Some(Element::Edge(edge)) => {
                Err(LookupError::NotADimension { control, spec, wanted, tag, found: edge.name() })
            }
            Some(Element::Node(node)) => match downcast(node) {
                Some(dimension) => Ok((tag, dimension)),
                None => {
                    Err(LookupError::WrongKind { control, spec, wanted, tag, found: node.kind() })
                }
            },
        }
    }
}
