//! The public calls, on models that the tests build with the `safetensors` crate.

mod calibrate;
mod check;
mod companions;
mod conventions;
mod engines;
mod evaluate;
mod experts;
mod folders;
mod fuzz;
mod makers;
mod quantize;
mod released;
mod requantize;
mod safety;
mod selection;
mod support;
