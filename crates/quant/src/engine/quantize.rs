//! Quantising, cell by cell: find the maxima, choose the scales, encode, and perhaps measure.

use std::cell::RefCell;

use tensorbits_minifloat::scaled::{DecodeKernel, EncodeKernel, Upcoming};
use tensorbits_minifloat::{FloatType, Floats, Overflow, Rounding, pack_into, packed_len};
use tensorbits_simd::lanes::EXPONENT;

use super::encode::{CellScratch, PanelEncoder, PanelScratch};
use super::panel::Panel;
use super::partition::{Partition, Region, relative};
use super::search::{Cell, Search};
use super::{Buffer, Buffers, Chooser, maxima};
use crate::geometry::Geometry;
use crate::parallel::{self, JOB, take};
use crate::{ErrorFigures, ScaleRule, ScaleType};

/// A value was not finite, or was an f64 beyond the range of f32.
pub(crate) struct Refused;

/// Which of its two steps a call takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Steps {
    ChooseScales,
    /// The buffers hold the scales already.
    Encode,
    Both,
}

/// One call's checked options.
#[derive(Clone, Copy)]
pub(crate) struct Quantize<'a> {
    pub(crate) geometry: Geometry,
    pub(crate) chooser: Chooser,
    pub(crate) rounding: Rounding,
    pub(crate) steps: Steps,
    /// For `search`, a weight for each place on the last axis.
    pub(crate) importance: Option<&'a [f32]>,
    /// The magnitude that a scale for the whole tensor is chosen for.
    pub(crate) largest: f32,
    pub(crate) measure: bool,
    pub(crate) threads: bool,
}

/// What all jobs of a call share.
struct Worker<'a> {
    task: &'a Quantize<'a>,
    partition: &'a Partition,
    values: Floats<'a>,
    encoder: PanelEncoder<'a>,
    /// The stored scale, if all blocks have the same.
    shared: Option<Buffers<&'a [u8]>>,
}

#[derive(Default)]
struct Scratch {
    staging: [Buffer<f32>; 2],
    granules: Buffer<u32>,
    maxima: Buffer<u32>,
    wanted: Buffer<f32>,
    search: Search,
    cell: CellScratch,
    panel: PanelScratch,
}

thread_local! {
    /// Kept between calls, because allocating it would be most of a small one.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Quantize<'_> {
    /// The lengths must fit the geometry.
    pub(crate) fn run(
        &self,
        values: Floats<'_>,
        mut parts: Buffers<&mut [u8]>,
    ) -> Result<ErrorFigures, Refused> {
        let Geometry { bits, last_dim, scale_size, .. } = self.geometry;
        let scheme = self.chooser.scaler.scheme;
        let mut data = std::mem::take(&mut parts.codes);
        if let Some(geometry) = self.geometry.unpacked() {
            let mut codes = vec![0; values.len()];
            let unpacked = Buffers { codes: &mut codes[..], ..parts.slices_mut() };
            let figures = Self { geometry, ..*self }.run(values, unpacked)?;
            for (codes, row) in
                codes.chunks(last_dim).zip(data.chunks_mut(packed_len(last_dim, bits)))
            {
                pack_into(codes, bits, row).expect("the codes are of the element's width");
            }
            return Ok(figures);
        }
        if (scale_size == 0 || values.is_empty()) && self.steps != Steps::Encode {
            for stored in parts.scales.chunks_mut(scheme.scale_type().size()) {
                self.chooser.choose(&[self.largest.to_bits()], &mut [0.0], stored);
            }
            parts.zero_points.iter_mut().for_each(|zero_points| zero_points.fill(0));
        }
        if values.is_empty() {
            return Ok(ErrorFigures::default());
        }
        let mut none = Buffers::new(&mut [][..], &mut [][..]);
        let (shared, stored) = match scale_size {
            0 => (Some(parts.slices()), &mut none),
            _ => (None, &mut parts),
        };

        let partition = &Partition::for_two_passes(self.geometry, self.reads_whole_blocks());
        DecodeKernel::with(scheme.element(), bits, |decoder| {
            let encoder =
                EncodeKernel::new(scheme.element(), self.rounding, Overflow::Saturate, bits);
            let encoder = PanelEncoder { task: self, partition, encoder, decoder };
            let worker = Worker { task: self, partition, values, encoder, shared };
            let jobs = partition.jobs().map(|job| {
                let data = take(&mut data, partition.bytes(&job.rows, &job.columns).len());
                let len = |part| self.geometry.bytes_of(part, job.blocks.clone()).len();
                let stored = stored.as_mut().map_buffers(|part, rest| take(rest, len(part)));
                (data, stored.with_tensor_scale(None), job)
            });
            parallel::fold(
                self.threads && parallel::worthwhile(values.len()),
                jobs,
                |(data, stored, job)| {
                    SCRATCH.with_borrow_mut(|scratch| worker.job(&job, data, stored, scratch))
                },
                |mut total, figures| {
                    total.merge(figures);
                    total
                },
            )
        })
    }

    /// Whether the scales depend on more than the maxima, so that a cell must be one panel.
    fn reads_whole_blocks(&self) -> bool {
        self.steps != Steps::Encode
            && (self.chooser.rule == ScaleRule::Search || self.chooser.fits_lines())
    }
}

