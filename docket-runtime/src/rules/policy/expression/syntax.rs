//! Parses an expression's text, and explains the syntax errors that people bring from other languages.

use cel::IdedExpr;
use cel::parser::PrattParser;

const LONGEST: usize = 8192;
const DEEPEST_BRACKETS: u16 = 32;

pub(super) fn parse(text: &str) -> Result<IdedExpr, String> {
    if text.len() > LONGEST {
        return Err(format!(
            "an expression may have {LONGEST} bytes; split it with an \"all\" or \"any\" match"
        ));
    }
    // The crate's default parser takes milliseconds to start, and each hook is a new process.
    let parser = PrattParser::new()
        .max_recursion_depth(DEEPEST_BRACKETS)
        .enable_optional_syntax(true)
        .enable_ident_escape_syntax(true);
    parser.parse(text).map_err(|errors| {
        let Some(first) = errors.errors.first() else { return "this is not CEL".to_owned() };
        if errors.errors.iter().any(|error| error.msg.contains("recursion")) {
            return too_deep();
        }
        let cause = first.msg.trim_start_matches("Syntax error: ");
        let place = match first.pos {
            (line @ 2.., column) => format!("line {line}, character {column}"),
            (_, column) => format!("character {}", column.max(1)),
        };
        format!("the expression cannot be read at {place}: {cause}; {}", advice(text, cause))
    })
}

pub(super) fn too_deep() -> String {
    "the expression is nested too deeply; split it with an \"all\" or \"any\" match".into()
}

fn advice(text: &str, cause: &str) -> &'static str {
    let code: String = text.split(['"', '\'']).step_by(2).collect::<Vec<_>>().join("''");
    let has_word = |wanted: &str| code.split_whitespace().any(|word| word.eq_ignore_ascii_case(wanted));
    let has_lone = |sign: char| {
        ["==", "!=", "<=", ">=", "&&", "||"]
            .iter()
            .fold(code.clone(), |code, operator| code.replace(operator, ""))
            .contains(sign)
    };
    let count = |signs: [char; 3]| code.matches(signs).count();
    if code.contains("=>") {
        "write `>=` to compare, and test a list as in `args.to.all(a, a.endsWith('@example.com'))`"
    } else if code.contains("=~") {
        "test a pattern as in `args.name.matches('^a')`"
    } else if code.contains("<>") || code.contains("!==") {
        "write `!=` for \"is not\""
    } else if has_lone('=') {
        "write `==` to compare"
    } else if has_word("and") || has_word("or") || has_lone('&') || has_lone('|') {
        "write `&&` for \"and\", and `||` for \"or\""
    } else if has_word("not") {
        "write `!` for \"not\", as in `!(args.env in ['prod'])`"
    } else if code.contains("?.") {
        "write `.?` for a field that may be missing, as in `args.?cc.orValue([])`"
    } else if code.contains(['‘', '’', '“', '”']) {
        "put text in straight quotes"
    } else if cause.contains("has()") {
        "write it as in `has(args.cc)`, or `'cc' in args`"
    } else if count(['(', '[', '{']) != count([')', ']', '}']) {
        "a bracket is missing, or there is one too many"
    } else if text.contains('\\') {
        "put a pattern with backslashes in a raw string, as in r'\\d+'"
    } else {
        "write CEL, as in `args.amount <= 50 && args.currency == 'EUR'`"
    }
}
