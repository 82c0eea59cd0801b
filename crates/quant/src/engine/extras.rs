//! The arithmetic that the element kernels lack: offsets, codebooks, and scales that are not
//! positive numbers. Each is one more pass over a panel, before encoding or after decoding.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, u32x16};
use tensorbits_minifloat::scaled::Scales;
use tensorbits_simd::lanes::look_up;
use tensorbits_simd::level;

use super::panel::Panel;
use super::partition::Partition;
use super::scaler::Factors;
use super::search::{Levels, codebook_index};
use super::{Buffer, LANES, load_lanes, scale_lanes};
use crate::{Offset, Scheme};

/// Adding this to a small whole number leaves it, in two's complement, in the low bits of an f32.
pub(super) const INTEGER_ANCHOR: f32 = (3 << 22) as f32;

/// A cell's [`Factors`], laid out for one of its panels.
#[derive(Clone, Copy)]
pub(super) struct PanelFactors<'a> {
    pub(super) multipliers: Scales<'a>,
    offsets: Scales<'a>,
}

impl<'a> PanelFactors<'a> {
    #[inline]
    pub(super) fn new(
        partition: &Partition,
        panel: &Panel,
        factors: Factors<'a>,
        [multipliers, offsets]: &'a mut [Buffer<f32>; 2],
    ) -> Self {
        let offsets = match factors.offsets {
            [] => Scales::Uniform(0.0),
            given => panel.spread(partition, given, offsets),
        };
        Self { multipliers: panel.spread(partition, factors.multipliers, multipliers), offsets }
    }

    /// Writes the numbers that round to the elements of `values`, and returns how many lie beyond
    /// the elements' range. Under a scale that is zero or not finite, they are zeros.
    pub(super) fn quotients(self, scheme: Scheme, values: &[u8], out: &mut [f32]) -> u64 {
        let Levels { lowest, largest, .. } = Levels::of(scheme);
        let extras = scheme.extras();
        let pairs = values.as_chunks().0.iter().zip(out.as_chunks_mut::<LANES>().0);
        dispatch!(level(), simd => {
            let zero = f32x16::splat(simd, 0.0);
            let mut saturated = u32x16::splat(simd, 0);
            for (index, (values, out)) in pairs.enumerate() {
                let values = load_lanes(simd, values);
                let scales = scale_lanes(simd, self.multipliers, index * LANES);
                let offsets = scale_lanes(simd, self.offsets, index * LANES);
                let shifted = if scheme.has_minimums() { values - offsets } else { values };
                let quotients = shifted / scales;
                // A quotient that underflowed must stay off zero for the directed rounding modes.
                let underflowed = quotients.simd_eq(zero) & shifted.simd_ne(zero);
                let quotients = underflowed.select(f32x16::from_bits(quotients.to_bits() | 1), quotients);
                let is_usable = (scales * 0.0).simd_eq(zero) & scales.simd_ne(zero);
                let quotients = (is_usable & quotients.simd_eq(quotients)).select(quotients, zero);
                let quotients = match extras.offset {
                    Some(Offset::ZeroPoint) => quotients + offsets,
                    Some(Offset::Minimum) => quotients + lowest,
                    None => quotients,
                };
                let is_beyond = quotients.simd_lt(lowest) | quotients.simd_gt(largest);
                saturated = is_beyond.select(saturated + 1, saturated);
                match extras.codebook {
                    Some(_) => codebook_index(simd, quotients) - (INTEGER_ANCHOR + 8.0),
                    None if extras.narrow_range => quotients.max(lowest),
                    None => quotients,
                }
                .store_array(out);
            }
            saturated.reduce_sum().into()
        })
    }

    /// Turns unscaled elements into values, in place. Their number is a multiple of [`LANES`].
    pub(super) fn restore(self, scheme: Scheme, elements: &mut [f32]) {
        let extras = scheme.extras();
        let lowest = scheme.element().lowest();
        dispatch!(level(), simd => {
            for (index, lanes) in elements.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                let elements = f32x16::load_array_ref(simd, lanes);
                let scales = scale_lanes(simd, self.multipliers, index * LANES);
                let offsets = scale_lanes(simd, self.offsets, index * LANES);
                match (extras.offset, extras.codebook) {
                    (Some(Offset::Minimum), _) => (elements - lowest) * scales + offsets,
                    (_, Some(codebook)) => {
                        let indexes = (elements + (INTEGER_ANCHOR + 8.0)).to_bits();
                        look_up(simd, codebook.values(), indexes) * scales
                    }
                    _ => (elements - offsets) * scales,
                }
                .store_array(lanes);
            }
        });
    }
}

/// Whether decoding needs [`PanelFactors::restore`].
pub(super) fn needs_restoring(scheme: Scheme) -> bool {
    scheme.extras().offset.is_some() || scheme.extras().codebook.is_some()
}
