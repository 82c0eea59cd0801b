//! Whether a path may be written: never over the source, and never over anything but a model.

use std::fs;
use std::path::{self, Path, PathBuf};

use crate::companions::Companions;
use crate::error::{ContainerError, IoContext, Result};
use crate::file::OpenFile;
use crate::gguf::read::{MAGIC, has_extension};
use crate::json::CONFIG;
use crate::links::{chain, resolve};
use crate::model::{Container, Model};
use crate::plan::Plan;
use crate::replacement::Replacement;
use crate::{safetensors, staging};

/// What a run may do at its destination.
#[derive(Debug, Clone, Copy)]
pub struct Overwrite {
    /// Whether it may replace a model.
    pub force: bool,
    /// Whether it only looks. Otherwise it first clears up after killed runs.
    pub dry_run: bool,
}

/// A path that was found safe to write an output to.
#[derive(Debug)]
pub struct Destination<'a> {
    /// As the caller gave it.
    pub(crate) shown: PathBuf,
    /// Absolute and resolved. A link to a folder is followed, and one to a file is replaced.
    pub(crate) path: PathBuf,
    pub(crate) container: Container,
    pub(crate) source: &'a Model,
    /// The files that go along.
    pub companions: Companions,
    /// The files there that the output replaces or removes.
    pub replaced: Vec<String>,
    /// Files there that stay, and that could be taken for the new model's: a card that differs
    /// from the source's, or other weights.
    pub left_in_place: Vec<String>,
    pub(crate) weights: Vec<String>,
    force: bool,
}

impl<'a> Destination<'a> {
    /// Refuses a path at which writing `plan` would harm `source`, or anything but a model.
    pub fn new(
        shown: &Path,
        container: Container,
        overwrite: Overwrite,
        source: &'a Model,
        plan: &Plan,
        companions: Companions,
    ) -> Result<Self> {
        let places: Vec<_> = chain(&path::absolute(shown).cannot("write", shown)?).collect();
        let target = places.last().expect("a chain starts with its path");
        let is_folder = container == Container::Folder;
        let mut destination = Self {
            shown: shown.into(),
            path: if is_folder { target } else { &places[0] }.clone(),
            container,
            source,
            companions,
            replaced: Vec::new(),
            left_in_place: Vec::new(),
            weights: plan.file_names().map(String::from).collect(),
            force: overwrite.force,
        };
        let names_file = shown.extension().is_some_and(|e| e.eq_ignore_ascii_case("safetensors"));
        if !is_folder && shown.to_string_lossy().ends_with(path::is_separator) {
            return Err(destination.refusal("the output is a file, and this names a folder"));
        } else if is_folder && names_file && !target.is_dir() {
            return Err(destination.refusal("the output is a folder, and this names a file"));
        } else if container == Container::Gguf && names_file {
            return Err(
                destination.refusal("the output of a GGUF file is GGUF, and not safetensors")
            );
        } else if container != Container::Gguf && has_extension(shown) && !target.is_dir() {
            return Err(destination.refusal(
                "GGUF is written only from GGUF; llama.cpp's convert_hf_to_gguf.py makes one of a folder",
            ));
        }
        destination.ensure_apart_from_source()?;
        if !overwrite.dry_run {
            destination.path.parent().inspect(|parent| _ = staging::clear_abandoned(parent));
            staging::clear_abandoned(&destination.path).cannot("mend", shown)?;
        }
        let text = |file: &PathBuf| file.to_string_lossy().into_owned();
        let replacement = destination.replacement()?.unwrap_or_default();
        destination.replaced = replacement.removed.iter().map(text).collect();
        destination.left_in_place = replacement.stays.iter().map(text).collect();
        Ok(destination)
    }

    /// The absolute path of the output, with links to folders resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the output is a GGUF model in several files.
    pub(crate) fn is_split(&self) -> bool {
        self.container == Container::Gguf && self.weights.len() > 1
    }

