//! Integer expressions over named symbols, kept in one normal form.
//!
//! An expression is a sum of *terms*. A term is a coefficient times some *atoms*, and an atom is a
//! symbol or an operation that does not distribute, such as a quotient. So `(i + 1) * 4` and
//! `4 + 4 * i` are stored alike, and like terms cancel as they are added.

mod code;
mod emit;
mod simplify;
mod term;

use std::collections::BTreeSet;
use std::ops::{Add, BitXor, Div, Mul, Rem, Sub};
use std::sync::Arc;

pub use self::emit::Language;
pub(crate) use self::simplify::Ranges;
use self::term::{Atom, Operator, Term};
use crate::ExprError;

/// A size, a stride or an index that may depend on symbols, which stand for unsigned integers.
///
/// ```
/// use tensorbits_graph::{Expr, Language};
///
/// let [row, column, width] = Expr::symbols(["row", "column", "N"])?;
/// let offset = &row * width.div_ceil(4) + &column / 4;
/// assert_eq!(offset.evaluate(&[("row", 2), ("column", 9), ("N", 10)])?, 8);
/// assert_eq!(
///     offset.emit(Language::Python, "offset", &["N", "row", "column"])?,
///     "def offset(N, row, column):\n    return row * ((N + 3) >> 2) + (column >> 2)\n",
/// );
/// # Ok::<(), tensorbits_graph::ExprError>(())
/// ```
///
/// The operators are `+`, `-`, `*`, `/`, `%` and `^`. Division rounds down, and a difference is
/// taken not to be negative. No operator panics. An overflow, a division by 0 or a result of more
/// than 65,536 parts gives an *invalid* expression, which spreads as a NaN does and is an error
/// wherever it is used.
///
/// `==` compares normal forms. Equal expressions have equal values, but not always the reverse.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr(Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Constant(i128),
    Sum(Arc<Sum>),
    Invalid(Fault),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Sum {
    /// Sorted by their atoms, which differ. Some term has one, and no coefficient is 0.
    terms: Vec<Term>,
    /// The terms and atoms at every depth, counting a shared one each time. It bounds every walk.
    parts: usize,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Fault {
    Overflow,
    Divisor,
    TooComplex,
}

pub(crate) const MOST_PARTS: usize = 1 << 16;
pub(crate) const MOST_TERMS: usize = 1 << 10;
/// Walks over an expression recurse, so its depth is limited.
pub(crate) const DEEPEST: usize = 64;

impl Expr {
    const ZERO: Self = Self(Form::Constant(0));

    /// The symbol called `name`. Fails unless that is an identifier: ASCII letters, digits and
    /// underscores, with no digit first.
    pub fn symbol(name: &str) -> Result<Self, ExprError> {
        emit::require_identifier(name)?;
        Ok(Atom::Symbol(name.into()).into_expr())
    }

    /// A [`symbol`](Self::symbol) for each name.
    pub fn symbols<const N: usize>(names: [&str; N]) -> Result<[Self; N], ExprError> {
        names.iter().try_for_each(|name| emit::require_identifier(name))?;
        Ok(names.map(|name| Atom::Symbol(name.into()).into_expr()))
    }

    /// A symbol that differs from every user's.
    pub(crate) fn placeholder(number: usize) -> Self {
        Atom::Symbol(format!("#{number}").into()).into_expr()
    }

    /// The value, if no symbol is left and it is not negative.
    #[inline]
    pub fn constant(&self) -> Option<u64> {
        match self.0 {
            Form::Constant(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// This expression, unless it is invalid.
    pub fn checked(self) -> Result<Self, ExprError> {
        match self.0 {
            Form::Invalid(Fault::Overflow) => Err(ExprError::Overflow),
            Form::Invalid(Fault::Divisor) => Err(ExprError::Divisor),
            Form::Invalid(Fault::TooComplex) => Err(ExprError::TooComplex),
            _ => Ok(self),
        }
    }

    /// This expression, unless it is invalid or a negative number, as no size or stride may be.
    pub(crate) fn require_usable(self) -> Result<Self, ExprError> {
        match self.0 {
            Form::Constant(found @ ..0) => Err(ExprError::Negative { found }),
            _ => self.checked(),
        }
    }

    /// The names of the symbols, in alphabetical order.
    pub fn names(&self) -> Vec<&str> {
        let mut names = BTreeSet::new();
        let mut waiting = vec![self];
        while let Some(expr) = waiting.pop() {
            let Form::Sum(sum) = &expr.0 else { continue };
            for atom in sum.terms.iter().flat_map(|term| &term.atoms) {
                match atom {
                    Atom::Symbol(name) => _ = names.insert(&**name),
                    Atom::Binary(_, left, right) => waiting.extend([left, right]),
                }
            }
        }
        names.into_iter().collect()
    }

    /// This expression with numbers or other expressions in place of some symbols, simplified.
    #[must_use]
    pub fn substitute<V: Clone + Into<Self>>(&self, values: &[(&str, V)]) -> Self {
        let replaced = |atom: &Atom| match atom {
            Atom::Symbol(name) => match values.iter().find(|(known, _)| *known == &**name) {
                Some((_, value)) => value.clone().into(),
                None => atom.clone().into_expr(),
            },
            Atom::Binary(operator, left, right) => {
                Ranges::NONE.apply(*operator, &left.substitute(values), &right.substitute(values))
            }
        };
        let Form::Sum(sum) = &self.0 else { return self.clone() };
        sum.terms.iter().fold(Self::ZERO, |total, term| total.plus(&term.map_atoms(replaced)))
    }

    /// The value at these values of the symbols. Fails if one is missing, or the result is invalid
    /// or negative.
    pub fn evaluate<V: Clone + Into<Self>>(&self, values: &[(&str, V)]) -> Result<u64, ExprError> {
        let result = self.substitute(values).require_usable()?;
        result.constant().ok_or_else(|| ExprError::Unbound { name: result.names()[0].into() })
    }

    /// The quotient, rounded up.
    #[must_use]
    pub fn div_ceil(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.constant(), divisor.constant()) {
            (Some(value), Some(divisor @ 1..)) => value.div_ceil(divisor).into(),
            _ => (self + &divisor - 1) / divisor,
        }
    }

    /// 1 where this is less than `other`, and 0 elsewhere.
    #[must_use]
    pub fn less_than(&self, other: impl Into<Self>) -> Self {
        Ranges::NONE.apply(Operator::Less, self, &other.into())
    }

    /// 1 where this equals `other`, and 0 elsewhere.
    #[must_use]
    pub fn equal_to(&self, other: impl Into<Self>) -> Self {
        Ranges::NONE.apply(Operator::Equal, self, &other.into())
    }
}

macro_rules! from_integers {
    ($($integer:ty)*) => {$(
        impl From<$integer> for Expr {
            #[inline]
            fn from(value: $integer) -> Self {
                Self(Form::Constant(value as i128))
            }
        }
    )*};
}

from_integers!(usize u64 u32 i64 i32);

impl From<&Self> for Expr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$left:ident, $right:ident| $result:expr;)*) => {$(
        impl<R: Into<Expr>> $trait<R> for &Expr {
            type Output = Expr;

            fn $method(self, right: R) -> Expr {
                let ($left, $right) = (self, &right.into());
                $result
            }
        }

        impl<R: Into<Expr>> $trait<R> for Expr {
            type Output = Expr;

            fn $method(self, right: R) -> Expr {
                (&self).$method(right)
            }
        }
    )*};
}

operators! {
    Add add |left, right| Ranges::NONE.rejoined(left.plus(right));
    Sub sub |left, right| left.minus(right);
    Mul mul |left, right| left.times(right);
    Div div |left, right| Ranges::NONE.quotient(left, right);
    Rem rem |left, right| Ranges::NONE.remainder(left, right);
    BitXor bitxor |left, right| Ranges::NONE.apply(Operator::Xor, left, right);
}
