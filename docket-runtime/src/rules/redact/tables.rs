//! Secrets in a column whose heading names them: CSV, TSV, Markdown and what database clients print.

use std::ops::Range;

use super::Span;
use super::fields::{self, Field};
use super::literal::{self, Values};
use super::looks::SecretLikeness;

const SEPARATORS: [char; 4] = [',', ';', '|', '\t'];

struct Header {
    separator: char,
    /// For each column, how much a cell must look like a secret, or `None` if it holds none.
    columns: Vec<Option<SecretLikeness>>,
}

pub(super) fn find(values: &Values, spans: &mut Vec<Span>) {
    let mut table: Option<Header> = None;
    for line in lines(values.text) {
        let row = &values.text[line.clone()];
        // A blank line, or the rule under the headings, does not end a table.
        if row.bytes().all(|b| b" -+|:=".contains(&b)) {
            continue;
        }
        let cells = table.as_ref().map(|header| cells(row, header.separator)).unwrap_or_default();
        let Some(header) = table.as_ref().filter(|header| header.columns.len() == cells.len()) else {
            table = Header::of(row);
            continue;
        };
        for (cell, least) in cells.into_iter().zip(&header.columns) {
            let Some(least) = *least else { continue };
            let start = line.start + cell.end - row[cell.clone()].trim_start().len();
            let end = line.start + cell.end;
            let is_quoted = values.text[start..end].trim_start_matches('$').starts_with(['"', '\'', '\\']);
            // A word without quotes is read within its cell, since a comma does not end it.
            let found = if is_quoted { values.at(start) } else { Values::new(&values.text[..end]).at(start) };
            let Some((at, _)) = found.filter(|(at, _)| at.end <= end) else { continue };
            let value = &values.text[at.clone()];
            // Only a comma joins a cell to the word before it. Anywhere else, a shell could run the cell.
            let is_joined =
                values.text[..start].ends_with(',') && !row.starts_with('{') && !row.ends_with('}');
            let has_arguments = !is_quoted && values.text[at.end..end].trim_end().starts_with([' ', '\t']);
            let may_run = !is_joined && (literal::could_be_program(value) || value.contains(' '));
            if SecretLikeness::of(value) >= least && !may_run && !has_arguments {
                values.mask(at, spans);
            }
        }
    }
}

impl Header {
    fn of(line: &str) -> Option<Self> {
        let in_header =
            |c: char| c.is_alphanumeric() || " _-\"'\u{feff}".contains(c) || SEPARATORS.contains(&c);
        let start = line.trim_end_matches(in_header).len();
        let headings = &line[start..];
        // A table may start inside a line only where a string starts.
        if (start > 0 && !headings.starts_with(['"', '\''])) || !fields::may_name_secret(headings) {
            return None;
        }
        let separator = SEPARATORS.into_iter().find(|separator| headings.contains(*separator))?;
        // Source code lists names so too, but with spaces, or with a separator at the end of the line.
        let is_spaced = separator != '|' && headings.contains(&format!("{separator} "));
        let is_code = separator != '|' && headings.trim_end().ends_with(separator);
        let least = |heading: &str| match fields::classify(heading) {
            _ if heading.split_whitespace().count() > 3 => None,
            Field::Secret if is_spaced || fields::is_vague(heading) => Some(SecretLikeness::Mixed),
            Field::Secret => Some(SecretLikeness::Words),
            Field::Likely => Some(SecretLikeness::Random),
            Field::Id | Field::Other => None,
        };
        let columns: Vec<_> = headings.split(separator).map(least).collect();
        (!is_code && columns.iter().any(Option::is_some)).then_some(Self { separator, columns })
    }
}

/// Each line without its end and without the number that `cat -n` gives it. An escaped `\n` ends a line too.
fn lines(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    text.split_inclusive('\n').flat_map(|line| line.split_inclusive(r"\n")).map(move |whole| {
        let line = super::text::without_line_number(whole);
        start += whole.len();
        let content = line.trim_end_matches(['\r', '\n']).trim_end_matches(r"\n").trim_end_matches(r"\r");
        start - line.len()..start - line.len() + content.len()
    })
}

fn cells(row: &str, separator: char) -> Vec<Range<usize>> {
    let (mut cells, mut start, mut is_quoted) = (Vec::new(), 0, false);
    for (at, character) in row.char_indices() {
        is_quoted ^= character == '"';
        if character == separator && !is_quoted {
            cells.push(start..at);
            start = at + 1;
        }
    }
    cells.push(start..row.len());
    cells
}
