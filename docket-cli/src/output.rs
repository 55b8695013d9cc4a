//! Standard output, for people or as JSON. Colour follows the terminal and `NO_COLOR`.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anstyle::{AnsiColor, Style};
use docket_runtime::policy::Action;
use docket_runtime::{Redactor, visible};
use serde::Serialize;
use serde_json::json;

use crate::failure::{Exit, Failure};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const HELD: Style = AnsiColor::Yellow.on_default();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

static COLOUR: AtomicBool = AtomicBool::new(false);

/// Text in a style. Its control characters are escaped, and a width pads the text alone.
pub struct Paint<T>(pub Style, pub T);

/// Text that came from outside, safe for a terminal.
pub fn plain<T: Display>(text: T) -> Paint<T> {
    Paint(Style::new(), text)
}

impl<T: Display> Display for Paint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = if COLOUR.load(Ordering::Relaxed) { self.0 } else { Style::new() };
        write!(f, "{}", style.render())?;
        f.pad(&visible(&self.1.to_string()))?;
        write!(f, "{}", style.render_reset())
    }
}

pub fn action(action: Action) -> Paint<Action> {
    let style = match action {
        Action::Allow => GOOD,
        Action::Warn | Action::Redact | Action::RequireApproval => HELD,
        Action::Block => BAD,
    };
    Paint(style, action)
}

/// A line on standard error, which `--json` leaves to people.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

pub struct Output {
    pub json: bool,
    stdout: BufWriter<Stdout>,
    error: Option<io::Error>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        COLOUR.store(colour, Ordering::Relaxed);
        Self { json, stdout: BufWriter::with_capacity(64 << 10, io::stdout()), error: None }
    }

    /// One result, in whichever form was asked for.
    pub fn result<T: Display>(&mut self, value: &impl Serialize, text: impl FnOnce() -> T) {
        if self.json { self.data(value) } else { self.text(text()) }
    }

    /// A line for people only.
    pub fn text(&mut self, line: impl Display) {
        if !self.json {
            self.write(|to| writeln!(to, "{line}"));
        }
    }

    /// A line for `--json` only.
    pub fn data(&mut self, value: &impl Serialize) {
        if self.json {
            self.write(|to| {
                serde_json::to_writer(&mut *to, value).map_err(io::Error::from).and_then(|()| writeln!(to))
            });
        }
    }

    /// After a failure, nothing more is written.
    pub fn write(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        if self.error.is_none() {
            self.error = write(&mut self.stdout).err();
        }
    }

    pub fn stream(&mut self) -> &mut impl Write {
        &mut self.stdout
    }

    pub fn flush(&mut self) {
        self.write(Write::flush);
    }

    /// Whether anything still reads what is written.
    pub fn is_open(&self) -> bool {
        self.error.is_none()
    }

    pub fn fail(&mut self, failure: &Failure) -> Exit {
        let message = Redactor::default().text(&failure.message);
        self.data(&json!({"error": message}));
        self.flush();
        note(format_args!("docket: {message}"));
        failure.exit
    }

    /// A reader that has gone away is no failure, and never turns a refusal into a success.
    pub fn finish(mut self, exit: Exit) -> Exit {
        self.flush();
        match self.error {
            Some(error) if error.kind() != ErrorKind::BrokenPipe => {
                note(format_args!("docket: cannot write the output: {error}"));
                Exit::Trouble
            }
            _ => exit,
        }
    }
}

/// `3 entries`, but `1 entry`.
pub fn count(number: impl TryInto<u64>, one: &str, many: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {}", if number == 1 { one } else { many })
}

/// The start of a text, marked if there is more.
pub fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}… ({} more bytes)", &text[..end], text.len() - end),
        None => text.to_owned(),
    }
}
