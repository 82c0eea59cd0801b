//! What can go wrong in a product, a comparison or a rearrangement.

use tensorbits_layout::LayoutError;
use tensorbits_minifloat::MinifloatError;
use tensorbits_quant::QuantError;
use tensorbits_tensor::TensorError;

/// A refused call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum VerifyError {
    /// The hardware has no instruction for these operands, or the call does not take their type.
    #[error("{object}: expected {expected}, found {found}")]
    Type { object: &'static str, expected: String, found: String },
    /// The dims of an operand do not fit the call or the other operands.
    #[error("{object}: expected {expected}, found dims {found:?}")]
    Dims { object: &'static str, expected: String, found: Vec<usize> },
    /// An option or a name is not one that the call takes.
    #[error("{object}: expected {expected}, found {found}")]
    Option { object: &'static str, expected: String, found: String },
    /// Elements could not be converted.
    #[error(transparent)]
    Minifloat(#[from] MinifloatError),
    /// A quantised tensor could not be made or read.
    #[error(transparent)]
    Quant(#[from] QuantError),
    /// A layout does not apply.
    #[error(transparent)]
    Layout(#[from] LayoutError),
    /// A tensor could not be made.
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

impl VerifyError {
    pub(crate) fn of_type(
        object: &'static str,
        expected: impl ToString,
        found: impl ToString,
    ) -> Self {
        Self::Type { object, expected: expected.to_string(), found: found.to_string() }
    }

    pub(crate) fn of_dims(object: &'static str, expected: impl ToString, found: &[usize]) -> Self {
        Self::Dims { object, expected: expected.to_string(), found: found.to_vec() }
    }

    pub(crate) fn of_option(
        object: &'static str,
        expected: impl ToString,
        found: impl ToString,
    ) -> Self {
        Self::Option { object, expected: expected.to_string(), found: found.to_string() }
    }
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A zero for each element of a tensor of `dims`, or an error if memory cannot hold them.
pub(crate) fn zeros<T: bytemuck::Zeroable>(dims: &[usize]) -> Result<Vec<T>, VerifyError> {
    let count = dims.iter().try_fold(1_usize, |count, &dim| count.checked_mul(dim));
    count
        .and_then(|count| bytemuck::try_zeroed_vec(count).ok())
        .ok_or_else(|| VerifyError::of_dims("the result", "a size that fits in memory", dims))
}
