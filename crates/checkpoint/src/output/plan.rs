//! Every output file and the offset of every tensor in it, fixed before any data is read.

use std::collections::{BTreeMap, HashSet};

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;

use crate::error::{Error, Result};
use crate::model::header::{HEADER_LIMIT, Header, Metadata};
use crate::model::{Model, Tensor, byte_len};

/// A tensor's place in the order in which it was added to a [`Planner`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct OutputId(pub(super) usize);

/// Collects the output's tensors. Each goes to the shard of the source that it came from.
#[derive(Debug, Default)]
pub(crate) struct Planner {
    tensors: Vec<(usize, String, TensorInfo)>,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(super) shards: Vec<PlannedShard>,
    /// By [`OutputId`]: the position in `shards`, and the offset in that file.
    pub(super) places: Vec<(usize, u64)>,
    pub(super) index: Option<(String, Vec<u8>)>,
}

#[derive(Debug)]
pub(super) struct PlannedShard {
    pub(super) name: String,
    pub(super) header: Vec<u8>,
    pub(super) len: u64,
}

impl Planner {
    pub(crate) fn add(
        &mut self,
        from: &Tensor,
        name: String,
        dtype: Dtype,
        shape: Vec<usize>,
    ) -> OutputId {
        self.tensors.push((from.shard, name, TensorInfo { dtype, shape, data_offsets: (0, 0) }));
        OutputId(self.tensors.len() - 1)
    }

    pub(crate) fn add_copy(&mut self, tensor: &Tensor) -> OutputId {
        self.add(tensor, tensor.name.clone(), tensor.dtype, tensor.shape.clone())
    }

    /// Lays the tensors out. Each shard keeps its source's metadata, as changed by `edit`.
    pub(crate) fn finish(self, model: &Model, edit: impl Fn(&mut Metadata)) -> Result<Plan> {
        let index = self.index(model)?;
        let mut places = vec![(0, 0); self.tensors.len()];
        let mut tensors: Vec<_> = self.tensors.into_iter().enumerate().collect();
        // The safetensors writer's order: widest type first, which keeps every tensor aligned.
        tensors
            .sort_unstable_by(|(_, a), (_, b)| (a.0, b.2.dtype, &a.1).cmp(&(b.0, a.2.dtype, &b.1)));

        let mut shards = Vec::new();
        let mut tensors = tensors.into_iter().peekable();
        while let Some(&(_, (source, ..))) = tensors.peek() {
            let source_shard = &model.shards[source];
            let mut header =
                Header { metadata: source_shard.metadata.clone(), tensors: Vec::new() };
            edit(&mut header.metadata);
            let (mut ids, mut end) = (Vec::new(), 0);
            while let Some((id, (_, name, mut info))) = tensors.next_if(|(_, t)| t.0 == source) {
                info.data_offsets = (end, end + byte_len(info.dtype, &info.shape) as usize);
                end = info.data_offsets.1;
                ids.push(id);
                header.tensors.push((name, info));
            }
            let bytes = header.to_bytes();
            let data_start = bytes.len() as u64;
            if data_start - 8 > HEADER_LIMIT {
                let problem = format!(
                    "its output would need a header of {data_start} bytes, over the safetensors \
                     limit of {HEADER_LIMIT}; split it into shards"
                );
                return Err(Error::invalid_file(&source_shard.file.path, problem));
            }
            for (id, (_, info)) in ids.into_iter().zip(&header.tensors) {
                places[id] = (shards.len(), data_start + info.data_offsets.0 as u64);
            }
            let name = source_shard.name.clone();
            shards.push(PlannedShard { name, header: bytes, len: data_start + end as u64 });
        }
        Ok(Plan { shards, places, index })
    }

    /// The new index if the source has one, and an error if two tensors share a name.
    fn index(&self, model: &Model) -> Result<Option<(String, Vec<u8>)>> {
        let mut names = HashSet::with_capacity(self.tensors.len());
        if let Some((_, name, _)) = self.tensors.iter().find(|(_, name, _)| !names.insert(name)) {
            return Err(Error::NameCollision(name.clone()));
        }
        Ok(model.index.as_ref().map(|index| {
            let places = self.tensors.iter().map(|t| (&*t.1, &*model.shards[t.0].name));
            let size = self.tensors.iter().map(|t| byte_len(t.2.dtype, &t.2.shape)).sum();
            (index.file_name.clone(), index.rewritten(&places.collect::<BTreeMap<_, _>>(), size))
        }))
    }
}

impl Plan {
    /// The size of the safetensors files, headers included.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.len).sum()
    }
}
