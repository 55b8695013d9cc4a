//! What no policy can allow: answering a request, or touching docket's own files.

use std::sync::OnceLock;

use super::ResolvedCall;
use crate::base::home::Home;
use crate::base::platform::real_path;
use crate::rules::policy::PolicySet;
use crate::rules::redact::each_leaf;
use crate::rules::shell::{
    Access, AccessRequest, Command, File, PathScope, as_glob, has_placeholders, shown, within,
};

/// What a home holds. Other files in it are not docket's.
const HOME_ENTRIES: &[&str] = &[
    "policies",
    "policies.index",
    "policies.seen",
    "policies.shipped",
    "keys",
    "callers",
    "workflows",
    "archive",
    "work",
    "snapshots",
    "sandboxes",
    "lines",
    "codex",
    "servers",
    "config.toml",
    "audit.head",
    "index.db",
    "index.db-wal",
    "index.db-shm",
    "docket.db",
    "docket.db-wal",
    "docket.db-shm",
    "docket.db-journal",
    "docket.db.moved",
    "docket.db.moved-wal",
    "docket.db.moved-shm",
];
/// The subcommands with which an agent can change nothing and learn nothing of the home.
const HARMLESS: &[&str] = &["help", "gate", "outcome", "exec", "task"];
/// Those of `docket task` that are for an agent. Any other is a person's or a program's, also one that is added later.
const AGENTS_VERBS: &[&str] = &[
    "help",
    "list",
    "show",
    "workflows",
    "add",
    "claim",
    "heartbeat",
    "progress",
    "advance",
    "reject",
    "release",
    "block",
];
/// Without a lease in their environment, these act as the person at the terminal.
const MAY_ACT_AS_A_PERSON: &[&str] = &["add", "block"];

pub(crate) struct Guard {
    home: Option<Home>,
    homes: OnceLock<Vec<String>>,
}

impl Guard {
    pub(in crate::checkpoint) fn new(home: Option<&Home>) -> Self {
        Self { home: home.cloned(), homes: OnceLock::new() }
    }

    /// The home in use, and the usual one, which `docket` would fall back on.
    fn homes(&self) -> &[String] {
        self.homes.get_or_init(|| {
            let mut homes: Vec<_> =
                self.home.iter().cloned().chain(Home::usual()).map(|home| real_path(home.path())).collect();
            homes.dedup();
            homes
        })
    }

    /// The paths to keep from an agent: each whole home, or just its entries if the agent works inside it.
    /// Entries that are links count under both names.
    pub(crate) fn guarded(&self, workspace: &str) -> Vec<String> {
        let mut paths = Vec::new();
        for home in self.homes() {
            match within(workspace, home) {
                Some(_) => paths.extend(HOME_ENTRIES.iter().map(|entry| format!("{home}/{entry}"))),
                None => paths.push(home.clone()),
            }
            let policies = format!("{home}/policies");
            paths.extend(std::path::Path::new(&policies).is_symlink().then(|| real_path(&policies)));
        }
        paths
    }

    pub(in crate::checkpoint) fn objection(&self, call: &ResolvedCall) -> Option<String> {
        let commands = call.resolved.map_or(&[][..], |resolved| &resolved.effects.commands);
        if let Some(command) = commands.iter().find(|command| controls_docket(command, call.policies)) {
            return Some(format!(
                "an agent may not control docket, whatever the policies say: `{}`",
                command.source
            ));
        }
        // A line in the form of a request has been taken as one already.
        if call.spec.is_builtin && commands.iter().any(Command::is_docket_exec) {
            return Some(AccessRequest::refusal(call.arguments["command"].as_str().unwrap_or_default()));
        }
        let mut files: Vec<_> = commands.iter().flat_map(|command| &command.files).cloned().collect();
        let mut answers = false;
        let mut empty = None;
        each_leaf(call.arguments, &mut |leaf| {
            let text = leaf.text();
            answers |= names_a_request(&text);
            // Any tool may take a path without saying so.
            if text.len() < 4096
                && (text.starts_with('/') || text.starts_with("~/"))
                && !has_placeholders(&text)
                && call.spec.shell_line.is_none()
                && files.len() < 20_000
            {
                let surroundings = call
                    .resolved
                    .unwrap_or_else(|| empty.get_or_insert_with(|| super::place(call.caller, call.machine)))
                    .surroundings();
                files.extend(surroundings.file(
                    &surroundings.absolute(&text),
                    Access::Read,
                    PathScope::Guess,
                ));
            }
        });
        if answers {
            return Some("an agent may not answer a request for approval, whatever the policies say".into());
        }
        let workspace = call.caller.workspace.to_string_lossy();
        let asked = call.asked_access();
        let asked = asked.read.iter().chain(&asked.write).zip(std::iter::repeat(call.resolved));
        files.extend(asked.filter_map(|(path, resolved)| {
            resolved?.surroundings().file(
                &resolved?.surroundings().absolute(path),
                Access::Read,
                PathScope::Guess,
            )
        }));
        let guarded = if files.is_empty() { Vec::new() } else { self.guarded(&workspace) };
        if let Some(file) = files.iter().find(|file| guarded.iter().any(|path| reaches(file, path))) {
            return Some(format!(
                "an agent may not touch docket's own files, whatever the policies say: {}",
                shown(&file.path)
            ));
        }
        let strays =
            |file: &&File| file.scope != PathScope::Guess && within(&file.path, &workspace).is_none();
        let outside =
            files.iter().filter(|_| call.spec.is_builtin && call.spec.shell_line.is_none()).find(strays)?;
        Some(format!("the file tools stay in the workspace, and {} is outside it", outside.path))
    }
}

