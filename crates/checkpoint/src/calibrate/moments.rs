//! Sums over the calibration tokens for one stage of a layer.

use std::ops::Range;

use rayon::prelude::*;
use tensorbits_minifloat::{Floats, FloatsMut, convert};
use tensorbits_simd::pieces;
use tensorbits_transformer::{
    Layer, MatrixView, Packed, Pass, Precision, Stage, add_cross_moment, add_moment,
};

/// The tokens that are weighted and multiplied at a time.
const CHUNK: usize = 2048;
/// The tokens that a thread takes at a time.
const BLOCK: usize = 64;
/// No token's inputs count as more than so many times the size of the median token's. Many models
/// have a few tokens with inputs a thousand times as large, which would drown the others.
const LARGEST_TOKEN: f32 = 3.0;
/// The factor on a window's first token, whose keys and values all the later tokens attend to.
const FIRST_TOKEN: f32 = 4.0;

/// A stage's inputs in both models.
#[derive(Debug, Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) original: &'a Pass<'a>,
    pub(super) quantized: &'a Pass<'a>,
    /// The layer with its original weights.
    pub(super) layer: &'a Layer<'a>,
    pub(super) stage: Stage,
    /// The tokens with which windows start.
    pub(super) starts: &'a [usize],
}

/// Each token counts by its weight. Here x is a token's input in the quantised model.
#[derive(Debug)]
pub(super) struct Moments {
    pub(super) tokens: usize,
    /// The sum of x·xᵀ.
    pub(super) moment: Vec<f32>,
    pub(super) lack: Lack,
}

/// For each half of the tokens, the sum of x times what the quantised model lacks of the original.
#[derive(Debug)]
pub(super) enum Lack {
    /// What its inputs lack, for a stage with several matrices or many outputs.
    Inputs([Vec<f32>; 2]),
    /// What the outputs of the stage's one matrix lack, and the residual stream that they go to.
    Outputs([Vec<f32>; 2]),
}

impl Lack {
    /// The sums for the outputs of one of the stage's matrices, with a row for each input.
    pub(super) fn of_outputs(&mut self, weights: &Packed) -> [Vec<f32>; 2] {
        let [outputs, inputs] = weights.dims();
        match self {
            Self::Outputs(halves) => std::mem::take(halves),
            Self::Inputs(halves) => halves.each_ref().map(|half| {
                let mut sums = vec![0.0; inputs * outputs];
                weights.apply(MatrixView::new(half, inputs), &mut sums);
                sums
            }),
        }
    }
}

