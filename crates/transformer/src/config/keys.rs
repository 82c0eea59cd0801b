//! Typed reading of a JSON object, with errors that name the key.

use serde_json::{Map, Value};

use super::ConfigError;

/// The settings in one object. A null counts as absent.
#[derive(Clone, Debug)]
pub(super) struct Keys {
    /// The names of the object's parents, each with a dot after it.
    pub(super) path: String,
    pub(super) values: Map<String, Value>,
}

/// A type that a setting can have.
pub(super) trait Setting: Sized {
    const EXPECTED: &str;

    fn of(value: &Value) -> Option<Self>;
}

macro_rules! settings {
    ($($type:ty, $expected:literal, |$value:ident| $read:expr;)*) => {$(
        impl Setting for $type {
            const EXPECTED: &str = $expected;

            fn of($value: &Value) -> Option<Self> {
                $read
            }
        }
    )*};
}

settings! {
    bool, "true or false", |value| value.as_bool();
    usize, "a whole number", |value| value.as_u64()?.try_into().ok();
    f64, "a positive number", |value| value.as_f64().filter(|&number| number > 0.0);
    f32, "a positive number", |value| f64::of(value).map(|n| n as f32).filter(|n| n.is_normal());
    String, "a string", |value| value.as_str().map(str::to_owned);
    Vec<usize>, "a list of whole numbers", |value| list(value);
    Vec<f64>, "a list of positive numbers", |value| list(value);
    Vec<String>, "a list of strings", |value| list(value);
    Map<String, Value>, "an object", |value| value.as_object().cloned();
}

fn list<T: Setting>(value: &Value) -> Option<Vec<T>> {
    value.as_array()?.iter().map(T::of).collect()
}

impl Keys {
    pub(super) fn optional<T: Setting>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        let value = self.values.get(key).filter(|value| !value.is_null());
        value.map(|value| T::of(value).ok_or_else(|| self.refuse(key, T::EXPECTED))).transpose()
    }

    pub(super) fn get<T: Setting>(&self, key: &str) -> Result<T, ConfigError> {
        self.optional(key)?.ok_or_else(|| self.refuse(key, T::EXPECTED))
    }

    pub(super) fn flag(&self, key: &str) -> Result<bool, ConfigError> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    pub(super) fn child(&self, key: &str) -> Result<Option<Self>, ConfigError> {
        let path = format!("{}{key}.", self.path);
        Ok(self.optional(key)?.map(|values| Self { path, values }))
    }

    /// Fails at the first key that is not `known`.
    pub(super) fn require_known(
        &self,
        architecture: &str,
        known: impl Fn(&str) -> bool,
    ) -> Result<(), ConfigError> {
        self.values.keys().find(|key| !known(key)).map_or(Ok(()), |key| {
            let key = format!("{}{}", self.path, excerpt(key));
            Err(ConfigError::UnknownKey { architecture: architecture.into(), key })
        })
    }

    pub(super) fn refuse(&self, key: &str, expected: &str) -> ConfigError {
        ConfigError::Value {
            key: format!("{}{key}", self.path),
            expected: expected.into(),
            found: self.values.get(key).map_or("missing".into(), |v| excerpt(&v.to_string())),
        }
    }
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
