//! The Rust types that stand for a [`DataType`].

use alloc::vec::Vec;

use bytemuck::{NoUninit, Pod};
use half::{bf16, f16};

use crate::{Data, DataType, TensorErrorKind};

/// A Rust type that single elements of a tensor can be read as.
pub trait Element: Copy {
    /// The data type that this type stands for.
    const DATA_TYPE: DataType;

    /// Reads element number `position` from a tensor's bytes, which need no alignment.
    ///
    /// # Panics
    ///
    /// If `bytes` does not hold that element.
    fn read(bytes: &[u8], position: usize) -> Self;
}

/// An [`Element`] that single elements of a tensor can be written as.
pub trait WritableElement: Element {
    /// Writes element number `position` of a tensor's bytes, which need no alignment.
    ///
    /// # Panics
    ///
    /// If `bytes` does not hold that element.
    fn write(self, bytes: &mut [u8], position: usize);
}

/// An [`Element`] that is stored just as Rust stores it, so that a tensor can be a slice of it.
///
/// That leaves out `bool`, for which not every byte is valid, and the packed types under 8 bits.
pub trait SliceElement: Element + Pod {}

/// A type that a tensor can be made from and seen as a slice of: a [`SliceElement`], or `bool`.
pub trait NativeElement: Element + NoUninit + Casts {}

impl<T: SliceElement> NativeElement for T {}
impl NativeElement for bool {}

#[allow(unreachable_pub, reason = "it seals `NativeElement`")]
pub trait Casts: Sized {
    fn cast(bytes: &[u8]) -> Result<&[Self], TensorErrorKind>;
    /// `cast` must have accepted the bytes.
    fn cast_mut(bytes: &mut [u8]) -> &mut [Self];
    fn into_data(values: Vec<Self>) -> Data<'static>;
    /// The values in the first `len` bytes.
    fn from_data(data: Data<'_>, len: usize) -> Vec<Self>;
}

impl<T: SliceElement> Casts for T {
    #[inline]
    fn cast(bytes: &[u8]) -> Result<&[T], TensorErrorKind> {
        let alignment = align_of::<T>();
        let excess = bytes.as_ptr().addr() % alignment;
        bytemuck::try_cast_slice(bytes).or(Err(TensorErrorKind::Misaligned { alignment, excess }))
    }

    #[inline]
    fn cast_mut(bytes: &mut [u8]) -> &mut [T] {
        bytemuck::cast_slice_mut(bytes)
    }

    #[inline]
    fn into_data(values: Vec<T>) -> Data<'static> {
        values.into()
    }

    fn from_data(data: Data<'_>, len: usize) -> Vec<T> {
        data.into_vec(len)
    }
}

impl Casts for bool {
    fn cast(bytes: &[u8]) -> Result<&[bool], TensorErrorKind> {
        bytemuck::checked::try_cast_slice(bytes).map_err(|_| {
            let position = bytes.iter().take_while(|&&byte| byte <= 1).count();
            TensorErrorKind::NotABool { position, found: bytes[position] }
        })
    }

    fn cast_mut(bytes: &mut [u8]) -> &mut [bool] {
        bytemuck::checked::cast_slice_mut(bytes)
    }

    fn into_data(values: Vec<bool>) -> Data<'static> {
        bytemuck::cast_vec::<bool, u8>(values).into()
    }

    fn from_data(data: Data<'_>, len: usize) -> Vec<bool> {
        data.into_vec::<u8>(len).into_iter().map(|byte| byte != 0).collect()
    }
}

/// The first byte of field number `position` in a stream of `bits`-bit fields, and its first bit.
#[inline]
fn locate_packed(position: usize, bits: u32) -> (usize, usize) {
    // Eight fields take `bits` whole bytes. Counting in those keeps the products within a usize.
    let bit = position % 8 * bits as usize;
    (position / 8 * bits as usize + bit / 8, bit % 8)
}

/// Reads field number `position` of a little-endian stream of `bits`-bit fields, `bits` up to 8.
#[inline]
pub(crate) fn read_packed(bytes: &[u8], position: usize, bits: u32) -> u8 {
    let (byte, bit) = locate_packed(position, bits);
    let window = u16::from_le_bytes([bytes[byte], bytes.get(byte + 1).copied().unwrap_or(0)]);
    ((window >> bit) & ((1 << bits) - 1)) as u8
}

