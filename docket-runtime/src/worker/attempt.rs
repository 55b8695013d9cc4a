//! One attempt at one task: prepare, run the agent, check, publish, and report.
//!
//! A step that returns `Err(AttemptEnd)` ends the attempt early, in that way.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::git::{Repository, TargetBranch};
use super::report::{AttemptEnd, outage};
use super::{Phase, Report, Worker, off_thread, prompt};
use crate::api::Failed;
use crate::base::ids::LeaseToken;
use crate::board::usage::Usage;
use crate::board::{
    Code, Execution, Outcome, Reply, Stage, StageKind, Status, Task, TaskRun, Verb, Workflow,
};
use crate::checkpoint::Caller;
use crate::rules::redact::Redactor;

/// Clones are the same attempt.
#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) worker: Arc<Worker>,
    pub(super) task: Task,
    pub(super) run: TaskRun,
    pub(super) lease: LeaseToken,
    pub(super) workflow: Workflow,
    pub(super) folder: PathBuf,
    pub(super) usage: Arc<Mutex<Usage>>,
    /// Masks the lease, and the secrets that the agent is given.
    pub(super) redactor: Redactor,
    /// The branch that the work starts from, once that is known.
    pub(super) branch: Arc<OnceLock<String>>,
}

/// Whether the attempt that began with this run is at work, or parked and yet to be taken up.
pub(super) fn is_open(task: &Task, attempt: u32) -> bool {
    let is_unfinished =
        |run: &TaskRun| run.began_with == attempt && matches!(run.outcome, None | Some(Outcome::Parked));
    matches!(task.status, Status::Held | Status::Parked | Status::Ready)
        && task.runs.last().is_some_and(is_unfinished)
}

