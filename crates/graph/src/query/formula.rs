//! What one edge computes in one direction, with its sizes and strides looked up.

use smallvec::SmallVec;

use crate::expr::Ranges;
use crate::hypergraph::Tags;
use crate::{
    CoordinateEdge, CoordinateGraph, CoordinateTag, Dimension, Direction, Expr, Piecewise,
    QueryError,
};

/// What sizes and strides are read as: `u64` for a query on numbers, and `Expr` for one on symbols.
pub(crate) trait Number: Clone + From<u64> {
    fn size_of(dimension: &Dimension) -> Option<Self>;
    fn stride_of(dimension: &Dimension) -> Option<Self>;
    fn as_constant(&self) -> Option<u64>;
    /// `None` on overflow.
    fn checked_sum(&self, other: &Self) -> Option<Self>;
    /// `None` on overflow.
    fn checked_product(&self, other: &Self) -> Option<Self>;
}

type Numbers<N> = SmallVec<[N; 4]>;

#[derive(Clone, Debug)]
pub(crate) struct Formula<N> {
    pub(crate) rule: Rule<N>,
    pub(super) carries_strides: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Rule<N> {
    Copy,
    Dot {
        weights: Numbers<N>,
    },
    /// Undoes a `Dot`. The parts go from the largest stride down, and leave out those of size 1.
    Undot {
        parts: Box<[Part<N>]>,
    },
    /// `sizes` leaves out the first result, which is not wrapped.
    Unpack {
        sizes: Numbers<N>,
    },
    /// `starts` ends early if `unsized_part` keeps the later ones from being known.
    Select {
        starts: Numbers<N>,
        unsized_part: Option<CoordinateTag>,
    },
    Piecewise(Box<Piecewise>),
    Add {
        left: u64,
    },
    Crop {
        left: u64,
        size: N,
    },
    Xor {
        mask: u64,
    },
    Swizzle(BitMove),
}

#[derive(Clone, Debug)]
pub(crate) struct Part<N> {
    pub(super) slot: usize,
    pub(super) stride: N,
    /// `None` for the first part, which is not wrapped.
    pub(super) size: Option<N>,
}

/// XORs the bits `mask << from` into the bits `mask << to`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BitMove {
    pub(super) mask: u64,
    pub(super) from: u32,
    pub(super) to: u32,
}

impl BitMove {
    #[inline]
    pub(crate) fn apply(self, index: u64) -> u64 {
        index ^ (((index >> self.from) & self.mask) << self.to)
    }
}

/// An edge, with the nodes it reads and writes in one direction.
struct Operands<'a> {
    graph: &'a CoordinateGraph,
    edge: CoordinateTag,
    reads: Tags<Dimension>,
    writes: Tags<Dimension>,
}

impl<N: Number> Formula<N> {
    pub(crate) fn new(
        graph: &CoordinateGraph,
        edge: CoordinateTag,
        direction: Direction,
    ) -> Result<Self, QueryError> {
        use CoordinateEdge::*;
        use Direction::{Forward, Reverse};

        let kind = graph.edge(edge)?;
        let reads = graph.ordered(edge, direction.opposite());
        let writes = graph.ordered(edge, direction);
        let shape = (reads.len(), writes.len());
        let operands = Operands { graph, edge, reads, writes };
        let undefined = || {
            let (inputs, outputs) = if direction == Forward { shape } else { (shape.1, shape.0) };
            QueryError::Undefined { edge, kind: kind.name(), direction, inputs, outputs }
        };
        let rule = match (kind, direction, shape) {
            (Flatten, Forward, (1.., 1)) | (Tile, Reverse, (1.., 1)) => operands.pack()?,
            (Flatten, Reverse, (1, 1..)) | (Tile, Forward, (1, 1..)) => operands.unpack()?,
            (Join, Forward, (1.., 1)) | (Split, Reverse, (1.., 1)) => operands.dot()?,
            (Join, Reverse, (1, 1..)) | (Split, Forward, (1, 1..)) => {
                operands.undot()?.ok_or_else(undefined)?
            }
            (Sunder, _, (2.., 1)) => operands.select()?,
            (PiecewiseAffineJoin(pieces), _, (1.., 1)) => operands.piecewise(pieces)?,
            (PassThrough, _, (1, 1)) => Rule::Copy,
            (Inherit | MakeOutput, _, (reads @ 1.., writes)) if reads == writes => Rule::Copy,
            (&Pad { left }, Forward, (1, 1)) => Rule::Add { left },
            (&Pad { left }, Reverse, (1, 1)) => {
                Rule::Crop { left, size: operands.size(operands.writes[0])? }
            }
            (Xor, _, (2, 2)) => operands.xor()?,
            (&Swizzle { bits, base, shift }, _, (1, 1)) => operands.swizzle(bits, base, shift)?,
            _ => return Err(undefined()),
        };
        let carries_strides = !matches!(rule, Rule::Undot { .. })
            && !matches!(
                (kind, direction, shape),
                (Inherit | MakeOutput | Xor | Swizzle { .. }, ..) | (Flatten, Reverse, (1, 1))
            );
        Ok(Self { rule, carries_strides })
    }

