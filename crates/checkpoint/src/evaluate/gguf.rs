//! The settings of a GGUF model, for the forward pass.

use std::collections::HashSet;

use serde_json::Value as Json;
use tensorbits_container::Value;
use tensorbits_transformer::{Config, Gguf};

use crate::error::{Error, Result};
use crate::plain::source::Source;

/// The longest array that is a setting: one item for each layer.
const MOST_ITEMS: usize = 1 << 12;

pub(super) fn config(source: &Source<'_>) -> Result<Config> {
    let model = source.model;
    let embedding = source.weight(Gguf::EMBEDDING);
    let mut gguf = Gguf {
        architecture: model.keys.architecture().unwrap_or_default().into(),
        keys: model.keys.settings().map(|(name, value)| (name.into(), as_json(value))).collect(),
        tensors: source.weights.iter().map(|weight| weight.name.to_string()).collect(),
        vocabulary: embedding.and_then(|weight| weight.shape.first().copied()).unwrap_or(1),
        ..Gguf::default()
    };
    for weight in Gguf::DIVISORS.iter().filter_map(|name| source.weight(name)) {
        let tensor = model.read(weight.entry)?;
        // Values of another type count as none, which the config then refuses.
        let values = tensorbits_quant::floats_of(&tensor).into_iter();
        let values = values.flat_map(|values| (0..values.len()).map(move |at| values.value(at)));
        gguf.divisors.insert(weight.name.to_string(), values.collect());
    }
    Config::from_gguf(&gguf)
        .map_err(|source| Error::UnknownModel { path: model.path.clone(), source })
}

/// Fails if the file has a tensor that llama.cpp might use and the forward pass would not.
pub(super) fn require_no_other_tensors(source: &Source<'_>, config: &Config) -> Result<()> {
    let used: HashSet<_> = config.tensors().map(|id| config.gguf_name(id).0).collect();
    let mut names = source.weights.iter().map(|weight| &*weight.name);
    names.find(|name| !used.contains(*name) && !Gguf::DIVISORS.contains(name)).map_or(
        Ok(()),
        |name| {
            let problem =
                format!("cannot be run, as the forward pass does not know its tensor `{name}`");
            Err(Error::InvalidFile { path: source.model.path.clone(), problem })
        },
    )
}

/// The token that llama.cpp puts before every text, if it does.
pub(super) fn start_token(source: &Source<'_>) -> Option<u32> {
    let key = |name: &str| source.model.keys.get(&format!("tokenizer.ggml.{name}"));
    let is_usual = |name, usual: &[&str]| {
        key(name).and_then(Value::text).is_some_and(|value| usual.contains(&value))
    };
    let by_default =
        || is_usual("model", &["llama"]) || is_usual("pre", &["llama-bpe", "llama3", "tekken"]);
    let adds = key("add_bos_token").and_then(Value::flag).unwrap_or_else(by_default);
    key("bos_token_id").filter(|_| adds)?.integer()?.try_into().ok()
}

fn as_json(value: &Value) -> Json {
    let array = || {
        value
            .count()
            .map(|_| value.items().take(MOST_ITEMS + 1).map(|item| as_json(&item)).collect())
    };
    let number = || value.integer().map(Json::from).or_else(|| value.float().map(Json::from));
    let other = || value.flag().map(Json::from).or_else(|| value.text().map(Json::from));
    array().or_else(number).or_else(other).unwrap_or_else(|| "text that is not UTF-8".into())
}
