//! The tools whose arithmetic can be followed to the bit.

use std::fmt;
use std::str::FromStr;

use tensorbits_minifloat::{FloatFormat, same_name};

use crate::error::{list, quoted};
use crate::{Block, QuantError, ScaleRule, ScaleType, Scheme};

/// A tool whose bytes [`Quantizer::like`](crate::Quantizer::like) reproduces, as it runs on a CPU.
/// Makers of one scheme differ in the order of their operations, and in tiny and zero blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Maker {
    /// torchao 0.18: NVFP4, and MX floats under `floor`, `ceil`, `rceil` and `even`. Its MX blocks
    /// with the scale byte 0 decode too small, and so do these.
    Torchao,
    /// llmcompressor 0.15: NVFP4, MXFP4, MXFP6 E2M3, MXFP8 E4M3, scaled FP8 and integers without
    /// zero points. It rounds its steps to the type of the values.
    Llmcompressor,
    /// NVIDIA's ModelOpt 0.49: NVFP4.
    ModelOpt,
}

impl Maker {
    /// Every maker.
    pub const ALL: [Self; 3] = [Self::Torchao, Self::Llmcompressor, Self::ModelOpt];

    /// The name that [`FromStr`] takes.
    pub const fn name(self) -> &'static str {
        ["torchao", "llmcompressor", "modelopt"][self as usize]
    }

    /// Whether the tool has a recipe for `scheme` under `rule`.
    pub fn makes(self, scheme: Scheme, rule: ScaleRule) -> bool {
        let element = scheme.element();
        let is_mx =
            scheme.scale_type() == ScaleType::E8M0 && matches!(scheme.block(), Block::Run(_));
        let is_standard = rule == scheme.standard_rule();
        let mx_floats = [FloatFormat::E2M1, FloatFormat::E2M3, FloatFormat::E4M3FN];
        match self {
            _ if scheme == Scheme::NVFP4 => is_standard,
            Self::Torchao => {
                let more = [FloatFormat::E3M2, FloatFormat::E5M2];
                let has_element = mx_floats.contains(&element) || more.contains(&element);
                is_mx && has_element && rule != ScaleRule::Search
            }
            Self::Llmcompressor if is_mx => is_standard && mx_floats.contains(&element),
            Self::Llmcompressor => {
                is_standard
                    && scheme.is_plain()
                    && matches!(scheme.scale_type(), ScaleType::Float(_))
                    && (element == FloatFormat::E4M3FN || element.is_integer())
            }
            Self::ModelOpt => false,
        }
    }
}

impl fmt::Display for Maker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Maker {
    type Err = QuantError;

    /// Takes a maker's name in any letter case.
    fn from_str(text: &str) -> Result<Self, QuantError> {
        Self::ALL.into_iter().find(|maker| same_name(text, maker.name())).ok_or_else(|| {
            let expected = format!("one of the makers {}", list(Self::ALL));
            QuantError::Unknown { expected, found: quoted(text) }
        })
    }
}
