//! Each kind of fault that `check` finds, planted in a sound model.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use safetensors::Dtype::U8;
use serde_json::{Value, json};
use tensorbits_checkpoint::FindingKind::{self, *};
use tensorbits_checkpoint::{Monitor, check};
use tensorbits_quant::Scheme;

use crate::support::*;

const UP: &str = "model.layers.1.mlp.up_proj";

fn found(model: &Path) -> Vec<(FindingKind, String)> {
    let findings = check(model, &Monitor::default()).unwrap().findings;
    findings.into_iter().map(|finding| (finding.kind, finding.subject.replace(UP, "up"))).collect()
}

#[track_caller]
fn assert_finds(
    scheme: Scheme,
    plant: impl Fn(&mut Value, &mut Tensors),
    expected: &[(FindingKind, &str)],
) {
    let bench = Bench::new();
    let (sound, _) = bench.quantize(&bench.llama(), scheme).unwrap();
    assert_eq!(found(&sound), []);
    let (mut config, mut tensors) = (read_json(&sound.join("config.json")), read(&sound));
    plant(&mut config, &mut tensors);
    let expected: Vec<_> =
        expected.iter().map(|&(kind, subject)| (kind, subject.to_owned())).collect();
    assert_eq!(found(&bench.sharded(&config, &tensors)), expected);
}

fn overwrite(ending: &str, bytes: &[u8]) -> impl Fn(&mut Value, &mut Tensors) {
    move |_, tensors| {
        tensors.get_mut(&format!("{UP}.{ending}")).unwrap().bytes[..bytes.len()]
            .copy_from_slice(bytes)
    }
}

fn remove(ending: &str) -> impl Fn(&mut Value, &mut Tensors) {
    move |_, tensors| drop(tensors.remove(&format!("{UP}.{ending}")))
}

#[test]
fn bad_values() {
    let scale = [(InvalidScale, "up.weight_scale")];
    assert_finds(Scheme::MXFP4, overwrite("weight_scale", &[255]), &scale);
    assert_finds(Scheme::NVFP4, overwrite("weight_scale", &[0x7F]), &scale);
    assert_finds(Scheme::FP8_CHANNEL, overwrite("weight_scale", &[0x80, 0x7F]), &scale);
    assert_finds(
        Scheme::NVFP4,
        overwrite("weight_global_scale", &[0; 4]),
        &[(InvalidScale, "up.weight_global_scale")],
    );
    assert_finds(
        Scheme::MXFP8_E4M3,
        overwrite("weight", &[0xFF]),
        &[(NonFiniteWeight, "up.weight")],
    );
    let infinite_head =
        |_: &mut Value, t: &mut Tensors| t.get_mut("lm_head.weight").unwrap().set(5, f32::INFINITY);
    assert_finds(Scheme::MXFP4, infinite_head, &[(NonFiniteWeight, "lm_head.weight")]);
}

#[test]
fn missing_parts() {
    assert_finds(Scheme::MXFP4, remove("weight_scale"), &[(MissingScale, "up.weight_packed")]);
    assert_finds(Scheme::MXFP4, remove("weight_packed"), &[(MissingScale, "up.weight_scale")]);
    assert_finds(Scheme::FP8_TENSOR, remove("weight_scale"), &[(MissingScale, "up.weight")]);
    assert_finds(
        Scheme::NVFP4,
        remove("weight_global_scale"),
        &[(MissingScale, "up.weight_packed")],
    );
}

#[test]
fn missing_layers() {
    let without = |part: &'static str| {
        move |_: &mut Value, tensors: &mut Tensors| tensors.retain(|name, _| !name.contains(part))
    };
    let missing = |name| (MissingLayer, name);
    let down = ["model.layers.0.mlp.down_proj.weight", "model.layers.1.mlp.down_proj.weight"];
    assert_finds(Scheme::MXFP4, without("1.mlp.down"), &[missing(down[1])]);
    assert_finds(Scheme::MXFP4, without("down"), &down.map(missing));
    let gate = "model.layers.1.mlp.gate_proj.weight";
    assert_finds(Scheme::MXFP4, without("1.mlp"), &[down[1], gate, "up.weight"].map(missing));
    let headless = |config: &mut Value, tensors: &mut Tensors| {
        config["architectures"] = json!(["LlamaForCausalLM"]);
        tensors.remove("lm_head.weight");
    };
    assert_finds(Scheme::MXFP4, headless, &[missing("lm_head.weight")]);
}

#[test]
fn weights_that_no_model_has() {
    let implausible = [(ImplausibleWeight, "up.weight")];
    assert_finds(Scheme::MXFP4, overwrite("weight_scale", &[0; 32]), &implausible);
    assert_finds(Scheme::NVFP4, overwrite("weight_scale", &[0; 64]), &implausible);
    assert_finds(Scheme::FP8_TENSOR, overwrite("weight", &[0; 1024]), &implausible);

    let bench = Bench::new();
    let (sound, _) = bench.quantize(&bench.llama(), Scheme::NVFP4).unwrap();
    let mut tensors = read(&sound);
    for (_, scale) in tensors.iter_mut().filter(|(name, _)| name.ends_with("global_scale")) {
        *scale = Tensor::f32(&[1], &[scale.values()[0].recip()]);
    }
    let inverted = found(&bench.folder(&read_json(&sound.join("config.json")), &tensors));
    assert!(inverted.len() == 14 && inverted.iter().all(|(kind, _)| *kind == ImplausibleWeight));
}

