//! Routed experts: how they are split, scaled and kept for each engine.

use std::path::{Path, PathBuf};

use safetensors::Dtype;
use serde_json::{Value, json};
use tensorbits_checkpoint::{Activations, Engine, KeepReason, QuantizeOptions, Verdict};
use tensorbits_quant::Scheme;

use crate::engines::{for_engine, verdicts};
use crate::selection::{ignores, options, reason, stated};
use crate::support::*;

const HIDDEN: usize = 256;
const INNER: usize = 128;
const EXPERT: &str = "model.layers.1.mlp.experts.1.up_proj";

/// Layers of two experts each, of deviation `scale` / 2.
fn mixture(layers: usize, scale: f32) -> Tensors {
    let mut model = Tensors::new();
    for layer in 0..layers {
        let mut add = |name: &str, shape: [usize; 2], scale| {
            let tensor = Tensor::random(&shape, scale, model.len());
            model.insert(format!("model.layers.{layer}.{name}.weight"), tensor);
        };
        for expert in 0..2 {
            let scale = scale * (1.0 + 0.1 * expert as f32);
            add(&format!("mlp.experts.{expert}.gate_proj"), [INNER, HIDDEN], scale);
            add(&format!("mlp.experts.{expert}.up_proj"), [INNER, HIDDEN], scale * 0.9);
            add(&format!("mlp.experts.{expert}.down_proj"), [HIDDEN, INNER], scale);
        }
        add("mlp.gate", [2, HIDDEN], 1.0);
        add("self_attn.o_proj", [HIDDEN, HIDDEN], 1.0);
    }
    model
}

fn config(model_type: &str) -> Value {
    json!({"model_type": model_type, "dtype": "bfloat16", "num_hidden_layers": 2})
}

pub(crate) fn qwen3_moe(bench: &Bench) -> PathBuf {
    bench.folder(&config("qwen3_moe"), &mixture(2, 0.04))
}

/// The same model with each layer's experts in the two stacks `names`, perhaps transposed.
fn stacked(apart: &Tensors, names: [&str; 2], transposed: bool) -> Tensors {
    let mut model = apart.clone();
    for layer in 0..2 {
        for (name, parts) in names.into_iter().zip([&["gate", "up"][..], &["down"]]) {
            let mut bytes = Vec::new();
            let columns = if parts.len() == 2 { HIDDEN } else { INNER };
            for expert in 0..2 {
                let own =
                    |part| format!("model.layers.{layer}.mlp.experts.{expert}.{part}_proj.weight");
                let rows: Vec<_> =
                    parts.iter().flat_map(|part| model.remove(&own(part)).unwrap().bytes).collect();
                let values = rows.as_chunks::<2>().0;
                let column = |at: usize| values[at..].iter().step_by(columns).flatten();
                match transposed {
                    true => bytes.extend((0..columns).flat_map(column)),
                    false => bytes.extend(&rows),
                }
            }
            let shape = if transposed { [2, columns, HIDDEN] } else { [2, HIDDEN, columns] };
            let stack = Tensor::filled(Dtype::BF16, &shape, &bytes);
            model.insert(format!("model.layers.{layer}.{name}"), stack);
        }
    }
    model
}

fn divisor(output: &Path, expert: &str) -> f32 {
    read(output)[&format!("model.layers.0.mlp.experts.{expert}_proj.weight_global_scale")].values()
        [0]
}

#[test]
fn stacks_of_any_name_and_orientation_come_out_as_single_experts_do() {
    let (bench, apart) = (Bench::new(), mixture(2, 0.04));
    let options = for_engine(Scheme::NVFP4, Engine::Vllm);
    let expected = read(&bench.quantize_with(&qwen3_moe(&bench), &options).unwrap().0);
    let usual = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"];
    let granite = ["block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"];
    for (model_type, names, transposed, parent) in [
        ("qwen3_moe", usual, false, "mlp"),
        ("qwen3_moe", usual, true, "mlp"),
        ("granitemoe", granite, false, "block_sparse_moe"),
    ] {
        let model = bench.folder(&config(model_type), &stacked(&apart, names, transposed));
        let written = read(&bench.quantize_with(&model, &options).unwrap().0).into_iter();
        let renamed = written.map(|(name, tensor)| (name.replace(parent, "mlp"), tensor));
        assert!(renamed.collect::<Tensors>() == expected, "{model_type} {transposed}");
    }
}

