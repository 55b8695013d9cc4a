//! Claude Code's `allow`, `ask` and `deny` lists, for its tools as docket's hook names them.

use core::net::Ipv6Addr;

use serde_json::{Value, json};

use super::claude_commands::{allowed_command, restricted_command, split_prefix};
use super::{Fate, Import, argument_like, joined, tools, with_stars};
use crate::rules::policy::SHELL_TOOL;

const LISTS: [(&str, &str); 3] = [("allow", "allow"), ("ask", "require_approval"), ("deny", "block")];
/// With the argument that a rule's brackets are about, for those that have one.
const TOOLS: &[(&str, &[&str], Option<&str>)] = &[
    ("Bash", &[SHELL_TOOL], None),
    ("Read", &["read", "glob", "grep"], None),
    ("Edit", &["edit", "write"], None),
    ("Write", &["write"], None),
    ("Glob", &["glob"], None),
    ("Grep", &["grep"], None),
    ("WebFetch", &["fetch"], None),
    ("WebSearch", &["web_search"], None),
    ("Skill", &["skill"], Some("skill")),
    ("Agent", &["subagent"], Some("subagent_type")),
    ("Task", &["subagent"], Some("subagent_type")),
];
/// docket sees each of these as a wider tool, so they can only be restricted.
const PARTS_OF_TOOLS: &[(&str, &str)] = &[("MultiEdit", "edit"), ("NotebookEdit", "edit"), ("LS", "glob")];

const STAYS: &str = "it is no rule, and stays in force only in Claude Code itself";

