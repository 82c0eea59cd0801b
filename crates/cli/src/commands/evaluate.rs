//! `tensorbits evaluate`.

use crate::output::Output;

/// Not built yet.
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {}

impl Arguments {
    pub(crate) fn run(self, _: &mut Output) -> anyhow::Result<()> {
        anyhow::bail!("evaluate is not built yet")
    }
}
