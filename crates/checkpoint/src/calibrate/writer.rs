//! Between a selection of matrices, calibration and the output.

use std::cell::Cell;
use std::path::Path;

use tensorbits_container::Output;
use tensorbits_minifloat::convert;
use tensorbits_quant::Quantized;

use super::job::Job;
use super::report::CalibrationReport;
use super::request::{Receiver, Request};
use crate::encode::choose_rule;
use crate::engine::form::Activations;
use crate::error::Result;
use crate::plain::read::{floats, floats_mut};
use crate::plain::source::Weight;
use crate::retarget::stored_scheme;
use crate::selection::chosen::Chosen;
use crate::sink::{Placed, Sink};
use crate::stream::cut::Piece;
use crate::stream::workers::Stream;
use crate::write::PlainCopy;

pub(crate) fn request_for<'a>(chosen: &Chosen<'a>) -> Result<Request<'a>> {
    let Chosen { matrix, form, fused, unit_tensor_scale, .. } = chosen.clone();
    Ok(Request {
        matrix,
        scheme: stored_scheme(chosen),
        rule: choose_rule(form.scheme, None)?,
        fused,
        unit_tensor_scale,
        input_scheme: form.input_scheme(),
        has_input_scale: form.activations == Activations::Static,
    })
}

/// An output whose other tensors are written.
#[derive(Debug)]
pub(crate) struct Writer<'a> {
    pub(crate) output: Output<'a>,
    /// One for each request, and where it goes.
    pub(crate) chosen: &'a [Chosen<'a>],
    pub(crate) placed: &'a [Placed],
    pub(crate) copies: &'a [PlainCopy<'a>],
}

impl<'a> Writer<'a> {
    /// Runs `job` into the output, and gives that to `commit`.
    /// The stream advances by the matrices' bytes and the job's cost.
    pub(crate) fn finish(
        self,
        job: Job<'_>,
        destination: &Path,
        stream: &Stream<'_>,
        commit: impl FnOnce(Output<'a>) -> Result<()>,
    ) -> Result<CalibrationReport> {
        let bytes: u64 = self.chosen.iter().map(|chosen| chosen.matrix.stored_bytes()).sum();
        let cost = (bytes + job.cost) as f64;
        let done = Cell::new(0);
        let progress = |share: f64| {
            let now = done.get().max((share * cost) as u64);
            stream.advance(now - done.replace(now))
        };
        job.run(destination, self, &progress, |writer| commit(writer.output))
    }
}

impl Receiver for Writer<'_> {
    fn matrix(&self, index: usize, quantized: Quantized<'_>, input: Option<f32>) -> Result<()> {
        let chosen = &self.chosen[index];
        let sink = Sink { output: &self.output, placed: &self.placed[index], chosen };
        let [rows, columns] = chosen.matrix.sides();
        let scheme = quantized.scheme();
        let whole = Piece::new(0..rows, 0..columns, columns);
        sink.write(&whole, scheme, quantized.into_parts().slices_mut())?;
        input.map_or(Ok(()), |multiplier| sink.write_input_scale(multiplier))
    }

    fn plain(&self, weight: &Weight<'_>, first_row: usize, values: &[f32]) -> Result<()> {
        let copy = self.copies.iter().find(|copy| copy.weight.name == weight.name);
        let copy = copy.expect("a tensor that is not quantised is copied");
        let matrix = copy.matrix().expect("it holds floats");
        let [_, columns] = matrix.sides();
        let piece = Piece::new(first_row..first_row + values.len() / columns, 0..columns, columns);
        let mut bytes = vec![0; values.len() * matrix.float_type.size()];
        convert(values, floats_mut(matrix.float_type, &mut bytes)).expect("the lengths are equal");
        let rounded = floats(matrix.float_type, &bytes);
        matrix.ensure_finite(&piece, rounded)?;
        copy.write(&self.output, &piece, rounded)
    }
}
