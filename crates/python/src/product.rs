//! `matmul` and `dot`.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use tensorbits::quant::{self, QuantError};

use crate::quantized::Quantized;
use crate::threads;

type Parts<'a> = quant::Quantized<'a>;

/// The reference product of two quantised matrices, for checking kernels. Also left @ right.
///
/// The operands are dequantised exactly, and each result is the float64 sum of its products in
/// ascending order of k, so it is the same on every machine. Schemes and axes may differ.
///
/// Args:
///     left: A Quantized of shape (M, K).
///     right: A Quantized of shape (K, N).
///     transposed: Whether right has shape (N, K) instead, as in a linear layer.
///
/// Returns:
///     A float64 array of shape (M, N).
#[pyfunction]
#[pyo3(signature = (left, right, *, transposed=false))]
pub(crate) fn matmul<'py>(
    py: Python<'py>,
    left: &Quantized,
    right: &Quantized,
    transposed: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let product = if transposed { quant::matmul_transposed } else { quant::matmul };
    let dim = |operand: &Quantized, axis| operand.dims.get(axis).copied().unwrap_or(0);
    let (rows, columns) = (dim(left, 0), dim(right, usize::from(!transposed)));
    let terms = rows.saturating_mul(dim(left, 1)).saturating_mul(columns);
    let sums = run(py, [left, right], terms, product)?;
    Ok(PyArray1::from_vec(py, sums).reshape([rows, columns])?.into_any())
}

/// The float64 sum of the products of two Quantized of one shape, in row-major order.
#[pyfunction]
pub(crate) fn dot(py: Python<'_>, left: &Quantized, right: &Quantized) -> PyResult<f64> {
    run(py, [left, right], left.dims.iter().product(), quant::dot)
}

fn run<T: Send>(
    py: Python<'_>,
    [left, right]: [&Quantized; 2],
    terms: usize,
    product: fn(&Parts<'_>, &Parts<'_>) -> Result<T, QuantError>,
) -> PyResult<T> {
    left.with_parts(py, |left, _| {
        right.with_parts(py, |right, _| threads::run(py, terms, || product(left, right)))
    })
}
