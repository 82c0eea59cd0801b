//! Whether a path may be written: never over the source, and never over anything but a model.

use std::fs;
use std::path::{self, Component, Path, PathBuf};

use crate::companions::Companions;
use crate::error::{ContainerError, IoContext, Result};
use crate::file::OpenFile;
use crate::folder::CONFIG;
use crate::model::{Container, Model};
use crate::safetensors;

/// A path that was found safe to write.
#[derive(Debug)]
pub struct Destination {
    /// As the caller gave it.
    pub(crate) shown: PathBuf,
    /// Absolute, with every link but a last one resolved: a link is replaced, not what it names.
    pub(crate) path: PathBuf,
    pub(crate) container: Container,
    force: bool,
}

impl Destination {
    /// Refuses a path whose writing would harm `model`, the source, or anything but a model.
    pub fn new(
        shown: &Path,
        container: Container,
        force: bool,
        model: &Model,
        other: &Companions,
    ) -> Result<Self> {
        let absolute = path::absolute(shown).cannot("write", shown)?;
        let target = resolve(&absolute);
        let path = match (absolute.parent(), absolute.file_name()) {
            (Some(parent), Some(name)) => resolve(parent).join(name),
            _ => target.clone(),
        };
        let destination = Self { shown: shown.into(), path, container, force };

        let names_folder = shown.to_string_lossy().ends_with(path::is_separator);
        if names_folder && container != Container::Folder {
            return Err(destination.refusal("the output is a file, and this names a folder"));
        }
        if container == Container::Folder && shown.extension().is_some_and(|e| e == "safetensors") {
            return Err(destination.refusal("the output is a folder, and this names a file"));
        }
        let source = fs::canonicalize(&model.path).cannot("read", &model.path)?;
        let shards = model.shards.iter().map(|shard| shard.file.path.clone());
        let others = other.copied.iter().chain(&other.left_out).map(|file| source.join(file));
        let files = shards.chain(others).chain([source.join(CONFIG)]);
        let mut linked = files.filter_map(|file| fs::canonicalize(file).ok());
        if target == source {
            return Err(destination.refusal("it is the source"));
        } else if target.starts_with(&source) || destination.path.starts_with(&source) {
            return Err(destination.refusal("it is inside the source"));
        } else if source.starts_with(&target) {
            return Err(destination.refusal("it holds the source"));
        } else if linked.any(|file| file.starts_with(&target)) {
            return Err(destination.refusal("the source links to files in it"));
        }
        destination.exists_as_model(model)?;
        Ok(destination)
    }

    /// Whether there is something to replace; an error if it may not be replaced.
    pub(crate) fn exists_as_model(&self, model: &Model) -> Result<bool> {
        if fs::symlink_metadata(&self.path).is_err() {
            return Ok(false);
        }
        if !self.force {
            return Err(ContainerError::DestinationExists(self.shown.clone()));
        }
        match (self.container == Container::Folder, self.path.is_dir()) {
            (true, true) => self.ensure_model_folder(&model.path)?,
            (true, false) => return Err(self.refusal("the output is a folder, and it is not")),
            (false, true) => return Err(self.refusal("the output is a file, and it is a folder")),
            (false, false) => {
                let file = OpenFile::open(&self.path);
                if !file.is_ok_and(|file| file.len == 0 || safetensors::read_length(&file).is_ok())
                {
                    return Err(self.refusal("it can replace only a safetensors file"));
                }
            }
        }
        Ok(true)
    }

    fn ensure_model_folder(&self, source: &Path) -> Result<()> {
        let entries = fs::read_dir(&self.path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let names: Vec<_> =
            entries.cannot("read", &self.shown)?.iter().map(fs::DirEntry::file_name).collect();
        let has_weights = names.iter().any(|name| name.to_string_lossy().ends_with(".safetensors"));
        if !(names.is_empty() || has_weights && self.path.join(CONFIG).is_file()) {
            return Err(self.refusal(
                "it can replace only a model folder, with config.json and safetensors weights",
            ));
        }
        // A training run or a repository also has a model at its top, and much else below.
        let is_foreign = |name: &&std::ffi::OsString| {
            *name != ".cache"
                && self.path.join(name).is_dir()
                && (*name == ".git" || !source.join(name).is_dir())
        };
        match names.iter().find(is_foreign) {
            Some(name) => Err(self.refusal(format!(
                "its sub-folder {} is no part of this model, and replacing would delete it",
                name.display()
            ))),
            None => Ok(()),
        }
    }

    fn refusal(&self, problem: impl Into<String>) -> ContainerError {
        ContainerError::UnsafeDestination { path: self.shown.clone(), problem: problem.into() }
    }
}

/// An absolute path with links and `..` resolved, whether or not all of it exists yet.
fn resolve(absolute: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
        }
        if resolved.has_root() {
            resolved = fs::canonicalize(&resolved).unwrap_or(resolved);
        }
    }
    resolved
}
