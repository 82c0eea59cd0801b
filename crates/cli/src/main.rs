//! The tensorbits command line: arguments in, results out, and no numerics of its own.

mod commands;
mod listing;
mod output;
mod plot;
mod work;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::output::Output;

/// Quantise models, and look up low-precision formats and accelerator layouts.
#[derive(Debug, Parser)]
#[command(name = "tensorbits", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// Exits with 0 when done and 1 on a failure. Wrong usage makes clap exit with 2.
fn main() -> ExitCode {
    let mut out = Output::new();
    let result = Arguments::parse().command.run(&mut out);
    let flushed = out.flush();
    match result.and_then(|()| Ok(flushed?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            ExitCode::FAILURE
        }
    }
}
