//! Choosing scales from all of a block's values: the `search` rule, and `max` where it needs more
//! than the largest magnitude.
//!
//! ```text
//! for each 16 blocks of a cell:
//!     gather them into a bundle, one block to a lane                       gather.rs
//!     list candidates that the scheme can store
//!         scales of one byte: the codes beside the standard rule's         here
//!         float scales: roundings of a line fitted by least squares        lines.rs
//!     keep, in each lane, the candidate with the least squared error       bundle.rs
//! ```
//!
//! Most MX and NVFP4 blocks are settled beforehand, by powers.rs and screen.rs.
//!
//! Since a lane keeps to its block, errors are added in the same order at every vector width.

mod bundle;
mod gather;
mod grid;
mod lines;
mod powers;
mod screen;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, i32x16, u8x64};
use tensorbits_minifloat::{FloatFormat, FloatsMut, convert};
use tensorbits_simd::level;

use self::bundle::Bundle;
use self::gather::Gather;
use self::grid::{Choice, Lanes, Units};
pub(super) use self::grid::{Levels, codebook_index};
use self::lines::Lines;
use self::powers::Neighbours;
use super::extras::INTEGER_ANCHOR;
use super::panel::Panel;
use super::partition::Partition;
use super::{Buffer, Buffers, Chooser, LANES, WHOLE};
use crate::ScaleType;

/// A cell that is one panel.
pub(super) struct Cell<'a> {
    pub(super) partition: &'a Partition,
    pub(super) panel: &'a Panel,
    pub(super) values: &'a [u8],
    pub(super) maxima: &'a [u32],
}

/// Scratch space.
#[derive(Default)]
pub(super) struct Search {
    bundler: Bundler,
    blocks: Buffer<u32>,
    neighbours: Buffer<u8>,
    wide_codes: Buffer<u32>,
    candidates: Vec<Choice>,
    /// The scales and offsets that won, and the units of their sub-blocks.
    results: [Buffer<f32>; 4],
}

/// Room for a bundle's values and weights.
#[derive(Default)]
struct Bundler {
    values: Buffer<f32>,
    weights: Buffer<f32>,
    ones: Buffer<f32>,
    /// The importances, laid out as the panel's values are.
    importance: Buffer<f32>,
    padded: Buffer<u8>,
}

impl Search {
    /// Stores the cell's scales. Those of one byte must hold the standard rule's choice.
    pub(super) fn run(
        &mut self,
        chooser: &Chooser,
        cell: &Cell<'_>,
        importance: Option<&[f32]>,
        stored: &mut Buffers<&mut [u8]>,
    ) {
        let gather = Gather::new(cell);
        self.bundler.prepare(cell, &gather, importance);
        let source = Source { cell, gather, is_weighted: importance.is_some() };
        match chooser.scaler.scheme.scale_type() {
            ScaleType::Float(_) => self.fit_lines(chooser, &source, stored),
            _ => self.improve_codes(chooser, &source, stored.scales),
        }
    }

    fn improve_codes(&mut self, chooser: &Chooser, source: &Source<'_>, codes: &mut [u8]) {
        let scheme = chooser.scaler.scheme;
        let levels = chooser.levels;
        let blocks = self.blocks.get(codes.len());
        let neighbours = self.neighbours.get(codes.len());
        let geometry = &source.cell.partition.geometry;
        let is_unweighted_float = !source.is_weighted && !scheme.element().is_integer();
        let has_one_neighbour = is_unweighted_float && scheme.scale_type() == ScaleType::E8M0;
        let is_nvfp4_row = is_unweighted_float
            && (scheme.element(), geometry.block_columns) == (FloatFormat::E2M1, 16);
        let mut count = codes.len();
        if has_one_neighbour {
            let run = geometry.block_rows * geometry.block_columns;
            Neighbours::new(chooser, run).fill(source.cell.maxima, codes, neighbours);
            if codes == neighbours {
                return;
            }
        }
        if has_one_neighbour && !source.gather.needs_adjacent_blocks() {
            count = list_differences(codes, neighbours, blocks);
        } else if is_nvfp4_row {
            count = screen::settle(chooser, source.cell, codes, self.wide_codes.get(count), blocks);
        } else {
            blocks.iter_mut().zip(0..).for_each(|(slot, block)| *slot = block);
        }
        let Self { bundler, candidates, .. } = self;
        dispatch!(level(), simd => for blocks in blocks[..count].chunks(LANES) {
            candidates.clear();
            if has_one_neighbour {
                candidates.push(codes_in_lanes(simd, codes, blocks));
                candidates.push(codes_in_lanes(simd, neighbours, blocks));
            } else {
                list_nearby_codes(simd, chooser, codes_in_lanes(simd, codes, blocks), candidates);
            }
            let bundle = bundler.bundle(simd, source, levels, blocks);
            let best = bundle.best(&chooser.scaler, &Units::ONE, candidates);
            let winners = (f32x16::load_array(simd, best.scale) + INTEGER_ANCHOR).to_bits();
            for (&block, &code) in blocks.iter().zip(winners.as_slice()) {
                codes[block as usize] = code as u8;
            }
        });
    }

