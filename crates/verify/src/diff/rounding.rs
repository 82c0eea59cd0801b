//! Tells whether the two sides are neighbours that two roundings would give.

use tensorbits_minifloat::{Encoder, FloatFormat, Floats};

use super::comparison::{Comparison, TELLING};
use super::report::{Cause, Explanation};
use crate::cells::{Cells, Number};

/// Multiplying by a rounded reciprocal moves a value by less than this share of a step.
const NEAR_TIE: f64 = 1e-4;

/// What all the differences seen so far have in common.
#[derive(Clone, Copy)]
struct Neighbours {
    count: usize,
    toward_zero: bool,
    away_from_zero: bool,
    up: bool,
    down: bool,
}

impl Neighbours {
    /// Calls `values_at` for each difference of one step, which gives the two values or refuses
    /// them. Rounding cannot make two sides differ by more. Zeros may differ in sign.
    fn among(
        comparison: &Comparison<'_>,
        differences: impl Iterator<Item = usize>,
        mut values_at: impl FnMut(usize) -> Option<[f64; 2]>,
    ) -> Option<Self> {
        let rank = comparison.number().ranking();
        let mut seen =
            Self { count: 0, toward_zero: true, away_from_zero: true, up: true, down: true };
        for index in differences {
            let steps =
                rank(comparison.got.code(index))?.abs_diff(rank(comparison.want.code(index))?);
            let [got, want] = match steps {
                0 => continue,
                1 => values_at(index)?,
                _ => return None,
            };
            seen.count += 1;
            seen.toward_zero &= got.abs() < want.abs();
            seen.away_from_zero &= got.abs() > want.abs();
            seen.up &= got > want;
            seen.down &= got < want;
        }
        (seen.count > 0).then_some(seen)
    }

    fn direction(self) -> Option<&'static str> {
        let phrases = [
            (self.toward_zero, "nearer to zero"),
            (self.away_from_zero, "further from zero"),
            (self.up, "greater"),
            (self.down, "less"),
        ];
        phrases.into_iter().find_map(|(holds, phrase)| holds.then_some(phrase))
    }
}

/// Without the source, only a bias shows a rounding: in one direction on a large share of the
/// values, or away from zero on even codes alone, which is what ties would give.
pub(super) fn from_bias(
    comparison: &Comparison<'_>,
    differences: impl Iterator<Item = usize>,
    cause: Cause,
) -> Option<Explanation> {
    let Comparison { got, want, .. } = comparison;
    let mut odd_in_got = 0;
    let neighbours = Neighbours::among(comparison, differences, |index| {
        odd_in_got += (got.code(index) & 1) as usize;
        Some([got.value(index), want.value(index)])
    })?;
    let count = neighbours.count;
    let direction = neighbours.direction().filter(|_| count >= TELLING)?;
    let are_ties = (neighbours.away_from_zero && odd_in_got == count)
        || (neighbours.toward_zero && odd_in_got == 0);
    if are_ties && cause == Cause::Rounding {
        let detail = "one side sends ties to even, and the other away from zero";
        return Some(Explanation::new(cause, detail, count));
    }
    let detail = format!("got is always one step {direction}");
    (8 * count >= want.len()).then(|| Explanation::new(cause, detail, count))
}

/// Every source value must lie between the two that were made of it. `values_at` gives those with
/// their scales.
pub(super) fn from_source(
    comparison: &Comparison<'_>,
    differences: impl Iterator<Item = usize>,
    source: Floats<'_>,
    values_at: impl Fn(usize) -> [f64; 2],
) -> Option<Explanation> {
    let mut furthest_from_tie = 0.0_f64;
    let neighbours = Neighbours::among(comparison, differences, |index| {
        let [got, want] = values_at(index);
        let from_tie = ((source.value(index) - want) / (got - want) - 0.5).abs();
        furthest_from_tie = furthest_from_tie.max(from_tie);
        (from_tie <= 0.5 + NEAR_TIE).then_some([got, want])
    })?;
    let count = neighbours.count;
    let is_telling = count >= TELLING / 2 || 5 * count >= source.len();
    let (cause, detail) = match neighbours.direction() {
        Some(direction) if furthest_from_tie == 0.0 => {
            (Cause::Rounding, format!("only ties differ, and got is always {direction}"))
        }
        _ if furthest_from_tie < NEAR_TIE && comparison.part.is_some() => (
            Cause::ReciprocalScale,
            "only near ties differ, as when one side multiplies by a scale's reciprocal".into(),
        ),
        _ if furthest_from_tie < NEAR_TIE => (Cause::Rounding, "only near ties differ".into()),
        Some(direction) if is_telling => {
            (Cause::Rounding, format!("got is always the source's neighbour that is {direction}"))
        }
        None if count >= TELLING => (
            Cause::Rounding,
            "both are neighbours of the source, as in stochastic or double rounding".into(),
        ),
        _ => return None,
    };
    Some(Explanation::new(cause, detail, count))
}

/// The format in which `bytes` hold the nearest codes to `source`, if there is one.
pub(super) fn format_of(bytes: &Cells<'_>, source: Floats<'_>) -> Option<Number> {
    let sample = (0..source.len()).step_by((source.len() / 256) | 1);
    let values: Vec<_> = sample.clone().map(|index| source.value(index)).collect();
    let matches = |format| {
        let nearest = Encoder::new(format).encode(&values).unwrap_or_default();
        sample.clone().zip(nearest).filter(|&(index, code)| code == bytes.bytes[index]).count()
    };
    // Of formats that fit equally well, the first is the usual one.
    let best = FloatFormat::ALL.iter().rev().copied().max_by_key(|&format| matches(format))?;
    (4 * matches(best) >= 3 * values.len()).then_some(Number::Narrow(best))
}
