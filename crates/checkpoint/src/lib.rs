#![doc = include_str!("../README.md")]

mod check;
mod compare;
mod convention;
mod decode;
mod dequantize;
mod encode;
mod error;
mod file;
mod inspect;
mod model;
mod monitor;
mod names;
mod output;
mod quantize;
mod ram_disk;
mod report;
mod selection;
mod stream;

pub use check::{CheckReport, check};
pub use compare::{CompareOptions, CompareReport, Comparison, compare};
pub use convention::Convention;
pub use dequantize::{DequantizeOptions, DequantizeReport, DequantizedTensor, dequantize};
pub use error::{Error, Finding, FindingKind};
pub use inspect::{InspectReport, StoredTensor, inspect};
pub use monitor::{Monitor, Progress};
pub use names::fold_numbers;
pub use quantize::{QuantizeOptions, QuantizeReport, quantize};
pub use report::{KeptTensor, LayerLoss, Loss, QuantizedTensor, QuantizedTensors, SchemeReport};
pub use selection::KeepReason;
