//! Transposes in vectors as wide as a cache line, on CPUs that pick bytes from two in one step.
//!
//! Number a cell's bytes in binary. Six bits of that number choose the lane, and the others the
//! vector. A transpose only changes which bits do which, and one *round* swaps one of each:
//!
//! ```text
//! vector 0: a0 a1 a2 a3              a0 b0 a2 b2
//! vector 1: b0 b1 b2 b3    becomes   a1 b1 a3 b3
//! ```
//!
//! To find those bits, each axis is split into *factors*: a length of 24 becomes 2, 2, 2 and 3.
//! The loads put the source's fastest factors of 2 in the lanes, and the stores need the target's
//! there. The last round also puts the lanes in order. The other factors become loops.
//!
//! Where a buffer's stretches are shorter than a line, a vector takes two or four loads or stores.

use std::array::from_fn;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x32, u8x64};

use super::{
    Axis, Block, Call, Cell, LINE, Loops, Offsets, Steps, count, offsets, prefetch, starts,
};

/// The bytes in a load and in a store, best first.
const WIDTHS: [[usize; 2]; 9] =
    [[64, 64], [32, 64], [64, 32], [32, 32], [16, 64], [64, 16], [16, 32], [32, 16], [16, 16]];
/// No more vectors than this fit the registers, beside the patterns.
const MOST_VECTORS: usize = 16;
const LANE_BITS: usize = LINE.ilog2() as usize;

pub(super) struct Butterfly {
    widths: [usize; 2],
    /// For each round, the lanes that make the first and the second of a pair of vectors.
    rounds: Vec<[[u8; LINE]; 2]>,
    /// The offset of each load and store, for one set of vectors after another.
    loads: Vec<usize>,
    stores: Vec<usize>,
    /// Whether lines of the target leave the cache before all their stores are made.
    evicts_stores: bool,
}

/// The factors that continue a stretch in one buffer alone, slowest first.
struct Side {
    factors: Loops,
    /// The bytes that they span, with the common factors.
    span: usize,
}

impl Butterfly {
    /// The cell for bytes along `axes`, and the loops that repeat it.
    pub(super) fn cell(axes: &[Axis]) -> Option<(Cell, Loops)> {
        let mut factors = Vec::with_capacity(2 * LANE_BITS + axes.len());
        for &Axis { len, source, target } in axes {
            let twos = len.trailing_zeros();
            let factor = |len, at: u32| Axis { len, source: source << at, target: target << at };
            factors.extend((0..twos).map(|at| factor(2, at)));
            factors.extend((len >> twos > 1).then(|| factor(len >> twos, twos)));
        }
        let cells = || WIDTHS.into_iter().filter_map(|widths| Self::with_widths(widths, &factors));
        let (cell, loops) =
            cells().find(|(cell, _)| !cell.evicts_stores).or_else(|| cells().next())?;
        Some((Cell::Butterfly(cell), loops))
    }

