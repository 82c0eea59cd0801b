//! The shape itself: what AICPU stores, and the questions that one shape can answer.

use alloc::vec::Vec;
use core::ops::Deref;

use smallvec::SmallVec;

use crate::{Format, ShapeError};

pub(crate) type Dims = SmallVec<[i64; 6]>;

/// The dims of a tensor and the format that they are stored in.
///
/// Any negative dim is *unknown*; [`UNKNOWN_DIM`](Self::UNKNOWN_DIM) is the usual one. The rank
/// can be unknown too. No dims make a scalar, which has one element, and a dim of 0 makes an empty
/// tensor.
///
/// `==` compares everything stored, the format included. To compare dims alone, see
/// [`is_identical_to`](Self::is_identical_to).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[doc(alias = "CreateTensorShape")]
pub struct TensorShape {
    dims: Dims,
    unknown_rank: bool,
    format: Format,
}

impl TensorShape {
    /// The usual marker of an unknown dim.
    pub const UNKNOWN_DIM: i64 = -1;
    /// The dims with which Ascend's graph engine marks an unknown rank.
    pub const UNKNOWN_RANK_DIMS: [i64; 1] = [-2];

    /// A shape with these dims, in the format `ND`.
    #[inline]
    pub fn new(dims: impl AsRef<[i64]>) -> Self {
        Self::from_dims(Dims::from_slice(dims.as_ref()))
    }

    #[inline]
    pub(crate) const fn from_dims(dims: Dims) -> Self {
        Self { dims, unknown_rank: false, format: Format::ND }
    }

    /// A shape with no dims and one element, in the format `ND`.
    pub const fn scalar() -> Self {
        Self::from_dims(Dims::new_const())
    }

    /// A shape of unknown rank, in the format `ND`.
    pub const fn unknown() -> Self {
        Self { dims: Dims::new_const(), unknown_rank: true, format: Format::ND }
    }

    /// A shape from sizes as slices and array libraries count them, in the format `ND`.
    ///
    /// Fails if a size does not fit in an `i64`.
    pub fn from_sizes(sizes: impl IntoIterator<Item = usize>) -> Result<Self, ShapeError> {
        let dims = sizes.into_iter().map(|size| size.try_into().map_err(|_| ShapeError::Overflow));
        dims.collect()
    }

    /// This shape in another format. The dims stay as they are.
    #[inline]
    #[must_use]
    pub fn with_format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// The format, with its bit fields.
    #[doc(alias = "GetFormat")]
    #[inline]
    pub fn format(&self) -> Format {
        self.format
    }

    /// Sets the format. It is not checked against the rank.
    #[doc(alias = "SetFormat")]
    #[inline]
    pub fn set_format(&mut self, format: Format) {
        self.format = format;
    }

    /// Whether the rank is unknown: the flag is set, or the dims are
    /// [`UNKNOWN_RANK_DIMS`](Self::UNKNOWN_RANK_DIMS).
    #[doc(alias = "GetUnknownRank")]
    #[inline]
    pub fn unknown_rank(&self) -> bool {
        self.unknown_rank || *self.dims == Self::UNKNOWN_RANK_DIMS
    }

    /// Sets or clears the unknown-rank flag. The dims are kept, but while the flag is set only
    /// [`dim_sizes`](Self::dim_sizes) reads them.
    #[doc(alias = "SetUnknownRank")]
    #[inline]
    pub fn set_unknown_rank(&mut self, unknown_rank: bool) {
        self.unknown_rank = unknown_rank;
    }

    /// The dims as they were set, unknown ones included.
    #[doc(alias = "GetDimSizes")]
    #[inline]
    pub fn dim_sizes(&self) -> &[i64] {
        &self.dims
    }

    /// Replaces all dims. The format and the unknown-rank flag stay as they are.
    #[doc(alias = "SetDimSizes")]
    #[inline]
    pub fn set_dim_sizes(&mut self, dims: impl AsRef<[i64]>) {
        self.dims = Dims::from_slice(dims.as_ref());
    }

    /// The dims, unless the rank is unknown.
    #[inline]
    pub(crate) fn ranked_dims(&self) -> Option<&[i64]> {
        (!self.unknown_rank()).then_some(&self.dims)
    }

    /// The dim on `axis`, negative if it is unknown. `None` if there is no such axis or the rank
    /// is unknown.
    #[doc(alias = "GetDimSize")]
    #[inline]
    pub fn dim_size(&self, axis: usize) -> Option<i64> {
        self.ranked_dims()?.get(axis).copied()
    }

