//! Ranks: a format's magnitudes, numbered in ascending order from 0.
//!
//! Rounding works on ranks, so that stepping away from zero is always adding 1. In a binary format
//! a rank is simply the code without its sign. One past the largest rank stands for overflow.

use super::{Family, FloatFormat, Specials};

/// HiFloat8's stretches of equal precision: first exponent, its rank, and mantissa bits.
const TAPER: [(i32, u32, u32); 6] =
    [(-22, 1, 0), (-15, 8, 1), (-7, 24, 2), (-3, 40, 3), (4, 96, 2), (8, 112, 1)];

/// HiFloat8's code of each rank. Its codes are not in order of value.
pub(crate) const TAPERED_CODES: [u8; 128] = {
    let mut codes = [0; 128];
    let mut code = 0;
    while code < 128 {
        codes[tapered_rank(code) as usize] = code;
        code += 1;
    }
    codes
};

/// Reads a prefix that gives the exponent's width, then its sign, its bits below the leading 1,
/// and the mantissa.
const fn tapered_rank(code: u8) -> u32 {
    let (width, mantissa_bits) = match code {
        0x00..=0x07 => return code as u32,
        0x08..=0x0F => return FloatFormat::HIFLOAT8.binade(0).0 + code as u32,
        0x10..=0x1F => (1, 3),
        0x20..=0x3F => (2, 3),
        0x40..=0x5F => (3, 2),
        _ => (4, 1),
    };
    let (field, leading) = ((code >> mantissa_bits) as i32, 1 << (width - 1));
    let size = leading + field % leading;
    let exponent = if field & leading == 0 { size } else { -size };
    let steps = (1 << mantissa_bits) + code as u32 % (1 << mantissa_bits);
    FloatFormat::HIFLOAT8.binade(exponent).0 + steps
}

#[inline]
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[inline]
pub(super) const fn exponent_of(magnitude: f64) -> i32 {
    (magnitude.to_bits() >> 52) as i32 - 1023
}

impl FloatFormat {
    /// The exponent at and below which the step between values stops shrinking.
    #[inline]
    pub(crate) const fn least_exponent(self) -> i32 {
        match self.family {
            Family::Binary | Family::Integer => 1 - self.bias(),
            Family::PowerOfTwo => -self.bias(),
            Family::Tapered => TAPER[0].0,
        }
    }

    /// The values from 2^`exponent` to twice that are `steps` × 2^(`exponent` − m) and have the
    /// ranks `base` + `steps`, wrapping. Returns `base` and m.
    #[inline]
    const fn binade(self, exponent: i32) -> (u32, u32) {
        let (first, rank, mantissa_bits) = match self.family {
            Family::Binary | Family::Integer => {
                (self.least_exponent(), 1 << self.mantissa_bits(), self.mantissa_bits())
            }
            Family::PowerOfTwo => (self.least_exponent(), 0, 0),
            Family::Tapered => {
                let mut stretch = TAPER.len() - 1;
                while TAPER[stretch].0 > exponent {
                    stretch -= 1;
                }
                TAPER[stretch]
            }
        };
        (rank.wrapping_add(((exponent - first - 1) << mantissa_bits) as u32), mantissa_bits)
    }

    /// The rank at or below `magnitude`, and how far it is from there to the next, from 0 to 1.
    /// `magnitude` must lie between those of rank 0 and of overflow.
    #[inline]
    pub(crate) const fn locate(self, magnitude: f64) -> (u32, f64) {
        let (own, least) = (exponent_of(magnitude), self.least_exponent());
        let exponent = if own > least { own } else { least };
        let (base, mantissa_bits) = self.binade(exponent);
        // There are fewer than 2^7 steps, so adding 2^52 rounds them to a whole number.
        let steps = magnitude * power_of_two(mantissa_bits as i32 - exponent);
        let nearest = steps + power_of_two(52);
        let excess = steps - (nearest - power_of_two(52));
        let below = (excess < 0.0) as u32;
        (base.wrapping_add(nearest.to_bits() as u32 - below), excess + below as f64)
    }

    /// The magnitude of `rank`, as if the format went on past its largest.
    #[inline]
    pub(crate) const fn magnitude(self, rank: u32) -> f64 {
        let exponent = match self.family {
            Family::PowerOfTwo => self.least_exponent() + rank as i32,
            Family::Binary | Family::Integer => {
                self.least_exponent() + (rank >> self.mantissa_bits()).saturating_sub(1) as i32
            }
            Family::Tapered => {
                let mut stretch = TAPER.len() - 1;
                while stretch > 0 && TAPER[stretch].1 > rank {
                    stretch -= 1;
                }
                let (first, first_rank, mantissa_bits) = TAPER[stretch];
                first + (rank.saturating_sub(first_rank) >> mantissa_bits) as i32
            }
        };
        let (base, mantissa_bits) = self.binade(exponent);
        rank.wrapping_sub(base) as f64 * power_of_two(exponent - mantissa_bits as i32)
    }

    #[inline]
    pub(crate) const fn largest_rank(self) -> u32 {
        let top = (self.code_mask() & !self.sign_bit()) as u32;
        match self.specials {
            Specials::Ieee => top - (1 << self.mantissa_bits()),
            Specials::NanAtTop => top - 1,
            Specials::None | Specials::NanForNegativeZero => top - self.has_infinity() as u32,
        }
    }

    /// How many ranks past the largest a value of this sign may take: an integer's lowest has one.
    #[inline]
    pub(crate) const fn extra_ranks(self, negative: bool) -> u32 {
        (negative && self.is_integer()) as u32
    }

    /// What NaN encodes to: the quiet NaN, the bare sign bit, or else the largest value.
    #[inline]
    pub(crate) const fn nan_rank(self) -> u32 {
        match self.specials {
            Specials::None => self.largest_rank(),
            Specials::Ieee => self.largest_rank() + 1 + (1 << (self.mantissa_bits() - 1)),
            Specials::NanAtTop => self.largest_rank() + 1,
            Specials::NanForNegativeZero => self.sign_bit() as u32,
        }
    }

    #[inline]
    pub(super) const fn rank_of(self, code: u8) -> u32 {
        match self.family {
            Family::Binary | Family::PowerOfTwo => (code & !self.sign_bit()) as u32,
            Family::Integer => {
                let unused = 8 - self.bits();
                ((code << unused).cast_signed() >> unused).unsigned_abs() as u32
            }
            Family::Tapered => tapered_rank(code & 0x7F),
        }
    }

    #[inline]
    pub(crate) const fn code_of(self, rank: u32, negative: bool) -> u8 {
        let code = match self.family {
            Family::Integer if negative => return (rank as u8).wrapping_neg() & self.code_mask(),
            Family::Tapered if rank < 128 => TAPERED_CODES[rank as usize],
            _ => rank as u8,
        };
        let signed = negative & ((rank != 0) | self.has_negative_zero());
        code | (self.sign_bit() * signed as u8)
    }
}
