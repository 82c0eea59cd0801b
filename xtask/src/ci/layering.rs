//! The layering rule: a crate uses only the crates in its row.

use anyhow::{Result, ensure};

use super::metadata::{FACADE, Package, Workspace};

/// Each crate and those it may use, without their `tensorbits-` prefix. A trailing `?` allows only
/// an optional dependency.
#[rustfmt::skip]
const LAYERS: &[(&str, &[&str])] = &[
    ("simd", &[]),
    ("shape", &[]),
    ("tensor", &["shape", "minifloat?"]),
    ("minifloat", &["simd"]),
    ("graph", &[]),
    ("quant", &["minifloat", "tensor", "shape", "simd"]),
    ("layout", &["graph", "tensor", "shape", "minifloat", "simd"]),
    ("verify", &["quant", "layout", "minifloat", "tensor", "shape", "simd"]),
    ("solver", &["quant", "minifloat", "simd"]),
    ("transformer", &["quant", "minifloat", "tensor", "simd"]),
    ("container", &["tensor", "shape"]),
    ("checkpoint", &["container", "transformer", "solver", "quant", "layout", "minifloat", "tensor", "shape", "simd"]),
    (FACADE, &["checkpoint", "container", "transformer", "solver", "verify", "quant", "layout", "graph", "minifloat", "tensor", "shape", "simd"]),
    ("cli", &[FACADE]),
    ("python", &[FACADE, "simd"]),
    ("c", &[FACADE, "simd"]),
];

pub(super) fn check(workspace: &Workspace) -> Result<()> {
    let products = workspace.packages.iter().filter(|package| package.is_product());
    let violations: Vec<_> = products.flat_map(|package| violations(package, workspace)).collect();
    ensure!(violations.is_empty(), "{}", violations.join("; "));
    Ok(())
}

fn layer(package: &str) -> &str {
    package.strip_prefix("tensorbits-").unwrap_or(package)
}

fn violations(package: &Package, workspace: &Workspace) -> Vec<String> {
    let user = layer(&package.name);
    let Some((_, allowed)) = LAYERS.iter().find(|(name, _)| *name == user) else {
        return vec![format!("{user} has no row in {}", file!())];
    };
    let mut violations = Vec::new();
    // Development dependencies never reach users.
    for dependency in package.dependencies.iter().filter(|d| d.kind.as_deref() != Some("dev")) {
        let used = layer(&dependency.name);
        let is_ours = workspace.packages.iter().any(|package| package.name == dependency.name);
        if !is_ours || allowed.contains(&used) {
            continue;
        }
        if !allowed.contains(&format!("{used}?").as_str()) {
            violations.push(format!("{user} may use {allowed:?}, but uses {used}"));
        } else if !dependency.optional {
            violations.push(format!("{user} may use {used} only optionally"));
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ci::metadata::Dependency;

    /// Checks the real workspace after `change` to one of its packages.
    fn check_with(name: &str, change: impl FnOnce(&mut Package)) -> Result<(), String> {
        let mut workspace = Workspace::load().unwrap();
        change(workspace.packages.iter_mut().find(|package| layer(&package.name) == name).unwrap());
        check(&workspace).map_err(|error| error.to_string())
    }

    fn check_using(user: &str, used: &str, optional: bool) -> Result<(), String> {
        let dependency = Dependency { name: format!("tensorbits-{used}"), optional, kind: None };
        check_with(user, |package| package.dependencies.push(dependency))
    }

    #[test]
    fn a_dependency_outside_the_row_is_caught() {
        assert_eq!(check_using("quant", "shape", false), Ok(()));
        assert_eq!(
            check_using("shape", "graph", true).unwrap_err(),
            "shape may use [], but uses graph"
        );
        assert!(check_using("cli", "quant", false).is_err());
        assert!(check_using("quant", "benches", false).is_err());
    }

    #[test]
    fn an_optional_dependency_must_stay_optional() {
        assert_eq!(check_using("tensor", "minifloat", true), Ok(()));
        assert!(check_using("tensor", "minifloat", false).unwrap_err().contains("only optionally"));
    }

    #[test]
    fn a_new_crate_needs_a_row() {
        let renamed = check_with("graph", |package| package.name = "tensorbits-new".into());
        assert!(renamed.unwrap_err().contains("new has no row"));
    }
}
