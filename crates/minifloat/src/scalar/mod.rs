//! One value of a format that is known at compile time.

mod nearest;
#[cfg(feature = "num-traits")]
mod num;
mod ops;
#[cfg(feature = "serde")]
mod serialise;
mod text;
pub(crate) mod types;

use core::cmp::Ordering;
use core::marker::PhantomData;
use core::num::FpCategory;

use half::{bf16, f16};

use crate::{FloatFormat, MinifloatError, Overflow, Rounding};

/// A type that names a format, so that [`Minifloat`] can hold its values.
///
/// ```
/// use tensorbits_minifloat::{FloatFormat, Minifloat, Specials, StaticFormat};
///
/// enum E2M2 {}
///
/// impl StaticFormat for E2M2 {
///     const FORMAT: FloatFormat = match FloatFormat::new("float5_e2m2", 2, 2, 1, Specials::None) {
///         Ok(format) => format,
///         Err(_) => panic!("not a format"),
///     };
/// }
///
/// assert_eq!(Minifloat::<E2M2>::from_f32(100.0).to_f32(), 7.0);
/// ```
pub trait StaticFormat: 'static {
    /// The format.
    const FORMAT: FloatFormat;
}

/// One value of the format `F`, in the low bits of a byte.
///
/// Conversions and arithmetic round once, in the format's standard mode, and saturate. Comparison
/// is by value, as for `f32`. Any byte is a valid `Minifloat`: bits above the width are ignored.
///
/// ```
/// use tensorbits_minifloat::F6E2M3Fn;
///
/// const THIRD: F6E2M3Fn = F6E2M3Fn::from_f32(0.333);
/// assert_eq!((THIRD.to_bits(), THIRD.to_f32()), (3, 0.375));
/// assert_eq!(THIRD + F6E2M3Fn::MAX, F6E2M3Fn::MAX);
/// ```
#[repr(transparent)]
pub struct Minifloat<F>(u8, PhantomData<fn() -> F>);

impl<F> Clone for Minifloat<F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F> Copy for Minifloat<F> {}

#[allow(unsafe_code, reason = "bytemuck's derive would ask `F` to be plain data too")]
// SAFETY: the type is a transparent `u8`, and every method accepts any byte, 0 included.
unsafe impl<F> bytemuck::Zeroable for Minifloat<F> {}

#[allow(unsafe_code, reason = "bytemuck's derive would ask `F` to be plain data too")]
// SAFETY: the type is a transparent `u8`, so it has no padding, and every method accepts any byte.
unsafe impl<F: 'static> bytemuck::Pod for Minifloat<F> {}

impl<F: StaticFormat> Minifloat<F> {
    /// The format, for the bulk calls.
    pub const FORMAT: FloatFormat = F::FORMAT;
    /// The width of a code.
    pub const BITS: u32 = F::FORMAT.bits();
    /// The significant bits of a normal value.
    pub const MANTISSA_DIGITS: u32 = F::FORMAT.mantissa_bits() + 1;
    /// 0. It does not compile for E8M0, which has none.
    pub const ZERO: Self = Self::constant(0.0);
    /// −0, or 0 if the format has only that.
    pub const NEG_ZERO: Self = Self::constant(-0.0);
    /// 1.
    pub const ONE: Self = Self::constant(1.0);
    /// −1. It does not compile for E8M0.
    pub const NEG_ONE: Self = Self::constant(-1.0);
    /// The distance from 1 to the next value.
    pub const EPSILON: Self = Self::constant(1.0 / (1 << F::FORMAT.mantissa_bits()) as f32);
    /// The largest finite value.
    pub const MAX: Self = Self::constant(F::FORMAT.largest());
    /// The lowest finite value.
    pub const MIN: Self = Self::constant(F::FORMAT.lowest());
    /// The least positive normal value.
    pub const MIN_POSITIVE: Self = Self::constant(F::FORMAT.least_normal());
    /// The least positive value.
    pub const MIN_POSITIVE_SUBNORMAL: Self = Self::constant(F::FORMAT.least_positive());
    /// NaN. It does not compile for a format that has none.
    pub const NAN: Self = Self::constant(f32::NAN);
    /// +∞. It does not compile for a format that has none.
    pub const INFINITY: Self = Self::constant(f32::INFINITY);
    /// −∞. It does not compile for a format that has none.
    pub const NEG_INFINITY: Self = Self::constant(f32::NEG_INFINITY);

