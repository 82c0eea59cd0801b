//! Moving data between vectors: narrowing groups to bytes, widening bytes, and looking them up.

use fearless_simd::prelude::*;
pub(crate) use tensorbits_simd::four;
pub(crate) use tensorbits_simd::lanes::*;
pub(crate) use tensorbits_simd::prefetch;

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
use super::x86;
use crate::Floats;

/// Memory that will be read next. Fetching it beside the arithmetic hides the wait for it.
#[derive(Clone, Copy, Debug)]
pub struct Upcoming {
    start: *const u8,
    bytes_per_value: usize,
}

impl Upcoming {
    /// As many values as are worked on now, starting `distance` values after the start of `values`.
    /// They need not exist.
    #[inline]
    pub fn after(values: Floats<'_>, distance: usize) -> Self {
        let bytes_per_value = values.float_type().size();
        let start = values.bytes().as_ptr().wrapping_add(distance * bytes_per_value);
        Self { start, bytes_per_value }
    }

    /// Asks for the counterpart of the group that starts at value `start`.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd>(self, start: usize) {
        let group = self.start.wrapping_add(start * self.bytes_per_value);
        for line in 0..S::u8s::LEN / 16 {
            prefetch(group.wrapping_add(line * 16 * self.bytes_per_value));
        }
    }
}

/// The lesser of each f32's magnitude and `ceiling`, as bits. A NaN gives anything.
#[inline(always)]
pub(crate) fn limit_magnitude<S: Simd>(simd: S, values: S::u32s, ceiling: u32) -> S::u32s {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(limited) = x86::limit_magnitude(simd, values, ceiling) {
        return limited;
    }
    (values & MAGNITUDE).min(S::u32s::splat(simd, ceiling))
}

/// Byte number `BYTE` of each lane, which is 1 or 3. Those above it must be zero.
#[inline(always)]
pub(crate) fn bytes_at<S: Simd, const BYTE: u8>(simd: S, group: [S::u32s; 4]) -> S::u8s {
    if S::u8s::LEN == 64 {
        return pick_bytes::<S, BYTE>(simd, group);
    }
    // Shifting costs half as much once the lanes are halved.
    let (group, shift) = if BYTE == 1 { (group, 8) } else { (four!(k => group[k] >> 24), 0) };
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(bytes) = x86::narrow(simd, group, Some(shift)) {
        return bytes;
    }
    let [a, b, c, d] = group;
    (a.relaxed_narrow(b) >> shift).relaxed_narrow(c.relaxed_narrow(d) >> shift)
}

/// False only if the whole group is finite.
#[inline(always)]
pub(crate) fn may_be_non_finite<S: Simd>(simd: S, group: [S::u32s; 4]) -> bool {
    if S::u8s::LEN == 64 {
        // These bytes are picked anyway, and hold all of the exponent but its lowest bit.
        return (sign_bytes(simd, group) | 0x80).simd_eq(0xFF).any_true();
    }
    let [a, b, c, d] = four!(k => group[k] & MAGNITUDE);
    a.max(b).max(c.max(d)).cast_signed().simd_gt(EXPONENT as i32 - 1).any_true()
}

/// A byte for each lane whose top bit is the lane's.
#[inline(always)]
pub(crate) fn sign_bytes<S: Simd>(simd: S, group: [S::u32s; 4]) -> S::u8s {
    if S::u8s::LEN == 64 {
        return pick_bytes::<S, 3>(simd, group);
    }
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(bytes) = x86::narrow(simd, group, None) {
        return bytes;
    }
    let [a, b, c, d] = four!(k => group[k].cast_signed());
    a.saturating_narrow(b).saturating_narrow(c.saturating_narrow(d)).cast_unsigned()
}

/// Byte number `BYTE` of each lane, for vectors that can permute across two registers.
#[inline(always)]
fn pick_bytes<S: Simd, const BYTE: u8>(simd: S, group: [S::u32s; 4]) -> S::u8s {
    let [a, b, c, d] = four!(k => group[k].to_bytes());
    let picks = load(simd, &const { fourth_bytes(BYTE) });
    let first_half = S::mask8s::from_bitmask(simd, u32::MAX.into());
    first_half.select(a.concat_swizzle_dyn(b, picks), c.concat_swizzle_dyn(d, picks))
}

const fn fourth_bytes(first: u8) -> [u8; 64] {
    let (mut picks, mut index) = ([0; 64], 0);
    while index < 64 {
        picks[index] = index as u8 % 32 * 4 + first;
        index += 1;
    }
    picks
}

/// Moves bytes to where [`from_top_bytes`] wants them.
#[inline(always)]
pub(crate) fn order_for_widening<S: Simd>(simd: S, bytes: S::u8s) -> S::u8s {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(ordered) = x86::order_for_widening(simd, bytes) {
        return ordered;
    }
    let _ = simd;
    bytes
}

/// The f32s whose top two bytes are `high` and `low`, which are in the order for widening.
#[inline(always)]
pub(crate) fn from_top_bytes<S: Simd>(simd: S, high: S::u8s, low: S::u8s) -> [S::u32s; 4] {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(group) = x86::from_top_bytes(simd, high, low) {
        return group;
    }
    let (first, second) = low.interleave(high);
    let zero = S::u16s::splat(simd, 0);
    let (a, b) = zero.interleave(first.bitcast::<S::u16s>());
    let (c, d) = zero.interleave(second.bitcast::<S::u16s>());
    [a.bitcast(), b.bitcast(), c.bitcast(), d.bitcast()]
}

/// A table of up to 128 bytes, in rows of 16.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(crate) struct ByteTable {
    entries: [u8; 128],
    /// Each row XOR the one before, for shuffles that reach only one row.
    #[cfg_attr(not(any(target_arch = "x86", target_arch = "x86_64")), expect(dead_code))]
    changes: [u8; 128],
}

impl ByteTable {
    pub(crate) const fn new(entries: [u8; 128]) -> Self {
        let (mut changes, mut index) = (entries, 16);
        while index < 128 {
            changes[index] ^= entries[index - 16];
            index += 1;
        }
        Self { entries, changes }
    }

    /// The entries at `indexes`, which must lie in the first `rows` rows.
    #[inline(always)]
    pub(crate) fn look_up<S: Simd>(&self, simd: S, indexes: S::u8s, rows: usize) -> S::u8s {
        if S::u8s::LEN == 64 {
            let (first, second) = self.entries.split_at(64);
            if rows <= 4 {
                return load(simd, first).swizzle_dyn(indexes);
            }
            return load(simd, first).concat_swizzle_dyn(load(simd, second), indexes);
        }
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        if let Some(found) = x86::look_up(simd, &self.changes, indexes, rows) {
            return found;
        }
        let mut found = S::u8s::splat(simd, 0);
        for row in 0..rows {
            let entries = load(simd, &self.entries[16 * row..]);
            found |= entries.swizzle_dyn_precise(indexes - 16 * row as u8);
        }
        found
    }
}
