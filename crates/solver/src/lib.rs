#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod factor;
mod grid;
mod matrix;
mod moment;
mod panel;
mod repair;
mod scaling;
mod solver;
mod triangle;
mod wide;

pub use error::SolverError;
pub use matrix::Solution;
pub use repair::Repair;
pub use solver::Solver;
