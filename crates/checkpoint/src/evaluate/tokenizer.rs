//! A model's `tokenizer.json`.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tensorbits_container::JsonObject;
use tokenizers::{EncodeOptions, Override};
use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};

const FILE_NAME: &str = "tokenizer.json";

pub(super) struct Tokenizer {
    pub(super) path: PathBuf,
    inner: tokenizers::Tokenizer,
    /// Whether text is first put in Unicode's composed form, as Qwen's tokenizers ask. The library
    /// would do that only with tables and macros that take long to build.
    composes: bool,
}

impl Tokenizer {
    /// The file that `place` is or holds, if there is one.
    pub(super) fn find(place: &Path) -> Option<PathBuf> {
        let file = if place.is_dir() { place.join(FILE_NAME) } else { place.into() };
        file.exists().then_some(file)
    }

    pub(super) fn open(path: PathBuf) -> Result<Self> {
        let mut json = JsonObject::read(&path)?;
        let composes = json.get::<Value>("normalizer").is_some_and(|step| step["type"] == "NFC");
        if composes {
            json.set("normalizer", &Value::Null);
        }
        match tokenizers::from_bytes(json.to_bytes()) {
            Ok(inner) => Ok(Self { path, inner, composes }),
            Err(error) => {
                let problem = format!("is not a {FILE_NAME} that can be used: {error}");
                Err(Error::InvalidFile { path, problem })
            }
        }
    }

    /// The tokens of `text`, with none added.
    pub(super) fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match self.composes {
            true => self.ids(&text.nfc().collect::<String>(), false),
            false => self.ids(text, false),
        }
    }

    /// The tokens that it would put before every text.
    pub(super) fn prefix(&self) -> Result<Vec<u32>> {
        const PROBE: &str = "a";
        // A tokenizer that cannot encode the probe still shows what it adds to no text at all.
        let probe = if self.ids(PROBE, false).is_ok() { PROBE } else { "" };
        let first = self.ids(probe, false)?.first().copied();
        Ok(self.ids(probe, true)?.into_iter().take_while(|&id| Some(id) != first).collect())
    }

    fn ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        options.add_special_tokens = add_special_tokens;
        options.padding = Override::Off;
        options.truncation = Override::Off;
        let encodings = self.inner.encode(text, &options).wait().map_err(|error| {
            let problem = format!("cannot encode the text: {error}");
            Error::InvalidFile { path: self.path.clone(), problem }
        })?;
        Ok(encodings.iter().flat_map(|one| one.ids()).copied().collect())
    }
}
