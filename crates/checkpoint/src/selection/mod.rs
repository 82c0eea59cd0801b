//! Which weights to quantise, and how a config says so.

pub(crate) mod describe;
pub(crate) mod patterns;
pub(crate) mod reason;
pub(crate) mod selector;
