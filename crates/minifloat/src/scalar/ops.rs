//! Operators and standard conversions.
//!
//! Arithmetic runs in f64. Its 53 bits are more than twice ours plus two, so rounding the f64
//! result gives what rounding the exact one would.

use core::borrow::Borrow;
use core::cmp::Ordering;
use core::iter::{Product, Sum};
use core::ops::{
    Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign,
};

use half::bf16;

use super::{Minifloat, StaticFormat};

impl<F: StaticFormat> Minifloat<F> {
    /// Processors differ in the sign of the NaNs that they make.
    #[inline]
    fn from_result(result: f64) -> Self {
        Self::from_f64(if result.is_nan() { f64::NAN } else { result })
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $assign:ident $assign_method:ident,)*) => {$(
        impl<F: StaticFormat> $operator for Minifloat<F> {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self::from_result(self.to_f64().$method(other.to_f64()))
            }
        }

        impl<F: StaticFormat> $operator<&Self> for Minifloat<F> {
            type Output = Self;

            #[inline]
            fn $method(self, other: &Self) -> Self {
                self.$method(*other)
            }
        }

        impl<F: StaticFormat, T> $operator<T> for &Minifloat<F>
        where
            T: Borrow<Minifloat<F>>,
        {
            type Output = Minifloat<F>;

            #[inline]
            fn $method(self, other: T) -> Minifloat<F> {
                (*self).$method(*other.borrow())
            }
        }

        impl<F: StaticFormat, T: Borrow<Self>> $assign<T> for Minifloat<F> {
            #[inline]
            fn $assign_method(&mut self, other: T) {
                *self = (*self).$method(*other.borrow());
            }
        }
    )*};
}

operators! {
    Add add AddAssign add_assign,
    Sub sub SubAssign sub_assign,
    Mul mul MulAssign mul_assign,
    Div div DivAssign div_assign,
    Rem rem RemAssign rem_assign,
}

impl<F: StaticFormat> Neg for Minifloat<F> {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self::exactly(-self.to_f64())
    }
}

/// Accumulates in f64 and rounds at the end.
impl<F: StaticFormat, T: Borrow<Self>> Sum<T> for Minifloat<F> {
    fn sum<I: Iterator<Item = T>>(values: I) -> Self {
        Self::from_result(values.map(|value| value.borrow().to_f64()).sum())
    }
}

/// Accumulates in f64 and rounds at the end.
impl<F: StaticFormat, T: Borrow<Self>> Product<T> for Minifloat<F> {
    fn product<I: Iterator<Item = T>>(values: I) -> Self {
        Self::from_result(values.map(|value| value.borrow().to_f64()).product())
    }
}

impl<F: StaticFormat> PartialEq for Minifloat<F> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.to_f32() == other.to_f32()
    }
}

impl<F: StaticFormat> PartialOrd for Minifloat<F> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.to_f32().partial_cmp(&other.to_f32())
    }
}

/// Code 0: zero, or the least value of E8M0.
impl<F: StaticFormat> Default for Minifloat<F> {
    fn default() -> Self {
        Self::from_bits(0)
    }
}

macro_rules! widenings {
    ($($wide:ty: $method:ident),*) => {$(
        impl<F: StaticFormat> From<Minifloat<F>> for $wide {
            #[inline]
            fn from(value: Minifloat<F>) -> Self {
                value.$method()
            }
        }
    )*};
}

widenings!(f64: to_f64, f32: to_f32, bf16: to_bf16);
