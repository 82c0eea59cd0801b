//! The few steps for which x86 has something much shorter than the portable operations. Each gives
//! `None` at a level that it does not serve, which is known at compile time.

#[cfg(target_arch = "x86")]
use core::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, kernel};

use super::lanes::four;

#[inline(always)]
fn avx2<S: Simd>(simd: S) -> Option<Avx2> {
    if S::u8s::LEN == 32 { simd.level().as_avx2() } else { None }
}

#[inline(always)]
fn avx512<S: Simd>(simd: S) -> Option<Avx512> {
    if S::u8s::LEN == 64 { simd.level().as_avx512() } else { None }
}

#[inline(always)]
fn raw<S: Simd, R: Pod>(vector: impl Bytes<Bytes = S::u8s>) -> R {
    pod_read_unaligned(vector.to_bytes().as_slice())
}

#[inline(always)]
fn portable<S: Simd, V: Bytes<Bytes = S::u8s>>(simd: S, register: impl Pod) -> V {
    V::from_bytes(S::u8s::from_slice(simd, bytes_of(&register)))
}

/// The lesser of each number's magnitude and `ceiling`, in one instruction.
#[inline(always)]
pub(super) fn limit_magnitude<S: Simd>(simd: S, values: S::u32s, ceiling: u32) -> Option<S::u32s> {
    kernel!(
        #[inline(always)]
        fn run(avx512: Avx512, values: __m512, ceiling: f32) -> __m512 {
            const LEAST_MAGNITUDE_UNSIGNED: i32 = 0b1010;
            _mm512_range_ps::<LEAST_MAGNITUDE_UNSIGNED>(values, _mm512_set1_ps(ceiling))
        }
    );
    Some(portable(simd, run(avx512(simd)?, raw::<S, _>(values), f32::from_bits(ceiling))))
}

/// Saturates a group to bytes: as signed numbers, or as unsigned ones that are shifted right at 16
/// bits. AVX2 packs within 128-bit halves; one permute undoes all of that.
#[inline(always)]
pub(super) fn narrow<S: Simd>(simd: S, group: [S::u32s; 4], shift: Option<u32>) -> Option<S::u8s> {
    kernel!(
        #[inline(always)]
        fn run(avx2: Avx2, group: [__m256i; 4], shift: Option<u32>) -> __m256i {
            let [a, b, c, d] = group;
            let bytes = match shift {
                None => _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)),
                Some(shift) => {
                    let shift = _mm_cvtsi32_si128(shift as i32);
                    let first = _mm256_srl_epi16(_mm256_packus_epi32(a, b), shift);
                    _mm256_packus_epi16(first, _mm256_srl_epi16(_mm256_packus_epi32(c, d), shift))
                }
            };
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        }
    );
    Some(portable(simd, run(avx2(simd)?, four!(k => raw::<S, _>(group[k])), shift)))
}

/// The reverse: after this permute, unpacking can stay within 128 bits.
#[inline(always)]
pub(super) fn order_for_widening<S: Simd>(simd: S, bytes: S::u8s) -> Option<S::u8s> {
    kernel!(
        #[inline(always)]
        fn run256(avx2: Avx2, bytes: __m256i) -> __m256i {
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7))
        }
    );
    kernel!(
        #[inline(always)]
        fn run512(avx512: Avx512, bytes: __m512i) -> __m512i {
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            _mm512_permutexvar_epi32(order, bytes)
        }
    );
    Some(match avx512(simd) {
        Some(avx512) => portable(simd, run512(avx512, raw::<S, _>(bytes))),
        None => portable(simd, run256(avx2(simd)?, raw::<S, _>(bytes))),
    })
}

