//! The vector kernels.
//!
//! Each kernel is written once over [`fearless_simd::Simd`] and takes a format's constants at run
//! time. The encoder works on f32; most other sources pass through a tile in the L1 cache.

mod batch;
mod convert;
mod decode;
mod encode;
mod lanes;
mod magnitude;
mod pack;
mod position;
mod random;
mod scales;
mod tables;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod x86;

use core::ops::Range;

pub use convert::stage;
pub(crate) use convert::{convert, to_f32};
pub use decode::DecodeKernel;
pub use encode::{EncodeInput, EncodeKernel, Scaling};
pub use lanes::Upcoming;
pub(crate) use magnitude::largest_magnitude_bits;
pub(crate) use pack::repack;
use position::Grid;
pub use random::fill_random;
pub use scales::Scales;
use tensorbits_simd::{level, pieces};

/// The values that are staged at a time.
pub(crate) const TILE: usize = 1024;

/// A buffer that starts on a cache line, so that no vector straddles two.
#[repr(align(64))]
pub(crate) struct Tile<T>(pub(crate) [T; TILE]);

impl<T: Copy + Default> Tile<T> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self([T::default(); TILE])
    }
}

pub(crate) fn tiles(len: usize) -> impl Iterator<Item = Range<usize>> {
    pieces(0..len, TILE)
}
