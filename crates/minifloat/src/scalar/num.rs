//! num-traits. `Zero`, and so `Num`, does not compile for E8M0, which has no zero.

use num_traits::{AsPrimitive, Bounded, FromPrimitive, Num, NumCast, One, ToPrimitive, Zero};

use super::{Minifloat, StaticFormat};
use crate::MinifloatError;

impl<F: StaticFormat> Zero for Minifloat<F> {
    fn zero() -> Self {
        Self::ZERO
    }

    fn is_zero(&self) -> bool {
        Minifloat::to_f32(*self) == 0.0
    }
}

impl<F: StaticFormat> One for Minifloat<F> {
    fn one() -> Self {
        Self::ONE
    }
}

impl<F: StaticFormat> Bounded for Minifloat<F> {
    fn min_value() -> Self {
        Self::MIN
    }

    fn max_value() -> Self {
        Self::MAX
    }
}

impl<F: StaticFormat> Num for Minifloat<F> {
    type FromStrRadixErr = MinifloatError;

    fn from_str_radix(text: &str, radix: u32) -> Result<Self, MinifloatError> {
        let value = <f64 as Num>::from_str_radix(text, radix);
        Self::try_from_f64(value.map_err(|_| MinifloatError::unknown_name("a number", text))?)
    }
}

impl<F: StaticFormat> ToPrimitive for Minifloat<F> {
    fn to_i64(&self) -> Option<i64> {
        Minifloat::to_f64(*self).to_i64()
    }

    fn to_u64(&self) -> Option<u64> {
        Minifloat::to_f64(*self).to_u64()
    }

    fn to_f64(&self) -> Option<f64> {
        Some(Minifloat::to_f64(*self))
    }
}

/// Gives `None` where [`Minifloat::try_from_f64`] fails.
impl<F: StaticFormat> FromPrimitive for Minifloat<F> {
    fn from_i64(value: i64) -> Option<Self> {
        NumCast::from(value)
    }

    fn from_u64(value: u64) -> Option<Self> {
        NumCast::from(value)
    }

    fn from_f64(value: f64) -> Option<Self> {
        NumCast::from(value)
    }
}

impl<F: StaticFormat> NumCast for Minifloat<F> {
    fn from<T: ToPrimitive>(value: T) -> Option<Self> {
        Self::try_from_f64(value.to_f64()?).ok()
    }
}

macro_rules! as_primitive {
    ($($primitive:ty),*) => {$(
        impl<F: StaticFormat> AsPrimitive<$primitive> for Minifloat<F> {
            fn as_(self) -> $primitive {
                self.to_f64() as $primitive
            }
        }

        impl<F: StaticFormat> AsPrimitive<Minifloat<F>> for $primitive {
            fn as_(self) -> Minifloat<F> {
                Minifloat::from_f64(self as f64)
            }
        }
    )*};
}

as_primitive!(f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
