//! Reading and writing the elements of a validated tensor.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use crate::element::{read_packed, write_packed};
use crate::{
    Element, Integer, Integers, NativeElement, Tensor, TensorError, TensorErrorKind,
    WritableElement,
};

impl Tensor<'_> {
    /// The element at `index`, which has one coordinate per axis. The data needs no alignment.
    ///
    /// Fails if the elements are not of type `T`, or the shape does not hold `index`.
    #[inline]
    pub fn get<T: Element>(&self, index: &(impl Integers + ?Sized)) -> Result<T, TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        Ok(T::read(&self.data, self.position(index)?))
    }

    /// Element `index` of a tensor of rank 1. Fails on any other rank, and as [`get`](Self::get).
    #[inline]
    pub fn get_1d<T: Element>(&self, index: impl Integer) -> Result<T, TensorError> {
        if self.rank() != 1 {
            self.require_shape([-1])?;
        }
        self.get(&[index.to_i64()])
    }

    /// Writes the element at `index`. Fails as [`get`](Self::get) does, or if the data is behind a
    /// shared borrow.
    #[inline]
    pub fn set<T: WritableElement>(
        &mut self,
        index: &(impl Integers + ?Sized),
        value: T,
    ) -> Result<(), TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        let position = self.position(index)?;
        value.write(self.try_bytes_mut()?, position);
        Ok(())
    }

    /// The bits of the element at `index`, whatever its type: for those, such as `int4`, that no
    /// Rust type stands for. The bytes of a wider element are read as a little-endian number.
    pub fn get_bits(&self, index: &(impl Integers + ?Sized)) -> Result<u128, TensorError> {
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

    /// Writes the bits that [`get_bits`](Self::get_bits) reads.
    ///
    /// Fails if the shape does not hold `index`, `code` is wider than an element, or the data is
    /// behind a shared borrow.
    pub fn set_bits(
        &mut self,
        index: &(impl Integers + ?Sized),
        code: u128,
    ) -> Result<(), TensorError> {
        let position = self.position(index)?;
        let bits = self.data_type().bits().expect("a tensor's type has a width");
        if code.checked_shr(bits).is_some_and(|excess| excess != 0) {
            return Err(self.error(TensorErrorKind::Code { bits, found: code }));
        }
        let bytes = self.try_bytes_mut()?;
        match bits as usize / 8 {
            0 => write_packed(bytes, position, bits, code as u8),
            width => {
                bytes[position * width..][..width].copy_from_slice(&code.to_le_bytes()[..width])
            }
        }
        Ok(())
    }

    #[inline]
    fn position(&self, index: &(impl Integers + ?Sized)) -> Result<usize, TensorError> {
        match self.shape().checked_offset_of(index) {
            // An offset is below the element count, which fits in a usize.
            Some(offset) => Ok(offset as usize),
            // A copy, so that the caller's index can stay in registers on the usual path.
            None => Err(self.index_error(index.integers().iter().map(|at| at.to_i64()).collect())),
        }
    }

    #[cold]
    fn index_error(&self, index: Vec<i64>) -> TensorError {
        self.error(self.shape().offset_of(&index).expect_err("the index was refused"))
    }

    /// All elements, in row-major order.
    ///
    /// Fails if they are not of type `T`, are borrowed from an address that is misaligned for it,
    /// or are `bool`s of which one is neither 0 nor 1.
    #[inline]
    pub fn as_slice<T: NativeElement>(&self) -> Result<&[T], TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        match self.bytes() {
            [] => Ok(&[]),
            bytes => T::cast(bytes).map_err(|kind| self.error(kind)),
        }
    }

    /// All elements, for writing. Fails as [`as_slice`](Self::as_slice) does, or if the data is
    /// behind a shared borrow.
    #[inline]
    pub fn as_mut_slice<T: NativeElement>(&mut self) -> Result<&mut [T], TensorError> {
        if self.as_slice::<T>()?.is_empty() {
            return Ok(&mut []);
        }
        self.try_bytes_mut().map(T::cast_mut)
    }

    /// All elements: borrowed where [`as_slice`](Self::as_slice) can, and else copied.
    ///
    /// Fails if they are not of type `T`.
    pub fn elements<T: NativeElement>(&self) -> Result<Cow<'_, [T]>, TensorError> {
        self.require_data_type(T::DATA_TYPE)?;
        let bytes = self.bytes();
        Ok(match T::cast(bytes) {
            Ok(elements) => Cow::Borrowed(elements),
            Err(_) => Cow::Owned(T::from_data(bytes.into(), bytes.len())),
        })
    }
}
