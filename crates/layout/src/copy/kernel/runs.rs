//! Copies runs of bytes that lie side by side in both buffers.

use fearless_simd::{Level, dispatch};

use super::prefetch::prefetch;
use super::{Call, LINE};

pub(super) fn run(level: Level, len: usize, call: Call<'_>) {
    dispatch!(level, _simd => match len {
        1 => short::<1>(1, call),
        2..4 => short::<2>(len, call),
        4..8 => short::<4>(len, call),
        8..16 => short::<8>(len, call),
        16 => short::<16>(16, call),
        17..32 => short::<16>(len, call),
        32 => short::<32>(32, call),
        33..=LINE => short::<32>(len, call),
        _ => long(len, call),
    });
}

/// A run of `WIDTH` to twice that many bytes is its first `WIDTH` and its last.
#[inline(always)]
fn short<const WIDTH: usize>(len: usize, call: Call<'_>) {
    let Call { source, target, cells, ahead } = call;
    for at in cells {
        let (from, to) =
            (&source[at.source..at.source + len], &mut target[at.target..at.target + len]);
        prefetch(from, ahead.source);
        prefetch(to, ahead.target);
        to[..WIDTH].copy_from_slice(&from[..WIDTH]);
        if len > WIDTH {
            to[len - WIDTH..].copy_from_slice(&from[len - WIDTH..]);
        }
    }
}

#[inline(always)]
fn long(len: usize, call: Call<'_>) {
    let Call { source, target, cells, ahead } = call;
    for at in cells {
        let (from, to) = (&source[at.source..][..len], &mut target[at.target..][..len]);
        for (to, from) in to.as_chunks_mut::<LINE>().0.iter_mut().zip(from.as_chunks().0) {
            prefetch(from, ahead.source);
            prefetch(to, ahead.target);
            *to = *from;
        }
        to[len - LINE..].copy_from_slice(&from[len - LINE..]);
    }
}
