use rand::prelude::*;
use tensorbits_layout::{Layout, to_layout};
use tensorbits_minifloat::{FloatFormat, Overflow, Rounding};
use tensorbits_quant::{Cast, Maker, Quantized, Quantizer, ScaleRule, Scheme, TensorScale, cast};
use tensorbits_tensor::{DataType, Tensor};
use tensorbits_verify::{Cause, Operand, diff};

use crate::support::*;

const SEEDS: std::ops::Range<u64> = 0..8;
const BLOCK_SCHEMES: [Scheme; 4] =
    [Scheme::MXFP4, Scheme::MXFP6_E2M3, Scheme::MXFP8_E4M3, Scheme::NVFP4];

#[track_caller]
fn names_first<'a>(
    cause: Cause,
    got: impl Into<Operand<'a>>,
    want: impl Into<Operand<'a>>,
    source: Option<&Tensor<'_>>,
) {
    let report = diff(got, want, source).unwrap();
    assert_eq!(report.causes().first(), Some(&cause), "{report}");
}

/// A matrix whose rows differ in size, as real weights do.
fn weights(seed: u64) -> Tensor<'static> {
    let rng = &mut seeded(seed);
    let dims = *[[128, 256], [256, 256], [130, 160], [40, 512]].choose(rng).unwrap();
    let plain = to_f32(&normal(rng, &dims));
    values(&dims, |at| plain[at] * (1 + at / dims[1] % 3) as f32)
}

