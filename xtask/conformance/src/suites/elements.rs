//! The element formats against ml_dtypes and gfloat.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tensorbits::minifloat::{Encoder, FloatFormat, Overflow, Rounding};

use crate::Recorder;
use crate::codec::{Nans, check_format, check_run_list};
use crate::run_list::{RunList, hex_words};

#[derive(Deserialize)]
struct Vectors {
    formats: BTreeMap<String, BTreeMap<String, String>>,
}

pub(super) fn run(text: &str, exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    for (name, lists) in serde_json::from_str::<Vectors>(text)?.formats {
        let format: FloatFormat = name.parse()?;
        let values =
            hex_words(lists.get("decode").with_context(|| format!("{name} has no decode"))?)?;
        ensure!(values.len() == 1 << format.bits(), "expected a value for each code of {name}");
        let values: Vec<_> = values.into_iter().map(f32::from_bits).collect();
        check_format(format, &values, exhaustive, recorder);
        for (source, list) in &lists {
            let saturating = |rounding| (Encoder::new(format).rounding(rounding), Nans::Skipped);
            let (encoder, nans) = match source.as_str() {
                "decode" => continue,
                "ml_dtypes" => {
                    let nans = if format.has_nan() { Nans::Covered } else { Nans::Skipped };
                    (Encoder::new(format).overflow(Overflow::NonFinite), nans)
                }
                "saturating_TiesToEven" => saturating(Rounding::NearestEven),
                "saturating_TiesToAway" => saturating(Rounding::NearestAway),
                "saturating_TowardZero" => saturating(Rounding::TowardZero),
                "saturating_TowardPositive" => saturating(Rounding::Up),
                "saturating_TowardNegative" => saturating(Rounding::Down),
                _ => bail!("expected a known run list for {name}, found {source:?}"),
            };
            check_run_list(
                format!("{name} {source}"),
                encoder,
                &RunList::parse(list)?,
                nans,
                recorder,
            );
        }
    }
    Ok(())
}
