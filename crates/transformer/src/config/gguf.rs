//! Reads the settings of a GGUF file as llama.cpp does, and names its tensors.
//!
//! The keys are put in the terms of a `config.json`, so that the table of architectures serves
//! both. What a `config.json` has no words for is then set on the result.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::keys::Keys;
use super::{Config, ConfigError, MOST_PARTS, require, require_count};
use crate::rope::RopeScaling;
use crate::weights::{Norm, Projection, TensorId};

/// Each architecture's `model_type`, and whether its queries and keys are stored permuted.
const ARCHITECTURES: [(&str, &str, bool); 9] = [
    ("gemma2", "gemma2", false),
    ("gemma3", "gemma3_text", false),
    ("granite", "granite", true),
    ("llama", "llama", true),
    ("olmo2", "olmo2", false),
    ("phi3", "phi3", false),
    ("qwen2", "qwen2", false),
    ("qwen3", "qwen3", false),
    ("qwen3moe", "qwen3_moe", false),
];

/// Keys that only have another name in a `config.json`, and whether they must be there.
const RENAMED: [(&str, &str, bool); 17] = [
    ("block_count", "num_hidden_layers", true),
    ("context_length", "max_position_embeddings", true),
    ("embedding_length", "hidden_size", true),
    ("feed_forward_length", "intermediate_size", true),
    ("attention.head_count", "num_attention_heads", true),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps", true),
    ("attention.head_count_kv", "num_key_value_heads", false),
    ("attention.key_length", "head_dim", false),
    ("attention.scale", "attention_multiplier", false),
    ("attn_logit_softcapping", "attn_logit_softcapping", false),
    ("final_logit_softcapping", "final_logit_softcapping", false),
    ("embedding_scale", "embedding_multiplier", false),
    ("residual_scale", "residual_multiplier", false),
    ("logit_scale", "logits_scaling", false),
    ("expert_count", "num_local_experts", false),
    ("expert_used_count", "num_experts_per_tok", false),
    ("expert_feed_forward_length", "moe_intermediate_size", false),
];

/// The other keys that are understood.
const OTHER_KEYS: [&str; 13] = [
    "vocab_size",
    "attention.causal",
    "attention.value_length",
    "attention.sliding_window",
    "attention.sliding_window_pattern",
    "rope.dimension_count",
    "rope.freq_base",
    "rope.freq_base_swa",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.attn_factor",
    "rope.scaling.original_context_length",
    "rope.scaling.finetuned",
];

/// What a GGUF file says of its model.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    /// `general.architecture`.
    pub architecture: String,
    /// The keys that start with the architecture's name and a dot, less that start.
    pub keys: Map<String, Value>,
    /// The names of its tensors.
    pub tensors: HashSet<String>,
    /// The rows of its embedding.
    pub vocabulary: usize,
    /// The values of those [`DIVISORS`](Self::DIVISORS) that it has.
    pub divisors: HashMap<String, Vec<f64>>,
}

impl Gguf {
    /// The tensors that hold divisors of the rotary frequencies: for any, short and long sequences.
    pub const DIVISORS: [&str; 3] =
        ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];
    /// The name of the embedding.
    pub const EMBEDDING: &str = "token_embd.weight";
}

