//! The steps of `reference.rs` in f64 lanes, for operands of any size. Exponents are carried as
//! *units*, 2 to their power, so that adding two is a multiplication and a zero has the unit 0.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_simd::{four, level};

use super::quad::Quad;
use crate::mma::arithmetic::{
    Arithmetic, FLOORED_TOTAL_BITS, GROUP, Method, Precision, power_of_two,
};
use crate::mma::panel::{Lanes, Panel, SIDE, Wide};
use crate::mma::reference::exact_sum;

/// The panels must have been widened.
pub(super) fn accumulate(arithmetic: &Arithmetic, a: &Panel, b: &Panel, tile: &mut [Lanes<f32>]) {
    let elements = [&a.elements[..], &b.elements[..]];
    let columns = b.rows;
    let (a, b) = (&a.wide, &b.wide);
    // Each method gets a loop of its own, which keeps its values in registers.
    macro_rules! run {
        ($method:ident) => {
            dispatch!(level(), simd => for_each_step!(simd, $method))
        };
    }
    macro_rules! for_each_step {
        ($simd:ident, $method:ident) => {
            for first in (0..elements[0].len()).step_by(arithmetic.products) {
                for (row, lanes) in (0..SIDE).zip(tile.iter_mut()) {
                    for column in (0..columns.min(SIDE)).step_by(quad_len($simd)) {
                        let step =
                            Step { simd: $simd, arithmetic, elements, a, b, first, row, column };
                        step.$method(Quad::load_f32($simd, lanes, column)).store_f32(lanes, column);
                    }
                }
            }
        };
    }
    match arithmetic.method {
        Method::Truncated => run!(truncated),
        Method::ThroughF16 => run!(through_f16),
        Method::Grouped => run!(grouped),
        Method::Exact => run!(exact),
        Method::Floored => run!(floored),
        Method::FlooredHalves => run!(floored_halves),
        Method::Pairwise => unreachable!("it has a kernel in f32"),
    }
}

#[inline(always)]
fn quad_len<S: Simd>(_: S) -> usize {
    Quad::<S>::LEN
}

/// One step for one row of a tile and a [`Quad`] of its columns.
#[derive(Clone, Copy)]
struct Step<'a, S> {
    simd: S,
    arithmetic: &'a Arithmetic,
    elements: [&'a [Lanes<f32>]; 2],
    a: &'a Wide,
    b: &'a Wide,
    /// The step's first k in the panels.
    first: usize,
    row: usize,
    column: usize,
}

/// A sum with the unit that its terms were aligned to.
#[derive(Clone, Copy)]
struct Aligned<S: Simd> {
    value: Quad<S>,
    unit: Quad<S>,
}

