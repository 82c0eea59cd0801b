//! The search for one panel of rows.
//!
//! With H = RᵀR, the loss of a row w that becomes q is |a − R(q − w)|², where a is zero or the aim
//! of a [`Repair`](crate::Repair). Entry k of that vector, the *residual*, depends only on the
//! positions from k on. So:
//!
//! ```text
//! for each run of positions that share a scale, from the last to the first
//!     targets = the values that would make the run's residuals zero
//!     for each candidate scale
//!         round the run's values one by one, each moved to make up for those before it
//!     keep the candidate that leaves the least residuals
//! twice, for each position
//!     move its value to the level that gives the least loss, with all the others fixed
//! ```
//!
//! The rounding is GPTQ's, in the form that needs no inverse (LDLQ, arXiv 2307.13304). Choosing the
//! scales inside the loop lets each one fit the values as they are by then.

use std::ops::Range;

use fearless_simd::prelude::*;
use tensorbits_simd::pieces;

use crate::factor::Factor;
use crate::scaling::{Levels, Scaling, Setting};
use crate::wide::Wide;

/// The positions that are rounded at a time under scales that are given.
const STEP: usize = 32;
/// How often each value is polished.
const SWEEPS: usize = 2;

/// What all the panels of a matrix share.
#[derive(Debug)]
pub(crate) struct Plan<'a> {
    factor: &'a Factor,
    scaling: &'a Scaling,
    /// For each position, which of a row's scales it is under.
    groups: Vec<usize>,
    steps: Vec<Range<usize>>,
    /// Whether each step is all that is under one scale, and chooses that scale.
    pub(crate) chooses_scales: bool,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(factor: &'a Factor, scaling: &'a Scaling, chooses_scales: bool) -> Self {
        let run = scaling.extent[1];
        let groups: Vec<_> = factor.order.iter().map(|column| column / run).collect();
        let mut end = 0;
        let runs = groups.chunk_by(|a, b| a == b).map(|run| {
            end += run.len();
            end - run.len()..end
        });
        let runs: Vec<_> = runs.collect();
        let steps = if chooses_scales { runs } else { pieces(0..groups.len(), STEP).collect() };
        Self { factor, scaling, groups, steps, chooses_scales }
    }
}

/// All but the settings are indexed by position.
pub(crate) struct Panel<'a, S: Simd> {
    simd: S,
    plan: &'a Plan<'a>,
    weights: Vec<Wide<S>>,
    residuals: Vec<Wide<S>>,
    /// The quantised values.
    pub(crate) values: Vec<Wide<S>>,
    pub(crate) settings: Vec<Setting<Wide<S>>>,
}

impl<'a, S: Simd> Panel<'a, S> {
    pub(crate) fn new(
        simd: S,
        plan: &'a Plan<'a>,
        weights: Vec<Wide<S>>,
        aim: Vec<Wide<S>>,
        settings: Vec<Setting<Wide<S>>>,
    ) -> Self {
        Self { simd, plan, values: weights.clone(), weights, residuals: aim, settings }
    }

    /// The loss that each row would have with these values. It must come before [`Self::solve`].
    #[inline(always)]
    pub(crate) fn loss_of(&self, mut values: Vec<Wide<S>>) -> Wide<S> {
        for (value, &weight) in values.iter_mut().zip(&self.weights) {
            *value = *value - weight;
        }
        let mut residuals = self.residuals.clone();
        self.plan.factor.triangle.subtract_all(self.simd, &mut residuals, &values);
        Wide::sum_of_squares(self.simd, &residuals)
    }

    /// Chooses the values and the settings, and returns each row's loss.
    #[inline(always)]
    pub(crate) fn solve(&mut self) -> Wide<S> {
        let mut levels = Vec::with_capacity(self.settings.len());
        for setting in &self.settings {
            levels.push(self.plan.scaling.levels(self.simd, setting));
        }
        self.round_all(&mut levels);
        for _ in 0..SWEEPS {
            self.polish(&levels);
        }
        Wide::sum_of_squares(self.simd, &self.residuals)
    }

