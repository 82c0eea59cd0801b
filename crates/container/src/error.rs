//! What can go wrong with files.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = ContainerError> = std::result::Result<T, E>;

/// Why a file could not be read or written. Each message names the file or tensor concerned.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum ContainerError {
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{path}: {problem}")]
    InvalidFile { path: PathBuf, problem: String },
    #[error("{0} shrank or changed while it was being read")]
    SourceChanged(PathBuf),
    #[error("{0} already exists")]
    DestinationExists(PathBuf),
    #[error("will not write {path}: {problem}")]
    UnsafeDestination { path: PathBuf, problem: String },
    #[error("{path} is a link to {target}, which is outside the model")]
    LinkLeadsOut { path: PathBuf, target: PathBuf },
    #[error("the output would hold two tensors named `{0}`")]
    NameCollision(String),
}

pub(crate) fn invalid_file(path: &Path, problem: impl Into<String>) -> ContainerError {
    ContainerError::InvalidFile { path: path.into(), problem: problem.into() }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| ContainerError::Io { action, path: path.into(), source })
    }
}
