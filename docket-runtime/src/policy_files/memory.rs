//! What a home's policy folder last held. It is kept in the home, so that a new process knows it too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::{AuditLog, Filter};
use crate::base::error::Result;
use crate::base::home::{Home, write_whole};
use crate::base::keys::Keys;
use crate::base::settings::Limits;
use crate::policy_files::shipped::ShippedPolicy;
use crate::rules::policy::{PROGRAMS_ENDING, PolicySet, Source};
use crate::store::Store;

/// Rules go by id and not by file, since a checkout that moves one leaves it in neither file for a moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) rules: Arc<BTreeSet<String>>,
    /// The files that describe programs, by their path in the folder.
    programs: BTreeSet<String>,
}

/// What a home remembers.
pub(super) struct Seen {
    pub(super) contents: Contents,
    /// False if it was worked out from the log.
    pub(super) is_stored: bool,
}

fn file(home: &Home) -> PathBuf {
    home.path().join("policies.seen")
}

impl Contents {
    /// What the folder adds to the set. The policies that an app gives in code are not the home's.
    pub(super) fn of(home: &Home, set: &PolicySet, sources: &[Source]) -> Self {
        let folder = home.policies();
        let in_folder = |name: &str| Some(Path::new(name).strip_prefix(&folder).ok()?.display().to_string());
        let own: BTreeSet<_> = sources
            .iter()
            .map(|source| source.name.as_str())
            .filter(|name| in_folder(name).is_some())
            .collect();
        let rules = set.ids_and_files().filter(|(_, file)| own.contains(file));
        // An empty file is valid TOML, and is what a save in place starts with.
        let describes_programs = |source: &&Source| {
            source.name.to_lowercase().ends_with(PROGRAMS_ENDING) && !source.text.is_empty()
        };
        Self {
            rules: Arc::new(rules.map(|(id, _)| id.to_owned()).collect()),
            programs: sources
                .iter()
                .filter(describes_programs)
                .filter_map(|source| in_folder(&source.name))
                .collect(),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        if self.rules.is_empty() {
            self.rules = other.rules.clone();
        } else if self.rules != other.rules {
            Arc::make_mut(&mut self.rules).extend(other.rules.iter().cloned());
        }
        self.programs.extend(other.programs.iter().cloned());
    }

    /// The first rule or file of these that `now` lacks.
    pub(super) fn first_missing_from<'s>(&'s self, now: &'s Self) -> Option<&'s String> {
        self.rules.difference(&now.rules).chain(self.programs.difference(&now.programs)).next()
    }

    pub(super) fn stored(home: &Home) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file(home)).ok()?).ok()
    }

    pub(super) fn store(&self, home: &Home) -> Result<()> {
        // Writing would make the home, which is not this module's job.
        if !home.exists() {
            return Ok(());
        }
        write_whole(&file(home), &serde_json::to_vec(self)?)
    }
}

impl Seen {
    /// A home without the file has its log to go by. Failing that, the schema shows that `init` has run.
    pub(super) fn recall(home: &Home, fixed: &[Source]) -> Self {
        if let Some(contents) = Contents::stored(home) {
            return Self { contents, is_stored: true };
        }
        let logged = [fixed, &[]].into_iter().find_map(|fixed| logged_rules(home, fixed));
        let rules = logged.or_else(|| home.schema().exists().then(starter_rules)).unwrap_or_default();
        Self { contents: Contents { rules: Arc::new(rules), programs: BTreeSet::new() }, is_stored: false }
    }
}

/// The folder's rules as of this host's last decision with these policies in code. `None` if it made none.
/// A store that cannot be read counts as empty, since it lets no call through anyway.
fn logged_rules(home: &Home, fixed: &[Source]) -> Option<BTreeSet<String>> {
    let keys = Keys::load(home).ok()??;
    let in_code = PolicySet::parse(fixed).ok()?;
    let host = if home.is_shared() { format!(" {}", keys.public()) } else { String::new() };
    let exists = home.is_shared() || home.database().exists();
    let store = exists.then(|| Store::open_existing(home, Limits::default().store_timeout))?.ok()?;
    let version = store.state(&format!("policies {}{host}", in_code.version())).ok()??;
    if version == in_code.version() {
        return Some(BTreeSet::new());
    }
    let filter = Filter {
        action: Some("policies.loaded".into()),
        detail: vec![("policies".into(), version)],
        ..Filter::default()
    };
    // The entry may be in an archive that was taken away. There were policies, whichever they were.
    let Some(entry) = AuditLog::of(home).last(1, &filter).ok()?.pop() else { return Some(starter_rules()) };
    let ids = entry.detail["rules"].as_array()?.iter().filter_map(|id| id.as_str());
    Some(ids.filter(|id| in_code.rules().iter().all(|rule| rule.id != *id)).map(str::to_owned).collect())
}

fn starter_rules() -> BTreeSet<String> {
    let starters = ShippedPolicy::all().filter(|policy| !policy.optional);
    starters.flat_map(|policy| crate::policy_files::shipped::ids_in(policy.text)).collect()
}
