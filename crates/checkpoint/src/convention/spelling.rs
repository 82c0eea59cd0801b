//! How makers name the parts of a quantised tensor, and whether those parts fit a scheme.

use safetensors::Dtype;
use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::{Block, ScaleType, Scheme, TensorScale};

use super::storage::{element_bits, is_packed};
use super::{Convention, Scaling, TensorScaleKind};
use crate::model::dtype::{narrow_format, wide_type};
use crate::model::{Tensor, as_matrix};

/// The endings that turn a plain tensor's name into those of its parts.
#[derive(Debug)]
pub(super) struct Spelling {
    /// Whose it is, where no config says.
    pub(super) convention: Convention,
    pub(super) codes: &'static str,
    pub(super) scales: &'static str,
    pub(super) tensor_scale: Option<(&'static str, TensorScaleKind)>,
    /// Whether the codes have an axis of their own for the bytes of a block.
    block_axis: bool,
    transposed: bool,
}

const fn spelling(convention: Convention, codes: &'static str, scales: &'static str) -> Spelling {
    Spelling { convention, codes, scales, tensor_scale: None, block_axis: false, transposed: false }
}

/// The first one whose parts are all present applies.
pub(super) const SPELLINGS: &[Spelling] = &[
    Spelling {
        tensor_scale: Some(("_global_scale", TensorScale::Divisor)),
        ..spelling(Convention::CompressedTensors, "_packed", "_scale")
    },
    spelling(Convention::CompressedTensors, "_packed", "_scale"),
    Spelling {
        block_axis: true,
        transposed: true,
        ..spelling(Convention::GptOss, "_blocks", "_scales")
    },
    Spelling { block_axis: true, ..spelling(Convention::GptOss, ".blocks", ".scales") },
    Spelling {
        tensor_scale: Some(("_scale_2", TensorScale::Multiplier)),
        ..spelling(Convention::ModelOpt, "", "_scale")
    },
    spelling(Convention::CompressedTensors, "", "_scale"),
    spelling(Convention::DeepSeekFp8, "", "_scale_inv"),
];

/// Tensors whose names say that they belong together.
#[derive(Debug, Clone, Copy)]
pub(super) struct Parts<'a> {
    pub(super) name: &'a str,
    pub(super) spelling: &'static Spelling,
    pub(super) codes: &'a Tensor,
    pub(super) scales: &'a Tensor,
    pub(super) tensor_scale: Option<(&'a Tensor, TensorScaleKind)>,
}

impl<'a> Parts<'a> {
    pub(super) fn tensors(&self) -> impl Iterator<Item = &'a Tensor> + use<'a> {
        [self.codes, self.scales].into_iter().chain(self.tensor_scale.map(|(tensor, _)| tensor))
    }

    /// The schemes to try where there is no config: those whose definition fixes the block.
    pub(super) fn self_evident_schemes(&self) -> Vec<Scheme> {
        let mut schemes = vec![Scheme::NVFP4, Scheme::MXFP4, Scheme::MXFP6_E2M3];
        if self.spelling.codes != "_packed" {
            schemes.push(Scheme::MXFP6_E3M2);
        }
        schemes.extend([Scheme::MXFP8_E4M3, Scheme::FP8_TENSOR, Scheme::FP8_CHANNEL]);
        schemes
    }

    /// The shape in values and the scaling, if the parts' types and shapes are those of `scheme`.
    pub(super) fn fit(&self, scheme: Scheme) -> Option<(Vec<usize>, Scaling<'a>)> {
        let scheme = self.with_stored_types(scheme)?;
        let shape = self.shape_in_values(scheme)?;
        let [stack @ .., rows, columns] = &shape[..] else { return None };
        let matrices = stack.iter().product();
        let grid = scheme.scale_grid([*rows, *columns]);
        let scales_fit = match scheme.block() {
            Block::Tensor => {
                self.scales.len() == 1
                    || self.scales.shape.starts_with(stack) && self.scales.len() == matrices
            }
            Block::Row if *self.scales.shape == [stack, &[*rows]].concat() => true,
            _ => *self.scales.shape == [stack, &grid].concat(),
        };
        let tensor_scale_fits = match self.tensor_scale {
            Some((tensor, _)) => {
                scheme.has_tensor_scale()
                    && tensor.dtype == Dtype::F32
                    && [1, matrices].contains(&tensor.len())
            }
            None => !scheme.has_tensor_scale(),
        };
        let shared = scheme.block() == Block::Tensor && self.scales.len() == 1;
        let scaling = Scaling {
            scheme,
            matrices: if shared || as_matrix(&shape).contains(&0) { 1 } else { matrices },
            scales: self.scales,
            tensor_scale: self.tensor_scale,
            transposed: self.spelling.transposed,
        };
        (scales_fit && tensor_scale_fits).then_some((shape, scaling))
    }

    /// A config leaves the kind of FP8, and the type of its scales, to the tensors.
    fn with_stored_types(&self, mut scheme: Scheme) -> Option<Scheme> {
        match narrow_format(self.codes.dtype) {
            Some(format) if format == scheme.element() => {}
            Some(format)
                if format.bits() == 8 && format != FloatFormat::E8M0 && !is_packed(scheme) =>
            {
                scheme = scheme.with_element(format).ok()?;
            }
            None if self.codes.dtype == Dtype::U8 && is_packed(scheme) => {}
            _ => return None,
        }
        match (scheme.scale_type(), self.scales.dtype) {
            (ScaleType::E8M0, Dtype::U8 | Dtype::F8_E8M0) | (ScaleType::E4M3, Dtype::F8_E4M3) => {
                Some(scheme)
            }
            (ScaleType::Float(_), Dtype::F8_E8M0) => scheme.with_scale_type(ScaleType::E8M0).ok(),
            (ScaleType::Float(_), dtype) => {
                scheme.with_scale_type(ScaleType::Float(wide_type(dtype)?)).ok()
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
        let (row_bits, bits) = (last * self.codes.dtype.bitsize(), element_bits(scheme));
        shape.push(row_bits / bits);
        (row_bits % 8 == 0 && row_bits % bits == 0).then_some(shape)
    }
}
