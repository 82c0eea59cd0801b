//! Formulas on numbers, with checked arithmetic.

use super::formula::{Formula, Number, Part, Rule, overflow};
use crate::{CoordinateTag, Dimension, QueryError};

impl Number for u64 {
    fn size_of(dimension: &Dimension) -> Option<Self> {
        dimension.size()
    }

    fn stride_of(dimension: &Dimension) -> Option<Self> {
        dimension.stride()
    }

    fn as_constant(&self) -> Option<u64> {
        Some(*self)
    }

    fn checked_sum(&self, other: &Self) -> Option<Self> {
        self.checked_add(*other)
    }

    fn checked_product(&self, other: &Self) -> Option<Self> {
        self.checked_mul(*other)
    }
}

impl Formula<u64> {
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
            Rule::Undot { ref parts } => {
                undot(read(0), parts, results)
                    .ok_or(QueryError::Padding { edge, found: read(0) })?;
            }
            Rule::Unpack { ref sizes } => unpack(read(0), sizes, results),
            Rule::Select { ref starts, unsized_part } => {
                let parts = reads.len() - 1;
                let found = read(parts);
                if found >= parts as u64 {
                    return Err(QueryError::SelectorRange { edge, parts, found });
                }
                let start = match (starts.get(found as usize), unsized_part) {
                    (None, Some(dimension)) => Err(QueryError::MissingSize { edge, dimension }),
                    _ => Ok(starts[found as usize]),
                }?;
                let index = start.checked_add(read(found as usize));
                results[0] = index.ok_or_else(|| overflow(edge))?;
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
            Rule::Swizzle(bits) => results[0] = bits.apply(read(0)),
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
    sum.ok_or_else(|| overflow(edge))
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

/// `None` if `value` lies in a gap between the strides.
fn undot(mut value: u64, parts: &[Part<u64>], digits: &mut [u64]) -> Option<()> {
    digits.fill(0);
    for &Part { slot, stride, size } in parts {
        digits[slot] =
            Some(value / stride).filter(|&digit| size.is_none_or(|size| digit < size))?;
        value %= stride;
    }
    (value == 0).then_some(())
}
