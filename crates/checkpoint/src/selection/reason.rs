//! Why a matrix is left as it is.

use std::fmt;

use serde::Serialize;

use crate::names::split_leaf;

/// Why a tensor of two or more axes is not quantised. `Display` gives it in words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeepReason {
    /// A `skip` pattern matches it.
    Skipped,
    /// It is an embedding, or the output head that is tied to one.
    Embedding,
    /// It is the output head.
    OutputHead,
    /// It routes tokens to experts.
    Router,
    /// It belongs to a vision or audio tower, or to its projector.
    Tower,
    /// It is GPT-2's `Conv1D`, which is stored transposed.
    Conv1d,
    /// It is empty, has more than two axes, or is not a module's `weight`.
    NotAMatrix,
    /// The architecture is in the table of linear layers, and this name is not.
    UnknownLayer,
    /// The architecture is not in the table.
    UnknownArchitecture,
    /// Its sides are not whole numbers of blocks, which loaders need.
    Width,
    /// The engine cannot load this layer in this scheme.
    Loader,
    /// It is loaded as one tensor with another that is kept.
    Sibling,
}

const EMBEDDINGS: &[&str] = &["relative_attention_bias", "shared", "wpe", "wte"];
const HEADS: &[&str] = &["embed_out", "lm_head", "proj_out"];
const ROUTERS: &[&str] = &["gate", "router", "shared_expert_gate"];
const TOWERS: &[&str] = &["audio", "connector", "multi_modal", "vision", "visual"];
const CONV1D_MODELS: &[&str] = &["decision_transformer", "gpt2", "imagegpt", "openai-gpt"];
const CONV1D_LAYERS: &[&str] = &["c_attn", "c_fc", "c_proj", "q_attn"];

impl KeepReason {
    /// What the name says of a module that is not in the table of linear layers.
    pub(super) fn by_name(module: &str, model_type: &str, tied_head: bool) -> Option<Self> {
        let leaf = split_leaf(module).1;
        let is_embedding = leaf.starts_with("embed_") && !leaf.ends_with("_proj")
            || leaf.ends_with("embedding")
            || leaf.ends_with("embeddings")
            || EMBEDDINGS.contains(&leaf);
        Some(if HEADS.contains(&leaf) {
            if tied_head { Self::Embedding } else { Self::OutputHead }
        } else if is_embedding {
            Self::Embedding
        } else if CONV1D_MODELS.contains(&model_type) && CONV1D_LAYERS.contains(&leaf) {
            Self::Conv1d
        } else if module.split('.').any(|part| ROUTERS.contains(&part)) {
            Self::Router
        } else if TOWERS.iter().any(|word| module.contains(word)) {
            Self::Tower
        } else {
            return None;
        })
    }

    /// Whether an `include` pattern overrides it. The others would load as wrong weights anywhere.
    pub fn yields_to_include(self) -> bool {
        use KeepReason::*;
        matches!(self, OutputHead | Router | Tower | UnknownLayer | UnknownArchitecture | Loader)
    }
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Skipped => "skipped",
            Self::Embedding => "embedding",
            Self::OutputHead => "output head",
            Self::Router => "expert router",
            Self::Tower => "vision or audio tower",
            Self::Conv1d => "Conv1D, which loaders do not take quantised",
            Self::NotAMatrix => "not a weight matrix",
            Self::UnknownLayer => "not a known linear layer",
            Self::UnknownArchitecture => "unknown architecture",
            Self::Width => "width or height is not a multiple of the block size",
            Self::Loader => "the engine cannot load or run it in this scheme",
            Self::Sibling => "fused with a layer that is kept",
        })
    }
}
