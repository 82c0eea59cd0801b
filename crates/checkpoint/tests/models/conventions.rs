//! Decoding, against values worked out from each convention's definition.

use safetensors::Dtype::{self, F4, F6_E2M3, F8_E4M3, F8_E5M2, F8_E8M0, I32, U8};
use serde_json::{Value, json};
use tensorbits_minifloat::FloatType;
use tensorbits_quant::Scheme;

use crate::support::*;

/// The E4M3 codes of 1, 2, -3 and 448.
const E4M3: [(u8, f32); 4] = [(0x38, 1.0), (0x40, 2.0), (0xC4, -3.0), (0x7E, 448.0)];
const E2M1: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

pub(crate) fn config(quantization: Value) -> Value {
    json!({"model_type": "some", "torch_dtype": "bfloat16", "quantization_config": quantization})
}

fn fp8(shape: &[usize]) -> Tensor {
    Tensor::filled(F8_E4M3, shape, &E4M3.map(|(code, _)| code))
}

pub(crate) fn deepseek(rows: usize, columns: usize) -> (Value, Tensors) {
    let grid = [rows.div_ceil(128), columns.div_ceil(128)];
    let scales: Vec<_> = (0..grid[0] * grid[1]).map(|tile| 1.0039 + tile as f32).collect();
    let stated = json!({"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]});
    let parts =
        [("a.weight", fp8(&[rows, columns])), ("a.weight_scale_inv", Tensor::f32(&grid, &scales))];
    (config(stated), tensors(parts))
}

#[test]
fn deepseek_tiles_have_the_size_that_the_config_gives() {
    let bench = Bench::new();
    for [rows, columns] in [[192, 256], [576, 200], [1000, 129]] {
        let (config, source) = deepseek(rows, columns);
        let model = bench.sharded(&config, &source);
        let expected = (0..rows * columns).map(|at| {
            let tile = at / columns / 128 * columns.div_ceil(128) + at % columns / 128;
            E4M3[at % 4].1 * (1.0039 + tile as f32)
        });
        let expected = Tensor::f32(&[rows, columns], &expected.collect::<Vec<_>>());
        assert!(bench.decode(&model).unwrap() == tensors([("a.weight", expected)]));

        let plain = bench.decode_to(&model, None).unwrap();
        // Narrowing the scale before the product would give -3.
        assert_eq!(read(&plain)["a.weight"].values()[2], -3.015625);
        let plain_config = json!({"model_type": "some", "torch_dtype": "bfloat16"});
        assert_eq!(read_json(&plain.join("config.json")), plain_config);
        assert_fails(bench.decode(&bench.file(&source)), &["`a.weight`", "ambiguous", "config"]);
    }
    let (config, mut source) = deepseek(130, 4);
    source.insert("a.weight_scale_inv".into(), Tensor::filled(F8_E8M0, &[2, 1], &[126, 129]));
    let values = bench.decode(&bench.folder(&config, &source)).unwrap()["a.weight"].values();
    assert_eq!((values[127 * 4], values[128 * 4]), (0.5, 4.0));
    source.insert("a.weight_scale_inv".into(), Tensor::f32(&[3, 1], &[1.0]));
    assert_fails(bench.decode(&bench.folder(&config, &source)), &["[3, 1]", "fp8_block"]);
}

pub(crate) fn gpt_oss([experts, outputs, inputs]: [usize; 3]) -> (Value, Tensors) {
    let codes: Vec<_> = (0..251).collect();
    let parts = [
        (
            "mlp.experts.down_proj_blocks",
            Tensor::filled(U8, &[experts, outputs, inputs / 32, 16], &codes),
        ),
        (
            "mlp.experts.down_proj_scales",
            Tensor::filled(
                U8,
                &[experts, outputs, inputs / 32],
                &[125, 126, 127, 128, 129, 130, 131],
            ),
        ),
    ];
    (config(json!({"quant_method": "mxfp4"})), tensors(parts))
}

#[test]
fn gpt_oss_experts_are_decoded_and_transposed() {
    let bench = Bench::new();
    for shape @ [experts, outputs, inputs] in [[3, 70, 96], [1, 8200, 32], [2, 2, 4128]] {
        let value = |at: usize| {
            let code = (at / 2 % 251) >> (at % 2 * 4) & 15;
            E2M1[code & 7] * [1.0, -1.0][code >> 3] * 2_f32.powi((at / 32 % 7) as i32 - 2)
        };
        let transposed = (0..experts * inputs * outputs).map(|at| {
            let (expert, input, output) =
                (at / (inputs * outputs), at / outputs % inputs, at % outputs);
            value((expert * outputs + output) * inputs + input)
        });
        let expected = Tensor::f32(&[experts, inputs, outputs], &transposed.collect::<Vec<_>>());
        let (config, source) = gpt_oss(shape);
        let model = bench.folder(&config, &source);
        let in_bf16 = read(&bench.decode_to(&model, None).unwrap());
        assert!(in_bf16["mlp.experts.down_proj"].values() == expected.values());
        assert!(bench.decode(&model).unwrap() == tensors([("mlp.experts.down_proj", expected)]));

        // OpenAI's own layout is not transposed.
        let renamed =
            source.into_iter().map(|(name, t)| (name.replace("down_proj_", "mlp2_weight."), t));
        let expected =
            Tensor::f32(&shape, &(0..experts * inputs * outputs).map(value).collect::<Vec<_>>());
        let decoded = bench.decode(&bench.file(&renamed.collect())).unwrap();
        assert!(decoded == tensors([("mlp.experts.mlp2_weight", expected)]));
    }
}

pub(crate) fn mixed() -> (Value, Tensors) {
    let group = |target: &str, bits: u8, strategy: &str, size: Value, tile: Value| {
        let weights = json!({"type": "float", "num_bits": bits, "strategy": strategy, "group_size": size, "block_structure": tile});
        json!({"targets": [target], "weights": weights})
    };
    let stated = json!({"quant_method": "compressed-tensors", "format": "mixed-precision", "kv_cache_scheme": {"num_bits": 8}, "config_groups": {
        "a": group("Linear", 4, "tensor_group", json!(16), Value::Null),
        "b": group("re:.*two", 8, "block", Value::Null, json!([2, 4])),
        "c": group("m.three", 8, "block", Value::Null, json!([3, 4])),
    }});
    let parts = [
        ("m.one.weight_packed", Tensor::filled(U8, &[1, 8], &[0x42])),
        ("m.one.weight_scale", Tensor::filled(F8_E4M3, &[1, 1], &[0x44])),
        ("m.one.weight_global_scale", Tensor::f32(&[1], &[0.5])),
        ("m.one.input_global_scale", Tensor::f32(&[1], &[7.0])),
        ("m.one.bias", Tensor::f32(&[1], &[5.0])),
        ("m.two.weight", Tensor::filled(F8_E4M3, &[4, 1], &[0x38])),
        ("m.two.weight_scale", Tensor::f32(&[2, 1], &[1.0, 2.0])),
        ("m.three.weight", Tensor::filled(F8_E5M2, &[4, 1], &[0x3C])),
        ("m.three.weight_scale", Tensor::f32(&[2, 1], &[1.0, 2.0])),
        ("m.k_scale", Tensor::f32(&[1], &[1.0])),
    ];
    (config(stated), tensors(parts))
}

#[test]
fn each_tensor_of_a_mixed_model_follows_its_own_group() {
    let (bench, (config, source)) = (Bench::new(), mixed());
    let expected = tensors([
        ("m.one.weight", Tensor::f32(&[1, 16], &[6.0, 12.0])),
        ("m.one.bias", Tensor::f32(&[1], &[5.0])),
        ("m.two.weight", Tensor::f32(&[4, 1], &[1.0, 1.0, 2.0, 2.0])),
        ("m.three.weight", Tensor::f32(&[4, 1], &[1.0, 1.0, 1.0, 2.0])),
    ]);
    assert_eq!(bench.decode(&bench.sharded(&config, &source)).unwrap(), expected);
}

pub(crate) fn modelopt() -> (Value, Tensors) {
    let parts = [
        ("a.weight", Tensor::filled(U8, &[1, 8], &[0x42])),
        ("a.weight_scale", Tensor::filled(F8_E4M3, &[1, 1], &[0x44])),
        ("a.weight_scale_2", Tensor::f32(&[], &[0.5])),
        ("a.input_scale", Tensor::f32(&[], &[7.0])),
    ];
    (
        config(json!({"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16})),
        tensors(parts),
    )
}

#[test]
fn modelopt_multiplies_and_may_have_only_its_own_config_file() {
    let (bench, (mut config, source)) = (Bench::new(), modelopt());
    let stated = json!({"quantization": config["quantization_config"].take()});
    let model = bench.folder(&config, &source);
    std::fs::write(model.join("hf_quant_config.json"), stated.to_string()).unwrap();
    let plain = bench.decode_to(&model, Some(FloatType::F32)).unwrap();
    assert_eq!(read(&plain), tensors([("a.weight", Tensor::f32(&[1, 16], &[1.5, 3.0]))]));
    assert!(!plain.join("hf_quant_config.json").exists());
    assert_eq!(read_json(&plain.join("config.json"))["torch_dtype"], "float32");
}

pub(crate) fn quark(dtype: &str) -> (Value, Tensors) {
    let weight = json!({"dtype": dtype, "qscheme": "per_group", "ch_axis": -1, "group_size": 32});
    let parts = [
        ("a.weight", Tensor::filled(U8, &[1, 24], &[0x08, 0x44, 0x61])),
        ("a.weight_scale", Tensor::filled(U8, &[1, 1], &[128])),
    ];
    (
        config(json!({"quant_method": "quark", "global_quant_config": {"weight": weight}})),
        tensors(parts),
    )
}

#[test]
fn only_the_config_tells_quarks_two_kinds_of_fp6_apart() {
    let bench = Bench::new();
    for (dtype, values) in [("fp6_e2m3", [2.0, 4.0, 6.0, 8.0]), ("fp6_e3m2", [1.0, 4.0, 8.0, 16.0])]
    {
        let (config, source) = quark(dtype);
        let decoded = bench.decode(&bench.folder(&config, &source)).unwrap();
        assert_eq!(decoded["a.weight"], Tensor::f32(&[1, 32], &values));
        assert_fails(
            bench.decode(&bench.file(&source)),
            &["ambiguous", "mxfp6_e2m3", "mxfp6_e3m2"],
        );
    }
    let (config, source) = quark("mx");
    assert_fails(bench.decode(&bench.folder(&config, &source)), &["Quark", "`mx`"]);
}

#[test]
fn fp8_scales_of_each_maker_go_by_tensor_row_or_tile() {
    let bench = Bench::new();
    let modelopt = |algorithm| json!({"quant_method": "modelopt", "quant_algo": algorithm});
    let quark = |qscheme| {
        let weight =
            json!({"dtype": "fp8_e4m3", "qscheme": qscheme, "ch_axis": 0, "block_size": [2, 1]});
        json!({"quant_method": "quark", "global_quant_config": {"weight": weight}})
    };
    let layers = json!({"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "NVFP4"}});
    let mixed = json!({"quant_algo": "MIXED_PRECISION", "quantized_layers": layers});
    let (by_tensor, by_row) = ([2.0, 4.0, -6.0, 896.0], [2.0, 4.0, -12.0, 1792.0]);
    for (stated, scale_shape, expected) in [
        (modelopt("FP8"), &[][..], by_tensor),
        (mixed, &[], by_tensor),
        (modelopt("FP8_PER_CHANNEL_PER_TOKEN"), &[2], by_row),
        (quark("per_tensor"), &[], by_tensor),
        (quark("per_channel"), &[2], by_row),
        (quark("per_block"), &[1, 2], [2.0, 8.0, -6.0, 1792.0]),
        (json!({"quant_method": "fp8"}), &[1], by_tensor),
    ] {
        let scales = Tensor::f32(scale_shape, &[2.0, 4.0]);
        let source = tensors([("a.weight", fp8(&[2, 2])), ("a.weight_scale", scales)]);
        let decoded = bench.decode(&bench.folder(&config(stated), &source)).unwrap();
        assert_eq!(decoded["a.weight"].values(), expected);
    }
}

#[test]
fn tiles_do_not_cross_from_one_stacked_expert_to_the_next() {
    let (bench, (config, _)) = (Bench::new(), deepseek(1, 1));
    let codes = Tensor::filled(F8_E4M3, &[2, 3, 1], &[0x38]);
    let source = tensors([("up", codes), ("up_scale_inv", Tensor::f32(&[2, 1, 1], &[2.0, 5.0]))]);
    let decoded = bench.decode(&bench.folder(&config, &source)).unwrap();
    assert_eq!(decoded["up"].values(), [2.0, 2.0, 2.0, 5.0, 5.0, 5.0]);
}

#[test]
fn narrow_types_without_scales_are_cast() {
    let bench = Bench::new();
    let source = tensors([
        ("four", Tensor::filled(F4, &[2, 3], &[0x42, 0x05, 0x7F])),
        ("six", Tensor::filled(F6_E2M3, &[4], &[0x08, 0x44, 0x61])),
        ("eight", Tensor::filled(F8_E5M2, &[1, 2], &[0x7C, 0x3C])),
    ]);
    let expected = tensors([
        ("four", Tensor::f32(&[2, 3], &[1.0, 2.0, 3.0, 0.0, -6.0, 6.0])),
        ("six", Tensor::f32(&[4], &[1.0, 2.0, 3.0, 4.0])),
        ("eight", Tensor::f32(&[1, 2], &[f32::INFINITY, 1.0])),
    ]);
    assert_eq!(bench.decode(&bench.file(&source)).unwrap(), expected);
}

#[test]
fn a_value_too_large_for_the_type_is_an_error() {
    let bench = Bench::new();
    let mx = |scale| {
        let codes = Tensor::filled(U8, &[2, 16], &[0x70]);
        tensors([
            ("a.weight_packed", codes),
            ("a.weight_scale", Tensor::filled(U8, &[2, 1], &[127, scale])),
        ])
    };
    let to_f16 = |model| bench.decode_to(model, Some(FloatType::F16));
    let files = [
        mx(141),
        mx(254),
        mx(255),
        tensors([("s", Tensor::filled(F8_E8M0, &[3], &[255, 142, 143]))]),
    ];
    let [large, huge, nan, scales] = files.each_ref().map(|source| bench.file(source));
    assert_fails(to_f16(&large), &["`a.weight`", "9.8304e4", "[1, 1]", "float16"]);
    assert_eq!(bench.decode(&large).unwrap()["a.weight"].values()[33], 98304.0);
    assert_fails(bench.decode(&huge), &["overflows float32"]);
    assert_fails(bench.decode(&nan), &["`a.weight_scale` holds NaN", "[1, 0]"]);
    assert_fails(to_f16(&scales), &["`s`", "[2]", "float16"]);

    let (config, mut source) = modelopt();
    source.insert("norm.weight".into(), Tensor::filled(Dtype::BF16, &[1], &[0x80, 0x47]));
    assert_fails(to_f16(&bench.folder(&config, &source)), &["`norm.weight`", "6.5536e4"]);
}

#[test]
fn an_unknown_convention_never_passes_as_plain() {
    let bench = Bench::new();
    let plain = || ("norm.weight", Tensor::f32(&[2, 32], &[1.0]));
    let integers = || Tensor::filled(I32, &[2, 4], &[1]);
    let scale = || Tensor::f32(&[2, 2], &[1.0]);
    let int1 = json!({"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": {"type": "int", "num_bits": 1, "group_size": 128}}}});
    let rotated =
        json!({"quant_method": "compressed-tensors", "transform_config": {"config_groups": {}}});
    let folder = |stated| bench.folder(&config(stated), &tensors([plain()]));
    let one = Tensor::f32(&[1], &[1.0]);
    let nested = tensors([("a.weight_scale", fp8(&[2, 2])), ("a.weight_scale_scale", one)]);
    let cases = [
        (bench.file(&nested), "no quantised weight"),
        (folder(json!({"quant_method": "gptq"})), "GPTQ"),
        (folder(json!({"quant_method": "awq"})), "AWQ"),
        (folder(json!({"quant_method": "bitsandbytes"})), "bitsandbytes"),
        (folder(json!({"bits": 4})), "no quant_method"),
        (folder(int1), "int1"),
        (folder(rotated), "transform_config"),
        (bench.file(&tensors([plain(), ("a.qweight", integers())])), "GPTQ or AWQ"),
        (bench.file(&tensors([("a.weight", integers()), ("a.SCB", scale())])), "bitsandbytes"),
        (bench.file(&tensors([("w", integers()), ("w_scale", scale())])), "ambiguous"),
        (bench.file(&tensors([plain(), ("a.weight", integers())])), "no scale"),
        (
            bench.file(&tensors([("a.weight", scale()), ("a.weight_scale_inv", scale())])),
            "no quantised weight",
        ),
        (
            bench.file(&tensors([plain(), ("a.weight", integers()), ("a.scales", scale())])),
            "`a.scales`",
        ),
        (
            bench.file(&tensors([
                plain(),
                ("a.weight", fp8(&[2, 4])),
                ("a.scale_weight", scale()),
            ])),
            "`a.scale_weight`",
        ),
        (
            bench.file(&tensors([plain(), ("a.weight_packed", Tensor::filled(U8, &[2, 4], &[1]))])),
            "no scale",
        ),
        (bench.file(&tensors([plain(), ("a.weight_scale", scale())])), "no quantised weight"),
        (bench.folder(&deepseek(2, 4).0, &tensors([("a.weight", fp8(&[2, 4]))])), "no scale"),
    ];
    for (model, cause) in cases {
        assert_fails(bench.decode(&model), &[cause]);
        assert_fails(bench.quantize(&model, Scheme::MXFP4), &["already quantised"]);
    }
}

#[test]
fn names_that_only_look_quantised_are_plain() {
    let (bench, (config, llama)) = (Bench::new(), llama(32));
    let floats = || Tensor::f32(&[4], &[0.3]);
    let lookalikes = tensors([
        ("edge_weight", Tensor::filled(I32, &[2, 4], &[1])),
        ("mask_packed", Tensor::filled(U8, &[2, 4], &[1])),
        ("sparse.blocks", Tensor::filled(I32, &[2, 2, 16], &[1])),
        ("ids", Tensor::filled(Dtype::I64, &[2, 4], &[1])),
        ("ids_scale", floats()),
        ("loss_weight_scale", floats()),
        ("attention.W_q", floats()),
        ("attention.qweight", floats()),
        ("attention.q_scale", floats()),
        ("norm.weight", floats()),
        ("norm.weight_scale", floats()),
        ("norm.weight_zero_point", floats()),
    ]);
    let source = llama.into_iter().chain(lookalikes.clone()).collect();
    for model in [bench.file(&source), bench.folder(&config, &source)] {
        let (output, _) = bench.quantize(&model, Scheme::NVFP4).unwrap();
        let decoded = bench.decode(&output).unwrap();
        for (name, tensor) in &lookalikes {
            assert_eq!(decoded.get(name), Some(tensor), "{name}");
        }
    }
}

#[test]
fn a_decoded_folder_states_a_type_that_loses_nothing_of_the_kept_tensors() {
    let (bench, norm) = (Bench::new(), Tensor::f32(&[32], &[0.1]));
    let weight = "model.layers.0.mlp.down_proj.weight";
    let source = tensors([(weight, Tensor::f32(&[32, 32], &[1.0])), ("norm", norm.clone())]);
    for (stated, asked, dtypes, restated) in [
        (json!("float32"), None, [Dtype::F32, Dtype::F32], "float32"),
        (Value::Null, None, [Dtype::BF16, Dtype::F32], "float32"),
        (Value::Null, Some(FloatType::F16), [Dtype::F16, Dtype::F16], "float16"),
    ] {
        let model = bench.folder(&json!({"model_type": "llama", "dtype": stated}), &source);
        let (output, _) = bench.quantize(&model, Scheme::MXFP4).unwrap();
        let plain = bench.decode_to(&output, asked).unwrap();
        assert_eq!([weight, "norm"].map(|name| read(&plain)[name].dtype), dtypes);
        assert!(asked.is_some() || read(&plain)["norm"] == norm);
        let expected = json!({"model_type": "llama", "dtype": restated});
        assert_eq!(read_json(&plain.join("config.json")), expected);
    }
}