impl<S: Simd> Step<'_, S> {
    #[inline(always)]
    fn splat(self, value: f64) -> Quad<S> {
        Quad::splat(self.simd, value)
    }

    #[inline(always)]
    fn product(self, a: &Lanes<f64>, b: &Lanes<f64>) -> Quad<S> {
        Quad::load(self.simd, b, self.column) * a.0[self.row]
    }

    /// The step's part of an array of each panel, pair by pair.
    #[inline(always)]
    fn pairs<'a>(
        self,
        a: &'a [Lanes<f64>],
        b: &'a [Lanes<f64>],
    ) -> impl Iterator<Item = (&'a Lanes<f64>, &'a Lanes<f64>)> {
        let along = self.first..self.first + self.arithmetic.products;
        a[along.clone()].iter().zip(&b[along])
    }

    /// The unit of an accumulator in NVIDIA's methods.
    #[inline(always)]
    fn unit_of_accumulator(self, c: Quad<S>) -> Quad<S> {
        let of_zero = self.splat(power_of_two(self.arithmetic.zero_exponent));
        self.splat(0.0).if_below(c.abs(), c.unit(self.arithmetic.result.least_exponent), of_zero)
    }

    #[inline(always)]
    fn last_bit(self, unit: Quad<S>) -> Quad<S> {
        unit * power_of_two(-self.arithmetic.kept_bits)
    }

    /// Cuts and adds `start` and the products whose k has the bits `wanted` under `mask`.
    #[inline(always)]
    fn aligned_sum(self, start: Aligned<S>, mask: usize, wanted: usize) -> Aligned<S> {
        let mut unit = start.unit;
        for (k, (a, b)) in self.pairs(&self.a.weights, &self.b.weights).enumerate() {
            if k & mask == wanted {
                unit = unit.max(self.product(a, b));
            }
        }
        let last_bit = self.last_bit(unit);
        let scale = last_bit.inverse();
        let mut sum = (start.value * scale).trunc();
        for (k, (a, b)) in self.pairs(&self.a.values, &self.b.values).enumerate() {
            if k & mask == wanted {
                let mut product = self.product(a, b);
                if self.arithmetic.method == Method::Floored {
                    product = product.overflow_at(Precision::F32.overflow_exponent);
                }
                sum = sum + (product * scale).trunc();
            }
        }
        Aligned { value: sum * last_bit, unit }
    }

    #[inline(always)]
    fn add_aligned(self, c: Quad<S>, mask: usize, wanted: usize) -> Quad<S> {
        let start = Aligned { value: c, unit: self.unit_of_accumulator(c) };
        self.aligned_sum(start, mask, wanted).value.round(self.arithmetic.result) + 0.0
    }

    #[inline(always)]
    fn truncated(self, c: Quad<S>) -> Quad<S> {
        self.add_aligned(c, 0, 0)
    }

    #[inline(always)]
    fn through_f16(self, c: Quad<S>) -> Quad<S> {
        let dot = self.add_aligned(self.add_aligned(self.splat(0.0), 2, 0), 2, 2);
        (dot + c).round(self.arithmetic.result.to_nearest())
    }

    /// The sums of the step's four groups, without their scales. They are exact in f32.
    #[inline(always)]
    fn group_sums(self) -> [Quad<S>; 4] {
        let a = &self.elements[0][self.first..][..4 * GROUP];
        let b = &self.elements[1][self.first..][..4 * GROUP];
        let mut sums = [[S::f32s::splat(self.simd, 0.0); 2]; 4];
        for k in 0..GROUP {
            sums = four!(group => {
                let a = a[group * GROUP + k].0[self.row];
                let b = &b[group * GROUP + k].0[self.column..][..Quad::<S>::LEN];
                let (low, high) = b.split_at(S::f32s::LEN);
                [
                    S::f32s::from_slice(self.simd, low).mul_add(a, sums[group][0]),
                    S::f32s::from_slice(self.simd, high).mul_add(a, sums[group][1]),
                ]
            });
        }
        four!(group => Quad::widened(sums[group]))
    }

    #[inline(always)]
    fn grouped(self, c: Quad<S>) -> Quad<S> {
        let Self { a, b, row, column, .. } = self;
        let first = self.first / GROUP;
        let sums = self.group_sums();
        let mut unit = self.unit_of_accumulator(c);
        for group in first..first + 4 {
            let of_scales = self.product(&a.weights[group], &b.weights[group]);
            let occupied = a.occupied[group].0[row];
            unit = unit.max(of_scales.where_shared(&b.occupied[group], column, occupied));
        }
        let last_bit = self.last_bit(unit);
        let inverse = last_bit.inverse();
        let cut = four!(at => {
            let scales = self.product(&a.values[first + at], &b.values[first + at]);
            (sums[at] * scales * inverse).trunc()
        });
        let sum = (c * inverse).trunc() + (cut[0] + cut[1]) + (cut[2] + cut[3]);
        (sum * last_bit).round(self.arithmetic.result) + 0.0
    }

    /// An f64 sum is nearly always exact. The lanes where it is not go to the reference.
    #[inline(always)]
    fn exact(self, c: Quad<S>) -> Quad<S> {
        let mut sum = c + 0.0;
        let mut lost = self.splat(0.0);
        for (a, b) in self.pairs(&self.a.values, &self.b.values) {
            let product = self.product(a, b);
            let next = sum + product;
            // One of these differences is exact, and both are zero if the addition was.
            lost = lost + (next - sum - product).abs() + (next - product - sum).abs();
            sum = next;
        }
        if lost.is_zero() {
            return sum;
        }
        let mut lanes = [Lanes([0.0; SIDE]); 3];
        for (quad, lanes) in [sum, lost, c].into_iter().zip(&mut lanes) {
            quad.store(lanes, self.column);
        }
        self.redo_inexact(&mut lanes);
        Quad::load(self.simd, &lanes[0], self.column)
    }

    #[cold]
    fn redo_inexact(self, [sums, lost, c]: &mut [Lanes<f64>; 3]) {
        for column in (0..SIDE).filter(|&column| lost.0[column] > 0.0) {
            let along = self.first..self.first + self.arithmetic.products;
            let products = along.map(|k| self.a.values[k].0[self.row] * self.b.values[k].0[column]);
            sums.0[column] = exact_sum(products, c.0[column] as f32).into();
        }
    }

    #[inline(always)]
    fn aligned_products(self, mask: usize, wanted: usize) -> Aligned<S> {
        let unit = self.splat(power_of_two(self.arithmetic.zero_exponent));
        self.aligned_sum(Aligned { value: self.splat(0.0), unit }, mask, wanted)
    }

    #[inline(always)]
    fn floored(self, c: Quad<S>) -> Quad<S> {
        self.add_floored(self.aligned_products(0, 0), c)
    }

    #[inline(always)]
    fn floored_halves(self, c: Quad<S>) -> Quad<S> {
        let even = self.aligned_products(1, 0);
        let odd = self.aligned_products(1, 1);
        let unit = even.unit.max(odd.unit);
        let last_bit = self.last_bit(unit);
        let value = even.value.floor_to(last_bit) + odd.value.floor_to(last_bit);
        let c_unit = c.unit(self.arithmetic.result.least_exponent);
        let c = c_unit.if_below(last_bit * 0.5, self.splat(0.0), c);
        self.add_floored(Aligned { value, unit }, c)
    }

    #[inline(always)]
    fn add_floored(self, dot: Aligned<S>, c: Quad<S>) -> Quad<S> {
        let least_exponent = self.arithmetic.result.least_exponent;
        let unit = dot.unit.max(c.unit(least_exponent));
        let total = dot.value.floor_to(unit * power_of_two(-FLOORED_TOTAL_BITS - 1))
            + c.floor_to(self.last_bit(unit));
        total.floor_to(total.unit(least_exponent) * power_of_two(-FLOORED_TOTAL_BITS))
    }
}
