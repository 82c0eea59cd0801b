//! CDNA 2's step, which is plain f32 arithmetic with subnormals flushed to zero.

use fearless_simd::prelude::*;
use tensorbits_simd::lanes::MAGNITUDE;

use crate::mma::panel::{Lanes, Panel, SIDE};
use crate::mma::plan::Plan;

#[inline(always)]
pub(super) fn accumulate<S: Simd>(
    simd: S,
    plan: &Plan<'_>,
    a: &Panel,
    b: &Panel,
    tile: &mut [Lanes<f32>],
) {
    let depth = plan.instruction_depth;
    let products = plan.arithmetic.products;
    let columns = b.rows.min(SIDE);
    for (a, b) in a.elements.chunks(depth).zip(b.elements.chunks(depth)) {
        for (row, lanes) in (0..SIDE).zip(tile.iter_mut()) {
            for column in (0..columns).step_by(S::f32s::LEN) {
                let accumulators = &mut lanes.0[column..][..S::f32s::LEN];
                // At the start of an instruction, a flushed accumulator loses its sign too.
                let mut c = flush::<S>(S::f32s::from_slice(simd, accumulators)) + 0.0;
                for (a, b) in a.chunks_exact(products).zip(b.chunks_exact(products)) {
                    let mut sum = pair(simd, &a[..2], &b[..2], row, column);
                    if products == 4 {
                        sum = flush::<S>(sum + pair(simd, &a[2..], &b[2..], row, column));
                    }
                    c = flush::<S>(c + sum);
                }
                c.store_slice(accumulators);
            }
        }
    }
}

/// The sum of the first two products.
#[inline(always)]
fn pair<S: Simd>(
    simd: S,
    a: &[Lanes<f32>],
    b: &[Lanes<f32>],
    row: usize,
    column: usize,
) -> S::f32s {
    let first = S::f32s::from_slice(simd, &b[0].0[column..][..S::f32s::LEN]) * a[0].0[row];
    let second = S::f32s::from_slice(simd, &b[1].0[column..][..S::f32s::LEN]) * a[1].0[row];
    flush::<S>(flush::<S>(first) + flush::<S>(second))
}

#[inline(always)]
fn flush<S: Simd>(values: S::f32s) -> S::f32s {
    let signed_zeros = S::f32s::from_bits(values.to_bits() & !MAGNITUDE);
    values.abs().simd_lt(f32::MIN_POSITIVE).select(signed_zeros, values)
}
