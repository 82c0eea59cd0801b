//! Conversions between the wide types, all by way of f32.

use bytemuck::cast_slice_mut;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::batch::in_batches;
use super::lanes::{EXPONENT, MAGNITUDE, four, load, load_group, store};
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
use super::x86;
use super::{Grid, Tile, level, tiles};
use crate::rounding::{narrow_to_odd, rescale};
use crate::{FloatType, Floats, FloatsMut};

const QUIET: u32 = 0x0040_0000;

/// Rounds to nearest, once. The lengths must be equal.
pub(crate) fn convert(values: Floats<'_>, mut out: FloatsMut<'_>) {
    match (values.float_type(), out.float_type()) {
        (source, target) if source == target => out.into_bytes().copy_from_slice(values.bytes()),
        (FloatType::F32, _) => from_f32(values.bytes(), out),
        (FloatType::F64, FloatType::F32) => dispatch!(level(), _ => {
            map(values.bytes(), out.into_bytes(), |value| (f64::from_le_bytes(value) as f32).to_le_bytes())
        }),
        (_, FloatType::F32) => to_f32(values, 0, out.into_bytes()),
        _ => {
            let tile = &mut Tile::<f32>::new().0;
            for range in tiles(values.len()) {
                let staged = cast_slice_mut(&mut tile[..range.len()]);
                to_f32(values.slice(range.clone()), 0, staged);
                from_f32(staged, out.slice(range));
            }
        }
    }
}

/// Writes f32s that round to any narrow format as `values` themselves would: an f64 is rounded to
/// odd, and stays finite and not zero. Panics if the lengths differ.
pub fn stage(values: Floats<'_>, out: &mut [f32]) {
    assert_eq!(values.len(), out.len());
    to_f32(values, 0, cast_slice_mut(out));
}

/// As [`stage`], except that f64s are first multiplied by 2^`exponent`.
pub(crate) fn to_f32(values: Floats<'_>, exponent: i32, out: &mut [u8]) {
    let (bytes, source) = (values.bytes(), values.float_type());
    match source {
        FloatType::F32 => out.copy_from_slice(bytes),
        FloatType::F64 => dispatch!(level(), simd => match exponent {
            // Only AVX-512 has the 64-bit minimum and maximum that make the check cheap.
            0 if is_widest(simd) && narrow_ordinary(bytes, out) => {}
            0 => map(bytes, out, |value| narrow_to_odd(f64::from_le_bytes(value)).to_le_bytes()),
            _ => map(bytes, out, |value| {
                narrow_to_odd(rescale(f64::from_le_bytes(value), exponent)).to_le_bytes()
            }),
        }),
        _ => in_batches(values.len(), (bytes, 16), (out, 32), |bytes, out, _| {
            dispatch!(level(), simd => match source {
                FloatType::F16 => widen(simd, FloatType::F16, bytes, out),
                _ => widen(simd, FloatType::Bf16, bytes, out),
            })
        }),
    }
}

fn from_f32(bytes: &[u8], out: FloatsMut<'_>) {
    let (target, count, out) = (out.float_type(), out.len(), out.into_bytes());
    match target {
        FloatType::F32 => out.copy_from_slice(bytes),
        FloatType::F64 => dispatch!(level(), _ => {
            map(bytes, out, |value| f64::from(f32::from_le_bytes(value)).to_le_bytes())
        }),
        _ => in_batches(count, (bytes, 32), (out, 16), |bytes, out, _| {
            dispatch!(level(), simd => match target {
                FloatType::F16 => narrow::<_, true>(simd, bytes, out),
                _ => narrow::<_, false>(simd, bytes, out),
            })
        }),
    }
}

#[inline(always)]
fn is_widest<S: Simd>(_: S) -> bool {
    S::u8s::LEN == 64
}

/// [`narrow_to_odd`] for values that are zero or in the normal range of f32, where the bits to be
/// cut are always the same. Returns whether all were.
#[inline(always)]
fn narrow_ordinary(bytes: &[u8], out: &mut [u8]) -> bool {
    const CUT: u64 = (1 << 29) - 1;
    let (mut least, mut most) = (u64::MAX, 0);
    for (value, out) in bytes.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        let bits = u64::from_le_bytes(*value);
        *out = (f64::from_bits((bits | ((bits & CUT) + CUT)) & !CUT) as f32).to_le_bytes();
        (least, most) = (least.min((bits << 1).wrapping_sub(1)), most.max(bits << 1));
    }
    least >= f64::from(f32::MIN_POSITIVE).to_bits() << 1
        && most <= f64::from(f32::MAX).to_bits() << 1
}

