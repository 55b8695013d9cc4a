//! Makes a worker from its options, and refuses one that could not work as it was asked to.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::git::Repository;
use super::jobs::Activity;
use super::{Notice, Options, Phase, Worker, off_thread};
use crate::api::{Backend, Failed};
use crate::base::error::{Error, Result};
use crate::base::platform::host_name;
use crate::board::{Actor, Checkout, Claim, Family, Preset};
use crate::checkpoint::Checkpoint;
use crate::exec::builtin;
use crate::rules::policy::ApprovalTerms;

const IN_SANDBOX: &str = "sandbox only";
const UNCONFINED: &str = "unconfined";

/// Whether a claim's `gated_by` means that docket sees only the calls that the agent chooses to bring.
pub fn sees_only_some_calls(gated_by: &str) -> bool {
    [IN_SANDBOX, UNCONFINED].contains(&gated_by)
}

impl Worker {
    /// Checks the options, and finds the repository. The agent gets the built-in tools, not the checkpoint's own.
    pub async fn new(checkpoint: &Checkpoint, options: Options) -> Result<Arc<Self>, Failed> {
        let checkpoint = checkpoint.clone();
        let mut worker = off_thread(move || Self::without_repository(&checkpoint, options)).await??;
        let (options, folder) = (&worker.options, &worker.folder);
        worker.repository =
            Repository::around(folder, options.worktrees.as_deref(), &worker.board_name).await?;
        if worker.repository.is_none() {
            if options.jobs > 1 {
                return Err(
                    unusable("several jobs need a git repository, so that each gets a worktree").into()
                );
            }
            worker.startup_notices.push(Notice::NoRepository(folder.clone()));
        }
        Ok(Arc::new(worker))
    }

    fn without_repository(checkpoint: &Checkpoint, mut options: Options) -> Result<Self> {
        let checkpoint = checkpoint.with_tools(builtin::tools())?;
        let family = family(&checkpoint, &options);
        check(&checkpoint, &options, &family)?;
        if options.roles.is_empty() {
            options.roles = family.roles.clone().unwrap_or_default();
        }
        if options.roles.is_empty() {
            return Err(unusable("name a --role, or list the family's roles in config.toml"));
        }
        // A hook starts in the worktree, where a relative path would name a file that the agent can write.
        options.docket_program = std::path::absolute(&options.docket_program)
            .map_err(Error::io("find", &options.docket_program))?;
        let folder = options.workspace.canonicalize().map_err(Error::io("read", &options.workspace))?;
        let name = options.name.clone().unwrap_or_else(|| default_name(&options));
        let (backend, board_name, mut startup_notices) = match options.server.clone() {
            Some(server) => (Backend::Server(server.client), server.address, Vec::new()),
            None => (
                Backend::Local(checkpoint.clone()),
                options.home.path().display().to_string(),
                doubts_about_home(&checkpoint, &options, &family),
            ),
        };
        let mut checkout = Checkout::of(&folder);
        checkout.tidy().map_err(Error::Setup)?;
        let roles = options.roles.clone();
        startup_notices.push(Notice::Started { name: name.clone(), roles, folder: folder.clone() });
        Ok(Self {
            actor: Actor::Worker(name),
            claims: claims(&checkpoint, &options, &family, &checkout),
            checkout,
            first_slot: first_slot(),
            trials: Default::default(),
            asked_remote_at: Mutex::default(),
            options,
            family,
            board_name,
            backend,
            checkpoint,
            folder,
            repository: None,
            startup_notices,
            phase: watch::Sender::new(Phase::Working),
            activity: Mutex::new(Activity::new()),
        })
    }
}

fn unusable(why: &str) -> Error {
    Error::Setup(why.into())
}

fn family(checkpoint: &Checkpoint, options: &Options) -> Family {
    let mut family = checkpoint.config().families.get(&options.family);
    if options.preset.is_some() || !options.command.is_empty() {
        (family.preset, family.command) = (options.preset, options.command.clone());
    }
    family.model = options.model.clone().or(family.model);
    family.dialect = options.dialect.or(family.dialect);
    family.network |= options.network;
    family
}

