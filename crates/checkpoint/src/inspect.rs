//! Listing what a model holds.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use crate::convention::{Contents, Convention};
use crate::error::{Finding, Result};
use crate::model::Model;

/// What [`inspect`] found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct InspectReport {
    /// The config's `model_type`.
    pub model_type: Option<String>,
    /// The safetensors files.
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
    /// Its safetensors type, such as `BF16`.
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

/// Lists the tensors of a `.safetensors` file or model folder, from its headers alone.
pub fn inspect(source: impl AsRef<Path>) -> Result<InspectReport> {
    let model = Model::open(source.as_ref())?;
    let contents = Contents::of(&model)?;
    let shapes = contents.encoded.iter().map(|encoded| &*encoded.shape);
    let shapes = shapes.chain(contents.plain.iter().map(|tensor| &*tensor.shape));
    let parameters = shapes.map(|shape| shape.iter().product::<usize>() as u64).sum();
    let conventions = contents.conventions();

    let mut texts = HashMap::new();
    let mut shared =
        |text: String| Arc::clone(texts.entry(text).or_insert_with_key(|t| t[..].into()));
    let Contents { encoded, findings, .. } = contents;
    // For each tensor, its place in `owners`. These are smaller than `encoded`, which then goes.
    let mut owner_of = vec![usize::MAX; model.tensors.len()];
    let owners = encoded.into_iter().enumerate().map(|(at, encoded)| {
        encoded
            .parts()
            .filter_map(|part| model.tensors.element_offset(part))
            .for_each(|part| owner_of[part] = at);
        (encoded.codes, Arc::<str>::from(encoded.name), shared(encoded.scheme_name()))
    });
    let mut owners: Vec<_> = owners.collect();
    owners.shrink_to_fit();
    let files: Vec<Arc<str>> = model.shards.iter().map(|shard| shard.name[..].into()).collect();
    let tensors = model.tensors.iter().zip(owner_of).map(|(tensor, at)| StoredTensor {
        name: tensor.name.clone(),
        dtype: shared(tensor.dtype.to_string()),
        shape: tensor.shape.clone(),
        bytes: tensor.bytes(),
        file: files[tensor.shard].clone(),
        scheme: owners
            .get(at)
            .filter(|(codes, ..)| codes.name == tensor.name)
            .map(|(.., scheme)| scheme.clone()),
        part_of: owners.get(at).map(|(_, name, _)| name.clone()),
    });
    let (tensors, model_type, bytes) = (tensors.collect(), model.model_type(), model.file_bytes());
    Ok(InspectReport { model_type, files, bytes, parameters, conventions, tensors, findings })
}
