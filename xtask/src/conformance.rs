//! `cargo xtask conformance`: builds the suite with optimisations and runs it.

use std::ffi::OsString;
use std::process::{Command, exit};

use anyhow::Result;

use crate::cargo::{cargo, root};

pub(crate) fn command() -> Command {
    let mut command = cargo(["run", "--release", "--package", "tensorbits-conformance"]);
    command.arg("--manifest-path").arg(root().join("Cargo.toml")).arg("--");
    command
}

pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    // The caller's directory, so that a relative `--vectors` means what it says.
    let status = command().args(arguments).current_dir(std::env::current_dir()?).status()?;
    // The suite has given its own verdict, which should stay the last line.
    exit(status.code().unwrap_or(1))
}
