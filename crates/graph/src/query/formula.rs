//! What one edge computes in one direction, with its sizes and strides looked up.

use smallvec::SmallVec;

use crate::hypergraph::Tags;
use crate::{
    CoordinateEdge, CoordinateGraph, CoordinateTag, Dimension, Direction, Piecewise, QueryError,
};

type Numbers = SmallVec<[u64; 4]>;

#[derive(Clone, Debug)]
pub(crate) struct Formula {
    rule: Rule,
    carries_strides: bool,
}

#[derive(Clone, Debug)]
enum Rule {
    Copy,
    Dot {
        weights: Numbers,
    },
    /// `sizes` leaves out the first result, which is not wrapped.
    Unpack {
        sizes: Numbers,
    },
    /// `starts` ends early if `unsized_part` keeps the later ones from being known.
    Select {
        starts: Numbers,
        unsized_part: Option<CoordinateTag>,
    },
    Piecewise(Box<Piecewise>),
    Add {
        left: u64,
    },
    Crop {
        left: u64,
        size: u64,
    },
    Xor {
        mask: u64,
    },
    Swizzle {
        mask: u64,
        from: u32,
        to: u32,
    },
}

/// An edge, with the nodes it reads and writes in one direction.
struct Operands<'a> {
    graph: &'a CoordinateGraph,
    edge: CoordinateTag,
    reads: Tags<Dimension>,
    writes: Tags<Dimension>,
}