fn with_bytes(like: &Quantized<'_>, data: Vec<u8>, scales: Vec<u8>) -> Quantized<'static> {
    Quantized::from_parts(like.scheme(), like.dims(), data, scales, like.tensor_scale()).unwrap()
}

fn retyped(tensor: &Tensor<'_>, data_type: DataType) -> Tensor<'static> {
    Tensor::new("", data_type, tensor.sizes(), tensor.bytes().to_vec()).unwrap()
}

fn bytes(bytes: &[u8], dims: &[usize]) -> Tensor<'static> {
    Tensor::new("", DataType::UInt8, dims, bytes.to_vec()).unwrap()
}

fn transpose(matrix: &Tensor<'_>) -> Tensor<'static> {
    let [rows, columns] = matrix.sizes()[..] else { panic!("not a matrix") };
    let plain = to_f32(matrix);
    values(&[columns, rows], |at| plain[at % rows * columns + at / rows])
}

#[test]
fn swapped_nibbles() {
    for (seed, scheme) in
        SEEDS.zip([Scheme::MXFP4, Scheme::NVFP4, Scheme::INT4].into_iter().cycle())
    {
        let want = quantize(&weights(seed), scheme);
        let swapped: Vec<_> = want.data().iter().map(|byte| byte.rotate_left(4)).collect();
        let got = with_bytes(&want, swapped.clone(), want.scales().into());
        names_first(Cause::SwappedNibbles, &got, &want, None);
        let dims = want.storage().data_dims;
        names_first(
            Cause::SwappedNibbles,
            &bytes(&swapped, &dims),
            &bytes(want.data(), &dims),
            None,
        );
        names_first(
            Cause::SwappedNibbles,
            &got.dequantize(DataType::BFloat16).unwrap(),
            &want,
            None,
        );

        let mut last_row = want.data().to_vec();
        let start = last_row.len() - dims[1];
        last_row[start..].copy_from_slice(&swapped[start..]);
        names_first(
            Cause::SwappedNibbles,
            &with_bytes(&want, last_row, want.scales().into()),
            &want,
            None,
        );
    }
}

#[test]
fn a_layout_applied_or_missing() {
    for (seed, scheme) in SEEDS.flat_map(|seed| BLOCK_SCHEMES.map(|scheme| (seed, scheme))) {
        let plain = quantize(&weights(seed), scheme);
        let scales = bytes(plain.scales(), &plain.storage().scale_dims);
        for layout in [Layout::NvidiaScales128x4, Layout::AmdScalesGfx950] {
            let laid_out = to_layout(&scales, layout).unwrap();
            names_first(Cause::ScaleLayout, &laid_out, &scales, None);
            names_first(Cause::ScaleLayout, &scales, &laid_out, None);
            let start = laid_out.bytes()[..plain.scales().len()].to_vec();
            let swizzled = with_bytes(&plain, plain.data().into(), start);
            names_first(Cause::ScaleLayout, &swizzled, &plain, None);
            names_first(Cause::ScaleLayout, &plain, &swizzled, Some(&weights(seed)));
        }
        let data = bytes(plain.data(), &plain.storage().data_dims);
        names_first(
            Cause::DataLayout,
            &to_layout(&data, Layout::AmdWeights16x16).unwrap(),
            &data,
            None,
        );
    }
}

#[test]
fn a_transpose() {
    for x in SEEDS.map(weights) {
        let turned = transpose(&x);
        names_first(Cause::Transpose, &turned, &x, None);
        names_first(
            Cause::Transpose,
            &values(&x.sizes(), {
                let flat = to_f32(&turned);
                move |at| flat[at]
            }),
            &x,
            None,
        );
        names_first(
            Cause::Transpose,
            &quantize(&turned, Scheme::MXFP4),
            &quantize(&x, Scheme::MXFP4),
            None,
        );
    }
}

#[test]
fn another_scale_rule() {
    for (x, scheme) in SEEDS.map(weights).zip(BLOCK_SCHEMES.into_iter().cycle()) {
        let want = quantize(&x, scheme);
        for rule in scheme.rules().filter(|&rule| rule != scheme.standard_rule()) {
            let got = Quantizer::new(scheme).rule(rule).quantize(&x).unwrap();
            names_first(Cause::ScaleRule, &got, &want, None);
            let report = diff(&got, &want, Some(&x)).unwrap();
            assert!(
                report.to_string().contains("likely cause: scale_rule (got follows "),
                "{report}"
            );
            let [got, want] = [&got, &want].map(|of| bytes(of.scales(), &of.storage().scale_dims));
            names_first(Cause::ScaleRule, &got, &want, Some(&x));
        }
    }
    let x = weights(0);
    let ceil = Quantizer::new(Scheme::MXFP4).rule(ScaleRule::Ceil).quantize(&x).unwrap();
    let report = diff(&ceil, &quantize(&x, Scheme::MXFP4), Some(&x)).unwrap();
    assert_eq!(report.explanations()[0].detail, "got follows ceil, and want follows floor");
}

#[test]
fn another_rounding() {
    for (x, scheme) in SEEDS.map(weights).zip(BLOCK_SCHEMES.into_iter().cycle()) {
        // bf16 has ties.
        let x = cast(&x, DataType::BFloat16).unwrap();
        let want = quantize(&x, scheme);
        let nearest = cast(&x, DataType::Float8E4M3Fn).unwrap();
        for rounding in Rounding::ALL.into_iter().skip(1) {
            let shows_a_bias = !matches!(rounding, Rounding::Stochastic { .. });
            let got = Quantizer::new(scheme).rounding(rounding).quantize(&x).unwrap();
            let codes = Cast::to(DataType::Float8E4M3Fn).rounding(rounding).apply(&x).unwrap();
            // NVFP4's scales leave next to no ties.
            if (scheme, rounding) != (Scheme::NVFP4, Rounding::NearestAway) {
                names_first(Cause::Rounding, &got, &want, Some(&x));
                names_first(Cause::Rounding, &got, &want, Some(&x).filter(|_| !shows_a_bias));
            }
            names_first(Cause::Rounding, &codes, &nearest, Some(&x).filter(|_| !shows_a_bias));
            let [codes, nearest] = [&codes, &nearest].map(|codes| retyped(codes, DataType::UInt8));
            names_first(Cause::Rounding, &codes, &nearest, Some(&x));
        }
    }
}

#[test]
fn fnuz_against_ocp() {
    for x in SEEDS.map(weights) {
        let [ocp, fnuz] =
            [DataType::Float8E4M3Fn, DataType::Float8E4M3Fnuz].map(|to| cast(&x, to).unwrap());
        names_first(Cause::Fnuz, &retyped(&fnuz, ocp.data_type()), &ocp, None);
        names_first(
            Cause::Fnuz,
            &retyped(&ocp, DataType::UInt8),
            &retyped(&fnuz, DataType::UInt8),
            None,
        );
        let misread = retyped(&ocp, fnuz.data_type());
        names_first(Cause::Fnuz, &misread, &ocp, None);
        names_first(Cause::Fnuz, &cast(&misread, DataType::Float32).unwrap(), &ocp, None);
        let amd = Scheme::FP8_CHANNEL.with_element(FloatFormat::E4M3FNUZ).unwrap();
        names_first(Cause::Fnuz, &quantize(&x, amd), &quantize(&x, Scheme::FP8_CHANNEL), None);
    }
}

#[test]
fn a_reciprocal_scale() {
    for x in SEEDS.map(weights) {
        let want = quantize(&x, Scheme::NVFP4);
        let scale = want.tensor_scale().unwrap().value();
        for inverted in [TensorScale::Divisor(scale), TensorScale::Multiplier(1.0 / scale)] {
            let got = Quantized::from_parts(
                Scheme::NVFP4,
                want.dims(),
                want.data(),
                want.scales(),
                Some(inverted),
            );
            names_first(Cause::ReciprocalScale, &got.unwrap(), &want, None);
        }
        for scheme in [Scheme::FP8_TENSOR, Scheme::FP8_CHANNEL] {
            let want = quantize(&x, scheme);
            let scales = want.scales().as_chunks().0.iter();
            let inverted =
                scales.flat_map(|&scale| (1.0 / f32::from_le_bytes(scale)).to_le_bytes());
            names_first(
                Cause::ReciprocalScale,
                &with_bytes(&want, want.data().into(), inverted.collect()),
                &want,
                None,
            );
        }
    }
    // Whether any bf16 value falls next to a tie depends on the tensor scale.
    let x = cast(&weights(0), DataType::BFloat16).unwrap();
    let reports = (96..128).map(|eighths| {
        let plain = Quantizer::new(Scheme::NVFP4).largest_magnitude(eighths as f32 / 8.0);
        let [got, want] = [plain.like(Maker::Torchao), plain].map(|of| of.quantize(&x).unwrap());
        diff(&got, &want, Some(&x)).unwrap()
    });
    let in_codes: Vec<_> = reports.filter(|report| report.parts().len() == 1).collect();
    // Where only exact ties differ, another rounding of ties explains them just as well.
    let named = |cause| in_codes.iter().filter(|report| report.causes() == [cause]).count();
    assert_eq!(named(Cause::ReciprocalScale) + named(Cause::Rounding), in_codes.len());
    assert!(named(Cause::ReciprocalScale) > named(Cause::Rounding));
}

#[test]
fn the_lesser_causes() {
    let x = weights(0);
    let plain = to_f32(&x);
    let changed =
        |change: &dyn Fn(usize, f32) -> f32| values(&x.sizes(), |at| change(at, plain[at]));
    names_first(Cause::Factor, &changed(&|_, value| value * 3.0), &x, None);
    names_first(
        Cause::ByteOrder,
        &changed(&|_, value| f32::from_bits(value.to_bits().swap_bytes())),
        &x,
        None,
    );
    names_first(
        Cause::Unwritten,
        &changed(&|at, value| if at < 1000 / x.sizes()[1] * x.sizes()[1] { 0.0 } else { value }),
        &x,
        None,
    );
    names_first(Cause::SignedZero, &changed(&|_, value| value * 0.0), &changed(&|_, _| 0.0), None);
    let tiny = changed(&|_, value| value * 1e-37);
    let flushed =
        changed(&|_, value| if (value * 1e-37).is_normal() { value * 1e-37 } else { 0.0 });
    names_first(Cause::FlushedSubnormals, &flushed, &tiny, None);
    let large = changed(&|_, value| value * 200.0);
    let [saturated, not] = [Overflow::Saturate, Overflow::NonFinite]
        .map(|overflow| Cast::to(DataType::Float8E4M3Fn).overflow(overflow).apply(&large).unwrap());
    names_first(Cause::Overflow, &not, &saturated, None);
}

#[test]
fn random_damage_has_no_cause() {
    let rng = &mut seeded(9);
    for seed in 0..120 {
        let x = weights(seed);
        let scheme = *[&BLOCK_SCHEMES[..], &[Scheme::FP8_CHANNEL, Scheme::INT4_G32]]
            .concat()
            .choose(rng)
            .unwrap();
        let want = quantize(&x, scheme);
        let count = *[1, 3, 20, 500, 100_000].choose(rng).unwrap();
        let flips_one_bit = rng.random();
        let mut damage = |bytes: &[u8], count: usize| {
            let mut bytes = bytes.to_vec();
            for _ in 0..count {
                let flip = if flips_one_bit {
                    1 << rng.random_range(0..8)
                } else {
                    rng.random_range(1..=255)
                };
                *bytes.choose_mut(rng).unwrap() ^= flip;
            }
            bytes
        };
        let [data, scales] = [damage(want.data(), count), damage(want.scales(), count.min(2000))];
        let floats =
            Tensor::new("", DataType::Float32, x.sizes(), damage(x.bytes(), count)).unwrap();
        let dims = want.storage().data_dims;
        let reports = [
            diff(&bytes(&data, &dims), &bytes(want.data(), &dims), None),
            diff(&floats, &x, None),
            diff(&with_bytes(&want, data.clone(), want.scales().into()), &want, Some(&x)),
            diff(&with_bytes(&want, want.data().into(), scales.clone()), &want, Some(&x)),
            diff(&with_bytes(&want, data, scales), &want, None),
        ];
        for report in reports.map(Result::unwrap) {
            assert!(
                report.count() > 0 && report.causes().is_empty(),
                "seed {seed}, {scheme}: {report}"
            );
        }
    }
}

#[test]
fn the_report_gives_rows_blocks_bytes_and_steps() {
    let want = quantize(&values(&[3, 65], |_| 4.0), Scheme::MXFP4);
    let (mut data, mut scales) = want.clone().into_buffers();
    data[2 * 33 + 20] = 0x37;
    scales[4] = 255;
    let expected = "\
2 of 195 elements differ: 1 by one step, the worst by 3 steps
  where: the last row, columns 40..42
  [2, 40], block 7, byte 86: got 6 (0x7), want 4 (0x6)
  [2, 41], block 7, byte 86: got 1.5 (0x3), want 4 (0x6)
1 of 9 scales differ: 1 by a NaN on one side
  where: row 1, column 1
  [1, 1], byte 4: got NaN (0xff), want 1 (0x7f)
no known cause fits";
    let report = diff(&with_bytes(&want, data, scales), &want, None).unwrap();
    assert_eq!((report.count(), report.to_string()), (3, expected.into()));
    assert!(std::panic::catch_unwind(|| report.assert_equal()).is_err());
}

#[test]
fn types_and_dims_are_brought_together_or_refused() {
    let x = weights(0);
    let count =
        |got: &Tensor<'_>, want: &Tensor<'_>| diff(got, want, None).map(|report| report.count());
    let rounded = cast(&x, DataType::BFloat16).unwrap();
    assert_eq!(count(&rounded, &x).unwrap(), 0);
    assert!(count(&x, &rounded).unwrap() > x.num_elements() / 2);
    let fp4 = cast(&x, DataType::Float4E2M1Fn).unwrap();
    assert_eq!(count(&bytes(fp4.bytes(), &[fp4.bytes().len()]), &fp4).unwrap(), 0);
    let nans = [f32::NAN, -f32::NAN].map(|nan| values(&[2], |_| nan));
    assert_eq!(count(&nans[0], &nans[1]).unwrap(), 0);
    assert_eq!(count(&values(&[0, 3], |_| 0.0), &values(&[0], |_| 0.0)).unwrap(), 0);

    let message = count(&values(&[2, 3], |at| at as f32), &x).unwrap_err().to_string();
    assert!(message.starts_with("got: expected the dims of want, "), "{message}");
    let message = count(&retyped(&x, DataType::Int32), &x).unwrap_err().to_string();
    assert!(message.ends_with("found int32 and float32"), "{message}");
}
