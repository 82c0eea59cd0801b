//! The loops that quantise and dequantise, for every block shape.
//!
//! Work is cut three times. A *job* is what a thread takes. A *cell* is a set of whole blocks whose
//! scales are worked out together. A *panel* is as much of a cell as fits the L1 cache, as f32 with
//! each row padded to whole vectors, which is what the element kernels see. Small blocks make cells
//! of one panel, so their values come from memory once.

mod contest;
mod dequantize;
mod maxima;
mod measure;
mod panel;
mod partition;
mod quantize;
mod scaler;
mod search;

pub(crate) use dequantize::Dequantize;
pub(crate) use quantize::{Quantize, Refused};
pub(crate) use scaler::Scaler;
use tensorbits_simd::Buffer;

/// A power of two that brings the f32 with these bits near 1, so that squares of values up to it
/// neither overflow nor vanish.
fn normaliser(bits: u32) -> f32 {
    f32::from_bits((254 - (bits >> 23).clamp(1, 253)) << 23)
}
