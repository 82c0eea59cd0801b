//! What is written for each engine, and what the report says of it. `cargo xtask engines` tries the
//! same in the engines themselves.

use std::fs;
use std::path::PathBuf;

use safetensors::Dtype;
use serde_json::{Value, json};
use tensorbits_checkpoint::{
    Activations, Engine, KeepReason, QuantizeOptions, QuantizeReport, Verdict,
};
use tensorbits_quant::Scheme;

use crate::experts::qwen3_moe;
use crate::selection::{ignores, reason, stated};
use crate::support::*;

pub(crate) fn for_engine(scheme: Scheme, engine: Engine) -> QuantizeOptions {
    let mut options = QuantizeOptions::new(scheme);
    options.engine = Some(engine);
    options
}

/// For transformers, vLLM and SGLang.
pub(crate) fn verdicts(report: &QuantizeReport) -> [Verdict; 3] {
    [0, 1, 2].map(|at| report.engines[at].verdict)
}

/// One layer of the given type, whose matrices have 128 columns.
fn layer(bench: &Bench, config: Value, modules: &[(&str, usize)]) -> PathBuf {
    let weights = modules.iter().enumerate().map(|(seed, (module, rows))| {
        let weight = Tensor::random(&[*rows, 128], 1.0 + seed as f32, seed);
        (format!("model.layers.0.{module}.weight"), weight)
    });
    bench.folder(&config, &weights.collect())
}

fn dense(bench: &Bench, model_type: &str) -> PathBuf {
    let names = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.down_proj"];
    let config = json!({"model_type": model_type, "dtype": "bfloat16"});
    layer(bench, config, &names.map(|name| (name, 128)))
}

/// The expected values are compressed-tensors' presets.
#[test]
fn dynamic_activations_change_only_the_config() {
    let bench = Bench::new();
    let model = dense(&bench, "qwen3");
    for (scheme, bits, strategy, size) in [
        (Scheme::FP8_TENSOR, 8, "tensor", None),
        (Scheme::FP8_CHANNEL, 8, "token", None),
        (Scheme::FP8_BLOCK, 8, "group", Some(128)),
        (Scheme::MXFP8_E4M3, 8, "group", Some(32)),
        (Scheme::MXFP6_E2M3, 8, "group", Some(32)),
        (Scheme::MXFP4, 4, "group", Some(32)),
    ] {
        let (plain, _) = bench.quantize(&model, scheme).unwrap();
        assert_eq!(stated(&plain)["config_groups"]["group_0"]["input_activations"], Value::Null);
        let mut options = QuantizeOptions::new(scheme);
        options.activations = Some(Activations::Dynamic);
        let (output, _) = bench.quantize_with(&model, &options).unwrap();
        let inputs = &stated(&output)["config_groups"]["group_0"]["input_activations"];
        let found = ["num_bits", "strategy", "group_size", "dynamic"].map(|key| &inputs[key]);
        assert_eq!(json!(found), json!([bits, strategy, size, true]), "{scheme}");
        assert!(read(&output) == read(&plain));
    }
    let mut options = QuantizeOptions::new(Scheme::NVFP4);
    options.activations = Some(Activations::Dynamic);
    assert_fails(bench.quantize_with(&model, &options), &["activations dynamic", "fp8_channel"]);
}

#[test]
fn serving_engines_get_their_fastest_form() {
    let bench = Bench::new();
    let run = |model_type, scheme, engine| {
        bench.quantize_with(&dense(&bench, model_type), &for_engine(scheme, engine)).unwrap()
    };
    let (output, report) = run("qwen3", Scheme::FP8_CHANNEL, Engine::Sglang);
    assert_eq!(stated(&output)["config_groups"]["group_0"]["input_activations"]["dynamic"], true);
    assert!(report.engines[2].to_string().ends_with("quantises activations on Ada and later"));

    let (output, report) = run("qwen3", Scheme::FP8_BLOCK, Engine::Vllm);
    assert_eq!(stated(&output)["weight_block_size"], json!([128, 128]));
    assert_eq!(read(&output)["model.layers.0.mlp.down_proj.weight_scale_inv"].dtype, Dtype::F32);
    assert_eq!(verdicts(&report), [Verdict::Loads; 3]);
    // SGLang's Llama passes over scales in DeepSeek's spelling.
    let (output, _) = run("llama", Scheme::FP8_BLOCK, Engine::Sglang);
    assert_eq!(stated(&output)["quant_method"], "compressed-tensors");
}

