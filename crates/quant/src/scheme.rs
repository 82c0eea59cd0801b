//! A scheme is data: an element format, a block shape and a scale type.

use std::fmt;
use std::str::FromStr;

use tensorbits_minifloat::{FloatFormat, FloatType, packed_len, same_name};

use crate::error::list;
use crate::{QuantError, ScaleRule};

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
    /// An E4M3FN byte under a [`TensorScale`](crate::TensorScale), as in NVFP4.
    E4M3,
    /// A little-endian f32, f16 or bf16.
    Float(FloatType),
}

impl ScaleType {
    /// The bytes that one scale takes.
    pub const fn size(self) -> usize {
        match self {
            Self::E8M0 | Self::E4M3 => 1,
            Self::Float(float_type) => float_type.size(),
        }
    }

    /// The type's name in ml_dtypes or NumPy.
    pub const fn name(self) -> &'static str {
        match self {
            Self::E8M0 => FloatFormat::E8M0.name(),
            Self::E4M3 => FloatFormat::E4M3FN.name(),
            Self::Float(float_type) => float_type.name(),
        }
    }
}

/// A way to store a tensor as narrow elements and one scale per block.
///
/// ```
/// use tensorbits_quant::Scheme;
///
/// let scheme: Scheme = "MXFP6".parse()?;
/// assert_eq!(scheme, Scheme::MXFP6_E2M3);
/// assert_eq!((scheme.data_bytes([2, 64]), scheme.scale_bytes([2, 64])), (96, 4));
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scheme {
    element: FloatFormat,
    block: Block,
    scale_type: ScaleType,
}

const F32: ScaleType = ScaleType::Float(FloatType::F32);

