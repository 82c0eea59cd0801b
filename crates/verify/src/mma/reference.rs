//! The specification: one result at a time, in plain f64 arithmetic. The vector kernels are tested
//! against it, and it against recordings of the hardware and MMA-Sim.
//!
//! Every f64 operation here is exact unless a function says that it rounds.

use std::ops::Range;

use super::arithmetic::{Arithmetic, FLOORED_TOTAL_BITS, GROUP, Method, Precision, power_of_two};
use super::plan::Plan;
use super::source::Source;

/// A value with the exponent that the hardware gives it. That is the sum of its factors' exponents
/// for a product, which is not normalised.
#[derive(Clone, Copy)]
struct Term {
    value: f64,
    exponent: i32,
}

impl Term {
    /// A subnormal has the exponent `least`. That of a NaN or an infinity does not matter.
    fn new(value: f64, least: i32) -> Self {
        let exponent = ((value.to_bits() >> 52) & 0x7FF) as i32 - 1023;
        Self { value, exponent: if value.is_finite() { exponent.max(least) } else { least } }
    }

    fn times(self, other: Self) -> Self {
        Self { value: self.value * other.value, exponent: self.exponent + other.exponent }
    }
}

/// A product, and apart from it the product of its two block scales.
#[derive(Clone, Copy)]
struct Product {
    elements: Term,
    scales: Term,
}

/// The sum for row `rows[0]` of a and row `rows[1]` of b before the epilogue, starting from `first`.
pub(crate) fn sum(plan: &Plan<'_>, matrices: [usize; 2], rows: [usize; 2], first: f32) -> f32 {
    let mut accumulator = first;
    let mut total = -0.0;
    for runs in plan.pieces() {
        let mut register = -0.0;
        for run in runs {
            let [a, b] = [0, 1].map(|side| {
                plan.sources[side].promotion_factor(matrices[side], rows[side], run.start)
            });
            let products = products(plan, matrices, rows, run);
            for instruction in products.chunks(plan.instruction_depth) {
                accumulator = execute(&plan.arithmetic, instruction, accumulator);
            }
            register = accumulator.mul_add(a * b, register);
            accumulator = 0.0;
        }
        total += register;
    }
    total
}

/// The products in `run`, and zeros to fill the last step.
fn products(
    plan: &Plan<'_>,
    matrices: [usize; 2],
    rows: [usize; 2],
    run: Range<usize>,
) -> Vec<Product> {
    let factors_of = |source: &Source<'_>, matrix, row| {
        let mut values = vec![0.0; run.len().next_multiple_of(plan.arithmetic.products)];
        source.read(matrix, row, run.clone(), &mut values[..run.len()]);
        let factors = values.into_iter().zip(run.start..).map(|(value, k)| {
            let scale = source.block_scale(matrix, row, k.min(run.end - 1));
            let element = Term::new(value.into(), source.least_exponent);
            (element, Term::new(scale.into(), source.least_scale_exponent()))
        });
        factors.collect::<Vec<_>>()
    };
    let [a, b] = [0, 1].map(|side| factors_of(&plan.sources[side], matrices[side], rows[side]));
    let product = |(a, b): ((Term, Term), (Term, Term))| Product {
        elements: a.0.times(b.0),
        scales: a.1.times(b.1),
    };
    a.into_iter().zip(b).map(product).collect()
}

/// One instruction.
fn execute(arithmetic: &Arithmetic, products: &[Product], c: f32) -> f32 {
    let is_flushed = arithmetic.method == Method::Pairwise && c.abs() < f32::MIN_POSITIVE;
    let c = if is_flushed { 0.0 } else { c };
    products.chunks(arithmetic.products).fold(c, |c, products| step(arithmetic, products, c))
}

fn step(arithmetic: &Arithmetic, products: &[Product], c: f32) -> f32 {
    let terms: Vec<_> = products.iter().map(|each| each.elements.times(each.scales)).collect();
    let c_term = Term::new(c.into(), arithmetic.result.least_exponent);
    let sum = match arithmetic.method {
        Method::Truncated => add_aligned(arithmetic, without_zeros(terms), c_term),
        Method::ThroughF16 => through_f16(arithmetic, &terms, c_term),
        Method::Grouped => add_aligned(arithmetic, group_sums(products), c_term),
        Method::Exact => return exact_sum(terms.iter().map(|term| term.value), c),
        Method::Pairwise => return flush(c + pairwise(&terms)),
        Method::Floored => floored(arithmetic, &terms, c_term),
        Method::FlooredHalves => floored_halves(arithmetic, &terms, c_term),
    };
    sum as f32
}

/// `value` as a multiple of 2^`exponent`, by way of `to_integer`.
fn quantise(value: f64, exponent: i32, to_integer: fn(f64) -> f64) -> f64 {
    to_integer(value * power_of_two(-exponent)) * power_of_two(exponent)
}

fn round(value: f64, precision: Precision) -> f64 {
    let last_bit = Term::new(value, precision.least_exponent).exponent - precision.fraction_bits;
    let to_integer = if precision.toward_zero { f64::trunc } else { f64::round_ties_even };
    let rounded = quantise(value, last_bit, to_integer);
    let overflows = rounded.abs() >= power_of_two(precision.overflow_exponent);
    if overflows { f64::INFINITY.copysign(rounded) } else { rounded }
}

