//! Safetensors' element types in terms of this workspace's.

use safetensors::Dtype;
use tensorbits_minifloat::{FloatFormat, FloatType, Floats, FloatsMut};

const WIDE: [(FloatType, Dtype); 4] = [
    (FloatType::Bf16, Dtype::BF16),
    (FloatType::F16, Dtype::F16),
    (FloatType::F32, Dtype::F32),
    (FloatType::F64, Dtype::F64),
];

const NARROW: [(FloatFormat, Dtype); 8] = [
    (FloatFormat::E2M1, Dtype::F4),
    (FloatFormat::E2M3, Dtype::F6_E2M3),
    (FloatFormat::E3M2, Dtype::F6_E3M2),
    (FloatFormat::E4M3FN, Dtype::F8_E4M3),
    (FloatFormat::E5M2, Dtype::F8_E5M2),
    (FloatFormat::E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (FloatFormat::E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (FloatFormat::E8M0, Dtype::F8_E8M0),
];

pub(crate) fn wide_type(dtype: Dtype) -> Option<FloatType> {
    WIDE.iter().find(|row| row.1 == dtype).map(|row| row.0)
}

pub(crate) fn wide_dtype(float_type: FloatType) -> Dtype {
    WIDE.iter().find(|row| row.0 == float_type).expect("the table has every wide type").1
}

pub(crate) fn narrow_format(dtype: Dtype) -> Option<FloatFormat> {
    NARROW.iter().find(|row| row.1 == dtype).map(|row| row.0)
}

pub(crate) fn narrow_dtype(format: FloatFormat) -> Option<Dtype> {
    NARROW.iter().find(|row| row.0 == format).map(|row| row.1)
}

/// Views a buffer that was sized for values of `float_type`.
pub(crate) fn floats(float_type: FloatType, bytes: &[u8]) -> Floats<'_> {
    Floats::from_bytes(float_type, bytes).expect("the buffer holds whole values")
}

pub(crate) fn floats_mut(float_type: FloatType, bytes: &mut [u8]) -> FloatsMut<'_> {
    FloatsMut::from_bytes(float_type, bytes).expect("the buffer holds whole values")
}
