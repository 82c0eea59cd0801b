//! Listing what a model holds.

use std::collections::HashMap;
use std::iter;
use std::path::Path;

use serde::Serialize;

use crate::convention::{Contents, Convention, Encoded};
use crate::error::{Finding, Result};
use crate::model::Model;

/// What [`inspect`] found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct InspectReport {
    /// The config's `model_type`.
    pub model_type: Option<String>,
    /// The safetensors files.
    pub files: Vec<String>,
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

/// A tensor in a file.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StoredTensor {
    /// Its name.
    pub name: String,
    /// Its safetensors type, such as `BF16`.
    pub dtype: String,
    /// Its shape as stored.
    pub shape: Vec<usize>,
    /// The size of its data.
    pub bytes: u64,
    /// The file that holds it.
    pub file: String,
    /// For codes, their scheme, or their element format if they have no scales.
    pub scheme: Option<String>,
    /// For codes and scales, the name of the plain tensor that they decode to.
    pub part_of: Option<String>,
}

/// Lists the tensors of a `.safetensors` file or model folder, from its headers alone.
pub fn inspect(source: impl AsRef<Path>) -> Result<InspectReport> {
    let model = Model::open(source.as_ref())?;
    let contents = Contents::of(&model)?;
    let shapes = contents.encoded.iter().map(|encoded| &encoded.shape);
    let shapes = shapes.chain(contents.plain.iter().map(|tensor| &tensor.shape));
    let parameters = shapes.map(|shape| shape.iter().product::<usize>() as u64).sum();
    let (conventions, roles) = (contents.conventions(), roles(&model, &contents.encoded));
    let Contents { findings, .. } = { contents };
    let (model_type, bytes) = (model.model_type(), model.file_bytes());
    let files: Vec<_> = model.shards.into_iter().map(|shard| shard.name).collect();
    // Names and shapes are moved, since with many small tensors they are most of the memory.
    let tensors = iter::zip(model.tensors, roles).map(|(tensor, (scheme, part_of))| StoredTensor {
        bytes: tensor.bytes(),
        name: tensor.name,
        dtype: tensor.dtype.to_string(),
        shape: tensor.shape,
        file: files[tensor.shard].clone(),
        scheme,
        part_of,
    });
    let tensors = tensors.collect();
    Ok(InspectReport { model_type, files, bytes, parameters, conventions, tensors, findings })
}

/// The `scheme` and `part_of` of each tensor.
fn roles(model: &Model, encoded: &[Encoded<'_>]) -> Vec<(Option<String>, Option<String>)> {
    let owners = encoded.iter().flat_map(|e| e.parts().map(move |part| (&part.name, e)));
    let owners: HashMap<_, _> = owners.collect();
    let roles = model.tensors.iter().map(|tensor| {
        let owner = owners.get(&tensor.name);
        let scheme = owner.filter(|e| e.codes.name == tensor.name).map(|e| e.scheme_name());
        (scheme, owner.map(|encoded| encoded.name.clone()))
    });
    roles.collect()
}
