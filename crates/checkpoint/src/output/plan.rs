//! Every output file and the offset of every tensor in it, fixed before any data is read.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use safetensors::Dtype;

use crate::error::{Error, Result};
use crate::model::header::{HEADER_LIMIT, Metadata, NewEntry, NewHeader, data_start};
use crate::model::{Model, SharedShapes, Tensor, byte_len};

/// A tensor's place in the order in which it was added to a [`Planner`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct OutputId(pub(super) usize);

/// Collects the output's tensors. Each goes to the shard of the source that it came from.
#[derive(Debug, Default)]
pub(crate) struct Planner {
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
        byte_len(self.dtype, &self.shape)
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(super) shards: Vec<PlannedShard>,
    /// In the order of the files.
    tensors: Vec<Planned>,
    /// By [`OutputId`]: the position in `shards`, and the offset in that file.
    pub(super) places: Vec<(usize, u64)>,
}

#[derive(Debug)]
pub(super) struct PlannedShard {
    pub(super) name: String,
    pub(super) len: u64,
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
    pub(crate) fn add(
        &mut self,
        from: &Tensor,
        name: &str,
        dtype: Dtype,
        shape: &[usize],
    ) -> OutputId {
        let (id, shape) = (OutputId(self.tensors.len()), self.shapes.get(shape));
        self.tensors.push(Planned { id, shard: from.shard, name: name.into(), dtype, shape });
        id
    }

    /// Lays the tensors out. Each shard keeps its source's metadata, as changed by `edit`.
    pub(crate) fn finish(mut self, model: &Model, edit: impl Fn(&mut Metadata)) -> Result<Plan> {
        self.tensors.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        if let Some([tensor, _]) = self.tensors.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(Error::NameCollision(tensor.name.to_string()));
        }
        // The safetensors writer's order: widest type first, which keeps every tensor aligned.
        self.tensors
            .sort_unstable_by(|a, b| (a.shard, b.dtype, &a.name).cmp(&(b.shard, a.dtype, &b.name)));
        let (mut shards, mut places) = (Vec::new(), vec![(0, 0); self.tensors.len()]);
        for tensors in self.tensors.chunk_by(|a, b| a.shard == b.shard) {
            let source = &model.shards[tensors[0].shard];
            let mut metadata = source.metadata.clone();
            edit(&mut metadata);
            let json_len = header_of(&metadata, tensors).json_len();
            let data_start = data_start(json_len);
            if data_start - 8 > HEADER_LIMIT {
                let problem = format!(
                    "its output would need a header of {data_start} bytes, over the safetensors \
                     limit of {HEADER_LIMIT}; split it into shards"
                );
                return Err(Error::invalid_file(&source.file.path, problem));
            }
            let (name, mut len) = (source.name.clone(), data_start);
            for tensor in tensors {
                places[tensor.id.0] = (shards.len(), len);
                len += tensor.bytes();
            }
            let first = shards.last().map_or(0, |last: &PlannedShard| last.tensors.end);
            let tensors = first..first + tensors.len();
            shards.push(PlannedShard { name, len, metadata, tensors, json_len });
        }
        Ok(Plan { shards, tensors: self.tensors, places })
    }
}

impl Plan {
    pub(super) fn write_header(&self, shard: &PlannedShard, out: impl Write) -> io::Result<()> {
        header_of(&shard.metadata, &self.tensors[shard.tensors.clone()]).write(shard.json_len, out)
    }

    /// Each tensor's name with its file, in the order of the names.
    pub(super) fn weight_map(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut tensors = Vec::from_iter(&self.tensors);
        tensors.sort_unstable_by_key(|tensor| &tensor.name);
        tensors.into_iter().map(|t| (&*t.name, &*self.shards[self.places[t.id.0].0].name))
    }

    pub(super) fn tensor_bytes(&self) -> u64 {
        self.tensors.iter().map(Planned::bytes).sum()
    }

    /// The size of the safetensors files, headers included.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.len).sum()
    }
}
