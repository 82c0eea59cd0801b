//! `Scheme`, and the arguments that take one.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use tensorbits::minifloat::FloatFormat;
use tensorbits::quant::{self, Block};

use crate::arguments::{Dims, Named, invalid, parse};

/// A variation on a named scheme. Wherever a scheme is asked for, its text does too: a name, or
/// what str gives, such as "int4:64:bfloat16:zero_point".
///
/// Args:
///     base: A scheme's text, or a Scheme.
///     element: Another element format, "mxint8", or "int2" to "int8".
///     block: The values that share a scale: a count along the axis, (rows, columns) of the last
///         two axes, "row" or "tensor".
///     scale_type: "float8_e8m0fnu", "float8_e4m3fn" (under a tensor scale), "float32", "float16"
///         or "bfloat16".
///     zero_points: Adds a zero point to each block of integers.
#[pyclass(module = "tensorbits", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(crate) struct Scheme(quant::Scheme);

#[pymethods]
impl Scheme {
    #[new]
    #[pyo3(signature = (base, element=None, block=None, scale_type=None, *, zero_points=false))]
    fn new(
        base: AnyScheme,
        element: Option<Named<String>>,
        block: Option<&Bound<'_, PyAny>>,
        scale_type: Option<Named<String>>,
        zero_points: bool,
    ) -> PyResult<Self> {
        let AnyScheme(mut scheme) = base;
        if let Some(Named(name)) = element {
            scheme = scheme.with_element(element_named(&name)?).map_err(invalid)?;
        }
        if let Some(block) = block {
            scheme = scheme.with_block(block_of(block)?).map_err(invalid)?;
        }
        if let Some(Named(name)) = scale_type {
            scheme = scheme.with_scale_type(scale_type_named(&name)?).map_err(invalid)?;
        }
        if zero_points {
            scheme = scheme.with_zero_points().map_err(invalid)?;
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

    /// Whether each block has a zero point.
    #[getter]
    fn has_zero_points(&self) -> bool {
        self.0.has_zero_points()
    }

    /// The scale rules that quantize takes for this scheme.
    #[getter]
    fn rules<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.rules().map(|rule| rule.name()).collect::<Vec<_>>())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (py.get_type::<Self>(), (self.__str__(),)).into_pyobject(py)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<tensorbits.Scheme {}>", self.0)
    }
}

/// The library reads the names of a scheme's pieces as part of its text form.
fn element_named(name: &str) -> PyResult<FloatFormat> {
    parse(&format!("{name}:32:float32")).map(quant::Scheme::element)
}

fn scale_type_named(name: &str) -> PyResult<quant::ScaleType> {
    let scheme = format!("int8:32:{name}").parse().map(quant::Scheme::scale_type);
    scheme.map_err(|error| invalid(format!("scale_type: {error}")))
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

/// A scheme given by its name or as a [`Scheme`]. It goes back to Python as a name if it has one.
#[derive(Clone, Copy)]
pub(crate) struct AnyScheme(pub(crate) quant::Scheme);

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
