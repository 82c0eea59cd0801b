//! Rotations that fold into the weights, so that the model computes the same function from
//! weights whose large values are spread out.
//!
//! A rotation T acts on runs of values: it flips some signs and applies a Hadamard matrix. If the
//! residual stream x becomes Tx, every matrix that writes to it becomes TW, and every matrix that
//! reads it becomes WTᵀ. A norm's division is unchanged by T, but its gains are not, so they move
//! into the matrices that follow. A value head is rotated in the same way, between its rows of
//! `v_proj` and its columns of `o_proj`.

use std::fmt;
use std::ops::Range;

use tensorbits_minifloat::{FloatsMut, seeded_bits};
use tensorbits_quant::Quantizer;

use crate::config::Config;
use crate::matrix::copy;
use crate::weights::{Norm, Projection, TensorId, Weights};

/// The seed of the signs. It is fixed, so that a model always gets the same rotation.
const SEED: u64 = 0x7075_726E;

/// How many neighbouring values each rotation mixes. 1 leaves them alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotations {
    /// In the residual stream.
    pub residual: usize,
    /// In each value head.
    pub values: usize,
}

/// The weights of a model after some [`Rotations`].
pub struct Rotated<'a, E> {
    config: &'a Config,
    weights: &'a dyn Weights<Error = E>,
    residual: Option<Rotation>,
    values: Option<Rotation>,
}

impl<E> fmt::Debug for Rotated<'_, E> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Rotated").field(&self.rotations()).finish()
    }
}

/// What happens to one tensor.
#[derive(Default)]
struct Change<'a> {
    /// The gains that its columns take over.
    gains: Option<TensorId>,
    columns: Option<&'a Rotation>,
    /// The rotation of its rows from `first_row` on.
    rows: Option<&'a Rotation>,
    first_row: usize,
}

impl<'a, E> Rotated<'a, E> {
    /// Each rotation mixes the largest power of two of values that divides its width and is at most
    /// `most`'s. The residual stream is left alone where rotating it would change the function or
    /// the size: with norms on the outputs of attention and the MLP, or with a tied head.
    pub fn new(config: &'a Config, weights: &'a dyn Weights<Error = E>, most: Rotations) -> Self {
        let foldable = config.input_norms && !config.output_norms && !config.tied_head;
        let residual = Rotation::new(config.hidden_size, most.residual).filter(|_| foldable);
        Self { config, weights, residual, values: Rotation::new(config.head_size, most.values) }
    }

    /// The rotations that are applied.
    pub fn rotations(&self) -> Rotations {
        let run = |rotation: &Option<Rotation>| rotation.as_ref().map_or(1, |of| of.run);
        Rotations { residual: run(&self.residual), values: run(&self.values) }
    }

    /// Whether a tensor differs from the original's.
    pub fn changes(&self, tensor: TensorId) -> bool {
        let Change { columns, rows, .. } = self.change(tensor);
        self.is_folded(tensor) || columns.is_some() || rows.is_some()
    }

    /// Whether a tensor holds gains that have moved into matrices.
    fn is_folded(&self, tensor: TensorId) -> bool {
        use Norm::{AttentionInput, MlpInput};
        self.residual.is_some()
            && matches!(
                tensor,
                TensorId::FinalGains | TensorId::Gains(_, AttentionInput | MlpInput)
            )
    }

    fn change(&self, tensor: TensorId) -> Change<'_> {
        use Projection::*;
        let residual = self.residual.as_ref();
        let values = self.values.as_ref();
        let reading = |gains| Change {
            gains: residual.map(|_| gains),
            columns: residual,
            ..Change::default()
        };
        match tensor {
            TensorId::Embedding | TensorId::Bias(_, Output | Down(_)) => {
                Change { columns: residual, ..Change::default() }
            }
            TensorId::Head => reading(TensorId::FinalGains),
            TensorId::Matrix(layer, projection) => {
                let attention = reading(TensorId::Gains(layer, Norm::AttentionInput));
                match projection {
                    Query | Key => attention,
                    Value | QueryKeyValue => {
                        let first_row = self.config.dims(tensor)[0] - self.config.key_size();
                        Change { rows: values, first_row, ..attention }
                    }
                    Output => Change { columns: values, rows: residual, ..Change::default() },
                    Router | Gate(_) | Up(_) | GateUp(_) => {
                        reading(TensorId::Gains(layer, Norm::MlpInput))
                    }
                    Down(_) => Change { rows: residual, ..Change::default() },
                }
            }
            TensorId::Bias(_, Value | QueryKeyValue) => {
                Change { rows: values, ..Change::default() }
            }
            TensorId::Bias(..) | TensorId::Gains(..) | TensorId::FinalGains => Change::default(),
        }
    }
}

