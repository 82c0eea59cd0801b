//! How makers name and shape the parts of a quantised tensor. One table serves reading and writing.

use tensorbits_container::Entry;
use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::{
    Block, DataType, ScaleType, Scheme, TensorScale, float_format_of, float_type_of,
};

use super::maker::Convention;
use crate::stream::cut::as_matrix;

/// The endings that turn a plain tensor's name into those of its parts.
#[derive(Debug)]
pub(crate) struct Spelling {
    /// Whose it is, where no config says.
    pub(crate) convention: Convention,
    pub(crate) codes: &'static str,
    pub(crate) scales: &'static str,
    pub(crate) tensor_scale: Option<&'static str>,
    /// Whether the tensor scale multiplies or divides.
    pub(crate) tensor_scale_kind: fn(f32) -> TensorScale,
    /// Whether the codes have an axis of their own for the bytes of a block.
    block_axis: bool,
    /// Whether the plain tensor has its last two axes swapped.
    pub(crate) transposed: bool,
}

const fn spelling(convention: Convention, codes: &'static str, scales: &'static str) -> Spelling {
    Spelling {
        convention,
        codes,
        scales,
        tensor_scale: None,
        tensor_scale_kind: TensorScale::Divisor,
        block_axis: false,
        transposed: false,
    }
}

const PACKED: Spelling = spelling(Convention::CompressedTensors, "_packed", "_scale");
const TYPED: Spelling = spelling(Convention::CompressedTensors, "", "_scale");

/// In reading, the first one whose parts are all present applies.
pub(crate) const SPELLINGS: &[Spelling] = &[
    Spelling { tensor_scale: Some("_global_scale"), ..PACKED },
    PACKED,
    Spelling {
        block_axis: true,
        transposed: true,
        ..spelling(Convention::GptOss, "_blocks", "_scales")
    },
    Spelling { block_axis: true, ..spelling(Convention::GptOss, ".blocks", ".scales") },
    Spelling {
        tensor_scale: Some("_scale_2"),
        tensor_scale_kind: TensorScale::Multiplier,
        ..spelling(Convention::ModelOpt, "", "_scale")
    },
    Spelling { tensor_scale: Some("_global_scale"), ..TYPED },
    TYPED,
    spelling(Convention::DeepSeekFp8, "", "_scale_inv"),
];

pub(crate) fn element_bits(scheme: Scheme) -> usize {
    scheme.element().bits() as usize
}

pub(crate) fn is_packed(scheme: Scheme) -> bool {
    element_bits(scheme) < 8
}

/// The data type of the same name as a float type or an element format.
pub(crate) fn data_type_named(name: &str) -> DataType {
    DataType::ALL.iter().copied().find(|of| of.name() == name).unwrap_or(DataType::Undefined)
}

/// The name, type and shape of a tensor to write.
pub(crate) type Slot = (String, DataType, Vec<usize>);

/// The spelling that `convention` writes `scheme` in, and the codes, scales and tensor scale of the
/// weight `name`, whose `shape` has two or more axes. A bare file is spelled as compressed-tensors.
pub(crate) fn slots(
    convention: Convention,
    scheme: Scheme,
    name: &str,
    shape: &[usize],
) -> (&'static Spelling, (Slot, Slot, Option<Slot>)) {
    let element = data_type_named(scheme.element().name());
    let is_typed = !is_packed(scheme) && element.safetensors_name().is_some();
    let suits = |spelling: &&Spelling| {
        (spelling.convention == convention || convention == Convention::Tensorbits)
            && spelling.convention != Convention::ModelOpt
            && spelling.codes.is_empty() == is_typed
            && spelling.tensor_scale.is_some() == scheme.has_tensor_scale()
    };
    let spelling = SPELLINGS.iter().find(suits).expect("the convention can express the scheme");

    let sides = as_matrix(shape);
    let with_columns = |columns| [&shape[..shape.len() - 1], &[columns]].concat();
    let code_type = if is_typed { element } else { DataType::UInt8 };
    let scale_type = match scheme.scale_type() {
        // Labelled F8_E8M0, they would load as other numbers.
        ScaleType::E8M0 => DataType::UInt8,
        other => data_type_named(other.name()),
    };
    let scale_shape = match scheme.block() {
        Block::Tensor => vec![1],
        Block::Row | Block::Run(_) => with_columns(scheme.scale_grid(sides)[1]),
        Block::Tile { .. } => scheme.scale_grid(sides).into(),
    };
    let named = |ending| format!("{name}{ending}");
    let codes = (named(spelling.codes), code_type, with_columns(scheme.row_bytes(sides[1])));
    let tensor_scale = spelling.tensor_scale.map(|end| (named(end), DataType::Float32, vec![1]));
    (spelling, (codes, (named(spelling.scales), scale_type, scale_shape), tensor_scale))
}

