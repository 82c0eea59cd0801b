//! The file of `--plot`. It replaces an earlier one unasked, so a slip must not let it replace
//! anything else.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};

pub(crate) fn svg_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    is_svg.then_some(path).ok_or("the name must end in .svg")
}

/// Fails if the plot would replace one of the files that the command reads.
pub(crate) fn refuse_sources<'a>(
    plot: Option<&Path>,
    sources: impl IntoIterator<Item = &'a PathBuf>,
) -> anyhow::Result<()> {
    let Some(Ok(plot)) = plot.map(fs::canonicalize) else { return Ok(()) };
    let mut sources = sources.into_iter().flat_map(fs::canonicalize);
    ensure!(
        sources.all(|source| source != plot),
        "will not write {}: it is the source",
        plot.display()
    );
    Ok(())
}

pub(crate) fn save(path: &Path, svg: &str) -> anyhow::Result<()> {
    replace(path, svg.as_bytes())
        .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

/// Writes beside `path` and renames, so that a link is replaced and not followed.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let parent = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(".".as_ref());
    fs::create_dir_all(parent)?;
    let mut file = tempfile::Builder::new().make_in(parent, |name| fs::File::create_new(name))?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}
