//! Bulk casts and block quantising from f32 and back, on one thread, in and out of cache.
//!
//! The races are named as in `benches/python`, where the peers run.

use std::hint::black_box;

use bytemuck::{cast_slice, cast_slice_mut};
use criterion::{Criterion, criterion_group, criterion_main};
use tensorbits::minifloat::{Decoder, Encoder, FloatFormat, Rounding, largest_magnitude};
use tensorbits::quant::{Quantizer, ScaleRule, Scheme, matmul_transposed};
use tensorbits_benches::{IN_CACHE, MOVE_BYTES, OUT_OF_CACHE, normal_values, race};

const SIZES: [(&str, usize); 2] = [("64 Ki", IN_CACHE), ("32 Mi", OUT_OF_CACHE)];
/// Each scheme with an SQNR in decibels that it must reach on N(0, 1).
const SCHEMES: [(&str, f64); 16] = [
    ("mxfp8", 29.5),
    ("mxfp6", 29.5),
    ("mxfp4", 17.5),
    ("nvfp4", 19.5),
    ("mxint8", 40.0),
    ("fp8_tensor", 30.5),
    ("fp8_channel", 30.5),
    ("fp8_block", 30.5),
    ("int4", 17.5),
    ("int4_g32", 19.0),
    ("int8", 39.0),
    ("q8_0", 44.0),
    ("q4_0", 20.0),
    ("q4_k", 22.0),
    ("q6_k", 34.0),
    ("iq4_nl", 21.5),
];

/// `count` items that start on a cache line, as a tensor library's do.
fn aligned<T: Copy + Default>(storage: &mut Vec<T>, count: usize) -> &mut [T] {
    storage.resize(count + 64, T::default());
    let start = storage.as_ptr().align_offset(64);
    &mut storage[start..start + count]
}

/// Reads the values and writes the bytes, each with the fastest loop at hand.
fn read_then_write(values: &[f32], bytes: &mut [u8]) {
    black_box(largest_magnitude(values));
    black_box(bytes).fill(1);
}

fn casts(criterion: &mut Criterion) {
    for (size, count) in SIZES {
        let mut storage: (Vec<f32>, Vec<u8>, Vec<f32>) = Default::default();
        let (values, codes) = (aligned(&mut storage.0, count), aligned(&mut storage.1, count));
        let decoded = aligned(&mut storage.2, count);
        values.copy_from_slice(&normal_values(count));
        for &format in FloatFormat::ALL {
            let (encoder, decoder) = (Encoder::new(format), Decoder::new(format));
            let mut group = race(criterion, &format!("encode {format}, {size}, out="), count);
            if format == FloatFormat::E4M3FN {
                let alone = tensorbits_minifloat::Encoder::new(format);
                group.bench_function("tensorbits, single crate", |b| {
                    b.iter(|| alone.encode_into(&*values, codes))
                });
                let stochastic = encoder.rounding(Rounding::Stochastic { seed: 1 });
                group.bench_function("tensorbits, stochastic", |b| {
                    b.iter(|| stochastic.encode_into(&*values, codes))
                });
                group.bench_function(MOVE_BYTES, |b| b.iter(|| read_then_write(values, codes)));
            }
            encoder.encode_into(&*values, codes).unwrap();
            decoder.decode_into(codes, &mut *decoded).unwrap();
            for at in (0..count).step_by(997) {
                assert_eq!(Ok(codes[at]), encoder.encode_one(values[at].into()));
                assert_eq!(decoded[at].to_bits(), format.decode(codes[at]).to_bits());
            }
            group.bench_function("tensorbits", |b| b.iter(|| encoder.encode_into(&*values, codes)));
            group.finish();
            let mut group = race(criterion, &format!("decode {format}, {size}, out="), count);
            group.bench_function("tensorbits", |b| {
                b.iter(|| decoder.decode_into(codes, &mut *decoded))
            });
            if format == FloatFormat::E4M3FN {
                group.bench_function(MOVE_BYTES, |b| {
                    b.iter(|| read_then_write(cast_slice(codes), cast_slice_mut(decoded)))
                });
            }
        }
    }
}

fn blocks(criterion: &mut Criterion) {
    for (size, count) in SIZES {
        let mut storage: (Vec<f32>, Vec<f32>) = Default::default();
        let (values, decoded) = (aligned(&mut storage.0, count), aligned(&mut storage.1, count));
        values.copy_from_slice(&normal_values(count));
        let columns = 1 << (count.ilog2() / 2);
        let dims = [count / columns, columns];
        for (name, least_sqnr) in SCHEMES {
            let scheme: Scheme = name.parse().unwrap();
            let standard = Quantizer::new(scheme).single_threaded();
            let quantized = standard.quantize_values(&*values, dims).unwrap();
            quantized.dequantize_into(&mut *decoded).unwrap();
            let noise: f64 =
                values.iter().zip(&*decoded).map(|(a, b)| f64::from(a - b).powi(2)).sum();
            assert!(10.0 * (count as f64 / noise).log10() > least_sqnr, "{name} is wrong");

            let mut parts = quantized.clone().into_parts();
            let mut group = race(criterion, &format!("quantize {name}, {size}, out="), count);
            group.bench_function(MOVE_BYTES, |b| {
                b.iter(|| read_then_write(values, &mut parts.codes))
            });
            let search = (scheme.supports(ScaleRule::Search)
                && scheme.standard_rule() != ScaleRule::Search)
                .then(|| ("tensorbits search", standard.rule(ScaleRule::Search)));
            for (entrant, quantizer) in [("tensorbits", standard)].into_iter().chain(search) {
                group.bench_function(entrant, |b| {
                    b.iter(|| {
                        quantizer.quantize_parts_into(&*values, dims, parts.slices_mut()).unwrap()
                    })
                });
            }
            group.finish();
            race(criterion, &format!("dequantize {name}, {size}, out="), count)
                .bench_function("tensorbits", |b| {
                    b.iter(|| quantized.dequantize_into(&mut *decoded).unwrap())
                });
        }
    }
}

/// Beside ndarray's f64 product, which may fuse and reorder, of the dequantised operands.
fn product(criterion: &mut Criterion) {
    const SIDE: usize = 256;
    let operand =
        Quantizer::new(Scheme::MXFP4).quantize_values(&normal_values(IN_CACHE), [SIDE; 2]).unwrap();
    let wide =
        || ndarray::Array2::from_shape_vec([SIDE; 2], operand.to_vec::<f64>().unwrap()).unwrap();
    let (ours, theirs) =
        (|| matmul_transposed(&operand, &operand).unwrap(), || wide().dot(&wide().t()));
    // Sums of these few bits are exact in any order.
    assert!(theirs().iter().eq(&ours()));
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let mut group = race(criterion, "reference product, 256 by 256 by 256", SIDE.pow(3));
    group.bench_function("tensorbits", |b| b.iter(|| one_thread.install(ours)));
    group.bench_function("ndarray", |b| b.iter(theirs));
}

criterion_group!(benches, casts, blocks, product);
criterion_main!(benches);
