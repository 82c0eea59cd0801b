//! Which layers of a model folder are quantised, and what its config then says.

use std::path::Path;

use serde_json::{Value, json};
use tensorbits_checkpoint::{KeepReason, Monitor, QuantizeOptions, QuantizeReport, check};
use tensorbits_quant::Scheme;

use crate::support::*;

fn options(scheme: Scheme, skip: &[&str], include: &[&str]) -> QuantizeOptions {
    let mut options = QuantizeOptions::new(scheme);
    [options.skip, options.include] =
        [skip, include].map(|list| list.iter().map(|&p| p.into()).collect());
    options
}

fn reason(report: &QuantizeReport, module: &str) -> Option<KeepReason> {
    let kept = report.result.kept.iter().find(|t| t.name.trim_end_matches(".weight") == module);
    kept.map(|tensor| tensor.reason)
}

fn stated(output: &Path) -> Value {
    assert_eq!(check(output, &Monitor::default()).unwrap().findings, []);
    read_json(&output.join("config.json"))["quantization_config"].take()
}

fn ignores(output: &Path, entry: &str) -> bool {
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
fn transformers_is_told_to_decode_on_load_where_its_first_call_would_fail() {
    let bench = Bench::new();
    let llama = "model.layers.0.mlp.down_proj.weight";
    for (config, name, told) in [
        (json!({"model_type": "llama", "dtype": "bfloat16"}), llama, false),
        (json!({"model_type": "llama", "dtype": "float32"}), llama, true),
        (json!({"model_type": "llama", "torch_dtype": "float16"}), llama, true),
        (json!({"model_type": "llama"}), llama, true),
        (
            json!({"model_type": "t5", "dtype": "bfloat16"}),
            "encoder.block.0.layer.0.SelfAttention.q.weight",
            true,
        ),
    ] {
        let norm = Tensor::f32(&[32], &[0.1]);
        let source = tensors([(name, Tensor::f32(&[32, 32], &[1.0])), ("norm", norm.clone())]);
        let (output, _) = bench.quantize(&bench.folder(&config, &source), Scheme::MXFP4).unwrap();
        assert_eq!(stated(&output)["dequantize"] == true, told, "{config}");
        assert_eq!(read(&output)["norm"], norm);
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
    assert!(ignores(&output, r"re:.*vision_tower\..*"));
}

/// Two layers of two experts, stacked and one by one, with the same values.
fn mixture(scale: f32) -> (Value, [Tensors; 2]) {
    let (mut stacked, mut apart) = (Tensors::new(), Tensors::new());
    for layer in 0..2 {
        let mlp = format!("model.layers.{layer}.mlp");
        for (name, shape, parts) in [
            ("gate_up_proj", [2, 64, 64], &["gate_proj", "up_proj"][..]),
            ("down_proj", [2, 64, 32], &["down_proj"]),
        ] {
            let stack = Tensor::random(&shape, scale, layer + shape[2]);
            for (at, bytes) in stack.bytes.chunks(32 * 64 * 2).enumerate() {
                let name = format!(
                    "{mlp}.experts.{}.{}.weight",
                    at / parts.len(),
                    parts[at % parts.len()]
                );
                apart.insert(
                    name,
                    Tensor::filled(stack.dtype, &[64 / parts.len(), shape[2]], bytes),
                );
            }
            stacked.insert(format!("{mlp}.experts.{name}"), stack);
        }
        for model in [&mut stacked, &mut apart] {
            model.insert(format!("{mlp}.gate.weight"), Tensor::random(&[2, 64], 1.0, 1));
            model.insert(
                format!("model.layers.{layer}.self_attn.o_proj.weight"),
                Tensor::random(&[64, 64], 1.0, 1),
            );
        }
    }
    (json!({"model_type": "qwen3_moe", "hidden_size": 64}), [stacked, apart])
}

#[test]
fn stacked_experts_come_out_as_single_ones_do() {
    let (bench, (config, sources)) = (Bench::new(), mixture(0.05));
    let models = sources.map(|source| bench.folder(&config, &source));
    for options in [options(Scheme::MXFP4, &[], &[]), options(Scheme::NVFP4, &[], &["*.experts.*"])]
    {
        let [(stacked, report), (apart, _)] =
            models.each_ref().map(|m| bench.quantize_with(m, &options).unwrap());
        assert_eq!(report.result.quantized.len(), 14);
        assert_eq!(reason(&report, "model.layers.0.mlp.gate"), Some(KeepReason::Router));
        assert!(read(&stacked) == read(&apart) && stated(&stacked) == stated(&apart));
    }
}

#[test]
fn experts_are_written_as_transformers_can_load_them() {
    let (bench, (config, [_, source])) = (Bench::new(), mixture(0.05));
    let model = bench.folder(&config, &source);
    let run = |scheme, skip, include| {
        bench.quantize_with(&model, &options(scheme, skip, include)).unwrap()
    };
    let divisor = |output: &Path, name: &str| {
        read(output)[&format!("model.layers.0.mlp.experts.{name}_proj.weight_global_scale")]
            .values()[0]
    };
    let (output, report) = run(Scheme::NVFP4, &[], &[]);
    assert_eq!((divisor(&output, "0.up"), report.unit_scale_experts), (1.0, 12));
    let (output, _) = run(Scheme::NVFP4, &[], &["*.experts.*"]);
    assert_eq!(divisor(&output, "0.up"), divisor(&output, "0.gate"));
    assert_ne!(divisor(&output, "0.up"), divisor(&output, "1.up"));

    let expert = "model.layers.1.mlp.experts.1.up_proj";
    assert_eq!(reason(&run(Scheme::MXFP8_E4M3, &[], &[]).1, expert), Some(KeepReason::Loader));
    assert_eq!(reason(&run(Scheme::MXFP8_E4M3, &[], &["*.experts.*"]).1, expert), None);
    let (output, report) = run(Scheme::MXFP4, &["*.0.mlp.experts.0"], &[]);
    assert_eq!(reason(&report, expert), Some(KeepReason::Loader));
    assert_eq!(stated(&output)["config_groups"]["plain_experts"]["weights"]["num_bits"], 8);

    let mut one_dead = source.clone();
    one_dead.insert(format!("{expert}.weight"), Tensor::random(&[32, 64], 1e-8, 1));
    bench.quantize(&bench.folder(&config, &one_dead), Scheme::NVFP4).unwrap();
    let (config, [tiny, _]) = mixture(0.001);
    assert_fails(bench.quantize(&bench.folder(&config, &tiny), Scheme::NVFP4), &["SQNR", "mxfp4"]);
}

#[test]
fn no_entry_of_ignore_covers_a_quantised_layer() {
    let (bench, (config, [_, mut source])) = (Bench::new(), mixture(0.05));
    let odd = ["model.layers.0.mlp.experts.table", "Linear.weight", "re:.*.weight"];
    source.extend(odd.map(|name| (name.into(), Tensor::random(&[2, 32], 1.0, 1))));
    let (output, _) = bench.quantize(&bench.folder(&config, &source), Scheme::MXFP4).unwrap();
    assert!(ignores(&output, "re:Linear$") && ignores(&output, r"re:re:\.\*$"));
}