impl Attempt {
    /// `None` if the board's answer is incomplete.
    pub(super) fn new(worker: &Arc<Worker>, claimed: Reply) -> Option<Self> {
        let (task, lease, workflow) = (claimed.task?, claimed.lease?, claimed.workflow?);
        let run = task.holder()?.clone();
        let folder = match &worker.repository {
            Some(repository) => repository.worktree(task.id, run.began_with),
            None => worker.folder.clone(),
        };
        let is_secret = |name: &String| {
            worker.family.env.contains(name) || name.ends_with("_KEY") || name.ends_with("_TOKEN")
        };
        let secrets = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, value)| is_secret(name) && value.trim().len() >= 8)
            .map(|(_, value)| value);
        let redactor =
            Redactor::with_secrets(&secrets.chain([lease.to_string()]).collect::<Vec<_>>()).ok()?;
        let (worker, usage, branch) = (worker.clone(), Arc::default(), Arc::default());
        Some(Self { worker, task, run, lease, workflow, folder, usage, redactor, branch })
    }

    /// Runs work that reads or writes this attempt's files on a thread where it may block.
    pub(super) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failed> {
        let attempt = self.clone();
        off_thread(move || work(&attempt)).await
    }

    /// Whether a worker has claimed the task, and done nothing else.
    pub(super) fn is_untouched(&self) -> bool {
        self.run.execution == Execution::Claimed && self.run.gated_by.is_some()
    }

    pub(super) fn stage(&self) -> &Stage {
        self.workflow.stage(&self.task.stage)
    }

    /// Who the agent is to the checkpoint, whatever it says of itself.
    pub(super) fn caller(&self) -> Caller {
        let project = self.worker.repository.as_ref().map(|repository| repository.top.clone());
        let caller = Caller::new(&self.run.worker).role(&self.run.role).workspace(&self.folder);
        Caller { project, ..caller.sparing_branches() }
    }

    pub(super) async fn run(&self) -> (AttemptEnd, Report) {
        // Dropping the work ends its whole process group.
        let end = tokio::select! {
            end = self.work() => end.unwrap_or_else(|early| early),
            end = self.hold_lease() => end,
            () = self.worker.until(Phase::Stopping) => AttemptEnd::GiveBack,
        };
        // If this fails, the sandbox still ends once it is idle.
        let _ = self.end_run().await;
        let report = self.report(end.clone()).await;
        if let (Some(repository), Code::Ok, AttemptEnd::Advance { commit, .. }) =
            (&self.worker.repository, report.code, &end)
        {
            repository.update_task_branch(self.task.id, commit.as_deref(), self.stage().kind).await;
        }
        (end, report)
    }

    /// Ends what the agent's commands have left running, so that nothing writes while its work is committed and checked.
    async fn end_run(&self) -> Result<bool, AttemptEnd> {
        let caller = self.caller().run(format!("{}.{}", self.task.id, self.run.began_with));
        self.worker
            .checkpoint
            .end_run(&caller)
            .await
            .map_err(|error| AttemptEnd::Misconfigured(error.to_string()))
    }

    async fn work(&self) -> Result<AttemptEnd, AttemptEnd> {
        self.enter(Execution::Preparing, Some(format!("in {}", self.folder.display()))).await?;
        let (stage, repository) = (self.stage(), self.worker.repository.as_ref());
        let needs_git = self.task.commit.is_some()
            || self.workflow.stages.iter().any(|stage| stage.kind == StageKind::Integrate);
        match repository {
            None if needs_git => {
                return Err(AttemptEnd::Misconfigured(format!(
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
        // A review's check runs first, so that the reviewer cannot change its result, and a failure costs no tokens.
        if stage.kind == StageKind::Review
            && self.run.began_with == self.run.number
            && let Some(reason) = self.check().await?
        {
            return Ok(AttemptEnd::Reject { reason, no_fault: false });
        }
        self.worker.checkpoint.core.recorder.prepare(self.caller().workspace).await;
        self.enter(Execution::Running, None).await?;
        let unmerged = conflicts.clone();
        let prompt =
            self.off_thread(move |attempt| prompt::write(attempt, base.as_deref(), &unmerged)).await?;
        let end = self.run_agent(&prompt).await.unwrap_or_else(|early| early);
        self.end_run().await?;
        if self
            .tell_board(Verb::Check { task: self.task.id, lease: self.lease.clone() })
            .await
            .request
            .is_some()
        {
            return Ok(AttemptEnd::Park);
        }
        let AttemptEnd::Advance { to, note, .. } = end else { return Ok(end) };
        if stage.kind == StageKind::Review {
            return Ok(AttemptEnd::Advance { to, commit: self.task.commit.clone(), note });
        }
        let made = match repository.filter(|_| stage.kind == StageKind::Work) {
            Some(repository) => Some((repository, self.commit_work(&conflicts).await?)),
            None => None,
        };
        if let Some(reason) = self.check().await? {
            return Ok(AttemptEnd::Fail(reason));
        }
        if let Some((repository, commit)) = &made {
            self.enter(Execution::Publishing, Some(format!("commit {commit}"))).await?;
            repository
                .publish(&self.workflow, self.task.id, self.run.number, commit)
                .await
                .map_err(outage)?;
        }
        Ok(AttemptEnd::Advance { to, commit: made.map(|(_, commit)| commit), note })
    }

    /// The branch that the work belongs on, and its newest commit.
    pub(super) async fn base(&self, repository: &Repository) -> Result<(TargetBranch, String), AttemptEnd> {
        let target =
            repository.target(&self.workflow, &self.task).await.map_err(AttemptEnd::Misconfigured)?;
        let base = repository.base(&target, self.task.id).await.map_err(outage)?;
        self.branch.get_or_init(|| target.name.clone());
        Ok((target, base))
    }

    /// Returns the commit that the work is measured against, and the files that conflict with it.
    async fn prepare(
        &self,
        repository: Option<&Repository>,
    ) -> Result<(Option<String>, Vec<String>), AttemptEnd> {
        let Some(repository) = repository else { return self.set_up().await.map(|()| Default::default()) };
        let (_, base) = self.base(repository).await?;
        let is_resumed = self.run.began_with != self.run.number;
        let mut conflicts = Vec::new();
        if is_resumed && tokio::fs::metadata(&self.folder).await.is_ok_and(|found| found.is_dir()) {
            let unmerged = self.shell("git diff --name-only --diff-filter=U -z", false, &[]).await?;
            conflicts.extend(unmerged.unwrap_or_default().split_terminator('\0').map(str::to_owned));
        } else {
            repository
                .add_worktree(self.task.id, self.run.began_with, self.task.commit.as_ref().unwrap_or(&base))
                .await?;
            if self.task.commit.is_some() && self.stage().kind == StageKind::Work {
                conflicts = repository.merge(&self.folder, &base, "Bring the work up to date", false).await?;
            }
            // A conflict may be in the very files that the setup reads, and the agent must still get to settle it.
            let set_up = self.set_up().await;
            if conflicts.is_empty() {
                set_up?;
            }
        }
        Ok((Some(base), conflicts))
    }

    pub(super) async fn set_up(&self) -> Result<(), AttemptEnd> {
        let Some(line) = &self.workflow.setup else { return Ok(()) };
        self.shell(line, true, &[])
            .await?
            .map(drop)
            .map_err(|output| AttemptEnd::Fail(format!("the setup `{line}` failed: {output}")))
    }

    /// Why the stage's check failed, if it did.
    pub(super) async fn check(&self) -> Result<Option<String>, AttemptEnd> {
        let Some(line) = &self.stage().check else { return Ok(None) };
        self.enter(Execution::Checking, None).await?;
        Ok(self
            .shell(line, false, &[])
            .await?
            .err()
            .map(|output| format!("the check `{line}` failed: {output}")))
    }

    /// Commits what the agent left. This runs in the sandbox, since the agent could have left anything in its worktree for git to run.
    async fn commit_work(&self, conflicts: &[String]) -> Result<String, AttemptEnd> {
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
            .map_err(|output| AttemptEnd::Fail(format!("its work cannot be committed: {output}")))?;
        let is_hash = |line: &&str| line.len() >= 40 && line.bytes().all(|byte| byte.is_ascii_hexdigit());
        output
            .lines()
            .last()
            .filter(is_hash)
            .map(str::to_owned)
            .ok_or_else(|| AttemptEnd::Fail("git named no commit".into()))
    }
}
