//! Moving blocks from a panel into the lanes of a bundle.

use bytemuck::{cast, cast_slice_mut};
use fearless_simd::prelude::*;
use tensorbits_simd::Buffer;
use tensorbits_simd::lanes::load;

use super::{Cell, LANES, Lanes};

/// Of longer blocks a cell holds too few to fill the lanes, so each takes all lanes in turn.
const LONGEST_IN_A_LANE: usize = 256;

/// Where a panel's blocks lie. All lengths count values.
pub(super) struct Gather {
    direction: Direction,
    /// The length of a block that no edge cuts short.
    len: usize,
    width: usize,
    stride: usize,
    blocks_per_row: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    /// Blocks run along the rows, and are transposed.
    Across,
    /// A block runs along a row, and is spread over all lanes as it lies.
    Long,
    /// Blocks run down the columns, so they lie in lanes already.
    Down,
}

impl Gather {
    pub(super) fn new(cell: &Cell<'_>) -> Self {
        let geometry = &cell.partition.geometry;
        let width = cell.panel.columns.len();
        let (direction, len) = match (geometry.block_rows, geometry.block_columns) {
            (2.., _) => (Direction::Down, cell.panel.rows.len()),
            (_, run) if run.min(geometry.last_dim) > LONGEST_IN_A_LANE => {
                (Direction::Long, run.min(width))
            }
            (_, run) => (Direction::Across, run.min(width)),
        };
        let blocks_per_row = cell.panel.scales_per_row;
        Self { direction, len, width, stride: cell.panel.stride, blocks_per_row }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The values in each lane, padded with zeros.
    pub(super) fn depth(&self) -> usize {
        match self.direction {
            Direction::Long => self.len.div_ceil(LANES).next_multiple_of(4),
            _ => self.len.next_multiple_of(LANES),
        }
    }

    pub(super) fn blocks_per_bundle(&self) -> usize {
        if self.direction == Direction::Long { 1 } else { LANES }
    }

    pub(super) fn needs_adjacent_blocks(&self) -> bool {
        self.direction == Direction::Down
    }

    /// Fills `out`, which is [`depth`](Self::depth) long, with some of the panel's `blocks`.
    #[inline(always)]
    pub(super) fn run<S: Simd>(
        &self,
        simd: S,
        panel: &[u8],
        blocks: &[u32],
        padded: &mut Buffer<u8>,
        out: &mut [Lanes],
    ) {
        let depth = out.len();
        match self.direction {
            Direction::Down => {
                let (filled, rest) = out.split_at_mut(self.len);
                for (row, out) in panel.chunks(4 * self.stride).zip(filled) {
                    *out = cast(row[4 * blocks[0] as usize..].as_chunks::<{ 4 * LANES }>().0[0]);
                }
                rest.fill([0.0; LANES]);
            }
            Direction::Long => self.copy_padded(panel, blocks[0], cast_slice_mut(out)),
            Direction::Across => {
                let mut starts = [0; LANES];
                let mut source = panel;
                if self.len == depth && self.stride == self.blocks_per_row * depth {
                    starts
                        .iter_mut()
                        .zip(blocks)
                        .for_each(|(start, &block)| *start = block as usize * depth);
                } else {
                    let padded = padded.get(4 * depth * blocks.len());
                    for (lane, (out, &block)) in
                        padded.chunks_mut(4 * depth).zip(blocks).enumerate()
                    {
                        self.copy_padded(panel, block, out);
                        starts[lane] = lane * depth;
                    }
                    source = padded;
                }
                simd.vectorize(
                    #[inline(always)]
                    || transpose(simd, source, &starts, out),
                );
            }
        }
    }

    fn copy_padded(&self, panel: &[u8], block: u32, out: &mut [u8]) {
        let row = block as usize / self.blocks_per_row;
        let column = block as usize % self.blocks_per_row * self.len;
        let (values, padding) = out.split_at_mut(4 * self.len.min(self.width - column));
        values.copy_from_slice(&panel[4 * (row * self.stride + column)..][..values.len()]);
        padding.fill(0);
    }
}

/// Lane k of `out` gets the f32s of `source` from `starts[k]` on, a square of vectors at a time.
#[inline(always)]
fn transpose<S: Simd>(simd: S, source: &[u8], starts: &[usize; LANES], out: &mut [Lanes]) {
    let side = S::f32s::LEN;
    for (first_lane, starts) in (0..).step_by(side).zip(starts.chunks_exact(side)) {
        for (first, out) in (0..).step_by(side).zip(out.chunks_exact_mut(side)) {
            let mut square = [S::f32s::splat(simd, 0.0); LANES];
            for row in 0..side {
                square[row] = load(simd, &source[4 * (starts[row] + first)..]).bitcast();
            }
            square = unshuffle(unshuffle(square, side), side);
            if side >= 8 {
                square = unshuffle(square, side);
            }
            if side == 16 {
                square = unshuffle(square, side);
            }
            for row in 0..side {
                square[row].store_slice(&mut out[row][first_lane..][..side]);
            }
        }
    }
}

/// Moves the lowest bit of each value's place in the first `count` vectors to the top.
#[inline(always)]
pub(super) fn unshuffle<S: Simd, V: SimdBase<S>, const N: usize>(
    before: [V; N],
    count: usize,
) -> [V; N] {
    let mut after = before;
    for pair in 0..count / 2 {
        (after[pair], after[pair + count / 2]) =
            before[2 * pair].deinterleave(before[2 * pair + 1]);
    }
    after
}