    /// The value of each byte.
    const VALUES: &[f32; 256] = &{
        let (mut values, mut byte) = ([0.0; 256], 0);
        while byte < 256 {
            values[byte] = F::FORMAT.decode(byte as u8);
            byte += 1;
        }
        values
    };

    const fn constant(value: f32) -> Self {
        let constant =
            Self::from_f64_with(widen(value), Rounding::NearestEven, Overflow::NonFinite);
        let exact = constant.to_f32() == value || (constant.is_nan() && value.is_nan());
        assert!(exact, "the format has no such value");
        constant
    }

    /// The value with this code.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits & F::FORMAT.code_mask(), PhantomData)
    }

    /// The code.
    #[inline]
    pub const fn to_bits(self) -> u8 {
        self.0 & F::FORMAT.code_mask()
    }

    /// Rounds `value`. A format without NaN turns one into ±largest, by its sign;
    /// [`try_from_f64`](Self::try_from_f64) reports it.
    #[inline]
    pub const fn from_f64(value: f64) -> Self {
        if Self::HAS_ANCHORS && !value.is_nan() {
            return Self(Self::by_anchor(value), PhantomData);
        }
        Self::from_f64_with(value, F::FORMAT.standard_rounding(), Overflow::Saturate)
    }

    /// As [`from_f64`](Self::from_f64).
    #[inline]
    pub const fn from_f32(value: f32) -> Self {
        Self::from_f64(widen(value))
    }

    /// As [`from_f64`](Self::from_f64).
    #[inline]
    pub const fn from_f16(value: f16) -> Self {
        Self::from_f32(value.to_f32_const())
    }

    /// As [`from_f64`](Self::from_f64).
    #[inline]
    pub const fn from_bf16(value: bf16) -> Self {
        Self::from_f32(value.to_f32_const())
    }

    /// Rounds `value` in the given way. For a scale too, see [`Encoder`](crate::Encoder).
    #[inline(always)]
    pub const fn from_f64_with(value: f64, rounding: Rounding, overflow: Overflow) -> Self {
        Self(F::FORMAT.round(value, rounding, rounding.random_at(0), overflow), PhantomData)
    }

    /// Rounds stochastically with the caller's `random` bits, and saturates. They count as in
    /// [`Encoder::encode_with_bits_into`](crate::Encoder::encode_with_bits_into).
    #[inline]
    pub const fn from_f64_stochastic(value: f64, random: u32) -> Self {
        let rounding = Rounding::Stochastic { seed: 0 };
        Self(F::FORMAT.round(value, rounding, random, Overflow::Saturate), PhantomData)
    }

    /// Rounds stochastically with one word from `rng`, and saturates.
    #[cfg(feature = "rand")]
    pub fn from_f64_with_rng(value: f64, rng: &mut (impl rand_core::Rng + ?Sized)) -> Self {
        Self::from_f64_stochastic(value, rng.next_u32())
    }

    /// Rounds `value`, but fails if it overflows, or is a NaN, an infinity, a zero or a negative
    /// number and the format has none.
    pub const fn try_from_f64(value: f64) -> Result<Self, MinifloatError> {
        let (format, rounding) = (F::FORMAT, F::FORMAT.standard_rounding());
        let rounded = Self::from_f64_with(value, rounding, Overflow::NonFinite);
        if value.is_nan() {
            let error = MinifloatError::NoNan { format, index: 0 };
            return if format.has_nan() { Ok(rounded) } else { Err(error) };
        }
        let top = format.largest_rank() + 1;
        let fits = format.round_magnitude(value.abs(), false, rounding, 0, top) < top;
        if (fits && rounded.is_finite()) || rounded.to_f64() == value {
            Ok(rounded)
        } else {
            Err(MinifloatError::OutOfRange { format, value })
        }
    }

    /// As [`try_from_f64`](Self::try_from_f64).
    pub const fn try_from_f32(value: f32) -> Result<Self, MinifloatError> {
        Self::try_from_f64(widen(value))
    }

    /// As [`try_from_f64`](Self::try_from_f64), but also fails if `value` would be rounded.
    pub const fn try_from_exact(value: f64) -> Result<Self, MinifloatError> {
        match Self::try_from_f64(value) {
            Ok(rounded) if rounded.to_f64() != value && !value.is_nan() => {
                Err(MinifloatError::Inexact { format: F::FORMAT, value })
            }
            result => result,
        }
    }

    /// The value, exactly.
    #[inline]
    pub const fn to_f32(self) -> f32 {
        Self::VALUES[self.0 as usize]
    }

    /// The value, exactly.
    #[inline]
    pub const fn to_f64(self) -> f64 {
        widen(self.to_f32())
    }

    /// The nearest f16, which is exact for every built-in format but E8M0.
    #[inline]
    pub const fn to_f16(self) -> f16 {
        f16::from_f32_const(self.to_f32())
    }

    /// The value, exactly.
    #[inline]
    pub const fn to_bf16(self) -> bf16 {
        bf16::from_bits((self.to_f32().to_bits() >> 16) as u16)
    }

    /// The value rounded to another format.
    #[inline]
    pub const fn cast<G: StaticFormat>(self) -> Minifloat<G> {
        Minifloat::from_f32(self.to_f32())
    }

    /// Whether this is a NaN.
    #[inline]
    pub const fn is_nan(self) -> bool {
        self.to_f32().is_nan()
    }

    /// Whether this is ±∞.
    #[inline]
    pub const fn is_infinite(self) -> bool {
        self.to_f32().is_infinite()
    }

    /// Whether this is neither NaN nor ±∞.
    #[inline]
    pub const fn is_finite(self) -> bool {
        self.to_f32().is_finite()
    }

    /// Whether this is finite and neither zero nor subnormal.
    pub const fn is_normal(self) -> bool {
        matches!(self.classify(), FpCategory::Normal)
    }

    /// Whether this lies between zero and the least normal value.
    pub const fn is_subnormal(self) -> bool {
        matches!(self.classify(), FpCategory::Subnormal)
    }

    /// The kind of value.
    pub const fn classify(self) -> FpCategory {
        match self.to_f64().classify() {
            FpCategory::Normal if self.to_f32().abs() < F::FORMAT.least_normal() => {
                FpCategory::Subnormal
            }
            category => category,
        }
    }

    /// Whether the sign bit is set.
    #[inline]
    pub const fn is_sign_negative(self) -> bool {
        self.to_f32().is_sign_negative()
    }

    /// Whether the sign bit is clear.
    #[inline]
    pub const fn is_sign_positive(self) -> bool {
        !self.is_sign_negative()
    }

    /// The absolute value.
    #[must_use]
    pub const fn abs(self) -> Self {
        Self::exactly(self.to_f64().abs())
    }

    /// This magnitude with the sign of `sign`.
    #[must_use]
    pub const fn copysign(self, sign: Self) -> Self {
        Self::exactly(self.to_f64().copysign(sign.to_f64()))
    }

    /// 1 with this value's sign, or NaN.
    #[must_use]
    pub const fn signum(self) -> Self {
        if self.is_nan() { self } else { Self::exactly(self.to_f64().signum()) }
    }

    /// The lesser value, or the other one if one is NaN.
    #[must_use]
    pub const fn min(self, other: Self) -> Self {
        if self.is_nan() || other.to_f32() < self.to_f32() { other } else { self }
    }

    /// The greater value, or the other one if one is NaN.
    #[must_use]
    pub const fn max(self, other: Self) -> Self {
        if self.is_nan() || other.to_f32() > self.to_f32() { other } else { self }
    }

    /// The nearest value from `min` to `max`; NaN stays NaN. Panics unless `min <= max`.
    #[must_use]
    pub const fn clamp(self, min: Self, max: Self) -> Self {
        Self::exactly(self.to_f64().clamp(min.to_f64(), max.to_f64()))
    }

    /// Orders as [`f32::total_cmp`] does. NaNs of one sign are ordered by their codes.
    pub fn total_cmp(&self, other: &Self) -> Ordering {
        let codes = self.to_bits().cmp(&other.to_bits());
        let codes = if self.is_sign_negative() { codes.reverse() } else { codes };
        self.to_f32().total_cmp(&other.to_f32()).then(codes)
    }

    /// For a value that needs no rounding, and may be infinite.
    #[inline]
    const fn exactly(value: f64) -> Self {
        Self::from_f64_with(value, Rounding::TowardZero, Overflow::NonFinite)
    }
}

/// A plain cast is free to change the sign of a NaN, and does when it is folded for Arm.
#[inline(always)]
const fn widen(value: f32) -> f64 {
    if value.is_nan() {
        f64::NAN.copysign(if value.is_sign_negative() { -1.0 } else { 1.0 })
    } else {
        value as f64
    }
}
