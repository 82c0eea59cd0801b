//! Which layers of a model folder are quantised, and what its config then says.

use std::path::Path;

use serde_json::{Value, json};
use tensorbits_checkpoint::{
    FindingKind, KeepReason, Monitor, QuantizeOptions, QuantizeReport, check,
};
use tensorbits_quant::Scheme;

use crate::support::*;

pub(crate) fn options(scheme: Scheme, skip: &[&str], include: &[&str]) -> QuantizeOptions {
    let mut options = QuantizeOptions::new(scheme);
    [options.skip, options.include] =
        [skip, include].map(|list| list.iter().map(|&p| p.into()).collect());
    options
}

pub(crate) fn reason(report: &QuantizeReport, module: &str) -> Option<KeepReason> {
    let kept = report.result.kept.iter().find(|t| t.name.trim_end_matches(".weight") == module);
    kept.map(|tensor| tensor.reason)
}

pub(crate) fn stated(output: &Path) -> Value {
    let mut findings = check(output, &Monitor::default()).unwrap().findings;
    // These models have only the layers that a test is about.
    findings.retain(|finding| finding.kind != FindingKind::MissingLayer);
    assert_eq!(findings, []);
    read_json(&output.join("config.json"))["quantization_config"].take()
}

pub(crate) fn ignores(output: &Path, entry: &str) -> bool {
    stated(output)["ignore"].as_array().unwrap().contains(&entry.into())
}

#[test]
fn only_known_linear_layers_are_quantised() {
    let (bench, (config, mut source)) = (Bench::new(), llama(32));
    source.remove("lm_head.weight");
    source.insert("model.layers.0.odd.weight".into(), Tensor::random(&[32, 32], 1.0, 1));
    source.insert("model.layers.1.mlp.up_proj.weight".into(), Tensor::random(&[32, 48], 1.0, 1));
    let (output, report) = bench.quantize(&bench.folder(&config, &source), Scheme::MXFP4).unwrap();
    let expected = [
        ("model.embed_tokens", KeepReason::Embedding),
        ("model.layers.0.odd", KeepReason::UnknownLayer),
        ("model.layers.1.mlp.gate_proj", KeepReason::Sibling),
        ("model.layers.1.mlp.up_proj", KeepReason::Width),
    ];
    assert_eq!((report.result.kept.len(), report.result.quantized.len()), (4, 12));
    let written = read(&output);
    for (module, why) in expected {
        let weight = format!("{module}.weight");
        assert_eq!((reason(&report, module), &written[&weight]), (Some(why), &source[&weight]));
        assert!(ignores(&output, module));
    }
    assert!(ignores(&output, "lm_head") && !written.contains_key("lm_head.weight"));
}

#[test]
fn patterns_skip_siblings_together_and_must_match() {
    let bench = Bench::new();
    let model = bench.llama();
    let run = |skip, include| bench.quantize_with(&model, &options(Scheme::NVFP4, skip, include));
    let (output, report) = run(&["model.layers.0", "*.k_proj"], &["lm_head"]).unwrap();
    assert_eq!(reason(&report, "model.layers.0.mlp.up_proj"), Some(KeepReason::Skipped));
    assert_eq!(reason(&report, "model.layers.1.self_attn.v_proj"), Some(KeepReason::Sibling));
    assert_eq!(report.result.quantized.len(), 5);
    assert!(!ignores(&output, "lm_head") && read(&output).contains_key("lm_head.weight_packed"));

    assert_fails(run(&["down_proj"], &[]), &["--skip down_proj", "'*down_proj*'"]);
    assert_fails(run(&["["], &[]), &["--skip ["]);
    assert_fails(run(&[], &["nothing"]), &["--include nothing", "matches no tensor"]);
    assert_fails(run(&[], &["*embed_tokens"]), &["--include", "embedding"]);
    assert_fails(run(&["*"], &[]), &["nothing to quantise", "skipped"]);
}

#[test]
fn an_unknown_architecture_needs_vouching_and_conv1d_is_refused() {
    let (bench, (_, source)) = (Bench::new(), llama(32));
    let model = bench.folder(&json!({"model_type": "novel", "tie_word_embeddings": true}), &source);
    assert_fails(bench.quantize(&model, Scheme::MXFP4), &["`novel`", "--include"]);
    let (_, report) = bench.quantize_with(&model, &options(Scheme::MXFP4, &[], &["*"])).unwrap();
    assert_eq!(report.result.quantized.len(), 14);

    let source = tensors([("transformer.h.0.mlp.c_fc.weight", Tensor::random(&[32, 32], 1.0, 1))]);
    let model = bench.folder(&json!({"model_type": "gpt2"}), &source);
    assert_fails(bench.quantize(&model, Scheme::MXFP4), &["nothing to quantise", "Conv1D"]);
}

