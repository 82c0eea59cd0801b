//! The f64 product, for batches and for any mix of plain and quantised operands.

use tensorbits_quant::matmul_values;
use tensorbits_tensor::Tensor;

use crate::broadcast::Product;
use crate::error::zeros;
use crate::{Operand, VerifyError};

/// The f64 product of `[…, M, K]` and `[…, K, N]`, with batch dims that broadcast.
///
/// The operands are decoded exactly, and each result is the sum of its f64 products in ascending
/// order of k, so it is the same on every machine. No GPU returns it; see [`Mma`](crate::Mma).
pub fn matmul<'a>(
    left: impl Into<Operand<'a>>,
    right: impl Into<Operand<'a>>,
) -> Result<Tensor<'static>, VerifyError> {
    multiply(left.into(), right.into(), false)
}

/// As [`matmul`], with a right operand of `[…, N, K]`, as in a linear layer.
pub fn matmul_transposed<'a>(
    left: impl Into<Operand<'a>>,
    right: impl Into<Operand<'a>>,
) -> Result<Tensor<'static>, VerifyError> {
    multiply(left.into(), right.into(), true)
}

fn multiply(
    left: Operand<'_>,
    right: Operand<'_>,
    transposed: bool,
) -> Result<Tensor<'static>, VerifyError> {
    let product = Product::new(["left", "right"], &left.dims(), &right.dims(), transposed)?;
    let Product { m, n, k, .. } = product;
    let mut sums: Vec<f64> = zeros(&product.dims)?;
    let (left, right) = (left.to_f64()?, right.to_f64()?);
    for (batch, out) in sums.chunks_mut((m * n).max(1)).enumerate() {
        let [left_matrix, right_matrix] = product.matrices(batch);
        let left = &left[left_matrix * m * k..][..m * k];
        let right = &right[right_matrix * n * k..][..n * k];
        matmul_values(left, right, [m, k, n], transposed, out)?;
    }
    Ok(Tensor::from_vec("", &product.dims, sums)?)
}
