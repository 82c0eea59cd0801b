//! The Cholesky factor of a symmetric matrix: H = RᵀR, with R upper triangular.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use rayon::prelude::*;
use tensorbits_simd::{level, pieces};

use crate::wide::{Wide, subtract_sums, task};

/// The rows of a triangle that are handled as one block.
const BLOCK: usize = 16;

/// A square that holds R above its diagonal and Rᵀ below it, so that both are read along rows.
#[derive(Clone, Debug)]
pub(crate) struct Triangle {
    pub(crate) size: usize,
    pub(crate) values: Vec<f32>,
}

impl Triangle {
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.size..][..self.size]
    }

    /// Subtracts from `sums` a rectangle of the square, with this top left corner, times `terms`.
    #[inline(always)]
    pub(crate) fn subtract<S: Simd>(
        &self,
        simd: S,
        sums: &mut [Wide<S>],
        [row, column]: [usize; 2],
        terms: &[Wide<S>],
    ) {
        subtract_sums(simd, sums, &self.values[row * self.size + column..], self.size, terms);
    }

    /// Subtracts from `sums` the block of R that starts at `first` on the diagonal, times `terms`.
    #[inline(always)]
    pub(crate) fn subtract_block<S: Simd>(
        &self,
        sums: &mut [Wide<S>],
        first: usize,
        terms: &[Wide<S>],
    ) {
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = sum.minus_sum(&self.row(first + at)[first + at..], &terms[at..]);
        }
    }

    /// Subtracts R times `terms` from `sums`.
    #[inline(always)]
    pub(crate) fn subtract_all<S: Simd>(&self, simd: S, sums: &mut [Wide<S>], terms: &[Wide<S>]) {
        for Range { start, end } in pieces(0..self.size, BLOCK) {
            self.subtract(simd, &mut sums[start..end], [start, end], &terms[end..]);
            self.subtract_block(&mut sums[start..end], start, &terms[start..end]);
        }
    }

    /// Goes on solving Rᵀx = `values` in place, for the unknowns in `range`.
    #[inline(always)]
    pub(crate) fn substitute<S: Simd>(&self, simd: S, values: &mut [Wide<S>], range: Range<usize>) {
        for block in pieces(range, BLOCK) {
            let (known, unknown) = values[..block.end].split_at_mut(block.start);
            self.subtract(simd, unknown, [block.start, 0], known);
            for at in 0..block.len() {
                let row = &self.row(block.start + at)[block.start..];
                unknown[at] = unknown[at].minus_sum(row, &unknown[..at]) / row[at];
            }
        }
    }

    /// Writes Rᵀ on and below the diagonal, for the H that has `diagonal` and the values above it.
    /// Those stay as they are, for another try. Returns whether H is positive definite.
    pub(crate) fn factorize(&mut self, diagonal: &[f32]) -> bool {
        for (at, &value) in diagonal.iter().enumerate() {
            self.values[at * self.size + at] = value;
        }
        dispatch!(level(), simd => self.factorize_with(simd))
    }

    /// A column of R solves Rᵀx = (that column of H), as far as R is known. Each thread takes a
    /// panel of columns that far, and then the first panel gives R its next columns.
    fn factorize_with<S: Simd>(&mut self, simd: S) -> bool {
        let lanes = Wide::<S>::LANES;
        for group in pieces(0..self.size, 2 * lanes * rayon::current_num_threads()) {
            let load = |columns: Range<usize>| {
                let rows = (0..columns.end).map(|row| &self.row(row)[columns.clone()]);
                rows.map(|values| Wide::load(simd, values)).collect::<Vec<_>>()
            };
            let ranges: Vec<_> = pieces(group, lanes).collect();
            let mut panels: Vec<_> = ranges.par_iter().cloned().map(load).collect();
            let mut solved = 0;
            for (index, columns) in ranges.into_iter().enumerate() {
                panels[index..].par_iter_mut().for_each(|panel| {
                    task(
                        simd,
                        #[inline(always)]
                        || self.substitute(simd, panel, solved..columns.start),
                    );
                });
                solved = columns.start;
                let is_definite = task(
                    simd,
                    #[inline(always)]
                    || self.append(simd, &mut panels[index], columns),
                );
                if !is_definite {
                    return false;
                }
            }
        }
        true
    }

    /// Finishes a panel of `columns` that is solved down to the first of them.
    #[inline(always)]
    fn append<S: Simd>(&mut self, simd: S, panel: &mut [Wide<S>], columns: Range<usize>) -> bool {
        let (above, corner) = panel.split_at_mut(columns.start);
        for (lane, column) in columns.clone().enumerate() {
            for (out, values) in self.values[column * self.size..].iter_mut().zip(&*above) {
                *out = values.lane(lane);
            }
        }
        self.subtract(simd, corner, [columns.start, 0], above);
        for (at, row) in columns.clone().enumerate() {
            let pivot = corner[at].lane(at).sqrt();
            if !pivot.is_normal() {
                return false;
            }
            let values = corner[at] / pivot;
            self.values[row * self.size + row] = pivot;
            for (lane, later) in corner.iter_mut().enumerate().skip(at + 1) {
                *later = *later - values * values.lane(lane);
                self.values[(columns.start + lane) * self.size + row] = values.lane(lane);
            }
        }
        true
    }

    /// Copies the values below the diagonal over those above it.
    pub(crate) fn mirror(&mut self) {
        for [row, column] in above_diagonal(self.size) {
            self.values[row * self.size + column] = self.values[column * self.size + row];
        }
    }
}

/// The places above the diagonal of a square, in an order that keeps their mirror images in cache.
pub(crate) fn above_diagonal(size: usize) -> impl Iterator<Item = [usize; 2]> {
    /// So many rows fit a set of the L1 cache, even when their length is a power of two.
    const BAND: usize = 8;
    pieces(0..size, BAND).flat_map(move |band| {
        (band.start..size).flat_map(move |column| {
            (band.start..band.end.min(column)).map(move |row| [row, column])
        })
    })
}
