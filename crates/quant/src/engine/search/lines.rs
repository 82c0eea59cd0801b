//! Candidates for integers under float scales.
//!
//! A block's values lie near a line, `base + level × scale`. Each trial lets the block's extremes
//! overshoot the outermost levels by a little, or fall short of them, and rounds the values to
//! levels. Least squares then gives the best line for those levels, and its error, from three sums.
//! The best line of all is rounded to what the scheme can store, in a few ways.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::bundle::{Bundle, Moments, partners, per_lane};
use super::grid::{Choice, Grid, Lanes, Levels, Spacing, Units, reciprocal};
use crate::engine::precision::Precision;
use crate::engine::{Ceiling, Chooser, LANES};
use crate::{Block, Extras, Offset, ScaleRule, ScaleType};

/// How far a trial's extremes lie beyond the levels, in steps. Without an offset only one extreme
/// counts, and with signed scales a trial names the end that takes it by a finite number.
#[derive(Clone, Copy)]
struct Overshoot {
    below: f32,
    above: f32,
}

const fn both(steps: f32) -> Overshoot {
    Overshoot { below: steps, above: steps }
}

const fn low(below: f32) -> Overshoot {
    Overshoot { below, above: f32::INFINITY }
}

const fn high(above: f32) -> Overshoot {
    Overshoot { below: f32::INFINITY, above }
}

const fn ends(below: f32, above: f32) -> Overshoot {
    Overshoot { below, above }
}

// Each list was grown one trial at a time, by what lowered the error of a model's weights most.
const POSITIVE: &[Overshoot] = &[both(0.45), both(1.2), both(0.0), both(1.8), both(-0.9)];
#[rustfmt::skip]
const SIGNED: &[Overshoot] = &[
    low(0.1), high(0.1), low(0.7), high(-0.95), high(-2.0), low(-0.2), low(1.6), low(0.4),
    low(-1.25),
];
#[rustfmt::skip]
const CODEBOOK: &[Overshoot] = &[
    low(0.1), high(0.1), low(0.6), low(-0.2), low(-0.8), high(0.5), high(-0.2), low(0.3), low(1.0),
    low(-1.1), high(-0.9),
];
#[rustfmt::skip]
const SHIFTED: &[Overshoot] = &[
    both(0.25), ends(-0.25, 0.5), ends(0.5, 0.0), ends(0.0, -0.75), ends(0.0, 0.25),
    ends(-0.75, 0.0), ends(0.0, -0.25), both(-0.75), ends(0.25, 0.75), ends(0.75, 0.0),
    ends(-0.25, 0.0), ends(0.5, 0.25),
];

/// The step between the outermost values of the codebook.
const CODEBOOK_STEP: f32 = 23.0;
/// Added before rounding to a whole number, to round down or up. One that is whole stays.
const BOTH_WAYS: [f32; 2] = [-0.499, 0.499];

#[derive(Clone, Copy)]
pub(crate) struct Line<S: Simd> {
    pub(crate) scale: f32x16<S>,
    /// The value of the lowest element, if the scheme has an offset, and else 0.
    pub(crate) base: f32x16<S>,
}

impl<S: Simd> Line<S> {
    #[inline(always)]
    fn grid(self, levels: Levels, zero: f32x16<S>) -> Grid<S> {
        Grid::new(levels, self.scale, self.base, zero)
    }
}

/// How a scheme's lines are fitted and stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines {
    pub(crate) levels: Levels,
    extras: Extras,
    precision: Precision,
    ceiling: Ceiling,
    searches: bool,
    /// The values in a block.
    len: usize,
    /// How many sub-blocks share their units, and the range of their integers.
    sub_blocks: Option<(usize, [f32; 2])>,
}

impl Lines {
    pub(crate) fn new(chooser: &Chooser, len: usize) -> Self {
        let scheme = chooser.scaler.scheme;
        let ScaleType::Float(float_type) = scheme.scale_type() else {
            unreachable!("lines are only fitted for float scales")
        };
        let sub_blocks = scheme.sub_blocks().map(|(len, bits)| {
            let Block::Run(run) = scheme.block() else { unreachable!("only runs have sub-blocks") };
            let count = (1 << bits) as f32;
            let lowest = if scheme.extras().signed_scales { -count / 2.0 } else { 0.0 };
            (run / len, [lowest, lowest + count - 1.0])
        });
        Self {
            levels: chooser.levels,
            extras: scheme.extras(),
            precision: Precision::of(float_type),
            ceiling: chooser.ceiling,
            searches: chooser.rule == ScaleRule::Search,
            len,
            sub_blocks,
        }
    }

