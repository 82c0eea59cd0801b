//! Faults of block scaling that other implementations have had, each on its smallest input.

use tensorbits_minifloat::bf16;
use tensorbits_quant::*;

/// The scale bytes and the decoded values.
fn round_trip(quantizer: Quantizer, values: &[f32]) -> (Vec<u8>, Vec<f32>) {
    let quantized = quantizer.quantize_values(values, [values.len()]).unwrap();
    (quantized.scales().to_vec(), quantized.to_vec().unwrap())
}

fn nvfp4_under_one() -> Quantizer {
    Quantizer::new(Scheme::NVFP4).tensor_scale(TensorScale::Multiplier(1.0))
}

#[test]
fn the_rule_decides_the_scale_and_a_clipped_value_saturates() {
    let mxfp8 = Quantizer::new(Scheme::MXFP8_E4M3);
    assert_eq!(round_trip(mxfp8, &[957.0]), (vec![128], vec![896.0]));
    assert_eq!(round_trip(mxfp8.rule(ScaleRule::Ceil), &[957.0]), (vec![129], vec![960.0]));
}

#[test]
fn the_exponent_is_read_from_the_bits() {
    assert_eq!(round_trip(Quantizer::new(Scheme::MXFP8_E5M2), &[127.99999]).0, [118]);
}

#[test]
fn a_tiny_block_is_exact() {
    let tiny = 2_f64.powi(-130) as f32;
    let quantized = Quantizer::new(Scheme::MXFP8_E4M3).quantize_values(&[tiny], [1]).unwrap();
    assert_eq!((quantized.scales(), quantized.data()), (&[0][..], &[0x20][..]));
    assert_eq!(quantized.to_vec::<f32>().unwrap(), [tiny]);
}

#[test]
fn extreme_scales_decode() {
    let wrapped = Quantized::from_parts(Scheme::MXFP4, [2, 1], &[1, 7], &[0, 254], None).unwrap();
    assert_eq!(wrapped.to_vec::<bf16>().unwrap()[0].to_bits(), 0x0020);
    assert_eq!(wrapped.to_vec::<f32>().unwrap()[1], f32::INFINITY);
    assert_eq!(wrapped.to_vec::<f64>().unwrap()[1], 6.0 * 2_f64.powi(127));
}

#[test]
fn zeros_get_finite_scales() {
    for rule in [ScaleRule::Max, ScaleRule::Search] {
        let zeros =
            Quantizer::new(Scheme::NVFP4).rule(rule).quantize_values(&[0.0_f32; 16], [16]).unwrap();
        assert_eq!(
            (zeros.scales(), zeros.tensor_scale()),
            (&[0x38][..], Some(TensorScale::Multiplier(1.0)))
        );
        assert_eq!(zeros.to_vec::<f32>().unwrap(), [0.0; 16]);
    }
    assert_eq!(round_trip(Quantizer::new(Scheme::MXFP4), &[0.0]).0, [0]);
    assert_eq!(round_trip(Quantizer::new(Scheme::FP8_CHANNEL), &[0.0]).0, 1_f32.to_le_bytes());
}

#[test]
fn a_non_finite_block_is_nan_or_an_error() {
    for (scheme, bad) in
        Scheme::ALL.into_iter().flat_map(|scheme| [(scheme, f32::NAN), (scheme, f32::NEG_INFINITY)])
    {
        let mut values = [1.0; 64];
        values[40] = bad;
        for (rule, dims, axis) in
            scheme.rules().flat_map(|rule| [(rule, [1, 64], 1), (rule, [64, 1], 0)])
        {
            let axis = if scheme == Scheme::FP8_BLOCK { 1 } else { axis };
            let quantizer = Quantizer::new(scheme).rule(rule).axis(axis);
            let measured = quantizer.quantize_values_measured(&values, dims);
            assert!(matches!(measured, Err(QuantError::NonFinite { index: 40, .. })), "{scheme}");
            match quantizer.quantize_values(&values, dims) {
                Ok(mx) => {
                    assert_eq!((scheme.scale_type(), mx.scales()[1]), (ScaleType::E8M0, 255));
                    assert!(mx.data()[mx.data().len() / 2..].iter().all(|&byte| byte == 0));
                    let decoded = mx.to_vec::<f32>().unwrap();
                    assert!(
                        decoded[..32] == [1.0; 32]
                            && decoded[32..].iter().all(|value| value.is_nan())
                    );
                }
                Err(error) => {
                    assert_ne!(scheme.scale_type(), ScaleType::E8M0);
                    assert_eq!(
                        error.to_string(),
                        format!("expected a finite value at index 40, found {bad}")
                    );
                }
            }
        }
    }
}

