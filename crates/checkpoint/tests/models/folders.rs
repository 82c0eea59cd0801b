//! Folders and files as people have them.

use std::fs;
use std::path::Path;

use serde_json::json;
use tensorbits_checkpoint::{QuantizeOptions, inspect};
use tensorbits_quant::Scheme;

use crate::support::*;

#[test]
fn the_weights_that_loaders_read_are_found_under_any_of_their_names() {
    let bench = Bench::new();
    let (mut config, tensors) = llama(32);
    let renamed = |model: &Path, from: &str, to: &str| {
        fs::rename(model.join(from), model.join(to)).unwrap();
        let (output, _) = bench.quantize(model, Scheme::MXFP4).unwrap();
        assert!(output.join(to).exists());
        assert_eq!(inspect(output).unwrap().conventions.len(), 1);
    };
    renamed(&bench.llama(), "model.safetensors", "model.SAFETENSORS");
    renamed(&bench.sharded(&config, &tensors), INDEX, "model.safetensors.index.fp16.json");

    let variants = bench.llama();
    renamed(&variants, "model.safetensors", "model.fp16.safetensors");
    fs::copy(variants.join("model.fp16.safetensors"), variants.join("model.ema.safetensors"))
        .unwrap();
    assert_fails(inspect(&variants), &["several", "model.ema.safetensors, model.fp16.safetensors"]);

    config["transformers_weights"] = json!("ema.safetensors");
    let model = bench.folder(&config, &tensors);
    assert_fails(inspect(&model), &["ema.safetensors"]);
    fs::copy(model.join("model.safetensors"), model.join("ema.safetensors")).unwrap();
    let (output, report) = bench.quantize(&model, Scheme::MXFP4).unwrap();
    assert_eq!(report.left_out, ["model.safetensors"]);
    assert!(read(&output.join("ema.safetensors")).keys().any(|name| name.ends_with("_packed")));
}

#[test]
fn a_folders_own_file_is_quantised_only_if_that_is_asked_for() {
    let (bench, (config, tensors)) = (Bench::new(), llama(32));
    let shard = bench.sharded(&config, &tensors).join("model-00002-of-00003.safetensors");
    for file in [bench.llama().join("model.safetensors"), shard] {
        let folder = file.parent().unwrap().to_str().unwrap();
        assert_fails(bench.quantize(&file, Scheme::MXFP4), &[folder, "name that folder", "--bare"]);
        let mut options = QuantizeOptions::new(Scheme::MXFP4);
        options.bare = true;
        assert!(bench.quantize_with(&file, &options).unwrap().0.is_file());
        let unrelated = file.with_file_name("lora.safetensors");
        fs::copy(&file, &unrelated).unwrap();
        bench.quantize(&unrelated, Scheme::MXFP4).unwrap();
    }
}

#[test]
fn an_emptied_quantization_config_is_none() {
    for nothing in [json!(null), json!({})] {
        let (bench, (mut config, tensors)) = (Bench::new(), llama(32));
        config["quantization_config"] = nothing;
        let (output, _) = bench.quantize(&bench.folder(&config, &tensors), Scheme::MXFP4).unwrap();
        let written = read_json(&output.join("config.json"));
        assert_eq!(written["quantization_config"]["format"], "mxfp4-pack-quantized");
    }
}

#[test]
fn the_config_is_kept_as_it_was_written() {
    let bench = Bench::new();
    let model = bench.llama();
    let text = "{\n  \"z\": 1e-05,\n  \"model_type\": \"llama\",\n  \"dtype\": \"bfloat16\",\n  \"limit\": [0.0, Infinity],\n  \"big\": 100000000000000000000001,\n  \"note\": \"NaN é\",\n  \"text_config\": {\n    \"a\": [\n      1\n    ]\n  }\n}\n";
    fs::write(model.join("config.json"), format!("\u{feff}{text}")).unwrap();
    let (output, _) = bench.quantize(&model, Scheme::MXFP4).unwrap();
    let plain = bench.decode_to(&output, None).unwrap();
    assert_eq!(fs::read_to_string(plain.join("config.json")).unwrap(), text);
}

#[test]
fn what_is_no_model_is_told_by_its_cause() {
    let bench = Bench::new();
    let with = |name: &str, bytes: &[u8]| {
        let model = bench.llama();
        if !name.ends_with("config.json") {
            fs::remove_file(model.join("model.safetensors")).unwrap();
        }
        fs::write(model.join(name), bytes).unwrap();
        inspect(model)
    };
    let weights = |bytes: &[u8]| with("model.safetensors", bytes);
    let header = |json: &str| {
        weights(&[&(json.len() as u64).to_le_bytes(), json.as_bytes(), &[0; 4]].concat())
    };
    let entry = |shape: &str, end: u8| {
        format!(r#""w":{{"dtype":"F32","shape":{shape},"data_offsets":[0,{end}]}}"#)
    };
    let sound = serialize(&llama(32).1, None);

    assert_fails(inspect(bench.fresh()), &["cannot read"]);
    assert_fails(with("pytorch_model.bin", b"PK"), &["pytorch_model.bin", "only safetensors"]);
    assert_fails(with("tiny-Q4_K_M.gguf", b"GGUF"), &["tiny-Q4_K_M.gguf", "name the file"]);
    assert_fails(
        with("model-00001-of-00002.safetensors", &sound),
        &["no model.safetensors.index.json"],
    );
    assert_fails(with("config.json", b"{\"a\": 1,}"), &["config.json", "line 1 column 9"]);
    assert_fails(with("config.json", b"\xff\xfe{\0}\0"), &["config.json", "UTF-8"]);
    assert_fails(
        weights(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        &["git lfs pull"],
    );
    assert_fails(weights(b"GGUF\x03\0\0\0\0\0\0\0"), &["a GGUF file"]);
    assert_fails(with("model_index.json", b"{}"), &["diffusers pipeline"]);
    assert_fails(with("adapter_model.safetensors", &sound), &["adapter_model.safetensors"]);
    let long_name = entry("[1]", 4).replace('w', &"a.".repeat(200_000));
    assert_fails(header(&format!("{{{long_name}}}")), &["400000 bytes", "limit of 1024"]);
    assert_fails(weights(b""), &["it has 0 bytes"]);
    assert_fails(weights(&sound[..100]), &["truncated"]);
    assert_fails(weights(&sound[..sound.len() - 1]), &["truncated"]);
    assert_fails(weights(&[&sound[..], b"x"].concat()), &["too long"]);
    assert_fails(
        weights(&[&100_000_001_u64.to_le_bytes()[..], b"{}"].concat()),
        &["limit of 100000000"],
    );
    assert_fails(
        header(&format!("{{{}}}", entry("[4294967296,4294967296,1]", 4))),
        &["`w`", "overflows"],
    );
    assert_fails(header(&format!("{{{}}}", entry("[2]", 4))), &["`w`", "needs 8 bytes"]);
    assert_fails(header(&format!("{{{},{}}}", entry("[0]", 0), entry("[1]", 4))), &["`w` twice"]);
    for outside in ["../model.safetensors", "/model.safetensors", "a/../../b", ""] {
        let index = json!({"weight_map": {"w": outside}}).to_string();
        assert_fails(with(INDEX, index.as_bytes()), &["not a file inside the model's folder"]);
    }
}
