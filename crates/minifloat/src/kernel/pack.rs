//! Between one code per byte and a little-endian bit stream.
//!
//! Packing joins neighbours within 16, 32 and 64 bits until they fill whole bytes, and closes the
//! gaps with one shuffle. Unpacking runs the same steps backwards.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::batch::in_batches;
use super::lanes::load;
use super::level;

/// For each width, the shuffles that close the gaps and open them.
const SHUFFLES: &[[[u8; 64]; 2]; 8] = &{
    let (mut shuffles, mut bits) = ([[[0; 64]; 2]; 8], 1_usize);
    while bits < 8 {
        let (codes, bytes) = (8 >> bits.trailing_zeros(), bits >> bits.trailing_zeros());
        let mut packed = 0;
        while packed < 8 * bits {
            let spread = packed / bytes * codes + packed % bytes;
            shuffles[bits][0][packed] = spread as u8;
            shuffles[bits][1][spread] = packed as u8;
            packed += 1;
        }
        bits += 1;
    }
    shuffles
};

/// Writes a vector of codes at `bits` each, where value `start` belongs in `out`.
#[inline(always)]
pub(super) fn store_codes<S: Simd>(
    simd: S,
    codes: S::u8s,
    bits: u32,
    start: usize,
    out: &mut [u8],
) {
    // The usual widths are spelled out so that they are constants.
    match bits {
        8 => codes.store_slice(&mut out[start..start + S::u8s::LEN]),
        6 => store_packed(simd, codes, 6, start, out),
        4 => store_packed(simd, codes, 4, start, out),
        _ => store_packed(simd, codes, bits, start, out),
    }
}

/// The reverse of [`store_codes`].
#[inline(always)]
pub(super) fn load_codes<S: Simd>(simd: S, bytes: &[u8], bits: u32, start: usize) -> S::u8s {
    match bits {
        8 => S::u8s::from_slice(simd, &bytes[start..start + S::u8s::LEN]),
        6 => load_packed(simd, bytes, 6, start),
        4 => load_packed(simd, bytes, 4, start),
        _ => load_packed(simd, bytes, bits, start),
    }
}

#[inline(always)]
fn store_packed<S: Simd>(simd: S, codes: S::u8s, bits: u32, start: usize, out: &mut [u8]) {
    let (pairs, mask): (S::u16s, _) = (codes.bitcast(), (1 << bits) - 1);
    let mut joined = ((pairs & mask) | ((pairs >> (8 - bits)) & !mask)).to_bytes();
    if !bits.is_multiple_of(4) {
        let (fours, mask): (S::u32s, _) = (joined.bitcast(), (1 << (2 * bits)) - 1);
        joined = ((fours & mask) | ((fours >> (16 - 2 * bits)) & !mask)).to_bytes();
    }
    if !bits.is_multiple_of(2) {
        let (eights, mask): (S::u64s, _) = (joined.bitcast(), (1 << (4 * bits)) - 1);
        joined = ((eights & mask) | ((eights >> (32 - 4 * bits)) & !mask)).to_bytes();
    }
    let packed = joined.swizzle_dyn(load(simd, &SHUFFLES[bits as usize][0]));
    let (first, len) = (start / 8 * bits as usize, S::u8s::LEN / 8 * bits as usize);
    // A whole vector is the faster store, and the next one overwrites the excess.
    match out.get_mut(first..first + S::u8s::LEN) {
        Some(room) if bits != 4 => packed.store_slice(room),
        _ => out[first..first + len].copy_from_slice(&packed.as_slice()[..len]),
    }
}

#[inline(always)]
fn load_packed<S: Simd>(simd: S, bytes: &[u8], bits: u32, start: usize) -> S::u8s {
    let (first, len) = (start / 8 * bits as usize, S::u8s::LEN / 8 * bits as usize);
    let mut packed = S::u8s::splat(simd, 0);
    match bytes.get(first..first + S::u8s::LEN) {
        Some(enough) if bits != 4 => packed = load(simd, enough),
        _ => packed.as_mut_slice()[..len].copy_from_slice(&bytes[first..first + len]),
    }
    let mut joined = packed.swizzle_dyn(load(simd, &SHUFFLES[bits as usize][1]));
    if !bits.is_multiple_of(2) {
        let eights: S::u64s = joined.bitcast();
        joined = ((eights & 0xFFFF_FFFF) | ((eights << (32 - 4 * bits)) & !0xFFFF_FFFF)).to_bytes();
    }
    if !bits.is_multiple_of(4) {
        let fours: S::u32s = joined.bitcast();
        joined = ((fours & 0xFFFF) | ((fours << (16 - 2 * bits)) & !0xFFFF)).to_bytes();
    }
    let pairs: S::u16s = joined.bitcast();
    ((pairs & 0xFF) | ((pairs << (8 - bits)) & !0xFF)).to_bytes() & (u8::MAX >> (8 - bits))
}

/// Rewrites `count` codes at another width. Returns whether every code fitted that.
pub(crate) fn repack(count: usize, input: (&[u8], u32), out: (&mut [u8], u32)) -> bool {
    let (widths, mut valid) = ((input.1, out.1), true);
    in_batches(count, input, out, |input, out, _| {
        valid &= dispatch!(level(), simd => match widths {
            (8, 4) => repack_with(simd, (input, 8), (out, 4)),
            (8, 6) => repack_with(simd, (input, 8), (out, 6)),
            (4, 8) => repack_with(simd, (input, 4), (out, 8)),
            (6, 8) => repack_with(simd, (input, 6), (out, 8)),
            (from, to) => repack_with(simd, (input, from), (out, to)),
        });
    });
    valid
}

#[inline(always)]
fn repack_with<S: Simd>(simd: S, (input, from): (&[u8], u32), (out, to): (&mut [u8], u32)) -> bool {
    let mut seen = S::u8s::splat(simd, 0);
    for index in 0..input.len() / (S::u8s::LEN / 8 * from as usize) {
        let codes = load_codes(simd, input, from, index * S::u8s::LEN);
        seen |= codes;
        store_codes(simd, codes, to, index * S::u8s::LEN, out);
    }
    u32::from(seen.reduce_max()) >> to == 0
}
