//! What calibration did and gained.

use serde::{Deserialize, Serialize};

/// The calibration of one [`quantize`](crate::quantize()) call.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CalibrationReport {
    /// Where the statistics came from.
    pub source: CalibrationSource,
    /// The tokens behind them.
    pub tokens: u64,
    /// How many quantised matrices had statistics. The others were quantised without.
    pub matrices: usize,
    /// Whether rotations were folded into the weights. The model's function stays the same, but its
    /// tensors no longer resemble the source's.
    pub rotated: bool,
    /// How many layers an earlier, interrupted run had finished.
    pub resumed_layers: usize,
    /// The model on other tokens. It is `None` for a file of statistics and in a dry run.
    pub held_back: Option<HeldBack>,
    /// What happened to single matrices.
    #[serde(flatten)]
    pub notes: CalibrationNotes,
}

impl CalibrationReport {
    pub(super) fn planned(source: CalibrationSource, tokens: u64, matrices: usize) -> Self {
        let notes = CalibrationNotes::default();
        Self { source, tokens, matrices, rotated: false, resumed_layers: 0, held_back: None, notes }
    }
}

/// Where statistics come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CalibrationSource {
    /// Running the model on text that it sampled.
    SampledText,
    /// Running the model on a file of text.
    TextFile,
    /// A file of statistics.
    StatisticsFile,
}

/// The matrices whose statistics were weak, by name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CalibrationNotes {
    /// Those whose factorisation failed at first, with the damping under which it succeeded.
    pub raised_damping: Vec<(String, f32)>,
    /// Those that saw fewer tokens than they have inputs, as rare experts do.
    pub few_tokens: Vec<String>,
}

/// How the quantised layers predict tokens that they were not calibrated on.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct HeldBack {
    /// How many there were.
    pub tokens: usize,
    /// The mean KL divergence from the original's predictions, in nats a token.
    pub kl: f64,
    /// The standard error of that mean.
    pub kl_standard_error: f64,
    /// The same divergence for weights that are quantised without calibration.
    pub uncalibrated_kl: f64,
    /// Each quantised attention and MLP, from the one that loses most.
    pub modules: Vec<ModuleLoss>,
}

/// What one attention or MLP adds to the error of the residual stream.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ModuleLoss {
    /// Its name, which `skip` takes.
    pub name: String,
    /// Its share, from 0 to 1, of all such growth in the tokens' squared relative error.
    pub share: f64,
}
