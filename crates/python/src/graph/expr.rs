//! `Expr`, and the arguments that take one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use tensorbits::graph::{self, Language};

use crate::arguments::{Unsigned, invalid, parse};

/// A size, a stride or an index that depends on symbols, which stand for unsigned integers.
///
/// It has the operators +, -, *, //, % and ^, and simplifies as it is built. Wherever one is asked
/// for, an integer or the name of a symbol does too.
#[pyclass(module = "tensorbits.graph", frozen)]
pub(super) struct Expr(graph::Expr);

/// An `Expr`, an integer or the name of a symbol.
#[derive(Clone)]
pub(super) struct AnyExpr(pub(super) graph::Expr);

impl<'py> FromPyObject<'_, 'py> for AnyExpr {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(if let Ok(expr) = object.cast::<Expr>() {
            expr.get().0.clone()
        } else if let Ok(name) = object.cast::<PyString>() {
            graph::Expr::symbol(name.to_str()?).map_err(invalid)?
        } else {
            object.extract::<Unsigned<u64>>()?.0.into()
        }))
    }
}

impl From<AnyExpr> for graph::Expr {
    fn from(expr: AnyExpr) -> Self {
        expr.0
    }
}

pub(super) fn is_symbolic(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<Expr>() || object.is_instance_of::<PyString>()
}

/// An integer if that is all there is to `expr`, and else an `Expr`.
pub(super) fn size_object(py: Python<'_>, expr: graph::Expr) -> PyResult<Bound<'_, PyAny>> {
    match expr.constant() {
        Some(number) => number.into_bound_py_any(py),
        None => Expr::checked(expr)?.into_bound_py_any(py),
    }
}

/// Calls `work` with the symbols and values of `**values`.
pub(super) fn with_values<T>(
    values: Option<&Bound<'_, PyDict>>,
    work: impl FnOnce(&[(&str, AnyExpr)]) -> PyResult<T>,
) -> PyResult<T> {
    let values: Vec<(String, AnyExpr)> =
        values.map_or(Ok(Vec::new()), |values| values.items().extract())?;
    work(&Vec::from_iter(values.iter().map(|(name, value)| (name.as_str(), value.clone()))))
}

/// Makes a symbol for each of the names, which spaces or commas separate.
///
/// Raises:
///     ValueError: If a name is not an identifier of ASCII letters, digits and underscores.
#[pyfunction]
pub(super) fn symbols<'py>(py: Python<'py>, names: &str) -> PyResult<Bound<'py, PyTuple>> {
    let names = names.split([' ', ',']).filter(|name| !name.is_empty());
    let symbols = names.map(|name| graph::Expr::symbol(name).map(Expr).map_err(invalid));
    PyTuple::new(py, symbols.collect::<PyResult<Vec<_>>>()?)
}

impl Expr {
    pub(super) fn checked(expr: graph::Expr) -> PyResult<Self> {
        expr.checked().map(Self).map_err(invalid)
    }
}

#[pymethods]
impl Expr {
    #[new]
    fn new(value: AnyExpr) -> Self {
        Self(value.0)
    }

    /// The names of the symbols, in alphabetical order.
    #[getter]
    fn names<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.names())
    }

    /// How many arithmetic operations the function from emit has.
    #[getter]
    fn operations(&self) -> usize {
        self.0.operations()
    }

    /// The quotient, rounded up.
    fn div_ceil(&self, divisor: AnyExpr) -> PyResult<Self> {
        Self::checked(self.0.div_ceil(divisor))
    }

    /// 1 where this is less than other, and 0 elsewhere.
    fn less_than(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(self.0.less_than(other))
    }

    /// 1 where this equals other, and 0 elsewhere.
    fn equal_to(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(self.0.equal_to(other))
    }

    /// This expression with numbers or other expressions in place of some symbols.
    #[pyo3(signature = (**values))]
    fn substitute(&self, values: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        with_values(values, |values| Self::checked(self.0.substitute(values)))
    }

    /// The value at these values of all its symbols.
    #[pyo3(signature = (**values))]
    fn evaluate(&self, values: Option<&Bound<'_, PyDict>>) -> PyResult<u64> {
        with_values(values, |values| self.0.evaluate(values).map_err(invalid))
    }

    /// The source of a function that computes this expression.
    ///
    /// Args:
    ///     language: "c", which also compiles as CUDA and HIP, or "python", which also works on
    ///         NumPy's arrays and under triton.jit.
    ///     name: The function's name.
    ///     parameters: The names of its parameters. The default is the symbols, in alphabetical
    ///         order.
    #[pyo3(signature = (language, name="offset", parameters=None))]
    fn emit(
        &self,
        language: &str,
        name: &str,
        parameters: Option<Vec<String>>,
    ) -> PyResult<String> {
        let names = parameters
            .as_ref()
            .map_or_else(|| self.0.names(), |names| names.iter().map(String::as_str).collect());
        self.0.emit(parse(language)?, name, &names).map_err(invalid)
    }

    fn __add__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(&self.0 + other)
    }

    fn __radd__(&self, other: AnyExpr) -> PyResult<Self> {
        self.__add__(other)
    }

    fn __sub__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(&self.0 - other)
    }

    fn __rsub__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(other.0 - &self.0)
    }

    fn __mul__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(&self.0 * other)
    }

    fn __rmul__(&self, other: AnyExpr) -> PyResult<Self> {
        self.__mul__(other)
    }

    fn __floordiv__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(&self.0 / other)
    }

    fn __rfloordiv__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(other.0 / &self.0)
    }

    fn __mod__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(&self.0 % other)
    }

    fn __rmod__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(other.0 % &self.0)
    }

    fn __xor__(&self, other: AnyExpr) -> PyResult<Self> {
        Self::checked(&self.0 ^ other)
    }

    fn __rxor__(&self, other: AnyExpr) -> PyResult<Self> {
        self.__xor__(other)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        !other.is_instance_of::<PyString>()
            && other.extract().is_ok_and(|AnyExpr(other)| other == self.0)
    }

    /// A constant equals its integer, so it hashes as that does.
    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        match self.0.constant() {
            Some(number) => number.into_pyobject(py)?.hash(),
            None => Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.0) as isize),
        }
    }

    fn __repr__(&self) -> PyResult<String> {
        self.0.to_code(Language::Python).map_err(invalid)
    }
}