impl Config {
    /// Fails for an architecture, a key or a value that it does not understand.
    pub fn from_gguf(gguf: &Gguf) -> Result<Self, ConfigError> {
        let architecture = gguf.architecture.as_str();
        let Some(&(_, model_type, permuted)) =
            ARCHITECTURES.iter().find(|row| row.0 == architecture)
        else {
            let values = Map::from_iter([("architecture".into(), architecture.into())]);
            let expected = format!("one of {}", ARCHITECTURES.map(|row| row.0).join(", "));
            return Err(Keys { path: "general.".into(), values }.refuse("architecture", &expected));
        };
        // Writers put a 0 for a setting that a model does not use.
        let mut keys = Keys { path: format!("{architecture}."), values: gguf.keys.clone() };
        keys.values.retain(|_, value| value.as_f64() != Some(0.0));
        keys.require_known(architecture, |key| {
            OTHER_KEYS.contains(&key) || RENAMED.iter().any(|row| row.0 == key)
        })?;

        let mut config = Self::from_json(&as_json(model_type, &keys, gguf.vocabulary)?)?;
        let has = |name: &str| gguf.tensors.contains(name);
        config.gain_offset = 0.0;
        config.tied_head = !has("output.weight");
        config.attention_input_bias = has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias");
        config.attention_output_bias = has("blk.0.attn_output.bias");
        config.mlp_bias = has("blk.0.ffn_down.bias");
        let head_size = config.head_size;
        if keys.optional("attention.value_length")?.is_some_and(|size: usize| size != head_size) {
            return Err(keys.refuse("attention.value_length", &head_size.to_string()));
        }
        let divisors = divisors(gguf, &keys)?;
        for layer in &mut config.layers {
            layer.rope.interleaved = permuted;
            layer.rope.width = keys.optional("rope.dimension_count")?.unwrap_or(head_size);
            layer.rope.magnitude *= keys.optional("rope.scaling.attn_factor")?.unwrap_or(1.0);
            if let Some(divisors) = &divisors {
                let is_plain = layer.rope.scaling == RopeScaling::None;
                require(is_plain, "rope.scaling.factor", "absent beside rotary divisors", "set")?;
                layer.rope.scaling = divisors.clone();
            }
        }
        config.check()?;
        Ok(config)
    }

    /// The name of a tensor in a GGUF file, and the expert if that tensor is a stack of experts.
    pub fn gguf_name(&self, tensor: TensorId) -> (String, Option<usize>) {
        let in_layer = |layer, projection, kind| {
            let (stem, expert) = match projection {
                Projection::Query => ("attn_q", None),
                Projection::Key => ("attn_k", None),
                Projection::Value => ("attn_v", None),
                Projection::QueryKeyValue => ("attn_qkv", None),
                Projection::Output => ("attn_output", None),
                Projection::Router => ("ffn_gate_inp", None),
                Projection::Gate(expert) => ("ffn_gate", expert),
                Projection::Up(expert) | Projection::GateUp(expert) => ("ffn_up", expert),
                Projection::Down(expert) => ("ffn_down", expert),
            };
            let stack = if expert.is_some() { "_exps" } else { "" };
            (format!("blk.{layer}.{stem}{stack}.{kind}"), expert)
        };
        let name = match tensor {
            TensorId::Matrix(layer, projection) => return in_layer(layer, projection, "weight"),
            TensorId::Bias(layer, projection) => return in_layer(layer, projection, "bias"),
            TensorId::Head if !self.tied_head => "output.weight".into(),
            TensorId::Head | TensorId::Embedding => Gguf::EMBEDDING.into(),
            TensorId::FinalGains => "output_norm.weight".into(),
            TensorId::Gains(layer, norm) => {
                let stem = match norm {
                    Norm::AttentionInput => "attn_norm",
                    Norm::Queries => "attn_q_norm",
                    Norm::Keys => "attn_k_norm",
                    Norm::AttentionOutput => "post_attention_norm",
                    Norm::MlpInput => "ffn_norm",
                    Norm::MlpOutput => "post_ffw_norm",
                };
                format!("blk.{layer}.{stem}.weight")
            }
        };
        (name, None)
    }
}

