//! `mma`, `check_mma` and `Check`.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyAssertionError;
use pyo3::prelude::*;
use tensorbits::minifloat::FloatType;
use tensorbits::verify::{self, Mma, Verdict};

use crate::arguments::{Named, Unsigned, invalid, parse};
use crate::array::{Input, Output};
use crate::element::Element;
use crate::operand::{Loaded, Operand, tensor_of};
use crate::threads;

type Count = Option<Unsigned<usize>>;

/// The keywords that `mma` and `check_mma` share.
struct Schedule<'a> {
    unit: &'a str,
    rounding: Option<&'a str>,
    promote_every: Count,
    split_k: Count,
    tile_k: Count,
    instruction_k: Count,
}

impl Schedule<'_> {
    fn options(self) -> PyResult<Mma> {
        let count = |count: Count| count.map(|count| count.0);
        let options = Mma::new(parse(self.unit)?)
            .promote_every(count(self.promote_every))
            .split_k(count(self.split_k).unwrap_or(1))
            .tile_k(count(self.tile_k))
            .instruction_k(count(self.instruction_k));
        Ok(self.rounding.map(parse).transpose()?.map_or(options, |mode| options.rounding(mode)))
    }
}

/// The values that take as long to convert as this product, which is at least one tile.
fn size_of_work(a: &Loaded<'_>, results: usize) -> usize {
    let depth = a.dims().last().copied().unwrap_or(0);
    (results.max(32 * 32).saturating_mul(depth) / 8).max(results)
}

/// a @ b.T + c with the very bits that a GPU's matrix unit gives.
///
/// By default one accumulator starts as c and takes the instructions in ascending order of k. With
/// a split, a promotion or scales that the unit cannot apply, c is added last, in float32.
///
/// Args:
///     a: Of shape (..., M, K): an array of float16, bfloat16, float32 (read as TF32), FP8, FP6 or
///         FP4, or a Quantized with blocks along K.
///     b: Of shape (..., N, K). The batch dims broadcast.
///     c: An array that broadcasts to (..., M, N). Its type, float32 or float16, is the
///         accumulator's.
///     unit: One of UNITS.
///     dtype: The result's type: float32, float16 or bfloat16. The default is c's, else float32.
///     rounding: How the result is rounded to dtype: "nearest_even" or "toward_zero".
///     promote_every: The products after which the accumulator is added to a float32 register and
///         cleared. Float scales that change along K are applied there, and set the default.
///     split_k: The most pieces that K is cut into. Their sums are added in float32, in order.
///     tile_k: A piece is a whole number of tiles of this many products. The default is one
///         promotion, or else one instruction.
///     instruction_k: The K of the instruction, if it is not the unit's usual one.
///     out: An array or tensor of the result's type to write to.
///
/// Returns:
///     An array of shape (..., M, N), or out.
///
/// Raises:
///     ValueError: If the unit has no instruction for the operands.
#[pyfunction]
#[pyo3(signature = (
    a, b, c=None, unit="sm90_wgmma", *, dtype=None, rounding=None, promote_every=None,
    split_k=None, tile_k=None, instruction_k=None, out=None,
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn mma<'py>(
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    c: Option<&Bound<'py, PyAny>>,
    unit: &str,
    dtype: Option<Named<FloatType>>,
    rounding: Option<&str>,
    promote_every: Count,
    split_k: Count,
    tile_k: Count,
    instruction_k: Count,
    out: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = a.py();
    let schedule = Schedule { unit, rounding, promote_every, split_k, tile_k, instruction_k };
    let options = schedule.options()?.output_type(dtype.map(|dtype| dtype.0));
    let operands = [Operand::new("a", a, Input::any)?, Operand::new("b", b, Input::any)?];
    let c_input = c.map(Input::any).transpose()?;
    let [a, b] = [operands[0].load()?, operands[1].load()?];
    let c = c_input.as_ref().map(|c| tensor_of("c", c)).transpose()?;

    let (dims, float_type) = options.result_shape(&a, &b, c.as_ref()).map_err(invalid)?;
    let inputs: Vec<_> = operands.iter().flat_map(Operand::inputs).chain(&c_input).collect();
    let mut output = Output::new(py, out, &[Element::Wide(float_type)], &dims, &inputs)?;
    let values = output.floats(float_type)?;
    threads::run(py, size_of_work(&a, values.len()), || {
        options.run_into(&a, &b, c.as_ref(), values)
    })?;
    Ok(output.finish())
}

