//! Sums over the values of 16 blocks, each in a lane of its own.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};
use tensorbits_simd::lanes::{MAGNITUDE, look_up};

use super::grid::{Choice, Grid, Lanes, Levels, Spacing, Units};
use crate::engine::{LANES, Scaler, normaliser};

/// A candidate must win by more than the rounding of the f32 sums, or it could win a true tie.
const CLEARLY_LESS: f32 = 1.0 - 16.0 * f32::EPSILON;

/// Entry j of `values` holds value j of each block, times the block's normaliser. For float
/// elements it holds the magnitudes. The length is a multiple of 4.
pub(crate) struct Bundle<'a, S: Simd> {
    pub(crate) simd: S,
    levels: Levels,
    values: &'a [Lanes],
    /// Ones, unless `is_weighted`.
    weights: &'a [Lanes],
    is_weighted: bool,
    /// Whether all lanes belong to one long block, so that they share every result.
    is_one_block: bool,
    /// A power of two that brings the block's values near 1, which keeps their squares in range.
    pub(crate) normaliser: f32x16<S>,
    /// The least and the greatest value, normalised.
    pub(crate) extremes: [f32x16<S>; 2],
}

/// Weighted sums over the values x and their nearest levels q.
pub(crate) struct Moments<S: Simd> {
    pub(crate) q: f32x16<S>,
    pub(crate) qq: f32x16<S>,
    pub(crate) xq: f32x16<S>,
}

