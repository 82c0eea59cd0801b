//! Why a matrix is left as it is.

use std::fmt;

use serde::Serialize;

use crate::architecture::model::Architecture;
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
    /// It belongs to a layer that only drafts tokens for speculative decoding.
    Draft,
    /// It is one of the small tensors of a GGUF file that llama.cpp wants plain.
    Delicate,
}

const EMBEDDINGS: &[&str] = &["embed", "relative_attention_bias", "shared", "wpe", "wte"];
const HEADS: &[&str] = &["embed_out", "lm_head", "proj_out"];
/// Names that mean a head only at the top of a model.
const BARE_HEADS: &[&str] = &["cls.predictions.decoder", "decoder", "head", "output"];
const ROUTERS: &[&str] = &["gate", "shared_expert_gate"];
const TOWERS: &[&str] = &["audio", "connector", "multi_modal", "vision", "visual"];
const CONV1D_MODELS: &[&str] = &["decision_transformer", "gpt2", "imagegpt", "openai-gpt"];
const CONV1D_LAYERS: &[&str] = &["c_attn", "c_fc", "c_proj", "q_attn"];

/// Whether the name is that of an embedding.
pub(crate) fn is_embedding(module: &str) -> bool {
    let leaf = split_leaf(module).1;
    let is_like_one = leaf.starts_with("embed_") && !leaf.ends_with("_proj")
        || leaf.ends_with("embedding")
        || leaf.ends_with("embeddings");
    (is_like_one || EMBEDDINGS.contains(&leaf)) && !HEADS.contains(&leaf)
}

/// The part of a name that marks a vision or audio tower.
pub(super) fn tower_of(module: &str) -> Option<&str> {
    module.split('.').find(|part| TOWERS.iter().any(|word| part.contains(word)))
}

impl KeepReason {
    /// What the name says of a module that is not in the table of linear layers.
    pub(super) fn by_name(module: &str, architecture: &Architecture<'_>) -> Self {
        let leaf = split_leaf(module).1;
        let is_conv1d = CONV1D_MODELS.contains(&architecture.model_type.as_str());
        if HEADS.contains(&leaf) || BARE_HEADS.contains(&module) {
            if architecture.tied_head { Self::Embedding } else { Self::OutputHead }
        } else if is_embedding(module) {
            Self::Embedding
        } else if is_conv1d && CONV1D_LAYERS.contains(&leaf) {
            Self::Conv1d
        } else if module.split('.').any(is_router) || architecture.is_router(module) {
            Self::Router
        } else if architecture.is_draft(module) {
            Self::Draft
        } else if tower_of(module).is_some() {
            Self::Tower
        } else if architecture.is_known {
            Self::UnknownLayer
        } else {
            Self::UnknownArchitecture
        }
    }

    /// Whether an `include` pattern overrides it. The other reasons keep the model right.
    pub fn yields_to_include(self) -> bool {
        use KeepReason::*;
        matches!(self, OutputHead | Draft | Tower | UnknownLayer | UnknownArchitecture)
    }
}

fn is_router(part: &str) -> bool {
    ROUTERS.contains(&part) || part.starts_with("router") || part.ends_with("_router")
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
            Self::Delicate => "small, and kept by llama-quantize too",
            Self::Draft => "draft layer",
            Self::Sibling => "fused with a layer that is kept",
        })
    }
}
