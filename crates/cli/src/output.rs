//! Standard output and standard error, as every subcommand uses them.

use std::borrow::Cow;
use std::io::{self, BufWriter, ErrorKind, Stdout, Write};

/// Buffered standard output that drops what it is given once the reader has gone, so that
/// `tensorbits … | head` ends quietly and still with the command's own status.
#[derive(Debug)]
pub(crate) struct Output {
    stdout: BufWriter<Stdout>,
    pub(crate) is_used: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        Self { stdout: BufWriter::new(io::stdout()), is_used: false }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_used = true;
        unless_closed(self.stdout.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.stdout.flush(), ())
    }
}

fn unless_closed<T>(result: io::Result<T>, dropped: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(dropped),
        other => other,
    }
}

/// Whether a character steers the terminal, turns the text round, or hides in it.
fn is_unseen(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// Text from a file with its unseen characters spelled out.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unseen) {
        return text.into();
    }
    let spell = |c: char| if is_unseen(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect()
}

/// Escapes the unseen characters that JSON would let through. Each write must be whole characters.
#[derive(Debug)]
pub(crate) struct VisibleJson<W>(pub(crate) W);

impl<W: Write> Write for VisibleJson<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let needs_escape = |c: char| c > '~' && is_unseen(c);
        for part in String::from_utf8_lossy(bytes).split_inclusive(needs_escape) {
            let seen = part.trim_end_matches(needs_escape);
            self.0.write_all(seen.as_bytes())?;
            part[seen.len()..]
                .encode_utf16()
                .try_for_each(|unit| write!(self.0, "\\u{unit:04x}"))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
