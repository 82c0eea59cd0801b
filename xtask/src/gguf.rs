//! `cargo xtask gguf`: tensorbits beside llama.cpp, whose programs must be on the `PATH`. The
//! interpreter in `PYTHON` must have the gguf package.

use std::ffi::OsString;

use anyhow::Result;

use crate::quality::run_with_program;

pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    run_with_program("xtask/gguf/checks.py", arguments)
}
