//! Quantising, cell by cell: find the maxima, choose the scales, encode, and perhaps measure.

use std::cell::RefCell;

use bytemuck::{cast_slice, cast_slice_mut};
use tensorbits_minifloat::scaled::{
    DecodeKernel, EncodeInput, EncodeKernel, Scales, Scaling, Upcoming, fill_random,
};
use tensorbits_minifloat::{FloatType, Floats, Overflow, Rounding, pack_into, packed_len};
use tensorbits_simd::lanes::EXPONENT;

use super::measure::Comparison;
use super::panel::{Panel, copy_rows};
use super::partition::{Partition, Region, relative};
use super::scaler::reciprocals;
use super::search::Search;
use super::{Buffer, Scaler, maxima, normaliser};
use crate::geometry::Geometry;
use crate::parallel::{self, take};
use crate::{ErrorFigures, ScaleRule, ScaleType};

/// A value was not finite, or was an f64 beyond the range of f32.
pub(crate) struct Refused;

/// One call's checked options.
#[derive(Clone, Copy)]
pub(crate) struct Quantize {
    pub(crate) geometry: Geometry,
    pub(crate) scaler: Scaler,
    pub(crate) rule: ScaleRule,
    pub(crate) rounding: Rounding,
    /// The magnitude that a scale for the whole tensor is chosen for.
    pub(crate) largest: f32,
    pub(crate) measure: bool,
    pub(crate) threads: bool,
}

/// What all jobs of a call share.
struct Worker<'a> {
    task: Quantize,
    partition: Partition,
    values: Floats<'a>,
    encoder: EncodeKernel,
    decoder: DecodeKernel<'a>,
    /// The stored scale, if all blocks have the same.
    shared: Option<&'a [u8]>,
}

#[derive(Default)]
struct Scratch {
    staging: [Buffer<f32>; 2],
    granules: Buffer<u32>,
    maxima: Buffer<u32>,
    multipliers: Buffer<f32>,
    reciprocals: Buffer<f32>,
    search: Search,
    panel: PanelScratch,
}

#[derive(Default)]
struct PanelScratch {
    spread: Buffer<f32>,
    random: Buffer<u32>,
    codes: Buffer<u8>,
    cleaned: Buffer<f32>,
    decoded: Buffer<f32>,
}

thread_local! {
    /// Kept between calls, because allocating it would be most of a small one.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The scales of a cell, ready for its panels.
struct CellScales<'a> {
    cell: &'a Region,
    /// Not filled in if the reciprocals are all that is needed.
    multipliers: &'a [f32],
    /// Set for powers of two, which are faster to multiply by.
    reciprocals: Option<&'a [f32]>,
    any_nan: bool,
    largest_bits: u32,
}

impl Quantize {
    /// The lengths must fit the geometry.
    pub(crate) fn run(
        self,
        values: Floats<'_>,
        data: &mut [u8],
        scales: &mut [u8],
    ) -> Result<ErrorFigures, Refused> {
        let Geometry { bits, last_dim, scale_size, .. } = self.geometry;
        if let Some(geometry) = self.geometry.unpacked() {
            let mut codes = vec![0; values.len()];
            let figures = Self { geometry, ..self }.run(values, &mut codes, scales)?;
            for (codes, row) in
                codes.chunks(last_dim).zip(data.chunks_mut(packed_len(last_dim, bits)))
            {
                pack_into(codes, bits, row).expect("the codes are of the element's width");
            }
            return Ok(figures);
        }
        if scale_size == 0 || values.is_empty() {
            for stored in scales.chunks_mut(self.scaler.scale_type.size()) {
                self.scaler.choose(self.rule, &[self.largest.to_bits()], &mut [0.0], stored);
            }
        }
        if values.is_empty() {
            return Ok(ErrorFigures::default());
        }
        let (shared, mut scales) =
            if scale_size == 0 { (Some(&*scales), &mut [][..]) } else { (None, scales) };

        let element = self.scaler.element;
        DecodeKernel::with(element, bits, |decoder| {
            let worker = Worker {
                task: self,
                partition: Partition::for_two_passes(self.geometry),
                values,
                encoder: EncodeKernel::new(element, self.rounding, Overflow::Saturate, bits),
                decoder,
                shared,
            };
            let (partition, mut data) = (&worker.partition, data);
            let jobs = partition.jobs().map(|job| {
                let data = take(&mut data, partition.bytes(&job.rows, &job.columns).len());
                (data, take(&mut scales, partition.scale_bytes(&job).len()), job)
            });
            parallel::fold(
                self.threads && parallel::worthwhile(values.len()),
                jobs,
                |(data, scales, job)| {
                    SCRATCH.with_borrow_mut(|scratch| worker.job(&job, data, scales, scratch))
                },
                |mut total, figures| {
                    total.merge(figures);
                    total
                },
            )
        })
    }
}

