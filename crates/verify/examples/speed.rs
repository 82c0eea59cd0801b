//! Times a 1024³ product and its check on each x86 or Arm vector level, on one thread and on all.
//!
//! `cargo run --release -p tensorbits-verify --example speed [FILTER]`

use std::hint::black_box;
use std::time::Instant;

use rand::prelude::*;
use tensorbits_quant::{Quantizer, Scheme, cast};
use tensorbits_simd::SimdLevel;
use tensorbits_tensor::{DataType, Tensor};
use tensorbits_verify::{Mma, Operand, Unit};

const SIDE: usize = 1024;

fn milliseconds<T>(threads: usize, work: impl Fn() -> T + Sync) -> f64 {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("threads start");
    let time = |_| {
        let start = Instant::now();
        pool.install(|| drop(black_box(work())));
        start.elapsed().as_secs_f64() * 1e3
    };
    (0..3).map(time).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let filter = std::env::args().nth(1).unwrap_or_default();
    let mut rng = StdRng::seed_from_u64(0);
    let normal = (0..SIDE * SIDE).map(|_| (0..3).map(|_| rng.random_range(-1.0..1.0)).sum::<f32>());
    let values = Tensor::from_vec("", [SIDE, SIDE], normal.collect())?;
    let [e4m3, fnuz, bf16, f16] =
        [DataType::Float8E4M3Fn, DataType::Float8E4M3Fnuz, DataType::BFloat16, DataType::Float16]
            .map(|data_type| cast(&values, data_type).expect("these are floats"));
    let [nvfp4, mxfp8, blocks] = [Scheme::NVFP4, Scheme::MXFP8_E4M3, Scheme::FP8_BLOCK]
        .map(|scheme| Quantizer::new(scheme).quantize(&values).expect("the values are finite"));
    let products: [(_, _, Operand<'_>); _] = [
        (Unit::Sm90Wgmma, "e4m3", (&e4m3).into()),
        (Unit::Sm90Wgmma, "bf16", (&bf16).into()),
        (Unit::Sm100Tcgen05, "nvfp4", (&nvfp4).into()),
        (Unit::Sm100Tcgen05, "mxfp8", (&mxfp8).into()),
        (Unit::Sm90Wgmma, "fp8_block", (&blocks).into()),
        (Unit::Sm80Mma, "f16", (&f16).into()),
        (Unit::Sm80Mma, "tf32", (&values).into()),
        (Unit::Sm90Mma, "e4m3", (&e4m3).into()),
        (Unit::Gfx908, "f16", (&f16).into()),
        (Unit::Gfx90a, "bf16", (&bf16).into()),
        (Unit::Gfx942, "bf16", (&bf16).into()),
        (Unit::Gfx942, "e4m3fnuz", (&fnuz).into()),
    ];
    println!("{:<34} {:>10} {:>12} {:>10}", "ms", "one thread", "all threads", "check");
    for level in SimdLevel::available().take(2) {
        level.select();
        for (unit, operands, x) in products {
            let name = format!("{level} {unit} {operands}");
            if name.contains(&filter) {
                let mma = Mma::new(unit);
                let got = mma.run(x, x, None)?;
                let [alone, shared] =
                    [1, 0].map(|threads| milliseconds(threads, || mma.run(x, x, None)));
                let check = milliseconds(1, || mma.check(&got, x, x, None));
                println!("{name:<34} {alone:>10.1} {shared:>12.1} {check:>10.1}");
            }
        }
    }
    Ok(())
}
