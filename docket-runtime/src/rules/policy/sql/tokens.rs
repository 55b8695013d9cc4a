//! Splits a text into tokens as each database does. Only the ends of strings, quoted names and comments
//! need to be exact here: they decide what a database takes for code.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::rules::policy) enum Database {
    Postgres,
    MySql,
    Sqlite,
    SqlServer,
}

impl Database {
    pub(in crate::rules::policy) const NAMES: [(&str, Self); 4] = [
        ("postgresql", Self::Postgres),
        ("mysql", Self::MySql),
        ("sqlite", Self::Sqlite),
        ("sqlserver", Self::SqlServer),
    ];
}

/// Each database, with the quotes in which a backslash escapes. In MySQL, the server's mode decides that.
const LEXICONS: [(Database, &[u8]); 6] = [
    (Database::Postgres, b""),
    (Database::MySql, b"'\""),
    (Database::Sqlite, b""),
    (Database::SqlServer, b""),
    (Database::MySql, b"'"),
    (Database::MySql, b""),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Number,
    /// A string. The token's text is without the quotes.
    Text,
    /// A name in this quote. The token's text is without it.
    Quoted(u8),
    /// One character of punctuation.
    Symbol,
    /// What databases, or their versions, take in different ways.
    Odd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Token<'t> {
    pub(super) kind: Kind,
    pub(super) text: &'t str,
    pub(super) follows_space: bool,
}

impl Token<'_> {
    /// Whether it is this keyword or symbol.
    pub(super) fn is(&self, wanted: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(wanted)
    }

    pub(super) fn is_any(&self, wanted: &[&str]) -> bool {
        wanted.iter().any(|wanted| self.is(wanted))
    }
}

/// A text as one database sees it.
pub(super) struct Reading<'t> {
    pub(super) database: Database,
    tokens: Vec<Token<'t>>,
    /// False if a string, a name or a comment does not end.
    pub(super) is_complete: bool,
    /// MySQL runs what is in `/*! … */`, if its version is high enough. The tokens include it.
    pub(super) has_code_in_comment: bool,
}

impl<'t> Reading<'t> {
    /// Those that differ, for one database or for all.
    pub(super) fn all_of(text: &'t str, only: Option<Database>) -> Vec<Self> {
        let is_same_everywhere = !text.contains(['\\', '#', '$', '`', '[', ':', '@', '\r'])
            && !text.contains("--")
            && !text.contains("/*");
        let lexicons = LEXICONS.iter().filter(|(database, _)| only.is_none_or(|only| only == *database));
        let mut readings: Vec<Self> = Vec::new();
        for (database, escaping) in lexicons.take(if is_same_everywhere { 1 } else { LEXICONS.len() }) {
            let reading = Self::of(text, *database, escaping);
            let is_same = |other: &Self| {
                (other.is_complete, other.has_code_in_comment, &other.tokens)
                    == (reading.is_complete, reading.has_code_in_comment, &reading.tokens)
            };
            if !readings.iter().any(is_same) {
                readings.push(reading);
            }
        }
        readings
    }

    /// The statements that the database could run. One with an open quote is not among them.
    pub(super) fn statements(&self) -> impl Iterator<Item = &[Token<'t>]> {
        self.tokens.split(|token| token.is(";")).filter(|statement| !statement.is_empty())
    }

    fn of(text: &'t str, database: Database, escaping: &[u8]) -> Self {
        let mut reading =
            Self { database, tokens: Vec::new(), is_complete: true, has_code_in_comment: false };
        let (mut rest, mut follows_space, mut in_code_comment) = (text, false, false);
        // PostgreSQL joins a string to the one before it, and keeps to that one's rules for escapes.
        let mut follows_escape_string = false;
        while !rest.is_empty() {
            if let Some(length) = reading.space_at(rest, &mut in_code_comment) {
                (rest, follows_space) = (&rest[length..], true);
                continue;
            }
            let has_prefix =
                database == Database::Postgres && matches!(rest.as_bytes(), [b'e' | b'E', b'\'', ..]);
            rest = &rest[usize::from(has_prefix)..];
            let is_escape_string = has_prefix || (follows_escape_string && rest.starts_with('\''));
            let escapes = is_escape_string || escaping.contains(&rest.as_bytes()[0]);
            let Some((kind, text, length)) = token_at(rest, database, escapes) else {
                let complete = reading.tokens.iter().rposition(|token| token.is(";")).unwrap_or(0);
                reading.tokens.truncate(complete);
                reading.is_complete = false;
                break;
            };
            reading.tokens.push(Token { kind, text, follows_space });
            (rest, follows_space, follows_escape_string) = (&rest[length..], false, is_escape_string);
        }
        reading
    }

