//! Brings a home's copies of the shipped policies up to date, without undoing what its owner has chosen.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::record::{Record, fingerprint};
use super::{ShippedPolicy, ids_in, policies_in, write_new};
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::rules::policy::Source;

/// How a home's copy of a shipped policy stands to this version's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UpgradeStatus {
    /// They are the same.
    Current,
    /// It is an earlier version that nobody has edited, so an upgrade replaces it.
    Outdated,
    /// Its owner has edited it, or another file has one of its new ids, so it is kept.
    Edited,
    /// It is a new starter policy that only restricts, so an upgrade adds it.
    New,
    /// It is a new starter policy that allows more, so it is left to `docket policies add`.
    Offered,
    /// It is a starter policy that the owner has deleted, or never took.
    LeftOut,
}

/// What an upgrade finds for one shipped policy.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Upgrade {
    /// The shipped file's name, without `.json`.
    pub name: &'static str,
    /// Where the home's copy is, or would be.
    pub path: PathBuf,
    /// How it stood before the upgrade.
    pub standing: UpgradeStatus,
    /// Whether an upgrade has something to change, or to show for the first time.
    pub due: bool,
    /// For an edited file, a unified diff from it to the shipped one.
    pub diff: Option<String>,
    #[serde(skip)]
    policy: ShippedPolicy,
}

impl Home {
    /// What [`Self::upgrade_policies`] would find. It changes nothing.
    pub fn plan_upgrade(&self) -> Vec<Upgrade> {
        self.plan_for(ShippedPolicy::all())
    }

    /// Replaces the shipped policies that are outdated and unedited, and adds new ones that only restrict.
    pub fn upgrade_policies(&self) -> Result<Vec<Upgrade>> {
        self.clone().existing().check_exists()?;
        self.carry_out(self.plan_upgrade())
    }

    fn plan_for(&self, shipped: impl Iterator<Item = ShippedPolicy>) -> Vec<Upgrade> {
        let files: Vec<_> = self.policy_files().into_iter().map(PolicyFile::new).collect();
        let record = Record::of(self);
        let copies: Vec<_> = shipped.map(|policy| (policy, self.copy_of(policy, &files, &record))).collect();
        let has_starters = copies.iter().any(|(policy, copy)| !policy.optional && copy.is_some());
        let plan = |(policy, copy): (ShippedPolicy, Option<&PolicyFile>)| {
            let (ids, latest) = (ids_in(policy.text), fingerprint(policy.text));
            let mut others = files.iter().filter(|file| copy.is_none_or(|copy| copy.path != file.path));
            let clashes = others.any(|file| file.ids.iter().any(|id| ids.contains(id)));
            let allows = || policies_in(policy.text).iter().any(|rule| rule["action"] == "allow");
            let standing = match copy {
                Some(copy) if copy.version == latest => UpgradeStatus::Current,
                Some(copy) if copy.is_a_version_of(policy, &record) && !clashes => UpgradeStatus::Outdated,
                Some(_) => UpgradeStatus::Edited,
                None if policy.optional || clashes => return None,
                None if record.was_given(policy.name) || !has_starters => UpgradeStatus::LeftOut,
                None if allows() => UpgradeStatus::Offered,
                None => UpgradeStatus::New,
            };
            let is_unseen = !record.versions(policy.name).any(|version| Some(version) == latest.as_deref());
            Some(Upgrade {
                name: policy.name,
                path: copy.map_or_else(|| self.place_of(policy), |copy| copy.path.clone()),
                standing,
                due: match standing {
                    UpgradeStatus::Outdated | UpgradeStatus::New => true,
                    UpgradeStatus::Edited | UpgradeStatus::Offered => is_unseen,
                    UpgradeStatus::Current | UpgradeStatus::LeftOut => false,
                },
                diff: copy
                    .filter(|_| standing == UpgradeStatus::Edited)
                    .map(|copy| diff(&copy.text, policy.text)),
                policy,
            })
        };
        copies.into_iter().filter_map(plan).collect()
    }

