//! How a quantised layer is stored and declared.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use tensorbits_minifloat::FloatType;
use tensorbits_quant::{Block, ScaleType, Scheme};

use crate::convention::maker::Convention;
use crate::error::Error;

/// Whether a config asks engines to quantise the inputs of quantised layers too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activations {
    /// Inputs stay in 16 bits.
    None,
    /// The engine finds each input's scales as it runs, so no data is needed here.
    Dynamic,
    /// The file holds a scale for each layer's input, which takes calibration.
    Static,
}

impl fmt::Display for Activations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Dynamic => "dynamic",
            Self::Static => "static",
        })
    }
}

impl FromStr for Activations {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let all = [Self::None, Self::Dynamic, Self::Static];
        let problem =
            || Error::invalid_option("activations", text, "expected none, dynamic or static");
        all.into_iter().find(|one| one.to_string() == text).ok_or_else(problem)
    }
}

/// The scheme's name as engines have it. They know one kind of MXFP6 and one of MXFP8.
pub(crate) fn short_name(scheme: Scheme) -> &'static str {
    match scheme.name().unwrap_or_default() {
        "mxfp6_e2m3" => "mxfp6",
        "mxfp8_e4m3" => "mxfp8",
        name => name,
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Form {
    pub(crate) scheme: Scheme,
    pub(crate) activations: Activations,
    pub(crate) convention: Convention,
}

impl Form {
    pub(crate) fn weight_only(scheme: Scheme, convention: Convention) -> Self {
        Self { scheme, activations: Activations::None, convention }
    }

    pub(crate) fn name(&self) -> &'static str {
        short_name(self.scheme)
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.name().starts_with("int")
    }

    /// Engines take 8-bit integers in words, as they do narrower codes, unless inputs are quantised.
    pub(crate) fn is_packed(&self) -> bool {
        let is_in_words = self.is_integer()
            && self.activations == Activations::None
            && self.convention == Convention::CompressedTensors;
        self.scheme.element().bits() < 8 || is_in_words
    }

    /// How an engine quantises an input with a row for each token, unless it stays plain.
    pub(crate) fn input_scheme(&self) -> Option<Scheme> {
        match (self.activations, self.scheme.block()) {
            (Activations::None, _) => None,
            (Activations::Static, Block::Row) => self.scheme.with_block(Block::Tensor).ok(),
            (_, Block::Tile { columns, .. }) => self.scheme.with_block(Block::Run(columns)).ok(),
            // No kernel takes 6-bit inputs.
            _ if self.name() == "mxfp6" => Some(Scheme::MXFP8_E4M3),
            _ => Some(self.scheme),
        }
    }

    /// The trial that stands for it: loaders treat alike the forms that have the same tensors.
    pub(crate) fn trial(&self) -> &'static str {
        match self.convention {
            Convention::DeepSeekFp8 => "deepseek",
            Convention::GptOss => "gpt_oss",
            _ if self.is_integer() && self.is_packed() => "int4",
            _ if self.name() == "mxfp6" => "mxfp4",
            _ => self.name(),
        }
    }

    /// compressed-tensors keeps float scales in the weight's type, to which it would round them.
    pub(crate) fn stored_scheme(&self, weight: FloatType) -> Scheme {
        let is_rounded = self.convention == Convention::CompressedTensors
            && matches!(self.scheme.scale_type(), ScaleType::Float(_))
            && weight.size() == 2;
        let rounded = self.scheme.with_scale_type(ScaleType::Float(weight));
        rounded.ok().filter(|_| is_rounded).unwrap_or(self.scheme)
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.convention, self.activations) {
            (Convention::CompressedTensors, Activations::None) => {
                write!(f, "weight-only {}", self.scheme)
            }
            (Convention::CompressedTensors, activations) => {
                write!(f, "{} with {activations} activations", self.scheme)
            }
            (convention, _) => write!(f, "{} as {convention}", self.scheme),
        }
    }
}
