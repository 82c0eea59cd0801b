//! What marks a tensor as a part of a quantised one. A name alone never does, since plain models
//! have an `edge_weight` of integers or a `W_q` of floats.

use safetensors::Dtype;

use crate::error::{Finding, FindingKind};
use crate::model::dtype::{narrow_format, wide_type};
use crate::model::{Model, Tensor};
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
    ("weight_zero_point", "a scheme with zero points"),
    ("weight_g_idx", "a scheme with reordered columns"),
];
const CODE_LEAVES: &[&str] = &["weight", "weight_packed"];
const SCALE_LEAVES: &[&str] =
    &["weight_scale", "weight_scale_2", "weight_scale_inv", "weight_global_scale"];

/// Whether it has a type and a rank in which some method stores codes.
pub(super) fn may_hold_codes(tensor: &Tensor) -> bool {
    narrow_format(tensor.dtype).is_some()
        || matches!(tensor.dtype, Dtype::U8 | Dtype::I8 | Dtype::I32 | Dtype::U32)
            && tensor.shape.len() >= 2
}

/// Whether it is named as makers name codes, or for gpt-oss named and shaped.
pub(super) fn named_as_codes(tensor: &Tensor) -> bool {
    let leaf = split_leaf(&tensor.name).1;
    CODE_LEAVES.contains(&leaf)
        || (leaf == "blocks" || leaf.ends_with("_proj_blocks"))
            && matches!((tensor.dtype, &tensor.shape[..]), (Dtype::U8, [_, _, .., 16]))
}

/// Whether it is named as makers name scales, or for gpt-oss named and typed.
pub(super) fn named_as_scales(tensor: &Tensor) -> bool {
    let leaf = split_leaf(&tensor.name).1;
    SCALE_LEAVES.contains(&leaf) || leaf.ends_with("_proj_scales") && tensor.dtype == Dtype::U8
}

/// Whether the `weight` beside `scale` holds floats and is no matrix, as that of a norm. A float
/// matrix with a scale may be codes that were widened.
pub(super) fn scales_plain_weight(model: &Model, scale: &Tensor) -> bool {
    let name = scale.name.rsplit_once("weight").map(|(stem, _)| format!("{stem}weight"));
    let weight = name.and_then(|name| model.tensor(&name));
    weight.is_some_and(|weight| wide_type(weight.dtype).is_some() && weight.shape.len() != 2)
}

/// The first sign of a method that cannot be decoded.
pub(super) fn foreign_method(model: &Model) -> Option<Finding> {
    let is_coded = |tensor: &Tensor| wide_type(tensor.dtype).is_none();
    model.tensors.iter().find_map(|tensor| {
        // The module's name with its dot, and the method.
        let mark = |marks: &[(&str, &'static str)]| {
            marks.iter().find_map(|&(ending, method)| {
                let stem = tensor.name.strip_suffix(ending)?;
                (stem.is_empty() || stem.ends_with('.')).then_some((stem, method))
            })
        };
        let has_codes = |&(stem, _): &(&str, _)| {
            CODE_LEAVES.iter().filter_map(|leaf| model.tensor(&[stem, leaf].concat())).any(is_coded)
        };
        let as_codes = mark(FOREIGN_CODES).filter(|_| is_coded(tensor));
        let (_, method) = as_codes.or_else(|| mark(FOREIGN_COMPANIONS).filter(has_codes))?;
        let message = format!("belongs to {method}, which tensorbits cannot decode");
        Some(FindingKind::UnknownConvention.about(&tensor.name, message))
    })
}
