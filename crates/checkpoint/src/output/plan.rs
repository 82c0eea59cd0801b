//! Every output file and the offset of every tensor in it, fixed before any data is read.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::ops::Range;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;

use crate::error::{Error, Result};
use crate::model::header::{HEADER_LIMIT, Metadata, NewHeader, data_start};
use crate::model::{Model, Tensor, byte_len};

/// A tensor's place in the order in which it was added to a [`Planner`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct OutputId(pub(super) usize);

/// Collects the output's tensors. Each goes to the shard of the source that it came from.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    tensors: Vec<Planned>,
}

#[derive(Debug)]
struct Planned {
    id: OutputId,
    shard: usize,
    name: String,
    info: TensorInfo,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(super) shards: Vec<PlannedShard>,
    /// In the order of the files.
    tensors: Vec<Planned>,
    /// By [`OutputId`]: the position in `shards`, and the offset in that file.
    pub(super) places: Vec<(usize, u64)>,
    pub(super) index: Option<(String, Vec<u8>)>,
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
) -> NewHeader<'a, impl Iterator<Item = (&'a str, &'a TensorInfo)> + Clone> {
    NewHeader { metadata, tensors: tensors.iter().map(|tensor| (&*tensor.name, &tensor.info)) }
}

impl Planner {
    pub(crate) fn add(
        &mut self,
        from: &Tensor,
        name: String,
        dtype: Dtype,
        shape: Vec<usize>,
    ) -> OutputId {
        let (id, info) =
            (OutputId(self.tensors.len()), TensorInfo { dtype, shape, data_offsets: (0, 0) });
        self.tensors.push(Planned { id, shard: from.shard, name, info });
        id
    }

    pub(crate) fn add_copy(&mut self, tensor: &Tensor) -> OutputId {
        self.add(tensor, tensor.name.clone(), tensor.dtype, tensor.shape.clone())
    }

    /// Lays the tensors out. Each shard keeps its source's metadata, as changed by `edit`.
    pub(crate) fn finish(mut self, model: &Model, edit: impl Fn(&mut Metadata)) -> Result<Plan> {
        let index = self.index(model)?;
        // The safetensors writer's order: widest type first, which keeps every tensor aligned.
        self.tensors.sort_unstable_by(|a, b| {
            (a.shard, b.info.dtype, &a.name).cmp(&(b.shard, a.info.dtype, &b.name))
        });
        let (mut shards, mut places) = (Vec::new(), vec![(0, 0); self.tensors.len()]);
        for tensors in self.tensors.chunk_by_mut(|a, b| a.shard == b.shard) {
            let mut end = 0;
            for Planned { info, .. } in tensors.iter_mut() {
                info.data_offsets = (end, end + byte_len(info.dtype, &info.shape) as usize);
                end = info.data_offsets.1;
            }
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
            for Planned { id, info, .. } in &*tensors {
                places[id.0] = (shards.len(), data_start + info.data_offsets.0 as u64);
            }
            let (name, len) = (source.name.clone(), data_start + end as u64);
            let first = shards.last().map_or(0, |last: &PlannedShard| last.tensors.end);
            let tensors = first..first + tensors.len();
            shards.push(PlannedShard { name, len, metadata, tensors, json_len });
        }
        Ok(Plan { shards, tensors: self.tensors, places, index })
    }

    /// The new index if the source has one, and an error if two tensors share a name.
    fn index(&self, model: &Model) -> Result<Option<(String, Vec<u8>)>> {
        let mut names = HashSet::with_capacity(self.tensors.len());
        if let Some(name) = self.tensors.iter().map(|t| &t.name).find(|&name| !names.insert(name)) {
            return Err(Error::NameCollision(name.clone()));
        }
        Ok(model.index.as_ref().map(|index| {
            let places = self.tensors.iter().map(|t| (&*t.name, &*model.shards[t.shard].name));
            let size = self.tensors.iter().map(|t| byte_len(t.info.dtype, &t.info.shape)).sum();
            (index.file_name.clone(), index.rewritten(&places.collect::<BTreeMap<_, _>>(), size))
        }))
    }
}

impl Plan {
    pub(super) fn write_header(&self, shard: &PlannedShard, out: impl Write) -> io::Result<()> {
        header_of(&shard.metadata, &self.tensors[shard.tensors.clone()]).write(shard.json_len, out)
    }

    /// The size of the safetensors files, headers included.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.len).sum()
    }
}
