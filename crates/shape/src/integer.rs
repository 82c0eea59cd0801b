//! The integer types in which callers may give dims and indexes.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::vec::Vec;

/// A type that dims and indexes may be given in: `usize`, `u64`, `u32`, `i64` or `i32`.
///
/// Rust reads a bare literal as an `i32` here, so one past 2^31 needs a suffix: `1_i64 << 40`.
pub trait Integer: Copy + sealed::Sealed {
    /// This number as shapes store it. One past `i64::MAX` gives `i64::MAX`.
    fn to_i64(self) -> i64;
}

/// Dims or an index: an array, a slice or a `Vec` of any [`Integer`] type, or a reference to one.
///
/// An array of more than 8 numbers must hold `i64`s, or be passed as a slice.
pub trait Integers {
    /// The type of each number.
    type Item: Integer;

    /// The numbers.
    fn integers(&self) -> &[Self::Item];
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl sealed::Sealed for $integer {}

        impl Integer for $integer {
            #[inline(always)]
            fn to_i64(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }
    )*};
}

integers!(usize u64 u32 i64 i32);

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty: $item:ty;)*) => {$(
        impl<$($generics)*> Integers for $list {
            type Item = $item;

            #[inline(always)]
            fn integers(&self) -> &[$item] {
                self
            }
        }
    )*};
}

lists! {
    [I: Integer] [I]: I;
    [I: Integer] Vec<I>: I;
    [I: Integer] Box<[I]>: I;
    [I: Integer] Cow<'_, [I]>: I;
    [I: Integer] &mut [I]: I;
    [const N: usize] [i64; N]: i64;
}

/// The other types' arrays are listed by length, so that `[]` has only one possible type.
macro_rules! arrays {
    ($($length:literal)*) => {$(
        lists! {
            [] [usize; $length]: usize;
            [] [u64; $length]: u64;
            [] [u32; $length]: u32;
            [] [i32; $length]: i32;
        }
    )*};
}

arrays!(1 2 3 4 5 6 7 8);

impl<T: Integers + ?Sized> Integers for &T {
    type Item = T::Item;

    #[inline(always)]
    fn integers(&self) -> &[T::Item] {
        T::integers(self)
    }
}
