//! Which files of an existing folder a new model replaces. Nothing but a model's own files is
//! among them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::companions::{Companion, Companions};
use crate::error::{ContainerError, Result};
use crate::file::OpenFile;
use crate::folder::{looks_like_weights, read_config, visible_names, weight_files};
use crate::json::{CONFIG, JsonObject};
use crate::model::Model;
use crate::roles::{Role, model_files};

#[derive(Debug, Default)]
pub(crate) struct Replacement {
    /// The earlier model's files: the config first, and the weights last.
    pub(crate) removed: Vec<PathBuf>,
    /// The earlier model's weights.
    pub(crate) old_weights: Vec<PathBuf>,
    /// The new model's files: the weights first, and the config last.
    pub(crate) added: Vec<PathBuf>,
    /// Documents that differ from the new model's, and other weights, all of which stay.
    pub(crate) stays: BTreeSet<PathBuf>,
}

impl Replacement {
    /// Compares `folder`, which is resolved and known to the user as `shown`, with what is to be
    /// written from `source`.
    pub(crate) fn find(
        folder: &Path,
        shown: &Path,
        source: &Model,
        weights: &[String],
        companions: &Companions,
    ) -> Result<Self> {
        let exists = |name: &Path| folder.join(name).symlink_metadata().is_ok();
        // What lies behind a link to a folder is outside the destination.
        let is_reachable = |name: &Path| {
            let above = name.ancestors().skip(1).filter(|above| exists(above));
            above.map(|above| folder.join(above)).all(|path| path.is_dir() && !path.is_symlink())
        };
        let names = Vec::from_iter(weights.iter().map(String::as_str));
        let old_weights =
            BTreeSet::from_iter(weight_files(folder, &names)?.iter().map(PathBuf::from));
        let mut stays = visible_names(folder)?;
        stays.retain(|name| looks_like_weights(name) && !old_weights.contains(Path::new(name)));
        let model_type = |config: &JsonObject| config.get::<String>("model_type");
        // A clone may lack its weights, and still have the config of this very model.
        let is_same_kind = read_config(folder).is_ok_and(|config| {
            model_type(&config).is_some_and(|name| Some(name) == model_type(&source.config))
        });
        let holds_model = !old_weights.is_empty() || is_same_kind && stays.is_empty();

        let mut found =
            Self { stays: stays.iter().map(PathBuf::from).collect(), ..Self::default() };
        if holds_model {
            let mut own = model_files(folder);
            own.retain(|_, role| *role != Role::Document);
            found.removed.push(CONFIG.into());
            found.removed.extend(own.into_keys().filter(|name| !old_weights.contains(name)));
            found.removed.extend(old_weights.iter().cloned());
            let is_file =
                |name: &Path| !folder.join(name).is_dir() || folder.join(name).is_symlink();
            found.removed.retain(|name| exists(name) && is_file(name) && is_reachable(name));
            found.old_weights = Vec::from_iter(old_weights);
        }

        let removed = BTreeSet::from_iter(&found.removed);
        let weights = weights.iter().map(|name| (Path::new(name), None));
        let others = companions.files.iter().map(|(name, file)| (name.as_path(), Some(file)));
        for (name, companion) in weights.chain(others).chain([(Path::new(CONFIG), None)]) {
            let is_same = |file| is_same(&folder.join(name), &source.path.join(name), file);
            if is_reachable(name) && (!exists(name) || removed.contains(&name.to_owned())) {
                found.added.push(name.into());
            } else if companion.is_some_and(is_same) {
                found.stays.remove(name);
            } else if companion.is_some_and(|file| file.role == Role::Document) {
                found.stays.insert(name.into());
            } else {
                let obstacle = match is_reachable(name) {
                    true => "is in the way, and is no part of a model there",
                    false => "would lie behind a link or a file",
                };
                let problem = format!("{} {obstacle}", name.display());
                return Err(ContainerError::UnsafeDestination { path: shown.into(), problem });
            }
        }
        Ok(found)
    }
}

/// Whether `existing` already holds what a companion would be copied from `source` or written as.
fn is_same(existing: &Path, source: &Path, companion: &Companion) -> bool {
    let compare = || -> Result<bool> {
        let existing = OpenFile::open(existing)?;
        if existing.len != companion.len {
            return Ok(false);
        } else if let Some(content) = &companion.content {
            return Ok(fs::read(&existing.path).is_ok_and(|found| found == *content));
        }
        let source = OpenFile::open(source)?;
        let mut other = Vec::new();
        let mut is_same = true;
        existing.each_chunk(|offset, bytes| {
            other.resize(bytes.len(), 0);
            source.read_at(offset, &mut other).map(|()| is_same &= other == bytes)
        })?;
        Ok(is_same)
    };
    compare().unwrap_or(false)
}
