//! `diff` and `Diff`.

use pyo3::exceptions::PyAssertionError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorbits::verify::{self, Difference, PartDiff};

use crate::array::Input;
use crate::operand::{Operand, tensor_of};
use crate::threads;

/// Compares two results bit for bit, and tries the usual mistakes on any difference.
///
/// Two Quantized of one scheme and shape are compared part by part, and others by value. If the
/// float types differ, want is rounded to got's type first. Any NaN equals any other, and the two
/// zeros differ.
///
/// Args:
///     got: An array of floats or codes, or a Quantized.
///     want: What it should be. A flat array fits any shape of its size.
///     source: The values that both were made from, so that roundings and scale rules can be tried.
///
/// Returns:
///     A Diff.
///
/// Raises:
///     ValueError: If the shapes differ, and neither a transpose nor a layout explains that.
#[pyfunction]
#[pyo3(signature = (got, want, source=None))]
pub(crate) fn diff<'py>(
    got: &Bound<'py, PyAny>,
    want: &Bound<'py, PyAny>,
    source: Option<&Bound<'py, PyAny>>,
) -> PyResult<Diff> {
    let py = got.py();
    let [got, want] =
        [Operand::new("got", got, Input::any)?, Operand::new("want", want, Input::any)?];
    let source = source.map(Input::wide_values).transpose()?;
    let [got, want] = [got.load()?, want.load()?];
    let source = source.as_ref().map(|source| tensor_of("source", source)).transpose()?;
    let largest = source.iter().map(|source| source.num_elements()).fold(got.len(), usize::max);
    threads::run_unlocked(py, largest, || verify::diff(&got, &want, source.as_ref())).map(Diff)
}

/// What diff found. It prints as a short report, and is true if anything differs.
#[pyclass(module = "tensorbits", frozen)]
pub(crate) struct Diff(verify::Diff);

#[pymethods]
impl Diff {
    /// The number of values that differ, or of codes and scales.
    #[getter]
    fn count(&self) -> usize {
        self.0.count()
    }

    /// The names of the causes that fit, the likeliest first.
    #[getter]
    fn causes(&self) -> Vec<&'static str> {
        self.0.causes().into_iter().map(|cause| cause.name()).collect()
    }

    /// A phrase with the particulars of each cause.
    #[getter]
    fn details(&self) -> Vec<&str> {
        self.0.explanations().iter().map(|explanation| &*explanation.detail).collect()
    }

    /// A dict for each part that differs, with its name, count, total, by_one_step, nans,
    /// most_steps and pattern, and the first few differences.
    #[getter]
    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.0.parts().iter().map(|part| part_as_dict(py, part)).collect()
    }

    /// Raises AssertionError with the report if anything differs.
    fn assert_equal(&self) -> PyResult<()> {
        if self.__bool__() { Err(PyAssertionError::new_err(self.0.to_string())) } else { Ok(()) }
    }

    fn __bool__(&self) -> bool {
        self.0.count() > 0
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

fn part_as_dict<'py>(py: Python<'py>, part: &PartDiff) -> PyResult<Bound<'py, PyDict>> {
    let first = part.first.iter().map(|difference| difference_as_dict(py, difference));
    let dict = PyDict::new(py);
    dict.set_item("name", part.name())?;
    dict.set_item("count", part.count)?;
    dict.set_item("total", part.total)?;
    dict.set_item("by_one_step", part.by_one_step)?;
    dict.set_item("nans", part.nans)?;
    dict.set_item("most_steps", part.most_steps)?;
    dict.set_item("pattern", part.pattern.to_string())?;
    dict.set_item("first", first.collect::<PyResult<Vec<_>>>()?)?;
    Ok(dict)
}

fn difference_as_dict<'py>(
    py: Python<'py>,
    difference: &Difference,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("index", PyTuple::new(py, &difference.index)?)?;
    dict.set_item("block", difference.block)?;
    dict.set_item("byte", difference.byte)?;
    dict.set_item("got", difference.got)?;
    dict.set_item("want", difference.want)?;
    dict.set_item("got_bits", difference.got_bits)?;
    dict.set_item("want_bits", difference.want_bits)?;
    dict.set_item("steps", difference.steps)?;
    Ok(dict)
}
