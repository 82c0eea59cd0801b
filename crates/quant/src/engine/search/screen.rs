//! Settling most NVFP4 blocks in 16-bit fixed point, which takes a third of the time of the f32
//! search. A block whose two best candidates lie within the error of that arithmetic is left to the
//! f32 search, so the result is the same as without this step.
//!
//! Let b be the least candidate scale, and c any candidate, so that c ≤ 2b.
//!
//! ```text
//! y = round(|value| / b × 2^13)                off by up to 0.5 units of b / 2^13
//! t = floor(y × round(b / c × 2^16) / 2^16)    off by up to 1.5 more, in units of c / 2^13
//! E = sum of (t − nearest element)²
//! ```
//!
//! The distance to the nearest element moves no more than t does. So over 16 values, √E × c is off
//! by at most 4 × (0.5 b + 1.5 c), which is at most 14 b.

use bytemuck::cast;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::F8E4M3Fn;
use tensorbits_simd::lanes::{load, look_up_in_row, multiply_high};
use tensorbits_simd::level;

use super::gather::unshuffle;
use super::{Cell, LANES, list_bits};
use crate::engine::Chooser;
use crate::engine::extras::INTEGER_ANCHOR;

const BLOCK: usize = 16;
/// The candidates are the codes from this far below the standard one, in a row.
const BELOW: u32 = 2;
const CANDIDATES: usize = 9;
/// What two candidates' roots must differ by, in units of b. It leaves room for f32's own errors.
const MARGIN: f32 = 2.0 * 15.0;
const ONE: f32 = (1 << 13) as f32;

/// b / c × 2^16 for each candidate c, and each mantissa of b. A ratio of 1 falls one short, which
/// together with the floor makes t just one too small.
const RATIOS: [[u16; 8]; CANDIDATES] = {
    let mut ratios = [[u16::MAX; 8]; CANDIDATES];
    let mut index = 8;
    while index < 8 * CANDIDATES {
        let least = 8 + index % 8;
        let code = least + index / 8;
        let candidate = (8 + code % 8) << (code / 8 - 1);
        ratios[index / 8][index % 8] = (((least << 16) + candidate / 2) / candidate) as u16;
        index += 1;
    }
    ratios
};

/// The nearest element to each stretch of a quarter, in fixed point.
const NEAREST: [u16; 32] = {
    let mut table = [6 << 13; 32];
    let mut quarter = 0;
    while quarter < 20 {
        let step = if quarter < 8 {
            2
        } else if quarter < 16 {
            4
        } else {
            8
        };
        table[quarter] = ((quarter + step / 2) / step * step) as u16 * (1 << 11);
        quarter += 1;
    }
    table
};

/// Their high bytes in 16 entries, for shuffles that reach no more: from 2 on, each stretch is a half.
const NEAREST_IN_ROW: [u8; 16] = {
    let mut table = [0; 16];
    let mut index = 0;
    while index < 16 {
        table[index] = (NEAREST[if index < 8 { index } else { 2 * index - 8 }] >> 8) as u8;
        index += 1;
    }
    table
};

/// Replaces each standard code by the best where that is sure. Lists the other blocks in `open`,
/// and returns their number. `wide` is scratch space for as many codes.
pub(super) fn settle(
    chooser: &Chooser,
    cell: &Cell<'_>,
    codes: &mut [u8],
    wide: &mut [u32],
    open: &mut [u32],
) -> usize {
    dispatch!(level(), simd => {
        wide.iter_mut().zip(&*codes).for_each(|(wide, &code)| *wide = code.into());
        let count = settle_with(simd, chooser, cell, wide, open);
        codes.iter_mut().zip(&*wide).for_each(|(code, &wide)| *code = wide as u8);
        count
    })
}

#[inline(always)]
fn settle_with<S: Simd>(
    simd: S,
    chooser: &Chooser,
    cell: &Cell<'_>,
    codes: &mut [u32],
    open: &mut [u32],
) -> usize {
    let lanes = S::u32s::LEN;
    let whole = codes.len() / lanes * lanes;
    let highest = F8E4M3Fn::from_bits(chooser.highest_code).to_f32();
    let mut count = 0;
    for first in (0..whole).step_by(lanes) {
        let codes = &mut codes[first..first + lanes];
        let standard = S::u32s::from_slice(simd, codes);
        let least_bits = (standard << 20) + (((127 - 7) << 23) - (BELOW << 20));
        let least = S::f32s::from_bits(least_bits);
        let mut multipliers = least;
        chooser.scaler.apply_tensor_scale(multipliers.as_mut_slice());
        let factors = S::f32s::splat(simd, ONE) / multipliers;
        let pairs = fixed_point(simd, &cell.values[4 * BLOCK * first..], factors.as_slice());

        let mantissas = ((least_bits >> 20) & 7) * 0x0202_0202 + 0x0100_0100;
        let mut sums = [standard; CANDIDATES];
        for (sums, ratios) in sums.iter_mut().zip(&RATIOS) {
            let ratios = look_up_in_row(simd, cast(*ratios), mantissas.to_bytes());
            *sums = squared_errors(simd, &pairs, ratios.bitcast());
        }

        // A score's low bits name its candidate. Positive floats order as their bits do.
        let worst = S::u32s::splat(simd, f32::MAX.to_bits());
        let [mut best, mut second] = [worst; 2];
        for (candidate, sums) in (0..).zip(sums) {
            let scale = S::f32s::from_bits(least_bits + (candidate << 20));
            let score = (sums >> 1_u32).cast_signed().to_float::<S::f32s>() * (scale * scale);
            let score = scale.simd_le(highest).select((score.to_bits() & !15) | candidate, worst);
            second = second.min(best.max(score));
            best = best.min(score);
        }
        let roots = [S::f32s::from_bits(best) * 2.0, S::f32s::from_bits(second) * 2.0];
        let is_clear = (roots[1].sqrt() - roots[0].sqrt()).simd_gt(least * MARGIN);
        let maxima = S::u32s::from_slice(simd, &cell.maxima[first..first + lanes]);
        let is_in_range = standard.simd_ge(8 + BELOW)
            & multipliers.simd_gt(1e-30)
            & (S::f32s::from_bits(maxima) * factors).simd_lt(7.99 * ONE);
        let is_sure = is_clear & is_in_range;
        is_sure.select(standard + (best & 15) - BELOW, standard).store_slice(codes);

        let others = (!(is_sure | maxima.simd_eq(0))).to_bitmask();
        count += list_bits(others, first, &mut open[count..]);
    }
    for block in whole..codes.len() {
        open[count] = block as u32;
        count += 1;
    }
    count
}

