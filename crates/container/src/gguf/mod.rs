//! GGUF, llama.cpp's container: typed keys, a list of tensors, and their aligned data.

pub(crate) mod cursor;
pub(crate) mod keys;
pub(crate) mod parts;
pub(crate) mod read;
pub(crate) mod types;
pub(crate) mod write;
