//! Printing and parsing. A value prints as the f32 that it equals, and its code in binary or hex.

use core::cmp::Ordering;
use core::fmt::{self, Write};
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

    /// Reads a number and rounds it once, as [`try_from_f64`](Self::try_from_f64) does.
    fn from_str(text: &str) -> Result<Self, MinifloatError> {
        let value = text.parse().map_err(|_| MinifloatError::unknown_name("a number", text))?;
        Self::try_from_f64(off_false_tie(value, text))
    }
}

/// A long decimal just beside a tie has the tie as its nearest f64. This moves such a `value` one
/// step toward its `text`, so that it rounds as the text would.
fn off_false_tie(value: f64, text: &str) -> f64 {
    // A tie has at most 9 significant bits, and lies within the range of f32.
    if !(1e-40..1e40).contains(&value.abs()) || value.to_bits().trailing_zeros() < 44 {
        return value;
    }
    let digits =
        text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).filter(u8::is_ascii_digit);
    let mut comparison = DigitComparison {
        digits: digits.skip_while(|&digit| digit == b'0'),
        is_first: true,
        order: Ordering::Equal,
    };
    // No tie has this many digits. The comparison stops the printing where it is decided.
    let _ = write!(comparison, "{:.120e}", value.abs());
    match comparison.order {
        Ordering::Less => f64::from_bits(value.to_bits() - 1),
        Ordering::Equal if comparison.digits.all(|digit| digit == b'0') => value,
        _ => f64::from_bits(value.to_bits() + 1),
    }
}

/// Orders a text's significant digits against those of a nearly equal number that is printed to it.
struct DigitComparison<Digits> {
    digits: Digits,
    is_first: bool,
    order: Ordering,
}

impl<Digits: Iterator<Item = u8>> Write for DigitComparison<Digits> {
    fn write_str(&mut self, printed: &str) -> fmt::Result {
        for exact in printed.bytes().filter(|&byte| byte != b'.') {
            if exact == b'e' {
                return Err(fmt::Error);
            }
            let digit = self.digits.next().unwrap_or(b'0');
            // 9.99… is less than 10, though its first digit is greater.
            let is_under_ten =
                core::mem::take(&mut self.is_first) && (digit, exact) == (b'9', b'1');
            self.order = if is_under_ten { Ordering::Less } else { digit.cmp(&exact) };
            if self.order.is_ne() {
                return Err(fmt::Error);
            }
        }
        Ok(())
    }
}
