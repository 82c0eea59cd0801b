//! A scheme is data: an element format, a block shape, a scale type and a few extras.

mod named;
mod pieces;
mod text;

pub use pieces::{Block, Codebook, Extras, Offset, ScaleType, SecondLevel};
use tensorbits_minifloat::{FloatFormat, FloatType, packed_len};

use crate::{QuantError, ScaleRule};

/// A way to store a tensor as narrow elements and one scale per block.
///
/// Its text is its name or, if it has none, its pieces: elements, block, scale type and extras.
///
/// ```
/// use tensorbits_quant::{Block, Extras, FloatFormat, FloatType, Offset, ScaleType, Scheme};
///
/// let scheme: Scheme = "MXFP6".parse()?;
/// assert_eq!(scheme, Scheme::MXFP6_E2M3);
/// assert_eq!((scheme.data_bytes([2, 64]), scheme.scale_bytes([2, 64])), (96, 4));
///
/// let extras = Extras { offset: Some(Offset::ZeroPoint), ..Extras::NONE };
/// let scales = ScaleType::Float(FloatType::F16);
/// let scheme = Scheme::new(FloatFormat::INT3, Block::Run(64), scales, extras)?;
/// assert_eq!(scheme.to_string(), "int3:64:float16:zero_point");
/// assert_eq!("int3:64:f16:zero_point".parse::<Scheme>()?, scheme);
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scheme {
    element: FloatFormat,
    block: Block,
    scale_type: ScaleType,
    extras: Extras,
}

impl Scheme {
    /// Fails for E8M0 elements, which have neither sign nor zero; for an empty block; for f64
    /// scales, since scales are applied in f32; and for extras that do not go together.
    pub fn new(
        element: FloatFormat,
        block: Block,
        scale_type: ScaleType,
        extras: Extras,
    ) -> Result<Self, QuantError> {
        if !element.has_sign() {
            return Err(QuantError::Element(element));
        }
        let scheme = Self { element, block, scale_type, extras };
        match scheme.unmet_need() {
            Some(need) => {
                Err(QuantError::Unknown { expected: need.into(), found: scheme.to_string() })
            }
            None => Ok(scheme),
        }
    }

