//! `cargo xtask ci`: every check that needs only a Rust toolchain, the quickest first.

mod circles;
mod layering;
mod metadata;
mod no_std;
mod outside;

use std::ffi::OsString;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use self::metadata::{FACADE, Package, Workspace};
use crate::cargo::{cargo, execute};
use crate::conformance;

/// This package only runs inside a Python interpreter, so `cargo xtask python` tests it.
const PYTHON: &str = "tensorbits-python";
const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

type Step = (&'static str, fn(&Workspace) -> Result<()>);

const STEPS: &[Step] = &[
    ("format", |_| execute(&mut cargo(["fmt", "--all", "--check"]))),
    ("layering", layering::check),
    ("circles", |_| circles::check()),
    ("clippy", clippy),
    ("test", |workspace| execute(&mut everything(workspace, "test"))),
    ("docs", docs),
    ("alone", each_crate_alone),
    ("outside", outside::check),
    ("no-std", no_std::check),
    ("conformance", |_| execute(&mut conformance::command())),
];

pub(crate) fn run(chosen: &[OsString]) -> Result<()> {
    let names: Vec<_> = STEPS.iter().map(|&(name, _)| name).collect();
    if let Some(unknown) = chosen.iter().find(|step| names.iter().all(|name| step != name)) {
        bail!("expected one of the steps {}, found {unknown:?}", names.join(", "));
    }
    let workspace = Workspace::load()?;
    for &(name, step) in STEPS {
        if chosen.is_empty() || chosen.contains(&name.into()) {
            eprintln!("== {name}");
            let start = Instant::now();
            step(&workspace).with_context(|| format!("step {name}"))?;
            eprintln!("== {name}: ok in {:.1?}", start.elapsed());
        }
    }
    Ok(())
}

fn rust_packages(workspace: &Workspace) -> impl Iterator<Item = &Package> {
    workspace.packages.iter().filter(|package| package.name != PYTHON)
}

/// A cargo command on all packages with all features. Steps that select alike share their builds.
fn everything(workspace: &Workspace, subcommand: &str) -> Command {
    let mut command = cargo([subcommand]);
    for Package { name, features, .. } in rust_packages(workspace) {
        command.args(["--package", name]);

        command.args(features.keys().map(|feature| format!("--features={name}/{feature}")));
    }
    command
}

fn clippy(workspace: &Workspace) -> Result<()> {
    let mut clippy = everything(workspace, "clippy");
    execute(clippy.args(["--package", PYTHON, "--all-targets"]).args(DENY_WARNINGS))
}

fn docs(workspace: &Workspace) -> Result<()> {
    execute(everything(workspace, "doc").arg("--no-deps").env("RUSTDOCFLAGS", "--deny warnings"))
}

/// In a workspace build a crate can lean on a feature that only its neighbours turn on. Here each
/// is built as a user would get it: bare, with everything, and the facade with one layer at a time.
fn each_crate_alone(workspace: &Workspace) -> Result<()> {
    for package in rust_packages(workspace).filter(|package| package.is_product()) {
        let mut selections = vec![None];
        if !package.features.is_empty() {
            selections.push(Some("--all-features".to_owned()));
        }
        if package.name == FACADE {
            let layers = package.features.iter().filter(|(_, enables)| {
                enables.iter().any(|enabled| enabled.starts_with("dep:tensorbits-"))
            });
            selections.extend(layers.map(|(layer, _)| Some(format!("--features={layer}"))));
        }
        for features in selections {
            let mut clippy = cargo(["clippy", "--quiet", "--no-default-features", "--package"]);
            execute(clippy.arg(&package.name).args(features).args(DENY_WARNINGS))?;
        }
    }
    Ok(())
}
