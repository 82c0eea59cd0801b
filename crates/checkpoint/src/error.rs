//! What can go wrong, and what `check` can find.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::Serialize;
use tensorbits_minifloat::FloatType;
use tensorbits_quant::{QuantError, Scheme};

use crate::convention::Convention;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message is complete in itself and names the file or tensor concerned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused an operation.
    #[error("cannot {action} {path}: {source}")]
    Io {
        /// What was tried, such as `read`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// A file or folder is not what it should be: truncated, foreign or malformed.
    #[error("{path}: {problem}")]
    InvalidFile {
        /// The file or folder.
        path: PathBuf,
        /// What was expected and what was found.
        problem: String,
    },
    /// The model is damaged, holds a value that is not a number, or follows an unknown convention.
    /// [`check`](crate::check()) lists all such faults.
    #[error("{0}")]
    Damaged(Finding),
    /// A source file was changed by another program while it was being read.
    #[error("{0} shrank or changed while it was being read")]
    SourceChanged(PathBuf),
    /// The destination exists and `force` was not given.
    #[error("{0} already exists; use --force to replace it")]
    DestinationExists(PathBuf),
    /// Writing the destination would harm the source, or something that is not a model.
    #[error("will not write {path}: {problem}")]
    UnsafeDestination {
        /// The destination.
        path: PathBuf,
        /// What stands in the way.
        problem: String,
    },
    /// The source of a quantisation is quantised already.
    #[error("{path} is already quantised ({convention}); run `dequantize` on it first")]
    AlreadyQuantized {
        /// The source.
        path: PathBuf,
        /// The convention that it follows.
        convention: Convention,
    },
    /// The source of a quantisation is quantised already, in a way that cannot be undone here.
    #[error(
        "{path} is already quantised, and `dequantize` cannot read it ({finding}); \
         start from the original weights"
    )]
    QuantizedUnreadably {
        /// The source.
        path: PathBuf,
        /// What stands in the way of decoding it.
        finding: Finding,
    },
    /// The source of a dequantisation has no quantised tensor.
    #[error("{0} holds no quantised tensor, so there is nothing to dequantise")]
    NotQuantized(PathBuf),
    /// The selection is empty.
    #[error("nothing to quantise in {path}: {why}")]
    NothingToQuantize {
        /// The source.
        path: PathBuf,
        /// The reasons for which its matrices are kept.
        why: String,
    },
    /// A model folder's loaders have no way to describe the scheme.
    #[error(
        "compressed-tensors cannot express {scheme}; a model folder takes {alternatives}, \
         and a single .safetensors file takes any scheme"
    )]
    InexpressibleScheme {
        /// The scheme asked for.
        scheme: Scheme,
        /// The schemes that would do.
        alternatives: String,
    },
    /// An option's value is malformed or does not suit another's, whatever the model.
    #[error("{option} {value}: {problem}")]
    InvalidOption {
        /// The option, as the command line spells it.
        option: &'static str,
        /// Its value.
        value: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A `skip` or `include` pattern has no effect on this model.
    #[error("{option} {pattern}: {problem}")]
    UnmatchedPattern {
        /// The option, as the command line spells it.
        option: &'static str,
        /// The pattern.
        pattern: String,
        /// Why it has none.
        problem: String,
    },
    /// Two tensors of the output would have one name.
    #[error("the output would hold two tensors named `{0}`; skip or rename one of them")]
    NameCollision(String),
    /// A decoded value is too large for the type asked for.
    #[error(
        "tensor `{tensor}` holds {value:e} at {position:?}, which overflows {dtype}; \
         choose a wider --dtype"
    )]
    Overflow {
        /// The tensor.
        tensor: String,
        /// The value's index on each axis.
        position: Vec<usize>,
        /// The value.
        value: f64,
        /// The type asked for.
        dtype: FloatType,
    },
    /// The weights of a layer's routed experts are too small for NVFP4's block scales alone.
    #[error(
        "transformers loads NVFP4 experts right only under a tensor scale of 1, which leaves \
         `{module}` an SQNR of {sqnr_db:.1} dB; choose mxfp4, or pass --include '*.experts.*' if \
         your loader applies the tensor scales of experts"
    )]
    ExpertsOutOfRange {
        /// The module that holds them.
        module: String,
        /// Their signal-to-noise ratio.
        sqnr_db: f64,
    },
    /// The quantiser refused a tensor.
    #[error("tensor `{tensor}`: {source}")]
    Quant {
        /// The tensor.
        tensor: String,
        /// The quantiser's error.
        source: QuantError,
    },
    /// The [`Monitor`](crate::Monitor) asked to stop. Nothing was written.
    #[error("interrupted; nothing was written")]
    Cancelled,
}

impl Error {
    /// The kind of a failure that lies in the file system, and `None` for one in the data or options.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            Self::SourceChanged(_) => Some(io::ErrorKind::UnexpectedEof),
            Self::DestinationExists(_) => Some(io::ErrorKind::AlreadyExists),
            _ => None,
        }
    }

    /// Adds the way out to an error about a value that cannot be quantised.
    pub(crate) fn suggesting_skip(mut self) -> Self {
        if let Self::Damaged(finding) = &mut self {
            finding.message += "; if it is meant to, --skip copies the tensor as it is";
        }
        self
    }

    pub(crate) fn invalid_file(path: &Path, problem: impl Into<String>) -> Self {
        Self::InvalidFile { path: path.into(), problem: problem.into() }
    }

    pub(crate) fn invalid_option(
        option: &'static str,
        value: impl ToString,
        problem: impl Into<String>,
    ) -> Self {
        Self::InvalidOption { option, value: value.to_string(), problem: problem.into() }
    }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.into(), source })
    }
}

/// One fault in a model.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The class of fault.
    pub kind: FindingKind,
    /// The tensor or file at fault.
    pub subject: String,
    /// What is wrong with it, worded to follow its name.
    pub message: String,
}

/// The classes of [`Finding`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A weight is NaN or infinite.
    NonFiniteWeight,
    /// A scale is NaN or infinite, or a tensor scale is not positive.
    InvalidScale,
    /// Codes have no scales, or scales have no codes.
    MissingScale,
    /// Layers that inference engines fuse differ in scheme or tensor scale.
    FusedMismatch,
    /// The index disagrees with the shards.
    IndexMismatch,
    /// The config disagrees with the tensors.
    ConfigMismatch,
    /// The quantisation convention is unknown or ambiguous.
    UnknownConvention,
}

impl FindingKind {
    pub(crate) fn about(self, subject: &str, message: impl Into<String>) -> Finding {
        Finding { kind: self, subject: subject.into(), message: message.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.subject, self.message)
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::Damaged(finding)
    }
}
