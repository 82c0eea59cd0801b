#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod banks;
mod conversion;
mod copy;
mod cute;
mod error;
mod fragment;
mod instruction;
mod mapping;
mod named;
mod picture;
mod plan;
mod symbolic;
mod threads;

pub use banks::{Access, Banks, Conflict, Conflicts};
pub use conversion::{Conversion, from_layout, to_layout};
pub use error::LayoutError;
pub use fragment::{Fragment, Operand};
pub use instruction::Instruction;
pub use mapping::Mapping;
pub use named::Layout;
pub use picture::Picture;
pub use plan::Plan;
pub use symbolic::SymbolicMapping;
