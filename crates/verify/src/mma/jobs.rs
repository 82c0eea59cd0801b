//! Cuts a product's result into rectangles, and runs them on the caller's rayon pool.

use std::ops::Range;

use tensorbits_simd::{pieces, with_ieee_floats};

use super::panel::{Lanes, SIDE};
use super::plan::Plan;
use crate::broadcast::Product;

/// A rectangle of one matrix of the result.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) batch: usize,
    /// The matrix of each operand.
    pub(crate) matrices: [usize; 2],
    /// The rows of a and the rows of b, which are the result's columns.
    pub(crate) ranges: [Range<usize>; 2],
}

impl Job {
    /// The tiles in each row of tiles.
    pub(crate) fn tiles_across(&self) -> usize {
        self.ranges[1].len().div_ceil(SIDE)
    }

    pub(crate) fn tile_count(&self) -> usize {
        self.ranges[0].len().div_ceil(SIDE) * self.tiles_across()
    }

    /// The indexes of the tiles that hold a row, which is counted from the job's first.
    pub(crate) fn tiles_of(&self, row: usize) -> Range<usize> {
        let first = row / SIDE * self.tiles_across();
        first..first + self.tiles_across()
    }

    /// If there is a c, calls `visit` with each tile's index, each of its rows, and c along that row.
    pub(crate) fn for_each_c(
        &self,
        plan: &Plan<'_>,
        mut visit: impl FnMut(usize, usize, [f32; SIDE]),
    ) {
        let [rows, columns] = self.ranges.clone();
        for (offset, row) in rows.enumerate().filter(|_| plan.c_type().is_some()) {
            for (part, tile) in pieces(columns.clone(), SIDE).zip(self.tiles_of(offset)) {
                let mut c = [0.0; SIDE];
                plan.read_c(self.batch, row, part.start, &mut c[..part.len()]);
                visit(tile, offset % SIDE, c);
            }
        }
    }

    /// For each operand and each of its rows, the scale that the epilogue applies.
    pub(crate) fn epilogue_factors(&self, plan: &Plan<'_>) -> [Vec<f64>; 2] {
        [0, 1].map(|side| {
            let factor_of = |row| plan.sources[side].epilogue_factor(self.matrices[side], row);
            self.ranges[side].clone().map(factor_of).collect()
        })
    }

    /// For each operand and each of its panels, the float scales that apply to the run from `k`.
    pub(crate) fn promotion_factors(&self, plan: &Plan<'_>, k: usize) -> [Vec<Lanes<f32>>; 2] {
        [0, 1].map(|side| {
            let factors_of = |rows: Range<usize>| {
                let mut factors = [1.0; SIDE];
                for (factor, row) in factors.iter_mut().zip(rows) {
                    *factor = plan.sources[side].promotion_factor(self.matrices[side], row, k);
                }
                Lanes(factors)
            };
            pieces(self.ranges[side].clone(), SIDE).map(factors_of).collect()
        })
    }
}

/// Waking the pool costs about as much as this many products.
#[cfg(feature = "rayon")]
const SHARE_FROM: usize = 4 << 20;

fn threads_for(product: &Product) -> usize {
    #[cfg(feature = "rayon")]
    if product.len().max(SIDE * SIDE).saturating_mul(product.k) >= SHARE_FROM {
        return rayon::current_num_threads();
    }
    let _ = product;
    1
}

/// Each job decodes its own rows of both operands, so jobs are as large as `largest_side` unless
/// the threads need more of them.
fn side_for(product: &Product, largest_side: usize, threads: usize) -> usize {
    let batches = product.len() / (product.m * product.n);
    let job_count = |side| batches * product.m.div_ceil(side) * product.n.div_ceil(side);
    let mut side = largest_side;
    while threads > 1 && side > SIDE && job_count(side) < 2 * threads {
        side /= 2;
    }
    side
}

/// Calls `work` for each job, with scratch space and the job's part of each of its rows of `out`.
pub(crate) fn run<T: Send, Scratch: Default>(
    plan: &Plan<'_>,
    largest_side: usize,
    out: &mut [T],
    work: impl Fn(&Job, &mut Scratch, Vec<&mut [T]>) + Sync,
) {
    let Product { m, n, .. } = plan.product;
    if out.is_empty() {
        return;
    }
    let threads = threads_for(&plan.product);
    let side = side_for(&plan.product, largest_side, threads);
    let per_result = out.len() / plan.product.len();
    let row_len = n * per_result;
    let bands = out.chunks_mut(m * row_len).enumerate().flat_map(|(batch, matrix)| {
        let bands = matrix.chunks_mut(side.saturating_mul(row_len)).zip(pieces(0..m, side));
        bands.map(move |(band, rows)| (batch, rows, band))
    });
    let jobs = bands.flat_map(|(batch, rows, band)| {
        let mut parts: Vec<_> =
            band.chunks_mut(row_len).map(|row| row.chunks_mut(side * per_result)).collect();
        pieces(0..n, side).map(move |columns| {
            let job = Job {
                batch,
                matrices: plan.product.matrices(batch),
                ranges: [rows.clone(), columns],
            };
            (job, parts.iter_mut().filter_map(Iterator::next).collect())
        })
    });
    let work = |scratch: &mut Scratch, (job, rows)| with_ieee_floats(|| work(&job, scratch, rows));
    #[cfg(feature = "rayon")]
    if threads > 1 {
        use rayon::prelude::*;
        return jobs.par_bridge().for_each_init(Scratch::default, work);
    }
    let mut scratch = Scratch::default();
    jobs.for_each(|job| work(&mut scratch, job));
}
