//! Any scheme as the solver sees it: a value is `element × scale + offset`, where the scale and the
//! offset are each a stored number times a unit that does not change.

use fearless_simd::prelude::*;
use tensorbits_minifloat::{Encoder, convert};
use tensorbits_quant::{
    Block, Floats, FloatsMut, Offset, Parts, QuantError, Quantized, ScaleRule, ScaleType, Scheme,
    SecondLevel, TensorScale,
};

use crate::grid::Grid;
use crate::wide::Wide;

/// Trying a scale takes time in the square of the run's length, and gains less in longer runs.
const LONGEST_SEARCHED_RUN: usize = 128;

/// The numbers of the values that share a scale, in one row or in each row of a panel.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Setting<T> {
    /// The stored scale and offset.
    pub(crate) stored: [T; 2],
    /// What they are multiplied by: a tensor scale, the numbers of a block of sub-blocks, or 1.
    pub(crate) units: [T; 2],
}

/// The values that a [`Setting`] offers.
#[derive(Clone, Copy)]
pub(crate) struct Levels<S: Simd> {
    scale: Wide<S>,
    reciprocal: Wide<S>,
    offset: Wide<S>,
}

/// A setting to try, relative to the one under which a run's extremes just fit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    /// The factor on the scale, which is negative to turn the levels round.
    ratio: f32,
    /// With an offset: 0 to meet the run's lowest value, and 1 to meet its highest.
    alignment: f32,
}

#[derive(Debug)]
pub(crate) struct Scaling {
    scheme: Scheme,
    /// The rows and the columns that share a scale.
    pub(crate) extent: [usize; 2],
    /// With a minimum, they count from 0.
    elements: Grid,
    stored_scales: Grid,
    stored_offsets: Grid,
    /// A tensor scale that divides.
    divisor: f32,
    pub(crate) candidates: Vec<Candidate>,
}

/// The length and the width of a scheme's sub-blocks.
fn sub_blocks(scheme: Scheme) -> Option<(usize, u32)> {
    match scheme.extras().second_level {
        Some(SecondLevel::SubBlocks { len, bits }) => Some((len.into(), bits.into())),
        _ => None,
    }
}

/// The length of the runs whose scales are chosen while their values are rounded.
pub(crate) fn searched_run(scheme: Scheme) -> Option<usize> {
    let Block::Run(run) = scheme.block() else { return None };
    let run = sub_blocks(scheme).map_or(run, |(len, _)| len);
    (run <= LONGEST_SEARCHED_RUN && scheme.supports(ScaleRule::Search)).then_some(run)
}

/// Whether the scheme's scales can be chosen while its columns are rounded in this order.
pub(crate) fn searches_in(scheme: Scheme, order: &[usize]) -> bool {
    searched_run(scheme).is_some_and(|run| {
        order.chunk_by(|a, b| a / run == b / run).count() == order.len().div_ceil(run)
    })
}

/// Whether no scales at all are then taken from the start but a tensor scale.
pub(crate) fn searches_all(scheme: Scheme, order: &[usize]) -> bool {
    sub_blocks(scheme).is_none() && searches_in(scheme, order)
}

impl Scaling {
    pub(crate) fn of(start: &Quantized<'_>) -> Self {
        let scheme = start.scheme();
        let extras = scheme.extras();
        let element = scheme.element();
        let elements = match extras.codebook {
            Some(codebook) => Grid::listed(codebook.values().to_vec()),
            None if !element.is_integer() => Grid::of_format(element),
            None if extras.narrow_range => Grid::integers(-element.largest(), element.largest()),
            None if extras.offset == Some(Offset::Minimum) => {
                Grid::integers(0.0, element.largest() - element.lowest())
            }
            None => Grid::integers(element.lowest(), element.largest()),
        };
        let numbers = |signed| match sub_blocks(scheme).map(|(_, bits)| (1 << bits) as f32) {
            Some(count) if extras.signed_scales => Grid::integers(-count / 2.0, count / 2.0 - 1.0),
            Some(count) => Grid::integers(0.0, count - 1.0),
            None => Grid::of_scales(scheme.scale_type(), signed),
        };
        let extent = match scheme.block() {
            Block::Tensor => [usize::MAX; 2],
            Block::Row => [1, usize::MAX],
            Block::Run(run) => [1, sub_blocks(scheme).map_or(run, |(len, _)| len)],
            Block::Tile { rows, columns } => [rows, columns],
        };
        Self {
            scheme,
            extent,
            stored_scales: numbers(extras.signed_scales),
            stored_offsets: if scheme.has_zero_points() { elements.clone() } else { numbers(true) },
            elements,
            divisor: match start.tensor_scale() {
                Some(TensorScale::Divisor(divisor)) => divisor,
                _ => 1.0,
            },
            candidates: candidates(scheme),
        }
    }

