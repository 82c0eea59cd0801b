//! Which files of a model folder are its weights.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::error::{IoContext, Result, invalid_file};
use crate::index::{Index, normalize};
use crate::json::{CONFIG, JsonObject};
use crate::staging;

/// The key with which a config names its weights.
pub(crate) const WEIGHTS_KEY: &str = "transformers_weights";
/// What transformers and diffusers call their weights.
const STEMS: [&str; 2] = ["model", "diffusion_pytorch_model"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static TENSORS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\.safetensors$"));
/// A variant's name comes before the last dot, as in `model.safetensors.index.fp16.json`.
static INDEX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\.safetensors\.index(\.[^.]+)?\.json$"));
static SHARD: LazyLock<Regex> = LazyLock::new(|| pattern(r"-\d+-of-0*([2-9]|[1-9]\d+)\."));
static WEIGHTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ix) \.(ckpt|gguf|h5|mlmodel|msgpack|nemo|onnx|onnx_data|ot|safetensors|tflite)$
            | (consolidated|model|weight) .* \.(bin|pt|pth)$",
    )
});
static USUAL: LazyLock<Regex> = LazyLock::new(|| {
    let stems = STEMS.join("|");
    pattern(&format!(r"(?i)^({stems})(\.[^.]+)?(-\d+-of-\d+)?(\.[^.]+)?\.safetensors"))
});
static LOADED: LazyLock<Regex> = LazyLock::new(|| {
    let stems = STEMS.join("|");
    pattern(&format!(r"(?i)^({stems})(-\d+-of-\d+)?\.safetensors(\.index\.json)?$"))
});

/// Whether a file's name is that of weights, in any format.
pub(crate) fn looks_like_weights(name: &str) -> bool {
    WEIGHTS.is_match(name)
}

