//! Any model as plain weights, whatever its container and convention.

pub(crate) mod blocks;
pub(crate) mod matrix;
pub(crate) mod read;
pub(crate) mod source;