impl<E: Send> Weights for Rotated<'_, E> {
    type Error = E;

    fn read(&self, tensor: TensorId, rows: Range<usize>, out: FloatsMut<'_>) -> Result<(), E> {
        if !self.changes(tensor) {
            return self.weights.read(tensor, rows, out);
        }
        let [_, width] = self.config.dims(tensor);
        if self.is_folded(tensor) {
            copy(&vec![1.0 - self.config.gain_offset; width], out);
            return Ok(());
        }
        let Change { gains, columns, rows: row_rotation, first_row } = self.change(tensor);
        // A bias is one row, along which the outputs run.
        let is_bias = matches!(tensor, TensorId::Bias(..));
        let run = row_rotation.filter(|_| !is_bias).map_or(1, |rotation| rotation.run);
        let whole_runs = rows.start / run * run..rows.end.next_multiple_of(run);
        let mut values = vec![0.0; whole_runs.len() * width];
        self.weights.read(tensor, whole_runs.clone(), values.as_mut_slice().into())?;

        if let Some(id) = gains {
            let mut gains = vec![0.0_f32; width];
            self.weights.read(id, 0..1, gains.as_mut_slice().into())?;
            for row in values.chunks_exact_mut(width) {
                row.iter_mut()
                    .zip(&gains)
                    .for_each(|(x, gain)| *x *= gain + self.config.gain_offset);
            }
        }
        if let Some(rotation) = columns {
            rotation.apply(&mut values, 0, 1);
        }
        match row_rotation {
            Some(rotation) if is_bias => {
                rotation.apply(&mut values[width - self.config.key_size()..], 0, 1)
            }
            Some(rotation) => {
                let first = first_row.clamp(whole_runs.start, whole_runs.end);
                rotation.apply(&mut values[(first - whole_runs.start) * width..], first, width);
            }
            None => {}
        }
        copy(&values[(rows.start - whole_runs.start) * width..][..rows.len() * width], out);
        Ok(())
    }

    fn input_quantizer(&self, matrix: TensorId) -> Option<Quantizer> {
        self.weights.input_quantizer(matrix)
    }
}

/// An orthogonal matrix that is block diagonal, and repeats along any longer axis.
struct Rotation {
    run: usize,
    /// The sign of each value, over √`run`.
    factors: Vec<f32>,
}

impl Rotation {
    fn new(width: usize, most: usize) -> Option<Self> {
        let run = 1_usize << width.trailing_zeros().min(most.checked_ilog2()?);
        let size = (run as f32).sqrt().recip();
        let factor = |index| if seeded_bits(SEED, index as u64) >> 31 == 0 { size } else { -size };
        (run > 1).then(|| Self { run, factors: (0..width).map(factor).collect() })
    }

    /// Rotates whole runs of items of `item` values each. The first item has the index `first`.
    fn apply(&self, values: &mut [f32], first: usize, item: usize) {
        let factors = self.factors.iter().cycle().skip(first % self.factors.len());
        for (values, factor) in values.chunks_exact_mut(item).zip(factors) {
            values.iter_mut().for_each(|value| *value *= factor);
        }
        for half in (0..self.run.ilog2()).map(|level| item << level) {
            for pair in values.chunks_exact_mut(2 * half) {
                let (low, high) = pair.split_at_mut(half);
                low.iter_mut().zip(high).for_each(|(a, b)| [*a, *b] = [*a + *b, *a - *b]);
            }
        }
    }
}
