//! The largest magnitude. Without their signs floats order as integers do, with NaN on top.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::batch::{BATCH, padded};
use super::lanes::{four, load_group};
use super::level;
use crate::{FloatType, Floats};

/// The bits of the largest magnitude, in the values' own type.
pub(crate) fn largest_magnitude_bits(values: Floats<'_>) -> u64 {
    let bytes = values.bytes();
    dispatch!(level(), simd => by_type(simd, values.float_type(), bytes))
}

#[inline(always)]
fn by_type<S: Simd>(simd: S, float_type: FloatType, bytes: &[u8]) -> u64 {
    match float_type {
        FloatType::F64 => largest::<S, S::u64s>(simd, bytes),
        FloatType::F32 => largest::<S, S::u32s>(simd, bytes).into(),
        FloatType::F16 | FloatType::Bf16 => largest::<S, S::u16s>(simd, bytes).into(),
    }
}

#[inline(always)]
fn largest<S: Simd, V: SimdInt<S, ByteVector = S::u8s>>(simd: S, bytes: &[u8]) -> V::Element {
    let zero = V::splat(simd, Default::default());
    let mask = !zero >> 1_u32;
    let groups = bytes.chunks_exact(4 * S::u8s::LEN);
    let rest: [u8; 4 * BATCH] = padded(groups.remainder());
    let mut largest = four!(k => load_group(simd, &rest)[k].bitcast::<V>() & mask);
    for bytes in groups {
        let group = load_group(simd, bytes);
        largest = four!(k => largest[k].max(group[k].bitcast::<V>() & mask));
    }
    largest[0].max(largest[1]).max(largest[2].max(largest[3])).reduce_max()
}
