//! The makers' conventions. Each only maps tensor names, shapes and a config to schemes.

pub(crate) mod compressed_tensors;
pub(crate) mod declared;
mod deepseek;
pub(crate) mod modelopt;
pub(crate) mod modules;
pub(crate) mod native;
mod quark;
mod recognize;
mod signature;
mod spelling;
pub(crate) mod storage;

use std::fmt;

use serde::{Serialize, Serializer};
use tensorbits_minifloat::FloatFormat;
use tensorbits_quant::{Scheme, TensorScale};

pub(crate) use self::recognize::Contents;
use crate::model::Tensor;

/// A maker's way of storing quantised weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Convention {
    /// compressed-tensors, which llmcompressor writes and vLLM and transformers read.
    CompressedTensors,
    /// NVIDIA ModelOpt.
    ModelOpt,
    /// AMD Quark.
    Quark,
    /// DeepSeek's FP8, whose `quant_method` is `fp8`.
    DeepSeekFp8,
    /// gpt-oss's MXFP4 experts.
    GptOss,
    /// A bare file that [`quantize`](crate::quantize()) wrote.
    Tensorbits,
    /// Safetensors' own F4, F6 and F8 types, with no scales.
    Safetensors,
}

impl Convention {
    /// The name in reports, such as `compressed-tensors`.
    pub fn name(self) -> &'static str {
        match self {
            Self::CompressedTensors => "compressed-tensors",
            Self::ModelOpt => "modelopt",
            Self::Quark => "quark",
            Self::DeepSeekFp8 => "deepseek-fp8",
            Self::GptOss => "gpt-oss",
            Self::Tensorbits => "tensorbits",
            Self::Safetensors => "safetensors",
        }
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Convention {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// A quantised tensor whose parts were found to fit one another.
#[derive(Debug)]
pub(crate) struct Encoded<'a> {
    /// The name of the plain tensor.
    pub(crate) name: &'a str,
    pub(crate) convention: Convention,
    /// In values, as the codes are laid out.
    pub(crate) shape: Vec<usize>,
    pub(crate) codes: &'a Tensor,
    pub(crate) coding: Coding<'a>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Coding<'a> {
    Unscaled(FloatFormat),
    Scaled(Scaling<'a>),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Scaling<'a> {
    pub(crate) scheme: Scheme,
    /// How many matrices are stacked, each with blocks of its own.
    pub(crate) matrices: usize,
    pub(crate) scales: &'a Tensor,
    /// One f32 for the whole stack or for each matrix, and whether it multiplies or divides.
    pub(crate) tensor_scale: Option<(&'a Tensor, TensorScaleKind)>,
    /// Whether the plain tensor has its last two axes swapped.
    pub(crate) transposed: bool,
}

pub(crate) type TensorScaleKind = fn(f32) -> TensorScale;

impl<'a> Encoded<'a> {
    pub(crate) fn scaling(&self) -> Option<Scaling<'a>> {
        match self.coding {
            Coding::Unscaled(_) => None,
            Coding::Scaled(scaling) => Some(scaling),
        }
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &'a Tensor> + use<'a> {
        let scaling = self.scaling();
        let tensor_scale = scaling.and_then(|scaling| Some(scaling.tensor_scale?.0));
        [Some(self.codes), scaling.map(|scaling| scaling.scales), tensor_scale]
            .into_iter()
            .flatten()
    }

    /// The name of the scheme, whatever type its float scales have, or of the element format.
    pub(crate) fn scheme_name(&self) -> String {
        match self.coding {
            Coding::Unscaled(format) => format.name().into(),
            Coding::Scaled(Scaling { scheme, .. }) => {
                let alike = |known: &&Scheme| {
                    (known.element(), known.block()) == (scheme.element(), scheme.block())
                        && known.has_tensor_scale() == scheme.has_tensor_scale()
                };
                Scheme::ALL.iter().find(alike).unwrap_or(&scheme).to_string()
            }
        }
    }

    /// Turns a shape or a position from the order of the codes into that of the plain tensor.
    pub(crate) fn in_plain_order(&self, mut axes: Vec<usize>) -> Vec<usize> {
        if let (Some(Scaling { transposed: true, .. }), [.., a, b]) =
            (self.scaling(), &mut axes[..])
        {
            std::mem::swap(a, b);
        }
        axes
    }

    pub(crate) fn plain_shape(&self) -> Vec<usize> {
        self.in_plain_order(self.shape.clone())
    }
}
