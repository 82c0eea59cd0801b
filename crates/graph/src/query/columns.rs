//! A query on whole arrays. Each step runs over a batch of points, in loops that vectorise.
//!
//! Those loops check nothing. Instead each register has a bound for the whole batch, and a batch
//! that might overflow, or that meets a rarer edge, is done again point by point.

use super::formula::Rule;
use crate::{CompiledQuery, QueryError};

/// The registers of a batch together hold about this many indexes, to stay in the first cache.
const BATCH_INDEXES: usize = 4096;

impl CompiledQuery {
    /// What [`indexes_of_many`](Self::indexes_of_many) writes where a point lies in padding.
    pub const PADDING: u64 = u64::MAX;

    /// As [`indexes`](Self::indexes) at many points. There is one column of indexes for each given
    /// and each wanted dimension, and all have the same length. A given column may also hold a
    /// single index, which then serves every point.
    ///
    /// Padding is no error here: it gives [`PADDING`](Self::PADDING) in every wanted column.
    pub fn indexes_of_many(
        &mut self,
        given: &[&[u64]],
        wanted: &mut [&mut [u64]],
    ) -> Result<(), QueryError> {
        if given.len() != self.program.given {
            return Err(QueryError::GivenCount {
                expected: self.program.given,
                found: given.len(),
            });
        }
        let columns = self.program.wanted.len();
        if wanted.len() != columns {
            return Err(QueryError::Columns {
                of: "wanted columns",
                expected: columns,
                found: wanted.len(),
            });
        }
        let Some(points) = wanted.first().map(|column| column.len()) else { return Ok(()) };
        let lengths = given.iter().map(|column| column.len()).filter(|&len| len != 1);
        let mut lengths = lengths.chain(wanted.iter().map(|column| column.len()));
        if let Some(found) = lengths.find(|&len| len != points) {
            return Err(QueryError::Columns {
                of: "indexes in each column",
                expected: points,
                found,
            });
        }

        let registers = self.program.dimensions.len();
        let batch = (BATCH_INDEXES / registers).max(16).min(points).max(1);
        let mut values = vec![0; registers * batch];
        let mut bounds = vec![0; registers];
        for start in (0..points).step_by(batch) {
            let len = batch.min(points - start);
            let values = &mut values[..registers * len];
            for ((register, bound), column) in values.chunks_mut(len).zip(&mut bounds).zip(given) {
                match column {
                    [index] => register.fill(*index),
                    _ => register.copy_from_slice(&column[start..][..len]),
                }
                *bound = register.iter().fold(0, |bits, index| bits | index);
            }
            if self.run_batch(values, &mut bounds, len).is_none() {
                self.run_points(values, len)?;
            }
            for (column, &register) in wanted.iter_mut().zip(&self.program.wanted) {
                column[start..][..len].copy_from_slice(&values[register * len..][..len]);
            }
        }
        Ok(())
    }

    /// `None` if the batch has to be done point by point.
    fn run_batch(&self, values: &mut [u64], bounds: &mut [u64], len: usize) -> Option<()> {
        for step in &self.program.steps {
            let reads = self.program.reads(step);
            let (known, results) =
                values[..step.writes.end * len].split_at_mut(step.writes.start * len);
            let read = |slot: usize| &known[reads[slot] * len..][..len];
            let bits = reads.iter().fold(0, |bits, &at| bits | bounds[at]);
            // All the bits up to the highest of any operand.
            let mut bound = u64::MAX.checked_shr(bits.leading_zeros()).unwrap_or(0);
            match step.formula.rule {
                Rule::Copy => {
                    results
                        .chunks_mut(len)
                        .enumerate()
                        .for_each(|(slot, to)| to.copy_from_slice(read(slot)));
                }
                Rule::Dot { ref weights } => {
                    bound = 0;
                    results.fill(0);
                    for (slot, &weight) in weights.iter().enumerate() {
                        bound = bounds[reads[slot]].checked_mul(weight)?.checked_add(bound)?;
                        add_multiples(results, read(slot), weight);
                    }
                }
                Rule::Unpack { ref sizes } => {
                    let (first, digits) = results.split_at_mut(len);
                    first.copy_from_slice(read(0));
                    for (digits, &size) in digits.chunks_mut(len).zip(sizes).rev() {
                        take_digits(first, digits, size);
                    }
                }
                Rule::Add { left } => {
                    bound = bound.checked_add(left)?;
                    results.iter_mut().zip(read(0)).for_each(|(to, from)| *to = from + left);
                }
                Rule::Xor { mask } => {
                    let (first, second) = results.split_at_mut(len);
                    first.copy_from_slice(read(0));
                    let operands = read(0).iter().zip(read(1));
                    second.iter_mut().zip(operands).for_each(|(to, (a, b))| *to = b ^ (a & mask));
                }
                Rule::Swizzle(bits) => {
                    bound |= bits.mask << bits.to;
                    results.iter_mut().zip(read(0)).for_each(|(to, &from)| *to = bits.apply(from));
                }
                _ => return None,
            }
            bounds[step.writes.clone()].fill(bound);
        }
        let register = |at: usize| &values[at * len..][..len];
        self.program.must_agree.iter().all(|&[a, b]| register(a) == register(b)).then_some(())
    }

    /// Fills in the wanted registers alone.
    fn run_points(&mut self, values: &mut [u64], len: usize) -> Result<(), QueryError> {
        let wanted = self.program.wanted.clone();
        let mut given = vec![0; self.program.given];
        for point in 0..len {
            given.iter_mut().enumerate().for_each(|(at, index)| *index = values[at * len + point]);
            let answer = match self.indexes(&given) {
                Err(QueryError::Padding { .. }) => None,
                answer => Some(answer?),
            };
            for (slot, &register) in wanted.iter().enumerate() {
                values[register * len + point] =
                    answer.map_or(Self::PADDING, |answer| answer[slot]);
            }
        }
        Ok(())
    }
}

fn add_multiples(sums: &mut [u64], values: &[u64], weight: u64) {
    let pairs = sums.iter_mut().zip(values);
    match weight.is_power_of_two() {
        true => pairs.for_each(|(sum, value)| *sum += value << weight.ilog2()),
        false => pairs.for_each(|(sum, value)| *sum += value * weight),
    }
}

/// Moves the lowest digit of each value, in base `size`, to `digits`.
fn take_digits(values: &mut [u64], digits: &mut [u64], size: u64) {
    let pairs = values.iter_mut().zip(digits);
    match size.is_power_of_two() {
        true => pairs.for_each(|(value, digit)| {
            (*value, *digit) = (*value >> size.ilog2(), *value & (size - 1))
        }),
        false => pairs.for_each(|(value, digit)| (*value, *digit) = (*value / size, *value % size)),
    }
}
