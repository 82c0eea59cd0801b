//! GGUF's convention for quantised weights, and llama.cpp's rules for which tensor gets what.

pub(crate) mod contents;
pub(crate) mod faults;
pub(crate) mod imatrix;
pub(crate) mod keys;
pub(crate) mod mix;
pub(crate) mod names;
pub(crate) mod read;
pub(crate) mod scales;
pub(crate) mod select;
pub(crate) mod sink;
