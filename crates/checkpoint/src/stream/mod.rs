//! Working through a model piece by piece on every thread, in bounded memory.

pub(crate) mod cut;
pub(crate) mod workers;
