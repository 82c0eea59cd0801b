//! The parts of a quantised tensor, for whatever is kept about each: bytes, sizes, names or offsets.

use std::convert::Infallible;
use std::fmt;

macro_rules! parts {
    ($($(#[$doc:meta])* $field:ident: $variant:ident = $name:literal;)*) => {
        /// Names a field of [`Parts`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Part {
            /// The packed elements.
            Codes,
            /// The blocks' scales.
            Scales,
            $($(#[$doc])* $variant,)*
            /// The scale above the blocks'.
            TensorScale,
        }

        impl Part {
            /// What messages call it.
            pub fn name(self) -> &'static str {
                &self.bytes_name()["bytes of ".len()..]
            }

            pub(crate) const fn bytes_name(self) -> &'static str {
                match self {
                    Self::Codes => "bytes of elements",
                    Self::Scales => "bytes of scales",
                    $(Self::$variant => concat!("bytes of ", $name),)*
                    Self::TensorScale => "bytes of tensor scale",
                }
            }
        }

        /// A `T` for each buffer of a quantised tensor, and an `S` for its tensor scale. A part
        /// that the scheme lacks is `None`.
        ///
        /// ```
        /// use tensorbits_quant::{Parts, Scheme};
        ///
        /// let sizes = Scheme::INT4.with_zero_points()?.part_bytes(&[2, 256], None)?;
        /// assert_eq!(sizes, Parts { zero_points: Some(4), ..Parts::new(256, 16) });
        /// let names = sizes.map(|part, _| format!("w.{part}"));
        /// assert_eq!(names.scales, "w.scales");
        /// # Ok::<(), tensorbits_quant::QuantError>(())
        /// ```
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Parts<T, S = T> {
            /// The packed elements.
            pub codes: T,
            /// The blocks' scales.
            pub scales: T,
            $($(#[$doc])* pub $field: Option<T>,)*
            /// The scale above the blocks'.
            pub tensor_scale: Option<S>,
        }

        impl<T, S> Parts<T, S> {
            /// The two parts that every scheme has.
            pub const fn new(codes: T, scales: T) -> Self {
                Self { codes, scales, $($field: None,)* tensor_scale: None }
            }

            /// References to the parts.
            #[inline]
            pub fn as_ref(&self) -> Parts<&T, &S> {
                let Self { codes, scales, $($field,)* tensor_scale } = self;
                Parts { codes, scales, $($field: $field.as_ref(),)* tensor_scale: tensor_scale.as_ref() }
            }

            /// Mutable references to the parts.
            #[inline]
            pub fn as_mut(&mut self) -> Parts<&mut T, &mut S> {
                let Self { codes, scales, $($field,)* tensor_scale } = self;
                Parts { codes, scales, $($field: $field.as_mut(),)* tensor_scale: tensor_scale.as_mut() }
            }

            /// Converts each part but the tensor scale, up to the first error.
            #[inline]
            pub fn try_map_buffers<U, E>(
                self,
                mut convert: impl FnMut(Part, T) -> Result<U, E>,
            ) -> Result<Parts<U, S>, E> {
                Ok(Parts {
                    codes: convert(Part::Codes, self.codes)?,
                    scales: convert(Part::Scales, self.scales)?,
                    $($field: self.$field.map(|item| convert(Part::$variant, item)).transpose()?,)*
                    tensor_scale: self.tensor_scale,
                })
            }

            /// Replaces the tensor scale.
            #[inline]
            pub fn with_tensor_scale<R>(self, tensor_scale: Option<R>) -> Parts<T, R> {
                Parts { codes: self.codes, scales: self.scales, $($field: self.$field,)* tensor_scale }
            }

            /// Every part but the tensor scale, whether it is there or not.
            #[inline]
            pub(crate) fn buffers(&self) -> impl Iterator<Item = (Part, Option<&T>)> {
                [
                    (Part::Codes, Some(&self.codes)),
                    (Part::Scales, Some(&self.scales)),
                    $((Part::$variant, self.$field.as_ref()),)*
                ]
                .into_iter()
            }
        }
    };
}

parts! {
    /// An `i8` for each block, in the order of the scales.
    zero_points: ZeroPoints = "zero points";
    /// A minimum for each block, with the type and order of the scales.
    minimums: Minimums = "minimums";
    /// A byte for each sub-block, which multiplies its block's scale.
    sub_scales: SubScales = "sub-block scales";
    /// A byte for each sub-block, which multiplies its block's minimum.
    sub_minimums: SubMinimums = "sub-block minimums";
}

impl<T, S> Parts<T, S> {
    /// Converts each part but the tensor scale.
    #[inline]
    pub fn map_buffers<U>(self, mut convert: impl FnMut(Part, T) -> U) -> Parts<U, S> {
        let Ok(parts) = self.try_map_buffers(|part, item| Ok::<_, Infallible>(convert(part, item)));
        parts
    }

    /// Converts the tensor scale, if there is one.
    #[inline]
    pub fn map_tensor_scale<R>(mut self, convert: impl FnOnce(S) -> R) -> Parts<T, R> {
        let tensor_scale = self.tensor_scale.take().map(convert);
        self.with_tensor_scale(tensor_scale)
    }

    /// The buffers as slices.
    #[inline]
    pub fn slices(&self) -> Parts<&[u8], S>
    where
        T: AsRef<[u8]>,
        S: Copy,
    {
        self.as_ref().map_buffers(|_, buffer| buffer.as_ref()).with_tensor_scale(self.tensor_scale)
    }

    /// The buffers as mutable slices.
    #[inline]
    pub fn slices_mut(&mut self) -> Parts<&mut [u8], S>
    where
        T: AsMut<[u8]>,
        S: Copy,
    {
        self.as_mut().map_buffers(|_, buffer| buffer.as_mut()).map_tensor_scale(|scale| *scale)
    }
}

impl<T> Parts<T> {
    /// Converts each part, up to the first error.
    pub fn try_map<U, E>(
        self,
        mut convert: impl FnMut(Part, T) -> Result<U, E>,
    ) -> Result<Parts<U>, E> {
        let mut parts = self.try_map_buffers(&mut convert)?;
        let tensor_scale = parts.tensor_scale.take().map(|item| convert(Part::TensorScale, item));
        Ok(parts.with_tensor_scale(tensor_scale.transpose()?))
    }

    /// Converts each part.
    pub fn map<U>(self, mut convert: impl FnMut(Part, T) -> U) -> Parts<U> {
        self.map_buffers(&mut convert).map_tensor_scale(|item| convert(Part::TensorScale, item))
    }

    /// The parts that are there.
    pub fn iter(&self) -> impl Iterator<Item = (Part, &T)> {
        let all = self.buffers().chain([(Part::TensorScale, self.tensor_scale.as_ref())]);
        all.filter_map(|(part, item)| Some((part, item?)))
    }

    /// One part, if it is there.
    pub fn get(&self, wanted: Part) -> Option<&T> {
        self.iter().find_map(|(part, item)| (part == wanted).then_some(item))
    }
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
