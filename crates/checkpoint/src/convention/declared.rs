//! What a model's config says of its quantisation.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::modules::Modules;
use super::{Convention, compressed_tensors, deepseek, modelopt, quark};
use crate::error::{Finding, FindingKind, Result};
use crate::model::json::JsonObject;
use crate::model::{CONFIG, Model, TEXT_CONFIG};
use crate::stream::{BLOCK_LIMIT, unit_for};

pub(crate) const KEY: &str = "quantization_config";
/// Where configs have it: today, in early compressed-tensors, and in MLX.
const KEYS: [&str; 3] = [KEY, "compression_config", "quantization"];

#[derive(Debug)]
pub(crate) struct Declared {
    pub(crate) convention: Convention,
    /// Modules, and the scheme of their weights.
    pub(crate) groups: Vec<(Modules, Scheme)>,
    pub(crate) ignored: Modules,
    /// Whether it rules out scales of activations and caches.
    pub(super) weights_only: bool,
}

/// What a config describes that cannot be decoded, worded to follow "describes".
pub(super) type Unsupported = String;

impl Declared {
    /// `None` for a bare file and for a plain model's config.
    pub(crate) fn of(model: &Model) -> Result<Option<Result<Self, Finding>>> {
        let Some(config) = &model.config else { return Ok(None) };
        let nested = config.get::<JsonObject>(TEXT_CONFIG);
        let mut places = [config].into_iter().chain(&nested);
        // People switch quantisation off by emptying the entry.
        let stated =
            places.find_map(|place| KEYS.iter().filter_map(|key| place.get(key)).find(is_set));
        let side_file = model.path.join(modelopt::CONFIG);
        let (file, declared) = match stated {
            Some(stated) if stated["quant_method"].is_string() || !side_file.exists() => {
                (CONFIG, Self::from_config(&stated))
            }
            _ if side_file.exists() => {
                let stated = JsonObject::read(&side_file)?.get("quantization").unwrap_or_default();
                (modelopt::CONFIG, modelopt::read(&stated))
            }
            _ => return Ok(None),
        };
        Ok(Some(declared.map_err(|what| {
            let message = format!("describes {what}, which tensorbits cannot decode");
            FindingKind::UnknownConvention.about(file, message)
        })))
    }

    fn from_config(stated: &Value) -> Result<Self, Unsupported> {
        match stated["quant_method"].as_str() {
            Some(compressed_tensors::METHOD) => compressed_tensors::read(stated),
            Some("modelopt" | "modelopt_fp4" | "modelopt_mixed") => modelopt::read(stated),
            Some("quark") => quark::read(stated),
            Some("fp8") => deepseek::read(stated),
            Some("mxfp4") => Self::uniform(Convention::GptOss, Scheme::MXFP4, stated),
            Some(method @ ("gptq" | "awq")) => {
                Err(format!("{} (quant_method `{method}`)", method.to_uppercase()))
            }
            Some(method) => Err(format!("quant_method `{method}`")),
            None if stated["quant_algo"].is_string() => modelopt::read(stated),
            None => Err("a quantisation with no quant_method".into()),
        }
    }

    /// One scheme for every quantised weight, with transformers' own list of exceptions.
    pub(super) fn uniform(
        convention: Convention,
        scheme: Scheme,
        stated: &Value,
    ) -> Result<Self, Unsupported> {
        let ignored = Modules::from_wildcards(list(stated, "modules_to_not_convert")?);
        let groups = vec![(Modules::default(), scheme)];
        Ok(Self { convention, groups, ignored, weights_only: false })
    }

    /// The schemes that `module` may be in.
    pub(super) fn schemes_for(&self, module: &str) -> Vec<Scheme> {
        // Names come before classes. Last comes any group, since loaders rename modules.
        let tests: [&dyn Fn(&Modules) -> bool; 3] =
            [&|targets| targets.contains(module), &|targets| targets.open, &|_| true];
        let mut found = tests.iter().map(|test| {
            self.groups.iter().filter(|group| test(&group.0)).map(|group| group.1).collect()
        });
        found.find(|schemes: &Vec<_>| !schemes.is_empty()).unwrap_or_default()
    }

    /// Makes `config` that of a plain model.
    pub(crate) fn remove_from(config: &mut JsonObject) {
        let remove = |config: &mut JsonObject| KEYS.iter().for_each(|key| config.remove(key));
        remove(config);
        config.edit(TEXT_CONFIG, remove);
    }
}

/// The value under `key`, or `None` if it is absent or null.
pub(super) fn field<T: DeserializeOwned>(of: &Value, key: &str) -> Result<Option<T>, Unsupported> {
    Option::deserialize(&of[key]).map_err(|error| format!("a malformed `{key}` ({error})"))
}

/// The names under `key`, if any.
pub(super) fn list(of: &Value, key: &str) -> Result<Vec<String>, Unsupported> {
    Ok(field(of, key)?.unwrap_or_default())
}

/// The members of the object under `key`, if any.
pub(super) fn members<'a>(
    of: &'a Value,
    key: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    of[key].as_object().into_iter().flatten()
}

/// `scheme` with blocks of a size that a config gives.
pub(super) fn with_block(scheme: Scheme, block: Block) -> Result<Scheme, Unsupported> {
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
pub(super) fn fp8_tiles(of: &Value, key: &str) -> Result<Scheme, Unsupported> {
    let [rows, columns] = field(of, key)?.ok_or(format!("FP8 blocks with no `{key}`"))?;
    with_block(Scheme::FP8_BLOCK, Block::Tile { rows, columns })
}

/// Whether a part of a config has anything in it.
pub(super) fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_object().is_none_or(|object| !object.is_empty())
}
