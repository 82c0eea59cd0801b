//! Properties of every named scheme, and of integers with extras, against their definitions.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensorbits_minifloat::{SimdLevel, bf16, convert, f16, unpack};
use tensorbits_quant::*;

const UNNAMED: [&str; 9] = [
    "int4:128:bfloat16:zero_point",
    "int3:24:float16:zero_point",
    "int8:row:float32:zero_point",
    "int2:row:bfloat16",
    "int7:1000:float16:signed_scales",
    "int5:64:float32:minimum:sub_16_int5",
    "int4:32:float8_e8m0fnu",
    "int4:16:float8_e4m3fn:tensor_scale",
    "float4_e2m1fn:16:float8_e4m3fn",
];

fn schemes() -> impl Iterator<Item = Scheme> {
    Scheme::named().chain(UNNAMED.map(|text| text.parse().unwrap()))
}

/// Bell-shaped values in stretches of different sizes, some of them zero or all of one sign.
fn draw(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut values = Vec::new();
    while values.len() < count {
        let size = [0.0, 0.02, 0.03, 0.05, 0.1, 2.0][rng.random_range(0..6)];
        let centre = if rng.random_ratio(1, 8) { 3.0 } else { 0.0 };
        for _ in 0..rng.random_range(1..300) {
            values.push(size * (0..4).fold(centre, |sum, _| sum + rng.random_range(-1.0..1.0_f32)));
        }
    }
    values.truncate(count);
    values
}

fn numbers(scheme: Scheme, bytes: &[u8]) -> Vec<f32> {
    let ScaleType::Float(float_type) = scheme.scale_type() else { panic!("{scheme}") };
    let floats = Floats::from_bytes(float_type, bytes).unwrap();
    (0..floats.len()).map(|at| floats.value(at) as f32).collect()
}

/// For a matrix of integers under float scales: what an element would decode to at each place.
fn definition<'a>(quantized: &'a Quantized) -> impl Fn(usize, usize, i32) -> f32 + 'a {
    let scheme = quantized.scheme();
    let (parts, extras) = (quantized.parts(), scheme.extras());
    let scales = numbers(scheme, parts.scales);
    let minimums = numbers(scheme, parts.minimums.unwrap_or(&[]));
    let run = if let Block::Run(run) = scheme.block() { run } else { usize::MAX };
    let across = quantized.storage().scale_dims[1];
    move |row, column, element| {
        let block = match quantized.axis() {
            0 => row / run * across + column,
            _ => row * across + column / run,
        };
        let integer = |bytes: Option<&[u8]>| match (bytes, extras.second_level) {
            (Some(bytes), Some(SecondLevel::SubBlocks { len, .. })) => {
                let byte = bytes[(row * quantized.dims()[1] + column) / usize::from(len)];
                if extras.signed_scales { f32::from(byte as i8) } else { f32::from(byte) }
            }
            _ => 1.0,
        };
        let scale = scales[block] * integer(parts.sub_scales);
        match (extras.offset, extras.codebook) {
            (Some(Offset::ZeroPoint), _) => {
                (element - i32::from(parts.zero_points.unwrap()[block] as i8)) as f32 * scale
            }
            (Some(Offset::Minimum), _) => {
                let minimum = minimums[block] * integer(parts.sub_minimums);
                (element as f32 - scheme.element().lowest()) * scale + minimum
            }
            (_, Some(codebook)) => codebook.values()[(element + 8) as usize] * scale,
            _ => element as f32 * scale,
        }
    }
}

