//! The subcommands. Each file has an `Arguments` struct, whose doc comment is its help text, with
//! `run(self, out: &mut Output) -> anyhow::Result<()>`.

use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) fn run(self, out: &mut Output) -> anyhow::Result<()> {
        let _ = out;
        match self {}
    }
}
