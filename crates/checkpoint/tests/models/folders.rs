//! Folders and files as people have them.

use std::fs;

use serde_json::json;
use tensorbits_checkpoint::inspect;
use tensorbits_quant::Scheme;

use crate::support::*;

#[test]
fn other_files_go_along_and_second_copies_do_not() {
    let bench = Bench::new();
    let model = bench.llama();
    let copied = [
        "tokenizer.json",
        "training_args.bin",
        "adapter_config.json",
        "adapter_model.safetensors",
        "docs/é 1/card.md",
        "2_Dense/config.json",
        "2_Dense/model.safetensors",
    ];
    let left_out = [
        "consolidated.safetensors",
        "onnx/model.onnx",
        "original/consolidated.00.pth",
        "pytorch_model.bin",
    ];
    for name in copied.iter().chain(&left_out).chain(&[".git/HEAD"]) {
        fs::create_dir_all(model.join(name).parent().unwrap()).unwrap();
        fs::write(model.join(name), name).unwrap();
    }
    let (output, report) = bench.quantize(&model, Scheme::MXFP4).unwrap();
    assert_eq!(
        report.left_out.iter().map(|name| name.replace('\\', "/")).collect::<Vec<_>>(),
        left_out
    );
    assert!(copied.iter().all(|name| fs::read(output.join(name)).unwrap() == name.as_bytes()));
    assert!(left_out.iter().chain(&[".git"]).all(|name| !output.join(name).exists()));
}

#[cfg(unix)]
#[test]
fn a_cache_of_read_only_links_gives_ordinary_files() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let bench = Bench::new();
    let blobs = bench.llama();
    fs::write(blobs.join("vocab.txt"), "words").unwrap();
    let links = bench.fresh();
    fs::create_dir(&links).unwrap();
    for name in ["config.json", "model.safetensors", "vocab.txt"] {
        fs::set_permissions(blobs.join(name), fs::Permissions::from_mode(0o444)).unwrap();
        symlink(blobs.join(name), links.join(name)).unwrap();
    }
    symlink(".", links.join("circle")).unwrap();
    let (output, report) = bench.quantize(&links, Scheme::MXFP4).unwrap();
    assert_eq!(report.left_out, ["circle"]);
    assert!(snapshot(&output) == snapshot(&bench.quantize(&blobs, Scheme::MXFP4).unwrap().0));
    let vocabulary = fs::symlink_metadata(output.join("vocab.txt")).unwrap();
    assert!(vocabulary.is_file() && !vocabulary.permissions().readonly());

    fs::remove_file(blobs.join("model.safetensors")).unwrap();
    for source in [links.join("model.safetensors"), links] {
        assert_fails(inspect(source), &["is a link to", "which does not exist"]);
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
    assert_fails(with("tiny-Q4_K_M.gguf", b"GGUF"), &[".gguf", "only safetensors"]);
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
