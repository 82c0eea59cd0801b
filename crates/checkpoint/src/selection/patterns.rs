//! The `skip`, `include` and `use` patterns.

use glob::Pattern;
use tensorbits_quant::Scheme;

use crate::error::{Error, Result};
use crate::names::ancestors;
use crate::plain::source::Source;

/// The layers that the caller has singled out.
#[derive(Debug)]
pub(crate) struct Choice {
    pub(crate) skip: Patterns,
    pub(super) include: Patterns,
    pub(super) uses: Patterns,
    /// One for each of `uses`.
    pub(crate) schemes: Vec<Scheme>,
}

impl Choice {
    pub(crate) fn new(
        skip: &[String],
        include: &[String],
        uses: &[(String, Scheme)],
    ) -> Result<Self> {
        let (patterns, schemes): (Vec<_>, _) = uses.iter().cloned().unzip();
        Ok(Self {
            skip: Patterns::new("skip", skip)?,
            include: Patterns::new("include", include)?,
            uses: Patterns::new("use", &patterns)?,
            schemes,
        })
    }

    pub(super) fn ensure_found_in(&self, source: &Source<'_>) -> Result<()> {
        [&self.skip, &self.include, &self.uses].iter().try_for_each(|of| of.ensure_found_in(source))
    }

    /// The last `use` pattern that matches, with its scheme.
    pub(crate) fn scheme_for(&self, tensor: &str) -> Option<(&str, &Scheme)> {
        let at = self.uses.patterns.iter().rposition(|pattern| matches(pattern, tensor))?;
        Some((self.uses.patterns[at].as_str(), &self.schemes[at]))
    }
}

/// The shell patterns of one option.
#[derive(Debug)]
pub(crate) struct Patterns {
    option: &'static str,
    patterns: Vec<Pattern>,
}

impl Patterns {
    fn new(option: &'static str, texts: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            Pattern::new(text).map_err(|error| Error::invalid_option(option, text, error.msg))
        };
        Ok(Self { option, patterns: texts.iter().map(parse).collect::<Result<_>>()? })
    }

    fn ensure_found_in(&self, source: &Source<'_>) -> Result<()> {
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
