//! The subcommands. Each file has an `Arguments` struct, whose doc comment is its help text, with
//! `run(self, out: &mut Output) -> anyhow::Result<()>`.

mod check;
mod compare;
mod dequantize;
mod diff;
mod evaluate;
mod formats;
mod inspect;
mod layout;
mod quantize;

use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Quantize(Box<quantize::Arguments>),
    Dequantize(dequantize::Arguments),
    Inspect(inspect::Arguments),
    Check(check::Arguments),
    Compare(compare::Arguments),
    Evaluate(evaluate::Arguments),
    Diff(diff::Arguments),
    Formats(formats::Arguments),
    Layout(layout::Arguments),
}

impl Command {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::Quantize(arguments) => arguments.run(out),
            Self::Dequantize(arguments) => arguments.run(out),
            Self::Inspect(arguments) => arguments.run(out),
            Self::Check(arguments) => arguments.run(out),
            Self::Compare(arguments) => arguments.run(out),
            Self::Evaluate(arguments) => arguments.run(out),
            Self::Diff(arguments) => arguments.run(out),
            Self::Formats(arguments) => arguments.run(out),
            Self::Layout(arguments) => arguments.run(out),
        }
    }
}