impl Worker<'_> {
    fn job(
        &self,
        job: &Region,
        data: &mut [u8],
        scales: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<ErrorFigures, Refused> {
        let partition = &self.partition;
        let first_scale = partition.scale_bytes(job).start;
        let mut figures = ErrorFigures::default();
        for cell in partition.cells(job) {
            let stored = &mut scales[relative(partition.scale_bytes(&cell), first_scale)];
            self.cell(job, &cell, data, stored, scratch, &mut figures)?;
        }
        Ok(figures)
    }

    fn cell(
        &self,
        job: &Region,
        cell: &Region,
        data: &mut [u8],
        stored: &mut [u8],
        scratch: &mut Scratch,
        figures: &mut ErrorFigures,
    ) -> Result<(), Refused> {
        let (partition, scaler) = (&self.partition, &self.task.scaler);
        let maxima = scratch.maxima.get(partition.blocks(cell));
        if !partition.granules_are_blocks() {
            maxima.fill(0);
        }
        // The last panel stays staged, which for small blocks is the only one.
        let mut panels = partition.panels(cell);
        let mut last = panels.next().expect("a cell is not empty");
        for next in panels {
            let values = last.stage(partition, self.values, &mut scratch.staging);
            maxima::raise(partition, &last, values, &mut scratch.granules, maxima);
            last = next;
        }
        let values = last.stage(partition, self.values, &mut scratch.staging);
        let largest_bits = maxima::raise(partition, &last, values, &mut scratch.granules, maxima);
        if largest_bits >= f32::MAX.to_bits() {
            self.admit(cell, largest_bits)?;
        }

        let multipliers =
            scratch.multipliers.get(if self.shared.is_some() { 1 } else { maxima.len() });
        if self.shared.is_none() {
            scaler.choose(self.task.rule, maxima, multipliers, stored);
        }
        if self.task.rule == ScaleRule::Search {
            scratch.search.improve(partition, &last, scaler, (values, maxima), stored);
        }
        let stored = self.shared.unwrap_or(stored);
        let reciprocals = (scaler.scale_type == ScaleType::E8M0).then(|| {
            let out = scratch.reciprocals.get(stored.len());
            reciprocals(stored, out);
            &*out
        });
        let any_nan =
            reciprocals.is_some() && (largest_bits >= EXPONENT || self.shared == Some(&[u8::MAX]));
        if reciprocals.is_none() || any_nan || self.task.measure {
            scaler.multipliers(stored, multipliers);
        }
        let scales = CellScales { cell, multipliers, reciprocals, any_nan, largest_bits };

        let first_byte = partition.bytes(&job.rows, &job.columns).start;
        let mut encode = |panel: &Panel, values: &[u8]| {
            let out = &mut data[relative(partition.bytes(&panel.rows, &panel.columns), first_byte)];
            self.panel(panel, values, &scales, out, &mut scratch.panel, figures);
        };
        encode(&last, values);
        if (&last.rows, &last.columns) != (&cell.rows, &cell.columns) {
            let is_last =
                |panel: &Panel| (&panel.rows, &panel.columns) == (&last.rows, &last.columns);
            for panel in partition.panels(cell).filter(|panel| !is_last(panel)) {
                encode(&panel, panel.stage(partition, self.values, &mut scratch.staging));
            }
        }
        Ok(())
    }

    /// Decides on a cell whose largest magnitude is the largest f32 or worse.
    #[cold]
    fn admit(&self, cell: &Region, largest_bits: u32) -> Result<(), Refused> {
        // A scale that was chosen beforehand cannot mark the block.
        let marks_nan = self.task.scaler.scale_type == ScaleType::E8M0
            && !self.task.measure
            && self.shared.is_none_or(|stored| stored == [u8::MAX]);
        // Staging turns an f64 that is too large into the largest f32.
        let clipped = self.values.float_type() == FloatType::F64
            && cell.rows.clone().any(|row| {
                let mut indexes = self.partition.values(&(row..row + 1), &cell.columns);
                let beyond = f64::from(f32::MAX).next_up()..f64::INFINITY;
                indexes.any(|index| beyond.contains(&self.values.value(index).abs()))
            });
        if clipped || (largest_bits >= EXPONENT && !marks_nan) { Err(Refused) } else { Ok(()) }
    }

    fn panel(
        &self,
        panel: &Panel,
        values: &[u8],
        scales: &CellScales<'_>,
        out: &mut [u8],
        scratch: &mut PanelScratch,
        figures: &mut ErrorFigures,
    ) {
        let (partition, bits) = (&self.partition, self.partition.geometry.bits);
        let mut values = values;
        if scales.any_nan {
            let multipliers = panel.spread(partition, scales.multipliers, &mut scratch.spread);
            values = without_nan_blocks(values, multipliers, scratch.cleaned.get(panel.len()));
        }
        let scaling = match scales.reciprocals {
            Some(by) => Scaling::Multiply(panel.spread(partition, by, &mut scratch.spread)),
            None => {
                Scaling::Divide(panel.spread(partition, scales.multipliers, &mut scratch.spread))
            }
        };
        let random = self.random_bits(panel, &mut scratch.random);
        let source = self.values.slice(partition.values(&panel.rows, &panel.columns));
        let upcoming = Upcoming::after(source, partition.lookahead(scales.cell, panel));
        let input = EncodeInput { values, scaling, random, finite: true, upcoming };
        let codes = if panel.is_contiguous() {
            self.encoder.run(input, out);
            &*out
        } else {
            let (codes, pitch) =
                (scratch.codes.get(packed_len(panel.len(), bits)), packed_len(panel.stride, bits));
            self.encoder.run(input, codes);
            let len = packed_len(panel.columns.len(), bits);
            copy_rows(codes, pitch, out, partition.geometry.row_bytes(), len);
            codes
        };

        if self.task.measure {
            let multipliers = panel.spread(partition, scales.multipliers, &mut scratch.spread);
            let decoded = scratch.decoded.get(panel.len());
            self.decoder.run(codes, Some(multipliers), decoded.into());
            let largest_element = self.task.scaler.element.largest();
            let normaliser = normaliser(scales.largest_bits);
            let comparison =
                Comparison { originals: values, decoded, multipliers, largest_element, normaliser };
            let count = (panel.rows.len() * panel.columns.len()) as u64;
            figures.merge(ErrorFigures { count, ..comparison.figures() });
        }
    }

    /// Padding gets any bits, since zero never moves.
    fn random_bits<'a>(&self, panel: &Panel, random: &'a mut Buffer<u32>) -> &'a [u32] {
        let Rounding::Stochastic { seed } = self.task.rounding else { return &[] };
        let random = random.get(panel.len());
        let first = self.partition.values(&panel.rows, &panel.columns).start;
        let stretch = if panel.is_contiguous() { panel.len() } else { panel.stride };
        for (row, random) in random.chunks_mut(stretch).enumerate() {
            fill_random(seed, (first + row * self.partition.geometry.columns) as u64, random);
        }
        random
    }
}

/// A copy of `values` with zeros in the blocks whose scale is NaN.
fn without_nan_blocks<'a>(values: &[u8], multipliers: Scales<'_>, out: &'a mut [f32]) -> &'a [u8] {
    cast_slice_mut(out).copy_from_slice(values);
    for (index, value) in out.iter_mut().enumerate() {
        *value = if multipliers.at(index).is_nan() { 0.0 } else { *value };
    }
    cast_slice(out)
}