/// Writes the field that `read_packed` reads. `code` must fit in it.
#[inline]
pub(crate) fn write_packed(bytes: &mut [u8], position: usize, bits: u32, code: u8) {
    let (byte, bit) = locate_packed(position, bits);
    let change = u16::from(read_packed(bytes, position, bits) ^ code) << bit;
    let [low, high] = change.to_le_bytes();
    bytes[byte] ^= low;
    if high != 0 {
        bytes[byte + 1] ^= high;
    }
}

/// One row for each type that is as wide in Rust as in a tensor.
macro_rules! slice_elements {
    ($($rust:ty => $data_type:ident,)*) => {$(
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$data_type;

            #[inline]
            fn read(bytes: &[u8], position: usize) -> Self {
                const WIDTH: usize = size_of::<$rust>();
                const { assert!(WIDTH * 8 == DataType::$data_type.bits().unwrap() as usize) };
                bytemuck::cast(bytes.as_chunks::<WIDTH>().0[position])
            }
        }

        impl WritableElement for $rust {
            #[inline]
            fn write(self, bytes: &mut [u8], position: usize) {
                bytes.as_chunks_mut::<{ size_of::<$rust>() }>().0[position] = bytemuck::cast(self);
            }
        }

        impl SliceElement for $rust {}
    )*};
}

slice_elements! {
    f16 => Float16, bf16 => BFloat16, f32 => Float32, f64 => Float64,
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64,
    [f16; 2] => Complex32, [f32; 2] => Complex64, [f64; 2] => Complex128,
}

/// One row for each type that a function makes from a code of up to 8 bits, packed or not.
macro_rules! coded_elements {
    ($($rust:ty => $data_type:ident by $from_code:expr, $to_code:expr;)*) => {$(
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$data_type;

            #[inline]
            fn read(bytes: &[u8], position: usize) -> Self {
                const BITS: u32 = DataType::$data_type.bits().unwrap();
                const { assert!(BITS <= 8) };
                let from_code: fn(u8) -> Self = $from_code;
                from_code(read_packed(bytes, position, BITS))
            }
        }

        impl WritableElement for $rust {
            #[inline]
            fn write(self, bytes: &mut [u8], position: usize) {
                const BITS: u32 = DataType::$data_type.bits().unwrap();
                write_packed(bytes, position, BITS, $to_code(self));
            }
        }
    )*};
}

coded_elements! {
    bool => Bool by |code| code != 0, u8::from;
}

#[cfg(feature = "minifloat")]
mod minifloats {
    use tensorbits_minifloat::*;

    use super::{DataType, Element, SliceElement, WritableElement, read_packed, write_packed};

    slice_elements! {
        F8E4M3Fn => Float8E4M3Fn, F8E5M2 => Float8E5M2, F8E4M3 => Float8E4M3, F8E3M4 => Float8E3M4,
        F8E4M3Fnuz => Float8E4M3Fnuz, F8E5M2Fnuz => Float8E5M2Fnuz,
        F8E4M3B11Fnuz => Float8E4M3B11Fnuz, F8E8M0Fnu => Float8E8M0Fnu, HiFloat8 => HiFloat8,
    }

    coded_elements! {
        F6E2M3Fn => Float6E2M3Fn by F6E2M3Fn::from_bits, F6E2M3Fn::to_bits;
        F6E3M2Fn => Float6E3M2Fn by F6E3M2Fn::from_bits, F6E3M2Fn::to_bits;
        F4E2M1Fn => Float4E2M1Fn by F4E2M1Fn::from_bits, F4E2M1Fn::to_bits;
        F4E1M2 => Float4E1M2 by F4E1M2::from_bits, F4E1M2::to_bits;
    }

    #[test]
    fn packed_and_whole_bytes_read_as_minifloats() {
        let mut packed = crate::Tensor::zeroed("x", DataType::Float6E2M3Fn, [4]).unwrap();
        (0..4).for_each(|at| packed.set(&[at], F6E2M3Fn::from_f32(at as f32 + 1.0)).unwrap());
        assert_eq!(packed.bytes(), [0x08, 0x44, 0x61]);
        let values = [0, 1, 2, 3].map(|at| packed.get_1d::<F6E2M3Fn>(at).unwrap().to_f32());
        assert_eq!(values, [1.0, 2.0, 3.0, 4.0]);
        let bytes = crate::Tensor::new("x", DataType::Float8E4M3Fn, [1], &[0x70_u8]).unwrap();
        assert_eq!(bytes.as_slice::<F8E4M3Fn>().unwrap()[0].to_f32(), 128.0);
    }
}
