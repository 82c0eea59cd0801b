//! The arguments that are not arrays.

use std::fmt::Display;
use std::str::FromStr;

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};
use tensorbits::minifloat::{FloatFormat, FloatType, Rounding};

use crate::array::helpers;

/// A `ValueError` with the message of a Rust error.
pub(crate) fn invalid(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

pub(crate) fn parse<T: FromStr<Err: Display>>(name: &str) -> PyResult<T> {
    name.parse().map_err(invalid)
}

/// Dims as Python writes a tuple.
pub(crate) fn shape_text(dims: &[usize]) -> String {
    let dims: Vec<_> = dims.iter().map(usize::to_string).collect();
    format!("({}{})", dims.join(", "), if dims.len() == 1 { "," } else { "" })
}

/// A number. One out of range is a `ValueError`, where PyO3 raises `OverflowError`.
fn number<'py, T>(object: Borrowed<'_, 'py, PyAny>, expected: impl Display) -> PyResult<T>
where
    T: FromPyObjectOwned<'py>,
{
    object.extract::<T>().map_err(Into::into).map_err(|error: PyErr| {
        match error.is_instance_of::<PyOverflowError>(object.py()) {
            true => invalid(format!("expected {expected}, found {}", *object)),
            false => error,
        }
    })
}

#[derive(Clone, Copy)]
pub(crate) struct Unsigned<T>(pub(crate) T);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Unsigned<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let most = u64::MAX >> (64 - 8 * size_of::<T>());
        number(object, format_args!("an integer from 0 to {most}")).map(Self)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Real(pub(crate) f32);

impl<'py> FromPyObject<'_, 'py> for Real {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        number(object, "a float").map(Self)
    }
}

/// A shape as NumPy takes it: a sequence of dims, or the length of a vector.
pub(crate) struct Dims(pub(crate) Vec<usize>);

impl<'py> FromPyObject<'_, 'py> for Dims {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let dims: Vec<Unsigned<usize>> = match object.try_iter() {
            Ok(dims) => dims.map(|dim| dim?.extract()).collect::<PyResult<_>>()?,
            Err(_) => vec![object.extract()?],
        };
        Ok(Self(dims.into_iter().map(|dim| dim.0).collect()))
    }
}

/// An axis that may count from the end.
#[derive(Clone, Copy)]
pub(crate) struct Axis(isize);

impl Axis {
    pub(crate) const LAST: Self = Self(-1);

    /// The axis counted from the start. A scalar counts as a vector.
    pub(crate) fn of(self, dims: &[usize]) -> PyResult<usize> {
        let (Self(axis), rank) = (self, dims.len().max(1));
        let start = if axis < 0 { rank } else { 0 };
        start.checked_add_signed(axis).filter(|&axis| axis < rank).ok_or_else(|| {
            invalid(format!("expected an axis of shape {}, found {axis}", shape_text(dims)))
        })
    }
}

impl<'py> FromPyObject<'_, 'py> for Axis {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        number(object, "an axis").map(Self)
    }
}

/// Something that has a name, given by that name or as a type of NumPy, ml_dtypes or torch.
#[derive(Clone, Copy)]
pub(crate) struct Named<T>(pub(crate) T);

impl Named<FloatType> {
    pub(crate) const F32: Self = Self(FloatType::F32);
}

impl<'py, T: FromStr<Err: Display>> FromPyObject<'_, 'py> for Named<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(name) = object.cast::<PyString>() {
            return parse(name.to_str()?).map(Self);
        }
        if object.is_instance_of::<PyType>() || object.is_instance_of::<PyArrayDescr>() {
            // A dtype's own `name` is worked out in Python, and costs ten small calls.
            return parse(PyArrayDescr::new(object.py(), object)?.typeobj().name()?.to_str()?)
                .map(Self);
        }
        let name = helpers(object.py())?.call_method1("name_of_torch_type", (object,))?;
        parse(name.extract()?).map(Self)
    }
}

/// The mode called `name`, by default the standard one of `format`.
pub(crate) fn rounding_of(
    py: Python<'_>,
    format: FloatFormat,
    name: Option<&str>,
    seed: Option<Unsigned<u64>>,
) -> PyResult<Rounding> {
    Ok(match (name.map(parse).transpose()?, seed) {
        (None, None) => format.standard_rounding(),
        (None, Some(_)) => {
            return Err(invalid("expected rounding=\"stochastic\" with a seed, found no rounding"));
        }
        (Some(Rounding::Stochastic { .. }), Some(Unsigned(seed))) => Rounding::Stochastic { seed },
        // From the system, since a generator in memory would repeat itself in forked workers.
        (Some(Rounding::Stochastic { .. }), None) => {
            let bytes = py.import("os")?.call_method1("urandom", (8,))?;
            Rounding::Stochastic { seed: u64::from_le_bytes(bytes.extract()?) }
        }
        (Some(mode), _) => mode,
    })
}
