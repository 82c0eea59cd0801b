//! The first tokens of a file of plain text, or of JSON lines of texts or chats.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::chat::ChatTemplate;
use super::tokenizer::Tokenizer;
use crate::error::{Error, Result};

/// The endings of the files that hold a JSON value on each line.
const JSON_ENDINGS: [&str; 3] = ["jsonl", "ndjson", "json"];
/// Tokens this far from where the reading stopped are the same as in the whole text.
const MARGIN: usize = 256;
/// The least that is read at first. Each further reading doubles what has been read.
const FIRST_BYTES: usize = 64 << 10;
/// The most that is read.
const MOST_BYTES: usize = 1 << 28;

/// The first `count` tokens, or all if there are fewer. Only the start of a large file is read.
pub(super) fn read_tokens(path: &Path, tokenizer: &Tokenizer, count: usize) -> Result<Vec<u32>> {
    let unreadable = |source| Error::Io { action: "read", path: path.into(), source };
    let invalid = |problem| Error::InvalidFile { path: path.into(), problem };
    let ending = path.extension().unwrap_or_default();
    let is_json = JSON_ENDINGS.iter().any(|json| ending.eq_ignore_ascii_case(json));
    let mut file = File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    loop {
        let more = bytes.len().max(FIRST_BYTES).max(count * 4);
        let read = file.by_ref().take(more as u64).read_to_end(&mut bytes).map_err(unreadable)?;
        let is_whole = read < more;
        let mut text = decode(&bytes, is_whole).map_err(invalid)?;
        if is_json {
            let whole_lines = if is_whole { text.len() } else { text.rfind('\n').unwrap_or(0) };
            text = join_records(&text[..whole_lines], path, tokenizer)?;
        }
        if is_whole && text.trim().is_empty() {
            return Err(invalid("is empty, and text was expected".into()));
        }
        let mut tokens = tokenizer.encode(&text)?;
        if is_whole || tokens.len() >= count + MARGIN {
            tokens.truncate(count);
            return Ok(tokens);
        }
        if bytes.len() >= MOST_BYTES {
            let found = tokens.len();
            let mebibytes = bytes.len() >> 20;
            return Err(invalid(format!("gives only {found} tokens in its first {mebibytes} MiB")));
        }
    }
}

/// UTF-8 as text, less the byte order mark and the carriage returns that editors add.
fn decode(bytes: &[u8], is_whole: bool) -> Result<String, String> {
    let not_text = |at: usize| {
        let problem = format!("is not UTF-8 text: byte {at} is {:#04x}", bytes[at]);
        match bytes {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is UTF-16; save it as UTF-8".into(),
            _ => problem,
        }
    };
    let text = match str::from_utf8(bytes) {
        Ok(text) => text,
        // The reading stopped inside a character.
        Err(error) if !is_whole && error.error_len().is_none() => {
            bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
        }
        Err(error) => return Err(not_text(error.valid_up_to())),
    };
    if let Some(at) = text.find('\0') {
        return Err(not_text(at));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n"))
}

/// Texts are set apart by an empty line. Chats have their own marks.
fn join_records(lines: &str, path: &Path, tokenizer: &Tokenizer) -> Result<String> {
    let folder = tokenizer.path.parent().unwrap_or(Path::new(""));
    let mut template = None;
    let mut joined = String::new();
    for (number, line) in (1..).zip(lines.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let invalid = |problem: String| Error::InvalidFile {
            path: path.into(),
            problem: format!("line {number} {problem}"),
        };
        let record: Value = serde_json::from_str(line).map_err(|error| {
            invalid(format!("is not a whole JSON value (column {})", error.column()))
        })?;
        if let Some(text) = record.get("text").unwrap_or(&record).as_str() {
            joined += if joined.is_empty() { "" } else { "\n\n" };
            joined += text;
            continue;
        }
        let messages = record.get("messages").unwrap_or(&record);
        let is_message = |message: &Value| message["role"].is_string();
        if !messages.as_array().is_some_and(|messages| messages.iter().all(is_message)) {
            let forms = r#"{"text": …} or {"messages": [{"role": …, "content": …}, …]}"#;
            return Err(invalid(format!("must be {forms}")));
        }
        if template.is_none() {
            template = ChatTemplate::open(folder)?;
        }
        let template = template.as_ref().ok_or_else(|| {
            invalid(format!(
                "is a chat, but no chat template lies beside {}",
                tokenizer.path.display()
            ))
        })?;
        joined += &template
            .render(messages, &record["tools"])
            .map_err(|error| invalid(format!("does not suit the chat template: {error}")))?;
    }
    Ok(joined)
}
