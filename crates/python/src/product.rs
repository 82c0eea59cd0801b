//! `matmul` and `dot`.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use tensorbits::{quant, verify};

use crate::array::Input;
use crate::element::Element;
use crate::operand::Operand;
use crate::quantized::Quantized;
use crate::threads;

/// The float64 product of arrays or Quantized, with batch dims that broadcast. Also left @ right.
///
/// The operands are decoded exactly, and each result is the float64 sum of its products in
/// ascending order of k, so it is the same on every machine. For what a GPU returns, see mma.
///
/// Args:
///     left: An array or a Quantized of shape (..., M, K).
///     right: An array or a Quantized of shape (..., K, N).
///     transposed: Whether right has shape (..., N, K) instead, as in a linear layer.
///
/// Returns:
///     A float64 array of shape (..., M, N).
#[pyfunction]
#[pyo3(signature = (left, right, *, transposed=false))]
pub(crate) fn matmul<'py>(
    left: &Bound<'py, PyAny>,
    right: &Bound<'py, PyAny>,
    transposed: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let py = left.py();
    let [left, right] =
        [Operand::new("left", left, floats)?, Operand::new("right", right, floats)?];
    let [left, right] = [left.load()?, right.load()?];
    let depth = left.dims().last().copied().unwrap_or(1).max(1);
    let terms = left.len().saturating_mul(right.len() / depth).max(left.len()).max(right.len());
    let (dims, sums) = threads::run(py, terms, || {
        let product = match transposed {
            true => verify::matmul_transposed(&left, &right)?,
            false => verify::matmul(&left, &right)?,
        };
        Ok::<_, verify::VerifyError>((product.sizes(), product.into_vec::<f64>()?))
    })?;
    Ok(PyArray1::from_vec(py, sums).reshape(dims)?.into_any())
}

fn floats<'py>(object: &Bound<'py, PyAny>) -> PyResult<Input<'py>> {
    let input = Input::any(object)?;
    if input.element() == Element::PackedFp4 { Ok(input) } else { input.into_values() }
}

/// The float64 sum of the products of two Quantized of one shape, in row-major order.
#[pyfunction]
pub(crate) fn dot(py: Python<'_>, left: &Quantized, right: &Quantized) -> PyResult<f64> {
    let [left, right] = [left.hold(py)?, right.hold(py)?];
    let [left, right] = [left.load()?, right.load()?];
    threads::run(py, left.num_elements(), || quant::dot(&left, &right))
}
