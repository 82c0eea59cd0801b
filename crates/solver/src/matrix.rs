//! The search for a whole matrix: rows go to panels, and panels to threads.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use rayon::prelude::*;
use tensorbits_quant::{QuantError, Quantized, Quantizer};
use tensorbits_simd::level;

use crate::factor::Factor;
use crate::panel::{Panel, Plan};
use crate::scaling::{Scaling, Setting, searches_in};
use crate::wide::{Wide, task};

/// A quantised matrix. A loss is the sum of the squared errors of its outputs, over the tokens of
/// the moment and with the damping.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solution {
    /// The codes and scales.
    pub quantized: Quantized<'static>,
    /// Their loss, which is never above `plain_loss`.
    pub loss: f64,
    /// The loss of what the quantiser gives without statistics.
    pub plain_loss: f64,
}

impl Solution {
    /// `found`, unless `plain` is as good. Each comes with its loss.
    pub(crate) fn better_of(
        (found, loss): (Quantized<'static>, f64),
        (plain, plain_loss): (Quantized<'static>, f64),
    ) -> Self {
        match loss < plain_loss {
            true => Self { quantized: found, loss, plain_loss },
            false => Self { quantized: plain, loss: plain_loss, plain_loss },
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a> {
    pub(crate) factor: &'a Factor,
    pub(crate) weights: &'a [f32],
    /// As in a [`Repair`](crate::Repair).
    pub(crate) aim: &'a [f32],
}

impl Matrix<'_> {
    /// `start` gives the numbers that are not searched: a tensor scale, the scales of long runs and
    /// those above sub-blocks.
    pub(crate) fn solve(
        self,
        quantizer: Quantizer,
        start: Quantized<'static>,
        plain: Quantized<'static>,
    ) -> Result<Solution, QuantError> {
        let dims = [start.dims()[0], start.dims()[1]];
        let scaling = Scaling::of(&start);
        let plan =
            Plan::new(self.factor, &scaling, searches_in(start.scheme(), &self.factor.order));
        // Each row gets its own copy of scales that rows share.
        let groups = dims[1].div_ceil(scaling.extent[1]);
        let shared = scaling.read(&start)?;
        let of_row = |row: usize| &shared[row / scaling.extent[0] * groups..][..groups];
        let mut settings: Vec<_> = (0..dims[0]).flat_map(of_row).copied().collect();

        let mut values = plain.to_vec::<f32>()?;
        let losses = dispatch!(level(), simd => self.run(simd, &plan, &mut values, &mut settings));
        let total = |which: usize| {
            let sum: f64 = losses.iter().map(|pair| f64::from(pair[which])).sum();
            sum * f64::from(self.factor.unit)
        };
        let plain = (plain, total(0));
        if !total(1).is_finite() {
            return Ok(Solution::better_of((start, f64::INFINITY), plain));
        }
        let mut parts = start.into_parts();
        if plan.chooses_scales {
            scaling.write(&settings, &mut parts)?;
        }
        let found = quantizer.quantize_under(&values, dims, &parts)?;
        Ok(Solution::better_of((found, total(1)), plain))
    }

    /// Replaces `values` and `settings`, and returns each row's loss before and after.
    fn run<S: Simd>(
        self,
        simd: S,
        plan: &Plan<'_>,
        values: &mut [f32],
        settings: &mut [Setting<f32>],
    ) -> Vec<[f32; 2]> {
        let size = self.factor.order.len();
        let groups = settings.len() / (values.len() / size);
        let lanes = Wide::<S>::LANES;
        let panels =
            values.par_chunks_mut(lanes * size).zip(settings.par_chunks_mut(lanes * groups));
        let losses = panels.enumerate().with_max_len(1).map(|(index, (values, settings))| {
            let own = index * lanes * size..index * lanes * size + values.len();
            let aim = self.aim.get(own.clone()).unwrap_or_default();
            let rows = Self { weights: &self.weights[own], aim, ..self };
            task(
                simd,
                #[inline(always)]
                || rows.run_panel(simd, plan, values, settings),
            )
        });
        losses.collect::<Vec<_>>().concat()
    }

    #[inline(always)]
    fn run_panel<S: Simd>(
        self,
        simd: S,
        plan: &Plan<'_>,
        values: &mut [f32],
        settings: &mut [Setting<f32>],
    ) -> Vec<[f32; 2]> {
        let order = self.factor.order.iter().copied();
        let rows = values.len() / order.len();
        let groups = settings.len() / rows;
        let zeros = [Wide::splat(simd, 0.0); 2];
        let mut wide_settings = vec![Setting { stored: zeros, units: zeros }; groups];
        for (lane, row) in settings.chunks_exact(groups).enumerate() {
            for (wide, setting) in wide_settings.iter_mut().zip(row) {
                for which in 0..2 {
                    wide.stored[which].set_lane(lane, setting.stored[which]);
                    wide.units[which].set_lane(lane, setting.units[which]);
                }
            }
        }
        let weights = Wide::gather(simd, self.weights, order.clone());
        let aim = Wide::gather(simd, self.aim, 0..order.len());
        let mut panel = Panel::new(simd, plan, weights, aim, wide_settings);
        let before = panel.loss_of(Wide::gather(simd, values, order.clone()));
        let after = panel.solve();

        Wide::scatter(&panel.values, order, values);
        for (lane, row) in settings.chunks_exact_mut(groups).enumerate() {
            for (wide, setting) in panel.settings.iter().zip(row) {
                setting.stored = [wide.stored[0].lane(lane), wide.stored[1].lane(lane)];
            }
        }
        (0..rows).map(|lane| [before.lane(lane), after.lane(lane)]).collect()
    }
}