#[test]
fn stacks_that_transformers_cannot_take_apart_are_kept_unless_an_engine_is_chosen() {
    let bench = Bench::new();
    let names = ["block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"];
    let model = bench.folder(&config("granitemoe"), &stacked(&mixture(2, 0.04), names, false));
    let (output, report) = bench.quantize(&model, Scheme::NVFP4).unwrap();
    let stack = "model.layers.0.block_sparse_moe.input_linear";
    assert_eq!(reason(&report, stack), Some(KeepReason::Loader));
    assert_eq!(verdicts(&report), [Verdict::Loads; 3]);
    assert!(ignores(&output, r"re:(.*\.)?layers\.0\.(.*\.)?experts\..*"));
}

/// Marlin reads an E4M3 block scale whose exponent field is zero as about zero.
#[test]
fn serving_engines_get_nvfp4_experts_with_no_subnormal_block_scale() {
    let bench = Bench::new();
    let model = qwen3_moe(&bench);
    let run = |engine| bench.quantize_with(&model, &for_engine(Scheme::NVFP4, engine)).unwrap();
    let subnormals = |output: &Path| {
        let scales = &read(output)[&format!("{EXPERT}.weight_scale")].bytes;
        scales.iter().filter(|&&code| code < 0x08).count() as f64 / scales.len() as f64
    };
    for engine in [Engine::Vllm, Engine::Sglang] {
        let (output, report) = run(engine);
        assert_eq!((subnormals(&output), report.unit_scale_experts), (0.0, 0));
        assert_eq!(divisor(&output, "0.up"), divisor(&output, "0.gate"));
        assert_ne!(divisor(&output, "0.up"), divisor(&output, "1.up"));
        assert_eq!(verdicts(&report), [Verdict::Wrong, Verdict::Loads, Verdict::Loads]);
    }

    let (output, report) = run(Engine::Transformers);
    assert_eq!((divisor(&output, "0.up"), report.unit_scale_experts), (1.0, 12));
    assert!(subnormals(&output) > 0.5);
    assert_eq!(verdicts(&report), [Verdict::Loads, Verdict::Loads, Verdict::Wrong]);
    edit_json(&model.join("config.json"), |config| config["dtype"] = "float16".into());
    assert_eq!(verdicts(&run(Engine::Transformers).1)[1..], [Verdict::Wrong, Verdict::Loads]);
}

#[test]
fn a_tensor_scale_of_one_is_refused_where_it_ruins_a_layer() {
    let bench = Bench::new();
    let run = |source: &Tensors| {
        let model = bench.folder(&config("qwen3_moe"), source);
        bench.quantize_with(&model, &for_engine(Scheme::NVFP4, Engine::Transformers))
    };
    let mut one_dead = mixture(2, 0.04);
    one_dead.insert(format!("{EXPERT}.weight"), Tensor::random(&[INNER, HIDDEN], 1e-8, 1));
    run(&one_dead).unwrap();
    assert_fails(run(&mixture(2, 0.001)), &["SQNR", "mxfp4"]);
}

