//! Permissions, which an output takes from its source and never widens.

use std::fs::{self, DirBuilder, File};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// The most that Unix permissions may allow. The umask narrows it further. Other systems leave
/// permissions to the folder that is written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Access(u32);

impl Access {
    pub(crate) const ANY: Self = Self(0o777);
    pub(crate) const OWNER: Self = Self(0o700);

    #[cfg(unix)]
    fn from_metadata(metadata: &fs::Metadata) -> Self {
        Self(metadata.permissions().mode() & 0o777)
    }

    #[cfg(not(unix))]
    fn from_metadata(_: &fs::Metadata) -> Self {
        Self::ANY
    }

    /// A store that links lead into may be read-only to protect itself, which says nothing of the
    /// model, so the owner may write a copy of such a file.
    pub(crate) fn of_source(path: &Path, metadata: &fs::Metadata) -> Self {
        Self(Self::from_metadata(metadata).0 | if path.is_symlink() { 0o200 } else { 0 })
    }

    /// What does not exist restricts nothing.
    pub(crate) fn of(path: &Path) -> Self {
        fs::metadata(path).map_or(Self::ANY, |metadata| Self::of_source(path, &metadata))
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The owner may read and write the file until [`restrict`](Self::restrict) is called.
    pub(crate) fn create_file(self, path: &Path) -> io::Result<File> {
        let mut options = File::options();
        #[cfg(unix)]
        options.mode(self.0 & 0o666 | 0o600);
        options.write(true).create_new(true).open(path)
    }

    /// Creates a folder and those above it. Its owner may always enter and fill it.
    pub(crate) fn create_folder(self, path: &Path) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        builder.mode(self.0 | Self::OWNER.0);
        builder.recursive(true).create(path)
    }

    /// Takes from a file what this does not allow.
    pub(crate) fn restrict(self, path: &Path) -> io::Result<()> {
        let now = Self::from_metadata(&fs::metadata(path)?);
        #[cfg(unix)]
        if now.and(self) != now {
            use io::ErrorKind::{PermissionDenied, Unsupported};
            return match fs::set_permissions(path, fs::Permissions::from_mode(now.and(self).0)) {
                // FAT and some shares give all files one mode, and refuse to change it.
                Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => Ok(()),
                other => other,
            };
        }
        #[cfg(not(unix))]
        let _ = now;
        Ok(())
    }
}
