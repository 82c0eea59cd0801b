//! Transposes 4-bit elements without unpacking them.
//!
//! Take a square of four elements. The source holds it by rows, as the bytes `ab` and `cd`, and the
//! target by columns, as `ac` and `bd`. So a kernel moves both bytes whole, and while the tile is
//! still in the cache, `b` and `c` trade places.

use std::ops::{BitAnd, BitXor, Shl, Shr};

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u64x2, u64x4, u64x8};
use tensorbits_simd::level;

use super::block::{Axis, Block, walk};
use super::kernel::Kernel;
use super::tile::Tiling;

/// With fewer bytes side by side, trading their halves takes longer than unpacking them.
const SHORTEST_STRETCH: usize = 8;
const LOW_HALVES: u64 = 0x0F0F_0F0F_0F0F_0F0F;

/// Copies tiles of one shape.
pub(super) struct NibbleTiles {
    kernel: Kernel,
    /// Where each stretch of first bytes starts in a tile of the target.
    firsts: Vec<usize>,
    stretch: usize,
    /// From a first byte to its second.
    distance: usize,
}

/// Whether `block` is made of such squares.
pub(super) fn suits(block: &Block, bits: usize) -> bool {
    let is_even = |count: usize| count.is_multiple_of(2);
    let keeps_bytes = |axis: &Axis| match (axis.source, axis.target) {
        (1, other) | (other, 1) => is_even(axis.len) && is_even(other),
        (source, target) => is_even(source) && is_even(target),
    };
    bits == 4
        && is_even(block.source | block.target)
        && block.axes.iter().all(keeps_bytes)
        && block.axes.iter().any(|axis| axis.source == 1)
        && block.axes.iter().any(|axis| axis.target == 1)
        && squares(block).0.target_stretches(0).0 >= SHORTEST_STRETCH
}

impl NibbleTiles {
    /// Visits the tiles that together copy a block that [`suits`].
    pub(super) fn choose(block: &Block, visit: &mut dyn FnMut(Self)) {
        let (squares, pair) = squares(block);
        Tiling::new(&squares, 8).for_each_shape(&squares, &mut |tile, repeats| {
            let (stretch, outer) = tile.target_stretches(0);
            let mut firsts = Vec::new();
            walk(outer, 0, 0, &mut |_, first| firsts.push(first));
            let bytes =
                Block::new(tile.source, tile.target, tile.axes.iter().copied().chain([pair]));
            let kernel = Kernel::new(&bytes, repeats);
            visit(Self { kernel, firsts, stretch, distance: pair.target });
        });
    }

    pub(super) fn run(&self, source: &[u8], target: &mut [u8]) {
        self.kernel.run_tiles(source, target, |tile| {
            dispatch!(level(), simd => match self.stretch {
                ..16 => self.trade(tile, |bytes| {
                    traded(bytes.map(u64::from_le_bytes), LOW_HALVES).map(u64::to_le_bytes)
                }),
                16..32 => self.trade_vectors::<_, u64x2<_>, 16>(simd, tile),
                32..64 => self.trade_vectors::<_, u64x4<_>, 32>(simd, tile),
                _ => self.trade_vectors::<_, u64x8<_>, 64>(simd, tile),
            });
        });
    }

    #[inline(always)]
    fn trade_vectors<S: Simd, V: SimdInt<S, Element = u64>, const N: usize>(
        &self,
        simd: S,
        tile: &mut [u8],
    ) {
        self.trade::<N>(
            tile,
            #[inline(always)]
            |mut bytes| {
                let load = |at: usize| V::from_bytes(V::Bytes::from_slice(simd, &bytes[at]));
                let [first, second] = traded([load(0), load(1)], V::splat(simd, LOW_HALVES));
                first.to_bytes().store_slice(&mut bytes[0]);
                second.to_bytes().store_slice(&mut bytes[1]);
                bytes
            },
        );
    }

    /// Stretches must have at least `N` bytes.
    #[inline(always)]
    fn trade<const N: usize>(
        &self,
        tile: &mut [u8],
        traded: impl Fn([[u8; N]; 2]) -> [[u8; N]; 2],
    ) {
        let Self { stretch, distance, .. } = *self;
        for &start in &self.firsts {
            let (firsts, seconds) = tile[start..].split_at_mut(distance);
            let (firsts, seconds) = (&mut firsts[..stretch], &mut seconds[..stretch]);
            // The last bytes may overlap those before, so they are read before any is written.
            let last = traded([*end(firsts), *end(seconds)]);
            let pairs =
                firsts[..stretch - 1].as_chunks_mut().0.iter_mut().zip(seconds.as_chunks_mut().0);
            for (first, second) in pairs {
                [*first, *second] = traded([*first, *second]);
            }
            [*end(firsts), *end(seconds)] = last;
        }
    }
}

#[inline(always)]
fn end<const N: usize>(stretch: &mut [u8]) -> &mut [u8; N] {
    stretch.last_chunk_mut().expect("the width is chosen by the stretch")
}

#[inline(always)]
fn traded<T>([first, second]: [T; 2], low_halves: T) -> [T; 2]
where
    T: Copy + BitAnd<Output = T> + BitXor<Output = T> + Shl<u32, Output = T> + Shr<u32, Output = T>,
{
    let difference = ((first >> 4) ^ second) & low_halves;
    [first ^ (difference << 4), second ^ difference]
}

/// The first byte of each square as a block of bytes, and the axis that leads to the second.
fn squares(block: &Block) -> (Block, Axis) {
    let mut pair = Axis { len: 2, source: 0, target: 0 };
    let mut axes = block.axes.clone();
    for axis in &mut axes {
        match (axis.source, axis.target) {
            (1, target) => (axis.len, pair.target) = (axis.len / 2, target / 2),
            (source, 1) => (axis.len, pair.source) = (axis.len / 2, source / 2),
            (source, target) => (axis.source, axis.target) = (source / 2, target / 2),
        }
    }
    (Block::new(block.source / 2, block.target / 2, axes), pair)
}