/// Judges a kernel's a @ b.T + c against a bound that is derived for each result.
///
/// The bound holds for any kernel that uses the unit and goes through K in ascending order: under
/// any split, any promotion and any rounding of the output. In a test, call assert_ok on the result.
///
/// Args:
///     got: The kernel's result, of float32, float16 or bfloat16.
///     a, b, c, unit, instruction_k: As in mma.
///     rounding, split_k, tile_k: As in mma. They only decide which results count as exact.
///     promote_every: As in mma. The kernel must then promote at least there, and the bound is
///         tighter.
///     any_order: Covers kernels that take K in any order, with a much wider bound.
///
/// Returns:
///     A Check.
#[pyfunction]
#[pyo3(signature = (
    got, a, b, c=None, unit="sm90_wgmma", *, rounding=None, promote_every=None, split_k=None,
    tile_k=None, instruction_k=None, any_order=false,
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn check_mma<'py>(
    got: &Bound<'py, PyAny>,
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    c: Option<&Bound<'py, PyAny>>,
    unit: &str,
    rounding: Option<&str>,
    promote_every: Count,
    split_k: Count,
    tile_k: Count,
    instruction_k: Count,
    any_order: bool,
) -> PyResult<Check> {
    let py = a.py();
    let schedule = Schedule { unit, rounding, promote_every, split_k, tile_k, instruction_k };
    let options = schedule.options()?.any_order(any_order);
    let [a, b] = [Operand::new("a", a, Input::any)?, Operand::new("b", b, Input::any)?];
    let (got, c) = (Input::any(got)?, c.map(Input::any).transpose()?);
    let [a, b] = [a.load()?, b.load()?];
    let got = tensor_of("got", &got)?;
    let c = c.as_ref().map(|c| tensor_of("c", c)).transpose()?;
    let size = size_of_work(&a, got.num_elements());
    threads::run(py, size, || options.check(&got, &a, &b, c.as_ref())).map(Check)
}

/// What check_mma found. It prints as a short report, and is true if no result is wrong.
#[pyclass(module = "tensorbits", frozen)]
pub(crate) struct Check(verify::Check);

impl Check {
    fn array<'py, T: numpy::Element>(
        &self,
        py: Python<'py>,
        values: impl Iterator<Item = T>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Ok(PyArray1::from_iter(py, values).reshape(self.0.dims())?.into_any())
    }
}

#[pymethods]
impl Check {
    /// The number of results that have the bits of mma.
    #[getter]
    fn exact(&self) -> usize {
        self.0.count(Verdict::Exact)
    }

    /// The number of other results that lie within their bound.
    #[getter]
    fn within_bound(&self) -> usize {
        self.0.count(Verdict::WithinBound)
    }

    /// The number of results that no schedule gives.
    #[getter]
    fn wrong(&self) -> usize {
        self.0.count(Verdict::Wrong)
    }

    /// A uint8 for each result: 0 if it is exact, 1 if it is within its bound, and 2 if it is wrong.
    #[getter]
    fn verdicts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.array(py, self.0.verdicts().iter().map(|&verdict| verdict as u8))
    }

    /// The float64 product of the operands as the unit reads them.
    #[getter]
    fn reference<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.array(py, self.0.reference().iter().copied())
    }

    /// How far each result may be from the reference.
    #[getter]
    fn bounds<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.array(py, self.0.bounds().iter().copied())
    }

    /// The greatest error of a result, as a multiple of its bound.
    #[getter]
    fn worst_ratio(&self) -> f64 {
        self.0.worst_ratio()
    }

    /// Where the wrong results lie, as a phrase.
    #[getter]
    fn pattern(&self) -> String {
        self.0.pattern().to_string()
    }

    /// Raises AssertionError with the report if any result is wrong.
    fn assert_ok(&self) -> PyResult<()> {
        if self.0.is_ok() { Ok(()) } else { Err(PyAssertionError::new_err(self.0.to_string())) }
    }

    fn __bool__(&self) -> bool {
        self.0.is_ok()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
