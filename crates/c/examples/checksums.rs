//! Prints what `tests/consumer/calls.c` must print, by way of the Rust API.

use tensorbits::minifloat::{FloatFormat, Rounding};
use tensorbits::prelude::*;
use tensorbits::verify::{Mma, Unit};

const DIMS: [usize; 2] = [24, 256];

fn print_checksum(name: &str, bytes: &[u8]) {
    let sum = bytes.iter().fold(0_u32, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    println!("{name} {sum:08x}");
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let step = |at| if at < DIMS[1] { f32::from_bits(1 << 9) } else { 1.0 / 128.0 };
    let values = (0..DIMS[0] * DIMS[1]).map(|at| ((at * 7919 % 1009) as f32 - 504.0) * step(at));
    let values: Vec<_> = values.collect();
    let source = Tensor::from_slice("", DIMS, &values)?;
    println!("version {}", env!("CARGO_PKG_VERSION"));

    let encoder = Encoder::new(FloatFormat::E2M3).rounding(Rounding::Stochastic { seed: 7 });
    let fp6 = Tensor::new("", DataType::Float6E2M3Fn, DIMS, encoder.packed().encode(&values)?)?;
    print_checksum("fp6", fp6.bytes());
    print_checksum("e5m2", cast(&fp6, DataType::Float8E5M2)?.bytes());

    for name in ["mxfp6", "nvfp4", "int4:32:float16:zero_point", "q4_k"] {
        let quantized = Quantizer::new(name.parse()?).rule(ScaleRule::Search).quantize(&source)?;
        print_checksum(name, quantized.data());
        print_checksum(name, quantized.dequantize(DataType::BFloat16)?.bytes());
    }

    let plan = Conversion::new(Layout::Nd, Layout::FractalNz).c0(8).plan(DIMS, 32)?;
    print_checksum("fractal_nz", plan.apply(&source)?.bytes());

    let nvfp4 = Quantizer::new(Scheme::NVFP4).quantize(&source)?;
    let c = Mma::new(Unit::Sm100Tcgen05).split_k(2).run(&nvfp4, &nvfp4, None)?;
    print_checksum("mma", Mma::new(Unit::Gfx942).run(&source, &source, Some(&c))?.bytes());
    Ok(())
}
