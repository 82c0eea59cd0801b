//! Runs the passes of a plan.
//!
//! The work is cut from large to small, and each word below has this one meaning:
//!
//! - A *pass* writes one whole buffer from another.
//! - A *block* is a box of elements with a stride along each axis in both buffers.
//! - A *slab* is the part of a pass that one thread writes.
//! - A *tile* is a part of a block that fits the first cache.
//! - A *cell* is the part of a tile that a kernel moves through the registers at once.
//! - A *stretch* is bytes that lie side by side in one buffer, and a *run* does so in both.
//!
//! Elements under 8 bits move as bytes where no byte is split. Else `nibbles` transposes them in
//! place, or `packed` widens them to a byte each on the way.

mod block;
mod fill;
mod gather;
mod kernel;
mod nibbles;
mod packed;
mod planes;
mod schedule;
mod slab;
mod stage;
mod tile;

use bytemuck::Zeroable;

pub(crate) use self::block::{Axis, Block};
pub(crate) use self::gather::{NO_SOURCE, Table};
use self::schedule::ScheduleCache;
use crate::LayoutError;

/// Any multiple of this many elements fills whole bytes, at every width.
const GROUP: usize = 4;

/// The width of the elements, and the bits of those that are padding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Elements {
    pub(crate) bits: usize,
    pub(crate) fill: u64,
}

impl Elements {
    /// The bytes that `count` elements take.
    pub(crate) fn bytes(self, count: usize) -> usize {
        (count * self.bits).div_ceil(8)
    }

    /// A power of two of elements that fills whole bytes.
    fn group(self) -> usize {
        if self.bits < 8 { GROUP } else { 1 }
    }
}

/// Writes every place of one buffer, from another or with the fill.
#[derive(Clone, Debug)]
pub(crate) enum Pass {
    Strided(Strided),
    Gather(Table),
}

/// Blocks that together cover the target once. Padding may reach past its end.
#[derive(Clone, Debug)]
pub(crate) struct Strided {
    pub(crate) copies: Vec<Block>,
    padding: Vec<Block>,
    source_places: usize,
    target_places: usize,
    schedule: ScheduleCache,
}

impl Strided {
    pub(crate) fn new(
        copies: Vec<Block>,
        padding: Vec<Block>,
        [source_places, target_places]: [usize; 2],
    ) -> Self {
        Self { copies, padding, source_places, target_places, schedule: ScheduleCache::default() }
    }

    /// The pass that undoes this one, whose source must have had no padding.
    pub(crate) fn inverse(self) -> Self {
        let copies = self.copies.iter().map(Block::inverse).collect();
        Self::new(copies, Vec::new(), [self.target_places, self.source_places])
    }

    fn largest(&self) -> Option<&Block> {
        self.copies.iter().max_by_key(|block| block.len())
    }
}

impl Pass {
    /// The pass for a tensor without elements.
    pub(crate) fn fill(target_places: usize) -> Self {
        let all = Block::new(0, 0, [Axis { len: target_places, source: 0, target: 1 }]);
        let padding = Vec::from_iter((target_places > 0).then_some(all));
        Self::Strided(Strided::new(Vec::new(), padding, [0, target_places]))
    }

    /// The pass that moves `rows` rows of `len` elements from one pitch to another.
    pub(crate) fn rows(rows: usize, len: usize, [from, to]: [usize; 2]) -> Self {
        let block = |start, len| {
            let axes =
                [Axis { len: rows, source: from, target: to }, Axis { len, source: 1, target: 1 }];
            Block::new(0, start, axes)
        };
        let padding = Vec::from_iter((to > len).then(|| block(len, to - len)));
        Self::Strided(Strided::new(vec![block(0, len)], padding, [rows * from, rows * to]))
    }

    pub(crate) fn target_places(&self) -> usize {
        match self {
            Self::Strided(pass) => pass.target_places,
            Self::Gather(table) => table.places,
        }
    }

    pub(crate) fn is_identity(&self) -> bool {
        let Self::Strided(pass) = self else { return false };
        let all = Block::new(0, 0, [Axis { len: pass.source_places, source: 1, target: 1 }]);
        pass.source_places == pass.target_places && pass.copies[..] == [all]
    }

    /// Both buffers must have the lengths that were planned.
    pub(crate) fn run(&self, elements: Elements, source: &[u8], target: &mut [u8]) {
        match self {
            Self::Strided(pass) => slab::run(pass, elements, source, target),
            Self::Gather(table) => table.run(elements, source, target),
        }
        // What is left of the last byte must not depend on what the buffer held.
        if let used @ 1.. = self.target_places() * elements.bits % 8 {
            target[target.len() - 1] &= (1 << used) - 1;
        }
    }
}

pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>, LayoutError> {
    let bytes = len.saturating_mul(size_of::<T>());
    bytemuck::try_zeroed_vec(len).map_err(|()| LayoutError::Memory { bytes })
}
