//! The programs that load a model, and what each takes.

pub(crate) mod rules;
