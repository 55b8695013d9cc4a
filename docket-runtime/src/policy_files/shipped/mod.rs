//! The policies that come with docket, and writing them into a home.

mod record;
mod upgrade;

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::base::home::{Home, write_whole};
use crate::base::platform;
use record::Record;
pub use upgrade::{Upgrade, UpgradeStatus};

/// The files in `policies/`, as `build.rs` lists them.
static POLICIES: &[ShippedPolicy] = include!(concat!(env!("OUT_DIR"), "/policies.rs"));

/// The starter policies that allow more than the allowlist does. Only a new home gets them unasked.
const BEYOND_THE_ALLOWLIST: &[&str] = &["coding-contained", "coding-packages"];

/// A policy file that comes with docket.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ShippedPolicy {
    /// The file's name, without `.json`.
    pub name: &'static str,
    /// Whether `docket init` leaves it out.
    pub optional: bool,
    /// The file's content.
    pub text: &'static str,
}

impl ShippedPolicy {
    /// The starter policies, then the optional ones.
    pub fn all() -> impl Iterator<Item = Self> {
        POLICIES.iter().copied()
    }

    /// Whether it is a starter policy that only a new home gets, and `docket init --strict` leaves out.
    pub fn is_beyond_the_allowlist(&self) -> bool {
        BEYOND_THE_ALLOWLIST.contains(&self.name)
    }
}

/// What became of a policy file that was to be written.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct Installed {
    /// Where it belongs.
    pub path: PathBuf,
    /// False if the file, or a policy with one of its ids, was there already.
    pub written: bool,
}

impl Home {
    /// Writes the starter policies, and the schema that editors read. No policy is overwritten.
    ///
    /// Those that go [beyond the allowlist](ShippedPolicy::is_beyond_the_allowlist) are left out if the home has,
    /// or has had, any policies.
    pub fn init(&self) -> Result<Vec<Installed>> {
        let is_new = !self.schema().exists() && self.load_policies().is_ok_and(|set| set.rules().is_empty());
        self.write_starters(|policy| is_new || !policy.is_beyond_the_allowlist())
    }

    /// Like [`Self::init`], but with the allowlist alone, also in a new home. It removes nothing.
    pub fn init_strict(&self) -> Result<Vec<Installed>> {
        let installed = self.write_starters(|policy| !policy.is_beyond_the_allowlist())?;
        // Their absence is the owner's choice, so no upgrade is due for them.
        let mut record = Record::of(self);
        ShippedPolicy::all()
            .filter(ShippedPolicy::is_beyond_the_allowlist)
            .for_each(|policy| record.note(policy));
        record.store(self).map(|()| installed)
    }

    /// Of the policies that go beyond the allowlist, the names of those that this home lacks.
    pub fn policies_on_offer(&self) -> Vec<&'static str> {
        let present: Vec<_> = self.policy_files().iter().flat_map(|file| ids_in(&file.text)).collect();
        let is_absent = |policy: &ShippedPolicy| !ids_in(policy.text).iter().any(|id| present.contains(id));
        let offered = ShippedPolicy::all().filter(ShippedPolicy::is_beyond_the_allowlist).filter(is_absent);
        offered.map(|policy| policy.name).collect()
    }

    fn write_starters(&self, is_wanted: impl Fn(&ShippedPolicy) -> bool) -> Result<Vec<Installed>> {
        let installed =
            self.install(ShippedPolicy::all().filter(|policy| !policy.optional && is_wanted(policy)))?;
        self.write_schema()?;
        Ok(installed)
    }

    fn write_schema(&self) -> Result<()> {
        write_whole(&self.schema(), crate::rules::policy::SCHEMA.as_bytes())
    }

    /// Writes policies into the policy folder, but for those that are there already.
    pub fn install(&self, policies: impl IntoIterator<Item = ShippedPolicy>) -> Result<Vec<Installed>> {
        self.create()?;
        let folder = self.policies();
        platform::create_private_folder(&folder).map_err(Error::io("create", &folder))?;
        let (mut record, mut installed) = (Record::of(self), Vec::new());
        let present: Vec<_> = self.policy_files().iter().flat_map(|file| ids_in(&file.text)).collect();
        for policy in policies {
            let path = self.place_of(policy);
            // A second policy with the same id would break the set, and so refuse every call.
            let clashes = ids_in(policy.text).iter().any(|id| present.contains(id));
            let written = !clashes && write_new(&path, policy.text)?;
            if written {
                record.note(policy);
            }
            installed.push(Installed { path, written });
        }
        record.store(self)?;
        self.remember_policies()?;
        Ok(installed)
    }

    fn place_of(&self, policy: ShippedPolicy) -> PathBuf {
        self.policies().join(format!("{}.json", policy.name))
    }

    /// Saves policies that a person made from a request, in a file named after the first of them.
    pub(crate) fn add_always_allowed(&self, text: &str) -> Result<PathBuf> {
        let policies = crate::rules::policy::PolicySet::parse(&[crate::rules::policy::Source {
            name: "the new policy".into(),
            text: text.into(),
        }])?;
        let id = policies.rules().first().map_or("none", |rule| &rule.id);
        let folder = self.policies().join("always");
        let path = folder.join(format!("{}.json", id.replace(|c: char| !c.is_ascii_alphanumeric(), "-")));
        if self.load_policies().is_ok_and(|present| present.rule(id).is_err()) {
            platform::create_private_folder(&folder).map_err(Error::io("create", &folder))?;
            write_new(&path, text)?;
        }
        Ok(path)
    }
}

/// The policies in a file's text, valid or not. Text that is not JSON has none.
fn policies_in(text: &str) -> Vec<serde_json::Value> {
    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(serde_json::Value::Array(policies)) => policies,
        other => other.into_iter().collect(),
    }
}

pub(crate) fn ids_in(text: &str) -> Vec<String> {
    policies_in(text).iter().filter_map(|policy| Some(policy["id"].as_str()?.to_owned())).collect()
}

/// False if the file exists. A running checkpoint never sees half of it.
pub(crate) fn write_new(path: &Path, text: &str) -> Result<bool> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(path) {
            Err(refused) if refused.error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
            other => Ok(other.map(|_| true)?),
        }
    };
    write().map_err(Error::io("write", path))
}
