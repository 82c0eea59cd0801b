//! Runs a program on every index at once.
//!
//! The indexes are kept as a few *regions*. A region is a box of digits, on which every register is
//! an affine function of the digits. Padding and merging keep that form. A division splits one
//! digit, and with it the region, into a ragged head, whole periods and a ragged tail. At the end
//! each region is a strided block. The work depends on the program and not on the sizes.
//!
//! A division that lines up with no digit, as in re-tiling a transposed matrix, ends the pass: the
//! registers are written to a temporary tensor, whose indexes start again as one region.

use smallvec::{SmallVec, smallvec};

use super::lower::{Operation, Program};
use crate::LayoutError;
use crate::copy::{Axis, Block, Pass, Strided};

/// Each ragged axis multiplies the regions; with more than this, another pass is cheaper.
const MAX_REGIONS: usize = 256;

/// A number for the source offset, then one for each register.
type Row = SmallVec<[usize; 12]>;
const SOURCE: usize = 0;

struct Digit {
    len: usize,
    weights: Row,
}

struct Region {
    is_padding: bool,
    base: Row,
    digits: Vec<Digit>,
}

struct Trace {
    sizes: Row,
    regions: Vec<Region>,
    source_places: usize,
}

/// The passes from one program's storage to the other's, if `source` can be undone within a pass.
pub(super) fn between(source: &Program, target: &Program) -> Option<Vec<Pass>> {
    if target.overhangs {
        // `fits` vouches only for the passes that start from the row-major tensor.
        return None;
    }
    // The source's registers follow the target's, and start with the same indexes.
    let first = 1 + target.registers;
    let mut trace = Trace::row_major(start_sizes(target, first + source.registers));
    for (axis, digit) in trace.regions[0].digits.iter_mut().enumerate() {
        digit.weights[first + axis] = 1;
        trace.sizes[first + axis] = digit.len;
        digit.weights[SOURCE] = 0;
    }
    if !source.operations.iter().all(|&operation| trace.apply(operation, first, false)) {
        return None;
    }
    for row in trace.regions.iter_mut().flat_map(Region::rows) {
        row[SOURCE] = row[first + source.result];
        row.truncate(first);
    }
    trace.sizes.truncate(first);
    trace.source_places = source.places;
    Some(trace.finish(target).into_iter().map(Pass::Strided).collect())
}

pub(super) fn from_row_major(program: &Program) -> Vec<Pass> {
    forward(program).into_iter().map(Pass::Strided).collect()
}

pub(super) fn to_row_major(program: &Program) -> Vec<Pass> {
    forward(program).into_iter().rev().map(|pass| Pass::Strided(pass.inverse())).collect()
}

/// Whether all that lies past the end of the buffer is known to be padding. Fails if an element is
/// known to lie there. Past a temporary tensor, the two cannot be told apart.
pub(super) fn fits(program: &Program) -> Result<bool, LayoutError> {
    let passes = forward(program);
    let len = program.places;
    let ends = passes.last().into_iter().flat_map(|pass| &pass.copies).map(Block::target_end);
    match ends.max().filter(|&end| end > len) {
        Some(end) if passes.len() == 1 => {
            Err(LayoutError::OutOfBounds { len, found: end as u64 - 1 })
        }
        beyond => Ok(beyond.is_none()),
    }
}

fn forward(program: &Program) -> Vec<Strided> {
    Trace::row_major(start_sizes(program, 1 + program.registers)).finish(program)
}

fn start_sizes(program: &Program, columns: usize) -> Row {
    let mut sizes: Row = smallvec![1; columns];
    sizes[1..=program.dims.len()].copy_from_slice(&program.dims);
    sizes
}

fn row_major_strides(sizes: &Row) -> Row {
    (1..=sizes.len()).map(|faster| sizes[faster..].iter().product()).collect()
}

impl Trace {
    /// Every index of registers with these sizes, read from a row-major source.
    fn row_major(sizes: Row) -> Self {
        let mut region = Region::whole(&sizes, false);
        let strides = row_major_strides(&sizes);
        for digit in &mut region.digits {
            digit.weights[SOURCE] = dot(&digit.weights, &strides);
        }
        Self { regions: vec![region], source_places: strides[SOURCE], sizes }
    }

    fn finish(mut self, program: &Program) -> Vec<Strided> {
        let mut passes = Vec::new();
        for &operation in &program.operations {
            while !self.apply(operation, 1, true) {
                passes.push(self.pass(self.sizes.iter().product()));
                self = Self::row_major(self.sizes);
            }
        }
        passes.push(self.pass(program.places));
        passes
    }

    /// The pass that writes the registers in row-major order.
    fn pass(&self, target_places: usize) -> Strided {
        let mut strides = row_major_strides(&self.sizes);
        strides[SOURCE] = 0;
        let blocks = |is_padding: bool| {
            let regions = self.regions.iter().filter(|region| region.is_padding == is_padding);
            let block = |region: &Region| {
                let axes = region.digits.iter().map(|Digit { len, weights }| Axis {
                    len: *len,
                    source: weights[SOURCE],
                    target: dot(weights, &strides),
                });
                Block::new(region.base[SOURCE], dot(&region.base, &strides), axes)
            };
            regions.map(block).collect()
        };
        Strided::new(blocks(false), blocks(true), [self.source_places, target_places])
    }

