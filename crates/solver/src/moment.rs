//! Checking a moment, and putting its columns in the order in which they are rounded.

use rayon::prelude::*;

use crate::error::SolverError;
use crate::triangle::above_diagonal;

/// How far mirrored values may differ, as a share of the largest that they can be. Sums that were
/// rounded to bf16 pass.
const ASYMMETRY: f32 = 0.02;

pub(crate) fn check_diagonal(diagonal: &[f32]) -> Result<(), SolverError> {
    if diagonal.is_empty() {
        return Err(SolverError::Length { expected: "at least one input".into(), found: 0 });
    }
    match diagonal.iter().position(|value| !(0.0..=f32::MAX).contains(value)) {
        None => Ok(()),
        Some(at) => {
            let expected = "a finite value that is not negative";
            Err(SolverError::Moment { expected, row: at, column: at, found: diagonal[at] })
        }
    }
}

/// The diagonal of a moment that is square, finite and symmetric.
pub(crate) fn checked_diagonal(moment: &[f32]) -> Result<Vec<f32>, SolverError> {
    let size = moment.len().isqrt();
    if size * size != moment.len() {
        let expected = "a square moment".into();
        return Err(SolverError::Length { expected, found: moment.len() });
    }
    let diagonal: Vec<_> = moment.iter().step_by(size + 1).copied().collect();
    check_diagonal(&diagonal)?;
    let roots: Vec<_> = diagonal.iter().map(|value| value.sqrt()).collect();
    above_diagonal(size).try_for_each(|[row, column]| {
        let found = moment[row * size + column];
        let gap = (found - moment[column * size + row]).abs();
        if gap <= ASYMMETRY * roots[row] * roots[column] {
            return Ok(());
        }
        let expected = "a finite value that equals its mirror image";
        Err(SolverError::Moment { expected, row, column, found })
    })?;
    Ok(diagonal)
}

/// The columns from the least active to the most, with each run of one of these lengths kept
/// together. A run is as active as its most active column.
pub(crate) fn order_by_activity(diagonal: &[f32], mut runs: Vec<usize>) -> Vec<usize> {
    runs.push(1);
    runs.sort_unstable();
    runs.dedup();
    let mut order: Vec<_> = (0..diagonal.len()).collect();
    // Each sort is stable, so it keeps the order inside the runs that it moves.
    for run in runs {
        let most = |run: &[f32]| run.iter().copied().fold(0.0, f32::max).abs().to_bits();
        let activity: Vec<_> = diagonal.chunks(run).map(most).collect();
        order.sort_by_key(|column| (activity[column / run], column / run));
    }
    order
}

/// Puts the rows and columns of a square in `order` and divides it by `unit`. It works in place,
/// since the square may take gigabytes.
pub(crate) fn reorder(square: &mut [f32], order: &[usize], unit: f32) {
    let size = order.len();
    square.par_chunks_mut(size).for_each_init(Vec::new, |copy, row| {
        row.clone_into(copy);
        tensorbits_simd::with_ieee_floats(|| {
            row.iter_mut().zip(order).for_each(|(out, &column)| *out = copy[column] / unit);
        });
    });
    let mut rows: Vec<_> = square.chunks_mut(size).collect();
    let mut is_placed = vec![false; size];
    for first in 0..size {
        let mut row = first;
        while !std::mem::replace(&mut is_placed[row], true) && order[row] != first {
            let [to, from] = rows.get_disjoint_mut([row, order[row]]).expect("rows of a cycle");
            to.swap_with_slice(from);
            row = order[row];
        }
    }
}
