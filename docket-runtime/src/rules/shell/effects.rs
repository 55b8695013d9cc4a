//! What a call does, in the terms that `command` and `path` rules use.

use std::fmt;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

/// All that a call could run and touch.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Effects {
    /// Each command with its files. A file tool's call is one command without a program.
    pub commands: Vec<Command>,
}

impl Effects {
    /// Every file of every command.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.commands.iter().flat_map(|command| &command.files)
    }

    /// The first command that could do more than is known.
    pub fn unknown(&self) -> Option<(&Command, &str)> {
        self.commands.iter().find_map(|command| Some((command, command.unknown.as_deref()?)))
    }
}

/// One program that could be run.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Command {
    /// The part of the line that it comes from.
    pub source: std::sync::Arc<str>,
    /// A name such as `git`, or the absolute path of a script. Empty if nothing is run.
    pub program: String,
    /// Its arguments, expanded. A character from U+0000 to U+0006 stands for a part that is not known.
    pub arguments: Vec<String>,
    /// The files that it names.
    pub files: Vec<File>,
    /// Why it could do more than is listed here.
    pub unknown: Option<String>,
    /// Whether it runs code from the workspace, as `cargo test` does.
    pub runs_code: bool,
    /// Whether it is a network program whose targets are all on loopback. It then needs no network.
    pub only_loopback: bool,
    /// Whether it changes files in its folder, or in git, that it does not name.
    pub(crate) writes_here: bool,
    /// The arguments that are no options or their values: `push origin`.
    pub(crate) words: Vec<String>,
    /// How many words come before an undescribed option, whose value the next word may be.
    pub(crate) certain_words: usize,
    /// Its options, in order.
    pub(crate) options: Vec<UsedOption>,
    /// Whether an argument that is not known could be any option.
    pub(crate) open_ended: bool,
    pub(crate) described: bool,
    /// Whether the line pipes or redirects something into it.
    pub(crate) is_fed: bool,
    /// False for what only wraps another command, or changes only the shell's own state.
    pub(crate) needs_rule: bool,
    /// Files whose content decides what it does. A grant is void once they change.
    pub(crate) scripts: Vec<String>,
    /// What it cannot work without, which a person who approves it is asked to give.
    pub(crate) needs: SandboxAccess,
    /// Why it is known to need a rule of its own or a person, however well it is contained.
    pub(crate) crosses: Option<Crossing>,
    /// The hosts that it is known to contact, other than loopback and a package manager's registries.
    pub(crate) hosts: Vec<NamedHost>,
    /// The folders that it deletes with all that is in them. They are absolute, and may hold placeholders.
    pub(crate) deletes_trees: Vec<String>,
    /// Code in another language, or text that it will run but that could not be followed.
    pub(crate) inline_code: Vec<String>,
}

/// What no sandbox or snapshot makes harmless. Each holds its reason, which reads "it …".
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Crossing {
    /// It reaches beyond the workspace, as a push, a login or `sudo` does.
    Outward(String),
    /// It discards work in bulk.
    Discards(String),
    /// It turns the project's checks off.
    SkipsChecks(String),
}

impl Crossing {
    pub(crate) fn reason(&self) -> &str {
        let (Self::Outward(reason) | Self::Discards(reason) | Self::SkipsChecks(reason)) = self;
        reason
    }
}

/// A host that a command's arguments name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NamedHost {
    /// A name or an address, with its port if one is given.
    pub(crate) authority: String,
    /// The HTTP method, or `None` if anything may be sent.
    pub(crate) method: Option<String>,
}

impl Command {
    /// The program without its folder.
    pub(crate) fn name(&self) -> &str {
        self.program.rsplit('/').next().unwrap_or_default()
    }

    /// The program as a rule names it.
    pub(crate) fn program_from(&self, workspace: &str) -> String {
        super::within(&self.program, workspace)
            .map_or_else(|| self.program.clone(), |script| format!("./{script}"))
    }

    /// Records that the command may do more than is listed, so no rule can allow it. The first reason is kept.
    pub(crate) fn mark_unknown(&mut self, why: impl Into<String>) {
        self.unknown.get_or_insert_with(|| why.into());
    }
}

