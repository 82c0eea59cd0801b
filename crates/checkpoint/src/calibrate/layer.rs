//! Calibrating one layer.
//!
//! The original model and the quantised one go through it side by side. Each stage is solved for the
//! inputs that the quantised stages before it give, and aims at the original's outputs.

use std::collections::HashSet;

use tensorbits_quant::{Quantized, parallel};
use tensorbits_transformer::{
    Layer, MatrixView, Pass, Precision, Stage, Stream, TensorId, add_moment,
};

use super::moments::{Inputs, Moments};
use super::report::CalibrationNotes;
use super::request::{Progress, quantizers, solver_for};
use super::subject::{Member, Subject, read_all};
use crate::error::Result;

#[derive(Debug)]
pub(super) struct SolvedMatrix {
    pub(super) id: TensorId,
    pub(super) quantized: Quantized<'static>,
    /// The largest magnitude among its inputs, or 0 if it has no scale for them.
    pub(super) largest_input: f32,
}

/// The residual streams of the calibration tokens.
#[derive(Debug)]
pub(super) struct Streams {
    pub(super) original: Stream,
    pub(super) quantized: Stream,
    /// The tokens with which windows start.
    pub(super) starts: Vec<usize>,
}

/// Takes the streams through the layer at `index`, and gives the members of its stages in order.
pub(super) fn calibrate_layer(
    subject: &Subject<'_>,
    index: usize,
    streams: &mut Streams,
    notes: &mut CalibrationNotes,
    progress: Progress<'_>,
) -> Result<Vec<SolvedMatrix>> {
    let layer = subject.model().layer(index)?;
    let mut work = Work {
        subject,
        changed: layer.clone(),
        original: streams.original.enter(&layer),
        quantized: streams.quantized.enter(&layer),
        layer: &layer,
        starts: &streams.starts,
        pooled: None,
        notes,
        solved: Vec::new(),
    };
    let stages = subject.config().stages(index);
    for (done, &stage) in stages.iter().enumerate() {
        let members = subject.members(index, stage);
        if !members.is_empty() {
            work.solve_stage(stage, &members)?;
        }
        work.original.advance(&layer);
        work.quantized.advance_behind(&work.changed, &work.original);
        progress((done + 1) as f64 / stages.len() as f64)?;
    }
    let mut solved = work.solved;
    share_largest_inputs(subject, index, &mut solved);
    Ok(solved)
}

struct Work<'a> {
    subject: &'a Subject<'a>,
    /// The layer with its original weights, and with those that are quantised so far.
    layer: &'a Layer<'a>,
    changed: Layer<'a>,
    original: Pass<'a>,
    quantized: Pass<'a>,
    starts: &'a [usize],
    /// The moment of the inputs of all experts.
    pooled: Option<Vec<f32>>,
    notes: &'a mut CalibrationNotes,
    solved: Vec<SolvedMatrix>,
}

impl Work<'_> {
    fn solve_stage(&mut self, stage: Stage, members: &[Member<'_>]) -> Result<()> {
        let requests: Vec<_> = members.iter().map(|member| member.request).collect();
        let Moments { tokens, moment, mut lack } = self.gather(stage);
        let solver = solver_for(&requests, moment, tokens as u64, self.notes)?;
        let inputs = self.quantized.inputs();
        let largest_input = match requests.iter().any(|request| request.has_input_scale) {
            true => parallel::largest_magnitude(inputs.values()) as f32,
            false => 0.0,
        };

        let matrices = read_all(self.subject.model(), members)?;
        let quantizers = quantizers(&matrices);
        for ((member, quantizer), (request, mut values)) in
            members.iter().zip(quantizers).zip(matrices)
        {
            let halves = lack.of_outputs(self.layer.linears(stage)[member.place].weights());
            let repair = solver.repair([&halves[0], &halves[1]]);
            drop(halves);
            let solution = repair
                .and_then(|repair| solver.solve_repairing(&values, quantizer, &repair))
                .map_err(|error| request.failure(error))?;
            let quantized = solution.quantized;
            quantized.dequantize_into(&mut values).map_err(|error| request.failure(error))?;
            let decoded = MatrixView::new(&values, inputs.columns());
            self.changed.linears_mut(stage)[member.place].set_weights(decoded);
            self.solved.push(SolvedMatrix { id: member.id, quantized, largest_input });
        }
        Ok(())
    }

    fn gather(&mut self, stage: Stage) -> Moments {
        let Self { original, quantized, layer, starts, .. } = &*self;
        let mut moments = Inputs { original, quantized, layer, stage, starts }.gather();
        // An expert may see few tokens, and those that go to the others are much like them.
        if let Stage::MlpInput(Some(_)) = stage {
            let all = self.quantized.mlp_inputs();
            let pooled = self.pooled.get_or_insert_with(|| {
                let mut pooled = vec![0.0; all.columns() * all.columns()];
                add_moment(all, Precision::Fast, &mut pooled);
                pooled
            });
            moments.lean_on(pooled, all.columns() / 2);
        }
        moments
    }
}

/// Engines run a layer's experts under one scale for each of their two inputs, and an expert that
/// saw few tokens has not seen its largest input.
fn share_largest_inputs(subject: &Subject<'_>, layer: usize, matrices: &mut [SolvedMatrix]) {
    let Some(experts) = subject.config().layers[layer].experts else { return };
    for stage in [Stage::MlpInput, Stage::MlpOutput] {
        let members =
            (0..experts.count).flat_map(|expert| subject.members(layer, stage(Some(expert))));
        let ids: HashSet<_> = members.map(|member| member.id).collect();
        let mut sharing: Vec<_> = matrices.iter_mut().filter(|one| ids.contains(&one.id)).collect();
        let largest = sharing.iter().map(|one| one.largest_input).fold(0.0, f32::max);
        sharing.iter_mut().for_each(|one| one.largest_input = largest);
    }
}