    /// A copy may have been renamed, or moved to a subfolder.
    fn copy_of<'f>(
        &self,
        policy: ShippedPolicy,
        files: &'f [PolicyFile],
        record: &Record,
    ) -> Option<&'f PolicyFile> {
        let (place, ids) = (self.place_of(policy), ids_in(policy.text));
        let unedited = files.iter().find(|file| file.is_a_version_of(policy, record));
        unedited.or_else(|| files.iter().find(|file| file.path == place)).or_else(|| {
            files.iter().find(|file| !file.ids.is_empty() && file.ids.iter().all(|id| ids.contains(id)))
        })
    }

    fn carry_out(&self, plan: Vec<Upgrade>) -> Result<Vec<Upgrade>> {
        let mut record = Record::of(self);
        for Upgrade { path, standing, policy, .. } in &plan {
            match standing {
                UpgradeStatus::Outdated => replace(path, policy.text).map_err(Error::io("write", path))?,
                UpgradeStatus::New => _ = write_new(path, policy.text)?,
                UpgradeStatus::Current
                | UpgradeStatus::Edited
                | UpgradeStatus::Offered
                | UpgradeStatus::LeftOut => {}
            }
            if *standing != UpgradeStatus::LeftOut {
                record.note(*policy);
            }
        }
        record.store(self)?;
        // The schema is a sign that `init` has run, so a home that lacks it does not get it here.
        if self.schema().exists() {
            self.write_schema()?;
        }
        self.remember_policies()?;
        Ok(plan)
    }
}

struct PolicyFile {
    path: PathBuf,
    ids: Vec<String>,
    version: Option<String>,
    text: String,
}

impl PolicyFile {
    fn new(Source { name, text }: Source) -> Self {
        Self { path: name.into(), ids: ids_in(&text), version: fingerprint(&text), text }
    }

    fn is_a_version_of(&self, policy: ShippedPolicy, record: &Record) -> bool {
        record.versions(policy.name).any(|version| Some(version) == self.version.as_deref())
    }
}

fn diff(yours: &str, shipped: &str) -> String {
    let yours = yours.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    similar::TextDiff::from_lines(yours.as_str(), shipped)
        .unified_diff()
        .header("yours", "shipped")
        .to_string()
}

/// Replaces the file all at once. A link, as into a repository of dotfiles, stays a link.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starter(name: &'static str, id: &str, action: &str, tool: &str) -> ShippedPolicy {
        let rule =
            serde_json::json!({"id": id, "match": {"type": "tool", "names": [tool]}, "action": action});
        ShippedPolicy { name, optional: false, text: rule.to_string().leak() }
    }

    #[test]
    fn a_later_release_upgrades_a_home_by_its_record() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path());
        home.install(["a", "b", "c"].map(|name| starter(name, name, "block", "old"))).unwrap();
        std::fs::remove_file(home.policies().join("b.json")).unwrap();
        std::fs::write(home.policies().join("mine.json"), starter("", "taken", "block", "x").text).unwrap();
        let next = [
            starter("a", "a", "block", "new"),
            starter("b", "b", "block", "new"),
            starter("c", "taken", "block", "new"),
            starter("guards", "guards", "block", "new"),
            starter("allows", "allows", "allow", "new"),
        ];
        let upgrade = || home.carry_out(home.plan_for(next.into_iter())).unwrap();
        let found =
            |plan: Vec<Upgrade>| plan.iter().map(|file| (file.standing, file.due)).collect::<Vec<_>>();
        use UpgradeStatus::*;
        assert_eq!(
            found(upgrade()),
            [(Outdated, true), (LeftOut, false), (Edited, true), (New, true), (Offered, true)]
        );
        let ids: Vec<_> = home.policy_files().iter().flat_map(|file| ids_in(&file.text)).collect();
        assert_eq!(ids, ["a", "c", "guards", "taken"]);

        std::fs::remove_file(home.policies().join("guards.json")).unwrap();
        assert_eq!(
            found(upgrade()),
            [(Current, false), (LeftOut, false), (Edited, false), (LeftOut, false), (LeftOut, false)]
        );
    }
}
