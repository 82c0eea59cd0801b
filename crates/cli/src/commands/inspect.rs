//! `tensorbits inspect`

use std::io::Write;
use std::path::PathBuf;

use tensorbits::checkpoint::inspect;

use super::check::print_findings;
use crate::listing::{self, count, fold, size, table};
use crate::output::{Output, printable};

/// List the tensors of a file or model folder, and say how it is quantised
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A .safetensors or .gguf file, or a folder with config.json and safetensors weights
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// Print every tensor as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let report = inspect(&self.source)?;
        if self.json {
            return listing::json(out, &report);
        }
        let conventions: Vec<_> = report.conventions.iter().map(|c| c.name()).collect();
        let state = match (&conventions[..], &report.findings[..]) {
            ([], []) => "not quantised".into(),
            ([], _) => "quantised in a way that cannot be decoded".into(),
            _ => format!("quantised ({})", conventions.join(", ")),
        };
        writeln!(
            out,
            "{}, {state}: {} in {}, {} in {}",
            printable(report.model_type.as_deref().unwrap_or("safetensors")),
            count(report.parameters, "parameter"),
            count(report.tensors.len(), "tensor"),
            size(report.bytes),
            count(report.files.len(), "file"),
        )?;
        let tensors = report.tensors.iter();
        let groups = fold(tensors.map(|t| (&*t.name, (&t.dtype, &t.shape, t.bytes, &t.scheme))));
        let rows = groups.iter().map(|group| {
            let (dtype, shape, bytes, scheme) = group.details;
            let total = size(bytes * group.count as u64);
            let cells = [
                dtype.to_string(),
                format!("{shape:?}"),
                total,
                scheme.as_deref().unwrap_or("").into(),
            ];
            [group.cells(), cells.into()].concat()
        });
        table(out, &rows.collect::<Vec<_>>(), &[1, 4])?;
        Ok(print_findings(out, "Cannot be decoded", &report.findings)?)
    }
}
