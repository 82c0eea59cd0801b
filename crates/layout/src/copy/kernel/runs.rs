//! Copies runs of bytes that lie side by side in both buffers.

use fearless_simd::{Level, dispatch};

use super::{Call, LINE, LONG_RUN, prefetch};

pub(super) fn run(level: Level, len: usize, call: Call<'_>) {
    dispatch!(level, _simd => match len {
        1 => short::<1>(1, call),
        2 => short::<2>(2, call),
        3 => short::<2>(3, call),
        4 => short::<4>(4, call),
        5..8 => short::<4>(len, call),
        8 => short::<8>(8, call),
        9..16 => short::<8>(len, call),
        16 => short::<16>(16, call),
        17..32 => short::<16>(len, call),
        32 => short::<32>(32, call),
        33..=LINE => short::<32>(len, call),
        LONG_RUN.. => call.cells.iter().for_each(|at| {
            call.target[at.target..][..len].copy_from_slice(&call.source[at.source..][..len]);
        }),
        _ => long(len, call),
    });
}

/// A run of `WIDTH` to twice that many bytes is its first `WIDTH` and its last.
#[inline(always)]
fn short<const WIDTH: usize>(len: usize, call: Call<'_>) {
    let Call { source, target, cells, ahead } = call;
    let (last_read, last_write) = (source.len().strict_sub(len), target.len().strict_sub(len));
    for at in cells {
        // With this check the compiler drops the four of the slices.
        assert!(at.source <= last_read && at.target <= last_write);
        let (from, to) = (&source[at.source..][..len], &mut target[at.target..][..len]);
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
