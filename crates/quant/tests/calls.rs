//! Threads, casts, products, empty tensors and refusals.

use tensorbits_minifloat::{Encoder, f16};
use tensorbits_quant::*;

fn wave(count: usize) -> Vec<f32> {
    (0..count).map(|at| (at as f32 * 0.37).sin() * (1 + at % 1013) as f32).collect()
}

fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

#[test]
fn threads_and_pieces_do_not_change_a_byte() {
    let values = wave(600_000);
    let with_zero_points = Scheme::INT4.with_zero_points().unwrap();
    for scheme in
        [Scheme::MXFP6_E2M3, Scheme::NVFP4, Scheme::FP8_TENSOR, Scheme::FP8_BLOCK, with_zero_points]
    {
        for (dims, axis) in [([625, 960], 1), ([2, 299_999], 1), ([999, 599], 1), ([999, 599], 0)] {
            let axis = if scheme == Scheme::FP8_BLOCK { 1 } else { axis };
            let values = &values[..dims[0] * dims[1]];
            let quantizer = Quantizer::new(scheme).axis(axis).largest_magnitude(1013.0);
            let run = |quantizer: Quantizer| {
                let (quantized, figures) =
                    quantizer.quantize_values_measured(values, dims).unwrap();
                (quantized.to_vec::<f32>().unwrap(), quantized, figures)
            };
            let stochastic = quantizer.rounding(Rounding::Stochastic { seed: 3 });
            assert!(
                on_threads(3, || run(stochastic)) == run(stochastic.single_threaded()),
                "{scheme} {dims:?}"
            );

            // Pieces of whole blocks are single jobs, which the model has checked.
            let (rows, columns) = if dims[0] == 2 { (1, 4096) } else { (128, dims[1]) };
            if dims[0] > 2 || scheme != Scheme::FP8_BLOCK {
                let pieces =
                    values.chunks(rows * dims[1]).flat_map(|band| band.chunks(rows * columns));
                let decode = |piece: &[f32]| {
                    let dims = [piece.len().div_ceil(columns), piece.len().min(columns)];
                    quantizer.quantize_values(piece, dims).unwrap().to_vec::<f32>().unwrap()
                };
                assert!(
                    pieces.flat_map(decode).eq(on_threads(3, || run(quantizer).0)),
                    "{scheme} {dims:?}"
                );
            }
        }
    }
}

#[test]
fn a_non_finite_value_anywhere_in_a_long_row_touches_only_its_block() {
    let clean = wave(5000);
    for (at, bad) in [
        (0, f32::NAN),
        (1023, f32::INFINITY),
        (1024, -f32::NAN),
        (4095, f32::NAN),
        (4999, f32::NAN),
    ] {
        let mut values = clean.clone();
        values[at] = bad;
        let quantize = |scheme, values| {
            Quantizer::new(scheme).largest_magnitude(1013.0).quantize_values(values, [5000])
        };
        let (mut data, mut scales) = quantize(Scheme::MXFP8_E4M3, &clean).unwrap().into_buffers();
        data.chunks_mut(32).nth(at / 32).unwrap().fill(0);
        scales[at / 32] = 255;
        assert!(
            quantize(Scheme::MXFP8_E4M3, &values).unwrap().into_buffers() == (data, scales),
            "{at}"
        );
        let refused = quantize(Scheme::NVFP4, &values);
        assert!(matches!(refused, Err(QuantError::NonFinite { index, .. }) if index == at), "{at}");
    }
}

#[test]
fn a_streamed_output_gets_the_same_values() {
    let (values, dims) = (wave(600_000), [625, 960]);
    for scheme in Scheme::ALL {
        let quantized = Quantizer::new(scheme).quantize_values(&values, dims).unwrap();
        let mut found = vec![0.0_f32; values.len()];
        let out = FloatsMut::from(&mut found).streamed(true);
        on_threads(2, || quantized.dequantize_into(out)).unwrap();
        assert!(found == quantized.to_vec::<f32>().unwrap(), "{scheme}");
    }
}

#[test]
fn a_threaded_cast_equals_one_call_and_reports_the_first_nan() {
    let (mut values, rounding) = (wave(700_001), Rounding::Stochastic { seed: 5 });
    let expected =
        Encoder::new(FloatFormat::E3M2).rounding(rounding).packed().encode(&values).unwrap();
    let to_bf6 = Cast::to(DataType::Float6E3M2Fn).rounding(rounding);
    let run = |values: &[f32]| {
        on_threads(3, || to_bf6.apply(&Tensor::from_slice("w", [700_001], values).unwrap()))
    };
    let narrow = run(&values).unwrap();
    assert!(narrow.bytes() == expected && narrow.name() == "w");
    // E4M3 and f16 hold every E3M2 value, so this chain loses nothing.
    let chain =
        [DataType::Float8E4M3Fn, DataType::Float16, DataType::Float64, DataType::Float6E3M2Fn];
    assert!(
        on_threads(3, || chain
            .into_iter()
            .fold(narrow.clone(), |tensor, to| cast(&tensor, to).unwrap()))
            == narrow
    );
    values[300_000..].fill(f32::NAN);
    let expected =
        "tensor \"w\": float6_e3m2fn has no NaN: expected a number at index 300000, found NaN";
    assert_eq!(run(&values).unwrap_err().to_string(), expected);
}

#[test]
fn every_format_has_a_data_type_of_its_width() {
    for &format in FloatFormat::ALL {
        let data_type: DataType = format.name().parse().unwrap();
        assert_eq!(
            (float_format_of(data_type), data_type.bits()),
            (Some(format), Some(format.bits()))
        );
    }
}

