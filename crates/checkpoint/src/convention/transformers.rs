//! The configs of the methods that transformers itself defines: DeepSeek's FP8, which it calls
//! fine-grained, MiniMax's MXFP8, gpt-oss's MXFP4 and Meta's FP8.

use serde_json::Value;
use tensorbits_quant::{Block, ScaleType, Scheme};

use super::declared::{
    Declared, Treatment, Unsupported, only_keys, only_values, tiles, wildcards, with_block,
};
use super::maker::Convention;

/// The key that says whether routed experts have 4 bits. DeepSeek V4 has it at the config's top.
pub(crate) const EXPERT_TYPE: &str = "expert_dtype";

const COMMON_KEYS: &str = "quant_method modules_to_not_convert dequantize";
const FP8_KEYS: &str = "fmt activation_scheme weight_block_size scale_fmt ignored_layers \
    modules_to_convert expert_dtype store_dtype mxfp4_block_size moe_quant_algo moe_quant_format \
    group_size kv_cache_quant_algo kv_cache_scheme weight_per_tensor act_per_tensor provider \
    packed_modules_mapping autoround_version producer quant_algo quantized_layers config_groups \
    ignore";

/// Every quantised weight has one of `treatments`, and its tensors tell which.
fn declare(
    convention: Convention,
    treatments: Vec<Treatment>,
    stated: &Value,
    own_keys: &str,
) -> Result<Declared, Unsupported> {
    only_keys(stated, &format!("{COMMON_KEYS} {own_keys}"))?;
    let groups = treatments.into_iter().map(|treatment| (Vec::new(), treatment));
    Declared::new(convention, groups, wildcards(stated, &["modules_to_not_convert"])?)
}

/// `expert_type` is what the rest of the config says of the experts.
pub(crate) fn fp8(stated: &Value, expert_type: Option<&str>) -> Result<Declared, Unsupported> {
    only_values(stated, "fmt", "e4m3 e5m2 float8_e4m3fn")?;
    only_values(stated, "scale_fmt", "ue8m0 float")?;
    only_values(stated, "store_dtype", "mxfp4 fp4 fp8")?;
    only_values(stated, EXPERT_TYPE, "mxfp4 fp4 fp8")?;
    only_values(stated, "moe_quant_algo", "nvfp4")?;
    let block = match stated["weight_block_size"] {
        Value::Null => Block::Tensor,
        _ => tiles(stated, "weight_block_size")?,
    };
    let treat = |weights: Scheme| -> Result<_, Unsupported> {
        Ok(match (stated["activation_scheme"] == "static", block) {
            (true, _) => Treatment::calibrated(weights, Scheme::FP8_TENSOR),
            (false, Block::Tile { columns, .. }) => {
                Treatment::dynamic(weights, with_block(weights, Block::Run(columns))?)
            }
            (false, _) => Treatment::dynamic(weights, Scheme::FP8_TENSOR),
        })
    };
    let mut treatments = vec![treat(with_block(Scheme::FP8_BLOCK, block)?)?];
    if stated["scale_fmt"] == "ue8m0" {
        let in_bytes = treatments[0].weights.with_scale_type(ScaleType::E8M0);
        treatments.push(treat(in_bytes.map_err(|error| error.to_string())?)?);
    }
    let expert_types = [stated[EXPERT_TYPE].as_str(), stated["store_dtype"].as_str(), expert_type];
    if expert_types.iter().flatten().any(|name| name.ends_with("fp4")) {
        treatments.push(Treatment::dynamic(Scheme::MXFP4, Scheme::MXFP8_E4M3));
    }
    if stated["moe_quant_algo"].is_string() {
        treatments.push(Treatment::weight_only(Scheme::NVFP4));
    }
    declare(Convention::DeepSeekFp8, treatments, stated, FP8_KEYS)
}

pub(crate) fn mxfp8(stated: &Value) -> Result<Declared, Unsupported> {
    let treatment = Treatment::dynamic(Scheme::MXFP8_E4M3, Scheme::MXFP8_E4M3);
    declare(Convention::DeepSeekFp8, vec![treatment], stated, FP8_KEYS)
}

pub(crate) fn mxfp4(stated: &Value) -> Result<Declared, Unsupported> {
    declare(Convention::GptOss, vec![Treatment::weight_only(Scheme::MXFP4)], stated, "")
}

pub(crate) fn fbgemm(stated: &Value) -> Result<Declared, Unsupported> {
    let treatment = Treatment::dynamic(Scheme::FP8_CHANNEL, Scheme::FP8_CHANNEL);
    declare(Convention::Fbgemm, vec![treatment], stated, "activation_scale_ub")
}
