//! A query as a straight-line program over registers, one for each index on its path.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Formula;
use crate::{CoordinateEdge, CoordinateGraph, CoordinateTag, Direction, QueryError};

/// A query whose path has been found, to evaluate at many indexes without searching or allocating.
///
/// It keeps what it needs of the graph, so later edits do not reach it. Clone it for each thread.
#[derive(Clone, Debug)]
pub struct CompiledQuery {
    steps: Vec<Step>,
    /// The registers that the steps read, one step's after another's.
    reads: Vec<usize>,
    /// The dimension in each register. The given ones come first.
    dimensions: Vec<CoordinateTag>,
    given: usize,
    /// Pairs of registers that two edges computed for one dimension.
    must_agree: Vec<[usize; 2]>,
    wanted: Vec<usize>,
    indexes: Vec<u64>,
    strides: Vec<u64>,
    answer: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Step {
    edge: CoordinateTag,
    formula: Formula,
    reads: Range<usize>,
    /// Always fresh registers, after all that the step reads.
    writes: Range<usize>,
}

impl CoordinateGraph {
    /// Prepares the query from `given` to `wanted`.
    ///
    /// Fails if there is no path, or if an edge on it has no formula or lacks a size or stride.
    pub fn compile(
        &self,
        direction: Direction,
        given: &[CoordinateTag],
        wanted: &[CoordinateTag],
    ) -> Result<CompiledQuery, QueryError> {
        given.iter().chain(wanted).try_for_each(|&tag| self.node(tag).map(drop))?;
        let path = self.path(given, wanted, direction, CoordinateEdge::is_transform)?;
        // A dimension on the path has no register until an edge produces it.
        let mut registers: FxHashMap<_, _> =
            path.iter().filter(|&&tag| self.node(tag).is_ok()).map(|&tag| (tag, None)).collect();
        if let Some(&wanted) = wanted.iter().find(|tag| !registers.contains_key(tag)) {
            return Err(QueryError::NoPath { wanted });
        }
        for (register, &dimension) in given.iter().enumerate() {
            if let Some(Some(_)) = registers.insert(dimension, Some(register)) {
                return Err(QueryError::GivenTwice { dimension });
            }
        }

        let (mut steps, mut reads, mut must_agree) = (Vec::new(), Vec::new(), Vec::new());
        let mut dimensions = given.to_vec();
        let computed = |register: Option<usize>| register.expect("a path lists producers first");
        for edge in path.into_iter().filter(|&tag| self.edge(tag).is_ok()) {
            let formula = Formula::new(self, edge, direction)?;
            let (first_read, first_write) = (reads.len(), dimensions.len());
            let operands = self.ordered(edge, direction.opposite());
            reads.extend(operands.iter().map(|operand| computed(registers[operand])));
            for result in self.ordered(edge, direction) {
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
        Ok(CompiledQuery {
            steps,
            reads,
            given: given.len(),
            must_agree,
            wanted: wanted.iter().map(|tag| computed(registers[tag])).collect(),
            indexes: vec![0; dimensions.len()],
            strides: vec![0; dimensions.len()],
            answer: vec![0; wanted.len()],
            dimensions,
        })
    }
}

impl CompiledQuery {
    /// The wanted indexes at `given`, both in the order they were compiled in.
    #[inline]
    pub fn indexes(&mut self, given: &[u64]) -> Result<&[u64], QueryError> {
        self.run(given)?;
        self.answer.iter_mut().zip(&self.wanted).for_each(|(to, &from)| *to = self.indexes[from]);
        Ok(&self.answer)
    }

    /// The wanted strides at `given`, as [`CoordinateGraph::strides`] defines them. They are 0 along
    /// a dimension that is not on the path.
    pub fn strides(
        &mut self,
        given: &[u64],
        (along, by): (CoordinateTag, u64),
    ) -> Result<&[u64], QueryError> {
        self.run(given)?;
        let pin = |strides: &mut [u64], dimensions: &[CoordinateTag]| {
            let registers = strides.iter_mut().zip(dimensions);
            registers.filter(|(_, tag)| **tag == along).for_each(|(stride, _)| *stride = by);
        };
        self.strides.fill(0);
        pin(&mut self.strides[..self.given], &self.dimensions);
        for Step { edge, formula, reads, writes } in &self.steps {
            let (known, results) = self.strides[..writes.end].split_at_mut(writes.start);
            formula.stride(*edge, &self.reads[reads.clone()], &self.indexes, known, results)?;
            pin(results, &self.dimensions[writes.start..]);
        }
        self.require_agreement(&self.strides)?;
        self.answer.iter_mut().zip(&self.wanted).for_each(|(to, &from)| *to = self.strides[from]);
        Ok(&self.answer)
    }

    fn run(&mut self, given: &[u64]) -> Result<(), QueryError> {
        if given.len() != self.given {
            return Err(QueryError::GivenCount { expected: self.given, found: given.len() });
        }
        self.indexes[..given.len()].copy_from_slice(given);
        for Step { edge, formula, reads, writes } in &self.steps {
            let (known, results) = self.indexes[..writes.end].split_at_mut(writes.start);
            formula.index(*edge, &self.reads[reads.clone()], known, results)?;
        }
        self.require_agreement(&self.indexes)
    }

    fn require_agreement(&self, values: &[u64]) -> Result<(), QueryError> {
        match self.must_agree.iter().find(|[first, second]| values[*first] != values[*second]) {
            Some(&[first, second]) => Err(QueryError::Conflict {
                dimension: self.dimensions[first],
                first: values[first],
                second: values[second],
            }),
            None => Ok(()),
        }
    }
}
