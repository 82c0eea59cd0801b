//! Ascend's storage formats and the bit fields packed beside them.

use alloc::string::String;
use core::fmt;
use core::str::FromStr;

use crate::FormatError;

const PREFIX: &str = "FORMAT_";
const PRIMARY_MASK: i32 = 0xFF;
const SUB_FORMAT_SHIFT: u32 = 8;
const SUB_FORMAT_MASK: i32 = 0xFFFF << SUB_FORMAT_SHIFT;
const C0_SHIFT: u32 = 24;
const C0_MASK: i32 = 0xF << C0_SHIFT;
const MAX_C0: u32 = 1 << 14;

/// How a tensor's elements are ordered in memory: a primary format, a sub-format and a C0.
///
/// The constants are the primary formats. To match on them, take [`primary`](Self::primary) first.
///
/// ```
/// use tensorbits_shape::Format;
///
/// let format = Format::FRACTAL_Z.with_sub_format(2).with_c0(32)?;
/// assert_eq!(format.code(), 0x0600_0204);
/// assert_eq!(format.primary(), Format::FRACTAL_Z);
/// assert_eq!(format.to_string(), "FRACTAL_Z:sub=2:c0=32");
/// assert_eq!("fractal-nz".parse(), Ok(Format::FRACTAL_NZ));
/// # Ok::<(), tensorbits_shape::FormatError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(try_from = "String", into = "String"))]
pub struct Format(i32);

