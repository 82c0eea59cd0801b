//! Reads a `config.json` as transformers does.
//!
//! `architectures.json` accounts for every key that a config may hold:
//!
//! - `common`, and each architecture's `settings`, list the keys that are obeyed, with their
//!   defaults. An architecture's `traits` are read like settings, but no config can change them.
//! - `neutral` lists keys that are accepted only with the value that has no effect. An
//!   architecture may have more of its own.
//! - `ignored` lists keys that have no bearing on the logits.
//! - `wrapper` lists the further keys of a config that holds the decoder's under `text_config`.

use std::sync::LazyLock;

use serde_json::Value;

use super::keys::Keys;
use super::{
    Activation, Config, ConfigError, Experts, HeadNorms, LayerConfig, MOST_PARTS, require_count,
    rope,
};

static TABLE: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("architectures.json")).expect("the table is valid JSON")
});

fn listed(list: &str, key: &str) -> bool {
    TABLE[list].as_array().is_some_and(|keys| keys.iter().any(|listed| listed == key))
}

fn entries(object: &Value) -> impl Iterator<Item = (String, Value)> {
    object.as_object().cloned().into_iter().flatten()
}

impl Config {
    /// The values of `model_type` that [`from_json`](Self::from_json) reads.
    pub fn architectures() -> impl Iterator<Item = String> {
        entries(&TABLE["architectures"]).map(|(name, _)| name)
    }

    /// Reads the contents of a `config.json`. Fails for another architecture, and for any key or
    /// value that it does not understand.
    pub fn from_json(json: &Value) -> Result<Self, ConfigError> {
        let values = json.as_object().cloned().unwrap_or_default();
        let (architecture, keys) = with_defaults(Keys { path: String::new(), values })?;
        let config = read(&architecture, &keys)?;
        config.check()?;
        Ok(config)
    }
}

/// The decoder's `model_type`, and its settings, defaults and traits.
fn with_defaults(given: Keys) -> Result<(String, Keys), ConfigError> {
    let name: String = given.get("model_type")?;
    let Some(architecture) = TABLE["architectures"].get(&name) else {
        let names: Vec<_> = Config::architectures().collect();
        return Err(given.refuse("model_type", &format!("one of {}", names.join(", "))));
    };
    let wraps = architecture.get("wraps");
    let settings = entries(&TABLE["common"]).chain(entries(&architecture["settings"]));
    let mut keys = Keys { path: given.path.clone(), values: settings.collect() };
    let neutral = |key: &str| architecture["neutral"].get(key).or(TABLE["neutral"].get(key));
    given.require_known(&name, |key| {
        let obeyed = match wraps {
            Some(_) => listed("wrapper", key),
            None => keys.values.contains_key(key),
        };
        obeyed || listed("ignored", key) || neutral(key).is_some()
    })?;
    for (key, value) in &given.values {
        let obeyed = keys.values.contains_key(key);
        match neutral(key) {
            Some(neutral) if !obeyed && !value.is_null() && !same(neutral, value) => {
                return Err(given.refuse(key, &format!("{neutral} in a model of type {name:?}")));
            }
            _ if obeyed => keys.values[key] = value.clone(),
            _ => {}
        }
    }
    if let Some(inner_name) = wraps {
        let missing = || given.refuse("text_config", "an object");
        let mut inner = given.child("text_config")?.ok_or_else(missing)?;
        if inner.values.entry("model_type").or_insert(inner_name.clone()) != inner_name {
            return Err(inner.refuse("model_type", &inner_name.to_string()));
        }
        return with_defaults(inner);
    }
    keys.values.extend(entries(&architecture["traits"]));
    Ok((name, keys))
}

/// Whether two values are equal, with 1 equal to 1.0.
fn same(a: &Value, b: &Value) -> bool {
    a == b || a.as_f64().is_some_and(|a| Some(a) == b.as_f64())
}