    /// With this many levels, rounding the scale moves the outer ones by too much of a step for a
    /// fitted line to survive. So only stored scales are tried.
    fn is_fine(&self) -> bool {
        self.levels.spacing == Spacing::Even && self.levels.largest > 32.0
    }

    fn span(&self) -> f32 {
        self.levels.largest - self.levels.lowest
    }

    /// The best line that the trials find, or without a search the standard one.
    #[inline(always)]
    pub(crate) fn fit<S: Simd>(&self, bundle: &Bundle<'_, S>) -> Line<S> {
        let mut best = self.standard(bundle);
        if self.searches && !self.is_fine() {
            let trials = match self.extras {
                Extras { offset: Some(_), .. } => SHIFTED,
                Extras { signed_scales: false, .. } => POSITIVE,
                Extras { codebook: Some(_), .. } => CODEBOOK,
                _ => SIGNED,
            };
            let has_base = self.extras.offset.is_some();
            let none = f32x16::splat(bundle.simd, 0.0);
            let totals = if has_base { bundle.weight_and_value_sums() } else { [none; 2] };
            let zero = if has_base { none + self.levels.lowest } else { none };
            let mut best_gain = none;
            let mut next = self.trial(bundle, trials[0]).grid(self.levels, zero);
            for round in 1..trials.len() + 2 {
                // Each grid is made a round early, so that its divisions are done when it is needed.
                // The last starts from the best line so far.
                let grid = next;
                next = match trials.get(round) {
                    Some(&overshoot) => self.trial(bundle, overshoot),
                    None => best,
                }
                .grid(self.levels, zero);
                let moments = bundle.moments(&grid, has_base);
                let (line, gain) = self.least_squares(bundle, &moments, totals);
                let wins = gain.simd_gt(best_gain);
                best_gain = wins.select(gain, best_gain);
                best.scale = wins.select(line.scale, best.scale);
                best.base = wins.select(line.base, best.base);
            }
        }
        true_size(bundle, best)
    }

    /// The line through the extremes: `max`.
    #[inline(always)]
    fn standard<S: Simd>(&self, bundle: &Bundle<'_, S>) -> Line<S> {
        match self.extras {
            Extras { offset: Some(_), .. } => self.trial(bundle, both(0.0)),
            Extras { signed_scales: true, .. } => self.trial(bundle, low(0.0)),
            _ => {
                let [least, greatest] = bundle.extremes;
                let scale = greatest.max(-least) / self.levels.largest;
                Line { scale, base: f32x16::splat(bundle.simd, 0.0) }
            }
        }
    }

    #[inline(always)]
    fn trial<S: Simd>(&self, bundle: &Bundle<'_, S>, overshoot: Overshoot) -> Line<S> {
        let [least, greatest] = bundle.extremes;
        let none = f32x16::splat(bundle.simd, 0.0);
        if let Some(offset) = self.extras.offset {
            let least = least.min(self.highest_base(bundle));
            let greatest = if offset == Offset::ZeroPoint { greatest.max(0.0) } else { greatest };
            let scale = (greatest - least) / (self.span() + overshoot.below + overshoot.above);
            return Line { scale, base: least + scale * overshoot.below };
        }
        let step = if self.extras.codebook.is_some() { CODEBOOK_STEP } else { 1.0 };
        let bottom = self.levels.lowest - step * overshoot.below;
        let top = self.levels.largest + step * overshoot.above;
        let scale = if self.extras.signed_scales {
            let extreme = greatest.simd_gt(-least).select(greatest, least);
            extreme / if bottom.is_finite() { bottom } else { top }
        } else {
            (greatest / top).max(least / bottom)
        };
        Line { scale: scale + 0.0, base: none }
    }

    /// A zero point, and a sub-block's unsigned integer, cannot lift a block off zero. Nor is a
    /// block near the ceiling lifted, which leaves its scale room.
    #[inline(always)]
    fn highest_base<S: Simd>(&self, bundle: &Bundle<'_, S>) -> f32x16<S> {
        let none = f32x16::splat(bundle.simd, 0.0);
        if self.extras.offset == Some(Offset::ZeroPoint) || self.sub_blocks.is_some() {
            return none;
        }
        let limit = self.ceiling.largest.min(self.precision.largest);
        bundle.extremes[1].simd_gt(bundle.normaliser * limit).select(none, none + f32::MAX)
    }

