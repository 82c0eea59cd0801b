#![doc = include_str!("../README.md")]
#![cfg_attr(not(feature = "std"), no_std)]

#[cfg(target_endian = "big")]
compile_error!("tensorbits reads and writes little-endian bytes in place");

mod decoder;
mod encoder;
mod error;
mod floats;
mod format;
mod kernel;
mod packed;
mod packing;
mod random;
pub mod rocroller;
mod rounding;
mod scalar;
pub mod scaled;

pub use decoder::Decoder;
pub use encoder::Encoder;
pub use error::{Excerpt, MinifloatError};
pub use floats::{
    Float, FloatType, Floats, FloatsMut, convert, first_non_finite, largest_magnitude,
};
pub use format::{FloatFormat, Specials, same_name};
pub use half::{bf16, f16};
pub use packed::{Packed, PackedSlice, PackedSliceMut};
pub use packing::{flip_signs, pack_into, packed_len, unpack_into};
#[cfg(feature = "std")]
pub use packing::{pack, unpack};
pub use random::seeded_bits;
pub use rounding::{Overflow, Rounding};
pub use scalar::types::*;
pub use scalar::{Minifloat, StaticFormat};
pub use tensorbits_simd::SimdLevel;
