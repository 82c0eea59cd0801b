//! Finding what would make a model load wrongly or not at all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use serde::Serialize;
use tensorbits_container::{CONFIG, Container, Model};
use tensorbits_minifloat::FloatType;

use crate::architecture::model::Architecture;
use crate::architecture::table::Table;
use crate::config::Config;
use crate::convention::encoded::Encoded;
use crate::convention::maker::Convention;
use crate::error::{Error, Result};
use crate::finding::{Finding, FindingKind};
use crate::monitor::Monitor;
use crate::names::{fused_group, layer_of, module_of, split_leaf};
use crate::plain::matrix::Matrix;
use crate::plain::read::read_tensor_scale;
use crate::plain::source::{Source, Weight};
use crate::selection::reason::is_embedding;
use crate::stream::workers::Stream;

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

/// Reads all of a `.safetensors` file or model folder and lists its faults.
///
/// A model that cannot be opened at all is an error, not a finding.
pub fn check(source: impl AsRef<Path>, monitor: &Monitor) -> Result<CheckReport> {
    let model = Model::open(source.as_ref())?;
    let source = Source::with_findings(&model)?;
    let mut findings: Vec<_> = model.index_faults.iter().cloned().map(Finding::from).collect();
    // With a shard missing, counts are bound to be off.
    if findings.is_empty() {
        findings.extend(model.wrong_total_size().map(Finding::from));
        findings.extend(size_mismatches(&source));
    }
    findings.extend_from_slice(&source.findings);
    findings.extend(config_mismatches(&source)?);
    findings.extend(fused_mismatches(&source));
    findings.extend(bad_values(&source, monitor)?);
    let is_unknown = |finding: &Finding| finding.kind == FindingKind::UnknownConvention;
    let (not_checked, findings) = findings.into_iter().partition(is_unknown);
    Ok(CheckReport { tensors: model.entries.len(), findings, not_checked })
}

/// Sizes that nearly every decoder's config gives under the same keys.
fn size_mismatches(source: &Source<'_>) -> Vec<Finding> {
    let config = &source.model.config;
    if config.model_type().and_then(|name| Table::built_in().family(&name)).is_none() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    let embedding = source.weight("model.embed_tokens.weight");
    let stated = ["vocab_size", "hidden_size"].map(|key| config.setting::<usize>(key));
    if let (Some(embedding), [Some(words), Some(width)]) = (embedding, stated)
        && *embedding.shape != [words, width]
    {
        let message = format!(
            "has shape {:?}, but the config's vocab_size and hidden_size give [{words}, {width}]",
            embedding.shape
        );
        findings.push(FindingKind::ConfigMismatch.about(&embedding.name, message));
    }
    let layers = source.model.entries.iter().map(|tensor| split_leaf(layer_of(&tensor.name)));
    let layers: HashSet<_> = layers.filter(|(stack, _)| *stack == "model.layers").collect();
    // More layers than stated are draft heads, which loaders pass over.
    if let Some(stated) = config.setting::<usize>("num_hidden_layers")
        && (1..stated).contains(&layers.len())
    {
        let message = format!("gives {stated} layers, but the tensors make up {}", layers.len());
        findings.push(FindingKind::ConfigMismatch.about(CONFIG, message));
    }
    findings
}

