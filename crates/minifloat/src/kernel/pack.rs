//! Between one code per byte and a little-endian bit stream.
//!
//! Eight codes of `bits` bits fill `bits` bytes. Packing joins neighbours within 16, 32 and then 64
//! bits and closes the gaps with one shuffle. Unpacking runs the same steps backwards.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::lanes::{load, pattern, store};
use super::level;

/// For each width, the shuffles that close the gaps and open them.
static SHUFFLES: [[[u8; 64]; 2]; 9] = {
    let (mut shuffles, mut bits) = ([[[0; 64]; 2]; 9], 1);
    while bits <= 8 {
        let mut packed = 0;
        while packed < 8 * bits {
            let spread = packed / bits * 8 + packed % bits;
            shuffles[bits][0][packed] = spread as u8;
            shuffles[bits][1][spread] = packed as u8;
            packed += 1;
        }
        bits += 1;
    }
    shuffles
};

#[inline(always)]
pub(crate) fn pack_vector<S: Simd>(simd: S, codes: S::u8s, bits: u32) -> S::u8s {
    let (pairs, mask): (S::u16s, _) = (codes.bitcast(), (1 << bits) - 1);
    let pairs = (pairs & mask) | ((pairs >> (8 - bits)) & !mask);
    let (fours, mask): (S::u32s, _) = (pairs.bitcast(), (1 << (2 * bits)) - 1);
    let fours = (fours & mask) | ((fours >> (16 - 2 * bits)) & !mask);
    let (eights, mask): (S::u64s, _) = (fours.bitcast(), (1 << (4 * bits)) - 1);
    let eights = (eights & mask) | ((eights >> (32 - 4 * bits)) & !mask);
    eights.to_bytes().swizzle_dyn(pattern(simd, &SHUFFLES[bits as usize][0]))
}

/// Leaves bits of its neighbours above each code.
#[inline(always)]
pub(crate) fn unpack_vector<S: Simd>(simd: S, bytes: S::u8s, bits: u32) -> S::u8s {
    let eights: S::u64s = bytes.swizzle_dyn(pattern(simd, &SHUFFLES[bits as usize][1])).bitcast();
    let fours: S::u32s =
        ((eights & 0xFFFF_FFFF) | ((eights << (32 - 4 * bits)) & !0xFFFF_FFFF)).bitcast();
    let pairs: S::u16s = ((fours & 0xFFFF) | ((fours << (16 - 2 * bits)) & !0xFFFF)).bitcast();
    ((pairs & 0xFF) | ((pairs << (8 - bits)) & !0xFF)).to_bytes()
}

/// Returns whether every code fitted its width.
pub(crate) fn pack(codes: &[u8], bits: u32, out: &mut [u8]) -> bool {
    dispatch!(level(), simd => pack_with(simd, codes, bits, out))
}

#[inline(always)]
fn pack_with<S: Simd>(simd: S, codes: &[u8], bits: u32, out: &mut [u8]) -> bool {
    let mut seen = S::u8s::splat(simd, 0);
    for (index, codes) in codes.chunks(S::u8s::LEN).enumerate() {
        let codes = load(simd, codes);
        seen |= codes;
        // The next store overwrites what this one writes past the packed bytes.
        let start = index * (S::u8s::LEN / 8) * bits as usize;
        store::<S>(pack_vector(simd, codes, bits), &mut out[start..]);
    }
    u32::from(seen.reduce_max()) >> bits == 0
}

pub(crate) fn unpack(bytes: &[u8], bits: u32, out: &mut [u8]) {
    dispatch!(level(), simd => unpack_with(simd, bytes, bits, out));
}

#[inline(always)]
fn unpack_with<S: Simd>(simd: S, bytes: &[u8], bits: u32, out: &mut [u8]) {
    for (index, out) in out.chunks_mut(S::u8s::LEN).enumerate() {
        let start = index * (S::u8s::LEN / 8) * bits as usize;
        let codes = unpack_vector(simd, load(simd, &bytes[start..]), bits);
        store::<S>(codes & (u8::MAX >> (8 - bits)), out);
    }
}
