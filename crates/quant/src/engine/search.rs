//! The `search` rule: each block tries the scales near its standard one.
//!
//! Each lane works on a block of its own, so a block's errors are added in the same order at every
//! vector width. Runs along a row are transposed to get there; blocks down the columns lie so.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::kernel::lanes::{EXPONENT, load, store};
use tensorbits_minifloat::kernel::{Grid, level};

use super::panel::Panel;
use super::partition::Partition;
use super::{Buffer, Scaler};

/// A candidate must win by more than the rounding of the f32 sums, or it could win a true tie.
const CLEARLY_LESS: f32 = 1.0 - 16.0 * f32::EPSILON;

#[derive(Default)]
pub(super) struct Search {
    codes: Buffer<u8>,
    multipliers: Buffer<f32>,
    winners: Buffer<u32>,
}

struct Contest<'a> {
    values: &'a [u8],
    /// The bytes from one row to the next, if the blocks run down the columns.
    pitch: Option<usize>,
    /// A row of blocks for each candidate, padded to whole vectors.
    multipliers: &'a [f32],
    padded_blocks: usize,
    grid: Grid,
    largest: f32,
}

impl Search {
    /// Replaces the standard scales in `stored` by the best. The cell must be this one panel.
    pub(super) fn improve(
        &mut self,
        partition: &Partition,
        panel: &Panel,
        scaler: &Scaler,
        values: &[u8],
        stored: &mut [u8],
    ) {
        let Some(grid) = Grid::of(scaler.element) else { return };
        let (steps, limits) = scaler.candidates();
        let ((least, most), padded_blocks) =
            (limits.into_inner(), stored.len().next_multiple_of(16));
        let codes = self.codes.get(steps.len() * padded_blocks);
        dispatch!(level(), _ => for (codes, &step) in codes.chunks_mut(padded_blocks).zip(steps) {
            for (code, &standard) in codes.iter_mut().zip(&*stored) {
                *code = standard.saturating_add_signed(step).max(least).min(most.max(standard));
            }
        });
        let multipliers = self.multipliers.get(codes.len());
        scaler.multipliers(codes, multipliers);

        let geometry = &partition.geometry;
        let pitch = (geometry.block_rows > 1).then_some(4 * panel.stride);
        let largest = scaler.element.largest();
        let contest = Contest { values, pitch, multipliers, padded_blocks, grid, largest };
        let winners = self.winners.get(stored.len());
        dispatch!(level(), simd => match geometry.block_rows * geometry.block_columns {
            16 => contest.run::<_, 16>(simd, winners),
            _ => contest.run::<_, 32>(simd, winners),
        });
        for (block, (stored, &winner)) in stored.iter_mut().zip(&*winners).enumerate() {
            // NaN stays NaN: its error is NaN, which beats nothing and is never beaten.
            *stored = codes[winner as usize * padded_blocks + block];
        }
    }
}

impl Contest<'_> {
    #[inline(always)]
    fn run<S: Simd, const RUN: usize>(&self, simd: S, winners: &mut [u32]) {
        let lanes = S::f32s::LEN;
        for (index, winners) in winners.chunks_mut(lanes).enumerate() {
            let first = index * lanes;
            // A power of two brings the standard scale near 1, which keeps the squares in range.
            let standard: S::u32s = load(simd, cast_slice(&self.multipliers[first..])).bitcast();
            let exponent = (standard & EXPONENT).max(1 << 23).min(253 << 23);
            let normaliser = S::f32s::from_bits(S::u32s::splat(simd, 254 << 23) - exponent);
            let mut values = self.blocks_in_lanes::<S, RUN>(simd, first);
            for value in &mut values {
                *value = value.abs() * normaliser;
            }

            let mut winner = S::u32s::splat(simd, 0);
            let mut to_beat = S::f32s::splat(simd, 0.0);
            for (candidate, multipliers) in self.multipliers.chunks(self.padded_blocks).enumerate()
            {
                let scale = S::f32s::from_slice(simd, &multipliers[first..][..lanes]) * normaliser;
                let error = self.squared_error::<S, RUN>(simd, &values, scale);
                let better = error.simd_lt(to_beat);
                let next = error * CLEARLY_LESS;
                to_beat = if candidate == 0 { next } else { better.select(next, to_beat) };
                winner = better.select(S::u32s::splat(simd, candidate as u32), winner);
            }
            store::<S>(winner.to_bytes(), cast_slice_mut(winners));
        }
    }

    /// Vector j holds value j of each block from `first` on.
    #[inline(always)]
    fn blocks_in_lanes<S: Simd, const RUN: usize>(&self, simd: S, first: usize) -> [S::f32s; RUN] {
        let (start, step) = match self.pitch {
            Some(pitch) => (4 * first, pitch),
            None => (4 * first * RUN, S::u8s::LEN),
        };
        let mut vectors = [S::f32s::splat(simd, 0.0); RUN];
        for (index, vector) in vectors.iter_mut().enumerate() {
            if let Some(bytes) =
                self.values.get(start + index * step..).and_then(|rest| rest.get(..S::u8s::LEN))
            {
                *vector = S::u8s::from_slice(simd, bytes).bitcast();
            }
        }
        if self.pitch.is_none() {
            // Each round moves the lowest bit of a value's place to the top.
            for _ in 0..RUN.ilog2() {
                let before = vectors;
                for pair in 0..RUN / 2 {
                    (vectors[pair], vectors[pair + RUN / 2]) =
                        before[2 * pair].deinterleave(before[2 * pair + 1]);
                }
            }
        }
        vectors
    }

    /// The reciprocal can move a tie to the other neighbour, which is as far away. The error itself
    /// is taken as dequantising would, so scales that give the same values tie exactly.
    #[inline(always)]
    fn squared_error<S: Simd, const RUN: usize>(
        &self,
        simd: S,
        magnitudes: &[S::f32s; RUN],
        scale: S::f32s,
    ) -> S::f32s {
        let reciprocal = S::f32s::splat(simd, 1.0) / scale;
        let mut sums = [S::f32s::splat(simd, 0.0); 4];
        for magnitudes in magnitudes.as_chunks::<4>().0 {
            for (sum, &magnitude) in sums.iter_mut().zip(magnitudes) {
                let element =
                    self.grid.nearest_value::<S>((magnitude * reciprocal).min(self.largest));
                let error = magnitude - element * scale;
                *sum += error * error;
            }
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }
}
