//! A whole moment, damped, ordered and factorised.

use std::ops::Range;

use tensorbits_simd::pieces;

use crate::error::SolverError;
use crate::moment::{order_by_activity, reorder};
use crate::triangle::Triangle;

/// The columns that polishing takes at a time.
const POLISH_BLOCK: usize = 64;
/// How often a failed factorisation is tried again, and the factor on the damping each time.
const RETRIES: usize = 12;
const RAISE: f32 = 4.0;

/// All that it holds is indexed by *position*. Columns are rounded from the last position to the
/// first, so that the most active ones have the most others left to make up for their errors.
#[derive(Clone, Debug)]
pub(crate) struct Factor {
    /// The column at each position.
    pub(crate) order: Vec<usize>,
    pub(crate) triangle: Triangle,
    /// The blocks on the damped moment's diagonal.
    pub(crate) blocks: Vec<(Range<usize>, Vec<f32>)>,
    /// What the moment was divided by.
    pub(crate) unit: f32,
    /// The damping under which the factorisation succeeded.
    pub(crate) damping: f32,
}

impl Factor {
    /// `diagonal` is that of `moment`, and is not all zero. Runs of the given lengths stay together.
    pub(crate) fn new(
        mut moment: Vec<f32>,
        diagonal: &[f32],
        runs: Vec<usize>,
        damping: f32,
    ) -> Result<Self, SolverError> {
        let size = diagonal.len();
        let order = order_by_activity(diagonal, runs);
        let unit = mean(diagonal);
        reorder(&mut moment, &order, unit);
        let mut triangle = Triangle { size, values: moment };
        for damping in std::iter::successors(Some(damping), |d| Some(d * RAISE)).take(1 + RETRIES) {
            // Each value is raised in proportion to itself and to the mean, in equal parts.
            let diagonal = order.iter().map(|&column| diagonal[column] / unit);
            let damped: Vec<_> =
                diagonal.map(|value| value + damping * (value + 1.0) / 2.0).collect();
            if triangle.factorize(&damped) {
                let block =
                    |range: Range<usize>| (range.clone(), square(&triangle, &damped, range));
                let blocks = pieces(0..size, POLISH_BLOCK).map(block).collect();
                triangle.mirror();
                return Ok(Self { order, triangle, blocks, unit, damping });
            }
        }
        Err(SolverError::Indefinite)
    }
}

fn mean(diagonal: &[f32]) -> f32 {
    let sum: f64 = diagonal.iter().copied().map(f64::from).sum();
    ((sum / diagonal.len() as f64) as f32).max(f32::MIN_POSITIVE)
}

/// A block of the symmetric matrix that has `diagonal`, and the square's values above it.
fn square(square: &Triangle, diagonal: &[f32], range: Range<usize>) -> Vec<f32> {
    let value = |row: usize, column: usize| match row == column {
        true => diagonal[row],
        false => square.row(row.min(column))[row.max(column)],
    };
    range.clone().flat_map(|row| range.clone().map(move |column| value(row, column))).collect()
}
