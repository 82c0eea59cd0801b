//! Index queries on numbers, arrays or symbols, whichever the caller gives.

use numpy::{
    PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use tensorbits::graph::{
    self, CompiledQuery, CoordinateGraph, CoordinateTag, Direction, QueryError,
};

use super::expr::{AnyExpr, Expr, is_symbolic};
use crate::arguments::{Unsigned, invalid};
use crate::threads;

type Object<'py> = Bound<'py, PyAny>;

/// A query, with the caller's index for each given dimension.
pub(super) struct Query<'a, 'py> {
    pub(super) py: Python<'py>,
    pub(super) graph: &'a CoordinateGraph,
    pub(super) direction: Direction,
    pub(super) given: Vec<CoordinateTag>,
    pub(super) indexes: Vec<Object<'py>>,
    pub(super) wanted: Vec<CoordinateTag>,
}

impl<'py> Query<'_, 'py> {
    /// Arrays if any given index is one. Else integers, unless symbols are given or are in the way.
    pub(super) fn evaluate(&self) -> PyResult<Vec<Object<'py>>> {
        let has_arrays = !self.indexes.iter().all(|index| is_symbolic(index) || is_integer(index));
        if has_arrays {
            return self.on_arrays(self.compile().map_err(invalid)?);
        }
        self.answer(
            |query, indexes| query.indexes(indexes).map(Vec::from),
            |given| self.graph.expressions(self.direction, given, &self.wanted),
        )
    }

    pub(super) fn strides(&self, along: CoordinateTag, by: u64) -> PyResult<Vec<Object<'py>>> {
        self.answer(
            |query, indexes| query.strides(indexes, (along, by)).map(Vec::from),
            |given| self.graph.stride_expressions(self.direction, given, (along, by), &self.wanted),
        )
    }

    pub(super) fn guard(&self) -> PyResult<Expr> {
        Expr::checked(
            self.graph.guard(self.direction, &self.symbolic()?, &self.wanted).map_err(invalid)?,
        )
    }

    fn compile(&self) -> Result<CompiledQuery, QueryError> {
        self.graph.compile(self.direction, &self.given, &self.wanted)
    }

    fn symbolic(&self) -> PyResult<Vec<(CoordinateTag, AnyExpr)>> {
        self.given
            .iter()
            .zip(&self.indexes)
            .map(|(&tag, index)| Ok((tag, index.extract()?)))
            .collect()
    }

    fn answer(
        &self,
        on_numbers: impl FnOnce(&mut CompiledQuery, &[u64]) -> Result<Vec<u64>, QueryError>,
        on_symbols: impl FnOnce(&[(CoordinateTag, AnyExpr)]) -> Result<Vec<graph::Expr>, QueryError>,
    ) -> PyResult<Vec<Object<'py>>> {
        let compiled = (!self.indexes.iter().any(is_symbolic)).then(|| self.compile());
        let Some(query) =
            compiled.filter(|query| !matches!(query, Err(QueryError::NotConstant { .. })))
        else {
            let formulas = on_symbols(&self.symbolic()?).map_err(invalid)?;
            return formulas
                .into_iter()
                .map(|formula| Expr::checked(formula)?.into_bound_py_any(self.py))
                .collect();
        };
        let indexes = self.indexes.iter().map(|index| Ok(index.extract::<Unsigned<u64>>()?.0));
        let indexes = indexes.collect::<PyResult<Vec<_>>>()?;
        let numbers = on_numbers(&mut query.map_err(invalid)?, &indexes).map_err(invalid)?;
        numbers.into_iter().map(|number| number.into_bound_py_any(self.py)).collect()
    }

    fn on_arrays(&self, mut query: CompiledQuery) -> PyResult<Vec<Object<'py>>> {
        let numpy = self.py.import("numpy")?;
        let arrays = self
            .indexes
            .iter()
            .map(|index| integer_array(&numpy, index))
            .collect::<PyResult<Vec<_>>>()?;
        let shapes = PyTuple::new(self.py, arrays.iter().map(|array| array.shape().to_vec()))?;
        let shape: Vec<usize> = numpy.call_method1("broadcast_shapes", shapes)?.extract()?;
        let column = |array: &Bound<'py, PyUntypedArray>| {
            let whole = match array.len() {
                1 => array.clone().into_any(),
                _ => numpy.call_method1("broadcast_to", (array, &shape))?,
            };
            // Contiguous and aligned. A negative index becomes one of 2^63 or more.
            let signed = numpy.call_method1("require", (whole, "int64", "CA"))?;
            Ok(signed
                .call_method1("view", ("uint64",))?
                .cast_into::<PyArrayDyn<u64>>()?
                .try_readonly()?)
        };
        let given = arrays.iter().map(column).collect::<PyResult<Vec<_>>>()?;
        let given = given.iter().map(|column| column.as_slice()).collect::<Result<Vec<_>, _>>()?;
        if given
            .iter()
            .any(|column| column.iter().fold(0, |bits, index| bits | index) > i64::MAX as u64)
        {
            return Err(invalid("expected indexes from 0 to 2^63 - 1, found one outside"));
        }
        new_columns(self.py, &shape, self.wanted.len(), |wanted| {
            query.indexes_of_many(&given, wanted)
        })
    }
}

