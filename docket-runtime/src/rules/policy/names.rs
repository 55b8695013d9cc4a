//! Lists of roles and of tools, as people write them: with `!` for an exception, and, where a rule
//! restricts, with the spellings that other programs use.

use super::Problem;
use super::glob::{Glob, alternatives};
use super::host_names::{self, TOOLS};
use super::matcher::{MatchMode, Matcher};
use super::node::Node;

/// A rule's `applies_to`.
#[derive(Debug)]
pub(super) struct Roles {
    pub(super) written: Vec<String>,
    pub(super) names: Names,
}

/// The names that match one of `included` and none of `excluded`.
#[derive(Debug, Default)]
pub(super) struct Names {
    pub(super) included: Vec<Glob>,
    pub(super) excluded: Vec<Glob>,
}

/// Gives the globs that one entry of a list stands for.
type Spell = fn(&str, MatchMode) -> Result<Vec<Glob>, String>;

impl Names {
    fn read(list: &Node, mode: MatchMode, spell: Spell) -> Result<Self, Problem> {
        let read_entry = |text: &str| {
            let mut names = Self::default();
            for name in separate(text, mode) {
                match name.strip_prefix('!').map(str::trim) {
                    _ if name.is_empty() => return Err("this text is blank; fill it in".to_owned()),
                    Some(exception) => names.excluded.extend(spell(exception, mode.opposite())?),
                    None => names.included.extend(spell(name, mode)?),
                }
            }
            Ok(names)
        };
        let mut all = Self::default();
        for entry in list.one_or_list(|entry| entry.parsed(read_entry))? {
            all.included.extend(entry.included);
            all.excluded.extend(entry.excluded);
        }
        if mode == MatchMode::Broad && all.included.is_empty() {
            all.included.extend(Glob::new("*"));
        }
        if mode == MatchMode::Broad
            && !all.excluded.is_empty()
            && Glob::are_within(&all.included, &all.excluded)
        {
            return Err(list
                .problem("its `!` entries leave out all that it names, so it can never match; remove one"));
        }
        Ok(all)
    }

    pub(super) fn matches(&self, name: &str, mode: MatchMode) -> bool {
        self.included.iter().any(|glob| glob.matches(name, mode))
            && !self.excluded.iter().any(|glob| glob.matches(name, mode.opposite()))
    }
}

/// Where a rule restricts, `a, b` and `a|b` name both.
fn separate(text: &str, mode: MatchMode) -> Vec<&str> {
    let may_be_several = mode == MatchMode::Broad && !text.contains(['{', '[', '(']);
    let several = text.split([',', '|']).map(str::trim).filter(|name| may_be_several && !name.is_empty());
    Some(several.collect::<Vec<_>>()).filter(|names| !names.is_empty()).unwrap_or_else(|| vec![text.trim()])
}

impl Roles {
    pub(super) fn everyone() -> Self {
        let names = Names { included: Glob::new("*").into_iter().collect(), excluded: Vec::new() };
        Self { written: vec!["*".into()], names }
    }

    pub(super) fn read(list: &Node, mode: MatchMode) -> Result<Self, Problem> {
        let written = list.one_or_list(|role| Ok(role.text()?.trim().to_owned()))?;
        let mut names = Names::read(list, mode, spell_role)?;
        // A role may have a comma in its own name.
        let whole = written.iter().filter(|role| role.contains([',', '|']) && !role.contains('!'));
        names.included.extend(whole.filter_map(|role| Glob::new(role).ok()));
        Ok(Self { written, names })
    }
}

/// The `names` of a `tool` match.
pub(super) fn read_tools(list: &Node, mode: MatchMode) -> Result<Matcher, Problem> {
    let Names { included, excluded } = Names::read(list, mode, spell_tool)?;
    if excluded.is_empty() {
        return Ok(Matcher::Tool(included));
    }
    Ok(Matcher::All(vec![Matcher::Tool(included), Matcher::Not(Box::new(Matcher::Tool(excluded)))]))
}

