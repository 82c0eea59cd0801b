//! One thread's part of a product.
//!
//! ```text
//! for each panel of 64 outputs, and each run of at most 1,024 steps     (256 KiB: the L2 cache)
//!     for each tile of 6 rows
//!         sums = 0                                                      (in registers)
//!         for each step: sums[row][output] += left[row][step] · panel[step][output]
//!         store the sums, or add them to what is there
//! ```
//!
//! Six rows of four vectors take 24 of AVX-512's 32 registers, and need 10 loads for 24
//! multiplications. Narrower instruction sets go over a panel in several strips. While the tiles
//! use one run, they prefetch the next between them, so that weights arrive from memory in time.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_minifloat::FloatType;
use tensorbits_simd::{level, pieces, prefetch};

use super::packed::{PANEL, Packed, Step};
use super::values_per_word;

const TILE_ROWS: usize = 6;
const RUN_STEPS: usize = 1024;

/// An array with the body's value for each row of a tile. Sums stay in registers only if every
/// index is a constant, and the compiler cannot be relied on to unroll a loop.
macro_rules! each_row {
    (|$row:ident| $body:expr) => {
        each_row!([0 1 2 3 4 5] |$row| $body)
    };
    ([$($index:literal)*] |$name:ident| $body:expr) => {
        [$({ let $name: usize = $index; $body }),*]
    };
}

/// Runs the body for each vector of each row of a tile.
macro_rules! each_sum {
    ($vectors:ident, |$row:ident, $vector:ident| $body:block) => {
        each_row!(|$row| each_row!([0 1 2 3] |$vector| if $vector < $vectors $body))
    };
}

/// The left operand, in the same type as the right one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Left<'a> {
    /// Row-major words.
    Rows { words: &'a [u32], row_words: usize },
    /// The outputs of a packed matrix from `first` on.
    Packed { matrix: &'a Packed, first: usize },
}

/// Rows of `left` times some outputs of `right`, summed over some inputs.
#[derive(Debug)]
pub(crate) struct Product<'a> {
    left: Left<'a>,
    right: &'a Packed,
    outputs: Range<usize>,
    steps: Range<usize>,
    adds: bool,
    /// The row of the whole result at which this part starts, if only its lower triangle is wanted.
    triangle_row: Option<usize>,
}

impl<'a> Product<'a> {
    /// `outputs` must start at a panel and `inputs` at a word. The rows of a row-major `left` start
    /// at the first of `inputs`.
    pub(crate) fn new(
        left: Left<'a>,
        right: &'a Packed,
        outputs: Range<usize>,
        inputs: Range<usize>,
    ) -> Self {
        let per_word = values_per_word(right.float_type());
        let steps = inputs.start / per_word..inputs.end.div_ceil(per_word);
        Self { left, right, outputs, steps, adds: false, triangle_row: None }
    }

    /// Adds the product to the output.
    pub(super) fn adding(self) -> Self {
        Self { adds: true, ..self }
    }

    /// May skip results to the right of the diagonal, given the number of the first row.
    pub(super) fn lower_triangle(self, first_row: usize) -> Self {
        Self { triangle_row: Some(first_row), ..self }
    }

    /// Computes a row for each slice of `out`, which starts at the first of the outputs.
    pub(crate) fn run(&self, out: &mut [&mut [f32]]) {
        if self.right.float_type() == FloatType::Bf16 {
            return bf16::run(self, out);
        }
        dispatch!(level(), simd => run_f32(simd, self, out));
    }

    /// The loops, for any unit whose registers hold `VECTORS` vectors of sums for each row of a
    /// tile. `multiply_add` adds a word times the first words of a slice to one such vector.
    #[inline(always)]
    fn run_with<V: Copy, const VECTORS: usize>(
        &self,
        out: &mut [&mut [f32]],
        zero: V,
        multiply_add: impl Fn(V, u32, &[u32]) -> V + Copy,
        store: impl Fn(V, &mut [f32]),
    ) {
        let prefetch_stride = size_of::<Step>().div_ceil(out.len().div_ceil(TILE_ROWS).max(1));
        let width = VECTORS * lanes::<V>();
        let mut results = [[0.0; PANEL]; TILE_ROWS];
        for outputs in pieces(self.outputs.clone(), PANEL) {
            for steps in pieces(self.steps.clone(), RUN_STEPS) {
                let run = &self.right.panel(outputs.start)[steps.clone()];
                let adds = self.adds || steps.start > self.steps.start;
                for (index, out) in out.chunks_mut(TILE_ROWS).enumerate() {
                    let rows = index * TILE_ROWS..index * TILE_ROWS + out.len();
                    if self.triangle_row.is_some_and(|first| first + rows.end <= outputs.start) {
                        continue;
                    }
                    let next_run = run.as_ptr_range().end.cast::<u8>();
                    let ahead = next_run.wrapping_add(index * run.len() * prefetch_stride);
                    let tile = Tile { rows, first_step: steps.start, run, ahead, prefetch_stride };
                    for strip in pieces(0..outputs.len(), width) {
                        let sums = tile.sums::<V, VECTORS>(self, strip.start, zero, multiply_add);
                        each_sum!(VECTORS, |row, vector| {
                            let out = &mut results[row][vector * lanes::<V>()..][..lanes::<V>()];
                            store(sums[row][vector], out);
                        });
                        let first = outputs.start - self.outputs.start + strip.start;
                        for (out, results) in out.iter_mut().zip(&results) {
                            // A length that is known at compile time needs no loop.
                            match strip.len() == width {
                                true => deliver(&results[..width], &mut out[first..], adds),
                                false => deliver(&results[..strip.len()], &mut out[first..], adds),
                            }
                        }
                    }
                }
            }
        }
    }
}