#[test]
fn products_add_in_ascending_order_in_f64() {
    let [m, k, n] = [55, 70, 37];
    let left = Quantizer::new(Scheme::NVFP4).quantize_values(&wave(m * k), [m, k]).unwrap();
    let right =
        Quantizer::new(Scheme::MXINT8).axis(0).quantize_values(&wave(k * n), [k, n]).unwrap();
    let flipped =
        Quantizer::new(Scheme::FP8_CHANNEL).quantize_values(&wave(n * k), [n, k]).unwrap();
    let [a, b, c] = [&left, &right, &flipped].map(|operand| operand.to_vec::<f64>().unwrap());
    let plain = |right: &dyn Fn(usize, usize) -> f64| -> Vec<f64> {
        (0..m * n)
            .map(|at| (0..k).map(|step| a[at / n * k + step] * right(step, at % n)).sum())
            .collect()
    };
    assert_eq!(matmul(&left, &right).unwrap(), plain(&|step, column| b[step * n + column]));
    assert_eq!(
        matmul_transposed(&left, &flipped).unwrap(),
        plain(&|step, column| c[column * k + step])
    );
    assert_eq!(dot(&left, &left).unwrap(), a.iter().map(|value| value * value).sum::<f64>());
    let error = matmul(&left, &flipped).unwrap_err().to_string();
    assert_eq!(error, "expected operands of dims [M, K] and [K, N], found [55, 70] and [37, 70]");
    assert!(dot(&left, &right).is_err());
}

#[test]
fn empty_tensors_and_scalars_work() {
    for scheme in Scheme::ALL.into_iter().chain(Scheme::INTEGERS) {
        for dims in [&[0][..], &[0, 5], &[5, 0], &[2, 0, 3]] {
            let (empty, figures) =
                Quantizer::new(scheme).quantize_values_measured(&[0.0_f32; 0], dims).unwrap();
            let scales =
                empty.storage().scale_dims.iter().product::<usize>() * scheme.scale_type().size();
            assert_eq!((empty.data().len(), empty.scales().len(), figures.count()), (0, scales, 0));
            assert_eq!(empty.to_vec::<f32>().unwrap(), []);
        }
        if scheme.element().is_integer() {
            continue;
        }
        let scalar = Tensor::from_vec("s", [0_i64; 0], vec![f16::from_f32(-1.5)]).unwrap();
        assert_eq!(
            Quantizer::new(scheme)
                .quantize(&scalar)
                .unwrap()
                .dequantize(DataType::Float16)
                .unwrap()
                .bytes(),
            scalar.bytes()
        );
    }
}

#[test]
fn refusals_say_what_was_expected_and_found() {
    let (mx, nv) = (Quantizer::new(Scheme::MXFP4), Quantizer::new(Scheme::NVFP4));
    let refusal =
        |quantizer: Quantizer| quantizer.quantize_values(&[1.0_f32; 4], [2, 2]).unwrap_err();
    let integers = Tensor::from_vec("ids", [1], vec![1_i32]).unwrap();
    let floats = Tensor::from_vec("w", [1], vec![1_f32]).unwrap();
    let cases = [
        (
            refusal(nv.rule(ScaleRule::Floor)),
            "nvfp4 takes the scale rules max, search, found floor",
        ),
        (
            refusal(mx.axis(2)),
            "expected an axis below the rank for mxfp4 on a tensor of rank 2, found axis 2",
        ),
        (
            refusal(Quantizer::new(Scheme::FP8_BLOCK).axis(0)),
            "expected the last axis for fp8_block",
        ),
        (
            refusal(mx.tensor_scale(TensorScale::Divisor(1.0))),
            "mxfp4 has no tensor scale, found one",
        ),
        (refusal(nv.tensor_scale(TensorScale::Divisor(0.0))), "a positive normal f32, found 0.0"),
        (refusal(nv.largest_magnitude(f32::NAN)), "finite and not negative, found NaN"),
        (
            mx.quantize_values(&[1.0_f32], [2, 2]).unwrap_err(),
            "expected 4 values for dims [2, 2], found 1",
        ),
        (
            mx.quantize_values(&[1.0_f32], [usize::MAX, 2]).unwrap_err(),
            "expected dims that fit in memory",
        ),
        (
            mx.quantize_values(&[0.0, 1e300], [2]).unwrap_err(),
            "range of f32 at index 1, found 1e300",
        ),
        (
            nv.quantize_values(&[0.0, 1e300], [2]).unwrap_err(),
            "range of f32 at index 1, found 1e300",
        ),
        (
            mx.quantize(&integers).unwrap_err(),
            "tensor \"ids\": expected float64, float32, float16 or bfloat16, found int32",
        ),
        (
            cast(&floats, DataType::Int8).unwrap_err(),
            "expected a float type to cast to, found int8",
        ),
        (
            Cast::to(DataType::Float16).rounding(Rounding::Up).apply(&floats).unwrap_err(),
            "expected a minifloat",
        ),
        (
            Quantized::from_parts(Scheme::NVFP4, [2], &[0], &[0], None).unwrap_err(),
            "nvfp4 expected a tensor scale, found none",
        ),
        (
            Quantized::from_parts(Scheme::MXFP4, [33], &[0; 17], &[0], None).unwrap_err(),
            "expected 2 bytes of scales for dims [33], found 1",
        ),
        ("fp4".parse::<Scheme>().unwrap_err(), "iq4_xs, mxfp8, mxfp6, found \"fp4\""),
        (
            Scheme::MXFP4.with_block(Block::Run(0)).unwrap_err(),
            "expected a block of at least one value",
        ),
    ];
    for (error, expected) in cases {
        assert!(error.to_string().contains(expected), "{error}");
    }
}
