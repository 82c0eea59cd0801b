//! A JSON object that is edited by key and written back with everything else as it was.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex_lite::{Captures, Regex};
use serde::Serialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::{Result, invalid_file};
use crate::file::OpenFile;
use crate::safetensors::{HEADER_LIMIT, foreign_kind};

/// The file that describes the model in a folder.
pub const CONFIG: &str = "config.json";

/// Python writes `Infinity` and `NaN`, which JSON lacks and Mamba configs hold. Outside strings,
/// they are carried as strings with this prefix.
const PYTHON_CONSTANT: &str = r"\u0000python:";
static STRING_OR_CONSTANT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\]|\\.)*"|(-?Infinity|NaN)"#).expect("the pattern is valid")
});

/// A JSON object whose values keep their text.
#[derive(Debug, Clone, Default, Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct JsonObject(IndexMap<String, Box<RawValue>>);

impl JsonObject {
    /// Reads a file of UTF-8 text.
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = OpenFile::open(path)?.text(HEADER_LIMIT)?;
        if text.contains("Infinity") || text.contains("NaN") {
            let quote = |found: &Captures<'_>| match found.get(1) {
                Some(constant) => format!("\"{PYTHON_CONSTANT}{}\"", constant.as_str()),
                None => found[0].to_owned(),
            };
            text = STRING_OR_CONSTANT.replace_all(&text, quote).into_owned();
        }
        serde_json::from_str(&text).map_err(|error| {
            let problem = match foreign_kind(text.as_bytes()) {
                Some(kind) => format!("is not JSON but {kind}"),
                None => format!("is not a valid JSON object: {error}"),
            };
            invalid_file(path, problem)
        })
    }

    /// The value under `key` if it is there and of the type asked for.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.text(key)?).ok().flatten()
    }

    /// The JSON text under `key`.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|raw| raw.get())
    }

    /// Replaces the value under `key`, or adds it at the end.
    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        let text = serde_json::to_string_pretty(value).expect("keys are strings");
        let raw = RawValue::from_string(text.replace('\n', "\n  ")).expect("it was JSON just now");
        self.0.insert(key.into(), raw);
    }

    /// Changes the object under `key`, if there is one.
    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        if let Some(mut inner) = self.get::<Self>(key) {
            // Its members' text is indented for the place that `set` indents it for again.
            for raw in inner.0.values_mut() {
                let text = raw.get().replace("\n  ", "\n");
                *raw = RawValue::from_string(text).expect("only white space has changed");
            }
            change(&mut inner);
            self.set(key, &inner);
        }
    }

    /// Its keys, in their order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether `key` has a value other than null.
    pub fn contains(&self, key: &str) -> bool {
        self.text(key).is_some_and(|text| text != "null")
    }

    /// Removes `key`, if it is there.
    pub fn remove(&mut self, key: &str) {
        self.0.shift_remove(key);
    }

    /// The text of a file, indented as transformers does it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = serde_json::to_string_pretty(self).expect("keys are strings") + "\n";
        for constant in ["Infinity", "-Infinity", "NaN"] {
            text = text.replace(&format!("\"{PYTHON_CONSTANT}{constant}\""), constant);
        }
        text.into_bytes()
    }
}

/// Gives `take` each entry of the JSON object `text`, which may be too large to hold as a map.
pub fn each_entry<V: DeserializeOwned>(
    text: &str,
    take: impl FnMut(String, V),
) -> serde_json::Result<()> {
    struct Entries<V, F>(F, PhantomData<V>);

    impl<'de, V: DeserializeOwned, F: FnMut(String, V)> Visitor<'de> for Entries<V, F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry()? {
                self.0(key, value);
            }
            Ok(())
        }
    }

    let mut json = serde_json::Deserializer::from_str(text);
    json.deserialize_map(Entries(take, PhantomData))?;
    json.end()
}
