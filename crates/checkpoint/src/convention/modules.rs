//! The lists in which a config names modules.

use std::collections::HashSet;

use glob::Pattern;
use regex_lite::Regex;

use crate::names::ancestors;

#[derive(Debug, Default)]
pub(crate) struct Modules {
    names: HashSet<String>,
    expressions: Vec<Regex>,
    wildcards: Vec<Pattern>,
    /// Whether it names all linear layers.
    pub(crate) linear: bool,
    /// Whether it has entries that only a loaded model can resolve: class names, or look-around.
    pub(crate) open: bool,
}

impl Modules {
    pub(crate) fn linear() -> Self {
        Self { linear: true, open: true, ..Self::default() }
    }

    /// compressed-tensors' entries: module names, class names, and `re:` with a regular expression.
    pub(crate) fn from_expressions(entries: impl IntoIterator<Item = String>) -> Self {
        let mut modules = Self::default();
        for entry in entries {
            if let Some(expression) = entry.strip_prefix("re:") {
                let regex = Regex::new(&format!("^(?:{expression})"));
                modules.open |= regex.is_err();
                modules.expressions.extend(regex);
            } else {
                modules.linear |= entry == "Linear";
                modules.open |= is_class_name(&entry);
                modules.names.insert(entry);
            }
        }
        modules
    }

    /// The compressed-tensors entry that names `module` and nothing else.
    pub(crate) fn entry_for(module: &str) -> String {
        match module.starts_with("re:") || is_class_name(module) {
            true => format!("re:{}$", regex_lite::escape(module)),
            false => module.into(),
        }
    }

    /// Names with shell wildcards.
    pub(crate) fn from_wildcards(entries: impl IntoIterator<Item = String>) -> Self {
        let (wild, names): (Vec<_>, Vec<_>) = entries.into_iter().partition(|e| e.contains('*'));
        let wildcards: Vec<_> = wild.iter().filter_map(|entry| Pattern::new(entry).ok()).collect();
        let open = wildcards.len() < wild.len();
        Self { names: names.into_iter().collect(), wildcards, open, ..Self::default() }
    }

    pub(crate) fn contains(&self, module: &str) -> bool {
        self.names.contains(module)
            || self.expressions.iter().any(|regex| regex.is_match(module))
            || self.wildcards.iter().any(|pattern| pattern.matches(module))
    }

    pub(crate) fn names_embedding(&self, module: &str) -> bool {
        self.contains(module) || self.names.contains("Embedding")
    }

    /// Whether it names `module`, or a module above it, under any prefix. Loaders differ in how
    /// loosely they match, and this is the loosest.
    pub(crate) fn may_cover(&self, module: &str) -> bool {
        let tails = module.match_indices('.').map(|(dot, _)| &module[dot + 1..]);
        self.open || tails.chain([module]).flat_map(ancestors).any(|name| self.contains(name))
    }
}

fn is_class_name(entry: &str) -> bool {
    entry.starts_with(char::is_uppercase) && !entry.contains('.')
}