    /// The settings of a quantised matrix, in the order of its scales.
    pub(crate) fn read(&self, start: &Quantized<'_>) -> Result<Vec<Setting<f32>>, QuantError> {
        let parts = start.parts();
        let scales = decode(self.scheme.scale_type(), parts.scales)?;
        let minimums = parts.minimums.map(|stored| decode(self.scheme.scale_type(), stored));
        let minimums = minimums.transpose()?;
        let minimum = |block: usize| minimums.as_ref().map_or(0.0, |minimums| minimums[block]);
        if let Some(sub_scales) = parts.sub_scales {
            let number = |byte: u8| match self.scheme.extras().signed_scales {
                true => f32::from(byte.cast_signed()),
                false => f32::from(byte),
            };
            let setting = |at: usize| {
                let block = at / (sub_scales.len() / scales.len());
                let offset = parts.sub_minimums.map_or(0.0, |bytes| number(bytes[at]));
                Setting {
                    stored: [number(sub_scales[at]), offset],
                    units: [scales[block], minimum(block)],
                }
            };
            return Ok((0..sub_scales.len()).map(setting).collect());
        }
        let unit = match parts.tensor_scale {
            Some(TensorScale::Multiplier(multiplier)) => multiplier,
            _ => 1.0,
        };
        let setting = |at: usize| {
            let zero_point = parts.zero_points.map(|bytes| bytes[at].cast_signed().into());
            Setting { stored: [scales[at], zero_point.unwrap_or(minimum(at))], units: [unit, 1.0] }
        };
        Ok((0..scales.len()).map(setting).collect())
    }

