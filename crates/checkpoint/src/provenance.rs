//! What an output folder says of its origin: the recipe in a record, and the base model in its card.

use std::fs;
use std::path::Path;

use serde::Serialize;
use tensorbits_container::{Companions, Container, Model, RECORD, Role};

use crate::error::{Error, Result};

const CARD: &str = "README.md";
/// The hub takes no larger card.
const MOST_CARD_BYTES: u64 = 1 << 22;

#[derive(Serialize)]
struct Record<'a, R> {
    tool: &'static str,
    version: &'static str,
    base_model: Option<&'a str>,
    recipe: &'a R,
}

/// Adds the record and the card to the files of a folder. `recipe` must hold no local path.
///
/// `base_model` is the source's name on the hub. Without it, the name comes from the source's place
/// in the hub's cache. A config's `_name_or_path` is not used, as it often names the model that the
/// source was trained from.
pub(crate) fn describe_origin(
    model: &Model,
    base_model: Option<&str>,
    recipe: &impl Serialize,
    companions: &mut Companions,
) -> Result<()> {
    if let Some(name) = base_model.filter(|name| !is_hub_name(name)) {
        return Err(Error::invalid_option(
            "base_model",
            name,
            "expected OWNER/NAME, as on the hub",
        ));
    }
    if model.container != Container::Folder {
        return Ok(());
    }
    let cached = fs::canonicalize(&model.path).ok().and_then(|path| name_in_cache(&path));
    let base_model = base_model.or(cached.as_deref());
    let record =
        Record { tool: "tensorbits", version: env!("CARGO_PKG_VERSION"), base_model, recipe };
    let record = serde_json::to_string_pretty(&record).expect("it is plain data") + "\n";
    companions.insert(RECORD, Role::Storage, record.into_bytes());

    if let Some((name, card)) = base_model.zip(card_of(model, companions)) {
        companions.insert(CARD, Role::Document, with_base_model(&card, name).into_bytes());
    }
    Ok(())
}

/// The source's card, which is empty if it has none, or `None` if it is best copied as it is.
fn card_of(model: &Model, companions: &Companions) -> Option<String> {
    if !companions.contains(CARD) {
        return Some(String::new());
    }
    let path = model.path.join(CARD);
    fs::metadata(&path).ok().filter(|file| file.len() <= MOST_CARD_BYTES)?;
    fs::read_to_string(path).ok()
}

fn is_hub_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

/// The hub's cache keeps a model in `models--OWNER--NAME/snapshots/REVISION`.
fn name_in_cache(folder: &Path) -> Option<String> {
    let snapshots = folder.parent().filter(|parent| parent.ends_with("snapshots"))?;
    let entry = snapshots.parent()?.file_name()?.to_str()?;
    Some(entry.strip_prefix("models--")?.replacen("--", "/", 1)).filter(|name| is_hub_name(name))
}

/// The card with these two keys set in its YAML header, and all else as it was.
fn with_base_model(card: &str, name: &str) -> String {
    let card = card.trim_start_matches('\u{feff}');
    let end = if card.contains("\r\n") { "\r\n" } else { "\n" };
    let lines: Vec<_> = card.trim_start().split_inclusive('\n').collect();
    let is_fence = |line: &&str| line.trim_end() == "---";
    let closing = lines.iter().skip(1).position(is_fence).filter(|_| is_fence(&lines[0]));
    let (header, body) = match closing {
        Some(count) => (&lines[1..=count], lines[count + 2..].concat()),
        None => (&[][..], card.into()),
    };
    let mut is_replaced = false;
    let kept = header.iter().filter(|line| {
        // A value goes on in lines that are indented, or are items of a list.
        if !line.starts_with([' ', '\t', '-', '#', '\r', '\n', ']']) {
            let key = line.split(':').next().unwrap_or_default().trim_matches([' ', '"', '\'']);
            is_replaced = matches!(key, "base_model" | "base_model_relation");
        }
        !is_replaced
    });
    let kept: String = kept.copied().collect();
    format!(
        "---{end}{kept}base_model: {name}{end}base_model_relation: quantized{end}---{end}{body}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_gets_the_base_model_and_keeps_the_rest() {
        let ours = "base_model: a/b\nbase_model_relation: quantized\n---\n";
        let cases = [
            ("", format!("---\n{ours}")),
            ("# Title\n---\ntext", format!("---\n{ours}# Title\n---\ntext")),
            ("---\n---\ntext", format!("---\n{ours}text")),
            (
                "\u{feff}---\nbase_model:\n- x/y\n- x/z\ntags:\n- t\n---\nbase_model: kept\n",
                format!("---\ntags:\n- t\n{ours}base_model: kept\n"),
            ),
            (
                "---\r\nlicense: mit\r\n\"base_model_relation\": merge\r\n---",
                format!("---\nlicense: mit\n{ours}").replace('\n', "\r\n"),
            ),
        ];
        for (card, expected) in cases {
            assert_eq!(with_base_model(card, "a/b"), expected);
        }
    }
}
