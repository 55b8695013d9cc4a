//! Works out from a call's effects what it may write in its workspace.

use std::path::{Path, PathBuf};

use super::Subject;
use crate::exec::sandbox::Support;
use crate::exec::snapshots::Scope;
use crate::rules::shell::{Access, Command, File, PathScope, as_glob, has_placeholders, shown, within};

/// With any other option, a program may write more than it names, as with `sed -i.bak` or `cp --backup`.
const PLAIN_OPTIONS: &[&str] = &["-r", "-R", "-f", "-v", "-a", "-p"];

pub(super) struct Writes {
    /// The paths that it is known to write, in the workspace or above it. They may hold placeholders.
    targets: Vec<Target>,
    /// Whether it can write nothing else there.
    is_all_known: bool,
    /// Whether it may delete files that it does not name, with no sandbox to shield those that snapshots leave out.
    pub(super) may_delete_unnamed: bool,
}

struct Target {
    path: String,
    /// Whether it also replaces or removes all that is under the path.
    takes_content: bool,
}

impl Writes {
    /// `None` if the call cannot write in its workspace, as far as docket is told.
    pub(super) fn of(subject: &Subject) -> Option<Self> {
        let Subject { spec, caller, resolved, .. } = *subject;
        let declares_writes = spec.paths.iter().any(|(_, access)| *access == Access::Write);
        let mut writes = Self {
            targets: Vec::new(),
            may_delete_unnamed: false,
            is_all_known: !caller.options.may_write_anywhere,
        };
        if let Some(resolved) = resolved.filter(|_| declares_writes || spec.shell_line.is_some()) {
            // Shielding a file in the workspace takes namespaces. Few calls need to ask whether there are any.
            let is_confined = || subject.sandbox.is_some_and(|sandbox| Support::probe(sandbox).namespaces);
            writes.may_delete_unnamed =
                resolved.effects.commands.iter().any(may_delete_unnamed) && !is_confined();
            for command in &resolved.effects.commands {
                writes.add(command, &resolved.workspace, &is_confined);
            }
        }
        (!writes.is_all_known || !writes.targets.is_empty()).then_some(writes)
    }

    fn add(&mut self, command: &Command, workspace: &str, is_confined: &dyn Fn() -> bool) {
        self.is_all_known &= names_all_it_writes(command);
        for file in command.files.iter().filter(|file| file.access == Access::Write) {
            for path in std::iter::once(&file.path).chain(&file.link) {
                let is_inside = within(path, workspace).is_some();
                if !is_inside && !has_placeholders(path) && within(workspace, path).is_none() {
                    continue;
                }
                self.is_all_known &= is_inside
                    && !has_placeholders(path)
                    && file.scope != PathScope::Guess
                    && has_only_plain_options(command);
                // The sandbox shields each file that such a path turns out to be.
                let is_left_to_sandbox = path.split('/').any(is_any_path) && is_confined();
                if file.scope != PathScope::Guess && !is_left_to_sandbox {
                    self.targets
                        .push(Target { path: path.clone(), takes_content: takes_content(command, file) });
                }
            }
        }
    }

    pub(super) fn scope(&self) -> Scope {
        if self.is_all_known { Scope::Paths(self.paths()) } else { Scope::Workspace }
    }

    /// The paths under which all of its known targets lie. Each ends before its first part that is not known.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let known_start = |target: &Target| {
            let names = target.path.split('/').take_while(|name| !has_placeholders(name));
            PathBuf::from(names.collect::<Vec<_>>().join("/"))
        };
        self.targets.iter().map(known_start).collect()
    }

    /// False if it only makes new files. This looks at the disk.
    pub(super) fn may_destroy(&self) -> bool {
        let loses_something = |target: &Target| {
            Path::new(&target.path)
                .symlink_metadata()
                .is_ok_and(|found| !found.is_dir() || target.takes_content)
        };
        !self.is_all_known || self.targets.iter().any(loses_something)
    }

    /// Whether it names this file, given by its absolute path, or takes it along with a folder.
    pub(super) fn reaches(&self, file: &Path) -> bool {
        let file = file.to_string_lossy();
        self.targets.iter().any(|target| {
            let mut names = file.split('/');
            for wanted in target.path.trim_end_matches('/').split('/') {
                match names.next() {
                    Some(_) if is_any_path(wanted) => return true,
                    Some(name) if could_be(wanted, name) => {}
                    _ => return false,
                }
            }
            target.takes_content || names.next().is_none()
        })
    }
}

fn is_known(command: &Command) -> bool {
    command.unknown.is_none() && (command.described || command.program.is_empty() || !command.needs_rule)
}

fn may_delete_unnamed(command: &Command) -> bool {
    let discards = |word: &String| ["clean", "reset", "stash"].contains(&word.as_str());
    !is_known(command) || (command.name() == "git" && command.words.first().is_some_and(discards))
}

fn names_all_it_writes(command: &Command) -> bool {
    // Their descriptions say only where they may read, since a rule allows just their reading forms.
    let writes_unnamed = match (command.name(), command.words.as_slice()) {
        ("git", [first, rest @ ..]) if first == "symbolic-ref" => {
            rest.len() > 1
                || command.options.iter().any(|option| option.spellings.iter().any(|name| name == "-d"))
        }
        ("git", [first, action, ..]) if first == "reflog" => action != "show",
        (name, _) => name == "mktemp",
    };
    is_known(command)
        && command.needs.is_empty()
        && !(command.runs_code || command.writes_here || writes_unnamed)
}

fn has_only_plain_options(command: &Command) -> bool {
    let is_plain = |name: &String| PLAIN_OPTIONS.contains(&name.as_str());
    !command.open_ended && command.options.iter().all(|option| option.spellings.iter().any(is_plain))
}

/// A formatter or git that is given a folder picks its own files there, and passes over keys and data.
fn takes_content(command: &Command, file: &File) -> bool {
    file.scope == PathScope::Tree && !command.runs_code && command.name() != "git"
}

/// Whether nothing is known of this part of a path, so that it could stand for several folders.
fn is_any_path(name: &str) -> bool {
    has_placeholders(name) && shown(name) == "…"
}

fn could_be(wanted: &str, name: &str) -> bool {
    if !has_placeholders(wanted) {
        return wanted == name;
    }
    // The shell's `*` passes over names that start with a dot.
    let is_passed_over = name.starts_with('.') && shown(wanted).starts_with(['*', '?', '[']);
    !is_passed_over && fast_glob::glob_match(as_glob(wanted), name)
}
