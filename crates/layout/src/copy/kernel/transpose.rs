//! Transposes squares of units in vector registers. A unit is a power of two of bytes, up to 32.

use fearless_simd::prelude::*;
use fearless_simd::{
    Level, dispatch, u8x16, u8x64, u16x8, u16x16, u32x4, u32x8, u32x16, u64x2, u64x4, u64x8,
};

use super::{Axis, Call, Cell, LINE, Loops, Offsets, Steps, VECTOR, offsets, prefetch, starts};

/// The fewest bytes in a side. One shorter than a vector, as of a 3 by 3 filter, is `folded`.
const HALF: usize = VECTOR / 2;

/// The cell is a matrix whose rows lie whole in the source and whose columns lie whole in the
/// target. Rows and columns may each come from several axes, so their offsets are tables.
pub(super) struct Transpose {
    unit: usize,
    side: usize,
    /// The numbers of rows and columns. The tables of a short side are `folded`.
    lens: [usize; 2],
    rows: Vec<Offsets>,
    columns: Vec<Offsets>,
}

impl Transpose {
    /// The cell for units of `unit` bytes along `axes`, and the loops that repeat it. `None` if the
    /// matrix would be narrower than a vector.
    pub(super) fn cell(unit: usize, axes: &[Axis]) -> Option<(Cell, Loops)> {
        let sides: &[usize] = match unit {
            1 => &[VECTOR, HALF],
            2 => &[16, 8],
            16 => &[4],
            32 => &[2],
            4 => &[16, 8, 4],
            8 => &[8, 4],
            _ => return None,
        };
        let mut loops: Loops = axes.iter().map(|&axis| Steps::each(axis)).collect();
        // Consecutive rows are neighbours in the target, and consecutive columns in the source.
        let strides: [fn(&Axis) -> usize; 2] = [|axis| axis.target, |axis| axis.source];
        let mut groups = [Loops::new(), Loops::new()];
        let mut lens = [1, 1];
        loop {
            // An axis that would continue both goes to the shorter.
            let order = if lens[0] <= lens[1] { [0, 1] } else { [1, 0] };
            let next = order.into_iter().find_map(|group| {
                let continues = |steps: &Steps| strides[group](&steps.axis) == lens[group] * unit;
                Some((group, loops.iter().position(continues)?))
            });
            let Some((group, at)) = next else { break };
            lens[group] *= loops[at].axis.len;
            groups[group].insert(0, loops.remove(at));
        }
        let side = *sides.iter().find(|&&side| side <= lens[0].min(lens[1]))?;
        let table = |group: Loops| {
            if side * unit == HALF { folded(offsets(&group)) } else { offsets(&group) }
        };
        let [rows, columns] = groups.map(table);
        Some((Cell::Transpose(Self { unit, side, lens, rows, columns }), loops))
    }

    /// About how many cycles a cell takes.
    pub(super) fn cost(&self) -> usize {
        let side = if self.side * self.unit == HALF { VECTOR } else { self.side };
        let [rows, columns] = self.lens.map(|len| len.div_ceil(side));
        rows * columns * side * 5
    }

    pub(super) fn run(&self, level: Level, call: Call<'_>) {
        // Each shape is dispatched apart, which keeps the functions small and quick to compile.
        macro_rules! squares {
            ($vector:ident, $side:literal, $transposed:ident) => {
                squares!($vector, $side, $transposed, depth 1, folded false)
            };
            ($vector:ident, $side:literal, $transposed:ident, depth $depth:tt, folded $folded:tt) => {
                dispatch!(level, simd => self.squares::<_, $vector<_>, $side, $depth, $folded>(
                    simd,
                    call,
                    #[inline(always)]
                    |rows| $transposed(rows),
                ))
            };
        }
        let fills_lines = self.lens[0] * self.unit >= LINE;
        match (self.unit, self.side) {
            (1, HALF) => squares!(u8x16, 16, by_lanes, depth 1, folded true),
            (1, _) if fills_lines => squares!(u8x16, 16, by_lanes, depth 4, folded false),
            (1, _) => squares!(u8x16, 16, by_lanes),
            (2, 8) => squares!(u16x8, 8, by_lanes),
            (2, _) if fills_lines => squares!(u16x16, 16, by_lanes, depth 2, folded false),
            (2, _) => squares!(u16x16, 16, by_lanes),
            (4, 4) => squares!(u32x4, 4, by_lanes),
            (4, 8) => squares!(u32x8, 8, by_lanes),
            (4, _) => squares!(u32x16, 16, by_lanes),
            (8, 4) => squares!(u64x4, 4, by_lanes),
            (8, _) => squares!(u64x8, 8, by_lanes),
            (16, _) => squares!(u8x64, 4, by_quarters),
            _ => squares!(u8x64, 2, by_halves),
        }
    }

