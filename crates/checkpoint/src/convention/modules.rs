//! The lists in which a config names modules.

use std::collections::HashSet;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use crate::names::ancestors;

/// The most bytes that the expressions of a config may take, as text and once they are compiled.
pub(crate) const TEXT_LIMIT: usize = 256 << 10;
pub(crate) const COMPILED_LIMIT: usize = 8 << 20;

#[derive(Debug, Default)]
pub(crate) struct Modules {
    names: HashSet<String>,
    /// All expressions as one, so that the time to match a name does not grow with their number.
    expressions: Option<Regex>,
    /// The memory that they take. It is over the limit if they were too large to compile.
    pub(crate) size: usize,
    /// Whether it names all linear layers.
    pub(crate) linear: bool,
    /// Whether it has entries that only a loaded model can resolve: class names, or look-around.
    pub(crate) open: bool,
}

impl Modules {
    /// compressed-tensors' entries: module names, class names, and `re:` with a regular expression.
    pub(crate) fn from_expressions(entries: impl IntoIterator<Item = String>) -> Self {
        let (expressions, names): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.starts_with("re:"));
        let mut modules = Self {
            linear: names.iter().any(|name| name == "Linear"),
            open: names.iter().any(|name| is_class_name(name)),
            names: names.into_iter().collect(),
            ..Self::default()
        };
        if expressions.iter().map(String::len).sum::<usize>() > TEXT_LIMIT {
            return Self { size: COMPILED_LIMIT + 1, ..modules };
        }
        let as_bytes = syntax::Config::new().unicode(false).utf8(false);
        let parse = |entry: &String| syntax::parse_with(&entry["re:".len()..], &as_bytes).ok();
        let parsed: Vec<_> = expressions.iter().filter_map(parse).collect();
        modules.open |= parsed.len() < expressions.len();
        if !parsed.is_empty() {
            let config = Regex::config()
                .nfa_size_limit(Some(COMPILED_LIMIT))
                .which_captures(regex_automata::nfa::thompson::WhichCaptures::None)
                .hybrid_cache_capacity(COMPILED_LIMIT)
                .auto_prefilter(false)
                .utf8_empty(false);
            modules.expressions =
                Regex::builder().configure(config).build_many_from_hir(&parsed).ok();
            modules.size =
                modules.expressions.as_ref().map_or(COMPILED_LIMIT + 1, Regex::memory_usage);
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

    /// The compressed-tensors entry for a name in which `*` stands for any text.
    pub(crate) fn entry_for_wildcard(name: &str) -> String {
        if !name.contains('*') {
            return Self::entry_for(name);
        }
        format!("re:{}$", Vec::from_iter(name.split('*').map(regex_lite::escape)).join(".*"))
    }

    pub(crate) fn contains(&self, module: &str) -> bool {
        // As Python's `match`, an expression is anchored at the start only.
        let from_start = Input::new(module).anchored(Anchored::Yes);
        self.names.contains(module)
            || self.expressions.as_ref().is_some_and(|regex| regex.is_match(from_start))
    }

    pub(crate) fn names_embedding(&self, module: &str) -> bool {
        self.contains(module) || self.names.contains("Embedding")
    }

    /// Whether it names `module`, or a module above it, under any prefix. Loaders differ in how
    /// loosely they match, and this is the loosest.
    pub(crate) fn may_cover(&self, module: &str) -> bool {
        let tails = module.match_indices('.').map(|(dot, _)| &module[dot + 1..]);
        let mut names = [module].into_iter().chain(tails).flat_map(ancestors);
        self.open || names.any(|name| self.contains(name))
    }
}

fn is_class_name(entry: &str) -> bool {
    entry.starts_with(char::is_uppercase) && !entry.contains('.')
}
