//! A safetensors file or a model folder, opened and validated from its headers alone.

pub(crate) mod dtype;
pub(crate) mod folder;
pub(crate) mod header;
mod index;
pub(crate) mod json;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safetensors::Dtype;
use serde::de::DeserializeOwned;
use tensorbits_minifloat::FloatType;

use self::header::Metadata;
use self::index::Index;
use self::json::JsonObject;
use crate::error::{Error, Finding, FindingKind, Result};
use crate::file::{OpenFile, Region, metadata_through_links};
use crate::names::natural_order;

pub(crate) const CONFIG: &str = "config.json";
/// The part of a multimodal config that describes the language model.
pub(crate) const TEXT_CONFIG: &str = "text_config";
/// The config's key for the weights' type, and its older name.
pub(crate) const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) path: PathBuf,
    /// `config.json`, which a folder always has and a bare file never.
    pub(crate) config: Option<JsonObject>,
    pub(crate) index: Option<Index>,
    pub(crate) shards: Vec<Shard>,
    /// In natural order of their names, which are unique.
    pub(crate) tensors: Vec<Tensor>,
}

#[derive(Debug)]
pub(crate) struct Shard {
    /// The path inside the folder, or a bare file's name.
    pub(crate) name: String,
    pub(crate) file: OpenFile,
    pub(crate) metadata: Metadata,
}

/// A tensor in a file, whose bytes are known to lie inside it. Plans and reports share its name
/// and shape, which are most of the memory when tensors are many and small.
#[derive(Debug)]
pub(crate) struct Tensor {
    pub(crate) name: Arc<str>,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Arc<[usize]>,
    pub(crate) shard: usize,
    offset: u64,
}

impl Tensor {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn bytes(&self) -> u64 {
        byte_len(self.dtype, &self.shape)
    }
}

/// One copy of each shape, since a model has few.
#[derive(Debug, Default)]
pub(crate) struct SharedShapes(HashSet<Arc<[usize]>>);

impl SharedShapes {
    pub(crate) fn get(&mut self, shape: &[usize]) -> Arc<[usize]> {
        self.0.get(shape).cloned().unwrap_or_else(|| {
            let shape = Arc::from(shape);
            self.0.insert(Arc::clone(&shape));
            shape
        })
    }
}

pub(crate) fn byte_len(dtype: Dtype, shape: &[usize]) -> u64 {
    (shape.iter().product::<usize>() * dtype.bitsize() / 8) as u64
}

/// `None` unless there is room to multiply any of the dims, and then by any type's bits.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1024_usize, |room, &dim| room.checked_mul(dim.max(1)))?;
    Some(shape.iter().product())
}

/// The last axis as columns, and all others as rows.
pub(crate) fn as_matrix(shape: &[usize]) -> [usize; 2] {
    shape.split_last().map_or([1, 1], |(&columns, rest)| [rest.iter().product(), columns])
}

/// The index on each axis of the `index`th element.
pub(crate) fn position_in(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (coordinate, dim) in position.iter_mut().zip(shape).rev() {
        (*coordinate, index) = (index % dim, index / dim);
    }
    position
}

impl Model {
    /// Opens a model whose index and shards agree.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (model, findings) = Self::open_damaged(path)?;
        findings.into_iter().next().map_or(Ok(model), |finding| Err(finding.into()))
    }

    /// Opens what there is of a model, with the ways in which its index and shards disagree.
    pub(crate) fn open_damaged(path: &Path) -> Result<(Self, Vec<Finding>)> {
        let (shards, tensors) = (Vec::new(), Vec::new());
        let mut model = Self { path: path.into(), config: None, index: None, shards, tensors };
        let (mut findings, mut index) = (Vec::new(), None);
        if metadata_through_links(path)?.is_dir() {
            let names;
            (index, names) = folder::find_weights(path)?;
            if fs::symlink_metadata(path.join(CONFIG)).is_err() {
                let problem = "has no config.json; to use a file on its own, name the file";
                return Err(Error::invalid_file(path, problem));
            }
            model.config = Some(JsonObject::read(&path.join(CONFIG))?);
            for name in names {
                let file = path.join(&name);
                match &index {
                    Some(index) if !file.exists() => {
                        let message = format!("is named in {}, but is missing", index.file_name);
                        findings.push(FindingKind::IndexMismatch.about(&name, message));
                    }
                    _ => model.add_shard(name, &file)?,
                }
            }
        } else {
            model.add_shard(path.file_name().unwrap_or_default().to_string_lossy().into(), path)?;
        }

        model
            .tensors
            .sort_unstable_by(|a, b| natural_order(&a.name, &b.name).then(a.shard.cmp(&b.shard)));
        if let Some([a, b]) = model.tensors.array_windows().find(|[a, b]| a.name == b.name) {
            let [first, second] = [a, b].map(|tensor| &model.shards[tensor.shard].name);
            let problem = format!("holds `{}` twice, in {first} and in {second}", a.name);
            return Err(Error::invalid_file(path, problem));
        }
        if let Some(index) = index {
            findings.extend(index.misplaced(&model));
            model.index = Some(index.without_weight_map());
        }
        Ok((model, findings))
    }

    fn add_shard(&mut self, name: String, path: &Path) -> Result<()> {
        let file = OpenFile::open(path)?;
        let metadata = header::read(&file, self.shards.len(), &mut self.tensors)?;
        self.shards.push(Shard { name, file, metadata });
        Ok(())
    }

    /// The place in `tensors` of the one called `name`.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.tensors.binary_search_by(|tensor| natural_order(&tensor.name, name)).ok()
    }

    pub(crate) fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.position(name).map(|at| &self.tensors[at])
    }

    pub(crate) fn data(&self, tensor: &Tensor) -> Region<'_> {
        self.shards[tensor.shard].file.at(tensor.offset)
    }

    pub(crate) fn model_type(&self) -> Option<String> {
        self.config.as_ref()?.get("model_type")
    }

    /// A setting of the config, or else of its language model.
    pub(crate) fn setting<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let config = self.config.as_ref()?;
        config.get(key).or_else(|| config.get::<JsonObject>(TEXT_CONFIG)?.get(key))
    }

    /// The type that the config gives the weights.
    pub(crate) fn stated_type(&self) -> Option<FloatType> {
        let name = DTYPE_KEYS.iter().find_map(|key| self.setting::<String>(key))?;
        name.trim_start_matches("torch.").parse().ok()
    }

    pub(crate) fn tensor_bytes(&self) -> u64 {
        self.tensors.iter().map(Tensor::bytes).sum()
    }

    /// The size of the safetensors files, headers included.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.file.len).sum()
    }
}
