//! Printing and parsing. A value prints as the f32 that it equals, and its code in binary or hex.

use core::fmt;
use core::str::FromStr;

use super::{Minifloat, StaticFormat};
use crate::MinifloatError;

macro_rules! print_as {
    ($method:ident: $($style:ident),*) => {$(
        impl<F: StaticFormat> fmt::$style for Minifloat<F> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::$style::fmt(&self.$method(), formatter)
            }
        }
    )*};
}

print_as!(to_f32: Debug, Display, LowerExp, UpperExp);
print_as!(to_bits: Binary, Octal, LowerHex, UpperHex);

impl<F: StaticFormat> FromStr for Minifloat<F> {
    type Err = MinifloatError;

    /// Reads an f64 and converts it as [`try_from_f64`](Self::try_from_f64) does.
    fn from_str(text: &str) -> Result<Self, MinifloatError> {
        let value = text.parse().map_err(|_| MinifloatError::unknown_name("a number", text))?;
        Self::try_from_f64(value)
    }
}
