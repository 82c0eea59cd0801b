//! The config of compressed-tensors, the one convention that is written as well as read.

use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::declared::{Declared, Unsupported, field, fp8_tiles, is_set, list, members, with_block};
use super::maker::Convention;
use super::modules::Modules;

pub(crate) const METHOD: &str = "compressed-tensors";

pub(crate) fn read(stated: &Value) -> Result<Declared, Unsupported> {
    if is_set(&stated["transform_config"]) {
        return Err("compressed-tensors weights under a `transform_config`".into());
    }
    if let Some(format) = stated["sparsity_config"]["format"].as_str().filter(|&f| f != "dense") {
        return Err(format!("compressed-tensors' sparse format `{format}`"));
    }
    let mut groups = Vec::new();
    let mut weights_only = !is_set(&stated["kv_cache_scheme"]);
    for (_, group) in members(stated, "config_groups") {
        if !group.is_object() {
            return Err("a compressed-tensors group that gives no `weights`".into());
        }
        weights_only &=
            !is_set(&group["input_activations"]) && !is_set(&group["output_activations"]);
        if is_set(&group["weights"]) {
            let targets = Modules::from_expressions(list(group, "targets")?);
            groups.push((targets, scheme(&group["weights"])?));
        }
    }
    let ignored = Modules::from_expressions(list(stated, "ignore")?);
    Ok(Declared { convention: Convention::CompressedTensors, groups, ignored, weights_only })
}

fn scheme(weights: &Value) -> Result<Scheme, Unsupported> {
    let bits: u64 = field(weights, "num_bits")?.unwrap_or(8);
    let kind = field::<String>(weights, "type")?.unwrap_or("int".into());
    let size: Option<usize> = weights["group_size"].as_u64().and_then(|n| n.try_into().ok());
    let implied = if size.is_some() { "group" } else { "tensor" };
    let strategy = weights["strategy"].as_str().unwrap_or(implied);
    if weights["symmetric"] == false && kind == "float" {
        return Err("compressed-tensors weights with zero points".into());
    }
    let runs = |scheme, size| with_block(scheme, Block::Run(size));
    match (kind.as_str(), bits, strategy, size) {
        ("float", 4, "tensor_group", Some(size)) => runs(Scheme::NVFP4, size),
        ("float", 4, "group", Some(size)) => runs(Scheme::MXFP4, size),
        ("float", 6, "group", Some(size)) => runs(Scheme::MXFP6_E2M3, size),
        ("float", 8, "group", Some(size)) => runs(Scheme::MXFP8_E4M3, size),
        ("float", 8, "tensor", _) => Ok(Scheme::FP8_TENSOR),
        ("float", 8, "channel", _) => Ok(Scheme::FP8_CHANNEL),
        ("float", 8, "block", _) => fp8_tiles(weights, "block_structure"),
        _ => Err(format!("compressed-tensors {kind}{bits} weights with strategy `{strategy}`")),
    }
}
