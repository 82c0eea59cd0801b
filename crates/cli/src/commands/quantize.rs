//! `tensorbits quantize`

use std::io::Write;
use std::path::PathBuf;

use tensorbits::checkpoint::{QuantizeOptions, QuantizeReport, quantize};
use tensorbits::quant::{ScaleRule, Scheme};

use crate::files::{self, Files};
use crate::listing::{self, count, decibels, fold, size, table};
use crate::output::{Output, printable};
use crate::work::Work;

/// Quantise a safetensors file or a model folder
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A .safetensors file, or a folder with config.json and safetensors weights
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// The file or folder to write
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// mxfp4, mxfp6, mxfp8, nvfp4, fp8_tensor, fp8_channel or fp8_block; for a file also
    /// mxfp6_e3m2, mxfp8_e5m2 or mxint8
    #[arg(long, value_name = "SCHEME")]
    to: Scheme,
    /// How scales are chosen: search, floor, ceil, rceil or even for MX, search or max for NVFP4,
    /// max for FP8 [default: the first of these]
    #[arg(long, value_name = "RULE")]
    scale: Option<ScaleRule>,
    #[command(flatten)]
    choice: Choice,
    /// Show the plan and the final size from the headers alone, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Take a model folder's own file as SRC, though the model cannot load the result
    #[arg(long)]
    bare: bool,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    work: Work,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct Choice {
    /// Keep the tensors or modules that match, such as '*.down_proj' or model.layers.0
    #[arg(long, value_name = "GLOB")]
    pub(super) skip: Vec<String>,
    /// Quantise the layers that match though they are not known to load
    #[arg(long, value_name = "GLOB")]
    pub(super) include: Vec<String>,
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let mut options = QuantizeOptions::new(self.to);
        options.rule = self.scale;
        options.dry_run = self.dry_run;
        options.bare = self.bare;
        options.copy = self.files.copy;
        options.follow_links = self.files.follow_links;
        options.force = self.files.force;
        (options.skip, options.include) = (self.choice.skip, self.choice.include);
        let report = self.work.run(|monitor| {
            options.monitor = monitor;
            quantize(&self.source, &self.destination, &options)
        })?;
        if self.json {
            return listing::json(out, &report);
        }
        print_plan(out, &report)?;

        let QuantizeReport { result, source_bytes, .. } = &report;
        writeln!(
            out,
            "{} {}: {} from {} ({:.0}%), {:.2} bits per quantised weight",
            if report.dry_run { "Would write" } else { "Wrote" },
            printable(&self.destination.to_string_lossy()),
            size(result.output_bytes),
            size(*source_bytes),
            100.0 * result.output_bytes as f64 / *source_bytes as f64,
            result.bits_per_weight,
        )?;
        if result.loss.is_some_and(|loss| loss.sqnr_db == f64::INFINITY) {
            writeln!(out, "Every value is stored exactly")?;
        } else if let (Some(loss), [(name, worst)]) = (result.loss, &result.worst(1)[..]) {
            let (overall, worst) = (decibels(loss.sqnr_db), decibels(*worst));
            writeln!(out, "SQNR {overall} overall; worst tensor {} at {worst}", printable(name))?;
        }
        Ok(())
    }
}

fn print_plan(out: &mut Output, report: &QuantizeReport) -> anyhow::Result<()> {
    let QuantizeReport { result, dry_run, .. } = report;
    writeln!(
        out,
        "{} {} ({}) to {} with scale rule {}{}",
        if *dry_run { "Would quantise" } else { "Quantised" },
        count(result.quantized.len(), "tensor"),
        count(result.weights, "weight"),
        result.scheme,
        result.rule,
        if *dry_run { ":" } else { "" },
    )?;
    if *dry_run {
        let groups = fold(result.quantized.iter().map(|tensor| (tensor.name, tensor.shape)));
        let rows = groups.iter().map(|g| [g.cells(), vec![format!("{:?}", g.details)]].concat());
        table(out, &rows.collect::<Vec<_>>(), &[1])?;
    }
    if report.unit_scale_experts > 0 {
        writeln!(
            out,
            "  The experts have a tensor scale of 1, the only one that transformers loads right.\n  \
             For another loader, --include '*.experts.*' gives them the usual one and less error."
        )?;
    }
    if !result.kept.is_empty() {
        writeln!(out, "Kept {}:", count(result.kept.len(), "tensor"))?;
        let groups = fold(result.kept.iter().map(|tensor| (&*tensor.name, tensor.reason)));
        let rows = groups.iter().map(|g| [g.cells(), vec![g.details.to_string()]].concat());
        table(out, &rows.collect::<Vec<_>>(), &[1])?;
    }
    Ok(files::print(out, &report.files, &report.left_out)?)
}
