//! Which other files of a model folder go along, and which are left behind.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{IoContext, Result};
use crate::folder::{CONFIG, looks_like_weights};
use crate::model::{Container, Model};

const ADAPTER_CONFIG: &str = "adapter_config.json";
/// How sub-folders begin that hold the same model again.
const EXPORT_FOLDERS: &[&str] = &["checkpoint-", "coreml", "metal", "onnx", "openvino", "original"];
/// Sub-folders that describe the source's download, not the model.
const BOOKKEEPING: &[&str] = &[".cache", ".git"];

/// A folder's files other than its config, index and shards, by relative path.
#[derive(Debug, Default)]
pub struct Companions {
    pub(crate) copied: Vec<PathBuf>,
    pub(crate) left_out: Vec<PathBuf>,
    /// About the size of those copied, for progress.
    pub bytes: u64,
}

impl Companions {
    /// Leaves these files behind too.
    pub fn leave_out(&mut self, names: &[&str]) {
        let named = |file: &mut PathBuf| names.iter().any(|name| file == Path::new(name));
        self.left_out.extend(self.copied.extract_if(.., named));
    }

    /// The files that are left behind.
    pub fn left_out(&self) -> Vec<String> {
        self.left_out.iter().map(|file| file.to_string_lossy().into()).collect()
    }

    /// Sorts the files of `model`.
    pub fn of(model: &Model) -> Result<Self> {
        let mut files = Self::default();
        if model.container != Container::Folder {
            return Ok(files);
        }
        let folder = model.path.as_path();
        let shards = model.shards.iter().map(|shard| shard.name.as_str());
        let index = model.index.iter().map(|index| index.file_name.as_str());
        let rewritten: HashSet<_> = shards.chain(index).chain([CONFIG]).map(Path::new).collect();
        let relative = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();

        let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name();
        let wanted =
            |entry: &walkdir::DirEntry| !BOOKKEEPING.iter().any(|n| entry.file_name() == *n);
        for entry in walk.into_iter().filter_entry(wanted) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let path = error.path().unwrap_or(folder).to_owned();
                    // A link that leads in a circle or nowhere has nothing to copy.
                    if error.loop_ancestor().is_some() || (path.is_symlink() && !path.exists()) {
                        files.left_out.push(relative(&path));
                        continue;
                    }
                    return Err(std::io::Error::from(error)).cannot("read", &path);
                }
            };
            let path = relative(entry.path());
            if entry.file_type().is_dir() || rewritten.contains(path.as_path()) {
                continue;
            }
            if entry.file_type().is_file() && !is_second_copy(folder, &path) {
                files.bytes += entry.metadata().map_or(0, |metadata| metadata.len());
                files.copied.push(path);
            } else {
                files.left_out.push(path);
            }
        }
        Ok(files)
    }
}

/// A sub-folder with a config of its own, such as sentence-transformers' `2_Dense`, is another part
/// of the model, and its weights go along. So does an adapter beside the model.
fn is_second_copy(folder: &Path, file: &Path) -> bool {
    let is_part = |parent: &Path| {
        let name = parent.to_string_lossy();
        !name.is_empty()
            && !EXPORT_FOLDERS.iter().any(|start| name.starts_with(start))
            && folder.join(parent).join(CONFIG).is_file()
    };
    let is_adapter = || {
        file.to_string_lossy().starts_with("adapter_model.")
            && folder.join(ADAPTER_CONFIG).is_file()
    };
    looks_like_weights(&file.file_name().unwrap_or_default().to_string_lossy())
        && !file.parent().is_some_and(is_part)
        && !is_adapter()
}