    /// The number of dims, unless it is unknown.
    #[doc(alias = "GetDims")]
    #[inline]
    pub fn rank(&self) -> Option<usize> {
        self.ranked_dims().map(<[i64]>::len)
    }

    /// Whether the rank is known to be 0.
    #[inline]
    pub fn is_scalar(&self) -> bool {
        self.rank() == Some(0)
    }

    /// Whether some dim is known to be 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ranked_dims().is_some_and(|dims| dims.contains(&0))
    }

    /// Whether the rank and all dims are known.
    #[inline]
    pub fn is_fully_defined(&self) -> bool {
        self.known_dims().is_ok()
    }

    #[inline]
    fn known_dims(&self) -> Result<&[i64], ShapeError> {
        let dims = self.ranked_dims().ok_or(ShapeError::UnknownRank)?;
        match dims.iter().position(|&dim| dim < 0) {
            Some(axis) => Err(ShapeError::UnknownDim { axis, found: dims[axis] }),
            None => Ok(dims),
        }
    }

    /// The product of the dims. `None` if the rank or a dim is unknown, or if the product does not
    /// fit in an `i64`; [`try_num_elements`](Self::try_num_elements) tells which.
    #[doc(alias = "NumElements")]
    #[inline]
    pub fn num_elements(&self) -> Option<i64> {
        self.try_num_elements().ok()
    }

    /// The product of the dims, or the reason why there is none.
    #[inline]
    pub fn try_num_elements(&self) -> Result<i64, ShapeError> {
        let dims = self.known_dims()?;
        let product = dims.iter().try_fold(1_i64, |product, &dim| product.checked_mul(dim));
        // A later 0 undoes an overflow.
        product.or_else(|| dims.contains(&0).then_some(0)).ok_or(ShapeError::Overflow)
    }

    /// The row-major strides, in elements: each is the product of the dims after its axis.
    ///
    /// Fails unless the shape is fully defined and every stride fits in an `i64`.
    #[inline]
    pub fn strides(
        &self,
    ) -> Result<impl Deref<Target = [i64]> + core::fmt::Debug + use<>, ShapeError> {
        let mut strides = Dims::from_slice(self.known_dims()?);
        let mut next = Some(1_i64);
        for slot in strides.iter_mut().rev() {
            let stride = next.ok_or(ShapeError::Overflow)?;
            next = stride.checked_mul(*slot);
            *slot = stride;
        }
        Ok(strides)
    }

    /// The row-major position of the element at `index`.
    ///
    /// ```
    /// # use tensorbits_shape::TensorShape;
    /// assert_eq!(TensorShape::new([2, 3, 4]).offset_of(&[1, 2, 3]), Ok(23));
    /// assert!(TensorShape::new([2, 3, 4]).offset_of(&[1, 3, 0]).is_err());
    /// ```
    #[inline]
    pub fn offset_of(&self, index: &[i64]) -> Result<i64, ShapeError> {
        let dims = self.known_dims()?;
        if index.len() != dims.len() {
            return Err(ShapeError::IndexRank { rank: dims.len(), found: index.len() });
        }
        let mut offset = Some(0_i64);
        for (axis, (&size, &found)) in dims.iter().zip(index).enumerate() {
            if !(0..size).contains(&found) {
                return Err(ShapeError::IndexOutOfBounds { axis, size, found });
            }
            offset = offset.and_then(|offset| offset.checked_mul(size)?.checked_add(found));
        }
        offset.ok_or(ShapeError::Overflow)
    }
}

/// A new shape as AICPU makes it: a scalar in the format `NCHW`.
impl Default for TensorShape {
    fn default() -> Self {
        Self::scalar().with_format(Format::NCHW)
    }
}

impl FromIterator<i64> for TensorShape {
    fn from_iter<I: IntoIterator<Item = i64>>(dims: I) -> Self {
        Self::from_dims(dims.into_iter().collect())
    }
}

impl From<&TensorShape> for TensorShape {
    #[inline]
    fn from(shape: &Self) -> Self {
        shape.clone()
    }
}

macro_rules! from_dims {
    ($($([$length:ident])? for $dims:ty;)*) => {$(
        impl $(<const $length: usize>)? From<$dims> for TensorShape {
            #[inline]
            fn from(dims: $dims) -> Self {
                Self::new(dims)
            }
        }
    )*};
}

from_dims! {
    [N] for [i64; N];
    [N] for &[i64; N];
    for &[i64];
    for Vec<i64>;
    for &Vec<i64>;
}
