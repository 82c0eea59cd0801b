//! The table of suites, each in a module of its own.

use crate::Suite;

mod tensor_metadata;

/// Every suite, in the order in which they run.
#[rustfmt::skip]
pub const SUITES: &[Suite] = &[
    Suite { name: "tensor-metadata", run: tensor_metadata::run },
];
