//! Workflows: stages, the role that works each, and the legal moves.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::nearest::instead_of;

const SHIPPED: &[(&str, &str)] =
    &[("default", include_str!("workflows/default.json")), ("git", include_str!("workflows/git.json"))];
const LARGEST_FILE: usize = 256 << 10;
const MOST_STAGES: usize = 100;

/// The way that a task takes. A task keeps the definition that it was added under.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Workflow {
    /// Its file's name, in lower case.
    #[serde(default)]
    pub name: String,
    /// For people.
    pub description: Option<String>,
    /// A trusted shell line that makes a new worktree ready. It gets the network.
    pub setup: Option<String>,
    /// The branch that work starts from and is merged into. Without it, the one that is checked out.
    pub branch: Option<String>,
    /// The git remote through which workers on several machines share that branch and their commits.
    pub remote: Option<String>,
    /// How many failed attempts at a stage move a task up the ladder, or to a person. Without it, three.
    pub attempts: Option<NonZeroU32>,
    /// A task starts at the first.
    pub stages: Vec<Stage>,
}

/// One step of a workflow.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Stage {
    /// In lower case.
    pub name: String,
    /// Who works it. A stage without one is an end.
    pub role: Option<String>,
    /// What the work is.
    #[serde(default, deserialize_with = "crate::base::json::in_any_case")]
    pub kind: StageKind,
    /// Whether only a person may claim it.
    #[serde(default)]
    pub people: bool,
    /// At a review: whether the reviewer must be of another family than all who did the work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_family: bool,
    /// At an integration: whether it opens a pull request in place of merging.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pull_request: bool,
    /// Where a task may advance to, by default the first. Without any, the next stage in the list.
    #[serde(default)]
    pub next: Vec<String>,
    /// Where a rejection sends it.
    pub reject: Option<String>,
    /// A shell line that must succeed before a worker advances it.
    pub check: Option<String>,
    /// Added to the agent's prompt.
    pub instructions: Option<String>,
}

/// What a stage does to a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StageKind {
    /// Sharpens the request. The note that it advances with is added to the task.
    Shape,
    /// Does the work, and may commit.
    #[default]
    Work,
    /// Judges the work. Whoever did that work cannot claim it.
    Review,
    /// Merges the reviewed commit, one task at a time.
    Integrate,
}

impl Workflow {
    /// For putting stages in order. An end comes last, however short its workflow is.
    pub(crate) fn position_of(&self, stage: &str) -> u32 {
        let position = self.stages.iter().position(|known| known.name == stage && known.role.is_some());
        position.map_or(u32::MAX, |position| position as u32)
    }

