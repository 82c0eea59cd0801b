//! A model's chat template, rendered as transformers renders it.

use std::fs;
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value};
use tensorbits_container::JsonObject;

use crate::error::{Error, Result};

const TEMPLATE_FILE: &str = "chat_template.jinja";
const CONFIG_FILE: &str = "tokenizer_config.json";
const TEMPLATE_NAME: &str = "chat template";
/// The steps that a template may take for one chat, so that no template runs for ever.
const FUEL: u64 = 10_000_000;
/// The date that templates are told, so that a run's tokens do not depend on the day. It is the
/// one that Llama 3's templates fall back on.
const TODAY: &str = "26 Jul 2024";

pub(super) struct ChatTemplate {
    environment: Environment<'static>,
    /// Such as `bos_token`.
    special_tokens: Map<String, Value>,
}

impl ChatTemplate {
    /// The template in `folder`, if it has one.
    pub(super) fn open(folder: &Path) -> Result<Option<Self>> {
        let config_path = folder.join(CONFIG_FILE);
        let config = match config_path.exists() {
            true => JsonObject::read(&config_path)?,
            false => JsonObject::default(),
        };
        let own_path = folder.join(TEMPLATE_FILE);
        let (path, source) = if own_path.is_file() {
            let unreadable = |source| Error::Io { action: "read", path: own_path.clone(), source };
            (&own_path, Some(fs::read_to_string(&own_path).map_err(unreadable)?))
        } else {
            (&config_path, config.get("chat_template").and_then(default_template))
        };
        let Some(source) = source else { return Ok(None) };
        let environment = environment(&source).map_err(|error| Error::InvalidFile {
            path: path.clone(),
            problem: format!("has a chat template that cannot be read: {error}"),
        })?;
        let special_token = |name: &str| {
            let token: Value = config.get(name)?;
            Some((name.to_owned(), token.get("content").unwrap_or(&token).as_str()?.into()))
        };
        let names = ["bos_token", "eos_token", "pad_token", "unk_token"];
        let special_tokens = names.into_iter().filter_map(special_token).collect();
        Ok(Some(Self { environment, special_tokens }))
    }

    pub(super) fn render(
        &self,
        messages: &Value,
        tools: &Value,
    ) -> Result<String, minijinja::Error> {
        let mut context = self.special_tokens.clone();
        context.insert("messages".into(), messages.clone());
        context.insert("tools".into(), tools.clone());
        context.insert("add_generation_prompt".into(), false.into());
        self.environment.get_template(TEMPLATE_NAME)?.render(Serde(&context))
    }
}

/// A config holds one template, or a list of named ones.
fn default_template(templates: Value) -> Option<String> {
    let template = match templates.as_array() {
        Some(named) => &named.iter().find(|one| one["name"] == "default")?["template"],
        None => &templates,
    };
    template.as_str().map(String::from)
}

fn environment(source: &str) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| -> Result<String, _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |_: String| TODAY);
    // These tags of transformers mark the assistant's part, and print their contents.
    let tags = regex_lite::Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})");
    let source = tags.expect("the pattern is valid").replace_all(
        source,
        |tag: &regex_lite::Captures<'_>| {
            format!(
                "{}{}{}",
                &tag[1],
                if tag.get(2).is_some() { "endif" } else { "if true" },
                &tag[3]
            )
        },
    );
    environment.add_template_owned(TEMPLATE_NAME, source.into_owned())?;
    Ok(environment)
}
