//! The repository: worktrees, refs and merges.
//!
//! These commands run outside the sandbox, so they never run in a worktree where the agent's code has run.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::board::{BrokenBranch, StageKind, Task, TaskId, Workflow};
use sha2::{Digest, Sha256};

use super::off_thread;
use super::report::AttemptEnd;
use crate::api::Failed;
use crate::base::error::Error;

const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "maintenance.auto=false",
];

pub(super) struct Repository {
    pub(super) top: PathBuf,
    /// The branch that was checked out when the worker started.
    branch: Option<String>,
    worktrees: PathBuf,
}

/// Where a task's work starts and is merged.
pub(super) struct TargetBranch {
    pub(super) name: String,
    reference: String,
    remote: Option<String>,
}

pub(super) enum Landing {
    Done,
    /// The branch has moved since the merge was made.
    Overtaken,
    Refused(String),
}

async fn git(folder: &Path, arguments: &[&str]) -> Result<String, Failed> {
    let mut command = tokio::process::Command::new("git");
    command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments).current_dir(folder);
    command
        .env_remove("GIT_DIR")
        .env_remove("GIT_WORK_TREE")
        .env_remove("GIT_INDEX_FILE")
        .env("GIT_TERMINAL_PROMPT", "0")
        .env("LC_ALL", "C");
    // In a group of its own, so that Ctrl-C drains the worker and leaves git to finish.
    let output = command.stdin(Stdio::null()).process_group(0).output().await;
    let output = output.map_err(|error| Failed::Trouble(format!("cannot run git: {error}")))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(Failed::Trouble(format!("git says: {}", text(&output.stderr))))
    }
}

/// An empty `.git` folder is no repository, to git either.
fn has_repository(folder: &Path) -> bool {
    folder.join(".git").is_file() || folder.join(".git/HEAD").exists()
}

impl Repository {
    /// `board` keeps the worktrees of two boards apart.
    pub(super) async fn around(
        folder: &Path,
        worktrees: Option<&Path>,
        board: &str,
    ) -> Result<Option<Self>, Failed> {
        let start = folder.to_owned();
        if !off_thread(move || start.ancestors().any(has_repository)).await? {
            return Ok(None);
        }
        let top = PathBuf::from(git(folder, &["rev-parse", "--show-toplevel"]).await?);
        let no_commit = |_| Failed::Trouble("the repository has no commit yet; make one first".into());
        git(&top, &["rev-parse", "--verify", "HEAD"]).await.map_err(no_commit)?;
        let parent = worktrees.map_or_else(|| top.with_added_extension("worktrees"), Path::to_owned);
        let worktrees = parent.join(hex::encode(&Sha256::digest(format!("{board}\0{}", top.display()))[..4]));
        let made =
            off_thread(move || std::fs::create_dir_all(&worktrees).and_then(|()| worktrees.canonicalize()))
                .await?;
        let worktrees = made.map_err(|error| {
            Failed::Trouble(format!(
                "cannot make {}: {error}; name another folder with --worktrees",
                parent.display()
            ))
        })?;
        Ok(Some(Self { branch: git(&top, &["symbolic-ref", "--short", "HEAD"]).await.ok(), top, worktrees }))
    }

    /// git itself does not keep two processes from adding worktrees, or fetching, at once.
    async fn lock(&self) -> Result<File, Failed> {
        let folder =
            tokio::fs::File::open(&self.worktrees).await.map_err(Error::io("open", &self.worktrees))?;
        let folder = folder.into_std().await;
        while let Err(std::fs::TryLockError::WouldBlock) = folder.try_lock() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(folder)
    }

    /// An attempt is known here by the number of its first run.
    pub(super) fn worktree(&self, task: TaskId, attempt: u32) -> PathBuf {
        self.worktrees.join(format!("{task}.{attempt}"))
    }

    pub(super) fn worktrees(&self) -> &Path {
        &self.worktrees
    }

    pub(super) async fn add_worktree(&self, folder: &Path, commit: &str) -> Result<(), Failed> {
        self.remove_worktree(folder).await;
        let _locked = self.lock().await?;
        git(&self.top, &["worktree", "add", "--quiet", "--detach", &folder.to_string_lossy(), commit])
            .await
            .map(drop)
    }

    /// The folder goes first, so that git looks at nothing that an agent has left.
    pub(super) async fn remove_worktree(&self, folder: &Path) {
        let _ = tokio::fs::remove_dir_all(folder).await;
        if let Ok(_locked) = self.lock().await
            && tokio::fs::metadata(folder).await.is_err()
        {
            let _ = git(&self.top, &["worktree", "remove", "--force", "--force", &folder.to_string_lossy()])
                .await;
        }
    }

