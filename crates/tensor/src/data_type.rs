//! Element types, and what Ascend, safetensors, DLPack and ONNX call them.

use alloc::string::String;
use core::fmt;
use core::str::FromStr;

use crate::ParseDataTypeError;

struct Row {
    name: &'static str,
    bits: Option<u32>,
    ascend: Option<(i32, &'static str)>,
    safetensors: Option<&'static str>,
    dlpack_code: Option<u8>,
    onnx: Option<i32>,
}

macro_rules! cell {
    ($(_)?) => {
        None
    };
    ($value:expr) => {
        Some($value)
    };
}

macro_rules! data_types {
    ($(
        $(#[$attribute:meta])*
        $variant:ident: $name:literal, $bits:tt, ($($code:literal, $ascend:literal)?),
        $safetensors:tt, $dlpack:tt, $onnx:tt;
    )*) => {
        /// The type of a tensor's elements.
        ///
        /// ```
        /// use tensorbits_tensor::DataType;
        ///
        /// let fp6: DataType = "float6_e2m3fn".parse()?;
        /// assert_eq!(fp6.size_in_bytes(5), Some(4));
        /// assert_eq!(fp6.aicpu_code(), Some(39));
        /// assert_eq!(DataType::from_safetensors_name("F6_E2M3"), Some(fp6));
        /// # Ok::<(), tensorbits_tensor::ParseDataTypeError>(())
        /// ```
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "serde", serde(try_from = "String", into = "&str"))]
        #[non_exhaustive]
        pub enum DataType {
            $($(#[$attribute])* $(#[doc(alias = $ascend)])? $variant,)*
        }

        impl DataType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        const ROWS: &[Row] = &[$(Row {
            name: $name,
            bits: cell!($bits),
            ascend: cell!($(($code, $ascend))?),
            safetensors: cell!($safetensors),
            dlpack_code: cell!($dlpack),
            onnx: cell!($onnx),
        }),*];
    };
}

// Name, bits, Ascend's number and name, safetensors' name, DLPack's code, ONNX's number.
data_types! {
    /// IEEE 754 binary32.
    #[default]
    Float32: "float32", 32, (0, "DT_FLOAT"), "F32", 2, 1;
    /// IEEE 754 binary16.
    Float16: "float16", 16, (1, "DT_FLOAT16"), "F16", 2, 10;
    /// The upper half of a binary32.
    BFloat16: "bfloat16", 16, (27, "DT_BFLOAT16"), "BF16", 4, 16;
    /// IEEE 754 binary64.
    Float64: "float64", 64, (11, "DT_DOUBLE"), "F64", 2, 11;
    /// E3M4 with infinities and NaNs.
    Float8E3M4: "float8_e3m4", 8, (), _, 7, _;
    /// E4M3 with infinities. What is usually called E4M3 is [`Self::Float8E4M3Fn`].
    Float8E4M3: "float8_e4m3", 8, (), _, 8, _;
    /// E4M3 with a bias of 11, no infinities, and NaN in place of -0.
    Float8E4M3B11Fnuz: "float8_e4m3b11fnuz", 8, (), _, 9, _;
    /// OCP's E4M3: no infinities, and values up to 448.
    Float8E4M3Fn: "float8_e4m3fn", 8, (36, "DT_FLOAT8_E4M3FN"), "F8_E4M3", 10, 17;
    /// E4M3 with no infinities, and NaN in place of -0.
    Float8E4M3Fnuz: "float8_e4m3fnuz", 8, (), "F8_E4M3FNUZ", 11, 18;
    /// OCP's E5M2: the upper half of a binary16.
    Float8E5M2: "float8_e5m2", 8, (35, "DT_FLOAT8_E5M2"), "F8_E5M2", 12, 19;
    /// E5M2 with no infinities, and NaN in place of -0.
    Float8E5M2Fnuz: "float8_e5m2fnuz", 8, (), "F8_E5M2FNUZ", 13, 20;
    /// A power of two: the scale of an MX block.
    Float8E8M0Fnu: "float8_e8m0fnu", 8, (37, "DT_FLOAT8_E8M0"), "F8_E8M0", 14, 24;
    /// Huawei's 8-bit float of tapered precision.
    HiFloat8: "hifloat8", 8, (34, "DT_HIFLOAT8"), _, _, _;
    /// OCP's E2M3, rocRoller's FP6.
    Float6E2M3Fn: "float6_e2m3fn", 6, (39, "DT_FLOAT6_E2M3"), "F6_E2M3", 15, 27;
    /// OCP's E3M2, rocRoller's BF6.
    Float6E3M2Fn: "float6_e3m2fn", 6, (38, "DT_FLOAT6_E3M2"), "F6_E3M2", 16, 28;
    /// OCP's E2M1, the element of MXFP4 and NVFP4.
    Float4E2M1Fn: "float4_e2m1fn", 4, (40, "DT_FLOAT4_E2M1"), "F4", 17, 23;
    /// Ascend's E1M2: quarters from -1.75 to 1.75.
    Float4E1M2: "float4_e1m2", 4, (41, "DT_FLOAT4_E1M2"), _, _, _;
    /// Huawei's 4-bit float. Only Ascend's graph engine knows its number.
    HiFloat4: "hifloat4", 4, (42, "DT_HIFLOAT4"), _, _, _;
    /// The 32 bits that scale a block of 64 `hifloat4` values. Only Ascend's operators know its
    /// number.
    HiFloat4Scale: "hifloat4_scale", 32, (43, "DT_HIFLOAT4_SCALE"), _, _, _;
    /// A signed 2-bit integer.
    Int2: "int2", 2, (31, "DT_INT2"), _, 0, 26;
    /// A signed 4-bit integer.
    Int4: "int4", 4, (29, "DT_INT4"), _, 0, 22;
    /// An `i8`.
    Int8: "int8", 8, (2, "DT_INT8"), "I8", 0, 3;
    /// An `i16`.
    Int16: "int16", 16, (6, "DT_INT16"), "I16", 0, 5;
    /// An `i32`.
    Int32: "int32", 32, (3, "DT_INT32"), "I32", 0, 6;
    /// An `i64`.
    Int64: "int64", 64, (9, "DT_INT64"), "I64", 0, 7;
    /// A single bit.
    UInt1: "uint1", 1, (30, "DT_UINT1"), _, 1, _;
    /// An unsigned 2-bit integer.
    UInt2: "uint2", 2, (32, "DT_UINT2"), _, 1, 25;
    /// An unsigned 4-bit integer.
    UInt4: "uint4", 4, (), _, 1, 21;
    /// A `u8`.
    UInt8: "uint8", 8, (4, "DT_UINT8"), "U8", 1, 2;
    /// A `u16`.
    UInt16: "uint16", 16, (7, "DT_UINT16"), "U16", 1, 4;
    /// A `u32`.
    UInt32: "uint32", 32, (8, "DT_UINT32"), "U32", 1, 12;
    /// A `u64`.
    UInt64: "uint64", 64, (10, "DT_UINT64"), "U64", 1, 13;
    /// A byte that is true unless it is 0.
    Bool: "bool", 8, (12, "DT_BOOL"), "BOOL", 6, 9;
    /// Two binary16 values, the real part first.
    Complex32: "complex32", 32, (33, "DT_COMPLEX32"), _, 5, _;
    /// Two binary32 values, the real part first.
    Complex64: "complex64", 64, (16, "DT_COMPLEX64"), "C64", 5, 14;
    /// Two binary64 values, the real part first.
    Complex128: "complex128", 128, (17, "DT_COMPLEX128"), _, 5, 15;
    /// A quantised `i8`.
    QInt8: "qint8", 8, (18, "DT_QINT8"), _, _, _;
    /// A quantised `i16`.
    QInt16: "qint16", 16, (19, "DT_QINT16"), _, _, _;
    /// A quantised `i32`.
    QInt32: "qint32", 32, (20, "DT_QINT32"), _, _, _;
    /// A quantised `u8`.
    QUInt8: "quint8", 8, (21, "DT_QUINT8"), _, _, _;
    /// A quantised `u16`.
    QUInt16: "quint16", 16, (22, "DT_QUINT16"), _, _, _;
    /// An `f32` and an `i8`.
    Dual: "dual", 40, (25, "DT_DUAL"), _, _, _;
    /// The signed 8-bit part of a dual output.
    DualSubInt8: "dual_sub_int8", 8, (14, "DT_DUAL_SUB_INT8"), _, _, _;
    /// The unsigned 8-bit part of a dual output.
    DualSubUInt8: "dual_sub_uint8", 8, (15, "DT_DUAL_SUB_UINT8"), _, _, _;
    /// Text of any length.
    String: "string", _, (13, "DT_STRING"), _, _, 8;
    /// A reference to text.
    StringRef: "string_ref", _, (24, "DT_STRING_REF"), _, _, _;
    /// An opaque handle.
    Resource: "resource", _, (23, "DT_RESOURCE"), _, _, _;
    /// An opaque value. Only Ascend's graph engine knows its number.
    Variant: "variant", _, (26, "DT_VARIANT"), _, _, _;
    /// No type.
    Undefined: "undefined", _, (28, "DT_UNDEFINED"), _, _, 0;
}

/// The `code` and `bits` of a DLPack `DLDataType` that has one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DlpackType {
    /// The `DLDataTypeCode`.
    pub code: u8,
    /// The width of an element.
    pub bits: u8,
}

impl DataType {
    #[inline]
    const fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    fn find(mut matches: impl FnMut(Self) -> bool) -> Option<Self> {
        Self::ALL.iter().copied().find(|&data_type| matches(data_type))
    }

