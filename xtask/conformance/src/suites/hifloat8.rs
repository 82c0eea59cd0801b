//! HiFloat8 against Huawei's en_dtypes.

use anyhow::{Result, ensure};
use serde::Deserialize;
use tensorbits::minifloat::{Encoder, FloatFormat, Overflow};

use crate::Recorder;
use crate::codec::{check_encoding, check_format};

#[derive(Deserialize)]
struct Vectors {
    decode: Vec<Case>,
    encode: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    code: u8,
    f32_bits: String,
}

fn columns(cases: &[Case]) -> Result<(Vec<f32>, Vec<u8>)> {
    let value = |case: &Case| u32::from_str_radix(case.f32_bits.trim_start_matches("0x"), 16);
    cases.iter().map(|case| Ok((f32::from_bits(value(case)?), case.code))).collect()
}

pub(super) fn run(text: &str, exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    let (vectors, format): (Vectors, _) = (serde_json::from_str(text)?, FloatFormat::HIFLOAT8);
    let (values, codes) = columns(&vectors.decode)?;
    ensure!(codes.into_iter().eq(0..=u8::MAX), "expected every code in order");
    check_format(format, &values, exhaustive, recorder);
    let (values, codes) = columns(&vectors.encode)?;
    let encoder = Encoder::new(format).overflow(Overflow::NonFinite);
    check_encoding("hifloat8 en_dtypes", encoder, &values, &codes, recorder);
    Ok(())
}
