//! Rewrites a graph as a program of three operations on indexes.
//!
//! Each operation is one-to-one on the indexes in its range and uses its operands up. So a graph
//! that can be lowered sends no two elements to one place, whatever their number.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use tensorbits_graph::{CoordinateEdge, CoordinateGraph, CoordinateTag, Direction};

use super::trace;
use crate::LayoutError;

/// Operations on registers, each of which holds an index below its size. An unused register has
/// size 1, and so holds 0.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    /// The sizes of the first registers at the start: the dims other than 1.
    pub(super) dims: SmallVec<[usize; 6]>,
    pub(super) registers: usize,
    pub(super) operations: Vec<Operation>,
    /// The only register in use at the end.
    pub(super) result: usize,
    pub(super) places: usize,
    /// Whether the result's size is more than `places`, as when padding is cut off.
    pub(super) overhangs: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    /// Adds `left` to `register`, which grows to `size`.
    Pad { register: usize, left: usize, size: usize },
    /// `low = high * size of low + low`, after which `high` is unused.
    Merge { high: usize, low: usize },
    /// `high = low / by` and `low %= by`, where `by` divides the size of `low`.
    Divide { high: usize, low: usize, by: usize },
}

/// The register of an index, or `None` for one that is always 0.
type Index = Option<usize>;

/// Every method gives `None` for a graph that it cannot lower.
struct Lowering<'a> {
    graph: &'a CoordinateGraph,
    /// The dimensions that have been computed and not yet used up.
    live: BTreeMap<CoordinateTag, Index>,
    sizes: SmallVec<[usize; 16]>,
    /// The product of `sizes`, which only padding changes.
    volume: usize,
    operations: Vec<Operation>,
}

impl Program {
    /// The program for a graph that has one. Fails if it sends an element outside the buffer.
    pub(crate) fn of(
        graph: &CoordinateGraph,
        axes: &[CoordinateTag],
        offset: CoordinateTag,
    ) -> Result<Option<Self>, LayoutError> {
        Ok(match Self::lower(graph, axes, offset) {
            Some(program) if program.overhangs && !trace::fits(&program)? => None,
            program => program,
        })
    }

    fn lower(
        graph: &CoordinateGraph,
        axes: &[CoordinateTag],
        offset: CoordinateTag,
    ) -> Option<Self> {
        let (live, sizes, operations) = Default::default();
        let mut lowering = Lowering { graph, live, sizes, volume: 1, operations };
        for &axis in axes {
            let size = lowering.declared(axis)?;
            lowering.grow(1, size)?;
            let index = lowering.allocate(size);
            lowering.define(axis, index)?;
        }
        let dims = lowering.sizes.iter().copied().collect();
        let path = graph.path(axes, &[offset], Direction::Forward, CoordinateEdge::is_transform);
        for tag in path.ok()? {
            if let Ok(edge) = graph.edge(tag) {
                lowering.edge(tag, edge)?;
            }
        }
        // Padding may stick out of the buffer, but not so far as to bloat a temporary one.
        let index = lowering.live.remove(&offset)?;
        let places = lowering.declared(offset)?;
        let size = lowering.size(index);
        (size == lowering.volume && size / 2 <= places).then_some(())?;
        let result = lowering.pad(index, 0, size.max(places))?.unwrap_or(0);
        let registers = lowering.sizes.len().max(1);
        let overhangs = size > places;
        Some(Self { dims, registers, operations: lowering.operations, result, places, overhangs })
    }
}

