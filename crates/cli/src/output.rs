//! Standard output and standard error, as every subcommand uses them.

use std::borrow::Cow;
use std::io::{self, BufWriter, ErrorKind, Stdout, Write};

use tensorbits::checkpoint::{self, Setting};

/// Buffered standard output that drops what it is given once the reader has gone, so that
/// `tensorbits … | head` ends quietly and still with the command's own status.
#[derive(Debug)]
pub(crate) struct Output(BufWriter<Stdout>);

impl Output {
    pub(crate) fn new() -> Self {
        Self(BufWriter::new(io::stdout()))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush(), ())
    }
}

fn unless_closed<T>(result: io::Result<T>, dropped: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(dropped),
        other => other,
    }
}

/// Prints the one line that explains a failure.
pub(crate) fn print_error(error: &anyhow::Error) {
    let message = match error.downcast_ref::<checkpoint::Error>() {
        Some(error) => error.worded(as_flag),
        None => error.to_string(),
    };
    // With standard error closed too, nobody is left to tell.
    let _ = writeln!(io::stderr(), "error: {}", printable(&message));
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

/// Text from a file with its control characters spelled out, so it cannot steer the terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect()
}
