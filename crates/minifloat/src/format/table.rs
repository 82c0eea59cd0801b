//! The built-in formats and their names.
//!
//! FP8, FP6, FP4, E8M0 and MXINT8 follow the OCP 8-bit and Microscaling specifications, the other
//! `float8` formats follow ml_dtypes, and HiFloat8 and E1M2 follow Huawei's Ascend.

use core::str::FromStr;

use super::{Family, FloatFormat, Specials};
use crate::MinifloatError;

macro_rules! formats {
    ($($(#[$doc:meta])* $constant:ident = $name:literal,
        $family:ident, $exponent:literal, $mantissa:literal, $bias:literal, $specials:ident;)*) => {
        impl FloatFormat {
            $(
                #[doc = concat!("`", $name, "`:")]
                $(#[$doc])*
                pub const $constant: Self = Self::row(
                    $name, Family::$family, $exponent, $mantissa, $bias, Specials::$specials,
                );
            )*

            /// Every built-in format.
            pub const ALL: &[Self] = &[$(Self::$constant),*];
        }

        const EXPECTED_NAME: &str = concat!("one of the formats ", $($name, ", ",)* "int2 to int8, fp4, fp6, bf6");
    };
}

formats! {
    /// OCP's E4M3, up to 448.
    E4M3FN = "float8_e4m3fn", Binary, 4, 3, 7, NanAtTop;
    /// OCP's E5M2, up to 57344.
    E5M2 = "float8_e5m2", Binary, 5, 2, 15, Ieee;
    /// E4M3 with one NaN and no −0, up to 240.
    E4M3FNUZ = "float8_e4m3fnuz", Binary, 4, 3, 8, NanForNegativeZero;
    /// E5M2 with one NaN and no −0, up to 57344.
    E5M2FNUZ = "float8_e5m2fnuz", Binary, 5, 2, 16, NanForNegativeZero;
    /// E4M3 with bias 11, one NaN and no −0, up to 30.
    E4M3B11FNUZ = "float8_e4m3b11fnuz", Binary, 4, 3, 11, NanForNegativeZero;
    /// E4M3 with infinities, up to 240. What is usually called E4M3 is [`Self::E4M3FN`].
    E4M3 = "float8_e4m3", Binary, 4, 3, 7, Ieee;
    /// E3M4 with infinities, up to 15.5.
    E3M4 = "float8_e3m4", Binary, 3, 4, 3, Ieee;
    /// the powers of two from 2^−127 to 2^127 that scale MX blocks.
    E8M0 = "float8_e8m0fnu", PowerOfTwo, 8, 0, 127, NanAtTop;
    /// Huawei's format of tapered precision, up to 32768.
    HIFLOAT8 = "hifloat8", Tapered, 4, 3, 0, NanForNegativeZero;
    /// OCP's FP6 E2M3, up to 7.5.
    #[doc(alias = "FP6")]
    E2M3 = "float6_e2m3fn", Binary, 2, 3, 1, None;
    /// OCP's FP6 E3M2, up to 28.
    #[doc(alias = "BF6")]
    E3M2 = "float6_e3m2fn", Binary, 3, 2, 3, None;
    /// OCP's FP4, up to 6.
    E2M1 = "float4_e2m1fn", Binary, 2, 1, 1, None;
    /// Ascend's quarters from 0 to 1.75.
    E1M2 = "float4_e1m2", Binary, 1, 2, 1, None;
}

impl FloatFormat {
    /// The element of MXINT8: a two's-complement byte times 2^−6. Encoding never gives −128.
    ///
    /// It is not a float, so it is not in [`Self::ALL`].
    pub const MXINT8: Self = Self::row("mxint8", Family::Integer, 1, 6, 1, Specials::None);

    /// The two's-complement integers of 2 to 8 bits, named `int2` to `int8`. Like [`Self::MXINT8`]
    /// they are not in [`Self::ALL`].
    pub const INTEGERS: [Self; 7] =
        [Self::INT2, Self::INT3, Self::INT4, Self::INT5, Self::INT6, Self::INT7, Self::INT8];
}

macro_rules! integers {
    ($($constant:ident = $bits:literal),*) => {
        impl FloatFormat {$(
            #[doc = concat!("`int", $bits, "`: the two's-complement integers of ", $bits, " bits.")]
            // One exponent bit gives even steps, and this bias makes them 1.
            pub const $constant: Self = Self::row(
                concat!("int", $bits), Family::Integer, 1, $bits - 2, 3 - $bits, Specials::None,
            );
        )*}
    };
}

integers!(INT2 = 2, INT3 = 3, INT4 = 4, INT5 = 5, INT6 = 6, INT7 = 7, INT8 = 8);

/// Whether `text` spells `name`, in any letter case and with `-` for `_`.
pub fn same_name(text: &str, name: &str) -> bool {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    text.len() == name.len() && text.bytes().map(plain).eq(name.bytes())
}

impl FromStr for FloatFormat {
    type Err = MinifloatError;

    /// Takes the name of a built-in format, in any letter case and with `-` for `_`; the same without
    /// its `floatN_`; rocRoller's `fp6` or `bf6`; or `fp4`, `e2m1`, `e2m3`, `e3m2` or `e8m0`. As in
    /// PTX, `e4m3` is [`Self::E4M3FN`].
    fn from_str(text: &str) -> Result<Self, MinifloatError> {
        let names = Self::ALL.iter().chain(&Self::INTEGERS).map(|&format| (format.name, format));
        let endings =
            names.clone().filter_map(|(name, format)| Some((name.split_once('_')?.1, format)));
        let short = [
            ("fp6", Self::E2M3),
            ("bf6", Self::E3M2),
            ("fp4", Self::E2M1),
            ("e2m1", Self::E2M1),
            ("e2m3", Self::E2M3),
            ("e3m2", Self::E3M2),
            ("e4m3", Self::E4M3FN),
            ("e8m0", Self::E8M0),
        ];
        names
            .chain(short)
            .chain(endings)
            .find_map(|(name, format)| same_name(text, name).then_some(format))
            .ok_or_else(|| MinifloatError::unknown_name(EXPECTED_NAME, text))
    }
}
