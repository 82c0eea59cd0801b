//! Shares a target of a few planes that are interleaved in the source, such as colour channels.
//!
//! A thread with a slab of that target would read all of the source for a few of its bytes. So each
//! takes a band of every plane instead, which it gathers in one buffer and then hands out.

use std::convert::Infallible;

use super::block::{Axis, Block};
use super::kernel::{self, LINE};
use super::stage::with_stages;
use crate::threads;

/// A band of this size stays in the second cache.
const BAND_BYTES: usize = 256 << 10;
/// The size past which a band is not worth its buffer.
const LARGEST_BAND: usize = 1 << 20;

/// Copies a block of bytes that covers `target`, if it has such planes. Tells whether it did.
pub(super) fn try_copy(block: &Block, threads: usize, source: &[u8], target: &mut [u8]) -> bool {
    let [planes, rows, ref rest @ ..] = block.axes[..] else { return false };
    let row_bytes = planes.len * rows.target;
    let band = (BAND_BYTES / row_bytes).max((4 * LINE).div_ceil(rows.source)).next_power_of_two();
    if planes.len * planes.source > 2 * LINE || band >= rows.len || band * row_bytes > LARGEST_BAND
    {
        return false;
    }
    let mut bands: Vec<_> = (0..rows.len.div_ceil(band)).map(|_| Vec::new()).collect();
    for plane in target.chunks_mut(planes.target) {
        bands
            .iter_mut()
            .zip(plane.chunks_mut(band * rows.target))
            .for_each(|(band, piece)| band.push(piece));
    }
    let Ok(()) = threads::try_chunks(threads, &mut bands, (0, 1), &|number, bands| {
        let (pieces, start) = (&mut bands[0], block.source + number * band * rows.source);
        let len = pieces[0].len();
        let axes = [Axis { target: len, ..planes }, Axis { len: len / rows.target, ..rows }];
        let block = Block::new(start, 0, axes.iter().chain(rest).copied());
        with_stages([planes.len * len], |[stage]| {
            kernel::choose(&block, &mut |kernel| kernel.run(source, stage));
            pieces
                .iter_mut()
                .zip(stage.chunks(len))
                .for_each(|(to, from)| to.copy_from_slice(from));
        });
        Ok::<_, Infallible>(())
    });
    true
}
