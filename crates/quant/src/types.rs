//! From a tensor's data type to the types of the kernels.

use tensorbits_minifloat::{FloatFormat, FloatType, Floats};
use tensorbits_tensor::{DataType, Tensor};

use crate::QuantError;

/// The wide type that `data_type` is, if any.
pub fn float_type_of(data_type: DataType) -> Option<FloatType> {
    FloatType::ALL.into_iter().find(|float_type| float_type.name() == data_type.name())
}

/// The minifloat format that `data_type` is, if any.
pub fn float_format_of(data_type: DataType) -> Option<FloatFormat> {
    FloatFormat::ALL.iter().copied().find(|format| format.name() == data_type.name())
}

/// The values of a tensor. Fails unless they are f64, f32, f16 or bf16.
pub fn floats_of<'a>(tensor: &'a Tensor<'_>) -> Result<Floats<'a>, QuantError> {
    let float_type = require_wide(tensor.data_type()).map_err(|error| error.in_tensor(tensor))?;
    Ok(Floats::from_bytes(float_type, tensor.bytes())?)
}

pub(crate) fn require_wide(found: DataType) -> Result<FloatType, QuantError> {
    let expected = "float64, float32, float16 or bfloat16";
    float_type_of(found).ok_or(QuantError::DataType { expected, found })
}
