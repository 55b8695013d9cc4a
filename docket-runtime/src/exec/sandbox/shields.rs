//! Decides what a command may do to one path, at the moment when it tries.
//!
//! Every path here is absolute, has no links, and is as the command sees it. Nothing is listed in advance, so a
//! command starts as quickly in a large workspace as in a small one, and a file that appears later is covered too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::git::{GitGuard, GitPart, Repository};
use super::kept::{Kept, Why};
use super::run_folder::{Marks, RunFolder};
use super::settings::Setting;
use super::temporary::TemporaryFiles;
use super::view::{Shown, View};
use super::{is_protected_file, is_secret_file, places, stand_in};
use crate::base::platform::{is_read_only, real_path};
use crate::exec::ceiling::Ceiling;
use crate::exec::effects::ResolvedEffects;
use crate::exec::public_files::is_public;
use crate::exec::tool::Context;
use crate::rules::policy::{PolicySet, SHELL_TOOL};
use crate::rules::redact::Redactor;
use crate::rules::shell::{Access, File, PathScope, Surroundings};

/// What is at a path.
pub(super) trait Found {
    fn exists(&self) -> bool;
    fn is_folder(&self) -> bool;
    /// Whether every user of the machine may read it.
    fn is_public(&self) -> bool;
    /// `None` if it is no plain file, or too large to be one of settings.
    fn content(&self) -> Option<Vec<u8>>;
}

pub(super) enum Reading {
    Open,
    /// The command gets this in place of the file's content. It is told if that lacks a setting.
    StandIn(Vec<u8>, Option<Kept>),
    Refused(Kept),
}

#[derive(PartialEq, Eq)]
pub(super) enum Writing {
    Open,
    /// Only git may, and only with content that [`GitGuard`] trusts.
    ByGit,
    /// It decides what git runs, so it is changed only as [`GitGuard`] says.
    InGit(GitPart),
    Refused(Kept),
}

/// Why a file's name keeps it from a command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hidden {
    /// It has a secret file's name, though its content may show that it is none.
    AsSecret,
    ByRule,
}

pub(super) struct Shields {
    pub(super) view: View,
    pub(super) git: GitGuard,
    pub(super) temporary: TemporaryFiles,
    pub(super) settings: Vec<Setting>,
    /// docket's own files, which no access opens.
    pub(super) guarded: Vec<PathBuf>,
    /// Credentials, and what the settings hide.
    pub(super) closed: Vec<PathBuf>,
    /// The limits of the agent's own sandbox, which no access lifts.
    pub(super) ceiling: Option<Arc<Ceiling>>,
    rules: Vec<Arc<PolicySet>>,
    /// Those of the rules that block. No access lifts them either.
    blocks: Vec<PolicySet>,
    role: String,
    resolved: ResolvedEffects,
    redactor: Redactor,
    incidental: Vec<PathBuf>,
    too_large: BTreeSet<PathBuf>,
    /// The settings at the workspace's top, and what those that are links lead to.
    protected: Vec<PathBuf>,
    /// For a worker's linked worktree: its repository, in which it must move no branch.
    pub(super) spared: Option<Repository>,
    /// The files with a secret's name that this command has made. It knows their content anyway.
    made: Mutex<BTreeSet<PathBuf>>,
    /// Where such files are recorded for later commands. A command with extra access may have made real secrets.
    marks: Marks,
    has_extra_access: bool,
}

impl Shields {
    pub(super) fn new(
        context: &Context,
        run: &RunFolder,
        view: View,
        git: GitGuard,
        temporary: TemporaryFiles,
        settings: Vec<Setting>,
    ) -> Self {
        let surroundings = context.resolved.surroundings();
        let mut closed = view.in_home(places::CREDENTIALS);
        closed.extend(context.sandbox.hide.iter().map(|path| real_path(surroundings.absolute(path)).into()));
        let tops = places::WORKSPACE_SETTINGS.split_whitespace().map(|name| view.workspace.join(name));
        let mut protected: Vec<_> = tops.collect();
        for list in [&mut closed, &mut protected] {
            let links = list.iter().filter(|path| path.is_symlink());
            list.extend(links.map(|link| real_path(link).into()).collect::<Vec<PathBuf>>());
        }
        closed.retain(|path| !view.workspace.starts_with(path));
        let guarded = context.guarded.iter().map(PathBuf::from);
        let rules: Vec<_> =
            [context.policies.clone()].into_iter().chain(context.host_rules.clone()).collect();
        Self {
            ceiling: context.ceiling.clone(),
            blocks: rules.iter().filter_map(|set| set.only_blocks()).collect(),
            rules,
            guarded: guarded.filter(|path| !view.workspace.starts_with(path)).collect(),
            role: context.role.clone(),
            resolved: context.resolved.clone(),
            redactor: context.redactor.clone(),
            incidental: view.in_home(places::INCIDENTAL),
            too_large: context.too_large.iter().cloned().collect(),
            spared: Repository::around(&view.workspace)
                .filter(|found| context.spares_branches && found.own != found.common),
            made: Mutex::default(),
            marks: run.workspace_marks(),
            has_extra_access: context.has_extra_access(),
            closed,
            protected,
            view,
            git,
            temporary,
            settings,
        }
    }

