//! What a checkpoint is made of, and the parts that an app may use directly.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Checkpoint;
use super::entry::DecisionEntry;
use super::judge::Judge;
use super::remote::DecisionServer;
use super::snapshot::Recorder;
use crate::approval::{Answer, Approvals, Presence, Request, Watch};
use crate::audit::{AuditLog, DOCKET, Journal, Transaction};
use crate::base::clock::Clock;
use crate::base::error::Result;
use crate::base::home::Home;
use crate::base::settings::{ApprovalTimes, Config};
use crate::board::{Board, BoardCore};
use crate::exec::tool::{Registry, Tool};
use crate::policy_files::LivePolicies;
use crate::rules::policy::{Hook, PolicySet};
use crate::rules::redact::Redactor;

pub(crate) type OnRequest = Box<dyn Fn(&Request) + Send + Sync>;
pub(crate) type Approver = Box<dyn Fn(&Request) -> Option<Answer> + Send + Sync>;

/// All that it takes to make a checkpoint.
pub(crate) struct Setup {
    /// The home that no call may touch.
    pub(crate) home: Option<Home>,
    pub(crate) config: Config,
    pub(crate) clock: Clock,
    pub(crate) redactor: Redactor,
    pub(crate) policies: LivePolicies,
    /// The version of the policies that the app gave in code.
    pub(crate) version_in_code: String,
    pub(crate) journal: Arc<Journal>,
    pub(crate) tools: Registry,
    pub(crate) on_request: OnRequest,
    pub(crate) approver: Option<Approver>,
    pub(crate) server: Option<Arc<dyn DecisionServer>>,
}

pub(crate) struct Core {
    pub(crate) config: Config,
    pub(crate) clock: Clock,
    pub(crate) redactor: Redactor,
    pub(crate) journal: Arc<Journal>,
    pub(crate) watch: Arc<Watch>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) recorder: Recorder,
    pub(super) judge: Judge,
    pub(super) on_request: OnRequest,
    pub(super) approver: Option<Approver>,
    pub(super) server: Option<Arc<dyn DecisionServer>>,
}

impl Drop for Core {
    fn drop(&mut self) {
        self.journal.close();
    }
}

impl Checkpoint {
    pub(crate) fn new(setup: Setup) -> Result<Self> {
        let Setup {
            home,
            config,
            clock,
            redactor,
            policies,
            version_in_code,
            journal,
            tools,
            on_request,
            approver,
            server,
        } = setup;
        let presence = Arc::new(Presence::new(journal.home(), config.limits.store_timeout)?);
        // Hosts that share a store each have their own policies.
        let policies_key = match journal.is_shared() {
            true => format!("policies {version_in_code} {}", journal.keys.public()),
            false => format!("policies {version_in_code}"),
        };
        let board = Arc::new(BoardCore {
            settings: config.swarm.clone(),
            families: config.families.clone(),
            redactor: redactor.clone(),
            keys: journal.keys.clone(),
            presence: presence.clone(),
            workflows: Default::default(),
            noted_jobs: Default::default(),
        });
        let watch = Watch::new(journal.clone(), presence.clone());
        let shared = Arc::new(Shared {
            policies,
            answers: Default::default(),
            board,
            journal: journal.clone(),
            presence,
            redactor: redactor.clone(),
            times: config.approval,
            groups: config.groups.clone(),
            policies_key,
            upkeep_done_for: Default::default(),
        });
        let judge = Judge::new(&config, home.as_ref());
        // A runtime in memory leaves no files. But a worker keeps its snapshots at home even if its log is on a server.
        let has_files = journal.home().is_some() || server.is_some();
        let recorder = Recorder::new(home.as_ref().filter(|_| has_files), &config);
        let core = Core {
            config,
            clock,
            redactor,
            journal,
            watch,
            shared,
            recorder,
            judge,
            on_request,
            approver,
            server,
        };
        Ok(Self { core: Arc::new(core), tools: Arc::new(tools) })
    }

    /// The same checkpoint, with other tools behind it.
    pub fn with_tools(&self, tools: impl IntoIterator<Item = Tool>) -> Result<Self> {
        Ok(Self { core: self.core.clone(), tools: Arc::new(Registry::new(tools.into_iter().collect())?) })
    }

