//! Where a maker's arithmetic departs from ours. docs/formats.md lists the same differences.

use fearless_simd::dispatch;
use tensorbits_minifloat::{FloatFormat, FloatType, f16};
use tensorbits_simd::lanes::{EXPONENT, MAGNITUDE};
use tensorbits_simd::level;

use super::chooser::PowerRule;
use super::precision::Precision;
use super::scaler::decode;
use super::{Chooser, Scaler};
use crate::{Maker, ScaleRule, ScaleType, Scheme, TensorScale};

/// A maker, and the type of the values, in which some of its steps are rounded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipe {
    pub(crate) maker: Maker,
    pub(crate) source: FloatType,
}

impl Recipe {
    /// NVFP4's tensor scale. Where the maker's would make every value NaN, this is 1.
    pub(crate) fn tensor_scale(self, largest: f32) -> TensorScale {
        let range = FloatFormat::E2M1.largest() * FloatFormat::E4M3FN.largest();
        if self.maker != Maker::Llmcompressor {
            let multiplier = largest / range;
            return TensorScale::Multiplier(if multiplier == 0.0 { 1.0 } else { multiplier });
        }
        let source = Precision::of(self.source);
        let divisor = source.nearest(source.nearest(1.0 / largest) * range);
        TensorScale::Divisor(if divisor <= source.largest { divisor } else { 1.0 })
    }

    pub(super) fn choose_powers(self, chooser: &Chooser, maxima: &[u32], stored: &mut [u8]) {
        let element = chooser.scaler.scheme.element();
        let mut rule = chooser.powers;
        if self.maker == Maker::Llmcompressor {
            // This is `even`, except that FP8 is rounded as if it had one mantissa bit.
            let mantissa_bits = if element.bits() == 8 { 1 } else { element.mantissa_bits() };
            rule = PowerRule { addend: 1 << (22 - mantissa_bits), ..rule };
        }
        rule.choose(maxima, stored);
        let finite = maxima.iter().zip(stored).filter(|&(&maximum, _)| maximum < EXPONENT);
        match (self.maker, chooser.rule, self.source) {
            // A logarithm in f32 misses that a ratio lies just above a power of two.
            (Maker::Torchao, ScaleRule::Rceil, _) => finite.for_each(|(&maximum, code)| {
                let ratio = f32::from_bits(maximum) / element.largest();
                let exponent = (f64::from(ratio).log2() as f32).ceil();
                *code = ((exponent + 127.0) as u8).min(chooser.highest_code);
            }),
            // It reads the exponent from the f16's bits, and replaces a scale of 0 by 1.
            (Maker::Llmcompressor, _, FloatType::F16) => finite.for_each(|(&maximum, code)| {
                let half = f16::from_f32(f32::from_bits(maximum)).to_bits();
                let exponent = (u32::from(half) + (rule.addend >> 13)) >> 10;
                let wanted = exponent as i32 - 15 - rule.largest_exponent;
                *code =
                    if exponent == 0 { 127 } else { ((wanted + 127) as u8).min(rule.highest_code) };
            }),
            _ => {}
        }
    }

    /// What the scales other than E8M0 are rounded from.
    pub(super) fn ratios(self, scaler: &Scaler, maxima: &[u32], out: &mut [f32]) {
        let element = scaler.scheme.element();
        let largest = element.largest() + if element.is_integer() { 0.5 } else { 0.0 };
        let source = Precision::of(self.source);
        let apply = |ratio: f32| match scaler.tensor_scale {
            TensorScale::Multiplier(by) => ratio / by,
            TensorScale::Divisor(by) => ratio * by,
        };
        let scale = |maximum: f32| match (self.maker, scaler.scheme.scale_type()) {
            (Maker::Torchao, _) => apply(maximum / largest).max(FloatFormat::E4M3FN.least_normal()),
            (Maker::ModelOpt, _) => {
                let ratio = match scaler.tensor_scale {
                    TensorScale::Multiplier(by) => maximum / (largest * by),
                    TensorScale::Divisor(_) => apply(maximum / largest),
                };
                if ratio == 0.0 { 1.0 } else { ratio }
            }
            (Maker::Llmcompressor, ScaleType::E4M3FN) => {
                let ratio = apply(source.nearest(maximum / largest));
                if ratio <= FloatFormat::E4M3FN.least_positive() / 2.0 { 0.125 } else { ratio }
            }
            (Maker::Llmcompressor, _) => {
                let ratio = source.nearest(maximum / largest);
                if ratio == 0.0 { source.epsilon() } else { ratio }
            }
        };
        dispatch!(level(), _ => for (&maximum, out) in maxima.iter().zip(out) {
            *out = scale(f32::from_bits(maximum));
        });
    }

    /// torchao multiplies each value by one of these, where the others divide by the scale.
    pub(super) fn torchao_factors(chooser: &Chooser, stored: &[u8], out: &mut [f32]) {
        let Scaler { scheme, tensor_scale } = chooser.scaler;
        let format = scheme.scale_type().format().expect("torchao's scales take one byte");
        decode(format, stored, out);
        let numerator = match tensor_scale {
            TensorScale::Multiplier(by) => 1.0 / by,
            TensorScale::Divisor(by) => by,
        };
        let for_code_zero = if chooser.rule == ScaleRule::Rceil { 1.0 } else { f32::MIN_POSITIVE };
        dispatch!(level(), _ => for scale in out {
            let divisor = if *scale < f32::MIN_POSITIVE { for_code_zero } else { *scale };
            *scale = (numerator / divisor).min(f32::MAX);
        });
    }

    /// What the makers that divide do to the quotients before they round them to elements.
    pub(super) fn adjust_quotients(self, scheme: Scheme, quotients: &mut [f32]) {
        let source = Precision::of(self.source);
        let rounds_to_source = self.maker == Maker::Llmcompressor && !scheme.has_tensor_scale();
        let drops_negative_zero = scheme.element() == FloatFormat::E2M1;
        dispatch!(level(), _ => for quotient in quotients {
            let rounded = if rounds_to_source { source.nearest(*quotient) } else { *quotient };
            // The least subnormal stands for a quotient that underflowed.
            let is_zero = rounded.to_bits() & MAGNITUDE <= 1;
            *quotient = if drops_negative_zero && is_zero { 0.0 } else { rounded };
        });
    }
}
