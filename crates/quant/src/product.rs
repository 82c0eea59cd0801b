//! Reference products, for checking kernels.
//!
//! Operands are dequantised exactly to f64. Each result is the sum of its f64 products in ascending
//! order of k, with no fused multiply-add, so it is the same on every machine.

use std::convert::Infallible;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_simd::level;

use crate::error::{require_length, zeros};
use crate::{QuantError, Quantized, parallel};

/// The columns of the right operand that are laid side by side: two of the widest vectors.
const STRIP: usize = 16;
/// The rows whose sums are kept in registers.
const ROWS: usize = 6;
const JOB_ROWS: usize = 8 * ROWS;

/// The sum of the products of two tensors of the same dims.
pub fn dot(left: &Quantized<'_>, right: &Quantized<'_>) -> Result<f64, QuantError> {
    if left.dims() != right.dims() {
        return Err(mismatch("that are equal", left, right));
    }
    let products = left.to_vec::<f64>()?.into_iter().zip(right.to_vec::<f64>()?);
    Ok(products.fold(0.0, |sum, (left, right)| sum + left * right))
}

/// The row-major `[M, N]` product of `[M, K]` and `[K, N]`. The schemes and axes may differ.
pub fn matmul(left: &Quantized<'_>, right: &Quantized<'_>) -> Result<Vec<f64>, QuantError> {
    match (left.dims(), right.dims()) {
        (&[m, k], &[depth, n]) if k == depth => multiply(left, right, [m, k, n], false),
        _ => Err(mismatch("[M, K] and [K, N]", left, right)),
    }
}

/// The row-major `[M, N]` product of `[M, K]` and the transpose of `[N, K]`, as in a linear layer.
///
/// ```
/// use tensorbits_quant::{Quantizer, Scheme, matmul_transposed};
///
/// let inputs = Quantizer::new(Scheme::MXFP8_E4M3).quantize_values(&[1.0_f32, 2.0], [1, 2])?;
/// let weights = Quantizer::new(Scheme::MXFP4).quantize_values(&[3.0_f32, 4.0, 1.0, -1.0], [2, 2])?;
/// assert_eq!(matmul_transposed(&inputs, &weights)?, [11.0, -1.0]);
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
pub fn matmul_transposed(
    left: &Quantized<'_>,
    right: &Quantized<'_>,
) -> Result<Vec<f64>, QuantError> {
    match (left.dims(), right.dims()) {
        (&[m, k], &[n, depth]) if k == depth => multiply(left, right, [m, k, n], true),
        _ => Err(mismatch("[M, K] and [N, K]", left, right)),
    }
}

fn mismatch(expected: &'static str, left: &Quantized<'_>, right: &Quantized<'_>) -> QuantError {
    QuantError::Operands { expected, left: left.dims().to_vec(), right: right.dims().to_vec() }
}

fn multiply(
    left: &Quantized<'_>,
    right: &Quantized<'_>,
    [m, k, n]: [usize; 3],
    right_transposed: bool,
) -> Result<Vec<f64>, QuantError> {
    let mut out = zeros(m.saturating_mul(n), &[m, n])?;
    matmul_values(&left.to_vec()?, &right.to_vec()?, [m, k, n], right_transposed, &mut out)?;
    Ok(out)
}

/// The product of [`matmul`] for plain row-major values: `[M, K]` times `[K, N]`, or times the
/// transpose of `[N, K]`. Fails if a length does not fit.
pub fn matmul_values(
    left: &[f64],
    right: &[f64],
    [m, k, n]: [usize; 3],
    right_transposed: bool,
    out: &mut [f64],
) -> Result<(), QuantError> {
    require_length("values on the left", &[m, k], m.saturating_mul(k), left.len())?;
    require_length("values on the right", &[k, n], k.saturating_mul(n), right.len())?;
    require_length("output values", &[m, n], m.saturating_mul(n), out.len())?;
    if out.is_empty() || k == 0 {
        out.fill(0.0);
        return Ok(());
    }
    let strides = if right_transposed { [1, k] } else { [n, 1] };
    let mut strips: Vec<[f64; STRIP]> = zeros(n.div_ceil(STRIP) * k, &[k, n])?;
    for (strip, first) in strips.chunks_mut(k).zip((0..n).step_by(STRIP)) {
        for (depth, row) in strip.iter_mut().enumerate() {
            for (value, column) in row.iter_mut().zip(first..n) {
                *value = right[depth * strides[0] + column * strides[1]];
            }
        }
    }
    let jobs =
        left.chunks(JOB_ROWS.saturating_mul(k)).zip(out.chunks_mut(JOB_ROWS.saturating_mul(n)));
    let work = |(left, out): (&[f64], &mut [f64])| {
        dispatch!(level(), simd => multiply_rows(simd, left, &strips, [k, n], out));
        Ok::<_, Infallible>(())
    };
    let shared = parallel::worthwhile((m * n).saturating_mul(k) / 4);
    let Ok(()) = parallel::fold(shared, jobs, work, |(), ()| ());
    Ok(())
}

#[inline(always)]
fn multiply_rows<S: Simd>(
    simd: S,
    left: &[f64],
    strips: &[[f64; STRIP]],
    [k, n]: [usize; 2],
    out: &mut [f64],
) {
    let lanes = S::f64s::LEN;
    for first in (0..n).step_by(2 * lanes) {
        let (strip, offset) = (&strips[first / STRIP * k..][..k], first % STRIP);
        for (left, out) in left.chunks(ROWS * k).zip(out.chunks_mut(ROWS * n)) {
            // Past the last row the last is used again, and those sums are dropped.
            let rows: [_; ROWS] =
                std::array::from_fn(|row| &left[(row * k).min(left.len() - k)..][..k]);
            let mut sums = [[S::f64s::splat(simd, 0.0); 2]; ROWS];
            for (depth, right) in strip.iter().enumerate() {
                let (low, high) = right[offset..][..2 * lanes].split_at(lanes);
                let (low, high) = (S::f64s::from_slice(simd, low), S::f64s::from_slice(simd, high));
                for (sums, row) in sums.iter_mut().zip(rows) {
                    *sums = [sums[0] + low * row[depth], sums[1] + high * row[depth]];
                }
            }
            for (out, [low, high]) in out.chunks_mut(n).zip(sums) {
                let sums = low.as_slice().iter().chain(high.as_slice());
                out[first..].iter_mut().zip(sums).for_each(|(out, sum)| *out = *sum);
            }
        }
    }
}
