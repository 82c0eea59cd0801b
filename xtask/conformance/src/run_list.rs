//! Run lists: one list of steps gives the code of all 2^32 f32 inputs.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use tensorbits::minifloat::{Overflow, Rounding};

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();

/// Pairs of f32 bits and a code, ascending. Each code holds up to the next pair's bits.
#[derive(Clone, Debug)]
pub(crate) struct RunList(Vec<(u32, u8)>);

/// Reads space-separated hexadecimal words.
pub(crate) fn hex_words(text: &str) -> Result<Vec<u32>> {
    let word = |word| {
        u32::from_str_radix(word, 16).with_context(|| format!("expected hex, found {word:?}"))
    };
    text.split([' ', ':']).map(word).collect()
}

impl RunList {
    /// Reads `bits:code` pairs.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let words = hex_words(text)?;
        let (pairs, rest) = words.as_chunks::<2>();
        let ascending = pairs.is_sorted_by(|left, right| left[0] < right[0]);
        ensure!(
            rest.is_empty() && pairs[0][0] == 0 && ascending,
            "expected ascending pairs from 0"
        );
        pairs
            .iter()
            .map(|&[bits, code]| Ok((bits, code.try_into()?)))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// What a deterministic mode must give for the numbers, worked out from nothing but the
    /// `values` of the codes.
    pub(crate) fn from_values(values: &[f32], rounding: Rounding, overflow: Overflow) -> Self {
        let find = |wanted: fn(f32) -> bool, negative: bool| {
            let mut codes = (0..values.len()).filter(|&code| wanted(values[code]));
            let signed = codes.clone().find(|&code| values[code].is_sign_negative() == negative);
            signed.or(codes.next()).map(|code| code as u8)
        };
        let mut steps = Vec::new();
        for (negative, sign) in [(false, 0), (true, SIGN)] {
            let mut ladder: Vec<(f64, u8)> = (0..values.len())
                .filter(|&code| values[code].is_finite() && values[code] != 0.0)
                .filter(|&code| values[code].is_sign_negative() == negative)
                .map(|code| (values[code].abs().into(), code as u8))
                .chain(find(|value| value == 0.0, negative).map(|code| (0.0, code)))
                .collect();
            ladder.sort_by(|left, right| left.0.total_cmp(&right.0));
            let beyond = find(f32::is_infinite, negative).or(find(f32::is_nan, negative));
            let beyond = beyond.filter(|_| overflow == Overflow::NonFinite);
            let Some(&(least, first)) = ladder.first() else {
                // Without negative numbers, only a saturating −0 is not NaN.
                steps.extend([(sign, beyond.unwrap_or(0)), (sign + 1, u8::MAX)]);
                continue;
            };
            steps.push((sign, beyond.filter(|_| least > 0.0).unwrap_or(first)));
            steps.push((sign + 1, first));
            let truncates = matches!(
                (rounding, negative),
                (Rounding::TowardZero, _) | (Rounding::Up, true) | (Rounding::Down, false)
            );
            if let (Some(code), false) = (beyond, truncates) {
                ladder.push((next_value(&ladder), code));
            }
            for pair in ladder.windows(2) {
                let ((low, low_code), (high, code)) = (pair[0], pair[1]);
                let middle = (((low + high) / 2.0) as f32).to_bits();
                let first = match rounding {
                    Rounding::NearestEven => middle + u32::from(low_code % 2 == 0),
                    Rounding::NearestAway => middle,
                    _ if truncates => (high as f32).to_bits(),
                    _ => (low as f32).to_bits() + 1,
                };
                steps.push((sign + first, code));
            }
            steps.extend(beyond.map(|code| (sign + INFINITY, code)));
        }
        Self(steps)
    }

    pub(crate) fn code_at(&self, bits: u32) -> u8 {
        self.0[self.0.partition_point(|&(start, _)| start <= bits) - 1].1
    }

    /// Every step with both its neighbours.
    pub(crate) fn probes(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|&(bits, _)| [bits.wrapping_sub(1), bits, bits.wrapping_add(1)])
    }

    /// The runs, cut to `range`.
    pub(crate) fn within(
        &self,
        range: RangeInclusive<u32>,
    ) -> impl Iterator<Item = (RangeInclusive<u32>, u8)> {
        let (first, last) = range.into_inner();
        let ends = self.0[1..].iter().map(|&(bits, _)| bits - 1).chain([u32::MAX]);
        let runs = self
            .0
            .iter()
            .zip(ends)
            .map(move |(&(start, code), end)| (start.max(first)..=end.min(last), code));
        runs.filter(|(run, _)| !run.is_empty())
    }
}

/// The value that would follow the largest: one more step of the top binade's size. A largest
/// value that is a power of two opens a binade, whose step is twice the last.
fn next_value(ladder: &[(f64, u8)]) -> f64 {
    let (below, largest) = (ladder[ladder.len() - 2].0, ladder[ladder.len() - 1].0);
    let opens_binade = largest.to_bits() << 12 == 0;
    largest + (largest - below) * if opens_binade { 2.0 } else { 1.0 }
}
