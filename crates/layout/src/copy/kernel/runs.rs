//! Copies runs of bytes that lie side by side in both buffers.

use fearless_simd::{Level, Simd, dispatch};

use super::Call;
use super::prefetch::prefetch;

const LINE: usize = 64;

pub(super) fn run(level: Level, len: usize, call: Call<'_>) {
    dispatch!(level, simd => match len {
        1 => short::<_, 1>(simd, 1, call),
        2..4 => short::<_, 2>(simd, len, call),
        4..8 => short::<_, 4>(simd, len, call),
        8..16 => short::<_, 8>(simd, len, call),
        16 => short::<_, 16>(simd, 16, call),
        17..32 => short::<_, 16>(simd, len, call),
        32 => short::<_, 32>(simd, 32, call),
        33..=LINE => short::<_, 32>(simd, len, call),
        _ => long(simd, len, call),
    });
}

/// A run of `WIDTH` to twice that many bytes is its first `WIDTH` and its last.
#[inline(always)]
fn short<S: Simd, const WIDTH: usize>(simd: S, len: usize, call: Call<'_>) {
    let Call { source, target, cells, ahead } = call;
    for at in cells {
        let (from, to) =
            (&source[at.source..at.source + len], &mut target[at.target..at.target + len]);
        prefetch(simd, from, ahead.source);
        prefetch(simd, to, ahead.target);
        to[..WIDTH].copy_from_slice(&from[..WIDTH]);
        if len > WIDTH {
            to[len - WIDTH..].copy_from_slice(&from[len - WIDTH..]);
        }
    }
}

#[inline(always)]
fn long<S: Simd>(simd: S, len: usize, call: Call<'_>) {
    let Call { source, target, cells, ahead } = call;
    for at in cells {
        let (from, to) = (&source[at.source..][..len], &mut target[at.target..][..len]);
        for (to, from) in to.as_chunks_mut::<LINE>().0.iter_mut().zip(from.as_chunks().0) {
            prefetch(simd, from, ahead.source);
            prefetch(simd, to, ahead.target);
            *to = *from;
        }
        to[len - LINE..].copy_from_slice(&from[len - LINE..]);
    }
}
