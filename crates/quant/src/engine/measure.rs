//! Comparing a panel with its dequantised values.

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::kernel::lanes::load_group;
use tensorbits_minifloat::kernel::{Scales, level};

use crate::ErrorFigures;

/// Sums run in this many lanes at every vector width, so that they round alike.
const LANES: usize = 16;

pub(super) struct Comparison<'a> {
    pub(super) originals: &'a [u8],
    pub(super) decoded: &'a [f32],
    pub(super) multipliers: Scales<'a>,
    pub(super) largest_element: f32,
    /// Applied before squaring, and taken out again in f64.
    pub(super) normaliser: f32,
}

impl Comparison<'_> {
    /// Padding adds nothing to any figure. The count is left to the caller.
    pub(super) fn figures(&self) -> ErrorFigures {
        dispatch!(level(), simd => self.figures_with(simd))
    }

    #[inline(always)]
    fn figures_with<S: Simd>(&self, simd: S) -> ErrorFigures {
        let (width, vectors) = (S::u8s::LEN, LANES / S::f32s::LEN);
        let (zero, none) = (S::f32s::splat(simd, 0.0), S::u32s::splat(simd, 0));
        let (mut signal, mut noise, mut largest_error) = ([zero; 4], [zero; 4], zero);
        let (mut saturated, mut flushed) = (none, none);
        for (index, originals) in self.originals.chunks(4 * width).enumerate() {
            let originals = load_group(simd, originals);
            let decoded = load_group(simd, cast_slice(&self.decoded[index * width..]));
            let multipliers = self.multipliers.group(simd, index * width);
            for k in 0..4 {
                let original = S::f32s::from_bits(originals[k]).abs();
                let decoded = S::f32s::from_bits(decoded[k]).abs();
                let error = original - decoded;
                let (size, miss) = (original * self.normaliser, error * self.normaliser);
                signal[k % vectors] += size * size;
                noise[k % vectors] += miss * miss;
                largest_error = largest_error.max(error.abs());
                let beyond = original.simd_gt(multipliers[k] * self.largest_element);
                saturated = beyond.select(saturated + 1, saturated);
                flushed =
                    (decoded.simd_eq(zero) & original.simd_gt(zero)).select(flushed + 1, flushed);
            }
        }
        let mut totals = [0.0; 2];
        for (total, sums) in totals.iter_mut().zip([signal, noise]) {
            for sum in &sums[..vectors] {
                *total = sum.as_slice().iter().fold(*total, |total, &lane| total + f64::from(lane));
            }
        }
        let squared_normaliser = f64::from(self.normaliser) * f64::from(self.normaliser);
        ErrorFigures {
            count: 0,
            signal: totals[0] / squared_normaliser,
            noise: totals[1] / squared_normaliser,
            largest_error: largest_error.reduce_max().into(),
            saturated: saturated.reduce_sum().into(),
            flushed: flushed.reduce_sum().into(),
        }
    }
}