impl Formula {
    pub(crate) fn new(
        graph: &CoordinateGraph,
        edge: CoordinateTag,
        direction: Direction,
    ) -> Result<Self, QueryError> {
        use CoordinateEdge::*;
        use Direction::{Forward, Reverse};

        let kind = graph.edge(edge)?;
        let (reads, writes) =
            (graph.ordered(edge, direction.opposite()), graph.ordered(edge, direction));
        let shape = (reads.len(), writes.len());
        let operands = Operands { graph, edge, reads, writes };
        let rule = match (kind, direction, shape) {
            (Flatten, Forward, (1.., 1)) | (Tile, Reverse, (1.., 1)) => operands.pack()?,
            (Flatten, Reverse, (1, 1..)) | (Tile, Forward, (1, 1..)) => operands.unpack()?,
            (Join, Forward, (1.., 1)) | (Split, Reverse, (1.., 1)) => operands.dot()?,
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
            _ => {
                let (inputs, outputs) =
                    if direction == Forward { shape } else { (shape.1, shape.0) };
                let kind = kind.name();
                return Err(QueryError::Undefined { edge, kind, direction, inputs, outputs });
            }
        };
        let carries_strides = !matches!(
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

    /// Computes the indexes `results` from those in the registers `reads`.
    #[inline]
    pub(crate) fn index(
        &self,
        edge: CoordinateTag,
        reads: &[usize],
        indexes: &[u64],
        results: &mut [u64],
    ) -> Result<(), QueryError> {
        let read = |slot: usize| indexes[reads[slot]];
        let dot = |constant: u64, weights: &[u64]| dot(edge, constant, weights, reads, indexes);
        match self.rule {
            Rule::Copy => results.iter_mut().zip(reads).for_each(|(to, &from)| *to = indexes[from]),
            Rule::Dot { ref weights } => results[0] = dot(0, weights)?,
            Rule::Unpack { ref sizes } => unpack(read(0), sizes, results),
            Rule::Select { ref starts, unsized_part } => {
                let (parts, found) = (reads.len() - 1, read(reads.len() - 1));
                if found >= parts as u64 {
                    return Err(QueryError::SelectorRange { edge, parts, found });
                }
                let start = match (starts.get(found as usize), unsized_part) {
                    (None, Some(dimension)) => Err(QueryError::MissingSize { edge, dimension }),
                    _ => Ok(starts[found as usize]),
                }?;
                let index = start.checked_add(read(found as usize));
                results[0] = index.ok_or(QueryError::Overflow { edge })?;
            }
            Rule::Piecewise(ref pieces) => {
                let holds = pieces.condition.holds(read(pieces.condition.operand));
                let piece = if holds { &pieces.then } else { &pieces.otherwise };
                results[0] = dot(piece.constant, &piece.strides)?;
            }
            Rule::Add { left } => results[0] = dot(left, &[1])?,
            Rule::Crop { left, size } => match read(0).checked_sub(left) {
                Some(index) if index < size => results[0] = index,
                _ => return Err(QueryError::Padding { edge, found: read(0) }),
            },
            Rule::Xor { mask } => results.copy_from_slice(&[read(0), read(1) ^ (read(0) & mask)]),
            Rule::Swizzle { mask, from, to } => {
                results[0] = read(0) ^ (((read(0) >> from) & mask) << to);
            }
        }
        Ok(())
    }

    /// Computes the steps `results` from `steps`, at `indexes` for which `index` has succeeded.
    pub(crate) fn stride(
        &self,
        edge: CoordinateTag,
        reads: &[usize],
        indexes: &[u64],
        steps: &[u64],
        results: &mut [u64],
    ) -> Result<(), QueryError> {
        if !self.carries_strides {
            return Err(QueryError::StrideUnsupported { edge });
        }
        results[0] = match &self.rule {
            Rule::Add { .. } | Rule::Crop { .. } => steps[reads[0]],
            Rule::Select { .. } => steps[reads[indexes[reads[reads.len() - 1]] as usize]],
            Rule::Piecewise(pieces) => {
                let holds = pieces.condition.holds(indexes[reads[pieces.condition.operand]]);
                let piece = if holds { &pieces.then } else { &pieces.otherwise };
                dot(edge, 0, &piece.strides, reads, steps)?
            }
            _ => return self.index(edge, reads, steps, results),
        };
        Ok(())
    }
}

#[inline]
fn dot(
    edge: CoordinateTag,
    constant: u64,
    weights: &[u64],
    reads: &[usize],
    values: &[u64],
) -> Result<u64, QueryError> {
    let mut terms = weights.iter().zip(reads);
    let sum = terms
        .try_fold(constant, |sum, (weight, &at)| weight.checked_mul(values[at])?.checked_add(sum));
    sum.ok_or(QueryError::Overflow { edge })
}

#[inline]
fn unpack(mut value: u64, sizes: &[u64], digits: &mut [u64]) {
    for (digit, &size) in digits[1..].iter_mut().zip(sizes).rev() {
        (value, *digit) = if size & (size - 1) == 0 {
            (value >> size.trailing_zeros(), value & (size - 1))
        } else {
            (value / size, value % size)
        };
    }
    digits[0] = value;
}

impl Operands<'_> {
    fn size(&self, dimension: CoordinateTag) -> Result<u64, QueryError> {
        let missing = QueryError::MissingSize { edge: self.edge, dimension };
        self.graph.node(dimension)?.size().ok_or(missing)
    }

    fn require(&self, holds: bool, expected: &'static str, found: u64) -> Result<(), QueryError> {
        if holds { Ok(()) } else { Err(QueryError::Parameter { edge: self.edge, expected, found }) }
    }

    fn pack(&self) -> Result<Rule, QueryError> {
        let mut weights = Numbers::from_elem(1, self.reads.len());
        for slot in (1..weights.len()).rev() {
            let weight = weights[slot].checked_mul(self.size(self.reads[slot])?);
            weights[slot - 1] = weight.ok_or(QueryError::Overflow { edge: self.edge })?;
        }
        Ok(Rule::Dot { weights })
    }

    fn unpack(&self) -> Result<Rule, QueryError> {
        let sizes = self.writes[1..].iter().map(|&node| self.size(node));
        let sizes: Numbers = sizes.collect::<Result<_, _>>()?;
        self.require(!sizes.contains(&0), "a size above 0 to divide by", 0)?;
        Ok(Rule::Unpack { sizes })
    }

    fn dot(&self) -> Result<Rule, QueryError> {
        let weights = self.reads.iter().map(|&dimension| {
            let missing = QueryError::MissingStride { edge: self.edge, dimension };
            self.graph.node(dimension)?.stride().ok_or(missing)
        });
        Ok(Rule::Dot { weights: weights.collect::<Result<_, _>>()? })
    }

    fn select(&self) -> Result<Rule, QueryError> {
        let mut starts = Numbers::from_elem(0, 1);
        // Neither the last part's size nor the selector's is ever added.
        for &part in &self.reads[..self.reads.len() - 2] {
            let Ok(size) = self.size(part) else {
                return Ok(Rule::Select { starts, unsized_part: Some(part) });
            };
            let start = starts[starts.len() - 1].checked_add(size);
            starts.push(start.ok_or(QueryError::Overflow { edge: self.edge })?);
        }
        Ok(Rule::Select { starts, unsized_part: None })
    }

    fn piecewise(&self, pieces: &Piecewise) -> Result<Rule, QueryError> {
        let (operands, slot) = (self.reads.len(), pieces.condition.operand);
        self.require(slot < operands, "a condition on the slot of an operand", slot as u64)?;
        for count in [pieces.then.strides.len(), pieces.otherwise.strides.len()] {
            self.require(count == operands, "as many strides as operands", count as u64)?;
        }
        Ok(Rule::Piecewise(pieces.clone().into()))
    }

    fn xor(&self) -> Result<Rule, QueryError> {
        // The input's size in both directions, so that one undoes the other.
        let size = self.size(self.graph.ordered(self.edge, Direction::Reverse)[1])?;
        self.require(size.is_power_of_two(), "a second input whose size is a power of two", size)?;
        Ok(Rule::Xor { mask: size - 1 })
    }

    fn swizzle(&self, bits: u32, base: u32, shift: i32) -> Result<Rule, QueryError> {
        let distance = shift.unsigned_abs();
        self.require(distance >= bits, "a shift of at least the fields' width", distance.into())?;
        let end = u64::from(base) + u64::from(distance) + u64::from(bits.max(1));
        self.require(end <= 64, "bit fields that end within 64 bits", end)?;
        let (from, to) = if shift < 0 { (base, base + distance) } else { (base + distance, base) };
        Ok(Rule::Swizzle { mask: (1 << bits) - 1, from, to })
    }
}
