//! The way of some tokens through one layer, stage by stage.

use std::ops::Range;

use rayon::prelude::*;
use tensorbits_minifloat::FloatsMut;

use crate::attention::Cache;
use crate::layer::{Layer, Stage};
use crate::linear::project;
use crate::matrix::{Matrix, MatrixView, copy, split};
use crate::product::ROW_BLOCK;
use crate::routing::{Routed, Routing};
use crate::vector;
use crate::weights::Norm;

/// The inputs of the stages. They are kept between layers, since new memory is slow to touch.
#[derive(Debug, Default)]
pub(crate) struct Buffers {
    /// The residual stream after the norm, for attention or the MLP.
    normed: Matrix,
    /// The rows of that which go to one expert.
    routed: Matrix,
    /// What attention or the MLP computes before its last matrix.
    inner: Matrix,
}

/// The next tokens of one sequence.
#[derive(Debug)]
pub(crate) struct Span<'a> {
    pub(crate) tokens: usize,
    /// The tokens before them. Without it, the span is a whole sequence.
    pub(crate) cache: Option<&'a mut Cache>,
}

/// A [`Stream`](crate::Stream) on its way through a layer. It stops before each stage, so that the
/// caller can see the stage's inputs and change its weights.
#[derive(Debug)]
pub struct Pass<'a> {
    residual: &'a mut [f32],
    width: usize,
    spans: Vec<Span<'a>>,
    buffers: &'a mut Buffers,
    routing: Routing,
    stage: Option<Stage>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        layer: &Layer<'_>,
        residual: &'a mut [f32],
        spans: Vec<Span<'a>>,
        buffers: &'a mut Buffers,
    ) -> Self {
        let width = layer.config.hidden_size;
        let stage = Some(Stage::AttentionInput);
        let mut pass = Self { residual, width, spans, buffers, routing: Routing::default(), stage };
        pass.normalize(layer, Norm::AttentionInput);
        pass
    }

    /// The stage that runs next, or `None` once the layer is done.
    pub fn stage(&self) -> Option<Stage> {
        self.stage
    }

    /// The inputs of that stage's linear layers, before any quantising and in the type of the
    /// products' operands. They have a row for each token, or for each that is
    /// [`routed`](Self::routed). Panics once the layer is done.
    pub fn inputs(&self) -> MatrixView<'_> {
        match self.stage.expect("a stage is left") {
            Stage::AttentionInput | Stage::MlpInput(None) => self.buffers.normed.view(),
            Stage::MlpInput(Some(_)) => self.buffers.routed.view(),
            Stage::AttentionOutput | Stage::MlpOutput(_) => self.buffers.inner.view(),
        }
    }

    /// The inputs of the MLP for all the tokens, whichever experts they go to. Panics unless the
    /// next stage is one of an MLP.
    pub fn mlp_inputs(&self) -> MatrixView<'_> {
        let in_mlp = matches!(self.stage, Some(Stage::MlpInput(_) | Stage::MlpOutput(_)));
        assert!(in_mlp, "the next stage is {:?}", self.stage);
        self.buffers.normed.view()
    }

    /// The tokens of the next stage, if it is an expert's. There may be none.
    pub fn routed(&self) -> Option<&[Routed]> {
        match self.stage? {
            Stage::MlpInput(expert) | Stage::MlpOutput(expert) => {
                Some(&self.routing.experts[expert?])
            }
            Stage::AttentionInput | Stage::AttentionOutput => None,
        }
    }

    /// The residual stream in f32, with all that the stages so far have added.
    pub fn residual(&self) -> MatrixView<'_> {
        MatrixView::new(&*self.residual, self.width)
    }

    /// Runs the next stage with the weights that `layer` has now.
    pub fn advance(&mut self, layer: &Layer<'_>) {
        self.run_stage(layer, None);
    }

    /// As [`advance`](Self::advance), but each token goes to the experts that it goes to in
    /// `leader`, so that the rows of both passes match. The leader must have the same tokens and
    /// have run this stage already.
    pub fn advance_behind(&mut self, layer: &Layer<'_>, leader: &Pass<'_>) {
        self.run_stage(layer, Some(&leader.routing));
    }

    /// Runs all the stages that are left.
    pub fn finish(mut self, layer: &Layer<'_>) {
        while self.stage.is_some() {
            self.advance(layer);
        }
    }

    fn run_stage(&mut self, layer: &Layer<'_>, leader: Option<&Routing>) {
        let Some(stage) = self.stage else { return };
        self.stage = match stage {
            Stage::AttentionInput => {
                self.attend(layer);
                Some(Stage::AttentionOutput)
            }
            Stage::AttentionOutput => {
                self.add_outputs(layer, stage, Norm::AttentionOutput);
                self.normalize(layer, Norm::MlpInput);
                match layer.router.as_ref().zip(layer.settings.experts) {
                    Some((router, experts)) => {
                        let normed = self.buffers.normed.view();
                        self.routing = Routing::new(router, experts, normed, leader);
                        self.enter_expert(layer, 0)
                    }
                    None => Some(Stage::MlpInput(None)),
                }
            }
            Stage::MlpInput(expert) => {
                self.gate(layer, expert);
                Some(Stage::MlpOutput(expert))
            }
            Stage::MlpOutput(expert) => {
                self.add_outputs(layer, stage, Norm::MlpOutput);
                expert.and_then(|expert| self.enter_expert(layer, expert + 1))
            }
        };
    }

    fn normalize(&mut self, layer: &Layer<'_>, norm: Norm) {
        const ROWS: usize = 16;
        let normed = &mut self.buffers.normed;
        normed.reshape(layer.float_type, [self.residual.len() / self.width, self.width]);
        let blocks = self.residual.par_chunks(ROWS * self.width).zip(normed.blocks_mut(ROWS));
        blocks.with_min_len(ROW_BLOCK / ROWS).for_each(|(rows, out)| {
            let mut rows = rows.to_vec();
            layer.normalize(norm, &mut rows);
            copy(&rows, out);
        });
    }

    fn attend(&mut self, layer: &Layer<'_>) {
        let Buffers { normed, inner, .. } = &mut *self.buffers;
        let normed = normed.view();
        let out_width = layer.config.query_size();
        inner.reshape(layer.float_type, [normed.rows(), out_width]);
        let groups = groups(&mut self.spans, ROW_BLOCK, |span| span.tokens);
        let outs = split(inner.values_mut(), groups.iter().map(|(rows, _)| rows.len() * out_width));
        groups.into_par_iter().zip(outs).for_each(|((rows, spans), out)| {
            attend_group(layer, normed.slice(rows), spans, out);
        });
    }

    fn gate(&mut self, layer: &Layer<'_>, expert: Option<usize>) {
        let Buffers { normed, routed, inner } = &mut *self.buffers;
        let x = if expert.is_some() { routed.view() } else { normed.view() };
        let size = layer.settings.mlp_size;
        inner.reshape(layer.float_type, [x.rows(), size]);
        inner.blocks_mut(ROW_BLOCK).enumerate().for_each(|(block, mut out)| {
            let rows = block * ROW_BLOCK..block * ROW_BLOCK + out.len() / size;
            let mut both = project(layer.linears(Stage::MlpInput(expert)), x.slice(rows));
            for (row, both) in both.chunks_exact_mut(2 * size).enumerate() {
                let (gates, ups) = both.split_at_mut(size);
                vector::gate(gates, ups, layer.config.activation);
                copy(&*gates, out.slice(row * size..(row + 1) * size));
            }
        });
    }

    /// Runs the last matrix of attention or of an MLP, and adds its outputs to their tokens' rows.
    fn add_outputs(&mut self, layer: &Layer<'_>, stage: Stage, norm: Norm) {
        let factor = layer.config.residual_factor;
        let rows = self.residual.chunks_exact_mut(self.width);
        let mut targets: Vec<_> = match stage {
            Stage::MlpOutput(Some(expert)) => {
                let mut routed = self.routing.experts[expert].iter().peekable();
                let weighted = |(token, row)| {
                    Some((row, factor * routed.next_if(|routed| routed.token == token)?.weight))
                };
                rows.enumerate().filter_map(weighted).collect()
            }
            _ => rows.map(|row| (row, factor)).collect(),
        };
        let x = self.buffers.inner.view();
        targets.par_chunks_mut(ROW_BLOCK).enumerate().for_each(|(block, targets)| {
            let rows = block * ROW_BLOCK..block * ROW_BLOCK + targets.len();
            let mut outputs = project(layer.linears(stage), x.slice(rows));
            layer.normalize(norm, &mut outputs);
            for ((row, weight), output) in targets.iter_mut().zip(outputs.chunks_exact(self.width))
            {
                vector::add_scaled(row, output, *weight);
            }
        });
    }

    /// Gathers an expert's inputs and returns its first stage, unless it is past the last expert.
    fn enter_expert(&mut self, layer: &Layer<'_>, expert: usize) -> Option<Stage> {
        let tokens = self.routing.experts.get(expert)?;
        let Buffers { normed, routed, .. } = &mut *self.buffers;
        routed.reshape(layer.float_type, [tokens.len(), self.width]);
        for (row, Routed { token, .. }) in tokens.iter().enumerate() {
            copy(normed.view().row(*token), routed.row_mut(row));
        }
        Some(Stage::MlpInput(Some(expert)))
    }
}

