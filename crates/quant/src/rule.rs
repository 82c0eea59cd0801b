//! How scales are chosen.

use std::fmt;
use std::str::FromStr;

use tensorbits_minifloat::same_name;

use crate::QuantError;
use crate::error::{list, quoted};

/// How a block's scale follows from its values. *amax* is the block's largest magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScaleRule {
    /// MX, as OCP defines it: amax's exponent less the element's largest. amax may saturate.
    Floor,
    /// MX: as `Floor`, plus one unless amax is a power of two.
    Ceil,
    /// MX: the least power of two under which amax does not exceed the largest element.
    Rceil,
    /// MX: as `Floor`, after rounding amax to the element's precision with ties up.
    Even,
    /// All but MX: amax over the largest element, rounded to the scale's type. A signed scale
    /// sends that value to the lowest element, and with an offset the elements span the values.
    Max,
    /// MX, NVFP4 and integers: the scale near the standard rule's whose nearest values have the least
    /// squared error, and the standard one on a tie.
    Search,
}

impl ScaleRule {
    /// Every rule.
    pub const ALL: [Self; 6] =
        [Self::Floor, Self::Ceil, Self::Rceil, Self::Even, Self::Max, Self::Search];

    /// The name that [`FromStr`] takes.
    pub const fn name(self) -> &'static str {
        ["floor", "ceil", "rceil", "even", "max", "search"][self as usize]
    }
}

impl fmt::Display for ScaleRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for ScaleRule {
    type Err = QuantError;

    /// Takes a rule's name in any letter case.
    fn from_str(text: &str) -> Result<Self, QuantError> {
        Self::ALL.into_iter().find(|rule| same_name(text, rule.name())).ok_or_else(|| {
            let expected = format!("one of the scale rules {}", list(Self::ALL));
            QuantError::Unknown { expected, found: quoted(text) }
        })
    }
}

/// NVFP4's second scale, shared by the whole tensor. Makers store it in two ways, and inverting one
/// to get the other changes bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TensorScale {
    /// A value is `element × (block scale × this)`, as in ModelOpt and torchao.
    Multiplier(f32),
    /// A value is `element × (block scale / this)`, as in compressed-tensors.
    Divisor(f32),
}

/// The largest E2M1 times the largest E4M3.
const NVFP4_RANGE: f32 = 6.0 * 448.0;

impl TensorScale {
    /// The NVFP4 multiplier for a tensor whose largest magnitude is `amax`; 1 if that is 0.
    pub fn multiplier_for(amax: f32) -> Self {
        Self::spanning(amax, NVFP4_RANGE)
    }

    /// The NVFP4 divisor for a tensor whose largest magnitude is `amax`; 1 if that is 0.
    pub fn divisor_for(amax: f32) -> Self {
        let divisor = (NVFP4_RANGE / amax).clamp(0.0, 1.0 / f32::MIN_POSITIVE);
        Self::Divisor(if amax == 0.0 { 1.0 } else { divisor })
    }

    /// It stays normal, so that its product with the least block scale is not 0.
    pub(crate) fn spanning(amax: f32, range: f32) -> Self {
        let multiplier = (amax / range).clamp(f32::MIN_POSITIVE, f32::INFINITY);
        Self::Multiplier(if amax == 0.0 { 1.0 } else { multiplier })
    }

    /// The number that is stored.
    pub fn value(self) -> f32 {
        let (Self::Multiplier(value) | Self::Divisor(value)) = self;
        value
    }
}
