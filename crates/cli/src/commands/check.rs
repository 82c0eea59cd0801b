//! `tensorbits check`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use tensorbits::checkpoint::{Finding, check};

use crate::failure::NotChecked;
use crate::listing::{self, count, table};
use crate::output::Output;
use crate::work::Work;

/// Look for bad weights and scales, and for an index or config that disagrees with the tensors
///
/// The exit status is 1 if a fault is found, and else 3 if the convention is not supported.
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A .safetensors or .gguf file, or a folder with config.json and safetensors weights
    #[arg(value_name = "SRC")]
    source: PathBuf,
    #[command(flatten)]
    work: Work,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let report = self.work.run(|monitor| check(&self.source, &monitor))?;
        let found = report.findings.len();
        if self.json {
            listing::json(out, &report)?;
        } else if found == 0 && report.not_checked.is_empty() {
            writeln!(out, "Checked {} and found no fault", count(report.tensors, "tensor"))?;
        } else {
            print_findings(out, &format!("Found {}", count(found, "fault")), &report.findings)?;
            print_findings(out, "Not checked", &report.not_checked)?;
        }
        ensure!(found == 0, "{} has {}", self.source.display(), count(found, "fault"));
        ensure!(report.not_checked.is_empty(), NotChecked(self.source.display().to_string()));
        Ok(())
    }
}

pub(super) fn print_findings(
    out: &mut Output,
    heading: &str,
    findings: &[Finding],
) -> io::Result<()> {
    if !findings.is_empty() {
        writeln!(out, "{heading}:")?;
    }
    table(out, &findings.iter().map(|finding| vec![finding.to_string()]).collect::<Vec<_>>(), &[])
}
