//! Which files of a model folder are its weights, which go along, and which are left behind.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::index::Index;
use super::{CONFIG, Model};
use crate::error::{Error, IoContext, Result};

const SINGLE_FILE: &str = "model.safetensors";
const ADAPTER_CONFIG: &str = "adapter_config.json";
const INDEX_SUFFIX: &str = ".safetensors.index.json";

/// Extensions that only weights have.
const WEIGHT_EXTENSIONS: &[&str] =
    &["ckpt", "gguf", "h5", "mlmodel", "msgpack", "nemo", "onnx", "onnx_data", "ot", "tflite"];
/// Extensions that small companions have too, such as `training_args.bin`.
const SHARED_EXTENSIONS: &[&str] = &["bin", "pt", "pth", "safetensors"];
const WEIGHT_WORDS: &[&str] = &["consolidated", "model", "optimizer", "weight"];
/// How sub-folders begin that hold the same model again.
const EXPORT_FOLDERS: &[&str] = &["checkpoint-", "coreml", "metal", "onnx", "openvino", "original"];
/// Sub-folders that describe the source's download, not the model.
pub(crate) const BOOKKEEPING: &[&str] = &[".cache", ".git"];

/// The index, if it is in force, and the shards' names. As in transformers, `model.safetensors`
/// wins over an index of other files.
pub(super) fn find_weights(folder: &Path) -> Result<(Option<Index>, Vec<String>)> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).cannot("read", folder)? {
        names.extend(entry.cannot("read", folder)?.file_name().into_string());
    }
    // macOS leaves `._name` companions on foreign file systems.
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    let choose = |suffix: &str| {
        let found: Vec<_> = names.iter().filter(|name| name.ends_with(suffix)).collect();
        let standard = found.iter().find(|name| **name == &format!("model{suffix}"));
        standard.or(found.first().filter(|_| found.len() == 1)).map(|name| name.as_str())
    };

    let single = choose(".safetensors");
    if let Some(index) = choose(INDEX_SUFFIX) {
        let (index, shards) = Index::read(folder, index)?;
        if single != Some(SINGLE_FILE) || shards.iter().any(|name| name == SINGLE_FILE) {
            return Ok((Some(index), shards));
        }
    }
    match single {
        Some(name) if !name.contains("-of-") || name.contains("-of-00001.") => {
            Ok((None, vec![name.into()]))
        }
        _ => Err(Error::invalid_file(folder, why_no_weights(&names))),
    }
}

fn why_no_weights(names: &[String]) -> String {
    if let Some(shard) = names.iter().find(|name| name.ends_with(".safetensors")) {
        format!("has {shard}, but no model{INDEX_SUFFIX} to say which files make up the model")
    } else if let Some(other) = names.iter().find(|name| looks_like_weights(name)) {
        format!(
            "has its weights in {other}, and only safetensors weights can be read; \
             download those, or load the model in transformers and call save_pretrained"
        )
    } else if names.iter().any(|name| name == "snapshots") {
        "is a Hugging Face cache entry; name one of the folders in its `snapshots`".into()
    } else {
        "holds no .safetensors weights".into()
    }
}

fn looks_like_weights(name: &str) -> bool {
    let name = name.to_lowercase();
    let name = name.trim_end_matches(".index.json");
    name.rsplit_once('.').is_some_and(|(stem, extension)| {
        WEIGHT_EXTENSIONS.contains(&extension)
            || SHARED_EXTENSIONS.contains(&extension)
                && WEIGHT_WORDS.iter().any(|word| stem.contains(word))
    })
}

/// A folder's files other than its config, index and shards, by relative path.
#[derive(Debug, Default)]
pub(crate) struct OtherFiles {
    pub(crate) copied: Vec<PathBuf>,
    pub(crate) left_out: Vec<PathBuf>,
    /// About the size of those copied, for progress.
    pub(crate) bytes: u64,
}

impl OtherFiles {
    pub(crate) fn leave_out(&mut self, names: &[&str]) {
        let named = |file: &mut PathBuf| names.iter().any(|name| file == Path::new(name));
        self.left_out.extend(self.copied.extract_if(.., named));
    }

    pub(crate) fn left_out_names(&self) -> Vec<String> {
        self.left_out.iter().map(|file| file.to_string_lossy().into()).collect()
    }

    pub(crate) fn of(model: &Model) -> Result<Self> {
        let mut files = Self::default();
        if model.config.is_none() {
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
