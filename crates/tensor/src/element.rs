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
    ($($rust:ty => $data_type:ident by $from_code:expr,)*) => {$(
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

#[cfg(feature = "minifloat")]
mod minifloats {
    use tensorbits_minifloat::*;

    use super::{DataType, Element, SliceElement, read_packed};

    slice_elements! {
        F8E4M3Fn => Float8E4M3Fn, F8E5M2 => Float8E5M2, F8E4M3 => Float8E4M3, F8E3M4 => Float8E3M4,
        F8E4M3Fnuz => Float8E4M3Fnuz, F8E5M2Fnuz => Float8E5M2Fnuz,
        F8E4M3B11Fnuz => Float8E4M3B11Fnuz, F8E8M0Fnu => Float8E8M0Fnu, HiFloat8 => HiFloat8,
    }

    coded_elements! {
        F6E2M3Fn => Float6E2M3Fn by F6E2M3Fn::from_bits,
        F6E3M2Fn => Float6E3M2Fn by F6E3M2Fn::from_bits,
        F4E2M1Fn => Float4E2M1Fn by F4E2M1Fn::from_bits,
        F4E1M2 => Float4E1M2 by F4E1M2::from_bits,
    }

    #[test]
    fn packed_and_whole_bytes_read_as_minifloats() {
        let packed =
            crate::Tensor::new("x", DataType::Float6E2M3Fn, [4], &[0x08_u8, 0x44, 0x61]).unwrap();
        let values = [0, 1, 2, 3].map(|at| packed.get_1d::<F6E2M3Fn>(at).unwrap().to_f32());
        assert_eq!(values, [1.0, 2.0, 3.0, 4.0]);
        let bytes = crate::Tensor::new("x", DataType::Float8E4M3Fn, [1], &[0x70_u8]).unwrap();
        assert_eq!(bytes.as_slice::<F8E4M3Fn>().unwrap()[0].to_f32(), 128.0);
    }
}
