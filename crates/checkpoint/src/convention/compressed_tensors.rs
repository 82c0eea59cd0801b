//! Reading the config of compressed-tensors.

use serde_json::Value;
use tensorbits_quant::{Block, Scheme};

use super::declared::{
    Declared, Inputs, Treatment, Unsupported, field, is_set, list, members, only_keys, only_values,
    tiles, with_block,
};
use super::maker::Convention;

pub(crate) const METHOD: &str = "compressed-tensors";

const KEYS: &str = "quant_method config_groups format ignore kv_cache_scheme quantization_status \
    global_compression_ratio sparsity_config version dequantize run_compressed provider \
    use_optimized_inference packed_modules_mapping";
const GROUP_KEYS: &str = "targets weights input_activations output_activations format";
const SCHEME_KEYS: &str = "num_bits type symmetric group_size strategy block_structure dynamic \
    actorder scale_dtype zp_dtype observer observer_kwargs";
const FORMATS: &str = "dense mixed-precision naive-quantized float-quantized int-quantized \
    pack-quantized nvfp4-pack-quantized mxfp4-pack-quantized mxfp6-pack-quantized mxfp8-quantized";

pub(crate) fn read(stated: &Value) -> Result<Declared, Unsupported> {
    only_keys(stated, KEYS)?;
    only_values(stated, "format", FORMATS)?;
    if let Some(format) = stated["sparsity_config"]["format"].as_str().filter(|&f| f != "dense") {
        return Err(format!("compressed-tensors' sparse format `{format}`"));
    }
    let mut groups = Vec::new();
    let mut weights_only = !is_set(&stated["kv_cache_scheme"]);
    for (_, group) in members(stated, "config_groups") {
        if !group.is_object() {
            return Err("a compressed-tensors group that gives no `weights`".into());
        }
        only_keys(group, GROUP_KEYS)?;
        only_values(group, "format", FORMATS)?;
        let inputs = Some(&group["input_activations"]).filter(|inputs| is_set(inputs));
        weights_only &= inputs.is_none() && !is_set(&group["output_activations"]);
        if is_set(&group["weights"]) {
            // NVFP4's "local" means that only the blocks' scales are found at run time.
            let read = |of: &Value| {
                scheme(of).map(|scheme| Inputs { scheme, is_static: of["dynamic"] != true })
            };
            let inputs = inputs.map(read).transpose()?;
            let treatment = Treatment { weights: scheme(&group["weights"])?, inputs };
            groups.push((list(group, "targets")?, treatment));
        }
    }
    let declared = Declared::new(Convention::CompressedTensors, groups, list(stated, "ignore")?)?;
    let is_decoded = stated["quantization_status"] == "decompressed";
    Ok(Declared { weights_only, is_decoded, ..declared })
}

fn scheme(stated: &Value) -> Result<Scheme, Unsupported> {
    only_keys(stated, SCHEME_KEYS)?;
    let bits: u64 = field(stated, "num_bits")?.unwrap_or(8);
    let kind = field::<String>(stated, "type")?.unwrap_or("int".into());
    let size: Option<usize> = stated["group_size"].as_u64().and_then(|n| n.try_into().ok());
    let implied = match size {
        Some(_) => "group",
        None if stated["group_size"] == -1 => "channel",
        None => "tensor",
    };
    let strategy = stated["strategy"].as_str().unwrap_or(implied);
    let unsupported = || format!("compressed-tensors {kind}{bits} with strategy `{strategy}`");
    let block = match (strategy, size) {
        ("tensor", _) => Block::Tensor,
        ("channel" | "token", _) => Block::Row,
        ("group" | "tensor_group", Some(size)) => Block::Run(size),
        ("block", _) => tiles(stated, "block_structure")?,
        _ => return Err(unsupported()),
    };
    let has_byte_scales = stated["scale_dtype"] == "torch.uint8" || size == Some(32);
    let scheme = match (kind.as_str(), bits, strategy) {
        ("float", 4, "tensor_group") => Scheme::NVFP4,
        (_, _, "tensor_group") => return Err(unsupported()),
        ("float", 4, "group") => Scheme::MXFP4,
        ("float", 6, "group") => Scheme::MXFP6_E2M3,
        ("float", 8, "group") if has_byte_scales => Scheme::MXFP8_E4M3,
        ("float", 8, _) => Scheme::FP8_TENSOR,
        ("int", 2..=8, _) => {
            let element = format!("int{bits}").parse().map_err(|_| unsupported())?;
            Scheme::INT8.with_element(element).map_err(|_| unsupported())?
        }
        _ => return Err(unsupported()),
    };
    let scheme = with_block(scheme, block)?;
    if stated["symmetric"] != false {
        return Ok(scheme);
    }
    scheme.with_zero_points().map_err(|_| format!("{scheme} with zero points"))
}
