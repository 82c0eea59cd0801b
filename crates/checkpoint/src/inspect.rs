//! Listing what a model holds.

use std::collections::HashMap;
use std::path::Path;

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
    let owners = contents.encoded.iter().flat_map(|e| e.parts().map(move |part| (&part.name, e)));
    let owners: HashMap<_, _> = owners.collect();
    let tensors = model.tensors.iter().map(|tensor| {
        let owner = owners.get(&tensor.name);
        StoredTensor {
            name: tensor.name.clone(),
            dtype: tensor.dtype.to_string(),
            shape: tensor.shape.clone(),
            bytes: tensor.bytes(),
            file: model.shards[tensor.shard].name.clone(),
            scheme: owner.filter(|e| e.codes.name == tensor.name).map(|e| e.scheme_name()),
            part_of: owner.map(|encoded| encoded.name.clone()),
        }
    });
    let shapes = contents.encoded.iter().map(|encoded| &encoded.shape);
    let shapes = shapes.chain(contents.plain.iter().map(|tensor| &tensor.shape));
    Ok(InspectReport {
        model_type: model.model_type(),
        files: model.shards.iter().map(|shard| shard.name.clone()).collect(),
        bytes: model.file_bytes(),
        parameters: shapes.map(|shape| shape.iter().product::<usize>() as u64).sum(),
        conventions: contents.conventions(),
        tensors: tensors.collect(),
        findings: contents.findings.clone(),
    })
}
