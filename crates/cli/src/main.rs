//! The tensorbits command line: arguments in, results out, and no numerics of its own.

mod commands;
mod listing;
mod output;
mod plot;
mod work;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use tensorbits::checkpoint;
use tensorbits::layout::LayoutError;

use crate::commands::Command;
use crate::output::Output;

/// Quantise models, and look up low-precision formats and accelerator layouts.
#[derive(Debug, Parser)]
#[command(name = "tensorbits", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// Exits with 0 when done, 1 on a failure, and as clap does with 2 on wrong usage.
fn main() -> ExitCode {
    let mut out = Output::new();
    let result = Arguments::parse().command.run(&mut out);
    let flushed = out.flush();
    match result.and_then(|()| Ok(flushed?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            ExitCode::from(if is_wrong_usage(&error) { 2 } else { 1 })
        }
    }
}

/// Whether the arguments alone are at fault. `layout` has no other input.
fn is_wrong_usage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(checkpoint::Error::InvalidOption { .. }))
        || error.is::<LayoutError>()
}