    #[inline(always)]
    fn round_all(&mut self, levels: &mut [Levels<S>]) {
        let Plan { factor: Factor { triangle, .. }, groups, .. } = self.plan;
        let zero = Wide::splat(self.simd, 0.0);
        let mut errors = vec![zero; triangle.size];
        let mut targets = Vec::new();
        for step @ &Range { start, end } in self.plan.steps.iter().rev() {
            let (own, earlier) = errors[start..].split_at_mut(step.len());
            triangle.subtract(self.simd, &mut self.residuals[start..end], [start, end], earlier);
            // The errors that the residuals ask for.
            for at in (0..step.len()).rev() {
                let row = &triangle.row(start + at)[start + at..];
                own[at] = self.residuals[start + at].minus_sum(&row[1..], &own[at + 1..]) / row[0];
            }
            targets.clear();
            for (&weight, &error) in self.weights[start..].iter().zip(&*own) {
                targets.push(weight + error);
            }
            if self.plan.chooses_scales {
                let group = groups[start];
                self.settings[group] = self.best_setting(start, &targets, own);
                levels[group] = self.plan.scaling.levels(self.simd, &self.settings[group]);
            }
            self.round_run(start, &targets, own, |position| &levels[groups[position]]);
            for (position, error) in step.clone().zip(&mut *own) {
                *error = self.values[position] - self.weights[position];
            }
            triangle.subtract_block(&mut self.residuals[start..end], start, own);
        }
    }

    #[inline(always)]
    fn best_setting(
        &mut self,
        start: usize,
        targets: &[Wide<S>],
        scratch: &mut [Wide<S>],
    ) -> Setting<Wide<S>> {
        let scaling = self.plan.scaling;
        let mut bounds = [Wide::splat(self.simd, 0.0); 2];
        for &target in targets {
            bounds = [bounds[0].min(target), bounds[1].max(target)];
        }
        let mut best = self.settings[self.plan.groups[start]];
        let mut least = Wide::splat(self.simd, f32::INFINITY);
        for &candidate in &scaling.candidates {
            let setting = scaling.propose(self.simd, candidate, bounds, best.units);
            let levels = scaling.levels(self.simd, &setting);
            let loss = self.round_run(start, targets, scratch, |_| &levels);
            for (best, stored) in best.stored.iter_mut().zip(setting.stored) {
                *best = loss.if_less(least, stored, *best);
            }
            least = loss.if_less(least, loss, least);
        }
        best
    }

    /// Sets the values from `start` on, and returns the loss that they add.
    #[inline(always)]
    fn round_run<'b>(
        &mut self,
        start: usize,
        targets: &[Wide<S>],
        misses: &mut [Wide<S>],
        levels: impl Fn(usize) -> &'b Levels<S>,
    ) -> Wide<S> {
        let zero = Wide::splat(self.simd, 0.0);
        let mut loss = zero;
        for at in (0..targets.len()).rev() {
            let row = &self.plan.factor.triangle.row(start + at)[start..][..targets.len()];
            // The latest miss comes last, so that the sum need not wait for it.
            let mut pull = zero;
            for (&factor, &miss) in row[at + 1..].iter().zip(&misses[at + 1..targets.len()]).rev() {
                pull = pull + miss * factor;
            }
            let wanted = targets[at] - pull * (1.0 / row[at]);
            let value = self.plan.scaling.round(self.simd, levels(start + at), wanted);
            let residual = (value - wanted) * row[at];
            loss = loss + residual * residual;
            misses[at] = value - targets[at];
            self.values[start + at] = value;
        }
        loss
    }

    #[inline(always)]
    fn polish(&mut self, levels: &[Levels<S>]) {
        let Plan { factor: Factor { triangle, blocks, .. }, scaling, groups, .. } = self.plan;
        for (block, moment) in blocks {
            let start = block.start;
            let (before, own) = self.residuals[..block.end].split_at_mut(start);
            // Half the slope of the loss, which is −Rᵀ times the residuals.
            let mut slopes = vec![Wide::splat(self.simd, 0.0); block.len()];
            triangle.subtract(self.simd, &mut slopes, [start, 0], before);
            let mut moves = Vec::with_capacity(block.len());
            for (at, moment) in moment.chunks_exact(block.len()).enumerate() {
                let slope = slopes[at].minus_sum(&triangle.row(start + at)[start..], &own[..=at]);
                let descent = (slope * -1.0).minus_sum(moment, &moves);
                let old = self.values[start + at];
                let wanted = old + descent * (1.0 / moment[at]);
                let new = scaling.round(self.simd, &levels[groups[start + at]], wanted);
                self.values[start + at] = new;
                moves.push(new - old);
            }
            triangle.subtract(self.simd, before, [0, start], &moves);
            triangle.subtract_block(own, start, &moves);
        }
    }
}