    /// For a path that exists.
    pub(super) fn reading(&self, path: &Path, found: &dyn Found) -> Reading {
        let refused = |why| Reading::Refused(Kept::path(why, path));
        if is_below(path, &self.guarded) {
            return refused(Why::Guarded);
        }
        let Some((top, shown)) = self.view.at(path) else { return Reading::Open };
        let is_opened = self.lifts(&self.view.readable, path);
        let is_shown = match shown {
            _ if is_opened && !self.is_blocked(path, Access::Read) => return Reading::Open,
            Shown::System => found.is_public(),
            Shown::Devices => found.is_folder() || is_device(path),
            Shown::Sockets => found.is_folder(),
            Shown::Temporary => self.allows_temporary(path, top, Access::Read),
            // The folder of a path that is yet to be made.
            Shown::Opened { writable: true } => {
                is_below(path, &self.view.readable)
                    || self.view.leads_to_something(path)
                    || self.view.writable.iter().any(|opened| opened.starts_with(path))
                    || self.settings.iter().any(|setting| setting.path == path && !setting.is_trimmed)
            }
            Shown::Workspace
            | Shown::Opened { .. }
            | Shown::Toolchain
            | Shown::Cache { layered: true, .. } => true,
            _ => return Reading::Open,
        };
        // Agents put folders of programs from among their own settings on the `PATH`.
        let is_for_programs =
            *shown == Shown::Toolchain && top.parent().is_some_and(|above| is_below(above, &self.closed));
        if !is_shown || is_below(path, &self.closed) && !is_for_programs {
            return refused(Why::Absent);
        }
        let is_the_users = matches!(shown, Shown::Workspace | Shown::Opened { .. });
        match self.hidden(path, is_the_users).filter(|_| !found.is_folder()) {
            None => Reading::Open,
            Some(Hidden::ByRule) => {
                let why = if self.is_blocked(path, Access::Read) { Why::Blocked } else { Why::Absent };
                Reading::StandIn(Vec::new(), Some(Kept::path(why, path)))
            }
            Some(Hidden::AsSecret) => self.reading_secret(path, found),
        }
    }

    fn reading_secret(&self, path: &Path, found: &dyn Found) -> Reading {
        let kept = Kept::path(Why::Secret, path);
        let Some(content) = found.content() else { return Reading::StandIn(Vec::new(), Some(kept)) };
        if self.was_made(path, &content) || is_public(path, &content) {
            return Reading::Open;
        }
        let text = String::from_utf8_lossy(&content);
        let (shown, lacks_setting) = match path.ends_with(".npmrc") {
            true => (stand_in::without_secret_lines(&text, &self.redactor), true),
            false => stand_in::plain_settings(&text, &self.redactor),
        };
        match shown.into_bytes() {
            shown if shown == content => Reading::Open,
            shown => Reading::StandIn(shown, lacks_setting.then_some(kept)),
        }
    }

