//! llama-imatrix's files, which hold for each weight the sum of each input's squares.
//!
//! Today that is a GGUF file with the F32 tensors `NAME.in_sum2` and `NAME.counts`, each with a row
//! for every expert. Earlier it was a list of entries with no signature: an i32 count, then
//! for each a name after its i32 length, an i32 count of batches, and f32 values after their count.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use tensorbits_container::{Entry, Model};
use tensorbits_minifloat::FloatsMut;
use tensorbits_quant::DataType;

use super::names::{from_hugging_face, stack_of};
use crate::error::{Error, Result};

/// The older format counts batches, which have this many tokens by default.
const TOKENS_IN_BATCH: u64 = 512;
const ENTRY_LIMIT: u32 = 1 << 16;
const NAME_LIMIT: u32 = 1024;

#[derive(Debug)]
pub(crate) enum Imatrix {
    Gguf(Box<Model>),
    Listed(PathBuf, HashMap<String, Listed>),
}

/// An entry of the older format.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Listed {
    offset: u64,
    values: usize,
    batches: u32,
}

/// What a file says of one matrix's inputs.
#[derive(Debug)]
pub(crate) struct Importance {
    /// For each input, a multiple of its mean square.
    pub(crate) squares: Vec<f32>,
    pub(crate) tokens: u64,
}

impl Imatrix {
    pub(crate) fn from_gguf(model: Model) -> Result<Self> {
        if model.entries.iter().any(|entry| entry.name.ends_with(".in_sum2")) {
            return Ok(Self::Gguf(model.into()));
        }
        let problem = "is a GGUF file, but no imatrix: it has no tensor NAME.in_sum2".into();
        Err(Error::InvalidFile { path: model.path, problem })
    }

    /// `None` unless `path` is a file that begins as the older format does.
    pub(crate) fn open_listed(path: &Path) -> Option<Result<Self>> {
        let mut file = BufReader::new(path.is_file().then(|| File::open(path).ok())??);
        let count =
            read_number(&mut file).ok().filter(|count| (1..=ENTRY_LIMIT).contains(count))?;
        let first = read_entry(&mut file).ok().filter(|(name, _)| name.ends_with(".weight"))?;
        let entries = [Ok(first)].into_iter().chain((1..count).map(|_| read_entry(&mut file)));
        let entries = entries.collect::<io::Result<_>>();
        Some(
            entries
                .map(|entries| Self::Listed(path.into(), entries))
                .map_err(|error| damaged(path, &error)),
        )
    }

    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Gguf(model) => &model.path,
            Self::Listed(path, _) => path,
        }
    }

    /// `matrix` has its name in a GGUF file or in a model folder, and has `width` inputs. The result
    /// is `None` if no token reached it.
    pub(crate) fn importance(&self, matrix: &str, width: usize) -> Result<Option<Importance>> {
        let (name, expert) = from_hugging_face(matrix).unwrap_or_else(|| stack_of(matrix));
        let fault = |problem| Error::InvalidFile { path: self.path().into(), problem };
        let start = expert.unwrap_or(0).saturating_mul(width);
        let ensure_fits = |values: usize, row: usize| {
            if row == width && start < values && (expert.is_some() || values == width) {
                return Ok(());
            }
            Err(fault(format!(
                "is of another model: its `{name}` has {values} values, which do not suit the {width} inputs of `{matrix}`"
            )))
        };
        let mut squares = vec![0.0_f32; width];
        let bytes = FloatsMut::from(&mut squares).into_bytes();
        let tokens = match self {
            Self::Gguf(model) => {
                let Some(sums) = model.entry(&format!("{name}.in_sum2")) else { return Ok(None) };
                ensure_fits(sums.count(), sums.shape.last().copied().unwrap_or(1))?;
                let is_sound = |counts: &&Entry| {
                    [sums.data_type, counts.data_type] == [DataType::Float32; 2]
                        && [1, sums.count() / width].contains(&counts.count())
                };
                let counts = model.entry(&format!("{name}.counts")).filter(is_sound);
                let counts = counts
                    .ok_or_else(|| fault(format!("lacks F32 sums or counts for `{name}`")))?;
                model.data(sums).skip(start * size_of::<f32>()).read(bytes)?;
                let mut count = [0; 4];
                model
                    .data(counts)
                    .skip(start / width % counts.count() * count.len())
                    .read(&mut count)?;
                f32::from_le_bytes(count) as u64
            }
            Self::Listed(path, entries) => {
                let Some(&Listed { offset, values, batches }) = entries.get(&name) else {
                    return Ok(None);
                };
                ensure_fits(values, if values.is_multiple_of(width) { width } else { values })?;
                let read = File::open(path).and_then(|mut file| {
                    file.seek(SeekFrom::Start(offset + (start * size_of::<f32>()) as u64))?;
                    file.read_exact(bytes)
                });
                read.map_err(|error| damaged(path, &error))?;
                u64::from(batches.max(1)) * TOKENS_IN_BATCH
            }
        };
        if let Some(value) = squares.iter().find(|value| !(0.0..=f32::MAX).contains(*value)) {
            return Err(fault(format!("holds {value} for `{name}`, which is no sum of squares")));
        }
        let was_reached = tokens > 0 && squares.iter().any(|&square| square > 0.0);
        Ok(was_reached.then_some(Importance { squares, tokens }))
    }
}

fn damaged(path: &Path, error: &io::Error) -> Error {
    Error::InvalidFile { path: path.into(), problem: format!("is a damaged imatrix: {error}") }
}

fn read_number(file: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    file.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
}

fn read_entry(file: &mut BufReader<File>) -> io::Result<(String, Listed)> {
    let len = read_number(file)?;
    if len > NAME_LIMIT {
        return Err(io::Error::other(format!(
            "a name has {len} bytes, over the limit of {NAME_LIMIT}"
        )));
    }
    let name = io::read_to_string(file.take(len.into()))?;
    let batches = read_number(file)?;
    let values = read_number(file)?;
    let offset = file.stream_position()?;
    file.seek_relative(i64::from(values) * size_of::<f32>() as i64)?;
    Ok((name, Listed { offset, values: values as usize, batches }))
}
