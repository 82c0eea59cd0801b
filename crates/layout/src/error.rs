//! What can go wrong with layouts.

use tensorbits_graph::{CoordinateTag, ExprError, GraphError, QueryError};
use tensorbits_shape::{Format, ShapeError, TensorShape};
use tensorbits_tensor::TensorError;

use crate::{Instruction, Layout};

/// A conversion cannot be planned or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum LayoutError {
    /// The text names no layout.
    #[error("expected a layout, one of {}, found {found:?}", Layout::names())]
    Name { found: String },
    /// The text names none of the things that it could.
    #[error("expected {of}, one of {expected}, found {found:?}")]
    Choice { of: &'static str, expected: String, found: String },
    /// An argument is missing, or does not go with the others.
    #[error("{argument}: expected {expected}, found {found}")]
    Argument { argument: &'static str, expected: String, found: String },
    /// The text is no CuTe layout. `at` counts bytes.
    #[error("CuTe layout: expected {expected} at position {at}, found {found:?}")]
    Cute { at: usize, expected: String, found: String },
    /// The operand is never in registers.
    #[error(
        "{instruction}: expected the operand A or D, found B, which stays in shared memory in a layout such as swizzle_128b"
    )]
    NoFragment { instruction: Instruction },
    /// The banks of the instruction's GPUs are not modelled.
    #[error("{instruction}: expected a choice of banks, since RDNA's are not modelled, found none")]
    NoBanks { instruction: Instruction },
    /// A fragment does not fit the tile that it is read from.
    #[error("expected a tile of two axes and at least {least:?}, found {found:?}")]
    Tile { least: [u64; 2], found: Vec<u64> },
    /// A map does not lead from lanes and slots to what is needed. `found` counts its two sides.
    #[error("expected a map from a lane and a slot to {wanted} dimensions, found one from {} to {}", found[0], found[1])]
    LaneMap { wanted: usize, found: [usize; 2] },
    /// Elements of this width straddle banks.
    #[error(
        "expected elements of a power of two of bits up to 128, found {found}; count bytes instead"
    )]
    AccessWidth { found: u32 },
    /// The lanes cannot move so many elements at once.
    #[error("expected a vector of a power of two of elements up to {most}, found {found}")]
    Vector { most: u64, found: u64 },
    /// The rows do not split into a gate half and an up half.
    #[error("{layout}: expected an even number of rows, found {found}")]
    OddRows { layout: Layout, found: u64 },
    /// A swizzled row does not split into its 16-byte parts.
    #[error("{layout}: expected a C0 that is a power of two of at least {least}, found {found}")]
    SwizzleC0 { layout: Layout, least: u32, found: u32 },
    /// A plan whose rows start on bytes is applied to a tensor.
    #[error(
        "expected bytes for a plan whose rows start on bytes, found a tensor, whose rows run on"
    )]
    RowsOnBytes,
    /// The graph sends an element into padding.
    #[error("expected an offset for the element {index:?}, found padding")]
    NoPlace { index: Vec<u64> },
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
    /// Chips differ in C0 for elements of this width, or it makes no whole block.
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

impl From<ExprError> for LayoutError {
    fn from(error: ExprError) -> Self {
        Self::Query(error.into())
    }
}

impl From<GraphError> for LayoutError {
    fn from(error: GraphError) -> Self {
        Self::Query(error.into())
    }
}
