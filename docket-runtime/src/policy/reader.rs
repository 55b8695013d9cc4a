//! The policy format: turns one file's JSON into rules, or into problems that say what to fix.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::HashMap;

use serde_json::Value;

use super::commands::{CommandPattern, Commands};
use super::comparison::{Comparison, Decimal};
use super::glob::Glob;
use super::matcher::{Argument, Matcher};
use super::node::{File, Node};
use super::paths::{PathGlob, Paths};
use super::pattern::Pattern;
use super::{Action, ApprovalTerms, Example, Hook, Limit, Problem, Rule, Source};
use crate::clock::parse_duration;
use crate::nearest;
use crate::redact::Kind;
use crate::shell::{Access, SandboxAccess};

const FIELDS: &[&str] = &[
    "id",
    "applies_to",
    "hook",
    "match",
    "action",
    "message",
    "description",
    "class",
    "examples",
    "approval",
    "limit",
    "after",
    "sandbox",
    "$schema",
];
const MATCH_TYPES: &[&str] =
    &["regex", "tool", "argument", "keys", "command", "path", "secret", "all", "any", "not"];
const ORDERS: [(&str, &[Ordering]); 4] =
    [("gt", &[Greater]), ("gte", &[Greater, Equal]), ("lt", &[Less]), ("lte", &[Less, Equal])];

/// `defined_in` maps each id seen so far to its file.
pub(super) fn read(source: &Source, defined_in: &mut HashMap<String, String>) -> Vec<Result<Rule, Problem>> {
    let file = File::new(source);
    let mut value = match file.parse() {
        Ok(value) => value,
        Err(problem) => return vec![Err(problem)],
    };
    let root = file.root(&value);
    let mut read_unique = |policy: &Node| {
        let rule = read_rule(policy)?;
        match defined_in.insert(rule.id.clone(), rule.file.clone()) {
            None => Ok(rule),
            Some(other) => Err(policy
                .required("id", "")?
                .problem(format!("duplicate id {:?}, also in {other}; rename one of them", rule.id))),
        }
    };
    // Each problem is located by reading the file again, so their number is bounded.
    let mut problems = 0;
    let few_problems = |found: &Result<Rule, Problem>| {
        problems += usize::from(found.is_err());
        problems <= 20
    };
    let mut found: Vec<_> = match value.is_array().then(|| root.items()) {
        Some(Ok(policies)) => policies.map(|policy| read_unique(&policy)).take_while(few_problems).collect(),
        _ => vec![read_unique(&root)],
    };
    let written = match &mut value {
        Value::Array(policies) => policies,
        policy => std::slice::from_mut(policy),
    };
    found
        .iter_mut()
        .zip(written)
        .for_each(|(rule, written)| rule.iter_mut().for_each(|rule| rule.written = written.take()));
    found
}

