//! What can go wrong with tensors and element types.

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;

use crate::{DataType, ShapeError, TensorShape};

/// Something is wrong with a tensor, or with what was asked of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct TensorError(Box<Details>);

/// Boxed, so that reading an element returns its result in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    tensor: String,
    kind: TensorErrorKind,
    /// The expected and the found shape, where their ranks differ.
    shapes: Option<[TensorShape; 2]>,
}

impl fmt::Display for TensorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { tensor, kind, shapes } = &*self.0;
        write!(f, "tensor {tensor:?}: ")?;
        let Some([expected, found]) = shapes else { return kind.fmt(f) };
        write!(f, "expected shape {expected} of rank {}, ", expected.dim_sizes().len())?;
        write!(f, "found {found} of rank {}", found.dim_sizes().len())
    }
}

impl TensorError {
    #[cold]
    pub(crate) fn new(tensor: &str, kind: impl Into<TensorErrorKind>) -> Self {
        Self(Box::new(Details { tensor: tensor.into(), kind: kind.into(), shapes: None }))
    }

    /// The error for a tensor whose shape is not the one required.
    #[cold]
    pub(crate) fn of_shapes(tensor: &str, error: ShapeError, shapes: [&TensorShape; 2]) -> Self {
        let mut this = Self::new(tensor, error);
        if matches!(error, ShapeError::RankMismatch { .. }) {
            this.0.shapes = Some(shapes.map(TensorShape::clone));
        }
        this
    }

    /// The name of the tensor.
    pub fn tensor_name(&self) -> &str {
        &self.0.tensor
    }

    /// What is wrong.
    pub fn kind(&self) -> &TensorErrorKind {
        &self.0.kind
    }
}

/// The cause of a [`TensorError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum TensorErrorKind {
    /// The shape is not fully known, is not the one required, or does not hold an index.
    #[error(transparent)]
    Shape(#[from] ShapeError),
    /// The tensor is empty, and must not be.
    #[error("expected a size of at least 1 on axis {axis}, found 0")]
    ZeroDim { axis: usize },
    /// The element type is a string or opaque.
    #[error("expected a data type with a fixed width, found {found}")]
    NoWidth { found: DataType },
    /// The data would not fit in memory.
    #[error("expected a size that fits in memory, found {elements} elements of {data_type}")]
    TooLarge { elements: i64, data_type: DataType },
    /// The data is longer or shorter than the shape says.
    #[error("expected {expected} bytes for {elements} elements of {data_type}, found {found}")]
    DataLength { expected: u64, found: u64, elements: i64, data_type: DataType },
    /// A slice or a `Vec` has more or fewer values than the shape says.
    #[error("expected {expected} values to fill the shape, found {found}")]
    ValueCount { expected: usize, found: usize },
    /// The data is behind a shared borrow, so a write could not reach it.
    #[error(
        "expected writable data, found a shared borrow; lend the data mutably, or copy it with \
         make_mut"
    )]
    ReadOnly,
    /// A code has more bits than an element.
    #[error("expected a code of at most {bits} bits, found {found:#x}")]
    Code { bits: u32, found: u128 },
    /// A byte of a `bool` tensor is neither 0 nor 1, which no Rust `bool` can be.
    #[error("expected 0 or 1 in each bool, found {found} at position {position}")]
    NotABool { position: usize, found: u8 },
    /// A descriptor has elements but no data.
    #[error("expected {expected} bytes of data, found none set")]
    MissingData { expected: u64 },
    /// A descriptor's data size reaches past the end of its data.
    #[error("expected at least {data_size} bytes, as the data size says, found {found}")]
    DataSize { data_size: u64, found: u64 },
    /// The elements are of another type than the one asked for.
    #[error("expected elements of type {expected}, found {found}")]
    DataType { expected: DataType, found: DataType },
    /// Borrowed data cannot be viewed as a slice where it lies.
    #[error("expected data aligned to {alignment} bytes, found it {excess} past such an address")]
    Misaligned { alignment: usize, excess: usize },
}

/// Text names no [`DataType`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a data type such as float32, bfloat16 or float8_e4m3fn, found {found:?}")]
pub struct ParseDataTypeError {
    pub(crate) found: String,
}
