//! Comparing a panel with its dequantised values.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::scaled::Scales;
use tensorbits_simd::lanes::load;
use tensorbits_simd::level;

use super::normaliser;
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
        let figures = self.one_pass();
        let largest_error = figures.largest_error as f32;
        if largest_error == 0.0 || (1e-9..1e9).contains(&(largest_error * self.normaliser)) {
            return figures;
        }
        // The errors are on another scale than the values, so their squares need their own.
        let again = Self { normaliser: normaliser(largest_error.to_bits()), ..*self };
        ErrorFigures { noise: again.one_pass().noise, ..figures }
    }

    fn one_pass(&self) -> ErrorFigures {
        dispatch!(level(), simd => self.figures_with(simd))
    }

    #[inline(always)]
    fn figures_with<S: Simd>(&self, simd: S) -> ErrorFigures {
        let (lanes, vectors) = (S::f32s::LEN, LANES / S::f32s::LEN);
        let (zero, none) = (S::f32s::splat(simd, 0.0), S::u32s::splat(simd, 0));
        let (mut signal, mut noise, mut largest_error) = ([zero; 4], [zero; 4], zero);
        let (mut saturated, mut flushed) = (none, none);
        let pairs = self
            .originals
            .as_chunks::<{ 4 * LANES }>()
            .0
            .iter()
            .zip(self.decoded.as_chunks::<LANES>().0);
        for (index, (originals, decoded)) in pairs.enumerate() {
            for k in 0..vectors {
                let original = load(simd, &originals[4 * k * lanes..]).bitcast::<S::f32s>().abs();
                let decoded = S::f32s::from_slice(simd, &decoded[k * lanes..][..lanes]).abs();
                let multiplier = scale_vector(simd, self.multipliers, index * LANES + k * lanes);
                let error = original - decoded;
                let (size, miss) = (original * self.normaliser, error * self.normaliser);
                signal[k] += size * size;
                noise[k] += miss * miss;
                largest_error = largest_error.max(error.abs());
                let beyond = original.simd_gt(multiplier * self.largest_element);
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

/// The scales of the vector that starts at value `start`.
#[inline(always)]
pub(super) fn scale_vector<S: Simd>(simd: S, scales: Scales<'_>, start: usize) -> S::f32s {
    match scales {
        Scales::Each(scales) => S::f32s::from_slice(simd, &scales[start..][..S::f32s::LEN]),
        _ => S::f32s::splat(simd, scales.at(start)),
    }
}
