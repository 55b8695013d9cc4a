//! One run of one task: prepare, run the agent, check, publish, and report.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;

use docket_runtime::board::{
    Code, Execution, Outcome, Reply, Run, Stage, StageKind, Status, Task, Verb, Workflow,
};
use docket_runtime::usage::Usage;
use docket_runtime::{Caller, Redactor, format_duration};

use super::ending::{Ending, Report};
use super::git::{Landing, Repository, Target};
use super::{Mood, Worker};
use crate::failure::Failure;

pub(super) struct Attempt<'w> {
    pub(super) worker: &'w Worker,
    pub(super) task: Task,
    pub(super) run: Run,
    pub(super) lease: String,
    pub(super) workflow: Workflow,
    pub(super) folder: PathBuf,
    pub(super) usage: RefCell<Usage>,
    /// Knows the lease, and the secrets that the agent is given.
    pub(super) redactor: Redactor,
    pub(super) branch: OnceCell<String>,
}

fn outage(failure: Failure) -> Ending {
    Ending::Outage(failure.message)
}

/// Whether the attempt that began with this run is at work, or parked and yet to be taken up.
pub(super) fn goes_on(task: &Task, attempt: u32) -> bool {
    let is_open =
        |run: &Run| run.began_with == attempt && matches!(run.outcome, None | Some(Outcome::Parked));
    matches!(task.status, Status::Held | Status::Parked | Status::Ready)
        && task.runs.last().is_some_and(is_open)
}

impl<'w> Attempt<'w> {
    pub(super) fn new(worker: &'w Worker, claimed: Reply) -> Result<Self, Failure> {
        let parts = || {
            let (task, lease, workflow) = (claimed.task?, claimed.lease?, claimed.workflow?);
            let run = task.holder()?.clone();
            let folder = worker.repository.as_ref().map_or_else(
                || worker.folder.clone(),
                |repository| repository.worktree(task.id, run.began_with),
            );
            let is_secret = |name: &String| {
                worker.family.env.contains(name) || name.ends_with("_KEY") || name.ends_with("_TOKEN")
            };
            let variables = std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
            let secrets = variables
                .filter(|(name, value)| is_secret(name) && value.trim().len() >= 8)
                .map(|(_, value)| value);
            let redactor =
                Redactor::with_secrets(&secrets.chain([lease.clone()]).collect::<Vec<_>>()).ok()?;
            Some(Self {
                worker,
                task,
                run,
                lease,
                workflow,
                folder,
                usage: RefCell::default(),
                redactor,
                branch: OnceCell::new(),
            })
        };
        parts().ok_or_else(|| Failure::trouble("the board's answer to a claim is incomplete"))
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.run.execution == Execution::Claimed && self.run.gated_by.is_some()
    }

    pub(super) fn stage(&self) -> &Stage {
        self.workflow.stage(&self.task.stage)
    }

    /// Without the lease, which a machine that only runs the tools does not know.
    pub(super) fn caller(&self) -> Caller {
        Caller::new(&self.run.worker).role(&self.run.role).workspace(&self.folder).sparing_branches()
    }

    pub(super) async fn run(self) -> Result<Report, Failure> {
        // Dropping the work ends its whole process group.
        let ending = tokio::select! {
            ending = self.work() => ending.unwrap_or_else(|early| early),
            ending = self.hold_lease() => ending,
            () = self.worker.until(Mood::Stopping) => Ending::GiveBack,
        };
        let report = self.report(ending.clone()).await;
        if let (Some(repository), Code::Ok, Ending::Advance { commit, .. }) =
            (&self.worker.repository, report.code, &ending)
        {
            repository.name_work(self.task.id, commit.as_deref(), self.stage().kind).await;
        }
        self.worker.remove_leftovers().await;
        match ending {
            Ending::Misconfigured(why) => Err(Failure::trouble(why)),
            _ => Ok(report),
        }
    }