    fn fit_lines(
        &mut self,
        chooser: &Chooser,
        source: &Source<'_>,
        stored: &mut Buffers<&mut [u8]>,
    ) {
        let count = source.cell.maxima.len();
        let lines = Lines::new(chooser, source.gather.len());
        let blocks = self.blocks.get(count);
        blocks.iter_mut().zip(0..).for_each(|(slot, block)| *slot = block);
        let Self { bundler, candidates, results, .. } = self;
        let mut results = results.each_mut().map(|buffer| buffer.get(count + LANES));
        let per_bundle = source.gather.blocks_per_bundle();
        dispatch!(level(), simd => for blocks in blocks.chunks(per_bundle) {
            let bundle = bundler.bundle(simd, source, lines.levels, blocks);
            let fitted = lines.fit(&bundle);
            let units = lines.units(&fitted);
            candidates.clear();
            lines.list_candidates(&bundle, &fitted, &units, candidates);
            let best = bundle.best(&chooser.scaler, &units, candidates);
            for (result, lanes) in results.iter_mut().zip([best.scale, best.offset, units.scale, units.minimum]) {
                result[blocks[0] as usize..][..LANES].copy_from_slice(&lanes);
            }
        });
        store(chooser, results.map(|result| &mut result[..count]), stored);
    }
}

/// Where a cell's bundles come from.
struct Source<'a> {
    cell: &'a Cell<'a>,
    gather: Gather,
    is_weighted: bool,
}

impl Bundler {
    fn prepare(&mut self, cell: &Cell<'_>, gather: &Gather, importance: Option<&[f32]>) {
        let Cell { partition, panel, .. } = *cell;
        let Some(importance) = importance else {
            let ones = self.ones.get(gather.depth() * LANES);
            if ones[ones.len() - 1] != 1.0 {
                ones.fill(1.0);
            }
            return;
        };
        let rows = self.importance.get(panel.len()).chunks_mut(panel.stride);
        for (row, out) in panel.rows.clone().zip(rows) {
            let (mut out, padding) = out.split_at_mut(panel.columns.len());
            padding.fill(0.0);
            // A row of the geometry may be many of the tensor's, joined.
            let mut column =
                partition.values(&(row..row + 1), &panel.columns).start % importance.len();
            while !out.is_empty() {
                let len = out.len().min(importance.len() - column);
                crate::parallel::take(&mut out, len).copy_from_slice(&importance[column..][..len]);
                column = 0;
            }
        }
    }

    #[inline(always)]
    fn bundle<S: Simd>(
        &mut self,
        simd: S,
        source: &Source<'_>,
        levels: Levels,
        blocks: &[u32],
    ) -> Bundle<'_, S> {
        let Source { cell, gather, is_weighted } = source;
        let values = self.values.get(gather.depth() * LANES).as_chunks_mut().0;
        let weights = if *is_weighted { &mut self.weights } else { &mut self.ones };
        let weights = weights.get(gather.depth() * LANES).as_chunks_mut().0;
        gather.run(simd, cell.values, blocks, &mut self.padded, values);
        if *is_weighted {
            let importance = bytemuck::cast_slice(self.importance.get(cell.panel.len()));
            gather.run(simd, importance, blocks, &mut self.padded, weights);
        }
        Bundle::new(simd, levels, values, (weights, *is_weighted), gather.blocks_per_bundle() == 1)
    }
}