    /// The name, which is NumPy's or ml_dtypes' where they have the type.
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// The width of an element. Strings and opaque types have none.
    #[doc(alias = "GetSizeByDataType")]
    #[inline]
    pub const fn bits(self) -> Option<u32> {
        self.row().bits
    }

    /// The bytes that `count` elements take when packed, rounded up. `None` if the type has no
    /// width or the size does not fit in an `i64`.
    #[doc(alias = "GetSizeInBytes")]
    #[inline]
    pub fn size_in_bytes(self, count: u64) -> Option<u64> {
        let bytes = (u128::from(count) * u128::from(self.bits()?)).div_ceil(8);
        (bytes <= i64::MAX as u128).then_some(bytes as u64)
    }

    /// The alignment that a slice of these elements needs, in bytes.
    #[inline]
    pub(crate) fn alignment(self) -> usize {
        match (self, self.bits()) {
            (Self::Complex32 | Self::Complex64 | Self::Complex128, Some(bits)) => {
                bits as usize / 16
            }
            (_, Some(bits @ (16 | 32 | 64))) => bits as usize / 8,
            _ => 1,
        }
    }

    /// The number in the `DataType` enum that AICPU and Ascend's graph engine share.
    pub fn aicpu_code(self) -> Option<i32> {
        self.row().ascend.map(|(code, _)| code)
    }