/// Vector j holds the magnitudes 2j and 2j + 1 of each block in its lane, times the block's factor.
#[inline(always)]
fn fixed_point<S: Simd>(simd: S, values: &[u8], factors: &[f32]) -> [S::u32s; BLOCK / 2] {
    let values = &values[..BLOCK * S::u8s::LEN];
    let mut wide = [S::u16s::splat(simd, 0); LANES];
    for (index, wide) in wide.iter_mut().enumerate() {
        let magnitudes = load(simd, &values[index * S::u8s::LEN..]).bitcast::<S::f32s>().abs();
        let factor = factors[index * S::f32s::LEN / BLOCK];
        *wide = magnitudes.mul_add(factor, INTEGER_ANCHOR).bitcast();
    }
    let mut pairs = [S::u32s::splat(simd, 0); BLOCK / 2];
    for (index, pairs) in pairs.iter_mut().enumerate() {
        *pairs = wide[2 * index].unzip_low(wide[2 * index + 1]).bitcast();
    }
    unshuffle(unshuffle(unshuffle(pairs, BLOCK / 2), BLOCK / 2), BLOCK / 2)
}

#[inline(always)]
fn squared_errors<S: Simd>(simd: S, pairs: &[S::u32s; BLOCK / 2], ratios: S::u16s) -> S::u32s {
    let mut scaled = [ratios; BLOCK / 2];
    for (scaled, pairs) in scaled.iter_mut().zip(pairs) {
        *scaled = multiply_high(simd, pairs.bitcast(), ratios);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(sums) = x86::squared_errors(simd, &scaled) {
        return sums;
    }
    let mut sums = S::u32s::splat(simd, 0);
    for scaled in scaled {
        // The high bytes of the indexes are 0, and so is that entry.
        let indexes = (scaled >> 11_u32).min(scaled.saturating_add(4 << 12) >> 12_u32);
        let nearest = look_up_in_row(simd, NEAREST_IN_ROW, indexes.to_bytes());
        let errors = (scaled - (nearest.bitcast::<S::u16s>() << 8)).cast_signed();
        sums += errors.pairwise_dot_product(errors).cast_unsigned();
    }
    sums
}

/// The same sums in fewer instructions.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{bytes_of, cast, pod_read_unaligned};
    use fearless_simd::kernel;
    use fearless_simd::prelude::*;

    use super::{BLOCK, NEAREST, NEAREST_IN_ROW, load};

    kernel!(
        #[inline(always)]
        fn add_one(avx512: Avx512, sums: __m512i, scaled: __m512i) -> __m512i {
            let errors = _mm512_sub_epi16(
                scaled,
                _mm512_permutexvar_epi16(_mm512_srli_epi16::<11>(scaled), cast(NEAREST)),
            );
            _mm512_dpwssd_epi32(sums, errors, errors)
        }
    );

    kernel!(
        #[inline(always)]
        fn add_two(avx2: Avx2, sums: __m256i, first: __m256i, second: __m256i) -> __m256i {
            let quarters = _mm256_packus_epi16(
                _mm256_srli_epi16::<11>(first),
                _mm256_srli_epi16::<11>(second),
            );
            let halves = _mm256_min_epu8(
                _mm256_avg_epu8(quarters, _mm256_set1_epi8(7)),
                _mm256_set1_epi8(15),
            );
            let nearest =
                _mm256_shuffle_epi8(cast([NEAREST_IN_ROW; 2]), _mm256_min_epu8(quarters, halves));
            let first =
                _mm256_sub_epi16(first, _mm256_unpacklo_epi8(_mm256_setzero_si256(), nearest));
            let second =
                _mm256_sub_epi16(second, _mm256_unpackhi_epi8(_mm256_setzero_si256(), nearest));
            _mm256_add_epi32(
                sums,
                _mm256_add_epi32(
                    _mm256_madd_epi16(first, first),
                    _mm256_madd_epi16(second, second),
                ),
            )
        }
    );

    #[inline(always)]
    pub(super) fn squared_errors<S: Simd>(
        simd: S,
        scaled: &[S::u16s; BLOCK / 2],
    ) -> Option<S::u32s> {
        if let Some(avx512) = simd.level().as_avx512() {
            let mut sums = cast([0_u32; 16]);
            for scaled in scaled {
                sums = add_one(avx512, sums, pod_read_unaligned(scaled.to_bytes().as_slice()));
            }
            return Some(load(simd, bytes_of(&sums)).bitcast());
        }
        let avx2 = simd.level().as_avx2()?;
        let mut sums = cast([0_u32; 8]);
        for [first, second] in scaled.as_chunks().0 {
            let first = pod_read_unaligned(first.to_bytes().as_slice());
            sums = add_two(avx2, sums, first, pod_read_unaligned(second.to_bytes().as_slice()));
        }
        Some(load(simd, bytes_of(&sums)).bitcast())
    }
}
