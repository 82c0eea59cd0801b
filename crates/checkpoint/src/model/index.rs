//! `model.safetensors.index.json`, which says which shard holds each tensor.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Write};
use std::path::{Component, Path};

use serde_json::Value;

use super::Model;
use super::json::{JsonObject, each_entry};
use crate::error::{Error, Finding, FindingKind, Result};

const WEIGHT_MAP: &str = "weight_map";

#[derive(Debug)]
pub(crate) struct Index {
    pub(crate) file_name: String,
    json: JsonObject,
}

impl Index {
    /// The index, and the names of its shards.
    pub(super) fn read(folder: &Path, file_name: &str) -> Result<(Self, Vec<String>)> {
        let path = folder.join(file_name);
        let invalid = |problem: String| Error::invalid_file(&path, problem);
        let index = Self { file_name: file_name.into(), json: JsonObject::read(&path)? };
        let mut files = BTreeMap::new();
        index
            .each_place(|tensor, file| _ = files.entry(file).or_insert(tensor))
            .map_err(|error| invalid(format!("`weight_map` must map tensors to files: {error}")))?;
        if files.is_empty() {
            return Err(invalid("has no `weight_map` with tensors in it".into()));
        }
        let inside = |(file, tensor): (String, String)| {
            normalize(&file).ok_or_else(|| {
                invalid(format!(
                    "puts `{tensor}` in `{file}`, which is not a file inside the model's folder"
                ))
            })
        };
        let shards: BTreeSet<_> = files.into_iter().map(inside).collect::<Result<_>>()?;
        Ok((index, Vec::from_iter(shards)))
    }

    fn each_place(&self, take: impl FnMut(String, String)) -> serde_json::Result<()> {
        each_entry(self.json.text(WEIGHT_MAP).unwrap_or("{}"), take)
    }

    /// Tensors that are not where the index says.
    pub(super) fn misplaced(&self, model: &Model) -> Vec<Finding> {
        let index = &self.file_name;
        let mismatch = |name: &str, message| FindingKind::IndexMismatch.about(name, message);
        let present: HashSet<_> = model.shards.iter().map(|shard| &shard.name).collect();
        let (mut findings, mut listed) = (Vec::new(), vec![false; model.tensors.len()]);
        let compared = self.each_place(|name, file| {
            let (at, file) = (model.position(&name), normalize(&file).unwrap_or(file));
            at.inspect(|&at| listed[at] = true);
            let found = at.map(|at| &model.shards[model.tensors[at].shard].name);
            if found != Some(&file) && present.contains(&file) {
                findings.push(mismatch(&name, format!("is not in {file}, where {index} puts it")));
            }
        });
        compared.expect("`read` has been through it");
        for (tensor, _) in model.tensors.iter().zip(listed).filter(|(_, listed)| !listed) {
            let file = &model.shards[tensor.shard].name;
            findings.push(mismatch(&tensor.name, format!("is in {file} but not in {index}")));
        }
        findings
    }

    pub(super) fn without_weight_map(mut self) -> Self {
        self.json.remove(WEIGHT_MAP);
        self
    }

    /// A finding if `total_size` counts neither the tensors' bytes nor, as Quark's does, the files'.
    pub(crate) fn wrong_size(&self, model: &Model) -> Option<Finding> {
        let stated: u64 = self.json.get::<JsonObject>("metadata")?.get("total_size")?;
        let actual = model.tensor_bytes();
        (stated != actual && stated != model.file_bytes()).then(|| {
            let message = format!("gives total_size {stated}, but the tensors take {actual} bytes");
            FindingKind::IndexMismatch.about(&self.file_name, message)
        })
    }

    /// Writes this index for another set of tensors, each given with its file.
    pub(crate) fn write<'a>(
        &self,
        places: impl Iterator<Item = (&'a str, &'a str)>,
        total_size: u64,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut index = self.json.clone();
        let mut metadata: JsonObject = index.get("metadata").unwrap_or_default();
        metadata.set("total_size", &total_size);
        index.set("metadata", &metadata);
        // The map comes last and is left open, so that its entries need not be held.
        index.set(WEIGHT_MAP, &JsonObject::default());
        out.write_all(index.to_bytes().strip_suffix(b"}\n}\n").expect("two objects end there"))?;
        for (at, (tensor, file)) in places.enumerate() {
            let comma = if at == 0 { "" } else { "," };
            write!(out, "{comma}\n    {}: {}", Value::from(tensor), Value::from(file))?;
        }
        out.write_all(b"\n  }\n}\n")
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
