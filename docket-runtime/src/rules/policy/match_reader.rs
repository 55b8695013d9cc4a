//! Reads a rule's `match`. It passes the [`MatchMode`] down, because a part that restricts is read in
//! more spellings, and is refused if it can never match.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::argument::Argument;
use super::commands::{CommandPattern, Commands};
use super::comparison::{Comparison, Decimal};
use super::expression::Expression;
use super::glob::Glob;
use super::hosts::{HostPattern, Hosts};
use super::matcher::{MatchMode, Matcher};
use super::node::Node;
use super::paths::{PathGlob, Paths};
use super::pattern::Pattern;
use super::pointer::Pointer;
use super::sql::{Database, Destruction, Sql, SqlTest};
use super::trust::Trusted;
use super::{Hook, Problem, also_meant, host_names, mistakes, names};
use crate::base::nearest;
use crate::rules::redact::Kind;
use crate::rules::shell::Access;

const MATCH_TYPES: &[&str] = &[
    "regex",
    "tool",
    "argument",
    "keys",
    "expression",
    "sql",
    "command",
    "path",
    "host",
    "contained",
    "secret",
    "trusted",
    "all",
    "any",
    "not",
];
const ORDERS: [(&str, &[Ordering]); 4] =
    [("gt", &[Greater]), ("gte", &[Greater, Equal]), ("lt", &[Less]), ("lte", &[Less, Equal])];

pub(super) fn read_match(node: &Node, hook: Hook, mode: MatchMode) -> Result<Matcher, Problem> {
    let matcher = read_by_type(node, hook, mode)?;
    if mode == MatchMode::Broad && matcher.is_impossible() {
        return Err(node.problem(
            "these conditions contradict each other, so they can never match; all of them must hold at \
             once, so put alternatives in an \"any\" match",
        ));
    }
    Ok(matcher)
}

fn read_by_type(node: &Node, hook: Hook, mode: MatchMode) -> Result<Matcher, Problem> {
    if node.field("type").is_none() {
        node.only(&["type", "pattern", "names", "path", "cel", "of", "match"])?;
    }
    let kind =
        node.required("type", if node.field("of").is_some() { "\"all\" or \"any\"" } else { "\"regex\"" })?;
    let one_field = |name, example| node.only(&["type", name]).and_then(|()| node.required(name, example));
    let parts = || one_field("of", "[…]")?.list(|part| read_match(part, hook, mode));
    let has_tool = matches!(hook, Hook::PreToolCall | Hook::PostToolCall);
    Ok(match kind.text()?.to_ascii_lowercase().as_str() {
        "regex" => Matcher::Regex(one_field("pattern", "\"…\"")?.parsed(|pattern| {
            let is_for_text = hook != Hook::PreToolCall;
            match mode {
                MatchMode::Broad if !is_for_text => {
                    let pattern = also_meant::for_rendered_arguments(pattern);
                    read_pattern(&host_names::add_to_pattern(&pattern), false, mode)
                }
                _ => read_pattern(pattern, is_for_text, mode),
            }
        })?),
        "tool" | "argument" | "keys" | "sql" if !has_tool => {
            return Err(kind.problem(format!(
                "there is no tool at the hook {hook}; use a \"regex\" match, or the hook pre_tool_call"
            )));
        }
        "tool" => {
            let tools = names::read_tools(&one_field("names", "[\"a_tool\"]")?, mode)?;
            if mode == MatchMode::Broad && hook == Hook::PreToolCall { or_programs(tools) } else { tools }
        }
        "argument" => Matcher::Argument(read_argument(node, mode)?),
        "keys" => {
            let names = one_field("only", "[\"an_argument\"]")?;
            Matcher::Keys(
                names.items()?.map(|name| name.text().map(str::to_owned)).collect::<Result<_, _>>()?,
            )
        }
        "expression" => Matcher::Expression(
            one_field("cel", "\"args.amount <= 50\"")?
                .parsed(|text| Expression::read_condition(text, hook))?,
        ),
        "sql" => Matcher::Sql(read_sql(node, hook, mode)?),
        "secret" => read_secret(node, hook)?,
        "trusted" => Matcher::Trusted(Trusted::read(node, hook)?),
        "command" | "path" | "host" | "contained" if hook != Hook::PreToolCall => {
            return Err(kind.problem(
                "commands, paths and hosts are judged before a call runs; use the hook pre_tool_call",
            ));
        }
        "command" => Matcher::Command(read_commands(node, mode)?),
        "path" => Matcher::Path(read_paths(node, mode)?),
        "host" => Matcher::Host(read_hosts(node)?),
        "contained" => node.only(&["type"]).map(|()| Matcher::Contained)?,
        "all" => {
            // Patterns, expressions and SQL go last, so that a rule for another tool never runs them.
            let mut parts = parts()?;
            parts.sort_by_key(|part| {
                part.contains(|leaf| {
                    matches!(leaf, Matcher::Regex(_) | Matcher::Expression(_) | Matcher::Sql(_))
                })
            });
            Matcher::All(parts)
        }
        "any" => Matcher::Any(parts()?),
        "not" => Matcher::Not(Box::new(read_match(&one_field("match", "{…}")?, hook, mode.opposite())?)),
        other => {
            return Err(kind.problem(format!(
                "unknown match type {other:?}; {}",
                nearest::instead_of(other, MATCH_TYPES)
            )));
        }
    })
}