#[test]
fn nvfp4_divides_by_the_stored_scale() {
    assert_eq!(round_trip(nvfp4_under_one(), &[6.3, 2.6]), (vec![0x38], vec![6.0, 3.0]));
}

#[test]
fn an_nvfp4_scale_does_not_underflow() {
    assert_eq!(round_trip(nvfp4_under_one(), &[0.003]), (vec![1], vec![0.002_929_687_5]));
}

#[test]
fn search_tries_larger_scales() {
    assert_eq!(round_trip(nvfp4_under_one(), &[6.0, 4.5, 0.0]).1, [6.0, 4.0, 0.0]);
    let searched = round_trip(nvfp4_under_one().rule(ScaleRule::Search), &[6.0, 4.5, 0.0]);
    assert_eq!(searched, (vec![0x3C], vec![6.0, 4.5, 0.0]));
}

#[test]
fn search_never_rounds_a_value_up_to_infinity() {
    let decoded = round_trip(Quantizer::new(Scheme::MXFP4).rule(ScaleRule::Search), &[f32::MAX]).1;
    assert_eq!(decoded, [6.0 * 2_f32.powi(125)]);
}

#[test]
fn a_ragged_last_block_has_its_own_scale() {
    let (mut values, mut expected) = ([1.0; 33], vec![1.0; 33]);
    (values[32], expected[32]) = (100.0, 96.0);
    assert_eq!(round_trip(Quantizer::new(Scheme::MXFP4), &values), (vec![125, 131], expected));
}

#[test]
fn the_tile_size_is_not_guessed_from_the_shapes() {
    let scales: Vec<u8> = (1..=8_u8).flat_map(|scale| f32::from(scale).to_le_bytes()).collect();
    let wrapped =
        Quantized::from_parts(Scheme::FP8_BLOCK, [1000, 1], &[0x38; 1000], scales, None).unwrap();
    assert_eq!(wrapped.to_vec::<f32>().unwrap()[125..129], [1.0, 1.0, 1.0, 2.0]);
}

#[test]
fn the_scale_is_not_narrowed_before_multiplying() {
    let wrapped = Quantized::from_parts(
        Scheme::FP8_TENSOR,
        [1],
        &[0x44],
        1.0039_f32.to_le_bytes().to_vec(),
        None,
    );
    assert_eq!(wrapped.unwrap().to_vec::<bf16>().unwrap()[0].to_f32(), 3.015625);
}

#[test]
fn fused_layers_share_a_tensor_scale() {
    let shared = Quantizer::new(Scheme::NVFP4).largest_magnitude(2.0);
    let top_scale = |amax: f32| FloatFormat::E4M3FN.decode(round_trip(shared, &[amax]).0[0]);
    assert_eq!([top_scale(1.0), top_scale(2.0)], [224.0, 448.0]);
}

#[test]
fn the_two_tensor_scales_are_reciprocal() {
    assert_eq!(TensorScale::multiplier_for(5376.0), TensorScale::Multiplier(2.0));
    assert_eq!(TensorScale::divisor_for(5376.0), TensorScale::Divisor(0.5));
}

#[test]
fn mx_search_goes_down_for_small_values_and_up_for_a_clipped_one() {
    let search = Quantizer::new(Scheme::MXFP4).rule(ScaleRule::Search);
    // At half the scale the maximum loses (amax - 3)^2, against (amax - 4)^2 + 31 / 16.
    let mut values = [0.25; 32];
    for (amax, scale) in [(4.0, 126), (4.46, 126), (4.47, 127), (7.0, 127), (7.01, 128)] {
        values[0] = amax;
        assert_eq!(round_trip(search, &values).0, [scale], "{amax}");
    }
}

#[test]
fn a_nan_scale_with_a_full_payload_decodes_to_nan() {
    let nan = f32::from_bits(0x7FFF_FFFF);
    let fp8 =
        Quantized::from_parts(Scheme::FP8_TENSOR, [1], &[0x38], nan.to_le_bytes().to_vec(), None);
    let nvfp4 =
        Quantized::from_parts(Scheme::NVFP4, [1], &[2], &[0x38], Some(TensorScale::Divisor(nan)));
    for wrapped in [fp8, nvfp4] {
        assert!(wrapped.unwrap().to_vec::<bf16>().unwrap()[0].is_nan());
    }
}