    /// A task stays with the branch that its work started from, whatever is checked out later.
    pub(super) async fn target(&self, workflow: &Workflow, task: &Task) -> Result<TargetBranch, AttemptEnd> {
        let name = task.branch.as_ref().or(workflow.branch.as_ref()).or(self.branch.as_ref());
        let detached = "no branch is checked out; check one out, or name a \"branch\" in the workflow";
        let name = name.ok_or_else(|| AttemptEnd::Misconfigured(detached.into()))?.clone();
        let target =
            TargetBranch { reference: format!("refs/heads/{name}"), name, remote: workflow.remote.clone() };
        let found = match &target.remote {
            Some(remote) => {
                git(&self.top, &["remote", "get-url", remote]).await.map_err(|_| format!("remote {remote}"))
            }
            None => git(&self.top, &["show-ref", "--verify", &target.reference])
                .await
                .map_err(|_| format!("branch {}", target.name)),
        };
        // Other tasks may need neither, so the worker goes on.
        found.map(|_| target).map_err(|missing| {
            AttemptEnd::Block(format!(
                "it needs the {missing}, which {} lacks; add that, and unblock it",
                self.top.display()
            ))
        })
    }

    /// The newest commit of the branch. With a remote, this also fetches the task's own commits.
    pub(super) async fn base(&self, target: &TargetBranch, task: TaskId) -> Result<String, Failed> {
        let TargetBranch { reference, remote: Some(remote), .. } = target else {
            return git(&self.top, &["rev-parse", "--verify", &target.reference]).await;
        };
        let (_locked, copy, work) =
            (self.lock().await?, format!("refs/docket/remote/{reference}"), format!("refs/docket/{task}/*"));
        self.with_remote(&[
            "fetch",
            "--quiet",
            "--no-tags",
            remote,
            &format!("+{reference}:{copy}"),
            &format!("+{work}:{work}"),
        ])
        .await?;
        git(&self.top, &["rev-parse", "--verify", &copy]).await
    }

    /// Tries for about half a minute, so that a short outage loses no work.
    async fn with_remote(&self, arguments: &[&str]) -> Result<String, Failed> {
        for seconds in [1, 4, 25] {
            match git(&self.top, arguments).await {
                Err(_) => tokio::time::sleep(Duration::from_secs(seconds)).await,
                done => return done,
            }
        }
        git(&self.top, arguments).await
    }

    pub(super) async fn contains(&self, tip: &str, commit: &str) -> bool {
        git(&self.top, &["merge-base", "--is-ancestor", commit, tip]).await.is_ok()
    }

    pub(super) async fn has(&self, commit: &str) -> bool {
        git(&self.top, &["cat-file", "-e", &format!("{commit}^{{commit}}")]).await.is_ok()
    }

    pub(super) async fn fork_point(&self, base: &str, commit: &str) -> Result<String, Failed> {
        git(&self.top, &["merge-base", base, commit]).await
    }

    /// The files that `commit` has changed since it left `base`.
    pub(super) async fn changed_files(&self, base: &str, commit: &str) -> Result<Vec<String>, Failed> {
        let start = self.fork_point(base, commit).await?;
        let listed = git(&self.top, &["diff-tree", "-r", "--name-only", "-z", &start, commit]).await?;
        Ok(listed.split_terminator('\0').map(str::to_owned).collect())
    }

