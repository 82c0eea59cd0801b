//! How a failure is told: a line, an exit status, and an object if JSON was asked for.

use std::io::{self, Write};
use std::{env, fmt};

use serde_json::json;
use tensorbits::checkpoint::{self, Setting};
use tensorbits::layout::LayoutError;

use crate::listing;
use crate::output::{Output, printable};

const FAILED: u8 = 1;
/// As clap has it.
const WRONG_USAGE: u8 = 2;
const NOT_CHECKED: u8 = 3;

/// Says that `check` found no fault but could not read all of a model.
#[derive(Debug)]
pub(crate) struct NotChecked(pub(crate) String);

impl fmt::Display for NotChecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} was not checked in full", self.0)
    }
}

impl std::error::Error for NotChecked {}

/// Explains `error`, and gives the exit status.
pub(crate) fn report(error: &anyhow::Error, out: &mut Output) -> u8 {
    let of_model = error.downcast_ref::<checkpoint::Error>();
    let message = of_model.map_or_else(|| error.to_string(), |error| error.worded(as_flag));
    // `layout` has no input but its arguments.
    let is_wrong_usage = matches!(of_model, Some(checkpoint::Error::InvalidOption { .. }))
        || error.is::<LayoutError>()
        || error.is::<clap::Error>();
    // With the streams closed, nobody is left to tell.
    let _ = match error.downcast_ref::<clap::Error>() {
        Some(usage) => usage.print(),
        None => writeln!(io::stderr(), "error: {}", printable(&message)),
    };
    // The arguments may not have been understood, so the flag is looked for by itself.
    if !out.is_used && env::args_os().any(|argument| argument == "--json") {
        let other = if is_wrong_usage { "wrong_usage" } else { "failed" };
        let kind = of_model.map_or(other, checkpoint::Error::kind);
        let object = json!({"error": {"kind": kind, "message": message.trim_end()}});
        let _ = listing::json(out, &object).map(|()| out.flush());
    }
    match is_wrong_usage {
        true => WRONG_USAGE,
        false if error.is::<NotChecked>() => NOT_CHECKED,
        false => FAILED,
    }
}

/// An option of the library as it is typed here.
fn as_flag(Setting { name, value, .. }: &Setting) -> String {
    let flag = match *name {
        "scheme" => "--to".into(),
        "engine" => "--for".into(),
        name => format!("--{}", name.replace('_', "-")),
    };
    match value {
        Some(value) if value.contains(['*', '?', '[', ' ']) => format!("{flag} '{value}'"),
        Some(value) => format!("{flag} {value}"),
        None => flag,
    }
}
