//! `model.safetensors.index.json`, which says which shard holds each tensor.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Write};
use std::path::{Component, Path};

use serde_json::Value;

use crate::entry::Entry;
use crate::error::{Result, invalid_file};
use crate::json::{JsonObject, each_entry};
use crate::order::natural_order;

const WEIGHT_MAP: &str = "weight_map";

/// A way in which an index and its shards disagree.
#[derive(Debug, Clone)]
pub struct IndexFault {
    /// The tensor or file at fault.
    pub subject: String,
    /// What is wrong with it, worded to follow its name.
    pub message: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Index {
    pub(crate) file_name: String,
    json: JsonObject,
}

impl Index {
    /// The index, and the names of its shards.
    pub(crate) fn read(folder: &Path, file_name: &str) -> Result<(Self, Vec<String>)> {
        let path = folder.join(file_name);
        let invalid = |problem: String| invalid_file(&path, problem);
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

    /// The tensors that are not where the index says. It then forgets its map, which is large.
    pub(crate) fn take_misplaced(&mut self, shards: &[&str], entries: &[Entry]) -> Vec<IndexFault> {
        let index = &self.file_name;
        let present: HashSet<_> = shards.iter().collect();
        let mut faults = Vec::new();
        let mut listed = vec![false; entries.len()];
        let compared = self.each_place(|subject, file| {
            let file = normalize(&file).unwrap_or(file);
            let at = entries.binary_search_by(|entry| natural_order(&entry.name, &subject)).ok();
            at.inspect(|&at| listed[at] = true);
            if at.map(|at| shards[entries[at].shard]) != Some(&file) && present.contains(&&*file) {
                let message = format!("is not in {file}, where {index} puts it");
                faults.push(IndexFault { subject, message });
            }
        });
        compared.expect("`read` has been through it");
        for (entry, _) in entries.iter().zip(listed).filter(|(_, listed)| !listed) {
            let message = format!("is in {} but not in {index}", shards[entry.shard]);
            faults.push(IndexFault { subject: entry.name.to_string(), message });
        }
        self.json.remove(WEIGHT_MAP);
        faults
    }

    pub(crate) fn total_size(&self) -> Option<u64> {
        self.json.get::<JsonObject>("metadata")?.get("total_size")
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
pub(crate) fn normalize(file: &str) -> Option<String> {
    let parts = Path::new(file).components().filter(|part| *part != Component::CurDir);
    let names = parts.map(|part| match part {
        Component::Normal(name) => name.to_str(),
        _ => None,
    });
    Some(names.collect::<Option<Vec<_>>>()?.join("/")).filter(|path| !path.is_empty())
}
