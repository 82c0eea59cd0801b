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

/// Reads field number `position` of a little-endian stream of `bits`-bit fields, `bits` up to 8.
#[inline]
pub(crate) fn read_packed(bytes: &[u8], position: usize, bits: u32) -> u8 {
    // Eight fields take `bits` whole bytes. Counting in those keeps the products within a usize.
    let bit = position % 8 * bits as usize;
    let byte = position / 8 * bits as usize + bit / 8;
    let window = u16::from_le_bytes([bytes[byte], bytes.get(byte + 1).copied().unwrap_or(0)]);
    ((window >> (bit % 8)) & ((1 << bits) - 1)) as u8
}

/// One row for each type that is as wide in Rust as in a tensor.
macro_rules! slice_elements {
    ($($(#[$attribute:meta])* $rust:ty => $data_type:ident,)*) => {$(
        $(#[$attribute])*
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$data_type;

            #[inline]
            fn read(bytes: &[u8], position: usize) -> Self {
                const WIDTH: usize = size_of::<$rust>();
                const { assert!(WIDTH * 8 == DataType::$data_type.bits().unwrap() as usize) };
                bytemuck::cast(bytes.as_chunks::<WIDTH>().0[position])
            }
        }

        $(#[$attribute])*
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
    ($($(#[$attribute:meta])* $rust:ty => $data_type:ident by $from_code:expr,)*) => {$(
        $(#[$attribute])*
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
    )*};
}

coded_elements! {
    bool => Bool by |code| code != 0,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tensor;

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Nibble(u8);

    coded_elements! { Nibble => UInt4 by Nibble, }

    #[test]
    fn one_row_adds_a_packed_type() {
        let tensor = Tensor::new("x", DataType::UInt4, [3], &[0x21_u8, 0xF7]).unwrap();
        assert_eq!([0, 1, 2].map(|at| tensor.get_1d::<Nibble>(at).unwrap()), [1, 2, 7].map(Nibble));
    }
}
