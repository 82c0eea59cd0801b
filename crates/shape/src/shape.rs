//! The shape itself: what AICPU stores, and the questions that one shape can answer.

use alloc::vec::Vec;
use core::fmt;
use core::ops::Deref;

use smallvec::SmallVec;

use crate::storage::{INLINE_RANK, Storage};
use crate::{Format, Integer, Integers, ShapeError};

/// Dims that are being worked on.
pub(crate) type Dims = SmallVec<[i64; INLINE_RANK]>;

pub(crate) fn to_dims(numbers: impl Integers) -> Dims {
    numbers.integers().iter().map(|number| number.to_i64()).collect()
}

/// The dims of a tensor and the format that they are stored in.
///
/// Any negative dim is *unknown*; [`UNKNOWN_DIM`](Self::UNKNOWN_DIM) is the usual one. The rank
/// can be unknown too. No dims make a scalar, which has one element, and a dim of 0 makes an empty
/// tensor.
///
/// `==` compares everything stored, the format included. To compare dims alone, see
/// [`is_identical_to`](Self::is_identical_to).
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias = "CreateTensorShape")]
pub struct TensorShape(pub(crate) Storage);

impl TensorShape {
    /// The usual marker of an unknown dim.
    pub const UNKNOWN_DIM: i64 = -1;
    /// The dims with which Ascend's graph engine marks an unknown rank.
    pub const UNKNOWN_RANK_DIMS: [i64; 1] = [-2];

    /// A shape with these dims, in the format `ND`.
    #[inline(always)]
    pub fn new(dims: impl Integers) -> Self {
        Self(Storage::new(dims.integers()))
    }

    /// A shape with no dims and one element, in the format `ND`.
    pub const fn scalar() -> Self {
        Self(Storage::SCALAR)
    }

    /// A shape of unknown rank, in the format `ND`.
    pub const fn unknown() -> Self {
        Self(Storage::UNKNOWN)
    }

    /// As [`new`](Self::new), but fails if a size does not fit in an `i64`.
    pub fn from_sizes(sizes: impl IntoIterator<Item = usize>) -> Result<Self, ShapeError> {
        let dims =
            sizes.into_iter().map(|size| i64::try_from(size).map_err(|_| ShapeError::Overflow));
        dims.collect()
    }

    /// This shape in another format. The dims stay as they are.
    #[inline]
    #[must_use]
    pub fn with_format(mut self, format: Format) -> Self {
        self.0.set_format(format);
        self
    }

    /// The format, with its bit fields.
    #[doc(alias = "GetFormat")]
    #[inline]
    pub fn format(&self) -> Format {
        self.0.format()
    }

    /// Sets the format. It is not checked against the rank.
    #[doc(alias = "SetFormat")]
    #[inline]
    pub fn set_format(&mut self, format: Format) {
        self.0.set_format(format);
    }

    /// Whether the rank is unknown: the flag is set, or the dims are
    /// [`UNKNOWN_RANK_DIMS`](Self::UNKNOWN_RANK_DIMS).
    #[doc(alias = "GetUnknownRank")]
    #[inline]
    pub fn unknown_rank(&self) -> bool {
        self.0.unknown_rank()
    }

    /// Sets or clears the unknown-rank flag. The dims are kept, but while the flag is set only
    /// [`dim_sizes`](Self::dim_sizes) reads them.
    #[doc(alias = "SetUnknownRank")]
    #[inline]
    pub fn set_unknown_rank(&mut self, unknown_rank: bool) {
        self.0.set_unknown_rank_flag(unknown_rank);
    }

    /// The dims as they were set, unknown ones included.
    #[doc(alias = "GetDimSizes")]
    #[inline]
    pub fn dim_sizes(&self) -> &[i64] {
        self.0.dims()
    }

    /// The dims as slices and array libraries count them. Fails unless the shape is fully defined.
    pub fn to_sizes(&self) -> Result<Vec<usize>, ShapeError> {
        let size = |&dim| usize::try_from(dim).map_err(|_| ShapeError::Overflow);
        self.known_dims()?.iter().map(size).collect()
    }

    /// Replaces all dims. The format and the unknown-rank flag stay as they are.
    #[doc(alias = "SetDimSizes")]
    #[inline]
    pub fn set_dim_sizes(&mut self, dims: impl Integers) {
        let flag = self.0.unknown_rank_flag();
        *self = Self::new(dims).with_format(self.format());
        self.set_unknown_rank(flag);
    }

