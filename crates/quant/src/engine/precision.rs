//! What f16, bf16 and f32 can hold, worked out on f32s.

use tensorbits_minifloat::{FloatType, bf16, f16};

use crate::{ScaleType, Scheme};

/// The values of a float type. f64 counts as f32, in which scales are worked out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Precision {
    /// How many of an f32's fraction bits the type lacks.
    dropped: u32,
    least_normal: f32,
    pub(super) least_positive: f32,
    pub(super) largest: f32,
}

impl Precision {
    pub(super) const fn of(float_type: FloatType) -> Self {
        let (dropped, least_normal, largest) = match float_type {
            FloatType::F16 => (13, f16::MIN_POSITIVE.to_f32_const(), f16::MAX.to_f32_const()),
            FloatType::Bf16 => (16, f32::MIN_POSITIVE, bf16::MAX.to_f32_const()),
            FloatType::F32 | FloatType::F64 => (0, f32::MIN_POSITIVE, f32::MAX),
        };
        let least_positive = match float_type {
            FloatType::F16 => f16::from_bits(1).to_f32_const(),
            _ => f32::from_bits(1 << dropped),
        };
        Self { dropped, least_normal, least_positive, largest }
    }

    /// The step from 1 to the next value.
    pub(super) fn epsilon(self) -> f32 {
        f32::EPSILON * (1 << self.dropped) as f32
    }

    /// The nearest value, with ties to even, as if the type went on past its largest.
    #[inline(always)]
    pub(super) fn nearest(self, value: f32) -> f32 {
        let bits = value.abs().to_bits();
        let low = (1 << self.dropped) - 1;
        let is_odd = (bits >> self.dropped) & 1 & low;
        let normal = f32::from_bits((bits + (low >> 1) + is_odd) & !low);
        // The anchor's last bit is worth one step between subnormals.
        let anchor = self.least_normal * (1 << self.dropped) as f32;
        let subnormal = (value.abs() + anchor) - anchor;
        (if value.abs() < self.least_normal { subnormal } else { normal }).copysign(value)
    }
}

/// Keeps decoded values finite in a float type, by capping the scales. No choice of elements can
/// then overflow, whatever the rounding mode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ceiling {
    /// Just under the type's largest value, which leaves room for the rounding of a division.
    pub(super) largest: f32,
    /// The bits of an f32 that both the type and the scales have. A loader may round a scale to the
    /// type before it multiplies, and that never passes a cap which has only these bits.
    kept: u32,
}

impl Ceiling {
    pub(crate) fn new(scheme: Scheme, finite_in: Option<FloatType>) -> Self {
        let decoded = finite_in.map(Precision::of);
        let stored = match scheme.scale_type() {
            ScaleType::Float(float_type) => Precision::of(float_type).dropped,
            _ => 0,
        };
        Self {
            largest: decoded.map_or(f32::INFINITY, |of| of.largest * (1.0 - 2.0 * f32::EPSILON)),
            kept: u32::MAX << decoded.map_or(0, |of| of.dropped).max(stored),
        }
    }

    /// The largest scale that `steps` times itself can be added to `base`.
    #[inline(always)]
    pub(crate) fn cap(self, base: f32, steps: f32) -> f32 {
        let room = (self.largest - base).min(self.largest.max(f32::MAX / 2.0));
        f32::from_bits((room / steps).clamp(0.0, f32::MAX).to_bits() & self.kept)
    }
}
