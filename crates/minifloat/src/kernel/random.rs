//! Seeded random bits in bulk.

use fearless_simd::dispatch;

use super::{level, pieces};
use crate::random::Keys;

/// Writes the seeded bits of the elements from `first_index` on.
pub fn fill_random(seed: u64, first_index: u64, out: &mut [u32]) {
    // The keys change where the low half of the index wraps.
    let before_wrap = ((1 << 32) - first_index % (1 << 32)).min(out.len() as u64) as usize;
    for range in pieces(0..before_wrap, usize::MAX).chain(pieces(before_wrap..out.len(), 1 << 16)) {
        let first = first_index.wrapping_add(range.start as u64);
        let (keys, out) = (Keys::new(seed, first), &mut out[range]);
        dispatch!(level(), _ => {
            let mut index = first as u32;
            for bits in out {
                *bits = keys.bits(index);
                index = index.wrapping_add(1);
            }
        });
    }
}
