//! Finding where a config describes its quantisation, and whose method that is.

use std::path::Path;

use serde_json::Value;
use tensorbits_container::{CONFIG, Container, JsonObject, Model, folder_of};

use super::declared::{Declared, Unsupported, is_set};
use super::transformers::EXPERT_TYPE;
use super::{compressed_tensors, modelopt, quark, transformers};
use crate::config::Config;
use crate::error::Result;
use crate::finding::{Finding, FindingKind};

pub(crate) const KEY: &str = "quantization_config";
/// Where configs have it: today, in early compressed-tensors, and in MLX.
const KEYS: [&str; 3] = [KEY, "compression_config", "quantization"];

/// `None` for a plain model's config, and for a bare file unless its folder's config rules it out.
pub(crate) fn read(model: &Model) -> Result<Option<Result<Declared, Finding>>> {
    if model.container == Container::Folder {
        return in_folder(&model.path, &model.config);
    }
    let Some(folder) = folder_of(&model.path) else { return Ok(None) };
    Ok(in_folder(&folder, &JsonObject::read(&folder.join(CONFIG))?)?.filter(Result::is_err))
}

/// The keys of the configs of a model's parts, such as its language model.
fn parts_of(config: &JsonObject) -> Vec<String> {
    let is_part = |key: &&str| key.ends_with("_config") && !KEYS.contains(key);
    config.keys().filter(is_part).map(String::from).collect()
}

fn in_folder(folder: &Path, config: &JsonObject) -> Result<Option<Result<Declared, Finding>>> {
    let parts = parts_of(config).into_iter().filter_map(|key| config.get::<JsonObject>(&key));
    let mut places = [config.clone()].into_iter().chain(parts);
    let stated = places.find_map(|place| KEYS.iter().filter_map(|key| place.get(key)).find(is_set));
    let side_file = folder.join(modelopt::CONFIG);
    let (file, declared) = match stated {
        Some(stated) if stated["quant_method"].is_string() || !side_file.exists() => {
            (CONFIG, from_config(&stated, config))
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

fn from_config(stated: &Value, config: &JsonObject) -> Result<Declared, Unsupported> {
    match stated["quant_method"].as_str() {
        Some(compressed_tensors::METHOD) => compressed_tensors::read(stated),
        Some("modelopt" | "modelopt_fp4" | "modelopt_mxfp8" | "modelopt_mixed") => {
            modelopt::read(stated)
        }
        Some("quark") => quark::read(stated),
        Some("fp8") => {
            let is_v4 = config.model_type().is_some_and(|name| name.starts_with("deepseek_v4"));
            let experts = config.setting::<String>(EXPERT_TYPE);
            transformers::fp8(stated, experts.as_deref().or(is_v4.then_some("fp4")))
        }
        Some("mxfp8") => transformers::mxfp8(stated),
        Some("mxfp4") => transformers::mxfp4(stated),
        Some("fbgemm_fp8") => transformers::fbgemm(stated),
        Some(method @ ("gptq" | "awq")) => {
            Err(format!("{} (quant_method `{method}`)", method.to_uppercase()))
        }
        Some(method) => Err(format!("quant_method `{method}`")),
        None if stated["quant_algo"].is_string() => modelopt::read(stated),
        None => Err("a quantisation with no quant_method".into()),
    }
}

/// Makes `config` that of a plain model.
pub(crate) fn remove_from(config: &mut JsonObject) {
    let marks = || KEYS.iter().chain(&[EXPERT_TYPE]);
    let remove = |config: &mut JsonObject| marks().for_each(|key| config.remove(key));
    remove(config);
    for part in parts_of(config) {
        let has_mark = |inner: JsonObject| marks().any(|key| inner.text(key).is_some());
        if config.get(&part).is_some_and(has_mark) {
            config.edit(&part, remove);
        }
    }
}
