//! The config of NVIDIA ModelOpt.

use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::declared::{Declared, Unsupported, field, members, with_block};
use super::maker::Convention;
use super::modules::Modules;

/// The file that older exports have in place of a `quantization_config`, and newer ones beside it.
pub(crate) const CONFIG: &str = "hf_quant_config.json";

pub(crate) fn read(stated: &Value) -> Result<Declared, Unsupported> {
    let stated = stated.get("quantization").unwrap_or(stated);
    let mut schemes = Vec::new();
    if stated["quant_algo"] == "MIXED_PRECISION" {
        // The types of a layer's tensors tell these schemes apart, so its name is not needed.
        for (_, layer) in members(stated, "quantized_layers") {
            schemes.extend(scheme(layer)?.filter(|scheme| !schemes.contains(scheme)));
        }
    } else {
        schemes.extend(scheme(stated)?);
    }
    let ignored: Option<Vec<String>> =
        field(stated, "ignore")?.or(field(stated, "exclude_modules")?);
    Ok(Declared {
        convention: Convention::ModelOpt,
        groups: schemes.into_iter().map(|scheme| (Modules::default(), scheme)).collect(),
        ignored: Modules::from_wildcards(ignored.unwrap_or_default()),
        weights_only: false,
    })
}

/// `None` where only the key and value cache is quantised.
fn scheme(stated: &Value) -> Result<Option<Scheme>, Unsupported> {
    let Some(algorithm) = field::<String>(stated, "quant_algo")? else { return Ok(None) };
    Ok(Some(match algorithm.as_str() {
        "NVFP4" | "W4A16_NVFP4" => match field(stated, "group_size")? {
            Some(size) => with_block(Scheme::NVFP4, Block::Run(size))?,
            None => Scheme::NVFP4,
        },
        "FP8" => Scheme::FP8_TENSOR,
        "FP8_PER_CHANNEL_PER_TOKEN" => Scheme::FP8_CHANNEL,
        other => return Err(format!("ModelOpt's quant_algo `{other}`")),
    }))
}