fn is_integer(object: &Object<'_>) -> bool {
    object.is_instance_of::<PyInt>()
        || object.getattr("ndim").is_ok_and(|rank| rank.eq(0).unwrap_or(false))
}

fn integer_array<'py>(
    numpy: &Bound<'py, PyModule>,
    object: &Object<'py>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    if is_symbolic(object) {
        return Err(PyTypeError::new_err("expected arrays or symbols as indexes, found both"));
    }
    let array = numpy.call_method1("asarray", (object,))?.cast_into::<PyUntypedArray>()?;
    match array.is_empty() || b"iu".contains(&array.dtype().kind()) {
        true => Ok(array),
        false => Err(PyTypeError::new_err(format!(
            "expected integers as indexes, found {}",
            array.dtype()
        ))),
    }
}

/// `count` int64 arrays of this shape, which `fill` writes. Padding shows in them as -1.
pub(super) fn new_columns<'py>(
    py: Python<'py>,
    shape: &[usize],
    count: usize,
    fill: impl FnOnce(&mut [&mut [u64]]) -> Result<(), QueryError> + Send,
) -> PyResult<Vec<Object<'py>>> {
    let numpy = py.import("numpy")?;
    let zeros =
        |_| Ok(numpy.call_method1("zeros", (shape, "uint64"))?.cast_into::<PyArrayDyn<u64>>()?);
    let arrays = (0..count).map(zeros).collect::<PyResult<Vec<_>>>()?;
    let mut borrows =
        arrays.iter().map(|array| array.try_readwrite()).collect::<Result<Vec<_>, _>>()?;
    let mut columns =
        borrows.iter_mut().map(|array| array.as_slice_mut()).collect::<Result<Vec<_>, _>>()?;
    let points = columns.first().map_or(0, |column| column.len());
    let fits = threads::run(py, points, || {
        fill(&mut columns)?;
        let is_too_large =
            |&index: &u64| index > i64::MAX as u64 && index != CompiledQuery::PADDING;
        Ok::<_, QueryError>(!columns.iter().any(|column| column.iter().any(is_too_large)))
    })?;
    if !fits {
        return Err(invalid("expected results that fit in int64, found a larger one"));
    }
    arrays.iter().map(|array| array.call_method1("view", ("int64",))).collect()
}

/// The one answer alone if `is_single`, and else a tuple.
pub(super) fn one_or_all<'py>(
    py: Python<'py>,
    mut answers: Vec<Object<'py>>,
    is_single: bool,
) -> PyResult<Object<'py>> {
    if is_single { Ok(answers.remove(0)) } else { Ok(PyTuple::new(py, answers)?.into_any()) }
}
