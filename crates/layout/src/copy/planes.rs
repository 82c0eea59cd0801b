//! Shares a target of a few planes that are interleaved in the source, such as colour channels.
//!
//! A thread that wrote one plane would read all of the source for a few of its bytes. So here a
//! slab is the same rows of every plane. It is put together in one buffer and then copied out.

use super::block::{Axis, Block};
use super::kernel::{self, LINE};
use super::stage::with_stages;
use crate::threads;

/// A slab of this size stays in the second cache.
const SLAB_BYTES: usize = 256 << 10;
/// The size past which a slab is not worth its buffer.
const LARGEST_SLAB: usize = 1 << 20;

/// Copies a block of bytes that covers `target`, if it has such planes. Tells whether it did.
pub(super) fn try_copy(block: &Block, threads: usize, source: &[u8], target: &mut [u8]) -> bool {
    let [planes, rows, ref rest @ ..] = block.axes[..] else { return false };
    let row_bytes = planes.len * rows.target;
    let height = (SLAB_BYTES / row_bytes).max((4 * LINE).div_ceil(rows.source)).next_power_of_two();
    let is_interleaved = planes.len * planes.source <= 2 * LINE;
    if !is_interleaved || height >= rows.len || height * row_bytes > LARGEST_SLAB {
        return false;
    }
    let mut slabs: Vec<_> = (0..rows.len.div_ceil(height)).map(|_| Vec::new()).collect();
    for plane in target.chunks_mut(planes.target) {
        let stretches = plane.chunks_mut(height * rows.target);
        slabs.iter_mut().zip(stretches).for_each(|(slab, stretch)| slab.push(stretch));
    }
    threads::for_each_chunk(threads, &mut slabs, 1, |number, slabs| {
        let len = slabs[0][0].len();
        let axes = [Axis { target: len, ..planes }, Axis { len: len / rows.target, ..rows }];
        let start = block.source + number * height * rows.source;
        let block = Block::new(start, 0, axes.iter().chain(rest).copied());
        with_stages([planes.len * len], |[stage]| {
            kernel::choose(&block, &mut |kernel| kernel.run(source, stage));
            let stretches = slabs[0].iter_mut().zip(stage.chunks(len));
            stretches.for_each(|(to, from)| to.copy_from_slice(from));
        });
    });
    true
}
