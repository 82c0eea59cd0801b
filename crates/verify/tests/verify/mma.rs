use rand::prelude::*;
use tensorbits_minifloat::{FloatType, Rounding, SimdLevel, bf16};
use tensorbits_quant::{Block, Quantizer, Scheme, cast};
use tensorbits_tensor::{DataType, Tensor};
use tensorbits_verify::{Mma, Rearrange, Unit, diff, matmul, matmul_transposed};

use crate::support::*;

const HOPPER: Unit = Unit::Sm90Wgmma;

fn fp8(seed: u64, dims: &[usize]) -> Tensor<'static> {
    cast(&normal(&mut seeded(seed), dims), DataType::Float8E4M3Fn).unwrap()
}

/// The columns `range` of a matrix of bytes.
fn columns(matrix: &Tensor<'_>, range: std::ops::Range<usize>) -> Tensor<'static> {
    let [rows, len] = matrix.sizes()[..] else { panic!("not a matrix") };
    let bytes = matrix.bytes().chunks(len).flat_map(|row| row[range.clone()].to_vec());
    Tensor::new("", matrix.data_type(), [rows, range.len()], bytes.collect::<Vec<_>>()).unwrap()
}

fn sums(left: Vec<f32>, right: Vec<f32>) -> Vec<f32> {
    left.into_iter().zip(right).map(|(left, right)| left + right).collect()
}

#[test]
fn every_level_gives_the_bits_of_the_reference() {
    let rng = &mut seeded(0);
    for (unit, [a, b]) in units_and_encodings() {
        for round in 0..4 {
            // One side crosses a panel's edge, and K ends inside a step.
            let [m, n] = if round % 2 == 0 { [35, 2] } else { [5, 34] };
            let k = rng.random_range(1..330);
            let operands = [a.of(&any_values(rng, &[m, k])), b.of(&any_values(rng, &[n, k]))];
            let mma = any_schedule(rng, Mma::new(unit));
            let c = any_c(rng, mma, operands.each_ref(), &[m, n]);
            let run = |mma: Mma| mma.run(&operands[0], &operands[1], c.as_ref()).unwrap();
            let want = run(mma.by_reference());
            for level in SimdLevel::available() {
                level.select();
                let got = run(mma);
                let report = diff(&got, &want, None).unwrap();
                assert!(got == want, "{level}, {mma:?}, {a:?}, {b:?}, K = {k}: {report}");
            }
        }
    }
}

#[test]
fn threads_and_jobs_change_nothing() {
    let [a, b] = [fp8(1, &[2, 530, 64]), fp8(2, &[70, 64])];
    let c = normal(&mut seeded(3), &[2, 530, 70]);
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| Mma::new(HOPPER).run(&a, &b, Some(&c)).unwrap())
    };
    let want = Mma::new(HOPPER).by_reference().run(&a, &b, Some(&c)).unwrap();
    for threads in [1, 2, 7] {
        diff(&on(threads), &want, None).unwrap().assert_equal();
    }
}

#[test]
#[expect(unsafe_code, reason = "it switches the float mode")]
fn flush_to_zero_changes_nothing() {
    let tiny = cast(&values(&[1, 2], |_| 2_f32.powi(-70)), DataType::BFloat16).unwrap();
    // SAFETY: the crate has no unsafe code that a float result could mislead.
    let run = || unsafe {
        tensorbits_simd::with_flushed_subnormals(|| Mma::new(HOPPER).run(&tiny, &tiny, None))
    };
    assert_eq!(run().unwrap().bytes(), (1_u32 << 10).to_le_bytes());
}

#[test]
fn a_schedule_is_a_sum_of_shorter_products() {
    let [a, b] = [fp8(1, &[3, 640]), fp8(2, &[4, 640])];
    let c = normal(&mut seeded(3), &[3, 4]);
    let mma = Mma::new(HOPPER);
    let part = |range: std::ops::Range<usize>| {
        to_f32(&mma.run(&columns(&a, range.clone()), &columns(&b, range), None).unwrap())
    };
    let run = |mma: Mma| to_f32(&mma.run(&a, &b, Some(&c)).unwrap());
    let plus_c = |parts: &[Vec<f32>]| sums(parts.iter().cloned().reduce(sums).unwrap(), to_f32(&c));

    assert_eq!(run(mma.split_k(3)), plus_c(&[part(0..224), part(224..448), part(448..640)]));
    assert_eq!(run(mma.split_k(2).tile_k(128)), plus_c(&[part(0..384), part(384..640)]));
    assert_eq!(
        run(mma.promote_every(256)),
        plus_c(&[part(0..256), part(256..512), part(512..640)])
    );
    let pieces = [sums(part(0..256), part(256..512)), part(512..640)];
    assert_eq!(run(mma.promote_every(256).split_k(2)), plus_c(&pieces));

    // Without a schedule, each instruction's result is the next one's c.
    let first = mma.run(&columns(&a, 0..320), &columns(&b, 0..320), Some(&c)).unwrap();
    let second = mma.run(&columns(&a, 320..640), &columns(&b, 320..640), Some(&first)).unwrap();
    assert_eq!(run(mma), to_f32(&second));
    assert_ne!(run(mma), run(mma.promote_every(640)));
}

