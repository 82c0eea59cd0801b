//! The table of architectures, which `cargo xtask engines` generates from the loaders.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use tensorbits_container::JsonObject;

use super::family::Family;
use crate::engine::name::{Engine, Verdict};
use crate::error::{Error, Result};

static BUILT_IN: LazyLock<Arc<Table>> =
    LazyLock::new(|| serde_json::from_str(include_str!("table.json")).expect("tests parse it"));

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {
    /// The types whose head is tied to the embedding unless the config says otherwise.
    pub(super) tied: Vec<String>,
    /// For each multimodal type, the type of the language model that it was tried with.
    pub(super) text_types: BTreeMap<String, String>,
    pub(super) families: Vec<Family>,
    trials: Vec<Trials>,
}

/// How tiny models of some types fared in one engine. `xtask/engines/trials.py` names the trials.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Trials {
    model_types: Vec<String>,
    engine: Engine,
    #[serde(default)]
    loads: Vec<String>,
    #[serde(default)]
    fails: Vec<String>,
    #[serde(default)]
    wrong: Vec<String>,
    #[serde(default)]
    plain: Vec<PlainLayers>,
}

/// Layers that had to stay plain for some trials to load.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainLayers {
    modules: Vec<String>,
    trials: Vec<String>,
    /// Whether the engine raised no error when they were quantised.
    silent: bool,
}

fn has(list: &[String], name: &str) -> bool {
    list.iter().any(|one| one == name)
}

impl Table {
    pub(crate) fn built_in() -> &'static Self {
        &BUILT_IN
    }

    /// The table in a file, or else the built-in one.
    pub(crate) fn open(path: Option<&Path>) -> Result<Arc<Self>> {
        let Some(path) = path else { return Ok(BUILT_IN.clone()) };
        serde_json::from_slice(&JsonObject::read(path)?.to_bytes()).map_err(|error| {
            let problem = format!("expected a table of architectures: {error}");
            Error::InvalidFile { path: path.into(), problem }
        })
    }

    pub(crate) fn family(&self, model_type: &str) -> Option<&Family> {
        self.families.iter().find(|family| has(&family.model_types, model_type))
    }

    pub(super) fn trials(&self, model_type: &str, engine: Engine) -> Option<&Trials> {
        self.trials.iter().find(|one| one.engine == engine && has(&one.model_types, model_type))
    }
}

impl Trials {
    pub(super) fn verdict(&self, trial: &str) -> Verdict {
        let lists = [
            (&self.loads, Verdict::Loads),
            (&self.fails, Verdict::Fails),
            (&self.wrong, Verdict::Wrong),
        ];
        lists.iter().find(|(list, _)| has(list, trial)).map_or(Verdict::Untried, |found| found.1)
    }

    /// What came of quantising `module`, if the trial loaded only without that.
    pub(super) fn objection(&self, trial: &str, module: &str) -> Option<Verdict> {
        let need =
            self.plain.iter().find(|of| has(&of.trials, trial) && has(&of.modules, module))?;
        Some(if need.silent { Verdict::Wrong } else { Verdict::Fails })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_type_has_one_row_and_trials_name_its_layers() {
        let table = Table::built_in();
        let mut seen = BTreeSet::new();
        for family in &table.families {
            assert!(family.model_types.iter().all(|name| seen.insert(name)), "{family:?}");
            assert!(family.roots.is_sorted_by(|a, b| a.len() >= b.len()), "{family:?}");
        }
        assert!(seen.len() > 150);
        for trials in &table.trials {
            let family = table.family(&trials.model_types[0]).unwrap();
            for module in trials.plain.iter().flat_map(|plain| &plain.modules) {
                let is_known = family.linear(module).is_some();
                assert!(is_known || family.experts_named(module).is_some(), "{trials:?}");
            }
        }
    }
}
