//! Four vectors of f64 that act as one number, so that a kernel reads like its scalar twin and
//! still has four independent chains of work.

use std::ops::{Add, Mul, Neg, Sub};

use fearless_simd::prelude::*;
use tensorbits_simd::four;

use crate::mma::arithmetic::{Precision, power_of_two};
use crate::mma::panel::Lanes;

#[derive(Clone, Copy)]
pub(crate) struct Quad<S: Simd>([S::f64s; 4]);

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<S: Simd> $operator for Quad<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(four!(at => self.0[at].$method(other.0[at])))
            }
        }

        impl<S: Simd> $operator<f64> for Quad<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                Self(four!(at => self.0[at].$method(other)))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul);

impl<S: Simd> Neg for Quad<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(four!(at => -self.0[at]))
    }
}

macro_rules! lanewise {
    ($($method:ident($($other:ident)?)),*) => {$(
        #[inline(always)]
        pub(crate) fn $method(self $(, $other: Self)?) -> Self {
            Self(four!(at => self.0[at].$method($($other.0[at])?)))
        }
    )*};
}

impl<S: Simd> Quad<S> {
    pub(crate) const LEN: usize = 4 * S::f64s::LEN;

    lanewise!(abs(), trunc(), floor(), round_ties_even(), max(other), min(other));

    /// `value` in every lane.
    #[inline(always)]
    pub(crate) fn splat(simd: S, value: f64) -> Self {
        Self([S::f64s::splat(simd, value); 4])
    }

    #[inline(always)]
    fn like(self, value: f64) -> Self {
        Self::splat(self.0[0].token(), value)
    }

    #[inline(always)]
    pub(crate) fn load(simd: S, lanes: &Lanes<f64>, first: usize) -> Self {
        let values = &lanes.0[first..][..Self::LEN];
        Self(four!(at => S::f64s::from_slice(simd, &values[at * S::f64s::LEN..][..S::f64s::LEN])))
    }

    #[inline(always)]
    pub(crate) fn store(self, lanes: &mut Lanes<f64>, first: usize) {
        for (vector, out) in self.0.iter().zip(lanes.0[first..].chunks_exact_mut(S::f64s::LEN)) {
            vector.store_slice(out);
        }
    }

    #[inline(always)]
    pub(crate) fn add_to(self, lanes: &mut Lanes<f64>, first: usize) {
        (Self::load(self.0[0].token(), lanes, first) + self).store(lanes, first);
    }

    #[inline(always)]
    pub(crate) fn load_f32(simd: S, lanes: &Lanes<f32>, first: usize) -> Self {
        let (low, high) = lanes.0[first..][..Self::LEN].split_at(S::f32s::LEN);
        Self::widened([S::f32s::from_slice(simd, low), S::f32s::from_slice(simd, high)])
    }

    #[inline(always)]
    pub(crate) fn widened([low, high]: [S::f32s; 2]) -> Self {
        let (low, high) = (low.widen(), high.widen());
        Self([low.0, low.1, high.0, high.1])
    }

    /// Rounds to nearest even.
    #[inline(always)]
    pub(crate) fn store_f32(self, lanes: &mut Lanes<f32>, first: usize) {
        let (low, high) = lanes.0[first..][..Self::LEN].split_at_mut(S::f32s::LEN);
        self.0[0].narrow(self.0[1]).store_slice(low);
        self.0[2].narrow(self.0[3]).store_slice(high);
    }

    /// `self + left * right`. The product must be exact, so that fusing it changes nothing.
    #[inline(always)]
    pub(crate) fn add_product(self, left: Self, right: f64) -> Self {
        Self(four!(at => left.0[at].mul_add(right, self.0[at])))
    }

    /// `then` where `self < limit`, and else `otherwise`, also for a NaN.
    #[inline(always)]
    pub(crate) fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Self(four!(at => self.0[at].simd_lt(limit.0[at]).select(then.0[at], otherwise.0[at])))
    }

    /// `self` where `lanes` has a bit in common with `bits`, and else 0.
    #[inline(always)]
    pub(crate) fn where_shared(self, lanes: &Lanes<u64>, first: usize, bits: u64) -> Self {
        let lanes = &lanes.0[first..][..Self::LEN];
        let zero = self.like(0.0);
        Self(four!(at => {
            let lanes = &lanes[at * S::u64s::LEN..][..S::u64s::LEN];
            let shared = S::u64s::from_slice(self.0[0].token(), lanes) & bits;
            shared.simd_eq(0).select(zero.0[at], self.0[at])
        }))
    }

    /// Whether every lane is zero.
    #[inline(always)]
    pub(crate) fn is_zero(self) -> bool {
        let [a, b, c, d] = four!(at => self.0[at].simd_eq(0.0));
        (a & b & c & d).all_true()
    }

    /// The greatest power of two that is not above the magnitude, but at least 2^`least_exponent`.
    /// It is finite even for a NaN or an infinity.
    #[inline(always)]
    pub(crate) fn unit(self, least_exponent: i32) -> Self {
        let unit = Self(four!(at => S::f64s::from_bits(self.0[at].to_bits() & (0x7FF << 52))));
        unit.max(self.like(power_of_two(least_exponent))).min(self.like(power_of_two(500)))
    }

    /// The reciprocal of a power of two.
    #[inline(always)]
    pub(crate) fn inverse(self) -> Self {
        let mirror = S::u64s::splat(self.0[0].token(), 2046 << 52);
        Self(four!(at => S::f64s::from_bits(mirror - self.0[at].to_bits())))
    }

    /// Rounds down to a multiple of the power of two `last_bit`.
    #[inline(always)]
    pub(crate) fn floor_to(self, last_bit: Self) -> Self {
        (self * last_bit.inverse()).floor() * last_bit
    }

    /// Makes a magnitude of at least 2^`exponent` infinite, by scaling it past the range of f64.
    #[inline(always)]
    pub(crate) fn overflow_at(self, exponent: i32) -> Self {
        self * power_of_two(1024 - exponent) * power_of_two(exponent - 1024)
    }

    #[inline(always)]
    pub(crate) fn round(self, precision: Precision) -> Self {
        let last_bit = self.unit(precision.least_exponent) * power_of_two(-precision.fraction_bits);
        let scaled = self * last_bit.inverse();
        let integer = if precision.toward_zero { scaled.trunc() } else { scaled.round_ties_even() };
        (integer * last_bit).overflow_at(precision.overflow_exponent)
    }
}
