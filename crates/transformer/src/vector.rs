//! The steps between the products, on vectors. Tails are padded and go through the same code.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16, u32x16};
use tensorbits_simd::level;

use crate::config::Activation;

pub(crate) const LANES: usize = 16;

/// Runs `$body` with each vector of the slices, whose tails are padded with `$padding`. With
/// `$out =>`, the body's value replaces the first slice's.
macro_rules! each_vector {
    ($simd:ident, $padding:expr, $out:ident => |$first:ident $(, $name:ident in $slice:ident)*| $body:expr) => {{
        $(let $slice = $slice[..$out.len()].as_chunks::<LANES>();)*
        let (whole, tail) = $out.as_chunks_mut::<LANES>();
        for (_index, out) in whole.iter_mut().enumerate() {
            let $first = f32x16::from_slice($simd, out);
            $(let $name = f32x16::from_slice($simd, &$slice.0[_index]);)*
            $body.store_slice(out);
        }
        if !tail.is_empty() {
            let $first = padded($simd, tail, $padding);
            $(let $name = padded($simd, $slice.1, $padding);)*
            tail.copy_from_slice(&$body.as_slice()[..tail.len()]);
        }
    }};
    ($simd:ident, $padding:expr, |$first:ident in $values:ident $(, $name:ident in $slice:ident)*| $body:expr) => {{
        $(let $slice = $slice[..$values.len()].as_chunks::<LANES>();)*
        let (whole, tail) = $values.as_chunks::<LANES>();
        for (_index, values) in whole.iter().enumerate() {
            let $first = f32x16::from_slice($simd, values);
            $(let $name = f32x16::from_slice($simd, &$slice.0[_index]);)*
            $body;
        }
        if !tail.is_empty() {
            let $first = padded($simd, tail, $padding);
            $(let $name = padded($simd, $slice.1, $padding);)*
            $body;
        }
    }};
}

#[inline(always)]
fn padded<S: Simd>(simd: S, tail: &[f32], padding: f32) -> f32x16<S> {
    let mut lanes = [padding; LANES];
    lanes[..tail.len()].copy_from_slice(tail);
    f32x16::from_slice(simd, &lanes)
}

/// eˣ to about an ulp. It is 0 below e⁻⁶⁰, so that no later product is subnormal, and stops growing
/// at e⁸⁸.
///
/// With x = n·ln 2 + r and |r| ≤ ln 2 / 2, the result is 2ⁿ times the Taylor series of eʳ. Adding
/// 1.5·2²³ + 127 rounds x / ln 2 to n and leaves the biased exponent of 2ⁿ in the low bits.
#[inline(always)]
fn exp<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    const ROUNDER: f32 = 12_583_039.0;
    // ln 2 in two parts, of which the first has so few bits that its product with n is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let simd = x.simd;
    let x = x.simd_gt(88.0).select(f32x16::splat(simd, 88.0), x);
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x));
    let mut series = f32x16::splat(simd, 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(r, coefficient);
    }
    let power: f32x16<S> = (rounded.bitcast::<u32x16<S>>() << 23).bitcast();
    x.simd_lt(-60.0).select(f32x16::splat(simd, 0.0), series * power)
}

/// tanh x, by its series near zero, where 1 − 2 / (e²ˣ + 1) would cancel.
#[inline(always)]
fn tanh<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let square = x * x;
    let mut series = f32x16::splat(x.simd, 62.0 / 2835.0);
    for coefficient in [-17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0] {
        series = series.mul_add(square, coefficient);
    }
    let far = f32x16::splat(x.simd, -2.0) / (exp(x + x) + 1.0) + 1.0;
    square.simd_lt(0.09).select(series * x, far)
}

/// Divides each run of `gains.len()` values by its root mean square, and applies the gains.
pub(crate) fn normalize(values: &mut [f32], gains: &[f32], epsilon: f32) {
    dispatch!(level(), simd => for run in values.chunks_exact_mut(gains.len()) {
        let mut squares = f32x16::splat(simd, 0.0);
        each_vector!(simd, 0.0, |x in run| squares = x.mul_add(x, squares));
        let scale = (squares.reduce_sum() / gains.len() as f32 + epsilon).sqrt().recip();
        each_vector!(simd, 0.0, run => |x, gain in gains| x * scale * gain);
    });
}