fn controls_docket(command: &Command, policies: &PolicySet) -> bool {
    if !command.name().eq_ignore_ascii_case("docket") {
        return false;
    }
    let first = command.arguments.iter().find(|argument| !argument.starts_with('-'));
    // A permit that a person declined in the host's own prompt is still unspent.
    let brings_permit = command.arguments.iter().any(|argument| argument.starts_with("--permit"));
    let is_persons =
        |word: &String| ["--person", "--budget", "--no-budget"].iter().any(|option| word.starts_with(option));
    let acts_as_a_person = task_verb(command)
        .is_some_and(|verb| !AGENTS_VERBS.contains(&verb) || command.arguments.iter().any(is_persons));
    // With a context, or with an outcome that it has made up, it would earn what the app never gave it.
    let acts_as_the_app = command.arguments.iter().any(|argument| argument.starts_with("--context"))
        || (first.is_some_and(|word| word == "outcome") && policies.rewards_outcomes());
    brings_permit
        || acts_as_a_person
        || acts_as_the_app
        || first.is_some_and(|word| !HARMLESS.contains(&word.as_str()))
}

/// The verb of a `docket task` command.
fn task_verb(command: &Command) -> Option<&str> {
    let mut words = command.arguments.iter().map(String::as_str);
    let mut next_operand = || loop {
        match words.next()? {
            "--server" | "--home" => _ = words.next(),
            option if option.starts_with('-') => {}
            operand => return Some(operand),
        }
    };
    (command.name().eq_ignore_ascii_case("docket") && next_operand()? == "task").then(next_operand)?
}

/// Why a person must see a line that could act on the board in their name, where no rule for `task_add` would judge it.
/// A line under a lease and in the sandbox can reach only its worker's endpoint, which takes it for the agent's.
pub(super) fn poses_as_a_person(call: &ResolvedCall, is_confined: impl FnOnce() -> bool) -> Option<String> {
    let mut commands = call.resolved?.effects.commands.iter();
    let command = commands
        .find(|command| task_verb(command).is_some_and(|verb| MAY_ACT_AS_A_PERSON.contains(&verb)))?;
    let is_agents_own = call.caller.lease.is_some() && is_confined();
    (!is_agents_own).then(|| {
        format!("`{}` could act on the board in your name, so no policy can allow it", command.source)
    })
}

/// A token as a whole argument, or in the address at which it is answered.
fn names_a_request(text: &str) -> bool {
    let is_token = |text: &str| {
        text.strip_prefix("apr-")
            .is_some_and(|digits| digits.len() == 20 && digits.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    is_token(text.trim())
        || text.split("/approvals/").skip(1).any(|rest| rest.get(..24).is_some_and(is_token))
}

/// Whether the file is `guarded`, lies in it, or takes it along. A glob counts if it could.
fn reaches(file: &File, guarded: &str) -> bool {
    let could_be = |(name, wanted): (&str, &str)| {
        name.eq_ignore_ascii_case(wanted)
            || (has_placeholders(name)
                && !shown(name).starts_with(['*', '…'])
                && fast_glob::glob_match(as_glob(name), wanted))
    };
    std::iter::once(&file.path).chain(&file.link).any(|path| {
        let path = path.trim_end_matches('/');
        let is_above = path.split('/').count() < guarded.split('/').count();
        path.split('/').zip(guarded.split('/')).all(could_be)
            && (!is_above || (file.scope == PathScope::Tree && file.access == Access::Write))
    })
}
