#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod algebra;
mod error;
mod format;
mod integer;
#[cfg(feature = "serde")]
mod serialize;
mod shape;
mod storage;
mod text;

pub use error::{FormatError, ParseShapeError, ShapeError};
pub use format::Format;
pub use integer::{Integer, Integers};
pub use shape::TensorShape;
