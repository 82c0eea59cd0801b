//! `tensorbits compare`

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use tensorbits::checkpoint::{CompareOptions, CompareReport, Comparison, KeepReason, compare};
use tensorbits::quant::Scheme;

use super::quantize::Choice;
use crate::listing::{self, count, decibels, size, table};
use crate::output::Output;
use crate::plot;
use crate::work::Work;

/// Tensors named for each scheme.
const WORST: usize = 3;

/// Measure the size and error of each scheme, in one pass and without writing a model
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A .safetensors file, or a folder with config.json and safetensors weights
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// The schemes to compare, with commas between them [default: all]
    #[arg(long, value_name = "SCHEME", value_delimiter = ',')]
    to: Vec<Scheme>,
    /// Draw the error by layer and scheme
    #[arg(long, value_name = "FILE.svg", value_parser = PathBufValueParser::new().try_map(svg_path))]
    plot: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    work: Work,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// The plot replaces an earlier file unasked, so a slip must not let it replace anything else.
fn svg_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    is_svg.then_some(path).ok_or("the name must end in .svg")
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        if let (Some(Ok(plot)), Ok(source)) =
            (self.plot.as_ref().map(fs::canonicalize), fs::canonicalize(&self.source))
        {
            ensure!(plot != source, "will not write {}: it is the source", plot.display());
        }
        let mut options = CompareOptions::default();
        (options.schemes, options.skip, options.include) =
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
        replace(path, plot::draw(&report).as_bytes())
            .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
    }
}

/// Writes beside `path` and renames, so that a link is replaced and not followed.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let parent = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(".".as_ref());
    fs::create_dir_all(parent)?;
    let mut file = tempfile::Builder::new().make_in(parent, |name| fs::File::create_new(name))?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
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
        let (scheme, rule) = (result.scheme.to_string(), result.rule.to_string());
        vec![scheme, rule, size(result.output_bytes), bits, sqnr, note]
    }));
    table(out, &rows, &[2, 3, 4])?;

    writeln!(out, "Worst tensors:")?;
    let rows = report.schemes.iter().flat_map(|Comparison { result, .. }| {
        result.worst(WORST).into_iter().enumerate().map(|(rank, (name, sqnr_db))| {
            let scheme = if rank == 0 { result.scheme.to_string() } else { String::new() };
            vec![scheme, decibels(sqnr_db), name.into()]
        })
    });
    table(out, &rows.collect::<Vec<_>>(), &[1])
}
