//! `Scheme`, and the arguments that take one.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use tensorbits::minifloat::FloatFormat;
use tensorbits::quant::{self, Block, ScaleType};

use crate::arguments::{Dims, Named, invalid, parse};
use crate::element::Element;

/// A variation on a named scheme. Wherever a scheme is asked for, one of SCHEMES does too.
///
/// Args:
///     base: One of SCHEMES.
///     element: Another element format, or "mxint8".
///     block: The values that share a scale: a count along the axis, (rows, columns) of the last
///         two axes, "row" or "tensor".
///     scale_type: "float8_e8m0fnu", "float8_e4m3fn" (under a tensor scale), "float32", "float16"
///         or "bfloat16".
#[pyclass(module = "tensorbits", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(crate) struct Scheme(quant::Scheme);

#[pymethods]
impl Scheme {
    #[new]
    #[pyo3(signature = (base, element=None, block=None, scale_type=None))]
    fn new(
        base: AnyScheme,
        element: Option<Named<String>>,
        block: Option<&Bound<'_, PyAny>>,
        scale_type: Option<Named<String>>,
    ) -> PyResult<Self> {
        let AnyScheme(mut scheme) = base;
        if let Some(Named(name)) = element {
            let is_integer = name.eq_ignore_ascii_case(FloatFormat::MXINT8.name());
            let format = if is_integer { FloatFormat::MXINT8 } else { parse(&name)? };
            scheme = scheme.with_element(format).map_err(invalid)?;
        }
        if let Some(block) = block {
            scheme = scheme.with_block(block_of(block)?).map_err(invalid)?;
        }
        if let Some(Named(name)) = scale_type {
            scheme = scheme.with_scale_type(scale_type_of(&name)?).map_err(invalid)?;
        }
        Ok(Self(scheme))
    }

    /// The format of the elements.
    #[getter]
    fn element(&self) -> &'static str {
        self.0.element().name()
    }

    /// The values that share a scale.
    #[getter]
    fn block<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.0.block() {
            Block::Tensor => "tensor".into_bound_py_any(py),
            Block::Row => "row".into_bound_py_any(py),
            Block::Run(run) => run.into_bound_py_any(py),
            Block::Tile { rows, columns } => (rows, columns).into_bound_py_any(py),
        }
    }

    /// The type of the blocks' scales.
    #[getter]
    fn scale_type(&self) -> &'static str {
        self.0.scale_type().name()
    }

    /// The scale rules that quantize takes for this scheme.
    #[getter]
    fn rules<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.rules().map(|rule| rule.name()).collect::<Vec<_>>())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        // The other three leave nothing of the base.
        let parts = ("mxfp4", self.element(), self.block(py)?, self.scale_type());
        (py.get_type::<Self>(), parts).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        format!("<tensorbits.Scheme {}>", self.0)
    }
}

fn block_of(block: &Bound<'_, PyAny>) -> PyResult<Block> {
    let found = match block.extract::<&str>() {
        Ok("tensor") => Some(Block::Tensor),
        Ok("row") => Some(Block::Row),
        Ok(_) => None,
        Err(_) => match block.extract::<Dims>()?.0[..] {
            [run] => Some(Block::Run(run)),
            [rows, columns] => Some(Block::Tile { rows, columns }),
            _ => None,
        },
    };
    let expected = "a count, (rows, columns), \"row\" or \"tensor\"";
    found.ok_or_else(|| invalid(format!("block: expected {expected}, found {block:?}")))
}

fn scale_type_of(name: &str) -> PyResult<ScaleType> {
    match (name.parse(), name.parse()) {
        (Ok(FloatFormat::E8M0), _) => Ok(ScaleType::E8M0),
        (Ok(FloatFormat::E4M3FN), _) => Ok(ScaleType::E4M3),
        (_, Ok(float_type)) => Ok(ScaleType::Float(float_type)),
        _ => Err(invalid(format!(
            "scale_type: expected float8_e8m0fnu, float8_e4m3fn, float32, float16 or bfloat16, \
             found {name:?}"
        ))),
    }
}

/// A scheme given by its name or as a [`Scheme`]. It goes back to Python as a name if it has one.
#[derive(Clone, Copy)]
pub(crate) struct AnyScheme(pub(crate) quant::Scheme);

impl AnyScheme {
    /// The elements of the array of scales.
    pub(crate) fn scale_element(self) -> Element {
        match self.0.scale_type() {
            ScaleType::E8M0 | ScaleType::E4M3 => Element::Byte,
            ScaleType::Float(float_type) => Element::Wide(float_type),
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for AnyScheme {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(name) = object.cast::<PyString>() {
            parse(name.to_str()?).map(Self)
        } else if let Ok(scheme) = object.cast::<Scheme>() {
            Ok(Self(scheme.get().0))
        } else {
            let found = object.get_type().name()?;
            Err(PyTypeError::new_err(format!(
                "expected a scheme's name or a Scheme, found {found}"
            )))
        }
    }
}

impl<'py> IntoPyObject<'py> for AnyScheme {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0.name() {
            Some(name) => name.into_bound_py_any(py),
            None => Scheme(self.0).into_bound_py_any(py),
        }
    }
}
