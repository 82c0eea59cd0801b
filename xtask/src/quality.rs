//! `cargo xtask quality`: calibrated models beside the peers', measured in torch. The interpreter
//! in `PYTHON` must have llmcompressor.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{artifacts, cargo, execute, root};

pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    run_with_program("xtask/quality/quality.py", arguments)
}

/// Builds the program, and gives it to a Python script as `--program`.
pub(crate) fn run_with_program(path: &str, arguments: &[OsString]) -> Result<()> {
    let built = artifacts(&mut cargo(["build", "--release", "--package", "tensorbits-cli"]))?;
    // The program needs all the rest, so it comes last.
    let program = built.last().and_then(|artifact| artifact.filenames.first());
    let python = std::env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
    let mut script = Command::new(python);
    script.arg(root().join(path)).args(arguments);
    execute(script.arg("--program").arg(program.context("cargo built no program")?))
}
