//! Dequantising, cell by cell: read the scales, then decode and multiply.

use std::cell::RefCell;
use std::convert::Infallible;

use tensorbits_minifloat::scaled::{DecodeKernel, Scales};
use tensorbits_minifloat::{FloatType, FloatsMut, packed_len, unpack_into};

use super::panel::{Panel, copy_rows};
use super::partition::{Partition, Region, relative};
use super::{Buffer, Scaler};
use crate::geometry::Geometry;
use crate::parallel::{self, take};

const WHOLE: &str = "the geometry counts whole values";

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
    data: &'a [u8],
    scales: &'a [u8],
    target: FloatType,
    streamed: bool,
}

#[derive(Default)]
struct Scratch {
    multipliers: Buffer<f32>,
    spread: Buffer<f32>,
    padded: [Buffer<u8>; 2],
}

thread_local! {
    /// Kept between calls, because allocating it would be most of a small one.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Dequantize {
    /// The lengths must fit the geometry.
    pub(crate) fn run(self, data: &[u8], scales: &[u8], out: FloatsMut<'_>) {
        let Geometry { bits, last_dim, values, .. } = self.geometry;
        if let Some(geometry) = self.geometry.unpacked() {
            let mut codes = vec![0; values];
            for (row, codes) in
                data.chunks(packed_len(last_dim, bits)).zip(codes.chunks_mut(last_dim))
            {
                unpack_into(row, bits, codes).expect(WHOLE);
            }
            return Self { geometry, ..self }.run(&codes, scales, out);
        } else if values == 0 {
            return;
        }
        DecodeKernel::with(self.scaler.element, bits, |decoder| {
            let worker = Worker {
                scaler: self.scaler,
                partition: Partition::for_one_pass(self.geometry),
                decoder,
                data,
                scales,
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
            let (stored, count) = match partition.geometry.scale_size {
                0 => (self.scales, 1),
                _ => (&self.scales[partition.scale_bytes(&cell)], partition.blocks(&cell)),
            };
            let multipliers = scratch.multipliers.get(count);
            self.scaler.multipliers(stored, multipliers);
            for panel in partition.panels(&cell) {
                let out = out.slice(relative(partition.values(&panel.rows, &panel.columns), first));
                let scales = panel.spread(partition, multipliers, &mut scratch.spread);
                self.panel(&panel, scales, out, &mut scratch.padded);
            }
        }
    }

    fn panel(
        &self,
        panel: &Panel,
        scales: Scales<'_>,
        out: FloatsMut<'_>,
        [padded_codes, padded_values]: &mut [Buffer<u8>; 2],
    ) {
        let geometry = &self.partition.geometry;
        let codes = &self.data[self.partition.bytes(&panel.rows, &panel.columns)];
        if panel.is_contiguous() || panel.rows.len() == 1 {
            self.decoder.run(codes, Some(scales), out);
            return;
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
        self.decoder.run(padded_codes, Some(scales), padded);
        copy_rows(
            values,
            panel.stride * size,
            out.into_bytes(),
            geometry.columns * size,
            width * size,
        );
    }
}
