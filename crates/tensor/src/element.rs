//! The Rust types that stand for a [`DataType`].

use bytemuck::Pod;
use half::{bf16, f16};

use crate::DataType;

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

/// An [`Element`] that is stored just as Rust stores it, so that a tensor can be a slice of it.
///
/// That leaves out `bool`, for which not every byte is valid, and the packed types under 8 bits.
pub trait SliceElement: Element + Pod {}

#[inline]
pub(crate) fn read_plain<T: Pod>(bytes: &[u8], position: usize) -> T {
    let start = position * size_of::<T>();
    bytemuck::pod_read_unaligned(&bytes[start..start + size_of::<T>()])
}

/// Reads field number `position` of a little-endian stream of `bits`-bit fields, `bits` under 8.
#[inline]
pub(crate) fn read_packed(bytes: &[u8], position: usize, bits: u32) -> u8 {
    // Eight fields take `bits` whole bytes. Counting in those keeps the products within a usize.
    let bit = position % 8 * bits as usize;
    let byte = position / 8 * bits as usize + bit / 8;
    let window = u16::from_le_bytes([bytes[byte], bytes.get(byte + 1).copied().unwrap_or(0)]);
    (window >> (bit % 8)) as u8 & ((1 << bits) - 1)
}

macro_rules! slice_elements {
    ($($rust:ty => $data_type:ident,)*) => {$(
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$data_type;

            #[inline]
            fn read(bytes: &[u8], position: usize) -> Self {
                read_plain(bytes, position)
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

impl Element for bool {
    const DATA_TYPE: DataType = DataType::Bool;

    #[inline]
    fn read(bytes: &[u8], position: usize) -> Self {
        bytes[position] != 0
    }
}
