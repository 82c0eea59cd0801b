//! A query on numbers that is ready to run.

use super::program::Program;
use crate::{CoordinateGraph, CoordinateTag, Direction, QueryError};

/// A query whose path has been found, to evaluate at many indexes without searching or allocating.
///
/// It keeps what it needs of the graph, so later edits do not reach it. Clone it for each thread.
#[derive(Clone, Debug)]
pub struct CompiledQuery {
    pub(crate) program: Program<u64>,
    indexes: Vec<u64>,
    strides: Vec<u64>,
    answer: Vec<u64>,
}

impl CoordinateGraph {
    /// Prepares the query from `given` to `wanted`.
    ///
    /// Fails if there is no path, or if an edge on it has no formula or lacks a constant size or
    /// stride.
    pub fn compile(
        &self,
        direction: Direction,
        given: &[CoordinateTag],
        wanted: &[CoordinateTag],
    ) -> Result<CompiledQuery, QueryError> {
        Program::new(self, direction, given, wanted).map(CompiledQuery::new)
    }
}

impl CompiledQuery {
    pub(crate) fn new(program: Program<u64>) -> Self {
        let registers = || vec![0; program.dimensions.len()];
        let answer = vec![0; program.wanted.len()];
        Self { indexes: registers(), strides: registers(), answer, program }
    }

    /// The wanted indexes at `given`, both in the order they were compiled in. The given ones may
    /// be of any integer type.
    #[inline]
    pub fn indexes<I: Copy + TryInto<u64>>(&mut self, given: &[I]) -> Result<&[u64], QueryError> {
        self.load(given)?;
        self.run()?;
        let wanted = self.answer.iter_mut().zip(&self.program.wanted);
        wanted.for_each(|(to, &from)| *to = self.indexes[from]);
        Ok(&self.answer)
    }

    /// The wanted strides at `given`, as [`CoordinateGraph::strides`] defines them. They are 0 along
    /// a dimension that is not on the path.
    pub fn strides<I: Copy + TryInto<u64>>(
        &mut self,
        given: &[I],
        (along, by): (CoordinateTag, u64),
    ) -> Result<&[u64], QueryError> {
        self.load(given)?;
        self.run()?;
        let program = &self.program;
        let pin = |strides: &mut [u64], dimensions: &[CoordinateTag]| {
            let registers = strides.iter_mut().zip(dimensions);
            registers.filter(|(_, tag)| **tag == along).for_each(|(stride, _)| *stride = by);
        };
        self.strides.fill(0);
        pin(&mut self.strides[..program.given], &program.dimensions);
        for step in &program.steps {
            let (known, results) = self.strides[..step.writes.end].split_at_mut(step.writes.start);
            step.formula.stride(step.edge, program.reads(step), &self.indexes, known, results)?;
            pin(results, &program.dimensions[step.writes.start..]);
        }
        self.require_agreement(&self.strides)?;
        self.answer
            .iter_mut()
            .zip(&program.wanted)
            .for_each(|(to, &from)| *to = self.strides[from]);
        Ok(&self.answer)
    }

    #[inline]
    fn load<I: Copy + TryInto<u64>>(&mut self, given: &[I]) -> Result<(), QueryError> {
        if given.len() != self.program.given {
            return Err(QueryError::GivenCount {
                expected: self.program.given,
                found: given.len(),
            });
        }
        for (at, (register, &index)) in self.indexes.iter_mut().zip(given).enumerate() {
            *register = super::unsigned(index, || self.program.dimensions[at])?;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<(), QueryError> {
        for step in &self.program.steps {
            let (known, results) = self.indexes[..step.writes.end].split_at_mut(step.writes.start);
            step.formula.index(step.edge, self.program.reads(step), known, results)?;
        }
        self.require_agreement(&self.indexes)
    }

    fn require_agreement(&self, values: &[u64]) -> Result<(), QueryError> {
        let mut pairs = self.program.must_agree.iter();
        match pairs.find(|[first, second]| values[*first] != values[*second]) {
            Some(&[first, second]) => Err(QueryError::Conflict {
                dimension: self.program.dimensions[first],
                first: values[first],
                second: values[second],
            }),
            None => Ok(()),
        }
    }
}
