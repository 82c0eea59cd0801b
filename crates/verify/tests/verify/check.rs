use rand::prelude::*;
use tensorbits_minifloat::{FloatType, Rounding};
use tensorbits_quant::{Quantized, Scheme, cast};
use tensorbits_tensor::DataType;
use tensorbits_verify::{Mma, Unit, Verdict, matmul_transposed};

use crate::support::*;

#[test]
fn the_bound_holds_for_every_unit_and_schedule() {
    let rng = &mut seeded(0);
    let mut closest = 0.0_f64;
    for (unit, [a, b]) in units_and_encodings() {
        for _ in 0..24 {
            let k = *[1, 30, 128, 500, 1100].choose(rng).unwrap();
            let [a, b] = [a.of(&any_values(rng, &[6, k])), b.of(&any_values(rng, &[9, k]))];
            let unknown = Mma::new(unit);
            let output_type = *[FloatType::F32, FloatType::F32, FloatType::F16, FloatType::Bf16]
                .choose(rng)
                .unwrap();
            let rounding = *[Rounding::NearestEven, Rounding::TowardZero].choose(rng).unwrap();
            let kernel = any_schedule(rng, unknown).output_type(output_type).rounding(rounding);
            let c = any_c(rng, kernel, [&a, &b], &[6, 9]);
            let got = kernel.run(&a, &b, c.as_ref()).unwrap();

            let check = unknown.check(&got, &a, &b, c.as_ref()).unwrap();
            assert!(check.is_ok(), "{kernel:?}, K = {k}: {check}");
            unknown.any_order(true).check(&got, &a, &b, c.as_ref()).unwrap().assert_ok();
            // An exact result is passed at once, so its distance from the bound is tested apart.
            let known = kernel.check(&got, &a, &b, c.as_ref()).unwrap();
            assert_eq!(known.count(Verdict::Exact), 6 * 9);
            let is_clipped = output_type == FloatType::F16 && rounding == Rounding::TowardZero;
            assert!(is_clipped || known.worst_ratio() <= 1.0, "{kernel:?}, K = {k}: {known}");
            if output_type == FloatType::F32 {
                closest = closest.max(known.worst_ratio());
            }
        }
    }
    assert!(closest > 0.3, "the bound is needlessly wide: {closest}");
}

#[test]
fn zeros_and_a_dropped_tile_are_rejected() {
    let rng = &mut seeded(1);
    for (unit, [a, b]) in units_and_encodings() {
        let [x, y] = [normal(rng, &[16, 1024]), normal(rng, &[16, 1024])];
        let mma = Mma::new(unit);
        let wrong_in =
            |got| mma.check(&got, &a.of(&x), &b.of(&y), None).unwrap().count(Verdict::Wrong);
        assert!(wrong_in(values(&[16, 16], |_| 0.0)) > 200, "{unit}, {a:?}");

        let tile = rng.random_range(0..32);
        let kept = to_f32(&x);
        let holed = values(&[16, 1024], |at| if at % 1024 / 32 == tile { 0.0 } else { kept[at] });
        let got = any_schedule(rng, mma).run(&a.of(&holed), &b.of(&y), None).unwrap();
        assert!(wrong_in(got) > 64, "{unit}, {a:?}");
    }
}

#[test]
fn one_wrong_scale_is_rejected_and_found() {
    let rng = &mut seeded(2);
    for unit in [Unit::Sm100Tcgen05, Unit::Sm120Mma] {
        for scheme in [Scheme::MXFP8_E4M3, Scheme::MXFP6_E3M2, Scheme::MXFP4, Scheme::NVFP4] {
            let [a, b] = [(); 2].map(|()| quantize(&normal(rng, &[24, 2048]), scheme));
            let mut scales = a.scales().to_vec();
            let per_row = scales.len() / 24;
            scales[5 * per_row + rng.random_range(0..per_row)] -= 1;
            let damaged =
                Quantized::from_parts(scheme, a.dims(), a.data(), scales, a.tensor_scale());
            let got = any_schedule(rng, Mma::new(unit)).run(&damaged.unwrap(), &b, None).unwrap();
            let check = Mma::new(unit).check(&got, &a, &b, None).unwrap();
            assert_eq!(check.pattern().to_string(), "row 5", "{scheme}: {check}");
            assert!(std::panic::catch_unwind(|| check.assert_ok()).is_err());
        }
    }
}

