//! The crate's tests, in one program so that it links once. The arithmetic itself is held to
//! recordings and to MMA-Sim by the conformance suite.

mod check;
mod diff;
mod mma;
mod rearrange;
mod support;
