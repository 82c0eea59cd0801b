//! A bound on the error of each result that holds for every schedule.
//!
//! A step's error is a fixed share of the largest thing that it aligns or rounds: the accumulator,
//! or the products. So the bound follows the exact sum step by step, with the range that an
//! accumulator can have there.
//!
//! ```text
//! error += cut * unit(max(|accumulator|, M)) + inner * unit(M) + round * unit(|new accumulator|)
//!        + register * unit(|f32 register|)
//! ```
//!
//! M is the sum of the step's product magnitudes, and `unit` rounds down to a power of two. A split
//! or a promotion may restart the accumulator before any step. It then holds the sum of some
//! stretch of K that ends at this step, and the greatest such sum obeys Kadane's recurrence,
//! `high = max(high, 0) + step`. Each step also widens the range by its own error. The f32 register
//! obeys the same recurrence, but a stated promotion does not restart it.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_simd::{level, pieces};

use crate::mma::arithmetic::{GROUP, Method, Precision, power_of_two};
use crate::mma::jobs::{self, Job};
use crate::mma::kernel::quad::Quad;
use crate::mma::panel::{Lanes, Panels, SIDE, Wide, WideForm};
use crate::mma::plan::Plan;

/// The side of a job. Its state takes 4 MiB.
const LARGEST_JOB: usize = 256;
/// The relative error of one f32 operation that rounds to nearest.
pub(super) const F32_ERROR: f64 = power_of_two(-24);
/// What a product of scales loses if it is subnormal in f32.
const UNDERFLOW: f64 = power_of_two(-150);
/// Covers the rounding of the f64 arithmetic here.
const SLACK: f64 = power_of_two(-36);

/// What any schedule gives for one result, before it is rounded to the output's type.
#[derive(Clone, Copy, Debug, bytemuck::Zeroable)]
pub(super) struct Interval {
    pub(super) exact: f64,
    pub(super) radius: f64,
    /// Whether a sum may overflow on the way, and end as an infinity or a NaN.
    pub(super) may_overflow: bool,
}

impl Interval {
    /// After an epilogue that multiplies by its scales in any order, and adds `c`.
    fn scaled(self, factor: f64, c: f64) -> Self {
        let product = self.exact * factor;
        let radius = self.radius * factor.abs() + (self.exact.abs() + self.radius) * UNDERFLOW;
        let radius = radius + 4.0 * F32_ERROR * (product.abs() + radius);
        Self { exact: product + c, radius, ..self }
    }
}

/// The shares of the formula above.
#[derive(Clone, Copy)]
struct Rates {
    cut: f64,
    inner: f64,
    round: f64,
    register: f64,
    /// What flushing subnormals can lose in a step.
    flushed: f64,
}

impl Rates {
    fn of(plan: &Plan<'_>) -> Self {
        /// A sum of magnitudes is less than twice its unit. The rest is room for its own error.
        const OF_UNIT: f64 = 2.01;

        let arithmetic = plan.arithmetic;
        let products = arithmetic.products as f64;
        let one_cut = power_of_two(-arithmetic.kept_bits);
        let Precision { fraction_bits, toward_zero, .. } = arithmetic.result;
        let round = power_of_two(-fraction_bits - i32::from(!toward_zero));
        // A step may end both a promotion and a piece of a split.
        let register = 2.0 * F32_ERROR;
        let mut rates = Self { cut: 0.0, inner: 0.0, round, register, flushed: 0.0 };
        match arithmetic.method {
            Method::Truncated => rates.cut = (products + 1.0) * one_cut,
            Method::Grouped => rates.cut = (products / GROUP as f64 + 1.0) * one_cut,
            Method::ThroughF16 => {
                rates.inner = OF_UNIT * ((products + 2.0) * one_cut + 2.0 * round)
            }
            Method::Exact => {}
            Method::Pairwise => {
                rates.inner = OF_UNIT * 2.0 * F32_ERROR;
                rates.flushed = (2.0 * products + 1.0) * f64::from(f32::MIN_POSITIVE);
            }
            Method::Floored | Method::FlooredHalves => {
                rates.cut = (products + 4.0) * one_cut;
                rates.round = 2.0 * round;
            }
        }
        if plan.has_promotion_factors() {
            // The unit of a scaled value may be half of the scaled unit, and the scales are rounded.
            rates.cut *= 2.0;
            rates.inner *= 2.0;
            rates.round = 2.0 * (rates.round + F32_ERROR);
        }
        Self { inner: rates.inner + SLACK, register: rates.register + SLACK, ..rates }
    }
}

