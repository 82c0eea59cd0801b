//! Files that many threads read or write by offset.
//!
//! No data goes through a memory mapping: that turns a shrinking source or a full disk into a
//! crash, and counts against the process's memory.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
#[cfg(unix)]
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use crate::access::Access;
use crate::error::{ContainerError, IoContext, Result, invalid_file};

/// The handles that the files of one model share. A process may be allowed as few as 256, and a
/// model can have more shards, so the one that was opened first is closed to make room.
#[derive(Debug, Clone, Default)]
pub(crate) struct Handles(Arc<Mutex<VecDeque<Handle>>>);

type Handle = (Arc<Path>, Arc<File>);

impl Handles {
    const MOST: usize = 24;

    fn get(&self, path: &Arc<Path>, open: impl FnOnce() -> Result<File>) -> Result<Arc<File>> {
        let mut handles = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, file)) = handles.iter().find(|(known, _)| Arc::ptr_eq(known, path)) {
            return Ok(file.clone());
        }
        handles.truncate(Self::MOST - 1);
        let file = Arc::new(open()?);
        handles.push_front((path.clone(), file.clone()));
        Ok(file)
    }
}

#[derive(Debug)]
pub(crate) struct OpenFile {
    /// The path for messages. For an output it is the final one.
    pub(crate) path: PathBuf,
    pub(crate) len: u64,
    pub(crate) access: Access,
    absolute: Arc<Path>,
    purpose: Purpose,
    handles: Handles,
}

#[derive(Debug)]
enum Purpose {
    Read { modified: Option<SystemTime> },
    Write,
}

impl OpenFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::open_among(path, Handles::default())
    }

    pub(crate) fn open_among(path: &Path, handles: Handles) -> Result<Self> {
        let metadata = metadata_through_links(path)?;
        // Opening a pipe would block.
        if !metadata.is_file() {
            return Err(invalid_file(path, "expected a regular file"));
        }
        Ok(Self {
            path: path.into(),
            len: metadata.len(),
            access: Access::of_source(path, &metadata),
            absolute: path::absolute(path).cannot("read", path)?.into(),
            purpose: Purpose::Read { modified: metadata.modified().ok() },
            handles,
        })
    }

    /// Creates the file `staged`, which is absolute and will be known as `path`.
    pub(crate) fn create(
        staged: &Path,
        path: PathBuf,
        len: u64,
        access: Access,
        handles: Handles,
    ) -> Result<Self> {
        let absolute = staged.into();
        let file = handles.get(&absolute, || access.create_file(staged).cannot("write", &path))?;
        reserve(&file, len).cannot("write", &path)?;
        Ok(Self { path, len, access, absolute, purpose: Purpose::Write, handles })
    }

    fn handle(&self) -> Result<Arc<File>> {
        self.handles.get(&self.absolute, || match self.purpose {
            Purpose::Write => {
                File::options().write(true).open(&self.absolute).cannot("write", &self.path)
            }
            Purpose::Read { .. } => {
                let file = File::open(&self.absolute).cannot("read", &self.path)?;
                self.ensure_same_as(&file).map(|()| file)
            }
        })
    }

    fn ensure_same_as(&self, file: &File) -> Result<()> {
        let now = file.metadata().cannot("read", &self.path)?;
        match self.purpose {
            Purpose::Read { modified }
                if (now.len(), now.modified().ok()) != (self.len, modified) =>
            {
                Err(ContainerError::SourceChanged(self.path.clone()))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn ensure_unchanged(&self) -> Result<()> {
        self.ensure_same_as(&*self.handle()?)
    }

    pub(crate) fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match self.handle()?.read_exact_at(bytes, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(ContainerError::SourceChanged(self.path.clone()))
            }
            other => other.cannot("read", &self.path),
        }
    }

    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.handle()?.write_all_at(bytes, offset).cannot("write", &self.path)
    }

    /// Gives `take` each part of the file in order, with its offset.
    pub(crate) fn each_chunk<E: From<ContainerError>>(
        &self,
        mut take: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        const CHUNK: u64 = 1 << 18;
        let mut buffer = vec![0; self.len.min(CHUNK) as usize];
        (0..self.len).step_by(CHUNK as usize).try_for_each(|offset| {
            let bytes = &mut buffer[..(self.len - offset).min(CHUNK) as usize];
            self.read_at(offset, bytes)?;
            take(offset, bytes)
        })
    }

    /// Its first bytes, which tell what kind of file it is.
    pub(crate) fn start(&self) -> Result<Vec<u8>> {
        let mut start = vec![0; self.len.min(64) as usize];
        self.read_at(0, &mut start).map(|()| start)
    }

    /// The whole file as UTF-8 text, less the byte-order mark that some editors add.
    pub(crate) fn text(&self, limit: u64) -> Result<String> {
        if self.len > limit {
            let problem = format!("has {} bytes, over the limit of {limit}", self.len);
            return Err(invalid_file(&self.path, problem));
        }
        let mut bytes = vec![0; self.len as usize];
        self.read_at(0, &mut bytes)?;
        let mut text = String::from_utf8(bytes).map_err(|error| {
            invalid_file(&self.path, format!("is not UTF-8 text ({error}); save it as UTF-8"))
        })?;
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        Ok(text)
    }

    /// Reads `bytes` in order. Only one reader may be in use at a time.
    pub(crate) fn reader(&self, bytes: Range<u64>) -> Result<impl Read> {
        let mut file = self.handle()?;
        file.seek(SeekFrom::Start(bytes.start)).cannot("read", &self.path)?;
        Ok(BufReader::with_capacity(64 << 10, file.take(bytes.end - bytes.start)))
    }

    /// Writes a new file from its start.
    pub(crate) fn write_with(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let mut out = BufWriter::with_capacity(64 << 10, self.handle()?);
        write(&mut out).and_then(|()| out.flush()).cannot("write", &self.path)
    }

    /// Gives a written file its final permissions, and waits until it is on the disk.
    pub(crate) fn finish(&self) -> Result<()> {
        let file = self.handle()?;
        self.access
            .restrict(&self.absolute)
            .and_then(|()| file.sync_all())
            .cannot("write", &self.path)
    }
}

/// Gives a new file its length. Where its blocks can be reserved at once, writing is faster, and a
/// full disk shows before any work is done.
fn reserve(file: &File, len: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if let Err(error @ rustix::io::Errno::NOSPC) =
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len)
    {
        return Err(error.into());
    }
    file.set_len(len)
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