    /// The output's folder or file, or each part of a split one.
    fn paths(&self) -> Vec<PathBuf> {
        match self.is_split() {
            true => self.weights.iter().map(|name| self.path.with_file_name(name)).collect(),
            false => vec![self.path.clone()],
        }
    }

    fn ensure_apart_from_source(&self) -> Result<()> {
        let absolute = path::absolute(&self.source.path).cannot("read", &self.source.path)?;
        let source = resolve(&absolute);
        let files: Vec<_> = if self.source.container == Container::Folder {
            let own = self.source.file_names().chain([CONFIG]).map(Path::new);
            let others = self.companions.files.keys().chain(&self.companions.left_out);
            own.chain(others.map(PathBuf::as_path)).map(|name| source.join(name)).collect()
        } else {
            let others = self.source.shards.iter().flat_map(|s| path::absolute(&s.file.path));
            others.collect()
        };
        // Replacing any link on the way to a file would change the source as well. A link to the
        // whole destination, such as `latest`, is no file of the source.
        let linked: Vec<_> =
            files.iter().filter(|file| !file.is_dir()).flat_map(|file| chain(file)).collect();
        self.paths().iter().try_for_each(|path| {
            let target = resolve(path);
            Err(self.refusal(if target == source {
                "it is the source"
            } else if target.starts_with(&source) || path.starts_with(&source) {
                "it is inside the source"
            } else if source.starts_with(target) {
                "it holds the source"
            } else if linked.iter().any(|place| place.starts_with(path)) {
                "the source links to files in it"
            } else {
                return Ok(());
            }))
        })
    }

    /// What writing would do as things stand now. It is `None` if nothing is there.
    pub(crate) fn replacement(&self) -> Result<Option<Replacement>> {
        let mut present = self.paths();
        present.retain(|path| fs::symlink_metadata(path).is_ok());
        let Some(first) = present.first() else { return Ok(None) };
        let name_of = |path: &PathBuf| PathBuf::from(path.file_name().unwrap_or_default());
        let shown = if self.is_split() {
            self.shown.with_file_name(name_of(first))
        } else {
            self.shown.clone()
        };
        let exists = ContainerError::DestinationExists(shown);
        match (self.container, present.iter().any(|path| path.is_dir())) {
            (Container::Folder, true) => {
                let Self { path, shown, source, weights, companions, .. } = self;
                let found = Replacement::find(path, shown, source, weights, companions)?;
                if self.force || found.removed.is_empty() { Ok(Some(found)) } else { Err(exists) }
            }
            _ if !self.force => Err(exists),
            (Container::Folder, false) => {
                Err(self.refusal("the output is a folder, and it is not"))
            }
            (_, true) => Err(self.refusal("the output is a file, and it is a folder")),
            (_, false) => {
                present.iter().try_for_each(|path| self.ensure_replaceable(path))?;
                let removed = present.iter().filter(|_| self.is_split()).map(name_of).collect();
                Ok(Some(Replacement { removed, ..Replacement::default() }))
            }
        }
    }

    /// A file may replace only one of its own kind.
    fn ensure_replaceable(&self, path: &Path) -> Result<()> {
        let is_gguf = self.container == Container::Gguf;
        let is_same_kind = |file: &OpenFile| match is_gguf {
            true => file.start().is_ok_and(|start| start.starts_with(MAGIC)),
            false => safetensors::read_length(file).is_ok(),
        };
        if OpenFile::open(path).is_ok_and(|file| file.len == 0 || is_same_kind(&file)) {
            return Ok(());
        }
        let kind = if is_gguf { "GGUF" } else { "safetensors" };
        Err(self.refusal(format!("only a {kind} file can be replaced")))
    }

    fn refusal(&self, problem: impl Into<String>) -> ContainerError {
        ContainerError::UnsafeDestination { path: self.shown.clone(), problem: problem.into() }
    }
}