#[test]
fn the_report_says_what_each_engine_will_do() {
    let bench = Bench::new();
    let model = dense(&bench, "llama");
    let (_, report) = bench.quantize(&model, Scheme::MXFP4).unwrap();
    let quantizes: Vec<_> = report.engines.iter().map(|one| one.quantizes_activations).collect();
    assert_eq!((verdicts(&report), quantizes), ([Verdict::Loads; 3], vec![false, true, false]));
    assert!(report.engines[1].to_string().contains("Blackwell"));

    let (_, report) = bench.quantize(&model, Scheme::MXFP6_E2M3).unwrap();
    assert_eq!(verdicts(&report), [Verdict::Loads, Verdict::Loads, Verdict::Fails]);
    let for_sglang = |scheme| bench.quantize_with(&model, &for_engine(scheme, Engine::Sglang));
    assert_fails(for_sglang(Scheme::MXFP6_E2M3), &["sglang", "cannot run", "nvfp4", "fp8_block"]);
    edit_json(&model.join("config.json"), |config| config["dtype"] = "float16".into());
    assert_fails(for_sglang(Scheme::MXFP4), &["only in a bfloat16 model"]);

    // SGLang's gpt-oss never asks how its attention is quantised, so it refuses no scheme.
    let gpt_oss = dense(&bench, "gpt_oss");
    assert_fails(bench.quantize(&gpt_oss, Scheme::MXFP8_E4M3), &["sglang would raise no error"]);

    let bare = bench.file(&llama(32).1);
    assert_eq!(bench.quantize(&bare, Scheme::MXFP4).unwrap().1.engines, []);
    let options = for_engine(Scheme::MXFP4, Engine::Vllm);
    assert_fails(bench.quantize_with(&bare, &options), &["vllm", "bare file"]);
}

#[test]
fn what_was_never_tried_is_not_said_to_load() {
    let bench = Bench::new();
    let mut source = Tensors::new();
    for name in
        ["model.language_model.layers.0.mlp.down_proj", "model.audio_tower.layers.0.mlp.down_proj"]
    {
        source.insert(format!("{name}.weight"), Tensor::random(&[32, 32], 1.0, 1));
    }
    let config = json!({"model_type": "novel", "text_config": {"model_type": "qwen3"}});
    let model = bench.folder(&config, &source);
    let (output, report) = bench.quantize(&model, Scheme::NVFP4).unwrap();
    assert!(ignores(&output, r"re:(.*\.)?audio_tower(\..*)?$"));
    assert_eq!((report.result.quantized.len(), verdicts(&report)), (1, [Verdict::Untried; 3]));

    let mut options = for_engine(Scheme::NVFP4, Engine::Vllm);
    assert_fails(bench.quantize_with(&model, &options), &["tried", "`novel`", "--include"]);
    options.include = vec!["model.language_model".into()];
    assert_eq!(verdicts(&bench.quantize_with(&model, &options).unwrap().1), [Verdict::Untried; 3]);
}

#[test]
fn layers_are_kept_for_the_engine_that_needs_them_plain() {
    let bench = Bench::new();
    let attention = [("q_a_proj", 128), ("kv_a_proj_with_mqa", 192), ("kv_b_proj", 128)];
    let names = attention.map(|(name, rows)| (format!("self_attn.{name}"), rows));
    let mut modules: Vec<_> = names.iter().map(|(name, rows)| (name.as_str(), *rows)).collect();
    modules.push(("mlp.down_proj", 128));
    let model = layer(&bench, json!({"model_type": "deepseek_v3", "dtype": "bfloat16"}), &modules);
    let reasons = |scheme, engine| {
        let (_, report) = bench.quantize_with(&model, &for_engine(scheme, engine)).unwrap();
        names.each_ref().map(|(name, _)| reason(&report, &format!("model.layers.0.{name}")))
    };
    assert_eq!(reasons(Scheme::MXFP4, Engine::Vllm), [None; 3]);
    assert_eq!(reasons(Scheme::MXFP4, Engine::Sglang), [None, None, Some(KeepReason::Loader)]);
    // Only transformers misreads a ragged last tile.
    assert_eq!(reasons(Scheme::FP8_BLOCK, Engine::Vllm), [None; 3]);
    let for_transformers = [Some(KeepReason::Sibling), Some(KeepReason::Width), None];
    assert_eq!(reasons(Scheme::FP8_BLOCK, Engine::Transformers), for_transformers);
}

