//! Parses one statement with `sqlparser`, within limits that keep its time and its stack small.

use sqlparser::ast::Statement;
use sqlparser::dialect::{
    Dialect, GenericDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{self, Tokenizer, Whitespace};

use super::tokens::{Database, Kind, Token};

pub(super) const LONGEST_TEXT: usize = 1 << 20;
/// Each word or operator can add a level to the tree. Values and commas cannot, so a list may be long.
const MOST_WORDS: usize = 5000;
const DEEPEST_BRACKETS: usize = 32;
const DEEPEST_RECURSION: usize = 100;
/// The parser recurses once for each join, and counts none of them.
const MOST_JOINS: usize = 200;
/// Within these limits the parser can still need more stack than a caller has, so all but the shortest
/// statements get a thread. Only the pages that it touches cost memory.
const STACK_BYTES: usize = 64 << 20;
const SHORT_STATEMENT: usize = 12;

/// Parses a statement for `look`. The error says why it was not parsed.
pub(super) fn with_parsed<T: Send>(
    tokens: &[Token],
    database: Database,
    look: impl FnOnce(&Statement) -> T + Send,
) -> Result<T, String> {
    check_limits(tokens)?;
    let run = || parse(tokens, database).map(|statement| look(&statement));
    if tokens.len() <= SHORT_STATEMENT {
        return run();
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
        let thread = thread.map_err(|error| format!("the parser could not start: {error}"))?;
        thread.join().unwrap_or_else(|_| Err("the parser failed on it".into()))
    })
}

fn parse(tokens: &[Token], database: Database) -> Result<Statement, String> {
    let text = written(tokens);
    let dialects: [&dyn Dialect; 5] =
        [&PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}, &MsSqlDialect {}, &GenericDialect {}];
    let own = database as usize;
    // Each dialect of the parser lacks some of its database's syntax, which another may have.
    let mut order = [own].into_iter().chain((0..dialects.len()).filter(|other| *other != own));
    order.find_map(|at| parse_as(&text, dialects[at])).ok_or_else(|| "it does not parse as SQL".into())
}

fn check_limits(tokens: &[Token]) -> Result<(), String> {
    let (mut words, mut depth) = (0, 0_usize);
    for token in tokens {
        match (token.kind, token.text) {
            (Kind::Odd, _) => return Err("it has characters that databases read in different ways".into()),
            (Kind::Symbol, "(" | "{") => depth += 1,
            (Kind::Symbol, ")" | "}") => depth = depth.saturating_sub(1),
            (Kind::Number | Kind::Text, _) | (Kind::Symbol, ",") => {}
            _ => words += 1,
        }
        if depth > DEEPEST_BRACKETS {
            return Err(format!("it has more than {DEEPEST_BRACKETS} levels of brackets"));
        }
    }
    if tokens.iter().filter(|token| token.is("join")).count() > MOST_JOINS {
        Err(format!("a statement has more than {MOST_JOINS} joins"))
    } else if words > MOST_WORDS {
        Err(format!("a statement has more than {MOST_WORDS} words and operators"))
    } else {
        Ok(())
    }
}

/// Without comments, and with nothing inside a quote that could end it.
fn written(tokens: &[Token]) -> String {
    // The parser takes `TABLE t` only inside another query.
    let is_short_select = tokens.first().is_some_and(|first| first.is("table"));
    let mut text = String::from(if is_short_select { "SELECT * FROM " } else { "" });
    for token in &tokens[usize::from(is_short_select)..] {
        let would_open_comment = token.is("-") && text.ends_with('-');
        if token.follows_space || would_open_comment {
            text.push(' ');
        }
        let (opening, closing) = match token.kind {
            Kind::Text => ('\'', '\''),
            Kind::Quoted(b'[') => ('[', ']'),
            Kind::Quoted(quote) => (quote.into(), quote.into()),
            _ => {
                text.push_str(token.text);
                continue;
            }
        };
        let is_kept =
            |c: char| c.is_alphanumeric() || c == '_' || (token.kind == Kind::Text && " %.-:".contains(c));
        text.push(opening);
        text.extend(token.text.chars().map(|c| if is_kept(c) { c } else { 'ǃ' }));
        text.push(closing);
    }
    text
}

fn parse_as(text: &str, dialect: &dyn Dialect) -> Option<Statement> {
    let tokens = Tokenizer::new(dialect, text).tokenize().ok()?;
    // The text has no comment or quoted code, so a dialect that finds one would overlook a part of it.
    let hides_code = |token: &tokenizer::Token| match token {
        tokenizer::Token::Whitespace(space) => *space != Whitespace::Space,
        tokenizer::Token::Word(word) => word.quote_style.is_some() && word.value.contains(['(', ' ']),
        tokenizer::Token::DollarQuotedString(_) => true,
        _ => false,
    };
    if tokens.iter().any(hides_code) {
        return None;
    }
    let mut parser = Parser::new(dialect).with_recursion_limit(DEEPEST_RECURSION).with_tokens(tokens);
    let statement = parser.parse_statement().ok()?;
    (parser.peek_token_ref().token == tokenizer::Token::EOF).then_some(statement)
}
