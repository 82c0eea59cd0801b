//! Validating a GGUF header: `GGUF`, a version, two counts, the keys, and the list of tensors.

use std::io::Read;
use std::path::Path;

use tensorbits_tensor::DataType;

use super::cursor::{Cursor, Fault, HEADER_LIMIT, Kind};
use super::keys::{ALIGNMENT, Keys, Value};
use super::types::TensorType;
use crate::entry::{Blocks, Entry, SharedShapes, element_count};
use crate::error::{IoContext, Result, invalid_file};
use crate::file::OpenFile;
use crate::safetensors::{foreign_kind, read_length};

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
/// The most keys in a file, and the most tensors in a model.
const COUNT_LIMIT: u64 = 1 << 16;
const ALIGNMENT_LIMIT: i64 = 1 << 20;
/// The format's limit on a tensor's axes.
const RANK_LIMIT: u32 = 4;

/// Whether `file` is a GGUF file, or is named as one and is no safetensors file either.
pub(crate) fn is_gguf(file: &OpenFile) -> Result<bool> {
    let is_meant = has_extension(&file.path) && read_length(file).is_err();
    Ok(is_meant || file.start()?.starts_with(MAGIC))
}

pub(crate) fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf"))
}

/// Reads the files of one model, which share the limits.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    header_bytes: u64,
    shapes: SharedShapes,
}

impl Reader {
    /// Validates the header of `file`, adds its tensors to `tensors`, and gives its keys.
    pub(crate) fn read(
        &mut self,
        file: &OpenFile,
        shard: usize,
        tensors: &mut Vec<Entry>,
    ) -> Result<Keys> {
        let start = file.start()?;
        if !start.starts_with(MAGIC) {
            let instead =
                foreign_kind(&start).map(|kind| format!(" but {kind}")).unwrap_or_default();
            return Err(invalid_file(&file.path, format!("is not a GGUF file{instead}")));
        }
        let reader = file.reader(0..file.len)?;
        let allowance = HEADER_LIMIT - self.header_bytes;
        let mut cursor = Cursor { reader, position: 0, len: file.len, allowance };
        match self.header(&mut cursor, shard, tensors) {
            Ok(keys) => Ok(keys),
            Err(Fault::Io(error)) => Err(error).cannot("read", &file.path),
            Err(Fault::Invalid(problem)) => Err(invalid_file(&file.path, problem)),
        }
    }

    fn header(
        &mut self,
        cursor: &mut Cursor<impl Read>,
        shard: usize,
        tensors: &mut Vec<Entry>,
    ) -> Result<Keys, Fault> {
        let _magic = cursor.u32()?;
        match cursor.u32()? {
            2 | 3 => {}
            version if version.swap_bytes() == 3 => {
                return Err(Fault::Invalid(
                    "is a big-endian GGUF file, and only little-endian ones are read".into(),
                ));
            }
            version => {
                return Err(format!("is in GGUF version {version}, and not in 2 or 3").into());
            }
        }
        let first = tensors.len();
        let tensor_count = cursor.u64()?;
        let key_count = cursor.u64()?;
        for (count, what) in
            [(tensor_count.saturating_add(first as u64), "tensors"), (key_count, "keys")]
        {
            if count > COUNT_LIMIT {
                return Err(
                    format!("claims {count} {what}, over the limit of {COUNT_LIMIT}").into()
                );
            }
        }
        let keys = read_keys(cursor, key_count)?;
        for _ in 0..tensor_count {
            let name = cursor.name()?;
            let entry = self.tensor(cursor, &name, shard);
            tensors.push(entry.map_err(|fault| fault.within("tensor", &name))?);
        }
        self.header_bytes += cursor.position;
        let data_start = cursor.position.next_multiple_of(keys.alignment());
        place(&mut tensors[first..], data_start, cursor.len, keys.alignment())?;
        Ok(keys)
    }

