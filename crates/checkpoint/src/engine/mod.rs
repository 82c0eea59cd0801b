//! The programs that load a model, and what each takes.

pub(crate) mod form;
pub(crate) mod name;
pub(crate) mod rules;