/// Makes a match for the tool `rm` match the command `rm` too.
fn or_programs(tools: Matcher) -> Matcher {
    let Matcher::Tool(names) = &tools else { return tools };
    let programs =
        also_meant::programs(names).filter_map(|name| CommandPattern::read(name, false, false).ok());
    let patterns: Vec<_> = programs.flatten().collect();
    if patterns.is_empty() {
        return tools;
    }
    Matcher::Any(vec![tools, Matcher::Command(Commands::new(patterns, Vec::new(), None))])
}

fn read_pattern(pattern: &str, by_line: bool, mode: MatchMode) -> Result<Pattern, String> {
    if mode == MatchMode::Broad {
        mistakes::check_pattern(pattern)?;
    }
    Pattern::new(pattern, by_line)
}

fn read_argument(node: &Node, mode: MatchMode) -> Result<Argument, Problem> {
    node.only(&["type", "path", "gt", "gte", "lt", "lte", "equals", "one_of", "pattern"])?;
    let path = node.required("path", "\"/amount\"")?.parsed(|path| Pointer::read(path, mode))?;
    let mut comparisons = Vec::new();
    for (name, wanted) in ORDERS {
        if let Some(bound) = node.field(name) {
            let number = bound
                .value
                .as_number()
                .and_then(Decimal::new)
                .ok_or_else(|| bound.expected("a number without quotes"))?;
            comparisons.push(Comparison::Order(number, wanted));
        }
    }
    comparisons.extend(node.field("equals").map(|value| Comparison::OneOf(vec![value.value.clone()])));
    comparisons.extend(
        node.optional("one_of", |choices| choices.list(|choice| Ok(choice.value.clone())))?
            .map(Comparison::OneOf),
    );
    let pattern =
        node.optional("pattern", |pattern| pattern.parsed(|pattern| read_pattern(pattern, false, mode)))?;
    if comparisons.is_empty() && pattern.is_none() {
        return Err(node.problem("nothing is tested; add one of: gt, gte, lt, lte, equals, one_of, pattern"));
    }
    Ok(Argument { path, comparisons, pattern })
}

fn read_sql(node: &Node, hook: Hook, mode: MatchMode) -> Result<Sql, Problem> {
    node.only(&["type", "path", "only", "has", "dialect", "functions"])?;
    let test = match (node.field("only"), node.field("has")) {
        (Some(only), None) => {
            only.parsed(|name| named("value", name, &[("read", ())]))?;
            let read_function = |name: &str| match name.trim() {
                name if name.chars().all(|c| c.is_alphanumeric() || "_.$".contains(c)) => Ok(name.to_owned()),
                _ => Err("give a function's name alone, as in \"net_total\" or \"reports.net_total\"".into()),
            };
            let functions =
                node.optional("functions", |names| names.list(|name| name.parsed(read_function)))?;
            SqlTest::OnlyReads(functions.unwrap_or_default())
        }
        (None, Some(kinds)) => match node.field("functions") {
            Some(functions) => return Err(functions.problem("\"functions\" goes with \"only\"; remove it")),
            None => {
                SqlTest::Has(kinds.list(|kind| kind.parsed(|name| named("kind", name, &Destruction::NAMES)))?)
            }
        },
        _ => {
            return Err(
                node.problem("give either \"only\": \"read\", or \"has\" with a list such as [\"drop\"]")
            );
        }
    };
    // At another hook, the index would look for the verbs of SQL in the result, and not in the call.
    if hook != Hook::PreToolCall || matches!(test, SqlTest::OnlyReads(_)) {
        node.required("path", "\"/query\"")?.text()?;
    }
    Ok(Sql {
        path: node.optional("path", |path| path.parsed(|path| Pointer::read(path, mode)))?,
        database: node
            .optional("dialect", |name| name.parsed(|name| named("dialect", name, &Database::NAMES)))?,
        test,
    })
}

