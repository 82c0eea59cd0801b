#![doc = include_str!("../README.md")]
#![cfg_attr(not(feature = "std"), no_std)]

#[cfg(feature = "std")]
mod buffer;
mod float_mode;
pub mod lanes;
mod level;
mod stream;

use core::ops::Range;

#[cfg(feature = "std")]
pub use buffer::Buffer;
pub use float_mode::{with_flushed_subnormals, with_ieee_floats};
pub use level::{SimdLevel, level};
pub use stream::{Stream, prefetch, streaming};

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// `range` in pieces of `size`, the last of which may be short.
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let Range { mut start, end } = range;
    core::iter::from_fn(move || {
        let piece = start..end.min(start.saturating_add(size));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
