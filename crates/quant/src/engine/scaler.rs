//! From stored scales and offsets to the f32s that decode the elements.

use fearless_simd::dispatch;
use tensorbits_minifloat::scaled::{DecodeKernel, stage};
use tensorbits_minifloat::{FloatFormat, Floats};
use tensorbits_simd::level;

use super::{Buffer, Buffers, WHOLE};
use crate::{ScaleType, Scheme, TensorScale};

/// A scheme's scales, under its tensor scale.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scaler {
    pub(super) scheme: Scheme,
    pub(super) tensor_scale: TensorScale,
}

/// What decodes each block of a cell.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a> {
    pub(super) multipliers: &'a [f32],
    /// The zero points or the minimums; empty if the scheme has neither.
    pub(super) offsets: &'a [f32],
}

#[derive(Default)]
pub(super) struct FactorScratch {
    multipliers: Buffer<f32>,
    offsets: Buffer<f32>,
    undivided: Buffer<f32>,
}

impl<'a> Factors<'a> {
    /// Twice each E8M0 scale.
    pub(super) fn doubled_powers(stored: &[u8], scratch: &'a mut FactorScratch) -> Self {
        let multipliers = scratch.multipliers.get(stored.len());
        dispatch!(level(), _ => for (out, &code) in multipliers.iter_mut().zip(stored) {
            *out = f32::from_bits((u32::from(code) + 1) << 23);
        });
        Self { multipliers, offsets: &[] }
    }
}

impl Scaler {
    pub(crate) fn new(scheme: Scheme, tensor_scale: Option<TensorScale>) -> Self {
        let tensor_scale = match tensor_scale {
            Some(scale) if scale.value().is_nan() => TensorScale::Multiplier(f32::NAN),
            other => other.unwrap_or(TensorScale::Multiplier(1.0)),
        };
        Self { scheme, tensor_scale }
    }

    /// Whether these are E8M0 scales that can all be doubled. Blocks of zeros have the least, which
    /// is slow to multiply by unless it is.
    #[inline]
    pub(super) fn can_double(&self, stored: &[u8]) -> bool {
        self.scheme.scale_type() == ScaleType::E8M0
            && stored.iter().fold(0, |highest, &code| highest.max(code)) < 254
    }

    #[inline]
    pub(super) fn factors<'a>(
        &self,
        stored: &Buffers<&[u8]>,
        scratch: &'a mut FactorScratch,
    ) -> Factors<'a> {
        let FactorScratch { multipliers, offsets, undivided } = scratch;
        let multipliers = self.read(stored.scales, stored.sub_scales, undivided, multipliers);
        let offsets = match (stored.zero_points, stored.minimums) {
            (Some(zero_points), _) => {
                let offsets = offsets.get(zero_points.len());
                decode(FloatFormat::INT8, zero_points, offsets);
                offsets
            }
            (_, Some(minimums)) => self.read(minimums, stored.sub_minimums, undivided, offsets),
            _ => &[],
        };
        Factors { multipliers, offsets }
    }

    /// Scales or minimums, times those of their sub-blocks if there are any.
    #[inline]
    fn read<'a>(
        &self,
        stored: &[u8],
        integers: Option<&[u8]>,
        undivided: &mut Buffer<f32>,
        out: &'a mut Buffer<f32>,
    ) -> &'a [f32] {
        let count = stored.len() >> self.scheme.scale_type().size().trailing_zeros();
        let out = out.get(integers.map_or(count, <[u8]>::len));
        let Some(integers) = integers else {
            self.multipliers(stored, out);
            return out;
        };
        let units = undivided.get(count);
        self.multipliers(stored, units);
        let group = integers.len() / count;
        let sign_bit = if self.scheme.extras().signed_scales { 0x80 } else { 0 };
        dispatch!(level(), _ => {
            out.chunks_exact_mut(group).zip(&*units).for_each(|(out, &unit)| out.fill(unit));
            for (out, &integer) in out.iter_mut().zip(integers) {
                *out *= (i32::from(integer ^ sign_bit) - i32::from(sign_bit)) as f32;
            }
        });
        out
    }

    /// The f32 that each stored scale multiplies by. A NaN loses its payload, as the decoder needs.
    fn multipliers(&self, stored: &[u8], out: &mut [f32]) {
        match self.scheme.scale_type() {
            ScaleType::E8M0 => decode(FloatFormat::E8M0, stored, out),
            ScaleType::E4M3FN => {
                decode(FloatFormat::E4M3FN, stored, out);
                dispatch!(level(), _ => self.apply_tensor_scale(out));
            }
            ScaleType::Float(float_type) => {
                stage(Floats::from_bytes(float_type, stored).expect(WHOLE), out);
                for scale in out {
                    *scale = if scale.is_nan() { f32::NAN } else { *scale };
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn apply_tensor_scale(&self, scales: &mut [f32]) {
        match self.tensor_scale {
            TensorScale::Multiplier(by) => scales.iter_mut().for_each(|scale| *scale *= by),
            TensorScale::Divisor(by) => scales.iter_mut().for_each(|scale| *scale /= by),
        }
    }
}

#[inline]
pub(super) fn decode(format: FloatFormat, stored: &[u8], out: &mut [f32]) {
    DecodeKernel::with(format, 8, |kernel| kernel.run(stored, None, out.into()));
}