fn check_integers(quantized: &Quantized, values: &[f32], decoded: &[f32]) {
    let scheme = quantized.scheme();
    let (format, columns) = (scheme.element(), quantized.dims()[1]);
    let lowest = format.lowest() as i32 + i32::from(scheme.extras().narrow_range);
    let value_of = definition(quantized);
    for (row, bytes) in quantized.data().chunks(scheme.row_bytes(columns)).enumerate() {
        let codes = unpack(bytes, format.bits(), columns).unwrap();
        assert_eq!(tensorbits_minifloat::pack(&codes, format.bits()).unwrap(), bytes, "{scheme}");
        for (column, &code) in codes.iter().enumerate() {
            let (element, at) = (format.decode(code) as i32, row * columns + column);
            assert!(element >= lowest, "{scheme}");
            assert_eq!(decoded[at], value_of(row, column, element), "{scheme} at {at}");
            for other in [(element - 1).max(lowest), (element + 1).min(format.largest() as i32)] {
                let gain = (values[at] - decoded[at]).abs()
                    - (values[at] - value_of(row, column, other)).abs();
                assert!(gain <= 1e-5, "{scheme} at {at}");
            }
        }
    }
    let may_be_negative = scheme.extras().signed_scales;
    assert!(
        may_be_negative || numbers(scheme, quantized.scales()).iter().all(|&scale| scale >= 0.0)
    );
}

#[test]
fn codes_are_nearest_and_decode_as_defined_at_every_level_in_one_step_or_two() {
    let shapes = [([19, 512], 1), ([3, 4608], 1), ([37, 203], 1), ([150, 21], 0), ([5, 3], 1)];
    for (scheme, ([rows, columns], axis)) in
        schemes().flat_map(|it| shapes.map(|shape| (it, shape)))
    {
        let dims = [rows, columns];
        if scheme.storage(&dims, Some(axis)).is_err() {
            continue;
        }
        let values = draw(rows * columns, rows as u64);
        let mut noises = Vec::new();
        for rule in [scheme.rules().next().unwrap(), ScaleRule::Search] {
            if !scheme.supports(rule) {
                continue;
            }
            let quantizer = Quantizer::new(scheme).rule(rule).axis(axis);
            let (quantized, figures) = quantizer.quantize_values_measured(&values, dims).unwrap();
            let decoded = quantized.to_vec::<f32>().unwrap();
            if scheme.element().is_integer() && scheme.scale_type().format().is_none() {
                check_integers(&quantized, &values, &decoded);
            }
            let noise: f64 =
                values.iter().zip(&decoded).map(|(a, b)| f64::from(a - b).powi(2)).sum();
            for found in [figures, ErrorFigures::between(&values, &decoded).unwrap()] {
                assert!((found.noise() - noise).abs() <= 1e-4 * noise, "{scheme} {dims:?}");
            }
            noises.push(noise);
            for level in SimdLevel::available() {
                level.select();
                let scales = quantizer.choose_scales(&values, dims).unwrap();
                let again = quantizer.quantize_measured_under(&values, dims, &scales).unwrap();
                assert!(again.0 == quantized, "{scheme} {rule} {dims:?} {level}");
                assert!((again.1.noise() - noise).abs() <= 1e-4 * noise, "{scheme} {dims:?}");
                let halves = quantized.to_vec::<bf16>().unwrap();
                assert!(halves.into_iter().eq(decoded.iter().map(|&it| bf16::from_f32(it))));
            }
            SimdLevel::available().next().unwrap().select();
        }
        assert!(noises[noises.len() - 1] <= noises[0] * 1.00001, "{scheme} {dims:?}: {noises:?}");
    }
}

