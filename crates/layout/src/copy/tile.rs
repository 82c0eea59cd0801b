//! Chooses tiles that read and write long stretches of memory, yet stay in the cache.

use smallvec::{SmallVec, smallvec};

use super::block::{Axes, Axis, Block};

const TILE_BYTES: usize = 64 << 10;

/// The length of a tile along each axis of a block.
pub(super) struct Tiling {
    pub(super) lens: SmallVec<[usize; 8]>,
}

impl Tiling {
    /// Tiles for `block`, whose offsets count units of `unit` bytes.
    pub(super) fn new(block: &Block, unit: usize) -> Self {
        // A square of runs has the longest stretches on both sides for its size.
        let run = block.runs().0 * unit;
        let stretch =
            TILE_BYTES.saturating_mul(run).isqrt().next_power_of_two().min(TILE_BYTES) / unit;
        let mut tiling = Self { lens: smallvec![1; block.axes.len()] };
        for (at, axis) in block.axes.iter().enumerate() {
            tiling.set(at, axis, stretch.div_ceil(axis.source).max(stretch.div_ceil(axis.target)));
        }
        // Where the stretches share axes, there is room for more.
        for (at, axis) in block.axes.iter().enumerate().rev() {
            let room = TILE_BYTES / (tiling.lens.iter().product::<usize>() * unit);
            tiling.set(at, axis, tiling.lens[at] * room.max(1));
        }
        tiling
    }

    fn set(&mut self, at: usize, axis: &Axis, wanted: usize) {
        // Whole vectors fit a power of two. Halves of a short axis would be too narrow.
        let len = wanted.next_power_of_two();
        self.lens[at] = if axis.len < 2 * len { axis.len } else { len };
    }

    /// Visits the parts of `block` that have tiles of one shape: the first tile of each, and the
    /// axes along which it repeats. The last tile along an axis also takes the remainder.
    pub(super) fn parts(&self, block: &Block, visit: &mut dyn FnMut(Block, &[Axis])) {
        let (tile, repeats) = (&mut Axes::new(), &mut Axes::new());
        self.parts_from(&block.axes, (block.source, block.target), tile, repeats, visit);
    }

    fn parts_from(
        &self,
        axes: &[Axis],
        (source, target): (usize, usize),
        tile: &mut Axes,
        repeats: &mut Axes,
        visit: &mut dyn FnMut(Block, &[Axis]),
    ) {
        let Some(&axis) = axes.get(tile.len()) else {
            let repeats: Axes = repeats.iter().copied().filter(|axis| axis.len > 1).collect();
            return visit(Block::new(source, target, tile.iter().copied()), &repeats);
        };
        let len = self.lens[tile.len()];
        let plain = axis.len / len - usize::from(!axis.len.is_multiple_of(len));
        for (start, count, len) in [(0, plain, len), (plain * len, 1, axis.len - plain * len)] {
            if count * len > 0 {
                tile.push(Axis { len, ..axis });
                repeats.push(Axis {
                    len: count,
                    source: axis.source * len,
                    target: axis.target * len,
                });
                let offsets = (source + start * axis.source, target + start * axis.target);
                self.parts_from(axes, offsets, tile, repeats, visit);
                tile.pop();
                repeats.pop();
            }
        }
    }
}
