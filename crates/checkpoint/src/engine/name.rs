//! The engines, and what one may make of a model folder.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// A program that loads model folders.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Engine {
    /// Hugging Face transformers, with compressed-tensors installed.
    Transformers,
    /// vLLM.
    Vllm,
    /// SGLang.
    Sglang,
}

impl Engine {
    /// Every engine, in the order of reports.
    pub const ALL: [Self; 3] = [Self::Transformers, Self::Vllm, Self::Sglang];

    /// Without a chosen engine, layers that this one cannot load are kept.
    pub(crate) const BASELINE: Self = Self::Transformers;

    /// The name in options and reports, such as `vllm`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Transformers => "transformers",
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Engine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|engine| engine.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::invalid_option("engine", text, format!("expected one of {names}"))
        })
    }
}

/// What an engine makes of a model folder. Where several apply, the greatest is what happens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It loads the weights rightly.
    Loads,
    /// Such a model was never tried in it.
    Untried,
    /// It raises no error, and the weights are wrong.
    Wrong,
    /// It stops with an error.
    Fails,
}
