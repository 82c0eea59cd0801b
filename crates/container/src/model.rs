//! A model, opened and validated from its headers alone.

use std::path::{Path, PathBuf};

use tensorbits_tensor::Tensor;

use crate::entry::{Entry, Metadata};
use crate::error::{Result, invalid_file};
use crate::file::{Handles, OpenFile, metadata_through_links};
use crate::folder::{find_weights, read_config};
use crate::gguf::keys::Keys;
use crate::gguf::parts::{Part, stated_tensors};
use crate::gguf::read::{Reader, is_gguf};
use crate::index::{Index, IndexFault};
use crate::json::JsonObject;
use crate::order::natural_order;
use crate::region::Region;
use crate::safetensors;

/// The files that hold a model. It says nothing of how the weights are quantised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Container {
    /// One safetensors file.
    BareFile,
    /// A Hugging Face folder: `config.json`, safetensors shards and the files that go with them.
    Folder,
    /// A GGUF file, or the parts of one that is split.
    Gguf,
}

/// The headers and the config of a model.
#[derive(Debug)]
#[non_exhaustive]
pub struct Model {
    /// The file or folder, as it was named.
    pub path: PathBuf,
    /// The kind of its files.
    pub container: Container,
    /// `config.json`. Only a folder has one.
    pub config: JsonObject,
    /// The keys of a GGUF file. The other containers have none.
    pub keys: Keys,
    /// The files that hold tensors.
    pub shards: Vec<Shard>,
    /// Its tensors, in the [natural order](natural_order) of their names, which are unique.
    pub entries: Vec<Entry>,
    /// The ways in which the index and the shards disagree.
    pub index_faults: Vec<IndexFault>,
    pub(crate) index: Option<Index>,
    handles: Handles,
}

/// A file of tensors.
#[derive(Debug)]
pub struct Shard {
    /// The path inside the folder, or a bare file's name.
    pub name: String,
    /// The text in its header.
    pub metadata: Metadata,
    pub(crate) file: OpenFile,
}

impl Shard {
    /// The path of its file.
    pub fn path(&self) -> &Path {
        &self.file.path
    }
}

