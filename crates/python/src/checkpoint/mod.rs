//! Models in files.

pub(crate) mod jobs;
mod watch;
