//! Dequantising, cell by cell: read the scales, then decode and multiply.

use std::cell::RefCell;
use std::convert::Infallible;

use tensorbits_minifloat::scaled::DecodeKernel;
use tensorbits_minifloat::{FloatType, FloatsMut, convert, packed_len, unpack_into};

use super::extras::{PanelFactors, needs_restoring};
use super::panel::{Panel, copy_rows};
use super::partition::{Partition, Region, relative};
use super::scaler::{FactorScratch, Factors};
use super::{Buffer, Buffers, LANES, Scaler, WHOLE};
use crate::geometry::Geometry;
use crate::parallel::{self, take};

/// One call's checked options.
#[derive(Clone, Copy)]
pub(crate) struct Dequantize {
    pub(crate) geometry: Geometry,
    pub(crate) scaler: Scaler,
    pub(crate) threads: bool,
}

/// What all jobs of a call share.
struct Worker<'a> {
    scaler: Scaler,
    partition: Partition,
    decoder: DecodeKernel<'a>,
    parts: Buffers<&'a [u8]>,
    target: FloatType,
    streamed: bool,
}

#[derive(Default)]
struct Scratch {
    factors: FactorScratch,
    spread: [Buffer<f32>; 2],
    padded: [Buffer<u8>; 2],
    elements: Buffer<f32>,
}

thread_local! {
    /// Kept between calls, because allocating it would be most of a small one.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Dequantize {
    /// The lengths must fit the geometry.
    pub(crate) fn run(self, parts: Buffers<&[u8]>, out: FloatsMut<'_>) {
        let Geometry { bits, last_dim, values, .. } = self.geometry;
        if let Some(geometry) = self.geometry.unpacked() {
            let mut codes = vec![0; values];
            for (row, codes) in
                parts.codes.chunks(packed_len(last_dim, bits)).zip(codes.chunks_mut(last_dim))
            {
                unpack_into(row, bits, codes).expect(WHOLE);
            }
            return Self { geometry, ..self }.run(Buffers { codes: &codes, ..parts }, out);
        } else if values == 0 {
            return;
        }
        DecodeKernel::with(self.scaler.scheme.element(), bits, |decoder| {
            let worker = Worker {
                scaler: self.scaler,
                partition: Partition::for_one_pass(
                    self.geometry,
                    needs_restoring(self.scaler.scheme),
                ),
                decoder,
                parts,
                target: out.float_type(),
                streamed: out.is_streamed(),
            };
            let (partition, mut out) = (&worker.partition, out.into_bytes());
            let jobs = partition.jobs().map(|job| {
                let count = partition.values(&job.rows, &job.columns).len();
                (take(&mut out, count * worker.target.size()), job)
            });
            let work = |(out, job)| {
                SCRATCH.with_borrow_mut(|scratch| worker.job(&job, out, scratch));
                Ok::<_, Infallible>(())
            };
            let Ok(()) = parallel::fold(
                self.threads && parallel::worthwhile(values),
                jobs,
                work,
                |(), ()| (),
            );
        });
    }
}

impl Worker<'_> {
    fn job(&self, job: &Region, out: &mut [u8], scratch: &mut Scratch) {
        let partition = &self.partition;
        let mut out = FloatsMut::from_bytes(self.target, out).expect(WHOLE).streamed(self.streamed);
        let first = partition.values(&job.rows, &job.columns).start;
        for cell in partition.cells(job) {
            let range = |part| partition.geometry.bytes_of(part, cell.blocks.clone());
            let stored = match partition.geometry.scale_size {
                0 => self.parts,
                _ => self.parts.map_buffers(|part, bytes| &bytes[range(part)]),
            };
            let halved = self.decoder.halved().filter(|_| self.scaler.can_double(stored.scales));
            let (decoder, factors) = match halved {
                Some(halved) => {
                    (halved, Factors::doubled_powers(stored.scales, &mut scratch.factors))
                }
                None => (self.decoder, self.scaler.factors(&stored, &mut scratch.factors)),
            };
            for panel in partition.panels(&cell) {
                let out = out.slice(relative(partition.values(&panel.rows, &panel.columns), first));
                let factors = PanelFactors::new(partition, &panel, factors, &mut scratch.spread);
                let decode = |codes: &[u8], out: FloatsMut<'_>| {
                    self.decode(decoder, codes, factors, out, &mut scratch.elements);
                };
                self.panel(&panel, decode, out, &mut scratch.padded);
            }
        }
    }

    fn decode(
        &self,
        decoder: DecodeKernel<'_>,
        codes: &[u8],
        factors: PanelFactors<'_>,
        out: FloatsMut<'_>,
        elements: &mut Buffer<f32>,
    ) {
        if !needs_restoring(self.scaler.scheme) {
            decoder.run(codes, Some(factors.multipliers), out);
            return;
        }
        let elements = elements.get(out.len().next_multiple_of(LANES));
        decoder.run(codes, None, (&mut elements[..out.len()]).into());
        factors.restore(self.scaler.scheme, elements);
        convert(&elements[..out.len()], out).expect(WHOLE);
    }

    /// Lends `decode` the panel's codes and values with its rows padded.
    fn panel(
        &self,
        panel: &Panel,
        decode: impl FnOnce(&[u8], FloatsMut<'_>),
        out: FloatsMut<'_>,
        [padded_codes, padded_values]: &mut [Buffer<u8>; 2],
    ) {
        let geometry = &self.partition.geometry;
        let codes = &self.parts.codes[self.partition.bytes(&panel.rows, &panel.columns)];
        if panel.is_contiguous() || panel.rows.len() == 1 {
            return decode(codes, out);
        }
        let (width, size) = (panel.columns.len(), self.target.size());
        let pitch = packed_len(panel.stride, geometry.bits);
        let padded_codes = padded_codes.get(pitch * panel.rows.len());
        copy_rows(
            codes,
            geometry.row_bytes(),
            padded_codes,
            pitch,
            packed_len(width, geometry.bits),
        );
        let values = padded_values.get(panel.len() * size);
        let padded = FloatsMut::from_bytes(self.target, values).expect(WHOLE);
        decode(padded_codes, padded);
        copy_rows(
            values,
            panel.stride * size,
            out.into_bytes(),
            geometry.columns * size,
            width * size,
        );
    }
}
