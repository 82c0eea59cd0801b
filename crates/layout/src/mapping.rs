//! A layout for a tensor of known dims: a graph from the tensor's axes to an offset.

use smallvec::SmallVec;
use tensorbits_graph::{
    CompiledQuery, CoordinateGraph, CoordinateTag, Direction, IndexMap, QueryError,
};
use tensorbits_shape::{ShapeError, TensorShape};

use crate::plan::{LastSwizzle, Program};
use crate::{Layout, LayoutError};

/// Where each element of a tensor is stored: a coordinate graph that leads forward from one
/// dimension for each axis to the offset in a buffer, counted in elements.
///
/// [`Layout::mapping`] makes one for a named layout, and [`new`](Self::new) from your own graph.
/// Either goes to [`Plan::new`](crate::Plan::new).
#[derive(Clone, Debug)]
pub struct Mapping {
    graph: CoordinateGraph,
    axes: SmallVec<[CoordinateTag; 6]>,
    offset: CoordinateTag,
    dims: SmallVec<[u64; 6]>,
    shape: TensorShape,
    pub(crate) elements: usize,
    pub(crate) places: usize,
    /// `None` if the graph has to be evaluated index by index.
    pub(crate) program: Option<Program>,
    /// What follows `program`.
    pub(crate) swizzle: Option<LastSwizzle>,
}

impl Mapping {
    /// The mapping that `graph` gives from `axes`, whose sizes are the tensor's dims, to `offset`,
    /// whose size is the buffer's. Places that no element maps to are padding.
    ///
    /// Fails if one of those sizes is missing or the offset cannot be computed from the axes.
    /// Whether each element gets a place of its own is checked by [`Plan::new`](crate::Plan::new).
    pub fn new(
        graph: CoordinateGraph,
        axes: &[CoordinateTag],
        offset: CoordinateTag,
    ) -> Result<Self, LayoutError> {
        let size = |dimension| {
            let found =
                graph.node(dimension)?.size_expr().ok_or(LayoutError::MissingSize { dimension })?;
            found
                .constant()
                .ok_or_else(|| LayoutError::from(QueryError::NotConstant { dimension, found }))
        };
        let dims = axes.iter().copied().map(size).collect::<Result<SmallVec<_>, _>>()?;
        let elements = count(&dims)?;
        let places = count(&[size(offset)?])?;
        let swizzle = LastSwizzle::of(&graph, offset, places);
        let end = swizzle.map_or(offset, |swizzle| swizzle.input);
        let program = if places < elements { None } else { Program::of(&graph, axes, end)? };
        let swizzle = swizzle.filter(|_| program.is_some());
        if program.is_none() {
            graph.compile(Direction::Forward, axes, &[offset])?;
        }
        let shape = TensorShape::from_sizes([places])?;
        Ok(Self {
            graph,
            axes: axes.into(),
            offset,
            dims,
            shape,
            elements,
            places,
            program,
            swizzle,
        })
    }

    /// The mapping of a tensor that is stored in row-major order.
    pub fn row_major(shape: impl Into<TensorShape>) -> Result<Self, LayoutError> {
        let shape = shape.into();
        Layout::Nd.mapping(&shape, None)?.with_shape(shape)
    }

    /// This mapping with the dims and format that a tensor stored in it gets, in place of one flat
    /// `ND` axis. Fails unless they hold as many elements as the buffer has places.
    pub fn with_shape(self, shape: impl Into<TensorShape>) -> Result<Self, LayoutError> {
        let shape = shape.into();
        let (expected, found) = (self.places as i64, shape.try_num_elements()?);
        if found != expected {
            return Err(ShapeError::ElementCount { expected, found }.into());
        }
        Ok(Self { shape, ..self })
    }

    /// The graph.
    pub fn graph(&self) -> &CoordinateGraph {
        &self.graph
    }

    /// The graph's dimension for each axis of the tensor.
    pub fn axes(&self) -> &[CoordinateTag] {
        &self.axes
    }

    /// The graph's dimension for the offset.
    pub fn offset(&self) -> CoordinateTag {
        self.offset
    }

    /// The tensor's logical dims.
    pub fn dims(&self) -> &[u64] {
        &self.dims
    }

    /// The storage shape, with its format.
    pub fn shape(&self) -> &TensorShape {
        &self.shape
    }

    /// How many places of the buffer hold no element, if no two elements share one.
    pub fn padding(&self) -> usize {
        self.places.saturating_sub(self.elements)
    }

    /// The query from an element's index to its offset.
    pub fn offset_query(&self) -> Result<CompiledQuery, LayoutError> {
        Ok(self.graph.compile(Direction::Forward, &self.axes, &[self.offset])?)
    }

    /// The map from every element's index to its offset, which answers questions such as whether
    /// it is one to one.
    pub fn index_map(&self) -> Result<IndexMap, LayoutError> {
        Ok(self.graph.index_map(Direction::Forward, &self.axes, &[self.offset])?)
    }
}

/// The product of `sizes`, if it is small enough to be an offset.
fn count(sizes: &[u64]) -> Result<usize, LayoutError> {
    if sizes.contains(&0) {
        return Ok(0);
    }
    let product = sizes.iter().try_fold(1_isize, |n, &size| n.checked_mul(size.try_into().ok()?));
    product.map(|product| product as usize).ok_or(LayoutError::TooLarge)
}
