//! Model types that name their layers alike. Names here lack their root, and `*` is a number.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer};

use crate::names::{fused_set, split_leaf};

/// The stack that holds each expert's first two layers, one above the other.
pub(crate) const GATE_UP: &str = "gate_up_proj";
pub(crate) const UP: &str = "up_proj";
pub(crate) const DOWN: &str = "down_proj";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Family {
    pub(super) model_types: Vec<String>,
    /// What may precede the names, longest first. Loaders turn one root into another.
    pub(super) roots: Vec<String>,
    #[serde(deserialize_with = "children")]
    linear: BTreeSet<String>,
    pub(crate) experts: Option<Experts>,
    /// The routers whose names do not say what they are.
    pub(super) routers: Vec<String>,
    /// Each other name that a loader has for a layer, or for several that it fuses.
    aliases: BTreeMap<String, Vec<String>>,
    /// Parts of names that mark linear layers which are never quantised, such as a tower's.
    pub(super) ignore: Vec<String>,
}

/// Reads modules, each with the list of its children.
fn children<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeSet<String>, D::Error> {
    let modules = BTreeMap::<String, Vec<String>>::deserialize(from)?;
    let names = modules.iter().flat_map(|(parent, children)| {
        children.iter().map(move |child| format!("{parent}.{child}"))
    });
    Ok(names.collect())
}

/// The routed experts of a layer.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Experts {
    pub(crate) module: String,
    /// One expert's gate, if it has one, then its up and down layers.
    pub(crate) layers: Vec<String>,
    /// Set where plain models have all of a layer's experts in stacks.
    pub(crate) stacked: Option<Stacking>,
    /// The stacks that are not named as usual, each with its usual name.
    #[serde(default)]
    pub(super) stacks: BTreeMap<String, String>,
    /// Whether transformers gives quantised experts linear layers of their own.
    #[serde(default)]
    pub(crate) separate: bool,
}

/// Where a stack has the rows of an expert's matrices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stacking {
    Rows,
    Columns,
    /// As columns, with those of gate and up in turn.
    AlternateColumns,
}

impl Experts {
    /// The layers that each expert has in the stack with this usual name.
    pub(crate) fn layers_in(&self, stack: &str) -> Option<&[String]> {
        let count = self.layers.len();
        match (stack, count) {
            (GATE_UP, 3) => self.layers.get(..2),
            ("gate_proj", 3) => self.layers.get(..1),
            (UP, 2..) => self.layers.get(count - 2..count - 1),
            (DOWN, 2..) => self.layers.get(count - 1..),
            _ => None,
        }
    }
}

impl Family {
    /// The table's own name for a linear layer that a file calls `name`.
    pub(super) fn linear(&self, name: &str) -> Option<&str> {
        let by_alias = || self.linear.get(self.aliases.get(name)?.first()?);
        self.linear.get(name).or_else(by_alias).map(String::as_str)
    }

    pub(super) fn experts_named(&self, name: &str) -> Option<&Experts> {
        let is_alias = |module| self.aliases.get(name).is_some_and(|of| of.contains(module));
        self.experts.as_ref().filter(|experts| experts.module == name || is_alias(&experts.module))
    }

    pub(super) fn aliases_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let with_name = self.aliases.iter().filter(move |(_, of)| of.iter().any(|one| one == name));
        with_name.map(|(alias, _)| alias.as_str())
    }

    /// One name for all the layers that any loader fuses with `name`, directly or not.
    pub(super) fn first_sibling(&self, name: &str) -> String {
        let mut found = BTreeSet::new();
        let mut waiting = vec![name.to_owned()];
        while let Some(next) = waiting.pop() {
            if found.contains(&next) {
                continue;
            }
            let (parent, leaf) = split_leaf(&next);
            waiting.extend(fused_set(leaf).iter().map(|leaf| format!("{parent}.{leaf}")));
            waiting.extend(self.aliases_of(&next).flat_map(|alias| self.aliases[alias].clone()));
            found.insert(next);
        }
        found.pop_first().unwrap_or_default()
    }
}
