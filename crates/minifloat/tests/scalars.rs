//! The scalar types, packed slices, names and refusals.

use std::num::FpCategory;

use tensorbits_minifloat::*;

#[test]
fn limits_are_the_published_ones() {
    fn limits<F: StaticFormat>(_: Minifloat<F>) -> [f32; 2] {
        [Minifloat::<F>::MAX.to_f32(), Minifloat::<F>::MIN_POSITIVE_SUBNORMAL.to_f32().log2()]
    }
    assert_eq!(limits(F6E2M3Fn::ONE), [7.5, -3.0]);
    assert_eq!(limits(F6E3M2Fn::ONE), [28.0, -4.0]);
    assert_eq!(limits(F4E2M1Fn::ONE), [6.0, -1.0]);
    assert_eq!(limits(F4E1M2::ONE), [1.75, -2.0]);
    assert_eq!(limits(F8E4M3Fn::ONE), [448.0, -9.0]);
    assert_eq!(limits(F8E5M2::ONE), [57344.0, -16.0]);
    assert_eq!(limits(F8E4M3Fnuz::ONE), [240.0, -10.0]);
    assert_eq!(limits(F8E5M2Fnuz::ONE), [57344.0, -17.0]);
    assert_eq!(limits(F8E4M3B11Fnuz::ONE), [30.0, -13.0]);
    assert_eq!(limits(F8E4M3::ONE), [240.0, -9.0]);
    assert_eq!(limits(F8E3M4::ONE), [15.5, -6.0]);
    assert_eq!(limits(F8E8M0Fnu::ONE), [2_f32.powi(127), -127.0]);
    assert_eq!(limits(HiFloat8::ONE), [32768.0, -22.0]);
    let codes = [HiFloat8::ONE, HiFloat8::MIN_POSITIVE, HiFloat8::NEG_INFINITY, HiFloat8::NAN];
    assert_eq!(codes.map(HiFloat8::to_bits), [0x08, 0x7E, 0xEF, 0x80]);
    assert_eq!((F8E4M3Fn::EPSILON.to_f32(), F8E5M2::INFINITY.to_bits()), (0.125, 0x7C));
}

#[test]
fn values_classify_and_order_as_floats() {
    use FpCategory::*;
    let kinds = [0x80, 0x03, 0x04, 0xFC, 0x7D].map(|code| F8E5M2::from_bits(code).classify());
    assert_eq!(kinds, [Zero, Subnormal, Normal, Infinite, Nan]);
    assert!(F8E5M2::ZERO == F8E5M2::NEG_ZERO && F8E5M2::NAN.partial_cmp(&F8E5M2::NAN).is_none());
    assert!(F8E5M2::NEG_ZERO.total_cmp(&F8E5M2::ZERO).is_lt());
    // HiFloat8's codes are not in order of value.
    assert!(HiFloat8::from_bits(0x7E) < HiFloat8::from_bits(0x08));
    assert_eq!(F8E5M2::NAN.max(F8E5M2::ONE).min(F8E5M2::NAN), F8E5M2::ONE);
    assert_eq!(F8E5M2::NEG_INFINITY.abs().copysign(F8E5M2::NEG_ONE), -F8E5M2::INFINITY);
    assert_eq!((-F8E4M3Fnuz::ZERO).to_bits(), 0);
}

#[test]
fn arithmetic_rounds_once_and_saturates() {
    let [half, three, four] = [0.5, 3.0, 4.0].map(F4E2M1Fn::from_f32);
    let results = [three + half, three - four, three * four, half / three, four % three];
    assert_eq!(results.map(f32::from), [4.0, -1.0, 6.0, 0.0, 1.0]);
    let mut sum = [half; 8].iter().sum::<F4E2M1Fn>();
    sum -= &three;
    assert_eq!(sum, F4E2M1Fn::ONE);
    assert_eq!((F8E4M3Fn::ZERO / F8E4M3Fn::ZERO).to_bits(), 0x7F);
    assert_eq!(F8E5M2::from_f32(1.75).cast::<formats::E2M1>().to_f16(), f16::from_f32(2.0));
}

