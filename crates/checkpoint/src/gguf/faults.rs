//! Faults that only a GGUF file can have.

use std::collections::BTreeSet;

use super::keys::count;
use super::names::layer_and_role;
use super::scales::is_ignored;
use crate::finding::{Finding, FindingKind};
use crate::plain::source::Source;

/// There are none in another container.
pub(crate) fn faults(source: &Source<'_>) -> Vec<Finding> {
    let model = source.model;
    let ignored = source.encoded().filter(|encoded| is_ignored(model, encoded.name));
    let scales = ignored.filter_map(|encoded| encoded.scaling()?.parts.tensor_scale);
    let message = "is not applied by llama.cpp in this architecture, so its output would be wrong";
    let mut findings: Vec<_> =
        scales.map(|scale| FindingKind::InvalidScale.about(&scale.name, message)).collect();

    let layers: BTreeSet<_> =
        model.entries.iter().filter_map(|entry| Some(layer_and_role(&entry.name)?.0)).collect();
    if let Some(stated) = count(&model.keys, "block_count")
        && let Some(missing) = (0..stated).find(|layer| !layers.contains(layer))
        && !layers.is_empty()
        && model.index_faults.is_empty()
    {
        let message = format!("has no tensors, but block_count is {stated}");
        findings.push(FindingKind::MissingLayer.about(&format!("blk.{missing}"), message));
    }
    findings
}
