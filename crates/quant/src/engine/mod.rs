//! The loops that quantise and dequantise, for every block shape.
//!
//! Work is cut three times. A *job* is what a thread takes. A *cell* is a set of whole blocks whose
//! scales are worked out together. A *panel* is as much of a cell as stays in cache, as f32 with
//! each row padded to whole vectors, which is what the element kernels see. Small blocks make cells
//! of one panel, so their values come from memory once.
//!
//! Where a scheme has sub-blocks, those are what the engine calls blocks.

mod chooser;
mod dequantize;
mod encode;
mod extras;
mod maxima;
mod measure;
mod panel;
mod partition;
mod precision;
mod quantize;
mod recipe;
mod scaler;
pub(crate) mod search;

pub(crate) use chooser::Chooser;
pub(crate) use dequantize::Dequantize;
use fearless_simd::f32x16;
use fearless_simd::prelude::*;
pub(crate) use measure::compare;
pub(crate) use precision::Ceiling;
pub(crate) use quantize::{Quantize, Refused, Steps};
pub(crate) use recipe::Recipe;
pub(crate) use scaler::Scaler;
use tensorbits_minifloat::scaled::Scales;
use tensorbits_simd::Buffer;

use crate::{Parts, TensorScale};

/// The buffers of a tensor, or the share of them that belongs to a job or a cell.
pub(crate) type Buffers<T> = Parts<T, TensorScale>;

/// Sums run in this many lanes at every vector width, so that they round alike.
const LANES: usize = 16;

const WHOLE: &str = "the geometry counts whole values";

/// A power of two that brings the f32 with these bits near 1, so that squares of values up to it
/// neither overflow nor vanish.
#[inline(always)]
fn normaliser(bits: u32) -> f32 {
    f32::from_bits((254 - (bits >> 23).clamp(1, 253)) << 23)
}

/// The f32s in `bytes`.
#[inline(always)]
fn load_lanes<S: Simd>(simd: S, bytes: &[u8; 4 * LANES]) -> f32x16<S> {
    f32x16::load_array(simd, bytemuck::cast(*bytes))
}

/// [`Scales`] in a form that a loop reads without a jump.
#[derive(Clone, Copy)]
struct LaneScales<'a> {
    scales: &'a [f32],
    /// Two to this power of values share a scale.
    shift: u32,
}

impl<'a> LaneScales<'a> {
    #[inline(always)]
    fn new(scales: &'a Scales<'_>) -> Self {
        let (scales, shift) = match scales {
            Scales::Uniform(scale) => (std::slice::from_ref(scale), usize::BITS - 1),
            Scales::Each(scales) => (*scales, 0),
            Scales::Per16(scales) => (*scales, 4),
            Scales::Per32(scales) => (*scales, 5),
        };
        Self { scales, shift }
    }

    /// The scales of the [`LANES`] values from `start` on.
    #[inline(always)]
    fn at<S: Simd>(self, simd: S, start: usize) -> f32x16<S> {
        match self.shift {
            0 => f32x16::from_slice(simd, &self.scales[start..][..LANES]),
            _ => f32x16::splat(simd, self.scales[start >> self.shift]),
        }
    }
}