/// Cuts each term toward zero, `kept_bits` below the greatest exponent, and adds them.
fn aligned_sum(arithmetic: &Arithmetic, terms: &[Term]) -> Term {
    let exponents = terms.iter().map(|term| term.exponent);
    let exponent = exponents.fold(arithmetic.zero_exponent, i32::max);
    let cut = |term: &Term| quantise(term.value, exponent - arithmetic.kept_bits, f64::trunc);
    Term { value: terms.iter().map(cut).fold(0.0, |sum, term| sum + term), exponent }
}

fn without_zeros(terms: impl IntoIterator<Item = Term>) -> Vec<Term> {
    terms.into_iter().filter(|term| term.value != 0.0).collect()
}

/// A result of zero is positive.
fn add_aligned(arithmetic: &Arithmetic, mut terms: Vec<Term>, c: Term) -> f64 {
    terms.extend(without_zeros([c]));
    round(aligned_sum(arithmetic, &terms).value, arithmetic.result) + 0.0
}

/// The first step takes the products with k mod 4 < 2, and the second the others.
fn through_f16(arithmetic: &Arithmetic, terms: &[Term], c: Term) -> f64 {
    let dot = [0, 1].into_iter().fold(0.0, |dot, half| {
        let terms = terms.chunks(2).skip(half).step_by(2).flatten().copied();
        let dot = Term::new(dot, arithmetic.result.least_exponent);
        add_aligned(arithmetic, without_zeros(terms), dot)
    });
    // The f64 sum may round, but it has bits enough for the second rounding to be right.
    round(dot + c.value, arithmetic.result.to_nearest())
}

/// The sum of each group that has a product other than zero, even if the products cancel. Its
/// exponent is that of its scales.
fn group_sums(products: &[Product]) -> Vec<Term> {
    let sum_of = |group: &[Product]| {
        let scales = group[0].scales;
        let values = group.iter().map(|product| product.elements.value * scales.value);
        let sum = Term { value: values.clone().sum(), exponent: scales.exponent };
        values.into_iter().any(|value| value != 0.0).then_some(sum)
    };
    products.chunks(GROUP).filter_map(sum_of).collect()
}

/// The rounded sum and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// The exact sum, rounded once to nearest even.
pub(crate) fn exact_sum(products: impl Iterator<Item = f64> + Clone, c: f32) -> f32 {
    let terms = products.chain([c.into()]);
    let rough: f64 = terms.clone().sum();
    if !rough.is_finite() {
        return rough as f32;
    }
    // Shewchuk's expansion: parts that add up to the sum and share no bits, the least first.
    let mut parts: Vec<f64> = Vec::new();
    for mut term in terms {
        for part in &mut parts {
            (term, *part) = two_sum(term, *part);
        }
        parts.push(term);
    }
    let mut sum = 0.0;
    for &part in parts.iter().rev() {
        let lost;
        (sum, lost) = two_sum(sum, part);
        if lost != 0.0 {
            // Rounding to odd keeps the second rounding right.
            let neighbour = if lost > 0.0 { sum.next_up() } else { sum.next_down() };
            return if sum.to_bits() & 1 == 1 { sum as f32 } else { neighbour as f32 };
        }
    }
    sum as f32
}

fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0_f32.copysign(value) } else { value }
}

fn pairwise(terms: &[Term]) -> f32 {
    match terms.split_at(terms.len() / 2) {
        ([], [product]) => flush(product.value as f32),
        (low, high) => flush(pairwise(low) + pairwise(high)),
    }
}

fn floored(arithmetic: &Arithmetic, terms: &[Term], c: Term) -> f64 {
    let limit = power_of_two(Precision::F32.overflow_exponent);
    let overflowed = terms.iter().map(|&term| match term.value.abs() >= limit {
        true => Term { value: term.value * f64::INFINITY, ..term },
        false => term,
    });
    add_floored(arithmetic, aligned_sum(arithmetic, &without_zeros(overflowed)), c)
}

fn floored_halves(arithmetic: &Arithmetic, terms: &[Term], c: Term) -> f64 {
    let [even, odd] = [0, 1].map(|first| {
        aligned_sum(arithmetic, &without_zeros(terms.iter().skip(first).step_by(2).copied()))
    });
    let exponent = even.exponent.max(odd.exponent);
    let floor = |half: Term| quantise(half.value, exponent - arithmetic.kept_bits, f64::floor);
    let is_dropped = c.value.is_finite() && c.exponent < exponent - arithmetic.kept_bits - 1;
    let c = if is_dropped { Term { value: 0.0, ..c } } else { c };
    add_floored(arithmetic, Term { value: floor(even) + floor(odd), exponent }, c)
}

/// The caller rounds the result to nearest even.
fn add_floored(arithmetic: &Arithmetic, dot: Term, c: Term) -> f64 {
    let exponent = dot.exponent.max(c.exponent);
    let total = quantise(dot.value, exponent - FLOORED_TOTAL_BITS - 1, f64::floor)
        + quantise(c.value, exponent - arithmetic.kept_bits, f64::floor);
    let exponent = Term::new(total, arithmetic.result.least_exponent).exponent;
    quantise(total, exponent - FLOORED_TOTAL_BITS, f64::floor)
}
