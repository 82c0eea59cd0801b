//! Every output file and the offset of every tensor in it, fixed before any data is read.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use tensorbits_tensor::DataType;

use crate::entry::{Metadata, SharedShapes};
use crate::error::{ContainerError, Result, invalid_file};
use crate::gguf::keys::Keys;
use crate::gguf::parts::Part;
use crate::gguf::types::TensorType;
use crate::gguf::write::{self as gguf, NewTensor};
use crate::index::Index;
use crate::model::{Container, Model};
use crate::order::natural_order;
use crate::safetensors::{HEADER_LIMIT, NewEntry, NewHeader, data_start, dtype};

/// Names a tensor that was added to a [`Planner`].
#[derive(Debug, Clone, Copy)]
pub struct OutputId(pub(crate) usize);

/// The files that an output's tensors are spread over.
#[derive(Debug, Default)]
pub struct Sharding {
    /// The name and metadata of each. One that gets no tensor is not written.
    pub shards: Vec<(String, Metadata)>,
    /// Set if the output is GGUF. The name of its [destination](Plan::named) then decides the files.
    pub keys: Option<Keys>,
    index: Option<Index>,
}

impl Sharding {
    /// The same files as `model` has, with its index or its keys.
    pub fn of(model: &Model) -> Self {
        let shards = model.shards.iter().map(|shard| (shard.name.clone(), shard.metadata.clone()));
        let keys = (model.container == Container::Gguf).then(|| model.keys.clone());
        Self { shards: shards.collect(), keys, index: model.index.clone() }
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
    /// The number of its GGUF type, if that is one of blocks.
    block_type: Option<u8>,
    shape: Arc<[usize]>,
}

impl Planned {
    fn bytes(&self) -> u64 {
        (self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8) as u64
    }

    fn for_gguf(&self) -> NewTensor<'_> {
        let of = match self.block_type {
            Some(id) => TensorType::from_id(id.into()),
            None => TensorType::named(&self.dtype.to_string()),
        };
        (&self.name, of.expect("GGUF has the type"), &self.shape)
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
    header: Header,
    /// Its part of the plan's tensors.
    tensors: Range<usize>,
}

#[derive(Debug)]
enum Header {
    Safetensors { metadata: Metadata, json_len: u64 },
    Gguf(Keys),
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
        self.tensors.push(Planned { id, shard, name: name.into(), dtype, block_type: None, shape });
        id
    }

    /// Adds a tensor in one of GGUF's block types, whose rows are whole blocks.
    pub fn add_blocks(&mut self, name: &str, type_id: u32, shape: &[usize]) -> OutputId {
        let id = self.add(0, name, DataType::UInt8, shape);
        self.tensors[id.0].block_type = Some(type_id.try_into().expect("GGUF has the type"));
        id
    }

    /// The tensor called `name`. It is found quickly if it was added lately.
    pub fn find(&self, name: &str) -> Option<OutputId> {
        self.tensors.iter().rposition(|tensor| *tensor.name == *name).map(OutputId)
    }

    /// Lays the tensors out.
    pub fn finish(mut self, mut sharding: Sharding) -> Result<Plan> {
        self.tensors.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        if let Some([tensor, _]) = self.tensors.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(ContainerError::NameCollision(tensor.name.to_string()));
        }
        if let Some(keys) = &sharding.keys {
            self.tensors.sort_unstable_by(|a, b| natural_order(&a.name, &b.name));
            return Ok(Plan::of_gguf(self.tensors, keys, vec![String::new()]));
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
            shards.push(PlannedShard {
                name,
                len,
                header: Header::Safetensors { metadata, json_len },
                tensors,
            });
        }
        Ok(Plan { index: sharding.index, shards, tensors: self.tensors, places })
    }
}

impl Plan {
    /// Spreads `tensors` over files called `names`, with about as many bytes in each.
    fn of_gguf(tensors: Vec<Planned>, keys: &Keys, names: Vec<String>) -> Self {
        let padded = |tensor: &Planned| {
            let (_, of, shape) = tensor.for_gguf();
            of.bytes(shape).next_multiple_of(keys.alignment())
        };
        let count = names.len();
        let mut remaining: u64 = tensors.iter().map(padded).sum();
        let mut places = vec![(0, 0); tensors.len()];
        let mut shards = Vec::new();
        let mut end = 0;
        for (index, name) in names.into_iter().enumerate() {
            let first = end;
            let later = count - index - 1;
            let later_bytes = remaining - remaining / (later as u64 + 1);
            // Every part gets a tensor, and the last gets all that are left.
            while end + later < tensors.len()
                && (end == first || later == 0 || remaining > later_bytes)
            {
                remaining -= padded(&tensors[end]);
                end += 1;
            }
            let keys = Part { index, count }.keys(keys, tensors.len());
            let mut len =
                gguf::data_start(&keys, tensors[first..end].iter().map(Planned::for_gguf));
            for tensor in &tensors[first..end] {
                places[tensor.id.0] = (index, len);
                len += padded(tensor);
            }
            shards.push(PlannedShard {
                name,
                len,
                header: Header::Gguf(keys),
                tensors: first..end,
            });
        }
        Self { index: None, shards, tensors, places }
    }

    /// Splits a GGUF output in N files if `destination` ends in `-00001-of-0000N.gguf`.
    pub fn named(self, destination: &Path) -> Result<Self> {
        let name = destination.file_name().and_then(|name| name.to_str());
        let named = name.and_then(Part::in_name).filter(|(part, _)| *part != Part::WHOLE);
        let (Some((part, stem)), [PlannedShard { header: Header::Gguf(keys), .. }]) =
            (named, &self.shards[..])
        else {
            return Ok(self);
        };
        let refusal =
            |problem| ContainerError::UnsafeDestination { path: destination.into(), problem };
        let names = part.names(stem).map_err(|problem| refusal(format!("it {problem}")))?;
        if part.index != 0 {
            return Err(refusal(format!("a split model is named by its first part, {}", names[0])));
        } else if part.count > self.tensors.len() {
            return Err(refusal(format!(
                "{} tensors cannot fill {} parts",
                self.tensors.len(),
                part.count
            )));
        }
        Ok(Self::of_gguf(self.tensors, keys, names))
    }

    /// The names of the shards and of the index.
    pub(crate) fn file_names(&self) -> impl Iterator<Item = &str> {
        let shards = self.shards.iter().map(|shard| &*shard.name);
        shards.chain(self.index.iter().map(|index| &*index.file_name))
    }

    pub(crate) fn write_header(&self, shard: &PlannedShard, out: impl Write) -> io::Result<()> {
        let tensors = &self.tensors[shard.tensors.clone()];
        match &shard.header {
            Header::Safetensors { metadata, json_len } => {
                header_of(metadata, tensors).write(*json_len, out)
            }
            Header::Gguf(keys) => {
                gguf::write_header(keys, tensors.iter().map(Planned::for_gguf), out)
            }
        }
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

    /// The size of the files of tensors, headers included.
    pub fn file_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.len).sum()
    }
}