#[test]
fn transformers_is_told_to_decode_as_it_loads_and_so_in_any_type() {
    let bench = Bench::new();
    for dtype in ["bfloat16", "float16", "float32"] {
        let norm = Tensor::f32(&[32], &[0.1]);
        let weight = Tensor::f32(&[32, 32], &[1.0]);
        let source =
            tensors([("model.layers.0.mlp.down_proj.weight", weight), ("norm", norm.clone())]);
        let model = bench.folder(&json!({"model_type": "llama", "dtype": dtype}), &source);
        let (output, _) = bench.quantize(&model, Scheme::NVFP4).unwrap();
        assert_eq!(stated(&output)["dequantize"], true, "{dtype}");
        assert_eq!(read(&output)["norm"], norm);
    }
}

#[test]
fn heads_that_the_file_lacks_are_not_declared_quantised() {
    let bench = Bench::new();
    let (output, _) = bench.quantize(&bench.llama(), Scheme::NVFP4).unwrap();
    assert!(["score", "classifier", "qa_outputs"].iter().all(|head| ignores(&output, head)));

    let name = "encoder.layers.0.fc1.weight";
    let source = tensors([(name, Tensor::random(&[32, 32], 1.0, 1))]);
    let model = bench.folder(&json!({"model_type": "bart"}), &source);
    let (output, _) = bench.quantize(&model, Scheme::NVFP4).unwrap();
    assert!(ignores(&output, r"re:(.*\.)?classification_head(\..*)?$"));
}

#[test]
fn a_head_is_tied_as_its_architecture_has_it_unless_the_config_says() {
    let (bench, (_, source)) = (Bench::new(), llama(32));
    for (config, is_tied) in [
        (json!({"model_type": "gemma"}), true),
        (json!({"model_type": "gemma", "tie_word_embeddings": false}), false),
        (json!({"model_type": "llama"}), false),
        (json!({"model_type": "llama", "tie_word_embeddings": true}), true),
        (json!({"model_type": "novel"}), true),
    ] {
        let model = bench.folder(&config, &source);
        let (_, report) =
            bench.quantize_with(&model, &options(Scheme::MXFP4, &[], &["*"])).unwrap();
        assert_eq!(
            reason(&report, "lm_head"),
            is_tied.then_some(KeepReason::Embedding),
            "{config}"
        );
    }
}

#[test]
fn tiles_must_divide_what_loaders_divide() {
    let bench = Bench::new();
    let name = |layer: usize| format!("model.layers.{layer}.mlp.down_proj");
    let cases = [
        ([256, 128], None),
        ([64, 128], None),
        ([192, 128], Some(KeepReason::Width)),
        ([128, 576], Some(KeepReason::Width)),
    ];
    let source = (0..4).map(|at| (name(at) + ".weight", Tensor::random(&cases[at].0, 1.0, at)));
    let model = bench.folder(&json!({"model_type": "llama"}), &source.collect());
    let (_, report) = bench.quantize(&model, Scheme::FP8_BLOCK).unwrap();
    assert_eq!([0, 1, 2, 3].map(|at| reason(&report, &name(at))), cases.map(|case| case.1));
}

#[test]
fn a_kept_layer_is_ignored_under_the_name_that_loaders_give_it() {
    let (bench, (_, text)) = (Bench::new(), llama(32));
    let mut source: Tensors =
        text.into_iter().map(|(n, t)| (format!("language_model.{n}"), t)).collect();
    let tower = "vision_tower.encoder.layers.0.self_attn.q_proj";
    source.insert(format!("{tower}.weight"), Tensor::random(&[32, 32], 1.0, 1));
    let odd = "language_model.model.layers.0.odd.weight";
    source.insert(odd.into(), Tensor::random(&[32, 32], 1.0, 1));
    let model = bench.folder(&json!({"model_type": "llava"}), &source);
    let (output, report) =
        bench.quantize_with(&model, &options(Scheme::MXFP4, &["*.1.mlp.down_proj"], &[])).unwrap();
    assert_eq!(reason(&report, tower), Some(KeepReason::Tower));
    assert!(ignores(&output, "model.language_model.layers.1.mlp.down_proj"));
    assert!(ignores(&output, "model.language_model.layers.0.odd"));
    assert!(ignores(&output, r"re:(.*\.)?vision_tower(\..*)?$"));
}

#[test]
fn no_entry_of_ignore_covers_a_quantised_layer() {
    let (bench, (config, mut source)) = (Bench::new(), llama(32));
    let odd = ["Linear.weight", "re:.*.weight"];
    source.extend(odd.map(|name| (name.into(), Tensor::random(&[2, 32], 1.0, 1))));
    let (output, _) = bench.quantize(&bench.folder(&config, &source), Scheme::MXFP4).unwrap();
    assert!(ignores(&output, "re:Linear$") && ignores(&output, r"re:re:\.\*$"));
}