fn as_json(model_type: &str, keys: &Keys, vocabulary: usize) -> Result<Value, ConfigError> {
    let layers: usize = keys.get("block_count")?;
    require_count("block_count", layers, MOST_PARTS)?;
    let heads: usize = keys.get("attention.head_count")?;
    let share = keys.get::<usize>("embedding_length")? / heads;
    let head_size = keys.optional("attention.key_length")?.unwrap_or(share);
    let base = keys.optional("rope.freq_base")?.unwrap_or(10_000.0);
    let mut json = json!({
        "model_type": model_type,
        "vocab_size": vocabulary,
        "num_key_value_heads": heads,
        "head_dim": head_size,
        "rope_theta": base,
        "rope_scaling": rope_scaling(keys)?,
    });
    for (key, name, required) in RENAMED {
        if required || keys.values.contains_key(key) {
            keys.get::<f64>(key)?;
            json[name] = keys.values[key].clone();
        }
    }
    // Granite also turns its rotary embedding off by the second key.
    let switches = ["attention.causal", "rope.scaling.finetuned"];
    for key in &switches[..if model_type == "granite" { 2 } else { 1 }] {
        if keys.optional(key)? == Some(false) {
            return Err(keys.refuse(key, "true"));
        }
    }
    // llama.cpp has no sliding window in the architectures that are not named here.
    let window: Option<usize> = keys.optional("attention.sliding_window")?;
    match model_type {
        "llama" if keys.values.contains_key("expert_count") => {
            json["model_type"] = "mixtral".into()
        }
        "qwen3_moe" => json["norm_topk_prob"] = true.into(),
        "granite" if !keys.values.contains_key("attention.scale") => {
            json["attention_multiplier"] = (head_size as f64).powf(-0.5).into();
        }
        "olmo2" if window.is_some() => return Err(keys.refuse("attention.sliding_window", "0")),
        "gemma2" | "gemma3_text" => {
            let is_second = model_type == "gemma2";
            // The files do not say how scores are scaled. llama.cpp knows the 27B models, which
            // differ, by their numbers of layers.
            let is_largest = layers == if is_second { 46 } else { 62 };
            json["query_pre_attn_scalar"] = if is_largest { share } else { head_size }.into();
            let window = window.or(is_second.then_some(4096));
            json["sliding_window"] = window.into();
            if !is_second {
                let local_base = keys.optional("rope.freq_base_swa")?.unwrap_or(10_000.0);
                json["rope_local_base_freq"] = local_base.into();
            }
            set_sliding_layers(&mut json, keys, window.is_some())?;
        }
        _ => {}
    }
    Ok(json)
}

/// The pattern is a period, or a flag for each layer.
fn set_sliding_layers(json: &mut Value, keys: &Keys, has_window: bool) -> Result<(), ConfigError> {
    const KEY: &str = "attention.sliding_window_pattern";
    match keys.values.get(KEY) {
        _ if !has_window => json["sliding_window_pattern"] = 1.into(),
        Some(Value::Array(flags)) => {
            let slides = |flag: &Value| flag == true || flag == 1;
            let name = |flag| if slides(flag) { "sliding_attention" } else { "full_attention" };
            json["layer_types"] = flags.iter().map(name).collect();
        }
        Some(_) => json["sliding_window_pattern"] = keys.get::<usize>(KEY)?.into(),
        None => {}
    }
    Ok(())
}

fn rope_scaling(keys: &Keys) -> Result<Value, ConfigError> {
    let factor = keys.optional("rope.scaling.factor")?.unwrap_or(1.0);
    let context: Option<usize> = keys.optional("rope.scaling.original_context_length")?;
    Ok(match keys.optional::<String>("rope.scaling.type")?.as_deref() {
        Some("none") => Value::Null,
        None | Some("linear" | "longrope") if factor == 1.0 => Value::Null,
        None | Some("linear" | "longrope") => json!({"rope_type": "linear", "factor": factor}),
        Some("yarn") => {
            json!({"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": context})
        }
        Some(_) => return Err(keys.refuse("rope.scaling.type", "none, linear, yarn or longrope")),
    })
}

fn divisors(gguf: &Gguf, keys: &Keys) -> Result<Option<RopeScaling>, ConfigError> {
    let [any, short, long] = Gguf::DIVISORS.map(|name| gguf.divisors.get(name));
    if gguf.divisors.is_empty() {
        return Ok(None);
    }
    let context = keys.optional("rope.scaling.original_context_length")?;
    Ok(Some(RopeScaling::Divisors {
        short: any.or(short).cloned().unwrap_or_default(),
        long: any.or(long).cloned().unwrap_or_default(),
        context: context.map_or_else(|| keys.get("context_length"), Ok)?,
    }))
}
