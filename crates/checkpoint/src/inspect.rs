//! Listing what a model holds.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use crate::config::Config;
use crate::convention::maker::Convention;
use crate::error::Result;
use crate::finding::Finding;
use crate::monitor::Monitor;
use crate::plain::source::{Source, Weight, open_model};

/// What [`inspect`] found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct InspectReport {
    /// The config's `model_type`, or a GGUF file's architecture.
    pub model_type: Option<String>,
    /// The files of tensors.
    pub files: Vec<Arc<str>>,
    /// Their size, headers included.
    pub bytes: u64,
    /// The values of the plain model: a quantised weight counts, and its scales do not.
    pub parameters: u64,
    /// The conventions that the quantised tensors follow. It is empty for a plain model.
    pub conventions: Vec<Convention>,
    /// Every tensor as it is stored, layer 2 before layer 10.
    pub tensors: Vec<StoredTensor>,
    /// Why some tensors cannot be decoded. They count for no parameters.
    pub findings: Vec<Finding>,
}

/// A tensor in a file. What many tensors have in common is shared among them.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StoredTensor {
    /// Its name.
    pub name: Arc<str>,
    /// Its type in the file, such as `BF16` or `Q4_K`.
    pub dtype: Arc<str>,
    /// Its shape as stored.
    pub shape: Arc<[usize]>,
    /// The size of its data.
    pub bytes: u64,
    /// The file that holds it.
    pub file: Arc<str>,
    /// For codes, their scheme, or their element format if they have no scales.
    pub scheme: Option<Arc<str>>,
    /// For codes and scales, the name of the plain tensor that they decode to.
    pub part_of: Option<Arc<str>>,
}

/// Lists the tensors of a `.safetensors` file, model folder or GGUF file, from its headers alone.
pub fn inspect(source: impl AsRef<Path>) -> Result<InspectReport> {
    let model = open_model(source.as_ref())?;
    let source = Source::with_findings(&model, &Monitor::default())?;
    let mut owners: Vec<Option<&Weight<'_>>> = vec![None; model.entries.len()];
    for weight in &source.weights {
        let parts = weight.encoded.iter().flat_map(|encoded| encoded.entries());
        parts
            .filter_map(|part| model.entries.element_offset(part))
            .for_each(|at| owners[at] = Some(weight));
    }
    let mut texts = HashMap::new();
    let mut shared =
        |text: String| Arc::clone(texts.entry(text).or_insert_with_key(|t| t[..].into()));
    let files: Vec<Arc<str>> = model.shards.iter().map(|shard| shard.name[..].into()).collect();
    let tensors = model.entries.iter().zip(owners).map(|(entry, owner)| StoredTensor {
        name: entry.name.clone(),
        dtype: shared(entry.type_name().into()),
        shape: entry.shape.clone(),
        bytes: entry.bytes(),
        file: files[entry.shard].clone(),
        scheme: owner
            .and_then(|owner| owner.encoded.as_ref().filter(|_| owner.entry.name == entry.name))
            .map(|encoded| shared(encoded.scheme_name())),
        part_of: owner.map(|owner| owner.name.clone()),
    });
    let conventions: BTreeSet<_> = source.encoded().map(|encoded| encoded.convention).collect();
    Ok(InspectReport {
        model_type: model.config.model_type().or(model.keys.architecture().map(Into::into)),
        bytes: model.file_bytes(),
        parameters: source.weights.iter().map(|weight| weight.len() as u64).sum(),
        conventions: Vec::from_iter(conventions),
        tensors: tensors.collect(),
        files,
        findings: source.findings,
    })
}
