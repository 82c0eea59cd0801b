//! Slices of f64, f32, f16 or bf16 whose type is known at run time and whose bytes need no
//! alignment, as they come from a file or from Python.

use core::fmt;
use core::ops::Range;
use core::str::FromStr;

use half::{bf16, f16};
use tensorbits_simd::with_ieee_floats;

use crate::error::require_length;
use crate::{MinifloatError, kernel, same_name};

/// The wide types that minifloats convert from and to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatType {
    /// IEEE binary64.
    F64,
    /// IEEE binary32.
    F32,
    /// IEEE binary16.
    F16,
    /// bfloat16.
    Bf16,
}

impl FloatType {
    /// Every type.
    pub const ALL: [Self; 4] = [Self::F64, Self::F32, Self::F16, Self::Bf16];

    /// The bytes that one value takes.
    #[inline]
    pub const fn size(self) -> usize {
        1 << self.size_log2()
    }

    #[inline]
    const fn size_log2(self) -> u32 {
        match self {
            Self::F64 => 3,
            Self::F32 => 2,
            Self::F16 | Self::Bf16 => 1,
        }
    }

    /// NumPy's name, such as `float32`.
    pub const fn name(self) -> &'static str {
        ["float64", "float32", "float16", "bfloat16"][self as usize]
    }

    #[inline]
    fn byte_range(self, range: Range<usize>) -> Range<usize> {
        range.start.saturating_mul(self.size())..range.end.saturating_mul(self.size())
    }

    fn require_whole(self, bytes: usize) -> Result<(), MinifloatError> {
        match bytes % self.size() {
            0 => Ok(()),
            _ => Err(MinifloatError::PartialValue { float_type: self, bytes }),
        }
    }
}

impl fmt::Display for FloatType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for FloatType {
    type Err = MinifloatError;

    /// Takes NumPy's name or Rust's, in any letter case.
    fn from_str(text: &str) -> Result<Self, MinifloatError> {
        let mut names = Self::ALL.into_iter().zip(["f64", "f32", "f16", "bf16"]);
        let found = names.find(|(of, short)| same_name(text, of.name()) || same_name(text, short));
        let expected = "float64, float32, float16 or bfloat16";
        found.map(|(of, _)| of).ok_or_else(|| MinifloatError::unknown_name(expected, text))
    }
}

mod sealed {
    pub trait Sealed {}
}

/// `f64`, `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Float: bytemuck::Pod + Into<f64> + sealed::Sealed {
    /// This type at run time.
    const TYPE: FloatType;
}

macro_rules! floats {
    ($($rust:ty => $float_type:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Float for $rust {
            const TYPE: FloatType = FloatType::$float_type;
        }
    )*};
}

floats!(f64 => F64, f32 => F32, f16 => F16, bf16 => Bf16);

/// Wide values to read. Slices, arrays and vectors of any [`Float`] convert into it.
#[derive(Clone, Copy, Debug)]
pub struct Floats<'a> {
    float_type: FloatType,
    bytes: &'a [u8],
}

/// Wide values to write. Slices, arrays and vectors of any [`Float`] convert into it.
#[derive(Debug)]
pub struct FloatsMut<'a> {
    float_type: FloatType,
    bytes: &'a mut [u8],
    streamed: bool,
}

/// Most caches hold less.
const STREAM_FROM: usize = 32 << 20;

macro_rules! view {
    ($view:ident, $cast:ident $(, $mutable:tt)?) => {
        impl<'a> $view<'a> {
            /// Views little-endian `bytes` at any alignment. Fails if they end inside a value.
            #[inline]
            pub fn from_bytes(
                float_type: FloatType,
                bytes: &'a $($mutable)? [u8],
            ) -> Result<Self, MinifloatError> {
                float_type.require_whole(bytes.len())?;
                Ok(Self::new(float_type, bytes))
            }

            /// The type of the values.
            #[inline]
            pub fn float_type(&self) -> FloatType {
                self.float_type
            }

            /// The number of values.
            #[inline]
            pub fn len(&self) -> usize {
                self.bytes.len() >> self.float_type.size_log2()
            }

            /// Whether there are no values.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.bytes.is_empty()
            }
        }

        impl<'a, T: Float> From<&'a $($mutable)? [T]> for $view<'a> {
            #[inline]
            fn from(values: &'a $($mutable)? [T]) -> Self {
                Self::new(T::TYPE, bytemuck::$cast(values))
            }
        }

        impl<'a, T: Float, const N: usize> From<&'a $($mutable)? [T; N]> for $view<'a> {
            #[inline]
            fn from(values: &'a $($mutable)? [T; N]) -> Self {
                Self::from(&$($mutable)? values[..])
            }
        }

        #[cfg(feature = "std")]
        impl<'a, T: Float> From<&'a $($mutable)? Vec<T>> for $view<'a> {
            #[inline]
            fn from(values: &'a $($mutable)? Vec<T>) -> Self {
                Self::from(&$($mutable)? values[..])
            }
        }
    };
}

