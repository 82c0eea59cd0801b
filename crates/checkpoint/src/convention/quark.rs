//! The config of AMD Quark.

use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::declared::{
    Declared, Inputs, Treatment, Unsupported, field, is_set, members, only_keys, tiles, wildcards,
    with_block,
};
use super::maker::Convention;
use super::modules::Modules;

const KEYS: &str = "quant_method global_quant_config layer_quant_config layer_type_quant_config \
    exclude export algo_config softmax_quant_spec kv_cache_quant_config kv_cache_post_rope \
    kv_cache_group quant_mode version packed_modules_mapping";
const LAYER_KEYS: &str = "weight input_tensors output_tensors target_device";
const SCHEME_KEYS: &str = "dtype is_dynamic qscheme ch_axis group_size block_size symmetric \
    round_method scale_type zero_point_type scale_format scale_calculation_mode mx_element_dtype \
    observer_cls is_scale_quant enable_buffer_reuse max_input_numel";

pub(crate) fn read(stated: &Value) -> Result<Declared, Unsupported> {
    if let Some(format) = stated["export"]["weight_format"].as_str()
        && format != "real_quantized"
    {
        return Err(format!("Quark's weight_format `{format}`"));
    }
    // Such weights are right only for activations that the loader rotates too.
    let rotates = |algorithm: &Value| {
        let mut settings = algorithm.as_object().into_iter().flatten();
        settings.any(|(key, on)| (key.starts_with("online_") || key == "r4") && on == true)
    };
    if stated["algo_config"].as_array().is_some_and(|list| list.iter().any(rotates)) {
        return Err("Quark's online rotation".into());
    }
    only_keys(stated, KEYS)?;

    let by_name = members(stated, "layer_quant_config")
        .map(|(pattern, layer)| (Modules::entry_for_wildcard(pattern), layer));
    let by_class = members(stated, "layer_type_quant_config").map(|(_, layer)| layer);
    let by_class = by_class.chain([&stated["global_quant_config"]]).map(|l| ("Linear".into(), l));
    let layers = by_name.chain(by_class).filter(|(_, layer)| is_set(&layer["weight"]));
    let groups = layers.map(|(entry, layer)| Ok((vec![entry], treatment(layer)?)));
    let groups = groups.collect::<Result<Vec<_>, Unsupported>>()?;
    Declared::new(Convention::Quark, groups, wildcards(stated, &["exclude"])?)
}

fn treatment(layer: &Value) -> Result<Treatment, Unsupported> {
    only_keys(layer, LAYER_KEYS)?;
    let inputs = Some(&layer["input_tensors"]).filter(|inputs| is_set(inputs)).map(|inputs| {
        let last_stage = inputs.as_array().and_then(|stages| stages.last()).unwrap_or(inputs);
        let is_static = last_stage["is_dynamic"] == false;
        scheme(inputs, &[1, -1]).map(|scheme| Inputs { scheme, is_static })
    });
    Ok(Treatment { weights: scheme(&layer["weight"], &[])?, inputs: inputs.transpose()? })
}

/// `row_axes` are the values of `ch_axis`, besides 0, that mean a scale for each row.
fn scheme(stated: &Value, row_axes: &[i64]) -> Result<Scheme, Unsupported> {
    // NVFP4 has a second stage, which quantises the scales of the first.
    let (stated, fp4) = match stated.as_array().map(Vec::as_slice) {
        None => (stated, Scheme::MXFP4),
        Some([first, second])
            if first["dtype"] == "fp4"
                && second["dtype"] == "fp8_e4m3"
                && second["qscheme"] == "per_tensor" =>
        {
            (first, Scheme::NVFP4)
        }
        Some(_) => return Err("Quark stages other than those of NVFP4".into()),
    };
    only_keys(stated, SCHEME_KEYS)?;
    let text = |key| stated[key].as_str().unwrap_or("none");
    let runs = |scheme| match field(stated, "group_size")? {
        Some(size) => with_block(scheme, Block::Run(size)),
        None => Err("Quark groups with no `group_size`".into()),
    };
    match (text("dtype"), text("qscheme"), stated["ch_axis"].as_i64()) {
        ("fp4", "per_group", Some(-1 | 1)) => runs(fp4),
        ("fp6_e2m3", "per_group", Some(-1 | 1)) => runs(Scheme::MXFP6_E2M3),
        ("fp6_e3m2", "per_group", Some(-1 | 1)) => runs(Scheme::MXFP6_E3M2),
        ("fp8_e4m3" | "fp8_e5m2", "per_group", Some(-1 | 1)) => runs(Scheme::MXFP8_E4M3),
        ("fp8_e4m3" | "fp8_e5m2", "per_tensor", _) => Ok(Scheme::FP8_TENSOR),
        ("fp8_e4m3" | "fp8_e5m2", "per_channel", axis)
            if axis.is_some_and(|axis| axis == 0 || row_axes.contains(&axis)) =>
        {
            Ok(Scheme::FP8_CHANNEL)
        }
        ("fp8_e4m3" | "fp8_e5m2", "per_block", _) => {
            with_block(Scheme::FP8_BLOCK, tiles(stated, "block_size")?)
        }
        (dtype, qscheme, _) => Err(format!(
            "Quark's dtype `{dtype}` with qscheme `{qscheme}` and ch_axis {}",
            stated["ch_axis"]
        )),
    }
}