/// A match, and how it differs from its source.
pub(super) type Converted = Result<(Value, Option<&'static str>), String>;

impl Import {
    pub(super) fn add_settings(&mut self, settings: &Value, folder: Option<&str>) -> Result<(), String> {
        let permissions = &settings["permissions"];
        ["hooks", "sandbox"]
            .into_iter()
            .filter(|name| settings.get(name).is_some())
            .for_each(|name| self.remark(name, Fate::Skipped, STAYS));
        let is_a_list = |name: &&String| LISTS.iter().any(|(list, _)| list.eq_ignore_ascii_case(name));
        for name in settings.as_object().into_iter().flat_map(|all| all.keys()).filter(is_a_list) {
            let fate = if name.eq_ignore_ascii_case("allow") { Fate::Skipped } else { Fate::Lost };
            self.remark(name, fate, "it is outside \"permissions\"; move it in there");
        }
        for (name, value) in permissions.as_object().ok_or("\"permissions\" is not an object")? {
            let Some((list, action)) = LISTS.into_iter().find(|(list, _)| list.eq_ignore_ascii_case(name))
            else {
                match value.is_array() && name != "additionalDirectories" {
                    true => self.remark(
                        name,
                        Fate::Lost,
                        format!(
                            "no such list is known; {}",
                            crate::base::nearest::instead_of(name, &LISTS.map(|(list, _)| list))
                        ),
                    ),
                    false => self.remark(name, Fate::Skipped, STAYS),
                }
                continue;
            };
            for written in value.as_array().ok_or_else(|| format!("\"{name}\" is not a list"))? {
                let rule = written
                    .as_str()
                    .ok_or_else(|| format!("\"{name}\" holds {written}, which is no text"))?
                    .trim();
                let policy = |(matcher, difference): (Value, Option<&str>)| {
                    let id = format!("claude-{list}-{}", &crate::base::keys::hashed(rule)[..8]);
                    let mut policy =
                        json!({"id": id, "description": rule, "match": matcher, "action": action});
                    (list != "allow")
                        .then(|| policy["message"] = format!("{rule} is on the {list} list.").into());
                    (policy, difference.into_iter().map(str::to_owned).collect())
                };
                self.keep(
                    &format!("{list} {rule}"),
                    list != "allow",
                    convert(rule, list == "allow", folder).map(policy),
                );
            }
        }
        Ok(())
    }
}

fn convert(rule: &str, allows: bool, folder: Option<&str>) -> Converted {
    let (name, inner) = match rule.split_once('(') {
        Some((name, rest)) => {
            (name.trim(), rest.strip_suffix(')').ok_or("its bracket is not closed")?.trim())
        }
        None => (rule, "*"),
    };
    if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.*".contains(&b)) {
        return Err("it does not start with a tool's name".into());
    }
    // A deny that Claude Code would miss for its case was still meant.
    let is_named = |known: &str| known == name || (!allows && known.eq_ignore_ascii_case(name));
    let known = TOOLS.iter().find(|(known, ..)| is_named(known));
    let part = PARTS_OF_TOOLS.iter().find(|(known, _)| is_named(known));
    let server = name
        .get(..5)
        .filter(|start| if allows { *start == "mcp__" } else { start.eq_ignore_ascii_case("mcp__") })
        .map(|_| &name[5..])
        .map(|rest| rest.split_once("__").map_or(rest, |(server, _)| server));
    let names: Vec<String> = match (known, part, server) {
        (Some((_, names, _)), ..) => names.iter().map(|name| (*name).into()).collect(),
        (_, Some(_), _) if allows => return Err("docket cannot tell this tool from others like it".into()),
        (_, Some((_, tool)), _) => vec![(*tool).into()],
        _ if allows && server.unwrap_or(name).contains('*') => {
            return Err("Claude Code ignores such a wildcard in an allow".into());
        }
        (.., Some(server)) if name.ends_with(server) && name.len() == server.len() + 5 => {
            vec![format!("{name}__*")]
        }
        _ if allows && server.is_none() && !name.starts_with(char::is_uppercase) => {
            return Err("Claude Code has no such tool".into());
        }
        _ => vec![name.into()],
    };
    let (only, difference) = match (known.map(|(name, ..)| *name).or(part.map(|(name, _)| *name)), inner) {
        (Some("Bash"), _) if allows => return allowed_command(inner),
        (_, "") if allows => return Err("its brackets are empty".into()),
        (_, "*" | "") => return Ok((tools(&names), None)),
        (Some("Bash"), _) => (restricted_command(inner), None),
        (Some("Read" | "Edit"), _) if allows => (path(inner, names[0] == "edit", true, folder)?, None),
        (Some("Write" | "Glob" | "Grep"), _) if allows => {
            return Err("Claude Code reads paths only from Read and Edit rules".into());
        }
        // For any tool, so that the shell cannot do what the file tools may not.
        (Some("Read" | "Glob" | "Grep" | "LS"), _) => return Ok((path(inner, false, false, folder)?, None)),
        (Some("Edit" | "Write" | "MultiEdit" | "NotebookEdit"), _) => {
            return Ok((path(inner, true, false, folder)?, None));
        }
        (Some("WebFetch"), _) if inner.starts_with("domain:") => {
            (domain(inner["domain:".len()..].trim(), allows)?, None)
        }
        _ => match known.and_then(|(.., argument)| named((*argument)?, inner, allows)) {
            Some(matcher) => (matcher, None),
            None if allows => return Err("docket does not know what its brackets mean".into()),
            None => {
                return Ok((
                    tools(&names),
                    Some("docket does not know what its brackets mean, so it applies to the whole tool"),
                ));
            }
        },
    };
    Ok((joined("all", [tools(&names), only]), difference))
}

