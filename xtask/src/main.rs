//! Repository automation: `cargo xtask COMMAND`, with one module per command.

mod bench;
mod c;
mod cargo;
mod ci;
mod conformance;
mod engines;
mod gguf;
mod install;
mod neon;
mod python;
mod quality;

use std::ffi::OsString;
use std::process::ExitCode;

/// A command's name, its arguments and purpose, and the function that takes those arguments.
type Task = (&'static str, &'static str, fn(&[OsString]) -> anyhow::Result<()>);

#[rustfmt::skip]
const TASKS: &[Task] = &[
    ("ci", "[STEP]...  run every check that needs only a Rust toolchain, or the steps named", ci::run),
    ("conformance", "[--exhaustive] [--vectors DIR]  run the cross-crate suite", conformance::run),
    ("python", "[PYTEST ARGUMENT]...  build and test the Python package, and lint all Python", python::run),
    ("c", "install PREFIX | test | header  install the C library, test it from C and C++, or write its header", c::run),
    ("neon", " run the suite and the kernels' tests for 64-bit Arm (needs qemu-user and a cross toolchain)", neon::run),
    ("install", " install from git and from the packaged crates, and use both outside the checkout", install::run),
    ("engines", "[ARGUMENT]...  install the three loaders and try each architecture, scheme and engine", engines::run),
    ("quality", "MODEL --text FILE...  measure calibrated models in torch, beside llmcompressor's", quality::run),
    ("gguf", "PART [MODEL]...  check types, decoding, loss and speed against llama.cpp", gguf::run),
    ("bench", "[PART]...  run the benchmarks beside the peers and print one table of ratios", bench::run),
];

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let command = arguments.next().unwrap_or_default();
    let Some((_, _, run)) = TASKS.iter().find(|(name, ..)| command == *name) else {
        let lines = TASKS.iter().map(|(name, usage, _)| format!("\n  cargo xtask {name} {usage}"));
        let usage = format!("Usage:{}", lines.collect::<String>());
        if command == "--help" || command == "-h" {
            println!("{usage}");
            return ExitCode::SUCCESS;
        }
        eprintln!("{usage}");
        return ExitCode::from(2);
    };
    match run(&arguments.collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
