//! Finding, for each block, the candidate scale with the least squared error.
//!
//! Each lane works on a block of its own, so a block's errors are added in the same order at every
//! vector width. Runs along a row are transposed to get there; blocks down the columns lie so.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::FloatFormat;
use tensorbits_simd::lanes::{EXPONENT, load};
use tensorbits_simd::level;

/// A candidate must win by more than the rounding of the f32 sums, or it could win a true tie.
const CLEARLY_LESS: f32 = 1.0 - 16.0 * f32::EPSILON;

pub(super) struct Contest<'a> {
    pub(super) values: &'a [u8],
    /// The values in a block: 16 or 32.
    pub(super) run: usize,
    /// The bytes from one row to the next, if the blocks run down the columns.
    pub(super) pitch: Option<usize>,
    /// A row of `padded_blocks` scales for each candidate, the standard one first.
    pub(super) codes: &'a [u8],
    /// What those codes multiply by.
    pub(super) multipliers: &'a [f32],
    pub(super) padded_blocks: usize,
    pub(super) powers_of_two: bool,
    pub(super) element: FloatFormat,
}

impl Contest<'_> {
    pub(super) fn decide(&self, winners: &mut [u32]) {
        match (self.run, self.powers_of_two) {
            (32, true) => dispatch!(level(), simd => self.run::<_, 32, true>(simd, winners)),
            (32, false) => dispatch!(level(), simd => self.run::<_, 32, false>(simd, winners)),
            _ => dispatch!(level(), simd => self.run::<_, 16, false>(simd, winners)),
        }
    }

    /// Writes each block's best code. NaN stays NaN: its error is NaN, which is never beaten.
    #[inline(always)]
    fn run<S: Simd, const RUN: usize, const POWERS: bool>(&self, simd: S, winners: &mut [u32]) {
        let lanes = S::f32s::LEN;
        for (index, winners) in winners.chunks_exact_mut(lanes).enumerate() {
            let first = index * lanes;
            // A power of two brings the standard scale near 1, which keeps the squares in range.
            let standard = S::f32s::from_slice(simd, &self.multipliers[first..][..lanes]).to_bits();
            let exponent = (standard & EXPONENT).max(1 << 23).min(253 << 23);
            let normaliser = S::f32s::from_bits(S::u32s::splat(simd, 254 << 23) - exponent);
            let mut values = self.blocks_in_lanes::<S, RUN>(simd, first);
            for value in &mut values {
                *value = value.abs() * normaliser;
            }

            let (mut winner, mut to_beat) = (standard, normaliser);
            for at in (first..self.codes.len()).step_by(self.padded_blocks) {
                let scale =
                    S::f32s::from_slice(simd, &self.multipliers[at..][..lanes]) * normaliser;
                let error = self.squared_error::<S, RUN, POWERS>(simd, &values, scale);
                let codes = &self.codes[at..][..lanes];
                let code = S::u32s::from_fn(simd, |lane| codes[lane].into());
                let better = error.simd_lt(to_beat) | S::mask32s::splat(simd, at == first);
                to_beat = better.select(error * CLEARLY_LESS, to_beat);
                winner = better.select(code, winner);
            }
            winner.store_slice(winners);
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
        let values = self.values.get(start..).unwrap_or(&[]);
        if self.pitch.is_some() || values.len() < RUN * S::u8s::LEN {
            for (vector, bytes) in vectors.iter_mut().zip(values.chunks(step)) {
                *vector = load(simd, bytes).bitcast();
            }
        } else {
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = load(simd, &values[index * S::u8s::LEN..]).bitcast();
            }
        }
        if self.pitch.is_some() {
            return vectors;
        }
        let vectors = unshuffle::<S, RUN>(unshuffle::<S, RUN>(vectors));
        let vectors = unshuffle::<S, RUN>(unshuffle::<S, RUN>(vectors));
        if RUN == 32 { unshuffle::<S, RUN>(vectors) } else { vectors }
    }

    /// The reciprocal can move a tie to the other neighbour, which is as far away. The error itself
    /// is taken as dequantising would, so scales that give the same values tie exactly.
    #[inline(always)]
    fn squared_error<S: Simd, const RUN: usize, const POWERS: bool>(
        &self,
        simd: S,
        magnitudes: &[S::f32s; RUN],
        scale: S::f32s,
    ) -> S::f32s {
        let one = S::f32s::splat(simd, 1.0);
        let (reciprocal, unit) = if POWERS { (one, scale) } else { (one / scale, one) };
        let largest = (unit * self.element.largest()).to_bits();
        let least_normal = (unit * self.element.least_normal()).to_bits();
        let anchor = (1 << (23 - self.element.mantissa_bits())) as f32;
        let mut sums = [S::f32s::splat(simd, 0.0); 4];
        for magnitudes in magnitudes.as_chunks::<4>().0 {
            for (sum, &magnitude) in sums.iter_mut().zip(magnitudes) {
                // A power of two can scale the grid in place of the values.
                let scaled = if POWERS { magnitude } else { magnitude * reciprocal };
                let limited = scaled.to_bits().min(largest);
                let binade = S::f32s::from_bits((limited & EXPONENT).max(least_normal));
                let nearest =
                    binade.mul_add(-anchor, binade.mul_add(anchor, S::f32s::from_bits(limited)));
                let error = magnitude - if POWERS { nearest } else { nearest * scale };
                *sum += error * error;
            }
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }
}

/// Moves the lowest bit of each value's place to the top.
#[inline(always)]
fn unshuffle<S: Simd, const RUN: usize>(before: [S::f32s; RUN]) -> [S::f32s; RUN] {
    let mut after = before;
    for pair in 0..RUN / 2 {
        (after[pair], after[pair + RUN / 2]) = before[2 * pair].deinterleave(before[2 * pair + 1]);
    }
    after
}
