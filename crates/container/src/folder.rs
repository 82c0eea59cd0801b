//! Which files of a model folder are its weights.

use std::fs;
use std::path::Path;

use crate::error::{IoContext, Result, invalid_file};
use crate::index::Index;

/// The file that describes the model in a folder.
pub const CONFIG: &str = "config.json";
const SINGLE_FILE: &str = "model.safetensors";
const INDEX_SUFFIX: &str = ".safetensors.index.json";

/// Extensions that only weights have.
const WEIGHT_EXTENSIONS: &[&str] =
    &["ckpt", "gguf", "h5", "mlmodel", "msgpack", "nemo", "onnx", "onnx_data", "ot", "tflite"];
/// Extensions that small companions have too, such as `training_args.bin`.
const SHARED_EXTENSIONS: &[&str] = &["bin", "pt", "pth", "safetensors"];
const WEIGHT_WORDS: &[&str] = &["consolidated", "model", "optimizer", "weight"];

/// The index, if it is in force, and the shards' names. As in transformers, `model.safetensors`
/// wins over an index of other files.
pub(crate) fn find_weights(folder: &Path) -> Result<(Option<Index>, Vec<String>)> {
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
        _ => Err(invalid_file(folder, why_no_weights(&names))),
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

pub(crate) fn looks_like_weights(name: &str) -> bool {
    let name = name.to_lowercase();
    let name = name.trim_end_matches(".index.json");
    name.rsplit_once('.').is_some_and(|(stem, extension)| {
        WEIGHT_EXTENSIONS.contains(&extension)
            || SHARED_EXTENSIONS.contains(&extension)
                && WEIGHT_WORDS.iter().any(|word| stem.contains(word))
    })
}