    /// Applies `operation` to the registers from column `first`, or changes nothing and says so.
    fn apply(&mut self, operation: Operation, first: usize, keeps_padding: bool) -> bool {
        if self.regions.len() > MAX_REGIONS {
            return false;
        }
        match operation {
            Operation::Pad { register, left, size } => {
                let column = first + register;
                self.regions.iter_mut().for_each(|region| region.base[column] += left);
                let end = left + self.sizes[column];
                for (start, len) in [(0, left), (end, size - end)] {
                    if keeps_padding && len > 0 {
                        self.sizes[column] = len;
                        let mut padding = Region::whole(&self.sizes, true);
                        padding.base[column] = start;
                        self.regions.push(padding);
                    }
                }
                self.sizes[column] = size;
            }
            Operation::Merge { high, low } => {
                let (high, low) = (first + high, first + low);
                let stride = self.sizes[low];
                for row in self.regions.iter_mut().flat_map(Region::rows) {
                    row[low] += std::mem::take(&mut row[high]) * stride;
                }
                self.sizes[low] *= std::mem::replace(&mut self.sizes[high], 1);
            }
            Operation::Divide { high, low, by } => {
                let (high, low) = (first + high, first + low);
                let mut parts = Vec::with_capacity(self.regions.len() * 2);
                if !self.regions.iter_mut().all(|region| region.split(low, by, &mut parts)) {
                    return false;
                }
                self.regions = parts;
                for row in self.regions.iter_mut().flat_map(Region::rows) {
                    (row[high], row[low]) = (row[low] / by, row[low] % by);
                }
                (self.sizes[high], self.sizes[low]) = (self.sizes[low] / by, by);
            }
        }
        true
    }
}

impl Region {
    /// Every index of registers with these sizes.
    fn whole(sizes: &Row, is_padding: bool) -> Self {
        let used = sizes.iter().enumerate().filter(|(_, size)| **size > 1);
        let digits = used.map(|(column, &len)| {
            let mut weights: Row = smallvec![0; sizes.len()];
            weights[column] = 1;
            Digit { len, weights }
        });
        Self { is_padding, base: smallvec![0; sizes.len()], digits: digits.collect() }
    }

    /// With room for the digit that a split adds. `SmallVec::clone` would go number by number.
    fn copy(&self) -> Self {
        let mut digits = Vec::with_capacity(self.digits.len() + 1);
        let copy =
            |digit: &Digit| Digit { len: digit.len, weights: Row::from_slice(&digit.weights) };
        digits.extend(self.digits.iter().map(copy));
        Self { is_padding: self.is_padding, base: Row::from_slice(&self.base), digits }
    }

    fn rows(&mut self) -> impl Iterator<Item = &mut Row> {
        self.digits.iter_mut().map(|digit| &mut digit.weights).chain([&mut self.base])
    }

    /// The largest value of the affine function with the coefficients that `of` picks.
    fn highest(&self, of: impl Fn(&Row) -> usize) -> usize {
        let reach = self.digits.iter().map(|digit| (digit.len - 1) * of(&digit.weights));
        of(&self.base) + reach.sum::<usize>()
    }

    /// Adds parts of this region within which no digit carries `column` past a multiple of `by`.
    /// Fails if more than the digit with the largest step would have to be split.
    fn split(&mut self, column: usize, by: usize, parts: &mut Vec<Self>) -> bool {
        self.join_digits();
        let remainder = |row: &Row| row[column] % by;
        let slowest = (0..self.digits.len()).max_by_key(|&at| remainder(&self.digits[at].weights));
        let Some(at) = slowest.filter(|_| self.highest(remainder) >= by) else {
            parts.push(self.copy());
            return true;
        };
        let len = self.digits[at].len;
        let step = remainder(&self.digits[at].weights);
        let phase = remainder(&self.base) / step;
        let others = self.highest(remainder) - (phase + len - 1) * step;
        if !by.is_multiple_of(step) || others >= step {
            return false;
        }
        let period = by / step;
        let head = ((period - phase) % period).min(len);
        let (periods, tail) = ((len - head) / period, (len - head) % period);
        for (start, outer, inner) in [(0, 1, head), (head, periods, period), (len - tail, 1, tail)]
        {
            if outer * inner > 0 {
                let mut part = self.copy();
                let weights = &self.digits[at].weights;
                part.base.iter_mut().zip(weights).for_each(|(base, step)| *base += start * step);
                part.digits[at].len = inner;
                if outer > 1 {
                    let weights = weights.iter().map(|weight| weight * period).collect();
                    part.digits.push(Digit { len: outer, weights });
                }
                part.digits.retain(|digit| digit.len > 1);
                parts.push(part);
            }
        }
        true
    }

    /// Makes one digit of any two of which one continues the other in every column.
    fn join_digits(&mut self) {
        let continues = |slow: &Digit, fast: &Digit| {
            slow.weights.iter().zip(&fast.weights).all(|(slow, weight)| *slow == weight * fast.len)
        };
        let mut at = 0;
        while let Some(fast) = self.digits.get(at) {
            match self.digits.iter().position(|slow| continues(slow, fast)) {
                Some(slow) => {
                    self.digits[at].len *= self.digits[slow].len;
                    self.digits.remove(slow);
                    at = 0;
                }
                None => at += 1,
            }
        }
    }
}

fn dot(row: &Row, strides: &Row) -> usize {
    row.iter().zip(strides).map(|(value, stride)| value * stride).sum()
}