#[test]
fn layers_that_one_architecture_fuses_share_a_scale_and_are_ignored_by_the_fused_name() {
    let bench = Bench::new();
    let names = ["self_attn.q_proj", "self_attn.gate_proj", "mlp.down_proj"];
    let model = layer(&bench, json!({"model_type": "beam"}), &names.map(|name| (name, 32)));
    let mut options = for_engine(Scheme::NVFP4, Engine::Vllm);
    let written = read(&bench.quantize_with(&model, &options).unwrap().0);
    let [q, gate, down] =
        names.map(|name| &written[&format!("model.layers.0.{name}.weight_global_scale")]);
    assert!(q == gate && q != down);
    options.skip = vec!["*.gate_proj".into()];
    let (output, report) = bench.quantize_with(&model, &options).unwrap();
    assert_eq!(reason(&report, "model.layers.0.self_attn.q_proj"), Some(KeepReason::Sibling));
    assert!(ignores(&output, "model.layers.0.self_attn.qkv_gate_proj"));
}

#[test]
fn use_gives_layers_and_their_siblings_another_scheme() {
    let bench = Bench::new();
    let run = |model: &PathBuf, uses: &[(&str, Scheme)]| {
        let mut options = for_engine(Scheme::FP8_CHANNEL, Engine::Vllm);
        options.uses = uses.iter().map(|&(pattern, scheme)| (pattern.into(), scheme)).collect();
        bench.quantize_with(model, &options)
    };
    let model = dense(&bench, "llama");
    let (output, report) = run(&model, &[("*", Scheme::MXFP4), ("*.mlp", Scheme::NVFP4)]).unwrap();
    let schemes: Vec<_> = report.result.quantized.iter().map(|one| one.scheme.unwrap()).collect();
    assert_eq!(schemes, [Scheme::NVFP4, Scheme::MXFP4, Scheme::MXFP4, Scheme::MXFP4]);
    // With that key transformers would decode every layer by the first group.
    assert_eq!(stated(&output)["dequantize"], Value::Null);

    let (output, _) = run(&model, &[("*.q_proj", Scheme::MXFP4)]).unwrap();
    let decoded = bench.decode(&output).unwrap();
    let sqnr = |name: &str| {
        let name = format!("model.layers.0.{name}.weight");
        sqnr_db(&read(&model)[&name].values(), &decoded[&name].values())
    };
    assert!((17.0..22.0).contains(&sqnr("self_attn.v_proj")) && sqnr("mlp.down_proj") > 30.0);
    let (_, report) = run(&model, &[("*.q_proj", Scheme::FP8_BLOCK)]).unwrap();
    assert_eq!(verdicts(&report)[1..], [Verdict::Loads, Verdict::Fails]);
    let both = [("*.q_proj", Scheme::MXFP4), ("*.k_proj", Scheme::NVFP4)];
    assert_fails(run(&model, &both), &["--use", "loaded as one"]);
    assert_fails(run(&model, &[("*.nothing", Scheme::MXFP4)]), &["--use", "matches no tensor"]);

    let (output, report) = run(&qwen3_moe(&bench), &[("*.experts", Scheme::NVFP4)]).unwrap();
    let config = stated(&output);
    assert_eq!(config["format"], "mixed-precision");
    assert_eq!(config["config_groups"]["group_1"]["format"], "nvfp4-pack-quantized");
    assert_eq!(verdicts(&report)[1..], [Verdict::Loads; 2]);
}

#[test]
fn another_table_of_architectures_can_be_given() {
    let bench = Bench::new();
    let table = json!({
        "families": [{"model_types": ["novel"], "roots": ["model."], "linear": {"layers.*.mlp": ["down_proj"]}}],
        "trials": [{"model_types": ["novel"], "engine": "vllm", "loads": ["nvfp4"]}],
    });
    let path = bench.fresh();
    fs::write(&path, table.to_string()).unwrap();
    let model = dense(&bench, "novel");
    let mut options = for_engine(Scheme::NVFP4, Engine::Vllm);
    options.architectures = Some(path.clone());
    let (_, report) = bench.quantize_with(&model, &options).unwrap();
    assert_eq!(report.result.quantized.len(), 1);
    assert_eq!(verdicts(&report), [Verdict::Untried, Verdict::Loads, Verdict::Untried]);
    fs::write(&path, r#"{"familys": []}"#).unwrap();
    assert_fails(bench.quantize_with(&model, &options), &["table of architectures", "familys"]);
}

#[test]
fn the_report_warns_of_an_engine_that_may_misread_a_quantised_head() {
    let bench = Bench::new();
    let names = ["model.layers.0.self_attn.o_proj.weight", "lm_head.weight"];
    let weights = names.map(|name| (name.to_owned(), Tensor::random(&[128, 128], 1.0, 1)));
    let model = bench.folder(&json!({"model_type": "llama"}), &weights.into_iter().collect());
    let mut options = QuantizeOptions::new(Scheme::NVFP4);
    options.include = vec!["lm_head".into()];
    let (_, report) = bench.quantize_with(&model, &options).unwrap();
    assert_eq!(verdicts(&report), [Verdict::Untried, Verdict::Untried, Verdict::Wrong]);
}
