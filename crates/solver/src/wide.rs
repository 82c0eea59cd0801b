//! One value for each row of a panel.
//!
//! A *panel* is as many rows of a matrix as four vectors have lanes, and is held column by column.
//! Lanes never mix, products are rounded before they are added, and every sum runs from its first
//! term to its last. So no result depends on the width of a vector or on the size of a tile.

use std::ops::{Add, Div, Mul, Sub};

use fearless_simd::prelude::*;
use tensorbits_simd::{four, with_ieee_floats};

/// Four vectors, whose steps overlap in time.
#[derive(Clone, Copy)]
pub(crate) struct Wide<S: Simd>(pub(crate) [S::f32s; 4]);

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<S: Simd> $operator for Wide<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(four!(k => self.0[k].$method(other.0[k])))
            }
        }

        impl<S: Simd> $operator<f32> for Wide<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                Self(four!(k => self.0[k].$method(other)))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<S: Simd> Wide<S> {
    pub(crate) const LANES: usize = 4 * S::f32s::LEN;

    #[inline(always)]
    pub(crate) fn splat(simd: S, value: f32) -> Self {
        Self([S::f32s::splat(simd, value); 4])
    }

    /// Lanes past the end of `values` are zero.
    #[inline(always)]
    pub(crate) fn load(simd: S, values: &[f32]) -> Self {
        let mut wide = Self::splat(simd, 0.0);
        for (vector, values) in wide.0.iter_mut().zip(values.chunks(S::f32s::LEN)) {
            match values.len() == S::f32s::LEN {
                true => *vector = S::f32s::from_slice(simd, values),
                false => vector.as_mut_slice()[..values.len()].copy_from_slice(values),
            }
        }
        wide
    }

    /// A panel of the given `columns` of row-major `rows`. Lanes past the last row are zero.
    #[inline(always)]
    pub(crate) fn gather(
        simd: S,
        rows: &[f32],
        columns: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> Vec<Self> {
        let mut panel = vec![Self::splat(simd, 0.0); columns.len()];
        for (lane, row) in rows.chunks_exact(columns.len()).enumerate() {
            for (wide, column) in panel.iter_mut().zip(columns.clone()) {
                wide.set_lane(lane, row[column]);
            }
        }
        panel
    }

    /// Undoes [`gather`](Self::gather).
    #[inline(always)]
    pub(crate) fn scatter(
        panel: &[Self],
        columns: impl Iterator<Item = usize> + Clone,
        rows: &mut [f32],
    ) {
        for (lane, row) in rows.chunks_exact_mut(panel.len()).enumerate() {
            for (wide, column) in panel.iter().zip(columns.clone()) {
                row[column] = wide.lane(lane);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn lane(&self, lane: usize) -> f32 {
        self.0[lane / S::f32s::LEN].as_slice()[lane % S::f32s::LEN]
    }

    #[inline(always)]
    pub(crate) fn set_lane(&mut self, lane: usize, value: f32) {
        self.0[lane / S::f32s::LEN].as_mut_slice()[lane % S::f32s::LEN] = value;
    }

    #[inline(always)]
    pub(crate) fn max(self, other: Self) -> Self {
        Self(four!(k => self.0[k].max(other.0[k])))
    }

    #[inline(always)]
    pub(crate) fn min(self, other: Self) -> Self {
        Self(four!(k => self.0[k].min(other.0[k])))
    }

    /// `then` in the lanes where this is less than `bound`, and `otherwise` in the rest.
    #[inline(always)]
    pub(crate) fn if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(four!(k => self.0[k].simd_lt(bound.0[k]).select(then.0[k], otherwise.0[k])))
    }

    /// One over each lane, and zero where that would overflow.
    #[inline(always)]
    pub(crate) fn reciprocal(self, simd: S) -> Self {
        let magnitude = Self(four!(k => self.0[k].abs()));
        let least = Self::splat(simd, f32::MIN_POSITIVE);
        magnitude.if_less(least, Self::splat(simd, 0.0), Self::splat(simd, 1.0) / self)
    }

    #[inline(always)]
    pub(crate) fn sum_of_squares(simd: S, values: &[Self]) -> Self {
        let mut sum = Self::splat(simd, 0.0);
        for &value in values {
            sum = sum + value * value;
        }
        sum
    }

    /// This, less the sum of each factor times its term.
    #[inline(always)]
    pub(crate) fn minus_sum(mut self, factors: &[f32], terms: &[Self]) -> Self {
        for (&factor, &term) in factors.iter().zip(terms) {
            self = self - term * factor;
        }
        self
    }
}

/// [`Wide::minus_sum`] for each of `sums`, whose factors lie `stride` apart. Nearly all of the
/// solver's arithmetic is here.
pub(crate) fn subtract_sums<S: Simd>(
    simd: S,
    sums: &mut [Wide<S>],
    factors: &[f32],
    stride: usize,
    terms: &[Wide<S>],
) {
    let has_32_registers = S::f32s::LEN == 16 || cfg!(target_arch = "aarch64");
    simd.vectorize(
        #[inline(always)]
        || match has_32_registers {
            true => subtract_in_tiles::<S, 4>(sums, factors, stride, terms),
            false => subtract_in_tiles::<S, 2>(sums, factors, stride, terms),
        },
    );
}

/// A tile of sums stays in registers and shares each load of a term.
#[inline(always)]
fn subtract_in_tiles<S: Simd, const TILE: usize>(
    sums: &mut [Wide<S>],
    factors: &[f32],
    stride: usize,
    terms: &[Wide<S>],
) {
    let (tiles, rest) = sums.as_chunks_mut::<TILE>();
    for (index, tile) in tiles.iter_mut().enumerate() {
        let mut rows = [factors; TILE];
        for (at, row) in rows.iter_mut().enumerate() {
            *row = &factors[(index * TILE + at) * stride..][..terms.len()];
        }
        let mut held = *tile;
        for (step, &term) in terms.iter().enumerate() {
            for at in 0..TILE {
                held[at] = held[at] - term * rows[at][step];
            }
        }
        *tile = held;
    }
    for (row, sum) in (tiles.len() * TILE..).zip(rest) {
        *sum = sum.minus_sum(&factors[row * stride..], terms);
    }
}

/// Runs one thread's task, with the instruction set's features and IEEE arithmetic. The closure
/// must be marked `#[inline(always)]`.
#[inline(always)]
pub(crate) fn task<S: Simd, T>(simd: S, work: impl FnOnce() -> T) -> T {
    with_ieee_floats(|| simd.vectorize(work))
}
