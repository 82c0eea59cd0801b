//! Every output file and the offset of every tensor in it, fixed before any data is read.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use tensorbits_tensor::DataType;

use crate::entry::{Metadata, SharedShapes};
use crate::error::{ContainerError, Result, invalid_file};
use crate::index::Index;
use crate::model::Model;
use crate::safetensors::{HEADER_LIMIT, NewEntry, NewHeader, data_start, dtype};

/// Names a tensor that was added to a [`Planner`].
#[derive(Debug, Clone, Copy)]
pub struct OutputId(pub(crate) usize);

/// The files that an output's tensors are spread over.
#[derive(Debug, Default)]
pub struct Sharding {
    /// The name and metadata of each. One that gets no tensor is not written.
    pub shards: Vec<(String, Metadata)>,
    index: Option<Index>,
}

impl Sharding {
    /// The same files as `model` has, with its index.
    pub fn of(model: &Model) -> Self {
        let shards = model.shards.iter().map(|shard| (shard.name.clone(), shard.metadata.clone()));
        Self { shards: shards.collect(), index: model.index.clone() }
    }
}

/// Collects the tensors of an output.
#[derive(Debug, Default)]
pub struct Planner {
    tensors: Vec<Planned>,
    shapes: SharedShapes,
}

#[derive(Debug)]
struct Planned {
    id: OutputId,
    shard: usize,
    name: Box<str>,
    dtype: Dtype,
    shape: Arc<[usize]>,
}

impl Planned {
    fn bytes(&self) -> u64 {
        (self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8) as u64
    }
}

/// The place of every tensor of an output.
#[derive(Debug)]
pub struct Plan {
    pub(crate) index: Option<Index>,
    pub(crate) shards: Vec<PlannedShard>,
    /// In the order of the files.
    tensors: Vec<Planned>,
    /// By [`OutputId`]: the position in `shards`, and the offset in that file.
    pub(crate) places: Vec<(usize, u64)>,
}

#[derive(Debug)]
pub(crate) struct PlannedShard {
    pub(crate) name: String,
    pub(crate) len: u64,
    metadata: Metadata,
    /// Its part of the plan's tensors.
    tensors: Range<usize>,
    json_len: u64,
}

fn header_of<'a>(
    metadata: &'a Metadata,
    tensors: &'a [Planned],
) -> NewHeader<'a, impl Iterator<Item = (&'a str, NewEntry<'a>)> + Clone> {
    let tensors = tensors.iter().scan(0, |end, tensor| {
        let data_offsets = [*end, *end + tensor.bytes()];
        *end = data_offsets[1];
        Some((&*tensor.name, NewEntry { dtype: tensor.dtype, shape: &tensor.shape, data_offsets }))
    });
    NewHeader { metadata, tensors }
}

impl Planner {
    /// Adds a tensor to the `shard`th file. Panics if safetensors lacks its type.
    pub fn add(&mut self, shard: usize, name: &str, of: DataType, shape: &[usize]) -> OutputId {
        let id = OutputId(self.tensors.len());
        let dtype = dtype(of).expect("safetensors has the type");
        let shape = self.shapes.get(shape);
        self.tensors.push(Planned { id, shard, name: name.into(), dtype, shape });
        id
    }

    /// Lays the tensors out.
    pub fn finish(mut self, mut sharding: Sharding) -> Result<Plan> {
        self.tensors.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        if let Some([tensor, _]) = self.tensors.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(ContainerError::NameCollision(tensor.name.to_string()));
        }
        // The safetensors writer's order: widest type first, which keeps every tensor aligned.
        self.tensors
            .sort_unstable_by(|a, b| (a.shard, b.dtype, &a.name).cmp(&(b.shard, a.dtype, &b.name)));
        let mut shards = Vec::new();
        let mut places = vec![(0, 0); self.tensors.len()];
        for tensors in self.tensors.chunk_by(|a, b| a.shard == b.shard) {
            let (name, metadata) = std::mem::take(&mut sharding.shards[tensors[0].shard]);
            let json_len = header_of(&metadata, tensors).json_len();
            let data_start = data_start(json_len);
            if data_start - 8 > HEADER_LIMIT {
                let problem = format!(
                    "its output would need a header of {data_start} bytes, over the safetensors \
                     limit of {HEADER_LIMIT}; split it into shards"
                );
                return Err(invalid_file(Path::new(&name), problem));
            }
            let mut len = data_start;
            for tensor in tensors {
                places[tensor.id.0] = (shards.len(), len);
                len += tensor.bytes();
            }
            let first = shards.last().map_or(0, |last: &PlannedShard| last.tensors.end);
            let tensors = first..first + tensors.len();
            shards.push(PlannedShard { name, len, metadata, tensors, json_len });
        }
        Ok(Plan { index: sharding.index, shards, tensors: self.tensors, places })
    }
}

impl Plan {
    /// The names of the shards and of the index.
    pub(crate) fn file_names(&self) -> impl Iterator<Item = &str> {
        let shards = self.shards.iter().map(|shard| &*shard.name);
        shards.chain(self.index.iter().map(|index| &*index.file_name))
    }

    pub(crate) fn write_header(&self, shard: &PlannedShard, out: impl Write) -> io::Result<()> {
        header_of(&shard.metadata, &self.tensors[shard.tensors.clone()]).write(shard.json_len, out)
    }

    /// Each tensor's name with its file, in the order of the names.
    pub(crate) fn weight_map(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut tensors = Vec::from_iter(&self.tensors);
        tensors.sort_unstable_by_key(|tensor| &tensor.name);
        tensors.into_iter().map(|t| (&*t.name, &*self.shards[self.places[t.id.0].0].name))
    }

    pub(crate) fn tensor_bytes(&self) -> u64 {
        self.tensors.iter().map(Planned::bytes).sum()
    }

    /// The size of the safetensors files, headers included.
    pub fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.len).sum()
    }
}
