//! Reading and writing the elements of a validated tensor.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use crate::element::read_packed;
use crate::{Element, ShapeError, SliceElement, Tensor, TensorError, TensorErrorKind};

impl Tensor<'_> {
    /// The element at `index`, which has one coordinate per axis. The data needs no alignment.
    ///
    /// Fails if the elements are not of type `T`, or the shape does not hold `index`.
    #[inline]
    pub fn get<T: Element>(&self, index: &[i64]) -> Result<T, TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        Ok(T::read(&self.data, self.position(index)?))
    }

    /// Element `index` of a tensor of rank 1. Fails on any other rank, and as [`get`](Self::get).
    #[inline]
    pub fn get_1d<T: Element>(&self, index: i64) -> Result<T, TensorError> {
        match self.rank() {
            1 => self.get(&[index]),
            found => Err(self.error(ShapeError::RankMismatch { expected: 1, found })),
        }
    }

    /// The bits of the element at `index`, whatever its type: for those, such as `int4`, that no
    /// Rust type stands for. The bytes of a wider element are read as a little-endian number.
    pub fn get_bits(&self, index: &[i64]) -> Result<u128, TensorError> {
        let position = self.position(index)?;
        let bits = self.data_type().bits().expect("a tensor's type has a width");
        if bits < 8 {
            return Ok(read_packed(self.bytes(), position, bits).into());
        }
        let width = bits as usize / 8;
        let mut value = [0; 16];
        value[..width].copy_from_slice(&self.bytes()[position * width..][..width]);
        Ok(u128::from_le_bytes(value))
    }

    #[inline]
    fn position(&self, index: &[i64]) -> Result<usize, TensorError> {
        match self.shape().checked_offset_of(index) {
            // An offset is below the element count, which fits in a usize.
            Some(offset) => Ok(offset as usize),
            // A copy, so that the caller's index can stay in registers on the usual path.
            None => Err(self.index_error(index.to_vec())),
        }
    }

    #[cold]
    fn index_error(&self, index: Vec<i64>) -> TensorError {
        self.error(self.shape().offset_of(&index).expect_err("the index was refused"))
    }

    /// All elements, in row-major order.
    ///
    /// Fails if they are not of type `T`, or are borrowed from an address that is misaligned for it.
    #[inline]
    pub fn as_slice<T: SliceElement>(&self) -> Result<&[T], TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        match self.bytes() {
            [] => Ok(&[]),
            bytes => bytemuck::try_cast_slice(bytes).map_err(|_| self.misaligned::<T>()),
        }
    }

    /// All elements, for writing. Data behind a shared borrow is copied first, as by
    /// [`bytes_mut`](Self::bytes_mut).
    ///
    /// Fails if they are not of type `T`, or are borrowed exclusively and misaligned for it.
    #[inline]
    pub fn as_mut_slice<T: SliceElement>(&mut self) -> Result<&mut [T], TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        if self.bytes_mut().is_empty() {
            return Ok(&mut []);
        }
        self.as_slice::<T>()?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()))
    }

    /// All elements: borrowed where they are aligned, and copied where not.
    ///
    /// Fails if they are not of type `T`.
    pub fn elements<T: SliceElement>(&self) -> Result<Cow<'_, [T]>, TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        Ok(match bytemuck::try_cast_slice(self.bytes()) {
            Ok(elements) => Cow::Borrowed(elements),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(self.bytes())),
        })
    }

    fn misaligned<T>(&self) -> TensorError {
        let alignment = align_of::<T>();
        let excess = self.bytes().as_ptr().addr() % alignment;
        self.error(TensorErrorKind::Misaligned { alignment, excess })
    }
}
