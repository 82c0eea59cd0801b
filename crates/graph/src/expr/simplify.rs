//! Quotients, remainders, XOR and comparisons, simplified by what is known of each index's range.
//!
//! Everything rests on one test. To show that `a < b`, put the highest value of each index into
//! `a`, and see whether `b - 1 - a` has no negative coefficient. With `j < N`, that turns
//! `(i * N + j) / N` into `i`, whatever `N` is.

use std::collections::BTreeMap;

use super::term::Operator::{self, Equal, Less, Quotient, Remainder, Xor};
use super::{Atom, Expr, Fault, Form, Term};

/// The highest value of some indexes.
#[derive(Clone, Default)]
pub(crate) struct Ranges(BTreeMap<Atom, Expr>);

impl Ranges {
    pub(crate) const NONE: &Self = &Self(BTreeMap::new());

    /// Records that `index` is below `size`, if it is a bare symbol whose range is not yet known.
    pub(crate) fn limit(&mut self, index: &Expr, size: &Expr) {
        if let Some(atom @ Atom::Symbol(_)) = index.atom() {
            self.0.entry(atom.clone()).or_insert_with(|| size - 1);
        }
    }

    /// Whether `left < right` is certain.
    pub(crate) fn is_below(&self, left: &Expr, right: &Expr) -> bool {
        let has_room = |left: &Expr, right: &Expr| {
            let room = right.minus(left).minus(&1.into());
            room.checked().is_ok_and(|room| room.terms().iter().all(|term| term.coefficient > 0))
        };
        has_room(left, right) || {
            let highest = self.highest(left);
            has_room(&highest, right) || has_room(&highest, &unrounded(right))
        }
    }

    /// An expression that `expr` never exceeds.
    pub(crate) fn highest(&self, expr: &Expr) -> Expr {
        let Form::Sum(sum) = &expr.0 else { return expr.clone() };
        sum.terms.iter().fold(Expr::ZERO, |total, term| match term.coefficient > 0 {
            true => total.plus(&term.map_atoms(|atom| self.highest_of_atom(atom))),
            false => total.plus(&term.to_expr()),
        })
    }

    fn highest_of_atom(&self, atom: &Atom) -> Expr {
        let itself = || atom.clone().into_expr();
        match atom {
            Atom::Symbol(_) => self.0.get(atom).cloned().unwrap_or_else(itself),
            Atom::Binary(Quotient, value, divisor) => plain_quotient(&self.highest(value), divisor),
            Atom::Binary(Remainder, _, divisor) => divisor - 1,
            Atom::Binary(Less | Equal, ..) => 1.into(),
            Atom::Binary(Xor, left, right) => {
                // The smaller operand changes only the bits that it has.
                let mut both = [left, right].map(|operand| self.highest(operand));
                both.sort_by_key(|highest| highest.constant().unwrap_or(u64::MAX));
                let [smaller, larger] = both;
                let block =
                    smaller.constant().and_then(|n| n.checked_add(1)?.checked_next_power_of_two());
                block.map_or_else(itself, |block| {
                    plain_quotient(&larger, &block.into())
                        .times(&block.into())
                        .plus(&(block - 1).into())
                })
            }
        }
    }

    pub(super) fn apply(&self, operator: Operator, left: &Expr, right: &Expr) -> Expr {
        if let Some(invalid) = left.either_invalid(right) {
            return invalid;
        }
        let opaque = |left: &Expr, right: &Expr| {
            Atom::Binary(operator, left.clone(), right.clone()).into_expr()
        };
        match operator {
            Quotient => self.quotient(left, right),
            Remainder => self.remainder(left, right),
            Less if self.is_below(left, right) => 1.into(),
            Less if self.is_below(right, &left.plus(&1.into())) => Expr::ZERO,
            Equal if left == right => 1.into(),
            Equal if self.is_below(left, right) || self.is_below(right, left) => Expr::ZERO,
            Less | Equal => opaque(left, right),
            Xor => plain_xor(left, right)
                .or_else(|| plain_xor(right, left))
                .unwrap_or_else(|| opaque(left, right)),
        }
    }

    pub(crate) fn less(&self, left: &Expr, right: &Expr) -> Expr {
        self.apply(Less, left, right)
    }

