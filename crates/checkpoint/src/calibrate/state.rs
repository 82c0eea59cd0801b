//! The work of an unfinished run, in a private folder from which a later run goes on.
//!
//! The folder's name holds a hash of all that decides the result, so a run finds only work that it
//! would have done itself. Each file is a list of byte strings, each after its length, and ends in
//! a checksum. There is one for each solved layer, and one that says how far the run has come.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

const PREFIX: &str = ".tensorbits-calibration-";
const LOCK: &str = "lock";

#[derive(Debug)]
pub(super) struct State {
    /// Held while this run lives.
    _lock: File,
    pub(super) folder: PathBuf,
    /// How the names of all folders for this destination begin.
    family: String,
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl State {
    /// Opens or creates the folder for `destination` and `key`.
    pub(super) fn open(destination: &Path, key: u64) -> Result<Self> {
        // An existing folder may be the only place that can be written, or that has the room.
        let parent = destination.parent().filter(|_| !destination.is_dir()).unwrap_or(destination);
        let family = format!("{PREFIX}{:016x}-", hash_of(destination.file_name()));
        let folder = parent.join(format!("{family}{key:016x}"));
        let open = || {
            create_private(&folder)?;
            let lock = File::create(folder.join(LOCK))?;
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => {
                    Err(io::Error::new(ErrorKind::ResourceBusy, "another run is using it"))
                }
                // Some file systems have no locks.
                _ => Ok(lock),
            }
        };
        let lock = open().map_err(failure("write", &folder))?;
        Ok(Self { _lock: lock, folder, family })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.folder.join(name).is_file()
    }

    /// Replaces a file in one step. It may not outlast a power cut, which its checksum would show.
    pub(super) fn write(&self, name: &str, strings: &[&[u8]]) -> Result<()> {
        let path = self.folder.join(name);
        let unfinished = path.with_extension("new");
        let write = || {
            let mut out = BufWriter::new(File::create(&unfinished)?);
            out.write_all(&(strings.len() as u64).to_le_bytes())?;
            for string in strings {
                out.write_all(&(string.len() as u64).to_le_bytes())?;
                out.write_all(string)?;
            }
            out.write_all(&checksum(strings.iter().copied()).to_le_bytes())?;
            out.flush()?;
            fs::rename(&unfinished, &path)
        };
        write().map_err(failure("write", &path))
    }

    /// Fails if the file is missing or damaged.
    pub(super) fn read(&self, name: &str) -> Result<Vec<Vec<u8>>> {
        let path = self.folder.join(name);
        let read = || {
            let file = File::open(&path)?;
            let len = file.metadata()?.len();
            let mut from = BufReader::new(file);
            let damaged = || io::Error::new(ErrorKind::InvalidData, "it is damaged");
            let mut strings = Vec::new();
            for _ in 0..read_number(&mut from)? {
                let length = Some(read_number(&mut from)?).filter(|&length| length <= len);
                let mut string = vec![0; length.ok_or_else(damaged)? as usize];
                from.read_exact(&mut string)?;
                strings.push(string);
            }
            let is_whole = read_number(&mut from)? == checksum(strings.iter().map(Vec::as_slice));
            is_whole.then_some(strings).ok_or_else(damaged)
        };
        read().map_err(failure("read", &path))
    }

    /// Removes this run's work. What cannot be removed is no reason to fail.
    pub(super) fn discard(self) {
        let Self { _lock: lock, folder, .. } = self;
        drop(lock);
        let _ = fs::remove_dir_all(folder);
    }

    /// Also removes the work of stopped runs that had the same destination and other options.
    pub(super) fn discard_all(self) {
        let siblings = self.folder.parent().and_then(|parent| fs::read_dir(parent).ok());
        for entry in siblings.into_iter().flatten().flatten() {
            let is_idle =
                || File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(&self.family) && is_idle() {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        self.discard();
    }
}

fn checksum<'a>(strings: impl Iterator<Item = &'a [u8]>) -> u64 {
    strings.fold(0, |sum, string| {
        let mut hasher = rustc_hash::FxHasher::default();
        (sum, string).hash(&mut hasher);
        hasher.finish()
    })
}

fn read_number(from: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}

fn failure(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action, path: path.into(), source }
}

/// The folder holds the user's text, and its name can be foreseen. So one that is there already is
/// kept only if nobody else can have read or written it.
#[cfg(unix)]
fn create_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    if let Ok(found) = fs::symlink_metadata(folder) {
        let is_ours = found.uid() == rustix::process::geteuid().as_raw();
        if found.is_dir() && is_ours && found.mode() & 0o077 == 0 {
            return Ok(());
        }
        fs::remove_dir_all(folder)?;
    }
    fs::DirBuilder::new().mode(0o700).create(folder)
}

#[cfg(not(unix))]
fn create_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}
