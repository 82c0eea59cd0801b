//! What a model is quantised to: a scheme, or one of llama.cpp's mixes around it.

use std::fmt;
use std::str::FromStr;

use tensorbits_quant::{QuantError, Scheme};

/// A scheme such as `nvfp4`, or a GGUF mix such as `q4_k_m`.
///
/// ```
/// use tensorbits_checkpoint::{Mix, Target};
/// use tensorbits_quant::Scheme;
///
/// let target: Target = "Q4_K_M".parse()?;
/// assert_eq!((target.scheme, target.mix), (Scheme::Q4_K, Some(Mix::Medium)));
/// assert_eq!(target.to_string(), "q4_k_m");
/// # Ok::<(), tensorbits_quant::QuantError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The scheme of most matrices.
    pub scheme: Scheme,
    /// How many get more bits. Only `q4_k` and `q5_k` have a choice, and only in a GGUF file.
    pub mix: Option<Mix>,
}

/// The `_s` or `_m` at the end of a mix's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mix {
    /// Few matrices get more bits.
    Small,
    /// Half of the value and down projections get 6 bits. It is what `q4_k` and `q5_k` alone mean.
    Medium,
}

impl Target {
    pub(crate) const MIXES: [Self; 4] = [
        Self { scheme: Scheme::Q4_K, mix: Some(Mix::Small) },
        Self { scheme: Scheme::Q4_K, mix: Some(Mix::Medium) },
        Self { scheme: Scheme::Q5_K, mix: Some(Mix::Small) },
        Self { scheme: Scheme::Q5_K, mix: Some(Mix::Medium) },
    ];
}

impl From<Scheme> for Target {
    fn from(scheme: Scheme) -> Self {
        Self { scheme, mix: None }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = match self.mix {
            None => "",
            Some(Mix::Small) => "_s",
            Some(Mix::Medium) => "_m",
        };
        f.pad(&format!("{}{ending}", self.scheme))
    }
}

impl FromStr for Target {
    type Err = QuantError;

    fn from_str(text: &str) -> Result<Self, QuantError> {
        match Self::MIXES.into_iter().find(|mix| mix.to_string().eq_ignore_ascii_case(text)) {
            Some(mix) => Ok(mix),
            None => text.parse::<Scheme>().map(Self::from).map_err(|mut error| {
                if let QuantError::Unknown { expected, .. } = &mut error
                    && expected.starts_with("one of the schemes")
                {
                    expected.extend(Self::MIXES.map(|mix| format!(", {mix}")));
                }
                error
            }),
        }
    }
}
