//! `tensorbits dequantize`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tensorbits::checkpoint::{DequantizeOptions, dequantize};
use tensorbits::minifloat::FloatType;

use crate::files::{self, Files};
use crate::listing::{self, count, size};
use crate::output::{Output, printable};
use crate::work::Work;

/// Turn a quantised file or model folder back into a plain one
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A .safetensors or .gguf file, or a folder with config.json and safetensors weights
    #[arg(value_name = "SRC")]
    source: PathBuf,
    /// The file or folder to write
    #[arg(value_name = "DST")]
    destination: PathBuf,
    /// The type to decode to [default: the model's, else bf16; float32 for GGUF]
    #[arg(long, ignore_case = true, value_parser = dtype_parser())]
    dtype: Option<FloatType>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    work: Work,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn dtype_parser() -> impl TypedValueParser<Value = FloatType> {
    let types = [("bf16", FloatType::Bf16), ("f16", FloatType::F16), ("f32", FloatType::F32)];
    let values = types.map(|(name, float_type)| PossibleValue::new(name).alias(float_type.name()));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<FloatType>())
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let report = self.work.run(|monitor| {
            let mut options = DequantizeOptions::default();
            options.dtype = self.dtype;
            options.copy = self.files.copy;
            options.follow_links = self.files.follow_links;
            options.force = self.files.force;
            options.monitor = monitor;
            dequantize(&self.source, &self.destination, &options)
        })?;
        if self.json {
            return listing::json(out, &report);
        }
        let mut kinds = BTreeMap::<_, usize>::new();
        for tensor in &report.dequantized {
            *kinds.entry((tensor.convention, &tensor.scheme)).or_default() += 1;
        }
        for ((convention, scheme), tensors) in kinds {
            let (tensors, dtype) = (count(tensors, "tensor"), report.dtype);
            writeln!(out, "Decoded {tensors} from {scheme} ({convention}) to {dtype}")?;
        }
        if !report.dropped.is_empty() {
            writeln!(
                out,
                "Dropped {} with marks, or with scales of activations or caches",
                count(report.dropped.len(), "tensor")
            )?;
        }
        files::print(out, &report.files, &report.left_out)?;
        let destination = self.destination.to_string_lossy();
        let (after, before) = (size(report.output_bytes), size(report.source_bytes));
        Ok(writeln!(out, "Wrote {}: {after} from {before}", printable(&destination))?)
    }
}
