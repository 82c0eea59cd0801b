//! From magnitudes to ranks, for each family.
//!
//! A *position* is a rank with [`FRACTION_BITS`] bits of fraction. Every rounding mode is then an
//! addition followed by a shift.

use fearless_simd::prelude::*;

use super::lanes::{EXPONENT, four};
use crate::FloatFormat;
use crate::rounding::FRACTION_BITS;

/// The f32 bits of 2^`exponent`.
const fn power_bits(exponent: i32) -> u32 {
    ((127 + exponent) as u32) << 23
}

/// The magnitudes of a binary format, without a largest.
///
/// The processor can round to them. A magnitude plus an *anchor*, a multiple of its binade so large
/// that its last bit is worth one step, is the anchor plus a whole number of steps. The multiple is
/// exact, so it does not matter whether the multiply-add is fused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Grid {
    least_normal: u32,
    mantissa_bits: u32,
    /// The anchor of the binade of 1.
    anchor: f32,
}

impl Grid {
    pub(crate) const F16: Self = Self::with(-14, 10);

    /// The grid of a format that is known to have one.
    #[inline]
    pub(crate) const fn new(format: FloatFormat) -> Self {
        Self::with(format.least_exponent(), format.mantissa_bits())
    }

    #[inline]
    const fn with(least_exponent: i32, mantissa_bits: u32) -> Self {
        let (least_normal, anchor) =
            (power_bits(least_exponent), power_bits(23 - mantissa_bits as i32));
        // The anchor's low bits cancel what the lowest binade's exponent adds to the rank.
        let lowest = (least_normal + anchor - power_bits(0)) >> (23 - mantissa_bits);
        let anchor = f32::from_bits(anchor + (lowest.wrapping_neg() & 0xFFFF));
        Self { least_normal, mantissa_bits, anchor }
    }

    /// The power of two at which the binade starts. Subnormals count as part of the lowest.
    #[inline(always)]
    fn binade<S: Simd>(self, magnitude: S::u32s) -> S::u32s {
        (magnitude & EXPONENT).max(self.least_normal)
    }

    /// The bits of magnitude plus anchor. The low half counts the steps within the binade, and the
    /// exponent the binades. Ties go to even steps, which needs a mantissa bit to mean even rank.
    #[inline(always)]
    fn anchored<S: Simd>(self, magnitude: S::u32s) -> S::u32s {
        let binade = S::f32s::from_bits(self.binade::<S>(magnitude));
        binade.mul_add(self.anchor, S::f32s::from_bits(magnitude)).to_bits()
    }

    /// The rank of the nearest value, in the low 16 bits of each lane.
    #[inline(always)]
    pub(crate) fn nearest_wide_rank<S: Simd>(self, magnitude: S::u32s) -> S::u32s {
        let sum = self.anchored::<S>(magnitude);
        sum + ((sum & EXPONENT) >> (23 - self.mantissa_bits))
    }

    /// The same times 256. With up to 7 mantissa bits, one dot product weighs and adds the halves.
    #[inline(always)]
    pub(crate) fn nearest_rank<S: Simd>(self, simd: S, magnitude: S::u32s) -> S::u32s {
        let weights = S::u32s::splat(simd, (2 << self.mantissa_bits << 16) | 256);
        let halves: S::i16s = self.anchored::<S>(magnitude).bitcast();
        halves.pairwise_dot_product(weights.bitcast::<S::i16s>()).bitcast()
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

/// How far HiFloat8's position lies above that of its least value.
///
/// Within a binade an f32's bits grow evenly, and so does the rank: by 1, 2, 4 or 8, the more the
/// nearer to 1. So this is a weighted sum of the bits clamped to nested ranges. It works on the
/// top halves of the bits too; `power` gives a power of two in the same form.
#[inline(always)]
fn above_least<S: Simd, V: SimdInt<S>>(
    simd: S,
    magnitude: V,
    power: impl Fn(i32) -> V::Element,
) -> V {
    let starts = [power(-22), power(-15), power(-7), power(-3)];
    let starts = four!(k => V::splat(simd, starts[k]));
    let inner = magnitude.max(starts[3]).min(power(4));
    let middle = magnitude.max(starts[2]).min(power(8));
    let outer = magnitude.max(starts[1]) + magnitude.max(starts[0]);
    let at_zero = (((starts[3] << 1_u32) + starts[2]) << 1_u32) + starts[1] + starts[0];
    ((((inner << 1_u32) + middle) << 1_u32) + outer - at_zero) << 1_u32
}

#[inline(always)]
pub(crate) fn tapered_position<S: Simd>(simd: S, magnitude: S::u32s) -> S::u32s {
    let below_least = S::f32s::from_bits(magnitude.min(power_bits(-22)))
        * f32::from_bits(power_bits(22 + FRACTION_BITS as i32));
    above_least(simd, magnitude, power_bits) + below_least.to_int::<S::i32s>().cast_unsigned()
}

/// The nearest ranks, ties away, in the top bytes of the lanes. Those ties need only the top halves
/// of the bits, so two vectors share one.
#[inline(always)]
pub(crate) fn tapered_ranks_away<S: Simd>(simd: S, [first, second]: [S::u32s; 2]) -> [S::u32s; 2] {
    let halves: S::u16s = ((first >> 16) | (second & 0xFFFF_0000)).bitcast();

    let power = |exponent| (power_bits(exponent) >> 16) as u16;
    let sum = above_least(simd, halves, power) + 0x180;
    let ranks = halves.simd_lt(power(-23)).select(S::u16s::splat(simd, 0), sum);
    [ranks.bitcast::<S::u32s>() << 16, ranks.bitcast()]
}
