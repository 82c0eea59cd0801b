//! The makers whose conventions are known.

use std::fmt;

use serde::{Serialize, Serializer};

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
    /// ComfyUI's single files.
    ComfyUi,
    /// Mistral's `consolidated.safetensors`.
    Mistral,
    /// Meta's FP8, whose `quant_method` is `fbgemm_fp8`.
    Fbgemm,
    /// The block types of llama.cpp.
    Gguf,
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
            Self::ComfyUi => "comfyui",
            Self::Mistral => "mistral",
            Self::Fbgemm => "fbgemm",
            Self::Gguf => "gguf",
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