fn read(architecture: &str, keys: &Keys) -> Result<Config, ConfigError> {
    let hidden_size: usize = keys.get("hidden_size")?;
    let heads: usize = keys.get("num_attention_heads")?;
    let head_size = keys.optional("head_dim")?.unwrap_or(hidden_size / heads.max(1));
    let attention_bias = keys.flag("attention_bias")?;
    let score_width = keys.optional("query_pre_attn_scalar")?.unwrap_or(head_size as f32);
    let embedding_factor = match keys.flag("scaled_embedding")? {
        true => (hidden_size as f32).sqrt(),
        false => keys.optional("embedding_multiplier")?.unwrap_or(1.0),
    };
    Ok(Config {
        vocabulary: keys.get("vocab_size")?,
        hidden_size,
        heads,
        key_value_heads: keys.optional("num_key_value_heads")?.unwrap_or(heads),
        head_size,
        layers: layers(architecture, keys, head_size)?,
        activation: activation(keys)?,
        norm_epsilon: keys.get("rms_norm_eps")?,
        gain_offset: keys.optional("gain_offset")?.unwrap_or(0.0),
        input_norms: keys.optional("input_norms")?.unwrap_or(true),
        output_norms: keys.flag("output_norms")?,
        head_norms: match keys.optional::<String>("head_norms")?.as_deref() {
            None => HeadNorms::None,
            Some("all") => HeadNorms::AllHeads,
            Some(_) => HeadNorms::EachHead,
        },
        fused: keys.flag("fused")?,
        attention_input_bias: attention_bias || keys.flag("attention_input_bias")?,
        attention_output_bias: attention_bias,
        mlp_bias: keys.flag("mlp_bias")?,
        tied_head: keys.flag("tie_word_embeddings")?,
        embedding_factor,
        attention_factor: keys.optional("attention_multiplier")?.unwrap_or(score_width.powf(-0.5)),
        residual_factor: keys.optional("residual_multiplier")?.unwrap_or(1.0),
        logit_factor: keys.optional("logits_scaling")?.map_or(1.0, f32::recip),
        attention_cap: keys.optional("attn_logit_softcapping")?,
        logit_cap: keys.optional("final_logit_softcapping")?,
    })
}

fn activation(keys: &Keys) -> Result<Activation, ConfigError> {
    // Gemma's configs hold `hidden_act` too, which transformers does not read for them.
    let (key, default) = match keys.values.contains_key("hidden_activation") {
        true => ("hidden_activation", Activation::GeluTanh),
        false => ("hidden_act", Activation::Silu),
    };
    match keys.optional::<String>(key)?.as_deref() {
        None => Ok(default),
        Some("silu" | "swish") => Ok(Activation::Silu),
        Some("gelu_pytorch_tanh" | "gelu_new") => Ok(Activation::GeluTanh),
        Some(_) => Err(keys.refuse(key, "silu or gelu_pytorch_tanh")),
    }
}

fn layers(
    architecture: &str,
    keys: &Keys,
    head_size: usize,
) -> Result<Vec<LayerConfig>, ConfigError> {
    let count = keys.get("num_hidden_layers")?;
    require_count("num_hidden_layers", count, MOST_PARTS)?;
    let [full_rope, sliding_rope] = rope::read(architecture, keys, head_size)?;
    let window: Option<usize> = match keys.optional("use_sliding_window")? {
        Some(false) => None,
        _ => keys.optional("sliding_window")?,
    };
    let dense_layers: Vec<usize> = keys.optional("mlp_only_layers")?.unwrap_or_default();
    let sparse_step = keys.optional("decoder_sparse_step")?.unwrap_or(1);
    let experts = experts(keys)?;
    let dense_size = keys.get("intermediate_size")?;
    let expert_size = keys.optional("moe_intermediate_size")?.unwrap_or(dense_size);
    let layers = sliding_layers(keys, count)?.into_iter().enumerate().map(|(index, slides)| {
        let sparse = (index + 1).is_multiple_of(sparse_step) && !dense_layers.contains(&index);
        let experts = experts.filter(|_| sparse);
        LayerConfig {
            rope: if slides { sliding_rope.clone() } else { full_rope.clone() },
            window: window.filter(|_| slides),
            mlp_size: if experts.is_some() { expert_size } else { dense_size },
            experts,
        }
    });
    Ok(layers.collect())
}

/// Whether each layer uses the sliding window, if the model has one.
fn sliding_layers(keys: &Keys, count: usize) -> Result<Vec<bool>, ConfigError> {
    if let Some(types) = keys.optional::<Vec<String>>("layer_types")? {
        let known = |name: &String| name == "full_attention" || name == "sliding_attention";
        if types.len() != count || !types.iter().all(known) {
            let expected = format!("{count} times full_attention or sliding_attention");
            return Err(keys.refuse("layer_types", &expected));
        }
        return Ok(types.iter().map(|name| name == "sliding_attention").collect());
    }
    let first: usize = keys.optional("max_window_layers")?.unwrap_or(0);
    let period: usize = keys.optional("sliding_window_pattern")?.unwrap_or(0);
    Ok((0..count).map(|index| index >= first && !(index + 1).is_multiple_of(period)).collect())
}

fn experts(keys: &Keys) -> Result<Option<Experts>, ConfigError> {
    // Either name may override the default, which the table keeps under a third.
    let mut count = None;
    for key in ["num_local_experts", "num_experts", "default_experts"] {
        count = count.or(keys.optional(key)?);
    }
    let Some(count @ 1..) = count else { return Ok(None) };
    let chosen = keys.get("num_experts_per_tok")?;
    Ok(Some(Experts { count, chosen, normalized: keys.flag("norm_topk_prob")? }))
}
