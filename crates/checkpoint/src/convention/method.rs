//! Finding where a config describes its quantisation, and whose method that is.

use serde_json::Value;
use tensorbits_container::{CONFIG, Container, JsonObject, Model};
use tensorbits_quant::Scheme;

use super::declared::{Declared, Unsupported, fp8_tiles, is_set};
use super::maker::Convention;
use super::{compressed_tensors, modelopt, quark};
use crate::config::TEXT_CONFIG;
use crate::error::Result;
use crate::finding::{Finding, FindingKind};

pub(crate) const KEY: &str = "quantization_config";
/// Where configs have it: today, in early compressed-tensors, and in MLX.
const KEYS: [&str; 3] = [KEY, "compression_config", "quantization"];

/// `None` for a bare file and for a plain model's config.
pub(crate) fn read(model: &Model) -> Result<Option<Result<Declared, Finding>>> {
    let nested = model.config.get::<JsonObject>(TEXT_CONFIG);
    let mut places = [&model.config].into_iter().chain(&nested);
    // People switch quantisation off by emptying the entry.
    let stated = places.find_map(|place| KEYS.iter().filter_map(|key| place.get(key)).find(is_set));
    let side_file = model.path.join(modelopt::CONFIG);
    let has_side_file = model.container == Container::Folder && side_file.exists();
    let (file, declared) = match stated {
        Some(stated) if stated["quant_method"].is_string() || !has_side_file => {
            (CONFIG, from_config(&stated))
        }
        _ if has_side_file => {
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

fn from_config(stated: &Value) -> Result<Declared, Unsupported> {
    match stated["quant_method"].as_str() {
        Some(compressed_tensors::METHOD) => compressed_tensors::read(stated),
        Some("modelopt" | "modelopt_fp4" | "modelopt_mixed") => modelopt::read(stated),
        Some("quark") => quark::read(stated),
        Some("fp8") if stated["weight_block_size"].is_null() => {
            Declared::uniform(Convention::DeepSeekFp8, Scheme::FP8_TENSOR, stated)
        }
        Some("fp8") => {
            let scheme = fp8_tiles(stated, "weight_block_size")?;
            Declared::uniform(Convention::DeepSeekFp8, scheme, stated)
        }
        Some("mxfp4") => Declared::uniform(Convention::GptOss, Scheme::MXFP4, stated),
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
    let remove = |config: &mut JsonObject| KEYS.iter().for_each(|key| config.remove(key));
    remove(config);
    config.edit(TEXT_CONFIG, remove);
}
