//! An engine is data: no other file works round one by name.
//!
//! These rules hold for every architecture, and each ends with the version that it was seen in. What
//! differs between architectures is in their table.

use tensorbits_minifloat::FloatType;
use tensorbits_quant::Scheme;

use self::Experts::{Error, Right, Wrong, WrongUnlessTried};
use self::Inputs::{Plain, Quantized, QuantizedOn};
use super::form::{Activations, Form, short_name};
use super::name::Engine;
use crate::convention::maker::Convention;

/// Schemes that an engine loads in one way.
#[derive(Debug)]
pub(crate) struct Takes {
    schemes: &'static [&'static str],
    way: (Convention, Activations),
    pub(crate) experts: Experts,
    pub(crate) inputs: Inputs,
    seen: &'static str,
}

/// What becomes of routed experts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Experts {
    Right,
    Error,
    Wrong,
    /// The loaders of some architectures leave them unfilled.
    WrongUnlessTried,
}

/// What becomes of the inputs of quantised layers. It is not always what the config asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inputs {
    Plain,
    Quantized,
    QuantizedOn(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Quirk {
    /// It drops the tensor scale of a routed expert, so only a scale of 1 loads right.
    DropsExpertTensorScale,
    /// Its kernel reads subnormal NVFP4 block scales as zero, unless the model has this type. Most
    /// block scales are subnormal under a tensor scale of 1.
    ZeroesSubnormalScalesUnless(FloatType),
    /// It unpacks the experts of every layer, even those in `ignore`, and all by one scheme. Only an
    /// FP8 group lets plain experts through.
    UnpacksAllExperts,
    /// It decodes in the first call, to bf16, and takes new heads for quantised. `dequantize` in the
    /// config cures all that, but then it decodes all linear layers by one scheme.
    DecodesLate,
    /// It finds the height of a tile by dividing a weight's rows by those of its scales.
    DividesRowsByScales,
    /// Each part of a fused layer but the last must be whole tiles.
    FusesWholeTiles,
    /// In some models it loads the shared expert as one more routed expert.
    FusesSharedExpert,
    /// In Llama 4, once it has met a stack of experts, it takes all later experts for stacks.
    ExpectsMoreStacks,
    /// It takes the size of tiles only from the group that names all linear layers.
    ReadsTilesFromLinearGroup,
    /// In some models it takes a quantised head for a plain one.
    MayMisreadHead,
    /// It has names of its own for the layers of towers.
    RenamesTowers,
    /// It splits the head by words, which the scales of tiles cannot follow.
    SplitsHeadByWords,
    /// It runs this scheme only in a bf16 model.
    NeedsBf16For(&'static str),
}

#[derive(Debug)]
pub(crate) struct Rules {
    /// The best way to load a scheme comes first.
    takes: &'static [Takes],
    quirks: &'static [(Quirk, &'static str)],
}

const WEIGHT_ONLY: (Convention, Activations) = (Convention::CompressedTensors, Activations::None);
const DYNAMIC: (Convention, Activations) = (Convention::CompressedTensors, Activations::Dynamic);
const STATIC: (Convention, Activations) = (Convention::CompressedTensors, Activations::Static);
const DEEPSEEK: (Convention, Activations) = (Convention::DeepSeekFp8, Activations::Dynamic);
const GPT_OSS: (Convention, Activations) = (Convention::GptOss, Activations::None);

const FP8: &[&str] = &["fp8_tensor", "fp8_channel"];
const INTEGERS: &[&str] = &["int4", "int4_g64", "int4_g32", "int8"];
const ADA: Inputs = QuantizedOn("Ada and later");
const BLACKWELL: Inputs = QuantizedOn("Blackwell, and ROCm with MX");

const fn takes(
    schemes: &'static [&'static str],
    way: (Convention, Activations),
    experts: Experts,
    inputs: Inputs,
    seen: &'static str,
) -> Takes {
    Takes { schemes, way, experts, inputs, seen }
}

const TRANSFORMERS: Rules = Rules {
    takes: &[
        takes(FP8, WEIGHT_ONLY, Right, Plain, "5.27.1"),
        takes(INTEGERS, WEIGHT_ONLY, Right, Plain, "5.27.1"),
        takes(&["nvfp4", "mxfp4", "mxfp6"], WEIGHT_ONLY, Right, Plain, "5.27.1"),
        // It multiplies 8-bit experts by their scales with no thought of blocks.
        takes(&["mxfp8", "fp8_block"], WEIGHT_ONLY, Error, Plain, "5.27.1"),
        takes(&["mxfp8", "fp8_block"], DYNAMIC, Error, Plain, "5.27.1"),
        takes(FP8, DYNAMIC, Right, Plain, "5.27.1"),
        takes(&["mxfp4", "mxfp6"], DYNAMIC, Right, Plain, "5.27.1"),
        takes(&["int8"], DYNAMIC, Wrong, Plain, "5.27.1"),
        takes(&["fp8_block"], DEEPSEEK, Right, ADA, "5.27.1"),
        takes(&["mxfp4"], GPT_OSS, Right, Plain, "5.27.1"),
        takes(&["nvfp4", "fp8_tensor", "fp8_channel"], STATIC, Right, Plain, "5.27.1"),
    ],
    quirks: &[
        (Quirk::DropsExpertTensorScale, "5.27.1"),
        (Quirk::UnpacksAllExperts, "5.27.1"),
        (Quirk::DecodesLate, "5.27.1"),
        (Quirk::DividesRowsByScales, "5.27.1"),
    ],
};

