//! What can go wrong with shapes and formats.

use alloc::string::String;

/// A shape cannot answer a question, or two shapes do not go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum ShapeError {
    /// The rank is needed, but unknown.
    #[error("expected a known rank, found an unknown one")]
    UnknownRank,
    /// A dim is needed, but unknown.
    #[error("expected a known size on axis {axis}, found {found}")]
    UnknownDim { axis: usize, found: i64 },
    /// An element count or a stride does not fit in an `i64`.
    #[error("expected dims whose product is at most {}, found a larger one", i64::MAX)]
    Overflow,
    /// The ranks differ.
    #[error("expected rank {expected}, found rank {found}")]
    RankMismatch { expected: usize, found: usize },
    /// Two known sizes of one axis differ.
    #[error("expected size {expected} on axis {axis}, found {found}")]
    DimMismatch { axis: usize, expected: i64, found: i64 },
    /// Two sizes differ and neither is 1. The axis is one of the broadcast result.
    #[error("cannot broadcast axis {axis}: expected equal sizes or a 1, found {left} and {right}")]
    Broadcast { axis: usize, left: i64, right: i64 },
    /// A reshape would change the number of elements.
    #[error("cannot reshape: expected dims that hold {expected} elements, found {found}")]
    ElementCount { expected: i64, found: i64 },
    /// No single size of the inferred axis keeps the number of elements.
    #[error(
        "cannot infer axis {axis}: expected the other dims to divide {elements} elements, \
         found their product to be {others}"
    )]
    NotInferable { axis: usize, elements: i64, others: i64 },
    /// An index has the wrong number of coordinates.
    #[error("expected an index with {rank} coordinates, found {found}")]
    IndexRank { rank: usize, found: usize },
    /// A coordinate lies outside its axis.
    #[error("expected an index in 0..{size} on axis {axis}, found {found}")]
    IndexOutOfBounds { axis: usize, size: i64, found: i64 },
}

/// Text is not a shape.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum ParseShapeError {
    /// The text is blank, or its bracket is not closed.
    #[error("expected a shape such as [2,3], 2x3 or [?,3], found {found:?}")]
    Syntax { found: String },
    /// A dim is neither an `i64` nor `?`.
    #[error("expected a 64-bit integer or ? on axis {axis}, found {found:?}")]
    Dim { axis: usize, found: String },
    /// What follows the dims is not a format.
    #[error(transparent)]
    Format(#[from] FormatError),
}

/// A number or a name is not a format.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The primary format is unassigned, or a reserved bit is set.
    #[error("expected a format code with a known low byte and bits 28 to 31 clear, found {0:#x}")]
    Code(i32),
    /// The C0 bit field cannot hold this size.
    #[error("expected a C0 that is a power of two up to 16384, found {0}")]
    C0(u32),
    /// The text names no format.
    #[error("expected a format such as NCHW or FRACTAL_Z:sub=2:c0=32, found {0:?}")]
    Name(String),
}
