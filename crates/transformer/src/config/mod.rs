//! What sets one decoder apart from another, as data.

mod gguf;
mod json;
mod keys;
mod rope;

pub use self::gguf::Gguf;
use crate::rope::Rope;

/// The settings of a decoder. [`from_json`](Self::from_json) reads them from a `config.json`. A
/// caller that fills them in itself must [`check`](Self::check) them.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The number of token ids.
    pub vocabulary: usize,
    /// The width of the residual stream.
    pub hidden_size: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key heads and of value heads. It divides `heads`.
    pub key_value_heads: usize,
    /// The width of a head.
    pub head_size: usize,
    /// The settings that differ from layer to layer.
    pub layers: Vec<LayerConfig>,
    /// The activation of the MLP's gate.
    pub activation: Activation,
    /// What is added to the mean square in a norm.
    pub norm_epsilon: f32,
    /// What is added to each stored gain of a norm: 1 in Gemma's safetensors, else 0.
    pub gain_offset: f32,
    /// Whether attention and the MLP have a norm on their input.
    pub input_norms: bool,
    /// Whether they have one on their output.
    pub output_norms: bool,
    /// The norms on queries and keys.
    pub head_norms: HeadNorms,
    /// Whether queries, keys and values share one matrix, and so do gate and up.
    pub fused: bool,
    /// Whether queries, keys and values have biases.
    pub attention_input_bias: bool,
    /// Whether attention's output has a bias.
    pub attention_output_bias: bool,
    /// Whether the MLP's three matrices have biases.
    pub mlp_bias: bool,
    /// Whether the embedding serves as the head, in a checkpoint that has none.
    pub tied_head: bool,
    /// The factor on embeddings.
    pub embedding_factor: f32,
    /// The factor on the products of queries and keys.
    pub attention_factor: f32,
    /// The factor on what attention and the MLP add to the residual stream.
    pub residual_factor: f32,
    /// The factor on the logits.
    pub logit_factor: f32,
    /// The bound that tanh puts on attention's scores.
    pub attention_cap: Option<f32>,
    /// The bound that tanh puts on the logits.
    pub logit_cap: Option<f32>,
}

/// The settings of one layer.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerConfig {
    /// Its position embedding.
    pub rope: Rope,
    /// How many tokens each token sees, itself included, if not all before it.
    pub window: Option<usize>,
    /// The width inside the MLP, or inside each expert.
    pub mlp_size: usize,
    /// Its experts, if it has them in place of one MLP.
    pub experts: Option<Experts>,
}

/// A mixture of experts, chosen by the softmax of a router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Experts {
    /// How many there are.
    pub count: usize,
    /// How many each token goes to.
    pub chosen: usize,
    /// Whether the weights of the chosen ones are scaled to add up to 1.
    pub normalized: bool,
}

/// The activation of an MLP's gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// x / (1 + e⁻ˣ).
    Silu,
    /// GELU in its approximation by tanh.
    GeluTanh,
}

/// The norms on queries and keys, before they are turned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadNorms {
    /// There are none.
    None,
    /// Each head is normalised alone, with gains that the heads share.
    EachHead,
    /// All of a token's heads are normalised together.
    AllHeads,
}

/// Why the settings of a model cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A setting that might change the model's results in a way that is not implemented.
    #[error("the forward pass of {architecture:?} does not know the setting {key:?}")]
    UnknownKey {
        /// The config's `model_type`.
        architecture: String,
        /// The setting, with its parents' names before it.
        key: String,
    },
    /// A setting whose value is wrong or is not implemented.
    #[error("the setting {key:?} must be {expected}, but is {found}")]
    Value {
        /// The setting, with its parents' names before it.
        key: String,
        /// The values that would do.
        expected: String,
        /// The start of its value.
        found: String,
    },
}

/// No width may exceed this, so that no product of widths overflows.
const MOST_WIDTH: usize = 1 << 24;
/// The most layers, and the most experts in a layer.
const MOST_PARTS: usize = 1 << 12;

impl Config {
    /// Fails if a size is zero, is out of bounds or does not fit another.
    pub fn check(&self) -> Result<(), ConfigError> {
        require_count("vocab_size", self.vocabulary, MOST_WIDTH)?;
        require_count("hidden_size", self.hidden_size, MOST_WIDTH)?;
        require_count("head_dim", self.head_size, MOST_WIDTH)?;
        require_count("num_attention_heads", self.heads, MOST_WIDTH / self.head_size)?;
        require_count("num_hidden_layers", self.layers.len(), MOST_PARTS)?;
        let groups = self.key_value_heads;
        let divides = self.heads.is_multiple_of(groups);
        require(divides, "num_key_value_heads", "a divisor of the number of heads", groups)?;
        let factor = self.attention_factor;
        require(factor > 0.0, "attention_multiplier", "positive", factor)?;
        self.layers.iter().try_for_each(|layer| layer.check(self.head_size))
    }

    /// The width of a token's queries.
    pub(crate) fn query_size(&self) -> usize {
        self.heads * self.head_size
    }

    /// The width of a token's keys, and of its values.
    pub(crate) fn key_size(&self) -> usize {
        self.key_value_heads * self.head_size
    }
}

impl LayerConfig {
    fn check(&self, head_size: usize) -> Result<(), ConfigError> {
        require_count("intermediate_size", self.mlp_size, MOST_WIDTH)?;
        require_count("sliding_window", self.window.unwrap_or(1), usize::MAX)?;
        if let Some(experts) = self.experts {
            require_count("num_experts", experts.count, MOST_PARTS)?;
            require_count("num_experts_per_tok", experts.chosen, experts.count)?;
        }
        let width = self.rope.width;
        let fits = width.is_multiple_of(2) && width <= head_size;
        require(fits, "rotary width", "even and at most the width of a head", width)?;
        if let crate::RopeScaling::Divisors { short, long, .. } = &self.rope.scaling {
            for (key, divisors) in [("short_factor", short), ("long_factor", long)] {
                let expected = format!("{} numbers", width / 2);
                let found = format!("{} numbers", divisors.len());
                require(divisors.len() == width / 2, key, &expected, found)?;
            }
        }
        Ok(())
    }
}

fn require_count(key: &str, count: usize, most: usize) -> Result<(), ConfigError> {
    require((1..=most).contains(&count), key, &format!("from 1 to {most}"), count)
}

fn require(
    holds: bool,
    key: &str,
    expected: &str,
    found: impl ToString,
) -> Result<(), ConfigError> {
    if holds {
        return Ok(());
    }
    Err(ConfigError::Value { key: key.into(), expected: expected.into(), found: found.to_string() })
}