    /// For making, changing, renaming or removing it.
    pub(super) fn writing(&self, path: &Path, found: &dyn Found) -> Writing {
        let refused = |why| Writing::Refused(Kept::path(why, path).incidental(self.is_incidental(path)));
        if is_below(path, &self.guarded) {
            return refused(Why::Guarded);
        }
        let Some((top, shown)) = self.view.at(path) else { return refused(Why::ReadOnly) };
        let is_real = matches!(shown, Shown::Workspace | Shown::Temporary | Shown::Opened { .. });
        if is_real && self.ceiling.as_ref().is_some_and(|ceiling| !ceiling.allows_write(path)) {
            return refused(Why::Ceiling);
        }
        // The guard learns from this what the command changes, so it is asked even where access was given.
        let git_part = (is_real && *shown != Shown::Temporary).then(|| self.git.part(path)).flatten();
        let leads_to_opened =
            || !found.exists() && self.view.writable.iter().any(|opened| opened.starts_with(path));
        let is_writable = match shown {
            _ if self.lifts(&self.view.writable, path) || leads_to_opened() => {
                return if self.is_blocked(path, Access::Write) {
                    refused(Why::Protected)
                } else {
                    Writing::Open
                };
            }
            Shown::Memory | Shown::Terminals | Shown::Cache { .. } => return Writing::Open,
            Shown::Devices if is_device(path) => return Writing::Open,
            Shown::Home(_) if !self.stands_for_documents(path, top) => return Writing::Open,
            Shown::Temporary => self.allows_temporary(path, top, Access::Write),
            Shown::Opened { writable } => *writable && is_below(path, &self.view.writable),
            Shown::Workspace => self.spared.as_ref().is_none_or(|spared| moves_no_branch(path, spared)),
            _ => false,
        };
        // Programs give their passing files random names, so only the whole folder is worth asking for.
        if !is_writable && matches!(shown, Shown::Opened { .. }) && self.lifts(&[top.to_owned()], path) {
            return Writing::Refused(Kept::path(Why::ReadOnly, top));
        }
        if !is_writable || is_below(path, &self.closed) {
            return refused(Why::ReadOnly);
        }
        if self.too_large.contains(path) {
            return refused(Why::TooLarge);
        }
        let is_the_users = *shown != Shown::Temporary;
        match git_part {
            Some(GitPart::Free) => return Writing::Open,
            Some(part) => return Writing::InGit(part),
            None => {}
        }
        let file = file_at(path, Access::Write);
        let has_defaults = is_the_users && !is_in_package(path, top);
        let is_protected = is_protected_file(&file, &self.surroundings()) || self.is_protected_at_top(path);
        let is_blocked = self.is_blocked(path, Access::Write);
        if is_protected && !has_defaults && !is_blocked {
            return Writing::Open;
        }
        let is_secret = is_secret_file(&file, &self.surroundings()) && !is_blocked;
        if is_protected || !is_secret && self.is_restricted(&file, true) {
            return Writing::ByGit;
        }
        if is_secret {
            let is_own =
                || !found.exists() || found.content().is_some_and(|content| self.was_made(path, &content));
            return match has_defaults && !found.is_folder() {
                true if self.git.was_tracked(path) => Writing::ByGit,
                true if !is_own() => refused(Why::Protected),
                _ => Writing::Open,
            };
        }
        match self.is_restricted(&file, false) {
            true if !self.git.was_tracked(path) => refused(Why::Protected),
            _ => Writing::Open,
        }
    }

    /// Whether moving a folder from above `old` to above `new` leaves this entry of it as shielded as it was.
    pub(super) fn may_carry(&self, old: &Path, new: &Path, found: &dyn Found, missing: &dyn Found) -> bool {
        let is_free = |path: &Path, found: &dyn Found| self.writing(path, found) == Writing::Open;
        let stays_hidden = || self.hidden(new, self.is_the_users(new)).is_some();
        match self.reading(old, found) {
            Reading::Open => is_free(old, found) == is_free(new, missing),
            Reading::StandIn(..) => stays_hidden(),
            Reading::Refused(_) => false,
        }
    }

    /// Whether nothing below this path can be shielded, so that a folder there moves without being searched.
    pub(super) fn is_unshielded_below(&self, path: &Path) -> bool {
        matches!(self.view.at(path), Some((_, Shown::Home(_) | Shown::Memory | Shown::Cache { .. })))
    }

    /// Whether a mount, or one of docket's own files, would move along with this path.
    pub(super) fn is_pinned(&self, path: &Path) -> bool {
        self.view.leads_to_something(path) || self.guarded.iter().any(|guarded| guarded.starts_with(path))
    }

    /// Whether a link at this path could give shielded files a second name that no rule knows.
    pub(super) fn must_be_no_link(&self, path: &Path) -> bool {
        places::HOLD_SETTINGS.iter().any(|name| path.ends_with(name))
            && self
                .view
                .at(path)
                .is_some_and(|(top, shown)| *shown == Shown::Workspace && !is_in_package(path, top))
            && !self.lifts(&self.view.writable, path)
    }

