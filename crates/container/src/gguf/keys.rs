//! The keys of a GGUF file. Values stay as the file's bytes, so an output repeats them exactly.

use std::sync::Arc;

use indexmap::IndexMap;

use super::cursor::{Cursor, Kind};

pub(crate) const ALIGNMENT: &str = "general.alignment";

/// The keys of a GGUF file, in its order. A clone shares the values.
#[derive(Debug, Clone, Default)]
pub struct Keys(pub(crate) IndexMap<String, Value>);

impl Keys {
    /// The value of the key `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// `general.architecture`, such as `llama`.
    pub fn architecture(&self) -> Option<&str> {
        self.get("general.architecture")?.text()
    }

    /// A key under the architecture's name, such as `block_count`.
    pub fn setting(&self, name: &str) -> Option<&Value> {
        self.get(&format!("{}.{name}", self.architecture()?))
    }

    /// All the keys under the architecture's name, less that name and its dot.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix(self.architecture()?)?.strip_prefix('.')?, value))
        })
    }

    /// Replaces a key where it stands, or adds it at the end.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }

    /// Removes the keys whose names start with `prefix`.
    pub fn remove_under(&mut self, prefix: &str) {
        self.0.retain(|name, _| !name.starts_with(prefix));
    }

    /// What the offset of every tensor is a multiple of.
    pub(crate) fn alignment(&self) -> u64 {
        self.get(ALIGNMENT).and_then(Value::integer).map_or(32, i64::cast_unsigned)
    }
}

/// The value of a key: a number, a flag, a string, or an array of one kind of these.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Value {
    pub(crate) kind: Kind,
    pub(crate) bytes: Arc<Vec<u8>>,
}

impl Value {
    pub(crate) fn new(kind: Kind, bytes: impl Into<Vec<u8>>) -> Self {
        Self { kind, bytes: Arc::new(bytes.into()) }
    }

    /// An array of `items`, which must be of one kind.
    pub fn array(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let items: Vec<Self> = items.into_iter().map(Into::into).collect();
        let kind = items.first().map_or(Kind::U8, |item| item.kind);
        let mut bytes = Vec::from((kind as u32).to_le_bytes());
        bytes.extend((items.len() as u64).to_le_bytes());
        items.iter().for_each(|item| bytes.extend(item.bytes.iter()));
        Self::new(Kind::Array, bytes)
    }

    /// An integer of any width.
    pub fn integer(&self) -> Option<i64> {
        let sign = if self.bytes.last()?.cast_signed() < 0 { 0xFF } else { 0 };
        let mut wide = match self.kind {
            Kind::U8 | Kind::U16 | Kind::U32 => [0; 8],
            Kind::U64 if sign == 0 => [0; 8],
            Kind::I8 | Kind::I16 | Kind::I32 | Kind::I64 => [sign; 8],
            _ => return None,
        };
        wide[..self.bytes.len()].copy_from_slice(&self.bytes);
        Some(i64::from_le_bytes(wide))
    }

    /// A float or an integer.
    pub fn float(&self) -> Option<f64> {
        match self.kind {
            Kind::F32 => Some(f32::from_le_bytes(*self.bytes.first_chunk()?).into()),
            Kind::F64 => Some(f64::from_le_bytes(*self.bytes.first_chunk()?)),
            _ => self.integer().map(|integer| integer as f64),
        }
    }

    /// A boolean.
    pub fn flag(&self) -> Option<bool> {
        (self.kind == Kind::Bool).then(|| self.bytes[0] != 0)
    }

    /// A string that is valid UTF-8.
    pub fn text(&self) -> Option<&str> {
        (self.kind == Kind::Text).then(|| str::from_utf8(&self.bytes[8..]).ok())?
    }

    /// The length of an array.
    pub fn count(&self) -> Option<usize> {
        let count = self.bytes.get(4..).filter(|_| self.kind == Kind::Array)?.first_chunk()?;
        Some(u64::from_le_bytes(*count) as usize)
    }

    /// The items of an array. Any other value has none.
    pub fn items(&self) -> impl Iterator<Item = Self> {
        let len = self.bytes.len() as u64;
        let mut cursor = Cursor { reader: &self.bytes[..], position: 0, len, allowance: len };
        let kind = cursor.kind().and_then(|kind| cursor.u64().map(|_| kind)).ok();
        (0..self.count().unwrap_or(0)).map_while(move |_| {
            let mut bytes = Vec::new();
            cursor.value(kind?, 1, &mut bytes).ok()?;
            Some(Self::new(kind?, bytes))
        })
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::new(Kind::U32, number.to_le_bytes())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::new(Kind::Bool, [u8::from(flag)])
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::new(Kind::Text, [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat())
    }
}
