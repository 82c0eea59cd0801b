//! NVIDIA's truncated step into an f32 accumulator, in 32-bit lanes. It is the common case, and
//! runs about twice as fast as `wide.rs`, which takes over where exponents are extreme.
//!
//! ```text
//! E     = the greatest exponent among the products and c
//! sum   = the sum of integer(term * 2^(kept_bits - E)) over the products and c
//! c     = sum, cut to the result's bits, * 2^(E - kept_bits)
//! ```
//!
//! - A product of two operands has at most 22 bits, so it is exact in f32, and so is its scaling.
//!   The conversion to an integer then cuts it toward zero.
//! - Exponents are added and compared in 16-bit lanes, for two values of k at once.
//! - The sum may need 33 bits, so it is formed in parts that fit 31.

use fearless_simd::prelude::*;
use tensorbits_simd::lanes::{EXPONENT, MAGNITUDE};

use crate::mma::arithmetic::{Arithmetic, Method};
use crate::mma::panel::{Lanes, Narrow, Tile};

/// The rows and the vectors of columns whose sums are kept in registers.
const ROWS: usize = 4;
const VECTORS: usize = 2;
type Block<V> = [[V; VECTORS]; ROWS];

/// An accumulator other than zero must lie between these powers of two. Then its scaling is normal.
const LEAST_ACCUMULATOR: i32 = -101;
const GREATEST_ACCUMULATOR: i32 = 110;
/// Products between these powers of two keep it there: a sum has no bit more than 25 places below
/// a product, and a panel is too short to overflow.
const LEAST_PRODUCT: i32 = LEAST_ACCUMULATOR + 25;
const GREATEST_PRODUCT: i32 = 90;
/// An operand's exponent must fit its half of a lane.
const GREATEST_OPERAND: i32 = 62;
/// The parts of a long sum are split at this bit, so that both halves are exact in f32.
const SPLIT: u32 = 12;

/// The bits of the f32 2^`exponent`.
const fn bits_of_power(exponent: i32) -> i32 {
    (exponent + 127) << 23
}

pub(super) fn implements(arithmetic: &Arithmetic) -> bool {
    arithmetic.method == Method::Truncated && arithmetic.result.toward_zero
}

/// Does nothing and returns false if an exponent is out of range.
#[inline(always)]
pub(super) fn try_accumulate<S: Simd>(
    simd: S,
    arithmetic: &Arithmetic,
    a: &Narrow,
    b: &Narrow,
    [rows, columns]: [usize; 2],
    tile: &mut Tile<f32>,
) -> bool {
    if !is_in_range(a, b, tile) {
        return false;
    }
    let products = arithmetic.products;
    let values = a.values.chunks_exact(products).zip(b.values.chunks_exact(products));
    let exponents = a
        .exponent_pairs
        .chunks_exact(products / 2)
        .zip(b.exponent_pairs.chunks_exact(products / 2));
    let blocks = &mut tile.as_chunks_mut::<ROWS>().0[..rows.div_ceil(ROWS)];
    for (values, exponents) in values.zip(exponents) {
        for (index, block) in blocks.iter_mut().enumerate() {
            for column in (0..columns).step_by(VECTORS * S::f32s::LEN) {
                let place = Place { row: index * ROWS, column };
                step(simd, arithmetic, values, exponents, place, block);
            }
        }
    }
    true
}

#[inline(always)]
fn is_in_range(a: &Narrow, b: &Narrow, tile: &Tile<f32>) -> bool {
    let allowed = bits_of_power(LEAST_ACCUMULATOR)..bits_of_power(GREATEST_ACCUMULATOR);
    let mut all_allowed = true;
    for row in tile {
        for accumulator in row.0 {
            let magnitude = (accumulator.to_bits() & MAGNITUDE) as i32;
            all_allowed &= (magnitude == 0) | allowed.contains(&magnitude);
        }
    }
    all_allowed
        && a.least_exponent.min(b.least_exponent) >= -GREATEST_OPERAND
        && a.greatest_exponent.max(b.greatest_exponent) <= GREATEST_OPERAND
        && a.least_exponent + b.least_exponent >= LEAST_PRODUCT
        && a.greatest_exponent + b.greatest_exponent <= GREATEST_PRODUCT
}

/// The first row and column of a block in its tile.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    column: usize,
}

impl Place {
    #[inline(always)]
    fn rows<T>(self, lanes: &Lanes<T>) -> &[T] {
        &lanes.0[self.row..][..ROWS]
    }

    #[inline(always)]
    fn columns<S: Simd, V: SimdBase<S>>(self, simd: S, lanes: &Lanes<V::Element>) -> [V; VECTORS] {
        let (low, high) = lanes.0[self.column..][..VECTORS * V::LEN].split_at(V::LEN);
        [V::from_slice(simd, low), V::from_slice(simd, high)]
    }
}

