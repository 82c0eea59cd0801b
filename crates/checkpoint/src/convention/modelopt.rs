//! The config of NVIDIA ModelOpt.

use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::declared::{
    Declared, Treatment, Unsupported, field, members, only_keys, wildcards, with_block,
};
use super::maker::Convention;
use super::modules::Modules;

/// The file that older exports have in place of a `quantization_config`, and newer ones beside it.
pub(crate) const CONFIG: &str = "hf_quant_config.json";

const KEYS: &str = "quant_method quant_algo group_size ignore exclude_modules quantized_layers \
    config_groups producer kv_cache_quant_algo kv_cache_scheme kv_cache_quantized_layers \
    with_input_scale packed_modules_mapping";

pub(crate) fn read(stated: &Value) -> Result<Declared, Unsupported> {
    let stated = stated.get("quantization").unwrap_or(stated);
    let mut groups = Vec::new();
    if stated["quant_algo"] == "MIXED_PRECISION" {
        only_keys(stated, KEYS)?;
        for (name, layer) in members(stated, "quantized_layers") {
            groups.extend(treatment(layer)?.map(|how| (vec![Modules::entry_for(name)], how)));
        }
    } else {
        groups.extend(treatment(stated)?.map(|how| (Vec::new(), how)));
    }
    Declared::new(Convention::ModelOpt, groups, wildcards(stated, &["ignore", "exclude_modules"])?)
}

/// `None` where only the key and value cache is quantised.
fn treatment(stated: &Value) -> Result<Option<Treatment>, Unsupported> {
    let algorithm = field::<String>(stated, "quant_algo")?;
    let nvfp4 =
        || with_block(Scheme::NVFP4, Block::Run(field(stated, "group_size")?.unwrap_or(16)));
    let fp8 = Scheme::FP8_TENSOR;
    let treatment = algorithm.map(|algorithm| {
        Ok(match algorithm.to_uppercase().as_str() {
            "NVFP4" => Treatment::calibrated(nvfp4()?, nvfp4()?),
            "W4A16_NVFP4" => Treatment::weight_only(nvfp4()?),
            "W4A8_NVFP4_FP8" => Treatment::calibrated(nvfp4()?, fp8),
            "MXFP4" => Treatment::dynamic(Scheme::MXFP4, Scheme::MXFP4),
            "W4A16_MXFP4" => Treatment::weight_only(Scheme::MXFP4),
            "W4A8_MXFP4_FP8" => Treatment::calibrated(Scheme::MXFP4, fp8),
            "MXFP8" => Treatment::dynamic(Scheme::MXFP8_E4M3, Scheme::MXFP8_E4M3),
            "FP8" => Treatment::calibrated(fp8, fp8),
            "W8A16_FP8" => Treatment::weight_only(fp8),
            "FP8_PER_CHANNEL_PER_TOKEN" => {
                Treatment::dynamic(Scheme::FP8_CHANNEL, Scheme::FP8_CHANNEL)
            }
            "FP8_PB_WO" | "FP8_BLOCK_SCALES" => Treatment::weight_only(Scheme::FP8_BLOCK),
            _ => return Err(format!("ModelOpt's quant_algo `{algorithm}`")),
        })
    });
    let treatment = treatment.transpose()?;
    only_keys(stated, KEYS).map(|()| treatment)
}
