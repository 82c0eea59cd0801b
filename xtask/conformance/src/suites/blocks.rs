//! MX and NVFP4 against torchao, byte for byte.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use tensorbits::minifloat::{FloatType, Floats, pack};
use tensorbits::quant::{Quantizer, Scheme, TensorScale};

use crate::Recorder;
use crate::codec::at_each_level;

#[derive(Deserialize)]
struct Vectors {
    shape: [usize; 2],
    mx_input: String,
    mx: BTreeMap<String, Output>,
    nvfp4: Nvfp4,
}

#[derive(Deserialize)]
struct Output {
    scales: String,
    codes: String,
}

#[derive(Deserialize)]
struct Nvfp4 {
    input: String,
    tensor_scale: String,
    #[serde(flatten)]
    output: Output,
}

pub(super) fn bytes(hex: &str) -> Result<Vec<u8>> {
    hex.as_bytes()
        .chunks(2)
        .map(|pair| Ok(u8::from_str_radix(str::from_utf8(pair)?, 16)?))
        .collect()
}

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    let vectors: Vectors = serde_json::from_str(text)?;
    let mut check = |case: &str,
                     quantizer: Quantizer,
                     input: &str,
                     output: &Output,
                     tensor_scale| {
        let input = bytes(input)?;
        let mut results = Vec::new();
        let values = Floats::from_bytes(FloatType::F32, &input)?;
        at_each_level(|level| {
            results.push((level, quantizer.quantize_values(values, vectors.shape)))
        });
        for (level, quantized) in results {
            let (quantized, mut codes) = (quantized?, bytes(&output.codes)?);
            // torchao leaves FP6 unpacked.
            if quantized.scheme().element().bits() == 6 {
                codes = pack(&codes, 6)?;
            }
            recorder.equal_slices(format_args!("{case}, {level}, codes"), quantized.data(), &codes);
            let scales = bytes(&output.scales)?;
            recorder.equal_slices(
                format_args!("{case}, {level}, scales"),
                quantized.scales(),
                &scales,
            );
            recorder.equal(format_args!("{case}, {level}"), quantized.tensor_scale(), tensor_scale);
        }
        anyhow::Ok(())
    };
    for (case, output) in &vectors.mx {
        let (scheme, rule) = case.split_once(' ').context("expected a scheme and a rule")?;
        check(
            case,
            Quantizer::new(scheme.parse()?).rule(rule.parse()?),
            &vectors.mx_input,
            output,
            None,
        )?;
    }
    let Nvfp4 { input, tensor_scale, output } = &vectors.nvfp4;
    let multiplier = f32::from_bits(u32::from_str_radix(tensor_scale, 16)?.swap_bytes());
    check(
        "nvfp4",
        Quantizer::new(Scheme::NVFP4),
        input,
        output,
        Some(TensorScale::Multiplier(multiplier)),
    )
}
