//! Moving data into and out of vectors.
//!
//! A *group* is four vectors of 32-bit lanes, which narrow to one vector of bytes.

use fearless_simd::prelude::*;

/// The bits of an f32 without its sign.
pub const MAGNITUDE: u32 = 0x7FFF_FFFF;
/// The exponent field of an f32, and the bits of infinity.
pub const EXPONENT: u32 = 0x7F80_0000;

/// Builds an array by evaluating the body for each of four indexes. Unlike a closure, the body is
/// sure to be compiled with the caller's target features.
#[macro_export]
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

/// The first vector of `bytes`.
#[inline(always)]
pub fn load<S: Simd>(simd: S, bytes: &[u8]) -> S::u8s {
    S::u8s::from_slice(simd, &bytes[..S::u8s::LEN])
}

/// The first group of `bytes`.
#[inline(always)]
pub fn load_group<S: Simd>(simd: S, bytes: &[u8]) -> [S::u32s; 4] {
    let bytes = &bytes[..4 * S::u8s::LEN];
    four!(k => load(simd, &bytes[k * S::u8s::LEN..]).bitcast())
}

/// Writes `vectors` at the start of `out`.
#[inline(always)]
pub fn store<S: Simd, V: Bytes<Bytes = S::u8s>, const N: usize>(vectors: [V; N], out: &mut [u8]) {
    let out = out[..N * S::u8s::LEN].chunks_exact_mut(S::u8s::LEN);
    for (vector, out) in vectors.into_iter().zip(out) {
        vector.to_bytes().store_slice(out);
    }
}
