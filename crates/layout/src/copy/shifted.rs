//! Moves long runs of elements under 8 bits without unpacking them, by shifting whole vectors.

use std::collections::BTreeMap;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x16, u64x2};
use tensorbits_minifloat::kernel::level;

use super::block::{Block, bytes_between, walk, walk_ahead};
use super::kernel::{VECTOR, prefetch};
use super::tile::Tiling;

/// Offsets in the source and the target.
type Pair = (usize, usize);

/// Whether each run of `block` covers a vector of whole bytes, wherever in a byte it starts.
pub(super) fn suits(block: &Block, bits: usize) -> bool {
    block.runs().0 * bits >= 8 * (VECTOR + 1)
}

/// Copies a block that `suits`.
pub(super) fn copy(block: &Block, bits: usize, source: &[u8], target: &mut [u8]) {
    Tiling::new(block, bits).parts(block, &mut |tile, repeats| {
        // Runs that start at the same bits of their bytes share all shifts and masks.
        let ((run, outer), mut groups) = (tile.runs(), BTreeMap::<Pair, Vec<Pair>>::new());
        walk(outer, 0, 0, &mut |from, to| {
            let (from, to) = (from * bits, to * bits);
            groups.entry((from % 8, to % 8)).or_default().push((from / 8, to / 8));
        });
        let tiles = |visit: &mut dyn FnMut(_, _)| walk(repeats, tile.source, tile.target, visit);
        walk_ahead(1, tiles, |at, next| {
            let ahead = (bytes_between(at.0, next.0, bits), bytes_between(at.1, next.1, bits));
            for ((from, to), runs) in &groups {
                let (from, to, len) = (at.0 * bits + from, at.1 * bits + to, run * bits);
                // The first and the last byte may also hold a neighbour's bits.
                let (head, tail) = (to.wrapping_neg() % 8, (to + len) % 8);
                let (body, bytes) = (&mut target[to.div_ceil(8)..], (len - head) / 8);
                dispatch!(level(), simd => {
                    copy_bytes(simd, runs, ahead, (source, from + head), body, bytes)
                });
                copy_bits(runs, (source, from), (target, to), head);
                copy_bits(runs, (source, from + len - tail), (target, to + len - tail), tail);
            }
        });
    });
}

/// Writes `len` bytes, at least a vector, for each of `runs`, counted from bit `start` on.
#[inline(always)]
fn copy_bytes<S: Simd>(
    simd: S,
    runs: &[Pair],
    ahead: Pair,
    (source, start): (&[u8], usize),
    target: &mut [u8],
    len: usize,
) {
    let (low, high) = (&source[start / 8..], &source[start.div_ceil(8)..]);
    let (down, up) = (start as u32 % 8, start.wrapping_neg() as u32 % 8);
    let low = &low[..high.len()];
    let ends = (high.len().strict_sub(len), target.len().strict_sub(len));
    let last = len.strict_sub(VECTOR);
    for &(from, to) in runs {
        // Two comparisons here spare the slices theirs.
        assert!(from <= ends.0 && to <= ends.1);
        let (low, high, target) =
            (&low[from..][..len], &high[from..][..len], &mut target[to..][..len]);
        prefetch(low, ahead.0);
        prefetch(target, ahead.1);
        let mut at = 0;
        while at < last {
            shift(simd, [&low[at..], &high[at..]], [down, up], &mut target[at..]);
            at += VECTOR;
        }
        shift(simd, [&low[last..], &high[last..]], [down, up], &mut target[last..]);
    }
}

/// The two sources are at most a byte apart. Their bits agree where they overlap, so need no mask.
#[inline(always)]
fn shift<S: Simd>(simd: S, [low, high]: [&[u8]; 2], [down, up]: [u32; 2], target: &mut [u8]) {
    let low = u64x2::from_bytes(u8x16::from_slice(simd, &low[..VECTOR]));
    let high = u64x2::from_bytes(u8x16::from_slice(simd, &high[..VECTOR]));
    (low >> down | high << up).to_bytes().store_slice(&mut target[..VECTOR]);
}

/// Copies `len` bits, which lie in one byte of the target, for each of `runs`.
fn copy_bits(
    runs: &[Pair],
    (source, from): (&[u8], usize),
    (target, to): (&mut [u8], usize),
    len: usize,
) {
    if len == 0 {
        return;
    }
    let (low, high, target) =
        (&source[from / 8..], &source[(from + len - 1) / 8..], &mut target[to / 8..]);
    let (mask, turn) = (((1 << len) - 1) << (to % 8), (from % 8).wrapping_sub(to % 8) as u32);
    for &(from, to) in runs {
        let moved = u16::from_le_bytes([low[from], high[from]]).rotate_right(turn) as u8;
        target[to] ^= (target[to] ^ moved) & mask;
    }
}
