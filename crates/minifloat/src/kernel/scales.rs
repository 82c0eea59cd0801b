//! Scales as the kernels take them.

use fearless_simd::prelude::*;

use super::batch::BATCH;
use super::lanes::four;

/// A scale for each value.
#[derive(Clone, Copy, Debug)]
pub enum Scales<'a> {
    /// The same for all.
    Uniform(f32),
    /// One each.
    Each(&'a [f32]),
    /// One for each run of 16, the lanes of the widest vector.
    Per16(&'a [f32]),
    /// One for each run of 32.
    Per32(&'a [f32]),
}

impl<'a> Scales<'a> {
    /// One for each run of 1, 16 or 32 values. Panics for another length.
    #[inline]
    pub fn new(scales: &'a [f32], run: usize) -> Self {
        match run {
            1 => Self::Each(scales),
            16 => Self::Per16(scales),
            32 => Self::Per32(scales),
            _ => panic!("expected runs of 1, 16 or 32 values, found {run}"),
        }
    }

    /// The scale of the value at `index`.
    #[inline(always)]
    pub fn at(self, index: usize) -> f32 {
        match self {
            Self::Uniform(scale) => scale,
            Self::Each(scales) => scales[index],
            Self::Per16(scales) => scales[index / 16],
            Self::Per32(scales) => scales[index / 32],
        }
    }

    /// The scales of the last batch, which starts at value `start`, with ones past their end.
    pub(super) fn last_batch(self, start: usize, buffer: &'a mut Option<[f32; BATCH]>) -> Self {
        let (scales, run) = match self {
            Self::Uniform(_) => return self,
            Self::Each(scales) => (scales, 1),
            Self::Per16(scales) => (scales, 16),
            Self::Per32(scales) => (scales, 32),
        };
        let scales = &scales[start / run..];
        let (buffer, len) = (buffer.insert([1.0; BATCH]), scales.len().min(BATCH));
        buffer[..len].copy_from_slice(&scales[..len]);
        Self::new(buffer, run)
    }

    /// The scales of the vector that starts at value `start`.
    #[inline(always)]
    pub(super) fn vector<S: Simd>(self, simd: S, start: usize) -> S::f32s {
        match self {
            Self::Each(scales) => S::f32s::from_slice(simd, &scales[start..start + S::f32s::LEN]),
            _ => S::f32s::splat(simd, self.at(start)),
        }
    }

    /// The scales of the group that starts at value `start`.
    #[inline(always)]
    pub(super) fn group<S: Simd>(self, simd: S, start: usize) -> [S::f32s; 4] {
        let lanes = S::f32s::LEN;
        match self {
            Self::Uniform(scale) => [S::f32s::splat(simd, scale); 4],
            Self::Each(scales) => {
                let scales = &scales[start..start + 4 * lanes];
                four!(k => S::f32s::from_slice(simd, &scales[k * lanes..][..lanes]))
            }
            Self::Per16(scales) => broadcast::<S, 16>(simd, scales, start),
            Self::Per32(scales) => broadcast::<S, 32>(simd, scales, start),
        }
    }
}

#[inline(always)]
fn broadcast<S: Simd, const RUN: usize>(simd: S, scales: &[f32], start: usize) -> [S::f32s; 4] {
    let lanes = S::f32s::LEN;
    let scales = &scales[start / RUN..start / RUN + (4 * lanes).div_ceil(RUN)];
    four!(k => S::f32s::splat(simd, scales[k * lanes / RUN]))
}
