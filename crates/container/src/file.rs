//! Open files that many threads read or write by offset.
//!
//! No data goes through a memory mapping: that turns a shrinking source or a full disk into a
//! crash, and counts against the process's memory.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
#[cfg(unix)]
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::error::{ContainerError, IoContext, Result, invalid_file};

#[derive(Debug)]
pub(crate) struct OpenFile {
    file: File,
    /// The path for messages. For an output it is the final one.
    pub(crate) path: PathBuf,
    pub(crate) len: u64,
    modified: Option<SystemTime>,
}

impl OpenFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would block.
        if !metadata_through_links(path)?.is_file() {
            return Err(invalid_file(path, "expected a regular file"));
        }
        let file = File::open(path).cannot("read", path)?;
        let metadata = file.metadata().cannot("read", path)?;
        Ok(Self {
            file,
            path: path.into(),
            len: metadata.len(),
            modified: metadata.modified().ok(),
        })
    }

    pub(crate) fn create(staged: &Path, path: PathBuf, len: u64) -> Result<Self> {
        let file = File::create_new(staged).cannot("write", &path)?;
        file.set_len(len).cannot("write", &path)?;
        Ok(Self { file, path, len, modified: None })
    }

    pub(crate) fn at(&self, offset: u64) -> Region<'_> {
        Region { file: self, offset }
    }

    /// The whole file as UTF-8 text, less the byte-order mark that some editors add.
    pub(crate) fn into_text(mut self, limit: u64) -> Result<String> {
        if self.len > limit {
            let problem = format!("has {} bytes, over the limit of {limit}", self.len);
            return Err(invalid_file(&self.path, problem));
        }
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes).cannot("read", &self.path)?;
        let mut text = String::from_utf8(bytes).map_err(|error| {
            let problem = format!("is not UTF-8 text ({error}); save it as UTF-8");
            invalid_file(&self.path, problem)
        })?;
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        Ok(text)
    }

    /// Reads `bytes` in order. Only one reader may be in use at a time.
    pub(crate) fn reader(&self, bytes: Range<u64>) -> Result<impl Read> {
        (&self.file).seek(SeekFrom::Start(bytes.start)).cannot("read", &self.path)?;
        Ok(BufReader::with_capacity(64 << 10, (&self.file).take(bytes.end - bytes.start)))
    }

    pub(crate) fn ensure_unchanged(&self) -> Result<()> {
        let now = self.file.metadata().cannot("read", &self.path)?;
        if (now.len(), now.modified().ok()) != (self.len, self.modified) {
            return Err(ContainerError::SourceChanged(self.path.clone()));
        }
        Ok(())
    }

    /// Writes a new file from its start.
    pub(crate) fn writer(&self) -> impl Write {
        BufWriter::with_capacity(64 << 10, &self.file)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync_all().cannot("write", &self.path)
    }
}

/// A folder copied out of the Hugging Face cache seems to hold its files, but they are dead links.
pub(crate) fn metadata_through_links(path: &Path) -> Result<fs::Metadata> {
    let explain = |error: io::Error| match (error.kind(), fs::read_link(path)) {
        (ErrorKind::NotFound, Ok(target)) => {
            let cause = format!("it is a link to {}, which does not exist", target.display());
            io::Error::new(ErrorKind::NotFound, cause)
        }
        _ => error,
    };
    fs::metadata(path).map_err(explain).cannot("read", path)
}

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

impl Region<'_> {
    /// Copying this many bytes from the page cache costs about as much as a system call.
    const SHORT_ROW: usize = 4096;

    /// The region that starts `bytes` later.
    pub fn skip(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }

    /// Fills `bytes` from its start.
    pub fn read(self, bytes: &mut [u8]) -> Result<()> {
        let OpenFile { file, path, .. } = self.file;
        match file.read_exact_at(bytes, self.offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(ContainerError::SourceChanged(path.clone()))
            }
            other => other.cannot("read", path),
        }
    }

    /// Writes `bytes` at its start.
    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.file.file.write_all_at(bytes, self.offset).cannot("write", &self.file.path)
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

/// The two calls that Unix has, made of Windows' short reads and writes.
#[cfg(windows)]
trait FileExt: std::os::windows::fs::FileExt {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_read(&mut bytes[done..], offset + done as u64)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}

#[cfg(windows)]
impl FileExt for File {}
