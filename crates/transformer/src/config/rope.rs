//! Reads the rotary settings, in the forms of transformers 4 and 5.

use serde_json::Map;

use super::ConfigError;
use super::keys::Keys;
use crate::rope::{Rope, RopeScaling};

const LAYER_TYPES: [&str; 2] = ["full_attention", "sliding_attention"];

/// The keys that every type takes.
const COMMON_KEYS: [&str; 5] = [
    "rope_type",
    "type",
    "rope_theta",
    "partial_rotary_factor",
    "original_max_position_embeddings",
];

/// The further keys of each type.
const TYPES: [(&str, &[&str]); 6] = [
    ("default", &[]),
    ("linear", &["factor"]),
    ("dynamic", &["factor"]),
    ("llama3", &["factor", "low_freq_factor", "high_freq_factor"]),
    (
        "yarn",
        &[
            "factor",
            "attention_factor",
            "beta_fast",
            "beta_slow",
            "mscale",
            "mscale_all_dim",
            "truncate",
            "finetuned",
        ],
    ),
    ("longrope", &["factor", "attention_factor", "short_factor", "long_factor"]),
];

/// The embeddings of the layers with full attention and of those with a sliding window.
pub(super) fn read(
    architecture: &str,
    model: &Keys,
    head_size: usize,
) -> Result<[Rope; 2], ConfigError> {
    let empty = || Keys { path: format!("{}rope_parameters.", model.path), values: Map::new() };
    let scaling = model.child("rope_scaling")?.filter(|keys| !keys.values.is_empty());
    let parameters = model.child("rope_parameters")?.unwrap_or_else(empty);
    let base = model.get("rope_theta")?;
    let one = |keys: &Keys, base| read_one(architecture, model, keys, base, head_size);

    let Some(sliding_base) = model.optional("rope_local_base_freq")? else {
        let rope = one(&scaling.unwrap_or(parameters), base)?;
        return Ok([rope.clone(), rope]);
    };
    parameters.require_known(architecture, |key| LAYER_TYPES.contains(&key))?;
    let mut full = parameters.child(LAYER_TYPES[0])?.unwrap_or_else(empty);
    if let Some(scaling) = scaling {
        full.path = scaling.path;
        full.values.extend(scaling.values);
    }
    let sliding = parameters.child(LAYER_TYPES[1])?.unwrap_or_else(empty);
    Ok([one(&full, base)?, one(&sliding, sliding_base)?])
}

fn read_one(
    architecture: &str,
    model: &Keys,
    keys: &Keys,
    default_base: f64,
    head_size: usize,
) -> Result<Rope, ConfigError> {
    let type_key = if keys.values.contains_key("rope_type") { "rope_type" } else { "type" };
    let name: Option<String> = keys.optional(type_key)?;
    let name = match name.as_deref() {
        None => "default",
        // The first Phi-3 configs had these names for it.
        Some("su" | "yarn") if keys.values.contains_key("short_factor") => "longrope",
        Some(name) => name,
    };
    let Some((_, own_keys)) = TYPES.iter().find(|(known, _)| *known == name) else {
        let names = TYPES.map(|(name, _)| name).join(", ");
        return Err(keys.refuse(type_key, &format!("one of {names}")));
    };
    keys.require_known(architecture, |key| COMMON_KEYS.contains(&key) || own_keys.contains(&key))?;

    let model_share: Option<f64> = model.optional("partial_rotary_factor")?;
    let share = keys.optional("partial_rotary_factor")?.or(model_share).unwrap_or(1.0);
    if model_share.is_none() && share != 1.0 {
        return Err(keys.refuse("partial_rotary_factor", "1 in this architecture"));
    }
    let (scaling, magnitude) = scaling(name, model, keys)?;
    Ok(Rope {
        base: keys.optional("rope_theta")?.unwrap_or(default_base),
        width: (head_size as f64 * share) as usize,
        interleaved: false,
        scaling,
        magnitude: keys.optional("attention_factor")?.unwrap_or(magnitude),
    })
}

/// The scaling, and the magnitude that goes with it by default.
fn scaling(name: &str, model: &Keys, keys: &Keys) -> Result<(RopeScaling, f64), ConfigError> {
    const ORIGINAL: &str = "original_max_position_embeddings";
    let longest: usize = model.get("max_position_embeddings")?;
    let context = model.optional(ORIGINAL)?.or(keys.optional(ORIGINAL)?).unwrap_or(longest);
    let factor = keys.optional("factor")?.unwrap_or(longest as f64 / context as f64);
    let log_factor = factor.max(1.0).ln();
    Ok(match name {
        "linear" => (RopeScaling::Linear { factor: keys.get("factor")? }, 1.0),
        "dynamic" => (RopeScaling::Dynamic { factor: keys.get("factor")?, context: longest }, 1.0),
        "llama3" => {
            let low_freq_factor = keys.get("low_freq_factor")?;
            let high_freq_factor = keys.get("high_freq_factor")?;
            (RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, context }, 1.0)
        }
        "yarn" => {
            let gain = |strength: f64| 1.0 + 0.1 * strength * log_factor;
            let magnitude = match keys.optional("mscale")?.zip(keys.optional("mscale_all_dim")?) {
                Some((turned, all)) => gain(turned) / gain(all),
                None => gain(1.0),
            };
            let beta_slow = keys.optional("beta_slow")?.unwrap_or(1.0);
            let beta_fast = keys.optional("beta_fast")?.unwrap_or(32.0);
            let truncate = keys.optional("truncate")?.unwrap_or(true);
            (RopeScaling::Yarn { factor, beta_slow, beta_fast, truncate, context }, magnitude)
        }
        "longrope" => {
            let short = keys.get("short_factor")?;
            let long = keys.get("long_factor")?;
            let magnitude = (1.0 + log_factor / (context as f64).ln()).sqrt();
            (RopeScaling::Divisors { short, long, context }, magnitude)
        }
        _ => (RopeScaling::None, 1.0),
    })
}
