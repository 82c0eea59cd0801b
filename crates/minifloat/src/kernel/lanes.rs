//! Moving data into, out of and between vectors.
//!
//! A *group* is four vectors of 32-bit lanes, which narrow to one vector of bytes.

use fearless_simd::prelude::*;

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
use super::x86;

/// The bits of an f32 without its sign.
pub const MAGNITUDE: u32 = 0x7FFF_FFFF;
/// The exponent field of an f32, and the bits of infinity.
pub const EXPONENT: u32 = 0x7F80_0000;

const WIDEST_GROUP: usize = 256;

/// Builds an array by evaluating the body for each of four indexes. Unlike a closure, the body is
/// sure to be compiled with the caller's target features.
macro_rules! four {
    ($index:ident => $body:expr) => {
        [
            {
                let $index: usize = 0;
                $body
            },
            {
                let $index: usize = 1;
                $body
            },
            {
                let $index: usize = 2;
                $body
            },
            {
                let $index: usize = 3;
                $body
            },
        ]
    };
}
pub(crate) use four;

#[cold]
#[inline(never)]
fn padded(bytes: &[u8]) -> [u8; WIDEST_GROUP] {
    let mut buffer = [0; WIDEST_GROUP];
    buffer[..bytes.len()].copy_from_slice(bytes);
    buffer
}

#[cold]
#[inline(never)]
fn copy_start(buffer: &[u8], out: &mut [u8]) {
    out.copy_from_slice(&buffer[..out.len()]);
}

/// The first vector of `bytes`, with zeros past their end.
#[inline(always)]
pub fn load<S: Simd>(simd: S, bytes: &[u8]) -> S::u8s {
    let width = S::u8s::LEN;
    match bytes.get(..width) {
        Some(whole) => S::u8s::from_slice(simd, whole),
        None => S::u8s::from_slice(simd, &padded(bytes)[..width]),
    }
}

/// Writes as much of `vector` as fits at the start of `out`.
#[inline(always)]
pub fn store<S: Simd>(vector: S::u8s, out: &mut [u8]) {
    match out.get_mut(..S::u8s::LEN) {
        Some(whole) => vector.store_slice(whole),
        None => copy_start(vector.to_array().as_ref(), out),
    }
}

/// The first group of `bytes`, with zeros past their end.
#[inline(always)]
pub fn load_group<S: Simd>(simd: S, bytes: &[u8]) -> [S::u32s; 4] {
    let width = S::u8s::LEN;
    let buffer;
    let whole = match bytes.get(..4 * width) {
        Some(whole) => whole,
        None => {
            buffer = padded(bytes);
            &buffer[..4 * width]
        }
    };
    four!(k => S::u8s::from_slice(simd, &whole[k * width..][..width]).bitcast())
}

/// Writes as much of `group` as fits at the start of `out`.
#[inline(always)]
pub fn store_group<S: Simd>(group: [S::u32s; 4], out: &mut [u8]) {
    let width = S::u8s::LEN;
    if let Some(whole) = out.get_mut(..4 * width) {
        four!(k => group[k].to_bytes().store_slice(&mut whole[k * width..][..width]));
    } else {
        let mut buffer = [0; WIDEST_GROUP];
        four!(k => group[k].to_bytes().store_slice(&mut buffer[k * width..][..width]));
        copy_start(&buffer, out);
    }
}

/// A scale for each run of values.
#[derive(Clone, Copy, Debug)]
pub struct Scales<'a> {
    values: &'a [f32],
    run_log2: u32,
}

impl<'a> Scales<'a> {
    /// `run` must be 1, or a power of two from 16, the lanes of the widest vector, to 1024.
    #[inline]
    pub fn new(values: &'a [f32], run: usize) -> Self {
        debug_assert!(run == 1 || ((16..=super::TILE).contains(&run) && run.is_power_of_two()));
        Self { values, run_log2: run.trailing_zeros() }
    }

