//! A member of compressed-tensors' `config_groups`.

use serde_json::{Value, json};
use tensorbits_quant::{Block, ScaleType, Scheme};

use crate::engine::form::{Activations, Form};

pub(super) fn format_of(form: &Form) -> String {
    match form.scheme.scale_type() {
        ScaleType::Float(_) if !form.is_integer() => "float-quantized".into(),
        ScaleType::Float(_) if form.is_packed() => "pack-quantized".into(),
        ScaleType::Float(_) => "int-quantized".into(),
        _ if form.is_packed() => format!("{}-pack-quantized", form.name()),
        _ => format!("{}-quantized", form.name()),
    }
}

pub(super) fn group(form: &Form, targets: &[String]) -> Value {
    let inputs = form.input_scheme().map(|scheme| {
        let dynamic = match form.activations {
            // Only the tensor scale is in the file.
            Activations::Static if scheme.has_tensor_scale() => "local".into(),
            activations => Value::from(activations == Activations::Dynamic),
        };
        arguments(form, scheme, "token", dynamic)
    });
    json!({
        "format": format_of(form),
        "targets": targets,
        "weights": arguments(form, form.scheme, "channel", false.into()),
        "input_activations": inputs,
        "output_activations": null,
    })
}

/// How weights or inputs are quantised. `row` is what compressed-tensors calls a row of them.
fn arguments(form: &Form, scheme: Scheme, row: &str, dynamic: Value) -> Value {
    let (strategy, size) = match scheme.block() {
        Block::Tensor => ("tensor", None),
        Block::Row => (row, None),
        Block::Run(size) if scheme.has_tensor_scale() => ("tensor_group", Some(size)),
        Block::Run(size) => ("group", Some(size)),
        Block::Tile { .. } => ("block", None),
    };
    let mut arguments = json!({
        "num_bits": scheme.element().bits(),
        "type": if form.is_integer() { "int" } else { "float" },
        "strategy": strategy,
        "group_size": size,
        "symmetric": true,
        "dynamic": dynamic,
    });
    if let Block::Tile { rows, columns } = scheme.block() {
        arguments["block_structure"] = json!([rows, columns]);
    }
    match scheme.scale_type() {
        ScaleType::E8M0 => arguments["scale_dtype"] = "torch.uint8".into(),
        ScaleType::E4M3FN => arguments["scale_dtype"] = "torch.float8_e4m3fn".into(),
        ScaleType::Float(_) => {}
    }
    arguments
}
