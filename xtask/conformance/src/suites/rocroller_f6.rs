//! The `rocroller` module against rocRoller itself, and the scaled bulk calls wherever rocRoller
//! rounds correctly.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tensorbits::minifloat::rocroller::{F6Format, cast_from_f6, cast_to_f6};
use tensorbits::minifloat::{Decoder, Encoder, FloatFormat, bf16, f16};

use crate::Recorder;
use crate::codec::{check_decoding, check_encoding};
use crate::run_list::{RunList, hex_words};

#[derive(Deserialize)]
struct Vectors {
    formats: BTreeMap<String, Cases>,
}

#[derive(Deserialize)]
struct Cases {
    nearest: BTreeMap<u8, String>,
    decode: BTreeMap<u8, String>,
    stochastic: String,
}

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    for (name, cases) in serde_json::from_str::<Vectors>(text)?.formats {
        let format = match name.parse()? {
            FloatFormat::E2M3 => F6Format::Fp6,
            FloatFormat::E3M2 => F6Format::Bf6,
            _ => bail!("expected a 6-bit format, found {name}"),
        };
        for (scale, list) in cases.nearest {
            nearest(format, scale, &RunList::parse(&list)?, recorder);
        }
        for (scale, table) in cases.decode {
            let (expected, case) = (hex_words(&table)?, format!("{name} from scale {scale}"));
            let found: Vec<_> =
                (0..64).map(|code| cast_from_f6(code, format, scale).to_bits()).collect();
            recorder.equal_slices(&case, &found, &expected);
            let values: Vec<_> = expected.into_iter().map(f32::from_bits).collect();
            check_decoding(case, Decoder::new(format.into()).scale(scale), &values, recorder);
        }
        let words = hex_words(&cases.stochastic)?;
        ensure!(words.len() % 4 == 0, "expected bits:scale:random:code cases for {name}");
        for &[bits, scale, random, code] in words.as_chunks().0 {
            let found = cast_to_f6(f32::from_bits(bits), format, scale.try_into()?, Some(random));
            recorder.equal(
                format_args!("{name} {bits:08x}:{scale:02x}:{random:08x}"),
                u32::from(found),
                code,
            );
        }
    }
    Ok(())
}

fn nearest(format: F6Format, scale: u8, list: &RunList, recorder: &mut Recorder) {
    let case = format!("{format:?} to scale {scale}");
    let halves =
        (0..=u16::MAX).flat_map(|bits| [f16::from_bits(bits).into(), bf16::from_bits(bits).into()]);
    let inputs: Vec<f32> = list.probes().map(f32::from_bits).chain(halves).collect();
    for &value in &inputs {
        let found = cast_to_f6(value, format, scale, None);
        recorder.equal(format_args!("{case}, {value:e}"), found, list.code_at(value.to_bits()));
    }
    if scale != u8::MAX {
        let least = f64::from(FloatFormat::from(format).least_positive())
            * 2_f64.powi(i32::from(scale) - 127);
        let correct = inputs.into_iter().filter(|value| f64::from(value.abs()) >= least);
        let (values, codes): (Vec<_>, Vec<_>) =
            correct.map(|value| (value, list.code_at(value.to_bits()))).unzip();
        check_encoding(case, Encoder::new(format.into()).scale(scale), &values, &codes, recorder);
    }
}
