//! The safetensors header: a little-endian `u64` length, then JSON that places every tensor.
//!
//! The `safetensors` crate's reader needs the whole file in memory and its errors name no tensor,
//! so the checks are made here.

use std::fmt;
use std::io::{self, Write};

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde::Serialize;
use serde::de::{self, Deserializer, MapAccess};
use serde::ser::{SerializeMap, Serializer};
use tensorbits_tensor::DataType;

use crate::entry::{Entry, Metadata, SharedShapes, element_count};
use crate::error::{IoContext, Result, invalid_file};
use crate::file::OpenFile;

/// The format's limit on the JSON's length.
pub(crate) const HEADER_LIMIT: u64 = 100_000_000;
/// The most bytes in a tensor's name. Matching a name costs more than its length.
const NAME_LIMIT: usize = 1024;
const METADATA_KEY: &str = "__metadata__";

/// Validates the header of `file`, adds its tensors to `tensors`, and gives its metadata.
pub(crate) fn read(file: &OpenFile, shard: usize, tensors: &mut Vec<Entry>) -> Result<Metadata> {
    let invalid = |problem| invalid_file(&file.path, problem);
    let data_start = 8 + read_length(file)?;
    let first = tensors.len();
    let mut json = serde_json::Deserializer::from_reader(file.reader(8..data_start)?);
    let parsed = json.deserialize_map(Parser { shard, tensors });
    let metadata = match parsed.and_then(|metadata| json.end().map(|()| metadata)) {
        Ok(metadata) => metadata,
        Err(error) if error.is_io() => {
            return Err(io::Error::from(error)).cannot("read", &file.path);
        }
        Err(error) => return Err(invalid(format!("invalid safetensors header: {error}"))),
    };
    let tensors = &mut tensors[first..];
    ensure_covered(tensors, file.len - data_start).map_err(invalid)?;
    tensors.iter_mut().for_each(|tensor| tensor.offset += data_start);
    Ok(metadata)
}

/// The length of the JSON, if the file begins as a safetensors file does.
pub(crate) fn read_length(file: &OpenFile) -> Result<u64> {
    json_length(&file.start()?, file.len).map_err(|problem| invalid_file(&file.path, problem))
}

/// The tensors must tile the data with no gap or overlap.
fn ensure_covered(tensors: &mut [Entry], data_len: u64) -> Result<(), String> {
    tensors.sort_unstable_by_key(|tensor| (tensor.offset, tensor.bytes()));
    let mut covered = 0;
    for tensor @ Entry { name, offset, .. } in &*tensors {
        if *offset != covered {
            return Err(format!(
                "tensor `{name}` starts at byte {offset}, but the data before it ends at {covered}"
            ));
        }
        covered += tensor.bytes();
    }
    if covered != data_len {
        let fault = if covered > data_len { "is truncated" } else { "is too long" };
        return Err(format!(
            "{fault}: its header describes {covered} bytes of data, and it has {data_len}"
        ));
    }
    Ok(())
}

fn ensure_sized(name: &str, info: &TensorInfo) -> Result<(), String> {
    let TensorInfo { dtype, shape, data_offsets: (start, end) } = info;
    let Some(count) = element_count(shape) else {
        return Err(format!("the size of tensor `{name}`, {shape:?}, overflows"));
    };
    let bits = count * dtype.bitsize();
    if end.checked_sub(*start).and_then(|bytes| bytes.checked_mul(8)) != Some(bits) {
        return Err(format!(
            "tensor `{name}`, {dtype} {shape:?}, needs {} bytes but is given {start}..{end}",
            bits as f64 / 8.0
        ));
    }
    Ok(())
}

/// The JSON's length from the first bytes of a file, or what the file is instead.
fn json_length(start: &[u8], file_len: u64) -> Result<u64, String> {
    let length = start.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    let opens_object = start.get(8..).is_some_and(|json| json.trim_ascii().starts_with(b"{"));
    match length {
        Some(length) if opens_object && length > HEADER_LIMIT => Err(format!(
            "its header claims {length} bytes, over the safetensors limit of {HEADER_LIMIT}"
        )),
        Some(length) if opens_object && length > file_len - 8 => Err(format!(
            "is truncated: its header alone needs {length} bytes, and the file has {file_len}"
        )),
        Some(length) if opens_object => Ok(length),
        _ => Err(match foreign_kind(start) {
            Some(kind) => format!("is not a safetensors file but {kind}"),
            None if start.trim_ascii_start().starts_with(b"{") => {
                "is not a safetensors file but JSON; for a model, name its folder".into()
            }
            None if file_len < 10 => format!("is not a safetensors file: it has {file_len} bytes"),
            None => "is not a safetensors file: no JSON header follows its first 8 bytes".into(),
        }),
    }
}

