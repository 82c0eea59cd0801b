//! Where llama.cpp applies NVFP4's tensor scale, an F32 tensor `NAME.scale` beside the weight.
//!
//! It loads one for any architecture, but multiplies by it only where that architecture's graph
//! says so. Elsewhere the model runs, and its output is wrong.

use tensorbits_container::Model;

use super::names::{beside, layer_and_role};

pub(crate) const SCALE: &str = "scale";
/// The scale of a layer's inputs, which llama.cpp loads and does not use.
pub(crate) const INPUT_SCALE: &str = "input_scale";

/// The architectures in which `cargo xtask gguf` has seen the scales applied. Later sources name
/// more, but build 9222 still ignores those of `mistral3`, and users run such builds.
const APPLYING: &[&str] = &["llama", "qwen3", "qwen3moe"];
/// Some whose feed-forward blocks are known to take no scales.
const IGNORING: &[&str] = &["gemma", "gemma2", "gemma3", "phi3", "qwen2", "qwen2moe"];

const ATTENTION: &[&str] = &["attn_q", "attn_k", "attn_v", "attn_output"];
const FEED_FORWARD: &[&str] =
    &["ffn_gate", "ffn_up", "ffn_down", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"];

fn is_among(model: &Model, architectures: &[&str], weight: &str, roles: &[&str]) -> bool {
    model.keys.architecture().is_some_and(|name| architectures.contains(&name))
        && layer_and_role(weight).is_some_and(|(_, role)| roles.contains(&role))
}

/// Whether `weight` may be given a tensor scale. A feed-forward layer with a bias would abort.
pub(crate) fn is_applied(model: &Model, weight: &str) -> bool {
    is_among(model, APPLYING, weight, ATTENTION)
        || is_among(model, APPLYING, weight, FEED_FORWARD)
            && model.entry(&beside(weight, "bias")).is_none()
}

/// Whether llama.cpp is known to pass over a scale beside `weight`.
pub(crate) fn is_ignored(model: &Model, weight: &str) -> bool {
    is_among(model, IGNORING, weight, FEED_FORWARD)
}

/// Whether a scale beside `weight` is a parameter of the plain model too.
pub(crate) fn is_parameter(model: &Model, weight: &str) -> bool {
    model.keys.architecture() == Some("bitnet")
        || is_among(model, &["gemma4"], weight, &["ffn_down_exps"])
}