macro_rules! primary_formats {
    ($($name:ident = $code:literal,)*) => {
        #[allow(non_upper_case_globals, reason = "Ascend spells C1HWNCoC0 with a small o")]
        impl Format {
            $(
                #[doc = concat!("Ascend's `FORMAT_", stringify!($name), "`, number ", $code, ".")]
                pub const $name: Self = Self($code);
            )*
        }

        /// Indexed by code: the numbers have no gaps.
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

primary_formats! {
    NCHW = 0, NHWC = 1, ND = 2, NC1HWC0 = 3, FRACTAL_Z = 4, NC1C0HWPAD = 5, NHWC1C0 = 6,
    FSR_NCHW = 7, FRACTAL_DECONV = 8, C1HWNC0 = 9, FRACTAL_DECONV_TRANSPOSE = 10,
    FRACTAL_DECONV_SP_STRIDE_TRANS = 11, NC1HWC0_C04 = 12, FRACTAL_Z_C04 = 13, CHWN = 14,
    FRACTAL_DECONV_SP_STRIDE8_TRANS = 15, HWCN = 16, NC1KHKWHWC0 = 17, BN_WEIGHT = 18,
    FILTER_HWCK = 19, HASHTABLE_LOOKUP_LOOKUPS = 20, HASHTABLE_LOOKUP_KEYS = 21,
    HASHTABLE_LOOKUP_VALUE = 22, HASHTABLE_LOOKUP_OUTPUT = 23, HASHTABLE_LOOKUP_HITS = 24,
    C1HWNCoC0 = 25, MD = 26, NDHWC = 27, FRACTAL_ZZ = 28, FRACTAL_NZ = 29, NCDHW = 30, DHWCN = 31,
    NDC1HWC0 = 32, FRACTAL_Z_3D = 33, CN = 34, NC = 35, DHWNC = 36, FRACTAL_Z_3D_TRANSPOSE = 37,
    FRACTAL_ZN_LSTM = 38, FRACTAL_Z_G = 39, RESERVED = 40, ALL = 41, NULL = 42, ND_RNN_BIAS = 43,
    FRACTAL_ZN_RNN = 44, NYUV = 45, NYUV_A = 46, NCL = 47, FRACTAL_Z_WINO = 48, C1HWC0 = 49,
    FRACTAL_NZ_C0_16 = 50, FRACTAL_NZ_C0_32 = 51, FRACTAL_NZ_C0_2 = 52, FRACTAL_NZ_C0_4 = 53,
    FRACTAL_NZ_C0_8 = 54,
}

impl Format {
    /// Every primary format, in the order of their numbers.
    pub fn primaries() -> impl ExactSizeIterator<Item = Self> {
        (0..NAMES.len() as i32).map(Self)
    }

    /// Reads Ascend's format integer: the primary format in bits 0 to 7, the sub-format in bits 8
    /// to 23 and the C0 field in bits 24 to 27.
    pub fn from_code(code: i32) -> Result<Self, FormatError> {
        let reserved = code & !(PRIMARY_MASK | SUB_FORMAT_MASK | C0_MASK);
        if reserved != 0 || (code & PRIMARY_MASK) as usize >= NAMES.len() {
            return Err(FormatError::Code(code));
        }
        Ok(Self(code))
    }

    /// Ascend's format integer, bit fields included.
    pub const fn code(self) -> i32 {
        self.0
    }

    /// The primary format's name without the `FORMAT_` prefix, such as `FRACTAL_NZ`.
    pub const fn name(self) -> &'static str {
        NAMES[self.primary().0 as usize]
    }

    /// This format without its sub-format and C0.
    #[doc(alias = "GetPrimaryFormat")]
    pub const fn primary(self) -> Self {
        Self(self.0 & PRIMARY_MASK)
    }

    /// The sub-format. For `FRACTAL_Z` and `FRACTAL_Z_3D` it counts groups, and both 0 and 1 mean
    /// ungrouped.
    #[doc(alias = "GetSubFormat")]
    pub const fn sub_format(self) -> u16 {
        (self.0 >> SUB_FORMAT_SHIFT) as u16
    }

    /// This format with another sub-format.
    #[doc(alias = "GetFormatFromSub")]
    #[must_use]
    pub const fn with_sub_format(self, sub_format: u16) -> Self {
        Self(self.0 & !SUB_FORMAT_MASK | (sub_format as i32) << SUB_FORMAT_SHIFT)
    }

    /// The innermost block size that the C0 bit field gives, if it gives one.
    #[doc(alias = "GetC0Value")]
    pub const fn c0(self) -> Option<u32> {
        match self.0 >> C0_SHIFT {
            0 => None,
            field => Some(1 << (field - 1)),
        }
    }

    /// This format with a C0 of `c0` elements, which must be a power of two up to 16384.
    #[doc(alias = "GetFormatFromC0")]
    pub fn with_c0(self, c0: u32) -> Result<Self, FormatError> {
        if !c0.is_power_of_two() || c0 > MAX_C0 {
            return Err(FormatError::C0(c0));
        }
        Ok(Self(self.0 & !C0_MASK | (c0.ilog2() as i32 + 1) << C0_SHIFT))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == self.primary() {
            return f.pad(self.name());
        }
        f.write_str(self.name())?;
        if self.sub_format() != 0 {
            write!(f, ":sub={}", self.sub_format())?;
        }
        self.c0().map_or(Ok(()), |c0| write!(f, ":c0={c0}"))
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads what `Display` writes, in any letter case, with `-` for `_` and an optional `FORMAT_`.
impl FromStr for Format {
    type Err = FormatError;

    fn from_str(text: &str) -> Result<Self, FormatError> {
        let unknown = || FormatError::Name(text.into());
        let mut parts = text.split(':');
        let name = parts.next().unwrap_or_default();
        let bare = name.split_at_checked(PREFIX.len()).filter(|(start, _)| spells(start, PREFIX));
        let name = bare.map_or(name, |(_, name)| name);
        let primary = Self::primaries().find(|format| spells(name, format.name()));
        parts.try_fold(primary.ok_or_else(unknown)?, |format, part| match part.split_once('=') {
            Some((key, sub)) if spells(key, "sub") => {
                Ok(format.with_sub_format(sub.parse().map_err(|_| unknown())?))
            }
            Some((key, c0)) if spells(key, "c0") => {
                format.with_c0(c0.parse().map_err(|_| unknown())?)
            }
            _ => Err(unknown()),
        })
    }
}

/// Whether `text` is `name`, in any letter case and with `-` for `_`.
fn spells(text: &str, name: &str) -> bool {
    let folded = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    text.bytes().map(folded).eq(name.bytes().map(folded))
}

impl TryFrom<String> for Format {
    type Error = FormatError;

    fn try_from(text: String) -> Result<Self, FormatError> {
        text.parse()
    }
}

impl From<Format> for String {
    fn from(format: Format) -> Self {
        alloc::format!("{format}")
    }
}