impl Model {
    /// Opens what there is of a model. A missing shard is one of its `index_faults`.
    pub fn open(path: &Path) -> Result<Self> {
        let is_folder = metadata_through_links(path)?.is_dir();
        let mut model = Self {
            path: path.into(),
            container: if is_folder { Container::Folder } else { Container::BareFile },
            config: JsonObject::default(),
            keys: Keys::default(),
            shards: Vec::new(),
            entries: Vec::new(),
            index_faults: Vec::new(),
            index: None,
            handles: Handles::default(),
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        if is_folder {
            model.add_folder()?;
        } else if is_gguf(&OpenFile::open(path)?)? {
            model.container = Container::Gguf;
            model.add_gguf(name, path)?;
        } else {
            model.add_shard(name, path)?;
        }

        let entries = &mut model.entries;
        entries
            .sort_unstable_by(|a, b| natural_order(&a.name, &b.name).then(a.shard.cmp(&b.shard)));
        if let Some([a, b]) = entries.array_windows().find(|[a, b]| a.name == b.name) {
            let [first, second] = [a, b].map(|entry| &model.shards[entry.shard].name);
            let problem = format!("holds `{}` twice, in {first} and in {second}", a.name);
            return Err(invalid_file(path, problem));
        }
        if let Some(index) = &mut model.index {
            let shards: Vec<_> = model.shards.iter().map(|shard| &*shard.name).collect();
            model.index_faults.extend(index.take_misplaced(&shards, &model.entries));
        }
        Ok(model)
    }

    fn add_folder(&mut self) -> Result<()> {
        let config = read_config(&self.path);
        let (index, names) = find_weights(&self.path, config.as_ref().ok())?;
        self.config = config?;
        for name in names {
            let file = self.path.join(&name);
            match &index {
                Some(index) if !file.exists() => {
                    let message = format!("is named in {}, but is missing", index.file_name);
                    self.index_faults.push(IndexFault { subject: name, message });
                }
                _ => self.add_shard(name, &file)?,
            }
        }
        self.index = index;
        Ok(())
    }

    fn add_shard(&mut self, name: String, path: &Path) -> Result<()> {
        let file = OpenFile::open_among(path, self.handles.clone())?;
        let metadata = safetensors::read(&file, self.shards.len(), &mut self.entries)?;
        self.shards.push(Shard { name, file, metadata });
        Ok(())
    }

    /// Opens the file called `name` and, if that is a part, all the others.
    fn add_gguf(&mut self, name: String, path: &Path) -> Result<()> {
        self.keys = self.add_part(&mut Reader::default(), name.clone(), path)?;
        let part @ Part { index, count } = Part::stated(&self.keys);
        if part == Part::WHOLE {
            return Ok(());
        }
        let Some((_, stem)) = Part::in_name(&name).filter(|(named, _)| *named == part) else {
            let number = index + 1;
            let problem = format!(
                "is part {number} of {count}, so its name must end in -{number:05}-of-{count:05}.gguf"
            );
            return Err(invalid_file(&self.path, problem));
        };
        let names = part.names(stem).map_err(|problem| invalid_file(&self.path, problem))?;
        self.keys = Keys::default();
        self.shards.clear();
        self.entries.clear();
        let mut reader = Reader::default();
        for (index, name) in names.into_iter().enumerate() {
            let path = self.path.with_file_name(&name);
            if !path.exists() {
                let message = format!("is part {} of {count}, but is missing", index + 1);
                self.index_faults.push(IndexFault { subject: name, message });
                continue;
            }
            let keys = self.add_part(&mut reader, name, &path)?;
            if Part::stated(&keys) != (Part { index, count }) {
                return Err(invalid_file(
                    &path,
                    "its split keys give it another place than its name",
                ));
            } else if index == 0 {
                self.keys = keys;
            }
        }
        match stated_tensors(&self.keys).filter(|_| self.index_faults.is_empty()) {
            Some(stated) if stated != self.entries.len() as i64 => {
                let found = self.entries.len();
                Err(invalid_file(
                    &self.path,
                    format!("should have {stated} tensors, and its parts hold {found}"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn add_part(&mut self, reader: &mut Reader, name: String, path: &Path) -> Result<Keys> {
        let file = OpenFile::open_among(path, self.handles.clone())?;
        let keys = reader.read(&file, self.shards.len(), &mut self.entries)?;
        self.shards.push(Shard { name, file, metadata: Metadata::new() });
        Ok(keys)
    }

    /// The place in `entries` of the tensor called `name`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.entries.binary_search_by(|entry| natural_order(&entry.name, name)).ok()
    }

    /// The tensor called `name`.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.position(name).map(|at| &self.entries[at])
    }

    /// The bytes of a tensor, to read in parts from any thread.
    pub fn data(&self, entry: &Entry) -> Region<'_> {
        Region::new(&self.shards[entry.shard].file, entry.offset)
    }

    /// Reads a tensor whole. One of blocks is read as a vector of bytes.
    pub fn read(&self, entry: &Entry) -> Result<Tensor<'static>> {
        let bytes = [entry.bytes() as usize];
        let shape = if entry.blocks.is_some() { &bytes[..] } else { &entry.shape };
        let dims: Vec<_> = shape.iter().map(|&dim| dim as i64).collect();
        let mut tensor = Tensor::zeroed(entry.name.to_string(), entry.data_type, dims)
            .map_err(|error| invalid_file(&self.path, error.to_string()))?;
        self.data(entry).read(tensor.bytes_mut())?;
        Ok(tensor)
    }

    /// A fault if the index's `total_size` counts neither the tensors' bytes nor, as Quark's does,
    /// the files'. Loaders do not mind it.
    pub fn wrong_total_size(&self) -> Option<IndexFault> {
        let index = self.index.as_ref()?;
        let stated = index.total_size()?;
        let actual: u64 = self.entries.iter().map(Entry::bytes).sum();
        (stated != actual && stated != self.file_bytes()).then(|| IndexFault {
            subject: index.file_name.clone(),
            message: format!("gives total_size {stated}, but the tensors take {actual} bytes"),
        })
    }

    /// The names of the shards and of the index.
    pub(crate) fn file_names(&self) -> impl Iterator<Item = &str> {
        let shards = self.shards.iter().map(|shard| &*shard.name);
        shards.chain(self.index.iter().map(|index| &*index.file_name))
    }

    /// The size of the shards, headers included.
    pub fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.file.len).sum()
    }
}