    fn tensor(
        &mut self,
        cursor: &mut Cursor<impl Read>,
        name: &str,
        shard: usize,
    ) -> Result<Entry, Fault> {
        let rank = cursor.u32()?;
        if rank > RANK_LIMIT {
            return Err(format!("has {rank} axes, over the limit of {RANK_LIMIT}").into());
        }
        // A file gives the fastest axis first.
        let mut shape = vec![0; rank as usize];
        for dim in shape.iter_mut().rev() {
            *dim = usize::try_from(cursor.u64()?).unwrap_or(usize::MAX);
        }
        if element_count(&shape).is_none() {
            return Err(format!("has the shape {shape:?}, whose size overflows").into());
        }
        let type_id = cursor.u32()?;
        let known = TensorType::from_id(type_id);
        let width = shape.last().copied().unwrap_or(1);
        if let Some(TensorType { name, block_len, .. }) =
            known.filter(|of| !width.is_multiple_of(of.block_len))
        {
            return Err(format!(
                "has rows of {width} values, and {name} needs a multiple of {block_len}"
            )
            .into());
        }
        let plain = known.and_then(TensorType::data_type);
        let blocks = || Blocks {
            type_id,
            type_name: known.map_or_else(|| format!("type {type_id}").into(), |of| of.name.into()),
            bytes: known.map_or(0, |of| of.bytes(&shape)),
        };
        Ok(Entry {
            name: name.into(),
            data_type: plain.unwrap_or(DataType::UInt8),
            blocks: plain.is_none().then(|| blocks().into()),
            shape: self.shapes.get(&shape),
            shard,
            offset: cursor.u64()?,
        })
    }
}

fn read_keys(cursor: &mut Cursor<impl Read>, count: u64) -> Result<Keys, Fault> {
    let mut keys = Keys::default();
    for _ in 0..count {
        let name = cursor.name()?;
        let mut bytes = Vec::new();
        let kind = cursor.kind().and_then(|kind| cursor.value(kind, 0, &mut bytes).map(|()| kind));
        let kind = kind.map_err(|fault| fault.within("key", &name))?;
        if keys.get(&name).is_some() {
            return Err(format!("holds the key `{name}` twice").into());
        }
        bytes.shrink_to_fit();
        keys.set(&name, Value::new(kind, bytes));
    }
    let is_valid = |value: &Value| {
        let alignment = value.integer().unwrap_or(0);
        value.kind == Kind::U32 && alignment.count_ones() == 1 && alignment <= ALIGNMENT_LIMIT
    };
    if !keys.get(ALIGNMENT).is_none_or(is_valid) {
        return Err(
            format!("its {ALIGNMENT} must be a u32 power of two up to {ALIGNMENT_LIMIT}").into()
        );
    }
    Ok(keys)
}

/// Makes offsets count from the file's start. As in llama.cpp, each tensor must follow the one before.
fn place(
    tensors: &mut [Entry],
    data_start: u64,
    file_len: u64,
    alignment: u64,
) -> Result<(), String> {
    let mut expected = 0;
    for at in 0..tensors.len() {
        let next =
            tensors.get(at + 1).map_or(file_len.saturating_sub(data_start), |next| next.offset);
        let tensor = &mut tensors[at];
        // A type from a later llama.cpp or a fork is taken to reach the next tensor.
        if let Some(blocks) =
            tensor.blocks.as_mut().filter(|of| TensorType::from_id(of.type_id).is_none())
        {
            blocks.bytes = next.saturating_sub(expected);
        }
        let Entry { name, offset, .. } = &*tensor;
        if *offset != expected {
            return Err(format!(
                "tensor `{name}` starts at byte {offset} of the data, but the one before it ends at {expected}"
            ));
        }
        let end = (data_start + offset).saturating_add(tensor.bytes());
        if end > file_len {
            return Err(format!(
                "is truncated: tensor `{name}` ends at byte {end}, and the file has {file_len}"
            ));
        }
        expected += tensor.bytes().next_multiple_of(alignment);
        tensor.offset += data_start;
    }
    Ok(())
}
