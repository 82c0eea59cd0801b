//! Our results beside those that other tools gave for the same inputs; see `record_peers.py`.

use tensorbits_minifloat::{convert, unpack};
use tensorbits_quant::*;

const DIMS: [usize; 2] = [64, 512];
const COUNT: usize = DIMS[0] * DIMS[1];
/// The least exponent of a block, and how many there are: weights, a wide range, and subnormals.
const EXPONENTS: [(i32, u32); 3] = [(-22, 1), (-45, 30), (-170, 45)];

fn scrambled(index: usize, seed: u32) -> u32 {
    let bits = (index as u32 + (seed << 24)).wrapping_mul(0x9E37_79B1);
    let bits = (bits ^ (bits >> 15)).wrapping_mul(0x85EB_CA6B);
    bits ^ (bits >> 13)
}

/// Bell-shaped values. One block in 16 holds zeros of both signs.
fn matrix((least, count): (i32, u32)) -> Vec<f32> {
    let value = |index| {
        let whole: u32 = (0..4).map(|seed| scrambled(index, seed) >> 16).sum();
        let pick = scrambled(index / 32, 4);
        let size = if pick >> 28 == 0 { 0.0 } else { 2_f64.powi(least + (pick % count) as i32) };
        ((f64::from(whole) - 131_070.0) * size) as f32
    };
    (0..COUNT).map(value).collect()
}

fn crc32(bytes: &[u8]) -> String {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xEDB8_8320);
    (!bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))).to_string()
}

/// The other words of each line that starts with `kind`.
fn recorded<const N: usize>(kind: &str) -> Vec<[&'static str; N]> {
    let lines = include_str!("recorded.txt").lines().filter_map(|line| line.strip_prefix(kind));
    let rows: Vec<_> =
        lines.map(|line| Vec::from_iter(line.split_whitespace()).try_into().unwrap()).collect();
    assert!(rows.len() > 10);
    rows
}

fn quantize_as(
    quantizer: Quantizer,
    values: &[f32],
    source: FloatType,
) -> (Quantized<'static>, f64) {
    let mut bytes = vec![0; COUNT * source.size()];
    convert(values, FloatsMut::from_bytes(source, &mut bytes).unwrap()).unwrap();
    let floats = Floats::from_bytes(source, &bytes).unwrap();
    let (quantized, figures) = quantizer.quantize_values_measured(floats, DIMS).unwrap();
    (quantized, figures.noise())
}

#[test]
fn like_gives_the_makers_bytes() {
    let inputs = EXPONENTS.map(matrix);
    for row @ [maker, scheme, rule, source, expected] in recorded("like") {
        let scheme: Scheme = scheme.parse().unwrap();
        let quantizer =
            Quantizer::new(scheme).rule(rule.parse().unwrap()).like(maker.parse().unwrap());
        let mut made = Vec::new();
        for values in &inputs {
            let (quantized, _) = quantize_as(quantizer, values, source.parse().unwrap());
            made.extend(unpack(quantized.data(), scheme.element().bits(), COUNT).unwrap());
            made.extend(quantized.scales());
            made.extend(
                quantized.tensor_scale().iter().flat_map(|scale| scale.value().to_le_bytes()),
            );
        }
        assert_eq!(crc32(&made), expected, "{row:?}");
    }
}

/// ModelOpt's recipe is the standard one, except that it writes −0 as 0.
#[test]
fn like_modelopt_drops_the_sign_of_zero_but_not_of_what_rounds_to_it() {
    let quantizer = Quantizer::new(Scheme::NVFP4);
    let data = |it: Quantizer| {
        it.quantize_values(&[-0.0_f32, -0.1, 6.0, -3.0], [4]).unwrap().into_buffers()
    };
    assert_eq!(data(quantizer), (vec![0x88, 0xD7], vec![0x7E]));
    assert_eq!(data(quantizer.like(Maker::ModelOpt)), (vec![0x80, 0xD7], vec![0x7E]));
}