/// The names in a folder, sorted. macOS leaves hidden `._name` companions, which are no weights.
pub(crate) fn visible_names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).cannot("read", folder)? {
        names.extend(entry.cannot("read", folder)?.file_name().into_string());
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

pub(crate) fn read_config(folder: &Path) -> Result<JsonObject> {
    if fs::symlink_metadata(folder.join(CONFIG)).is_ok() {
        return JsonObject::read(&folder.join(CONFIG));
    }
    Err(invalid_file(folder, "has no config.json; to use a file on its own, name the file"))
}

/// The index, if it is in force, and the shards' names. As in transformers, the config's choice
/// comes first, then `model.safetensors`, then an index of other files.
pub(crate) fn find_weights(
    folder: &Path,
    config: Option<&JsonObject>,
) -> Result<(Option<Index>, Vec<String>)> {
    let read = |name: &str| match INDEX.is_match(name) {
        true => Index::read(folder, name).map(|(index, shards)| (Some(index), shards)),
        false => Ok((None, vec![name.to_owned()])),
    };
    if let Some(stated) = config.and_then(|config| config.get::<String>(WEIGHTS_KEY)) {
        let problem = format!("`{WEIGHTS_KEY}` is `{stated}`, which is not a file in the folder");
        return read(&normalize(&stated).ok_or(invalid_file(&folder.join(CONFIG), problem))?);
    }
    if config.is_none() && staging::has_unfinished_swap(folder) {
        let problem = "a run was killed while it replaced this model; the next run that writes \
                       here puts the earlier model back first";
        return Err(invalid_file(folder, problem));
    }
    let names = visible_names(folder)?;
    let named = |ending: &str| {
        let is_it = |name: &&String, stem| name.eq_ignore_ascii_case(&format!("{stem}{ending}"));
        STEMS.iter().find_map(|stem| names.iter().rfind(|name| is_it(name, stem)))
    };
    match (named(".safetensors"), named(".safetensors.index.json")) {
        (Some(single), Some(index)) => {
            let indexed = read(index)?;
            return if indexed.1.contains(single) { Ok(indexed) } else { read(single) };
        }
        (Some(name), None) | (None, Some(name)) => return read(name),
        (None, None) => {}
    }

    // Any other name will do if there is only one.
    let mut choices: Vec<_> = names.iter().filter(|name| INDEX.is_match(name)).collect();
    let indexed = choices.iter().map(|index| Ok(read(index)?.1)).collect::<Result<Vec<_>>>()?;
    let indexed = indexed.concat();
    choices.extend(names.iter().filter(|name| {
        let is_other = name.starts_with("adapter_model.") || SHARD.is_match(name);
        TENSORS.is_match(name) && !is_other && !indexed.contains(name)
    }));
    match choices[..] {
        [only] => read(only),
        [] => Err(invalid_file(folder, why_no_weights(folder, &names))),
        _ => {
            let choices = Vec::from_iter(choices.into_iter().map(String::as_str)).join(", ");
            let problem = format!(
                "has several sets of weights ({choices}); rename the one to use to \
                 model.safetensors, or name it under `{WEIGHTS_KEY}` in {CONFIG}"
            );
            Err(invalid_file(folder, problem))
        }
    }
}

fn why_no_weights(folder: &Path, names: &[String]) -> String {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let parts = names.iter().filter(|name| folder.join(name).join(CONFIG).is_file());
    let parts = Vec::from_iter(parts.map(String::as_str)).join(", ");
    if has("model_index.json") {
        format!("is a diffusers pipeline of several models; name the folder of one ({parts})")
    } else if has("adapter_config.json") {
        "holds a PEFT adapter and no model; merge the adapter into its base model first".into()
    } else if let Some(shard) = names.iter().find(|name| TENSORS.is_match(name)) {
        format!(
            "has {shard}, but no model.safetensors.index.json to say which files make up the model"
        )
    } else if let Some(gguf) = names.iter().find(|name| name.ends_with(".gguf")) {
        format!("holds GGUF weights; name the file itself, such as {gguf}")
    } else if let Some(other) = names.iter().find(|name| looks_like_weights(name)) {
        format!(
            "has its weights in {other}, and only safetensors weights can be read from a folder; \
             download those, or load the model in transformers and call save_pretrained"
        )
    } else if has("snapshots") {
        "is a Hugging Face cache entry; name one of the folders in its `snapshots`".into()
    } else if !parts.is_empty() {
        format!("holds no .safetensors weights itself; name one of its folders ({parts})")
    } else {
        "holds no .safetensors weights".into()
    }
}

/// The files in `folder` that loaders take for its model's weights, however damaged it is. A lone
/// file of another name, such as `lora.safetensors`, counts only if it is among `also`.
pub(crate) fn weight_files(folder: &Path, also: &[&str]) -> Result<Vec<String>> {
    let config = read_config(folder).ok();
    let mut files = visible_names(folder)?;
    files.retain(|name| LOADED.is_match(name));
    let listed = files.iter().filter(|name| INDEX.is_match(name));
    let listed: Vec<_> =
        listed.filter_map(|name| Some(Index::read(folder, name).ok()?.1)).collect();
    files.extend(listed.concat());
    if let Ok((index, shards)) = find_weights(folder, config.as_ref()) {
        let is_stated = config.is_some_and(|config| config.contains(WEIGHTS_KEY));
        let first = index.as_ref().map_or(&shards[0], |index| &index.file_name);
        if is_stated || USUAL.is_match(first) || also.contains(&first.as_str()) {
            files.extend(shards.into_iter().chain(index.map(|index| index.file_name)));
        }
    }
    files.retain(|name| TENSORS.is_match(name) || INDEX.is_match(name));
    Ok(files)
}

/// The model folder whose weights `file` holds, if there is one.
pub fn folder_of(file: &Path) -> Option<PathBuf> {
    let name = file.file_name()?.to_str()?;
    let folder = file.parent().filter(|parent| !parent.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let config = read_config(folder).ok()?;
    let is_model =
        ["model_type", "architectures", "_class_name"].iter().any(|k| config.contains(k));
    let is_own = USUAL.is_match(name)
        || find_weights(folder, Some(&config)).is_ok_and(|found| found.1.iter().any(|n| n == name));
    (is_model && is_own).then(|| folder.into())
}