    /// Undoes [`read`](Self::read).
    pub(crate) fn write(
        &self,
        settings: &[Setting<f32>],
        parts: &mut Parts<Vec<u8>, TensorScale>,
    ) -> Result<(), QuantError> {
        let numbers = |which: usize| settings.iter().map(move |setting| setting.stored[which]);
        let integers = |which, out: &mut Option<Vec<u8>>| {
            let bytes = out.iter_mut().flatten();
            bytes.zip(numbers(which)).for_each(|(byte, number)| *byte = number as i32 as u8);
        };
        integers(0, &mut parts.sub_scales);
        integers(1, &mut parts.sub_minimums);
        integers(1, &mut parts.zero_points);
        if parts.sub_scales.is_none() {
            let buffers = [&mut parts.scales].into_iter().chain(&mut parts.minimums);
            for (which, out) in buffers.enumerate() {
                encode(self.scheme.scale_type(), &numbers(which).collect::<Vec<_>>(), out)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn levels<S: Simd>(&self, simd: S, setting: &Setting<Wide<S>>) -> Levels<S> {
        let scale = setting.stored[0] * setting.units[0] / self.divisor;
        let offset = setting.stored[1] * self.offset_unit(scale, setting.units);
        Levels { scale, reciprocal: scale.reciprocal(simd), offset }
    }

    /// A zero point counts in steps of the scale, downwards.
    #[inline(always)]
    fn offset_unit<S: Simd>(&self, scale: Wide<S>, units: [Wide<S>; 2]) -> Wide<S> {
        if self.scheme.has_zero_points() { scale * -1.0 } else { units[1] }
    }

    /// The level that is nearest to each value.
    #[inline(always)]
    pub(crate) fn round<S: Simd>(&self, simd: S, levels: &Levels<S>, values: Wide<S>) -> Wide<S> {
        let elements = self.elements.nearest(simd, (values - levels.offset) * levels.reciprocal);
        elements * levels.scale + levels.offset
    }

    /// The setting that `candidate` gives to runs that lie between `low` ≤ 0 and `high` ≥ 0.
    #[inline(always)]
    pub(crate) fn propose<S: Simd>(
        &self,
        simd: S,
        Candidate { ratio, alignment }: Candidate,
        [low, high]: [Wide<S>; 2],
        units: [Wide<S>; 2],
    ) -> Setting<Wide<S>> {
        let Grid { lowest, largest, .. } = self.elements;
        let has_offset = self.scheme.extras().offset.is_some();
        let fitting = if has_offset {
            (high - low) / (largest - lowest)
        } else if ratio > 0.0 {
            (high / largest).max(low / lowest)
        } else {
            (high / -lowest).max(low / -largest)
        };
        let wanted = fitting * ratio * self.divisor * units[0].reciprocal(simd);
        let stored_scale = self.stored_scales.nearest(simd, wanted);
        let mut stored_offset = Wide::splat(simd, 0.0);
        if has_offset {
            let scale = stored_scale * units[0];
            let wanted =
                (low - scale * lowest) * (1.0 - alignment) + (high - scale * largest) * alignment;
            let in_units = wanted * self.offset_unit(scale, units).reciprocal(simd);
            stored_offset = self.stored_offsets.nearest(simd, in_units);
        }
        Setting { stored: [stored_scale, stored_offset], units }
    }
}

/// Each candidate rounds a run differently, so more of them help even where their scales are alike.
fn candidates(scheme: Scheme) -> Vec<Candidate> {
    let extras = scheme.extras();
    let ratios: Vec<f32> = if scheme.scale_type() == ScaleType::E8M0 {
        vec![1.0, 2.0, 0.5]
    } else if scheme.element().is_integer() {
        // The largest value lands between one step short of the last level and two steps past it,
        // for four bits. Wider integers have further to go.
        let half = (1 << (scheme.element().bits() - 1)) as f32;
        let count = if extras.offset.is_some() { 8 } else { 16 };
        let steps = (0..count).map(|at| 3.0 * at as f32 / (count - 1) as f32 - 0.8);
        steps.map(|steps| half / (half + steps * (half / 8.0).sqrt())).collect()
    } else {
        // A float's levels repeat in each binade. These steps miss no E4M3FN scale.
        std::iter::successors(Some(0.8), |ratio| Some(ratio * 1.064)).take(14).collect()
    };
    let variants: &[(f32, f32)] = match extras.offset {
        Some(_) => &[(1.0, 0.5), (1.0, 0.0), (1.0, 1.0)],
        None if extras.signed_scales => &[(1.0, 0.0), (-1.0, 0.0)],
        None => &[(1.0, 0.0)],
    };
    let vary = |ratio: f32| {
        variants.iter().map(move |&(sign, alignment)| Candidate { ratio: sign * ratio, alignment })
    };
    ratios.into_iter().flat_map(vary).collect()
}

fn decode(scale_type: ScaleType, stored: &[u8]) -> Result<Vec<f32>, QuantError> {
    let mut values = vec![0.0_f32; stored.len() / scale_type.size()];
    if let ScaleType::Float(float_type) = scale_type {
        convert(Floats::from_bytes(float_type, stored)?, &mut values)?;
    } else if let Some(format) = scale_type.format() {
        values.iter_mut().zip(stored).for_each(|(value, &code)| *value = format.decode(code));
    }
    Ok(values)
}

fn encode(scale_type: ScaleType, values: &[f32], out: &mut [u8]) -> Result<(), QuantError> {
    if let ScaleType::Float(float_type) = scale_type {
        convert(values, FloatsMut::from_bytes(float_type, out)?)?;
    } else if let Some(format) = scale_type.format() {
        Encoder::new(format).encode_into(values, out)?;
    }
    Ok(())
}