#[test]
fn checked_conversions_report_what_would_be_lost() {
    assert_eq!(F4E2M1Fn::try_from_f32(6.9), Ok(F4E2M1Fn::MAX));
    let error = F4E2M1Fn::try_from_f32(7.0).unwrap_err();
    assert_eq!(error.to_string(), "float4_e2m1fn holds -6.0 to 6.0, found 7.0");
    assert!(F8E4M3Fn::try_from_f32(464.0).is_ok() && F8E4M3Fn::try_from_f32(-465.0).is_err());
    assert!(F8E4M3Fn::try_from_f32(f32::INFINITY).is_err());
    assert_eq!(F8E5M2::try_from_f32(f32::INFINITY), Ok(F8E5M2::INFINITY));
    assert!(F8E8M0Fnu::try_from_f32(0.0).is_err() && F8E8M0Fnu::try_from_f32(-1.0).is_err());
    assert!(matches!(F8E4M3Fn::try_from_exact(0.1), Err(MinifloatError::Inexact { .. })));
    assert_eq!(F8E4M3Fn::try_from_exact(0.125).map(F8E4M3Fn::to_bits), Ok(0x20));
}

#[test]
fn every_value_prints_and_parses_back() {
    fn check<F: StaticFormat>() {
        for value in (0..=255).map(Minifloat::<F>::from_bits).filter(|value| !value.is_nan()) {
            assert_eq!(
                value.to_string().parse::<Minifloat<F>>().unwrap().to_bits(),
                value.to_bits()
            );
        }
    }
    check::<formats::E5M2>();
    check::<formats::E8M0>();
    check::<formats::HIFLOAT8>();
    check::<formats::E3M2>();
    assert_eq!(format!("{0} {0:.2} {0:#04x}", F8E4M3Fn::from_f32(-1.5)), "-1.5 -1.50 0xbc");
    assert_eq!("x".parse::<F8E5M2>().unwrap_err().to_string(), "expected a number, found \"x\"");
}

#[test]
fn a_long_decimal_beside_a_tie_is_rounded_once() {
    let e2m1 = |text: &str| text.parse::<F4E2M1Fn>().unwrap().to_f32();
    let texts = [
        "2.5",
        "2.50000000000000000001",
        "-0.74999999999999999999",
        "+0025.0000000000000000000e-1",
    ];
    assert_eq!(texts.map(e2m1), [2.0, 3.0, -0.5, 2.0]);
    // This format has a tie at a power of ten.
    struct E3M1;
    impl StaticFormat for E3M1 {
        const FORMAT: FloatFormat = match FloatFormat::new("e3m1", 3, 1, 3, Specials::None) {
            Ok(format) => format,
            Err(_) => panic!("it is a valid format"),
        };
    }
    let e3m1 = |text: &str| text.parse::<Minifloat<E3M1>>().unwrap().to_f32();
    assert_eq!(
        ["9.99999999999999999999", "10", "10.00000000000000000001"].map(e3m1),
        [8.0, 8.0, 12.0]
    );
}

#[test]
fn bits_above_the_width_are_ignored_by_scalars_and_refused_in_bulk() {
    let stray: &[F4E2M1Fn] = bytemuck::cast_slice(&[0xF2_u8]);
    assert_eq!((stray[0].to_bits(), stray[0] + stray[0]), (2, F4E2M1Fn::from_f32(2.0)));
    let error = Decoder::new(FloatFormat::E2M3).decode::<f32>(&[0, 0x40], 2).unwrap_err();
    assert_eq!(error.to_string(), "expected a 6-bit code at index 1, found 0x40");
    assert_eq!(pack(&[0, 0x40], 6), Err(error));
}