    /// The best line for the levels that gave `moments`, and how much of the values' weighted
    /// squares it explains.
    #[inline(always)]
    fn least_squares<S: Simd>(
        &self,
        bundle: &Bundle<'_, S>,
        &Moments { q, qq, xq }: &Moments<S>,
        [weight, x]: [f32x16<S>; 2],
    ) -> (Line<S>, f32x16<S>) {
        let mut scale = xq * reciprocal(qq);
        let mut base = f32x16::splat(bundle.simd, 0.0);
        if self.extras.offset.is_some() {
            let determinant = weight * qq - q * q;
            let inverse = reciprocal(determinant);
            let free_scale = (weight * xq - q * x) * inverse;
            let free_base = (qq * x - q * xq) * inverse;
            // If nearly all the weight lies on one level, the determinant is rounding noise.
            let is_free = determinant.simd_gt(weight * qq * 1e-4)
                & free_base.simd_le(self.highest_base(bundle));
            scale = is_free.select(free_scale, scale);
            base = is_free.select(free_base, base);
        }
        let gain = scale * xq + base * x;
        let is_allowed =
            scale.simd_gt(0.0) | SimdMask::splat(bundle.simd, self.extras.signed_scales);
        (Line { scale, base }, is_allowed.select(gain, f32x16::splat(bundle.simd, 0.0)))
    }

    /// The units under which the most extreme of each block's sub-blocks gets the outermost integer.
    #[inline(always)]
    pub(crate) fn units<S: Simd>(&self, line: &Line<S>) -> Units {
        let Some((count, [lowest, highest])) = self.sub_blocks else { return Units::ONE };
        let outermost = if lowest < 0.0 { lowest } else { highest };
        let scale = self.unit(group_extremes(line.scale, count) / outermost, f32::MAX);
        let minimum = match self.extras.offset {
            Some(_) => self
                .unit(group_extremes(line.base, count) / highest, self.ceiling.cap(0.0, highest)),
            None => [1.0; LANES],
        };
        Units { scale, minimum }
    }

    /// A subnormal unit is rounded up, or the outermost integer might fall far short.
    #[inline(always)]
    fn unit<S: Simd>(&self, wanted: f32x16<S>, largest: f32) -> Lanes {
        let size = wanted.abs() + self.precision.least_positive * 0.499;
        self.float_within(size.copysign(wanted), 0.0, largest).to_array()
    }

    /// Lists the standard choice and, for a search, the roundings of the `fitted` line.
    #[inline(always)]
    pub(crate) fn list_candidates<S: Simd>(
        &self,
        bundle: &Bundle<'_, S>,
        fitted: &Line<S>,
        units: &Units,
        out: &mut Vec<Choice>,
    ) {
        // Under units that suit the fitted lines, the standard line is no better a start.
        let lists_standard = !self.searches || self.sub_blocks.is_none();
        // Clipping the extreme by d steps costs it d², and saves each other value about d / 6 span.
        let clipped = (self.len as f32 / 6.0 / self.span()).min(8.0);
        let fine = [clipped + 0.4, clipped / 2.0 - 0.4, clipped / 4.0 - 1.2];
        let count = match (self.searches, self.is_fine()) {
            (false, _) => 1,
            (true, false) => 2,
            (true, true) => 1 + fine.len(),
        };
        for index in usize::from(!lists_standard)..count {
            let line = match index {
                0 => true_size(bundle, self.standard(bundle)),
                _ if self.is_fine() => true_size(bundle, self.trial(bundle, both(fine[index - 1]))),
                _ => *fitted,
            };
            self.list_roundings(&line, units, index > 0, out);
        }
    }