    /// The length of the white space or comment that `rest` starts with.
    fn space_at(&mut self, rest: &str, in_code_comment: &mut bool) -> Option<usize> {
        let is_mysql = self.database == Database::MySql;
        let nests = matches!(self.database, Database::Postgres | Database::SqlServer);
        let line = || rest.find(|c| c == '\n' || (c == '\r' && nests)).unwrap_or(rest.len());
        match rest.as_bytes() {
            [b' ' | b'\t' | b'\n' | b'\r' | b'\x0c', ..] => Some(1),
            [b'-', b'-', next, ..] if is_mysql && *next > b' ' && *next != 0x7f => None,
            [b'-', b'-', ..] => Some(line()),
            [b'#', ..] if is_mysql => Some(line()),
            [b'*', b'/', ..] if *in_code_comment => {
                *in_code_comment = false;
                Some(2)
            }
            [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] if is_mysql => {
                (self.has_code_in_comment, *in_code_comment) = (true, true);
                let code = rest.split_once('!')?.1.trim_start_matches(|c: char| c.is_ascii_digit());
                Some(rest.len() - code.len())
            }
            [b'/', b'*', ..] => {
                let length = comment_length(rest.as_bytes(), nests);
                self.is_complete &= length.is_some();
                let comment = &rest[..length.unwrap_or(rest.len())];
                // MySQL looks for quotes in an optimizer hint, so this one may end elsewhere.
                self.has_code_in_comment |=
                    is_mysql && comment.starts_with("/*+") && comment.contains(['\'', '"', '`']);
                Some(comment.len())
            }
            _ => None,
        }
    }
}

fn comment_length(bytes: &[u8], nests: bool) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match bytes.get(at..at + 2)? {
            b"*/" => (at + 2, depth - 1),
            b"/*" if nests => (at + 2, depth + 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// The kind, text and length of the first token. `None` if it is a quote that does not end.
fn token_at(rest: &str, database: Database, escapes: bool) -> Option<(Kind, &str, usize)> {
    let quoted = |kind, closing, doubles| {
        let length = quoted_length(rest.as_bytes(), closing, doubles, escapes)?;
        Some((kind, &rest[1..length - 1], length))
    };
    let bare = |kind, length| Some((kind, &rest[..length], length));
    let first = rest.chars().next()?;
    match (first, database) {
        ('\'', _) => quoted(Kind::Text, b'\'', true),
        ('"', _) => quoted(Kind::Quoted(b'"'), b'"', true),
        ('`', Database::MySql | Database::Sqlite) => quoted(Kind::Quoted(b'`'), b'`', true),
        ('[', Database::Sqlite | Database::SqlServer) => {
            quoted(Kind::Quoted(b'['), b']', database == Database::SqlServer)
        }
        ('$', Database::Postgres) if let Some(tag) = dollar_tag(rest) => {
            let (text, _) = rest[tag.len()..].split_once(tag)?;
            Some((Kind::Text, text, text.len() + 2 * tag.len()))
        }
        ('$' | ':' | '@' | '#', Database::Sqlite) if hides_quote_in_parameter(rest) => bare(Kind::Odd, 1),
        ('0'..='9', _) => {
            let length = number_length(rest.as_bytes());
            // SQL Server reads `1DELETE` as two tokens, and MySQL as one name.
            bare(
                if word_length(&rest[length..]) > 0 && !rest[length..].starts_with('$') {
                    Kind::Odd
                } else {
                    Kind::Number
                },
                length,
            )
        }
        _ if first.is_alphabetic() || first == '_' => {
            let length = word_length(rest);
            // Oracle's q'[…]' may hold quotes.
            let is_quote = rest[length..].starts_with('\'')
                && ["q", "nq"].iter().any(|q| rest[..length].eq_ignore_ascii_case(q));
            bare(if is_quote { Kind::Odd } else { Kind::Word }, length)
        }
        // Snowflake takes `//` for a comment.
        _ if first.is_ascii_punctuation() && !rest.starts_with("//") => bare(Kind::Symbol, 1),
        _ => bare(Kind::Odd, first.len_utf8()),
    }
}

fn quoted_length(bytes: &[u8], closing: u8, doubles: bool, escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += match *bytes.get(at)? {
            b'\\' if escapes => 2,
            byte if byte != closing => 1,
            _ if doubles && bytes.get(at + 1) == Some(&closing) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn word_length(rest: &str) -> usize {
    rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '$').unwrap_or(rest.len())
}

fn number_length(bytes: &[u8]) -> usize {
    let run = |from: usize, test: fn(&u8) -> bool| {
        from + bytes[from..].iter().take_while(|byte| test(byte)).count()
    };
    if matches!(bytes, [b'0', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit()) {
        return run(2, u8::is_ascii_hexdigit);
    }
    let mut at = run(0, u8::is_ascii_digit);
    if bytes.get(at) == Some(&b'.') {
        at = run(at + 1, u8::is_ascii_digit);
    }
    match &bytes[at..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            run(at + 2, u8::is_ascii_digit)
        }
        _ => at,
    }
}

/// The `$tag$` that opens a string in PostgreSQL.
fn dollar_tag(rest: &str) -> Option<&str> {
    let length = rest[1..].find(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_')?;
    let is_tag = rest[1 + length..].starts_with('$') && !rest[1..].starts_with(|c: char| c.is_ascii_digit());
    is_tag.then(|| &rest[..length + 2])
}

/// SQLite takes all of `$name(…)` for a parameter's name, even a quote or the start of a comment.
fn hides_quote_in_parameter(rest: &str) -> bool {
    let name = rest[1..].trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii());
    let Some(suffix) = name.strip_prefix('(') else { return false };
    let end = suffix.find(|c: char| c.is_ascii_whitespace() || "()'\"`[-/".contains(c));
    end.is_some_and(|end| suffix[end..].starts_with(['(', '\'', '"', '`', '[', '-', '/']))
}
