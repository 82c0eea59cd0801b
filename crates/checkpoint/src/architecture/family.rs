//! The table of architectures and their linear layers, from `architectures.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::names::fold_numbers;

static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("architectures.json")).expect("a test parses the table")
});

/// Architectures that name their layers alike. In its names, `*` stands for a number.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Family {
    model_types: BTreeSet<String>,
    /// What may precede the names below, longest first. Loaders turn one root into another.
    roots: Vec<String>,
    /// Modules, each with its children that are `nn.Linear`.
    linear: BTreeMap<String, Vec<String>>,
    /// Routed experts, which transformers merges into stacks as it loads them.
    pub(crate) experts: Option<Experts>,
    /// Entries of `ignore` for linear layers that files lack, or hold under another name.
    #[serde(default)]
    pub(crate) ignore: Vec<String>,
    /// Whether transformers cannot wait for the first call of the whole model to decode the
    /// weights: its classes read a `weight` sooner, `generate` calls the encoder, or layers are
    /// renamed beyond what `ignore` can follow.
    #[serde(default)]
    pub(crate) decode_on_load: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Experts {
    modules: Vec<String>,
    pub(crate) gate: String,
    pub(crate) up: String,
    pub(crate) down: String,
}

impl Family {
    pub(crate) fn of(model_type: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.model_types.contains(model_type))
    }

    fn without_root<'a>(&self, module: &'a str) -> Option<&'a str> {
        self.roots.iter().find_map(|root| module.strip_prefix(root))
    }

    pub(crate) fn is_linear(&self, module: &str) -> bool {
        let found = self.without_root(module).and_then(|name| {
            let (parent, leaf) = name.rsplit_once('.')?;
            Some(self.linear.get(&fold_numbers(parent))?.iter().any(|child| child == leaf))
        });
        found.unwrap_or(false)
    }

    /// The names of one expert's layers, if `module` holds this family's routed experts.
    pub(crate) fn experts_in(&self, module: &str) -> Option<&Experts> {
        let name = fold_numbers(self.without_root(module)?);
        self.experts.as_ref().filter(|experts| experts.modules.contains(&name))
    }

    /// `module` under each root.
    pub(crate) fn aliases(&self, module: &str) -> impl Iterator<Item = String> {
        let name = self.without_root(module);
        self.roots.iter().filter_map(move |root| Some(format!("{root}{}", name?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_well_formed() {
        let mut seen = BTreeSet::new();
        for family in FAMILIES.iter() {
            assert!(family.model_types.iter().all(|name| seen.insert(name)), "{family:?}");
            assert!(family.roots.is_sorted_by(|a, b| a.len() >= b.len()), "{family:?}");
        }
        assert!(seen.len() > 50);
    }

    #[test]
    fn only_listed_layers_are_linear() {
        let llama = Family::of("llama").unwrap();
        assert!(llama.is_linear("model.layers.12.self_attn.q_proj"));
        assert!(llama.is_linear("layers.0.mlp.down_proj"));
        for other in ["model.embed_tokens", "lm_head", "vision.layers.0.mlp.down_proj", ""] {
            assert!(!llama.is_linear(other), "{other}");
        }
    }
}
