//! What marks a tensor as a part of a quantised one. A name alone never does, since plain models
//! have an `edge_weight` of integers or a `W_q` of floats.

use tensorbits_container::{Entry, Model};
use tensorbits_quant::{DataType, float_format_of, float_type_of};

use crate::finding::{Finding, FindingKind};
use crate::names::split_leaf;

/// How other methods name their codes.
const FOREIGN_CODES: &[(&str, &str)] = &[
    ("qweight", "GPTQ or AWQ"),
    ("qzeros", "GPTQ or AWQ"),
    ("bitsandbytes__fp4", "bitsandbytes"),
    ("bitsandbytes__nf4", "bitsandbytes"),
    ("W_q", "HQQ"),
    ("trellis", "EXL3"),
    ("q_weight", "EXL2"),
    ("_weight_qdata", "torchao"),
    ("weight._data", "quanto"),
];
/// What other methods put beside codes that have a usual name.
const FOREIGN_COMPANIONS: &[(&str, &str)] = &[
    ("weight.absmax", "bitsandbytes"),
    ("SCB", "bitsandbytes"),
    ("pre_quant_scale", "ModelOpt's AWQ"),
];
const CODE_LEAVES: &[&str] = &["weight", "weight_packed"];
const SCALE_LEAVES: &[&str] =
    &["weight_scale", "weight_scale_2", "weight_scale_inv", "weight_global_scale"];

/// Whether it has a type and a rank in which some method stores codes.
pub(crate) fn may_hold_codes(tensor: &Entry) -> bool {
    float_format_of(tensor.data_type).is_some()
        || matches!(
            tensor.data_type,
            DataType::UInt8 | DataType::Int8 | DataType::Int32 | DataType::UInt32
        ) && tensor.shape.len() >= 2
}

/// Whether it is named as makers name codes, or for gpt-oss named and shaped.
pub(crate) fn named_as_codes(tensor: &Entry) -> bool {
    let leaf = split_leaf(&tensor.name).1;
    CODE_LEAVES.contains(&leaf)
        || (leaf == "blocks" || leaf.ends_with("_proj_blocks"))
            && matches!((tensor.data_type, &tensor.shape[..]), (DataType::UInt8, [_, _, .., 16]))
}

/// Whether it is named as makers name scales, or for gpt-oss named and typed.
pub(crate) fn named_as_scales(tensor: &Entry) -> bool {
    let leaf = split_leaf(&tensor.name).1;
    SCALE_LEAVES.contains(&leaf)
        || leaf.ends_with("_proj_scales") && tensor.data_type == DataType::UInt8
}

/// The `weight` that a tensor such as `weight_scale` is named after.
pub(crate) fn weight_of<'a>(model: &'a Model, part: &Entry) -> Option<&'a Entry> {
    model.entry(&format!("{}weight", part.name.rsplit_once("weight_")?.0))
}

/// The first sign of a method that cannot be decoded.
pub(crate) fn foreign_method(model: &Model) -> Option<Finding> {
    let is_coded = |tensor: &Entry| float_type_of(tensor.data_type).is_none();
    model.entries.iter().find_map(|tensor| {
        // The module's name with its dot, and the method.
        let mark = |marks: &[(&str, &'static str)]| {
            marks.iter().find_map(|&(ending, method)| {
                let stem = tensor.name.strip_suffix(ending)?;
                (stem.is_empty() || stem.ends_with('.')).then_some((stem, method))
            })
        };
        let has_codes = |&(stem, _): &(&str, _)| {
            CODE_LEAVES.iter().filter_map(|leaf| model.entry(&[stem, leaf].concat())).any(is_coded)
        };
        let as_codes = mark(FOREIGN_CODES).filter(|_| is_coded(tensor));
        let (_, method) = as_codes.or_else(|| mark(FOREIGN_COMPANIONS).filter(has_codes))?;
        let message = format!("belongs to {method}, which tensorbits cannot decode");
        Some(FindingKind::UnknownConvention.about(&tensor.name, message))
    })
}
