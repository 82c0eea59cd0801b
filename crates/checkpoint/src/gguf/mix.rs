//! Which scheme each weight gets under a target, by the rules of llama-quantize.
//!
//! Most weights get the target's scheme. Those whose error costs most get more bits: the output
//! head, and in some layers the value and down projections.

use tensorbits_container::Model;
use tensorbits_quant::Scheme;

use super::keys::count;
use super::names::layer_and_role;
use super::read::type_of;
use crate::target::{Mix, Target};

const OUTPUT: &str = "output.weight";

/// Each target with its `general.file_type`.
const FILE_TYPES: [(Scheme, Option<Mix>, u32); 14] = [
    (Scheme::Q8_0, None, 7),
    (Scheme::Q6_K, None, 18),
    (Scheme::Q5_1, None, 9),
    (Scheme::Q5_K, Some(Mix::Medium), 17),
    (Scheme::Q5_K, Some(Mix::Small), 16),
    (Scheme::Q5_0, None, 8),
    (Scheme::Q4_1, None, 3),
    (Scheme::Q4_K, Some(Mix::Medium), 15),
    (Scheme::Q4_K, Some(Mix::Small), 14),
    (Scheme::Q4_0, None, 2),
    (Scheme::IQ4_NL, None, 25),
    (Scheme::NVFP4, None, 39),
    (Scheme::IQ4_XS, None, 30),
    (Scheme::MXFP4, None, 38),
];

/// What a scheme gives way to where a row is not whole blocks. llama-quantize has no NVFP4.
const FALLBACKS: [(Scheme, Scheme); 7] = [
    (Scheme::Q2_K, Scheme::Q4_0),
    (Scheme::Q3_K, Scheme::Q4_0),
    (Scheme::Q4_K, Scheme::Q5_0),
    (Scheme::Q5_K, Scheme::Q5_1),
    (Scheme::Q6_K, Scheme::Q8_0),
    (Scheme::IQ4_XS, Scheme::IQ4_NL),
    (Scheme::NVFP4, Scheme::IQ4_NL),
];

/// Every target of a GGUF file with its file type, the largest first.
pub(crate) fn targets() -> impl Iterator<Item = (Target, u32)> {
    FILE_TYPES.into_iter().map(|(scheme, mix, file_type)| (Target { scheme, mix }, file_type))
}

/// `scheme` or its fallback, if either suits rows of `width` values.
pub(super) fn fitted(scheme: Scheme, width: usize) -> Option<Scheme> {
    let fallback = FALLBACKS.iter().find(|(of, _)| *of == scheme).map(|&(_, fallback)| fallback);
    [scheme].into_iter().chain(fallback).find(|&one| width.is_multiple_of(type_of(one).block_len()))
}

/// Gives the weights their schemes. It must be asked about each, in the order of the layers.
#[derive(Debug)]
pub(super) struct Mixer<'a> {
    target: Target,
    has_statistics: bool,
    architecture: &'a str,
    layers: usize,
    experts: usize,
    /// The query heads that share one head of keys and values.
    heads_in_group: usize,
    has_output: bool,
    value_projections: usize,
    values_seen: usize,
    downs_seen: usize,
}

fn is_value_projection(name: &str) -> bool {
    ["attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight"].iter().any(|role| name.contains(role))
}

/// The first and last eighth, and every third between them.
fn gets_more_bits(index: usize, count: usize) -> bool {
    index < count / 8 || index >= count.saturating_mul(7) / 8 || (index - count / 8) % 3 == 2
}

impl<'a> Mixer<'a> {
    pub(super) fn new(model: &'a Model, target: Target, has_statistics: bool) -> Self {
        let setting = |name| count(&model.keys, name);
        let heads = setting("attention.head_count").unwrap_or(0);
        let shared_heads = setting("attention.head_count_kv").unwrap_or(heads);
        Self {
            target,
            has_statistics,
            architecture: model.keys.architecture().unwrap_or_default(),
            layers: setting("block_count").unwrap_or(0),
            experts: setting("expert_count").unwrap_or(0),
            heads_in_group: heads.checked_div(shared_heads).unwrap_or(0),
            has_output: model.entry(OUTPUT).is_some(),
            value_projections: model
                .entries
                .iter()
                .filter(|entry| is_value_projection(&entry.name))
                .count(),
            values_seen: 0,
            downs_seen: 0,
        }
    }

