//! The keys that say how a GGUF file is quantised. All others are copied as they are.

use tensorbits_container::{Keys, Value};
use tensorbits_minifloat::FloatType;

const FILE_TYPE: &str = "general.file_type";
/// The version of the block layouts, which has not changed since 2023.
const QUANTIZATION_VERSION: u32 = 2;
const EXTRA: &str = "general.tensor_extra.";

fn with_file_type(keys: &Keys, file_type: u32) -> Keys {
    let mut keys = keys.clone();
    keys.remove_under("quantize.");
    keys.remove_under(EXTRA);
    keys.set(FILE_TYPE, file_type);
    keys
}

/// The keys of a model that was decoded to `float_type`.
pub(crate) fn of_plain(keys: &Keys, float_type: FloatType) -> Keys {
    let file_type = match float_type {
        FloatType::F16 => 1,
        FloatType::Bf16 => 32,
        _ => 0,
    };
    with_file_type(keys, file_type)
}

/// The keys of a quantised model. Unless its `fp4_weights` are listed as weight-only, Blackwell
/// GPUs round their inputs to 4 bits too.
pub(crate) fn of_quantized(keys: &Keys, file_type: u32, fp4_weights: &[&str]) -> Keys {
    let mut keys = with_file_type(keys, file_type);
    keys.set("general.quantization_version", QUANTIZATION_VERSION);
    if !fp4_weights.is_empty() {
        keys.set(&format!("{EXTRA}name"), Value::array(fp4_weights.iter().copied()));
        keys.set(&format!("{EXTRA}prec_a4"), Value::array(fp4_weights.iter().map(|_| false)));
    }
    keys
}

/// A count under the architecture's name, or the first layer's where each has its own.
pub(crate) fn count(keys: &Keys, setting: &str) -> Option<usize> {
    let value = keys.setting(setting)?;
    value.integer().or_else(|| value.items().next()?.integer())?.try_into().ok()
}
