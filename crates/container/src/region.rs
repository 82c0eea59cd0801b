//! Reading and writing parts of a tensor.

use std::ops::Range;

use crate::error::Result;
use crate::file::OpenFile;

/// A rectangle in a row-major matrix of bytes.
#[derive(Debug, Clone)]
pub struct Window {
    /// Its rows.
    pub rows: Range<usize>,
    /// Its part of each row.
    pub bytes: Range<usize>,
    /// The length of the matrix's rows.
    pub stride: usize,
}

impl Window {
    /// The number of bytes in it.
    pub fn size(&self) -> usize {
        self.rows.len() * self.bytes.len()
    }

    /// Copies the window out of a matrix in memory.
    pub fn gather(&self, matrix: &[u8], into: &mut [u8]) {
        for (offset, run) in self.runs() {
            into[run.clone()].copy_from_slice(&matrix[offset..][..run.len()]);
        }
    }

    /// Each contiguous run: its offset in the matrix, and its place in a packed copy of the window.
    pub fn runs(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let whole_rows = self.bytes.len() == self.stride;
        let count = if whole_rows { 1 } else { self.rows.len() };
        let len = if whole_rows { self.size() } else { self.bytes.len() };
        (0..count).map(move |run| {
            ((self.rows.start + run) * self.stride + self.bytes.start, run * len..(run + 1) * len)
        })
    }
}

/// The bytes of a file from some offset on.
#[derive(Debug, Clone, Copy)]
pub struct Region<'a> {
    file: &'a OpenFile,
    offset: u64,
}

impl<'a> Region<'a> {
    /// Copying this many bytes from the page cache costs about as much as a system call.
    const SHORT_ROW: usize = 4096;

    pub(crate) fn new(file: &'a OpenFile, offset: u64) -> Self {
        Self { file, offset }
    }

    /// The region that starts `bytes` later.
    pub fn skip(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }

    /// Fills `bytes` from its start.
    pub fn read(self, bytes: &mut [u8]) -> Result<()> {
        self.file.read_at(self.offset, bytes)
    }

    /// Writes `bytes` at its start.
    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.file.write_at(self.offset, bytes)
    }

    /// Fills `bytes` with a window of the matrix that starts here.
    pub fn read_window(self, window: &Window, bytes: &mut [u8]) -> Result<()> {
        if window.stride > Self::SHORT_ROW || window.runs().nth(1).is_none() || bytes.is_empty() {
            return window.runs().try_for_each(|(at, run)| self.skip(at).read(&mut bytes[run]));
        }
        // Short rows are read whole, many at a time.
        let mut rows = vec![0; 64 * window.stride];
        let mut next = self.skip(window.rows.start * window.stride);
        for into in bytes.chunks_mut(64 * window.bytes.len()) {
            let count = into.len() / window.bytes.len();
            next.read(&mut rows[..count * window.stride])?;
            Window { rows: 0..count, ..window.clone() }.gather(&rows, into);
            next = next.skip(rows.len());
        }
        Ok(())
    }

    /// Writes `bytes` to a window of the matrix that starts here.
    pub fn write_window(self, window: &Window, bytes: &[u8]) -> Result<()> {
        window.runs().try_for_each(|(offset, run)| self.skip(offset).write(&bytes[run]))
    }
}
