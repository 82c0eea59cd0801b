//! The config of compressed-tensors, the one convention that is written as well as read.

use std::collections::HashSet;

use indexmap::IndexSet;
use serde_json::{Value, json};
use tensorbits_quant::{Block, ScaleType, Scheme};

use super::Convention;
use super::declared::{Declared, Unsupported, field, fp8_tiles, is_set, list, members, with_block};
use super::modules::Modules;
use super::storage::{element_bits, is_packed};
use crate::error::{Error, Result};
use crate::model::Tensor;
use crate::names::{ancestors, experts_of, module_of, split_leaf};
use crate::selection::{KeepReason, Selection, Selector};

pub(super) const METHOD: &str = "compressed-tensors";

/// Each scheme that can be written, with its `format` and `strategy`.
const FORMS: [(Scheme, &str, &str); 7] = [
    (Scheme::MXFP8_E4M3, "mxfp8-quantized", "group"),
    (Scheme::MXFP6_E2M3, "mxfp6-pack-quantized", "group"),
    (Scheme::MXFP4, "mxfp4-pack-quantized", "group"),
    (Scheme::NVFP4, "nvfp4-pack-quantized", "tensor_group"),
    (Scheme::FP8_TENSOR, "float-quantized", "tensor"),
    (Scheme::FP8_CHANNEL, "float-quantized", "channel"),
    (Scheme::FP8_BLOCK, "float-quantized", "block"),
];

pub(super) fn read(stated: &Value) -> Result<Declared, Unsupported> {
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

/// A scheme's `format` and `strategy`, or an error that names the schemes that have them.
pub(crate) fn form_of(scheme: Scheme) -> Result<(&'static str, &'static str)> {
    let form = FORMS.iter().find(|form| form.0 == scheme).map(|form| (form.1, form.2));
    form.ok_or_else(|| {
        let alternatives = FORMS.map(|form| form.0.to_string()).join(", ");
        Error::InexpressibleScheme { scheme, alternatives }
    })
}

/// The `quantization_config` of a model whose chosen weights are in `scheme`.
pub(crate) fn write(
    scheme: Scheme,
    selector: &Selector<'_>,
    selection: &Selection<'_>,
) -> Result<Value> {
    let mut groups = json!({ "group_0": group(scheme, "Linear")? });
    let is_expert = |tensor: &Tensor| {
        experts_of(&tensor.name).is_some() || selector.routed_experts(tensor).is_some()
    };
    if is_packed(scheme)
        && selection.kept().any(|(tensor, _)| is_expert(tensor))
        && !selection.chosen.iter().any(|matrix| is_expert(matrix.tensor))
    {
        // transformers unpacks experts even if they are in `ignore`, unless their group is an FP8
        // one, for which it lets weights without scales through.
        groups["plain_experts"] = group(Scheme::FP8_CHANNEL, r"re:.*\.experts\.\d+\.")?;
    }
    let mut config = json!({
        "quant_method": METHOD,
        "quantization_status": "compressed",
        "format": form_of(scheme)?.0,
        "config_groups": groups,
        "ignore": ignore(selector, selection),
        "kv_cache_scheme": null,
    });
    if selector.must_decode_on_load() {
        config["dequantize"] = true.into();
    }
    Ok(config)
}

fn group(scheme: Scheme, target: &str) -> Result<Value> {
    let (format, strategy) = form_of(scheme)?;
    let mut weights = json!({
        "num_bits": element_bits(scheme),
        "type": "float",
        "strategy": strategy,
        "group_size": null,
        "symmetric": true,
        "dynamic": false,
    });
    match scheme.block() {
        Block::Run(size) => weights["group_size"] = size.into(),
        Block::Tile { rows, columns } => weights["block_structure"] = json!([rows, columns]),
        Block::Tensor | Block::Row => {}
    }
    match scheme.scale_type() {
        ScaleType::E8M0 => weights["scale_dtype"] = "torch.uint8".into(),
        ScaleType::E4M3 => weights["scale_dtype"] = "torch.float8_e4m3fn".into(),
        ScaleType::Float(_) => {}
    }
    Ok(json!({
        "format": format,
        "targets": [target],
        "weights": weights,
        "input_activations": null,
        "output_activations": null,
    }))
}

/// Every module that a loader might take for a quantised linear layer and that is not one.
fn ignore(selector: &Selector<'_>, selection: &Selection<'_>) -> IndexSet<String> {
    // A tied head has no tensor, and so is never among those kept.
    let absent = selector.family.iter().flat_map(|family| &family.ignore).map(String::as_str);
    let absent = ["lm_head"].into_iter().chain(absent).map(String::from).filter(|entry| {
        let modules = Modules::from_expressions([entry.clone()]);
        !selection.chosen.iter().any(|matrix| modules.contains(module_of(&matrix.name)))
    });
    let mut entries: IndexSet<_> = absent.collect();
    let covered = Modules::from_expressions(entries.iter().cloned());
    let chosen = selection.chosen.iter().map(|matrix| module_of(&matrix.name));
    let in_use: HashSet<_> =
        chosen.flat_map(|name| experts_above(name).into_iter().chain([name])).collect();
    for (tensor, reason) in selection.kept() {
        let (module, leaf) = split_leaf(&tensor.name);
        if let Some(experts) = experts_above(module).filter(|experts| !in_use.contains(experts)) {
            entries.insert(format!(r"re:{}\..*", regex_lite::escape(experts)));
        } else if tensor.shape.len() == 2 && leaf == "weight" {
            entries.insert(Modules::entry_for(module));
            if reason != KeepReason::Embedding && !covered.contains(module) {
                let aliases = selector.family.into_iter().flat_map(|family| family.aliases(module));
                let unused = aliases.filter(|alias| !in_use.contains(alias.as_str()));
                entries.extend(unused.map(|alias| Modules::entry_for(&alias)));
            }
        }
    }
    entries
}

fn experts_above(module: &str) -> Option<&str> {
    ancestors(module).find(|name| name.ends_with(".experts"))
}
