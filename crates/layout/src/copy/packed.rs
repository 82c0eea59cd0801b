//! Moves elements under 8 bits by way of a byte each: unpack, move the bytes, pack.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;
use tensorbits_minifloat::{pack_into, packed_len, unpack_into};
use tensorbits_simd::{LINE, prefetch};

use super::GROUP;
use super::block::{Axes, Axis, Block, walk, walk_ahead};
use super::kernel::{Kernel, VECTOR};
use super::stage::with_stages;
use super::tile::Tiling;

/// Unpacking a gap of up to this many elements is cheaper than starting another stretch.
const MAX_GAP: usize = 128;

/// The stretches of one buffer that hold a tile, and where they lie when staged.
///
/// A stretch may start anywhere in a byte. It is staged at an offset that is the same modulo
/// `GROUP`, so its bytes are copied as they are and one call unpacks all the stretches.
struct Footprint {
    bits: usize,
    stretch: usize,
    /// From the buffer, as the source, to the stage.
    stretches: Axes,
    /// The tile's strides in the stage.
    strides: SmallVec<[usize; 8]>,
    len: usize,
    has_gaps: bool,
}

/// Lets `convert` work on both buffers unpacked. They hold `places` elements.
pub(super) fn whole(
    bits: usize,
    places: [usize; 2],
    source: &[u8],
    target: &mut [u8],
    convert: impl FnOnce(&[u8], &mut [u8]),
) {
    with_stages(places, |[codes, moved]| {
        unpack(source, bits, codes);
        convert(codes, moved);
        pack(moved, bits, target);
    });
}

/// Copies tiles of one shape.
pub(super) struct PackedTiles {
    start: (usize, usize),
    repeats: Vec<Axis>,
    from: Footprint,
    to: Footprint,
    kernel: Kernel,
}

impl PackedTiles {
    /// Visits the tiles that together copy `block`.
    pub(super) fn choose(block: &Block, bits: usize, visit: &mut dyn FnMut(Self)) {
        Tiling::new(block, bits).for_each_shape(block, &mut |tile, repeats| {
            let from = Footprint::new(&tile, bits, |axis| axis.source);
            let to = Footprint::new(&tile, bits, |axis| axis.target);
            let axes = tile.axes.iter().zip(from.strides.iter().zip(&to.strides));
            let axes =
                axes.map(|(axis, (&source, &target))| Axis { len: axis.len, source, target });
            let kernel = Kernel::new(&Block::new(0, 0, axes), &[]);
            let start = (tile.source, tile.target);
            visit(Self { start, repeats: repeats.into(), from, to, kernel });
        });
    }

    pub(super) fn run(&self, source: &[u8], target: &mut [u8]) {
        let Self { start, repeats, from, to, kernel } = self;
        let bits = from.bits;
        with_stages([from.len, to.len, from.len.max(to.len)], |[codes, moved, packed]| {
            // What lies between the stretches is packed too, so it has to be codes.
            moved.fill(0);
            let tiles = |visit: &mut dyn FnMut(_, _)| walk(repeats, start.0, start.1, visit);
            walk_ahead(1, tiles, |at, next| {
                from.gather(source, [at.0, next.0], packed);
                unpack(packed, bits, codes);
                if to.has_gaps {
                    to.gather(target, [at.1, next.1], packed);
                    unpack(packed, bits, moved);
                }
                kernel.run(&codes[at.0 % GROUP..], &mut moved[at.1 % GROUP..]);
                pack(moved, bits, packed);
                to.scatter(packed, target, [at.1, next.1]);
            });
        });
    }
}

impl Footprint {
    fn new(tile: &Block, bits: usize, stride: impl Fn(&Axis) -> usize) -> Self {
        let mut strides: SmallVec<_> = tile.axes.iter().map(&stride).collect();
        let mut order: SmallVec<[usize; 8]> = (0..strides.len()).collect();
        order.sort_unstable_by_key(|&at| Reverse(strides[at]));
        let (mut stretch, mut used) = (1, 1);
        while let Some(at) = order.last().copied().filter(|&at| strides[at] <= stretch + MAX_GAP) {
            stretch += (tile.axes[at].len - 1) * strides[at];
            used *= tile.axes[at].len;
            order.pop();
        }
        // The slack keeps stretches from sharing a byte, or competing for the same few cache sets.
        let mut len = (stretch + GROUP).next_multiple_of(VECTOR);
        let mut stretches = Axes::new();
        for &at in order.iter().rev() {
            let staged = len.next_multiple_of(GROUP) + strides[at] % GROUP;
            stretches
                .insert(0, Axis { len: tile.axes[at].len, source: strides[at], target: staged });
            strides[at] = staged;
            len = staged * tile.axes[at].len;
        }
        Self { bits, stretch, stretches, strides, len, has_gaps: used < stretch }
    }

    /// Visits the bits of each stretch of the tile at `start`, and the byte where they are staged.
    /// Meanwhile it fetches the tile at `next`, in the buffer that starts at `base`.
    #[inline]
    fn visit(
        &self,
        base: *const u8,
        [start, next]: [usize; 2],
        mut visit: impl FnMut(Range<usize>, usize),
    ) {
        /// After this many bytes in a row, the CPU fetches the rest by itself.
        const LONGEST_FETCH: usize = 32 * LINE;
        let fetched = (self.stretch * self.bits).div_ceil(8).min(LONGEST_FETCH) + LINE - 1;
        walk(&self.stretches, start, start % GROUP, &mut |at, staged| {
            let later = base.wrapping_add((at - start + next) * self.bits / 8);
            (0..fetched).step_by(LINE).for_each(|line| prefetch(later.wrapping_add(line)));
            visit(at * self.bits..(at + self.stretch) * self.bits, staged * self.bits / 8);
        });
    }

    fn gather(&self, buffer: &[u8], starts: [usize; 2], staged: &mut [u8]) {
        self.visit(buffer.as_ptr(), starts, |bits, at| {
            let bytes = &buffer[bits.start / 8..bits.end.div_ceil(8)];
            staged[at..][..bytes.len()].copy_from_slice(bytes);
        });
    }

    fn scatter(&self, staged: &[u8], buffer: &mut [u8], starts: [usize; 2]) {
        self.visit(buffer.as_ptr(), starts, |bits, at| {
            let bytes = &mut buffer[bits.start / 8..bits.end.div_ceil(8)];
            // The first and the last byte may also hold a neighbour's bits.
            let before = !(u8::MAX << (bits.start % 8));
            let after = !(u8::MAX >> (bits.end.wrapping_neg() % 8));
            let kept =
                [(0, before), (bytes.len() - 1, after)].map(|(at, mask)| (at, mask, bytes[at]));
            bytes.copy_from_slice(&staged[at..][..bytes.len()]);
            kept.into_iter().for_each(|(at, mask, old)| bytes[at] = bytes[at] & !mask | old & mask);
        });
    }
}

fn unpack(packed: &[u8], bits: usize, codes: &mut [u8]) {
    let packed = &packed[..packed_len(codes.len(), bits as u32)];
    unpack_into(packed, bits as u32, codes).expect("the lengths match");
}

/// Packs `codes` into the start of `packed`.
pub(super) fn pack(codes: &[u8], bits: usize, packed: &mut [u8]) {
    let packed = &mut packed[..packed_len(codes.len(), bits as u32)];
    pack_into(codes, bits as u32, packed).expect("the lengths match and the codes fit");
}