/// The pattern is in the style of `.gitignore`, in which braces are plain.
fn path(pattern: &str, writes: bool, allows: bool, folder: Option<&str>) -> Result<Value, String> {
    if pattern.starts_with('!') {
        return Err("it makes an exception to other rules; write one policy with a \"not\" match".into());
    }
    let pattern = pattern.replace('{', r"\{").replace('}', r"\}");
    let globs = match (pattern.strip_prefix("//"), pattern.strip_prefix('/')) {
        (Some(absolute), _) => vec![format!("/{absolute}")],
        (_, Some(rest)) => {
            let there = folder.map(|folder| format!("{folder}/{rest}"));
            // People write one slash where they mean the root.
            let meant = [format!("./{rest}"), pattern.clone()];
            if allows {
                vec![there.unwrap_or_else(|| format!("./{rest}"))]
            } else {
                there.into_iter().chain(meant).collect()
            }
        }
        _ if pattern.starts_with("~/") || pattern.starts_with("..") => vec![pattern],
        _ if allows => vec![format!("./{}", pattern.trim_start_matches("./"))],
        _ => vec![format!("**/{}", pattern.trim_start_matches("./").trim_start_matches("**/"))],
    };
    Ok(json!({"type": "path", "globs": globs, "access": if writes { "write" } else { "read" }}))
}

/// A skill or a subagent by its name, which is `pack:name` if it comes from a plugin.
fn named(argument: &str, pattern: &str, allows: bool) -> Option<Value> {
    let (name, is_prefix) = split_prefix(pattern.trim_start_matches('/'));
    let equals = json!({"type": "argument", "path": format!("/{argument}"), "equals": name});
    match allows {
        _ if name.contains(' ') => None,
        true if name.contains('*') => None,
        true if pattern.ends_with(":*") => {
            Some(argument_like(argument, &format!("^{}(:|$)", regex::escape(name))))
        }
        true => Some(equals),
        false => {
            let end = if is_prefix { "" } else { r"\s*$" };
            let by_name = argument_like(argument, &format!(r"^\s*/?{}{end}", with_stars(name, ".*")));
            // In a rule that restricts, `Agent(model:opus)` can also mean that argument with that value.
            let by_argument = pattern
                .split_once(':')
                .filter(|(key, _)| key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'))
                .map(|(key, value)| argument_like(key, &format!("^{}$", with_stars(value, ".*"))));
            Some(joined("any", [by_name].into_iter().chain(by_argument)))
        }
    }
}

/// A name or an IPv6 address in brackets, with or without a port.
fn domain(written: &str, allows: bool) -> Result<Value, String> {
    let is_port = |port: &str| port == "*" || port.parse::<u16>().is_ok();
    let (name, port) = match written.rsplit_once(':') {
        Some((name, port)) if is_port(port) && written.parse::<Ipv6Addr>().is_err() => {
            (name, port.parse::<u16>().ok())
        }
        _ => (written, None),
    };
    let host = match name.trim_start_matches('[').trim_end_matches(']').parse::<Ipv6Addr>() {
        Ok(address) if allows => format!(r"\[{address}\]"),
        // Its zeros can be written or left out in many ways.
        Ok(address) => {
            let groups = address.segments().into_iter().filter(|group| *group != 0);
            format!(
                r"\[[0:]*{}(:[0:]*)?\]",
                groups.map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":[0:]*")
            )
        }
        Err(_)
            if name.is_empty()
                || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.*".contains(&b)) =>
        {
            return Err("it names no domain".into());
        }
        Err(_) => with_stars(name.trim_end_matches('.'), if allows { "[a-z0-9-]+" } else { "[a-z0-9.-]*" }),
    };
    if allows {
        let start = match port {
            None => format!("https?://{host}(:[0-9]+)?"),
            Some(80) => format!("http://{host}(:80)?"),
            Some(443) => format!("https://{host}(:443)?"),
            Some(port) => format!("https?://{host}:{port}"),
        };
        return Ok(argument_like("url", &format!("^{start}([/?#]|$)")));
    }
    let end = match port {
        // An address need not name these two.
        None | Some(80 | 443) => "([^a-z0-9.-]|$)".into(),
        Some(port) => format!(":0*{port}([^0-9]|$)"),
    };
    // A host that is written with escapes could be any host.
    Ok(json!({"type": "regex", "pattern": format!(r#"[/@."\\]{host}\.?{end}|https?:/*[^/?#\s"]*[%。]"#)}))
}
