//! The scalar rounding function. It is the specification that every vector kernel must match.

use core::fmt;
use core::str::FromStr;

use crate::format::{Family, power_of_two};
use crate::{FloatFormat, MinifloatError, same_name, seeded_bits};

/// Which of its two neighbours a value goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// The nearer one, and on a tie the one with an even code.
    NearestEven,
    /// The nearer one, and on a tie the one further from zero.
    NearestAway,
    /// The one nearer to zero.
    TowardZero,
    /// The greater one.
    Up,
    /// The lesser one.
    Down,
    /// The one further from zero with a probability equal to the share of the gap that the value
    /// has covered, so that the mean is the value itself.
    ///
    /// An element's result depends only on the seed and its index. Use a new seed for each tensor
    /// and step, or their errors will be correlated.
    Stochastic {
        /// See [`seeded_bits`].
        seed: u64,
    },
}

impl Rounding {
    /// Every mode, the stochastic one with seed 0.
    pub const ALL: [Self; 6] = [
        Self::NearestEven,
        Self::NearestAway,
        Self::TowardZero,
        Self::Up,
        Self::Down,
        Self::Stochastic { seed: 0 },
    ];

    /// The name that [`FromStr`] takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::NearestEven => "nearest_even",
            Self::NearestAway => "nearest_away",
            Self::TowardZero => "toward_zero",
            Self::Up => "up",
            Self::Down => "down",
            Self::Stochastic { .. } => "stochastic",
        }
    }

    /// Whether this mode never moves a value of that sign away from zero.
    #[inline]
    pub(crate) const fn truncates(self, negative: bool) -> bool {
        matches!((self, negative), (Self::TowardZero, _) | (Self::Up, true) | (Self::Down, false))
    }

    #[inline]
    pub(crate) const fn random_at(self, index: u64) -> u32 {
        if let Self::Stochastic { seed } = self { seeded_bits(seed, index) } else { 0 }
    }
}

impl fmt::Display for Rounding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Rounding {
    type Err = MinifloatError;

    /// Takes a mode's name in any letter case and with `-` for `_`. `stochastic` gets seed 0.
    fn from_str(text: &str) -> Result<Self, MinifloatError> {
        let expected =
            "one of the roundings nearest_even, nearest_away, toward_zero, up, down, stochastic";
        let mode = Self::ALL.into_iter().find(|mode| same_name(text, mode.name()));
        mode.ok_or_else(|| MinifloatError::unknown_name(expected, text))
    }
}

/// What becomes of a value that rounds past the largest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// It becomes ±largest, and so does an infinity, as in OCP, ONNX and CUDA. E8M0 turns zero
    /// into its least value.
    #[default]
    Saturate,
    /// It becomes infinity if the format has one, else NaN if it has one, else ±largest, as in
    /// ml_dtypes. As in IEEE 754, a finite value that is rounded toward zero stops at ±largest.
    /// E8M0 turns zero into NaN.
    NonFinite,
}

/// Stochastic rounding compares this many bits.
pub(crate) const FRACTION_BITS: u32 = 24;

impl FloatFormat {
    /// Ties away from zero for HiFloat8 and E8M0, and ties to even for the rest.
    #[inline]
    pub const fn standard_rounding(self) -> Rounding {
        match self.family {
            Family::Binary | Family::Integer => Rounding::NearestEven,
            Family::PowerOfTwo | Family::Tapered => Rounding::NearestAway,
        }
    }

    /// The highest rank that a number can get.
    #[inline]
    pub(crate) const fn top_rank(self, overflow: Overflow) -> u32 {
        self.largest_rank() + (matches!(overflow, Overflow::NonFinite) && self.has_nan()) as u32
    }

    /// Rounds `value` once. `random` is only read by stochastic rounding, in place of its seed.
    /// A format without NaN turns one into ±largest.
    #[inline(always)]
    pub(crate) const fn round(
        self,
        value: f64,
        rounding: Rounding,
        random: u32,
        overflow: Overflow,
    ) -> u8 {
        let (negative, magnitude) = (value.is_sign_negative(), value.abs());
        let meaningless = !self.has_sign()
            && (value < 0.0 || value == 0.0 && matches!(overflow, Overflow::NonFinite));
        if value.is_nan() || meaningless {
            return self.code_of(self.nan_rank(), negative);
        }
        let stops_at_largest = rounding.truncates(negative) && magnitude.is_finite();
        let top = if stops_at_largest { self.largest_rank() } else { self.top_rank(overflow) };
        let top = top + self.extra_ranks(negative);
        let rank = self.round_magnitude(magnitude, negative, rounding, random, top);
        self.code_of(rank, negative)
    }

    /// The rank of a number's `magnitude`, at most `top`.
    #[inline(always)]
    pub(crate) const fn round_magnitude(
        self,
        magnitude: f64,
        negative: bool,
        rounding: Rounding,
        random: u32,
        top: u32,
    ) -> u32 {
        let magnitude = match rounding {
            // An f64 gets the odds of the f32 that stands in for it in the vector kernels.
            Rounding::Stochastic { .. } => narrow_to_odd(magnitude) as f64,
            _ => magnitude,
        };
        let (least, most) = (self.magnitude(0), self.magnitude(top));
        let magnitude = if magnitude < most { magnitude } else { most };
        let magnitude = if magnitude > least { magnitude } else { least };
        let (rank, fraction) = self.locate(magnitude);
        let away = match rounding {
            Rounding::NearestEven => (fraction > 0.5) | ((fraction == 0.5) & (rank % 2 == 1)),
            Rounding::NearestAway => fraction >= 0.5,
            Rounding::TowardZero | Rounding::Up | Rounding::Down => {
                (magnitude > self.magnitude(rank)) & !rounding.truncates(negative)
            }
            // As hardware does it: add the random bits to the fraction and keep the carry.
            Rounding::Stochastic { .. } => {
                let noise = (random >> (32 - FRACTION_BITS)) as f64;
                fraction >= 1.0 - noise * power_of_two(-(FRACTION_BITS as i32))
            }
        };
        rank + away as u32
    }
}

/// Cuts `value` to an f32 and sets the last bit if anything was lost. Rounding that to at most 22
/// bits gives what rounding `value` itself would, in every mode.
#[inline(always)]
pub(crate) const fn narrow_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let (wide, magnitude) = ((nearest as f64).abs(), value.abs());
    let (above, below) = ((wide > magnitude) as u32, (wide < magnitude) as u32);
    f32::from_bits((nearest.to_bits() - above) | above | below)
}

/// `value` × 2^`exponent`, except that a finite number stays finite and non-zero.
#[inline(always)]
pub(crate) const fn rescale(value: f64, exponent: i32) -> f64 {
    let product = value * power_of_two(exponent);
    let lost = (product == 0.0) | product.is_infinite();
    if lost { value } else { product }
}
