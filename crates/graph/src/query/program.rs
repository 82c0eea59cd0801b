//! A query as a straight-line program over registers, one for each index on its path.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::formula::{Formula, Number};
use crate::{CoordinateEdge, CoordinateGraph, CoordinateTag, Direction, QueryError};

#[derive(Clone, Debug)]
pub(crate) struct Program<N> {
    pub(crate) steps: Vec<Step<N>>,
    /// The registers that the steps read, one step's after another's.
    reads: Vec<usize>,
    /// The dimension in each register. The given ones come first.
    pub(crate) dimensions: Vec<CoordinateTag>,
    pub(crate) given: usize,
    /// Pairs of registers that two edges computed for one dimension.
    pub(super) must_agree: Vec<[usize; 2]>,
    pub(crate) wanted: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Step<N> {
    pub(super) edge: CoordinateTag,
    pub(crate) formula: Formula<N>,
    reads: Range<usize>,
    /// Always fresh registers, after all that the step reads.
    pub(crate) writes: Range<usize>,
}

impl<N> Program<N> {
    /// The registers that `step` reads, by slot.
    #[inline]
    pub(crate) fn reads(&self, step: &Step<N>) -> &[usize] {
        &self.reads[step.reads.clone()]
    }
}

impl<N: Number> Program<N> {
    pub(crate) fn new(
        graph: &CoordinateGraph,
        direction: Direction,
        given: &[CoordinateTag],
        wanted: &[CoordinateTag],
    ) -> Result<Self, QueryError> {
        given.iter().chain(wanted).try_for_each(|&tag| graph.node(tag).map(drop))?;
        let path = graph.path(given, wanted, direction, CoordinateEdge::is_transform)?;
        // A dimension on the path has no register until an edge produces it.
        let mut registers: FxHashMap<_, _> =
            path.iter().filter(|&&tag| graph.node(tag).is_ok()).map(|&tag| (tag, None)).collect();
        if let Some(&wanted) = wanted.iter().find(|tag| !registers.contains_key(tag)) {
            return Err(no_path(graph, direction, given, wanted));
        }
        for (register, &dimension) in given.iter().enumerate() {
            if let Some(Some(_)) = registers.insert(dimension, Some(register)) {
                return Err(QueryError::GivenTwice { dimension });
            }
        }

        let mut steps = Vec::new();
        let mut reads = Vec::new();
        let mut must_agree = Vec::new();
        let mut dimensions = given.to_vec();
        let computed = |register: Option<usize>| register.expect("a path lists producers first");
        for edge in path.into_iter().filter(|&tag| graph.edge(tag).is_ok()) {
            let formula = Formula::new(graph, edge, direction)?;
            let (first_read, first_write) = (reads.len(), dimensions.len());
            let operands = graph.ordered(edge, direction.opposite());
            reads.extend(operands.iter().map(|operand| computed(registers[operand])));
            for result in graph.ordered(edge, direction) {
                match registers.get_mut(&result) {
                    Some(register @ None) => *register = Some(dimensions.len()),
                    Some(&mut Some(first)) if first >= given.len() => {
                        must_agree.push([first, dimensions.len()]);
                    }
                    _ => {}
                }
                dimensions.push(result);
            }
            let (reads, writes) = (first_read..reads.len(), first_write..dimensions.len());
            steps.push(Step { edge, formula, reads, writes });
        }
        let wanted = wanted.iter().map(|tag| computed(registers[tag])).collect();
        Ok(Self { steps, reads, dimensions, given: given.len(), must_agree, wanted })
    }
}

/// The error for a dimension that cannot be reached. It names the dimensions that `wanted` depends
/// on, and that are neither given nor computed from any other.
#[cold]
fn no_path(
    graph: &CoordinateGraph,
    direction: Direction,
    given: &[CoordinateTag],
    wanted: CoordinateTag,
) -> QueryError {
    const MOST_NAMED: usize = 8;
    let back = direction.opposite();
    let unreached = graph.unreached(given, wanted, direction, CoordinateEdge::is_transform);
    let mut seen = FxHashSet::default();
    let mut waiting = vec![wanted];
    let mut missing = Vec::new();
    while let Some(tag) = waiting.pop().filter(|_| missing.len() < MOST_NAMED) {
        if !unreached.contains(&tag) || !seen.insert(tag) {
            continue;
        }
        let before =
            graph.nodes_across(tag, back, CoordinateEdge::is_transform).unwrap_or_default();
        if before.is_empty() {
            missing.extend(graph.node(tag).map(|node| (tag, node.clone())));
        }
        waiting.extend(before.into_iter().rev());
    }
    QueryError::NoPath { wanted, missing }
}
