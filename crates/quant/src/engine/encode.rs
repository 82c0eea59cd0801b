//! Encoding the panels of a cell under its scales, and measuring what that lost.

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use tensorbits_minifloat::scaled::{
    DecodeKernel, EncodeInput, EncodeKernel, Scaling, Upcoming, fill_random,
};
use tensorbits_minifloat::{Rounding, packed_len};
use tensorbits_simd::lanes::EXPONENT;
use tensorbits_simd::level;

use super::extras::{PanelFactors, needs_restoring};
use super::measure::Comparison;
use super::panel::{Panel, copy_rows};
use super::partition::Partition;
use super::scaler::{FactorScratch, Factors};
use super::{Buffer, Buffers, Quantize, Recipe, Steps, normaliser};
use crate::{ErrorFigures, Maker, ScaleType};

/// The element kernels of one call.
pub(super) struct PanelEncoder<'a> {
    pub(super) task: &'a Quantize<'a>,
    pub(super) partition: &'a Partition,
    pub(super) encoder: EncodeKernel,
    pub(super) decoder: DecodeKernel<'a>,
}

/// The scales of a cell, ready for its panels.
pub(super) struct CellScales<'a> {
    division: Division<'a>,
    /// Empty if the reciprocals are all that is needed.
    factors: Factors<'a>,
    largest_bits: u32,
}

/// How values are brought to the range of the elements.
#[derive(Clone, Copy)]
enum Division<'a> {
    /// The kernel multiplies by these, which is faster where it gives the same.
    ByReciprocals(&'a [f32]),
    /// The kernel divides.
    InKernel,
    /// [`PanelFactors::quotients`] does, and the kernel only rounds.
    Beforehand,
}

#[derive(Default)]
pub(super) struct CellScratch {
    factors: FactorScratch,
    reciprocals: Buffer<f32>,
}

#[derive(Default)]
pub(super) struct PanelScratch {
    spread: [Buffer<f32>; 2],
    spread_reciprocals: Buffer<f32>,
    random: Buffer<u32>,
    codes: Buffer<u8>,
    quotients: Buffer<f32>,
    decoded: Buffer<f32>,
}