    /// The dims, unless the rank is unknown.
    #[inline]
    pub(crate) fn ranked_dims(&self) -> Option<&[i64]> {
        (!self.unknown_rank()).then_some(self.dim_sizes())
    }

    /// The dim on `axis`, negative if it is unknown. `None` if there is no such axis or the rank
    /// is unknown.
    #[doc(alias = "GetDimSize")]
    #[inline]
    pub fn dim_size(&self, axis: usize) -> Option<i64> {
        self.0.dim(axis)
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
        if self.num_elements().is_some() {
            return Ok(self.dim_sizes());
        }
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
        self.0.count()
    }

    /// The product of the dims, or the reason why there is none.
    #[inline]
    pub fn try_num_elements(&self) -> Result<i64, ShapeError> {
        self.num_elements().ok_or_else(|| self.known_dims().err().unwrap_or(ShapeError::Overflow))
    }

    /// The row-major strides, in elements: each is the product of the dims after its axis.
    ///
    /// Fails unless the shape is fully defined and every stride fits in an `i64`.
    #[inline]
    pub fn strides(
        &self,
    ) -> Result<impl Deref<Target = [i64]> + Clone + fmt::Debug + use<>, ShapeError> {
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
    /// Fails unless the shape has an element count and holds `index`.
    ///
    /// ```
    /// # use tensorbits_shape::TensorShape;
    /// assert_eq!(TensorShape::new([2, 3, 4]).offset_of(&[1, 2, 3]), Ok(23));
    /// assert!(TensorShape::new([2, 3, 4]).offset_of(&[1, 3, 0]).is_err());
    /// ```
    #[inline]
    pub fn offset_of(&self, index: &(impl Integers + ?Sized)) -> Result<i64, ShapeError> {
        self.checked_offset_of(index).ok_or_else(|| self.index_error(&to_dims(index)))
    }

    /// As [`offset_of`](Self::offset_of), without the reason for a failure.
    #[inline]
    pub fn checked_offset_of(&self, index: &(impl Integers + ?Sized)) -> Option<i64> {
        let index = index.integers();
        let dims = self.dim_sizes();
        if self.num_elements().is_none() || index.len() != dims.len() {
            return None;
        }
        // An offset in bounds is below the count. Only an empty shape can wrap on the way, and its
        // axis of size 0 refuses every index. As unsigned numbers, negative ones are too large.
        index.iter().zip(dims).try_fold(0_i64, |offset, (found, &size)| {
            let found = found.to_i64();
            ((found as u64) < size as u64).then(|| offset.wrapping_mul(size).wrapping_add(found))
        })
    }

    #[cold]
    fn index_error(&self, index: &[i64]) -> ShapeError {
        if let Err(error) = self.try_num_elements() {
            return error;
        }
        let (dims, rank) = (self.dim_sizes(), self.dim_sizes().len());
        let outside = |&axis: &usize| !(0..dims[axis]).contains(&index[axis]);
        match (index.len() == rank).then(|| (0..rank).find(outside)).flatten() {
            Some(axis) => {
                ShapeError::IndexOutOfBounds { axis, size: dims[axis], found: index[axis] }
            }
            None => ShapeError::IndexRank { rank, found: index.len() },
        }
    }
}

impl fmt::Debug for TensorShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorShape")
            .field("dims", &self.dim_sizes())
            .field("unknown_rank", &self.0.unknown_rank_flag())
            .field("format", &self.format())
            .finish()
    }
}

/// A new shape as AICPU makes it: a scalar in the format `NCHW`.
impl Default for TensorShape {
    fn default() -> Self {
        Self::scalar().with_format(Format::NCHW)
    }
}

impl<I: Integer> FromIterator<I> for TensorShape {
    fn from_iter<T: IntoIterator<Item = I>>(dims: T) -> Self {
        Self::new(&dims.into_iter().map(I::to_i64).collect::<Dims>()[..])
    }
}

impl From<&TensorShape> for TensorShape {
    #[inline]
    fn from(shape: &Self) -> Self {
        shape.clone()
    }
}

impl<T: Integers> From<T> for TensorShape {
    #[inline]
    fn from(dims: T) -> Self {
        Self::new(dims)
    }
}
