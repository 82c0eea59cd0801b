//! `cargo xtask engines`.

pub(crate) fn run(_: &[std::ffi::OsString]) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}
