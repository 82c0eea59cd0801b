//! A matrix through tensor, quant, layout, graph and minifloat, by the facade's own example.

#[path = "../../../../crates/tensorbits/examples/tiled_load.rs"]
#[allow(dead_code, unreachable_pub, reason = "the file is also a program of its own")]
mod tiled_load;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use tensorbits::layout::to_layout;
use tensorbits::quant::{Quantizer, Scheme};
use tensorbits::tensor::{Tensor, bf16};

use super::blocks::bytes;
use crate::Recorder;

#[derive(Deserialize)]
struct Vectors {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    shape: [i64; 2],
    input: String,
    values: String,
    /// By the name of their layout.
    scales: BTreeMap<String, String>,
}

fn floats(hex: &str) -> Result<Vec<bf16>> {
    Ok(bytes(hex)?.as_chunks().0.iter().copied().map(bf16::from_le_bytes).collect())
}

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    for Case { shape, input, values, scales } in serde_json::from_str::<Vectors>(text)?.cases {
        let weights = Tensor::from_vec("weights", shape, floats(&input)?)?;
        let expected: Vec<_> = floats(&values)?.into_iter().map(bf16::to_f32).collect();
        let quantized = Quantizer::new(Scheme::MXFP6_E2M3).quantize(&weights)?;
        let plain = Tensor::from_slice("scales", [shape[0], shape[1] / 32], quantized.scales())?;
        for (layout, stored) in scales {
            let (name, layout) = (format!("{shape:?} in {layout}"), layout.parse()?);
            let found = to_layout(&plain, layout)?;
            recorder.equal_slices(format_args!("{name}, scales"), found.bytes(), &bytes(&stored)?);
            let found =
                tiled_load::load_through(&weights, layout).map_err(|error| anyhow!("{error}"))?;
            recorder.equal_slices(format_args!("{name}, values"), &found, &expected);
        }
    }
    Ok(())
}
