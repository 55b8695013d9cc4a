//! What the sandbox kept from a command, and the notes that say so and how to ask.

use std::collections::BTreeSet;
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::exec::ceiling::Ceiling;
use crate::rules::render::{shell_word, visible};

/// How many are remembered of one kind, and how many of those a note names.
const MOST_REMEMBERED: usize = 1000;
const MOST_NAMED: usize = 8;

/// The way in which something was kept back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Why {
    Limit,
    Absent,
    Secret,
    LeftOutOfGit,
    ReadOnly,
    Protected,
    TooLarge,
    Ceiling,
    UntrustedContent,
    GitSetting,
    ScratchHome,
    Trimmed,
    Variable,
    Port,
    Unlisted,
    Host,
    Method,
    GoModule,
    PrivateAddress,
    Blocked,
    Certificate,
    Unreachable,
    Socket,
    Guarded,
    Program,
    SystemCall,
    /// Not kept at all: a host that the command has reached. It goes to the log, and into no note.
    Reached,
}

impl Why {
    /// The start of the note, and the option of `docket exec` that asks for it.
    fn wording(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Limit => ("the command was stopped", None),
            Self::Absent => ("the sandbox does not show", Some("read")),
            Self::Secret => {
                ("the command got only the numbers, booleans and bare addresses of", Some("read"))
            }
            Self::LeftOutOfGit => ("git left out these secret files", Some("read")),
            Self::ReadOnly => ("the sandbox did not let the command write", Some("write")),
            Self::Protected => ("the command could not change these protected paths", Some("write")),
            Self::TooLarge => ("these are too large for a snapshot, so they were read-only", Some("write")),
            Self::Ceiling => ("the agent's own sandbox does not let the command write", None),
            Self::UntrustedContent => {
                ("git's new content was not put in place, since it does not come from you", Some("write"))
            }
            Self::GitSetting => ("these git settings were not saved", Some("write")),
            Self::ScratchHome => ("these went to the run's own home, and not to the user's", Some("write")),
            Self::Trimmed => ("the command got these settings without their secrets", Some("read")),
            Self::Variable => ("the command did not get these secret variables", Some("env")),
            Self::Port => {
                ("the run has a loopback of its own, and did not reach the machine's port", Some("port"))
            }
            Self::Unlisted => {
                ("nothing outside the run, such as the user's browser, can reach its port", Some("listen"))
            }
            Self::Host => ("no rule lets the command reach", Some("host")),
            Self::Method => (
                "these hosts may get only some requests, such as downloads, so this was not sent",
                Some("host"),
            ),
            Self::GoModule => (
                "Go's registry was not asked for these modules, which are new to the project and on no known forge",
                Some("host"),
            ),
            Self::PrivateAddress => {
                ("a private address must be named by itself, so the command did not reach", Some("host"))
            }
            Self::Blocked => ("a rule blocks", None),
            Self::Certificate => (
                "the command did not accept the certificate with which docket's proxy stands in for",
                Some("host"),
            ),
            Self::Unreachable => ("docket's proxy could not reach", None),
            Self::Reached => ("the command reached", None),
            Self::Socket => ("the sandbox did not let the command use the machine's socket", Some("sockets")),
            Self::Guarded => ("no command may touch docket's own files", None),
            Self::Program => ("a rule blocks this program, so it did not start", None),
            Self::SystemCall => ("no command in the sandbox may use", None),
        }
    }
}

/// One thing that was kept from a command.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Kept {
    pub(super) why: Why,
    /// A path, port, host or name: what to ask for.
    pub(super) what: String,
    /// What to call it, if that is something else.
    pub(super) shown_as: Option<String>,
    /// Tools often look for it and do without, so it is named only if the command fails.
    pub(super) is_incidental: bool,
}

impl Kept {
    pub(super) fn new(why: Why, what: impl ToString) -> Self {
        Self { why, what: what.to_string(), shown_as: None, is_incidental: false }
    }

    pub(super) fn path(why: Why, path: &Path) -> Self {
        Self::new(why, path.display())
    }

    pub(super) fn incidental(self, is_incidental: bool) -> Self {
        Self { is_incidental, ..self }
    }
}

/// All that was kept from one command. Each thing is told once.
#[derive(Default)]
pub(super) struct KeptList(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    untold: BTreeSet<Kept>,
    seen: BTreeSet<Kept>,
    counts: std::collections::BTreeMap<Why, usize>,
}

impl KeptList {
    pub(super) fn add(&self, kept: Kept) {
        let lists = &mut *self.0.lock();
        let count = lists.counts.entry(kept.why).or_default();
        if *count < MOST_REMEMBERED && lists.seen.insert(kept.clone()) {
            *count += 1;
            lists.untold.insert(kept);
        }
    }

    /// Leaves it out of the notes, now and later.
    pub(super) fn withdraw(&self, kept: &Kept) {
        let lists = &mut *self.0.lock();
        lists.untold.remove(kept);
        lists.seen.insert(kept.clone());
    }

    /// Takes those that have not been told yet. Incidental ones stay, unless they are wanted.
    pub(super) fn take(&self, with_incidental: bool) -> Vec<Kept> {
        self.0.lock().untold.extract_if(.., |kept| with_incidental || !kept.is_incidental).collect()
    }
}

/// A note for each kind of thing that was kept, and then one on how to ask for them.
pub(super) fn notes(mut kept: Vec<Kept>, ceiling: Option<&Ceiling>) -> Vec<String> {
    kept.sort_by_key(|kept| (kept.why, kept.is_incidental));
    let (mut notes, mut options, mut is_past_ceiling) = (Vec::new(), BTreeSet::new(), false);
    for alike in kept.chunk_by(|a, b| a.why == b.why) {
        let (start, option) = alike[0].why.wording();
        let named = &alike[..alike.len().min(MOST_NAMED)];
        let names: Vec<_> = named.iter().map(|kept| kept.shown_as.as_deref().unwrap_or(&kept.what)).collect();
        let more = match alike.len() - named.len() {
            0 => String::new(),
            rest if alike.len() < MOST_REMEMBERED => format!(" and {rest} more"),
            _ => " and many more".into(),
        };
        notes.push(format!("{start}: {}{more}", visible(&names.join(", "))));
        let leads_out = matches!(option, Some("host" | "sockets" | "port" | "listen"));
        is_past_ceiling |=
            alike[0].why == Why::Ceiling || leads_out && ceiling.is_some_and(|ceiling| !ceiling.network);
        match option {
            Some("sockets") => _ = options.insert("--sockets".into()),
            Some(option) => options
                .extend(named.iter().map(|kept| format!("--{option} {}", visible(&shell_word(&kept.what))))),
            None => {}
        }
    }
    if !options.is_empty() {
        let options = Vec::from_iter(options).join(" ");
        notes.push(format!("if the command needs that, run it again as `docket exec {options} -c 'THE LINE'`, and a person is asked"));
    }
    notes.extend(ceiling.filter(|_| is_past_ceiling).map(|ceiling| ceiling.way_to_ask.clone()));
    notes
}
