//! Tells changes to a git folder as people think of them: commits, branches and what is staged.

use std::collections::BTreeSet;
use std::path::Path;

use super::git::is_object;
use super::git_reader::GitReader;
use super::history::{History, net_changes};
use crate::exec::snapshots::{MovedRef, Snapshots};

const MOST_SUBJECTS: usize = 5;
const OTHER_FILES: &str = "git's own records";

/// A path in a git folder, and whether something is there before and after a change.
pub(super) type Changed<'a> = (&'a Path, bool, bool);

pub(super) fn short(id: &str) -> &str {
    id.get(..7).unwrap_or(id)
}

/// What people call the file with this name in a git folder.
pub(super) fn part_at(name: &str) -> String {
    let name = name.strip_prefix("logs/").unwrap_or(name);
    let kinds = [
        ("refs/heads/", "branch"),
        ("refs/tags/", "tag"),
        ("refs/remotes/", "remote branch"),
        ("hooks/", "the hook"),
    ];
    if let Some(named) =
        kinds.iter().find_map(|(start, kind)| Some(format!("{kind} {}", name.strip_prefix(start)?)))
    {
        return named;
    }
    match name.rsplit('/').next().unwrap_or(name) {
        "HEAD" => "HEAD",
        "index" => "what is staged",
        "stash" => "the stash",
        "packed-refs" => "the list of packed branches",
        "config" => "git's settings",
        _ if name.starts_with("refs/") => name,
        _ => OTHER_FILES,
    }
    .to_owned()
}

/// What an undo that makes these changes does to the repository.
pub(super) fn of_undo(
    history: &History,
    repository: &Path,
    reader: &GitReader,
    changed: &[Changed],
) -> Vec<String> {
    let tell = |MovedRef { name, before, after }: &MovedRef| match (before, after) {
        (Some(before), Some(after)) if name != "refs/stash" => {
            format!(
                "{} goes back to {}{}",
                part_at(name),
                short(before),
                commits_between(reader, after, before)
            )
        }
        (Some(before), _) => format!("{} comes back, at {}", part_at(name), short(before)),
        (None, _) => format!("{} is removed", part_at(name)),
    };
    summary(history, repository, changed, tell, |part| part.to_owned())
}

/// What the calls did to each repository, after the name of its git folder.
pub(in crate::exec::snapshots) fn of_calls(
    history: &History,
    snapshots: &Snapshots,
) -> Vec<(String, String)> {
    let repositories: BTreeSet<_> =
        history.paths.keys().filter_map(|path| history.repository_of(path)).collect();
    let mut lines = Vec::new();
    for repository in repositories {
        let reader = GitReader::of(repository);
        let mut changed = Vec::new();
        for (path, changes) in history.paths.iter().filter(|(path, _)| path.starts_with(repository)) {
            let mut changes = changes.clone();
            if path.ends_with("index") {
                reader.ignore_refreshes(snapshots, path, &mut changes, &mut None);
            }
            let net = net_changes(&changes);
            changed.extend(net.iter().map(|it| (path.as_path(), it.before.is_some(), it.after.is_some())));
        }
        let tell = |MovedRef { name, before, after }: &MovedRef| match (before, after) {
            (Some(before), Some(after)) if name != "refs/stash" => {
                let commits = commits_between(&reader, before, after);
                format!("{} moved from {} to {}{commits}", part_at(name), short(before), short(after))
            }
            (_, Some(after)) => format!("{} was set to {}", part_at(name), short(after)),
            (before, None) => {
                format!("{} was deleted, at {}", part_at(name), short(before.as_deref().unwrap_or_default()))
            }
        };
        let told = summary(history, repository, &changed, tell, |part| format!("changed: {part}"));
        lines.extend(told.into_iter().map(|line| (history.shown(repository), line)));
    }
    lines
}

fn summary(
    history: &History,
    repository: &Path,
    changed: &[Changed],
    tell_ref: impl Fn(&MovedRef) -> String,
    tell_part: impl Fn(&str) -> String,
) -> Vec<String> {
    match changed.first() {
        None => return Vec::new(),
        Some((path, before, after)) if *path == repository && before != after => {
            return vec![tell_part("the whole repository")];
        }
        Some(_) => {}
    }
    let refs = if history.is_main_repository(repository) { &history.refs[..] } else { &[] };
    let mut parts = BTreeSet::new();
    for (path, ..) in changed.iter().filter(|(path, ..)| !is_object(repository, path)) {
        let name = path.strip_prefix(repository).unwrap_or(path).to_string_lossy();
        let holds_others = changed.iter().any(|(other, ..)| other.parent() == Some(path));
        if !holds_others && (!name.starts_with("logs/") || name == "logs/refs/stash") {
            parts.insert(part_at(&name));
        }
    }
    parts.retain(|part| part != OTHER_FILES && !refs.iter().any(|moved| part_at(&moved.name) == *part));
    let lines: Vec<_> = refs.iter().map(tell_ref).chain(parts.iter().map(|part| tell_part(part))).collect();
    if lines.is_empty() { vec![tell_part(OTHER_FILES)] } else { lines }
}

/// The commits that a branch gains and loses when it moves, such as `, dropping 1 commit ("Fix it")`.
fn commits_between(reader: &GitReader, from: &str, to: &str) -> String {
    let tell = |verb: &str, subjects: Vec<String>| {
        let listed: Vec<_> =
            subjects.iter().take(MOST_SUBJECTS).map(|subject| format!("\"{subject}\"")).collect();
        match subjects.len() {
            0 => String::new(),
            1 => format!(", {verb} 1 commit ({})", listed[0]),
            count if count <= MOST_SUBJECTS => format!(", {verb} {count} commits ({})", listed.join(", ")),
            count => format!(", {verb} {count} commits ({}, …)", listed.join(", ")),
        }
    };
    tell("gaining", reader.commits(to, from)) + &tell("dropping", reader.commits(from, to))
}