    /// Reads and checks a definition. `place` is named in an error.
    pub fn parse(name: &str, text: &str, place: &str) -> Result<Self> {
        let wrong = |why: &dyn std::fmt::Display| Error::Setup(format!("{place}: {why}"));
        if text.len() > LARGEST_FILE {
            return Err(wrong(&"a workflow may be at most 256 KiB"));
        }
        let mut workflow: Self =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| wrong(&error))?;
        if !workflow.name.is_empty() && !workflow.name.eq_ignore_ascii_case(name) {
            return Err(wrong(&format_args!(
                "a workflow has its file's name; rename the file, or take out \"name\": {:?}",
                workflow.name
            )));
        }
        workflow.name = name.to_lowercase();
        for Stage { name, role, next, reject, .. } in &mut workflow.stages {
            [name]
                .into_iter()
                .chain(role)
                .chain(next)
                .chain(reject)
                .for_each(|name| *name = name.trim().to_lowercase());
        }
        for at in 1..workflow.stages.len() {
            let following = workflow.stages[at].name.clone();
            let stage = &mut workflow.stages[at - 1];
            stage.next.extend((stage.next.is_empty() && stage.role.is_some()).then_some(following));
        }
        workflow.check().map_err(|why| wrong(&why)).map(|()| workflow)
    }

    fn check(&self) -> Result<(), String> {
        if self.stages.len() > MOST_STAGES || self.stages.first().is_none_or(|first| first.role.is_none()) {
            return Err(format!("a workflow has up to {MOST_STAGES} stages, and the first needs a \"role\""));
        }
        if let Some(name) =
            self.branch.iter().chain(&self.remote).find(|name| name.is_empty() || name.starts_with('-'))
        {
            return Err(format!("{name:?} is no name of a branch or a remote"));
        }
        let names: Vec<_> = self.stages.iter().map(|stage| stage.name.as_str()).collect();
        for (at, Stage { name, role, kind, next, reject, check, other_family, pull_request, .. }) in
            self.stages.iter().enumerate()
        {
            [name]
                .into_iter()
                .chain(role)
                .try_for_each(|name| super::verb::check_name("a stage or a role", name))?;
            let fault = match next.iter().chain(reject).find(|target| !names.contains(&target.as_str())) {
                Some(target) => {
                    format!("leads to {target:?}, which is no stage; {}", instead_of(target, &names))
                }
                None if names[..at].contains(&name.as_str()) => "is there twice; rename one".into(),
                None if role.is_none() && !(next.is_empty() && reject.is_none() && check.is_none()) => {
                    "has moves or a check, so it needs a \"role\"".into()
                }
                None if at > 0
                    && !self.stages.iter().any(|other| {
                        other.name != *name && other.next.iter().chain(&other.reject).any(|to| to == name)
                    }) =>
                {
                    "cannot be reached; a stage without a \"role\" ends the workflow".into()
                }
                None if *other_family && *kind != StageKind::Review => "has \"other_family\", so its \"kind\" must be review".into(),
                None if *pull_request && (*kind != StageKind::Integrate || self.remote.is_none()) => {
                    "has \"pull_request\", so its \"kind\" must be integrate, and the workflow needs a \"remote\"".into()
                }
                None if reject.is_none() && matches!(kind, StageKind::Review | StageKind::Integrate) => {
                    "needs a \"reject\": the stage that it sends a task back to".into()
                }
                None if reject
                    .as_ref()
                    .is_some_and(|target| target == name || self.stage(target).role.is_none()) =>
                {
                    "must reject to another stage that has a role".into()
                }
                None if !self.can_end(name, &mut BTreeSet::new()) => {
                    "never leads to an end; add a last stage without a role, such as {\"name\": \"done\"}"
                        .into()
                }
                None => continue,
            };
            return Err(format!("the stage {name:?} {fault}"));
        }
        Ok(())
    }

    fn can_end<'a>(&'a self, name: &'a str, seen: &mut BTreeSet<&'a str>) -> bool {
        let stage = self.stage(name);
        stage.role.is_none() || (seen.insert(name) && stage.next.iter().any(|next| self.can_end(next, seen)))
    }

    /// The stage of this name, or else the first.
    pub fn stage(&self, name: &str) -> &Stage {
        self.stages.iter().find(|stage| stage.name == name).unwrap_or(&self.stages[0])
    }

    pub(super) fn most_attempts(&self) -> u32 {
        self.attempts.map_or(3, NonZeroU32::get)
    }

    /// Those of the shipped workflows, and of the home's own.
    pub(crate) fn names(home: Option<&Home>) -> Result<BTreeSet<String>> {
        let own = home.map(files).transpose()?.into_iter().flatten().map(|(name, _)| name);
        Ok(SHIPPED.iter().map(|(name, _)| name.to_string()).chain(own).collect())
    }

    /// The file `workflows/NAME.json` in the home, or else the shipped workflow of that name.
    pub(super) fn named(home: Option<&Home>, name: &str) -> Result<Result<Self, String>> {
        let (name, files) = (name.trim().to_lowercase(), home.map(files).transpose()?.unwrap_or_default());
        if let Some((_, path)) = files.iter().find(|(own, _)| *own == name) {
            let text = std::fs::read_to_string(path).map_err(Error::io("read", path))?;
            return Self::parse(&name, &text, &path.display().to_string()).map(Ok);
        }
        if let Some((_, text)) = SHIPPED.iter().find(|(own, _)| *own == name) {
            return Self::parse(&name, text, &name).map(Ok);
        }
        let known: Vec<_> = SHIPPED
            .iter()
            .map(|(name, _)| *name)
            .chain(files.iter().map(|(name, _)| name.as_str()))
            .collect();
        Ok(Err(format!("no workflow is named {name:?}; {}", instead_of(&name, &known))))
    }
}

impl Home {
    /// The shipped workflows, and those in `workflows/`, which replace any of the same name.
    pub fn workflows(&self) -> Result<Vec<Workflow>> {
        let names = Workflow::names(Some(self))?;
        names.iter().map(|name| Workflow::named(Some(self), name)?.map_err(Error::Setup)).collect()
    }
}

fn files(home: &Home) -> Result<Vec<(String, PathBuf)>> {
    let folder = home.path().join("workflows");
    let entries = match std::fs::read_dir(&folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::io("list", &folder))?,
    };
    let named = |entry: std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        Some((name.strip_suffix(".json").filter(|name| !name.starts_with('.'))?.to_owned(), entry.path()))
    };
    Ok(entries.flatten().filter_map(named).collect())
}