/// How the stand-in for a large file starts in a clone that did not fetch it, and what to do.
pub(crate) const LFS_POINTER: (&[u8], &str) =
    (b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`");

/// What people are left with in place of weights.
pub(crate) fn foreign_kind(start: &[u8]) -> Option<&'static str> {
    const SIGNATURES: &[(&[u8], &str)] = &[
        LFS_POINTER,
        (b"GGUF", "a GGUF file"),
        (b"PK\x03\x04", "a zip archive, as PyTorch's .bin and .pt files are"),
        (b"\x80\x02", "a Python pickle, as older PyTorch files are"),
        (b"<", "an HTML or XML page, perhaps from a failed download"),
    ];
    SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)).map(|&(_, kind)| kind)
}

/// The format's own form of a type. Its order is that of the format's writer, the widest last.
pub(crate) fn dtype(data_type: DataType) -> Option<Dtype> {
    let name = de::value::StrDeserializer::<de::value::Error>::new(data_type.safetensors_name()?);
    serde::Deserialize::deserialize(name).ok()
}

#[derive(Debug, Serialize)]
pub(crate) struct NewEntry<'a> {
    pub(crate) dtype: Dtype,
    pub(crate) shape: &'a [usize],
    pub(crate) data_offsets: [u64; 2],
}

/// A header to write. Its text is never held in memory, since it can outweigh all else.
#[derive(Debug)]
pub(crate) struct NewHeader<'a, I> {
    pub(crate) metadata: &'a Metadata,
    pub(crate) tensors: I,
}

impl<'a, I: Iterator<Item = (&'a str, NewEntry<'a>)> + Clone> NewHeader<'a, I> {
    /// The length of the JSON, without padding.
    pub(crate) fn json_len(&self) -> u64 {
        let mut counter = Counter(0);
        serde_json::to_writer(&mut counter, self)
            .expect("keys are strings and counting cannot fail");
        counter.0
    }

    pub(crate) fn write(&self, json_len: u64, mut out: impl Write) -> io::Result<()> {
        let padded = data_start(json_len) - 8;
        out.write_all(&padded.to_le_bytes())?;
        serde_json::to_writer(&mut out, self)?;
        out.write_all(&[b' '; 8][..(padded - json_len) as usize])
    }
}

/// The JSON is padded with spaces so that the data is aligned.
pub(crate) fn data_start(json_len: u64) -> u64 {
    8 + json_len.next_multiple_of(8)
}

impl<'a, I: Iterator<Item = (&'a str, NewEntry<'a>)> + Clone> Serialize for NewHeader<'a, I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if !self.metadata.is_empty() {
            map.serialize_entry(METADATA_KEY, self.metadata)?;
        }
        self.tensors.clone().try_for_each(|(name, info)| map.serialize_entry(name, &info))?;
        map.end()
    }
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Takes each tensor as it is read: a map would hold the whole header and hide repeated names.
struct Parser<'a> {
    shard: usize,
    tensors: &'a mut Vec<Entry>,
}

impl<'de> de::Visitor<'de> for Parser<'_> {
    type Value = Metadata;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Metadata, A::Error> {
        let mut metadata = Metadata::new();
        let mut shapes = SharedShapes::default();
        while let Some(name) = map.next_key::<String>()? {
            if name.len() > NAME_LIMIT {
                let start = &name[..name.floor_char_boundary(40)];
                let problem = format!("the name `{start}…` has {} bytes", name.len());
                return Err(de::Error::custom(format!(
                    "{problem}, over the limit of {NAME_LIMIT}"
                )));
            }
            let within = |error| de::Error::custom(format!("in `{name}`: {error}"));
            if name == METADATA_KEY {
                metadata = map.next_value::<Option<_>>().map_err(within)?.unwrap_or_default();
                continue;
            }
            let info: TensorInfo = map.next_value().map_err(within)?;
            ensure_sized(&name, &info).map_err(de::Error::custom)?;
            self.tensors.push(Entry {
                data_type: DataType::from_safetensors_name(&info.dtype.to_string())
                    .ok_or_else(|| de::Error::custom(format!("`{name}` is {}", info.dtype)))?,
                name: name.into(),
                blocks: None,
                shape: shapes.get(&info.shape),
                shard: self.shard,
                offset: info.data_offsets.0 as u64,
            });
        }
        Ok(metadata)
    }
}