    fn with_widths(widths @ [read, write]: [usize; 2], factors: &[Axis]) -> Option<(Self, Loops)> {
        // These bits are in the lanes of both buffers.
        let is_common = |factor: &Axis| {
            let is_in = |width: usize, stride: usize| stride < width && stride.is_power_of_two();
            factor.len == 2 && is_in(read, factor.source) && is_in(write, factor.target)
        };
        let common_bits = factors.iter().filter(|factor| is_common(factor)).count();
        let groups = match (read * write / LINE) >> common_bits {
            2..=MOST_VECTORS => 1,
            vectors if vectors > MOST_VECTORS && widths == [LINE; 2] => vectors / MOST_VECTORS,
            _ => return None,
        };
        let (common, mut rest): (Vec<_>, Vec<_>) = factors.iter().partition(|axis| is_common(axis));
        let (step, row_step) = (read >> common_bits, write >> common_bits);
        let (mut columns, mut rows) = (Side::new(), Side::new());
        columns.extend(&common, &mut rest, |axis| axis.source, |len| len < step);
        rows.extend(&common, &mut rest, |axis| axis.target, |len| len < row_step);
        if columns.span < read || rows.span < write {
            return None;
        }
        // Groups spill to memory. That only beats narrower loads if those would evict their lines
        // before reading the rest of them.
        let row_stride = rows.factors.last()?.axis.source;
        if groups > 1 && !is_crowded(row_step, row_stride) {
            return None;
        }
        // More columns shrink the overlap of the last step. All rows finish a target line sooner.
        let overlaps = |len: usize| len < 4 * step && !len.is_multiple_of(step);
        columns.extend(&common, &mut rest, |axis| axis.source, overlaps);
        rows.extend(&common, &mut rest, |axis| axis.target, |_| true);

        let (columns, rows) = (offsets(&columns.factors), offsets(&rows.factors));
        let sets = columns.len().div_ceil(step) * rows.len().div_ceil(row_step);
        let [mut loads, mut stores] = [row_step, step].map(|len| Vec::with_capacity(sets * len));
        for column in starts(columns.len(), step) {
            for row in starts(rows.len(), row_step) {
                let (rows, columns) = (&rows[row..][..row_step], &columns[column..][..step]);
                loads.extend(rows.iter().map(|row| row.source + columns[0].source));
                let place = |column: &Offsets| column.target + rows[0].target;
                for group in 0..groups {
                    stores
                        .extend((0..step / groups).map(|at| place(&columns[at * groups + group])));
                }
            }
        }
        let rounds = rounds(widths, &common, &rows[..row_step], &columns[..step]);
        let evicts_stores = write < LINE && is_crowded(columns.len().min(LINE), columns[1].target);
        let loops = Block::new(0, 0, rest).axes.into_iter().map(Steps::each).collect();
        Some((Self { widths, rounds, loads, stores, evicts_stores }, loops))
    }

    /// About how many cycles a cell takes.
    pub(super) fn cost(&self) -> usize {
        let vectors = self.loads.len() * self.widths[0] / LINE;
        let store = if self.evicts_stores { 8 } else { 3 };
        self.loads.len() + self.stores.len() * store / 2 + vectors * self.rounds.len() / 2
    }

    /// How many stores a cell makes, if each is a whole line.
    pub(super) fn lines(&self) -> Option<usize> {
        (self.widths[1] == LINE).then_some(self.stores.len())
    }

    pub(super) fn run(&self, level: Level, call: Call<'_>) {
        self.run_into(level, call.source, call.cells, call.ahead, call.target);
    }

    pub(super) fn run_into(
        &self,
        level: Level,
        source: &[u8],
        cells: &[Offsets],
        ahead: Offsets,
        sink: impl Sink,
    ) {
        macro_rules! shapes {
            ($([$read:literal, $write:literal]: $($vectors:literal by $groups:literal),*;)*) => {
                match (self.widths, 1 << self.rounds.len()) {
                    $($(([$read, $write], all) if all == $vectors * $groups => {
                        dispatch!(level, simd => {
                            self.move_cells::<_, $read, $write, $vectors, $groups>(
                                simd, source, cells, ahead, sink,
                            )
                        })
                    })*)*
                    _ => unreachable!("these widths give no other number of vectors"),
                }
            };
        }
        shapes! {
            [64, 64]: 2 by 1, 4 by 1, 8 by 1, 16 by 1, 16 by 2, 16 by 4;
            [32, 64]: 2 by 1, 4 by 1, 8 by 1, 16 by 1;
            [64, 32]: 2 by 1, 4 by 1, 8 by 1, 16 by 1;
            [32, 32]: 2 by 1, 4 by 1, 8 by 1, 16 by 1;
            [16, 64]: 2 by 1, 4 by 1, 8 by 1, 16 by 1;
            [64, 16]: 2 by 1, 4 by 1, 8 by 1, 16 by 1;
            [16, 32]: 2 by 1, 4 by 1, 8 by 1;
            [32, 16]: 2 by 1, 4 by 1, 8 by 1;
            [16, 16]: 2 by 1, 4 by 1;
        }
    }