#[test]
fn float_scales_are_applied_at_each_promotion() {
    let rng = &mut seeded(4);
    let a =
        quantize(&normal(rng, &[2, 256]), Scheme::FP8_BLOCK.with_block(Block::Run(128)).unwrap());
    let b = quantize(&normal(rng, &[130, 256]), Scheme::FP8_BLOCK);
    let [a_codes, b_codes] =
        [&a, &b].map(|of| Tensor::new("", DataType::Float8E4M3Fn, of.dims(), of.data()).unwrap());
    let [a_scales, b_scales]: [Vec<f32>; 2] =
        [&a, &b].map(|of| bytemuck::pod_collect_to_vec(of.scales()));
    let mut want = vec![0.0_f32; 2 * 130];
    for block in 0..2 {
        let [a, b] =
            [&a_codes, &b_codes].map(|codes| columns(codes, 128 * block..128 * (block + 1)));
        let part = to_f32(&Mma::new(HOPPER).run(&a, &b, None).unwrap());
        for (at, want) in want.iter_mut().enumerate() {
            let scale = a_scales[at / 130 * 2 + block] * b_scales[at % 130 / 128 * 2 + block];
            *want = part[at].mul_add(scale, *want);
        }
    }
    assert_eq!(to_f32(&Mma::new(HOPPER).run(&a, &b, None).unwrap()), want);
}

#[test]
fn tensor_scales_and_c_meet_in_the_epilogue() {
    // The tensor scales are 2 and 1, and the block scales 448.
    let a = quantize(&values(&[1, 2], |at| [5376.0, 2688.0][at]), Scheme::NVFP4);
    let b = quantize(&values(&[1, 2], |at| [2688.0, -448.0][at]), Scheme::NVFP4);
    let c = values(&[], |_| 5.0);
    let d = Mma::new(Unit::Sm100Tcgen05).run(&a, &b, Some(&c)).unwrap();
    assert_eq!(to_f32(&d), [5376.0 * 2688.0 - 2688.0 * 448.0 + 5.0]);
}

#[test]
fn the_output_is_rounded_as_asked() {
    let one = cast(&values(&[1, 1], |_| 1.0), DataType::BFloat16).unwrap();
    let c = values(&[1, 1], |_| -2.0 - 3.0 / 512.0);
    let mma = Mma::new(HOPPER).output_type(FloatType::Bf16);
    let run =
        |mma: Mma| mma.run(&one, &one, Some(&c)).unwrap().into_vec::<bf16>().unwrap()[0].to_f32();
    assert_eq!(run(mma), -1.0 - 1.0 / 128.0);
    assert_eq!(run(mma.rounding(Rounding::TowardZero)), -1.0);
}

#[test]
fn batches_and_c_broadcast() {
    let whole = |dims: &[usize], value: fn(usize) -> f32| {
        cast(&values(dims, value), DataType::Float16).unwrap()
    };
    let a = whole(&[2, 1, 1, 2], |at| at as f32);
    let b = whole(&[3, 2, 2], |at| (at / 2) as f32);
    let products = [0, 1, 2, 3, 4, 5, 0, 5, 10, 15, 20, 25].map(|product| product as f32);
    let with = |c: Option<&Tensor<'_>>| Mma::new(HOPPER).run(&a, &b, c).unwrap();
    assert_eq!((with(None).dims(), to_f32(&with(None))), (&[2, 3, 1, 2][..], products.to_vec()));
    let bias = values(&[2], |at| 100.0 * at as f32);
    assert_eq!(to_f32(&with(Some(&bias))), sums(products.to_vec(), [0.0, 100.0].repeat(6)));
    let by_batch = values(&[2, 1, 1, 1], |at| at as f32);
    assert_eq!(
        to_f32(&with(Some(&by_batch))),
        sums(products.to_vec(), [[0.0; 6], [1.0; 6]].concat())
    );
    assert_eq!(to_f32(&matmul_transposed(&a, &b).unwrap()), products);
}

#[test]
fn empty_dims_give_c_or_nothing() {
    let c = values(&[2, 2], |at| at as f32);
    let no_k = fp8(0, &[2, 0]);
    for mma in [Mma::new(HOPPER), Mma::new(HOPPER).split_k(2), Mma::new(HOPPER).by_reference()] {
        assert_eq!(to_f32(&mma.run(&no_k, &no_k, Some(&c)).unwrap()), to_f32(&c));
        assert_eq!(mma.run(&fp8(0, &[0, 8]), &fp8(0, &[3, 8]), None).unwrap().dims(), [0, 3]);
        mma.check(&c, &no_k, &no_k, Some(&c)).unwrap().assert_ok();
    }
}

