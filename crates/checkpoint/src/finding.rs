//! The faults that a model can have.

use std::fmt;

use serde::Serialize;
use tensorbits_container::IndexFault;

use crate::hint::Hint;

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
    #[serde(skip)]
    pub(crate) hint: Option<Box<Hint>>,
}

/// The classes of [`Finding`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A weight is NaN or infinite.
    NonFiniteWeight,
    /// A scale is NaN or infinite, or the scale of a tensor or of its inputs is not positive.
    InvalidScale,
    /// Codes or static activations have no scales, or scales have no codes.
    MissingScale,
    /// Layers that inference engines fuse differ in scheme or tensor scale.
    FusedMismatch,
    /// The index disagrees with the shards.
    IndexMismatch,
    /// The config disagrees with the tensors.
    ConfigMismatch,
    /// The quantisation convention is unknown or ambiguous.
    UnknownConvention,
    /// A layer, an expert or one of their weights is not in the files.
    MissingLayer,
    /// A quantised weight decodes to all zeros, or to values of an absurd size.
    ImplausibleWeight,
}

impl FindingKind {
    pub(crate) fn about(self, subject: &str, message: impl Into<String>) -> Finding {
        Finding { kind: self, subject: subject.into(), message: message.into(), hint: None }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.subject, self.message)
    }
}

impl From<IndexFault> for Finding {
    fn from(fault: IndexFault) -> Self {
        FindingKind::IndexMismatch.about(&fault.subject, fault.message)
    }
}