impl<'a, S: Simd> Bundle<'a, S> {
    #[inline(always)]
    pub(crate) fn new(
        simd: S,
        levels: Levels,
        values: &'a mut [Lanes],
        (weights, is_weighted): (&'a [Lanes], bool),
        is_one_block: bool,
    ) -> Self {
        let mut extremes = [[f32x16::load_array(simd, values[0]); 2]; 2];
        for pair in values.as_chunks::<2>().0 {
            for ([least, greatest], lanes) in extremes.iter_mut().zip(pair) {
                let value = f32x16::load_array_ref(simd, lanes);
                *least = least.min(value);
                *greatest = greatest.max(value);
            }
        }
        let mut least = extremes[0][0].min(extremes[1][0]);
        let mut greatest = extremes[0][1].max(extremes[1][1]);
        if is_one_block {
            least = f32x16::splat(simd, least.reduce_min());
            greatest = f32x16::splat(simd, greatest.reduce_max());
        }
        // Processors differ in which zero they call the least.
        let [least, greatest] = [least + 0.0, greatest + 0.0];
        let largest = (least.to_bits() & MAGNITUDE).max(greatest.to_bits() & MAGNITUDE);
        let normaliser =
            per_lane(f32x16::from_bits(largest), |largest| normaliser(largest.to_bits()));
        let kept =
            u32x16::splat(simd, if levels.spacing == Spacing::Float { MAGNITUDE } else { !0 });
        for lanes in &mut *values {
            let value = f32x16::from_bits(f32x16::load_array_ref(simd, lanes).to_bits() & kept);
            (value * normaliser).store_array(lanes);
        }
        let extremes = [least * normaliser, greatest * normaliser];
        Self { simd, levels, values, weights, is_weighted, is_one_block, normaliser, extremes }
    }

    /// In each lane, the candidate with the least error; on a tie, the earliest. A block that is
    /// not finite keeps the first, since none of its errors is less than another.
    #[inline(always)]
    pub(crate) fn best(&self, scaler: &Scaler, units: &Units, candidates: &[Choice]) -> Choice {
        if let [only] = candidates {
            return *only;
        }
        let zero = f32x16::splat(self.simd, 0.0);
        let [mut scale, mut offset, mut to_beat] = [zero; 3];
        let mut next = Grid::stored(self.levels, scaler, (&candidates[0], units), self.normaliser);
        for (index, choice) in candidates.iter().enumerate() {
            // Each grid is made a round early, so that its division is done when it is needed.
            let grid = next;
            let following = candidates.get(index + 1).unwrap_or(choice);
            next = Grid::stored(self.levels, scaler, (following, units), self.normaliser);
            let error = match (self.levels.spacing, self.is_weighted) {
                (Spacing::Float, false) => self.squared_error(Spacing::Float, false, &grid),
                (Spacing::Float, true) => self.squared_error(Spacing::Float, true, &grid),
                (Spacing::Even, _) => self.squared_error(Spacing::Even, true, &grid),
                (Spacing::Codebook, _) => self.squared_error(Spacing::Codebook, true, &grid),
            };
            let wins = error.simd_lt(to_beat) | SimdMask::splat(self.simd, index == 0);
            to_beat = wins.select(error * CLEARLY_LESS, to_beat);
            scale = wins.select(f32x16::load_array(self.simd, choice.scale), scale);
            offset = wins.select(f32x16::load_array(self.simd, choice.offset), offset);
        }
        Choice { scale: scale.to_array(), offset: offset.to_array() }
    }

    /// Unweighted floats take the error as dequantising would, so that scales which give the same
    /// values tie exactly.
    #[inline(always)]
    fn squared_error(&self, spacing: Spacing, is_weighted: bool, grid: &Grid<S>) -> f32x16<S> {
        let mut sums = [f32x16::splat(self.simd, 0.0); 4];
        for (values, weights) in
            self.values.as_chunks::<4>().0.iter().zip(self.weights.as_chunks::<4>().0)
        {
            for (sum, (value, weight)) in sums.iter_mut().zip(values.iter().zip(weights)) {
                let value = f32x16::load_array_ref(self.simd, value);
                let distance = if spacing == Spacing::Even { value - grid.base } else { value };
                let level = grid.nearest_level(spacing, distance);
                if is_weighted {
                    let error = level.mul_add_precise(-grid.scale, distance);
                    *sum = (error * f32x16::load_array_ref(self.simd, weight))
                        .mul_add_precise(error, *sum);
                } else {
                    let error = distance - level * grid.scale;
                    *sum += error * error;
                }
            }
        }
        self.total((sums[0] + sums[1]) + (sums[2] + sums[3]))
    }

    /// The sums of the weights, and of the weighted values.
    #[inline(always)]
    pub(crate) fn weight_and_value_sums(&self) -> [f32x16<S>; 2] {
        let [mut weights, mut values] = [f32x16::splat(self.simd, 0.0); 2];
        for (value, weight) in self.values.iter().zip(self.weights) {
            let weight = f32x16::load_array_ref(self.simd, weight);
            weights += weight;
            values += weight * f32x16::load_array_ref(self.simd, value);
        }
        [self.total(weights), self.total(values)]
    }

    /// The grid's spacing must not be that of floats.
    #[inline(always)]
    pub(crate) fn moments(&self, grid: &Grid<S>, has_base: bool) -> Moments<S> {
        match (self.levels.spacing, has_base) {
            (Spacing::Codebook, _) => self.moments_with(Spacing::Codebook, false, grid),
            (_, false) => self.moments_with(Spacing::Even, false, grid),
            (_, true) => self.moments_with(Spacing::Even, true, grid),
        }
    }

    #[inline(always)]
    fn moments_with(&self, spacing: Spacing, has_base: bool, grid: &Grid<S>) -> Moments<S> {
        // Two sets of sums, so that no addition waits for the one before.
        let mut sums = [[f32x16::splat(self.simd, 0.0); 3]; 2];
        for (values, weights) in
            self.values.as_chunks::<2>().0.iter().zip(self.weights.as_chunks::<2>().0)
        {
            for ([q, qq, xq], (value, weight)) in sums.iter_mut().zip(values.iter().zip(weights)) {
                let value = f32x16::load_array_ref(self.simd, value);
                let level =
                    grid.nearest_level(spacing, if has_base { value - grid.base } else { value });
                let weighted = level * f32x16::load_array_ref(self.simd, weight);
                if has_base {
                    *q += weighted;
                }
                *qq = weighted.mul_add_precise(level, *qq);
                *xq = weighted.mul_add_precise(value, *xq);
            }
        }
        let [[q, qq, xq], more] = sums;
        Moments {
            q: self.total(q + more[0]),
            qq: self.total(qq + more[1]),
            xq: self.total(xq + more[2]),
        }
    }

    /// Each block's sum, from those of its lanes.
    #[inline(always)]
    fn total(&self, sums: f32x16<S>) -> f32x16<S> {
        if !self.is_one_block {
            return sums;
        }
        let sums = sums + partners::<S, 8>(sums);
        let sums = sums + partners::<S, 4>(sums);
        let sums = sums + partners::<S, 2>(sums);
        sums + partners::<S, 1>(sums)
    }
}

/// Exchanges each lane with the one whose index differs in the bit `DISTANCE`.
#[inline(always)]
pub(crate) fn partners<S: Simd, const DISTANCE: usize>(lanes: f32x16<S>) -> f32x16<S> {
    let indexes = const {
        let mut indexes = [0; LANES];
        let mut lane = 0;
        while lane < LANES {
            indexes[lane] = (lane ^ DISTANCE) as u32;
            lane += 1;
        }
        indexes
    };
    look_up(lanes.simd, lanes.as_array(), u32x16::load_array(lanes.simd, indexes))
}

/// Applies `step`, which the compiler vectorises, to each lane.
#[inline(always)]
pub(crate) fn per_lane<S: Simd>(mut lanes: f32x16<S>, step: impl Fn(f32) -> f32) -> f32x16<S> {
    for lane in lanes.as_mut_slice() {
        *lane = step(*lane);
    }
    lanes
}
