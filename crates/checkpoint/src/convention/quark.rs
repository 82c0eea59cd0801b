//! The config of AMD Quark.

use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::declared::{Declared, Unsupported, field, fp8_tiles, list, members, with_block};
use super::maker::Convention;
use super::modules::Modules;

pub(crate) fn read(stated: &Value) -> Result<Declared, Unsupported> {
    if let Some(format) = stated["export"]["weight_format"].as_str()
        && format != "real_quantized"
    {
        return Err(format!("Quark's weight_format `{format}`"));
    }
    // Such weights are right only for activations that the loader rotates too.
    let rotates = |algorithm: &Value| {
        algorithm
            .as_object()
            .into_iter()
            .flatten()
            .any(|(key, on)| (key.starts_with("online_") || key == "r4") && on == true)
    };
    if stated["algo_config"].as_array().is_some_and(|list| list.iter().any(rotates)) {
        return Err("Quark's online rotation".into());
    }

    let by_name = members(stated, "layer_quant_config")
        .map(|(pattern, layer)| (Modules::from_wildcards([pattern.clone()]), layer));
    let by_class = members(stated, "layer_type_quant_config").map(|(_, layer)| layer);
    let by_class = by_class.chain([&stated["global_quant_config"]]).map(|l| (Modules::linear(), l));
    let groups = by_name.chain(by_class).filter(|(_, layer)| !layer["weight"].is_null());
    Ok(Declared {
        convention: Convention::Quark,
        groups: groups
            .map(|(modules, layer)| Ok((modules, scheme(&layer["weight"])?)))
            .collect::<Result<_, Unsupported>>()?,
        ignored: Modules::from_wildcards(list(stated, "exclude")?),
        weights_only: false,
    })
}

fn scheme(weight: &Value) -> Result<Scheme, Unsupported> {
    if weight.is_array() {
        return Err("Quark weights that are quantised in several stages".into());
    }
    let text = |key| weight[key].as_str().unwrap_or("none");
    let runs = |scheme| match field(weight, "group_size")? {
        Some(size) => with_block(scheme, Block::Run(size)),
        None => Err("Quark groups with no `group_size`".into()),
    };
    let axis = weight["ch_axis"].as_i64();
    match (text("dtype"), text("qscheme"), axis) {
        ("fp4", "per_group", Some(-1 | 1)) => runs(Scheme::MXFP4),
        ("fp6_e2m3", "per_group", Some(-1 | 1)) => runs(Scheme::MXFP6_E2M3),
        ("fp6_e3m2", "per_group", Some(-1 | 1)) => runs(Scheme::MXFP6_E3M2),
        ("fp8_e4m3" | "fp8_e5m2", "per_group", Some(-1 | 1)) => runs(Scheme::MXFP8_E4M3),
        ("fp8_e4m3" | "fp8_e5m2", "per_tensor", _) => Ok(Scheme::FP8_TENSOR),
        ("fp8_e4m3" | "fp8_e5m2", "per_channel", Some(0)) => Ok(Scheme::FP8_CHANNEL),
        ("fp8_e4m3" | "fp8_e5m2", "per_block", _) => fp8_tiles(weight, "block_size"),
        (dtype, qscheme, _) => Err(format!(
            "Quark weights of dtype `{dtype}` with qscheme `{qscheme}` and ch_axis {}",
            weight["ch_axis"]
        )),
    }
}
