//! Whether the tensors are what the config says, and what engines need of fused layers.

use std::collections::HashMap;

use tensorbits_container::{CONFIG, Container};

use crate::architecture::model::Architecture;
use crate::convention::maker::Convention;
use crate::error::{Error, Result};
use crate::finding::{Finding, FindingKind};
use crate::monitor::Monitor;
use crate::names::{fused_group, module_of};
use crate::plain::blocks::StoredBlocks;
use crate::plain::source::{Source, Weight};
use crate::selection::reason::is_embedding;

pub(super) fn faults(
    source: &Source<'_>,
    architecture: &Architecture<'_>,
    monitor: &Monitor,
) -> Result<Vec<Finding>> {
    let mismatch =
        |subject: &str, message: &str| FindingKind::ConfigMismatch.about(subject, message);
    let first_scaled = source.encoded().find(|encoded| encoded.scaling().is_some());
    let Some(declared) = &source.declared else {
        let in_folder = first_scaled.filter(|_| source.model.container == Container::Folder);
        let unmarked = in_folder.filter(|encoded| encoded.convention != Convention::ComfyUi);
        return Ok(Vec::from_iter(unmarked.map(|encoded| {
            let message =
                format!("has no quantization_config, but `{}` is quantised", encoded.name);
            mismatch(CONFIG, &message)
        })));
    };
    if first_scaled.is_none() {
        let is_explained =
            declared.is_decoded || declared.groups.is_empty() || !source.findings.is_empty();
        let message = "describes quantised weights, but no tensor is quantised";
        return Ok(Vec::from_iter((!is_explained).then(|| mismatch(CONFIG, message))));
    }

    let mut findings = Vec::new();
    let targets = || declared.groups.iter().map(|(targets, _)| targets);
    for (at, weight) in source.weights.iter().enumerate() {
        monitor.poll(at)?;
        let Weight { name, shape, encoded, .. } = weight;
        let module = module_of(name);
        let is_linear = || {
            architecture.linear(module).is_some()
                || architecture.experts_with(name).is_some()
                || module == "lm_head"
        };
        let problem = match encoded {
            Some(_) if declared.ignored.contains(module) => {
                "is quantised, but the config leaves it out"
            }
            Some(_)
                if declared.convention == Convention::CompressedTensors
                    && is_embedding(module)
                    && !targets().any(|targets| targets.names_embedding(module)) =>
            {
                "is a quantised embedding, which the config does not target"
            }
            None if shape.len() == 2
                && name.ends_with(".weight")
                && !declared.is_decoded
                && declared.convention != Convention::ModelOpt
                && is_linear()
                && targets().any(|targets| targets.linear || targets.contains(module))
                && !declared.ignored.may_cover(module) =>
            {
                "is not quantised, but the config says that it is"
            }
            _ => {
                match source.activations(weight) {
                    Err(Error::Damaged(finding)) => findings.push(finding),
                    other => drop(other?),
                }
                continue;
            }
        };
        findings.push(mismatch(name, problem));
    }
    Ok(findings)
}

/// Engines load fused siblings as one matrix, with one scheme and one tensor scale.
pub(super) fn fused_mismatches(source: &Source<'_>) -> Vec<Finding> {
    let state = |weight: &Weight<'_>| {
        let Some(encoded) = &weight.encoded else { return Some("not quantised".to_owned()) };
        let blocks = |scaling| StoredBlocks { model: source.model, encoded, scaling, matrix: 0 };
        // A scale that cannot be read is reported with the values.
        let scale = encoded.scaling().map_or(Ok(None), |of| blocks(of).tensor_scale()).ok()?;
        let scale = scale.map(|scale| format!(" with tensor scale {}", scale.value()));
        Some(encoded.scheme_name() + &scale.unwrap_or_default())
    };
    // ComfyUI fuses nothing.
    if source.encoded().any(|encoded| encoded.convention == Convention::ComfyUi) {
        return Vec::new();
    }
    let mut firsts = HashMap::new();
    let matrices = source.weights.iter().filter(|weight| weight.shape.len() == 2);
    let mismatches = matrices.filter_map(|weight| {
        let group = fused_group(&weight.name)?;
        let state = state(weight)?;
        let (first, expected) = firsts.entry(group).or_insert((&weight.name, state.clone()));
        (state != *expected).then(|| {
            let message = format!("is {state}, but its fused sibling `{first}` is {expected}");
            FindingKind::FusedMismatch.about(&weight.name, message)
        })
    });
    mismatches.collect()
}
