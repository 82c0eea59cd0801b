//! The schemes that have names.

use tensorbits_minifloat::{FloatFormat, FloatType};

use super::Block::{Row, Run, Tensor, Tile};
use super::ScaleType::{E4M3FN, E8M0};
use super::{Codebook, Extras, Offset, ScaleType, Scheme, SecondLevel};

const F32: ScaleType = ScaleType::Float(FloatType::F32);
const F16: ScaleType = ScaleType::Float(FloatType::F16);

const NONE: Extras = Extras::NONE;
const TENSOR_SCALE: Extras = Extras { second_level: Some(SecondLevel::TensorScale), ..NONE };
const NARROW: Extras = Extras { narrow_range: true, ..NONE };
const SIGNED: Extras = Extras { signed_scales: true, ..NONE };
const MINIMUM: Extras = Extras { offset: Some(Offset::Minimum), ..NONE };
const IQ4: Extras = Extras { codebook: Some(Codebook::Iq4Nl), ..SIGNED };

const fn cut(extras: Extras, len: u8, bits: u8) -> Extras {
    Extras { second_level: Some(SecondLevel::SubBlocks { len, bits }), ..extras }
}

macro_rules! schemes {
    ($($(#[$list_doc:meta])* $list:ident {$(
        $(#[$doc:meta])*
        $constant:ident = $name:literal, $element:ident, $block:expr, $scale:expr, $extras:expr;
    )*})*) => {
        impl Scheme {$(
            $(
                #[doc = concat!("`", $name, "`:")]
                $(#[$doc])*
                pub const $constant: Self = Self {
                    element: FloatFormat::$element,
                    block: $block,
                    scale_type: $scale,
                    extras: $extras,
                };
            )*

            $(#[$list_doc])*
            pub const $list: [Self; [$($name),*].len()] = [$(Self::$constant),*];
        )*}

        pub(super) const NAMED: &[(&str, Scheme)] = &[$($(($name, Scheme::$constant),)*)*];
    };
}

schemes! {
    /// The named schemes of MX, NVFP4 and scaled FP8. See also [`Self::INTEGERS`] and [`Self::GGUF`].
    ALL {
        /// MX with E4M3FN elements; also `mxfp8`.
        MXFP8_E4M3 = "mxfp8_e4m3", E4M3FN, Run(32), E8M0, NONE;
        /// MX with E5M2 elements.
        MXFP8_E5M2 = "mxfp8_e5m2", E5M2, Run(32), E8M0, NONE;
        /// MX with E2M3 elements; also `mxfp6`.
        MXFP6_E2M3 = "mxfp6_e2m3", E2M3, Run(32), E8M0, NONE;
        /// MX with E3M2 elements.
        MXFP6_E3M2 = "mxfp6_e3m2", E3M2, Run(32), E8M0, NONE;
        /// MX with E2M1 elements.
        MXFP4 = "mxfp4", E2M1, Run(32), E8M0, NONE;
        /// MX with 8-bit integers.
        MXINT8 = "mxint8", MXINT8, Run(32), E8M0, NONE;
        /// E2M1 in blocks of 16, with E4M3FN scales under an f32 tensor scale.
        NVFP4 = "nvfp4", E2M1, Run(16), E4M3FN, TENSOR_SCALE;
        /// E4M3FN under one f32 scale.
        FP8_TENSOR = "fp8_tensor", E4M3FN, Tensor, F32, NONE;
        /// E4M3FN with an f32 scale per row.
        FP8_CHANNEL = "fp8_channel", E4M3FN, Row, F32, NONE;
        /// E4M3FN with an f32 scale per 128×128 tile.
        FP8_BLOCK = "fp8_block", E4M3FN, Tile { rows: 128, columns: 128 }, F32, NONE;
    }

    /// The named schemes of integers under positive scales, which GPU serving engines run.
    INTEGERS {
        /// 4-bit integers with an f32 scale for each 128.
        INT4 = "int4", INT4, Run(128), F32, NONE;
        /// 4-bit integers with an f32 scale for each 64.
        INT4_G64 = "int4_g64", INT4, Run(64), F32, NONE;
        /// 4-bit integers with an f32 scale for each 32.
        INT4_G32 = "int4_g32", INT4, Run(32), F32, NONE;
        /// 8-bit integers with an f32 scale per row.
        INT8 = "int8", INT8, Row, F32, NONE;
    }

    /// The named schemes that come from GGUF. It also holds [`Self::MXFP4`] and [`Self::NVFP4`].
    GGUF {
        /// integers from −127 to 127 with an f16 scale for each 32.
        Q8_0 = "q8_0", INT8, Run(32), F16, NARROW;
        /// 4-bit integers with a signed f16 scale for each 32.
        Q4_0 = "q4_0", INT4, Run(32), F16, SIGNED;
        /// 4-bit integers with an f16 scale and minimum for each 32.
        Q4_1 = "q4_1", INT4, Run(32), F16, MINIMUM;
        /// 5-bit integers with a signed f16 scale for each 32.
        Q5_0 = "q5_0", INT5, Run(32), F16, SIGNED;
        /// 5-bit integers with an f16 scale and minimum for each 32.
        Q5_1 = "q5_1", INT5, Run(32), F16, MINIMUM;
        /// 2-bit integers in blocks of 256, with a 4-bit scale and minimum for each 16.
        Q2_K = "q2_k", INT2, Run(256), F16, cut(MINIMUM, 16, 4);
        /// 3-bit integers in blocks of 256, with a signed 6-bit scale for each 16.
        Q3_K = "q3_k", INT3, Run(256), F16, cut(SIGNED, 16, 6);
        /// 4-bit integers in blocks of 256, with a 6-bit scale and minimum for each 32.
        Q4_K = "q4_k", INT4, Run(256), F16, cut(MINIMUM, 32, 6);
        /// 5-bit integers in blocks of 256, with a 6-bit scale and minimum for each 32.
        Q5_K = "q5_k", INT5, Run(256), F16, cut(MINIMUM, 32, 6);
        /// 6-bit integers in blocks of 256, with a signed 8-bit scale for each 16.
        Q6_K = "q6_k", INT6, Run(256), F16, cut(SIGNED, 16, 8);
        /// 16 uneven values with a signed f16 scale for each 32.
        IQ4_NL = "iq4_nl", INT4, Run(32), F16, IQ4;
        /// the same values in blocks of 256, with a signed 6-bit scale for each 32.
        IQ4_XS = "iq4_xs", INT4, Run(256), F16, cut(IQ4, 32, 6);
    }
}

impl Scheme {
    /// Every scheme that has a name.
    pub fn named() -> impl Iterator<Item = Self> + Clone {
        NAMED.iter().map(|&(_, scheme)| scheme)
    }

    /// The name, if it has one.
    pub fn name(self) -> Option<&'static str> {
        NAMED.iter().find_map(|&(name, scheme)| (scheme == self).then_some(name))
    }
}