/// A loop that the compiler vectorises by itself.
#[inline(always)]
fn map<const FROM: usize, const TO: usize>(
    bytes: &[u8],
    out: &mut [u8],
    convert: impl Fn([u8; FROM]) -> [u8; TO],
) {
    for (value, out) in bytes.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        *out = convert(*value);
    }
}

#[inline(always)]
fn widen<S: Simd>(simd: S, source: FloatType, bytes: &[u8], out: &mut [u8]) {
    let width = S::u8s::LEN;
    for (bytes, out) in bytes.chunks_exact(2 * width).zip(out.chunks_exact_mut(4 * width)) {
        store::<S, _, 4>(load_widened(simd, source, bytes), out);
    }
}

/// The first group of `bytes` as f32. The source must not be f64.
#[inline(always)]
pub(super) fn load_widened<S: Simd>(simd: S, source: FloatType, bytes: &[u8]) -> [S::u32s; 4] {
    if source == FloatType::F32 {
        return load_group(simd, bytes);
    }
    let (first, second) =
        (load(simd, bytes).bitcast(), load(simd, &bytes[S::u8s::LEN..]).bitcast());
    let ([a, b], [c, d]) = match source {
        FloatType::F16 => (from_f16(simd, first), from_f16(simd, second)),
        _ => (from_bf16::<S>(first), from_bf16::<S>(second)),
    };
    [a, b, c, d]
}

#[inline(always)]
fn narrow<S: Simd, const F16: bool>(simd: S, bytes: &[u8], out: &mut [u8]) {
    let width = S::u8s::LEN;
    for (bytes, out) in bytes.chunks_exact(4 * width).zip(out.chunks_exact_mut(2 * width)) {
        let group = load_group(simd, bytes);
        let [a, b, c, d] = if F16 { group } else { four!(k => with_short_nans::<S>(group[k])) };
        let halves = match F16 {
            true => [to_f16(simd, [a, b]), to_f16(simd, [c, d])],
            false => [to_bf16::<S>([a, b]), to_bf16::<S>([c, d])],
        };
        store::<S, _, 2>(halves, out);
    }
}

#[inline(always)]
fn from_bf16<S: Simd>(halves: S::u16s) -> [S::u32s; 2] {
    let (first, second) = halves.widen();
    [first << 16, second << 16]
}

/// A NaN must be quiet and have nothing in its low half, which could carry into the sign.
#[inline(always)]
pub(super) fn to_bf16<S: Simd>([first, second]: [S::u32s; 2]) -> S::u16s {
    // An odd top half turns a tie into more than half.
    let first = first + 0x7FFF + ((first >> 16) & 1);
    let second = second + 0x7FFF + ((second >> 16) & 1);
    first.bitcast::<S::u16s>().unzip_high(second.bitcast::<S::u16s>())
}

#[inline(always)]
fn with_short_nans<S: Simd>(bits: S::u32s) -> S::u32s {
    S::f32s::from_bits(bits).is_nan().select((bits | QUIET) & 0xFFFF_0000, bits)
}

#[inline(always)]
fn from_f16<S: Simd>(simd: S, halves: S::u16s) -> [S::u32s; 2] {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(pair) = x86::from_f16(simd, halves) {
        return pair;
    }
    let mut pair: [S::u32s; 2] = halves.widen().into();
    for bits in &mut pair {
        let fields = (*bits & 0x7FFF) << 13;
        // Read as normal, a subnormal is (its value + the least normal) / 2.
        let normal = S::f32s::from_bits(fields + ((127 - 15) << 23));
        let finite = normal.min(normal + normal - 1.0 / 16384.0).to_bits();
        let quiet = fields.simd_gt(0x7C00 << 13).select(fields | QUIET, fields);
        let magnitude = fields.simd_lt(0x7C00 << 13).select(finite, quiet | EXPONENT);
        *bits = magnitude | ((*bits & 0x8000) << 16);
    }
    let _ = simd;
    pair
}

#[inline(always)]
pub(super) fn to_f16<S: Simd>(simd: S, mut pair: [S::u32s; 2]) -> S::u16s {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Some(halves) = x86::to_f16(simd, pair) {
        return halves;
    }
    let _ = simd;
    for bits in &mut pair {
        let magnitude = *bits & MAGNITUDE;
        let number = Grid::F16.nearest_wide_rank::<S>(magnitude.min(65536_f32.to_bits()));
        let rank = magnitude.simd_gt(EXPONENT).select((magnitude | QUIET) >> 13, number);
        *bits = (rank & 0x7FFF) | ((*bits >> 16) & 0x8000);
    }
    pair[0].relaxed_narrow(pair[1])
}
