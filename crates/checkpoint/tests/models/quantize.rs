//! What `quantize` and `compare` compute.

use safetensors::Dtype;
use serde_json::json;
use tensorbits_checkpoint::{CompareOptions, QuantizeOptions, compare};
use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::{Block, Quantized, Quantizer, ScaleRule, ScaleType, Scheme, TensorScale};

use crate::support::*;

/// The decoded values when the quantiser is given the matrix whole.
fn in_one_piece(scheme: Scheme, rule: ScaleRule, values: &[f32], sides: [usize; 2]) -> Vec<f32> {
    let (mut codes, mut scales) =
        (vec![0; scheme.data_bytes(sides)], vec![0; scheme.scale_bytes(sides)]);
    let mut quantizer = Quantizer::new(scheme).rule(rule);
    if scheme.scale_type() == ScaleType::E4M3 {
        let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        quantizer = quantizer.tensor_scale(TensorScale::divisor_for(largest));
    }
    let scale = quantizer.quantize_into(values, sides, &mut codes, &mut scales).unwrap();
    let mut decoded = vec![0.0_f32; values.len()];
    let quantized = Quantized::from_parts(scheme, sides, codes, scales, scale).unwrap();
    quantized.dequantize_into(&mut decoded).unwrap();
    decoded
}

#[test]
fn streaming_gives_what_one_call_gives() {
    // Ragged blocks and bytes, many pieces, cut rows, and cut rows of tiles.
    let shapes = [[1, 1], [3, 7], [130, 33], [1100, 130], [2, 140_001], [3, 16_450]];
    let named = shapes.map(|shape| (format!("{shape:?}"), Tensor::random(&shape, 0.1, shape[1])));
    let mut source = Tensors::from(named);
    source.get_mut("[2, 140001]").unwrap().set(140_000, 3.0);
    let bench = Bench::new();
    let file = bench.file(&source);
    let compared = compare(&file, &CompareOptions::default()).unwrap();
    for (&scheme, comparison) in Scheme::ALL.iter().zip(&compared.schemes) {
        let (output, report) = bench.quantize(&file, scheme).unwrap();
        let decoded = bench.decode(&output).unwrap();
        assert_eq!(output.metadata().unwrap().len(), report.result.output_bytes);
        assert_eq!(comparison.result.output_bytes, report.result.output_bytes);
        assert_eq!(decoded.len(), shapes.len());
        for (tensor, twin) in report.result.quantized.iter().zip(comparison.result.quantized.iter())
        {
            let (exact, found) = (source[tensor.name].values(), decoded[tensor.name].values());
            let sides = [tensor.shape[0], tensor.shape[1]];
            assert_eq!(decoded[tensor.name].shape, sides);
            assert!(
                found == in_one_piece(scheme, report.result.rule, &exact, sides),
                "{scheme} {sides:?}"
            );
            for reported in [tensor, twin].map(|tensor| tensor.loss.unwrap().sqnr_db) {
                let measured = sqnr_db(&exact, &found);
                assert!(
                    (reported.min(99.0) - measured.min(99.0)).abs() < 0.01,
                    "{scheme} {sides:?}"
                );
            }
        }
    }
}

#[test]
fn compare_agrees_with_quantize_where_schemes_take_different_tensors() {
    let (bench, (config, mut source)) = (Bench::new(), llama(32));
    for layer in 2..1500 {
        let weight = Tensor::random(&[2, 16 * (1 + layer % 3)], 1.0, layer);
        source.insert(format!("model.layers.{layer}.mlp.down_proj.weight"), weight);
    }
    let (model, mut options) = (bench.folder(&config, &source), CompareOptions::default());
    options.schemes = vec![Scheme::MXFP4, Scheme::NVFP4];
    let compared = compare(&model, &options).unwrap().schemes;
    assert_eq!([0, 1].map(|at| compared[at].result.quantized.len()), [513, 1512]);
    for comparison in compared {
        let (_, report) = bench.quantize(&model, comparison.result.scheme).unwrap();
        assert!(json!(comparison.result) == json!(report.result));
    }
}

