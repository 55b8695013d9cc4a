//! How far beyond the sandbox a command gets, and what its grant is bound to.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::ResolvedCall;
use crate::exec::disk::Found;
use crate::exec::sandbox::is_system_path;
use crate::rules::policy::{Judgement, SHELL_TOOL};
use crate::rules::shell::{
    Access, Command, File, PathScope, SandboxAccess, Surroundings, has_placeholders, within,
};

impl ResolvedCall<'_> {
    /// What the call itself asks for, in the `access` argument of the built-in `bash`.
    pub(in crate::checkpoint) fn asked_access(&self) -> SandboxAccess {
        let asked =
            self.arguments.get("access").filter(|_| self.spec.is_builtin && self.spec.shell_line.is_some());
        asked.and_then(|asked| serde::Deserialize::deserialize(asked).ok()).unwrap_or_default()
    }

    /// What the rules give; and if `approved`, what was asked for and what the commands need. Paths are absolute.
    pub(in crate::checkpoint) fn access(&self, judgement: &Judgement, approved: bool) -> SandboxAccess {
        let mut access = if approved { self.asked_access() } else { SandboxAccess::default() };
        let Some(resolved) = self.resolved.filter(|_| self.spec.is_builtin && self.spec.shell_line.is_some())
        else {
            return access;
        };
        let surroundings = resolved.surroundings();
        let commands = &resolved.effects.commands;
        let given: Vec<_> = judgement
            .coverage
            .commands
            .iter()
            .map(|(rules, _)| {
                rules.iter().fold(SandboxAccess::default(), |mut all, rule| {
                    all.add(&rule.sandbox);
                    all
                })
            })
            .collect();
        // One sandbox holds the whole line, so what one command is given, all of them have.
        let others = |number: usize, is_suspect: fn(&Command) -> bool| {
            commands
                .iter()
                .enumerate()
                .filter(move |(other, command)| *other != number && command.needs_rule && is_suspect(command))
                .map(|(other, _)| other)
        };
        // What passes only as contained could use any access that another command of its line has.
        let is_given_nothing = judgement.coverage.relies_on_contained && !approved;
        for (number, command) in commands.iter().enumerate().filter(|_| !is_given_nothing) {
            let may_run_code = |command: &Command| command.runs_code || !command.described;
            let has_it_too = |other: usize| {
                let mut both = given[other].clone();
                both.add(&given[number]);
                both == given[other]
            };
            if !given[number].is_empty() && others(number, may_run_code).all(has_it_too) {
                access.add(&given[number]);
            }
            let is_alone = || others(number, |command| command.runs_code).next().is_none();
            if approved && !command.needs.is_empty() {
                // Credentials go beside the workspace's code only if the call asks for them outright.
                let mut needs = if is_alone() {
                    command.needs.clone()
                } else {
                    SandboxAccess { network: command.needs.network, ..SandboxAccess::default() }
                };
                needs.read.retain(|path| self.machine.found_at(&surroundings.absolute(path)).is_some());
                needs.env.retain(|name| self.machine.has_variable(name));
                // The look-ups above happen either way, since a server, whose rules may differ, needs their results.
                if given[number].is_empty() {
                    access.add(&needs);
                }
            }
            for file in command.files.iter().filter(|file| approved || file.scope != PathScope::Guess) {
                let openings = self.openings_for(command, file, approved, &surroundings);
                if approved || others(number, may_run_code).next().is_none() {
                    if file.access == Access::Read { &mut access.read } else { &mut access.write }
                        .extend(openings);
                }
            }
        }
        for path in access.read.iter_mut().chain(&mut access.write) {
            let from_workspace =
                Surroundings { folder: surroundings.workspace, ..surroundings }.absolute(path);
            *path = surroundings.resolve(&from_workspace).unwrap_or(from_workspace);
        }
        access.add(&SandboxAccess::default());
        access
    }

    /// The paths that the sandbox must open for a named file, which it would otherwise keep from the command.
    fn openings_for(
        &self,
        command: &Command,
        file: &File,
        approved: bool,
        surroundings: &Surroundings,
    ) -> Vec<String> {
        let top = surroundings.workspace_of(&file.path);
        let removes_worktree = top != surroundings.workspace
            && top == file.path
            && file.access == Access::Write
            && file.scope == PathScope::Tree;
        let in_workspace = within(&file.path, top).is_some() && !removes_worktree;
        // The sandbox shows such a file anyway, and any opening would cost the command the run's home.
        let is_readable = || {
            in_workspace
                && file.access == Access::Read
                && !self.policies.restricts(&self.caller.role, SHELL_TOOL, file.clone(), true, surroundings)
                && (surroundings.files.was_tracked(&file.path) || surroundings.files.is_public(&file.path))
        };
        let is_outside = !in_workspace && surroundings.scratch_path(&file.path).is_none();
        let is_shielded = || {
            crate::exec::sandbox::is_restricted(
                self.policies,
                &self.caller.role,
                SHELL_TOOL,
                file,
                surroundings,
            )
        };
        let mut openings = Vec::new();
        let is_gits = command.program == "git" && !has_placeholders(&file.path);
        if is_outside && file.access == Access::Write && is_gits && file.scope == PathScope::Entry {
            // A new worktree or clone needs none of its neighbours.
            openings.push(file.path.clone());
        } else if is_outside && file.access == Access::Write && !file.path.starts_with("/dev/") {
            // Making or replacing a file is a write to its folder.
            let is_enough = |path: &&Path| {
                let found = self.machine.found_at(&path.to_string_lossy());
                found == Some(Found::Folder)
                    && (file.scope != PathScope::Tree || *path != Path::new(&file.path))
                    || (file.scope == PathScope::Content && found.is_some())
            };
            openings.extend(
                Path::new(&file.path)
                    .ancestors()
                    .find(is_enough)
                    .map(|path| path.to_string_lossy().into_owned()),
            );
        } else if is_outside && file.access == Access::Read && !is_system_path(&file.path) {
            let known: Vec<_> = file.path.split('/').take_while(|name| !has_placeholders(name)).collect();
            let known = known.join("/");
            // A word that only may be a path, or whose start is not known, opens no folder above the workspace.
            let is_plain = known == file.path && file.scope != PathScope::Guess;
            let is_narrow = is_plain || within(surroundings.workspace, &known).is_none();
            openings.extend((is_narrow && self.machine.found_at(&known).is_some()).then_some(known));
        }
        let takes_shields_along = approved
            && (in_workspace || is_gits || removes_worktree)
            && file.access == Access::Write
            && file.scope == PathScope::Tree
            && self.machine.found_at(&file.path) == Some(Found::Folder);
        if !has_placeholders(&file.path) && (takes_shields_along || is_shielded() && !is_readable()) {
            openings.push(file.path.clone());
        }
        openings
    }

    /// Changes with the content of any script that the call runs, with where its links lead, and with its access.
    pub(in crate::checkpoint) fn fingerprint(&self, judgement: &Judgement) -> Vec<u8> {
        let Some(resolved) = self.resolved else { return Vec::new() };
        let mut hasher = Sha256::new();
        let mut scripts: Vec<_> =
            resolved.effects.commands.iter().flat_map(|command| &command.scripts).collect();
        scripts.sort();
        scripts.dedup();
        for script in scripts {
            if let Some(content) = self.machine.digest(script) {
                hasher.update(script);
                hasher.update(content);
            }
        }
        for (link, file) in resolved.effects.files().filter_map(|file| Some((file.link.as_ref()?, file))) {
            hasher.update(format!("{link}\0{}\0", file.path));
        }
        hasher.update(self.access(judgement, true).to_string());
        hasher.finalize().to_vec()
    }
}
