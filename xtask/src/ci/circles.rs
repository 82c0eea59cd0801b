//! Files that import each other in a circle can only be understood together, so the crates that
//! handle models have none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::cargo::root;

const CRATES: [&str; 2] = ["checkpoint", "container"];

/// A module's path in its crate. That of `lib.rs` is empty.
type Module = Vec<String>;

pub(super) fn check() -> Result<()> {
    for name in CRATES {
        let mut sources = BTreeMap::new();
        read_modules(&root().join("crates").join(name).join("src"), &[], &mut sources)?;
        let circle = in_circles(&sources);
        ensure!(circle.is_empty(), "in {name}, these import each other: {}", circle.join(", "));
    }
    Ok(())
}

fn read_modules(
    folder: &Path,
    above: &[String],
    into: &mut BTreeMap<Module, String>,
) -> Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let own_name = (stem != "mod" && stem != "lib").then_some(stem);
        let module: Module = above.iter().cloned().chain(own_name).collect();
        if path.is_dir() {
            read_modules(&path, &module, into)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            into.insert(module, fs::read_to_string(path)?);
        }
    }
    Ok(())
}

/// The paths that the `use` lines at the top level of a file name.
fn imports(module: &Module, source: &str) -> Vec<Module> {
    let statements = source.split("\nuse ").skip(1).chain(source.split("\npub use ").skip(1));
    let statements = statements.chain(source.split("\npub(crate) use ").skip(1));
    let paths = statements.filter_map(|rest| rest.split(';').next()).flat_map(|statement| {
        let (stem, leaves) = statement.split_once('{').unwrap_or(("", statement));
        leaves.split(',').map(move |leaf| [stem, leaf.trim().trim_end_matches('}')].concat())
    });
    let resolve = |path: String| {
        path.split("::").fold(module.clone(), |mut at, part| {
            match part {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                name => at.push(name.into()),
            }
            at
        })
    };
    paths.filter(|path| !path.ends_with("::")).map(resolve).collect()
}

/// What remains when modules that import nothing, or that nothing imports, are removed in turn.
fn in_circles(sources: &BTreeMap<Module, String>) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (module, source) in sources {
        for path in imports(module, source) {
            let owner = sources.keys().rfind(|owner| path.starts_with(owner));
            edges.extend(owner.filter(|&owner| owner != module).map(|owner| (module, owner)));
        }
    }
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().copied().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| used.contains(from) && users.contains(to));
        if edges.len() == before {
            return users.iter().map(|module| format!("crate::{}", module.join("::"))).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_circle_is_found_and_a_chain_is_not() {
        let with = |last: &str| {
            let files =
                [("a", "\nuse crate::b::{c, X};"), ("b", ""), ("b c", "\nuse super::d::Y;")];
            let files = files.into_iter().chain([("b d", last)]);
            let module = |name: &str| name.split(' ').map(String::from).collect();
            in_circles(&files.map(|(name, text)| (module(name), text.into())).collect())
        };
        assert!(with("\nuse std::fs;").is_empty());
        assert_eq!(with("\nuse crate::a::Z;"), ["crate::a", "crate::b::c", "crate::b::d"]);
    }
}