impl PanelEncoder<'_> {
    /// `largest_bits` are those of the cell's largest magnitude.
    #[inline]
    pub(super) fn cell_scales<'a>(
        &self,
        stored: &Buffers<&[u8]>,
        largest_bits: u32,
        scratch: &'a mut CellScratch,
    ) -> CellScales<'a> {
        let Quantize { chooser, steps, measure, .. } = self.task;
        let scheme = chooser.scaler.scheme;
        let maker = chooser.recipe.map(|recipe| recipe.maker);
        let are_powers = scheme.scale_type() == ScaleType::E8M0;
        let may_be_odd =
            *steps == Steps::Encode || largest_bits >= EXPONENT || !self.has_own_scales();
        let mut factors = Factors { multipliers: &[], offsets: &[] };
        if !are_powers || may_be_odd || *measure || maker.is_some() {
            factors = chooser.scaler.factors(stored, &mut scratch.factors);
        }
        let is_odd = |scale: &f32| !(scale.is_finite() && *scale > 0.0);
        let division = if !scheme.is_plain()
            || maker.is_some_and(|maker| maker != Maker::Torchao)
            || (may_be_odd
                && factors.multipliers.iter().fold(false, |any, scale| any | is_odd(scale)))
        {
            Division::Beforehand
        } else if are_powers || maker.is_some() {
            let out = scratch.reciprocals.get(stored.scales.len());
            match maker {
                Some(_) => Recipe::torchao_factors(chooser, stored.scales, out),
                None => reciprocals(stored.scales, out),
            }
            Division::ByReciprocals(out)
        } else {
            Division::InKernel
        };
        CellScales { division, factors, largest_bits }
    }

    fn has_own_scales(&self) -> bool {
        self.partition.geometry.scale_size > 0
    }

    /// Writes the codes of the staged `values` to `out`, which reaches from their first byte to
    /// their last.
    #[inline]
    pub(super) fn encode(
        &self,
        panel: &Panel,
        (values, upcoming): (&[u8], Upcoming),
        scales: &CellScales<'_>,
        out: &mut [u8],
        scratch: &mut PanelScratch,
    ) -> Option<ErrorFigures> {
        let Self { task, partition, .. } = *self;
        let scheme = task.chooser.scaler.scheme;
        let factors = (!scales.factors.multipliers.is_empty())
            .then(|| PanelFactors::new(partition, panel, scales.factors, &mut scratch.spread));
        let random = self.random_bits(panel, &mut scratch.random);
        let mut input =
            EncodeInput { values, scaling: Scaling::None, random, finite: true, upcoming };
        let mut saturated = None;
        match (scales.division, factors) {
            (Division::ByReciprocals(by), _) => {
                let by = panel.spread(partition, by, &mut scratch.spread_reciprocals);
                input.scaling = Scaling::Multiply(by);
            }
            (Division::InKernel, Some(factors)) => {
                input.scaling = Scaling::Divide(factors.multipliers)
            }
            (Division::Beforehand, Some(factors)) => {
                let quotients = scratch.quotients.get(panel.len());
                saturated = Some(factors.quotients(scheme, task.chooser.levels, values, quotients));
                if let Some(recipe) = task.chooser.recipe {
                    recipe.adjust_quotients(scheme, quotients);
                }
                input.values = cast_slice(quotients);
            }
            (_, None) => unreachable!("only reciprocals do without factors"),
        }
        let codes = self.write_codes(panel, input, out, &mut scratch.codes);

        let factors = factors.filter(|_| task.measure)?;
        let decoded = scratch.decoded.get(panel.len());
        if needs_restoring(scheme) {
            self.decoder.run(codes, None, decoded.into());
            factors.restore(scheme, decoded);
        } else {
            self.decoder.run(codes, Some(factors.multipliers), decoded.into());
        }
        let figures = Comparison {
            originals: values,
            decoded,
            multipliers: factors.multipliers,
            range: [task.chooser.levels.lowest, task.chooser.levels.largest],
            normaliser: normaliser(scales.largest_bits),
        }
        .figures();
        let count = (panel.rows.len() * panel.columns.len()) as u64;
        Some(ErrorFigures { count, saturated: saturated.unwrap_or(figures.saturated), ..figures })
    }

    /// Returns the codes with the panel's padding.
    #[inline]
    fn write_codes<'a>(
        &self,
        panel: &Panel,
        input: EncodeInput<'_>,
        out: &'a mut [u8],
        padded: &'a mut Buffer<u8>,
    ) -> &'a [u8] {
        if panel.is_contiguous() {
            self.encoder.run(input, out);
            return out;
        }
        let geometry = &self.partition.geometry;
        let codes = padded.get(packed_len(panel.len(), geometry.bits));
        self.encoder.run(input, codes);
        let len = packed_len(panel.columns.len(), geometry.bits);
        copy_rows(codes, packed_len(panel.stride, geometry.bits), out, geometry.row_bytes(), len);
        // Padding gets the code of its zero point, which must not spill into a row's last byte.
        let used_bits = panel.columns.len() % 8 * geometry.bits as usize % 8;
        if used_bits > 0 && !self.task.chooser.scaler.scheme.is_plain() {
            out.chunks_mut(geometry.row_bytes())
                .for_each(|row| row[len - 1] &= (1 << used_bits) - 1);
        }
        codes
    }

    /// Padding gets any bits, since zero never moves.
    #[inline]
    fn random_bits<'a>(&self, panel: &Panel, random: &'a mut Buffer<u32>) -> &'a [u32] {
        let Rounding::Stochastic { seed } = self.task.rounding else { return &[] };
        let random = random.get(panel.len());
        let first = self.partition.values(&panel.rows, &panel.columns).start;
        let stretch = if panel.is_contiguous() { panel.len() } else { panel.stride };
        for (row, random) in random.chunks_mut(stretch).enumerate() {
            fill_random(seed, (first + row * self.partition.geometry.columns) as u64, random);
        }
        random
    }
}

/// The reciprocals of E8M0 scales, which are exact.
fn reciprocals(stored: &[u8], out: &mut [f32]) {
    dispatch!(level(), _ => for (&code, out) in stored.iter().zip(out) {
        *out = f32::from_bits((254_u32.saturating_sub(code.into()) << 23).max(1 << 22));
    });
}