    /// Fails if some indexes would need a size that is missing.
    pub(crate) fn require_complete(&self, edge: CoordinateTag) -> Result<(), QueryError> {
        match self.rule {
            Rule::Select { unsized_part: Some(dimension), .. } => {
                Err(QueryError::MissingSize { edge, dimension })
            }
            _ => Ok(()),
        }
    }
}

impl Operands<'_> {
    fn size<N: Number>(&self, dimension: CoordinateTag) -> Result<N, QueryError> {
        let node = self.graph.node(dimension)?;
        N::size_of(node).ok_or_else(|| match node.size_expr() {
            Some(found) => QueryError::NotConstant { dimension, found },
            None => QueryError::MissingSize { edge: self.edge, dimension },
        })
    }

    fn stride<N: Number>(&self, dimension: CoordinateTag) -> Result<N, QueryError> {
        let node = self.graph.node(dimension)?;
        N::stride_of(node).ok_or_else(|| match node.stride_expr() {
            Some(found) => QueryError::NotConstant { dimension, found },
            None => QueryError::MissingStride { edge: self.edge, dimension },
        })
    }

    fn require(&self, holds: bool, expected: &'static str, found: u64) -> Result<(), QueryError> {
        if holds { Ok(()) } else { Err(QueryError::Parameter { edge: self.edge, expected, found }) }
    }

    fn pack<N: Number>(&self) -> Result<Rule<N>, QueryError> {
        let mut weights = Numbers::from_elem(N::from(1), self.reads.len());
        for slot in (1..weights.len()).rev() {
            let weight = weights[slot].checked_product(&self.size(self.reads[slot])?);
            weights[slot - 1] = weight.ok_or_else(|| overflow(self.edge))?;
        }
        Ok(Rule::Dot { weights })
    }

    fn unpack<N: Number>(&self) -> Result<Rule<N>, QueryError> {
        let sizes = self.writes[1..].iter().map(|&node| self.size(node));
        let sizes: Numbers<N> = sizes.collect::<Result<_, _>>()?;
        let has_zero = sizes.iter().any(|size| size.as_constant() == Some(0));
        self.require(!has_zero, "a size above 0 to divide by", 0)?;
        Ok(Rule::Unpack { sizes })
    }

    fn dot<N: Number>(&self) -> Result<Rule<N>, QueryError> {
        let weights = self.reads.iter().map(|&dimension| self.stride(dimension));
        Ok(Rule::Dot { weights: weights.collect::<Result<_, _>>()? })
    }

    fn undot<N: Number>(&self) -> Result<Option<Rule<N>>, QueryError> {
        let Some(slots) = self.nested_slots() else { return Ok(None) };
        let part = |(rank, slot): (usize, usize)| {
            let size = (rank > 0).then(|| self.size(self.writes[slot])).transpose()?;
            Ok(Part { slot, stride: self.stride(self.writes[slot])?, size })
        };
        let parts = slots.into_iter().enumerate().map(part).collect::<Result<_, QueryError>>()?;
        Ok(Some(Rule::Undot { parts }))
    }

    /// The written slots from the largest stride down, if the strides *nest*: each is more than the
    /// highest offset that the smaller ones reach together.
    fn nested_slots(&self) -> Option<Vec<usize>> {
        let mut parts = Vec::new();
        for (slot, &tag) in self.writes.iter().enumerate() {
            let node = self.graph.node(tag).ok()?;
            if node.size() != Some(1) {
                parts.push((slot, node.stride_expr()?, node.size_expr()));
            }
        }
        // Symbolic strides are ordered at a trial value. The order is then proved for all values.
        parts.sort_by_cached_key(|(_, stride, _)| {
            let trial: Vec<_> = stride.names().into_iter().map(|name| (name, 101)).collect();
            stride.evaluate(&trial).unwrap_or(u64::MAX)
        });
        let mut reach = Some(Expr::from(0));
        for (rank, (_, stride, size)) in parts.iter().enumerate() {
            let below = reach?;
            let is_symbolic_first = rank == 0 && stride.constant().is_none();
            (is_symbolic_first || Ranges::NONE.is_below(&below, stride)).then_some(())?;
            reach = size.as_ref().map(|size| (size - 1) * stride + below);
        }
        Some(parts.into_iter().rev().map(|(slot, ..)| slot).collect())
    }

    fn select<N: Number>(&self) -> Result<Rule<N>, QueryError> {
        let mut starts = Numbers::from_elem(N::from(0), 1);
        // Neither the last part's size nor the selector's is ever added.
        for &part in &self.reads[..self.reads.len() - 2] {
            let size = match self.size(part) {
                Err(QueryError::MissingSize { .. }) => {
                    return Ok(Rule::Select { starts, unsized_part: Some(part) });
                }
                size => size?,
            };
            let start = starts[starts.len() - 1].checked_sum(&size);
            starts.push(start.ok_or_else(|| overflow(self.edge))?);
        }
        Ok(Rule::Select { starts, unsized_part: None })
    }

    fn piecewise<N>(&self, pieces: &Piecewise) -> Result<Rule<N>, QueryError> {
        let slot = pieces.condition.operand;
        self.require(
            slot < self.reads.len(),
            "a condition on the slot of an operand",
            slot as u64,
        )?;
        for count in [pieces.then.strides.len(), pieces.otherwise.strides.len()] {
            self.require(count == self.reads.len(), "as many strides as operands", count as u64)?;
        }
        Ok(Rule::Piecewise(pieces.clone().into()))
    }

    fn xor<N>(&self) -> Result<Rule<N>, QueryError> {
        // The input's size in both directions, so that one undoes the other.
        let size: u64 = self.size(self.graph.ordered(self.edge, Direction::Reverse)[1])?;
        self.require(size.is_power_of_two(), "a second input whose size is a power of two", size)?;
        Ok(Rule::Xor { mask: size - 1 })
    }

    fn swizzle<N>(&self, bits: u32, base: u32, shift: i32) -> Result<Rule<N>, QueryError> {
        let distance = shift.unsigned_abs();
        self.require(distance >= bits, "a shift of at least the fields' width", distance.into())?;
        let end = u64::from(base) + u64::from(distance) + u64::from(bits.max(1));
        self.require(end <= 64, "bit fields that end within 64 bits", end)?;
        let (from, to) = if shift < 0 { (base, base + distance) } else { (base + distance, base) };
        Ok(Rule::Swizzle(BitMove { mask: (1 << bits) - 1, from, to }))
    }
}

/// Made only when it is needed, since dropping an unused error would slow every query.
#[cold]
pub(super) fn overflow(edge: CoordinateTag) -> QueryError {
    QueryError::Overflow { edge }
}