    /// One scale for all values.
    #[inline]
    pub fn uniform(value: &'a f32) -> Self {
        Self { values: core::slice::from_ref(value), run_log2: usize::BITS - 1 }
    }

    /// The scales from value `start` on, at which a run must start unless there is only one.
    #[inline]
    pub(crate) fn starting_at(self, start: usize) -> Self {
        Self { values: &self.values[start >> self.run_log2..], ..self }
    }

    /// The scale of the value at `index`, or 1 past the end.
    #[inline(always)]
    pub fn at(self, index: usize) -> f32 {
        self.values.get(index >> self.run_log2).copied().unwrap_or(1.0)
    }

    /// The scales of the group that starts at value `start`.
    #[inline(always)]
    pub fn group<S: Simd>(self, simd: S, start: usize) -> [S::f32s; 4] {
        if self.run_log2 == 0 {
            let bits = load_group(simd, bytemuck::cast_slice(&self.values[start..]));
            return four!(k => bits[k].bitcast());
        }
        let last = self.values.len() - 1;
        four!(k => {
            let run = (start + k * S::f32s::LEN / 16 * 16) >> self.run_log2;
            S::f32s::splat(simd, self.values[run.min(last)])
        })
    }
}

/// The first vector of a constant table.
#[inline(always)]
pub(crate) fn pattern<S: Simd>(simd: S, bytes: &[u8]) -> S::u8s {
    S::u8s::from_slice(simd, &bytes[..S::u8s::LEN])
}

/// The lowest byte of each lane.
#[inline(always)]
pub(crate) fn low_bytes<S: Simd>(simd: S, group: [S::u32s; 4]) -> S::u8s {
    if S::u8s::LEN == 64 {
        return pick_bytes(simd, group, 0);
    }
    let [a, b, c, d] = four!(k => group[k] & 0xFF);
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(bytes) = x86::narrow::<S, false>(simd, [a, b, c, d]) {
        return bytes;
    }
    a.relaxed_narrow(b).relaxed_narrow(c.relaxed_narrow(d))
}

/// A byte for each lane whose top bit is the lane's.
#[inline(always)]
pub(crate) fn sign_bytes<S: Simd>(simd: S, group: [S::u32s; 4]) -> S::u8s {
    if S::u8s::LEN == 64 {
        return pick_bytes(simd, group, 3);
    }
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(bytes) = x86::narrow::<S, true>(simd, group) {
        return bytes;
    }
    let [a, b, c, d] = four!(k => group[k].cast_signed());
    a.saturating_narrow(b).saturating_narrow(c.saturating_narrow(d)).cast_unsigned()
}

/// Byte number `byte` of each lane, for vectors that can permute across two registers.
#[inline(always)]
fn pick_bytes<S: Simd>(simd: S, group: [S::u32s; 4], byte: u8) -> S::u8s {
    let [a, b, c, d] = four!(k => group[k].to_bytes());
    let position = pattern(simd, &POSITIONS);
    let picks = ((position * 4) & 0x7F) + byte;
    let first_half = position.simd_lt(32);
    first_half.select(a.concat_swizzle_dyn(b, picks), c.concat_swizzle_dyn(d, picks))
}

const POSITIONS: [u8; 64] = {
    let (mut positions, mut index) = ([0; 64], 0);
    while index < 64 {
        positions[index] = index as u8;
        index += 1;
    }
    positions
};

/// The f32s whose top two bytes are `high` and `low`.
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
            return pattern(simd, first).concat_swizzle_dyn(pattern(simd, second), indexes);
        }
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        if let Some(found) = x86::look_up(simd, &self.changes, indexes, rows) {
            return found;
        }
        let mut found = S::u8s::splat(simd, 0);
        for row in 0..rows {
            let entries = pattern(simd, &self.entries[16 * row..]);
            found |= entries.swizzle_dyn_precise(indexes - 16 * row as u8);
        }
        found
    }
}
