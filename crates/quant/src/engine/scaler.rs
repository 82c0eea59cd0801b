//! From blocks' maxima to stored scales, and from those to the f32s that multiply the elements.

use std::ops::RangeInclusive;

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use tensorbits_minifloat::scaled::{DecodeKernel, EncodeInput, EncodeKernel, stage};
use tensorbits_minifloat::{
    F8E4M3Fn, FloatFormat, FloatType, Floats, FloatsMut, Overflow, Rounding, bf16, convert, f16,
};
use tensorbits_simd::{lanes::EXPONENT, level};

use crate::{ScaleRule, ScaleType, Scheme, TensorScale};

const FRACTION: u32 = (1 << 23) - 1;
const WHOLE: &str = "the geometry counts whole scales";
const E4M3: EncodeKernel =
    EncodeKernel::new(FloatFormat::E4M3FN, Rounding::NearestEven, Overflow::Saturate, 8);

/// A scheme's scales, under its tensor scale.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scaler {
    pub(super) element: FloatFormat,
    pub(super) scale_type: ScaleType,
    tensor_scale: TensorScale,
}

impl Scaler {
    pub(crate) fn new(scheme: Scheme, tensor_scale: Option<TensorScale>) -> Self {
        let tensor_scale = match tensor_scale {
            Some(scale) if scale.value().is_nan() => TensorScale::Multiplier(f32::NAN),
            other => other.unwrap_or(TensorScale::Multiplier(1.0)),
        };
        Self { element: scheme.element(), scale_type: scheme.scale_type(), tensor_scale }
    }

    /// Stores the scales that `rule` gives; for `search`, those that it starts from. `wanted` is
    /// scratch space for as many.
    pub(super) fn choose(
        &self,
        rule: ScaleRule,
        maxima: &[u32],
        wanted: &mut [f32],
        stored: &mut [u8],
    ) {
        match self.scale_type {
            ScaleType::E8M0 => {
                let rule = PowerRule::new(rule, self.element);
                dispatch!(level(), _ => for (&maximum, stored) in maxima.iter().zip(stored) {
                    *stored = rule.code(maximum) as u8;
                });
            }
            ScaleType::E4M3 => {
                dispatch!(level(), _ => self.ideal_e4m3(maxima, wanted));
                E4M3.run(EncodeInput::plain(cast_slice(wanted), (&*wanted).into()), stored);
            }
            ScaleType::Float(float_type) => {
                let limits = match float_type {
                    FloatType::F16 => f16::from_bits(1).to_f32_const()..=f16::MAX.to_f32_const(),
                    FloatType::Bf16 => bf16::from_bits(1).to_f32()..=bf16::MAX.to_f32(),
                    FloatType::F32 | FloatType::F64 => f32::from_bits(1)..=f32::MAX,
                };
                let largest = self.element.largest();
                dispatch!(level(), _ => ratios(maxima, largest, 1.0, limits, wanted));
                convert(&*wanted, FloatsMut::from_bytes(float_type, stored).expect(WHOLE))
                    .expect(WHOLE);
            }
        }
    }

    /// The f32 that each stored scale multiplies its elements by. A NaN loses its payload, as the
    /// decoder requires.
    pub(super) fn multipliers(&self, stored: &[u8], out: &mut [f32]) {
        match self.scale_type {
            ScaleType::E8M0 => decode(FloatFormat::E8M0, stored, out),
            ScaleType::E4M3 => {
                decode(FloatFormat::E4M3FN, stored, out);
                dispatch!(level(), _ => self.apply_tensor_scale(out));
            }
            ScaleType::Float(float_type) => {
                stage(Floats::from_bytes(float_type, stored).expect(WHOLE), out);
                out.iter_mut()
                    .for_each(|scale| *scale = if scale.is_nan() { f32::NAN } else { *scale });
            }
        }
    }

    /// What the E4M3 scales are rounded from.
    #[inline(always)]
    fn ideal_e4m3(&self, maxima: &[u32], out: &mut [f32]) {
        let limits = const { F8E4M3Fn::MIN_POSITIVE_SUBNORMAL.to_f32()..=F8E4M3Fn::MAX.to_f32() };
        let largest = self.element.largest();
        match self.tensor_scale {
            TensorScale::Multiplier(by) => ratios(maxima, largest * by, 1.0, limits, out),
            TensorScale::Divisor(by) => ratios(maxima, largest, by, limits, out),
        }
    }

    #[inline(always)]
    fn apply_tensor_scale(&self, scales: &mut [f32]) {
        match self.tensor_scale {
            TensorScale::Multiplier(by) => {
                for scale in scales {
                    *scale *= by
                }
            }
            TensorScale::Divisor(by) => {
                for scale in scales {
                    *scale /= by
                }
            }
        }
    }
}

/// Each MX rule adds something to the maximum's fraction and reads the exponent.
#[derive(Clone, Copy)]
pub(super) struct PowerRule {
    addend: u32,
    largest_exponent: i32,
}

impl PowerRule {
    pub(super) fn new(rule: ScaleRule, element: FloatFormat) -> Self {
        let addend = match rule {
            ScaleRule::Ceil => FRACTION,
            ScaleRule::Rceil => FRACTION - (element.largest().to_bits() & FRACTION),
            ScaleRule::Even => 1 << (22 - element.mantissa_bits()),
            ScaleRule::Floor | ScaleRule::Search | ScaleRule::Max => 0,
        };
        Self { addend, largest_exponent: element.largest_exponent() }
    }

    /// The E8M0 code for a block with this maximum, as wide as the lanes around it.
    #[inline(always)]
    pub(super) fn code(self, maximum: u32) -> u32 {
        // The top subnormals are spaced as the binade of 2^−127 would be at half the rate.
        let bits = maximum.min((maximum << 1).saturating_sub(1 << 23));
        let code = (((bits + self.addend) >> 23) as i32 - self.largest_exponent).clamp(0, 254);
        if maximum >= EXPONENT {
            255
        } else if maximum == 0 {
            0
        } else {
            code as u32
        }
    }
}

#[inline]
fn decode(format: FloatFormat, stored: &[u8], out: &mut [f32]) {
    DecodeKernel::with(format, 8, |kernel| kernel.run(stored, None, out.into()));
}

/// `maximum / divisor × factor` within `limits`, and 1 for a block of zeros.
#[inline(always)]
fn ratios(maxima: &[u32], divisor: f32, factor: f32, limits: RangeInclusive<f32>, out: &mut [f32]) {
    let (least, most) = limits.into_inner();
    for (&maximum, out) in maxima.iter().zip(out) {
        let ratio = (f32::from_bits(maximum) / divisor * factor).max(least).min(most);
        *out = if maximum == 0 { 1.0 } else { ratio };
    }
}

/// The reciprocal of an E8M0 scale, which is exact. That of NaN is some positive number.
#[inline(always)]
pub(super) fn reciprocal(code: u32) -> f32 {
    f32::from_bits((254_u32.saturating_sub(code) << 23).max(1 << 22))
}

pub(super) fn reciprocals(stored: &[u8], out: &mut [f32]) {
    dispatch!(level(), _ => for (&code, out) in stored.iter().zip(out) {
        *out = reciprocal(code.into());
    });
}