    /// The commit, and up to `steps` of those that its branch was at before.
    pub(super) async fn first_parents(&self, commit: &str, steps: usize) -> Result<Vec<String>, Failed> {
        let most = format!("--max-count={}", steps + 1);
        let listed = git(&self.top, &["rev-list", "--first-parent", &most, commit]).await?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// Whether the branch is known to have left the commit that failed.
    pub(super) async fn has_moved(&self, broken: &BrokenBranch) -> bool {
        let reference = format!("refs/heads/{}", broken.branch);
        let tip = match &broken.remote {
            Some(remote) => git(&self.top, &["ls-remote", "--", remote, &reference]).await,
            None => git(&self.top, &["rev-parse", "--verify", &reference]).await,
        };
        tip.is_ok_and(|tip| !tip.is_empty() && !tip.starts_with(&broken.commit))
            && (broken.repository.is_some() || self.has(&broken.commit).await)
    }

    /// Returns the remote's branch that now holds the commit. It never overwrites one that holds other work.
    pub(super) async fn push_for_pull_request(
        &self,
        target: &TargetBranch,
        task: TaskId,
        commit: &str,
    ) -> Result<String, Failed> {
        let (remote, usual) = (target.remote.as_deref().unwrap_or("origin"), format!("docket/{task}"));
        let tip = self.with_remote(&["ls-remote", remote, &format!("refs/heads/{usual}")]).await?;
        let is_taken = match tip.split_whitespace().next() {
            Some(tip) => !self.contains(commit, tip).await,
            None => false,
        };
        let branch = if is_taken { format!("{usual}-{commit:.10}") } else { usual };
        self.with_remote(&["push", "--quiet", remote, &format!("{commit}:refs/heads/{branch}")]).await?;
        Ok(branch)
    }

    pub(super) async fn head_of(&self, worktree: &Path) -> Result<String, Failed> {
        git(worktree, &["rev-parse", "--verify", "HEAD"]).await
    }

    /// Merges in a worktree that no agent has used yet. Returns the files that conflict, which are left with their markers.
    pub(super) async fn merge(
        &self,
        worktree: &Path,
        commit: &str,
        message: &str,
        always_commits: bool,
    ) -> Result<Vec<String>, Failed> {
        let how = if always_commits { "--no-ff" } else { "--ff" };
        let merge = [
            "-c",
            "user.name=docket",
            "-c",
            "user.email=docket@localhost",
            "-c",
            "rerere.enabled=false",
            "merge",
            how,
            "--message",
            message,
            commit,
        ];
        let Err(failure) = git(worktree, &merge).await else { return Ok(Vec::new()) };
        let unmerged = git(worktree, &["diff", "--name-only", "--diff-filter=U", "-z"]).await?;
        Some(unmerged.split_terminator('\0').map(str::to_owned).collect::<Vec<_>>())
            .filter(|files| !files.is_empty())
            .ok_or(failure)
    }

    /// Each run has a ref of its own, so one whose lease is lost can overwrite nothing.
    pub(super) async fn publish(
        &self,
        workflow: &Workflow,
        task: TaskId,
        run: u32,
        commit: &str,
    ) -> Result<(), Failed> {
        let name = format!("refs/docket/{task}/{run}");
        git(&self.top, &["update-ref", &name, &format!("{commit}^{{commit}}")]).await?;
        let Some(remote) = &workflow.remote else { return Ok(()) };
        self.with_remote(&["push", "--quiet", remote, &format!("+{name}:{name}")]).await.map(drop)
    }

    /// Keeps the branch `docket/TASK` at the delivered work, for people, until that is merged.
    pub(super) async fn update_task_branch(&self, task: TaskId, commit: Option<&str>, kind: StageKind) {
        let branch = format!("docket/{task}");
        let _ = match (kind, commit) {
            (StageKind::Work, Some(commit)) => git(&self.top, &["branch", "--force", &branch, commit]).await,
            (StageKind::Integrate, _) => git(&self.top, &["branch", "--delete", &branch]).await,
            _ => return,
        };
    }

    /// Moves the branch from `base` on to `merged`, and never discards a commit or an uncommitted change.
    pub(super) async fn land(
        &self,
        target: &TargetBranch,
        base: &str,
        merged: &str,
    ) -> Result<Landing, Failed> {
        let branch = target.reference.clone();
        let listed = git(&self.top, &["worktree", "list", "--porcelain", "-z"]).await?;
        let has_branch =
            |entry: &&str| entry.split('\0').any(|field| field.strip_prefix("branch ") == Some(&branch));
        let checkout = listed
            .split("\0\0")
            .find(has_branch)
            .and_then(|entry| entry.split('\0').next()?.strip_prefix("worktree "));
        let moved = match (&target.remote, checkout) {
            (Some(remote), _) => {
                git(&self.top, &["push", "--quiet", remote, &format!("{merged}:{branch}")]).await
            }
            (None, Some(checkout)) => {
                git(
                    Path::new(checkout),
                    &["merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", merged],
                )
                .await
            }
            // Unlike `update-ref`, this leaves a branch alone that is being rebased or bisected.
            (None, None) => {
                let options = [
                    "fetch",
                    "--quiet",
                    "--no-tags",
                    "--no-recurse-submodules",
                    "--no-write-fetch-head",
                    ".",
                ];
                git(&self.top, &[&options[..], &[&format!("{merged}:{branch}")]].concat()).await
            }
        };
        let Err(failure) = moved else { return Ok(Landing::Done) };
        let tip = match &target.remote {
            Some(remote) => git(&self.top, &["ls-remote", remote, &branch]).await?,
            None => git(&self.top, &["rev-parse", &branch]).await?,
        };
        Ok(if tip.starts_with(base) { Landing::Refused(failure.to_string()) } else { Landing::Overtaken })
    }
}
