//! Arguments that may be an array of any type or a `Quantized`, as `verify` takes them.

use numpy::{PyArray1, PyArrayDescr, PyUntypedArrayMethods};
use pyo3::prelude::*;
use tensorbits::minifloat::pack;
use tensorbits::quant;
use tensorbits::tensor::{DataType, Tensor};
use tensorbits::verify;

use crate::arguments::invalid;
use crate::array::Input;
use crate::element::Element;
use crate::quantized::{Held, Quantized};

/// An argument's arrays, kept alive for a call.
pub(crate) enum Operand<'a, 'py> {
    Plain(&'static str, Input<'py>),
    Quantized(Box<Held<'a, 'py>>),
}

/// An argument as the library sees it.
pub(crate) enum Loaded<'a> {
    Plain(Tensor<'a>),
    Quantized(Box<quant::Quantized<'a>>),
}

impl<'a, 'py> Operand<'a, 'py> {
    /// `read` takes an argument that is not quantised.
    pub(crate) fn new(
        name: &'static str,
        object: &'a Bound<'py, PyAny>,
        read: fn(&Bound<'py, PyAny>) -> PyResult<Input<'py>>,
    ) -> PyResult<Self> {
        Ok(match object.cast::<Quantized>() {
            Ok(quantized) => Self::Quantized(quantized.get().hold(object.py())?.into()),
            Err(_) => Self::Plain(name, read(object)?),
        })
    }

    pub(crate) fn load(&self) -> PyResult<Loaded<'_>> {
        Ok(match self {
            Self::Plain(name, input) => Loaded::Plain(tensor_of(name, input)?),
            Self::Quantized(held) => Loaded::Quantized(held.load()?.into()),
        })
    }

    pub(crate) fn inputs(&self) -> Vec<&Input<'py>> {
        match self {
            Self::Plain(_, input) => vec![input],
            Self::Quantized(held) => held.inputs(),
        }
    }
}

impl Loaded<'_> {
    pub(crate) fn dims(&self) -> Vec<usize> {
        verify::Operand::from(self).dims()
    }

    pub(crate) fn len(&self) -> usize {
        self.dims().iter().product()
    }
}

impl<'a> From<&'a Loaded<'_>> for verify::Operand<'a> {
    fn from(loaded: &'a Loaded<'_>) -> Self {
        match loaded {
            Loaded::Plain(tensor) => tensor.into(),
            Loaded::Quantized(quantized) => (&**quantized).into(),
        }
    }
}

/// Only FP4 and FP6 in a byte each are copied, since a tensor holds them packed.
pub(crate) fn tensor_of<'a>(name: &'static str, input: &'a Input<'_>) -> PyResult<Tensor<'a>> {
    let mut dims = input.shape().to_vec();
    let type_name = match input.element() {
        Element::PackedFp4 => {
            match dims.last_mut() {
                Some(last) => *last *= 2,
                None => dims.push(2),
            }
            DataType::Float4E2M1Fn.name().into()
        }
        element => element.name().map_or_else(|| input.array().dtype().to_string(), Into::into),
    };
    let data_type: DataType = type_name.parse().map_err(|_| input.wrong_type(name, "numbers"))?;
    match (data_type.bits(), input.element()) {
        (Some(8..), _) | (_, Element::PackedFp4) => {
            Tensor::new(name, data_type, dims, input.bytes())
        }
        (Some(bits), _) => {
            Tensor::new(name, data_type, dims, pack(input.bytes(), bits).map_err(invalid)?)
        }
        (None, _) => return Err(input.wrong_type(name, "numbers")),
    }
    .map_err(invalid)
}

/// An array that takes over `bytes`.
pub(crate) fn array_over<'py>(
    bytes: Vec<u8>,
    dtype: Bound<'py, PyArrayDescr>,
    dims: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    PyArray1::from_vec(dtype.py(), bytes)
        .call_method1("view", (dtype,))?
        .call_method1("reshape", (dims,))
}