#[test]
fn with_no_engine_chosen_experts_suit_all_three_or_the_run_stops() {
    let bench = Bench::new();
    let model = qwen3_moe(&bench);
    for scheme in [Scheme::NVFP4, Scheme::MXFP4] {
        assert_fails(bench.quantize(&model, scheme), &["no one file", "sglang", "ENGINE"]);
    }
    for (scheme, method) in
        [(Scheme::FP8_CHANNEL, "compressed-tensors"), (Scheme::FP8_BLOCK, "fp8")]
    {
        let (output, report) = bench.quantize(&model, scheme).unwrap();
        assert_eq!((reason(&report, EXPERT), verdicts(&report)), (None, [Verdict::Loads; 3]));
        assert_eq!(stated(&output)["quant_method"], method);
        assert!(report.engines[1].quantizes_activations);
    }
    let (_, report) = bench.quantize(&model, Scheme::MXFP8_E4M3).unwrap();
    assert_eq!(reason(&report, EXPERT), Some(KeepReason::Loader));
    let only = |engine| bench.quantize_with(&model, &for_engine(Scheme::MXFP8_E4M3, engine));
    assert_eq!(reason(&only(Engine::Vllm).unwrap().1, EXPERT), None);
    assert_fails(only(Engine::Transformers), &["experts", "fp8_channel"]);
}

#[test]
fn experts_that_vllm_would_stop_at_are_refused() {
    let bench = Bench::new();
    let mut options = for_engine(Scheme::INT8, Engine::Vllm);
    options.activations = Some(Activations::None);
    assert_fails(bench.quantize_with(&qwen3_moe(&bench), &options), &["experts", "int4"]);

    let names = ["feed_forward.experts.gate_up_proj", "feed_forward.experts.down_proj"];
    let model = bench.folder(&config("llama4_text"), &stacked(&mixture(2, 0.04), names, true));
    let mut options = for_engine(Scheme::INT4, Engine::Vllm);
    bench.quantize_with(&model, &options).unwrap();
    options.skip = vec!["model.layers.0".into()];
    assert_fails(bench.quantize_with(&model, &options), &["only some layers"]);
}

#[test]
fn include_switches_off_no_rule_about_experts_routers_or_scales() {
    let bench = Bench::new();
    for model_type in ["deepseek_v32", "novel"] {
        let model = bench.folder(&config(model_type), &mixture(2, 0.04));
        let mut options = options(Scheme::NVFP4, &[], &["model.layers"]);
        assert_fails(bench.quantize_with(&model, &options), &["no one file"]);
        options.engine = Some(Engine::Transformers);
        let (output, report) = bench.quantize_with(&model, &options).unwrap();
        assert_eq!(divisor(&output, "1.down"), 1.0);
        assert_eq!(reason(&report, "model.layers.0.mlp.gate"), Some(KeepReason::Router));

        options.scheme = Scheme::MXFP8_E4M3;
        options.engine = None;
        let (_, report) = bench.quantize_with(&model, &options).unwrap();
        assert_eq!(reason(&report, EXPERT), Some(KeepReason::Loader));
        options.include = vec!["*.mlp.gate".into()];
        assert_fails(bench.quantize_with(&model, &options), &["include", "router"]);
    }
}

#[test]
fn skipping_one_layer_or_a_draft_layer_keeps_no_other_experts() {
    let bench = Bench::new();
    let model = bench.folder(&config("qwen3_moe"), &mixture(3, 0.04));
    let run = |engine, skip: &str| {
        let mut options: QuantizeOptions = for_engine(Scheme::NVFP4, engine);
        options.skip = vec![skip.into()];
        bench.quantize_with(&model, &options)
    };
    let (output, report) = run(Engine::Vllm, "*.0.mlp.experts.0").unwrap();
    assert_eq!(reason(&report, EXPERT), None);
    let sibling = "model.layers.0.mlp.experts.1.up_proj";
    assert_eq!(reason(&report, sibling), Some(KeepReason::Sibling));
    assert!(ignores(&output, r"re:(.*\.)?layers\.0\.(.*\.)?experts\..*"));
    // transformers would leave that layer's experts random.
    assert_fails(run(Engine::Transformers, "model.layers.0"), &["all layers", "fp8_channel"]);

    let (_, report) = run(Engine::Transformers, "model.layers.2").unwrap();
    assert_eq!(reason(&report, EXPERT), None);
    let (output, _) = run(Engine::Transformers, "*.experts").unwrap();
    assert_eq!(stated(&output)["config_groups"]["plain_experts"]["weights"]["num_bits"], 8);
}
