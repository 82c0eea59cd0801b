//! What can go wrong with layouts.

use tensorbits_graph::{CoordinateTag, GraphError, QueryError};
use tensorbits_shape::{Format, ShapeError, TensorShape};
use tensorbits_tensor::TensorError;

use crate::Layout;

/// A conversion cannot be planned or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum LayoutError {
    /// The text names no layout.
    #[error("expected a layout, one of {}, found {found:?}", Layout::names())]
    Name { found: String },
    /// A tensor's format is not that of the layout it is read as.
    #[error("expected a tensor in {expected}, found one in {found}")]
    Format { expected: String, found: Format },
    /// The layout takes another number of dims.
    #[error("{layout}: expected {expected}, found {found}")]
    Rank { layout: Layout, expected: String, found: usize },
    /// The two layouts do not describe the same axes.
    #[error("{layout}: expected to convert from or to one of {expected}, found {found}")]
    Axes { layout: Layout, expected: String, found: Layout },
    /// Two mappings describe tensors of different dims.
    #[error("expected a target mapping of the source's dims {expected:?}, found {found:?}")]
    Dims { expected: Vec<u64>, found: Vec<u64> },
    /// Elements of this width cannot be converted.
    #[error("expected elements of 4, 6, 8, 16, 32 or 64 bits, found {found}")]
    Width { found: u32 },
    /// Chips differ in C0 for elements of this width.
    #[error("{layout}: expected a C0, which has no default for {bits}-bit elements, found none")]
    MissingC0 { layout: Layout, bits: u32 },
    /// C0 is zero, or not given where nothing implies one.
    #[error("{layout}: expected a C0 of at least 1, found {}", if found.is_some() { "0" } else { "none" })]
    ZeroC0 { layout: Layout, found: Option<u32> },
    /// A C0 is given, but would have no effect.
    #[error("{layout}: expected no C0, since the layout has none, found {found}")]
    UnusedC0 { layout: Layout, found: u32 },
    /// The fill has bits that an element does not.
    #[error("expected a fill that fits in {bits} bits, found {found:#x}")]
    Fill { bits: u32, found: u64 },
    /// The padded tensor cannot be addressed.
    #[error("expected a padded tensor of under 2^{} bits, found a larger one", usize::BITS - 1)]
    TooLarge,
    /// A graph that must be evaluated index by index is over the limit for that.
    #[error(
        "expected under {} places for a graph that runs index by index, found {found}",
        u32::MAX
    )]
    TooManyIndexes { found: usize },
    /// The allocator refused.
    #[error("expected {bytes} bytes of free memory, found fewer")]
    Memory { bytes: usize },
    /// An axis or the offset of a mapping has no size.
    #[error("expected a size on dimension {dimension}, found none")]
    MissingSize { dimension: CoordinateTag },
    /// The graph sends two elements to one place. They are numbered in row-major order.
    #[error("expected one element at offset {offset}, found elements {first} and {second}")]
    Collision { offset: usize, first: usize, second: usize },
    /// The graph sends an element outside the buffer.
    #[error("expected every offset below the buffer's {len} places, found {found}")]
    OutOfBounds { len: usize, found: u64 },
    /// The buffer has fewer places than there are elements.
    #[error("expected a buffer with places for {elements} elements, found {found}")]
    TooFewPlaces { elements: usize, found: usize },
    /// The source or the target has the wrong length.
    #[error("expected a {buffer} of {expected} bytes for shape {shape}, found {found}")]
    Length { buffer: &'static str, shape: Box<TensorShape>, expected: usize, found: usize },
    /// A tensor's elements have another width than the plan's.
    #[error("expected elements of {expected} bits, as planned, found {found}")]
    PlannedWidth { expected: u32, found: u32 },
    /// The graph has no answer for the offset.
    #[error(transparent)]
    Query(#[from] QueryError),
    /// A shape is not fully defined, or does not fit.
    #[error(transparent)]
    Shape(#[from] ShapeError),
    /// A tensor has the wrong shape, or cannot be allocated.
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

impl From<GraphError> for LayoutError {
    fn from(error: GraphError) -> Self {
        Self::Query(error.into())
    }
}
