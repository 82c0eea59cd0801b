//! Answers that follow from the sizes alone. Each says either "certainly" or "not known".

use super::IndexMap;
use crate::query::{Rule, SymbolicRun};
use crate::{Expr, QueryError};

impl IndexMap {
    /// The query on a symbol for each given dimension that has several indexes.
    fn run_on_symbols(&self) -> Option<SymbolicRun> {
        let index = |(at, range): (usize, &std::ops::Range<u64>)| match range.end - range.start {
            1 => (self.given[at], Expr::from(range.start)),
            _ => (self.given[at], Expr::placeholder(at)),
        };
        let given: Vec<_> = self.ranges.iter().enumerate().map(index).collect();
        SymbolicRun::of(&self.graph, self.direction, &given, &self.wanted).ok()
    }

    pub(super) fn proves_in_bounds(&self) -> bool {
        let tests = self.run_on_symbols().map(|run| run.bound_tests(&self.graph));
        tests.is_some_and(|tests| tests.is_empty())
    }

    /// Goes back from the wanted indexes, and marks each register that they determine.
    pub(super) fn proves_one_to_one(&self) -> bool {
        let Some(SymbolicRun { program, ranges, indexes, .. }) = self.run_on_symbols() else {
            return false;
        };
        let highest = |register: usize| ranges.highest(&indexes[register]).constant();
        let mut is_known: Vec<_> = indexes.iter().map(|index| index.constant().is_some()).collect();
        program.wanted.iter().for_each(|&register| is_known[register] = true);
        for step in program.steps.iter().rev() {
            let reads = program.reads(step);
            let can_be_undone = match &step.formula.rule {
                Rule::Select { .. } | Rule::Piecewise(_) => false,
                Rule::Dot { weights } => {
                    let unknown = weights.iter().zip(reads).filter(|(_, at)| !is_known[**at]);
                    strides_nest(unknown.map(|(weight, &at)| weight.constant().zip(highest(at))))
                }
                _ => true,
            };
            if can_be_undone && is_known[step.writes.clone()].iter().all(|&known| known) {
                reads.iter().for_each(|&register| is_known[register] = true);
            }
        }
        is_known[..program.given].iter().all(|&known| known)
    }

    /// The only point that gives `indexes`, or that there is none, from the opposite query.
    pub(super) fn run_backward(&self, indexes: &[u64]) -> Option<Option<Vec<u64>>> {
        // An index past its size would come back as another.
        (self.proves_one_to_one() && self.proves_in_bounds()).then_some(())?;
        let mut back =
            self.graph.compile(self.direction.opposite(), &self.wanted, &self.given).ok()?;
        let point = match back.indexes(indexes) {
            Err(QueryError::Padding { .. }) => return Some(None),
            point => point.ok()?,
        };
        let is_in_range =
            point.iter().zip(&self.ranges).all(|(index, range)| range.contains(index));
        let is_right = self.query.clone().indexes(point).is_ok_and(|found| found == indexes);
        Some((is_in_range && is_right).then(|| point.to_vec()))
    }
}

/// Whether each stride is more than the smaller ones reach. A part is a stride and a highest index.
fn strides_nest(parts: impl Iterator<Item = Option<(u64, u64)>>) -> bool {
    let Some(mut parts) = parts.collect::<Option<Vec<_>>>() else { return false };
    parts.retain(|&(_, highest)| highest > 0);
    parts.sort_unstable();
    let reach = parts.into_iter().try_fold(0_u64, |reach, (stride, highest)| {
        (stride > reach).then(|| stride.checked_mul(highest)?.checked_add(reach))?
    });
    reach.is_some()
}
