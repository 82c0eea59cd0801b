//! Single elements of a packed bit stream.

use core::fmt;
use core::marker::PhantomData;

use crate::packing::require_packed;
use crate::{Minifloat, MinifloatError, StaticFormat};

/// Values of the type `T`, a [`Minifloat`], packed low bits first into the bytes `B`.
///
/// ```
/// use tensorbits_minifloat::{F4E2M1Fn, PackedSliceMut};
///
/// let mut bytes = [0x42, 0x05];
/// let mut values = PackedSliceMut::<F4E2M1Fn>::new(&mut bytes, 3)?;
/// values.set(1, F4E2M1Fn::MAX);
/// assert!(values.iter().map(f32::from).eq([1.0, 6.0, 3.0]));
/// # Ok::<(), tensorbits_minifloat::MinifloatError>(())
/// ```
#[derive(Clone, Copy)]
pub struct Packed<T, B> {
    bytes: B,
    len: usize,
    element: PhantomData<T>,
}

/// Borrowed packed values.
pub type PackedSlice<'a, T> = Packed<T, &'a [u8]>;
/// Borrowed packed values that can be changed.
pub type PackedSliceMut<'a, T> = Packed<T, &'a mut [u8]>;

impl<F: StaticFormat, B: AsRef<[u8]>> Packed<Minifloat<F>, B> {
    /// Views `len` values. Fails unless `bytes` is [`packed_len`](crate::packed_len) long.
    pub fn new(bytes: B, len: usize) -> Result<Self, MinifloatError> {
        require_packed(len, F::FORMAT.bits(), bytes.as_ref().len())?;
        Ok(Self { bytes, len, element: PhantomData })
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The packed bytes, for a [`Decoder`](crate::Decoder).
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_ref()
    }

    /// The value at `index`, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Minifloat<F>> {
        (index < self.len).then(|| self.read(index))
    }

    /// The values in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Minifloat<F>> + ExactSizeIterator {
        (0..self.len).map(|index| self.read(index))
    }

    /// Replaces the value at `index`. Panics if there is none.
    #[inline]
    pub fn set(&mut self, index: usize, value: Minifloat<F>)
    where
        B: AsMut<[u8]>,
    {
        assert!(index < self.len, "expected an index below {}, found {index}", self.len);
        let (byte, shift) = Self::place(index);
        let keep = (!(u16::from(F::FORMAT.code_mask()) << shift)).to_le_bytes();
        let put = (u16::from(value.to_bits()) << shift).to_le_bytes();
        for ((byte, keep), put) in self.bytes.as_mut()[byte..].iter_mut().zip(keep).zip(put) {
            *byte = (*byte & keep) | put;
        }
    }

    #[inline]
    fn read(&self, index: usize) -> Minifloat<F> {
        let ((byte, shift), bytes) = (Self::place(index), self.bytes());
        let window = u16::from_le_bytes([bytes[byte], bytes.get(byte + 1).copied().unwrap_or(0)]);
        Minifloat::from_bits((window >> shift) as u8)
    }

    /// The byte in which a value starts, and the bit. Counting in eights cannot overflow.
    #[inline]
    fn place(index: usize) -> (usize, usize) {
        let bits = F::FORMAT.bits() as usize;
        (index / 8 * bits + index % 8 * bits / 8, index % 8 * bits % 8)
    }
}

impl<F: StaticFormat, B: AsRef<[u8]>> fmt::Debug for Packed<Minifloat<F>, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}
