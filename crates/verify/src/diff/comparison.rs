//! Two arrays of one type, and where they differ.

use tensorbits_quant::Part;

use super::report::{Difference, PartDiff};
use crate::Pattern;
use crate::cells::{Cells, Number};
use crate::operand::unravel;

/// The differences that a report lists.
const LISTED: usize = 5;
/// The differences that a cause is tried on before it is tried on the whole array.
const SAMPLED: usize = 64;
/// Fewer differences than this could show a regularity by chance.
pub(super) const TELLING: usize = 16;

pub(super) struct Comparison<'a> {
    pub(super) part: Option<Part>,
    pub(super) got: Cells<'a>,
    pub(super) want: Cells<'a>,
    pub(super) differs: Vec<bool>,
    pub(super) count: usize,
    pub(super) pattern: Pattern,
    /// Some of the differences, evenly spread.
    pub(super) sample: Vec<usize>,
}

/// The indexes of the flags that are set. Long stretches without one are passed over quickly.
fn set_in(flags: &[bool]) -> impl Iterator<Item = usize> + Clone {
    const STRETCH: usize = 64;
    let stretches = flags.chunks(STRETCH).enumerate();
    let marked = stretches.filter(|(_, flags)| flags.iter().fold(false, |any, flag| any | flag));
    marked.flat_map(|(stretch, flags)| {
        (stretch * STRETCH..).zip(flags).filter_map(|(index, &flag)| flag.then_some(index))
    })
}

fn unequal<const SIZE: usize>(got: &[u8], want: &[u8]) -> Vec<bool> {
    let pairs = got.as_chunks::<SIZE>().0.iter().zip(want.as_chunks::<SIZE>().0);
    pairs.map(|(got, want)| got != want).collect()
}

impl<'a> Comparison<'a> {
    /// The two must have the same type and length. Two NaNs are equal whatever their bits.
    pub(super) fn new(part: Option<Part>, got: Cells<'a>, want: Cells<'a>) -> Self {
        let mut differs = match want.number.size() {
            1 => unequal::<1>(&got.bytes, &want.bytes),
            2 => unequal::<2>(&got.bytes, &want.bytes),
            4 => unequal::<4>(&got.bytes, &want.bytes),
            _ => unequal::<8>(&got.bytes, &want.bytes),
        };
        let is_nan = want.number.nan_test();
        let both_nan = set_in(&differs).filter(|&at| is_nan(got.code(at)) && is_nan(want.code(at)));
        both_nan.collect::<Vec<_>>().into_iter().for_each(|index| differs[index] = false);
        let pattern = Pattern::of(&differs, &want.dims);
        let count = pattern.count();
        // An odd step does not fall in with a power-of-two stride.
        let sample = set_in(&differs).step_by((count / SAMPLED) | 1).collect();
        Self { part, got, want, differs, count, pattern, sample }
    }

    pub(super) fn number(&self) -> Number {
        self.want.number
    }

    /// The indexes of the elements that differ.
    pub(super) fn differences(&self) -> impl Iterator<Item = usize> + Clone {
        set_in(&self.differs)
    }

    /// Whether `holds` for every difference.
    pub(super) fn all_differences(&self, holds: impl Fn(usize) -> bool) -> bool {
        self.sample.iter().copied().chain(self.differences()).all(holds)
    }

    /// Tries a cause that would change every element, or every one in the pattern's region. `fits`
    /// says whether an element is what the cause would have made it. Gives the differences that
    /// are explained, if that is most of them.
    pub(super) fn try_everywhere(&self, fits: impl Fn(usize) -> bool) -> Option<usize> {
        if 2 * self.sample.iter().filter(|&&index| fits(index)).count() < self.sample.len() {
            return None;
        }
        let counts = |index| self.count < TELLING || self.pattern.contains(index);
        let allowed = self.count / 4;
        let misses = (0..self.differs.len()).filter(|&index| !fits(index) && counts(index));
        let misses = misses.take(allowed + 1).count();
        (misses <= allowed).then(|| self.count - misses)
    }

    /// `block_of` gives the block of an element.
    pub(super) fn report(&self, block_of: impl Fn(usize) -> Option<usize>) -> PartDiff {
        let rank = self.number().ranking();
        let steps_at = |index| {
            let steps = rank(self.got.code(index))?.abs_diff(rank(self.want.code(index))?);
            Some(u64::try_from(steps).unwrap_or(u64::MAX))
        };
        let describe = |index| Difference {
            index: unravel(index, &self.want.dims),
            block: block_of(index),
            byte: self.got.byte_of(index),
            got: self.got.value(index),
            want: self.want.value(index),
            got_bits: self.got.code(index),
            want_bits: self.want.code(index),
            steps: steps_at(index),
        };
        let mut report = PartDiff {
            part: self.part,
            count: self.count,
            total: self.differs.len(),
            by_one_step: 0,
            nans: 0,
            most_steps: 0,
            pattern: self.pattern.clone(),
            first: self.differences().take(LISTED).map(describe).collect(),
        };
        self.differences().map(steps_at).for_each(|steps| {
            report.by_one_step += usize::from(steps == Some(1));
            report.nans += usize::from(steps.is_none());
            report.most_steps = report.most_steps.max(steps.unwrap_or(0));
        });
        report
    }
}
