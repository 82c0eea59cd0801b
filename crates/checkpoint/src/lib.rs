#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// A `mod.rs` only lists its files, so that no two files import each other in a circle.
mod against;
mod architecture;
mod calibrate;
mod check;
mod compare;
mod config;
mod convention;
mod dequantize;
mod encode;
mod engine;
mod error;
mod evaluate;
mod files;
mod finding;
mod gguf;
mod hint;
mod inspect;
mod monitor;
mod names;
mod placement;
mod plain;
mod provenance;
mod quantize;
mod report;
mod retarget;
mod selection;
mod sink;
mod stream;
mod target;
mod write;

pub use against::{AgainstReport, TensorDifference, compare_against};
pub use calibrate::options::{Calibration, CalibrationText};
pub use calibrate::report::{
    CalibrationNotes, CalibrationReport, CalibrationSource, HeldBack, ModuleLoss,
};
pub use check::job::{CheckReport, check};
pub use compare::{CompareOptions, CompareReport, Comparison, compare};
pub use convention::maker::Convention;
pub use dequantize::{DequantizeOptions, DequantizeReport, DequantizedTensor, dequantize};
pub use engine::form::Activations;
pub use engine::name::{Engine, Verdict};
pub use error::Error;
pub use evaluate::job::{EvaluateOptions, EvaluateReport, EvaluatedModel, evaluate};
pub use files::FileReport;
pub use finding::{Finding, FindingKind};
pub use hint::{Hint, Setting};
pub use inspect::{InspectReport, StoredTensor, inspect};
pub use monitor::{Monitor, Progress};
pub use names::fold_numbers;
pub use quantize::{QuantizeOptions, QuantizeReport, quantize};
pub use report::{KeptTensor, LayerLoss, Loss, QuantizedTensor, QuantizedTensors, SchemeReport};
pub use selection::reason::KeepReason;
pub use selection::verdict::EngineReport;
pub use target::{Mix, Target};
