//! A format is a row of constants; everything else about it is derived here.

mod ranks;
mod table;

use core::fmt;

pub(crate) use ranks::{TAPERED_CODES, power_of_two};
pub use table::same_name;

use crate::MinifloatError;

/// Which codes of a sign-exponent-mantissa format are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// Every code is a number, as in FP6 and FP4.
    None,
    /// The top exponent holds the infinities and the NaNs, as in E5M2.
    Ieee,
    /// The top code of each sign is NaN and there is no infinity, as in E4M3FN.
    NanAtTop,
    /// The code of −0 is the only NaN and there is no infinity, as in the FNUZ formats.
    NanForNegativeZero,
}

/// How a format lays its values out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    /// Sign, exponent and mantissa, with subnormals.
    Binary,
    /// The magnitudes of a binary format, in two's complement.
    Integer,
    /// An exponent alone: no sign and no zero.
    PowerOfTwo,
    /// HiFloat8, whose mantissa shortens away from 1.
    Tapered,
}

/// An element format of at most 8 bits, chosen at run time.
///
/// ```
/// use tensorbits_minifloat::FloatFormat;
///
/// let format: FloatFormat = "fp6".parse()?;
/// assert_eq!(format, FloatFormat::E2M3);
/// assert_eq!((format.largest(), format.decode(0x0C)), (7.5, 1.5));
/// # Ok::<(), tensorbits_minifloat::MinifloatError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    pub(crate) family: Family,
    exponent_bits: u8,
    mantissa_bits: u8,
    bias: i8,
    specials: Specials,
    name: &'static str,
}

impl FloatFormat {
    /// Declares a sign-exponent-mantissa format with subnormals. It gets the same kernels as the
    /// built-in ones, and [`StaticFormat`](crate::StaticFormat) gives it a scalar type.
    ///
    /// Fails unless it has an exponent, a normal number and at most 8 bits, and keeps its values
    /// between 2^−90 and 2^90.
    pub const fn new(
        name: &'static str,
        exponent_bits: u32,
        mantissa_bits: u32,
        bias: i32,
        specials: Specials,
    ) -> Result<Self, MinifloatError> {
        let (exponent, mantissa, wide_bias) =
            (exponent_bits as i64, mantissa_bits as i64, bias as i64);
        let (expected, found) = if 1 + exponent + mantissa > 8 {
            ("at most 8 bits", 1 + exponent + mantissa)
        } else if exponent == 0 {
            ("at least 1 exponent bit", exponent)
        } else if matches!(specials, Specials::Ieee) && exponent == 1 {
            ("at least 2 exponent bits beside infinities", exponent)
        } else if matches!(specials, Specials::Ieee) && mantissa == 0 {
            ("a mantissa bit to tell NaN from infinity", mantissa)
        } else if matches!(specials, Specials::NanAtTop) && exponent + mantissa == 1 {
            ("at least 3 bits beside a NaN at the top", 2)
        } else if 1 - wide_bias - mantissa < -90 || (1 << exponent) - wide_bias > 90 {
            ("a bias that keeps the values between 2^-90 and 2^90", wide_bias)
        } else {
            let (exponent, mantissa) = (exponent as u8, mantissa as u8);
            return Ok(Self::row(name, Family::Binary, exponent, mantissa, bias as i8, specials));
        };
        Err(MinifloatError::Declaration { name, expected, found })
    }

    const fn row(
        name: &'static str,
        family: Family,
        exponent_bits: u8,
        mantissa_bits: u8,
        bias: i8,
        specials: Specials,
    ) -> Self {
        Self { family, exponent_bits, mantissa_bits, bias, specials, name }
    }