view!(Floats, cast_slice);
view!(FloatsMut, cast_slice_mut, mut);

impl<'a> Floats<'a> {
    #[inline]
    fn new(float_type: FloatType, bytes: &'a [u8]) -> Self {
        Self { float_type, bytes }
    }

    /// The values' bytes.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The values in `range`. Panics if that is out of bounds.
    #[inline]
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { bytes: &self.bytes[self.float_type.byte_range(range)], ..*self }
    }

    /// The value at `index`, exactly. Panics if that is out of bounds.
    pub fn value(&self, index: usize) -> f64 {
        let bytes = self.slice(index..index.saturating_add(1)).bytes;
        match self.float_type {
            FloatType::F64 => bytemuck::pod_read_unaligned(bytes),
            FloatType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            FloatType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
            FloatType::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
        }
    }
}

impl<'a> FloatsMut<'a> {
    #[inline]
    fn new(float_type: FloatType, bytes: &'a mut [u8]) -> Self {
        Self { float_type, streamed: bytes.len() >= STREAM_FROM, bytes }
    }

    /// Says whether decoding may write past the cache, which changes only the speed. By default it
    /// may from 32 MiB on. Memory that was never written is faster without, since the system
    /// clears each new page in the cache.
    #[inline]
    #[must_use]
    pub fn streamed(self, streamed: bool) -> Self {
        Self { streamed, ..self }
    }

    /// Whether the values are [`streamed`](Self::streamed). Their parts inherit that.
    #[inline]
    pub fn is_streamed(&self) -> bool {
        self.streamed
    }

    /// The values' bytes.
    #[inline]
    pub fn into_bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    /// The values in `range`. Panics if that is out of bounds.
    #[inline]
    pub fn slice(&mut self, range: Range<usize>) -> FloatsMut<'_> {
        FloatsMut { bytes: &mut self.bytes[self.float_type.byte_range(range)], ..*self }
    }

    /// The first `count` values and the rest. Panics if there are fewer.
    #[inline]
    pub fn split_at(self, count: usize) -> (Self, Self) {
        let (head, tail) = self.bytes.split_at_mut(self.float_type.byte_range(0..count).end);
        (Self { bytes: head, ..self }, Self { bytes: tail, ..self })
    }

    /// The same values, to read.
    #[inline]
    pub fn as_floats(&self) -> Floats<'_> {
        Floats { float_type: self.float_type, bytes: self.bytes }
    }
}

/// Converts between wide types with a single rounding to nearest, ties to even. Overflow gives
/// infinity. Fails if the lengths differ.
pub fn convert<'a, 'b>(
    values: impl Into<Floats<'a>>,
    out: impl Into<FloatsMut<'b>>,
) -> Result<(), MinifloatError> {
    let (values, out) = (values.into(), out.into());
    require_length("output values", values.len(), out.len())?;
    with_ieee_floats(|| kernel::convert(values, out));
    Ok(())
}

/// The largest absolute value: 0 if there is none, and NaN if any is NaN.
pub fn largest_magnitude<'a>(values: impl Into<Floats<'a>>) -> f64 {
    let values = values.into();
    let bytes = kernel::largest_magnitude_bits(values).to_le_bytes();
    with_ieee_floats(|| Floats { bytes: &bytes, ..values }.value(0))
}

/// The index of the first NaN or infinity.
pub fn first_non_finite<'a>(values: impl Into<Floats<'a>>) -> Option<usize> {
    let values = values.into();
    let mut tiles = kernel::tiles(values.len());
    let mut tile = tiles.find(|tile| !largest_magnitude(values.slice(tile.clone())).is_finite())?;
    tile.find(|&index| !values.value(index).is_finite())
}