impl Worker<'_> {
    fn job(
        &self,
        job: &Region,
        data: &mut [u8],
        mut stored: Buffers<&mut [u8]>,
        scratch: &mut Scratch,
    ) -> Result<ErrorFigures, Refused> {
        let mut figures = ErrorFigures::default();
        let outcome = self.partition.cells(job).try_for_each(|cell| {
            let blocks = relative(cell.blocks.clone(), job.blocks.start);
            let range = |part| self.task.geometry.bytes_of(part, blocks.clone());
            let stored = stored.slices_mut().map_buffers(|part, bytes| &mut bytes[range(part)]);
            self.cell(job, &cell, data, stored, scratch, &mut figures)
        });
        if job.rows.len() * job.columns.len() > 4 * JOB {
            // Only huge blocks make such jobs, and a thread should not keep room for them.
            *scratch = Scratch::default();
        }
        outcome.map(|()| figures)
    }

    #[inline]
    fn cell(
        &self,
        job: &Region,
        cell: &Region,
        data: &mut [u8],
        mut stored: Buffers<&mut [u8]>,
        scratch: &mut Scratch,
        figures: &mut ErrorFigures,
    ) -> Result<(), Refused> {
        let Self { task, partition, .. } = *self;
        let maxima = scratch.maxima.get(cell.blocks.len());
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

        if self.shared.is_none() && task.steps != Steps::Encode {
            if !task.chooser.fits_lines() {
                task.chooser.choose(maxima, scratch.wanted.get(maxima.len()), stored.scales);
            }
            if task.reads_whole_blocks() {
                let cell = Cell { partition, panel: &last, values, maxima };
                scratch.search.run(&task.chooser, &cell, task.importance, &mut stored);
            }
        }
        let stored = self.shared.unwrap_or_else(|| stored.slices());
        if largest_bits >= f32::MAX.to_bits() {
            self.check_extremes(cell, maxima, stored.scales)?;
        }
        if task.steps == Steps::ChooseScales {
            return Ok(());
        }

        let scales = self.encoder.cell_scales(&stored, largest_bits, &mut scratch.cell);
        let first_byte = partition.bytes(&job.rows, &job.columns).start;
        let mut encode = |panel: &Panel, values: &[u8]| {
            let out = &mut data[relative(partition.bytes(&panel.rows, &panel.columns), first_byte)];
            let source = self.values.slice(partition.values(&panel.rows, &panel.columns));
            let input = (values, Upcoming::after(source, partition.lookahead(cell, panel)));
            if let Some(lost) = self.encoder.encode(panel, input, &scales, out, &mut scratch.panel)
            {
                figures.merge(lost);
            }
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

    /// Refuses a cell that holds an f64 beyond the range of f32, or a value that is not finite in a
    /// block whose scale does not say so.
    #[cold]
    fn check_extremes(&self, cell: &Region, maxima: &[u32], scales: &[u8]) -> Result<(), Refused> {
        let can_mark =
            self.task.chooser.scaler.scheme.scale_type() == ScaleType::E8M0 && !self.task.measure;
        let mut blocks = maxima.iter().zip(scales.iter().cycle());
        let are_marked =
            blocks.all(|(&maximum, &code)| maximum < EXPONENT || (can_mark && code == u8::MAX));
        // Staging turns an f64 that is too large into the largest f32.
        let clipped = self.values.float_type() == FloatType::F64
            && cell.rows.clone().any(|row| {
                let mut indexes = self.partition.values(&(row..row + 1), &cell.columns);
                let beyond = f64::from(f32::MAX).next_up()..f64::INFINITY;
                indexes.any(|index| beyond.contains(&self.values.value(index).abs()))
            });
        if clipped || !are_marked { Err(Refused) } else { Ok(()) }
    }
}
