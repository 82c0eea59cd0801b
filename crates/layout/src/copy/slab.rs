//! Cuts a strided pass into slabs: stretches of the target that one thread writes in full.
//!
//! Slabs are also what keeps a pass of several blocks from sweeping memory once for each.

use std::ops::Range;

use super::block::{Axis, Block};
use super::packed::Staging;
use super::tile::Tiling;
use super::{Elements, GROUP, Strided, fill, kernel};
use crate::threads;

/// A slab of about this size stays in the second-level cache while its blocks are written.
const SLAB_BYTES: usize = 256 << 10;
/// More slabs than threads even out their speeds.
const SLABS_PER_THREAD: usize = 4;

struct Slabs<'a> {
    pass: &'a Strided,
    elements: Elements,
    source: &'a [u8],
    /// The largest block, and the lengths of its tiles: cuts keep those whole.
    guide: Option<(&'a Block, Tiling)>,
    threads: usize,
}

pub(super) fn run(pass: &Strided, elements: Elements, source: &[u8], target: &mut [u8]) {
    let threads = threads::count_for(source.len() + target.len());
    let is_single = pass.copies.len() + pass.padding.len() == 1;
    let slab_bytes = match is_single {
        true if threads == 1 => usize::MAX,
        true => target.len() / (threads * SLABS_PER_THREAD),
        false => SLAB_BYTES,
    };
    let largest = pass.copies.iter().max_by_key(|block| block.len());
    let guide = largest.filter(|_| target.len() > slab_bytes);
    let guide = guide.map(|block| (block, Tiling::new(block, elements.bytes(1))));
    let slabs = Slabs { pass, elements, source, guide, threads };
    slabs.write(0..pass.target_places, target, slab_bytes, &mut Staging::default());
}

impl Slabs<'_> {
    fn write(&self, range: Range<usize>, target: &mut [u8], most: usize, staging: &mut Staging) {
        let Some(cut) = (target.len() > most).then(|| self.cut(&range)).flatten() else {
            return self.write_slab(&range, target, staging);
        };
        let (front, back) = target.split_at_mut(self.elements.bytes(cut - range.start));
        if self.threads == 1
            || range.len() * self.threads * SLABS_PER_THREAD < self.pass.target_places
        {
            self.write(range.start..cut, front, most, staging);
            return self.write(cut..range.end, back, most, staging);
        }
        threads::join(
            self.threads,
            || self.write(range.start..cut, front, most, staging),
            || self.write(cut..range.end, back, most, &mut Staging::default()),
        );
    }

    /// A place near the middle of `range` that lies between tiles. If that would leave a thread
    /// without work, one that at least leaves each side whole vectors of the source.
    fn cut(&self, range: &Range<usize>) -> Option<usize> {
        let middle = range.start + range.len() / 2;
        let is_inside = |cut: &usize| range.start < *cut && *cut < range.end;
        let Some((block, tiling)) = &self.guide else { return None };
        if !(block.target..block.target_end()).contains(&middle) {
            return Some(middle / GROUP * GROUP).filter(is_inside);
        }
        let nearest = |grain: &dyn Fn(usize, &Axis) -> usize| {
            let mut cut = block.target;
            for (at, axis) in block.axes.iter().enumerate() {
                let (index, grain) =
                    (((middle - cut) / axis.target).min(axis.len), grain(at, axis));
                if grain > 1 {
                    // The last tile takes the remainder, so no cut goes before that.
                    let tiles = (index + grain / 2) / grain;
                    let index = if tiles < axis.len / grain { tiles * grain } else { axis.len };
                    cut += index * axis.target;
                    break;
                }
                cut += index * axis.target;
            }
            Some(cut / GROUP * GROUP).filter(is_inside)
        };
        let starves = range.len() * self.threads > self.pass.target_places * 3 / 2;
        let vector = |_, axis: &Axis| kernel::VECTOR.div_ceil(axis.source * self.elements.bytes(1));
        nearest(&|at, _| tiling.lens[at]).or_else(|| starves.then(|| nearest(&vector))?)
    }

    fn write_slab(&self, range: &Range<usize>, target: &mut [u8], staging: &mut Staging) {
        let (Elements { bits, .. }, source) = (self.elements, self.source);
        // Padding goes first, since it may spill onto the places of elements.
        for block in &self.pass.padding {
            block.clip(range, &mut |block| fill::at_least(&block, self.elements, target));
        }
        for block in &self.pass.copies {
            block.clip(range, &mut |block| match block.in_bytes(bits) {
                Some(block) => kernel::copy(&block, source, target),
                None => staging.copy(&block, bits, source, target),
            });
        }
    }
}