#[test]
fn a_stated_promotion_tightens_the_bound() {
    let rng = &mut seeded(3);
    let [a, b] = [(); 2].map(|()| {
        let positive: Vec<_> = to_f32(&normal(rng, &[4, 4096])).into_iter().map(f32::abs).collect();
        cast(&values(&[4, 4096], |at| positive[at]), DataType::Float8E4M3Fn).unwrap()
    });
    let plain = Mma::new(Unit::Sm90Wgmma);
    let promoting = plain.promote_every(128);
    let check = |mma: Mma, kernel: Mma| {
        mma.check(&kernel.run(&a, &b, None).unwrap(), &a, &b, None).unwrap()
    };
    check(promoting, plain.promote_every(32).split_k(3)).assert_ok();
    assert_eq!(check(promoting, plain).count(Verdict::Wrong), 16);
    let exact: Vec<f64> = matmul_transposed(&a, &b).unwrap().into_vec().unwrap();
    assert_eq!(check(plain, plain).reference(), exact);
}

#[test]
fn any_order_covers_a_kernel_that_interleaves_k() {
    // In ascending order, each pair of instructions cancels. Taken apart, they build large sums.
    let rng = &mut seeded(4);
    let sizes: Vec<f32> = (0..4096).map(|_| rng.random_range(1.0..2.0)).collect();
    let encode = |value: &dyn Fn(usize) -> f32| {
        cast(&values(&[1, 8192], value), DataType::Float8E4M3Fn).unwrap()
    };
    let size_at = |k: usize| sizes[k / 64 * 32 + k % 32];
    let a = encode(&|k| if k / 32 % 2 == 0 { size_at(k) } else { -size_at(k) });
    let b = encode(&size_at);
    let sorted_a = encode(&|k| if k < 4096 { sizes[k] } else { -sizes[k - 4096] });
    let sorted_b = encode(&|k| sizes[k % 4096]);
    let mma = Mma::new(Unit::Sm90Wgmma);
    let got = mma.run(&sorted_a, &sorted_b, None).unwrap();
    mma.any_order(true).check(&got, &a, &b, None).unwrap().assert_ok();
    let [wide, narrow] =
        [true, false].map(|any| mma.any_order(any).check(&got, &a, &b, None).unwrap().bounds()[0]);
    assert!(wide > 10.0 * narrow);
}

#[test]
fn nan_and_infinity_must_be_due() {
    let half = |list: [f32; 4]| cast(&values(&[4, 1], |at| list[at]), DataType::Float16).unwrap();
    let a = half([1.0, f32::NAN, f32::INFINITY, 60000.0]);
    let two = cast(&values(&[1, 1], |_| 2.0), DataType::Float16).unwrap();
    let verdicts = |got| {
        Mma::new(Unit::Sm80Mma).check(&half(got), &a, &two, None).unwrap().verdicts().to_vec()
    };
    assert_eq!(verdicts([2.0, f32::NAN, f32::INFINITY, f32::INFINITY]), [Verdict::Exact; 4]);
    assert_eq!(verdicts([f32::NAN, 2.0, f32::NEG_INFINITY, f32::NAN]), [Verdict::Wrong; 4]);
    assert_eq!(verdicts([f32::INFINITY, f32::INFINITY, 65504.0, 60000.0]), [Verdict::Wrong; 4]);
    assert_eq!(verdicts([2.002, f32::NAN, f32::NAN, 65504.0])[3], Verdict::WithinBound);
}
