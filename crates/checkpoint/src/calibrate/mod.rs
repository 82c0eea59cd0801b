//! Quantising matrices with statistics of their inputs, from running the model or from a file.

mod held_back;
pub(crate) mod job;
mod layer;
mod moments;
pub(crate) mod options;
pub(crate) mod report;
mod request;
mod rotation;
mod run;
mod saved;
mod state;
mod statistics;
mod statistics_file;
mod statistics_kind;
mod subject;
pub(crate) mod writer;
