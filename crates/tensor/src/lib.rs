#![doc = include_str!("../README.md")]
#![no_std]

extern crate alloc;

mod access;
mod data;
mod data_type;
mod desc;
mod element;
mod error;
#[cfg(feature = "serde")]
mod serialize;
mod tensor;

pub use data::Data;
pub use data_type::{DataType, DlpackType};
pub use desc::TensorDesc;
pub use element::{Element, NativeElement, SliceElement, WritableElement};
pub use error::{ParseDataTypeError, TensorError, TensorErrorKind};
pub use half::{bf16, f16};
pub use tensor::Tensor;
pub use tensorbits_shape::{Format, Integer, Integers, ShapeError, TensorShape};

/// The types under the names that AICPU gives them, for porting kernels.
pub mod aicpu {
    pub use crate::{DataType, Format, TensorDesc as Tensor, TensorShape};
}
