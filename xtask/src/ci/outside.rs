//! Proves that a user who asks for one small crate builds no other layer.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use super::metadata::{FACADE, Workspace};
use crate::cargo::{artifacts, cargo, root};

/// A folder under `crates/`, and all of our libraries that depending on it may build.
const STANDALONE: &[(&str, &[&str])] = &[
    ("shape", &["tensorbits_shape"]),
    ("tensor", &["tensorbits_shape", "tensorbits_tensor"]),
    ("minifloat", &["tensorbits_minifloat", "tensorbits_simd"]),
    ("graph", &["tensorbits_graph"]),
];

pub(super) fn check(workspace: &Workspace) -> Result<()> {
    for &(folder, expected) in STANDALONE {
        let built = libraries_built_for(workspace, folder)?;
        ensure!(
            built.iter().eq(expected),
            "expected a user of {folder} to build {expected:?}, found {built:?}"
        );
    }
    Ok(())
}

/// Checks a new project, outside the workspace, whose one dependency is the crate in `folder`.
fn libraries_built_for(workspace: &Workspace, folder: &str) -> Result<BTreeSet<String>> {
    let project = tempfile::tempdir()?;
    // JSON's strings are TOML's too.
    let path = serde_json::to_string(&root().join("crates").join(folder))?;
    let manifest = project.path().join("Cargo.toml");
    let lines = [
        "package = { name = 'user', edition = '2024' }",
        "lib.path = 'lib.rs'",
        "workspace = {}",
        &format!("dependencies.tensorbits-{folder}.path = {path}"),
    ];
    fs::write(&manifest, lines.join("\n"))?;
    fs::write(project.path().join("lib.rs"), format!("pub use tensorbits_{folder};"))?;
    // The same versions and the same target directory, so that little is built twice.
    fs::copy(root().join("Cargo.lock"), project.path().join("Cargo.lock"))?;
    let mut check = cargo(["check", "--manifest-path"]);
    check.arg(manifest).arg("--target-dir").arg(&workspace.target_directory);
    let names = artifacts(&mut check)?.into_iter().map(|artifact| artifact.target.name);
    Ok(names.filter(|name| name.starts_with(FACADE)).collect())
}
