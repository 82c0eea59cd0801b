//! The values that an element or a scale can take, and rounding to the nearest.

use fearless_simd::prelude::*;
use tensorbits_quant::{FloatFormat, FloatType, ScaleType};
use tensorbits_simd::four;
use tensorbits_simd::lanes::EXPONENT;

use crate::wide::Wide;

#[derive(Clone, Debug)]
pub(crate) struct Grid {
    pub(crate) lowest: f32,
    pub(crate) largest: f32,
    spacing: Spacing,
}

#[derive(Clone, Debug)]
enum Spacing {
    /// Even steps below `least_normal`, which double at each power of two from there on.
    Binary { least_normal: f32, mantissa_bits: u32 },
    /// Any values, in ascending order.
    Listed(Vec<f32>),
}

impl Grid {
    /// Integers of at most 8 bits.
    pub(crate) fn integers(lowest: f32, largest: f32) -> Self {
        Self { lowest, largest, spacing: Spacing::Binary { least_normal: 256.0, mantissa_bits: 8 } }
    }

    pub(crate) fn listed(mut values: Vec<f32>) -> Self {
        values.sort_by(f32::total_cmp);
        let lowest = values[0];
        Self { lowest, largest: values[values.len() - 1], spacing: Spacing::Listed(values) }
    }

    pub(crate) fn of_format(format: FloatFormat) -> Self {
        if format == FloatFormat::HIFLOAT8 {
            let values = (0..=u8::MAX).map(|code| format.decode(code));
            return Self::listed(values.filter(|value| value.is_finite()).collect());
        }
        let least_normal = format.least_normal().max(f32::MIN_POSITIVE);
        let spacing = Spacing::Binary { least_normal, mantissa_bits: format.mantissa_bits() };
        Self { lowest: format.lowest(), largest: format.largest(), spacing }
    }

    /// The values of a scale's type, of both signs if `signed`, and else those above zero.
    pub(crate) fn of_scales(scale_type: ScaleType, signed: bool) -> Self {
        let (least_normal, mantissa_bits, largest) = match (scale_type.format(), scale_type) {
            (Some(format), _) => {
                return Self { lowest: format.least_positive(), ..Self::of_format(format) };
            }
            (_, ScaleType::Float(FloatType::F16)) => (1.0 / 16384.0, 10, 65504.0),
            (_, ScaleType::Float(FloatType::Bf16)) => (f32::MIN_POSITIVE, 7, f32::MAX),
            // The rounding has no room for f32's last two bits, and the candidates have no need.
            _ => (f32::MIN_POSITIVE, 21, f32::MAX),
        };
        let lowest = if signed { -largest } else { least_normal / (1 << mantissa_bits) as f32 };
        Self { lowest, largest, spacing: Spacing::Binary { least_normal, mantissa_bits } }
    }

    #[inline(always)]
    pub(crate) fn nearest<S: Simd>(&self, simd: S, values: Wide<S>) -> Wide<S> {
        match &self.spacing {
            &Spacing::Binary { least_normal, mantissa_bits } => {
                let values = values.max(Wide::splat(simd, self.lowest));
                let values = values.min(Wide::splat(simd, self.largest));
                let power = Wide(four!(k => S::f32s::from_bits(values.0[k].to_bits() & EXPONENT)));
                // The last bit of this number is one step, so adding it rounds a value of any sign.
                let shift =
                    power.max(Wide::splat(simd, least_normal)) * (3 << (22 - mantissa_bits)) as f32;
                values + shift - shift
            }
            Spacing::Listed(list) => {
                let mut nearest = Wide::splat(simd, self.lowest);
                for pair in list.windows(2) {
                    let middle = Wide::splat(simd, (pair[0] + pair[1]) / 2.0);
                    nearest = values.if_less(middle, nearest, Wide::splat(simd, pair[1]));
                }
                nearest
            }
        }
    }
}
