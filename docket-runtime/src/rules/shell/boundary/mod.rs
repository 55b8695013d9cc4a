//! What a command is known to do that no sandbox makes harmless: reach beyond the workspace, discard
//! work in bulk, or skip the project's checks. The knowledge is data, in `programs/boundary`.
//!
//! This only decides what a person is asked about beforehand. What it misses still meets the sandbox.

mod deletions;
mod hidden;
mod uses;

use self::uses::{Invocation, UNKNOWN_PARTS};
use super::placeholders::shown;
use super::programs::Boundary;
use super::targets::named_host;
use super::walk::Walk;
use super::{Command, Crossing};

/// The table for a program whose name is only known at run time.
const UNKNOWN_PROGRAM: &str = "(unknown)";
/// The list of names that say that a script publishes or deploys.
const SHIPPING_SCRIPTS: &str = "shipping_scripts";
/// As the only argument, each of these just makes a program print something.
const ONLY_PRINTS: &[&str] = &["--version", "-version", "-v", "-V", "--help", "-help", "-h"];

impl Command {
    /// Of several crossings, the first of the gravest kind is kept.
    pub(super) fn cross(&mut self, crossing: Crossing) {
        let gravity = |crossing: &Crossing| match crossing {
            Crossing::SkipsChecks(_) => 0,
            Crossing::Discards(_) => 1,
            Crossing::Outward(_) => 2,
        };
        if self.crosses.as_ref().is_none_or(|known| gravity(known) < gravity(&crossing)) {
            self.crosses = Some(crossing);
        }
    }

    /// Makes this command answer for one that it starts, and that needs no rule of its own.
    pub(super) fn answer_for(&mut self, started: &Self) {
        if let Some(crossing) = &started.crosses {
            self.cross(crossing.clone());
        }
        self.hosts.extend_from_slice(&started.hosts);
        self.deletes_trees.extend_from_slice(&started.deletes_trees);
        self.inline_code.extend_from_slice(&started.inline_code);
    }
}

/// A URL or `user@host`, but not a field such as `email=user@host`.
fn is_address(word: &str) -> bool {
    let start = word.split('=').next().unwrap_or_default();
    start.contains("://") || start.contains('@')
}

impl Walk<'_> {
    /// Applies the `boundary` keys of the program that was written as `name` to the current command.
    pub(super) fn note_crossings(&mut self, name: &str, folders: &[String]) {
        if matches!(&self.current.arguments[..], [only] if ONLY_PRINTS.contains(&only.as_str())) {
            return;
        }
        let plain = name.rsplit('/').next().unwrap_or_default();
        let tables = if plain.contains(UNKNOWN_PARTS) {
            self.current.inline_code.push(self.current.source.to_string());
            self.programs.boundaries(UNKNOWN_PROGRAM)
        } else {
            // A package runner takes `@scope/name@version`, and `pip3.12` is `pip`.
            let package = if name.starts_with('@') { name } else { plain };
            let end = package.rfind('@').filter(|at| *at > 0).or(package.find("==")).unwrap_or(package.len());
            let unversioned = package[..end].trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            let tables = self.programs.boundaries(&package[..end]);
            if tables.is_empty() { self.programs.boundaries(unversioned) } else { tables }
        };
        for table in tables.iter() {
            self.apply_boundary(table, folders);
        }
        if name.contains('/') && tables.is_empty() {
            self.note_script_name(name);
        }
    }

    fn apply_boundary(&mut self, table: &Boundary, folders: &[String]) {
        self.spend(16 * self.current.arguments.len());
        let invocation = Invocation::new(self, &self.current, folders);
        if invocation.asks_for_help() && !table.passes_help {
            return;
        }
        let reason_among = |lists: &std::collections::BTreeMap<String, Vec<_>>| {
            let (reason, _) = lists.iter().find(|(_, uses)| invocation.words_after(uses).is_some())?;
            Some(format!("it {reason}"))
        };
        let crossing = (reason_among(&table.outward).map(Crossing::Outward))
            .or_else(|| reason_among(&table.discards).map(Crossing::Discards))
            .or_else(|| reason_among(&table.skips_checks).map(Crossing::SkipsChecks));
        let texts_after = |uses| -> Vec<String> {
            invocation.words_after(uses).unwrap_or_default().iter().map(|word| word.text.into()).collect()
        };
        let (trees, addresses) = (texts_after(&table.deletes_trees), texts_after(&table.contacts));
        let starts = invocation.words_after(&table.starts).map(hidden::possible_starts);
        let runs_lines = invocation.words_after(&table.runs_lines).is_some();

        if let Some(crossing) = crossing {
            if matches!(crossing, Crossing::Outward(_)) {
                self.current.needs.add(&table.outward_needs);
            }
            self.current.cross(crossing);
        }
        for tree in trees {
            self.note_deleted_tree(&tree, folders);
        }
        let addresses = addresses.iter().filter(|text| is_address(text));
        self.current.hosts.extend(addresses.filter_map(|address| named_host(address, None)));
        for position in starts.unwrap_or_default() {
            self.try_as_command(position, folders);
        }
        if runs_lines {
            self.try_all_arguments(folders);
        }
    }

    /// A script is not read, but `deploy.sh` says what it is for.
    pub(super) fn note_script_name(&mut self, path: &str) {
        let name = path.rsplit('/').next().unwrap_or_default();
        if self.programs.is_listed(SHIPPING_SCRIPTS, name) {
            let reason = format!("it runs `{}`, which is named for publishing or deploying", shown(name));
            self.current.cross(Crossing::Outward(reason));
        }
    }

    /// For text that will run and that could not be read as commands at all.
    pub(super) fn mark_unreadable(&mut self, why: impl Into<String>) {
        self.current.mark_unknown(why);
        // An argument that is only tried as a line may well be none.
        if self.trials == 0 {
            let reason = "it cannot be followed, so anything could hide in it";
            self.current.cross(Crossing::Outward(reason.into()));
        }
    }
}
