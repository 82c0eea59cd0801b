#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod broadcast;
mod cells;
mod check;
mod diff;
mod error;
mod mma;
mod operand;
mod pattern;
mod product;
mod rearrange;

pub use check::{Check, Verdict};
pub use diff::{Cause, Diff, Difference, Explanation, PartDiff, diff};
pub use error::VerifyError;
pub use mma::{Mma, Unit};
pub use operand::Operand;
pub use pattern::{Pattern, Span};
pub use product::{matmul, matmul_transposed};
pub use rearrange::{Rearrange, Target};
