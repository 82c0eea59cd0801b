//! The vector kernels against the scalar function, at every level, length and alignment.

use std::sync::Mutex;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensorbits_minifloat::*;

/// The level is selected for the whole process, so tests take turns.
fn at_each_level(mut check: impl FnMut(SimdLevel)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    for level in SimdLevel::available() {
        level.select();
        check(level);
    }
}

fn formats() -> impl Strategy<Value = FloatFormat> {
    let specials =
        [Specials::None, Specials::Ieee, Specials::NanAtTop, Specials::NanForNegativeZero];
    let declared = (1..8_u32, 0..7_u32, -40..70, prop::sample::select(specials.to_vec()))
        .prop_filter_map("not a format", |(exponent, mantissa, bias, specials)| {
            FloatFormat::new("declared", exponent, mantissa % (8 - exponent), bias, specials).ok()
        });
    let built_in = [FloatFormat::ALL, &[FloatFormat::MXINT8], &FloatFormat::INTEGERS].concat();
    prop_oneof![2 => prop::sample::select(built_in), 1 => declared]
}

/// A value of the format, a tie, their close neighbours, or any bits at all.
fn value_near(format: FloatFormat, scale: u8, [kind, bits]: [u64; 2]) -> f64 {
    let at = |code: u64| f64::from(format.decode(code as u8)) * 2_f64.powi(i32::from(scale) - 127);
    let edge = if kind & 8 == 0 { at(bits) } else { (at(bits) + at(bits ^ (bits >> 8 & 1))) / 2.0 };
    match kind % 8 {
        0 => edge,
        1 => edge.next_up(),
        2 => edge.next_down(),
        3 => (edge as f32).next_up().into(),
        4 => (edge as f32).next_down().into(),
        5 => edge * (bits >> 40) as f64 / f64::from(1 << 23),
        6 => f32::from_bits(bits as u32).into(),
        _ => [f64::from_bits(bits), f64::INFINITY, -f64::INFINITY, -0.0][(kind >> 4) as usize % 4],
    }
}

/// `values` as `float_type`, after `offset` bytes of something else.
fn stored(values: &[f64], float_type: FloatType, offset: usize) -> Vec<u8> {
    let mut bytes = vec![0xAA; offset + values.len() * float_type.size()];
    convert(values, FloatsMut::from_bytes(float_type, &mut bytes[offset..]).unwrap()).unwrap();
    bytes
}

fn packed_bit_by_bit(codes: &[u8], bits: u32) -> Vec<u8> {
    let stream: Vec<u8> =
        codes.iter().flat_map(|code| (0..bits).map(move |bit| code >> bit & 1)).collect();
    stream.chunks(8).map(|byte| byte.iter().rev().fold(0, |byte, bit| byte << 1 | bit)).collect()
}

/// Short ones for the tails, and long ones that cross a tile.
fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![8 => 0..200_usize, 1 => 1000..2200_usize]
}

fn float_types() -> impl Strategy<Value = FloatType> {
    prop::sample::select(FloatType::ALL.to_vec())
}

fn same(left: f64, right: f64) -> bool {
    left.to_bits() == right.to_bits() || (left.is_nan() && right.is_nan())
}