    pub(crate) fn equal(&self, left: &Expr, right: &Expr) -> Expr {
        self.apply(Equal, left, right)
    }

    pub(crate) fn quotient(&self, value: &Expr, divisor: &Expr) -> Expr {
        let (whole, rest) = split(value, divisor);
        let opaque = || Atom::Binary(Quotient, rest.clone(), divisor.clone()).into_expr();
        whole.plus(&if self.is_below(&rest, divisor) {
            Expr::ZERO
        } else if let Some(digits) = self.digits(&rest, divisor) {
            self.quotient(&digits.high, &digits.divisor)
        } else if let Some((inner, first)) = rest.atom().and_then(|atom| atom.operands(Quotient)) {
            // (x / a) / b = x / (a * b), unless that product overflows.
            let both = first.times(divisor).checked();
            both.map_or_else(
                |_| opaque(),
                |both| Atom::Binary(Quotient, inner.clone(), both).into_expr(),
            )
        } else if let Some((inner, count)) = wrapped_at_multiple(&rest, divisor) {
            // (x % (a * b)) / a = (x / a) % b
            self.remainder(&self.quotient(inner, divisor), &count)
        } else {
            opaque()
        })
    }

    pub(crate) fn remainder(&self, value: &Expr, divisor: &Expr) -> Expr {
        let (_, rest) = split(value, divisor);
        if self.is_below(&rest, divisor) {
            rest
        } else if let Some(digits) = self.digits(&rest, divisor) {
            self.remainder(&digits.high, &digits.divisor).times(&digits.base).plus(&digits.low)
        } else if let Some((inner, _)) = wrapped_at_multiple(&rest, divisor) {
            // (x % (a * b)) % a = x % a
            self.remainder(inner, divisor)
        } else {
            Atom::Binary(Remainder, rest, divisor.clone()).into_expr()
        }
    }

    /// Finds a factor of `divisor` that separates the terms of `value` into a high and a low digit.
    fn digits(&self, value: &Expr, divisor: &Expr) -> Option<Digits> {
        let [divisor] = &divisor.terms()[..] else { return None };
        let terms = value.terms();
        let mut bases: Vec<_> = terms.iter().map(|term| term.common_factor(divisor)).collect();
        bases.sort_unstable();
        bases.dedup();
        bases.retain(|base| *base != Term::number(1));
        bases.iter().rev().find_map(|factor| {
            let base = factor.to_expr();
            let (high, low) = split(value, &base);
            let divisor = divisor.divided_by(factor)?.to_expr();
            self.is_below(&low, &base).then_some(Digits { high, low, base, divisor })
        })
    }

    /// `sum` with the neighbouring digits of one number put together again, as when a Flatten
    /// undoes a Tile: `(x / 4) * 4 + x % 4` is `x`.
    pub(crate) fn rejoined(&self, mut sum: Expr) -> Expr {
        loop {
            let terms = sum.terms();
            let mut pairs =
                terms.iter().flat_map(|term| term.atoms.iter().map(move |atom| (term, atom)));
            match pairs.find_map(|(term, atom)| self.with_next_digit(&sum, term, atom)) {
                Some(shorter) => sum = shorter,
                None => return sum,
            }
        }
    }

    /// A shorter form of `sum`, if `low` is a remainder in `term` and another term is the next digit.
    fn with_next_digit(&self, sum: &Expr, term: &Term, low: &Atom) -> Option<Expr> {
        let (value, base) = low.operands(Remainder)?;
        let weight = term.divided_by(&Term { atoms: vec![low.clone()], coefficient: 1 })?.to_expr();
        let above = self.quotient(value, base);
        let terms = sum.terms();
        let replace = |digit: &Expr, both: &Expr| {
            let old = digit.times(base).times(&weight).plus(&term.to_expr()).checked().ok()?;
            old.terms().iter().all(|term| terms.contains(term)).then_some(())?;
            let new = sum.minus(&old).plus(&both.times(&weight)).checked().ok()?;
            (new.parts() < sum.parts()).then_some(new)
        };
        replace(&above, value).or_else(|| {
            terms.iter().flat_map(|term| &term.atoms).find_map(|atom| {
                let (_, count) = atom.operands(Remainder).filter(|(inner, _)| **inner == above)?;
                replace(&atom.clone().into_expr(), &self.remainder(value, &base.times(count)))
            })
        })
    }
}