    /// `DEPTH` squares are stored together, to write a cache line at once: sixteen columns a power
    /// of two apart evict one another before the next square returns to them.
    #[inline(always)]
    fn squares<
        S: Simd,
        V: SimdBase<S>,
        const SIDE: usize,
        const DEPTH: usize,
        const FOLDED: bool,
    >(
        &self,
        simd: S,
        call: Call<'_>,
        transposed: impl Fn([V; SIDE]) -> [V; SIDE],
    ) {
        let Call { source, target, cells, ahead } = call;
        let width = V::Bytes::LEN;
        let unit = width / SIDE;
        let [write, read] =
            if FOLDED { self.lens.map(|len| len.min(SIDE) * unit) } else { [width; 2] };
        let (last_read, last_write) =
            (source.len().strict_sub(read), target.len().strict_sub(DEPTH * write));
        let mut squares = [[V::from_bytes(V::Bytes::splat(simd, 0)); SIDE]; DEPTH];
        for cell in cells {
            for column in starts(self.columns.len(), SIDE) {
                let columns = &self.columns[column..][..SIDE];
                for row in starts(self.rows.len(), DEPTH * SIDE) {
                    let rows = &self.rows[row..][..DEPTH * SIDE];
                    let (from, to) = (cell.source + column * unit, cell.target + row * unit);
                    for (square, rows) in squares.iter_mut().zip(rows.as_chunks::<SIDE>().0) {
                        let mut vectors = *square;
                        for (vector, row) in vectors.iter_mut().zip(rows) {
                            // With this check the compiler drops the two of the slice.
                            assert!(from + row.source <= last_read);
                            *vector =
                                V::from_bytes(load(simd, &source[from + row.source..][..read]));
                        }
                        if (column * unit) % LINE < width {
                            let ahead = from.wrapping_add(ahead.source);
                            rows.iter()
                                .for_each(|at| prefetch(source, ahead.wrapping_add(at.source)));
                        }
                        *square = transposed(vectors);
                    }
                    if (row * unit) % LINE < DEPTH * width {
                        let ahead = to.wrapping_add(ahead.target);
                        columns
                            .iter()
                            .for_each(|at| prefetch(target, ahead.wrapping_add(at.target)));
                    }
                    for (at, column) in columns.iter().enumerate() {
                        assert!(to + column.target <= last_write);
                        let bytes = &mut target[to + column.target..][..DEPTH * write];
                        for (depth, square) in squares.iter().enumerate() {
                            store(square[at].to_bytes(), &mut bytes[depth * write..][..write]);
                        }
                    }
                }
            }
        }
    }
}

/// The offsets of a side that is shorter than a vector: its first half vector and its last.
fn folded(mut offsets: Vec<Offsets>) -> Vec<Offsets> {
    if offsets.len() < VECTOR {
        offsets.extend_from_within(offsets.len() - HALF..);
        offsets.drain(HALF..offsets.len() - HALF);
    }
    offsets
}

/// A whole vector, or one folded from fewer bytes.
#[inline(always)]
fn load<S: Simd, V: SimdBase<S, Element = u8>>(simd: S, bytes: &[u8]) -> V {
    if bytes.len() == V::LEN {
        return V::from_slice(simd, bytes);
    }
    // Not `array::map`, which some builds leave as a call in the loop.
    let word = bytemuck::pod_read_unaligned::<u64>;
    let halves = [word(&bytes[..HALF]), word(&bytes[bytes.len() - HALF..])];
    V::from_slice(simd, u64x2::load_array(simd, halves).to_bytes().as_slice())
}

#[inline(always)]
fn store<S: Simd, V: SimdBase<S, Element = u8>>(vector: V, bytes: &mut [u8]) {
    if bytes.len() == V::LEN {
        return vector.store_slice(bytes);
    }
    let (first, last) = vector.as_slice().split_at(HALF);
    let end = bytes.len();
    bytes[..HALF].copy_from_slice(first);
    bytes[end - HALF..].copy_from_slice(last);
}

#[inline(always)]
fn by_halves<S: Simd>([a, b]: [u8x64<S>; 2]) -> [u8x64<S>; 2] {
    let (a, b) = (a.split(), b.split());
    [a.0.combine(b.0), a.1.combine(b.1)]
}

#[inline(always)]
fn by_quarters<S: Simd>([a, b, c, d]: [u8x64<S>; 4]) -> [u8x64<S>; 4] {
    let (a, b, c, d) = (quarters(a), quarters(b), quarters(c), quarters(d));
    let mut columns = [u8x64::splat(a[0].simd, 0); 4];
    for (at, column) in columns.iter_mut().enumerate() {
        *column = a[at].combine(b[at]).combine(c[at].combine(d[at]));
    }
    columns
}

#[inline(always)]
fn quarters<S: Simd>(vector: u8x64<S>) -> [u8x16<S>; 4] {
    let (low, high) = vector.split();
    let (low, high) = (low.split(), high.split());
    [low.0, low.1, high.0, high.1]
}

/// Interleaving the first half of the vectors with the second rotates the bits of a unit's number,
/// vector then lane, by one. As many rounds as a lane has bits swap the two.
#[inline(always)]
fn by_lanes<S: Simd, V: SimdBase<S>, const SIDE: usize>(mut vectors: [V; SIDE]) -> [V; SIDE] {
    for _ in 0..SIDE.ilog2() {
        let before = vectors;
        for pair in 0..SIDE / 2 {
            (vectors[2 * pair], vectors[2 * pair + 1]) =
                before[pair].interleave(before[pair + SIDE / 2]);
        }
    }
    vectors
}