    /// The first rounds deal the vectors out to `GROUPS`, each of which then fits the registers.
    #[inline(always)]
    fn move_cells<
        S: Simd,
        const READ: usize,
        const WRITE: usize,
        const VECTORS: usize,
        const GROUPS: usize,
    >(
        &self,
        simd: S,
        source: &[u8],
        cells: &[Offsets],
        ahead: Offsets,
        mut sink: impl Sink,
    ) {
        if const { S::u8s::LEN < LINE } {
            unreachable!("only levels with wide vectors choose this kernel");
        }
        let zero = u8x64::splat(simd, 0);
        let mut patterns = [[zero; 2]; LANE_BITS];
        let rounds = &self.rounds[..(VECTORS * GROUPS).ilog2() as usize];
        for (pattern, [first, second]) in patterns.iter_mut().zip(rounds) {
            *pattern = [u8x64::from_slice(simd, first), u8x64::from_slice(simd, second)];
        }
        let (early, late) = patterns.split_at(GROUPS.ilog2() as usize);
        let (reads, writes) = (LINE / READ, LINE / WRITE);
        let loads = self.loads.chunks_exact(GROUPS * VECTORS * reads);
        let sets = loads.zip(self.stores.chunks_exact(GROUPS * VECTORS * writes));
        let mut groups = [[zero; VECTORS]; GROUPS];
        for cell in cells {
            let source = &source[cell.source..];
            let mut sink = sink.skip(cell.target);
            for (loads, stores) in sets.clone() {
                for at in 0..VECTORS {
                    let mut vectors = [zero; GROUPS];
                    for group in 0..GROUPS {
                        let loads = &loads[(at * GROUPS + group) * reads..];
                        vectors[group] = load::<S, READ>(simd, source, loads, ahead.source);
                    }
                    let vectors = swapped(vectors, early);
                    for group in 0..GROUPS {
                        groups[group][at] = vectors[group];
                    }
                }
                for group in 0..GROUPS {
                    let vectors = swapped(groups[group], late);
                    let stores = &stores[group * VECTORS * writes..][..VECTORS * writes];
                    for at in 0..VECTORS {
                        for store in 0..writes {
                            let bytes = &vectors[at].as_slice()[store * WRITE..][..WRITE];
                            sink.put(simd, stores[at * writes + store], bytes, ahead);
                        }
                    }
                }
            }
        }
    }
}

/// Where the stores go: a target, or a stream over one.
pub(super) trait Sink {
    /// This sink from `offset` on.
    fn skip(&mut self, offset: usize) -> impl Sink;

    /// Writes `bytes` at `offset`. `ahead` is how far later stores lie from this one.
    fn put<S: Simd>(&mut self, simd: S, offset: usize, bytes: &[u8], ahead: Offsets);
}

impl Sink for &mut [u8] {
    #[inline(always)]
    fn skip(&mut self, offset: usize) -> impl Sink {
        &mut self[offset..]
    }

    #[inline(always)]
    fn put<S: Simd>(&mut self, _: S, offset: usize, bytes: &[u8], ahead: Offsets) {
        assert!(offset <= self.len().strict_sub(bytes.len()));
        let places = &mut self[offset..][..bytes.len()];
        prefetch(places, ahead.target);
        places.copy_from_slice(bytes);
    }
}

impl Side {
    fn new() -> Self {
        Self { factors: Loops::new(), span: 1 }
    }

    /// Takes the factors that continue this side out of `rest`, while it `wants` more indexes.
    fn extend(
        &mut self,
        common: &[Axis],
        rest: &mut Vec<Axis>,
        stride: impl Fn(&Axis) -> usize,
        wants: impl Fn(usize) -> bool,
    ) {
        loop {
            let continues = |factor: &Axis| stride(factor) == self.span;
            if common.iter().any(continues) {
                self.span *= 2;
            } else if wants(count(&self.factors))
                && let Some(at) = rest.iter().position(continues)
            {
                self.span *= rest[at].len;
                self.factors.insert(0, Steps::each(rest.swap_remove(at)));
            } else {
                return;
            }
        }
    }
}

