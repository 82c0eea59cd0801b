//! Moving data into and out of vectors.
//!
//! A *group* is four vectors of 32-bit lanes, which narrow to one vector of bytes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};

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

/// The entries of `row` at `indexes`, which must be below 16.
#[inline(always)]
pub fn look_up_in_row<S: Simd>(simd: S, row: [u8; 16], indexes: S::u8s) -> S::u8s {
    S::u8s::block_splat(row.simd_into(simd)).swizzle_dyn_within_blocks(indexes)
}

/// The entries of `table` at the low four bits of `indexes`.
#[inline(always)]
pub fn look_up<S: Simd>(simd: S, table: &[f32; 16], indexes: u32x16<S>) -> f32x16<S> {
    #[cfg(target_arch = "x86_64")]
    {
        use core::arch::x86_64::*;

        use bytemuck::cast;
        fearless_simd::kernel!(
            #[inline(always)]
            fn whole(avx512: Avx512, table: __m512, indexes: __m512i) -> __m512 {
                _mm512_permutexvar_ps(indexes, table)
            }
        );
        fearless_simd::kernel!(
            #[inline(always)]
            fn half(avx2: Avx2, table: [__m256; 2], indexes: __m256i) -> __m256 {
                let low = _mm256_permutevar8x32_ps(table[0], indexes);
                let high = _mm256_permutevar8x32_ps(table[1], indexes);
                _mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32::<28>(indexes)))
            }
        );
        if let Some(avx512) = simd.level().as_avx512() {
            return f32x16::load_array(simd, cast(whole(avx512, cast(*table), cast(*indexes))));
        } else if let Some(avx2) = simd.level().as_avx2() {
            let [first, second]: [__m256i; 2] = cast(*indexes);
            let halves = [half(avx2, cast(*table), first), half(avx2, cast(*table), second)];
            return f32x16::load_array(simd, cast(halves));
        }
    }
    let bytes = (indexes & 15) * 0x0404_0404 + 0x0302_0100;
    f32x16::load_array_ref(simd, table).swizzle_dyn(bytes.to_bytes())
}

/// The high half of each lane's product.
///
/// x86's intrinsics expand to a widening multiply, which the compiler splits if an operand stays
/// the same throughout a loop. So the instruction is spelled out.
#[inline(always)]
pub fn multiply_high<S: Simd>(simd: S, left: S::u16s, right: S::u16s) -> S::u16s {
    #[cfg(target_arch = "x86_64")]
    macro_rules! instruction {
        ($feature:literal, $register:ident, $class:ident) => {{
            use core::arch::x86_64::$register;

            #[inline]
            #[target_feature(enable = $feature)]
            fn run(mut left: $register, right: $register) -> $register {
                // SAFETY: the instruction belongs to the feature, and only touches these registers.
                unsafe {
                    core::arch::asm!(
                        "vpmulhuw {0}, {1}, {2}",
                        lateout($class) left, in($class) left, in($class) right,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                left
            }
            let left = bytemuck::pod_read_unaligned(left.to_bytes().as_slice());
            let right = bytemuck::pod_read_unaligned(right.to_bytes().as_slice());
            // SAFETY: the caller of the macro has seen the token that proves the feature.
            let high = unsafe { run(left, right) };
            load(simd, bytemuck::bytes_of(&high)).bitcast()
        }};
    }
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code, reason = "inline assembly")]
    if simd.level().as_avx512().is_some() {
        return instruction!("avx512f,avx512bw", __m512i, zmm_reg);
    } else if simd.level().as_avx2().is_some() {
        return instruction!("avx2", __m256i, ymm_reg);
    }
    let _ = simd;
    let (first, second) = left.widening_mul(right);
    first.bitcast::<S::u16s>().unzip_high(second.bitcast::<S::u16s>())
}
