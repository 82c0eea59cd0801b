//! From blocks' maxima to stored scales, by every rule but `search`.

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use tensorbits_minifloat::scaled::{EncodeInput, EncodeKernel};
use tensorbits_minifloat::{F8E4M3Fn, FloatFormat, FloatsMut, Overflow, Rounding, convert};
use tensorbits_simd::lanes::EXPONENT;
use tensorbits_simd::level;

use super::precision::Precision;
use super::search::Levels;
use super::{Ceiling, Recipe, Scaler, WHOLE};
use crate::{Extras, ScaleRule, ScaleType, TensorScale};

const FRACTION: u32 = (1 << 23) - 1;
const E4M3FN: EncodeKernel =
    EncodeKernel::new(FloatFormat::E4M3FN, Rounding::NearestEven, Overflow::Saturate, 8);

/// How one call chooses its scales.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chooser {
    pub(crate) scaler: Scaler,
    pub(super) rule: ScaleRule,
    pub(super) recipe: Option<Recipe>,
    pub(super) ceiling: Ceiling,
    /// The highest code that a scale of one byte may have under the ceiling.
    pub(super) highest_code: u8,
    /// The least and the largest value of any other scale than E8M0.
    limits: [f32; 2],
    pub(super) levels: Levels,
    pub(super) powers: PowerRule,
}

impl Chooser {
    pub(crate) fn new(
        scaler: Scaler,
        rule: ScaleRule,
        recipe: Option<Recipe>,
        ceiling: Ceiling,
    ) -> Self {
        let element = scaler.scheme.element();
        let levels = Levels::of(scaler.scheme);
        let cap = ceiling.cap(0.0, -levels.lowest);
        let (highest_code, limits) = match scaler.scheme.scale_type() {
            ScaleType::E8M0 => ((cap.to_bits() >> 23) as u8, [0.0; 2]),
            ScaleType::E4M3FN => {
                let value = |code| F8E4M3Fn::from_bits(code).to_f32();
                let fits = |&code: &u8| {
                    let mut multiplier = [value(code)];
                    scaler.apply_tensor_scale(&mut multiplier);
                    multiplier[0] <= cap
                };
                let highest = (1..=F8E4M3Fn::MAX.to_bits()).rev().find(fits).unwrap_or(1);
                (highest, [value(1), value(highest)])
            }
            ScaleType::Float(float_type) => {
                let Precision { least_positive, largest, .. } = Precision::of(float_type);
                (0, [least_positive, cap.clamp(least_positive, largest)])
            }
        };
        let addend = match rule {
            ScaleRule::Ceil => FRACTION,
            ScaleRule::Rceil => FRACTION - (levels.largest.to_bits() & FRACTION),
            ScaleRule::Even => 1 << (22 - element.mantissa_bits()),
            ScaleRule::Floor | ScaleRule::Search | ScaleRule::Max => 0,
        };
        let powers =
            PowerRule { addend, largest_exponent: element.largest_exponent(), highest_code };
        Self { scaler, rule, recipe, ceiling, highest_code, limits, levels, powers }
    }

    /// Whether a block's largest magnitude is not enough to choose even its first scale.
    pub(super) fn fits_lines(&self) -> bool {
        let scheme = self.scaler.scheme;
        let Extras { offset, signed_scales, .. } = scheme.extras();
        offset.is_some()
            || signed_scales
            || scheme.needs_whole_blocks()
            || (self.rule == ScaleRule::Search && scheme.scales_integers_by_floats())
    }

    /// Stores the scales that the rule gives; for `search`, those that it starts from. `wanted` is
    /// scratch space for as many.
    pub(super) fn choose(&self, maxima: &[u32], wanted: &mut [f32], stored: &mut [u8]) {
        let scale_type = self.scaler.scheme.scale_type();
        match (scale_type, self.recipe) {
            (ScaleType::E8M0, None) => return self.powers.choose(maxima, stored),
            (ScaleType::E8M0, Some(recipe)) => return recipe.choose_powers(self, maxima, stored),
            (_, None) => dispatch!(level(), _ => self.ratios(maxima, wanted)),
            (_, Some(recipe)) => {
                recipe.ratios(&self.scaler, maxima, wanted);
                let [least, largest] = self.limits;
                wanted.iter_mut().for_each(|scale| *scale = scale.max(least).min(largest));
            }
        }
        match scale_type {
            ScaleType::Float(float_type) => {
                let stored = FloatsMut::from_bytes(float_type, stored).expect(WHOLE);
                convert(&*wanted, stored).expect(WHOLE);
            }
            _ => {
                let input = EncodeInput::plain(cast_slice(wanted), (&*wanted).into());
                E4M3FN.run(EncodeInput { finite: true, ..input }, stored);
            }
        }
    }

    /// Each maximum over the largest element and the tensor scale, and 1 for a block of zeros.
    #[inline(always)]
    fn ratios(&self, maxima: &[u32], out: &mut [f32]) {
        let (divisor, factor) = match self.scaler.tensor_scale {
            TensorScale::Multiplier(by) => (self.levels.largest * by, 1.0),
            TensorScale::Divisor(by) => (self.levels.largest, by),
        };
        let [least, largest] = self.limits;
        for (&maximum, out) in maxima.iter().zip(out) {
            let ratio = if maximum == 0 { 1.0 } else { f32::from_bits(maximum) / divisor * factor };
            // Unlike `max` and `min`, these comparisons are one instruction each.
            let ratio = if ratio > least { ratio } else { least };
            *out = if ratio < largest { ratio } else { largest };
        }
    }
}

/// Each MX rule adds something to the maximum's fraction and reads the exponent.
#[derive(Clone, Copy, Debug)]
pub(super) struct PowerRule {
    pub(super) addend: u32,
    pub(super) largest_exponent: i32,
    pub(super) highest_code: u8,
}

impl PowerRule {
    pub(super) fn choose(self, maxima: &[u32], stored: &mut [u8]) {
        dispatch!(level(), _ => for (&maximum, stored) in maxima.iter().zip(stored) {
            *stored = self.code(maximum) as u8;
        });
    }

    /// The E8M0 code for a block with this maximum, as wide as the lanes around it.
    #[inline(always)]
    fn code(self, maximum: u32) -> u32 {
        // The top subnormals are spaced as the binade of 2^−127 would be at half the rate.
        let bits = maximum.min((maximum << 1).saturating_sub(1 << 23));
        let code = ((bits + self.addend) >> 23) as i32 - self.largest_exponent;
        if maximum >= EXPONENT {
            255
        } else if maximum == 0 {
            0
        } else {
            code.max(0).min(self.highest_code.into()) as u32
        }
    }
}
