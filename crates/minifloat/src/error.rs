//! What can go wrong in a conversion.

use core::fmt;

use crate::{FloatFormat, FloatType};

/// A refused conversion, name or declaration. A bulk call that fails may have written part of its
/// output.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum MinifloatError {
    /// The input holds a NaN, and the format has none.
    #[error("{format} has no NaN: expected a number at index {index}, found NaN")]
    NoNan { format: FloatFormat, index: usize },
    /// A checked conversion overflowed.
    #[error("{format} holds {:?} to {:?}, found {value:?}", format.lowest(), format.largest())]
    OutOfRange { format: FloatFormat, value: f64 },
    /// An exact conversion would have had to round.
    #[error("expected a value of {format}, found {value:?}, which would be rounded")]
    Inexact { format: FloatFormat, value: f64 },
    /// A byte has bits set above the width of a code.
    #[error("expected a {bits}-bit code at index {index}, found {code:#04x}")]
    InvalidCode { bits: u32, index: usize, code: u8 },
    /// A buffer does not fit the others of the call.
    #[error("expected {expected} {what}, found {found}")]
    Length { what: &'static str, expected: usize, found: usize },
    /// Bytes end in the middle of a value.
    #[error("expected a whole number of {float_type} values, found {bytes} bytes")]
    PartialValue { float_type: FloatType, bytes: usize },
    /// Codes cannot have this many bits.
    #[error("expected codes of 1 to 8 bits, found {bits}")]
    Width { bits: u32 },
    /// Values were to be divided by the E8M0 scale that means NaN.
    #[error("expected an E8M0 scale of 0 to 254 to encode with, found 255, which is NaN")]
    NanScale,
    /// A format was declared that cannot exist.
    #[error("cannot declare {name}: expected {expected}, found {found}")]
    Declaration { name: &'static str, expected: &'static str, found: i64 },
    /// A text is not one of the names that it could be.
    #[error("expected {expected}, found {found:?}")]
    UnknownName { expected: &'static str, found: Excerpt },
}

/// The start of a text that was refused, kept inline so that errors need no allocator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Excerpt {
    bytes: [u8; 29],
    len: u8,
    cut: bool,
}

impl Excerpt {
    fn of(text: &str) -> Self {
        let mut bytes = [0; 29];
        let len = text.floor_char_boundary(bytes.len());
        bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self { bytes, len: len as u8, cut: len < text.len() }
    }
}

impl fmt::Debug for Excerpt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = str::from_utf8(&self.bytes[..self.len.into()]).map_err(|_| fmt::Error)?;
        write!(formatter, "{text:?}{}", if self.cut { "…" } else { "" })
    }
}

impl MinifloatError {
    pub(crate) fn unknown_name(expected: &'static str, found: &str) -> Self {
        Self::UnknownName { expected, found: Excerpt::of(found) }
    }

    /// The same error for input that starts `offset` elements into a longer one.
    #[must_use]
    pub fn offset_by(mut self, offset: usize) -> Self {
        if let Self::NoNan { index, .. } | Self::InvalidCode { index, .. } = &mut self {
            *index += offset;
        }
        self
    }
}

#[inline]
pub(crate) fn require_length(
    what: &'static str,
    expected: usize,
    found: usize,
) -> Result<(), MinifloatError> {
    if expected == found { Ok(()) } else { Err(MinifloatError::Length { what, expected, found }) }
}

/// Fails at the first of `codes` that is wider than `bits`.
pub(crate) fn require_codes(codes: &[u8], bits: u32) -> Result<(), MinifloatError> {
    match codes.iter().position(|&code| u32::from(code) >> bits != 0) {
        Some(index) => Err(MinifloatError::InvalidCode { bits, index, code: codes[index] }),
        None => Ok(()),
    }
}
