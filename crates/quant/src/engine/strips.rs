//! The usual cases in one loop: a row of MX or NVFP4 blocks, rounded to nearest.
//!
//! The steps are those of a cell. Inlined, they cost no set-up, so they can take turns on strips
//! much shorter than a panel, and memory hardly waits while the maxima are found.

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::kernel::lanes::Upcoming;
use tensorbits_minifloat::kernel::{EncodeInput, EncodeKernel, Scales, Scaling, level, stage};
use tensorbits_minifloat::{FloatType, Floats, packed_len};

use super::Scaler;
use super::maxima::of_runs_with;
use super::scaler::{PowerRule, reciprocal};
use crate::ScaleType;

/// The values in a strip. Its 64 NVFP4 scales are a whole batch for the encoder.
pub(super) const STRIP: usize = 1024;

pub(super) struct Strips<'a> {
    pub(super) encoder: EncodeKernel,
    pub(super) scaler: Scaler,
    /// For E8M0 scales.
    pub(super) rule: PowerRule,
    pub(super) values: Floats<'a>,
    pub(super) data: &'a mut [u8],
    pub(super) stored: &'a mut [u8],
    /// Room for two strips.
    pub(super) staging: &'a mut [f32],
}

impl Strips<'_> {
    /// Returns how many values it did. It stops before a short strip, or one that may hold a value
    /// to refuse or to mark as NaN, and does nothing in an unusual case.
    pub(super) fn run(self, block: usize, bits: u32) -> usize {
        match (self.scaler.scale_type, block, bits) {
            (ScaleType::E8M0, 32, 8) => dispatch!(level(), simd => self.run_with::<_, 32, 8>(simd)),
            (ScaleType::E8M0, 32, 6) => dispatch!(level(), simd => self.run_with::<_, 32, 6>(simd)),
            (ScaleType::E8M0, 32, 4) => dispatch!(level(), simd => self.run_with::<_, 32, 4>(simd)),
            (ScaleType::E4M3, 16, 4) => dispatch!(level(), simd => self.run_with::<_, 16, 4>(simd)),
            _ => 0,
        }
    }

    #[inline(always)]
    fn run_with<S: Simd, const BLOCK: usize, const BITS: u32>(self, simd: S) -> usize {
        let Some(encoder) = self.encoder.usual::<BITS>() else { return 0 };
        let (is_mx, blocks, bytes) = (BLOCK == 32, STRIP / BLOCK, packed_len(STRIP, BITS));
        let in_place = self.values.float_type() == FloatType::F32;
        let source = |strip: usize| self.values.slice(strip * STRIP..(strip + 1) * STRIP);
        let (mut strips, mut factors) = (self.values.len() / STRIP, [[0.0; STRIP / 16]; 2]);
        // Scales are found a strip ahead, so that encoding never waits for them.
        let mut next = 0;
        while next <= strips {
            if next < strips {
                let values = if in_place {
                    source(next).bytes()
                } else {
                    let staged = &mut self.staging[next % 2 * STRIP..][..STRIP];
                    stage(source(next), staged);
                    cast_slice(staged)
                };
                let maxima = &mut [0; STRIP / 16][..blocks];
                let largest = of_runs_with::<S, BLOCK>(simd, &values[..4 * STRIP], maxima);
                if largest.simd_ge(f32::MAX.to_bits()).any_true() {
                    strips = next;
                }
                let stored = &mut self.stored[next * blocks..][..blocks];
                let factors = &mut factors[next % 2][..blocks];
                if is_mx {
                    choose_powers(self.rule, maxima, stored, factors);
                } else {
                    self.scaler.choose_e4m3(simd, maxima, stored, factors);
                }
            }
            if let Some(strip) = next.checked_sub(1) {
                let values = match in_place {
                    true => source(strip).bytes(),
                    false => cast_slice(&self.staging[strip % 2 * STRIP..]),
                };
                let factors = Scales::new(&factors[strip % 2], BLOCK);
                let input = EncodeInput {
                    values: &values[..4 * STRIP],
                    scaling: if is_mx {
                        Scaling::Multiply(factors)
                    } else {
                        Scaling::Divide(factors)
                    },
                    random: &[],
                    finite: true,
                    upcoming: Upcoming::after(self.values, (next + 2) * STRIP),
                };
                encoder.encode(simd, input, &mut self.data[strip * bytes..][..bytes]);
            }
            next += 1;
        }
        strips * STRIP
    }
}

/// Two loops, so that the first keeps to 32-bit lanes.
#[inline(always)]
fn choose_powers(rule: PowerRule, maxima: &mut [u32], stored: &mut [u8], reciprocals: &mut [f32]) {
    for (word, out) in maxima.iter_mut().zip(reciprocals) {
        *word = rule.code(*word);
        *out = reciprocal(*word);
    }
    for (&code, stored) in maxima.iter().zip(stored) {
        *stored = code as u8;
    }
}
