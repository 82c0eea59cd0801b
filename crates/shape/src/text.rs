//! Shapes as text.

use alloc::string::ToString;
use core::fmt::{self, Write};
use core::str::FromStr;

use crate::{Format, ParseShapeError, TensorShape};

/// Writes `[2,3]`, with `?` for a dim of -1 and `[*]` for an unknown rank. The alternate form,
/// `{:#}`, adds the format: `[2,3] ND`. Width and alignment are honoured.
impl fmt::Display for TensorShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with_format = f.alternate();
        let text = fmt::from_fn(|f| {
            write_dims(self.ranked_dims(), f)?;
            if with_format { write!(f, " {}", self.format()) } else { Ok(()) }
        });
        // Padding needs the length first, and so an allocation that the usual case is spared.
        if f.width().is_some() { f.pad(&text.to_string()) } else { text.fmt(f) }
    }
}

fn write_dims(dims: Option<&[i64]>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let Some(dims) = dims else { return f.write_str("[*]") };
    f.write_char('[')?;
    for (axis, &dim) in dims.iter().enumerate() {
        let separator = if axis == 0 { "" } else { "," };
        match dim {
            TensorShape::UNKNOWN_DIM => write!(f, "{separator}?")?,
            _ => write!(f, "{separator}{dim}")?,
        }
    }
    f.write_char(']')
}

/// Reads both forms that `Display` writes, and `(2, 3)`, `(3,)`, `2,3` and `2x3`. The format is
/// `ND` unless one follows the closing bracket.
impl FromStr for TensorShape {
    type Err = ParseShapeError;

    fn from_str(text: &str) -> Result<Self, ParseShapeError> {
        let trimmed = text.trim();
        let parts = match trimmed.chars().next() {
            Some('[') => trimmed[1..].split_once(']'),
            Some('(') => trimmed[1..].split_once(')'),
            Some(_) => Some((trimmed, "")),
            None => None,
        };
        let (dims, format) = parts.ok_or_else(|| ParseShapeError::Syntax { found: text.into() })?;
        let shape = match dims.trim() {
            "" => Self::scalar(),
            "*" => Self::unknown(),
            dims => parse_dims(dims)?,
        };
        Ok(shape.with_format(match format.trim() {
            "" => Format::ND,
            format => format.parse()?,
        }))
    }
}

fn parse_dims(list: &str) -> Result<TensorShape, ParseShapeError> {
    // One kind of separator per list, so that "1,024x768" is refused instead of misread.
    let separators: &[char] = if list.contains(',') { &[','] } else { &['x', 'X', '×'] };
    let dims = list.strip_suffix(',').unwrap_or(list).split(separators).map(str::trim);
    let parse = |(axis, dim): (usize, &str)| match dim {
        "?" => Ok(TensorShape::UNKNOWN_DIM),
        _ => dim.parse().map_err(|_| ParseShapeError::Dim { axis, found: dim.into() }),
    };
    dims.enumerate().map(parse).collect()
}
