//! `tensorbits quantize`

use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Context;
use tensorbits::checkpoint::{
    Activations, Engine, Error, QuantizeOptions, QuantizeReport, Target, quantize,
};
use tensorbits::quant::{ScaleRule, Scheme};

use crate::calibration;
use crate::files::{self, Files};
use crate::listing::{self, count, decibels, fold, size, table};
use crate::output::{Output, printable};
use crate::work::Work;

/// Quantise a safetensors file, a model folder or a GGUF file
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A .safetensors or .gguf file, or a folder with config.json and safetensors weights
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// The file or folder to write
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// mxfp4, mxfp6, mxfp8, nvfp4, fp8_tensor, fp8_channel, fp8_block, int4, int4_g64, int4_g32 or
    /// int8; for a file also mxfp6_e3m2, mxfp8_e5m2 or mxint8; for GGUF q8_0, q6_k, q5_k_m, q5_k_s, q5_0,
    /// q4_k_m, q4_k_s, q4_0, iq4_nl, iq4_xs, mxfp4 or nvfp4
    #[arg(long, value_name = "SCHEME")]
    to: Target,
    /// Write the best folder for transformers, vllm or sglang [default: one that none of them loads
    /// wrongly]
    #[arg(long = "for", value_name = "ENGINE", value_parser = parsed::<Engine>)]
    engine: Option<Engine>,
    /// Whether engines quantise the layers' inputs too: none, dynamic, or static with calibration
    /// [default: dynamic for 8-bit schemes in vllm and sglang, and where experts need it]
    #[arg(long, value_name = "KIND", value_parser = parsed::<Activations>)]
    activations: Option<Activations>,
    /// Give the layers that match another scheme, as in '*.experts.*=nvfp4'
    #[arg(long = "use", value_name = "GLOB=SCHEME", value_parser = pattern_and_scheme)]
    uses: Vec<(String, Scheme)>,
    /// How scales are chosen: search, floor, ceil, rceil or even for MX, search or max for NVFP4,
    /// max for FP8 [default: the first of these]
    #[arg(long, value_name = "RULE")]
    scale: Option<ScaleRule>,
    #[command(flatten)]
    choice: Choice,
    /// The source's name on the hub, for the output's card [default: the name that its place in the
    /// hub's cache gives]
    #[arg(long, value_name = "OWNER/NAME")]
    base_model: Option<String>,
    /// Take the table of architectures from this file, as `cargo xtask engines` writes it
    #[arg(long, value_name = "FILE")]
    architectures: Option<PathBuf>,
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
    #[command(flatten)]
    calibration: calibration::Flags,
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

/// clap names the option and its value itself, so only the problem is passed on.
fn parsed<T: FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error| match error {
        Error::InvalidOption { problem, .. } => problem,
        other => other.to_string(),
    })
}

fn pattern_and_scheme(text: &str) -> anyhow::Result<(String, Scheme)> {
    let (pattern, scheme) = text.rsplit_once('=').context("expected a pattern, = and a scheme")?;
    Ok((pattern.into(), scheme.parse()?))
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let mut options = QuantizeOptions::new(self.to.scheme);
        options.mix = self.to.mix;
        options.rule = self.scale;
        options.dry_run = self.dry_run;
        options.bare = self.bare;
        options.copy = self.files.copy;
        options.follow_links = self.files.follow_links;
        options.force = self.files.force;
        (options.skip, options.include) = (self.choice.skip, self.choice.include);
        options.uses = self.uses;
        options.engine = self.engine;
        options.activations = self.activations;
        options.architectures = self.architectures;
        options.base_model = self.base_model;
        options.calibration = self.calibration.calibration();
        let work = if options.calibration.is_some() { self.work.lengthy() } else { self.work };
        let report = work.run(|monitor| {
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
        if let Some(calibrated) = &report.calibration {
            calibration::print(out, calibrated, result.quantized.len(), report.dry_run)?;
        }
        for engine in &report.engines {
            writeln!(out, "{}", printable(&engine.to_string()))?;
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
        result.target,
        result.rule,
        if *dry_run { ":" } else { "" },
    )?;
    // A dry run lists every tensor, and a real one those that have another scheme.
    let listed = result.quantized.iter().filter(|tensor| *dry_run || tensor.scheme.is_some());
    let groups = fold(listed.map(|tensor| {
        let scheme = tensor.scheme.map(|scheme| format!(" in {scheme}")).unwrap_or_default();
        (tensor.name, format!("{:?}{scheme}", tensor.shape))
    }));
    let rows = groups.iter().map(|group| [group.cells(), vec![group.details.clone()]].concat());
    table(out, &rows.collect::<Vec<_>>(), &[1])?;
    if report.unit_scale_experts > 0 {
        writeln!(
            out,
            "  The experts have a tensor scale of 1, the only one that transformers loads right.\n  \
             With --for another engine they get the usual one, and less error."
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