fn check(checkpoint: &Checkpoint, options: &Options, family: &Family) -> Result<()> {
    if Backend::of_worker().is_some() {
        return Err(unusable("an agent cannot start a worker"));
    }
    if !(1..=256).contains(&options.jobs) {
        return Err(unusable("a worker has from 1 to 256 jobs"));
    }
    if options.server.is_some() {
        if family.preset == Some(Preset::Docket) {
            return Err(unusable(
                "the preset docket needs the store itself; unset DOCKET_SERVER, or use another preset",
            ));
        }
        refuse_rules_that_need_the_server(checkpoint)?;
    }
    if checkpoint.config().sandbox.enabled && !checkpoint.has_sandbox() {
        return Err(unusable(
            "this system has no sandbox (see `docket doctor`); to work without one, set `enabled = false` under [sandbox]",
        ));
    }
    Ok(())
}

/// A `limit` and an `after` look at earlier calls, and an `approval` shapes a request. Under a server, this machine has neither.
pub(super) fn refuse_rules_that_need_the_server(checkpoint: &Checkpoint) -> Result<()> {
    // While a policy file is broken, the checkpoint refuses every call.
    let Ok(policies) = checkpoint.policies() else { return Ok(()) };
    let has_terms =
        |terms: &ApprovalTerms| !terms.approvers.is_empty() || terms.quorum > 1 || terms.timeout.is_some();
    let Some(rule) =
        policies.rules().iter().find(|rule| rule.depends_on_history() || has_terms(&rule.approval))
    else {
        return Ok(());
    };
    let field = match rule.limit {
        Some(_) => r#"a "limit""#,
        None if rule.depends_on_history() => r#"an "after""#,
        None => r#"an "approval""#,
    };
    Err(Error::Setup(format!(
        "this worker's own rule {} ({}) has {field}, which only the server can apply, since it keeps the earlier \
         calls and asks the approvers. Move the rule to the server's policies. If this is the server's home, give \
         the worker another DOCKET_HOME",
        rule.id, rule.file
    )))
}

/// The order of the roles does not count, so a restart with another order still cannot review its own work.
fn default_name(options: &Options) -> String {
    let roles: BTreeSet<_> = options.roles.iter().map(|role| role.trim().to_lowercase()).collect();
    format!("{}/{}@{}", options.family.trim(), Vec::from_iter(roles).join("+"), host_name())
}

/// It is drawn by chance, since two workers of one name may share a process, or have the same id in two containers.
fn first_slot() -> u32 {
    (RandomState::new().hash_one(std::process::id()) as u32) << 8
}

fn claims(checkpoint: &Checkpoint, options: &Options, family: &Family, checkout: &Checkout) -> Vec<Claim> {
    let gated_by = match family.preset {
        None if family.command.is_empty() => "no agent".into(),
        _ if !checkpoint.has_sandbox() => UNCONFINED.into(),
        Some(preset) => preset.to_string(),
        None => IN_SANDBOX.into(),
    };
    let claim = |role: &String| Claim {
        role: role.clone(),
        family: Some(options.family.clone()),
        lease: options.lease.clone(),
        gated_by: Some(String::clone(&gated_by)),
        checkout: Some(checkout.clone()),
        ..Claim::default()
    };
    options.roles.iter().map(claim).collect()
}

/// Likely mistakes that do not keep the worker from starting.
fn doubts_about_home(checkpoint: &Checkpoint, options: &Options, family: &Family) -> Vec<Notice> {
    let mut notices = Vec::new();
    if let Ok(workflows) = options.home.workflows() {
        for role in &options.roles {
            let mut stages = workflows.iter().flat_map(|workflow| &workflow.stages);
            if !stages.any(|stage| stage.role == Some(role.to_lowercase())) {
                notices.push(Notice::UnknownRole(role.clone()));
            }
        }
    }
    if family.preset.is_some() && checkpoint.policies().is_ok_and(|policies| policies.rules().is_empty()) {
        notices.push(Notice::NoPolicies);
    }
    notices
}