    /// Whether the built-in `bash` would run in a sandbox here.
    pub fn has_sandbox(&self) -> bool {
        self.core.judge.sandbox_here() == crate::exec::disk::SandboxState::On
    }

    /// The `tools` of a request to OpenAI's Chat Completions API.
    pub fn openai_tools(&self) -> Vec<Value> {
        let define = |(name, description, schema)| json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}});
        self.tools.definitions().map(define).collect()
    }

    /// The `tools` of a request to OpenAI's Responses API.
    pub fn openai_responses_tools(&self) -> Vec<Value> {
        let define = |(name, description, schema)| json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false});
        self.tools.definitions().map(define).collect()
    }

    /// The `tools` of a request to Anthropic's Messages API.
    pub fn anthropic_tools(&self) -> Vec<Value> {
        let define = |(name, description, schema)| json!({"name": name, "description": description, "input_schema": schema});
        self.tools.definitions().map(define).collect()
    }

    /// Lists and answers requests. Never put this within a model's reach.
    pub fn approvals(&self) -> Approvals {
        let Core { journal, shared, redactor, clock, .. } = &*self.core;
        let board = shared.board.clone();
        Approvals {
            journal: journal.clone(),
            presence: shared.presence.clone(),
            redactor: redactor.clone(),
            clock: clock.clone(),
            end_leases: Arc::new(move |transaction| board.settle_due(transaction)),
        }
    }

    /// The swarm's tasks. Never put this within a model's reach, but for the verbs of its own worker.
    pub fn board(&self) -> Board {
        Board { core: self.core.shared.board.clone(), approvals: self.approvals() }
    }

    /// Reads and verifies the log.
    pub fn audit(&self) -> AuditLog {
        AuditLog::of_journal(&self.core.journal)
    }

    /// Masks text as the log does, for the app's own logging.
    pub fn redactor(&self) -> &Redactor {
        &self.core.redactor
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.core.config
    }

    /// Blocks for up to 3 seconds while a policy file is being saved. Async code uses [`Self::policies_async`].
    pub fn policies(&self) -> Result<Arc<PolicySet>> {
        Ok(self.core.shared.policies.current()?)
    }

    /// The policies in force, as their files are now.
    pub async fn policies_async(&self) -> Result<Arc<PolicySet>> {
        Ok(self.core.shared.policies.current_async().await?)
    }
}

/// The parts that transactions use. They run on the journal's thread, which must never drop the [`Core`].
pub(crate) struct Shared {
    pub(crate) policies: LivePolicies,
    pub(crate) answers: super::lasting::KnownAnswers,
    pub(crate) journal: Arc<Journal>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) board: Arc<BoardCore>,
    pub(crate) redactor: Redactor,
    pub(crate) times: ApprovalTimes,
    pub(crate) groups: BTreeMap<String, Vec<String>>,
    /// Apps that add different policies in code each have their own history of versions.
    pub(crate) policies_key: String,
    /// The start of a day whose upkeep is known to be done.
    pub(super) upkeep_done_for: parking_lot::Mutex<Option<jiff::Timestamp>>,
}

impl Shared {
    /// Whether a call was judged by policies whose files have changed, so that it must be judged again.
    pub(super) fn is_outdated(&self, entry: &DecisionEntry) -> bool {
        entry.hook == Hook::PreToolCall
            && entry.policies.as_ref().is_some_and(|set| !self.policies.confirm(set))
    }

    /// Records a change of the policy set, before the first decision that it makes.
    pub(super) fn note_policies(&self, transaction: &mut Transaction, entry: &DecisionEntry) -> Result<()> {
        let is_new = |set: &&Arc<PolicySet>| transaction.policies.as_deref() != Some(set.version());
        let Some(policies) = entry.policies.as_ref().filter(is_new) else { return Ok(()) };
        transaction.policies = None;
        let before = transaction.store.state(&self.policies_key)?;
        if before.as_deref() != Some(policies.version()) {
            let ids: Vec<_> = policies.rules().iter().take(200).map(|rule| &rule.id).collect();
            let detail = json!({"policies": policies.version(), "replaces": before, "count": policies.rules().len(), "rules": ids});
            transaction.append(DOCKET, "policies.loaded", detail)?;
            transaction.store.set_state(&self.policies_key, policies.version())?;
        }
        Ok(())
    }
}