#[inline(always)]
pub(super) fn from_top_bytes<S: Simd>(simd: S, high: S::u8s, low: S::u8s) -> Option<[S::u32s; 4]> {
    macro_rules! unpack {
        ($token:expr, $level:ident, $register:ty, $low8:ident, $high8:ident, $low16:ident, $high16:ident) => {{
            kernel!(
                #[inline(always)]
                fn run(token: $level, high: $register, low: $register) -> [$register; 4] {
                    let (first, second, zero) = ($low8(low, high), $high8(low, high), Zeroable::zeroed());
                    [$low16(zero, first), $high16(zero, first), $low16(zero, second), $high16(zero, second)]
                }
            );
            let group = run($token, raw::<S, _>(high), raw::<S, _>(low));
            four!(k => portable(simd, group[k]))
        }};
    }
    Some(match avx512(simd) {
        Some(avx512) => unpack!(
            avx512,
            Avx512,
            __m512i,
            _mm512_unpacklo_epi8,
            _mm512_unpackhi_epi8,
            _mm512_unpacklo_epi16,
            _mm512_unpackhi_epi16
        ),
        None => unpack!(
            avx2(simd)?,
            Avx2,
            __m256i,
            _mm256_unpacklo_epi8,
            _mm256_unpackhi_epi8,
            _mm256_unpacklo_epi16,
            _mm256_unpackhi_epi16
        ),
    })
}

/// A shuffle gives 0 for a negative index, so the changes add up as far as the index's own row.
#[inline(always)]
pub(super) fn look_up<S: Simd>(
    simd: S,
    changes: &[u8; 128],
    indexes: S::u8s,
    rows: usize,
) -> Option<S::u8s> {
    kernel!(
        #[inline(always)]
        fn run(avx2: Avx2, changes: &[u8; 128], indexes: __m256i, rows: usize) -> __m256i {
            let (mut found, mut indexes) = (_mm256_setzero_si256(), indexes);
            for row in &changes.as_chunks::<16>().0[..rows] {
                let row = _mm256_broadcastsi128_si256(bytemuck::cast(*row));
                found = _mm256_xor_si256(found, _mm256_shuffle_epi8(row, indexes));
                indexes = _mm256_sub_epi8(indexes, _mm256_set1_epi8(16));
            }
            found
        }
    );
    Some(portable(simd, run(avx2(simd)?, changes, raw::<S, _>(indexes), rows)))
}

/// Widens a vector of f16 in hardware.
#[inline(always)]
pub(super) fn from_f16<S: Simd>(simd: S, halves: S::u16s) -> Option<[S::u32s; 2]> {
    kernel!(
        #[inline(always)]
        fn run256(avx2: Avx2, halves: [__m128i; 2]) -> [__m256; 2] {
            [_mm256_cvtph_ps(halves[0]), _mm256_cvtph_ps(halves[1])]
        }
    );
    kernel!(
        #[inline(always)]
        fn run512(avx512: Avx512, halves: [__m256i; 2]) -> [__m512; 2] {
            [_mm512_cvtph_ps(halves[0]), _mm512_cvtph_ps(halves[1])]
        }
    );
    if let Some(avx512) = avx512(simd) {
        let [first, second] = run512(avx512, raw::<S, _>(halves));
        return Some([portable(simd, first), portable(simd, second)]);
    }
    let [first, second] = run256(avx2(simd)?, raw::<S, _>(halves));
    Some([portable(simd, first), portable(simd, second)])
}

/// Rounds two vectors of f32 to f16 in hardware.
#[inline(always)]
pub(super) fn to_f16<S: Simd>(simd: S, [first, second]: [S::u32s; 2]) -> Option<S::u16s> {
    const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
    kernel!(
        #[inline(always)]
        fn run256(avx2: Avx2, first: __m256, second: __m256) -> [__m128i; 2] {
            [_mm256_cvtps_ph::<NEAREST>(first), _mm256_cvtps_ph::<NEAREST>(second)]
        }
    );
    kernel!(
        #[inline(always)]
        fn run512(avx512: Avx512, first: __m512, second: __m512) -> [__m256i; 2] {
            [_mm512_cvtps_ph::<NEAREST>(first), _mm512_cvtps_ph::<NEAREST>(second)]
        }
    );
    Some(match avx512(simd) {
        Some(avx512) => portable(simd, run512(avx512, raw::<S, _>(first), raw::<S, _>(second))),
        None => portable(simd, run256(avx2(simd)?, raw::<S, _>(first), raw::<S, _>(second))),
    })
}