/// How the codes of a tensor are scaled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scaling<'a> {
    pub(crate) scheme: Scheme,
    pub(crate) spelling: &'static Spelling,
    /// How many matrices are stacked, each with blocks of its own.
    pub(crate) matrices: usize,
    pub(crate) scales: &'a Entry,
    /// One f32 for the whole stack, or one for each matrix.
    pub(crate) tensor_scale: Option<&'a Entry>,
}

/// Tensors whose names say that they belong together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub(crate) name: &'a str,
    pub(crate) spelling: &'static Spelling,
    pub(crate) codes: &'a Entry,
    pub(crate) scales: &'a Entry,
    pub(crate) tensor_scale: Option<&'a Entry>,
}

impl<'a> Parts<'a> {
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        [self.codes, self.scales].into_iter().chain(self.tensor_scale)
    }

    /// The schemes to try where there is no config: those whose definition fixes the block.
    pub(crate) fn self_evident_schemes(&self) -> Vec<Scheme> {
        let mut schemes = vec![Scheme::NVFP4, Scheme::MXFP4, Scheme::MXFP6_E2M3];
        if self.spelling.codes != "_packed" {
            schemes.push(Scheme::MXFP6_E3M2);
        }
        schemes.extend([Scheme::MXFP8_E4M3, Scheme::FP8_TENSOR, Scheme::FP8_CHANNEL]);
        schemes
    }

    /// The shape in values and the scaling, if the parts' types and shapes are those of `scheme`.
    pub(crate) fn fit(&self, scheme: Scheme) -> Option<(Vec<usize>, Scaling<'a>)> {
        let scheme = self.with_stored_types(scheme)?;
        let shape = self.shape_in_values(scheme)?;
        let [stack @ .., rows, columns] = &shape[..] else { return None };
        let matrices = stack.iter().product();
        let grid = scheme.scale_grid([*rows, *columns]);
        let scales_fit = match scheme.block() {
            Block::Tensor => {
                self.scales.count() == 1
                    || self.scales.shape.starts_with(stack) && self.scales.count() == matrices
            }
            Block::Row if *self.scales.shape == [stack, &[*rows]].concat() => true,
            _ => *self.scales.shape == [stack, &grid].concat(),
        };
        let tensor_scale_fits = match self.tensor_scale {
            Some(tensor) => {
                scheme.has_tensor_scale()
                    && tensor.data_type == DataType::Float32
                    && [1, matrices].contains(&tensor.count())
            }
            None => !scheme.has_tensor_scale(),
        };
        let shared = scheme.block() == Block::Tensor && self.scales.count() == 1;
        let scaling = Scaling {
            scheme,
            matrices: if shared || as_matrix(&shape).contains(&0) { 1 } else { matrices },
            scales: self.scales,
            tensor_scale: self.tensor_scale,
            spelling: self.spelling,
        };
        (scales_fit && tensor_scale_fits).then_some((shape, scaling))
    }

    /// A config leaves the kind of FP8, and the type of its scales, to the tensors.
    fn with_stored_types(&self, mut scheme: Scheme) -> Option<Scheme> {
        match float_format_of(self.codes.data_type) {
            Some(format) if format == scheme.element() => {}
            Some(format)
                if format.bits() == 8 && format != FloatFormat::E8M0 && !is_packed(scheme) =>
            {
                scheme = scheme.with_element(format).ok()?;
            }
            None if self.codes.data_type == DataType::UInt8 && is_packed(scheme) => {}
            _ => return None,
        }
        match (scheme.scale_type(), self.scales.data_type) {
            (ScaleType::E8M0, DataType::UInt8 | DataType::Float8E8M0Fnu)
            | (ScaleType::E4M3, DataType::Float8E4M3Fn) => Some(scheme),
            (ScaleType::Float(_), DataType::Float8E8M0Fnu) => {
                scheme.with_scale_type(ScaleType::E8M0).ok()
            }
            (ScaleType::Float(_), dtype) => {
                scheme.with_scale_type(ScaleType::Float(float_type_of(dtype)?)).ok()
            }
            _ => None,
        }
    }

    fn shape_in_values(&self, scheme: Scheme) -> Option<Vec<usize>> {
        let mut shape = self.codes.shape.to_vec();
        let mut last = shape.pop()?;
        if self.spelling.block_axis {
            (scheme == Scheme::MXFP4 && last == 16).then_some(())?;
            last *= shape.pop()?;
        }
        let row_bits = last * self.codes.data_type.bits()? as usize;
        let bits = element_bits(scheme);
        shape.push(row_bits / bits);
        (row_bits.is_multiple_of(8) && row_bits.is_multiple_of(bits)).then_some(shape)
    }
}