/// A value as `high * base + low` with `low < base`, and what is left of its divisor over `base`.
struct Digits {
    high: Expr,
    low: Expr,
    base: Expr,
    divisor: Expr,
}

impl Expr {
    fn parts(&self) -> usize {
        if let Form::Sum(sum) = &self.0 { sum.parts } else { 0 }
    }
}

/// `whole` and `rest` such that `value = whole * divisor + rest`. The multiples of the divisor go to
/// `whole`, unless that could leave `rest` negative.
fn split(value: &Expr, divisor: &Expr) -> (Expr, Expr) {
    let invalid = match divisor.0 {
        Form::Constant(..=0) => Some(Expr(Form::Invalid(Fault::Divisor))),
        _ => value.either_invalid(divisor),
    };
    if let Some(invalid) = invalid {
        return (invalid.clone(), invalid);
    }
    let unsplit =
        || if value == divisor { (1.into(), Expr::ZERO) } else { (Expr::ZERO, value.clone()) };
    let [divisor] = &divisor.terms()[..] else { return unsplit() };
    let (mut whole, mut rest) = (Vec::new(), Vec::new());
    for term in value.terms().iter() {
        if let Some(multiple) = term.divided_by(divisor) {
            whole.push(multiple);
        } else if term.atoms.is_empty() && divisor.atoms.is_empty() {
            whole.push(Term::number(term.coefficient.div_euclid(divisor.coefficient)));
            rest.push(Term::number(term.coefficient.rem_euclid(divisor.coefficient)));
        } else if term.coefficient > 0 {
            rest.push(term.clone());
        } else {
            return unsplit();
        }
    }
    (Expr::from_terms(whole), Expr::from_terms(rest))
}

/// A quotient that consults no ranges, so that bounding an expression takes one walk over it.
fn plain_quotient(value: &Expr, divisor: &Expr) -> Expr {
    match split(value, divisor) {
        (whole, rest)
            if rest == Expr::ZERO || rest.constant().and(divisor.constant()).is_some() =>
        {
            whole
        }
        (whole, rest) => whole.plus(&Atom::Binary(Quotient, rest, divisor.clone()).into_expr()),
    }
}

/// `left ^ right`, where that needs no XOR at run time.
fn plain_xor(left: &Expr, right: &Expr) -> Option<Expr> {
    match (&left.0, &right.0, left.atom().and_then(|atom| atom.operands(Xor))) {
        (Form::Constant(left), Form::Constant(right), _) => Some(Expr::number(Some(left ^ right))),
        (_, Form::Constant(0), _) => Some(left.clone()),
        (.., Some((kept, undone))) | (.., Some((undone, kept))) if undone == right => {
            Some(kept.clone())
        }
        _ => (left == right).then_some(Expr::ZERO),
    }
}

/// `x` and `count`, if `value` is `x % (count * divisor)`.
fn wrapped_at_multiple<'a>(value: &'a Expr, divisor: &Expr) -> Option<(&'a Expr, Expr)> {
    let (inner, modulus) = value.atom()?.operands(Remainder)?;
    let (count, rest) = split(modulus, divisor);
    (rest == Expr::ZERO).then_some((inner, count))
}

/// An expression that `size` is never below: `(x / 16) * 16` is at least `x - 15`.
fn unrounded(size: &Expr) -> Expr {
    let lowest = |term: &Term| {
        let [atom] = &term.atoms[..] else { return None };
        let (value, divisor) = atom.operands(Quotient)?;
        let times = term.divided_by(&Term {
            atoms: term.atoms.clone(),
            coefficient: divisor.constant()?.into(),
        })?;
        (times.coefficient > 0)
            .then(|| value.minus(divisor).plus(&1.into()).times(&times.to_expr()))
    };
    let Form::Sum(sum) = &size.0 else { return size.clone() };
    let terms = sum.terms.iter().map(|term| lowest(term).unwrap_or_else(|| term.to_expr()));
    terms.fold(Expr::ZERO, |total, term| total.plus(&term))
}
