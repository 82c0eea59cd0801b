//! Which weights to quantise, in which form, and how a config says so.

pub(crate) mod chosen;
pub(crate) mod describe;
pub(crate) mod groups;
pub(crate) mod layers;
pub(crate) mod patterns;
pub(crate) mod proposal;
pub(crate) mod reason;
pub(crate) mod selector;
pub(crate) mod verdict;