/// The choice with this name, in any letter case. `what` is what a message calls it.
fn named<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("unknown {what} {name:?}; {}", nearest::instead_of(name, &names))
    })
}

fn read_commands(node: &Node, mode: MatchMode) -> Result<Commands, Problem> {
    node.only(&["type", "commands", "except", "exact", "literal", "input"])?;
    let literal = node.optional("literal", Node::switch)?.unwrap_or(false);
    let exact = node.optional("exact", Node::switch)?.unwrap_or(false);
    let read_command = |text: &str| {
        let mut patterns = CommandPattern::read(text, exact, literal)?;
        if mode == MatchMode::Broad && !exact {
            mistakes::check_command(text)?;
            if let Some(stem) = mistakes::without_claudes_ending(text) {
                patterns.extend(CommandPattern::read(stem, exact, literal)?);
            }
            if !literal {
                for other in also_meant::commands(mistakes::without_claudes_ending(text).unwrap_or(text)) {
                    patterns.extend(CommandPattern::read(&other, exact, literal)?);
                }
            }
        }
        Ok(patterns)
    };
    let read_globs = |globs: &Node| globs.one_or_list(|glob| glob.parsed(|text| Glob::new(text.trim())));
    let patterns =
        node.required("commands", "[\"git status\"]")?.list(|command| command.parsed(read_command))?;
    Ok(Commands::new(
        patterns.into_iter().flatten().collect(),
        node.optional("except", read_globs)?.unwrap_or_default(),
        node.optional("input", Node::switch)?,
    ))
}

fn read_paths(node: &Node, mode: MatchMode) -> Result<Paths, Problem> {
    node.only(&["type", "globs", "access", "tracked", "public"])?;
    let skips = |name: &str| match node.field(name) {
        Some(field) if Node::switch(&field)? => Err(field.problem(format!(
            "`{name}` can only be false; for the other files, put this match inside a \"not\" match"
        ))),
        field => Ok(field.is_some()),
    };
    let read_glob = |text: &str| {
        if mode == MatchMode::Broad {
            mistakes::check_path(text)?;
        }
        PathGlob::read(text)
    };
    let globs = node.required("globs", "[\"**/.env\"]")?.list(|glob| glob.parsed(read_glob))?;
    let accesses = [("read", Some(Access::Read)), ("write", Some(Access::Write)), ("any", None)];
    Ok(Paths {
        globs: globs.into_iter().flatten().collect(),
        access: node
            .optional("access", |access| access.parsed(|name| named("access", name, &accesses)))?
            .flatten(),
        skips_tracked: skips("tracked")?,
        skips_public: skips("public")?,
    })
}

fn read_hosts(node: &Node) -> Result<Hosts, Problem> {
    const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    node.only(&["type", "names", "registries", "methods"])?;
    let method = |name: &str| match name.trim().to_ascii_uppercase() {
        method if METHODS.contains(&method.as_str()) => Ok(method),
        method => Err(format!("unknown method {name:?}; {}", nearest::instead_of(&method, METHODS))),
    };
    let hosts = Hosts {
        names: node
            .optional("names", |names| names.list(|name| name.parsed(HostPattern::read)))?
            .unwrap_or_default(),
        registries: node.optional("registries", Node::switch)?.unwrap_or(false),
        methods: node.optional("methods", |methods| methods.list(|name| name.parsed(method)))?,
    };
    if hosts.names.is_empty() && !hosts.registries {
        return Err(
            node.problem("no host is named; add \"names\": [\"api.example.com\"], or \"registries\": true")
        );
    }
    Ok(hosts)
}

fn read_secret(node: &Node, hook: Hook) -> Result<Matcher, Problem> {
    node.only(&["type", "kinds", "loopback"])?;
    let secret = Matcher::Secret(read_secret_kinds(node)?);
    match node.field("loopback") {
        None => Ok(secret),
        Some(field) if Node::switch(&field)? || hook != Hook::PreToolCall => {
            Err(field
                .problem("`loopback` can only be false, and goes with the hook pre_tool_call; remove it"))
        }
        Some(_) => Ok(Matcher::All(vec![secret, Matcher::Not(Box::new(Matcher::OwnLoopback))])),
    }
}

fn read_secret_kinds(node: &Node) -> Result<Vec<Kind>, Problem> {
    let choices: Vec<_> = Kind::NAMES.into_iter().filter(|(_, kind)| *kind != Kind::Policy).collect();
    let kinds =
        node.optional("kinds", |list| list.list(|kind| kind.parsed(|name| named("kind", name, &choices))))?;
    Ok(kinds.unwrap_or_else(|| choices.iter().map(|(_, kind)| *kind).collect()))
}