/// Runs the body for each row and vector of a block.
macro_rules! each {
    ($row:ident, $vector:ident => $body:block) => {
        #[allow(clippy::needless_range_loop, reason = "the indexes serve several blocks")]
        for $row in 0..ROWS {
            for $vector in 0..VECTORS $body
        }
    };
}

#[inline(always)]
fn step<S: Simd>(
    simd: S,
    arithmetic: &Arithmetic,
    (a, b): (&[Lanes<f32>], &[Lanes<f32>]),
    exponents: (&[Lanes<u32>], &[Lanes<u32>]),
    place: Place,
    block: &mut [Lanes<f32>; ROWS],
) {
    let kept_bits = arithmetic.kept_bits;
    let greatest = greatest_exponents(simd, exponents, place);
    let zeros = [[S::i32s::splat(simd, 0); VECTORS]; ROWS];
    let mut scales = [[S::f32s::splat(simd, 0.0); VECTORS]; ROWS];
    let mut parts = zeros;
    each!(row, vector => {
        let c: S::f32s = place.columns(simd, &block[row])[vector];
        let unit = greatest[row][vector].max(c.abs().bitcast::<S::i32s>()) & EXPONENT as i32;
        let inverse = S::i32s::splat(simd, bits_of_power(kept_bits).wrapping_add(127 << 23)) - unit;
        scales[row][vector] = inverse.bitcast();
        parts[row][vector] = (c * scales[row][vector]).to_int();
    });

    // A cut product is less than 2^(kept_bits + 2), so this many add up to less than 2^30.
    let part_len = 1 << (28 - kept_bits);
    let fits_f32 = (arithmetic.products + 1) << (kept_bits + 2) <= 1 << 24;
    let mut wrapped = zeros;
    let mut high = zeros;
    for (a, b) in a.chunks(part_len).zip(b.chunks(part_len)) {
        for (a, b) in a.iter().zip(b) {
            let a = place.rows(a);
            let b: [S::f32s; VECTORS] = place.columns(simd, b);
            each!(row, vector => {
                parts[row][vector] += (b[vector] * a[row] * scales[row][vector]).to_int::<S::i32s>();
            });
        }
        each!(row, vector => {
            wrapped[row][vector] += parts[row][vector];
            high[row][vector] += parts[row][vector] >> SPLIT;
        });
        parts = zeros;
    }

    let result_bits = -1 << (23 - arithmetic.result.fraction_bits);
    each!(row, vector => {
        let sum: S::i32s = match fits_f32 {
            true => wrapped[row][vector].to_float::<S::f32s>().bitcast(),
            false => toward_zero(simd, high[row][vector], wrapped[row][vector]),
        };
        let last_bit = S::i32s::splat(simd, 254 << 23) - scales[row][vector].bitcast::<S::i32s>();
        let c = (sum & result_bits).bitcast::<S::f32s>() * last_bit.bitcast::<S::f32s>();
        c.store_slice(&mut block[row].0[place.column + vector * S::f32s::LEN..][..S::f32s::LEN]);
    });
}

/// The greatest exponent of a product, in the exponent field of an f32 whose other bits are noise.
#[inline(always)]
fn greatest_exponents<S: Simd>(
    simd: S,
    (a, b): (&[Lanes<u32>], &[Lanes<u32>]),
    place: Place,
) -> Block<S::i32s> {
    let least = (bits_of_power(LEAST_ACCUMULATOR - 1) >> 16) as i16;
    let mut pairs = [[S::i16s::splat(simd, least); VECTORS]; ROWS];
    for (a, b) in a.iter().zip(b) {
        let a = place.rows(a);
        let b: [S::u32s; VECTORS] = place.columns(simd, b);
        each!(row, vector => {
            let a: S::i16s = S::u32s::splat(simd, a[row]).bitcast();
            pairs[row][vector] = pairs[row][vector].max(a + b[vector].bitcast::<S::i16s>());
        });
    }
    let mut greatest = [[S::i32s::splat(simd, 0); VECTORS]; ROWS];
    each!(row, vector => {
        let pair: S::i32s = pairs[row][vector].bitcast();
        greatest[row][vector] = pair.max(pair << 16);
    });
    greatest
}

/// The bits of a sum as an f32, rounded toward zero. `high` is the sum of its parts without their
/// low [`SPLIT`] bits, and `wrapped` is the sum modulo 2^32.
#[inline(always)]
fn toward_zero<S: Simd>(simd: S, high: S::i32s, wrapped: S::i32s) -> S::i32s {
    let low: S::f32s = (wrapped - (high << SPLIT)).to_float();
    let high = high.to_float::<S::f32s>() * (1 << SPLIT) as f32;
    let nearest = high + low;
    let lost = (high - nearest) + low;
    // Adding zero clears the sign of a product of zero. If it stays, rounding went away from zero.
    let went_away = lost.mul_add(nearest, S::f32s::splat(simd, 0.0)).bitcast::<S::i32s>() >> 31;
    nearest.bitcast::<S::i32s>() + went_away
}
