//! Reads an operand as the unit does: rows of elements along K, and the scales beside them.

use std::borrow::Cow;
use std::ops::Range;

use tensorbits_minifloat::{Decoder, FloatFormat, FloatType, Floats, convert, unpack};
use tensorbits_quant::{Block, Quantized, ScaleType, TensorScale, float_format_of, float_type_of};
use tensorbits_tensor::Tensor;

use super::arithmetic::{Method, Precision};
use crate::{Operand, VerifyError};

/// TF32 is an f32 without its low 13 bits.
const TF32_BITS: u32 = !0x1FFF;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Wide(FloatType),
    Narrow(FloatFormat),
}

/// Scales that the unit itself applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockScales {
    pub(crate) format: FloatFormat,
    pub(crate) block: usize,
}

/// What decides whether an instruction takes an operand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OperandType {
    pub(crate) element: Element,
    pub(crate) scales: Option<BlockScales>,
}

/// Float scales, which the kernel applies outside the unit. Each covers a rectangle of a matrix.
#[derive(Clone, Copy, Debug)]
struct Factors<'a> {
    values: Floats<'a>,
    block_rows: usize,
    block_depth: usize,
    /// The scales of one matrix, or 0 if all matrices share one.
    per_matrix: usize,
    per_row: usize,
}

/// An operand as a stack of matrices with K along the rows.
#[derive(Debug)]
pub(crate) struct Source<'a> {
    pub(crate) operand_type: OperandType,
    /// The exponent that a subnormal element has.
    pub(crate) least_exponent: i32,
    flushes_subnormals: bool,
    rows: usize,
    depth: usize,
    /// Each row starts on a byte.
    bytes: Cow<'a, [u8]>,
    stored_bits: usize,
    block_scales: &'a [u8],
    factors: Option<Factors<'a>>,
    /// The multiplier of the whole tensor.
    tensor_scale: f64,
}

impl<'a> Source<'a> {
    pub(crate) fn new(
        name: &'static str,
        operand: Operand<'a>,
        rows: usize,
        depth: usize,
    ) -> Result<Self, VerifyError> {
        match operand {
            Operand::Plain(tensor) => Self::plain(name, tensor, rows, depth),
            Operand::Quantized(quantized) => Self::quantized(name, quantized, rows, depth),
        }
    }

    fn unscaled(element: Element, bytes: &'a [u8], rows: usize, depth: usize) -> Self {
        let (least_exponent, stored_bits) = match element {
            Element::Wide(FloatType::F16) => (Precision::F16.least_exponent, 16),
            Element::Wide(wide) => (Precision::F32.least_exponent, 8 * wide.size()),
            Element::Narrow(format) => (1 - format.bias(), format.bits() as usize),
        };
        Self {
            operand_type: OperandType { element, scales: None },
            least_exponent,
            flushes_subnormals: false,
            rows,
            depth,
            bytes: bytes.into(),
            stored_bits,
            block_scales: &[],
            factors: None,
            tensor_scale: 1.0,
        }
    }

    fn plain(
        name: &'static str,
        tensor: &'a Tensor<'_>,
        rows: usize,
        depth: usize,
    ) -> Result<Self, VerifyError> {
        let data_type = tensor.data_type();
        let element = (float_type_of(data_type).map(Element::Wide))
            .or(float_format_of(data_type).map(Element::Narrow))
            .ok_or_else(|| VerifyError::of_type(name, "a float type", data_type))?;
        let mut source = Self::unscaled(element, tensor.bytes(), rows, depth);
        // The rows of a tensor run on, so packed ones may start inside a byte.
        if !(depth % 8 * source.stored_bits).is_multiple_of(8) {
            let bits = source.stored_bits as u32;
            source.bytes = unpack(tensor.bytes(), bits, tensor.num_elements())?.into();
            source.stored_bits = 8;
        }
        Ok(source)
    }

    fn quantized(
        name: &'static str,
        quantized: &'a Quantized<'_>,
        rows: usize,
        depth: usize,
    ) -> Result<Self, VerifyError> {
        let scheme = quantized.scheme();
        if scheme.block() != Block::Tensor && quantized.axis() + 1 != quantized.dims().len() {
            let found = format!("blocks along axis {}", quantized.axis());
            return Err(VerifyError::of_option(name, "blocks along K, the last axis", found));
        }
        let element = Element::Narrow(scheme.element());
        let mut source = Self::unscaled(element, quantized.data(), rows, depth);
        source.tensor_scale = match quantized.tensor_scale() {
            None => 1.0,
            Some(TensorScale::Multiplier(value)) => value.into(),
            Some(TensorScale::Divisor(value)) => 1.0 / f64::from(value),
        };
        let (format, block) = match (scheme.scale_type(), scheme.block()) {
            (ScaleType::E8M0, Block::Run(block)) => (FloatFormat::E8M0, block),
            (ScaleType::E4M3FN, Block::Run(block)) => (FloatFormat::E4M3FN, block),
            (ScaleType::Float(float_type), block) => {
                let values = Floats::from_bytes(float_type, quantized.scales())?;
                source.factors = Some(Factors::new(values, block, rows, depth));
                return Ok(source);
            }
            _ => return Err(VerifyError::of_type(name, "MX, NVFP4 or float scales", scheme)),
        };
        source.operand_type.scales = Some(BlockScales { format, block });
        source.block_scales = quantized.scales();
        Ok(source)
    }

