//! The hidden folders in which output is built, and clearing away those of killed runs.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::access::Access;
use crate::swap::Swap;

const PREFIX: &str = ".tensorbits-partial-";
const LOCK: &str = "lock";

/// Dropping it undoes an unfinished swap, and removes what was staged or what the output replaced.
#[derive(Debug)]
pub(crate) struct Staging {
    pub(crate) path: PathBuf,
    /// Locked while this run lives, which tells its folder from that of a killed run.
    lock: Option<File>,
}

impl Staging {
    pub(crate) fn new_in(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        loop {
            let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?.keep();
            // Until it is locked, another run may take it for abandoned and remove it.
            match Access::OWNER.restrict(&path).and_then(|()| open_lock(&path)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return fs::remove_dir_all(path).and(Err(error)),
                Ok(lock) => {
                    let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
                    if !is_taken && path.join(LOCK).exists() {
                        return Ok(Self { path, lock: Some(lock) });
                    }
                }
            }
        }
    }

    fn clear(&mut self) -> io::Result<()> {
        let Some(lock) = self.lock.take() else { return Ok(()) };
        Swap(&self.path).settle()?;
        // A network file system keeps a file that is still open, and so its folder.
        if fs::remove_dir_all(&self.path).is_err() {
            drop(lock);
            let _ = fs::remove_dir_all(&self.path);
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The next run tries again, and reports what stands in the way.
        let _ = self.clear();
    }
}

fn open_lock(staging: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(staging.join(LOCK))
}

fn stagings_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let ours = ours.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    ours.map(|entry| entry.path()).filter(|path| !path.join(LOCK).is_symlink())
}

pub(crate) fn has_unfinished_swap(folder: &Path) -> bool {
    stagings_in(folder).any(|path| Swap(&path).is_unfinished())
}

/// Undoes what killed runs began in `folder`, and frees the space that they took. Where files
/// cannot be locked, a killed run cannot be told from a live one, and nothing is done.
pub(crate) fn clear_abandoned(folder: &Path) -> io::Result<()> {
    stagings_in(folder).try_for_each(|path| match open_lock(&path) {
        Ok(lock) if lock.try_lock().is_ok() => Staging { path, lock: Some(lock) }.clear(),
        _ => Ok(()),
    })
}