    async fn work(&self) -> Result<Ending, Ending> {
        self.enter(Execution::Preparing, Some(format!("in {}", self.folder.display()))).await?;
        let (stage, repository) = (self.stage(), self.worker.repository.as_ref());
        let needs_git = self.task.commit.is_some()
            || self.workflow.stages.iter().any(|stage| stage.kind == StageKind::Integrate);
        match repository {
            None if needs_git => {
                return Err(Ending::Misconfigured(format!(
                    "{} needs its git repository; start this worker there",
                    self.task.id
                )));
            }
            Some(repository) if stage.kind == StageKind::Integrate => {
                return self.integrate(repository).await;
            }
            _ => {}
        }
        let (base, conflicts) = self.prepare(repository).await?;
        // Before the reviewer can change anything, and before it costs anything.
        if stage.kind == StageKind::Review
            && self.run.began_with == self.run.number
            && let Some(reason) = self.check().await?
        {
            return Ok(Ending::Reject { reason, no_fault: false });
        }
        self.enter(Execution::Running, None).await?;
        let ending = self.run_agent(&super::prompt::write(self, base.as_deref(), &conflicts)).await;
        if self.tell(Verb::Check { task: self.task.id, lease: self.lease.clone() }).await.request.is_some() {
            return Ok(Ending::Park);
        }
        let Ending::Advance { to, note, .. } = ending else { return Ok(ending) };
        if stage.kind == StageKind::Review {
            return Ok(Ending::Advance { to, commit: self.task.commit.clone(), note });
        }
        let made = match repository.filter(|_| stage.kind == StageKind::Work) {
            Some(repository) => Some((repository, self.commit_work(&conflicts).await?)),
            None => None,
        };
        if let Some(reason) = self.check().await? {
            return Ok(Ending::Fail(reason));
        }
        if let Some((repository, commit)) = &made {
            self.enter(Execution::Publishing, Some(format!("commit {commit}"))).await?;
            repository
                .publish(&self.workflow, self.task.id, self.run.number, commit)
                .await
                .map_err(outage)?;
        }
        Ok(Ending::Advance { to, commit: made.map(|(_, commit)| commit), note })
    }

    async fn base(&self, repository: &Repository) -> Result<(Target, String), Ending> {
        let target = repository.target(&self.workflow, &self.task).await.map_err(Ending::Misconfigured)?;
        let base = repository.base(&target, self.task.id).await.map_err(outage)?;
        self.branch.get_or_init(|| target.name.clone());
        Ok((target, base))
    }

    /// Returns the commit that the work is measured against, and the files that conflict with it.
    async fn prepare(
        &self,
        repository: Option<&Repository>,
    ) -> Result<(Option<String>, Vec<String>), Ending> {
        let Some(repository) = repository else { return self.set_up().await.map(|()| Default::default()) };
        let (_, base) = self.base(repository).await?;
        let is_resumed = self.run.began_with != self.run.number;
        let mut conflicts = Vec::new();
        if is_resumed && self.folder.is_dir() {
            let unmerged = self.shell("git diff --name-only --diff-filter=U -z", false, &[]).await?;
            conflicts.extend(unmerged.unwrap_or_default().split_terminator('\0').map(str::to_owned));
        } else {
            repository
                .add_worktree(self.task.id, self.run.began_with, self.task.commit.as_ref().unwrap_or(&base))
                .await?;
            if self.task.commit.is_some() && self.stage().kind == StageKind::Work {
                conflicts = repository.merge(&self.folder, &base, "Bring the work up to date", false).await?;
            }
            // A conflict may be in the very files that the setup reads.
            self.set_up().await.or_else(|failed| if conflicts.is_empty() { Err(failed) } else { Ok(()) })?;
        }
        Ok((Some(base), conflicts))
    }

    async fn set_up(&self) -> Result<(), Ending> {
        let Some(line) = &self.workflow.setup else { return Ok(()) };
        self.shell(line, true, &[])
            .await?
            .map(drop)
            .map_err(|output| Ending::Fail(format!("the setup `{line}` failed: {output}")))
    }

    /// Why the stage's check failed, if it did.
    async fn check(&self) -> Result<Option<String>, Ending> {
        let Some(line) = &self.stage().check else { return Ok(None) };
        self.enter(Execution::Checking, None).await?;
        Ok(self
            .shell(line, false, &[])
            .await?
            .err()
            .map(|output| format!("the check `{line}` failed: {output}")))
    }