/// Adds `weight` times `values` to `sums`.
pub(crate) fn add_scaled(sums: &mut [f32], values: &[f32], weight: f32) {
    dispatch!(level(), simd => {
        each_vector!(simd, 0.0, sums => |sum, x in values| x.mul_add(weight, sum));
    });
}

/// Multiplies `values` by `factor`.
pub(crate) fn scale(values: &mut [f32], factor: f32) {
    dispatch!(level(), simd => each_vector!(simd, 0.0, values => |x| x * factor));
}

/// Replaces each x by `cap`·tanh(x / `cap`).
pub(crate) fn soft_cap(values: &mut [f32], cap: f32) {
    let inverse = cap.recip();
    dispatch!(level(), simd => each_vector!(simd, 0.0, values => |x| tanh(x * inverse) * cap));
}

/// Replaces each gate by its activation times the matching value of `ups`.
pub(crate) fn gate(gates: &mut [f32], ups: &[f32], activation: Activation) {
    // Both are x / (1 + e^−(a·x + b·x³)), as (1 + tanh u) / 2 is 1 / (1 + e^−2u).
    let [a, b] = match activation {
        Activation::Silu => [1.0, 0.0],
        Activation::GeluTanh => [1.0, 0.044715].map(|c| c * (8.0 / std::f32::consts::PI).sqrt()),
    };
    dispatch!(level(), simd => each_vector!(simd, 0.0, gates => |x, up in ups| {
        x * up / (exp(x * (x * x).mul_add(-b, -a)) + 1.0)
    }));
}

#[inline(always)]
fn largest_with<S: Simd>(simd: S, values: &[f32]) -> f32 {
    // A maximum takes several cycles, so four run side by side.
    let mut tops = [f32x16::splat(simd, f32::MIN); 4];
    let (groups, rest) = values.as_chunks::<{ 4 * LANES }>();
    for group in groups {
        for (top, values) in tops.iter_mut().zip(group.as_chunks::<LANES>().0) {
            *top = top.max(f32x16::from_slice(simd, values));
        }
    }
    let mut top = tops[0].max(tops[1]).max(tops[2].max(tops[3]));
    each_vector!(simd, f32::MIN, |x in rest| top = top.max(x));
    top.reduce_max()
}

#[inline(always)]
fn exponentiate_with<S: Simd>(simd: S, values: &mut [f32], top: f32, factor: f32) -> f32 {
    let mut sum = f32x16::splat(simd, 0.0);
    each_vector!(simd, f32::NEG_INFINITY, values => |x| {
        let power = exp((x - top) * factor);
        sum += power;
        power
    });
    sum.reduce_sum()
}

/// The largest value. It is unspecified if one is NaN.
pub(crate) fn largest(values: &[f32]) -> f32 {
    dispatch!(level(), simd => largest_with(simd, values))
}

/// Replaces each x by e^(x − `top`), and returns their sum.
pub(crate) fn exponentiate(values: &mut [f32], top: f32) -> f32 {
    dispatch!(level(), simd => exponentiate_with(simd, values, top, 1.0))
}

/// Replaces the values by weights in proportion to e^(`factor`·x), and returns their sum. The
/// factor must be positive.
pub(crate) fn softmax_weights(values: &mut [f32], factor: f32) -> f32 {
    dispatch!(level(), simd => {
        let top = largest_with(simd, values);
        exponentiate_with(simd, values, top, factor)
    })
}

/// The sum of `weights` times the differences of `first` and `second`.
pub(crate) fn weighted_difference(weights: &[f32], first: &[f32], second: &[f32]) -> f32 {
    dispatch!(level(), simd => {
        let mut sum = f32x16::splat(simd, 0.0);
        each_vector!(simd, 0.0, |w in weights, a in first, b in second| sum = w.mul_add(a - b, sum));
        sum.reduce_sum()
    })
}
