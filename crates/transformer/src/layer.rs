//! One layer of a decoder, with its weights in memory.

use std::collections::HashMap;

use tensorbits_minifloat::FloatType;

use crate::config::{Config, LayerConfig};
use crate::linear::Linear;
use crate::vector;
use crate::weights::Norm;

/// A step of a layer: the linear layers that share one input. A number is that of an expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// Queries, keys and values.
    AttentionInput,
    /// From the heads to the residual stream.
    AttentionOutput,
    /// Gate and up.
    MlpInput(Option<usize>),
    /// Down, to the residual stream.
    MlpOutput(Option<usize>),
}

impl Stage {
    /// Its place in [`Config::stages`].
    fn index(self) -> usize {
        match self {
            Self::AttentionInput => 0,
            Self::AttentionOutput => 1,
            Self::MlpInput(expert) => 2 + 2 * expert.unwrap_or(0),
            Self::MlpOutput(expert) => 3 + 2 * expert.unwrap_or(0),
        }
    }
}

/// A layer from [`Model::layer`](crate::Model::layer). Clones are cheap, as they share matrices.
#[derive(Clone, Debug)]
pub struct Layer<'a> {
    pub(crate) config: &'a Config,
    pub(crate) settings: &'a LayerConfig,
    /// The type of the products' operands.
    pub(crate) float_type: FloatType,
    /// The linear layers of each stage.
    pub(crate) stages: Vec<Vec<Linear>>,
    pub(crate) router: Option<Linear>,
    /// With the config's offset added.
    pub(crate) gains: HashMap<Norm, Vec<f32>>,
}

impl Layer<'_> {
    /// The linear layers of a stage. Panics if the layer has no such expert.
    pub fn linears(&self, stage: Stage) -> &[Linear] {
        &self.stages[stage.index()]
    }

    /// The same, to change.
    pub fn linears_mut(&mut self, stage: Stage) -> &mut [Linear] {
        &mut self.stages[stage.index()]
    }

    /// The factor with which a stage's outputs are added to the residual stream, if they go there
    /// with no norm between. An expert's are also multiplied by [its weight](crate::Routed).
    pub fn residual_factor(&self, stage: Stage) -> Option<f32> {
        let adds = matches!(stage, Stage::AttentionOutput | Stage::MlpOutput(_));
        (adds && !self.config.output_norms).then_some(self.config.residual_factor)
    }

    /// Applies a norm to whole rows, if the layer has it.
    pub(crate) fn normalize(&self, norm: Norm, values: &mut [f32]) {
        if let Some(gains) = self.gains.get(&norm) {
            vector::normalize(values, gains, self.config.norm_epsilon);
        }
    }
}
