//! From magnitudes to ranks, for each family.
//!
//! A *position* is a rank with [`FRACTION_BITS`] bits of fraction. Every rounding mode is then an
//! addition followed by a shift.

use fearless_simd::prelude::*;

use super::lanes::EXPONENT;
use crate::FloatFormat;
use crate::rounding::FRACTION_BITS;

/// The f32 bits of 2^`exponent`.
const fn power_bits(exponent: i32) -> u32 {
    ((127 + exponent) as u32) << 23
}

/// The magnitudes of a binary format, without a largest.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    least_normal: u32,
    mantissa_bits: u32,
}

impl Grid {
    pub(crate) const F16: Self = Self { least_normal: power_bits(-14), mantissa_bits: 10 };

    /// The grid of a sign-exponent-mantissa format or of MXINT8; others have none.
    #[inline]
    pub fn of(format: FloatFormat) -> Option<Self> {
        use crate::format::Family::{Binary, Integer};
        matches!(format.family, Binary | Integer).then(|| Self::new(format))
    }

    #[inline]
    pub(crate) const fn new(format: FloatFormat) -> Self {
        let least_normal = power_bits(format.least_exponent());
        Self { least_normal, mantissa_bits: format.mantissa_bits() }
    }

    /// The power of two at which the binade starts. Subnormals count as part of the lowest.
    #[inline(always)]
    fn binade<S: Simd>(self, magnitude: S::u32s) -> S::u32s {
        (magnitude & EXPONENT).max(self.least_normal)
    }

    /// The nearest value, ties to even.
    ///
    /// Adding a power of two so large that its last bit is worth one step of the binade makes the
    /// processor round to whole steps.
    #[inline(always)]
    pub fn nearest_value<S: Simd>(self, magnitude: S::f32s) -> S::f32s {
        let anchor = self.binade::<S>(magnitude.to_bits()) + ((23 - self.mantissa_bits) << 23);
        (magnitude + S::f32s::from_bits(anchor)) - S::f32s::from_bits(anchor)
    }

    /// The rank of the nearest value, ties to even, in the low 16 bits of each lane.
    ///
    /// As above, but the anchor's low bits hold the ranks below the binade, to which the addition
    /// adds the steps within it.
    #[inline(always)]
    pub(crate) fn nearest_rank<S: Simd>(self, magnitude: S::u32s) -> S::u32s {
        let dropped_bits = 23 - self.mantissa_bits;
        let binade = self.binade::<S>(magnitude);
        let offset = (dropped_bits << 23) - (self.least_normal >> dropped_bits);
        let anchor = binade + offset + (binade >> dropped_bits);
        (S::f32s::from_bits(magnitude) + S::f32s::from_bits(anchor)).to_bits()
    }

    #[inline(always)]
    pub(crate) fn position<S: Simd>(self, simd: S, magnitude: S::u32s) -> S::u32s {
        let binade = self.binade::<S>(magnitude);
        // Subtracting exponent fields divides one power of two by another.
        let unit = power_bits((self.mantissa_bits + FRACTION_BITS) as i32) + power_bits(0);
        let steps_per_unit = S::f32s::from_bits(S::u32s::splat(simd, unit) - binade);
        let steps = (S::f32s::from_bits(magnitude) * steps_per_unit).to_int::<S::i32s>();
        steps.cast_unsigned() + ((binade - self.least_normal) << (self.mantissa_bits + 1))
    }
}

/// E8M0's rank is the f32's exponent field, except that its least value is an f32 subnormal, from
/// which the bits grow half as fast.
#[inline(always)]
pub(crate) fn power_of_two_position<S: Simd>(magnitude: S::u32s) -> S::u32s {
    let bits = magnitude.max(1 << 22);
    (bits + bits.min(1 << 23) - (1 << 23)) << 1
}

/// Within a binade an f32's bits grow evenly, and so does HiFloat8's rank: by 1, 2, 4 or 8, the
/// more the nearer to 1. So the position is a weighted sum of the bits clamped to nested ranges.
#[inline(always)]
pub(crate) fn tapered_position<S: Simd>(magnitude: S::u32s) -> S::u32s {
    const STARTS: [u32; 4] = [power_bits(-22), power_bits(-15), power_bits(-7), power_bits(-3)];
    const AT_ZERO: u32 =
        STARTS[3].wrapping_mul(4).wrapping_add(2 * STARTS[2] + STARTS[1] + STARTS[0]);
    let inner = magnitude.max(STARTS[3]).min(power_bits(4));
    let middle = magnitude.max(STARTS[2]).min(power_bits(8));
    let outer = magnitude.max(STARTS[1]) + magnitude.max(STARTS[0]);
    let above_least = ((((inner << 1) + middle) << 1) + outer - AT_ZERO) << 1;
    let below_least = S::f32s::from_bits(magnitude.min(STARTS[0]))
        * f32::from_bits(power_bits(22 + FRACTION_BITS as i32));
    above_least + below_least.to_int::<S::i32s>().cast_unsigned()
}