/// Whether so many lines, `stride` apart, ask more of one set than the first cache has ways.
fn is_crowded(lines: usize, stride: usize) -> bool {
    const WAYS: usize = 12;
    const WAY_BYTES: usize = 4096;
    let shares_set = |line: &usize| (line * (stride % WAY_BYTES) + LINE / 2) % WAY_BYTES < LINE;
    (0..lines).filter(shares_set).count() > WAYS
}

/// The patterns that turn loads of `rows` into stores of `columns`.
fn rounds(
    [read, write]: [usize; 2],
    common: &[Axis],
    rows: &[Offsets],
    columns: &[Offsets],
) -> Vec<[[u8; LINE]; 2]> {
    fn bits(table: &[Offsets]) -> impl Iterator<Item = Offsets> {
        (0..table.len().ilog2()).map(|bit| table[1 << bit])
    }
    // The first bits of each side number the loads or stores of a vector, and the others are swapped.
    let (mut rows, mut columns) = (bits(rows), bits(columns));
    // For each bit of a lane as stored, the bit of the lane that holds it before that.
    let mut holders = [0; LANE_BITS];
    let mut hold = |stored: usize, holder| holders[stored.ilog2() as usize] = holder;
    common.iter().for_each(|bit| hold(bit.target, bit.source));
    let access_bits = |width: usize| (width.ilog2()..LINE.ilog2()).map(|bit| 1 << bit);
    access_bits(read).zip(&mut rows).for_each(|(bit, row)| hold(row.target, bit));
    access_bits(write).zip(&mut columns).for_each(|(bit, column)| hold(bit, column.source));

    let swap = |(row, column): (Offsets, Offsets)| {
        hold(row.target, column.source);
        let bit = column.source as u8;
        let first: [u8; LINE] = from_fn(|lane| match lane as u8 {
            lane if lane & bit == 0 => lane,
            lane => lane - bit + LINE as u8,
        });
        [first, first.map(|lane| lane + bit)]
    };
    let mut rounds: Vec<_> = rows.zip(columns).map(swap).collect();
    let mut order = [0; LINE];
    for lane in 1..LINE {
        order[lane] = order[lane & (lane - 1)] + holders[lane.trailing_zeros() as usize];
    }
    for pattern in rounds.last_mut().into_iter().flatten() {
        *pattern = order.map(|lane| pattern[lane]);
    }
    rounds
}

#[inline(always)]
fn swapped<S: Simd, const N: usize>(
    mut vectors: [u8x64<S>; N],
    rounds: &[[u8x64<S>; 2]],
) -> [u8x64<S>; N] {
    for &[first, second] in &rounds[..N.ilog2() as usize] {
        let before = vectors;
        for at in 0..N / 2 {
            vectors[at] = before[2 * at].concat_swizzle_dyn(before[2 * at + 1], first);
            vectors[at + N / 2] = before[2 * at].concat_swizzle_dyn(before[2 * at + 1], second);
        }
    }
    vectors
}

#[inline(always)]
fn load<S: Simd, const WIDTH: usize>(
    simd: S,
    source: &[u8],
    offsets: &[usize],
    ahead: usize,
) -> u8x64<S> {
    let last = source.len().strict_sub(WIDTH);
    let read = |number: usize| {
        let at = offsets[number];
        // With this check the compiler drops the two of the slice.
        assert!(at <= last);
        let bytes = &source[at..][..WIDTH];
        prefetch(bytes, ahead);
        bytes
    };
    match WIDTH {
        LINE => u8x64::from_slice(simd, read(0)),
        32 => u8x32::from_slice(simd, read(0)).combine(u8x32::from_slice(simd, read(1))),
        _ => {
            let low = u8x16::from_slice(simd, read(0)).combine(u8x16::from_slice(simd, read(1)));
            let high = u8x16::from_slice(simd, read(2)).combine(u8x16::from_slice(simd, read(3)));
            low.combine(high)
        }
    }
}
