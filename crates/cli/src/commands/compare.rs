//! `tensorbits compare`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use tensorbits::checkpoint::{
    AgainstReport, CompareOptions, CompareReport, Comparison, KeepReason, Target, compare,
    compare_against,
};

use super::quantize::Choice;
use crate::listing::{self, count, decibels, size, table};
use crate::output::{Output, printable};
use crate::plot;
use crate::work::Work;

/// Tensors named for each scheme.
const WORST: usize = 3;

/// Measure the size and error of each scheme, in one pass and without writing a model
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A .safetensors or .gguf file, or a folder with config.json and safetensors weights
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// The schemes to compare, with commas between them [default: all]
    #[arg(long, value_name = "SCHEME", value_delimiter = ',')]
    to: Vec<Target>,
    /// Measure this quantised model against SRC instead
    #[arg(long, value_name = "QUANTISED", conflicts_with_all = ["to", "plot", "skip", "include"])]
    against: Option<PathBuf>,
    /// Draw the error by layer and scheme
    #[arg(long, value_name = "FILE.svg", value_parser = PathBufValueParser::new().try_map(plot::svg_path))]
    plot: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    work: Work,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        if let Some(quantized) = &self.against {
            let report =
                self.work.run(|monitor| compare_against(&self.source, quantized, &monitor))?;
            return if self.json {
                listing::json(out, &report)
            } else {
                Ok(print_against(out, &report)?)
            };
        }
        plot::refuse_sources(self.plot.as_deref(), [&self.source])?;
        let mut options = CompareOptions::default();
        (options.targets, options.skip, options.include) =
            (self.to, self.choice.skip, self.choice.include);
        let report = self.work.run(|monitor| {
            options.monitor = monitor;
            compare(&self.source, &options)
        })?;
        if self.json {
            listing::json(out, &report)?;
        } else {
            print(out, &report)?;
        }
        let Some(path) = &self.plot else { return Ok(()) };
        plot::save(path, &plot::draw(&report))
    }
}

fn print(out: &mut Output, report: &CompareReport) -> io::Result<()> {
    let most = report.schemes.iter().map(|scheme| scheme.result.quantized.len()).max().unwrap_or(0);
    writeln!(
        out,
        "Quantising {} of a model of {}:",
        count(most, "tensor"),
        size(report.source_bytes)
    )?;
    let mut rows =
        vec![["scheme", "rule", "size", "bits/weight", "SQNR"].map(String::from).to_vec()];
    rows.extend(report.schemes.iter().map(|Comparison { result, writable, .. }| {
        let note = match result
            .kept
            .iter()
            .map(|tensor| tensor.reason)
            .filter(|r| matches!(r, KeepReason::Width | KeepReason::Loader))
            .min()
        {
            Some(reason) if result.quantized.len() < most => {
                format!("keeps {} more: {reason}", most - result.quantized.len())
            }
            _ if !writable => "for bare files only".into(),
            _ => String::new(),
        };
        let [bits, sqnr] = result.loss.map_or(["-".into(), "-".into()], |loss| {
            [format!("{:.2}", result.bits_per_weight), decibels(loss.sqnr_db)]
        });
        let (scheme, rule) = (result.target.to_string(), result.rule.to_string());
        vec![scheme, rule, size(result.output_bytes), bits, sqnr, note]
    }));
    table(out, &rows, &[2, 3, 4])?;

    writeln!(out, "Worst tensors:")?;
    let rows = report.schemes.iter().flat_map(|Comparison { result, .. }| {
        result.worst(WORST).into_iter().enumerate().map(|(rank, (name, sqnr_db))| {
            let scheme = if rank == 0 { result.target.to_string() } else { String::new() };
            vec![scheme, decibels(sqnr_db), name.into()]
        })
    });
    table(out, &rows.collect::<Vec<_>>(), &[1])
}

fn print_against(out: &mut Output, report: &AgainstReport) -> io::Result<()> {
    writeln!(
        out,
        "{} quantised at {:.2} bits per weight: {} from {}",
        count(report.quantized.len(), "tensor"),
        report.bits_per_weight,
        size(report.output_bytes),
        size(report.source_bytes),
    )?;
    writeln!(out, "SQNR {} overall. Worst tensors:", decibels(report.sqnr_db))?;
    let mut worst = Vec::from_iter(&report.quantized);
    worst.sort_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db));
    let rows = worst.iter().take(WORST).map(|tensor| {
        vec![tensor.scheme.clone(), decibels(tensor.sqnr_db), tensor.name.to_string()]
    });
    table(out, &rows.collect::<Vec<_>>(), &[1])?;
    let Some(first) = report.changed.first() else { return Ok(()) };
    writeln!(
        out,
        "{} changed too, such as {}. If scales or rotations were folded in, use `evaluate`.",
        count(report.changed.len(), "plain tensor"),
        printable(&first.name),
    )
}
