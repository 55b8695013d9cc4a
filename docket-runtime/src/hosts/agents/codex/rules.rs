//! Codex's exec policy: the `prefix_rule` calls in its `.rules` files.

use std::path::Path;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::hosts::Host;
use crate::hosts::host_rules::process::HostProcess;
use crate::hosts::host_rules::{HostCall, HostVerdict};
use crate::hosts::setup::settings::{self, strings};

const SYSTEM_FOLDER: &str = "/etc/codex";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RulesFile {
    #[serde(default)]
    calls: Vec<Statement>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Statement {
    PrefixRule(PrefixRule),
    HostExecutable(IgnoredAny),
    NetworkRule(IgnoredAny),
}

#[derive(Deserialize)]
struct PrefixRule {
    /// Each item is a word, or a list of alternatives.
    pattern: Vec<Value>,
    decision: Option<String>,
}

pub(super) fn verdict(call: &HostCall, process: &HostProcess) -> Result<HostVerdict, String> {
    Ok(verdicts(call, process)?.into_iter().fold(HostVerdict::Free, HostVerdict::max))
}

/// Whether no rule matches the line, not even one that allows, and Codex's own check for a forced `rm` would pass it.
pub(super) fn is_indifferent(call: &HostCall, process: &HostProcess) -> bool {
    verdicts(call, process).is_ok_and(|verdicts| verdicts.is_empty()) && !forces_removal(call)
}

pub(super) fn forces_removal(call: &HostCall) -> bool {
    let forces = |word: &String| word.starts_with('-') && word.contains('f');
    call.commands().iter().any(|command| command.program == "rm" && command.arguments.iter().any(forces))
}

/// One for each rule that matches, and for each file that cannot be read.
fn verdicts(call: &HostCall, process: &HostProcess) -> Result<Vec<HostVerdict>, String> {
    if call.line().is_none() {
        return Ok(Vec::new());
    }
    let own = Host::Codex.settings_folder()?;
    // An organisation's rules are in its requirements, of which Codex keeps a copy.
    let requirements = Path::new(SYSTEM_FOLDER).join("requirements.toml");
    for file in settings::files_in(&own, "-cache.json")?.iter().chain([&requirements]) {
        if settings::read_text(file)?.contains("prefix_rules") {
            return Err(format!("docket cannot read the rules in {}", file.display()));
        }
    }
    let mut folders = vec![SYSTEM_FOLDER.into()];
    if !process.has_option("--ignore-rules") {
        let project = &call.event.project;
        let depth = project.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        folders.extend(project.ancestors().take(depth + 1).map(|folder| folder.join(".codex")).chain([own]));
    }
    let mut verdicts = Vec::new();
    for folder in folders {
        for file in settings::files_in(&folder.join("rules"), ".rules")? {
            verdicts
                .extend(verdicts_of_file(call, &file).unwrap_or_else(|why| vec![HostVerdict::Unknown(why)]));
        }
    }
    Ok(verdicts)
}

fn verdicts_of_file(call: &HostCall, file: &Path) -> Result<Vec<HostVerdict>, String> {
    let statements = parse(&settings::read_text(file)?)
        .ok_or_else(|| format!("{} holds more than plain `prefix_rule` calls", file.display()))?;
    let commands = call.command_words();
    let mut verdicts = Vec::new();
    for statement in statements {
        let Statement::PrefixRule(PrefixRule { pattern, decision }) = statement else { continue };
        if let (Some("forbidden"), [programs]) = (decision.as_deref(), &pattern[..]) {
            strings(programs).for_each(|program| call.deny_in_sandbox(program, &file.display().to_string()));
        }
        if decision.as_deref().is_some_and(|decision| decision != "allow") {
            let word = |choices: &Value| match strings(choices).collect::<Vec<_>>()[..] {
                [only] => only.to_owned(),
                ref several => format!("{{{}}}", several.join(",")),
            };
            call.restrict_in_code(
                &pattern.iter().map(word).collect::<Vec<_>>().join(" "),
                &file.display().to_string(),
            );
        }
        let starts_with_pattern = |words: &Vec<String>| {
            words.len() >= pattern.len()
                && pattern
                    .iter()
                    .zip(words)
                    .all(|(wanted, word)| strings(wanted).any(|wanted| wanted == word))
        };
        if commands.iter().any(starts_with_pattern) {
            let (rule, file) = (Value::from(pattern), file.display());
            verdicts.push(match decision.as_deref() {
                None | Some("allow") => HostVerdict::Free,
                Some("forbidden") => HostVerdict::Deny(format!("{rule} is forbidden by {file}")),
                Some(_) => HostVerdict::Ask(format!("{file} asks about {rule}")),
            });
        }
    }
    Ok(verdicts)
}

/// The files are Starlark. A call whose arguments are literals is a TOML table but for its brackets, so it is
/// read as one. Variables, loops and functions then fail to parse.
fn parse(starlark: &str) -> Option<Vec<Statement>> {
    let tokens = Regex::new(r#""(?:\\.|[^"\\])*"|'[^'\n]*'|#.*|([a-z_]+) *\(|\)"#).ok()?;
    let as_toml = |token: &Captures| match (token.get(1), &token[0]) {
        (Some(function), _) => format!("[[calls]]\n{} = {{", function.as_str()),
        (None, ")") => "}".to_owned(),
        (None, text_or_comment) => text_or_comment.to_owned(),
    };
    Some(toml::from_str::<RulesFile>(&tokens.replace_all(starlark, as_toml)).ok()?.calls)
}