    /// Lists the nearest choice to `line` or, if `every_way`, each that rounds its integers up or
    /// down.
    #[inline(always)]
    pub(crate) fn list_roundings<S: Simd>(
        &self,
        line: &Line<S>,
        units: &Units,
        every_way: bool,
        out: &mut Vec<Choice>,
    ) {
        let simd = line.scale.simd;
        let ways = |is_integer: bool| if is_integer && every_way { &BOTH_WAYS[..] } else { &[0.0] };
        let scale_unit = f32x16::load_array(simd, units.scale);
        let minimum_unit = f32x16::load_array(simd, units.minimum);
        let Levels { lowest, largest, .. } = self.levels;
        let none = f32x16::splat(simd, 0.0);
        let offset_is_integer = self.extras.offset == Some(Offset::ZeroPoint)
            || (self.extras.offset.is_some() && self.sub_blocks.is_some());
        for &scale_way in ways(self.sub_blocks.is_some()) {
            let scale = match self.sub_blocks {
                Some((_, range)) => whole(line.scale * reciprocal(scale_unit) + scale_way, range),
                None => self.float_scale(line.scale),
            };
            // The line turns about its middle, where most values are.
            let turn = if every_way { self.span() / 2.0 } else { 0.0 };
            let base = line.base + (line.scale - scale * scale_unit) * turn;
            for &way in ways(offset_is_integer) {
                let (offset, cap) = match (self.extras.offset, self.sub_blocks) {
                    (None, _) => (none, none + self.ceiling.cap(0.0, -lowest)),
                    (Some(Offset::ZeroPoint), _) => {
                        let zero = whole(-base / scale + lowest + way, [lowest, largest]);
                        let steps = (zero - lowest).max(-zero + largest);
                        (zero, per_lane(steps, |steps| self.ceiling.cap(0.0, steps)))
                    }
                    (Some(Offset::Minimum), sub_blocks) => {
                        let offset = match sub_blocks {
                            Some((_, range)) => whole(base * reciprocal(minimum_unit) + way, range),
                            None => self.float_within(base, 0.0, self.ceiling.cap(0.0, 1.0)),
                        };
                        (
                            offset,
                            per_lane(offset * minimum_unit, |base| {
                                self.ceiling.cap(base, self.span())
                            }),
                        )
                    }
                };
                let cap = match self.sub_blocks {
                    Some(_) => (cap / scale_unit.abs().max(f32::MIN_POSITIVE)).floor(),
                    None => cap,
                };
                out.push(Choice {
                    scale: scale.min(cap).max(-cap).to_array(),
                    offset: offset.to_array(),
                });
            }
        }
    }

    /// Where a scale must be positive, that of a block of zeros is 1.
    #[inline(always)]
    fn float_scale<S: Simd>(&self, scale: f32x16<S>) -> f32x16<S> {
        let Extras { offset, codebook, signed_scales, .. } = self.extras;
        let may_be_zero = signed_scales || codebook.is_some() || offset == Some(Offset::Minimum);
        let stored = self.float_within(scale, self.precision.least_positive, f32::MAX);
        scale
            .simd_eq(0.0)
            .select(f32x16::splat(scale.simd, if may_be_zero { 0.0 } else { 1.0 }), stored)
    }

    /// The nearest storable number whose magnitude lies from `least` to `largest`.
    #[inline(always)]
    fn float_within<S: Simd>(&self, number: f32x16<S>, least: f32, largest: f32) -> f32x16<S> {
        let size = number.abs().max(least).min(largest.min(self.precision.largest));
        per_lane(size, |size| self.precision.nearest(size)).copysign(number)
    }
}

/// Undoes the bundle's normalising.
#[inline(always)]
fn true_size<S: Simd>(bundle: &Bundle<'_, S>, line: Line<S>) -> Line<S> {
    let size = reciprocal(bundle.normaliser);
    let [scale, base] = [line.scale * size, line.base * size];
    Line { scale: scale.min(f32::MAX).max(-f32::MAX), base: base.min(f32::MAX).max(-f32::MAX) }
}

#[inline(always)]
fn whole<S: Simd>(number: f32x16<S>, [lowest, highest]: [f32; 2]) -> f32x16<S> {
    number.max(lowest).min(highest).round_ties_even()
}

/// In each group of `count` lanes, the number of the greatest magnitude; on a tie, the positive one.
#[inline(always)]
fn group_extremes<S: Simd>(numbers: f32x16<S>, count: usize) -> f32x16<S> {
    let mut extremes = more_extreme(numbers, partners::<S, 1>(numbers));
    if count > 2 {
        extremes = more_extreme(extremes, partners::<S, 2>(extremes));
    }
    if count > 4 {
        extremes = more_extreme(extremes, partners::<S, 4>(extremes));
    }
    if count > 8 {
        extremes = more_extreme(extremes, partners::<S, 8>(extremes));
    }
    extremes
}

#[inline(always)]
fn more_extreme<S: Simd>(left: f32x16<S>, right: f32x16<S>) -> f32x16<S> {
    let [left_rank, right_rank] = [left.to_bits(), right.to_bits()];
    ((left_rank << 1) | (!left_rank >> 31))
        .simd_gt((right_rank << 1) | (!right_rank >> 31))
        .select(left, right)
}
