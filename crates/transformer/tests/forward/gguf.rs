//! Settings from a GGUF, against llama.cpp on the models of `fixtures/generate_gguf.py`.

use std::collections::HashMap;

use serde_json::{Value, json};
use tensorbits_transformer::{Config, Gguf, Precision};

use crate::tiny::{Tiny, sqnr_db, values};

fn cases() -> Vec<Value> {
    serde_json::from_str(include_str!("fixtures/ggufs.json")).unwrap()
}

fn tensor(case: &Value, name: &str) -> Vec<f32> {
    let shape: Vec<usize> = serde_json::from_value(case["shapes"][name].clone()).expect(name);
    let values = values(name, shape.iter().product());
    values.iter().map(|value| value + f32::from(name.contains("norm"))).collect()
}

fn header(case: &Value) -> Gguf {
    let tensors = case["shapes"].as_object().unwrap();
    let divisors = Gguf::DIVISORS.into_iter().filter(|name| tensors.contains_key(*name));
    let divisor = |value| f64::from(4.0_f32 * value + 2.0);
    Gguf {
        architecture: case["architecture"].as_str().unwrap().into(),
        keys: case["keys"].as_object().unwrap().clone(),
        tensors: tensors.keys().cloned().collect(),
        vocabulary: case["logits"].as_array().unwrap().len(),
        divisors: divisors
            .map(|name| (name.into(), tensor(case, name).into_iter().map(divisor).collect()))
            .collect(),
    }
}

#[test]
fn logits_match_llama_cpp_in_every_architecture() {
    for case in cases() {
        let config = Config::from_gguf(&header(&case)).unwrap();
        let tensors = config.tensors().map(|id| {
            let (name, expert) = config.gguf_name(id);
            let count: usize = config.dims(id).iter().product();
            (id, tensor(&case, &name)[expert.unwrap_or(0) * count..][..count].to_vec())
        });
        let tiny = Tiny { tensors: tensors.collect(), config, quantizers: HashMap::new() };
        let tokens = serde_json::from_value(case["tokens"].clone()).unwrap();
        let want: Vec<f32> = serde_json::from_value(case["logits"].clone()).unwrap();
        let got = tiny.logits(&[tokens], Precision::Exact);
        let decibels = sqnr_db(&got[got.len() - want.len()..], &want);
        println!("{}: {decibels:.0} dB", case["architecture"]);
        // llama.cpp takes GELU from a table of f16 values.
        let is_gemma = case["architecture"].as_str().unwrap().starts_with("gemma");
        assert!(decibels > if is_gemma { 55.0 } else { 80.0 }, "{}", case["architecture"]);
    }
}

#[test]
fn what_is_not_understood_is_refused_by_name() {
    let refusals = [
        ("ssm.state_size", json!(16), r#"does not know the setting "llama.ssm.state_size""#),
        ("attention.head_count", json!([4, 2]), r#""llama.attention.head_count" must be a whole"#),
        ("attention.head_count", json!(0), "but is missing"),
        ("attention.value_length", json!(8), "must be 16, but is 8"),
        ("attention.causal", json!(false), "must be true"),
        ("rope.dimension_count", json!(4), "2 numbers, but is 8 numbers"),
        ("rope.scaling.factor", json!(2.0), "absent beside rotary divisors"),
    ];
    let llama = header(&cases()[0]);
    for (key, value, expected) in refusals {
        let mut gguf = llama.clone();
        gguf.keys.insert(key.into(), value);
        let message = Config::from_gguf(&gguf).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let other = Config::from_gguf(&Gguf { architecture: "mamba".into(), ..llama });
    assert!(other.unwrap_err().to_string().contains(r#"qwen3moe, but is "mamba""#));
}
