//! What products and comparisons take: a plain tensor or a quantised one.

use tensorbits_minifloat::{FloatType, Floats};
use tensorbits_quant::{Quantized, cast, float_type_of};
use tensorbits_tensor::{DataType, Tensor};

use crate::VerifyError;

/// A borrowed [`Tensor`] or [`Quantized`]. A reference to either converts into it.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// Elements without scales.
    Plain(&'a Tensor<'a>),
    /// Elements and their scales.
    Quantized(&'a Quantized<'a>),
}

impl<'a, 'b: 'a> From<&'a Tensor<'b>> for Operand<'a> {
    fn from(tensor: &'a Tensor<'b>) -> Self {
        Self::Plain(tensor)
    }
}

impl<'a, 'b: 'a> From<&'a Quantized<'b>> for Operand<'a> {
    fn from(quantized: &'a Quantized<'b>) -> Self {
        Self::Quantized(quantized)
    }
}

impl Operand<'_> {
    /// The dims of the values.
    pub fn dims(self) -> Vec<usize> {
        match self {
            Self::Plain(tensor) => tensor.sizes(),
            Self::Quantized(quantized) => quantized.dims().to_vec(),
        }
    }

    /// The name of the type or the scheme.
    pub(crate) fn type_name(self) -> String {
        match self {
            Self::Plain(tensor) => tensor.data_type().to_string(),
            Self::Quantized(quantized) => quantized.scheme().to_string(),
        }
    }

    /// The values, exactly.
    pub(crate) fn to_f64(self) -> Result<Vec<f64>, VerifyError> {
        Ok(match self {
            Self::Plain(tensor) => cast(tensor, DataType::Float64)?.into_vec()?,
            Self::Quantized(quantized) => quantized.to_vec()?,
        })
    }
}

/// The values of `tensor`, which must have one of the `allowed` types.
pub(crate) fn floats_in<'a>(
    object: &'static str,
    tensor: &'a Tensor<'_>,
    allowed: &[FloatType],
) -> Result<Floats<'a>, VerifyError> {
    match float_type_of(tensor.data_type()).filter(|found| allowed.contains(found)) {
        Some(float_type) => Ok(Floats::from_bytes(float_type, tensor.bytes())?),
        None => {
            let expected = format!("one of {}", crate::error::list(allowed));
            Err(VerifyError::of_type(object, expected, tensor.data_type()))
        }
    }
}

/// The position along each axis of the element that is `flat` in row-major order.
pub(crate) fn unravel(mut flat: usize, dims: &[usize]) -> Vec<usize> {
    let mut index = vec![0; dims.len()];
    for (position, &dim) in index.iter_mut().zip(dims).rev() {
        *position = flat % dim;
        flat /= dim;
    }
    index
}