/// Cuts sequences into the shortest runs of at least `least` tokens, and gives the rows of each.
pub(crate) fn groups<T>(
    mut sequences: &mut [T],
    least: usize,
    tokens: impl Fn(&T) -> usize,
) -> Vec<(Range<usize>, &mut [T])> {
    let mut groups = Vec::new();
    let mut end = 0;
    while !sequences.is_empty() {
        let start = end;
        let fills = |sequence: &T| {
            end += tokens(sequence);
            end - start >= least
        };
        let count = sequences.iter().position(fills).map_or(sequences.len(), |last| last + 1);
        let (group, rest) = sequences.split_at_mut(count);
        groups.push((start..end, group));
        sequences = rest;
    }
    groups
}

fn attend_group(layer: &Layer<'_>, x: MatrixView<'_>, spans: &mut [Span<'_>], out: FloatsMut<'_>) {
    let config = layer.config;
    let width = config.query_size() + 2 * config.key_size();
    let mut projected = project(layer.linears(Stage::AttentionInput), x);
    let mut rest = projected.as_mut_slice();
    let parts = spans.iter().filter_map(|span| rest.split_off_mut(..span.tokens * width));
    let parts: Vec<_> = parts.collect();
    let outs = split(out, spans.iter().map(|span| span.tokens * config.query_size()));
    spans.par_iter_mut().zip(parts).zip(outs).for_each(|((span, projected), out)| match &mut span
        .cache
    {
        Some(cache) => cache.attend(layer, projected, out),
        None => Cache::new(layer, span.tokens).attend(layer, projected, out),
    });
}