#[test]
fn a_bare_file_takes_a_scheme_without_a_name() {
    let (bench, weight) = (Bench::new(), Tensor::random(&[70, 50], 1.0, 1));
    let file = bench.file(&tensors([("w", weight.clone())]));
    for scheme in [
        Scheme::NVFP4.with_block(Block::Tile { rows: 16, columns: 12 }),
        Scheme::MXFP6_E2M3.with_block(Block::Run(5)),
        Scheme::FP8_CHANNEL.with_element(FloatFormat::E5M2FNUZ),
    ] {
        let (output, report) = bench.quantize(&file, scheme.unwrap()).unwrap();
        let expected =
            in_one_piece(report.result.scheme, report.result.rule, &weight.values(), [70, 50]);
        assert!(bench.decode(&output).unwrap()["w"].values() == expected);
    }
    let huge = Scheme::MXFP4.with_block(Block::Run(usize::MAX - 1)).unwrap();
    assert_fails(bench.quantize(&file, huge), &["more than 2097152 values"]);
}

#[test]
fn the_thread_count_changes_neither_bytes_nor_figures() {
    let (bench, (config, mut source)) = (Bench::new(), llama(128));
    source.insert("model.layers.2.mlp.up_proj.weight".into(), Tensor::random(&[3072, 128], 1.0, 5));
    let model = bench.sharded(&config, &source);
    for scheme in [Scheme::NVFP4, Scheme::MXFP6_E2M3, Scheme::FP8_TENSOR, Scheme::FP8_BLOCK] {
        let [one, five] = [1, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let (output, report) = pool.install(|| bench.quantize(&model, scheme)).unwrap();
            let plain = pool.install(|| bench.decode_to(&output, None)).unwrap();
            (snapshot(&output), snapshot(&plain), json!(report))
        });
        assert!(one == five, "{scheme}");
    }
}

#[test]
fn fused_siblings_share_their_scale_across_shards() {
    let bench = Bench::new();
    let maxima = [
        ("self_attn.q", 1.0),
        ("self_attn.k", 2.0),
        ("self_attn.v", 1.0),
        ("self_attn.o", 1.0),
        ("mlp.gate", 8.0),
        ("mlp.up", 4.0),
    ];
    let name = |layer| format!("model.layers.0.{layer}_proj.weight");
    let source = maxima.map(|(layer, largest)| (name(layer), Tensor::f32(&[2, 16], &[largest])));
    let mut options = QuantizeOptions::new(Scheme::NVFP4);
    options.rule = Some(ScaleRule::Max);
    let model = bench.sharded(&json!({"model_type": "llama"}), &source.into());
    let (output, _) = bench.quantize_with(&model, &options).unwrap();

    // The divisor is 2688 over the group's maximum. E4M3 0x7E is 448 and 0x76 is 224.
    let expected = [
        (1344.0, 0x76),
        (1344.0, 0x7E),
        (1344.0, 0x76),
        (2688.0, 0x7E),
        (336.0, 0x7E),
        (336.0, 0x76),
    ];
    let written = read(&output);
    for ((layer, _), (divisor, scale)) in maxima.into_iter().zip(expected) {
        assert_eq!(written[&(name(layer) + "_global_scale")], Tensor::f32(&[1], &[divisor]));
        assert_eq!(
            written[&(name(layer) + "_scale")],
            Tensor::filled(Dtype::F8_E4M3, &[2, 1], &[scale])
        );
        assert_eq!(
            written[&(name(layer) + "_packed")],
            Tensor::filled(Dtype::U8, &[2, 8], &[0x77])
        );
    }
    let index = read_json(&output.join(INDEX));
    assert_eq!(index["metadata"]["total_size"], 6 * (4 + 2 + 16));
    for (tensor, file) in index["weight_map"].as_object().unwrap() {
        assert!(read(&output.join(file.as_str().unwrap())).contains_key(tensor));
    }
}