fn config_mismatches(source: &Source<'_>) -> Result<Vec<Finding>> {
    let mismatch =
        |subject: &str, message: &str| FindingKind::ConfigMismatch.about(subject, message);
    let scaled = || source.encoded().filter(|encoded| encoded.scaling().is_some());
    let Some(declared) = &source.declared else {
        let unstated = scaled().next().filter(|_| source.model.container == Container::Folder).map(
            |encoded| {
                mismatch(
                    CONFIG,
                    &format!("has no quantization_config, but `{}` is quantised", encoded.name),
                )
            },
        );
        return Ok(Vec::from_iter(unstated));
    };
    if scaled().next().is_none() && source.findings.is_empty() && !declared.groups.is_empty() {
        return Ok(vec![mismatch(
            CONFIG,
            "describes quantised weights, but no tensor is quantised",
        )]);
    }

    let mut findings = Vec::new();
    let architecture = Architecture::of(&source.model.config, Table::built_in());
    let is_ours = declared.convention == Convention::CompressedTensors;
    for Encoded { name, .. } in scaled() {
        let module = module_of(name);
        let mut targets = declared.groups.iter().map(|(targets, _)| targets);
        if declared.ignored.contains(module) {
            findings.push(mismatch(name, "is quantised, but the config leaves it out"));
        } else if is_ours && is_embedding(module) && !targets.any(|t| t.names_embedding(module)) {
            findings
                .push(mismatch(name, "is a quantised embedding, which the config does not target"));
        }
    }
    for tensor in source.stored().filter(|tensor| tensor.name.ends_with(".weight")) {
        let module = module_of(&tensor.name);
        let is_linear = architecture.linear(module).is_some()
            || architecture.experts_with(&tensor.name).is_some()
            || module == "lm_head";
        let targeted = || declared.groups.iter().any(|(t, _)| t.linear || t.contains(module));
        if tensor.shape.len() == 2 && is_linear && targeted() && !declared.ignored.may_cover(module)
        {
            findings
                .push(mismatch(&tensor.name, "is not quantised, but the config says that it is"));
        }
    }
    Ok(findings)
}

/// Engines load fused siblings as one matrix, with one scheme and one tensor scale.
fn fused_mismatches(source: &Source<'_>) -> Vec<Finding> {
    let quantized = source.encoded().map(|encoded| {
        let tensor_scale = encoded.scaling().and_then(|scaling| scaling.tensor_scale);
        // A scale that cannot be read is reported with the values.
        let state = match tensor_scale.map(|tensor| read_tensor_scale(source.model, tensor, 0)) {
            Some(Ok(scale)) => format!("{} with tensor scale {scale}", encoded.scheme_name()),
            Some(Err(_)) => return None,
            None => encoded.scheme_name(),
        };
        Some((encoded.name, state))
    });
    let plain = source.stored().filter(|tensor| tensor.shape.len() == 2);
    let plain = plain.map(|tensor| (&*tensor.name, "not quantised".to_owned()));
    let mut firsts = HashMap::new();
    let mismatches = quantized.flatten().chain(plain).filter_map(|(name, state)| {
        let (first, expected) = firsts.entry(fused_group(name)?).or_insert((name, state.clone()));
        (state != *expected).then(|| {
            let message = format!("is {state}, but its fused sibling `{first}` is {expected}");
            FindingKind::FusedMismatch.about(name, message)
        })
    });
    mismatches.collect()
}

fn bad_values(source: &Source<'_>, monitor: &Monitor) -> Result<Vec<Finding>> {
    let scales: Vec<_> = source.run_time.iter().map(|e| Weight::stored(source.model, e)).collect();
    let matrix = |weight| {
        let matrix = Matrix::whole(weight)?;
        let float_type = weight.encoded.as_ref().map_or(matrix.float_type, |_| FloatType::F32);
        Some(Matrix { float_type, ..matrix })
    };
    let matrices: Vec<_> = source.weights.iter().chain(&scales).filter_map(matrix).collect();
    let stream = Stream::start(monitor, matrices.iter().map(Matrix::stored_bytes).sum())?;
    let as_finding = |result| match result {
        Ok(()) => Ok(None),
        Err(Error::Damaged(finding)) => Ok(Some(finding)),
        Err(Error::Overflow { tensor, position, .. }) => {
            let message = format!("decodes to a value beyond the range of float32 at {position:?}");
            Ok(Some(FindingKind::NonFiniteWeight.about(&tensor, message)))
        }
        Err(error) => Err(error),
    };
    let mut findings = Vec::new();
    let mut subjects = BTreeSet::new();
    stream.run(
        matrices.iter().flat_map(|matrix| matrix.cut(matrix.stored_unit()).pieces(matrix)),
        |matrix, piece, scratch| {
            let values = matrix.read(piece, &mut scratch.reading);
            as_finding(values.and_then(|values| matrix.ensure_finite(piece, values)))
        },
        |_, _, found| findings.extend(found.filter(|one| subjects.insert(one.subject.clone()))),
    )?;
    stream.finish()?;
    Ok(findings)
}
