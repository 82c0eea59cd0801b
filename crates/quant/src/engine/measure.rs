//! Comparing a panel with its dequantised values.

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, u32x16};
use tensorbits_minifloat::scaled::{Scales, stage};
use tensorbits_minifloat::{Floats, largest_magnitude};
use tensorbits_simd::{Buffer, level, pieces};

use super::partition::PANEL;
use super::{LANES, LaneScales, load_lanes, normaliser};
use crate::ErrorFigures;

/// The figures of any `decoded` values, as many as the `originals`. None counts as saturated.
pub(crate) fn compare(originals: Floats<'_>, decoded: Floats<'_>) -> ErrorFigures {
    let mut total = ErrorFigures::default();
    let mut buffers: [Buffer<f32>; 2] = Default::default();
    for range in pieces(0..originals.len(), PANEL) {
        let mut staged = buffers.each_mut().map(|it| it.get(range.len().next_multiple_of(LANES)));
        for (staged, values) in staged.iter_mut().zip([originals, decoded]) {
            let (front, padding) = staged.split_at_mut(range.len());
            stage(values.slice(range.clone()), front);
            padding.fill(0.0);
        }
        let comparison = Comparison {
            originals: cast_slice(staged[0]),
            decoded: staged[1],
            multipliers: Scales::Uniform(1.0),
            range: [f32::NEG_INFINITY, f32::INFINITY],
            normaliser: normaliser((largest_magnitude(&*staged[0]) as f32).to_bits()),
        };
        total.merge(ErrorFigures { count: range.len() as u64, ..comparison.figures() });
    }
    total
}

pub(super) struct Comparison<'a> {
    pub(super) originals: &'a [u8],
    pub(super) decoded: &'a [f32],
    pub(super) multipliers: Scales<'a>,
    /// The lowest and the largest element.
    pub(super) range: [f32; 2],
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
        let multipliers = LaneScales::new(&self.multipliers);
        let zero = f32x16::splat(simd, 0.0);
        let [mut signal, mut noise] = [zero; 2];
        let [mut largest_error, mut saturated, mut flushed] = [u32x16::splat(simd, 0); 3];
        let [most_below, most_above] = [zero - self.range[0], zero + self.range[1]];
        let pairs = self.originals.as_chunks().0.iter().zip(self.decoded.as_chunks::<LANES>().0);
        for (index, (originals, decoded)) in pairs.enumerate() {
            let original = load_lanes(simd, originals);
            let decoded = f32x16::load_array_ref(simd, decoded);
            let multiplier = multipliers.at(simd, index * LANES);
            let error = original - decoded;
            let size = original * self.normaliser;
            let miss = error * self.normaliser;
            signal += size * size;
            noise += miss * miss;
            largest_error = largest_error.max(error.abs().to_bits());
            // Comparisons of bits, which order as magnitudes do, leave the float units to the sums.
            let magnitude = original.abs().to_bits().cast_signed();
            let limit = original.to_bits().cast_signed().simd_lt(0).select(most_below, most_above)
                * multiplier;
            let is_beyond = magnitude.simd_gt(limit.to_bits().cast_signed());
            saturated = is_beyond.select(saturated + 1, saturated);
            flushed = (decoded.simd_eq(zero) & magnitude.simd_gt(0)).select(flushed + 1, flushed);
        }
        let total = |sums: f32x16<S>| sums.iter().fold(0.0, |total, &lane| total + f64::from(lane));
        let squared_normaliser = f64::from(self.normaliser) * f64::from(self.normaliser);
        ErrorFigures {
            count: 0,
            signal: total(signal) / squared_normaliser,
            noise: total(noise) / squared_normaliser,
            largest_error: f32::from_bits(largest_error.reduce_max()).into(),
            saturated: saturated.reduce_sum().into(),
            flushed: flushed.reduce_sum().into(),
        }
    }
}