    pub(super) fn is_in_package(&self, path: &Path) -> bool {
        self.view.at(path).is_some_and(|(top, shown)| *shown == Shown::Workspace && is_in_package(path, top))
    }

    /// Records that the command has made this path.
    pub(super) fn made(&self, path: &Path) {
        match self.view.at(path) {
            Some((top, Shown::Temporary)) if path.parent() == Some(top) => self.temporary.add(path),
            // What lies deeper than a tool's settings is its own state, such as a browser's profile.
            Some((home, Shown::Home(_)))
                if !self.is_incidental(path) && path.ancestors().take(4).any(|above| above == home) =>
            {
                _ = self.made.lock().insert(path.to_owned())
            }
            Some((top, Shown::Workspace))
                if !is_in_package(path, top)
                    && is_secret_file(&file_at(path, Access::Read), &self.surroundings()) =>
            {
                self.made.lock().insert(path.to_owned());
            }
            _ => {}
        }
    }

    /// Lets later commands read the files with a secret's name that this one has made, as long as nobody changes
    /// them. Returns the files that it has left in the scratch home.
    pub(super) fn hand_over(&self, content_of: impl Fn(&Path) -> Option<Vec<u8>>) -> Vec<Kept> {
        self.temporary.mark_sockets();
        let mut left = Vec::new();
        for path in std::mem::take(&mut *self.made.lock()) {
            let Some(content) = content_of(&path) else { continue };
            if matches!(self.view.at(&path), Some((_, Shown::Home(_)))) {
                left.push(Kept::path(Why::ScratchHome, &path));
            } else if !self.has_extra_access {
                self.marks.add(&made_fact(&path, &content));
            }
        }
        left
    }

    /// What the command misses if it looks for this path in vain.
    pub(super) fn missed(&self, path: &Path, access: Access) -> Option<Kept> {
        let is_own = matches!(
            self.view.at(path),
            Some((_, Shown::Processes | Shown::Terminals | Shown::Cache { layered: true, .. }))
        );
        let looked_for = if access == Access::Write { path.parent()? } else { path };
        if is_own
            || self.view.shows_real(path)
            || self.view.leads_to_something(looked_for)
            || !looked_for.exists()
        {
            return None;
        }
        // Only in a cache might a command miss something that it needs, such as a model.
        let is_incidental = self.is_incidental(path);
        let kept = match access {
            _ if is_below(path, &self.guarded) => Kept::path(Why::Guarded, path),
            _ if is_incidental && !path.iter().any(|name| name == ".cache") => return None,
            Access::Read => Kept {
                shown_as: Some(path.display().to_string()),
                ..Kept::path(Why::Absent, self.project_of(path))
            },
            Access::Write if is_read_only(looked_for) => return None,
            Access::Write => Kept::path(Why::ReadOnly, path),
        };
        Some(kept.incidental(is_incidental || path.starts_with("/run")))
    }

