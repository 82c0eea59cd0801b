//! The options and the report that `quantize` and `dequantize` share, about files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::is_separator;

use tensorbits::checkpoint::FileReport;

use crate::listing::{Folded, count, fold, table};

/// A folder with more files than this in a listing is shown as one line.
const MOST_OF_A_FOLDER: usize = 3;

#[derive(Debug, clap::Args)]
pub(crate) struct Files {
    /// Also copy the files or folders that match, such as 'evals/*.json'
    #[arg(long, value_name = "GLOB")]
    pub(crate) copy: Vec<String>,
    /// Follow links that lead out of SRC and its entry in the hub cache
    #[arg(long)]
    pub(crate) follow_links: bool,
    /// Replace a model that is already at DST; its other files stay
    #[arg(long)]
    pub(crate) force: bool,
}

pub(crate) fn print(
    out: &mut impl Write,
    files: &FileReport,
    left_out: &[String],
) -> io::Result<()> {
    list(out, "Copied along", &files.copied)?;
    list(out, "Left out (--copy adds files)", left_out)?;
    list(out, "Replaced in DST", &files.replaced)?;
    list(out, "Left as they were in DST", &files.left_in_place)
}

fn list(out: &mut impl Write, heading: &str, files: &[String]) -> io::Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        folders.entry(file.split(is_separator).next().unwrap_or(file)).or_default().push(file);
    }
    let lines: Vec<_> = folders
        .into_iter()
        .flat_map(|(folder, files)| match files.len() {
            ..=MOST_OF_A_FOLDER => files.into_iter().cloned().collect(),
            many => vec![format!("{folder}/ ({})", count(many, "file"))],
        })
        .collect();
    writeln!(out, "{heading}:")?;
    let groups = fold(lines.iter().map(|line| (line.as_str(), ())));
    table(out, &groups.iter().map(Folded::cells).collect::<Vec<_>>(), &[1])
}
