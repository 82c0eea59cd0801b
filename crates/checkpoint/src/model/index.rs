//! `model.safetensors.index.json`, which says which shard holds each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use super::Model;
use super::json::JsonObject;
use crate::error::{Error, Finding, FindingKind, Result};

#[derive(Debug)]
pub(crate) struct Index {
    pub(crate) file_name: String,
    /// All of the file but its `weight_map`.
    rest: JsonObject,
    weight_map: BTreeMap<String, String>,
}

impl Index {
    pub(super) fn read(folder: &Path, file_name: &str) -> Result<Self> {
        let path = folder.join(file_name);
        let invalid = |problem: String| Error::invalid_file(&path, problem);
        let mut rest = JsonObject::read(&path)?;
        let weight_map: BTreeMap<String, String> = rest
            .try_get("weight_map")
            .map_err(|error| invalid(format!("`weight_map` must map tensors to files: {error}")))?
            .unwrap_or_default();
        if weight_map.is_empty() {
            return Err(invalid("has no `weight_map` with tensors in it".into()));
        }
        rest.remove("weight_map");
        let inside = |(tensor, file): (String, String)| match normalize(&file) {
            Some(file) => Ok((tensor, file)),
            None => Err(invalid(format!(
                "puts `{tensor}` in `{file}`, which is not a file inside the model's folder"
            ))),
        };
        let weight_map = weight_map.into_iter().map(inside).collect::<Result<_>>()?;
        Ok(Self { file_name: file_name.into(), rest, weight_map })
    }

    pub(super) fn shard_names(&self) -> BTreeSet<&str> {
        self.weight_map.values().map(String::as_str).collect()
    }

    /// Tensors that are not where the index says.
    pub(super) fn misplaced(&self, model: &Model) -> Vec<Finding> {
        let index = &self.file_name;
        let mismatch = |name, message| FindingKind::IndexMismatch.about(name, message);
        let mut findings = Vec::new();
        for (name, file) in &self.weight_map {
            let found = model.tensor(name).map(|tensor| &model.shards[tensor.shard].name);
            if found != Some(file) && model.shards.iter().any(|shard| shard.name == *file) {
                findings.push(mismatch(name, format!("is not in {file}, where {index} puts it")));
            }
        }
        for tensor in model.tensors.iter().filter(|t| !self.weight_map.contains_key(&t.name)) {
            let file = &model.shards[tensor.shard].name;
            findings.push(mismatch(&tensor.name, format!("is in {file} but not in {index}")));
        }
        findings
    }

    /// A finding if `total_size` counts neither the tensors' bytes nor, as Quark's does, the files'.
    pub(crate) fn wrong_size(&self, model: &Model) -> Option<Finding> {
        let stated: u64 = self.rest.get::<JsonObject>("metadata")?.get("total_size")?;
        let actual = model.tensor_bytes();
        (stated != actual && stated != model.file_bytes()).then(|| {
            let message = format!("gives total_size {stated}, but the tensors take {actual} bytes");
            FindingKind::IndexMismatch.about(&self.file_name, message)
        })
    }

    /// This index, for another set of tensors.
    pub(crate) fn rewritten(&self, weight_map: &BTreeMap<&str, &str>, total_size: u64) -> Vec<u8> {
        let mut index = self.rest.clone();
        let mut metadata: JsonObject = index.get("metadata").unwrap_or_default();
        metadata.set("total_size", &total_size);
        index.set("metadata", &metadata);
        index.set("weight_map", weight_map);
        index.to_bytes()
    }
}

/// A relative path without its `.` parts, or `None` if it could leave the folder.
fn normalize(file: &str) -> Option<String> {
    let parts = Path::new(file).components().filter(|part| *part != Component::CurDir);
    let names = parts.map(|part| match part {
        Component::Normal(name) => name.to_str(),
        _ => None,
    });
    Some(names.collect::<Option<Vec<_>>>()?.join("/")).filter(|path| !path.is_empty())
}
