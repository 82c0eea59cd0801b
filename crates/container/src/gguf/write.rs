//! Writing a GGUF header.

use std::io::{self, Write};

use super::keys::Keys;
use super::read::MAGIC;
use super::types::TensorType;

const VERSION: u32 = 3;

/// A tensor's name, type and shape.
pub(crate) type NewTensor<'a> = (&'a str, TensorType, &'a [usize]);

/// Where the data starts: after the header and its padding.
pub(crate) fn data_start<'a>(keys: &Keys, tensors: impl Iterator<Item = NewTensor<'a>>) -> u64 {
    let of_keys = keys.0.iter().map(|(name, value)| 8 + name.len() + 4 + value.bytes.len());
    let of_tensors = tensors.map(|(name, _, shape)| 8 + name.len() + 4 + 8 * shape.len() + 4 + 8);
    (24 + of_keys.chain(of_tensors).sum::<usize>() as u64).next_multiple_of(keys.alignment())
}

/// Leaves out the padding, since a new file holds zeros.
pub(crate) fn write_header<'a>(
    keys: &Keys,
    tensors: impl ExactSizeIterator<Item = NewTensor<'a>>,
    mut out: impl Write,
) -> io::Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&VERSION.to_le_bytes())?;
    write_size(tensors.len(), &mut out)?;
    write_size(keys.0.len(), &mut out)?;
    for (name, value) in &keys.0 {
        write_name(name, &mut out)?;
        out.write_all(&(value.kind as u32).to_le_bytes())?;
        out.write_all(&value.bytes)?;
    }
    let mut offset = 0_u64;
    for (name, of, shape) in tensors {
        write_name(name, &mut out)?;
        out.write_all(&(shape.len() as u32).to_le_bytes())?;
        shape.iter().rev().try_for_each(|&dim| write_size(dim, &mut out))?;
        out.write_all(&of.id.to_le_bytes())?;
        out.write_all(&offset.to_le_bytes())?;
        offset += of.bytes(shape).next_multiple_of(keys.alignment());
    }
    Ok(())
}

fn write_size(size: usize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(&(size as u64).to_le_bytes())
}

fn write_name(name: &str, out: &mut impl Write) -> io::Result<()> {
    write_size(name.len(), out)?;
    out.write_all(name.as_bytes())
}