/// One option of a command, as rules see it.
#[derive(Debug, Clone, Default)]
pub(crate) struct UsedOption {
    /// As it was written, and then as its program's description spells it.
    pub(crate) spellings: Vec<String>,
    pub(crate) value: Option<String>,
    /// It turns the project's checks off, so a rule allows it only by naming it.
    pub(crate) skips_checks: bool,
    /// Nothing says whether the argument after it is its value.
    pub(crate) may_take_value: bool,
}

impl UsedOption {
    pub(super) fn named(name: &str) -> Self {
        Self { spellings: vec![name.to_owned()], ..Self::default() }
    }
}

/// A file or folder that a call names.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct File {
    /// Absolute, with links followed. If it holds a character from U+0000 to U+0006, that part is not
    /// known, and this is not the name of a real file.
    pub path: String,
    /// What is done to it.
    pub access: Access,
    /// How far that goes.
    pub scope: PathScope,
    /// The path before links were followed, if that differs.
    pub(crate) link: Option<String>,
}

/// Reading or writing.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Its content or its listing is read.
    Read,
    /// It is made, changed or removed.
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Read { "reading" } else { "writing" })
    }
}

/// How much of the file system an access covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathScope {
    /// Only the file's content, as with a redirection.
    Content,
    /// The file, which may also be replaced or removed.
    Entry,
    /// It, and all that is under it, as with `mv`.
    Tree,
    /// The argument may be no path at all. Only rules that restrict look at it.
    Guess,
}

/// What a command may use beyond the sandbox's usual bounds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxAccess {
    /// The network.
    pub network: bool,
    /// Unix sockets, such as Docker's or an SSH agent's.
    pub sockets: bool,
    /// Hidden files or folders to read.
    pub read: Vec<String>,
    /// Further files or folders to write.
    pub write: Vec<String>,
    /// Secret environment variables to keep.
    pub env: Vec<String>,
    /// Hosts to reach, each a name or an address, with or without a port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Ports of the machine's loopback to connect to, such as a database's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<NonZeroU16>,
    /// Ports of the run's loopback to show on the machine's, such as a dev server's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listen: Vec<NonZeroU16>,
}

impl SandboxAccess {
    /// Whether it adds nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it gives more than ports, so that what the run's earlier commands have prepared must not count.
    #[cfg_attr(not(feature = "builtin"), allow(dead_code, reason = "only the sandbox asks"))]
    pub(crate) fn is_beyond_ports(&self) -> bool {
        !Self { ports: Vec::new(), listen: Vec::new(), ..self.clone() }.is_empty()
    }

    /// As a policy's `sandbox`, without what is off or empty.
    pub(crate) fn as_policy_field(&self) -> serde_json::Value {
        let mut fields = serde_json::json!(self);
        let is_set = |value: &serde_json::Value| *value != false && *value != serde_json::json!([]);
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| is_set(value));
        }
        fields
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.network |= more.network;
        self.sockets |= more.sockets;
        merge(&mut self.read, &more.read);
        merge(&mut self.write, &more.write);
        merge(&mut self.env, &more.env);
        merge(&mut self.hosts, &more.hosts);
        merge(&mut self.ports, &more.ports);
        merge(&mut self.listen, &more.listen);
    }
}

fn merge<T: Ord + Clone>(list: &mut Vec<T>, more: &[T]) {
    list.extend_from_slice(more);
    list.sort();
    list.dedup();
}

impl fmt::Display for SandboxAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switches =
            [(self.network, "the network"), (self.sockets, "Unix sockets")].into_iter().filter(|(on, _)| *on);
        let lists = [("reading", &self.read), ("writing", &self.write), ("the variables", &self.env)]
            .into_iter()
            .filter(|(_, list)| !list.is_empty());
        let all = switches
            .map(|(_, name)| name.to_owned())
            .chain(lists.map(|(verb, list)| format!("{verb} {}", list.join(", "))))
            .chain(self.hosts.iter().map(|host| format!("the host {host}")))
            .chain(self.ports.iter().map(|port| format!("this machine's port {port}")))
            .chain(self.listen.iter().map(|port| format!("its port {port} shown on this machine")));
        f.write_str(&all.collect::<Vec<_>>().join("; "))
    }
}
