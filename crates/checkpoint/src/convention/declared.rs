//! What a model's config says of its quantisation.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::maker::Convention;
use super::modules::Modules;
use crate::stream::cut::{BLOCK_LIMIT, unit_for};

#[derive(Debug)]
pub(crate) struct Declared {
    pub(crate) convention: Convention,
    /// Modules, and the scheme of their weights.
    pub(crate) groups: Vec<(Modules, Scheme)>,
    pub(crate) ignored: Modules,
    /// Whether it rules out scales of activations and caches.
    pub(crate) weights_only: bool,
}

/// What a config describes that cannot be decoded, worded to follow "describes".
pub(crate) type Unsupported = String;

impl Declared {
    /// One scheme for every quantised weight, with transformers' own list of exceptions.
    pub(crate) fn uniform(
        convention: Convention,
        scheme: Scheme,
        stated: &Value,
    ) -> Result<Self, Unsupported> {
        let ignored = Modules::from_wildcards(list(stated, "modules_to_not_convert")?);
        let groups = vec![(Modules::default(), scheme)];
        Ok(Self { convention, groups, ignored, weights_only: false })
    }

    /// The schemes that `module` may be in.
    pub(crate) fn schemes_for(&self, module: &str) -> Vec<Scheme> {
        // Names come before classes. Last comes any group, since loaders rename modules.
        let tests: [&dyn Fn(&Modules) -> bool; 3] =
            [&|targets| targets.contains(module), &|targets| targets.open, &|_| true];
        let mut found = tests.iter().map(|test| {
            self.groups.iter().filter(|group| test(&group.0)).map(|group| group.1).collect()
        });
        found.find(|schemes: &Vec<_>| !schemes.is_empty()).unwrap_or_default()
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

/// The members of the object under `key`, if any.
pub(crate) fn members<'a>(
    of: &'a Value,
    key: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    of[key].as_object().into_iter().flatten()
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

/// FP8 in tiles of the size under `key`.
pub(crate) fn fp8_tiles(of: &Value, key: &str) -> Result<Scheme, Unsupported> {
    let [rows, columns] = field(of, key)?.ok_or(format!("FP8 blocks with no `{key}`"))?;
    with_block(Scheme::FP8_BLOCK, Block::Tile { rows, columns })
}

/// Whether a part of a config has anything in it.
pub(crate) fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_object().is_none_or(|object| !object.is_empty())
}
