//! The arithmetic that the element kernels lack: offsets, codebooks, and scales that are not
//! positive numbers. Each is one more pass over a panel, before encoding or after decoding.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, u32x16};
use tensorbits_minifloat::scaled::Scales;
use tensorbits_simd::lanes::{EXPONENT, MAGNITUDE, look_up};
use tensorbits_simd::level;

use super::panel::Panel;
use super::partition::Partition;
use super::scaler::Factors;
use super::search::{Levels, codebook_index};
use super::{Buffer, LANES, LaneScales, load_lanes};
use crate::{Codebook, Offset, Scheme};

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
    pub(super) fn quotients(
        self,
        scheme: Scheme,
        levels: Levels,
        values: &[u8],
        out: &mut [f32],
    ) -> u64 {
        let extras = scheme.extras();
        let floor = if extras.narrow_range { levels.lowest } else { f32::NEG_INFINITY };
        dispatch!(level(), simd => match (extras.offset, extras.codebook) {
            (None, None) => self.quotients_with(simd, (None, None), (levels, floor), values, out),
            (None, Some(codebook)) => self.quotients_with(simd, (None, Some(codebook)), (levels, floor), values, out),
            (Some(offset), _) => self.quotients_with(simd, (Some(offset), None), (levels, floor), values, out),
        })
    }

    #[inline(always)]
    fn quotients_with<S: Simd>(
        self,
        simd: S,
        (offset, codebook): (Option<Offset>, Option<Codebook>),
        (Levels { lowest, largest, .. }, floor): (Levels, f32),
        values: &[u8],
        out: &mut [f32],
    ) -> u64 {
        let [multipliers, offsets] = [&self.multipliers, &self.offsets].map(LaneScales::new);
        let zero = f32x16::splat(simd, 0.0);
        let mut saturated = u32x16::splat(simd, 0);
        let pairs = values.as_chunks().0.iter().zip(out.as_chunks_mut::<LANES>().0);
        for (index, (values, out)) in pairs.enumerate() {
            let values = load_lanes(simd, values);
            let scales = multipliers.at(simd, index * LANES);
            let (shifted, addend) = match offset {
                Some(Offset::Minimum) => (values - offsets.at(simd, index * LANES), zero + lowest),
                Some(Offset::ZeroPoint) => (values, offsets.at(simd, index * LANES)),
                None => (values, -zero),
            };
            let quotients = (shifted / scales).to_bits();
            // A quotient that underflowed must stay off zero for the directed rounding modes.
            let sticky = (shifted.to_bits() & MAGNITUDE).min(1);
            let quotients = (quotients & !MAGNITUDE) | (quotients & MAGNITUDE).max(sticky);
            let is_usable = ((scales.to_bits() & MAGNITUDE) - 1).simd_lt(EXPONENT - 1);
            let quotients = is_usable.select(f32x16::from_bits(quotients), zero) + addend;
            let is_beyond = quotients.simd_lt(lowest) | quotients.simd_gt(largest);
            saturated = is_beyond.select(saturated + 1, saturated);
            match codebook {
                Some(_) => codebook_index(simd, quotients) - (INTEGER_ANCHOR + 8.0),
                None => quotients.max(floor),
            }
            .store_array(out);
        }
        saturated.reduce_sum().into()
    }

    /// Turns unscaled elements into values, in place. Their number is a multiple of [`LANES`].
    pub(super) fn restore(self, scheme: Scheme, elements: &mut [f32]) {
        let extras = scheme.extras();
        let lowest = scheme.element().lowest();
        let [multipliers, offsets] = [&self.multipliers, &self.offsets].map(LaneScales::new);
        let runs = (0..).step_by(LANES).zip(elements.as_chunks_mut::<LANES>().0);
        dispatch!(level(), simd => match (extras.offset, extras.codebook) {
            (Some(Offset::Minimum), _) => for (start, run) in runs {
                let levels = f32x16::load_array_ref(simd, run) - lowest;
                (levels * multipliers.at(simd, start) + offsets.at(simd, start)).store_array(run);
            },
            (_, Some(codebook)) => for (start, run) in runs {
                let indexes = f32x16::load_array_ref(simd, run) + (INTEGER_ANCHOR + 8.0);
                let levels = look_up(simd, codebook.values(), indexes.to_bits());
                (levels * multipliers.at(simd, start)).store_array(run);
            },
            _ => for (start, run) in runs {
                let levels = f32x16::load_array_ref(simd, run) - offsets.at(simd, start);
                (levels * multipliers.at(simd, start)).store_array(run);
            },
        });
    }
}

/// Whether decoding needs [`PanelFactors::restore`].
pub(super) fn needs_restoring(scheme: Scheme) -> bool {
    scheme.extras().offset.is_some() || scheme.extras().codebook.is_some()
}
