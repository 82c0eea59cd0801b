//! Faults that other implementations have had, each on its smallest input, singly and in bulk.

use tensorbits_minifloat::*;

const E4M3: Encoder = Encoder::new(FloatFormat::E4M3FN);
const E5M2: Encoder = Encoder::new(FloatFormat::E5M2);
const FNUZ: Encoder = Encoder::new(FloatFormat::E4M3FNUZ);
const E2M1: Encoder = Encoder::new(FloatFormat::E2M1);
const E8M0: Encoder = Encoder::new(FloatFormat::E8M0);

fn codes<T: Float>(encoder: Encoder, values: &[T]) -> Vec<u8> {
    let singly: Vec<_> =
        values.iter().map(|&value| encoder.encode_one(value.into()).unwrap()).collect();
    assert_eq!(encoder.encode(values).unwrap(), singly);
    singly
}

fn rounded(encoder: Encoder, values: &[f32]) -> Vec<f32> {
    Decoder::new(encoder.format()).decode(&codes(encoder, values), values.len()).unwrap()
}

#[test]
fn f64_is_not_rounded_through_f32() {
    assert_eq!(codes(E4M3, &[-431.99999999999994_f64]), [0xFD]);
}

#[test]
fn f32_is_not_rounded_through_f16() {
    assert_eq!(codes(E4M3, &[1.062_500_1_f32]), [0x39]);
}

#[test]
fn ties_go_to_even() {
    let ties = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0];
    assert_eq!(rounded(E2M1, &ties), [0.0, 1.0, 1.0, 2.0, 2.0, 4.0, 4.0]);
}

#[test]
fn rounding_carries_into_the_exponent() {
    assert_eq!(codes(E4M3, &[126.24_f32]), [0x70]);
}

#[test]
fn subnormals_round() {
    assert_eq!(FloatFormat::E4M3FN.decode(1), 1.0 / 512.0);
    assert_eq!(codes(E4M3, &[1.0 / 1024.0_f32, 1.5 / 512.0]), [0, 2]);
    assert_eq!(rounded(E2M1, &[0.250_000_06]), [0.5]);
}

#[test]
fn zero_keeps_its_sign_unless_that_is_nan() {
    assert_eq!([codes(E4M3, &[-1e-7_f32]), codes(FNUZ, &[-1e-7_f32])], [[0x80], [0]]);
}

#[test]
fn every_nan_stays_nan() {
    assert!(
        [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF]
            .map(F8E5M2::from_bits)
            .iter()
            .all(|code| code.is_nan())
    );
    assert!(rounded(E5M2, &[f32::from_bits(0x7F80_0001)])[0].is_nan());
}

#[test]
fn nan_keeps_its_sign() {
    assert_eq!([codes(E4M3, &[-f32::NAN]), codes(FNUZ, &[-f32::NAN])], [[0xFF], [0x80]]);
}

#[test]
fn nan_into_fp4_is_an_error_with_its_position() {
    let mut values = vec![1.0_f32; 5000];
    values[4321..].fill(f32::NAN);
    let error = E2M1.encode(&values).unwrap_err();
    assert_eq!(
        error.to_string(),
        "float4_e2m1fn has no NaN: expected a number at index 4321, found NaN"
    );
    assert!(F6E2M3Fn::try_from_f32(f32::NAN).is_err());
    assert_eq!(F6E2M3Fn::from_f32(-f32::NAN).to_f32(), -7.5);
}

#[test]
fn overflow_saturates_or_not() {
    assert_eq!(codes(E4M3, &[464.0_f32, 465.0]), [0x7E, 0x7E]);
    assert_eq!(codes(E4M3.overflow(Overflow::NonFinite), &[464.0_f32, 465.0]), [0x7E, 0x7F]);
    assert_eq!(rounded(E5M2, &[61440.0]), [57344.0]);
    assert_eq!(rounded(E5M2.overflow(Overflow::NonFinite), &[61440.0]), [f32::INFINITY]);
}

#[test]
fn infinity_saturates() {
    assert_eq!(codes(FNUZ, &[f32::INFINITY]), [0x7F]);
}

#[test]
fn stochastic_odds_are_exact() {
    // Evenly spread random bits make the share that rounds up exact.
    let random: Vec<u32> = (0..256).map(|step| step << 24).collect();
    for (value, up, count) in [(2.25_f32, 5, 64), (0.125, 1, 64), (2.125, 5, 32)] {
        let mut codes = [0; 256];
        E2M1.encode_with_bits_into(&[value; 256], &random, &mut codes).unwrap();
        assert_eq!(codes.iter().filter(|&&code| code == up).count(), count);
        let singly =
            random.iter().map(|&bits| F4E2M1Fn::from_f64_stochastic(value.into(), bits).to_bits());
        assert!(singly.eq(codes));
    }
}

