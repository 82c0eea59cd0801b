//! Output is built in a hidden folder beside its destination, then renamed into place in one step.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::destination::Destination;
use crate::error::{ContainerError, IoContext, Result};
use crate::model::Model;

const PREFIX: &str = ".tensorbits-partial-";
const LOCK: &str = "lock";

/// Dropping it removes whatever was staged, or what the output replaced.
#[derive(Debug)]
pub(crate) struct Staging<'a> {
    /// Locked while this run lives, which tells its folder from that of a killed run.
    _lock: File,
    folder: TempDir,
    destination: &'a Destination,
}

impl<'a> Staging<'a> {
    pub(crate) fn new(destination: &'a Destination) -> Result<Self> {
        let create = || {
            let parent = destination.path.parent().ok_or(ErrorKind::InvalidInput)?;
            fs::create_dir_all(parent)?;
            remove_abandoned(parent);
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
            // The lock gets its name only once it is held. Without locks, nobody tidies up.
            let unnamed = folder.path().join("unlocked");
            let lock = File::create_new(&unnamed)?;
            if lock.try_lock().is_ok() {
                fs::rename(unnamed, folder.path().join(LOCK))?;
            }
            Ok(Self { _lock: lock, folder, destination })
        };
        create().cannot("write", &destination.shown)
    }

    /// Where to build the file or folder.
    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().join("output")
    }

    pub(crate) fn commit(self, source: &Model) -> Result<()> {
        let Destination { path, shown, .. } = self.destination;
        let staged = self.path();
        // Asked again, since a long run gives things time to appear.
        let renamed = match self.destination.exists_as_model(source)? {
            true if staged.is_dir() => replace_folder(&staged, path),
            true => fs::rename(&staged, path),
            false => rename(&staged, path, Rename::NoReplace)
                .unwrap_or_else(|| fs::rename(&staged, path)),
        };
        match renamed {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(ContainerError::DestinationExists(shown.clone()));
            }
            other => other.cannot("write", shown)?,
        }
        path.parent().into_iter().for_each(sync_folder);
        Ok(())
    }
}

/// Makes a folder's entries durable where the platform can; on some, folders cannot be opened.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Frees the space that killed runs took. Failing to is no reason to fail this run.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let lock = entry.path().join(LOCK);
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && lock.is_file()
            && File::options().write(true).open(lock).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn replace_folder(staged: &Path, path: &Path) -> io::Result<()> {
    rename(staged, path, Rename::Exchange).unwrap_or_else(|| {
        // Two steps. A kill between them leaves the earlier model where no run will remove it.
        let parent = path.parent().ok_or(ErrorKind::InvalidInput)?;
        let aside = tempfile::Builder::new().prefix("tensorbits-previous-").tempdir_in(parent)?;
        let previous = aside.path().join("model");
        fs::rename(path, &previous)?;
        fs::rename(staged, path).inspect_err(|_| {
            if fs::rename(&previous, path).is_err() {
                let _ = aside.keep();
            }
        })
    })
}

#[derive(Debug, Clone, Copy)]
enum Rename {
    Exchange,
    NoReplace,
}

/// `None` where the system or the file system has no such rename.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
fn rename(from: &Path, to: &Path, how: Rename) -> Option<io::Result<()>> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    use rustix::io::Errno;

    let flags = match how {
        Rename::Exchange => RenameFlags::EXCHANGE,
        Rename::NoReplace => RenameFlags::NOREPLACE,
    };
    match renameat_with(CWD, from, CWD, to, flags) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => None,
        other => Some(other.map_err(Into::into)),
    }
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
fn rename(_: &Path, _: &Path, _: Rename) -> Option<io::Result<()>> {
    None
}
