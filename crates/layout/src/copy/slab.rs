//! Cuts a strided pass into slabs, each a range of the target that one thread writes in full.
//!
//! They help a single thread too: a pass of several blocks would else sweep memory once for each.

use std::ops::Range;

use super::block::{Axis, Block};
use super::schedule::{self, Schedule};
use super::tile::Tiling;
use super::{Elements, Strided, kernel, planes};
use crate::threads;

/// A slab of this size stays in the cache while its blocks are written, yet repays their setup.
const SLAB_BYTES: usize = 2 << 20;
/// More slabs than threads even out their speeds.
const SLABS_PER_THREAD: usize = 4;

struct Slabs<'a> {
    pass: &'a Strided,
    elements: Elements,
    source: &'a [u8],
    threads: usize,
    slab_bytes: usize,
    /// The largest block and its tiles, which no cut should split.
    guide: Option<(&'a Block, Tiling)>,
}

pub(super) fn run(pass: &Strided, elements: Elements, source: &[u8], target: &mut [u8]) {
    let threads = threads::count_for(source.len() + target.len());
    if threads == 1 && target.len() <= SLAB_BYTES {
        return schedule::run_whole(pass, elements, source, target);
    }
    let largest = pass.largest();
    let share = if threads > 1 { target.len() / (threads * SLABS_PER_THREAD) } else { usize::MAX };
    let is_single = pass.copies.len() + pass.padding.len() == 1;
    if threads > 1
        && is_single
        && let Some(block) = largest.and_then(|block| block.in_bytes(elements.bits))
        && planes::try_copy(&block, threads, source, target)
    {
        return;
    }
    let slab_bytes = if is_single { share } else { share.min(SLAB_BYTES) };
    let guide = largest.filter(|_| target.len() > slab_bytes);
    let guide = guide.map(|block| (block, Tiling::new(block, elements.bits)));
    Slabs { pass, elements, source, threads, slab_bytes, guide }
        .write(0..pass.target_places, target);
}

impl Slabs<'_> {
    fn write(&self, range: Range<usize>, target: &mut [u8]) {
        let Some(cut) = (target.len() > self.slab_bytes).then(|| self.cut(&range)).flatten() else {
            let schedule = Schedule::new(self.pass, self.elements.bits, &range);
            return schedule.run(self.elements, self.source, target);
        };
        let (front, back) = target.split_at_mut(self.elements.bytes(cut - range.start));
        threads::join(
            self.threads,
            || self.write(range.start..cut, front),
            || self.write(cut..range.end, back),
        );
    }

    /// A place near the middle of `range` that lies between tiles. If there is none and a thread
    /// would be left idle, a place that at least leaves each side whole vectors of the source.
    fn cut(&self, range: &Range<usize>) -> Option<usize> {
        let (block, tiling) = self.guide.as_ref()?;
        let middle = range.start + range.len() / 2;
        // A cut must not split a byte, and rounding for that must not make a cut of an end.
        let group = self.elements.group();
        let inside = |cut: usize| {
            Some(cut / group * group).filter(|&rounded| range.start < rounded && cut < range.end)
        };
        if !(block.target..block.target_end()).contains(&middle) {
            return inside(middle);
        }
        let is_too_long = range.len() > self.pass.target_places / self.threads * 3 / 2;
        let vector = |axis: &Axis| kernel::VECTOR.div_ceil(axis.source * self.elements.bytes(1));
        inside(boundary_near(middle, block, tiling.lens.iter().copied())).or_else(|| {
            is_too_long
                .then(|| inside(boundary_near(middle, block, block.axes.iter().map(vector))))?
        })
    }
}

/// The target offset near `offset` that splits no tile of `block` with these lengths.
fn boundary_near(offset: usize, block: &Block, lens: impl Iterator<Item = usize>) -> usize {
    let mut boundary = block.target;
    for (axis, len) in block.axes.iter().zip(lens) {
        let index = ((offset - boundary) / axis.target).min(axis.len);
        if len > 1 {
            // The last tile takes the remainder, so the next boundary is the axis's end.
            let tiles = (index + len / 2) / len;
            let index = if tiles < axis.len / len { tiles * len } else { axis.len };
            return boundary + index * axis.target;
        }
        boundary += index * axis.target;
    }
    boundary
}
