//! Quantised models as sources: converting, re-targeting and measuring them.

use safetensors::Dtype;
use serde_json::json;
use tensorbits_checkpoint::{Engine, Monitor, QuantizeOptions, compare_against};
use tensorbits_quant::Scheme;

use crate::support::*;

#[test]
fn one_pass_gives_what_decoding_first_gives() {
    let (bench, (config, tensors)) = (Bench::new(), llama(256));
    let schemes =
        [Scheme::FP8_BLOCK, Scheme::NVFP4, Scheme::INT4, Scheme::MXFP6_E2M3, Scheme::INT8];
    for source in [bench.sharded(&config, &tensors), bench.file(&tensors)] {
        for [first, second] in schemes.array_windows() {
            let (quantized, _) = bench.quantize(&source, *first).unwrap();
            let plain = bench.decode_to(&quantized, None).unwrap();
            let [direct, in_two] =
                [quantized, plain].map(|of| bench.quantize(&of, *second).unwrap().0);
            assert!(snapshot(&direct) == snapshot(&in_two), "{first} to {second}");
        }
    }
}

#[test]
fn codes_are_carried_over_untouched_when_the_scheme_stays() {
    let (bench, (config, tensors)) = (Bench::new(), llama(128));
    let model = bench.folder(&config, &tensors);
    for scheme in [Scheme::NVFP4, Scheme::MXFP4, Scheme::INT4_G32, Scheme::INT8, Scheme::FP8_BLOCK]
    {
        let (first, _) = bench.quantize(&model, scheme).unwrap();
        assert!(read(&bench.quantize(&first, scheme).unwrap().0) == read(&first), "{scheme}");

        let mut options = QuantizeOptions::new(scheme);
        options.engine = Some(Engine::Vllm);
        let (second, report) = bench.quantize_with(&first, &options).unwrap();
        assert!(bench.decode(&second).unwrap() == bench.decode(&first).unwrap(), "{scheme}");
        assert_eq!(report.result.loss.unwrap().largest_error, 0.0);
    }
}

#[test]
fn fused_layers_whose_tensor_scales_differ_are_quantised_again() {
    let bench = Bench::new();
    let mut source = Tensors::new();
    for (layer, multiplier) in [("q", 0.5), ("k", 2.0), ("v", 0.5), ("o", 0.25)] {
        let name = |ending| format!("model.layers.0.self_attn.{layer}_proj.weight{ending}");
        source.insert(name(""), Tensor::filled(Dtype::U8, &[2, 8], &[0x42]));
        source.insert(name("_scale"), Tensor::filled(Dtype::F8_E4M3, &[2, 1], &[0x44]));
        source.insert(name("_scale_2"), Tensor::f32(&[], &[multiplier]));
    }
    let stated = json!({"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4"});
    let model =
        bench.folder(&json!({"model_type": "llama", "quantization_config": stated}), &source);
    let written = read(&bench.quantize(&model, Scheme::NVFP4).unwrap().0);
    let part = |layer: &str, ending: &str| {
        &written[&format!("model.layers.0.self_attn.{layer}_proj.weight{ending}")]
    };
    assert_eq!(
        (part("o", "_packed").bytes[0], part("o", "_global_scale").values()),
        (0x42, vec![4.0])
    );
    // The largest of the three is 2 × 3 × 2.
    assert!(
        ["q", "k", "v"]
            .iter()
            .all(|layer| part(layer, "_global_scale").values() == [2688.0 / 12.0])
    );
}

#[test]
fn a_checkpoint_is_measured_against_its_original() {
    let (bench, (config, mut tensors)) = (Bench::new(), llama(64));
    let original = bench.folder(&config, &tensors);
    let (quantized, _) = bench.quantize(&original, Scheme::INT4_G32).unwrap();
    let report = compare_against(&original, &quantized, &Monitor::default()).unwrap();
    let decoded = bench.decode(&quantized).unwrap();
    let all =
        |of: &Tensors| Vec::from_iter(report.quantized.iter().flat_map(|t| of[&*t.name].values()));
    assert!((report.sqnr_db - sqnr_db(&all(&tensors), &all(&decoded))).abs() < 1e-3);
    assert_eq!((report.quantized.len(), report.changed.len()), (14, 0));

    tensors.get_mut("model.norm.weight").unwrap().set(0, 9.0);
    let report = compare_against(bench.folder(&config, &tensors), &quantized, &Monitor::default());
    assert_eq!(&*report.unwrap().changed[0].name, "model.norm.weight");
    let other = compare_against(bench.llama(), &quantized, &Monitor::default());
    assert_fails(other, &["has no `model.layers.0", "[64, 64]"]);
}

#[test]
fn what_is_written_decodes_finite_and_in_the_sources_type() {
    let (bench, (mut config, mut tensors)) = (Bench::new(), llama(128));
    config["dtype"] = json!("float16");
    for (at, tensor) in tensors.values_mut().enumerate() {
        let mut values = tensor.values();
        values[5] = [58000.0, 65504.0, -65504.0][at % 3];
        let bytes = values.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes());
        *tensor = Tensor { dtype: Dtype::F16, shape: tensor.shape.clone(), bytes: bytes.collect() };
    }
    for source in [bench.folder(&config, &tensors), bench.file(&tensors)] {
        let schemes = [
            Scheme::MXFP4,
            Scheme::MXFP6_E2M3,
            Scheme::MXFP8_E4M3,
            Scheme::NVFP4,
            Scheme::FP8_BLOCK,
        ];
        for scheme in schemes.into_iter().chain([Scheme::FP8_TENSOR, Scheme::INT4, Scheme::INT8]) {
            for rule in scheme.rules() {
                let mut options = QuantizeOptions::new(scheme);
                options.rule = Some(rule);
                let (output, _) = bench.quantize_with(&source, &options).unwrap();
                let plain = read(&bench.decode_to(&output, None).unwrap());
                assert!(plain.values().all(|tensor| tensor.dtype == Dtype::F16), "{scheme} {rule}");
            }
        }
    }
}
