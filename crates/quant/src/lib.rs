#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod cast;
mod engine;
mod error;
mod figures;
mod geometry;
mod gguf;
mod maker;
pub mod parallel;
mod parts;
mod product;
mod quantized;
mod quantizer;
mod rule;
mod scheme;
mod types;
mod weighted;

pub use cast::{Cast, cast};
pub use error::QuantError;
pub use figures::ErrorFigures;
pub use geometry::Storage;
pub use gguf::GgufType;
pub use maker::Maker;
pub use parts::{Part, Parts};
pub use product::{dot, matmul, matmul_transposed, matmul_values};
pub use quantized::Quantized;
pub use quantizer::Quantizer;
pub use rule::{ScaleRule, TensorScale};
pub use scheme::{Block, Codebook, Extras, Offset, ScaleType, Scheme, SecondLevel};
pub use tensorbits_minifloat::{
    FloatFormat, FloatType, Floats, FloatsMut, Overflow, Rounding, flip_signs,
};
pub use tensorbits_tensor::{DataType, Tensor};
pub use types::{float_format_of, float_type_of, floats_of};
pub use weighted::Weighted;
