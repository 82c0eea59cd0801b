//! The flags of `quantize` that turn calibration on, and its part of the report.

use std::io::{self, Write};
use std::path::PathBuf;

use tensorbits::checkpoint::{
    Calibration, CalibrationReport, CalibrationSource, CalibrationText, HeldBack,
};

use crate::listing::count;
use crate::output::printable;

/// The modules that are named as losing most.
const WORST: usize = 4;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Calibration")]
pub(crate) struct Flags {
    /// Run the model on text, and choose the codes and scales that change its outputs least. It
    /// takes far longer, and resumes if it is interrupted
    #[arg(long)]
    calibrate: bool,
    /// Calibrate on this UTF-8 text, or .jsonl file of texts or chats [default: text that the
    /// model samples]
    #[arg(long, value_name = "FILE", requires = "calibrate")]
    text: Option<PathBuf>,
    /// The most tokens to calibrate on [default: 16384, and more for a wide model]
    #[arg(long, value_name = "N", requires = "calibrate")]
    tokens: Option<usize>,
    /// A tokenizer.json to use in place of the model's
    #[arg(long, value_name = "FILE", requires = "calibrate")]
    tokenizer: Option<PathBuf>,
    /// Calibrate from llama.cpp's imatrix, or from the statistics that the Python package has
    /// gathered, for any architecture
    #[arg(long, value_name = "FILE", conflicts_with_all = ["calibrate", "text", "tokens", "tokenizer"])]
    statistics: Option<PathBuf>,
}

impl Flags {
    pub(crate) fn calibration(self) -> Option<Calibration> {
        let mut text = CalibrationText::default();
        text.file = self.text;
        text.tokens = self.tokens;
        text.tokenizer = self.tokenizer;
        self.calibrate
            .then_some(Calibration::Text(text))
            .or(self.statistics.map(Calibration::Statistics))
    }
}

/// `quantized` counts all quantised matrices, with or without statistics.
pub(crate) fn print(
    out: &mut impl Write,
    report: &CalibrationReport,
    quantized: usize,
    dry_run: bool,
) -> io::Result<()> {
    let source = match report.source {
        CalibrationSource::SampledText => "of text sampled by the model",
        CalibrationSource::TextFile => "of the text",
        _ => "from the file of statistics",
    };
    let verb = if dry_run { "Would calibrate" } else { "Calibrated" };
    writeln!(out, "{verb} on {} {source}", count(report.tokens, "token"))?;
    if report.rotated {
        writeln!(out, "  Rotations are folded in, so adapters made for the source will not fit")?;
    }
    if report.resumed_layers > 0 {
        writeln!(out, "  Resumed after {}", count(report.resumed_layers, "layer"))?;
    }
    if report.matrices < quantized {
        let rest = count(quantized - report.matrices, "tensor");
        writeln!(out, "  No statistics, and so no calibration, for {rest}")?;
    }
    if let Some(first) = report.notes.few_tokens.first() {
        let tensors = count(report.notes.few_tokens.len(), "tensor");
        writeln!(
            out,
            "  {tensors} saw fewer tokens than they have inputs, such as {}",
            printable(first)
        )?;
    }
    let raised = &report.notes.raised_damping;
    if let Some((name, damping)) = raised.iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
        let tensors = count(raised.len(), "tensor");
        let name = printable(name);
        writeln!(
            out,
            "  The damping had to be raised for {tensors}, up to {damping:.2} for {name}"
        )?;
    }
    report.held_back.iter().try_for_each(|held_back| print_held_back(out, held_back))
}

fn print_held_back(out: &mut impl Write, held_back: &HeldBack) -> io::Result<()> {
    let HeldBack { tokens, kl, kl_standard_error, uncalibrated_kl, modules, .. } = held_back;
    writeln!(
        out,
        "KL to the original on {}: {kl:.4} ± {kl_standard_error:.4}, and {uncalibrated_kl:.4} \
         without calibration",
        count(*tokens, "other token"),
    )?;
    writeln!(out, "These add most of the error, and would gain most from --skip or --use:")?;
    modules.iter().take(WORST).try_for_each(|module| {
        writeln!(out, "  {:>3.0}%  {}", 100.0 * module.share, printable(&module.name))
    })
}