/// Lists the indexes at which two slices differ, and returns their number.
fn list_differences(left: &[u8], right: &[u8], out: &mut [u32]) -> usize {
    dispatch!(level(), simd => {
        let mut count = 0;
        for (first, (left, right)) in (0..).step_by(64).zip(left.chunks(64).zip(right.chunks(64))) {
            let mut padded = [u8x64::splat(simd, 0); 2];
            match (left.as_array::<64>(), right.as_array::<64>()) {
                (Some(left), Some(right)) => padded = [u8x64::load_array_ref(simd, left), u8x64::load_array_ref(simd, right)],
                _ => {
                    padded[0].as_mut_slice()[..left.len()].copy_from_slice(left);
                    padded[1].as_mut_slice()[..right.len()].copy_from_slice(right);
                }
            }
            count += list_bits(padded[0].simd_ne(padded[1]).to_bitmask(), first, &mut out[count..]);
        }
        count
    })
}

/// Lists `first` plus the place of each bit that is set, and returns their number.
#[inline(always)]
fn list_bits(mut bits: u64, first: usize, out: &mut [u32]) -> usize {
    let count = bits.count_ones() as usize;
    for slot in &mut out[..count] {
        *slot = first as u32 + bits.trailing_zeros();
        bits &= bits - 1;
    }
    count
}

#[inline(always)]
fn codes_in_lanes<S: Simd>(simd: S, codes: &[u8], blocks: &[u32]) -> Choice {
    let mut lanes = [0; LANES];
    lanes.iter_mut().zip(blocks).for_each(|(lane, &block)| *lane = codes[block as usize].into());
    let scale: f32x16<S> = i32x16::load_array(simd, lanes).to_float();
    Choice { scale: scale.to_array(), ..Choice::default() }
}

/// Lists the `standard` codes of one-byte scales, and those beside them. For NVFP4 a wider range
/// gains nothing.
#[inline(always)]
fn list_nearby_codes<S: Simd>(simd: S, chooser: &Chooser, standard: Choice, out: &mut Vec<Choice>) {
    let (steps, lowest): (&[f32], f32) = match chooser.scaler.scheme.scale_type() {
        ScaleType::E8M0 => (&[1.0, -1.0], 0.0),
        _ => (&[-2.0, -1.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 1.0),
    };
    let highest = f32::from(chooser.highest_code);
    out.push(standard);
    for &step in steps {
        let codes = (f32x16::load_array(simd, standard.scale) + step).max(lowest).min(highest);
        out.push(Choice { scale: codes.to_array(), ..standard });
    }
}

/// Writes each block's scale and offset and, for sub-blocks, their units.
fn store(
    chooser: &Chooser,
    [scales, offsets, scale_units, minimum_units]: [&mut [f32]; 4],
    stored: &mut Buffers<&mut [u8]>,
) {
    let ScaleType::Float(float_type) = chooser.scaler.scheme.scale_type() else { unreachable!() };
    let store_integers = |numbers: &[f32], out: &mut [u8]| {
        for (out, number) in out.iter_mut().zip(numbers) {
            *out = (number + INTEGER_ANCHOR).to_bits() as u8;
        }
    };
    let store_floats =
        |numbers: &[f32], units: &mut [f32], out: &mut [u8], integers: Option<&mut [u8]>| {
            let out = FloatsMut::from_bytes(float_type, out).expect(WHOLE);
            let Some(integers) = integers else { return convert(numbers, out).expect(WHOLE) };
            store_integers(numbers, integers);
            let group = numbers.len() / out.len();
            (0..out.len()).for_each(|block| units[block] = units[block * group]);
            convert(&units[..out.len()], out).expect(WHOLE);
        };
    let stored = stored.slices_mut();
    store_floats(scales, scale_units, stored.scales, stored.sub_scales);
    if let Some(zero_points) = stored.zero_points {
        store_integers(offsets, zero_points);
    } else if let Some(minimums) = stored.minimums {
        store_floats(offsets, minimum_units, minimums, stored.sub_minimums);
    }
}
