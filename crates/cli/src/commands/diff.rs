//! `tensorbits diff`

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Value, json};
use tensorbits::container::{Entry, Model};
use tensorbits::verify::{Diff, PartDiff, diff};

use crate::listing::{self, count, table};
use crate::output::{Output, printable};

/// The tensors whose reports are printed in full. The others get a line each.
const IN_FULL: usize = 5;

/// Compare two files tensor by tensor, and name the likely cause of each difference
///
/// Tensors are matched by name and compared as they are stored, so codes and scales are compared
/// apart. The exit status is 1 if anything differs.
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// What was got: a .safetensors file, or a model folder
    #[arg(value_name = "A")]
    got: PathBuf,
    /// What is wanted
    #[arg(value_name = "B")]
    want: PathBuf,
    /// The values that both were made from, under the same names, so that roundings can be tried
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    /// The tensors that both files have.
    compared: usize,
    differing: Vec<Differing<'a>>,
    only_in_a: Vec<&'a str>,
    only_in_b: Vec<&'a str>,
}

#[derive(Serialize)]
struct Differing<'a> {
    name: &'a str,
    /// Why the two do not correspond, if their types or dims differ.
    mismatch: Option<String>,
    #[serde(flatten, serialize_with = "as_json")]
    diff: Diff,
}

impl Arguments {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let got = Model::open(&self.got)?;
        let want = Model::open(&self.want)?;
        let source = self.source.as_deref().map(Model::open).transpose()?;
        let mut report = Report {
            compared: 0,
            differing: Vec::new(),
            only_in_a: names_missing(&got, &want),
            only_in_b: names_missing(&want, &got),
        };
        for wanted in &want.entries {
            if let Some(found) = got.entry(&wanted.name) {
                report.compared += 1;
                report.differing.extend(compare((&got, found), (&want, wanted), source.as_ref())?);
            }
        }
        if self.json {
            listing::json(out, &report)?
        } else {
            print(out, &report)?
        }
        let found = report.differing.len() + report.only_in_a.len() + report.only_in_b.len();
        ensure!(found == 0, "the files differ in {}", count(found, "tensor"));
        Ok(())
    }
}

fn names_missing<'a>(model: &'a Model, from: &Model) -> Vec<&'a str> {
    let names = model.entries.iter().map(|entry| &*entry.name);
    names.filter(|name| from.entry(name).is_none()).collect()
}

fn compare<'a>(
    (got_model, got): (&Model, &Entry),
    (want_model, want): (&Model, &'a Entry),
    source: Option<&Model>,
) -> anyhow::Result<Option<Differing<'a>>> {
    let tensors = [got_model.read(got)?, want_model.read(want)?];
    let source = source.and_then(|model| Some(model.read(model.entry(&want.name)?))).transpose()?;
    let source = source.filter(|tensor| tensorbits::quant::floats_of(tensor).is_ok());
    let is_alike = (got.data_type, &got.shape) == (want.data_type, &want.shape);
    let mut mismatch = (!is_alike).then(|| {
        let [got, want] = [got, want].map(|entry| format!("{} {:?}", entry.data_type, entry.shape));
        format!("got {got}, want {want}")
    });
    let diff = diff(&tensors[0], &tensors[1], source.as_ref()).unwrap_or_else(|error| {
        mismatch.get_or_insert_with(|| error.to_string());
        Diff::default()
    });
    let differs = mismatch.is_some() || diff.count() > 0;
    Ok(differs.then_some(Differing { name: &want.name, mismatch, diff }))
}

fn print(out: &mut Output, report: &Report<'_>) -> anyhow::Result<()> {
    let (in_full, in_brief) = report.differing.split_at(report.differing.len().min(IN_FULL));
    for Differing { name, mismatch, diff } in in_full {
        writeln!(out, "{}", printable(name))?;
        let differences = (diff.count() > 0).then(|| diff.to_string());
        for line in mismatch.iter().chain(&differences).flat_map(|text| text.lines()) {
            writeln!(out, "  {line}")?;
        }
    }
    let briefly = |Differing { name, mismatch, diff }: &Differing<'_>| {
        let what = mismatch.clone().unwrap_or_else(|| count(diff.count(), "value"));
        vec![name.to_string(), what, diff.causes().first().map_or("", |cause| cause.name()).into()]
    };
    let rows_of = |names: &[&str]| names.iter().map(|name| vec![name.to_string()]).collect();
    let lists: [(_, Vec<_>); 3] = [
        ("Also differing", in_brief.iter().map(briefly).collect()),
        ("Only in A", rows_of(&report.only_in_a)),
        ("Only in B", rows_of(&report.only_in_b)),
    ];
    for (heading, rows) in lists.iter().filter(|(_, rows)| !rows.is_empty()) {
        writeln!(out, "{heading}:")?;
        table(out, rows, &[])?;
    }
    let equal = report.compared - report.differing.len();
    Ok(writeln!(out, "Compared {} and found {equal} equal", count(report.compared, "tensor"))?)
}

fn as_json<S: serde::Serializer>(diff: &Diff, serializer: S) -> Result<S::Ok, S::Error> {
    let causes: Vec<_> = diff.causes().iter().map(|cause| cause.name()).collect();
    let details: Vec<_> = diff.explanations().iter().map(|found| &found.detail).collect();
    let parts: Vec<_> = diff.parts().iter().map(part_as_json).collect();
    json!({ "count": diff.count(), "causes": causes, "details": details, "parts": parts })
        .serialize(serializer)
}

fn part_as_json(part: &PartDiff) -> Value {
    let first = part.first.iter().map(|one| {
        json!({
            "index": one.index, "byte": one.byte, "got": one.got, "want": one.want,
            "got_bits": one.got_bits, "want_bits": one.want_bits, "steps": one.steps,
        })
    });
    json!({
        "name": part.name(), "count": part.count, "total": part.total,
        "by_one_step": part.by_one_step, "nans": part.nans, "most_steps": part.most_steps,
        "pattern": part.pattern.to_string(), "first": first.collect::<Vec<_>>(),
    })
}