const fn lanes<V>() -> usize {
    size_of::<V>() / size_of::<f32>()
}

#[inline(always)]
fn deliver(results: &[f32], out: &mut [f32], adds: bool) {
    let out = &mut out[..results.len()];
    match adds {
        true => out.iter_mut().zip(results).for_each(|(out, result)| *out += result),
        false => out.copy_from_slice(results),
    }
}

/// What one tile reads and what it prefetches.
struct Tile<'a> {
    rows: Range<usize>,
    first_step: usize,
    run: &'a [Step],
    ahead: *const u8,
    prefetch_stride: usize,
}

impl Tile<'_> {
    #[inline(always)]
    fn sums<V: Copy, const VECTORS: usize>(
        &self,
        product: &Product<'_>,
        first_lane: usize,
        zero: V,
        multiply_add: impl Fn(V, u32, &[u32]) -> V,
    ) -> [[V; VECTORS]; TILE_ROWS] {
        let count = self.run.len();
        // A tile that is short of rows repeats its last one.
        let rows = each_row!(|row| (self.rows.start + row).min(self.rows.end - 1));
        match product.left {
            Left::Rows { words, row_words } => {
                let words = &words[self.first_step - product.steps.start..];
                let left = each_row!(|row| &words[rows[row] * row_words..][..count]);
                let words_of = |step: usize| each_row!(|row| left[row][step]);
                self.sum_steps(first_lane, zero, multiply_add, words_of)
            }
            Left::Packed { matrix, first } => {
                let steps = self.first_step..self.first_step + count;
                let left = each_row!(|row| &matrix.panel(first + rows[row])[steps.clone()]);
                let lanes = each_row!(|row| (first + rows[row]) % PANEL);
                let words_of = |step: usize| each_row!(|row| left[row][step].0[lanes[row]]);
                self.sum_steps(first_lane, zero, multiply_add, words_of)
            }
        }
    }

    #[inline(always)]
    fn sum_steps<V: Copy, const VECTORS: usize>(
        &self,
        first_lane: usize,
        zero: V,
        multiply_add: impl Fn(V, u32, &[u32]) -> V,
        words_of: impl Fn(usize) -> [u32; TILE_ROWS],
    ) -> [[V; VECTORS]; TILE_ROWS] {
        let mut sums = [[zero; VECTORS]; TILE_ROWS];
        // This changes nothing, but lets the compiler drop the loop's bounds checks.
        let first_lane = first_lane.min(PANEL - VECTORS * lanes::<V>());
        let mut ahead = self.ahead;
        for step in 0..self.run.len() {
            prefetch(ahead);
            ahead = ahead.wrapping_add(self.prefetch_stride);
            let left = words_of(step);
            let right = &self.run[step].0[first_lane..];
            each_sum!(VECTORS, |row, vector| {
                let right = &right[vector * lanes::<V>()..];
                sums[row][vector] = multiply_add(sums[row][vector], left[row], right);
            });
        }
        sums
    }
}

#[inline(always)]
fn run_f32<S: Simd>(simd: S, product: &Product<'_>, out: &mut [&mut [f32]]) {
    let zero = S::f32s::splat(simd, 0.0);
    let multiply_add = inlined(
        #[inline(always)]
        move |sum, word, right: &[u32]| {
            let right: S::f32s = S::u32s::from_slice(simd, &right[..S::u32s::LEN]).bitcast();
            right.mul_add(S::f32s::splat(simd, f32::from_bits(word)), sum)
        },
    );
    let store = inlined(
        #[inline(always)]
        |sum: S::f32s, out: &mut [f32]| sum.store_slice(out),
    );
    // AVX-512 and NEON have 32 registers, and the others 16.
    if const { S::f32s::LEN == 16 || cfg!(target_arch = "aarch64") } {
        product.run_with::<_, 4>(out, zero, multiply_add, store);
    } else {
        product.run_with::<_, 2>(out, zero, multiply_add, store);
    }
}

/// A closure can have attributes only where it is an argument.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}

pub(super) use bf16::available as has_bf16;

#[cfg(target_arch = "x86_64")]
mod bf16 {
    use std::arch::x86_64::{__m512, _mm512_dpbf16_ps, _mm512_set1_epi32, _mm512_setzero_ps};

    use bytemuck::cast;

    use super::{Product, level};

    pub(in crate::product) fn available() -> bool {
        level().as_avx512().is_some() && is_x86_feature_detected!("avx512bf16")
    }

    #[expect(unsafe_code)]
    pub(super) fn run(product: &Product<'_>, out: &mut [&mut [f32]]) {
        assert!(is_x86_feature_detected!("avx512bf16"), "operands are bf16 only on such a CPU");
        // SAFETY: the CPU has the one feature that the function enables.
        unsafe { run_avx512(product, out) }
    }

    #[target_feature(enable = "avx512bf16")]
    fn run_avx512(product: &Product<'_>, out: &mut [&mut [f32]]) {
        let multiply_add = |sum, word: u32, right: &[u32]| {
            let left = cast(_mm512_set1_epi32(word.cast_signed()));
            let right: &[u32; 16] = right.first_chunk().expect("a whole vector");
            _mm512_dpbf16_ps(sum, cast(*right), left)
        };
        let store = |sum: __m512, out: &mut [f32]| out.copy_from_slice(&cast::<_, [f32; 16]>(sum));
        product.run_with::<_, 4>(out, _mm512_setzero_ps(), multiply_add, store);
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod bf16 {
    pub(in crate::product) fn available() -> bool {
        false
    }

    pub(super) fn run(_: &super::Product<'_>, _: &mut [&mut [f32]]) {
        unreachable!("operands are bf16 only on x86-64")
    }
}
