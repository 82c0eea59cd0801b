//! From the last layer's residual stream to logits.

use std::ops::Range;

use rayon::prelude::*;

use crate::config::Config;
use crate::linear::{Linear, project};
use crate::matrix::{Matrix, MatrixView, copy};
use crate::model::{Model, Stream};
use crate::vector;
use crate::weights::TensorId;

/// The head's rows for a range of token ids.
#[derive(Debug)]
pub(crate) struct Head<'a> {
    config: &'a Config,
    linear: Linear,
}

impl<'a> Head<'a> {
    pub(crate) fn read<E: Send>(model: &Model<'a, E>, ids: Range<usize>) -> Result<Self, E> {
        Ok(Self { config: model.config, linear: model.linear(TensorId::Head, ids)? })
    }

    /// The logits of its token ids, for each row of [`Model::head_inputs`].
    pub(crate) fn logits(&self, x: MatrixView<'_>) -> Vec<f32> {
        let mut logits = project(std::slice::from_ref(&self.linear), x);
        if self.config.logit_factor != 1.0 {
            vector::scale(&mut logits, self.config.logit_factor);
        }
        if let Some(cap) = self.config.logit_cap {
            vector::soft_cap(&mut logits, cap);
        }
        logits
    }
}

impl<E: Send> Model<'_, E> {
    /// The stream after the final norm.
    pub(crate) fn head_inputs(&self, stream: &Stream) -> Result<Matrix, E> {
        let gains = self.gains(TensorId::FinalGains)?;
        let dims = [stream.residual().rows(), gains.len()];
        let mut normed = Matrix::zeros(self.precision.float_type(), dims);
        let rows = stream.residual.par_chunks(gains.len()).zip(normed.blocks_mut(1));
        rows.for_each(|(row, out)| {
            let mut row = row.to_vec();
            vector::normalize(&mut row, &gains, self.config.norm_epsilon);
            copy(&row, out);
        });
        Ok(normed)
    }
}
