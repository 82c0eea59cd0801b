//! The part of `cargo metadata` that the checks read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use crate::cargo::{capture, cargo, root};

pub(super) const FACADE: &str = "tensorbits";

#[derive(Deserialize)]
pub(super) struct Workspace {
    pub(super) packages: Vec<Package>,
    pub(super) target_directory: PathBuf,
}

#[derive(Deserialize)]
pub(super) struct Package {
    pub(super) name: String,
    pub(super) dependencies: Vec<Dependency>,
    pub(super) features: BTreeMap<String, Vec<String>>,
    manifest_path: PathBuf,
}

#[derive(Clone, Deserialize)]
pub(super) struct Dependency {
    pub(super) name: String,
    pub(super) optional: bool,
    /// `dev`, `build`, or none for an ordinary dependency.
    pub(super) kind: Option<String>,
}

impl Workspace {
    pub(super) fn load() -> Result<Self> {
        let json = capture(&mut cargo(["metadata", "--format-version=1", "--no-deps"]))?;
        Ok(serde_json::from_str(&json)?)
    }
}

impl Package {
    /// Whether this is part of the product, as opposed to its tooling.
    pub(super) fn is_product(&self) -> bool {
        self.manifest_path.starts_with(root().join("crates"))
    }

    /// Whether `feature` is `other`, or turns it on directly or through further features.
    pub(super) fn implies(&self, feature: &str, other: &str) -> bool {
        let mut enabled = self.features.get(feature).into_iter().flatten();
        feature == other || enabled.any(|enabled| self.implies(enabled, other))
    }
}
