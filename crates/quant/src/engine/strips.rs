//! The usual MX case in one loop: a row of blocks of 32, rounded to nearest.
//!
//! The steps are those of a cell. Inlined, they cost no set-up, so they can take turns on strips
//! much shorter than a panel, and memory never waits while the maxima are found.

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::kernel::lanes::Upcoming;
use tensorbits_minifloat::kernel::{EncodeInput, EncodeKernel, Scales, Scaling, level, stage};
use tensorbits_minifloat::{FloatType, Floats, packed_len};

use super::maxima::of_runs_with;
use super::scaler::{PowerRule, reciprocal};

pub(super) const STRIP: usize = 1024;
const BLOCKS: usize = STRIP / 32;

pub(super) struct Strips<'a> {
    pub(super) encoder: EncodeKernel,
    pub(super) rule: PowerRule,
    pub(super) values: Floats<'a>,
    pub(super) data: &'a mut [u8],
    pub(super) stored: &'a mut [u8],
    /// Room for two strips.
    pub(super) staging: &'a mut [f32],
}

impl Strips<'_> {
    /// Returns how many values it did. It stops before a short strip, or one that may hold a value
    /// to refuse or to mark as NaN.
    pub(super) fn run(self, bits: u32) -> usize {
        match bits {
            4 => dispatch!(level(), simd => self.run_with::<_, 4>(simd)),
            6 => dispatch!(level(), simd => self.run_with::<_, 6>(simd)),
            _ => dispatch!(level(), simd => self.run_with::<_, 8>(simd)),
        }
    }

    #[inline(always)]
    fn run_with<S: Simd, const BITS: u32>(self, simd: S) -> usize {
        let Some(encoder) = self.encoder.usual::<BITS>() else { return 0 };
        let in_place = self.values.float_type() == FloatType::F32;
        let source = |strip: usize| self.values.slice(strip * STRIP..(strip + 1) * STRIP);
        let (mut strips, mut reciprocals) = (self.values.len() / STRIP, [[0.0; BLOCKS]; 2]);
        // Scales are found a strip ahead, so that encoding never waits for them.
        let mut next = 0;
        while next <= strips {
            if next < strips {
                let staged = &mut self.staging[next % 2 * STRIP..][..STRIP];
                let values = match in_place {
                    true => source(next).bytes(),
                    false => {
                        stage(source(next), staged);
                        cast_slice(staged)
                    }
                };
                let mut maxima = [0; BLOCKS];
                let largest = of_runs_with::<S, 32>(simd, &values[..4 * STRIP], &mut maxima);
                if largest.simd_ge(f32::MAX.to_bits()).any_true() {
                    strips = next;
                }
                let stored = &mut self.stored[next * BLOCKS..][..BLOCKS];
                let mut codes = [0; BLOCKS];
                for block in 0..BLOCKS {
                    codes[block] = self.rule.code(maxima[block]);
                    reciprocals[next % 2][block] = reciprocal(codes[block]);
                }
                for block in 0..BLOCKS {
                    stored[block] = codes[block] as u8;
                }
            }
            if let Some(strip) = next.checked_sub(1) {
                let values = match in_place {
                    true => source(strip).bytes(),
                    false => cast_slice(&self.staging[strip % 2 * STRIP..]),
                };
                let input = EncodeInput {
                    values: &values[..4 * STRIP],
                    scaling: Scaling::Multiply(Scales::Per32(&reciprocals[strip % 2])),
                    random: &[],
                    finite: true,
upcoming: Upcoming::after(self.values, (next + 2) * STRIP),
                };
                let len = packed_len(STRIP, BITS);
                encoder.encode(simd, input, &mut self.data[strip * len..][..len]);
            }
            next += 1;
        }
        strips * STRIP
    }
}
