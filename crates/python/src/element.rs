//! What the elements of an array are, as far as the kernels care.

use numpy::npyffi::NPY_TYPES;
use numpy::{PyArrayDescr, PyArrayDescrMethods, dtype};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tensorbits::minifloat::{FloatFormat, FloatType};

use crate::array::helpers;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Element {
    /// `uint8`.
    Byte,
    /// `int8`.
    SignedByte,
    /// A float of 16 bits or more.
    Wide(FloatType),
    /// A float of ml_dtypes or torch with one code in each byte.
    Narrow(FloatFormat),
    /// torch's two E2M1 codes in each byte.
    PackedFp4,
    /// Any other type of NumPy's.
    Other,
}

impl Element {
    pub(crate) fn of(dtype: &Bound<'_, PyArrayDescr>) -> PyResult<Self> {
        const BYTE: i32 = NPY_TYPES::NPY_UBYTE as i32;
        const SIGNED_BYTE: i32 = NPY_TYPES::NPY_BYTE as i32;
        const F64: i32 = NPY_TYPES::NPY_DOUBLE as i32;
        const F32: i32 = NPY_TYPES::NPY_FLOAT as i32;
        const F16: i32 = NPY_TYPES::NPY_HALF as i32;
        const FIRST_REGISTERED: i32 = NPY_TYPES::NPY_USERDEF as i32;
        Ok(match dtype.num() {
            BYTE => Self::Byte,
            SIGNED_BYTE => Self::SignedByte,
            F64 => Self::Wide(FloatType::F64),
            F32 => Self::Wide(FloatType::F32),
            F16 => Self::Wide(FloatType::F16),
            FIRST_REGISTERED.. => Self::named(dtype.typeobj().name()?.to_str()?),
            _ => Self::Other,
        })
    }

    /// One of the types that NumPy lacks, by its name in ml_dtypes or torch.
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "bfloat16" => Self::Wide(FloatType::Bf16),
            "float4_e2m1fn_x2" => Self::PackedFp4,
            _ => {
                let format = FloatFormat::ALL.iter().find(|format| format.name() == name);
                format.map_or(Self::Other, |&format| Self::Narrow(format))
            }
        }
    }

    /// The type, other than bytes, of an array of codes of `format`.
    pub(crate) fn holding(format: FloatFormat, packed: bool) -> Option<Self> {
        match format.bits() {
            8 if format.is_integer() => Some(Self::SignedByte),
            _ if format.is_integer() => None,
            ..8 if packed => (format == FloatFormat::E2M1).then_some(Self::PackedFp4),
            _ => Some(Self::Narrow(format)),
        }
    }

    pub(crate) fn name(self) -> Option<&'static str> {
        match self {
            Self::Byte => Some("uint8"),
            Self::SignedByte => Some("int8"),
            Self::Wide(float_type) => Some(float_type.name()),
            Self::Narrow(format) => Some(format.name()),
            Self::PackedFp4 => Some("float4_e2m1fn_x2"),
            Self::Other => None,
        }
    }

    /// The dtype of a new array. Elements that NumPy and ml_dtypes cannot name become bytes.
    pub(crate) fn dtype(self, py: Python<'_>) -> PyResult<Bound<'_, PyArrayDescr>> {
        static WIDE: [PyOnceLock<Py<PyArrayDescr>>; 4] = [const { PyOnceLock::new() }; 4];
        let named = |name| -> PyResult<Bound<'_, PyArrayDescr>> {
            Ok(helpers(py)?.call_method1("dtype_named", (name,))?.cast_into()?)
        };
        match self {
            Self::Wide(float_type) => {
                let find = || named(float_type.name()).map(Bound::unbind);
                Ok(WIDE[float_type as usize].get_or_try_init(py, find)?.bind(py).clone())
            }
            Self::Narrow(format) => named(format.name()),
            Self::SignedByte => Ok(dtype::<i8>(py)),
            Self::Byte | Self::PackedFp4 | Self::Other => Ok(dtype::<u8>(py)),
        }
    }
}
