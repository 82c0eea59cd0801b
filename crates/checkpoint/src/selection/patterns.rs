//! The `skip` and `include` patterns.

use glob::Pattern;

use crate::error::{Error, Result};
use crate::names::ancestors;
use crate::plain::source::Source;

/// The shell patterns of one option.
#[derive(Debug, Default)]
pub(crate) struct Patterns {
    option: &'static str,
    patterns: Vec<Pattern>,
}

impl Patterns {
    pub(crate) fn new(option: &'static str, texts: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            Pattern::new(text).map_err(|error| Error::invalid_option(option, text, error.msg))
        };
        Ok(Self { option, patterns: texts.iter().map(parse).collect::<Result<_>>()? })
    }

    pub(super) fn ensure_found_in(&self, source: &Source<'_>) -> Result<()> {
        let names = source.weights.iter().map(|tensor| &*tensor.name);
        self.ensure_each_matches(names, |pattern| {
            let wider = Pattern::new(&format!("*{}*", pattern.as_str().trim_matches('*')));
            match wider.ok().filter(|wider| source.weights.iter().any(|t| matches(wider, &t.name)))
            {
                Some(wider) => format!("matches no tensor or module; did you mean '{wider}'?"),
                None => "matches no tensor or module; `inspect` lists their names".into(),
            }
        })
    }

    pub(crate) fn matches(&self, tensor: &str) -> bool {
        self.patterns.iter().any(|pattern| matches(pattern, tensor))
    }

    pub(super) fn ensure_each_matches<'a>(
        &self,
        names: impl Iterator<Item = &'a str> + Clone,
        problem: impl FnOnce(&Pattern) -> String,
    ) -> Result<()> {
        let idle = self.patterns.iter().find(|p| !names.clone().any(|name| matches(p, name)));
        let Some(idle) = idle else { return Ok(()) };
        let (pattern, problem) = (idle.to_string(), problem(idle));
        Err(Error::UnmatchedPattern { option: self.option, pattern, problem })
    }
}

/// A pattern matches a tensor through its name or that of a module above it.
pub(super) fn matches(pattern: &Pattern, tensor: &str) -> bool {
    ancestors(tensor).any(|name| pattern.as_str() == name || pattern.matches(name))
}