impl Lowering<'_> {
    fn edge(&mut self, tag: CoordinateTag, edge: &CoordinateEdge) -> Option<()> {
        use CoordinateEdge::*;
        let inputs = self.graph.neighbours(tag, Direction::Reverse).ok()?;
        let outputs = self.graph.neighbours(tag, Direction::Forward).ok()?;
        let (output, index) = match (edge, &inputs[..], &outputs[..]) {
            (Tile, &[input], &[first, ref rest @ ..]) => (first, self.tile(input, rest)?),
            (Flatten, &[first, ref rest @ ..], &[output]) => (output, self.flatten(first, rest)?),
            (Join, _, &[output]) => (output, self.join(&inputs)?),
            (PassThrough, &[input], &[output]) => (output, self.live.remove(&input)?),
            (&Pad { left }, &[input], &[output]) => {
                let index = self.live.remove(&input)?;
                let left = usize::try_from(left).ok()?;
                // The padding on the right is added by whatever reads the output's size.
                (output, self.pad(index, left, self.size(index).checked_add(left)?)?)
            }
            (Inherit | MakeOutput, ..) if inputs.len() == outputs.len() => {
                return inputs.iter().zip(outputs).try_for_each(|(input, output)| {
                    let index = self.live.remove(input)?;
                    self.define(output, index)
                });
            }
            _ => return None,
        };
        self.define(output, index)
    }

    /// Defines the `inner` outputs, and gives the first.
    fn tile(&mut self, input: CoordinateTag, inner: &[CoordinateTag]) -> Option<Index> {
        let block = inner.iter().try_fold(1, |size, &tag| self.declared(tag)?.checked_mul(size))?;
        let index = self.live.remove(&input)?;
        let mut index = self.pad(index, 0, self.size(index).checked_next_multiple_of(block)?)?;
        for &output in inner.iter().rev() {
            let size = self.size(index);
            let by = self.declared(output)?;
            let digit = match index {
                Some(_) if by == size => index.take(),
                Some(low) if by > 1 => {
                    let high = self.allocate(size / by)?;
                    self.sizes[low] = by;
                    self.operations.push(Operation::Divide { high, low, by });
                    index.replace(high)
                }
                _ => None,
            };
            self.define(output, digit)?;
        }
        Some(index)
    }

    fn flatten(&mut self, first: CoordinateTag, rest: &[CoordinateTag]) -> Option<Index> {
        rest.iter().try_fold(self.live.remove(&first)?, |high, input| {
            let low = self.live.remove(input)?;
            self.merge(high, low, self.declared(*input)?)
        })
    }

    /// A Join is a Flatten with gaps, if each stride clears all that the smaller ones span.
    fn join(&mut self, inputs: &[CoordinateTag]) -> Option<Index> {
        let terms = inputs.iter().map(|input| {
            let stride = usize::try_from(self.graph.node(*input).ok()?.stride()?).ok()?;
            Some((stride, self.live.remove(input)?))
        });
        let mut terms = terms.collect::<Option<Vec<_>>>()?;
        terms.retain(|(_, index)| index.is_some());
        terms.sort_unstable();
        terms.into_iter().try_fold(None, |low, (stride, high)| self.merge(high, low, stride))
    }

    /// `high * stride + low`.
    fn merge(&mut self, high: Index, low: Index, stride: usize) -> Option<Index> {
        if high.is_none() {
            return Some(low);
        }
        let low = self.pad(low, 0, stride)?;
        let (Some(high), Some(low)) = (high, low) else { return Some(high) };
        self.sizes[low] *= std::mem::replace(&mut self.sizes[high], 1);
        self.operations.push(Operation::Merge { high, low });
        Some(Some(low))
    }

    fn pad(&mut self, index: Index, left: usize, size: usize) -> Option<Index> {
        if size <= self.size(index) {
            return (size == self.size(index)).then_some(index);
        }
        self.grow(self.size(index), size)?;
        let register = index.or_else(|| self.allocate(size))?;
        self.sizes[register] = size;
        self.operations.push(Operation::Pad { register, left, size });
        Some(Some(register))
    }

    fn grow(&mut self, from: usize, to: usize) -> Option<()> {
        let volume = (self.volume / from).checked_mul(to)?;
        self.volume = (1..=isize::MAX as usize).contains(&volume).then_some(volume)?;
        Some(())
    }

    /// Registers in use have sizes of 2 or more and a bounded product, so there are under 64.
    fn allocate(&mut self, size: usize) -> Index {
        (size > 1).then(|| {
            let register = self.sizes.iter().position(|&size| size == 1).unwrap_or_else(|| {
                self.sizes.push(1);
                self.sizes.len() - 1
            });
            self.sizes[register] = size;
            register
        })
    }

    fn define(&mut self, dimension: CoordinateTag, index: Index) -> Option<()> {
        self.live.insert(dimension, index).is_none().then_some(())
    }

    fn size(&self, index: Index) -> usize {
        index.map_or(1, |register| self.sizes[register])
    }

    fn declared(&self, dimension: CoordinateTag) -> Option<usize> {
        self.graph.node(dimension).ok()?.size()?.try_into().ok()
    }
}
