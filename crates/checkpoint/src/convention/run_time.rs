//! The tensors that describe activations and caches, for which a plain model has no use.

use tensorbits_container::{Entry, Model};

use crate::names::split_leaf;

/// What makers call the fixed scale of a layer's inputs. Only the first divides.
const INPUT_SCALES: [&str; 6] = [
    "input_global_scale",
    "input_scale_2",
    "input_scale",
    "activation_scale",
    "qscale_act",
    "scale_input",
];
const OTHER_LAYER_LEAVES: [&str; 4] =
    ["input_scale_ub", "input_zero_point", "output_scale", "output_zero_point"];
/// On attention or its projections, these describe the key and value cache.
const CACHE_LEAVES: [&str; 9] = [
    "k_scale",
    "k_zero_point",
    "kv_scale",
    "prob_output_scale",
    "prob_scale",
    "q_scale",
    "q_zero_point",
    "v_scale",
    "v_zero_point",
];

/// Whether what follows the name of a quantised layer, or of a stack, describes its activations.
pub(crate) fn describes_activations(leaf: &str) -> bool {
    INPUT_SCALES.contains(&leaf) || OTHER_LAYER_LEAVES.contains(&leaf)
}

pub(crate) fn describes_cache(name: &str) -> bool {
    let (parent, leaf) = split_leaf(name);
    let owner = split_leaf(parent).1;
    CACHE_LEAVES.contains(&leaf)
        || matches!((owner, leaf), ("k_proj", "k_bias") | ("v_proj", "v_bias"))
        || owner.ends_with("_fake_quantizer") && leaf == "qscale_act"
}

/// The fixed scale of the inputs of the weight or stack `name`, and whether it divides.
pub(crate) fn input_scale<'a>(model: &'a Model, name: &str) -> Option<(&'a Entry, bool)> {
    let stem = name.strip_suffix("weight").map_or(format!("{name}_"), String::from);
    let find =
        |leaf: &&str| Some((model.entry(&[&stem, *leaf].concat())?, *leaf == INPUT_SCALES[0]));
    INPUT_SCALES.iter().find_map(find)
}