    /// A tool that wants a project's manifest will next want the rest of that project, and look for it unseen.
    fn project_of<'p>(&self, path: &'p Path) -> &'p Path {
        let is_manifest = places::MANIFESTS.iter().any(|name| path.ends_with(name));
        path.parent().filter(|folder| is_manifest && !self.view.leads_to_something(folder)).unwrap_or(path)
    }

    /// Whether a rule blocks every use of the program with this name.
    pub(super) fn blocks_program(&self, path: &Path) -> bool {
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
        self.blocks.iter().any(|set| set.names_program(&self.role, name, &self.surroundings()))
    }

    /// Whether reading this file would be a way to start a blocked program under another name.
    pub(super) fn is_blocked_copy(&self, path: &Path) -> bool {
        matches!(self.view.at(path), Some((_, Shown::System | Shown::Toolchain))) && self.blocks_program(path)
    }

    /// Whether the path is in a git folder, and no access has opened it.
    pub(super) fn is_in_git(&self, path: &Path) -> bool {
        self.is_the_users(path) && !self.lifts(&self.view.writable, path) && self.git.part(path).is_some()
    }

    fn hidden(&self, path: &Path, is_the_users: bool) -> Option<Hidden> {
        let file = file_at(path, Access::Read);
        let is_named = self.is_restricted(&file, false);
        if !is_named && !is_the_users {
            return None;
        }
        let hidden = match is_secret_file(&file, &self.surroundings()) {
            true if is_named && self.is_blocked(path, Access::Read) => Hidden::ByRule,
            true if is_the_users && !self.is_in_package(path) => Hidden::AsSecret,
            false if is_named => Hidden::ByRule,
            _ => return None,
        };
        let is_left_out = !(is_named && self.is_restricted(&file, true)) && self.git.was_tracked(path);
        (!is_left_out).then_some(hidden)
    }

    fn is_the_users(&self, path: &Path) -> bool {
        matches!(self.view.at(path), Some((_, Shown::Workspace | Shown::Opened { .. })))
    }

    fn is_restricted(&self, file: &File, tracked: bool) -> bool {
        let surroundings = self.resolved.surroundings();
        self.rules
            .iter()
            .any(|set| set.restricts(&self.role, SHELL_TOOL, file.clone(), tracked, &surroundings))
    }

    fn is_protected_at_top(&self, path: &Path) -> bool {
        is_below(path, &self.protected) && !path.starts_with(self.view.workspace.join(".claude/worktrees"))
            || self.git.is_hook(path)
    }

    fn is_blocked(&self, path: &Path, access: Access) -> bool {
        let blocks = |set: &PolicySet| {
            set.restricts(&self.role, SHELL_TOOL, file_at(path, access), false, &self.surroundings())
        };
        self.blocks.iter().any(blocks)
    }

    fn surroundings(&self) -> Surroundings<'_> {
        self.resolved.surroundings()
    }

    /// Opening the workspace or the home, or a folder above one, lifts no shield inside.
    fn lifts(&self, opened: &[PathBuf], path: &Path) -> bool {
        let View { workspace, home, .. } = &self.view;
        opened
            .iter()
            .any(|top| path.starts_with(top) && !workspace.starts_with(top) && !home.starts_with(top))
    }

    fn allows_temporary(&self, path: &Path, top: &Path, access: Access) -> bool {
        let opened = if access == Access::Read { &self.view.readable } else { &self.view.writable };
        match path.ancestors().find(|entry| entry.parent() == Some(top)) {
            Some(entry) => self.temporary.allows(path, entry, access) || is_below(path, opened),
            None => access == Access::Read,
        }
    }

    /// Whether the user has a file or folder of their own under this name, which a command must not seem to change.
    fn stands_for_documents(&self, path: &Path, home: &Path) -> bool {
        let entry = path.ancestors().find(|entry| entry.parent() == Some(home));
        let is_dotted =
            |entry: &Path| entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        entry.is_none_or(|entry| !is_dotted(entry) && !self.is_incidental(path) && entry.exists())
    }

    fn is_incidental(&self, path: &Path) -> bool {
        // Python saves bytecode where it can, and pnpm tries each folder above the project for its store.
        let is_a_try =
            |name: &std::ffi::OsStr| name == "__pycache__" || name.as_encoded_bytes().starts_with(b"_tmp_");
        let is_installed = matches!(self.view.at(path), Some((_, Shown::Toolchain)));
        path.iter().any(is_a_try)
            || is_below(path, &self.incidental) && !is_installed && !is_below(path, &self.closed)
    }

    fn was_made(&self, path: &Path, content: &[u8]) -> bool {
        self.made.lock().contains(path) || self.marks.has(&made_fact(path, content))
    }
}

fn made_fact(path: &Path, content: &[u8]) -> String {
    format!("made {} {}", hex::encode(Sha256::digest(content)), path.display())
}

fn file_at(path: &Path, access: Access) -> File {
    // To the rules, some control characters stand for the unknown parts of a word.
    let path = path.to_string_lossy().replace(|c: char| c.is_ascii_control(), "_");
    File { path, access, scope: PathScope::Entry, link: None }
}

fn is_below(path: &Path, tops: &[PathBuf]) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    tops.iter().any(|top| {
        let top = top.as_os_str().as_encoded_bytes();
        path.strip_prefix(top)
            .is_some_and(|rest| top == b"/" || rest.first().is_none_or(|next| *next == b'/'))
    })
}

fn is_device(path: &Path) -> bool {
    places::DEVICES.iter().any(|device| path == Path::new(device))
}

fn is_in_package(path: &Path, top: &Path) -> bool {
    let inside = path.strip_prefix(top).unwrap_or(path);
    inside.iter().any(|name| places::PACKAGE_FOLDERS.iter().any(|folder| name == *folder))
}

/// Or a worker could put its work on the main branch without a review.
fn moves_no_branch(path: &Path, Repository { common, own, .. }: &Repository) -> bool {
    !path.starts_with(common) || is_below(path, &[own.clone(), common.join("objects"), common.join("lfs")])
}
