//! The call that gathers the findings.

use std::path::Path;

use serde::Serialize;
use tensorbits_container::Model;

use super::{declaration, layers, values};
use crate::architecture::model::Architecture;
use crate::architecture::table::Table;
use crate::error::Result;
use crate::finding::{Finding, FindingKind};
use crate::gguf;
use crate::monitor::Monitor;
use crate::plain::source::Source;

/// What [`check`] found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// How many tensors the files hold.
    pub tensors: usize,
    /// Every fault, with the first bad value standing for its tensor. It is empty for a sound model.
    pub findings: Vec<Finding>,
    /// What could not be checked, because its convention is not supported. That is no fault.
    pub not_checked: Vec<Finding>,
}

/// Reads all of a model and lists its faults.
///
/// A model that cannot be opened at all is an error, not a finding.
pub fn check(source: impl AsRef<Path>, monitor: &Monitor) -> Result<CheckReport> {
    let model = Model::open(source.as_ref())?;
    let source = Source::with_findings(&model, monitor)?;
    let architecture = Architecture::of(&model.config, Table::built_in());
    let mut findings: Vec<_> = model.index_faults.iter().cloned().map(Finding::from).collect();
    // With a shard missing or tensors not understood, counts are bound to be off.
    if findings.is_empty() {
        findings.extend(model.wrong_total_size().map(Finding::from));
        if source.findings.is_empty() && architecture.is_known {
            findings.extend(layers::faults(&source, &architecture, monitor)?);
        }
    }
    findings.extend_from_slice(&source.findings);
    findings.extend(declaration::faults(&source, &architecture, monitor)?);
    findings.extend(declaration::fused_mismatches(&source));
    findings.extend(gguf::faults::faults(&source));
    findings.extend(values::faults(&source, monitor)?);
    let is_unknown = |finding: &Finding| finding.kind == FindingKind::UnknownConvention;
    let (not_checked, findings) = findings.into_iter().partition(is_unknown);
    Ok(CheckReport { tensors: model.entries.len(), findings, not_checked })
}
