//! The pieces that a scheme is made of.

use tensorbits_minifloat::{FloatFormat, FloatType};

/// The values that share a scale. A last block that is cut short by the tensor's edge stays short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Block {
    /// All of them.
    Tensor,
    /// All along the axis: in a matrix, a row, which is an output channel of a linear layer.
    Row,
    /// This many along the axis.
    Run(usize),
    /// A rectangle of the last two axes.
    Tile {
        /// Its height.
        rows: usize,
        /// Its width.
        columns: usize,
    },
}

/// How a block's scale is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScaleType {
    /// A power of two in one byte, as in MX.
    E8M0,
    /// An E4M3FN byte, as in NVFP4.
    E4M3FN,
    /// A little-endian f32, f16 or bf16.
    Float(FloatType),
}

impl ScaleType {
    /// Another name of [`Self::E4M3FN`]. It has nothing to do with [`FloatFormat::E4M3`].
    pub const E4M3: Self = Self::E4M3FN;

    /// The bytes that one scale takes.
    pub const fn size(self) -> usize {
        match self {
            Self::E8M0 | Self::E4M3FN => 1,
            Self::Float(float_type) => float_type.size(),
        }
    }

    /// The format of a scale that takes one byte.
    pub const fn format(self) -> Option<FloatFormat> {
        match self {
            Self::E8M0 => Some(FloatFormat::E8M0),
            Self::E4M3FN => Some(FloatFormat::E4M3FN),
            Self::Float(_) => None,
        }
    }

    /// The type's name in ml_dtypes or NumPy.
    pub const fn name(self) -> &'static str {
        match self {
            Self::E8M0 => FloatFormat::E8M0.name(),
            Self::E4M3FN => FloatFormat::E4M3FN.name(),
            Self::Float(float_type) => float_type.name(),
        }
    }
}

/// What a scheme may have beside elements, blocks and scales. All but a tensor scale need integer
/// elements and f32, f16 or bf16 scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extras {
    /// A number for each block that shifts its values.
    pub offset: Option<Offset>,
    /// A second level of scales.
    pub second_level: Option<SecondLevel>,
    /// A table that gives the `int4` elements uneven values.
    pub codebook: Option<Codebook>,
    /// Whether a scale may be chosen negative, which lends the lowest integer to whichever sign
    /// needs it. Marlin's kernel for 8-bit activations misreads such scales.
    pub signed_scales: bool,
    /// Whether encoding leaves out the lowest integer, so that kernels can negate any element.
    pub narrow_range: bool,
}

impl Extras {
    /// None of them.
    pub const NONE: Self = Self {
        offset: None,
        second_level: None,
        codebook: None,
        signed_scales: false,
        narrow_range: false,
    };
}

/// How a block's values are shifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offset {
    /// A value is `(element − zero point) × scale`. A zero point is stored as an `i8`.
    ZeroPoint,
    /// A value is `(element − lowest element) × scale + minimum`. A minimum has the scale's type.
    Minimum,
}

/// Scales above or below those of the blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SecondLevel {
    /// One f32 [`TensorScale`](crate::TensorScale) above E4M3FN scales, as in NVFP4.
    TensorScale,
    /// Each block is cut into sub-blocks, as in GGUF's K-quants. A sub-block's scale is its block's
    /// times an integer, and its minimum likewise. Each such integer is stored in a byte, which is
    /// an `i8` if the scheme has signed scales.
    SubBlocks {
        /// The values in a sub-block: 16, 32 or 64.
        len: u8,
        /// The width of the integers.
        bits: u8,
    },
}

/// The values of the elements from −8 to 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codebook {
    /// That of GGUF's IQ4_NL and IQ4_XS.
    Iq4Nl,
}

impl Codebook {
    /// The values, in ascending order.
    pub const fn values(self) -> &'static [f32; 16] {
        &[
            -127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0,
            69.0, 89.0, 113.0,
        ]
    }
}
