//! Chooses tiles that read and write long stretches of memory, yet stay in the cache.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::block::{Axes, Axis, Block};
use super::kernel::VECTOR;

/// A tile grows to this size if its stretches leave room. It and the next one fit the first cache.
const TILE_BYTES: usize = 16 << 10;
/// The runs in a stretch. Each is a separate stream in the other buffer, and CPUs follow about 16.
const RUNS: usize = 16;
/// The shortest stretches in bytes at which memory keeps its speed. Writes need longer ones.
const SOURCE_STRETCH: usize = 256;
const TARGET_STRETCH: usize = 512;
const LONGEST_STRETCH: usize = 4096;

pub(super) struct Tiling {
    /// The length of a tile along each axis of the block.
    pub(super) lens: SmallVec<[usize; 8]>,
    /// Whether tiles are visited in the source's order, which suits long runs, or in the target's.
    follows_source: bool,
}

impl Tiling {
    /// Tiles for `block`, whose offsets count `bits`-bit elements.
    pub(super) fn new(block: &Block, bits: usize) -> Self {
        let unit = bits.div_ceil(8);
        let run = block.runs().0 * unit;
        let stretch = |least| run.saturating_mul(RUNS).clamp(least, LONGEST_STRETCH) / unit;
        // Packed elements take fewer bytes than they are staged in.
        let source = stretch(if bits < 8 { 2 * SOURCE_STRETCH } else { SOURCE_STRETCH });
        let target = stretch(TARGET_STRETCH);
        Self::sized(block, [source, target], TILE_BYTES / unit, run >= VECTOR)
    }

    /// Tiles with at least these stretches, and `size` elements if those leave room.
    pub(super) fn sized(
        block: &Block,
        [source, target]: [usize; 2],
        size: usize,
        follows_source: bool,
    ) -> Self {
        let mut tiling = Self { lens: smallvec![1; block.axes.len()], follows_source };
        for (at, axis) in block.axes.iter().enumerate() {
            tiling.set(at, axis, source.div_ceil(axis.source).max(target.div_ceil(axis.target)));
        }
        let mut axes: SmallVec<[_; 8]> = block.axes.iter().enumerate().collect();
        axes.sort_unstable_by_key(|(_, axis)| axis.source);
        for (at, axis) in axes {
            let room = size / tiling.len();
            tiling.set(at, axis, tiling.lens[at] << room.max(1).ilog2());
        }
        tiling
    }

    pub(super) fn len(&self) -> usize {
        self.lens.iter().product()
    }

    fn set(&mut self, at: usize, axis: &Axis, wanted: usize) {
        // Whole vectors fit a power of two. Halves of a short axis would be too narrow.
        let len = wanted.next_power_of_two();
        self.lens[at] = if axis.len < 2 * len { axis.len } else { len };
    }

    /// Visits each shape of tile in `block`: its first tile, and the axes along which it repeats.
    /// Shapes differ because the last tile along an axis also takes the remainder.
    pub(super) fn for_each_shape(&self, block: &Block, visit: &mut dyn FnMut(Block, &[Axis])) {
        let (tile, repeats) = (&mut Axes::new(), &mut Axes::new());
        self.shapes_from(&block.axes, (block.source, block.target), tile, repeats, visit);
    }

    /// `tile` and `repeats` hold what has been chosen along the first axes.
    fn shapes_from(
        &self,
        axes: &[Axis],
        (source, target): (usize, usize),
        tile: &mut Axes,
        repeats: &mut Axes,
        visit: &mut dyn FnMut(Block, &[Axis]),
    ) {
        let Some(&axis) = axes.get(tile.len()) else {
            let mut repeats: Axes = repeats.iter().copied().filter(|axis| axis.len > 1).collect();
            if self.follows_source {
                repeats.sort_unstable_by_key(|axis| Reverse(axis.source));
            }
            return visit(Block::new(source, target, tile.iter().copied()), &repeats);
        };
        let len = self.lens[tile.len()];
        let plain = axis.len / len - usize::from(!axis.len.is_multiple_of(len));
        for (start, count, len) in [(0, plain, len), (plain * len, 1, axis.len - plain * len)] {
            if count * len > 0 {
                tile.push(Axis { len, ..axis });
                let (source_step, target_step) = (axis.source * len, axis.target * len);
                repeats.push(Axis { len: count, source: source_step, target: target_step });
                let offsets = (source + start * axis.source, target + start * axis.target);
                self.shapes_from(axes, offsets, tile, repeats, visit);
                tile.pop();
                repeats.pop();
            }
        }
    }
}