impl Inputs<'_> {
    pub(super) fn gather(&self) -> Moments {
        let tokens = self.quantized.inputs().rows();
        let inputs = self.quantized.inputs().columns();
        let factors = self.factors();
        let is_output = matches!(self.stage, Stage::AttentionOutput | Stage::MlpOutput(_));
        let last = is_output.then(|| self.layer.linears(self.stage)[0].weights());
        let width = last.map_or(inputs, |weights| weights.dims()[0]);

        let mut moment = vec![0.0; inputs * inputs];
        let mut halves = [vec![0.0; inputs * width], vec![0.0; inputs * width]];
        let mut buffers = [Vec::new(), Vec::new()];
        let mut outputs = Vec::new();
        for (half, sums) in [0..tokens / 2, tokens / 2..tokens].into_iter().zip(&mut halves) {
            for chunk in pieces(half, CHUNK) {
                let [x, mut lack] = self.weigh(chunk.clone(), &factors, &mut buffers);
                add_moment(x, Precision::Fast, &mut moment);
                if let Some(weights) = last {
                    outputs.resize(chunk.len() * width, 0.0);
                    weights.apply(lack, &mut outputs);
                    self.add_residual_lack(chunk, &factors, &mut outputs);
                    lack = MatrixView::new(&outputs, width);
                }
                add_cross_moment(x, lack, Precision::Fast, sums);
            }
        }
        let lack = if is_output { Lack::Outputs(halves) } else { Lack::Inputs(halves) };
        Moments { tokens, moment, lack }
    }

    /// The square root of each token's weight.
    fn factors(&self) -> Vec<f32> {
        let x = self.quantized.inputs();
        let routed = self.quantized.routed();
        let mut factors = match routed {
            Some(routed) => routed.iter().map(|routed| routed.weight).collect(),
            None => vec![1.0; x.rows()],
        };
        // The residual stream is read through norms, so an error there counts against its size.
        if self.layer.residual_factor(self.stage).is_some() {
            let norms = row_norms(self.original.residual());
            for (row, factor) in factors.iter_mut().enumerate() {
                let norm = norms[routed.map_or(row, |routed| routed[row].token)];
                *factor = if norm > 0.0 { *factor / norm } else { 0.0 };
            }
        }
        let sizes: Vec<_> = row_norms(x).iter().zip(&factors).map(|(norm, by)| norm * by).collect();
        let usual = median(sizes.clone());
        if usual > 0.0 {
            for (factor, size) in factors.iter_mut().zip(sizes) {
                *factor /= usual.max(size / LARGEST_TOKEN);
            }
        }
        if self.stage == Stage::AttentionInput {
            self.starts.iter().for_each(|&token| factors[token] *= FIRST_TOKEN);
        }
        factors
    }

    /// Some tokens' inputs and what those lack, each times its factor.
    fn weigh<'b>(
        &self,
        tokens: Range<usize>,
        factors: &[f32],
        [inputs, lacks]: &'b mut [Vec<u8>; 2],
    ) -> [MatrixView<'b>; 2] {
        let [original, quantized] = [self.original.inputs(), self.quantized.inputs()];
        let columns = quantized.columns();
        let float_type = quantized.values().float_type();
        let row_bytes = columns * float_type.size();
        inputs.resize(tokens.len() * row_bytes, 0);
        lacks.resize(tokens.len() * row_bytes, 0);
        let rows = inputs.par_chunks_mut(row_bytes).zip(lacks.par_chunks_mut(row_bytes));
        let scratch = || [vec![0.0_f32; columns], vec![0.0_f32; columns]];
        let rows = rows.zip(tokens).with_min_len(BLOCK);
        rows.for_each_init(scratch, |[x, lack], ((x_out, lack_out), token)| {
            copy(quantized.row(token), &mut *x);
            copy(original.row(token), &mut *lack);
            let factor = factors[token];
            for (x, lack) in x.iter_mut().zip(&mut *lack) {
                *lack = (*lack - *x) * factor;
                *x *= factor;
            }
            for (values, out) in [(&*x, x_out), (&*lack, lack_out)] {
                copy(values, FloatsMut::from_bytes(float_type, out).expect("a whole row"));
            }
        });
        [&*inputs, &*lacks].map(|bytes| {
            MatrixView::new(Floats::from_bytes(float_type, bytes).expect("whole rows"), columns)
        })
    }

    /// A matrix that adds straight to the residual stream can make up for the error that is there.
    /// An expert cannot, as it would not know how much of that the other experts make up for.
    fn add_residual_lack(&self, tokens: Range<usize>, factors: &[f32], outputs: &mut [f32]) {
        let is_alone = self.quantized.routed().is_none();
        let Some(gain) = self.layer.residual_factor(self.stage).filter(|_| is_alone) else {
            return;
        };
        let [original, quantized] = [self.original.residual(), self.quantized.residual()];
        let width = original.columns();
        let scratch = || [vec![0.0_f32; width], vec![0.0_f32; width]];
        let rows = outputs.par_chunks_mut(width).zip(tokens).with_min_len(BLOCK);
        rows.for_each_init(scratch, |[want, have], (outputs, token)| {
            copy(original.row(token), &mut *want);
            copy(quantized.row(token), &mut *have);
            let factor = factors[token] / gain;
            for ((output, want), have) in outputs.iter_mut().zip(&*want).zip(&*have) {
                *output += (want - have) * factor;
            }
        });
    }
}

fn copy<'a, 'b>(values: impl Into<Floats<'a>>, out: impl Into<FloatsMut<'b>>) {
    convert(values, out).expect("rows of one length");
}

pub(super) fn sum_of_squares(values: &[f32]) -> f32 {
    // Separate sums let the compiler use vectors.
    let mut sums = [0.0; 16];
    let (runs, rest) = values.as_chunks::<16>();
    for run in runs {
        sums.iter_mut().zip(run).for_each(|(sum, value)| *sum += value * value);
    }
    sums.into_iter().chain(rest.iter().map(|value| value * value)).sum()
}

fn row_norms(x: MatrixView<'_>) -> Vec<f32> {
    let norm = |values: &mut Vec<f32>, row: usize| {
        copy(x.row(row), &mut *values);
        sum_of_squares(values).sqrt()
    };
    let rows = (0..x.rows()).into_par_iter().with_min_len(BLOCK);
    rows.map_init(|| vec![0.0; x.columns()], norm).collect()
}

/// The middle one of `values`, or 0 if there are none.
fn median(mut values: Vec<f32>) -> f32 {
    let middle = values.len() / 2;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(middle, f32::total_cmp).1 }
}

impl Moments {
    /// Adds what `count` more tokens of the same size would add, if they were like those of `pooled`.
    pub(super) fn lean_on(&mut self, pooled: &[f32], count: usize) {
        let size = self.moment.len().isqrt();
        let trace = |square: &[f32]| square.iter().step_by(size + 1).sum::<f32>();
        let own = trace(&self.moment);
        let added = if own > 0.0 { own * count as f32 / self.tokens as f32 } else { 1.0 };
        let factor = added / trace(pooled);
        if factor.is_finite() {
            self.moment.iter_mut().zip(pooled).for_each(|(sum, pooled)| *sum += pooled * factor);
        }
    }
}
