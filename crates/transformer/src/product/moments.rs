//! Sums over tokens of the products of their values: XᵀX and XᵀY.

use rayon::prelude::*;
use tensorbits_simd::pieces;

use super::{Left, Packed, Precision, Product};
use crate::matrix::MatrixView;

/// The tokens that are packed at a time.
const TOKENS: usize = 1024;
/// The rows of the result that a thread takes at a time: whole tiles and whole panels.
const ROWS: usize = 192;

/// Adds XᵀX to the symmetric row-major matrix `out`, on the threads of the caller's rayon pool.
/// `x` has a row for each token. Only one triangle is multiplied. Panics if the sizes do not fit.
pub fn add_moment(x: MatrixView<'_>, precision: Precision, out: &mut [f32]) {
    add_products(x, None, precision, out);
    mirror_lower_triangle(out, x.columns());
}

/// Adds XᵀY to the row-major matrix `out`, on the threads of the caller's rayon pool. `x` and `y`
/// have a row for each token. Panics if the sizes do not fit.
pub fn add_cross_moment(
    x: MatrixView<'_>,
    y: MatrixView<'_>,
    precision: Precision,
    out: &mut [f32],
) {
    assert_eq!(x.rows(), y.rows(), "the numbers of tokens");
    add_products(x, Some(y), precision, out);
}

/// Without `y`, it adds at least the lower triangle of XᵀX.
fn add_products(
    x: MatrixView<'_>,
    y: Option<MatrixView<'_>>,
    precision: Precision,
    out: &mut [f32],
) {
    let columns = y.unwrap_or(x).columns();
    assert_eq!(out.len(), x.columns() * columns, "the size of the moment");
    let room_for = |matrix: MatrixView<'_>| {
        Packed::zeros(precision.float_type(), [matrix.columns(), TOKENS.min(x.rows())])
    };
    let mut left = room_for(x);
    let mut right = y.map(|y| (y, room_for(y)));
    for tokens in pieces(0..x.rows(), TOKENS) {
        left.fill_transposed(x.slice(tokens.clone()));
        if let Some((y, packed)) = &mut right {
            packed.fill_transposed(y.slice(tokens.clone()));
        }
        let blocks = out.par_chunks_mut(ROWS * columns).enumerate();
        blocks.with_max_len(1).for_each(|(block, out)| {
            let mut out: Vec<_> = out.chunks_exact_mut(columns).collect();
            let first = block * ROWS;
            let rows = Left::Packed { matrix: &left, first };
            let inputs = 0..tokens.len();
            let product = match &right {
                Some((_, right)) => Product::new(rows, right, 0..columns, inputs),
                None => {
                    Product::new(rows, &left, 0..first + out.len(), inputs).lower_triangle(first)
                }
            };
            product.adding().run(&mut out);
        });
    }
}

fn mirror_lower_triangle(matrix: &mut [f32], size: usize) {
    /// Eight rows fit a set of the L1 cache, even when their length is a power of two.
    const BAND: usize = 8;
    for band in pieces(0..size, BAND) {
        for column in band.start + 1..size {
            for row in band.start..band.end.min(column) {
                matrix[row * size + column] = matrix[column * size + row];
            }
        }
    }
}
