//! What a model's config says of its quantisation.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::maker::Convention;
use super::modules::{COMPILED_LIMIT, Modules, TEXT_LIMIT};
use crate::stream::cut::{BLOCK_LIMIT, unit_for};

/// The most combinations of weights and inputs in one config.
const MOST_GROUPS: usize = 64;

#[derive(Debug)]
pub(crate) struct Declared {
    pub(crate) convention: Convention,
    pub(crate) groups: Vec<(Modules, Treatment)>,
    pub(crate) ignored: Modules,
    /// Whether it rules out scales of activations and caches.
    pub(crate) weights_only: bool,
    /// Whether the weights were decoded and saved beside the scales that they once had.
    pub(crate) is_decoded: bool,
}

/// How a layer is quantised.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Treatment {
    pub(crate) weights: Scheme,
    pub(crate) inputs: Option<Inputs>,
}

/// How a layer's inputs are quantised, as a matrix with a row for each token.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Inputs {
    pub(crate) scheme: Scheme,
    /// Whether the file holds their scale, or their tensor scale if the scheme has one.
    pub(crate) is_static: bool,
}

impl Treatment {
    pub(crate) const fn weight_only(weights: Scheme) -> Self {
        Self { weights, inputs: None }
    }

    pub(crate) const fn dynamic(weights: Scheme, scheme: Scheme) -> Self {
        Self { weights, inputs: Some(Inputs { scheme, is_static: false }) }
    }

    pub(crate) const fn calibrated(weights: Scheme, scheme: Scheme) -> Self {
        Self { weights, inputs: Some(Inputs { scheme, is_static: true }) }
    }
}

/// What a config describes that cannot be decoded, worded to follow "describes".
pub(crate) type Unsupported = String;

impl Declared {
    /// Modules are named by compressed-tensors' entries.
    pub(crate) fn new(
        convention: Convention,
        groups: impl IntoIterator<Item = (Vec<String>, Treatment)>,
        ignored: Vec<String>,
    ) -> Result<Self, Unsupported> {
        let mut merged: Vec<(Vec<String>, Treatment)> = Vec::new();
        for (entries, treatment) in groups {
            if let Some(group) = merged.iter_mut().find(|group| group.1 == treatment) {
                group.0.extend(entries);
            } else if merged.len() < MOST_GROUPS {
                merged.push((entries, treatment));
            } else {
                return Err(format!("more than the limit of {MOST_GROUPS} schemes"));
            }
        }
        let mut size = 0;
        let mut compile = |entries| {
            let modules = Modules::from_expressions(entries);
            size += modules.size;
            (size <= COMPILED_LIMIT).then_some(modules).ok_or(format!(
                "regular expressions over the limit of {TEXT_LIMIT} bytes in a list, or of \
                 {COMPILED_LIMIT} bytes once compiled"
            ))
        };
        let groups = merged.into_iter().map(|(entries, how)| Ok((compile(entries)?, how)));
        let groups = groups.collect::<Result<_, Unsupported>>()?;
        let ignored = compile(ignored)?;
        Ok(Self { convention, groups, ignored, weights_only: false, is_decoded: false })
    }

    /// The ways in which `module` may be quantised, the likeliest first.
    pub(crate) fn treatments_for(&self, module: &str) -> impl Iterator<Item = Treatment> {
        let groups = || self.groups.iter();
        // Names come before classes. Last comes any group, since loaders rename modules.
        let is_named = self.groups.len() > 1 && groups().any(|(of, _)| of.contains(module));
        let has_classes = groups().any(|(of, _)| of.open);
        let applies = move |of: &Modules| {
            if is_named { of.contains(module) } else { of.open || !has_classes }
        };
        groups().filter(move |(of, _)| applies(of)).map(|(_, treatment)| *treatment)
    }

    /// How the inputs are quantised of `module`, whose weights were found to be in `scheme`.
    pub(crate) fn inputs_of(&self, module: &str, scheme: Scheme) -> Option<Inputs> {
        // A config leaves the kind of FP8, and the width of unpacked integers, to the tensors.
        let kind = |of: Scheme| {
            let bits = if of.element().is_integer() { 0 } else { of.element().bits() };
            (bits, of.block())
        };
        self.treatments_for(module).find(|how| kind(how.weights) == kind(scheme))?.inputs
    }
}

/// The value under `key`, or `None` if it is absent or null.
pub(crate) fn field<T: DeserializeOwned>(of: &Value, key: &str) -> Result<Option<T>, Unsupported> {
    Option::deserialize(&of[key]).map_err(|error| format!("a malformed `{key}` ({error})"))
}

/// The names under `key`, if any.
pub(crate) fn list(of: &Value, key: &str) -> Result<Vec<String>, Unsupported> {
    Ok(field(of, key)?.unwrap_or_default())
}

/// The names with wildcards under any of `keys`, as compressed-tensors' entries.
pub(crate) fn wildcards(of: &Value, keys: &[&str]) -> Result<Vec<String>, Unsupported> {
    let names = keys.iter().map(|key| list(of, key)).collect::<Result<Vec<_>, _>>()?;
    Ok(names.iter().flatten().map(|name| Modules::entry_for_wildcard(name)).collect())
}

/// The members of the object under `key`, if any.
pub(crate) fn members<'a>(
    of: &'a Value,
    key: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    of[key].as_object().into_iter().flatten()
}

/// Fails at a key that is switched on and is not among `known`, which has spaces between its keys.
/// A key that is not understood may change what the tensors mean.
pub(crate) fn only_keys(of: &Value, known: &str) -> Result<(), Unsupported> {
    let mut members = of.as_object().into_iter().flatten();
    let unknown =
        members.find(|(key, value)| is_set(value) && !known.split(' ').any(|k| k == *key));
    unknown.map_or(Ok(()), |(key, _)| Err(format!("a quantisation with the setting `{key}`")))
}

/// Fails unless the text under `key`, if any, is among `known`.
pub(crate) fn only_values(of: &Value, key: &str, known: &str) -> Result<(), Unsupported> {
    let stated = field::<String>(of, key)?;
    let unknown = stated.filter(|text| !known.split(' ').any(|one| one.eq_ignore_ascii_case(text)));
    unknown.map_or(Ok(()), |text| Err(format!("a quantisation whose `{key}` is `{text}`")))
}

/// `scheme` with blocks of a size that a config gives.
pub(crate) fn with_block(scheme: Scheme, block: Block) -> Result<Scheme, Unsupported> {
    let sides = match block {
        Block::Tensor | Block::Row => [1, 1],
        Block::Run(columns) => [1, columns],
        Block::Tile { rows, columns } => [rows, columns],
    };
    let in_range = sides.iter().all(|side| (1..=BLOCK_LIMIT).contains(side));
    let changed = scheme.with_block(block).ok().filter(|&s| in_range && unit_for([s]).is_some());
    changed.ok_or_else(|| format!("{scheme} in blocks of {} by {}", sides[0], sides[1]))
}

/// Tiles of the size under `key`.
pub(crate) fn tiles(of: &Value, key: &str) -> Result<Block, Unsupported> {
    let [rows, columns] = field(of, key)?.ok_or(format!("blocks with no `{key}`"))?;
    Ok(Block::Tile { rows, columns })
}

/// Whether a part of a config has anything in it. People switch a setting off by emptying it.
pub(crate) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Object(members) => !members.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}
