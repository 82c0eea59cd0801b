//! Named layouts against maps of which element each place holds, in both directions.

use anyhow::{Context, Result};
use serde::Deserialize;
use tensorbits::layout::{Conversion, Layout};

use crate::Recorder;
use crate::codec::at_each_level;

#[derive(Deserialize)]
struct Vectors {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    source_format: String,
    source_shape: Vec<i64>,
    storage_format: String,
    element_bits: u32,
    c0: Option<u32>,
    #[serde(default)]
    fill: u64,
    storage_shape: Vec<i64>,
    /// The number of the source element in each place, or -1 for padding.
    map: Vec<i64>,
}

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    let cases = serde_json::from_str::<Vectors>(text)?.cases;
    at_each_level(|level| {
        for case in &cases {
            let name = format!("{} on {level}", case.name);
            if let Err(error) = case.check(&name, recorder) {
                recorder.fail(format_args!("{name}: {error:#}"));
            }
        }
    });
    Ok(())
}

impl Case {
    fn check(&self, name: &str, recorder: &mut Recorder) -> Result<()> {
        let bits = self.element_bits;
        let (plain, stored): (Layout, Layout) =
            (self.source_format.parse()?, self.storage_format.parse()?);
        // Leave C0 to the default where that must give it.
        let c0 = self.c0.filter(|&c0| !matches!(bits, 4 | 8 | 16) || c0 != 256 / bits);
        let dims = &self.source_shape[..];
        let there = Conversion::new(plain, stored).c0(c0).plan(dims, bits)?;
        let back = Conversion::new(stored, plain).c0(c0).plan_for_target(dims, bits)?;
        let shape = there.target_shape();
        recorder.equal(format_args!("{name}, dims"), shape.dim_sizes(), &self.storage_shape);
        recorder.equal(format_args!("{name}, format"), shape.format().primary(), stored.format());

        // A narrow element cannot hold its own number, so the number goes through digit by digit.
        let count = there.source_shape().num_elements().context("the dims are unknown")? as u64;
        for shift in (0..=count.max(1).ilog2()).step_by(bits as usize) {
            let digit = |number: u64| (number + 1) >> shift;
            let source = bit_stream((0..count).map(digit), bits);
            let places = self.map.iter().map(|&number| number.try_into().map_or(self.fill, digit));
            let storage = bit_stream(places, bits);
            for (way, plan, from, expected) in
                [("there", &there, &source, &storage), ("back", &back, &storage, &source)]
            {
                let mut found = vec![0xA5; plan.target_len()];
                plan.run(from, &mut found)?;
                recorder.equal_slices(format_args!("{name}, {way}"), &found, expected);
            }
        }
        Ok(())
    }
}

/// The low `bits` bits of each value, lowest first.
fn bit_stream(values: impl Iterator<Item = u64>, bits: u32) -> Vec<u8> {
    let stream: Vec<_> =
        values.flat_map(|value| (0..bits).map(move |bit| value >> bit & 1)).collect();
    stream
        .chunks(8)
        .map(|byte| byte.iter().rev().fold(0, |high, &bit| high << 1 | bit as u8))
        .collect()
}
