//! The values that a block can take under a scale, for 16 blocks at a time.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use tensorbits_simd::lanes::{EXPONENT, look_up};

use crate::engine::extras::INTEGER_ANCHOR;
use crate::engine::{LANES, Scaler};
use crate::{Codebook, Offset, ScaleType, Scheme};

/// A number for each of 16 blocks.
pub(crate) type Lanes = [f32; LANES];

/// What 16 blocks would store.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(crate) struct Choice {
    /// A float scale, the code of a scale of one byte, or a sub-block's integer.
    pub(crate) scale: Lanes,
    /// A zero point, a minimum, or a sub-block's integer for its minimum.
    pub(crate) offset: Lanes,
}

/// What the integers of sub-blocks multiply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Units {
    pub(crate) scale: Lanes,
    pub(crate) minimum: Lanes,
}

impl Units {
    /// For schemes without sub-blocks.
    pub(crate) const ONE: Self = Self { scale: [1.0; LANES], minimum: [1.0; LANES] };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spacing {
    Float,
    Even,
    Codebook,
}

/// The values of a scheme's elements before they are scaled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Levels {
    pub(crate) spacing: Spacing,
    pub(crate) lowest: f32,
    pub(crate) largest: f32,
    least_normal: f32,
    /// A float's binade times this is a number whose last bit is worth one step in that binade.
    anchor: f32,
}

impl Levels {
    pub(crate) fn of(scheme: Scheme) -> Self {
        let element = scheme.element();
        let largest = element.largest();
        let (spacing, lowest, largest) = match scheme.extras().codebook {
            Some(codebook) => (Spacing::Codebook, codebook.values()[0], codebook.values()[15]),
            None if scheme.extras().narrow_range => (Spacing::Even, -largest, largest),
            None if element.is_integer() => (Spacing::Even, -largest - 1.0, largest),
            None => (Spacing::Float, -largest, largest),
        };
        let anchor = (1 << (23 - element.mantissa_bits())) as f32;
        Self { spacing, lowest, largest, least_normal: element.least_normal(), anchor }
    }
}

/// The values `base + level × scale`, for each level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid<S: Simd> {
    pub(crate) levels: Levels,
    pub(crate) scale: f32x16<S>,
    reciprocal: f32x16<S>,
    pub(crate) base: f32x16<S>,
    /// The bits of the lowest and the largest level plus [`INTEGER_ANCHOR`].
    anchored_ends: [i32x16<S>; 2],
}

impl<S: Simd> Grid<S> {
    /// The elements less `zero` are the levels.
    #[inline(always)]
    pub(crate) fn new(levels: Levels, scale: f32x16<S>, base: f32x16<S>, zero: f32x16<S>) -> Self {
        let lowest = (-zero + (levels.lowest + INTEGER_ANCHOR)).bitcast();
        let largest = (-zero + (levels.largest + INTEGER_ANCHOR)).bitcast();
        Self {
            levels,
            scale,
            reciprocal: reciprocal(scale),
            base,
            anchored_ends: [lowest, largest],
        }
    }

    /// The grid that `choice` decodes to, times `factor`.
    #[inline(always)]
    pub(crate) fn stored(
        levels: Levels,
        scaler: &Scaler,
        (choice, units): (&Choice, &Units),
        factor: f32x16<S>,
    ) -> Self {
        let simd = factor.simd;
        let number = f32x16::load_array(simd, choice.scale);
        let code = (number + INTEGER_ANCHOR).to_bits() & 0xFF;
        let scale = match scaler.scheme.scale_type() {
            ScaleType::E8M0 => f32x16::from_bits((code << 23).max(1 << 22)),
            ScaleType::E4M3FN => {
                let normal = f32x16::from_bits((code << 20) + ((127 - 7) << 23));
                let mut scale = number.simd_lt(8.0).select(number * (1.0 / 512.0), normal);
                scaler.apply_tensor_scale(scale.as_mut_slice());
                scale
            }
            ScaleType::Float(_) => number * f32x16::load_array(simd, units.scale),
        };
        let offset = f32x16::load_array(simd, choice.offset);
        let none = f32x16::splat(simd, 0.0);
        let (base, zero) = match scaler.scheme.extras().offset {
            None => (none, none),
            Some(Offset::ZeroPoint) => (none, offset),
            Some(Offset::Minimum) => {
                (offset * f32x16::load_array(simd, units.minimum), none + levels.lowest)
            }
        };
        Self::new(levels, scale * factor, base * factor, zero)
    }

    /// The level nearest to `base + distance`. With float spacing the distance must not be
    /// negative. `spacing` is the grid's own, passed so that a loop can have it as a constant.
    ///
    /// The reciprocal can move a tie to the other neighbour, which is as far away.
    #[inline(always)]
    pub(crate) fn nearest_level(&self, spacing: Spacing, distance: f32x16<S>) -> f32x16<S> {
        let simd = distance.simd;
        let scaled = distance * self.reciprocal;
        match spacing {
            Spacing::Float => {
                let Levels { largest, least_normal, anchor, .. } = self.levels;
                let limited = scaled.to_bits().min(largest.to_bits());
                let binade = f32x16::from_bits((limited & EXPONENT).max(least_normal.to_bits()));
                // The products are exact, so it does not matter whether they are fused.
                binade.mul_add(-anchor, binade.mul_add(anchor, f32x16::from_bits(limited)))
            }
            Spacing::Even => {
                // Anchored numbers order as their bits do, and integer steps spare the float units.
                let anchored = distance.mul_add_precise(self.reciprocal, INTEGER_ANCHOR).to_bits();
                let [lowest, largest] = self.anchored_ends;
                f32x16::from_bits(anchored.cast_signed().max(lowest).min(largest).cast_unsigned())
                    - INTEGER_ANCHOR
            }
            Spacing::Codebook => {
                look_up(simd, Codebook::Iq4Nl.values(), codebook_index(simd, scaled).to_bits())
            }
        }
    }
}

/// 0 for a number that has no finite reciprocal.
#[inline(always)]
pub(crate) fn reciprocal<S: Simd>(number: f32x16<S>) -> f32x16<S> {
    let zero = f32x16::splat(number.simd, 0.0);
    number.abs().simd_ge(f32::MIN_POSITIVE).select((zero + 1.0) / number, zero)
}

/// [`INTEGER_ANCHOR`] plus the index of the codebook's nearest value; on a tie, the lower.
///
/// Cut into stretches of 14.2 from −112 on, the number line has the midpoint between entries k and
/// k + 1 in stretch k. So a division finds two entries, and one comparison decides between them.
/// No midpoint is near the edge of a stretch, so the rounding of that division does not matter.
#[inline(always)]
pub(crate) fn codebook_index<S: Simd>(simd: S, scaled: f32x16<S>) -> f32x16<S> {
    const MIDPOINTS: Lanes = {
        let values = Codebook::Iq4Nl.values();
        let mut midpoints = [f32::INFINITY; LANES];
        let mut index = 0;
        while index < 15 {
            midpoints[index] = (values[index] + values[index + 1]) / 2.0;
            let stretch = (midpoints[index] + 112.0) / 14.2 - index as f32;
            assert!((index == 0 || stretch > 0.01) && (index == 14 || stretch < 0.99));
            index += 1;
        }
        midpoints
    };
    let stretch =
        scaled.mul_add(1.0 / 14.2, 112.0 / 14.2 - 0.5).max(0.0).min(14.0) + INTEGER_ANCHOR;
    scaled.simd_gt(look_up(simd, &MIDPOINTS, stretch.to_bits())).select(stretch + 1.0, stretch)
}
