#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod conversion;
mod copy;
mod error;
mod mapping;
mod named;
mod plan;
mod threads;

pub use conversion::{Conversion, from_layout, to_layout};
pub use error::LayoutError;
pub use mapping::Mapping;
pub use named::Layout;
pub use plan::Plan;
