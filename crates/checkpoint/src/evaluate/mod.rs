//! Running a model: on what text, and how far its predictions are from another's.

mod chat;
pub(crate) mod decoder;
mod gguf;
pub(crate) mod job;
mod memory;
pub(crate) mod text;
mod text_file;
mod tokenizer;
