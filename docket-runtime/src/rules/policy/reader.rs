//! The policy format: turns one file's JSON into rules, or into problems that say what to fix.

use std::collections::HashMap;

use serde_json::Value;

use super::expression::Expression;
use super::match_reader::read_match;
use super::matcher::MatchMode;
use super::names::Roles;
use super::node::{File, Node};
use super::{Action, ApprovalTerms, Example, Hook, Limit, Prerequisite, Problem, Rule, Source};
use crate::base::clock::parse_duration;
use crate::base::json::Sorted;
use crate::rules::shell::SandboxAccess;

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
    "after_result",
    "after_same",
    "shadow",
    "sandbox",
    "trust",
    "$schema",
];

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
    for (rule, written) in found.iter_mut().zip(written) {
        if let Ok(rule) = rule {
            rule.written = written.take();
        }
    }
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
    let mode = MatchMode::of(action);
    let (sandbox, private_network) =
        policy.optional("sandbox", |sandbox| read_sandbox(sandbox, action))?.unwrap_or_default();
    let rule = Rule {
        id,
        sandbox,
        private_network,
        file: policy.file_name().to_owned(),
        hook,
        action,
        matcher: read_match(
            &policy.required("match", r#"{"type": "tool", "names": ["a_tool"]}"#)?,
            hook,
            mode,
        )?,
        message: text("message")?.filter(|message| !message.is_empty()),
        approval: policy.optional("approval", |terms| read_approval(terms, action))?.unwrap_or_default(),
        limit: policy.optional("limit", |limit| Limit::read(limit, action, hook))?,
        is_shadow: policy.optional("shadow", Node::switch)?.unwrap_or(false),
        examples: policy.optional("examples", read_examples)?.unwrap_or_default(),
        written: Value::Null,
        roles: policy
            .optional("applies_to", |roles| Roles::read(roles, mode))?
            .unwrap_or_else(Roles::everyone),
        after: None,
        prerequisite: None,
        trust: policy
            .optional("trust", |fields| super::trust::read_fields(fields, hook, action))?
            .unwrap_or_default(),
    };
    if let Some(sandbox) = policy.field("sandbox").filter(|_| rule.asks_if_contained()) {
        return Err(sandbox.problem(
            "a command with more access is not contained; remove \"sandbox\", or name the command in a rule of its own",
        ));
    }
    read_after(policy, rule)
}

fn read_after(policy: &Node, mut rule: Rule) -> Result<Rule, Problem> {
    let read = |node: &Node, hook| Ok(rule.with_match(hook, read_match(node, hook, rule.mode())?));
    let call = policy.optional("after", |after| match (rule.action, rule.hook) {
        (Action::Redact, _) => {
            Err(after.problem("\"after\" goes with allow, warn, require_approval or block"))
        }
        (_, Hook::PreToolCall) => match read(after, Hook::PreToolCall)? {
            call if call.needs_standing() => {
                Err(after.problem("\"after\" cannot use \"contained\" or \"loopback\""))
            }
            call if call.asks_for_trust() => {
                Err(after.problem("\"after\" cannot use \"trusted\"; move that into \"match\""))
            }
            call => Ok(call),
        },
        _ => Err(after.problem("\"after\" goes with the hook pre_tool_call")),
    })?;
    for name in ["after_result", "after_same"] {
        if let Some(field) = policy.field(name).filter(|_| rule.action != Action::Allow || call.is_none()) {
            return Err(field.problem(format!("\"{name}\" goes with \"after\", in a rule that allows")));
        }
    }
    let result = policy.optional("after_result", |result| read(result, Hook::PostToolCall))?;
    let same =
        policy.optional("after_same", |same| same.parsed(|text| Expression::read_key(text, rule.hook)))?;
    match call {
        Some(call) if rule.action == Action::Allow => {
            let written = serde_json::json!([
                rule.id,
                policy.value["after"],
                policy.value["after_result"],
                policy.value["after_same"]
            ]);
            let name = serde_json::json!(Sorted(&written)).to_string();
            rule.prerequisite = Some(Box::new(Prerequisite { call, result, same, name }));
        }
        call => rule.after = call.map(Box::new),
    }
    Ok(rule)
}

fn read_sandbox(node: &Node, action: Action) -> Result<(SandboxAccess, bool), Problem> {
    if action != Action::Allow {
        return Err(node.problem("only a rule that allows can give access; remove \"sandbox\""));
    }
    node.only(&[
        "network",
        "sockets",
        "read",
        "write",
        "env",
        "hosts",
        "ports",
        "listen",
        "private_network",
    ])?;
    let switch = |name| Ok(node.optional(name, Node::switch)?.unwrap_or(false));
    let texts = |list: &Node| list.items()?.map(|item| item.parsed(|text| Ok(text.to_owned()))).collect();
    let list = |name| Ok(node.optional(name, texts)?.unwrap_or_default());
    let port = |item: &Node| {
        let number = u16::try_from(item.count(1)?).ok().and_then(std::num::NonZeroU16::new);
        number.ok_or_else(|| item.problem("a port is a number from 1 to 65535"))
    };
    let ports = |name| {
        Ok(node.optional(name, |list| list.items()?.map(|item| port(&item)).collect())?.unwrap_or_default())
    };
    let access = SandboxAccess {
        network: switch("network")?,
        sockets: switch("sockets")?,
        read: list("read")?,
        write: list("write")?,
        env: list("env")?,
        hosts: node
            .optional("hosts", |list| list.items()?.map(|item| item.parsed(super::read_host)).collect())?
            .unwrap_or_default(),
        ports: ports("ports")?,
        listen: ports("listen")?,
    };
    Ok((access, switch("private_network")?))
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