#[test]
fn the_f64_product_takes_plain_and_quantised_operands() {
    let rng = &mut seeded(5);
    let left = normal(rng, &[2, 3, 40]);
    let right = Quantizer::new(Scheme::MXFP4).axis(0).quantize(&normal(rng, &[40, 5])).unwrap();
    let weights: Vec<f64> = right.to_vec().unwrap();
    let want = to_f32(&left)
        .chunks(40)
        .flat_map(|row| {
            let sum = |column| {
                (0..40).fold(0.0, |sum, k| sum + f64::from(row[k]) * weights[k * 5 + column])
            };
            (0..5).map(sum).collect::<Vec<_>>()
        })
        .collect::<Vec<_>>();
    let got = matmul(&left, &right).unwrap();
    assert_eq!(got, matmul_transposed(&left, &right.transposed().unwrap()).unwrap());
    assert_eq!(got.dims(), [2, 3, 5]);
    assert_eq!(got.into_vec::<f64>().unwrap(), want);
}

#[test]
fn a_unit_refuses_what_its_hardware_lacks() {
    use DataType::*;
    use Encoding::{Plain, Quantized};
    let x = normal(&mut seeded(0), &[2, 64]);
    let refusal = |mma: Mma, a: Encoding, b: Encoding, c: Option<DataType>| {
        let c = c.map(|data_type| Tensor::zeroed("", data_type, [2, 2]).unwrap());
        mma.run(&a.of(&x), &b.of(&x), c.as_ref()).unwrap_err().to_string()
    };
    let [hopper, blackwell] = [HOPPER, Unit::Sm100Tcgen05].map(Mma::new);
    let [bf16, e4m3] = [Plain(BFloat16), Plain(Float8E4M3Fn)];
    let [mxfp4, nvfp4] = [Quantized(Scheme::MXFP4), Quantized(Scheme::NVFP4)];
    let cases = [
        (
            refusal(Mma::new(Unit::Sm70Mma), bf16, bf16, None),
            "sm70_mma: expected two operands of float16, found bfloat16",
        ),
        (refusal(Mma::new(Unit::Sm80Mma), e4m3, e4m3, None), "these units take: sm89_mma, "),
        (refusal(Mma::new(Unit::Gfx942), e4m3, e4m3, None), "E4M3FNUZ"),
        (refusal(hopper, mxfp4, mxfp4, None), "these units take: sm100_tcgen05, sm120_mma"),
        (refusal(hopper, bf16, Plain(Float16), None), "found bfloat16 and float16"),
        (refusal(hopper, Plain(Float64), Plain(Float64), None), "found float64"),
        (refusal(blackwell, mxfp4, nvfp4, None), "found mxfp4 and nvfp4"),
        (refusal(blackwell, Quantized(Scheme::MXINT8), mxfp4, None), "found mxint8"),
        (refusal(hopper, Quantized(Scheme::INT8), e4m3, None), "found int8"),
        (refusal(hopper, bf16, bf16, Some(Float16)), "c: expected float32"),
        (refusal(hopper, bf16, bf16, Some(BFloat16)), "c: expected one of float32, float16"),
        (refusal(blackwell, mxfp4, mxfp4, Some(Float16)), "c: expected float32"),
        (refusal(hopper.instruction_k(8), bf16, bf16, None), "instruction_k: expected one of 16"),
        (refusal(hopper.promote_every(48), e4m3, e4m3, None), "a positive multiple of 32"),
        (refusal(hopper.promote_every(64).tile_k(96), e4m3, e4m3, None), "tile_k: expected"),
        (refusal(hopper.split_k(0), e4m3, e4m3, None), "split_k: expected at least 1"),
        (refusal(hopper.rounding(Rounding::Up), e4m3, e4m3, None), "rounding: expected"),
        (refusal(hopper.output_type(FloatType::F64), e4m3, e4m3, None), "found float64"),
    ];
    for (message, expected) in cases {
        assert!(message.contains(expected), "{message}");
    }
    let across = Quantizer::new(Scheme::MXFP4).axis(0).quantize(&x).unwrap();
    assert!(blackwell.run(&across, &across, None).unwrap_err().to_string().contains("along K"));
    let error = hopper.run(&fp8(0, &[2, 64]), &fp8(0, &[64, 2]), None).unwrap_err();
    assert_eq!(error.to_string(), "b: expected [..., N, K] with K = 64, found dims [64, 2]");
    assert!(hopper.run(&fp8(0, &[1 << 40, 0]), &fp8(0, &[1 << 40, 0]), None).is_err());
}
