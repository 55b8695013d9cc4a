//! The log as CSV, in which nothing that a model or a person wrote can be a formula.

use std::io::{self, Write};

use docket_runtime::audit::{AuditLog, Entry, Progress};
use docket_runtime::visible;

use crate::output::shorten;

const FIELDS: [&str; 6] = ["role", "task", "call", "tool", "verdict", "approval"];
/// A cell holds 32,767 UTF-16 units, and a character may take two.
const LONGEST_CELL: usize = 16_000;

pub fn export(
    log: &AuditLog,
    mut to: impl Write,
    progress: Progress,
) -> docket_runtime::Result<io::Result<()>> {
    // Without the mark, Excel reads the file in the system's old encoding.
    let marked = to.write_all("\u{feff}".as_bytes());
    let mut table = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer(to);
    let headings =
        ["seq", "ts", "actor", "action"].into_iter().chain(FIELDS).chain(["subject", "remarks", "detail"]);
    let started = marked.and_then(|()| table.write_record(headings).map_err(as_io));
    let write = |entry: &[u8]| {
        let entry: Entry = serde_json::from_slice(entry)?;
        let start =
            [entry.seq.to_string(), format!("{:.3}", entry.ts), entry.actor.clone(), entry.action.clone()];
        let fields = FIELDS.map(|field| entry.detail[field].as_str().unwrap_or_default().to_owned());
        let texts = start.into_iter().chain(fields).chain([
            entry.subject(),
            entry.remarks(),
            entry.detail.to_string(),
        ]);
        table.write_record(texts.map(|text| cell(&text))).map_err(as_io)
    };
    Ok(started.and(log.export_with(write, progress)?).and_then(|()| table.flush()))
}

/// Keeps the kind, by which a closed pipe is known.
fn as_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// Where the separator is a semicolon, a cell also starts after each of those.
fn cell(text: &str) -> String {
    let defuse = |part: &str| {
        let is_formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    shorten(&visible(text), LONGEST_CELL).split(';').map(defuse).collect::<Vec<_>>().join(";")
}
