//! What can go wrong in quantising.

use tensorbits_minifloat::{FloatFormat, MinifloatError};
use tensorbits_tensor::{DataType, Tensor, TensorError};

use crate::{Maker, Part, ScaleRule, Scheme};

/// A refused call. One that fails part of the way may have written some of its output.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum QuantError {
    /// The input holds a NaN or an infinity. `index` counts in row-major order.
    #[error("expected a finite value at index {index}, found {value}")]
    NonFinite { index: usize, value: f64 },
    /// An f64 is too large for the scales, which are worked out in f32.
    #[error("expected a value within the range of f32 at index {index}, found {value:e}")]
    BeyondF32 { index: usize, value: f64 },
    /// The scheme has no such rule.
    #[error("{scheme} takes {}, found {rule}", match scheme.rules().next() {
        Some(_) => format!("the scale rules {}", list(scheme.rules())),
        None => "given scales and no scale rule".into(),
    })]
    Rule { scheme: Scheme, rule: ScaleRule },
    /// The maker has no recipe for the scheme under this rule.
    #[error("expected a scheme and scale rule that {maker} has, found {scheme} under {rule}")]
    Recipe { maker: Maker, scheme: Scheme, rule: ScaleRule },
    /// A buffer is missing, or was given to a scheme that has no such part.
    #[error("{scheme} {}", match scheme.parts().get(*part) {
        Some(()) => format!("expected {part}, found none"),
        None => format!("has no {part}, found some"),
    })]
    Part { scheme: Scheme, part: Part },
    /// The scheme needs whole blocks, and they do not divide the last axis.
    #[error("expected a last dim that is a multiple of {run} for {scheme}, found dims {dims:?}")]
    PartialBlock { scheme: Scheme, run: usize, dims: Vec<usize> },
    /// A tensor scale is missing, or was given to a scheme that has none.
    #[error("{scheme} {}", match scheme.has_tensor_scale() {
        true => "expected a tensor scale, found none",
        false => "has no tensor scale, found one",
    })]
    TensorScale { scheme: Scheme },
    /// A tensor scale, a largest magnitude or an importance was given that cannot be one.
    #[error("expected {expected}, found {found:?}")]
    Scale { expected: &'static str, found: f64 },
    /// The blocks cannot run along this axis.
    #[error("expected {expected} for {scheme} on a tensor of rank {rank}, found axis {axis}")]
    Axis { scheme: Scheme, expected: &'static str, rank: usize, axis: usize },
    /// A buffer does not fit the dims.
    #[error("expected {expected} {what} for dims {dims:?}, found {found}")]
    Length { what: &'static str, dims: Vec<usize>, expected: usize, found: usize },
    /// The dims describe more than memory can hold.
    #[error("expected dims that fit in memory, found {dims:?}")]
    TooLarge { dims: Vec<usize> },
    /// The operands of a product do not fit each other.
    #[error("expected operands of dims {expected}, found {left:?} and {right:?}")]
    Operands { expected: &'static str, left: Vec<usize>, right: Vec<usize> },
    /// A tensor's elements, or those asked for, are not of a type that the call converts.
    #[error("expected {expected}, found {found}")]
    DataType { expected: &'static str, found: DataType },
    /// A format that cannot be the element of a scheme.
    #[error("expected a signed element format, found {0}")]
    Element(FloatFormat),
    /// A name or a part of a scheme that does not exist.
    #[error("expected {expected}, found {found}")]
    Unknown { expected: String, found: String },
    /// Any of the others, from a call that was given a [`Tensor`].
    #[error("tensor {name:?}: {error}")]
    InTensor { name: String, error: Box<Self> },
    /// An element conversion failed.
    #[error(transparent)]
    Minifloat(#[from] MinifloatError),
    /// A tensor could not be made.
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

impl QuantError {
    pub(crate) fn in_tensor(self, tensor: &Tensor<'_>) -> Self {
        Self::InTensor { name: tensor.name().into(), error: self.into() }
    }
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The start of a user's text, escaped and in quotes.
pub(crate) fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(80)];
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}

#[inline]
pub(crate) fn require_length(
    what: &'static str,
    dims: &[usize],
    expected: usize,
    found: usize,
) -> Result<(), QuantError> {
    if expected == found {
        return Ok(());
    }
    Err(QuantError::Length { what, dims: dims.to_vec(), expected, found })
}

/// A vector of zeros that takes no memory until it is written.
pub(crate) fn zeros<T: bytemuck::Zeroable>(
    len: usize,
    dims: &[usize],
) -> Result<Vec<T>, QuantError> {
    bytemuck::try_zeroed_vec(len).map_err(|()| QuantError::TooLarge { dims: dims.to_vec() })
}
