//! The public calls on GGUF files, which the tests build and parse without the code under test.

mod files;
mod fuzz;
mod headers;
mod imatrix;
mod mixes;
mod support;
mod values;
