//! Proves that crates build without std, with no bare-metal target installed.
//!
//! Building for the host proves nothing alone, since any dependency may link std. But std brings a
//! panic handler, and there can be only one: a probe with its own compiles exactly when nothing
//! below it links std.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::metadata::{FACADE, Workspace};
use crate::cargo::{artifacts, cargo, root};

const WITHOUT_STD: [&str; 4] =
    ["tensorbits-shape", "tensorbits-tensor", "tensorbits-minifloat", FACADE];

const PROBE: &str = "#![no_std]
extern crate subject;
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }";
const DUPLICATE_LANG_ITEM: &str = "E0152";

pub(super) fn check(workspace: &Workspace) -> Result<()> {
    for name in WITHOUT_STD {
        let package = workspace.packages.iter().find(|package| package.name == name);
        let package = package.with_context(|| format!("the workspace has no {name}"))?;
        let mut optional: Vec<_> = package.features.keys().map(String::as_str).collect();
        optional.retain(|feature| !package.implies(feature, "std"));
        for features in ["", &optional.join(",")] {
            let links_std = links_std(workspace, name, features)?;
            ensure!(!links_std, "{name} links std with the features [{features}]");
        }
    }
    ensure!(
        links_std(workspace, FACADE, "graph")?,
        "the probe did not notice std in the graph layer"
    );
    Ok(())
}

fn links_std(workspace: &Workspace, package: &str, features: &str) -> Result<bool> {
    let library = checked_library(package, features)?;
    let dependencies = Path::new(&library).parent().context("a library outside any folder")?;
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args(["-", "--crate-name=no_std_probe", "--crate-type=lib", "--emit=metadata"])
        .arg(format!("--extern=subject={library}"))
        .args(["-L".as_ref(), dependencies, "--out-dir".as_ref(), &workspace.target_directory])
        .current_dir(root())
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start rustc")?;
    rustc.stdin.take().context("rustc has no input")?.write_all(PROBE.as_bytes())?;
    let output = rustc.wait_with_output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    let links_std = messages.contains(DUPLICATE_LANG_ITEM);
    ensure!(links_std || output.status.success(), "the probe of {package} failed:\n{messages}");
    Ok(links_std)
}

/// Checks `package` with only `features`, and returns the path of its metadata file.
fn checked_library(package: &str, features: &str) -> Result<String> {
    let mut check = cargo(["check", "--no-default-features"]);
    check.args(["--features", features, "--package", package]);
    let library = package.replace('-', "_");
    let artifact = artifacts(&mut check)?.into_iter().find(|built| built.target.name == library);
    let path = artifact.and_then(|artifact| artifact.filenames.into_iter().next());
    path.with_context(|| format!("cargo named no output for {package}"))
}
