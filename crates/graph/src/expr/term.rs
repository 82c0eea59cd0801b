//! Terms and atoms, and the sums and products that keep them in normal form.

use std::borrow::Cow;
use std::sync::Arc;

use super::{DEEPEST, Expr, Fault, Form, MOST_PARTS, MOST_TERMS, Sum};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    /// Sorted. A power repeats its atom.
    pub(super) atoms: Vec<Atom>,
    pub(super) coefficient: i128,
}

/// A factor that is never negative.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Atom {
    Symbol(Arc<str>),
    Binary(Operator, Expr, Expr),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Operator {
    Quotient,
    Remainder,
    Xor,
    Less,
    Equal,
}

impl Atom {
    pub(super) fn into_expr(self) -> Expr {
        Expr::from_terms(vec![Term { atoms: vec![self], coefficient: 1 }])
    }

    /// The operands, if this is an operation with `operator`.
    pub(super) fn operands(&self, operator: Operator) -> Option<(&Expr, &Expr)> {
        match self {
            Self::Binary(found, left, right) if *found == operator => Some((left, right)),
            _ => None,
        }
    }
}

impl Term {
    pub(super) fn number(coefficient: i128) -> Self {
        Self { atoms: Vec::new(), coefficient }
    }

    pub(super) fn to_expr(&self) -> Expr {
        Expr::from_terms(vec![self.clone()])
    }

    /// The coefficient times what `map` makes of each atom.
    pub(super) fn map_atoms(&self, map: impl Fn(&Atom) -> Expr) -> Expr {
        let start = Expr::number(Some(self.coefficient));
        self.atoms.iter().fold(start, |product, atom| product.times(&map(atom)))
    }

    /// This term over `divisor`, if that leaves no remainder.
    pub(super) fn divided_by(&self, divisor: &Self) -> Option<Self> {
        (self.coefficient.checked_rem(divisor.coefficient)? == 0).then_some(())?;
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.binary_search(atom).ok()?);
        }
        Some(Self { atoms, coefficient: self.coefficient / divisor.coefficient })
    }

    /// The greatest term that divides both.
    pub(super) fn common_factor(&self, other: &Self) -> Self {
        let (mut larger, mut smaller) = (self.coefficient.abs(), other.coefficient.abs());
        while smaller != 0 {
            (larger, smaller) = (smaller, larger % smaller);
        }
        let mut unmatched = other.atoms.clone();
        let mut atoms = self.atoms.clone();
        atoms.retain(|atom| unmatched.binary_search(atom).map(|at| unmatched.remove(at)).is_ok());
        Self { atoms, coefficient: larger }
    }
}

impl Expr {
    /// The constant, which is invalid if it is missing or its magnitude does not fit in a `u64`.
    pub(super) fn number(value: Option<i128>) -> Self {
        let value = value.filter(|value| value.unsigned_abs() <= u64::MAX.into());
        Self(value.map_or(Form::Invalid(Fault::Overflow), Form::Constant))
    }

    /// The sum of terms in any order.
    pub(super) fn from_terms(mut terms: Vec<Term>) -> Self {
        terms.sort_unstable();
        terms.dedup_by(|later, first| {
            let is_alike = later.atoms == first.atoms;
            if is_alike {
                first.coefficient = first.coefficient.saturating_add(later.coefficient);
            }
            is_alike
        });
        terms.retain(|term| term.coefficient != 0);
        if terms.iter().all(|term| term.atoms.is_empty()) {
            return Self::number(Some(terms.first().map_or(0, |term| term.coefficient)));
        }
        if terms.iter().any(|term| term.coefficient.unsigned_abs() > u64::MAX.into()) {
            return Self(Form::Invalid(Fault::Overflow));
        }
        let mut parts = terms.len();
        let mut depth = 1;
        for atom in terms.iter().flat_map(|term| &term.atoms) {
            parts += 1;
            let Atom::Binary(_, left, right) = atom else { continue };
            for operand in [left, right] {
                match &operand.0 {
                    Form::Constant(_) => {}
                    Form::Invalid(_) => return operand.clone(),
                    Form::Sum(sum) => {
                        parts += sum.parts;
                        depth = depth.max(sum.depth + 1);
                    }
                }
            }
        }
        if terms.len() > MOST_TERMS || parts > MOST_PARTS || depth > DEEPEST {
            return Self(Form::Invalid(Fault::TooComplex));
        }
        Self(Form::Sum(Arc::new(Sum { terms, parts, depth })))
    }

    /// The terms. An invalid expression has none, like 0.
    pub(super) fn terms(&self) -> Cow<'_, [Term]> {
        match &self.0 {
            Form::Sum(sum) => Cow::Borrowed(&sum.terms),
            Form::Constant(0) | Form::Invalid(_) => Cow::Borrowed(&[]),
            &Form::Constant(value) => Cow::Owned(vec![Term::number(value)]),
        }
    }

    /// The atom, if that is the whole expression.
    pub(super) fn atom(&self) -> Option<&Atom> {
        let Form::Sum(sum) = &self.0 else { return None };
        match &sum.terms[..] {
            [Term { atoms, coefficient: 1 }] if atoms.len() == 1 => Some(&atoms[0]),
            _ => None,
        }
    }

    /// Whichever of the two is invalid.
    pub(super) fn either_invalid(&self, other: &Self) -> Option<Self> {
        [self, other].into_iter().find(|expr| matches!(expr.0, Form::Invalid(_))).cloned()
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        if let (Form::Constant(left), Form::Constant(right)) = (&self.0, &other.0) {
            return Self::number(Some(left + right));
        }
        let sum = || Self::from_terms([self.terms(), other.terms()].concat());
        self.either_invalid(other).unwrap_or_else(sum)
    }

    pub(super) fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&Self::from(-1)))
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        if let (&Form::Constant(left), &Form::Constant(right)) = (&self.0, &other.0) {
            return Self::number(left.checked_mul(right));
        }
        if let Some(invalid) = self.either_invalid(other) {
            return invalid;
        }
        let (left, right) = (self.terms(), other.terms());
        if left.len() * right.len() > 4 * MOST_TERMS {
            return Self(Form::Invalid(Fault::TooComplex));
        }
        let product = |left: &Term, right: &Term| {
            let mut atoms = [&left.atoms[..], &right.atoms].concat();
            atoms.sort_unstable();
            Term { atoms, coefficient: left.coefficient.saturating_mul(right.coefficient) }
        };
        let products = left.iter().flat_map(|left| right.iter().map(|right| product(left, right)));
        let products: Vec<_> = products.collect();
        // Saturated coefficients must not get the chance to cancel.
        match products.iter().any(|term| term.coefficient.unsigned_abs() > u64::MAX.into()) {
            true => Self(Form::Invalid(Fault::Overflow)),
            false => Self::from_terms(products),
        }
    }
}
