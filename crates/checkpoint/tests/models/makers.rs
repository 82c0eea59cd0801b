//! Published conventions, against values worked out from their descriptions, and the refusal of all
//! that a convention does not explain.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use safetensors::Dtype::{BF16, F8_E4M3, F8_E8M0, I8, I32, I64, U8};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use tensorbits_checkpoint::{Monitor, check};
use tensorbits_quant::Scheme;

use crate::conventions::{config, deepseek, mixed, modelopt, quark};
use crate::support::*;

/// The E4M3 codes of 0.5, 1, 2 and 64.
const HALF: u8 = 0x30;
const ONE: u8 = 0x38;
const TWO: u8 = 0x40;
const SIXTY_FOUR: u8 = 0x68;

fn text(text: &str) -> Tensor {
    Tensor::filled(U8, &[text.len()], text.as_bytes())
}

fn words(dtype: safetensors::Dtype, shape: &[usize], values: &[i64]) -> Tensor {
    let size = dtype.bitsize() / 8;
    Tensor::filled(
        dtype,
        shape,
        &Vec::from_iter(values.iter().flat_map(|v| v.to_le_bytes().into_iter().take(size))),
    )
}

fn with_header(bench: &Bench, tensors: &Tensors, header: &[(&str, &str)]) -> PathBuf {
    let path = bench.fresh();
    let header = HashMap::from_iter(header.iter().map(|&(key, text)| (key.into(), text.into())));
    fs::write(&path, serialize(tensors, Some(header))).unwrap();
    path
}

/// Scales in NVIDIA's layout: tiles of 128 by 4, in which rows 32 apart are neighbours.
fn tiled(
    dtype: safetensors::Dtype,
    [rows, columns]: [usize; 2],
    scale: impl Fn(usize, usize) -> u8,
) -> Tensor {
    let shape = [rows.next_multiple_of(128), columns.next_multiple_of(4)];
    let mut bytes = vec![0; shape[0] * shape[1]];
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let tile = row / 128 * (shape[1] / 4) + column / 4;
        bytes[tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4] = scale(row, column);
    }
    Tensor::filled(dtype, &shape, &bytes)
}