    fn unmet_need(self) -> Option<&'static str> {
        let Extras { offset, codebook, signed_scales, narrow_range, .. } = self.extras;
        let run = if let Block::Run(run) = self.block { Some(run) } else { None };
        let is_empty = matches!(
            self.block,
            Block::Run(0) | Block::Tile { rows: 0, .. } | Block::Tile { columns: 0, .. }
        );
        let are_cut_well = self.sub_blocks().is_none_or(|(len, bits)| {
            matches!(len, 16 | 32 | 64)
                && [2, 4, 8, 16].iter().any(|count| run == Some(count * len))
                && (2..=8).contains(&bits)
        });
        let needs = [
            (!is_empty, "a block of at least one value"),
            (self.scale_type != ScaleType::Float(FloatType::F64), "scales of at most 32 bits"),
            (
                !self.has_tensor_scale() || self.scale_type == ScaleType::E4M3FN,
                "float8_e4m3fn scales under a tensor scale",
            ),
            (
                self.is_plain() || self.scales_integers_by_floats(),
                "integer elements and float32, float16 or bfloat16 scales for these extras",
            ),
            (
                offset.is_none() || !(signed_scales || narrow_range || codebook.is_some()),
                "no signed scales, narrow range or codebook beside an offset",
            ),
            (
                codebook.is_none() || (self.element == FloatFormat::INT4 && !narrow_range),
                "all of int4 as the elements of a codebook",
            ),
            (
                are_cut_well,
                "2, 4, 8 or 16 sub-blocks of 16, 32 or 64 values, with integers of 2 to 8 bits",
            ),
            (
                self.sub_blocks().is_none() || offset != Some(Offset::ZeroPoint),
                "no zero points beside sub-blocks",
            ),
            (
                !self.needs_whole_blocks() || run.is_some_and(|run| run % 16 == 0),
                "runs of a multiple of 16 values for minimums or a codebook",
            ),
        ];
        needs.into_iter().find_map(|(is_met, need)| (!is_met).then_some(need))
    }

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

    /// What it has beside elements, blocks and scales.
    pub const fn extras(self) -> Extras {
        self.extras
    }

    /// Whether there is a [`TensorScale`](crate::TensorScale) above the blocks' scales.
    pub const fn has_tensor_scale(self) -> bool {
        matches!(self.extras.second_level, Some(SecondLevel::TensorScale))
    }

    /// Whether each block has a [zero point](Offset::ZeroPoint).
    pub const fn has_zero_points(self) -> bool {
        matches!(self.extras.offset, Some(Offset::ZeroPoint))
    }

    /// Whether there are no extras but a tensor scale, so that a value is its element times a scale.
    pub const fn is_plain(self) -> bool {
        matches!(
            self.extras,
            Extras {
                offset: None,
                second_level: None | Some(SecondLevel::TensorScale),
                codebook: None,
                signed_scales: false,
                narrow_range: false,
            }
        )
    }

    /// Whether the blocks must run along the last axis and divide it, as with minimums, a codebook
    /// or sub-blocks.
    pub const fn needs_whole_blocks(self) -> bool {
        self.has_minimums() || self.extras.codebook.is_some() || self.sub_blocks().is_some()
    }

    pub(crate) const fn has_minimums(self) -> bool {
        matches!(self.extras.offset, Some(Offset::Minimum))
    }

    /// The length of a sub-block and the width of its integers.
    pub(crate) const fn sub_blocks(self) -> Option<(usize, u32)> {
        match self.extras.second_level {
            Some(SecondLevel::SubBlocks { len, bits }) => Some((len as usize, bits as u32)),
            _ => None,
        }
    }

    pub(crate) const fn scales_integers_by_floats(self) -> bool {
        self.element.is_integer() && matches!(self.scale_type, ScaleType::Float(_))
    }

    /// This scheme with other elements. Fails as [`new`](Self::new) does.
    pub fn with_element(self, element: FloatFormat) -> Result<Self, QuantError> {
        Self::new(element, self.block, self.scale_type, self.extras)
    }

    /// This scheme with other blocks. Fails as [`new`](Self::new) does.
    pub fn with_block(self, block: Block) -> Result<Self, QuantError> {
        Self::new(self.element, block, self.scale_type, self.extras)
    }

    /// This scheme with other scales. E4M3FN scales bring NVFP4's tensor scale with them, and the
    /// others drop it. Fails as [`new`](Self::new) does.
    pub fn with_scale_type(self, scale_type: ScaleType) -> Result<Self, QuantError> {
        let second_level = match self.extras.second_level {
            None | Some(SecondLevel::TensorScale) if scale_type != self.scale_type => {
                (scale_type == ScaleType::E4M3FN).then_some(SecondLevel::TensorScale)
            }
            kept => kept,
        };
        Self::new(self.element, self.block, scale_type, Extras { second_level, ..self.extras })
    }

    /// This scheme with a zero point for each block. Fails as [`new`](Self::new) does.
    pub fn with_zero_points(self) -> Result<Self, QuantError> {
        let extras = Extras { offset: Some(Offset::ZeroPoint), ..self.extras };
        Self::new(self.element, self.block, self.scale_type, extras)
    }

    /// The kind of rule that other implementations default to: `floor` for MX, `search` with a
    /// codebook or sub-blocks, and else `max`.
    pub const fn standard_rule(self) -> ScaleRule {
        match self.scale_type {
            ScaleType::E8M0 => ScaleRule::Floor,
            _ if self.extras.codebook.is_some() || self.sub_blocks().is_some() => ScaleRule::Search,
            _ => ScaleRule::Max,
        }
    }

    /// Whether scales can be chosen by `rule`. Tiles and whole tensors that have extras take no
    /// rule: they can only be read, or encoded under given scales.
    pub fn supports(self, rule: ScaleRule) -> bool {
        let runs_along_axis = matches!(self.block, Block::Row | Block::Run(_));
        match (rule, self.scale_type) {
            (ScaleRule::Max, ScaleType::E8M0) => false,
            (ScaleRule::Max, _) => self.is_plain() || runs_along_axis,
            (ScaleRule::Search, ScaleType::Float(_)) => {
                self.element.is_integer() && runs_along_axis
            }
            (ScaleRule::Search, _) => {
                matches!(self.block, Block::Run(16 | 32)) && self.element != FloatFormat::HIFLOAT8
            }
            (_, scale_type) => scale_type == ScaleType::E8M0,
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