fn read_rule(policy: &Node) -> Result<Rule, Problem> {
    policy.only(FIELDS)?;
    let text = |name| policy.optional(name, |field| field.text().map(str::to_owned));
    for name in ["description", "class"] {
        text(name)?;
    }
    let id = policy.required("id", "\"a-short-name\"")?.parsed(|id| Ok(id.to_owned()))?;
    let hook = policy.optional("hook", |hook| hook.parsed(str::parse))?.unwrap_or(Hook::PreToolCall);
    let action = policy.required("action", "\"require_approval\"")?.parsed(str::parse)?;
    let everyone = || Glob::new("*").into_iter().collect();
    let (sandbox, private_network) =
        policy.optional("sandbox", |sandbox| read_sandbox(sandbox, action))?.unwrap_or_default();
    let rule_with = |matcher, after| {
        Ok(Rule {
            id: id.clone(),
            sandbox: sandbox.clone(),
            private_network,
            file: policy.file_name().to_owned(),
            hook,
            action,
            message: text("message")?.filter(|message| !message.is_empty()),
            approval: policy.optional("approval", |terms| read_approval(terms, action))?.unwrap_or_default(),
            limit: policy.optional("limit", |limit| read_limit(limit, action))?,
            examples: policy.optional("examples", read_examples)?.unwrap_or_default(),
            written: Value::Null,
            roles: policy.optional("applies_to", read_globs)?.unwrap_or_else(everyone),
            matcher,
            after,
        })
    };
    let after = policy.optional("after", |after| match (action, hook) {
        (Action::Allow | Action::Redact, _) => {
            Err(after.problem("\"after\" goes with warn, require_approval or block"))
        }
        (_, Hook::PreToolCall) => rule_with(read_match(after, hook)?, None).map(Box::new),
        _ => Err(after.problem("\"after\" goes with the hook pre_tool_call")),
    })?;
    rule_with(
        read_match(&policy.required("match", r#"{"type": "tool", "names": ["a_tool"]}"#)?, hook)?,
        after,
    )
}

fn read_globs(globs: &Node) -> Result<Vec<Glob>, Problem> {
    let read = |glob: &Node| glob.parsed(|text| Glob::new(text.trim()));
    if globs.value.is_string() { Ok(vec![read(globs)?]) } else { globs.list(read) }
}

fn read_match(node: &Node, hook: Hook) -> Result<Matcher, Problem> {
    if node.field("type").is_none() {
        node.only(&["type", "pattern", "names", "path", "of", "match"])?;
    }
    let kind = node.required("type", "\"regex\"")?;
    let one_field = |name, example| node.only(&["type", name]).and_then(|()| node.required(name, example));
    let parts = || one_field("of", "[…]")?.list(|part| read_match(part, hook));
    let has_tool = matches!(hook, Hook::PreToolCall | Hook::PostToolCall);
    Ok(match kind.text()?.to_ascii_lowercase().as_str() {
        "regex" => Matcher::Regex(
            one_field("pattern", "\"…\"")?
                .parsed(|pattern| Pattern::new(pattern, hook != Hook::PreToolCall))?,
        ),
        "tool" | "argument" | "keys" if !has_tool => {
            return Err(kind.problem(format!(
                "there is no tool at the hook {hook}; use a \"regex\" match, or the hook pre_tool_call"
            )));
        }
        "tool" => Matcher::Tool(read_globs(&one_field("names", "[\"a_tool\"]")?)?),
        "argument" => Matcher::Argument(read_argument(node)?),
        "keys" => {
            let names = one_field("only", "[\"an_argument\"]")?;
            Matcher::Keys(
                names.items()?.map(|name| name.text().map(str::to_owned)).collect::<Result<_, _>>()?,
            )
        }
        "secret" => Matcher::Secret(read_secret_kinds(node)?),
        "command" | "path" if hook != Hook::PreToolCall => {
            return Err(
                kind.problem("commands and paths are judged before a call runs; use the hook pre_tool_call")
            );
        }
        "command" => Matcher::Command(read_commands(node)?),
        "path" => Matcher::Path(read_paths(node)?),
        "all" => {
            // Patterns go last, so that a rule for another tool never runs them.
            let mut parts = parts()?;
            parts.sort_by_key(|part| part.contains(|leaf| matches!(leaf, Matcher::Regex(_))));
            Matcher::All(parts)
        }
        "any" => Matcher::Any(parts()?),
        "not" => Matcher::Not(Box::new(read_match(&one_field("match", "{…}")?, hook)?)),
        other => {
            return Err(kind.problem(format!(
                "unknown match type {other:?}; {}",
                nearest::instead_of(other, MATCH_TYPES)
            )));
        }
    })
}

fn read_argument(node: &Node) -> Result<Argument, Problem> {
    node.only(&["type", "path", "gt", "gte", "lt", "lte", "equals", "one_of", "pattern"])?;
    let path = node.required("path", "\"/amount\"")?.parsed(|path| {
        if path.starts_with('/') {
            return Ok(path.to_owned());
        }
        Err(format!(
            "a path is a JSON Pointer; write \"/{}\"",
            path.trim_start_matches(['$', '.']).replace('.', "/")
        ))
    })?;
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
        node.optional("pattern", |pattern| pattern.parsed(|pattern| Pattern::new(pattern, false)))?;
    if comparisons.is_empty() && pattern.is_none() {
        return Err(node.problem("nothing is tested; add one of: gt, gte, lt, lte, equals, one_of, pattern"));
    }
    Ok(Argument { path, comparisons, pattern })
}

fn read_commands(node: &Node) -> Result<Commands, Problem> {
    node.only(&["type", "commands", "except", "exact", "literal", "input"])?;
    let literal = node.optional("literal", Node::switch)?.unwrap_or(false);
    let exact = node.optional("exact", Node::switch)?.unwrap_or(false);
    let patterns = node
        .required("commands", "[\"git status\"]")?
        .list(|command| command.parsed(|text| CommandPattern::read(text, exact, literal)))?;
    Ok(Commands {
        patterns: patterns.into_iter().flatten().collect(),
        except: node.optional("except", read_globs)?.unwrap_or_default(),
        input: node.optional("input", Node::switch)?,
    })
}

fn read_paths(node: &Node) -> Result<Paths, Problem> {
    node.only(&["type", "globs", "access"])?;
    let globs = node.required("globs", "[\"**/.env\"]")?.list(|glob| glob.parsed(PathGlob::read))?;
    let named = |name: &str| match name.to_ascii_lowercase().as_str() {
        "read" => Ok(Some(Access::Read)),
        "write" => Ok(Some(Access::Write)),
        "any" => Ok(None),
        _ => {
            Err(format!("unknown access {name:?}; {}", nearest::instead_of(name, &["read", "write", "any"])))
        }
    };
    Ok(Paths {
        globs: globs.into_iter().flatten().collect(),
        access: node.optional("access", |access| access.parsed(named))?.flatten(),
    })
}

fn read_sandbox(node: &Node, action: Action) -> Result<(SandboxAccess, bool), Problem> {
    if action != Action::Allow {
        return Err(node.problem("only a rule that allows can give access; remove \"sandbox\""));
    }
    node.only(&["network", "sockets", "read", "write", "env", "private_network"])?;
    let switch = |name| Ok(node.optional(name, Node::switch)?.unwrap_or(false));
    let texts = |list: &Node| list.items()?.map(|item| item.parsed(|text| Ok(text.to_owned()))).collect();
    let list = |name| Ok(node.optional(name, texts)?.unwrap_or_default());
    let access = SandboxAccess {
        network: switch("network")?,
        sockets: switch("sockets")?,
        read: list("read")?,
        write: list("write")?,
        env: list("env")?,
    };
    Ok((access, switch("private_network")?))
}

fn read_secret_kinds(node: &Node) -> Result<Vec<Kind>, Problem> {
    node.only(&["type", "kinds"])?;
    let (names, kinds): (Vec<_>, Vec<_>) =
        Kind::NAMES.into_iter().filter(|(_, kind)| *kind != Kind::Policy).unzip();
    let named = |name: &str| match names.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        Some(position) => Ok(kinds[position]),
        None => Err(format!("unknown kind {name:?}; {}", nearest::instead_of(name, &names))),
    };
    Ok(node.optional("kinds", |list| list.list(|kind| kind.parsed(named)))?.unwrap_or_else(|| kinds.clone()))
}

fn read_approval(node: &Node, action: Action) -> Result<ApprovalTerms, Problem> {
    if action != Action::RequireApproval {
        return Err(node.problem(format!("nobody is asked by a rule whose action is {action}; make it require_approval, or remove \"approval\"")));
    }
    node.only(&["timeout", "approvers", "quorum"])?;
    let names = |list: &Node| list.list(|name| name.parsed(|name| Ok(name.trim().to_owned())));
    Ok(ApprovalTerms {
        timeout: node.optional("timeout", |timeout| timeout.parsed(parse_duration))?,
        approvers: node.optional("approvers", names)?.unwrap_or_default(),
        quorum: node.optional("quorum", |quorum| quorum.count(1))?.unwrap_or(1),
    })
}

fn read_limit(node: &Node, action: Action) -> Result<Limit, Problem> {
    if action == Action::Allow {
        return Err(node.problem(
            "a rule applies only once its limit is reached, so this would allow the excess; move \"limit\" to a second rule that blocks or asks",
        ));
    }
    node.only(&["count", "per"])?;
    let window = |per: &str| {
        let length = if per.starts_with(char::is_alphabetic) {
            parse_duration(&format!("1{per}"))
        } else {
            parse_duration(per)
        };
        let length = length.ok().filter(|length| !length.is_zero());
        length.ok_or_else(|| {
            format!(
                "unknown period {per:?}; use second, minute, hour, day, week, or a duration such as \"15m\""
            )
        })
    };
    Ok(Limit {
        count: node.required("count", "20")?.count(1)?,
        per: node.required("per", "\"hour\"")?.parsed(window)?,
    })
}

fn read_examples(node: &Node) -> Result<Vec<Example>, Problem> {
    node.only(&["match", "no_match"])?;
    let mut examples = Vec::new();
    for (name, should_match) in [("match", true), ("no_match", false)] {
        let Some(list) = node.field(name) else { continue };
        for example in list.items()? {
            if !(example.value.is_string()
                || example.field("tool").is_some()
                || example.field("command").is_some())
            {
                return Err(example.problem(r#"an example is a text, or a call such as {"tool": "refund", "arguments": {"amount": 5}}"#));
            }
            examples.push(Example { input: example.value.clone(), should_match });
        }
    }
    Ok(examples)
}
