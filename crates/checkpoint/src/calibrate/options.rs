//! Where calibration gets its statistics.

use std::path::PathBuf;

/// How [`quantize`](crate::quantize()) learns which errors matter to a model.
///
/// ```no_run
/// use tensorbits_checkpoint::{Calibration, CalibrationText, QuantizeOptions, quantize};
/// use tensorbits_quant::Scheme;
///
/// let mut options = QuantizeOptions::new(Scheme::NVFP4);
/// options.calibration = Some(Calibration::Text(CalibrationText::default()));
/// let report = quantize("SmolLM2", "SmolLM2-nvfp4", &options)?;
/// println!("{:?}", report.calibration.and_then(|calibration| calibration.held_back));
/// # Ok::<(), tensorbits_checkpoint::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Calibration {
    /// Runs the model on text, one layer at a time. A run that was stopped goes on where it was
    /// when it is repeated with the same source, destination and options.
    Text(CalibrationText),
    /// Reads an imatrix of llama.cpp, or a file that the Python package's helper wrote.
    Statistics(PathBuf),
}

/// The text to calibrate on. By default the model samples it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CalibrationText {
    /// A file of UTF-8 text, or a `.jsonl` file of texts or chats.
    pub file: Option<PathBuf>,
    /// The most tokens to calibrate on. A sixteenth as many more are held back for the report. The
    /// default is 16,384, or twice the width of the model's widest input if that is more.
    pub tokens: Option<usize>,
    /// A `tokenizer.json` to use in place of the model's.
    pub tokenizer: Option<PathBuf>,
}