    /// Takes on what `method` does to its operands.
    pub(crate) fn read_as(&mut self, method: Method) {
        self.flushes_subnormals = method == Method::Pairwise;
        if method == Method::ThroughF16 {
            self.least_exponent = Precision::F16.least_exponent;
        }
    }

    /// Decodes the elements `along` a row, which must start on a byte, without their scales.
    pub(crate) fn read(&self, matrix: usize, row: usize, along: Range<usize>, out: &mut [f32]) {
        let bytes_of = |count: usize| (count * self.stored_bits).div_ceil(8);
        let row_start = (matrix * self.rows + row) * bytes_of(self.depth);
        let bytes = &self.bytes[row_start..][bytes_of(along.start)..bytes_of(along.end)];
        match self.operand_type.element {
            Element::Wide(FloatType::F32) => {
                for (out, &bytes) in out.iter_mut().zip(bytes.as_chunks().0) {
                    *out = f32::from_bits(u32::from_le_bytes(bytes) & TF32_BITS);
                }
                Ok(())
            }
            Element::Wide(wide) => {
                Floats::from_bytes(wide, bytes).and_then(|values| convert(values, &mut *out))
            }
            Element::Narrow(format) if self.stored_bits < 8 => {
                Decoder::new(format).packed().decode_into(bytes, &mut *out)
            }
            Element::Narrow(format) => Decoder::new(format).decode_into(bytes, &mut *out),
        }
        .expect("the operand was checked");
        if self.flushes_subnormals {
            let least = super::arithmetic::power_of_two(self.least_exponent) as f32;
            for value in out {
                *value = if value.abs() < least { 0.0 } else { *value };
            }
        }
    }

    /// The scale that the unit applies at `k`. It ignores a scale's sign bit.
    #[inline]
    pub(crate) fn block_scale(&self, matrix: usize, row: usize, k: usize) -> f32 {
        self.operand_type.scales.map_or(1.0, |BlockScales { format, block }| {
            let row_start = (matrix * self.rows + row) * self.depth.div_ceil(block);
            format.decode(self.block_scales[row_start + k / block]).abs()
        })
    }

    /// The exponent that a subnormal block scale has.
    pub(crate) fn least_scale_exponent(&self) -> i32 {
        match self.operand_type.scales {
            Some(BlockScales { format: FloatFormat::E4M3FN, .. }) => -6,
            _ => -127,
        }
    }

    /// The length along K of the blocks with float scales, if a row has several.
    pub(crate) fn factor_depth(&self) -> Option<usize> {
        self.factors.filter(|factors| factors.per_row > 1).map(|factors| factors.block_depth)
    }

    /// The float scale at `k` if it changes along K, and else 1.
    pub(crate) fn promotion_factor(&self, matrix: usize, row: usize, k: usize) -> f32 {
        let changing = self.factors.filter(|factors| factors.per_row > 1);
        changing.map_or(1.0, |factors| factors.at(matrix, row, k) as f32)
    }

    /// All that scales a whole row.
    pub(crate) fn epilogue_factor(&self, matrix: usize, row: usize) -> f64 {
        let constant = self.factors.filter(|factors| factors.per_row == 1);
        constant.map_or(1.0, |factors| factors.at(matrix, row, 0)) * self.tensor_scale
    }

    /// Whether anything is applied outside the unit.
    pub(crate) fn has_factors(&self) -> bool {
        self.factors.is_some() || self.tensor_scale != 1.0
    }
}

impl<'a> Factors<'a> {
    fn new(values: Floats<'a>, block: Block, rows: usize, depth: usize) -> Self {
        let [block_rows, block_depth] = match block {
            Block::Tensor => [rows.max(1), depth.max(1)],
            Block::Row => [1, depth.max(1)],
            Block::Run(run) => [1, run],
            Block::Tile { rows, columns } => [rows, columns],
        };
        let per_row = depth.div_ceil(block_depth);
        let per_matrix =
            if block == Block::Tensor { 0 } else { rows.div_ceil(block_rows) * per_row };
        Self { values, block_rows, block_depth, per_matrix, per_row }
    }

    fn at(&self, matrix: usize, row: usize, k: usize) -> f64 {
        let row_start = matrix * self.per_matrix + row / self.block_rows * self.per_row;
        self.values.value(row_start + k / self.block_depth)
    }
}