macro_rules! schemes {
    ($($(#[$doc:meta])* $constant:ident = $name:literal, $element:ident, $block:expr, $scale:expr;)*) => {
        impl Scheme {
            $(
                #[doc = concat!("`", $name, "`:")]
                $(#[$doc])*
                pub const $constant: Self =
                    Self { element: FloatFormat::$element, block: $block, scale_type: $scale };
            )*

            /// Every named scheme.
            pub const ALL: [Self; NAMED.len()] = [$(Self::$constant),*];
        }

        const NAMED: &[&str] = &[$($name),*];
    };
}

schemes! {
    /// MX with E4M3FN elements; also `mxfp8`.
    MXFP8_E4M3 = "mxfp8_e4m3", E4M3FN, Block::Run(32), ScaleType::E8M0;
    /// MX with E5M2 elements.
    MXFP8_E5M2 = "mxfp8_e5m2", E5M2, Block::Run(32), ScaleType::E8M0;
    /// MX with E2M3 elements; also `mxfp6`.
    MXFP6_E2M3 = "mxfp6_e2m3", E2M3, Block::Run(32), ScaleType::E8M0;
    /// MX with E3M2 elements.
    MXFP6_E3M2 = "mxfp6_e3m2", E3M2, Block::Run(32), ScaleType::E8M0;
    /// MX with E2M1 elements.
    MXFP4 = "mxfp4", E2M1, Block::Run(32), ScaleType::E8M0;
    /// MX with 8-bit integers.
    MXINT8 = "mxint8", MXINT8, Block::Run(32), ScaleType::E8M0;
    /// E2M1 in blocks of 16, with E4M3FN scales under an f32 tensor scale.
    NVFP4 = "nvfp4", E2M1, Block::Run(16), ScaleType::E4M3;
    /// E4M3FN under one f32 scale.
    FP8_TENSOR = "fp8_tensor", E4M3FN, Block::Tensor, F32;
    /// E4M3FN with an f32 scale per row.
    FP8_CHANNEL = "fp8_channel", E4M3FN, Block::Row, F32;
    /// E4M3FN with an f32 scale per 128×128 tile.
    FP8_BLOCK = "fp8_block", E4M3FN, Block::Tile { rows: 128, columns: 128 }, F32;
}

impl Scheme {
    /// The format of the elements.
    pub const fn element(self) -> FloatFormat {
        self.element
    }

    /// The values that share a scale.
    pub const fn block(self) -> Block {
        self.block
    }

    /// How the scales are stored.
    pub const fn scale_type(self) -> ScaleType {
        self.scale_type
    }

    /// Whether there is a [`TensorScale`](crate::TensorScale) above the blocks' scales.
    pub const fn has_tensor_scale(self) -> bool {
        matches!(self.scale_type, ScaleType::E4M3)
    }

    /// The name, unless a `with_` call has made this a scheme that has none.
    pub fn name(self) -> Option<&'static str> {
        Self::ALL.iter().position(|named| *named == self).map(|index| NAMED[index])
    }

    /// This scheme with other elements. Fails for E8M0, which has neither sign nor zero.
    pub fn with_element(self, element: FloatFormat) -> Result<Self, QuantError> {
        if element.has_sign() {
            Ok(Self { element, ..self })
        } else {
            Err(QuantError::Element(element))
        }
    }

    /// This scheme with other blocks. Fails for an empty block.
    pub fn with_block(self, block: Block) -> Result<Self, QuantError> {
        if let Block::Run(0) | Block::Tile { rows: 0, .. } | Block::Tile { columns: 0, .. } = block
        {
            let expected = "a block of at least one value".into();
            return Err(QuantError::Unknown { expected, found: "a size of 0".into() });
        }
        Ok(Self { block, ..self })
    }

    /// This scheme with other scales. Fails for f64, since scales are applied in f32.
    pub fn with_scale_type(self, scale_type: ScaleType) -> Result<Self, QuantError> {
        if scale_type == ScaleType::Float(FloatType::F64) {
            let expected = "scales of at most 32 bits".into();
            return Err(QuantError::Unknown { expected, found: scale_type.name().into() });
        }
        Ok(Self { scale_type, ..self })
    }

    /// The rule that other implementations default to: `floor` for MX, else `max`.
    pub const fn standard_rule(self) -> ScaleRule {
        match self.scale_type {
            ScaleType::E8M0 => ScaleRule::Floor,
            ScaleType::E4M3 | ScaleType::Float(_) => ScaleRule::Max,
        }
    }

    /// Whether scales can be chosen by `rule`.
    pub fn supports(self, rule: ScaleRule) -> bool {
        match rule {
            ScaleRule::Max => self.scale_type != ScaleType::E8M0,
            ScaleRule::Search => {
                matches!(self.block, Block::Run(16 | 32))
                    && matches!(self.scale_type, ScaleType::E8M0 | ScaleType::E4M3)
                    && self.element != FloatFormat::HIFLOAT8
            }
            _ => self.scale_type == ScaleType::E8M0,
        }
    }

    /// The rules that scales can be chosen by.
    pub fn rules(self) -> impl Iterator<Item = ScaleRule> {
        ScaleRule::ALL.into_iter().filter(move |&rule| self.supports(rule))
    }

    /// The bytes of a row of `columns` elements. Each row starts on a byte.
    pub const fn row_bytes(self, columns: usize) -> usize {
        packed_len(columns, self.element.bits())
    }

    /// The rows and columns of scales of a matrix.
    pub const fn scale_grid(self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        match self.block {
            Block::Tensor => [1, 1],
            Block::Row => [rows, 1],
            Block::Run(run) => [rows, columns.div_ceil(run)],
            Block::Tile { rows: height, columns: width } => {
                [rows.div_ceil(height), columns.div_ceil(width)]
            }
        }
    }

    /// The bytes of a matrix's elements, or `usize::MAX` if that overflows. For other ranks and
    /// axes, see [`storage`](Self::storage).
    pub const fn data_bytes(self, [rows, columns]: [usize; 2]) -> usize {
        rows.saturating_mul(self.row_bytes(columns))
    }

    /// The bytes of a matrix's block scales, or `usize::MAX` if that overflows.
    pub const fn scale_bytes(self, dims: [usize; 2]) -> usize {
        let [rows, columns] = self.scale_grid(dims);
        rows.saturating_mul(columns).saturating_mul(self.scale_type.size())
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.name() {
            return formatter.pad(name);
        }
        let block = match self.block {
            Block::Tensor => "tensor".into(),
            Block::Row => "row".into(),
            Block::Run(run) => run.to_string(),
            Block::Tile { rows, columns } => format!("{rows}x{columns}"),
        };
        formatter.pad(&format!("{} with a {} per {block}", self.element, self.scale_type.name()))
    }
}

impl FromStr for Scheme {
    type Err = QuantError;

    /// Takes a scheme's name, `mxfp8` or `mxfp6`, in any letter case and with `-` for `_`.
    fn from_str(text: &str) -> Result<Self, QuantError> {
        let short = [("mxfp8", Self::MXFP8_E4M3), ("mxfp6", Self::MXFP6_E2M3)];
        let names = NAMED.iter().copied().zip(Self::ALL).chain(short);
        names.clone().find_map(|(name, scheme)| same_name(text, name).then_some(scheme)).ok_or_else(
            || {
                let expected = format!("one of the schemes {}", list(names.map(|(name, _)| name)));
                QuantError::Unknown { expected, found: format!("{text:?}") }
            },
        )
    }
}