    /// The name, which for the ml_dtypes formats is theirs.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// The width of a code.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.has_sign() as u32 + self.exponent_bits() + self.mantissa_bits()
    }

    /// The width of the exponent field; for HiFloat8, of all that is not mantissa near 1.
    #[inline]
    pub const fn exponent_bits(self) -> u32 {
        self.exponent_bits as u32
    }

    /// The width of the mantissa field; for HiFloat8, its greatest.
    #[inline]
    pub const fn mantissa_bits(self) -> u32 {
        self.mantissa_bits as u32
    }

    /// What is subtracted from the exponent field.
    #[inline]
    pub const fn bias(self) -> i32 {
        self.bias as i32
    }

    /// Whether there are negative values. Only E8M0 has none, and no zero either.
    #[inline]
    pub const fn has_sign(self) -> bool {
        !matches!(self.family, Family::PowerOfTwo)
    }

    /// Whether there are infinities.
    #[inline]
    pub const fn has_infinity(self) -> bool {
        matches!(self.specials, Specials::Ieee) || matches!(self.family, Family::Tapered)
    }

    /// Whether there is a NaN.
    #[inline]
    pub const fn has_nan(self) -> bool {
        !matches!(self.specials, Specials::None)
    }

    /// Whether −0 has a code of its own.
    #[inline]
    pub const fn has_negative_zero(self) -> bool {
        matches!(self.family, Family::Binary)
            && !matches!(self.specials, Specials::NanForNegativeZero)
    }

    /// Whether this is one of the [integers](Self::INTEGERS).
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self.family, Family::Integer) && self.least_exponent() == self.mantissa_bits as i32
    }

    /// The largest finite value.
    #[inline]
    pub const fn largest(self) -> f32 {
        self.magnitude(self.largest_rank()) as f32
    }

    /// The lowest finite value that encoding gives.
    pub const fn lowest(self) -> f32 {
        let magnitude = self.magnitude(self.largest_rank() + self.extra_ranks(true)) as f32;
        if self.has_sign() { -magnitude } else { self.least_positive() }
    }

    /// The least positive value, which is subnormal if the format has subnormals.
    pub const fn least_positive(self) -> f32 {
        self.magnitude(self.has_sign() as u32) as f32
    }

    /// The least positive normal value.
    #[inline]
    pub const fn least_normal(self) -> f32 {
        match self.family {
            Family::Tapered => power_of_two(-15) as f32,
            _ => power_of_two(self.least_exponent()) as f32,
        }
    }

    /// The exponent of the largest finite value: OCP's `emax`.
    #[inline]
    pub const fn largest_exponent(self) -> i32 {
        ranks::exponent_of(self.magnitude(self.largest_rank()))
    }

    /// The value of `code`, exactly. Bits above the format's width are ignored.
    #[inline]
    pub const fn decode(self, code: u8) -> f32 {
        let code = code & self.code_mask();
        let rank = self.rank_of(code);
        let magnitude = if code == self.sign_bit() && self.nan_rank() == code as u32 {
            f32::NAN
        } else if rank <= self.largest_rank() || matches!(self.family, Family::Integer) {
            self.magnitude(rank) as f32
        } else if rank == self.largest_rank() + 1 && self.has_infinity() {
            f32::INFINITY
        } else {
            f32::NAN
        };
        if code & self.sign_bit() != 0 { -magnitude } else { magnitude }
    }

    /// Whether `other` differs in no more than its name.
    #[inline]
    pub(crate) fn has_codes_of(self, other: Self) -> bool {
        let row = |of: Self| {
            [of.family as u8, of.exponent_bits, of.mantissa_bits, of.bias as u8, of.specials as u8]
        };
        row(self) == row(other)
    }

    #[inline]
    pub(crate) const fn code_mask(self) -> u8 {
        u8::MAX >> (8 - self.bits())
    }

    #[inline]
    pub(crate) const fn sign_bit(self) -> u8 {
        (self.has_sign() as u8) << (self.bits() - 1)
    }
}

impl fmt::Display for FloatFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name)
    }
}

impl fmt::Debug for FloatFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name)
    }
}