#[test]
fn packed_slices_change_one_value_only() {
    let mut bytes = [0x08, 0x44, 0x61, 0x3F];
    let mut values = PackedSliceMut::<F6E2M3Fn>::new(&mut bytes, 5).unwrap();
    values.set(1, F6E2M3Fn::MIN);
    values.set(4, F6E2M3Fn::ZERO);
    assert_eq!(
        (format!("{values:?}").as_str(), values.get(5)),
        ("[1.0, -7.5, 3.0, 4.0, 0.0]", None)
    );
    assert_eq!(bytes, [0xC8, 0x4F, 0x61, 0x00]);
    assert!(PackedSlice::<F6E2M3Fn>::new(&bytes, usize::MAX).is_err());
}

#[test]
fn names_parse_in_any_case_and_wrong_ones_are_named() {
    assert_eq!("Float8-E4M3FN".parse(), Ok(FloatFormat::E4M3FN));
    assert_eq!("BF6".parse(), Ok(FloatFormat::E3M2));
    let short = ["e4m3", "E5M2FNUZ", "fp4", "int4"].map(|name| name.parse().ok());
    assert_eq!(
        short,
        [FloatFormat::E4M3FN, FloatFormat::E5M2FNUZ, FloatFormat::E2M1, FloatFormat::INT4]
            .map(Some)
    );
    assert_eq!(
        ("Toward-Zero".parse(), "BF16".parse()),
        (Ok(Rounding::TowardZero), Ok(FloatType::Bf16))
    );
    let message = "é".repeat(99).parse::<FloatFormat>().unwrap_err().to_string();
    assert!(message.contains("hifloat8") && message.ends_with("éé\"…"), "{message}");
}

#[test]
fn wrong_lengths_scales_and_declarations_are_refused() {
    let encoder = Encoder::new(FloatFormat::E2M1).packed();
    let error = encoder.encode_into(&[0.0_f32; 3], &mut [0; 3]).unwrap_err();
    assert_eq!(error.to_string(), "expected 2 bytes of codes, found 3");
    assert_eq!(encoder.scale(255).encode(&[0.0_f32]), Err(MinifloatError::NanScale));
    assert!(encoder.encode_with_bits_into(&[0.0_f32; 2], &[0], &mut [0]).is_err());
    assert!(Floats::from_bytes(FloatType::F32, &[0; 6]).is_err());
    assert!(unpack(&[0], 4, usize::MAX).is_err() && pack(&[], 9).is_err());
    for (exponent, mantissa, bias) in
        [(4, 4, 7), (0, 3, 0), (1, 3, 0), (4, 0, 7), (4, 3, 120), (u32::MAX, 1, 0)]
    {
        assert!(FloatFormat::new("mine", exponent, mantissa, bias, Specials::Ieee).is_err());
    }
}

#[test]
fn rocroller_wrappers_widen_half_precision() {
    assert_eq!(rocroller::float_to_fp6(f16::ONE), 0x08);
    assert_eq!(rocroller::float_to_bf6(bf16::NEG_ONE), 0x2C);
    assert_eq!((rocroller::fp6_to_float(0x1F), rocroller::bf6_to_float(0x1F)), (7.5, 28.0));
}

#[cfg(feature = "serde")]
#[test]
fn serde_stores_the_code() {
    assert_eq!(serde_json::to_string(&F8E4M3Fn::NEG_ZERO).unwrap(), "128");
    assert_eq!(serde_json::from_str::<F4E2M1Fn>("7").unwrap(), F4E2M1Fn::MAX);
    assert!(serde_json::from_str::<F4E2M1Fn>("16").is_err());
}

#[cfg(feature = "num-traits")]
#[test]
fn generic_numeric_code_works() {
    use num_traits::{AsPrimitive, Num, NumCast};

    fn mean<T: Num + NumCast + Copy>(values: &[T]) -> Option<T> {
        Some(values.iter().fold(T::zero(), |sum, &value| sum + value) / T::from(values.len())?)
    }
    assert_eq!(mean(&[1_i32.as_(), F6E2M3Fn::from_f32(2.0)]).map(F6E2M3Fn::to_f32), Some(1.5));
    assert_eq!(mean(&[F6E2M3Fn::ZERO; 9]), None);
}
