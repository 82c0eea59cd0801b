//! Reading the numbers, strings and arrays of a header, none of which may reach past a limit.

use std::io::{self, Read};

/// The most bytes in the headers of one model. The largest tokenizers take about a quarter of it.
pub(crate) const HEADER_LIMIT: u64 = 64 << 20;
/// The most bytes in the name of a key or a tensor.
const NAME_LIMIT: u64 = 1024;
/// How deeply arrays may lie in one another.
const NESTING_LIMIT: usize = 4;

/// The type of a key's value. The order is that of the numbers in a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[rustfmt::skip]
pub(crate) enum Kind { U8, I8, U16, I16, U32, I32, F32, Bool, Text, Array, U64, I64, F64 }

impl Kind {
    /// The size of a number or flag, and the least size of a string or array.
    fn least_bytes(self) -> u64 {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::Text => 8,
            Self::Array => 12,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Fault {
    Io(io::Error),
    Invalid(String),
}

impl Fault {
    /// Says in which key or tensor the fault lies.
    pub(crate) fn within(self, what: &str, name: &str) -> Self {
        match self {
            Self::Invalid(problem) => Self::Invalid(format!("{problem}, in the {what} `{name}`")),
            other => other,
        }
    }
}

impl From<String> for Fault {
    fn from(problem: String) -> Self {
        Self::Invalid(problem)
    }
}

#[derive(Debug)]
pub(crate) struct Cursor<R> {
    pub(crate) reader: R,
    pub(crate) position: u64,
    /// The size of the file.
    pub(crate) len: u64,
    /// What is left of [`HEADER_LIMIT`] for this file.
    pub(crate) allowance: u64,
}

impl<R: Read> Cursor<R> {
    /// Refuses a length before anything is read or allocated for it.
    pub(crate) fn ensure_room(&self, bytes: u64) -> Result<(), Fault> {
        let end = self.position.saturating_add(bytes);
        if end > self.len {
            let len = self.len;
            Err(format!("is truncated: it has {len} bytes, and its header needs at least {end}")
                .into())
        } else if end > self.allowance {
            Err(format!("has a header over the limit of {HEADER_LIMIT} bytes").into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.ensure_room(N as u64)?;
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Fault> {
        self.position += bytes.len() as u64;
        self.reader.read_exact(bytes).map_err(Fault::Io)
    }

    fn append(&mut self, len: u64, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.ensure_room(len)?;
        let start = out.len();
        out.resize(start + len as usize, 0);
        self.fill(&mut out[start..])
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Fault> {
        self.fixed().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, Fault> {
        self.fixed().map(u64::from_le_bytes)
    }

    pub(crate) fn name(&mut self) -> Result<String, Fault> {
        let at = self.position;
        let len = self.u64()?;
        if len > NAME_LIMIT {
            return Err(format!(
                "has a name of {len} bytes at byte {at}, over the limit of {NAME_LIMIT}"
            )
            .into());
        }
        let mut bytes = Vec::new();
        self.append(len, &mut bytes)?;
        String::from_utf8(bytes)
            .map_err(|_| format!("has a name at byte {at} that is not UTF-8").into())
    }

    pub(crate) fn kind(&mut self) -> Result<Kind, Fault> {
        use Kind::*;
        const ALL: [Kind; 13] = [U8, I8, U16, I16, U32, I32, F32, Bool, Text, Array, U64, I64, F64];
        let id = self.u32()?;
        let unknown = || format!("has a value of type {id}, and the types are 0 to 12").into();
        ALL.get(id as usize).copied().ok_or_else(unknown)
    }

    /// Appends the bytes of one value, which lies in `depth` arrays, to `out`.
    pub(crate) fn value(
        &mut self,
        kind: Kind,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        match kind {
            Kind::Text => {
                let len = self.u64()?;
                out.extend(len.to_le_bytes());
                self.append(len, out)
            }
            Kind::Array if depth == NESTING_LIMIT => {
                Err(format!("nests arrays deeper than the limit of {NESTING_LIMIT}").into())
            }
            Kind::Array => {
                let item = self.kind()?;
                let count = self.u64()?;
                out.extend((item as u32).to_le_bytes());
                out.extend(count.to_le_bytes());
                let least = count.saturating_mul(item.least_bytes());
                if !matches!(item, Kind::Text | Kind::Array) {
                    return self.append(least, out);
                }
                self.ensure_room(least)?;
                (0..count).try_for_each(|_| self.value(item, depth + 1, out))
            }
            _ => self.append(kind.least_bytes(), out),
        }
    }
}
