//! The command behind `cargo xtask conformance`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tensorbits_conformance::{SUITES, Suite, present_in, run};

const BUILT_IN_CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cases");

/// Runs the conformance suites and prints one result line for each.
#[derive(Parser)]
#[command(bin_name = "cargo xtask conformance")]
struct Arguments {
    /// Also try every 32-bit input, where a suite can
    #[arg(long)]
    exhaustive: bool,
    /// Run the vector files found in DIR, known by their names, in place of the built-in ones
    #[arg(long, value_name = "DIR")]
    vectors: Option<PathBuf>,
}

fn main() -> anyhow::Result<ExitCode> {
    let Arguments { exhaustive, vectors } = Arguments::parse();
    let (suites, directory) = match &vectors {
        Some(directory) => (present_in(SUITES, directory)?, directory.as_path()),
        None => {
            let built_in = SUITES.iter().copied().filter(Suite::is_built_in);
            (built_in.collect(), Path::new(BUILT_IN_CASES))
        }
    };
    let passed = run(&suites, directory, exhaustive, &mut std::io::stdout())?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