const VLLM: Rules = Rules {
    takes: &[
        takes(&["fp8_block"], DEEPSEEK, Right, ADA, "0.36.0"),
        takes(&["fp8_tensor", "fp8_channel", "fp8_block"], DYNAMIC, Right, ADA, "0.36.0"),
        takes(&["fp8_tensor", "fp8_channel", "fp8_block"], WEIGHT_ONLY, Error, Plain, "0.36.0"),
        takes(&["int8"], DYNAMIC, Right, Quantized, "0.36.0"),
        takes(&["int4", "int4_g64", "int4_g32"], WEIGHT_ONLY, Right, Plain, "0.36.0"),
        takes(&["int8"], WEIGHT_ONLY, Error, Plain, "0.36.0"),
        takes(&["nvfp4", "mxfp6"], WEIGHT_ONLY, Right, Plain, "0.36.0"),
        takes(&["mxfp8"], DYNAMIC, Right, BLACKWELL, "0.36.0"),
        // Where the GPU has MX units it uses them, whatever the config says.
        takes(&["mxfp4", "mxfp8"], WEIGHT_ONLY, Right, BLACKWELL, "0.36.0"),
        takes(&["mxfp4", "mxfp6"], DYNAMIC, Right, BLACKWELL, "0.36.0"),
        takes(&["mxfp4"], GPT_OSS, Right, Plain, "0.36.0"),
        takes(&["nvfp4"], STATIC, Right, QuantizedOn("Blackwell"), "0.36.0"),
        takes(&["fp8_tensor"], STATIC, Right, ADA, "0.36.0"),
        takes(&["fp8_channel"], STATIC, Error, ADA, "0.36.0"),
    ],
    quirks: &[
        (Quirk::ZeroesSubnormalScalesUnless(FloatType::Bf16), "0.36.0"),
        (Quirk::FusesWholeTiles, "0.36.0"),
        (Quirk::ExpectsMoreStacks, "0.36.0"),
        (Quirk::RenamesTowers, "0.36.0"),
        (Quirk::SplitsHeadByWords, "0.36.0"),
    ],
};

const SGLANG: Rules = Rules {
    takes: &[
        takes(&["fp8_block"], DEEPSEEK, Right, ADA, "1.0.1"),
        takes(&["fp8_tensor", "fp8_channel", "fp8_block"], DYNAMIC, Right, ADA, "1.0.1"),
        takes(FP8, WEIGHT_ONLY, Error, Plain, "1.0.1"),
        takes(&["int8"], DYNAMIC, Error, Quantized, "1.0.1"),
        takes(INTEGERS, WEIGHT_ONLY, Right, Plain, "1.0.1"),
        takes(&["nvfp4"], WEIGHT_ONLY, Right, Plain, "1.0.1"),
        takes(&["mxfp4"], WEIGHT_ONLY, WrongUnlessTried, Plain, "1.0.1"),
        // It expects scales for the experts' inputs, which this form lacks.
        takes(&["mxfp4"], DYNAMIC, Wrong, Plain, "1.0.1"),
        takes(&["mxfp4"], GPT_OSS, Right, Plain, "1.0.1"),
        takes(&["nvfp4"], STATIC, Right, QuantizedOn("Blackwell"), "1.0.1"),
        takes(&["fp8_tensor"], STATIC, Right, ADA, "1.0.1"),
        takes(&["fp8_channel"], STATIC, Error, ADA, "1.0.1"),
    ],
    quirks: &[
        (Quirk::ZeroesSubnormalScalesUnless(FloatType::F16), "1.0.1"),
        (Quirk::FusesWholeTiles, "1.0.1"),
        (Quirk::FusesSharedExpert, "1.0.1"),
        (Quirk::ReadsTilesFromLinearGroup, "1.0.1"),
        (Quirk::MayMisreadHead, "1.0.1"),
        (Quirk::RenamesTowers, "1.0.1"),
        (Quirk::SplitsHeadByWords, "1.0.1"),
        (Quirk::NeedsBf16For("mxfp4"), "1.0.1"),
    ],
};

impl Rules {
    pub(crate) fn of(engine: Engine) -> &'static Self {
        match engine {
            Engine::Transformers => &TRANSFORMERS,
            Engine::Vllm => &VLLM,
            Engine::Sglang => &SGLANG,
        }
    }

    /// The forms in which it loads `scheme`, the best first.
    pub(crate) fn forms(&self, scheme: Scheme) -> impl Iterator<Item = Form> {
        let name = short_name(scheme);
        let rows = self.takes.iter().filter(move |row| row.schemes.contains(&name));
        rows.map(move |row| Form { scheme, convention: row.way.0, activations: row.way.1 })
    }

    pub(crate) fn takes(&self, form: &Form) -> Option<&Takes> {
        let way = (form.convention, form.activations);
        self.takes.iter().find(|row| row.way == way && row.schemes.contains(&form.name()))
    }

    pub(crate) fn quirks(&self) -> impl Iterator<Item = Quirk> {
        self.quirks.iter().map(|(quirk, _)| *quirk)
    }

    pub(crate) fn has(&self, quirk: Quirk) -> bool {
        self.quirks().any(|own| own == quirk)
    }

    /// The oldest version that any of the rules was last seen in.
    pub(crate) fn version(&self) -> &'static str {
        let seen = self.takes.iter().map(|row| row.seen).chain(self.quirks.iter().map(|q| q.1));
        seen.min_by(|a, b| tensorbits_container::natural_order(a, b)).unwrap_or_default()
    }
}