#[test]
fn ocp_becomes_fnuz_by_doubling_the_scale() {
    let mut fnuz = [0; 4];
    FNUZ.scale(128)
        .transcode_into(&Decoder::new(FloatFormat::E4M3FN), &[0x7E, 0x80, 0x7F, 0xFF], 4, &mut fnuz)
        .unwrap();
    assert_eq!(fnuz, [0x7E, 0x00, 0x80, 0x80]);
    let mut back = [0];
    E4M3.transcode_into(&Decoder::new(FloatFormat::E4M3FNUZ).scale(128), &[0x7F], 1, &mut back)
        .unwrap();
    assert_eq!(back, [0x7E]);
}

#[test]
fn e8m0_edge_codes() {
    let values: Vec<f64> = Decoder::new(FloatFormat::E8M0).decode(&[0x00, 0xFE, 0xFF], 3).unwrap();
    assert_eq!(values[..2], [2_f64.powi(-127), 2_f64.powi(127)]);
    assert!(values[2].is_nan());
}

#[test]
fn e8m0_rounds_in_each_direction() {
    assert_eq!(rounded(E8M0.rounding(Rounding::Up), &[1.125, 1.25, 5.0]), [2.0, 2.0, 8.0]);
    assert_eq!(rounded(E8M0.rounding(Rounding::TowardZero), &[1.125, 1.25, 5.0]), [1.0, 1.0, 4.0]);
}

#[test]
fn e8m0_zero_and_ties() {
    assert_eq!(codes(E8M0, &[0.0_f32, 3.0, -1.0]), [0x00, 129, 0xFF]);
    assert_eq!(codes(E8M0.overflow(Overflow::NonFinite), &[0.0_f32]), [0xFF]);
    assert_eq!(rounded(E8M0.rounding(Rounding::NearestEven), &[3.0]), [2.0]);
}

#[test]
fn extreme_scales_decode() {
    let decoder = Decoder::new(FloatFormat::E2M1);
    assert_eq!(decoder.scale(0).decode::<bf16>(&[1], 1).unwrap()[0].to_bits(), 0x0020);
    assert_eq!(decoder.scale(254).decode::<f32>(&[7], 1).unwrap(), [f32::INFINITY]);
}

#[test]
fn the_first_code_takes_the_low_nibble_and_an_odd_one_is_kept() {
    assert_eq!(E2M1.packed().encode(&[1.0_f32, 2.0]).unwrap(), [0x42]);
    assert_eq!(E2M1.packed().encode(&[1.0_f32, 2.0, 3.0]).unwrap(), [0x42, 0x05]);
}

#[test]
fn fp6_packs_as_onnx_and_rocroller_do() {
    let encoder = Encoder::new(FloatFormat::E2M3).packed();
    assert_eq!(encoder.encode(&[1.0_f32, 2.0, 3.0, 4.0]).unwrap(), [0x08, 0x44, 0x61]);
    assert_eq!(pack(&[1, 2, 3, 63, 5], 6).unwrap(), [0x81, 0x30, 0xFC, 0x05]);
    let words = [0x8510_3081_u32, 0xB289_2071, 0x40F3_8D30].map(u32::to_le_bytes);
    assert_eq!(pack(&Vec::from_iter(1..=16), 6).unwrap(), words.as_flattened());
}

#[test]
fn integers_are_twos_complement_and_saturate_at_either_end() {
    let values = [-100.0_f32, -7.5, -1.0, -0.4, 2.5, 7.5];
    assert_eq!(Encoder::new(FloatFormat::INT4).encode(&values).unwrap(), [8, 8, 15, 0, 2, 7]);
    assert_eq!(Encoder::new(FloatFormat::INT2).encode(&values).unwrap(), [2, 2, 3, 0, 1, 1]);
    for format in FloatFormat::INTEGERS {
        let half = 1 << (format.bits() - 1);
        let codes = Vec::from_iter((-half..half).map(|value: i32| (value & (2 * half - 1)) as u8));
        let decoded = Decoder::new(format).decode::<f32>(&codes, codes.len()).unwrap();
        assert!(decoded.into_iter().eq((-half..half).map(|value| value as f32)), "{format}");
    }
}
