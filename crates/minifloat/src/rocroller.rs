//! The FP6 and BF6 conversions of AMD's rocRoller, bit for bit, for checking kernels against it.
//!
//! Use [`Encoder`](crate::Encoder) for anything else, because rocRoller departs from correct
//! rounding:
//!
//! | Case | Here, as in rocRoller | Elsewhere in this crate |
//! |---|---|---|
//! | A scaled magnitude below the least subnormal | ±0 | rounds up from above half of it |
//! | Encoding with scale 255 | ±largest, zero included | an error |
//! | Decoding with scale 255 | a signalling or quiet NaN that carries the code's mantissa | a quiet NaN |
//! | Stochastic rounding | adds noise and then rounds to nearest, and drops the carry: FP6 1.0 averages 1.0625, and 1.95 averages 1.41 | unbiased |
//!
//! One departure is not copied. rocRoller reads the 16 bits of a half-precision input as an f32, so
//! that 1.0 gives 0. Here such an input is widened first.
//!
//! ```
//! use tensorbits_minifloat::{F6E2M3Fn, rocroller};
//!
//! assert_eq!(rocroller::float_to_fp6(0.1_f32), rocroller::F6_ZERO_VALUE);
//! assert_eq!(F6E2M3Fn::from_f32(0.1).to_f32(), 0.125);
//! ```

use crate::{F8E8M0Fnu, FloatFormat, Overflow, Rounding};

/// The code of +0 in both formats.
pub const F6_ZERO_VALUE: u8 = 0;
/// The scale that means 1.
pub const UNIT_SCALE: u8 = 127;

const FRACTION: u32 = (1 << 23) - 1;

/// The two 6-bit formats, with rocRoller's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum F6Format {
    /// E3M2.
    Bf6 = 0,
    /// E2M3.
    Fp6 = 1,
}

impl From<F6Format> for FloatFormat {
    #[inline]
    fn from(format: F6Format) -> Self {
        match format {
            F6Format::Bf6 => Self::E3M2,
            F6Format::Fp6 => Self::E2M3,
        }
    }
}

/// Encodes `value` / 2^(`scale` − 127). With `random` bits, rounds in rocRoller's stochastic way.
#[inline]
pub fn cast_to_f6(value: impl Into<f32>, format: F6Format, scale: u8, random: Option<u32>) -> u8 {
    let (value, format) = (value.into(), FloatFormat::from(format));
    let noisy = match random {
        Some(random) if value != 0.0 && value.is_finite() => add_noise(value, format, random),
        _ => value,
    };
    let magnitude = f64::from(noisy.abs()) / F8E8M0Fnu::from_bits(scale).to_f64();
    let flushed = if magnitude < format.least_positive().into() { 0.0 } else { magnitude };
    let signed = if value.is_sign_negative() { -flushed.abs() } else { flushed.abs() };
    format.round(signed, Rounding::NearestEven, 0, Overflow::Saturate)
}

#[inline]
fn add_noise(value: f32, format: FloatFormat, random: u32) -> f32 {
    let sum = (value.to_bits() & FRACTION) + (random >> (9 + format.mantissa_bits()));
    let kept_carry = if value.is_subnormal() { (sum >> 23) << 22 } else { 0 };
    f32::from_bits((value.to_bits() & !FRACTION) | (sum & FRACTION) | kept_carry)
}

/// Decodes the low six bits of `code` and multiplies by 2^(`scale` − 127).
#[inline]
pub fn cast_from_f6(code: u8, format: F6Format, scale: u8) -> f32 {
    let value = FloatFormat::from(format).decode(code);
    match scale {
        u8::MAX => f32::from_bits(value.to_bits() | 0x7F8C_0000),
        _ => value * F8E8M0Fnu::from_bits(scale).to_f32(),
    }
}

/// [`cast_to_f6`] for FP6, unscaled and to nearest.
#[inline]
pub fn float_to_fp6(value: impl Into<f32>) -> u8 {
    cast_to_f6(value, F6Format::Fp6, UNIT_SCALE, None)
}

/// [`cast_from_f6`] for FP6, unscaled.
#[inline]
pub fn fp6_to_float(code: u8) -> f32 {
    cast_from_f6(code, F6Format::Fp6, UNIT_SCALE)
}

/// [`cast_to_f6`] for BF6, unscaled and to nearest.
#[inline]
pub fn float_to_bf6(value: impl Into<f32>) -> u8 {
    cast_to_f6(value, F6Format::Bf6, UNIT_SCALE, None)
}

/// [`cast_from_f6`] for BF6, unscaled.
#[inline]
pub fn bf6_to_float(code: u8) -> f32 {
    cast_from_f6(code, F6Format::Bf6, UNIT_SCALE)
}
