//! Finding what would make a model load wrongly or not at all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use serde::Serialize;
use tensorbits_minifloat::FloatType;

use crate::convention::{Contents, Convention, Encoded};
use crate::decode::{Decoding, read_tensor_scale};
use crate::error::{Error, Finding, FindingKind, Result};
use crate::model::dtype::wide_type;
use crate::model::{CONFIG, Model};
use crate::monitor::Monitor;
use crate::names::{fused_group, layer_of, module_of, split_leaf};
use crate::selection::{Patterns, Selector};
use crate::stream::{Stream, Transfer};

/// What [`check`] found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// How many tensors the files hold.
    pub tensors: usize,
    /// Every fault, with the first bad value standing for its tensor. It is empty for a sound model.
    pub findings: Vec<Finding>,
}

/// Reads all of a `.safetensors` file or model folder and lists its faults.
///
/// A model that cannot be opened at all is an error, not a finding.
pub fn check(source: impl AsRef<Path>, monitor: &Monitor) -> Result<CheckReport> {
    let (model, mut findings) = Model::open_damaged(source.as_ref())?;
    let contents = Contents::of(&model)?;
    // With a shard missing, counts are bound to be off.
    if findings.is_empty() {
        findings.extend(model.index.as_ref().and_then(|index| index.wrong_size(&model)));
        findings.extend(size_mismatches(&model));
    }
    findings.extend_from_slice(&contents.findings);
    findings.extend(config_mismatches(&model, &contents)?);
    findings.extend(fused_mismatches(&model, &contents));
    findings.extend(bad_values(&model, &contents, monitor)?);
    Ok(CheckReport { tensors: model.tensors.len(), findings })
}

/// Sizes that nearly every decoder's config gives under the same keys.
fn size_mismatches(model: &Model) -> Vec<Finding> {
    let mut findings = Vec::new();
    let embedding = model.tensor("model.embed_tokens.weight");
    let stated = ["vocab_size", "hidden_size"].map(|key| model.setting::<usize>(key));
    if let (Some(embedding), [Some(words), Some(width)]) = (embedding, stated)
        && Selector::knows(model)
        && wide_type(embedding.dtype).is_some()
        && *embedding.shape != [words, width]
    {
        let message = format!(
            "has shape {:?}, but the config's vocab_size and hidden_size give [{words}, {width}]",
            embedding.shape
        );
        findings.push(FindingKind::ConfigMismatch.about(&embedding.name, message));
    }
    let layers = model.tensors.iter().map(|tensor| split_leaf(layer_of(&tensor.name)));
    let layers: HashSet<_> = layers.filter(|(stack, _)| *stack == "model.layers").collect();
    // More layers than stated are draft heads, which loaders pass over.
    if let Some(stated) = model.setting::<usize>("num_hidden_layers")
        && Selector::knows(model)
        && (1..stated).contains(&layers.len())
    {
        let message = format!("gives {stated} layers, but the tensors make up {}", layers.len());
        findings.push(FindingKind::ConfigMismatch.about(CONFIG, message));
    }
    findings
}

fn config_mismatches(model: &Model, contents: &Contents<'_>) -> Result<Vec<Finding>> {
    let mismatch =
        |subject: &str, message: &str| FindingKind::ConfigMismatch.about(subject, message);
    let scaled = || contents.encoded.iter().filter(|encoded| encoded.scaling().is_some());
    let Some(declared) = &contents.declared else {
        let unstated = scaled().next().filter(|_| model.config.is_some()).map(|encoded| {
            mismatch(
                CONFIG,
                &format!("has no quantization_config, but `{}` is quantised", encoded.name),
            )
        });
        return Ok(Vec::from_iter(unstated));
    };
    if scaled().next().is_none() && contents.findings.is_empty() && !declared.groups.is_empty() {
        return Ok(vec![mismatch(
            CONFIG,
            "describes quantised weights, but no tensor is quantised",
        )]);
    }

    let mut findings = Vec::new();
    let selector = Selector::new(model, Patterns::default(), Patterns::default())?;
    let is_ours = declared.convention == Convention::CompressedTensors;
    for Encoded { name, .. } in scaled() {
        let module = module_of(name);
        let mut targets = declared.groups.iter().map(|(targets, _)| targets);
        if declared.ignored.contains(module) {
            findings.push(mismatch(name, "is quantised, but the config leaves it out"));
        } else if is_ours
            && selector.is_embedding(module)
            && !targets.any(|t| t.names_embedding(module))
        {
            findings
                .push(mismatch(name, "is a quantised embedding, which the config does not target"));
        }
    }
    for tensor in contents.plain.iter().filter(|tensor| tensor.name.ends_with(".weight")) {
        let module = module_of(&tensor.name);
        let is_linear = selector.family.is_some_and(|family| family.is_linear(module))
            || selector.routed_experts(tensor).is_some()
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
fn fused_mismatches(model: &Model, contents: &Contents<'_>) -> Vec<Finding> {
    let quantized = contents.encoded.iter().map(|encoded| {
        let tensor_scale = encoded.scaling().and_then(|scaling| scaling.tensor_scale);
        // A scale that cannot be read is reported with the values.
        let state = match tensor_scale.map(|(tensor, _)| read_tensor_scale(model, tensor, 0)) {
            Some(Ok(scale)) => format!("{} with tensor scale {scale}", encoded.scheme_name()),
            Some(Err(_)) => return None,
            None => encoded.scheme_name(),
        };
        Some((encoded.name, state))
    });
    let plain = contents.plain.iter().filter(|tensor| tensor.shape.len() == 2);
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

fn bad_values(model: &Model, contents: &Contents<'_>, monitor: &Monitor) -> Result<Vec<Finding>> {
    let floats = || {
        let tensors = contents.plain.iter().chain(&contents.run_time).copied();
        tensors.filter(|tensor| wide_type(tensor.dtype).is_some())
    };
    let read = contents.encoded.iter().map(|encoded| encoded.codes).chain(floats());
    let stream = Stream::start(monitor, read.map(|tensor| tensor.bytes()).sum())?;
    let as_finding = |result| match result {
        Ok(()) => Ok(None),
        Err(Error::Damaged(finding)) => Ok(Some(finding)),
        Err(Error::Overflow { tensor, position, .. }) => {
            let message = format!("decodes to a value beyond the range of float32 at {position:?}");
            Ok(Some(FindingKind::NonFiniteWeight.about(&tensor, message)))
        }
        Err(error) => Err(error),
    };
    let (mut findings, mut subjects) = (Vec::new(), BTreeSet::new());
    let mut keep_first = |finding: Option<Finding>| {
        findings.extend(finding.filter(|finding| subjects.insert(finding.subject.clone())));
    };

    let decodings = contents.encoded.iter().flat_map(|encoded| {
        Decoding { model, encoded, float_type: FloatType::F32, sink: None }.pieces()
    });
    stream.run(
        decodings,
        |(job, matrix), piece, scratch| as_finding(job.run(*matrix, piece, scratch)),
        |_, _, finding| keep_first(finding),
    )?;
    stream.run(
        floats().flat_map(|tensor| Transfer::tensor(model, tensor, None).finite(true).pieces()),
        |job, piece, scratch| as_finding(job.run(piece, scratch)),
        |_, _, finding| keep_first(finding),
    )?;
    stream.finish()?;
    Ok(findings)
}