/// The running figures of a row of a tile.
#[derive(Clone, Copy)]
struct Row {
    exact: Lanes<f64>,
    error: Lanes<f64>,
    /// The sum of the magnitudes of all terms so far.
    magnitude: Lanes<f64>,
    /// The largest value that any sum has been able to reach.
    peak: Lanes<f64>,
    accumulator: Reach<Lanes<f64>>,
    register: Reach<Lanes<f64>>,
}

const ZEROS: Lanes<f64> = Lanes([0.0; SIDE]);

impl Row {
    fn starting_at(c: [f32; SIDE]) -> Self {
        let exact = Lanes(c.map(f64::from));
        let magnitude = Lanes(exact.0.map(f64::abs));
        let reach = Reach { low: exact, high: exact };
        Self { exact, error: ZEROS, magnitude, peak: ZEROS, accumulator: reach, register: reach }
    }

    fn interval(&self, lane: usize, plan: &Plan<'_>, rates: Rates, any_order: bool) -> Interval {
        let Precision { least_exponent, overflow_exponent, .. } = plan.arithmetic.result;
        let mut radius = self.error.0[lane];
        let mut peak = self.peak.0[lane];
        if any_order {
            // No sum of any of the terms exceeds the sum of all magnitudes and the error so far.
            let steps = plan.product.k.div_ceil(plan.arithmetic.products) as f64;
            let reach = self.magnitude.0[lane] + steps * power_of_two(least_exponent);
            let growth = (steps * (rates.cut + rates.round + rates.register).ln_1p()).exp_m1();
            let within_steps = reach * rates.inner + steps * rates.flushed;
            radius = (reach + within_steps) * growth + within_steps;
            peak = reach + radius;
        }
        let may_overflow = peak >= power_of_two(overflow_exponent);
        Interval { exact: self.exact.0[lane], radius, may_overflow }
    }
}

/// The range of a running sum that may restart from zero.
#[derive(Clone, Copy)]
struct Reach<T> {
    low: T,
    high: T,
}

impl<S: Simd> Reach<Quad<S>> {
    /// The range before a step, where the sum may have restarted.
    #[inline(always)]
    fn load(simd: S, from: &Reach<Lanes<f64>>, column: usize) -> Self {
        let zero = Quad::splat(simd, 0.0);
        let low = Quad::load(simd, &from.low, column).min(zero);
        Self { low, high: Quad::load(simd, &from.high, column).max(zero) }
    }

    #[inline(always)]
    fn store(self, to: &mut Reach<Lanes<f64>>, column: usize) {
        self.low.store(&mut to.low, column);
        self.high.store(&mut to.high, column);
    }

    #[inline(always)]
    fn largest(self) -> Quad<S> {
        self.high.max(-self.low)
    }

    #[inline(always)]
    fn shifted(self, by: Quad<S>) -> Self {
        Self { low: self.low + by, high: self.high + by }
    }

    #[inline(always)]
    fn widened(self, by: Quad<S>) -> Self {
        Self { low: self.low - by, high: self.high + by }
    }
}

#[derive(Default)]
struct Scratch {
    panels: Panels,
    tiles: Vec<[Row; SIDE]>,
}

/// Fills `out`, which has the result's length.
pub(super) fn fill(plan: &Plan<'_>, any_order: bool, out: &mut [Interval]) {
    let rates = Rates::of(plan);
    let has_factors = plan.has_factors();
    jobs::run(plan, LARGEST_JOB, out, |job, scratch: &mut Scratch, out| {
        follow_sums(plan, rates, job, scratch);
        let [rows, columns] = job.ranges.clone();
        let [a_factors, b_factors] = job.epilogue_factors(plan);
        let mut c = vec![0.0; columns.len()];
        for (offset, (row, out)) in rows.zip(out).enumerate() {
            plan.read_c(job.batch, row, columns.start, &mut c);
            let tiles = &scratch.tiles[job.tiles_of(offset)];
            for (at, out) in out.iter_mut().enumerate() {
                let sum =
                    tiles[at / SIDE][offset % SIDE].interval(at % SIDE, plan, rates, any_order);
                let factor = a_factors[offset] * b_factors[at];
                *out = if has_factors { sum.scaled(factor, c[at].into()) } else { sum };
            }
        }
    });
}