    pub(super) fn scheme_for(&mut self, name: &str) -> Scheme {
        let has = |part: &&str| name.contains(part);
        let is_embedding = matches!(name, "token_embd.weight" | "per_layer_token_embd.weight");
        let raised = if name == OUTPUT || is_embedding && !self.has_output {
            let is_widest = self.architecture == "falcon" || self.target.scheme == Scheme::Q8_0;
            Some(if is_widest { Scheme::Q8_0 } else { Scheme::Q6_K })
        } else if self.architecture == "glm5-next"
            && ["attn_q_a", "attn_q_b", "nextn.eh_proj"].iter().any(has)
        {
            Some(Scheme::Q8_0)
        } else if is_value_projection(name) {
            self.values_seen += 1;
            self.for_values(self.values_seen - 1)
        } else if name.contains("ffn_down") {
            self.downs_seen += 1;
            // A layer with experts may have several.
            let layer = layer_and_role(name).filter(|_| self.experts > 1);
            self.for_down(layer.map_or(self.downs_seen - 1, |(layer, _)| layer))
        } else if self.experts == 8 && name.contains("attn_k.weight") {
            Some(Scheme::Q8_0)
        } else if self.experts == 8 && name.contains("attn_output.weight") {
            let is_raised = self.is_non_linear() || self.target.scheme == Scheme::Q4_K;
            (is_raised && self.architecture != "falcon").then_some(Scheme::Q5_K)
        } else {
            None
        };
        raised.unwrap_or(self.target.scheme)
    }

    fn is_non_linear(&self) -> bool {
        [Scheme::IQ4_NL, Scheme::IQ4_XS].contains(&self.target.scheme)
    }

    /// The models that llama.cpp counts as 70B, whose value projections are small.
    fn is_70b(&self) -> bool {
        match self.architecture {
            "llama" => self.layers == 80 && self.heads_in_group != 1,
            "deci" | "olmo" | "qwen2" => self.layers == 80,
            "jais2" => self.layers == 68,
            _ => false,
        }
    }

    fn for_values(&self, index: usize) -> Option<Scheme> {
        let Target { scheme, mix } = self.target;
        if self.experts == 8 {
            Some(Scheme::Q8_0)
        } else if mix == Some(Mix::Medium) && gets_more_bits(index, self.value_projections) {
            Some(Scheme::Q6_K)
        } else if scheme == Scheme::Q4_K {
            (self.is_70b() || mix == Some(Mix::Small) && index < 4).then_some(Scheme::Q5_K)
        } else {
            (self.is_non_linear() && self.heads_in_group >= 4).then_some(Scheme::Q5_K)
        }
    }

    fn for_down(&self, layer: usize) -> Option<Scheme> {
        let Target { scheme, mix } = self.target;
        let is_sensitive = gets_more_bits(layer, self.layers);
        if self.architecture == "falcon" && scheme == Scheme::Q4_K {
            let raised = if layer < self.layers / 16 { Scheme::Q6_K } else { Scheme::Q5_K };
            (mix == Some(Mix::Medium) && is_sensitive).then_some(raised)
        } else if mix == Some(Mix::Medium) {
            is_sensitive.then_some(Scheme::Q6_K)
        } else if layer >= self.layers / 8 {
            None
        } else if scheme == Scheme::Q4_K || self.is_non_linear() && !self.has_statistics {
            Some(Scheme::Q5_K)
        } else if scheme == Scheme::Q4_0 {
            self.has_statistics.then_some(Scheme::Q4_1)
        } else {
            (scheme == Scheme::Q5_0 && self.has_statistics).then_some(Scheme::Q5_1)
        }
    }
}