#[test]
fn streaming_changes_no_byte() {
    const COUNT: usize = 20_011;
    let sources = FloatFormat::ALL.iter().flat_map(|&format| {
        let codes = (0..COUNT).map(move |at| (at * 37 % (1 << format.bits())) as u8);
        let (decoder, codes) = (Decoder::new(format), Vec::from_iter(codes));
        [(decoder.packed().scale(120), packed_bit_by_bit(&codes, format.bits())), (decoder, codes)]
    });
    for ((decoder, codes), target) in
        sources.flat_map(|source| FloatType::ALL.map(|of| (source.clone(), of)))
    {
        at_each_level(|level| {
            let decode = |streamed, skew| {
                let mut out = vec![0xAA; COUNT * target.size() + 128];
                let start = out.as_ptr().align_offset(64) + skew;
                let values =
                    FloatsMut::from_bytes(target, &mut out[start..][..COUNT * target.size()]);
                decoder.decode_into(&codes, values.unwrap().streamed(streamed)).unwrap();
                out[start..][..COUNT * target.size() + 16].to_vec()
            };
            let expected = decode(false, 0);
            for skew in [0, 4, 48] {
                assert!(decode(true, skew) == expected, "{level}, {decoder:?}, {target}, {skew}");
            }
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn encoding_matches_the_scalar_function(
        (format, source, offset) in (formats(), float_types(), 0..9_usize),
        (mode, saturate, packed) in (0..6_usize, any::<bool>(), any::<bool>()),
        scale in prop_oneof![Just(127), Just(0), Just(254), 0..255_u8],
        (seed, first) in (any::<u64>(), prop_oneof![Just(0), Just((1_u64 << 32) - 50), Just(u64::MAX - 50)]),
        draws in lengths().prop_flat_map(|len| prop::collection::vec(any::<[u64; 2]>(), len)),
    ) {
        let rounding = if mode == 5 { Rounding::Stochastic { seed } } else { Rounding::ALL[mode] };
        let overflow = if saturate { Overflow::Saturate } else { Overflow::NonFinite };
        let encoder = Encoder::new(format).rounding(rounding).overflow(overflow).scale(scale).skip(first);
        let wide = draws.iter().map(|&draw| value_near(format, scale, draw));
        let wide: Vec<_> = wide.filter(|value| format.has_nan() || !value.is_nan()).collect();
        let bytes = stored(&wide, source, offset);
        let values = Floats::from_bytes(source, &bytes[offset..]).unwrap();
        let one = |at: usize| encoder.skip(at as u64).encode_one(values.value(at)).unwrap();
        let codes: Vec<_> = (0..values.len()).map(one).collect();
        let (encoder, expected) = match packed {
            true => (encoder.packed(), packed_bit_by_bit(&codes, format.bits())),
            false => (encoder, codes),
        };
        at_each_level(|level| {
            let found = encoder.encode(values).unwrap();
            let wrong = found.iter().zip(&expected).position(|(found, expected)| found != expected);
            assert!(found == expected, "{level}, {encoder:?}, {source}: {:?}", wrong.map(|at| (values.value(at), found[at], expected[at])));
        });
    }

    #[test]
    fn decoding_matches_the_scalar_function(
        (format, target, offset, packed) in (formats(), float_types(), 0..9_usize, any::<bool>()),
        scale in prop_oneof![Just(127), Just(0), Just(254), Just(255), any::<u8>()],
        codes in lengths().prop_flat_map(|len| prop::collection::vec(any::<u8>(), len)),
    ) {
        let codes: Vec<_> = codes.iter().map(|code| code >> (8 - format.bits())).collect();
        let factor = if scale == 255 { f64::NAN } else { 2_f64.powi(i32::from(scale) - 127) };
        let decoder = Decoder::new(format).scale(scale);
        let (decoder, bytes) =
            if packed { (decoder.packed(), packed_bit_by_bit(&codes, format.bits())) } else { (decoder, codes.clone()) };
        at_each_level(|level| {
            let mut out = vec![0; offset + codes.len() * target.size()];
            decoder.decode_into(&bytes, FloatsMut::from_bytes(target, &mut out[offset..]).unwrap()).unwrap();
            let found = Floats::from_bytes(target, &out[offset..]).unwrap();
            for (at, &code) in codes.iter().enumerate() {
                // At most 8 significant bits, which `half` rounds correctly.
                let exact = f64::from(format.decode(code)) * factor;
                let expected = match target {
                    FloatType::F64 => exact,
                    FloatType::F32 => (exact as f32).into(),
                    FloatType::F16 => f16::from_f64(exact).into(),
                    FloatType::Bf16 => bf16::from_f64(exact).into(),
                };
                assert!(same(found.value(at), expected), "{level}, {decoder:?}, {target}: {code:#x}");
            }
        });
    }

    #[test]
    fn transcoding_rounds_once(
        (from, to, mode, scale) in (formats(), formats(), 0..6_usize, prop_oneof![Just(127), 0..255_u8]),
        codes in lengths().prop_flat_map(|len| prop::collection::vec(any::<u8>(), len)),
    ) {
        let codes = codes.iter().map(|code| code >> (8 - from.bits()));
        let codes: Vec<_> = codes.filter(|&code| !from.decode(code).is_nan()).collect();
        let encoder = Encoder::new(to).rounding(Rounding::ALL[mode]).packed();
        let value = |code| f64::from(from.decode(code)) * 2_f64.powi(i32::from(scale) - 127);
        let one = |(&code, at)| encoder.skip(at).encode_one(value(code)).unwrap();
        let expected = packed_bit_by_bit(&codes.iter().zip(0..).map(one).collect::<Vec<_>>(), to.bits());
        let (decoder, mut found) = (Decoder::new(from).packed().scale(scale), vec![0; expected.len()]);
        encoder.transcode_into(&decoder, &packed_bit_by_bit(&codes, from.bits()), codes.len(), &mut found).unwrap();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn packing_is_a_little_endian_bit_stream(bits in 1..9_u32, codes in prop::collection::vec(any::<u8>(), 0..300)) {
        let codes: Vec<_> = codes.iter().map(|code| code >> (8 - bits)).collect();
        let expected = packed_bit_by_bit(&codes, bits);
        at_each_level(|level| {
            assert_eq!(pack(&codes, bits).unwrap(), expected, "{level}");
            assert_eq!(unpack(&expected, bits, codes.len()).unwrap(), codes, "{level}");
        });
    }

    #[test]
    fn scans_find_the_largest_and_the_first_non_finite(
        (float_type, offset) in (float_types(), 0..9_usize),
        draws in lengths().prop_flat_map(|len| prop::collection::vec(any::<[u64; 2]>(), len)),
        finite in 0..2200_usize,
    ) {
        let wide = draws.iter().map(|&draw| value_near(FloatFormat::E4M3FN, 127, draw));
        let tame = |(at, value): (usize, f64)| if at < finite && !(-9.0..9.0).contains(&value) { 7.0 } else { value };
        let bytes = stored(&wide.enumerate().map(tame).collect::<Vec<_>>(), float_type, offset);
        let values = Floats::from_bytes(float_type, &bytes[offset..]).unwrap();
        let sizes = || (0..values.len()).map(|at| values.value(at).abs());
        at_each_level(|level| {
            assert!(same(largest_magnitude(values), sizes().max_by(f64::total_cmp).unwrap_or(0.0)), "{level}");
            assert_eq!(first_non_finite(values), sizes().position(|size| !size.is_finite()), "{level}");
        });
    }
}

#[test]
fn wide_types_convert_as_half_does() {
    // Every 16-bit pattern as the top of an f32, with low bits around both types' ties.
    let lows = [0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001];
    let singles: Vec<f32> =
        (0..1 << 16).flat_map(|top| lows.map(|low| f32::from_bits(top << 16 | low))).collect();
    let halves: Vec<_> = (0..=u16::MAX).map(f16::from_bits).collect();
    at_each_level(|level| {
        let (mut narrow, mut brain) =
            (vec![f16::ZERO; singles.len()], vec![bf16::ZERO; singles.len()]);
        convert(&singles, &mut narrow).and(convert(&singles, &mut brain)).unwrap();
        for (at, &single) in singles.iter().enumerate() {
            assert_eq!(
                narrow[at].to_bits(),
                f16::from_f32_const(single).to_bits(),
                "{level} {single:e}"
            );
            assert_eq!(
                brain[at].to_bits(),
                bf16::from_f32_const(single).to_bits(),
                "{level} {single:e}"
            );
        }
        let mut wide = vec![0.0_f32; halves.len()];
        convert(&halves, &mut wide).unwrap();
        assert!(
            wide.iter()
                .zip(&halves)
                .all(|(wide, half)| wide.to_bits() == half.to_f32_const().to_bits()),
            "{level}"
        );
    });
}

#[test]
fn f64_narrows_to_16_bits_in_one_rounding() {
    let (mut half, mut brain) = ([f16::ZERO], [bf16::ZERO]);
    convert(&[(1.0 + 1.0 / 2048.0_f64).next_up()], &mut half).unwrap();
    convert(&[(1.0 + 1.0 / 256.0_f64).next_up()], &mut brain).unwrap();
    assert_eq!((half[0].to_bits(), brain[0].to_bits()), (0x3C01, 0x3F81));
}

#[test]
fn scalar_types_round_each_side_of_an_f64_tie_as_the_scalar_function_does() {
    fn check<F: StaticFormat>() {
        for draw in (0..16).flat_map(|kind| (0..512).map(move |bits| [kind, bits])) {
            let value = value_near(F::FORMAT, 127, draw);
            if let Ok(expected) = Encoder::new(F::FORMAT).encode_one(value) {
                assert_eq!(
                    Minifloat::<F>::from_f64(value).to_bits(),
                    expected,
                    "{} {value:e}",
                    F::FORMAT
                );
            }
        }
    }
    check::<formats::E4M3FN>();
    check::<formats::E5M2FNUZ>();
    check::<formats::E3M4>();
    check::<formats::E2M1>();
}