#[test]
fn the_search_for_integers_loses_less_than_llmcompressor() {
    let values = matrix(EXPONENTS[0]);
    for (scheme, share) in [(Scheme::INT4, 0.9), (Scheme::INT4_G32, 0.9), (Scheme::INT8, 0.95)] {
        let quantizer =
            Quantizer::new(scheme.with_scale_type(ScaleType::Float(FloatType::Bf16)).unwrap());
        let noise = |quantizer| quantize_as(quantizer, &values, FloatType::Bf16).1;
        let ratio =
            noise(quantizer.rule(ScaleRule::Search)) / noise(quantizer.like(Maker::Llmcompressor));
        assert!(ratio < share, "{scheme}: {ratio}");
    }
}

#[test]
fn random_gguf_blocks_decode_as_in_the_gguf_package_and_are_written_back() {
    for [name, id, size, expected] in recorded("read") {
        let known = GgufType::from_id(id.parse().unwrap()).unwrap();
        assert_eq!((known.scheme().name(), &*known.block_bytes().to_string()), (Some(name), size));
        let highest = if name == "nvfp4" { 254 } else { 255 };
        let bytes = 0..known.tensor_bytes(&DIMS).unwrap();
        let bytes: Vec<u8> =
            bytes.map(|at| ((scrambled(at, 6) >> 24) as u8).min(highest)).collect();
        let quantized = known.read(&bytes, DIMS).unwrap();
        let values = quantized.to_vec::<f32>().unwrap();
        let numbers: Vec<f32> =
            values.iter().map(|&it| if it.is_nan() { 1.0 } else { it }).collect();
        assert_eq!(crc32(Floats::from(&numbers).bytes()), expected, "{name}");
        let written = known.write(&quantized).unwrap();
        // Reading FP4 corrects its special codes, so only their meaning comes back.
        assert!(written == bytes || name.ends_with("fp4"), "{name}");
        assert!(known.read(&written, DIMS).unwrap() == quantized, "{name}");
    }
}

#[test]
fn gguf_schemes_lose_less_than_ggml_with_and_without_importances() {
    let values = matrix(EXPONENTS[0]);
    let importance: Vec<f32> =
        (0..DIMS[1]).map(|at| (1 << (scrambled(at, 5) % 6)) as f32).collect();
    for [name, plain, weighted] in recorded("ggml") {
        let search = Quantizer::new(name.parse().unwrap()).rule(ScaleRule::Search);
        let cases = [
            (Weighted::from(&values), &[1.0][..], plain),
            (Weighted::new(&values, &importance), &importance, weighted),
        ];
        for (input, weights, theirs) in cases {
            let decoded = search.quantize_values(input, DIMS).unwrap().to_vec::<f32>().unwrap();
            let errors = decoded.iter().zip(&values).zip(weights.iter().cycle());
            let ours: f64 =
                errors.map(|((a, b), weight)| f64::from((a - b).powi(2) * weight)).sum();
            assert!(ours < theirs.parse().unwrap(), "{name}: {ours} against {theirs}");
        }
    }
}

#[test]
fn what_gguf_cannot_hold_is_refused() {
    let quantize = |scheme, values: &[f32], axis| {
        Quantizer::new(scheme).axis(axis).quantize_values(values, [1, values.len()]).unwrap()
    };
    let write = |scheme, quantized| GgufType::of(scheme)?.write(&quantized);
    let results = [
        (write(Scheme::INT4, quantize(Scheme::INT4, &[1.0; 128], 1)), "one of GGUF's schemes q4_0"),
        (write(Scheme::Q4_0, quantize(Scheme::Q5_0, &[1.0; 32], 1)), "expected q4_0, found q5_0"),
        (write(Scheme::NVFP4, quantize(Scheme::NVFP4, &[1.0; 32], 1)), "a multiple of 64"),
        (write(Scheme::Q8_0, quantize(Scheme::Q8_0, &[1.0; 32], 0)), "the last axis"),
        (write(Scheme::MXFP4, quantize(Scheme::MXFP4, &[f32::NAN; 32], 1)), "found NaN"),
    ];
    for (result, expected) in results {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let error = GgufType::of(Scheme::Q4_K).unwrap().read(&[0; 143], [256]).unwrap_err();
    assert_eq!(error.to_string(), "expected 144 bytes of blocks for dims [256], found 143");
}
