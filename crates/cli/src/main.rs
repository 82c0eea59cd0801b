//! The tensorbits command line: arguments in, results out, and no numerics of its own.

mod calibration;
mod commands;
mod failure;
mod files;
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

fn main() -> ExitCode {
    let mut out = Output::new();
    let result = match Arguments::try_parse() {
        Ok(arguments) => arguments.command.run(&mut out),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(usage) => Err(usage.into()),
    };
    let flushed = out.flush();
    match result.and_then(|()| Ok(flushed?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => ExitCode::from(failure::report(&error, &mut out)),
    }
}