    /// In the sandbox, since the agent could have left anything in its worktree for git to run.
    async fn commit_work(&self, conflicts: &[String]) -> Result<String, Ending> {
        const SCRIPT: &str = r#"set -e
            git() { command git -c core.hooksPath=/dev/null -c commit.gpgSign=false -c gc.auto=0 -c maintenance.auto=false "$@"; }
            if [ $# -gt 2 ] && grep -s -l '^<<<<<<< ' -- "${@:3}"; then echo 'these still hold conflict markers'; exit 1; fi
            git diff --name-only --diff-filter=U -z | while read -r -d '' path; do
                if [ -e "$path" ] && [ ! "$path" -nt "$(git rev-parse --git-path MERGE_HEAD)" ]; then
                    echo "$path is still in conflict; change it, delete it, or keep it with git add"; exit 1
                fi
            done
            git add --all
            git ls-files --stage -z | grep -z '^160000 ' | while IFS=$'\t' read -r -d '' _ path; do
                if [ -e "$path/.git" ] && ! git config -f .gitmodules --get-regexp '\.path$' | cut -d' ' -f2- | grep -qxF -- "$path"; then
                    echo "$path is a repository of its own, so its files would be lost; leave no .git in it"; exit 1
                fi
            done
            if ! git diff --cached --quiet HEAD || git rev-parse -q --verify MERGE_HEAD; then
                git -c user.name="$1" -c user.email=docket@localhost commit --quiet --message "$2"
            fi
            git rev-parse HEAD"#;
        let message = format!("{}\n\nTask: {}", self.task.title, self.task.id);
        let arguments = [&[self.run.worker.clone(), message], conflicts].concat();
        let output = self
            .shell(SCRIPT, false, &arguments)
            .await?
            .map_err(|output| Ending::Fail(format!("its work cannot be committed: {output}")))?;
        let is_hash = |line: &&str| line.len() >= 40 && line.bytes().all(|byte| byte.is_ascii_hexdigit());
        output
            .lines()
            .last()
            .filter(is_hash)
            .map(str::to_owned)
            .ok_or_else(|| Ending::Fail("git named no commit".into()))
    }

    async fn integrate(&self, repository: &Repository) -> Result<Ending, Ending> {
        let is_reviewed = self.workflow.stages.iter().all(|stage| stage.kind != StageKind::Review)
            || self.task.reviewed == self.task.commit;
        let Some(commit) = self.task.commit.as_ref().filter(|_| is_reviewed) else {
            return Ok(Ending::Block(
                "its latest work was not reviewed; a workflow needs a review after its last stage of work"
                    .into(),
            ));
        };
        let (target, base) = self.base(repository).await?;
        // After a crash it may be there already.
        if !repository.contains(&base, commit).await {
            repository.add_worktree(self.task.id, self.run.began_with, &base).await?;
            let conflicts = repository
                .merge(&self.folder, commit, &format!("Merge {}: {}", self.task.id, self.task.title), true)
                .await?;
            if !conflicts.is_empty() {
                return Ok(Ending::Reject {
                    reason: format!("it conflicts with newer work in: {}", conflicts.join(", ")),
                    no_fault: true,
                });
            }
            // Read before any of the task's code has run in the worktree.
            let merged = repository.head_of(&self.folder).await?;
            if self.stage().check.is_some() {
                self.set_up().await?;
            }
            if let Some(reason) = self.check().await? {
                return Ok(Ending::Reject {
                    reason: format!("once merged with newer work, {reason}"),
                    no_fault: true,
                });
            }
            self.enter(Execution::Publishing, Some(format!("merge {merged}"))).await?;
            match repository.land(&target, &base, &merged).await.map_err(outage)? {
                Landing::Done => {}
                Landing::Overtaken => return Ok(Ending::GiveBack),
                Landing::Refused(why) => {
                    return Ok(Ending::Block(format!("the branch cannot take the merge: {why}")));
                }
            }
        }
        Ok(Ending::Advance { to: None, commit: Some(commit.clone()), note: None })
    }

    pub(super) fn out_of_time(&self) -> String {
        format!(
            "it outlasted the time limit of {}",
            format_duration(self.worker.runtime.config().swarm.time_limit)
        )
    }
}
