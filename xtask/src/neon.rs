//! `cargo xtask neon`: the suite and the kernels' tests for 64-bit Arm, under emulation.
//!
//! It needs `qemu-aarch64`, `aarch64-linux-gnu-gcc` and Rust's standard library for the target. If
//! that belongs to another toolchain, `AARCH64_TOOLCHAIN` names the folder that holds its `bin`.
//! Cargo's own variables override the linker and the runner.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::cargo::{cargo, execute};

const DEFAULTS: [(&str, &str); 2] = [
    ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"),
    ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64 -L /usr/aarch64-linux-gnu"),
];
const KERNELS: [&str; 3] = ["tensorbits-minifloat", "tensorbits-quant", "tensorbits-layout"];

pub(crate) fn run(suite_arguments: &[OsString]) -> Result<()> {
    let for_arm = |subcommand| {
        let mut command = cargo([subcommand, "--release", "--target-dir", "target/neon"]);
        command.args(["--target", "aarch64-unknown-linux-gnu"]);
        command.envs(DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        if let Some(toolchain) = env::var_os("AARCH64_TOOLCHAIN") {
            command.env("RUSTC", PathBuf::from(toolchain).join("bin/rustc"));
        }
        command
    };
    let mut tests = for_arm("test");
    tests
        .args(["--quiet", "--tests", "--no-fail-fast"])
        .args(KERNELS.map(|name| format!("--package={name}")));
    execute(&mut tests)?;
    execute(
        for_arm("run").args(["--package", "tensorbits-conformance", "--"]).args(suite_arguments),
    )
}
