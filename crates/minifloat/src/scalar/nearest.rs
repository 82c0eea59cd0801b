//! The short way to the default rounding of a binary format: one table entry and one addition.
//!
//! An *anchor* is a power of two so large that its last bit is worth one step of a binade, with the
//! code at which that binade's steps start in its lowest byte. Adding a value of the binade makes
//! the processor round it to whole steps and count them there.

use super::{Minifloat, StaticFormat};
use crate::format::{Family, power_of_two};

impl<F: StaticFormat> Minifloat<F> {
    /// Without a mantissa, an even number of steps need not be an even code.
    pub(super) const HAS_ANCHORS: bool =
        matches!(F::FORMAT.family, Family::Binary) && F::FORMAT.mantissa_bits() > 0;

    /// By the sign and exponent of an f32.
    const ANCHORS: &[f64; 512] = &{
        let (format, mut anchors, mut index) = (F::FORMAT, [0.0; 512], 0);
        while index < 256 {
            let binades = index as i32 - 127 - format.least_exponent();
            let binades = if binades < 0 { 0 } else { binades };
            let step = format.least_exponent() + binades - format.mantissa_bits() as i32;
            let bits =
                power_of_two(step + 52).to_bits() + ((binades as u64) << format.mantissa_bits());
            anchors[index] = f64::from_bits(bits);
            anchors[index + 256] = -f64::from_bits(bits + format.sign_bit() as u64);
            index += 1;
        }
        anchors
    };

    /// `value` must not be NaN.
    #[inline(always)]
    pub(super) const fn by_anchor(value: f64) -> u8 {
        let largest = F::FORMAT.largest() as f64;
        let value = if value < largest { value } else { largest };
        let value = if value > -largest { value } else { -largest };
        // The f32 only reaches the next binade if the value rounds to its start anyway.
        let anchor = Self::ANCHORS[((value as f32).to_bits() >> 23) as usize];
        let code = (value + anchor).to_bits() as u8;
        let is_negative_zero = code == F::FORMAT.sign_bit();
        if is_negative_zero && !F::FORMAT.has_negative_zero() { 0 } else { code }
    }
}
