use serde_json::{Value, json};
use tensorbits_transformer::Config;

use crate::tiny::case;

fn read_with(name: &str, changes: Value) -> Result<Config, String> {
    let mut json = case(name)["configs"][0].clone();
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Config::from_json(&json).map_err(|error| error.to_string())
}

#[test]
fn what_is_not_understood_is_refused_by_name() {
    let refusals = [
        ("llama", json!({"qk_clip": 4}), r#"of "llama" does not know the setting "qk_clip""#),
        ("llama", json!({"logits_scaling": 4}), r#"does not know the setting "logits_scaling""#),
        ("llama", json!({"gain_offset": 1}), r#"does not know the setting "gain_offset""#),
        ("llama", json!({"sliding_window": 4}), r#""sliding_window" must be null in a model"#),
        ("llama", json!({"rope_interleaved": true}), "must be false"),
        ("llama", json!({"model_type": "mamba"}), r#"qwen3_moe, but is "mamba""#),
        ("llama", json!({"hidden_act": "relu"}), r#""hidden_act" must be silu or"#),
        ("llama", json!({"hidden_size": "72"}), r#"must be a whole number, but is "72""#),
        ("llama", json!({"num_attention_heads": 0}), "must be from 1 to"),
        ("llama", json!({"num_key_value_heads": 4}), "a divisor of the number of heads, but is 4"),
        ("llama", json!({"num_key_value_heads": 0}), "a divisor of the number of heads, but is 0"),
        ("llama", json!({"num_hidden_layers": 1_u64 << 40}), "from 1 to 4096"),
        ("llama", json!({"head_dim": 7}), "even"),
        ("llama", json!({"rope_scaling": {"type": "axial"}}), r#""rope_scaling.type" must be"#),
        ("llama", json!({"rope_scaling": {"type": "linear"}}), "but is missing"),
        ("llama", json!({"rope_parameters": {"mrope_section": [1]}}), "rope_parameters.mrope_"),
        ("qwen3", json!({"layer_types": ["full_attention", "linear_attention"]}), "layer_types"),
        ("gemma3", json!({"text_config": {"altup": 1}}), r#""text_config.altup""#),
        ("gemma3", json!({"text_config": {"model_type": "gemma3"}}), "text_config.model_type"),
        ("gemma3_text", json!({"use_bidirectional_attention": true}), "must be false"),
        ("phi3/long", json!({"partial_rotary_factor": 1.0}), "6 numbers, but is 3 numbers"),
        ("mixtral", json!({"num_experts_per_tok": 5}), "from 1 to 4, but is 5"),
    ];
    for (name, changes, expected) in refusals {
        let message = read_with(name, changes).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn leftovers_in_published_configs_change_nothing() {
    let leftovers = [
        ("llama", json!({"is_llama_config": true, "rope_interleaved": false, "pretraining_tp": 2})),
        ("llama", json!({"rope_scaling": null, "quantization_config": {}, "unsloth_fixed": true})),
        ("qwen2", json!({"use_mrope": false, "torch_dtype": "bfloat16"})),
        ("gemma2", json!({"hidden_act": "gelu", "sliding_window_size": 9})),
        ("phi3", json!({"attention_bias": false, "interpolate_factor": 1, "auto_map": {}})),
        ("qwen3_moe", json!({"max_window_layers": 48, "sliding_window": null})),
        ("qwen3_moe", json!({"use_qk_norm": true, "shared_expert_intermediate_size": 0})),
    ];
    for (name, changes) in leftovers {
        assert_eq!(read_with(name, changes).unwrap(), read_with(name, json!({})).unwrap());
    }
}