/// Blocks down the columns skip the fixed-point screen that those along the rows take.
#[test]
fn the_nvfp4_search_gives_the_same_scales_along_either_axis() {
    let (rows, columns) = (256, 1024);
    let mut values = draw(rows * columns, 11);
    values[..rows * columns / 4]
        .iter_mut()
        .for_each(|value| *value = (*value * 64.0).round() / 64.0);
    let turned: Vec<f32> =
        (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect();
    let search = Quantizer::new(Scheme::NVFP4).rule(ScaleRule::Search);
    let down = search.axis(0).choose_scales(&turned, [columns, rows]).unwrap().scales;
    let across = columns / 16;
    let expected: Vec<u8> =
        (0..down.len()).map(|at| down[at % across * rows + at / across]).collect();
    for level in SimdLevel::available() {
        level.select();
        assert!(
            search.choose_scales(&values, [rows, columns]).unwrap().scales == expected,
            "{level}"
        );
    }
}

#[test]
fn importances_lower_the_weighted_error() {
    let (dims, values) = ([24, 768], draw(24 * 768, 7));
    let importance: Vec<f32> = (0..768).map(|at| if at % 13 == 0 { 1e9 } else { 1e6 }).collect();
    for scheme in schemes().filter(|scheme| scheme.supports(ScaleRule::Search)) {
        let search = Quantizer::new(scheme).rule(ScaleRule::Search);
        let loss = |input: Weighted| -> f64 {
            let decoded = search.quantize_values(input, dims).unwrap().to_vec::<f32>().unwrap();
            let errors = values.iter().zip(decoded).zip(importance.iter().cycle());
            errors.map(|((a, b), weight)| f64::from((a - b).powi(2) * weight)).sum()
        };
        let plain = loss((&values).into());
        // Three powers of two leave little to choose from.
        let share = if scheme.scale_type() == ScaleType::E8M0 { 1.00001 } else { 0.99 };
        assert!(loss(Weighted::new(&values, &importance)) < share * plain, "{scheme}");
        assert_eq!(loss(Weighted::new(&values, &[0.0; 768])).is_finite(), plain.is_finite());
    }
}

#[test]
fn every_value_decodes_finite_and_close_in_the_type_of_its_source() {
    let tops = [(FloatType::F16, 58000.0), (FloatType::F16, 65504.0), (FloatType::F32, f32::MAX)];
    let tops = tops.into_iter().chain([(FloatType::Bf16, bf16::MAX.to_f32())]);
    for ((source, top), sign) in tops.flat_map(|top| [(top, 1.0), (top, -1.0)]) {
        let mut values = draw(512, 3);
        values[5] = sign * top;
        values[300..302].copy_from_slice(&[top, -top]);
        let mut bytes = vec![0; 512 * source.size()];
        convert(&values, FloatsMut::from_bytes(source, &mut bytes).unwrap()).unwrap();
        let floats = Floats::from_bytes(source, &bytes).unwrap();
        let narrow = |scheme: Scheme| scheme.with_scale_type(ScaleType::Float(source)).ok();
        for scheme in
            schemes().chain([Scheme::FP8_CHANNEL, Scheme::INT4].into_iter().filter_map(narrow))
        {
            for (rule, rounding) in
                scheme.rules().flat_map(|it| [(it, Rounding::NearestEven), (it, Rounding::Up)])
            {
                let mut quantizer = Quantizer::new(scheme).rule(rule);
                if scheme.extras().codebook.is_none() {
                    quantizer = quantizer.rounding(rounding);
                }
                if matches!(rule, ScaleRule::Ceil | ScaleRule::Rceil | ScaleRule::Even) {
                    quantizer = quantizer.finite_in(source);
                }
                let quantized = quantizer.quantize_values(floats, [2, 256]).unwrap();
                let mut out = bytes.clone();
                quantized
                    .dequantize_into(FloatsMut::from_bytes(source, &mut out).unwrap())
                    .unwrap();
                let decoded = Floats::from_bytes(source, &out).unwrap();
                assert!((0..512).all(|at| decoded.value(at).is_finite()), "{scheme} {rule} {top}");
                if source == FloatType::F16 && scheme.name().is_some() && rounding != Rounding::Up {
                    let ratio = decoded.value(5) / floats.value(5);
                    assert!((0.6..1.2).contains(&ratio), "{scheme} {rule} {top}: {ratio}");
                }
            }
        }
    }
}

#[test]
fn a_loader_that_rounds_the_scale_to_f16_and_multiplies_in_it_stays_finite() {
    let quantizer = Quantizer::new(Scheme::FP8_TENSOR).finite_in(FloatType::F16);
    let quantized = quantizer.quantize_values(&[65504.0_f32, 1e6], [2]).unwrap();
    let scale = f16::from_f32(numbers(Scheme::FP8_TENSOR, quantized.scales())[0]);
    assert_eq!((scale * f16::from_f32(448.0)).to_f32(), 65472.0);
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[expect(unsafe_code, reason = "it changes the float mode")]
fn threads_that_flush_subnormals_get_the_same_bytes() {
    let values: Vec<f32> = draw(parallel::THRESHOLD, 1).iter().map(|value| value * 1e-39).collect();
    let run = || {
        let results =
            [Scheme::MXFP8_E4M3, Scheme::NVFP4, Scheme::FP8_TENSOR, Scheme::INT8].map(|scheme| {
                let quantized =
                    Quantizer::new(scheme).quantize_values(&values, [512, 1024]).unwrap();
                let decoded: Vec<u32> = bytemuck::cast_vec(quantized.to_vec::<f32>().unwrap());
                assert!(decoded.iter().any(|bits| bits << 1 != 0), "{scheme}");
                (quantized.into_buffers(), decoded)
            });
        let encoder = tensorbits_minifloat::Encoder::new(FloatFormat::E4M3FN).scale(0);
        (results, encoder.encode(&values[..4096]).unwrap())
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).spawn_handler(|thread| {
        // SAFETY: no float result is used as an index or a length.
        std::thread::spawn(|| unsafe { tensorbits_simd::with_flushed_subnormals(|| thread.run()) });
        Ok(())
    });
    assert!(pool.build().unwrap().install(run) == run());
}

#[test]
fn a_schemes_text_parses_back() {
    for text in UNNAMED.into_iter().chain(["mxint8:3x5:float32", "int8:tensor:float16:zero_point"])
    {
        assert_eq!(text.parse::<Scheme>().unwrap().to_string(), text);
    }
    for scheme in Scheme::named() {
        assert_eq!(scheme.to_string().to_uppercase().parse::<Scheme>().unwrap(), scheme);
    }
    let old = "float4_e2m1fn 32 float8_e4m3fn".parse::<Scheme>().unwrap();
    assert_eq!(old, Scheme::NVFP4.with_block(Block::Run(32)).unwrap());
    for (text, expected) in [
        ("int4:0:float32", "a block of at least one value"),
        ("int4:big:float32", "a block such as 32"),
        ("fp6:32:float32:zero_point", "integer elements"),
        ("int4:32:float32:tensor_scale", "float8_e4m3fn scales under a tensor scale"),
        ("int4:32:float32:zero_point:minimum", "at most one offset"),
        ("int4:256:float16:sub_0_int6", "2, 4, 8 or 16 sub-blocks"),
        ("int4:row:float16:minimum", "runs of a multiple of 16"),
        ("int5:32:float16:iq4_nl", "all of int4"),
        ("int4:32:float16:offset", "one of the extras zero_point"),
    ] {
        let error = text.parse::<Scheme>().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn given_scales_may_be_negative_zero_or_not_finite() {
    let scales = [-0.5_f32, 0.0, f32::INFINITY, f32::NAN].map(f32::to_le_bytes).concat();
    let quantizer = Quantizer::new(Scheme::INT8);
    let parts = Parts::new(&[][..], &scales[..]);
    let quantized = quantizer.quantize_under(&[64.0_f32, -3.0].repeat(4), [4, 2], &parts).unwrap();
    assert_eq!(quantized.data(), [0x80, 6, 0, 0, 0, 0, 0, 0]);
    let errors = [
        (quantizer.quantize_under(&[1.0_f32; 3], [3, 1], &parts), "expected 12 bytes of scales"),
        (quantizer.quantize_under(&[f32::NAN; 4], [4, 1], &parts), "expected a finite value"),
        (
            Quantizer::new(Scheme::INT8.with_zero_points().unwrap()).quantize_under(
                &[1.0_f32; 4],
                [4, 1],
                &parts,
            ),
            "expected zero points, found none",
        ),
        (Quantizer::new(Scheme::Q4_K).quantize_values(&[1.0_f32; 32], [32]), "a multiple of 256"),
        (
            quantizer.quantize_values(Weighted::new(&[1.0_f32], &[1.0]), [1]),
            "the scale rule search",
        ),
        (quantizer.like(Maker::ModelOpt).quantize_values(&[1.0_f32], [1]), "that modelopt has"),
    ];
    for (result, expected) in errors {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