fn follow_sums(plan: &Plan<'_>, rates: Rates, job: &Job, Scratch { panels, tiles }: &mut Scratch) {
    tiles.clear();
    tiles.resize(job.tile_count(), [Row::starting_at([0.0; SIDE]); SIDE]);
    // An unscaled c may join the sum first or last, and starting with it covers both.
    if !plan.has_factors() {
        job.for_each_c(plan, |tile, row, c| tiles[tile][row] = Row::starting_at(c));
    }
    for run in pieces(0..plan.product.k, plan.promotion_depth.unwrap_or(usize::MAX)) {
        let [a_factors, b_factors] = job.promotion_factors(plan, run.start);
        panels.sweep(plan, job, run, |a, b, tile| {
            let across = job.tiles_across();
            let factors = [&a_factors[tile / across], &b_factors[tile % across]];
            let rows = &mut tiles[tile][..a.rows];
            let columns = b.rows;
            let panels = [a.widen(WideForm::Magnitudes), b.widen(WideForm::Magnitudes)];
            dispatch!(level(), simd => follow(simd, plan, rates, panels, factors, columns, rows));
        });
        for row in tiles.as_flattened_mut() {
            row.accumulator = Reach { low: ZEROS, high: ZEROS };
        }
    }
}

#[inline(always)]
fn follow<S: Simd>(
    simd: S,
    plan: &Plan<'_>,
    rates: Rates,
    [a, b]: [&Wide; 2],
    [a_factors, b_factors]: [&Lanes<f32>; 2],
    columns: usize,
    rows: &mut [Row],
) {
    let least = plan.arithmetic.result.least_exponent;
    for step in pieces(0..a.values.len(), plan.arithmetic.products) {
        let values = a.values[step.clone()].iter().zip(&b.values[step.clone()]);
        let weights = a.weights[step.clone()].iter().zip(&b.weights[step]);
        for (row, state) in (0..SIDE).zip(rows.iter_mut()) {
            for column in (0..columns.min(SIDE)).step_by(Quad::<S>::LEN) {
                let mut sum = Quad::splat(simd, 0.0);
                let mut magnitude = sum;
                for ((a, b), (a_weight, b_weight)) in values.clone().zip(weights.clone()) {
                    sum = sum.add_product(Quad::load(simd, b, column), a.0[row]);
                    let b_weight = Quad::load(simd, b_weight, column);
                    magnitude = magnitude.add_product(b_weight, a_weight.0[row]);
                }
                let factor = Quad::load_f32(simd, b_factors, column) * f64::from(a_factors.0[row]);
                let underflow = magnitude * (2.0 * UNDERFLOW);
                let sum = sum * factor;
                let magnitude = magnitude * factor.abs();

                let before = Reach::load(simd, &state.accumulator, column);
                let aligning = before.largest().max(magnitude).unit(least) * rates.cut
                    + magnitude.unit(least) * rates.inner
                    + rates.flushed;
                let after = before.shifted(sum).widened(aligning);
                let rounding = after.largest().unit(least) * rates.round;
                after.widened(rounding).store(&mut state.accumulator, column);

                let error = aligning + rounding + underflow;
                let register =
                    Reach::load(simd, &state.register, column).shifted(sum).widened(error);
                let adding =
                    register.largest().unit(Precision::F32.least_exponent) * rates.register;
                let register = register.widened(adding);
                register.store(&mut state.register, column);

                let peak = Quad::load(simd, &state.peak, column);
                peak.max(register.largest()).max(magnitude).store(&mut state.peak, column);
                sum.add_to(&mut state.exact, column);
                magnitude.add_to(&mut state.magnitude, column);
                (error + adding).add_to(&mut state.error, column);
            }
        }
    }
}