/// Where a rule restricts, the `.*` of a regular expression also counts as `*`.
fn spell_any_name(name: &str, mode: MatchMode) -> Result<Vec<Glob>, String> {
    if mode == MatchMode::Broad && name.starts_with('^') {
        let bare = name.trim_matches(['^', '$']).replace(".*", "*");
        return Err(format!("names are globs, not regular expressions; write {bare:?}"));
    }
    // `github.*` is a sound glob as it is, and must not grow to cover `github_search`.
    let is_regex = name.starts_with(".*") || name.contains("_.*") || name.contains("-.*");
    let as_glob = (mode == MatchMode::Broad && is_regex).then(|| name.replace(".*", "*"));
    [name].into_iter().chain(as_glob.as_deref()).map(Glob::new).collect()
}

/// Where a rule restricts, `all` also means every role, and `support.*` also means `support*`.
fn spell_role(name: &str, mode: MatchMode) -> Result<Vec<Glob>, String> {
    let mut globs = spell_any_name(name, mode)?;
    if mode == MatchMode::Broad {
        if ["all", "any", "everyone"].iter().any(|word| word.eq_ignore_ascii_case(name)) {
            globs.push(Glob::new("*")?);
        } else if name.contains(".*") {
            globs.push(Glob::new(&name.replace(".*", "*"))?);
        }
    }
    Ok(globs)
}

fn spell_tool(name: &str, mode: MatchMode) -> Result<Vec<Glob>, String> {
    let mut globs = spell_any_name(name, mode)?;
    if mode == MatchMode::Narrow {
        return Ok(globs);
    }
    check_tool_name(name)?;
    let mut others = Vec::new();
    for glob in &globs {
        for name in alternatives(glob.as_str()).unwrap_or_default() {
            others.extend(renamed_by_hooks(&name).map(str::to_owned));
            others.extend(as_mcp_tool(&name));
        }
    }
    others.dedup();
    globs.extend(others.iter().filter_map(|other| Glob::new(other).ok()));
    Ok(globs)
}

fn check_tool_name(name: &str) -> Result<(), String> {
    let is_possible = |c: char| c.is_ascii_alphanumeric() || r"_-.:/@*?{,}\".contains(c);
    let outside_brackets = name.split(['[', ']']).step_by(2).flat_map(str::chars);
    let Some(stray) = outside_brackets.into_iter().find(|c| !is_possible(*c)) else { return Ok(()) };
    let fix = match name.strip_suffix(')').and_then(|name| name.split_once('(')) {
        Some((tool, command)) if tool.eq_ignore_ascii_case(super::SHELL_TOOL) => {
            let command = command.trim_end_matches(['*', ':', ' ']);
            format!(r#"write {{"type": "command", "commands": [{command:?}]}}"#)
        }
        _ => r#"give the name alone, as a glob such as "crm_*" or "{pay,refund}", and use a "command", "path" or "argument" match for the rest"#.into(),
    };
    Err(format!("no tool has {stray:?} in its name, so this can never match; {fix}"))
}

/// docket's names for the hosts' tools that `name` spells out. A loose glob such as `create*` names none.
fn renamed_by_hooks(name: &str) -> impl Iterator<Item = &'static str> {
    let glob = Glob::new(name)
        .ok()
        .filter(|glob| glob.is_literal() || host_names::is_compound(glob.required_text().trim_matches('_')));
    let is_named = move |theirs: &str| {
        theirs == name
            || glob
                .as_ref()
                .is_some_and(|glob| glob.matches(theirs, MatchMode::Broad) && host_names::is_compound(theirs))
    };
    host_names::pairs(TOOLS).filter(move |(_, theirs)| is_named(theirs)).map(|(ours, _)| ours)
}

/// docket calls an MCP tool `mcp__SERVER__TOOL`. Gemini writes `mcp_SERVER_TOOL`, Copilot `SERVER-TOOL`
/// and Cursor `MCP:TOOL`, and Claude Code writes `mcp__SERVER` for all of a server's tools.
fn as_mcp_tool(name: &str) -> Vec<String> {
    let split_at_each = |name: &str, separator: char| {
        name.match_indices(separator)
            .map(|(at, _)| format!("mcp__{}__{}", &name[..at], &name[at + 1..]))
            .collect()
    };
    if let Some(server) = name.strip_prefix("mcp__") {
        (!server.contains("__")).then(|| format!("{name}__*")).into_iter().collect()
    } else if let Some(rest) = name.strip_prefix("mcp_") {
        split_at_each(rest, '_')
    } else if let Some(tool) = name.strip_prefix("MCP:") {
        vec![format!("mcp__*__{tool}")]
    } else {
        split_at_each(name, '-')
    }
}