#[test]
fn a_value_that_is_not_finite_is_named_with_its_position() {
    let bench = Bench::new();
    for scheme in Scheme::ALL {
        let mut weight = Tensor::random(&[5000, 64], 1.0, 1);
        weight.set(4000 * 64 + 9, f32::NEG_INFINITY);
        weight.set(4999 * 64, f32::NAN);
        let file = bench.file(&tensors([("w", weight)]));
        assert_fails(bench.quantize(&file, scheme), &["`w` holds -inf at [4000, 9]"]);
    }
    let (config, mut source) = llama(32);
    source.insert("mask".into(), Tensor::f32(&[2, 2], &[f32::NEG_INFINITY]));
    bench.quantize(&bench.folder(&config, &source), Scheme::MXFP4).unwrap();
    source.get_mut("model.norm.weight").unwrap().set(3, f32::NAN);
    let result = bench.quantize(&bench.folder(&config, &source), Scheme::MXFP4);
    assert_fails(result, &["`model.norm.weight` holds NaN at [3]", "--skip"]);
}

#[test]
fn a_dry_run_knows_the_size_and_reads_no_value() {
    let (bench, (config, mut source)) = (Bench::new(), llama(32));
    let (output, _) = bench.quantize(&bench.folder(&config, &source), Scheme::NVFP4).unwrap();
    source.values_mut().for_each(|tensor| tensor.set(0, f32::NAN));
    let mut options = QuantizeOptions::new(Scheme::NVFP4);
    options.dry_run = true;
    let (unwritten, report) =
        bench.quantize_with(&bench.folder(&config, &source), &options).unwrap();
    assert!(!unwritten.exists() && report.result.loss.is_none());
    assert_eq!(
        report.result.output_bytes,
        output.join("model.safetensors").metadata().unwrap().len()
    );
}

#[test]
fn options_that_do_not_suit_say_what_would() {
    let bench = Bench::new();
    let model = bench.llama();
    assert_fails(bench.quantize(&model, Scheme::MXINT8), &["mxint8", "mxfp4", "fp8_block"]);
    let mut options = QuantizeOptions::new(Scheme::NVFP4);
    options.rule = Some(ScaleRule::Floor);
    assert_fails(bench.quantize_with(&model, &options), &["--scale floor", "max, search"]);
    for source in [bench.file(&llama(32).1), model] {
        assert_fails(bench.decode(&source), &["no quantised tensor"]);
    }
}

#[test]
fn a_bare_file_keeps_what_is_no_matrix_and_refuses_a_clash_of_names() {
    let bench = Bench::new();
    let others = tensors([
        ("bias", Tensor::f32(&[3], &[1.5])),
        ("empty", Tensor::f32(&[0, 32], &[])),
        ("ids", Tensor::filled(Dtype::I64, &[2, 32], &[7])),
        ("kernel", Tensor::f32(&[2, 2, 32], &[0.1])),
        ("mask", Tensor::filled(Dtype::U8, &[2, 32], &[1])),
        ("scalar", Tensor::f32(&[], &[2.0])),
    ]);
    let mut source = others.clone();
    source.insert("w".into(), Tensor::f32(&[1, 2], &[1.0, 6.0]));
    let (output, _) = bench.quantize(&bench.file(&source), Scheme::MXFP4).unwrap();
    assert_eq!(read(&output)["w_packed"].bytes, [0x72]);
    assert_eq!(bench.decode(&output).unwrap(), source);
    assert_fails(bench.quantize(&bench.file(&others), Scheme::MXFP4), &["nothing to quantise"]);
    source.insert("w_scale".into(), Tensor::f32(&[1], &[1.0]));
    assert_fails(
        bench.quantize(&bench.file(&source), Scheme::MXFP4),
        &["two tensors named `w_scale`"],
    );
}
