//! Which repository a task belongs to.
//!
//! A task names it by the path of its main checkout. If its workflow shares work through a git remote, it names it by
//! that remote's address instead, so that a clone on another machine is the same repository.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::change::{Change, parse_all};
use super::{Code, Reply, StageKind, Workflow};
use crate::base::error::Result;
use crate::base::keys::hashed;

/// A git repository, as a worker or whoever adds a task finds it on their disk.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkout {
    /// The folder of its main worktree, with links followed.
    pub path: String,
    /// The address of each of its remotes, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub remotes: BTreeMap<String, String>,
}

/// The last part of a repository's path or address, which people know it by.
pub fn repository_name(repository: &str) -> &str {
    repository.rsplit('/').next().unwrap_or(repository).trim_end_matches(".git")
}

/// One form for the ways to write an address, and with no credential: `git@host:a/b.git` and `https://me:pw@host/a/b` are `host/a/b`.
fn plain_address(address: &str) -> String {
    let address = address.trim().trim_end_matches('/');
    let (server, path) = match address.split_once("://") {
        Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
        None => match address.split_once(':').filter(|(server, _)| !server.contains('/')) {
            Some(parts) => parts,
            None => return address.to_owned(),
        },
    };
    let host =
        server.rsplit('@').next().unwrap_or(server).split(':').next().unwrap_or_default().to_lowercase();
    let path = path.trim_start_matches('/');
    if host.is_empty() { format!("/{path}") } else { format!("{host}/{}", path.trim_end_matches(".git")) }
}

impl Checkout {
    pub(crate) fn tidy(&mut self) -> Result<(), String> {
        self.remotes.values_mut().for_each(|address| *address = plain_address(address));
        let is_plain = |text: &String| text.len() <= 4096 && crate::rules::render::visible(text) == **text;
        let is_sound = self.remotes.len() <= 100 && self.remotes.values().chain([&self.path]).all(is_plain);
        is_sound
            .then_some(())
            .ok_or_else(|| "a repository's path and remotes must be plain text, of up to 4 KiB each".into())
    }

    /// Whether a task that names this repository may be worked here.
    pub fn is(&self, repository: &str) -> bool {
        self.path == repository
            || self
                .remotes
                .values()
                .any(|address| plain_address(address) == repository || address == repository)
    }

    /// What a task under this workflow calls it. `None` outside a repository.
    pub(super) fn name_under(&self, workflow: &Workflow) -> Option<String> {
        let shared = workflow.remote.as_ref().and_then(|remote| self.remotes.get(remote));
        Some(shared.unwrap_or(&self.path).clone()).filter(|name| !name.is_empty())
    }

    /// Notes it for those who add a task from elsewhere. The caller writes an entry if it is new.
    pub(super) fn register(&self, change: &mut Change) -> Result<bool> {
        let key = format!("repository/{:.32}", hashed(&self.path));
        let is_new = !self.path.is_empty() && change.get::<Self>(&key)?.as_ref() != Some(self);
        if is_new {
            change.put(key, self)?;
        }
        Ok(is_new)
    }

    pub(super) fn known(store: &crate::store::Store) -> Result<Vec<Self>> {
        parse_all(store.board_rows("repository")?)
    }
}

/// The repository of a task that is added or moved. A `name` picks one that the board knows; otherwise it is the one
/// `here`. With neither, a task that will be merged must not be left to chance.
pub(super) fn choose(
    change: &mut Change,
    name: Option<&str>,
    here: Option<&Checkout>,
    workflow: &Workflow,
) -> Result<Result<Option<String>, Reply>> {
    if let Some(here) = here.filter(|here| name.is_none() && !here.path.is_empty()) {
        here.register(change)?;
        return Ok(Ok(here.name_under(workflow)));
    }
    if name.is_none() && workflow.stages.iter().all(|stage| stage.kind != StageKind::Integrate) {
        return Ok(Ok(None));
    }
    let known = Checkout::known(change.store())?;
    let names = |named: &dyn Fn(&Checkout, &str) -> bool| {
        let all = known
            .iter()
            .filter_map(|checkout| checkout.name_under(workflow).filter(|own| named(checkout, own)));
        Vec::from_iter(all.collect::<std::collections::BTreeSet<_>>())
    };
    let fitting = names(&|checkout, own| {
        let is_called = |name: &str| {
            [own, &checkout.path].iter().any(|own| repository_name(own).eq_ignore_ascii_case(name))
        };
        name.is_none_or(|name| checkout.is(&plain_address(name)) || is_called(name))
    });
    Ok(match (fitting.as_slice(), name) {
        ([only], _) => Ok(Some(only.clone())),
        ([], None) => Ok(None),
        ([], Some(_)) if known.is_empty() => {
            Err(Reply::no(Code::NotFound, "the board knows no repository yet; add the task from inside it"))
        }
        ([], Some(_)) => Err(Reply::no(
            Code::NotFound,
            format!("no repository has that name; the board knows: {}", names(&|_, _| true).join(", ")),
        )),
        (several, _) => Err(Reply::no(
            Code::NotFound,
            format!(
                "say which repository the task is for, or add it from inside that one: {}",
                several.join(", ")
            ),
        )),
    })
}
