//! What a conversion does with the files around the weights.

use std::path::Path;

use glob::Pattern;
use serde::Serialize;
use tensorbits_container::{Companions, CopyRules, Destination, Model};

use crate::error::{Error, Result};

/// The files, besides those of the weights, that a conversion wrote or met at its destination.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// The files that went along, such as the tokenizer's.
    pub copied: Vec<String>,
    /// The files of an earlier model at the destination, which were replaced or removed.
    pub replaced: Vec<String>,
    /// Files there that stayed, and that could be taken for the new model's: a card that differs
    /// from the source's, or other weights.
    pub left_in_place: Vec<String>,
}

impl FileReport {
    pub(crate) fn of(destination: &Destination<'_>) -> Self {
        Self {
            copied: destination.companions.copied(),
            replaced: destination.replaced.clone(),
            left_in_place: destination.left_in_place.clone(),
        }
    }
}

pub(crate) fn copy_rules(copy: &[String], follow_links: bool) -> Result<CopyRules> {
    let parse = |text: &String| {
        Pattern::new(text).map_err(|error| Error::invalid_option("copy", text, error.msg))
    };
    Ok(CopyRules { patterns: copy.iter().map(parse).collect::<Result<_>>()?, follow_links })
}

/// The files of `model` that go along. A pattern that matches none is an error.
pub(crate) fn companions(model: &Model, rules: &CopyRules) -> Result<Companions> {
    let companions = Companions::of(model, rules)?;
    let Some(pattern) = companions.unmatched.as_ref().map(Pattern::to_string) else {
        return Ok(companions);
    };
    let problem = format!("matches no file in {}", model.path.display());
    Err(Error::UnmatchedPattern { option: "copy", pattern, problem })
}

/// A model's weights that are quantised without its config no longer load as that model.
pub(crate) fn ensure_not_in_folder(source: &Path) -> Result<()> {
    match tensorbits_container::folder_of(source).filter(|_| source.is_file()) {
        Some(folder) => Err(Error::PartOfFolder { file: source.into(), folder }),
        None => Ok(()),
    }
}
