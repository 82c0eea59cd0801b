//! Moves elements under 8 bits by way of a byte each: unpack a tile, move its bytes, pack it.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::GROUP;
use super::block::{Axes, Axis, Block, walk};
use super::kernel::Kernel;
use super::tile::Tiling;

/// Unpacking a gap of up to this many elements is cheaper than starting another stretch.
const MAX_GAP: usize = 192;

/// The unpacked source and target of a tile, kept from one block to the next.
#[derive(Default)]
pub(super) struct Staging {
    source: Vec<u8>,
    target: Vec<u8>,
}

/// The stretches of one buffer that hold a tile, and where they lie when unpacked.
struct Footprint {
    stretch: usize,
    /// From the packed buffer, as the source, to the unpacked one.
    stretches: Axes,
    /// The tile's strides in the unpacked buffer.
    strides: SmallVec<[usize; 8]>,
    len: usize,
    has_gaps: bool,
}

impl Staging {
    pub(super) fn copy(&mut self, block: &Block, bits: usize, source: &[u8], target: &mut [u8]) {
        Tiling::new(block, 1).parts(block, &mut |tile, repeats| {
            let from = Footprint::new(&tile, |axis| axis.source);
            let to = Footprint::new(&tile, |axis| axis.target);
            let axes = tile.axes.iter().zip(from.strides.iter().zip(&to.strides));
            let axes =
                axes.map(|(axis, (&source, &target))| Axis { len: axis.len, source, target });
            let kernel = Kernel::new(&Block::new(0, 0, axes));
            for (buffer, len) in [(&mut self.source, from.len), (&mut self.target, to.len)] {
                buffer.resize(buffer.len().max(len), 0);
            }
            walk(repeats, tile.source, tile.target, &mut |source_start, target_start| {
                from.unpack(source, bits, source_start, &mut self.source);
                if to.has_gaps {
                    to.unpack(target, bits, target_start, &mut self.target);
                }
                kernel.run(&self.source, &mut self.target);
                walk(&to.stretches, target_start, 0, &mut |start, at| {
                    write(&self.target[at..at + to.stretch], bits, target, start);
                });
            });
        });
    }
}

impl Footprint {
    fn new(tile: &Block, stride: impl Fn(&Axis) -> usize) -> Self {
        let mut strides: SmallVec<_> = tile.axes.iter().map(&stride).collect();
        let mut order: SmallVec<[usize; 8]> = (0..strides.len()).collect();
        order.sort_unstable_by_key(|&at| Reverse(strides[at]));
        let (mut stretch, mut used) = (1, 1);
        while let Some(at) = order.last().copied().filter(|&at| strides[at] <= stretch + MAX_GAP) {
            stretch += (tile.axes[at].len - 1) * strides[at];
            used *= tile.axes[at].len;
            order.pop();
        }
        // An odd number of cache lines apart, stretches do not compete for the same few sets.
        let mut len = (stretch.div_ceil(64) | 1) * 64;
        let mut stretches = Axes::new();
        for &at in order.iter().rev() {
            stretches.insert(0, Axis { len: tile.axes[at].len, source: strides[at], target: len });
            strides[at] = len;
            len *= tile.axes[at].len;
        }
        Self { stretch, stretches, strides, len, has_gaps: used < stretch }
    }

    fn unpack(&self, packed: &[u8], bits: usize, start: usize, codes: &mut [u8]) {
        walk(&self.stretches, start, 0, &mut |start, at| {
            read(packed, bits, start, &mut codes[at..at + self.stretch]);
        });
    }
}

/// Unpacks the elements from `start` on.
fn read(packed: &[u8], bits: usize, start: usize, codes: &mut [u8]) {
    let (head, rest) = codes.split_at_mut((start.next_multiple_of(GROUP) - start).min(codes.len()));
    (start..).zip(&mut *head).for_each(|(at, code)| *code = get(packed, bits, at));
    (start + head.len()..).zip(rest).for_each(|(at, code)| *code = get(packed, bits, at));
}

/// Packs `codes` over the elements from `start` on, and leaves their neighbours as they are.
pub(super) fn write(codes: &[u8], bits: usize, packed: &mut [u8], start: usize) {
    (start..).zip(codes).for_each(|(at, &code)| set(packed, bits, at, code));
}

pub(super) fn get(packed: &[u8], bits: usize, at: usize) -> u8 {
    let (first, last, shift) = place(bits, at);
    (u16::from_le_bytes([packed[first], packed[last]]) >> shift) as u8 & ((1 << bits) - 1)
}

fn set(packed: &mut [u8], bits: usize, at: usize, code: u8) {
    let (first, last, shift) = place(bits, at);
    let pair = u16::from_le_bytes([packed[first], packed[last]]);
    let pair = pair & !(((1 << bits) - 1) << shift) | u16::from(code) << shift;
    // Where both are one byte, the low half is the one to keep.
    [packed[last], packed[first]] = pair.to_be_bytes();
}

/// The first and last byte of an element, and its shift within the first.
fn place(bits: usize, at: usize) -> (usize, usize, usize) {
    (at * bits / 8, (at * bits + bits - 1) / 8, at * bits % 8)
}