    /// The name in that enum, such as `DT_FLOAT`.
    pub fn aicpu_name(self) -> Option<&'static str> {
        self.row().ascend.map(|(_, name)| name)
    }

    /// The type with this [`aicpu_code`](Self::aicpu_code).
    pub fn from_aicpu_code(code: i32) -> Option<Self> {
        Self::find(|data_type| data_type.aicpu_code() == Some(code))
    }

    /// The `dtype` in a safetensors header, such as `F8_E4M3`.
    pub const fn safetensors_name(self) -> Option<&'static str> {
        self.row().safetensors
    }

    /// The type with exactly this [`safetensors_name`](Self::safetensors_name).
    pub fn from_safetensors_name(name: &str) -> Option<Self> {
        Self::find(|data_type| data_type.safetensors_name() == Some(name))
    }

    /// The type in DLPack.
    pub fn dlpack_type(self) -> Option<DlpackType> {
        Some(DlpackType { code: self.row().dlpack_code?, bits: self.bits()? as u8 })
    }

    /// The type with this [`dlpack_type`](Self::dlpack_type).
    pub fn from_dlpack_type(dlpack: DlpackType) -> Option<Self> {
        Self::find(|data_type| data_type.dlpack_type() == Some(dlpack))
    }

    /// The number in ONNX's `TensorProto.DataType`.
    pub const fn onnx_code(self) -> Option<i32> {
        self.row().onnx
    }

    /// The type with this [`onnx_code`](Self::onnx_code).
    pub fn from_onnx_code(code: i32) -> Option<Self> {
        Self::find(|data_type| data_type.onnx_code() == Some(code))
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads a type's name, its safetensors name (`bf16`), its AICPU name (`DT_FLOAT`), or rocRoller's
/// `fp6` or `bf6`, in any letter case and with `-` for `_`.
impl FromStr for DataType {
    type Err = ParseDataTypeError;

    fn from_str(text: &str) -> Result<Self, ParseDataTypeError> {
        let spelling = text.replace('-', "_");
        let found = Self::find(|data_type| {
            let alias = match data_type {
                Self::Float6E2M3Fn => Some("fp6"),
                Self::Float6E3M2Fn => Some("bf6"),
                Self::BFloat16 => Some("DT_BF16"),
                _ => None,
            };
            [Some(data_type.name()), data_type.safetensors_name(), data_type.aicpu_name(), alias]
                .iter()
                .flatten()
                .any(|name| name.eq_ignore_ascii_case(&spelling))
        });
        found.ok_or_else(|| ParseDataTypeError { found: text.into() })
    }
}

impl TryFrom<String> for DataType {
    type Error = ParseDataTypeError;

    fn try_from(text: String) -> Result<Self, ParseDataTypeError> {
        text.parse()
    }
}

impl From<DataType> for &'static str {
    fn from(data_type: DataType) -> Self {
        data_type.name()
    }
}