#[test]
fn static_activations_need_their_scales() {
    let with_scale = |scale: Option<f32>| {
        move |config: &mut Value, tensors: &mut Tensors| {
            let group = &mut config["quantization_config"]["config_groups"]["group_0"];
            group["input_activations"] = group["weights"].clone();
            group["input_activations"]["dynamic"] = json!("local");
            let layers = tensors.keys().filter_map(|name| name.strip_suffix(".weight_packed"));
            for layer in Vec::from_iter(layers.map(String::from)) {
                let scale = if layer == UP { scale } else { Some(3.0) };
                tensors.extend(
                    scale.map(|s| (layer + ".input_global_scale", Tensor::f32(&[1], &[s]))),
                );
            }
        }
    };
    assert_finds(Scheme::NVFP4, with_scale(Some(2.0)), &[]);
    assert_finds(Scheme::NVFP4, with_scale(None), &[(MissingScale, "up.weight")]);
    assert_finds(Scheme::NVFP4, with_scale(Some(0.0)), &[(InvalidScale, "up.input_global_scale")]);
}

#[test]
fn a_model_of_many_tensors_can_be_stopped_before_its_values_are_read() {
    let (bench, weight) = (Bench::new(), Tensor::random(&[1, 32], 1.0, 1));
    let name = |layer| format!("model.layers.{layer}.self_attn.o_proj.weight");
    let tensors = (0..5000).map(|layer| (name(layer), weight.clone())).collect();
    let model = bench.folder(&json!({"model_type": "llama"}), &tensors);
    let early = Monitor::new(|progress| match progress.total {
        0 => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    assert_fails(check(model, &early), &["interrupted"]);
}

#[test]
fn siblings_that_differ() {
    let other_scale = 3_f32.to_le_bytes();
    assert_finds(
        Scheme::NVFP4,
        overwrite("weight_global_scale", &other_scale),
        &[(FusedMismatch, "up.weight")],
    );
    let plain = |config: &mut Value, tensors: &mut Tensors| {
        remove("weight_scale")(config, tensors);
        tensors.insert(format!("{UP}.weight"), Tensor::random(&[32, 32], 1.0, 1));
    };
    assert_finds(
        Scheme::FP8_CHANNEL,
        plain,
        &[(ConfigMismatch, "up.weight"), (FusedMismatch, "up.weight")],
    );
}

#[test]
fn a_config_that_disagrees() {
    let set = |key: &'static str, value: Value| {
        move |config: &mut Value, _: &mut Tensors| config[key] = value.clone()
    };
    let ignoring = |list: Value| {
        move |config: &mut Value, _: &mut Tensors| {
            config["quantization_config"]["ignore"] = list.clone()
        }
    };
    let of_config = [(ConfigMismatch, "config.json")];
    assert_finds(Scheme::MXFP4, set("quantization_config", Value::Null), &of_config);
    assert_finds(Scheme::MXFP4, set("num_hidden_layers", json!(3)), &of_config);
    assert_finds(Scheme::MXFP4, |_, tensors| *tensors = llama(32).1, &of_config);
    assert_finds(
        Scheme::MXFP4,
        set("vocab_size", json!(9)),
        &[(ConfigMismatch, "model.embed_tokens.weight")],
    );
    assert_finds(Scheme::MXFP4, ignoring(json!([])), &[(ConfigMismatch, "lm_head.weight")]);
    assert_finds(
        Scheme::MXFP4,
        ignoring(json!(["lm_head", "re:.*1.mlp.up"])),
        &[(ConfigMismatch, "up.weight")],
    );
}

#[test]
fn an_index_that_disagrees() {
    let (bench, (config, tensors)) = (Bench::new(), llama(32));
    let after = |change: fn(&mut Value)| {
        let model = bench.sharded(&config, &tensors);
        edit_json(&model.join(INDEX), change);
        let findings = found(&model);
        assert!(matches!(findings[..], [(IndexMismatch, _)]), "{findings:?}");
        findings[0].1.clone()
    };
    assert_eq!(after(|index| index["metadata"]["total_size"] = json!(1)), INDEX);
    assert_eq!(
        after(|index| index["weight_map"]["ghost"] = json!("gone.safetensors")),
        "gone.safetensors"
    );
    assert_eq!(
        after(|index| index["weight_map"]["lm_head.weight"] =
            json!("model-00002-of-00003.safetensors")),
        "lm_head.weight"
    );
    assert_eq!(
        after(|index| drop(index["weight_map"].as_object_mut().unwrap().remove("lm_head.weight"))),
        "lm_head.weight"
    );
}

#[test]
fn a_parameter_with_a_layers_name_is_no_layer() {
    let extra = |_: &mut Value, tensors: &mut Tensors| {
        tensors.insert(UP.into(), Tensor::random(&[32, 32], 1.0, 1));
    };
    assert_finds(Scheme::NVFP4, extra, &[]);
}

#[test]
fn a_stray_scale_is_found_in_a_file_of_ours_too() {
    let (bench, scale) = (Bench::new(), || Tensor::filled(U8, &[1, 1], &[127]));
    let record = [("tensorbits.scheme", "mxfp4"), ("tensorbits.shapes", r#"{"a":[1,2]}"#)];
    let parts = tensors([("a_packed", scale()), ("a_scale", scale()), ("b.weight_scale", scale())]);
    let file = bench.fresh();
    fs::write(&file, serialize(&parts, Some(record.map(|(k, v)| (k.into(), v.into())).into())))
        .unwrap();
    assert_eq!(found(&file), [(MissingScale, "b.weight_scale".into())]);
}