#[test]
fn comfyui_has_the_high_nibble_first_and_tiled_scales() {
    let bench = Bench::new();
    let listed = r#"{"format_version": "1.0", "layers": {"a": {"format": "nvfp4"}}}"#;
    for [rows, columns] in [[128, 128], [1200, 176]] {
        let is_double = |row: usize, block: usize| (row + 2 * block) % 3 == 1;
        let scales =
            tiled(F8_E4M3, [rows, columns / 16], |r, b| if is_double(r, b) { ONE } else { HALF });
        let mut source = tensors([
            ("a.weight", Tensor::filled(U8, &[rows, columns / 2], &[0x24])),
            ("a.weight_scale", scales),
            ("a.weight_scale_2", Tensor::f32(&[], &[1.0])),
            ("a.input_scale", Tensor::f32(&[], &[1.0])),
        ]);
        let value = |at: usize| {
            [0.5, 1.0][at % 2] * (1 + u8::from(is_double(at / columns, at % columns / 16))) as f32
        };
        let expected =
            Tensor::f32(&[rows, columns], &Vec::from_iter((0..rows * columns).map(value)));
        let expected = tensors([("a.weight", expected)]);
        let file = with_header(&bench, &source, &[("_quantization_metadata", listed)]);
        assert!(bench.decode(&file).unwrap() == expected);

        // ModelOpt writes the same list over either order.
        let header = [
            ("_quantization_metadata", listed),
            ("quantization_config", r#"{"quant_algo": "NVFP4"}"#),
        ];
        assert!(bench.decode(&with_header(&bench, &source, &header)).is_err());
        source.insert("a.comfy_quant".into(), text(r#"{"format": "nvfp4"}"#));
        assert!(bench.decode(&bench.file(&source)).unwrap() == expected);
    }
    let source = tensors([
        ("a.weight", Tensor::filled(F8_E4M3, &[128, 128], &[ONE])),
        ("a.weight_scale", tiled(U8, [128, 4], |row, _| 127 + u8::from(row == 33))),
        ("a.comfy_quant", text(r#"{"format": "mxfp8"}"#)),
    ]);
    let values = bench.decode(&bench.file(&source)).unwrap()["a.weight"].values();
    assert!(
        values
            .iter()
            .enumerate()
            .all(|(at, &value)| value == if at / 128 == 33 { 2.0 } else { 1.0 })
    );
}

#[test]
fn comfyui_fp8_may_lack_scales_and_loses_its_marks() {
    let bench = Bench::new();
    let codes = || Tensor::filled(F8_E4M3, &[2, 2], &[TWO]);
    let scale = || Tensor::f32(&[], &[3.0]);
    let mark = || text(r#"{"format": "float8_e4m3fn"}"#);
    let older = [
        ("a.scale_weight", scale()),
        ("a.scale_input", scale()),
        ("scaled_fp8", Tensor::filled(F8_E4M3, &[0], &[])),
    ];
    let newer = [("a.weight_scale", scale()), ("a.comfy_quant", mark()), ("b.comfy_quant", mark())];
    for marks in [older, newer] {
        let mut source = tensors([("a.weight", codes()), ("b.weight", codes())]);
        source.extend(tensors(marks));
        let header = [
            ("_quantization_metadata", r#"{"layers": {}}"#),
            ("quantized_by", "x"),
            ("author", "y"),
        ];
        let plain = bench.decode_to(&with_header(&bench, &source, &header), None).unwrap();
        let values =
            Vec::from_iter(read(&plain).into_iter().map(|(name, t)| (name, t.values()[0])));
        assert_eq!(values, [("a.weight".into(), 6.0), ("b.weight".into(), 2.0)]);
        let (_, header) = SafeTensors::read_metadata(&fs::read(plain).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(header.metadata().as_ref().unwrap().keys()), ["author"]);
    }
    for mark in
        [r#"{"format": "svdquant_w4a4"}"#, r#"{"format": "int8_tensorwise", "convrot": true}"#, "{"]
    {
        let source = tensors([("a.weight", codes()), ("a.comfy_quant", text(mark))]);
        assert_fails(bench.decode(&bench.file(&source)), &["`a.comfy_quant`", "cannot decode"]);
    }
}

#[test]
fn mistrals_own_fp8_is_scaled() {
    let bench = Bench::new();
    let scale = || Tensor::filled(BF16, &[1], &[0x80, 0x3A]);
    let source = tensors([
        ("wq.weight", Tensor::filled(F8_E4M3, &[2, 2], &[SIXTY_FOUR])),
        ("wq.qscale_weight", scale()),
        ("wq.qscale_act", scale()),
        ("kv_fake_quantizer.qscale_act", scale()),
    ]);
    let expected = tensors([("wq.weight", Tensor::f32(&[2, 2], &[0.0625]))]);
    assert_eq!(bench.decode(&bench.file(&source)).unwrap(), expected);
}

#[test]
fn each_published_spelling_decodes() {
    let bench = Bench::new();
    let fp8 = || ("a.weight", Tensor::filled(F8_E4M3, &[2, 32], &[ONE, TWO]));
    let fp4 = |dtype| ("a.weight", Tensor::filled(dtype, &[2, 16], &[0x42]));
    let bytes = |name, dtype| (name, Tensor::filled(dtype, &[2, 1], &[128, 129]));
    let floats = |name, shape: &[usize]| (name, Tensor::f32(shape, &[2.0, 4.0]));
    let nvfp4 = || {
        let scales = Tensor::filled(F8_E4M3, &[2, 2], &[ONE, ONE, TWO, TWO]);
        vec![
            fp4(U8),
            ("a.weight_scale", scales),
            floats("a.weight_scale_2", &[]),
            floats("a.input_scale_2", &[]),
        ]
    };
    let deepseek = |key: &str, value: &str| json!({"quant_method": "fp8", "weight_block_size": [1, 32], key: value});
    let modelopt = |algorithm| json!({"quant_method": "modelopt", "quant_algo": algorithm});
    let stages = json!([
        {"dtype": "fp4", "qscheme": "per_group", "ch_axis": -1, "group_size": 16},
        {"dtype": "fp8_e4m3", "qscheme": "per_tensor", "is_scale_quant": true},
    ]);
    for (stated, parts) in [
        (deepseek("scale_fmt", "ue8m0"), vec![fp8(), bytes("a.scale", F8_E8M0)]),
        (deepseek("scale_fmt", "ue8m0"), vec![fp8(), bytes("a.weight_scale_inv", U8)]),
        (deepseek("fmt", "e4m3"), vec![fp8(), floats("a.scale", &[2, 1])]),
        (deepseek("expert_dtype", "fp4"), vec![fp4(I8), bytes("a.scale", F8_E8M0)]),
        (deepseek("store_dtype", "mxfp4"), vec![fp4(U8), bytes("a.weight_scale", U8)]),
        (deepseek("moe_quant_algo", "NVFP4"), nvfp4()),
        (json!({"quant_method": "mxfp8"}), vec![fp8(), bytes("a.weight_scale_inv", U8)]),
        (json!({"quant_method": "fbgemm_fp8"}), vec![fp8(), floats("a.weight_scale", &[2, 1])]),
        (modelopt("MXFP8"), vec![fp8(), bytes("a.weight_scale", U8)]),
        (modelopt("W4A16_MXFP4"), vec![fp4(U8), bytes("a.weight_scale", U8)]),
        (modelopt("W4A8_NVFP4_FP8"), nvfp4()),
        (json!({"quant_method": "quark", "global_quant_config": {"weight": stages}}), nvfp4()),
    ] {
        let source = parts.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect();
        let decoded = bench.decode(&bench.folder(&config(stated.clone()), &source)).unwrap();
        let rows = [[2.0, 4.0].repeat(16), [4.0, 8.0].repeat(16)].concat();
        assert!(decoded == tensors([("a.weight", Tensor::f32(&[2, 32], &rows))]), "{stated}");
    }

    let codes = Tensor::filled(F8_E4M3, &[256, 128], &[ONE]);
    let source = tensors([("a.weight", codes), floats("a.weight_scale", &[2, 1, 1, 1])]);
    let values = bench.decode(&bench.folder(&config(modelopt("FP8_PB_WO")), &source)).unwrap();
    assert_eq!(values["a.weight"].values()[128 * 128 - 1..][..2], [2.0, 4.0]);

    // DeepSeek V4 says at the top of its config what its experts are.
    let mut v4 = config(deepseek("scale_fmt", "ue8m0"));
    v4["expert_dtype"] = json!("fp4");
    let model = bench.folder(&v4, &tensors([fp4(I8), bytes("a.scale", F8_E8M0)]));
    let plain = read_json(&bench.decode_to(&model, None).unwrap().join("config.json"));
    assert_eq!(plain, json!({"model_type": "some", "torch_dtype": "bfloat16"}));
}

#[test]
fn modelopts_stacks_have_their_blocks_down_the_columns() {
    let bench = Bench::new();
    let [experts, inputs, outputs] = [2, 32, 3];
    let codes =
        Vec::from_iter((0..experts * inputs / 2 * outputs).map(|at| [0x42, 0x64, 0x21][at % 3]));
    let scales = Vec::from_iter((0..experts * 2 * outputs).map(|at| [ONE, TWO][at / outputs % 2]));
    let source = tensors([
        ("e.down_proj", Tensor::filled(U8, &[experts, inputs / 2, outputs], &codes)),
        ("e.down_proj_weight_scale", Tensor::filled(F8_E4M3, &[experts, 2, outputs], &scales)),
        ("e.down_proj_weight_scale_2", Tensor::f32(&[experts], &[1.0, 10.0])),
        ("e.down_proj_input_scale", Tensor::f32(&[], &[1.0])),
        ("e.down_proj_bias", Tensor::f32(&[1], &[5.0])),
    ]);
    let value = |at: usize| {
        let (expert, input, output) =
            (at / (inputs * outputs), at / outputs % inputs, at % outputs);
        [[1.0, 2.0], [2.0, 4.0], [0.5, 1.0]][output][input % 2]
            * [1.0, 2.0][input / 16]
            * [1.0, 10.0][expert]
    };
    let values = Vec::from_iter((0..experts * inputs * outputs).map(value));
    let expected = tensors([
        ("e.down_proj", Tensor::f32(&[experts, inputs, outputs], &values)),
        ("e.down_proj_bias", Tensor::f32(&[1], &[5.0])),
    ]);
    assert_eq!(bench.decode(&bench.folder(&modelopt().0, &source)).unwrap(), expected);
}

#[test]
fn packed_integers_take_zero_points_and_an_order_of_groups() {
    let bench = Bench::new();
    let weights = json!({"type": "int", "num_bits": 4, "group_size": 4, "symmetric": false, "actorder": "group"});
    let stated =
        json!({"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": weights}}});
    // Each row holds -8 to -3. The zero points of the two groups are 0 and 1, then -1 and 2.
    let mut source = tensors([
        ("a.weight_packed", words(I32, &[2, 1], &[0x0054_3210])),
        ("a.weight_shape", words(I64, &[2], &[2, 6])),
        ("a.weight_scale", Tensor::f32(&[2, 2], &[1.0, 10.0])),
        ("a.weight_zero_point", words(I32, &[1, 2], &[0x78, 0xA9])),
    ]);
    let decode = |source: &Tensors| bench.decode(&bench.folder(&config(stated.clone()), source));
    let in_order = [-8.0, -7.0, -6.0, -5.0, -50.0, -40.0, -7.0, -6.0, -5.0, -4.0, -60.0, -50.0];
    assert_eq!(decode(&source).unwrap(), tensors([("a.weight", Tensor::f32(&[2, 6], &in_order))]));
    source.insert("a.weight_g_idx".into(), words(I32, &[6], &[1, 0, 0, 1, 0, 0]));
    let reordered = [-90.0, -7.0, -6.0, -60.0, -4.0, -3.0, -100.0, -6.0, -5.0, -70.0, -3.0, -2.0];
    assert_eq!(decode(&source).unwrap()["a.weight"].values(), reordered);
    source.insert("a.weight_g_idx".into(), words(I32, &[6], &[2]));
    assert_fails(decode(&source), &["`a.weight_g_idx` holds 2", "2 groups"]);
}

#[test]
fn a_tensor_or_a_setting_that_is_not_explained_is_refused() {
    let bench = Bench::new();
    type Maker = fn() -> (Value, Tensors);
    let models: [(Maker, &str); 4] =
        [(modelopt, "a"), (mixed, "m.two"), (|| quark("fp6_e2m3"), "a"), (|| deepseek(2, 4), "a")];
    for (model, layer) in models {
        for leaf in
            ["smooth", "weight_offset", "weight_zero_point", "lora_down", "weight_quantizer._amax"]
        {
            let (config, mut source) = model();
            let name = format!("{layer}.{leaf}");
            source.insert(name.clone(), Tensor::f32(&[1], &[1.0]));
            let folder = bench.folder(&config, &source);
            assert_fails(bench.decode(&folder), &[&name, "does not explain"]);
            assert_fails(bench.quantize(&folder, Scheme::MXFP4), &[&name]);
            assert_eq!(check(&folder, &Monitor::default()).unwrap().not_checked[0].subject, name);
        }
        let (mut config, mut source) = model();
        source.insert(format!("{layer}.weight_zero_point"), Tensor::f32(&[1], &[0.0]));
        config["quantization_config"]["rotation"] = json!(null);
        assert!(
            !bench
                .decode(&bench.folder(&config, &source))
                .unwrap()
                .keys()
                .any(|k| k.contains("zero"))
        );
        config["quantization_config"]["rotation"] = json!("hadamard");
        let folder = bench.folder(&config, &source);
        assert_fails(bench.decode(&folder), &["`rotation`"]);
        assert_fails(bench.decode(&folder.join("model.safetensors")), &["`rotation`"]);
    }
    let cast = ("a.weight", Tensor::filled(F8_E4M3, &[2, 2], &[ONE]));
    let file = bench.file(&tensors([cast.clone(), ("a.alpha", Tensor::f32(&[], &[2.0]))]));
    assert_fails(bench.decode(&file), &["`a.alpha`"]);
    let file = with_header(&bench, &tensors([cast]), &[("quantization_map", "{}")]);
    assert_fails(bench.decode(&file), &["`quantization_map`"]);
}

#[test]
fn a_model_that_was_decoded_and_saved_again_is_plain_but_for_its_scales() {
    let (bench, (_, plain)) = (Bench::new(), llama(32));
    let (output, _) = bench.quantize(&bench.llama(), Scheme::NVFP4).unwrap();
    let mut config = read_json(&output.join("config.json"));
    config["quantization_config"]["quantization_status"] = json!("decompressed");
    let mut source = read(&output);
    source.retain(|name, _| name.ends_with("_scale"));
    source.extend(plain.clone());
    let model = bench.folder(&config, &source);
    assert_eq!(check(&model, &Monitor::default()).unwrap().findings, []);
    assert!(read(&bench.decode_to(&model, None).unwrap()) == plain);
}

#[test]
fn experts_are_stacked_again_where_plain_models_have_stacks() {
    let bench = Bench::new();
    let mut config = config(json!({"quant_method": "fbgemm_fp8"}));
    config["model_type"] = json!("llama4_text");
    let module = "model.layers.0.feed_forward.experts";
    let mut source = Tensors::new();
    for (at, layer) in ["0.gate", "0.up", "0.down", "1.gate", "1.up", "1.down"].iter().enumerate() {
        let rows = if layer.ends_with("down") { 2 } else { 1 };
        source.insert(
            format!("{module}.{layer}_proj.weight"),
            Tensor::filled(F8_E4M3, &[rows, 2 / rows], &[ONE, TWO]),
        );
        source.insert(
            format!("{module}.{layer}_proj.weight_scale"),
            Tensor::f32(&[rows, 1], &[10_f32.powi(at as i32)]),
        );
    }
    let decoded = bench.decode(&bench.sharded(&config, &source)).unwrap();
    let gate_up = Tensor::f32(&[2, 2, 2], &[1.0, 10.0, 2.0, 20.0, 1e3, 1e4, 2e3, 2e4]);
    let down = Tensor::f32(&[2, 1, 2], &[1e2, 2e2, 1e5, 2e5]);
    assert_eq!(
        decoded,
        [(format!("{module}.gate_up_proj"), gate_up), (format!("{module}.down_proj"), down)].into()
    );
    source.retain(|name, _| !name.contains("1.up"));
    assert_fails(
        bench.decode(&bench.folder(&config, &source)),
        &["gate_up_proj", "lacks a matrix"],
    );
}

#[test]
fn expressions_past_the_limits_are_refused() {
    let bench = Bench::new();
    for ignore in
        [vec!["re:(a{900}){90}".to_owned(); 6000], vec![format!("re:{}", "a|".repeat(200_000))]]
    {
        let (mut config, source) = mixed();
        config["quantization_config"]["ignore"] = json!(ignore);
        assert_fails(
            bench.decode(&bench.folder(&config, &source)),
            &["regular expressions", "limit"],
        );
    }
}

#[test]
fn the_makers_own_files_decode_as_their_decoders_have_it() {
    let bench = Bench::new();
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/makers");
    for name in
        ["w4a16", "w4a16_asym", "w8a8", "w8a16", "reordered", "comfyui-mxfp8", "comfyui-nvfp4"]
    {
        let expected = read(&root.join(format!("{name}.decoded.safetensors")));
        let found = read(&bench.decode_to(&root.join(name), None).unwrap());
        assert!(found.keys().eq(expected.keys()));
        let [found, expected] =
            [found, expected].map(|mut one| one.pop_first().unwrap().1.values());
        // ComfyUI rounds the product of NVFP4's two scales to bf16 first.
        assert!(
            found == expected || name == "comfyui-nvfp4" && sqnr_db(&expected, &found) > 45.0,
            "{name}"
        );
    }
}
