//! Puts the parts together: a [`Runtime`], and how to build one.

use std::io::Write;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::approval::{Answer, Approvals, Presence, Request, Watch};
use crate::audit::{AuditLog, Journal};
use crate::board::{Board, Rules};
use crate::checkpoint::{Judge, Shared};
use crate::clock::{Clock, format_duration, until};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::policy::{PolicySet, Source};
use crate::policy_files::LivePolicies;
use crate::redact::Redactor;
use crate::render::visible;
use crate::tool::{Registry, Tool};

/// docket's own secrets, which are masked like those that the app registers.
const OWN_SECRETS: &[&str] = &[
    "DOCKET_TOKEN",
    "DOCKET_SERVE_TOKEN",
    "DOCKET_MCP_TOKEN",
    "DOCKET_TELEGRAM_TOKEN",
    "DOCKET_WEBHOOK_SECRET",
    "DOCKET_WEBHOOK_URL",
];

type OnRequest = Box<dyn Fn(&Request) + Send + Sync>;
type Approver = Box<dyn Fn(&Request) -> Option<Answer> + Send + Sync>;

/// The checkpoint with an app's tools behind it. Clones share everything, and any number of tasks
/// and processes may use one home at once. It needs a Tokio runtime with timers on.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) core: Arc<Core>,
    pub(crate) tools: Arc<Registry>,
}

pub(crate) struct Core {
    pub(crate) config: Config,
    pub(crate) judge: Judge,
    pub(crate) clock: Clock,

    pub(crate) redactor: Redactor,
    pub(crate) journal: Arc<Journal>,
    pub(crate) watch: Arc<Watch>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) on_request: OnRequest,
    pub(crate) approver: Option<Approver>,
}

impl Drop for Core {
    fn drop(&mut self) {
        self.journal.close();
    }
}

impl Runtime {
    /// Starts on a runtime that uses `DOCKET_HOME`, or `~/.docket`.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Starts on a runtime for tests, which touches no file. Give it policies with
    /// [`RuntimeBuilder::policy`] and answers with [`RuntimeBuilder::approver`].
    pub fn in_memory() -> RuntimeBuilder {
        RuntimeBuilder { in_memory: true, ..RuntimeBuilder::default() }
    }

    /// The same checkpoint, with other tools behind it.
    pub fn with_tools(&self, tools: impl IntoIterator<Item = Tool>) -> Result<Self> {
        Ok(Self { core: self.core.clone(), tools: Arc::new(Registry::new(tools.into_iter().collect())?) })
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
        Board { rules: self.core.shared.board.clone(), approvals: self.approvals() }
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

    /// The policies in force, as their files are now.
    pub fn policies(&self) -> Result<Arc<PolicySet>> {
        Ok(self.core.shared.policies.current()?)
    }
}

/// Collects what a [`Runtime`] is made of.
#[derive(Default)]
#[must_use]
pub struct RuntimeBuilder {
    in_memory: bool,
    home: Option<Home>,
    config: Option<Config>,
    clock: Clock,
    tools: Vec<Tool>,
    policies: Vec<Source>,
    secrets: Vec<String>,
    on_request: Option<OnRequest>,
    approver: Option<Approver>,
}

impl RuntimeBuilder {
    /// Uses this home. An in-memory runtime takes only its policies and settings from it.
    pub fn home(mut self, home: Home) -> Self {
        self.home = Some(home);
        self
    }

    /// Uses these settings in place of `config.toml`.
    pub fn config(mut self, config: Config) -> Self {
        self.config = Some(config);
        self
    }

    /// Uses this clock.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// Registers a tool.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Registers several tools.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.tools.extend(tools);
        self
    }

    /// Adds the text of a policy file to those in the home.
    pub fn policy(mut self, json: impl ToString) -> Self {
        self.policies.push(Source {
            name: format!("<policy {} in code>", self.policies.len() + 1),
            text: json.to_string(),
        });
        self
    }

    /// Registers a secret, to be masked in all that is shown, stored or given to the model.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// Replaces the notice on standard error that says how to answer a new request.
    pub fn on_request(mut self, notify: impl Fn(&Request) + Send + Sync + 'static) -> Self {
        self.on_request = Some(Box::new(notify));
        self
    }

    /// Answers each new request by a script, for tests. `None` is silence.
    pub fn approver(mut self, script: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static) -> Self {
        self.approver = Some(Box::new(script));
        self
    }

    /// Opens the store, making the home if it is new. A broken policy file is no error here: it
    /// refuses each call until it is mended.
    pub fn build(self) -> Result<Runtime> {
        let tools = Arc::new(Registry::new(self.tools)?);
        let home = if self.home.is_some() || self.in_memory { self.home } else { Some(Home::from_env()?) };
        let own = OWN_SECRETS.iter().filter_map(|name| std::env::var(name).ok());
        #[cfg(feature = "postgres")]
        let own = own.chain(home.as_ref().and_then(Home::database_url).and_then(crate::store::password_in));
        let own = own.filter(|secret| secret.trim().len() >= 12);
        let redactor =
            Redactor::with_secrets(&own.chain(self.secrets).collect::<Vec<_>>()).map_err(Error::Setup)?;
        let policies_key = format!("policies {}", PolicySet::parse(&self.policies)?.version());
        let config =
            self.config.map_or_else(|| home.as_ref().map_or(Ok(Config::default()), Home::config), Ok)?;
        let policies = LivePolicies::new(home.clone(), self.policies, !self.in_memory);
        let judge = Judge::new(&config, home.as_ref());
        let stored_in = home.filter(|_| !self.in_memory);
        let presence = Arc::new(Presence::new(stored_in.as_ref(), config.limits.store_timeout)?);
        let on_request = self.on_request.unwrap_or_else(|| print_notice(stored_in.clone()));
        let open = || Journal::open(stored_in.clone(), self.clock.clone(), config.limits.store_timeout);
        // The two take about as long, and a hook pays for both at every call.
        let journal = std::thread::scope(|threads| {
            let opening = std::thread::Builder::new().spawn_scoped(threads, open);
            drop(policies.current());
            opening.ok().and_then(|opening| opening.join().ok()).unwrap_or_else(open)
        })?;
        let watch = Watch::new(journal.clone(), presence.clone());
        // Hosts that share a store each have their own policies.
        let policies_key = if journal.home().is_some_and(Home::is_shared) {
            format!("{policies_key} {}", journal.keys.public())
        } else {
            policies_key
        };
        let board = Arc::new(Rules {
            settings: config.swarm.clone(),
            families: config.families.clone(),
            redactor: redactor.clone(),
            keys: journal.keys.clone(),
            presence: presence.clone(),
            workflows: Default::default(),
        });
        let shared = Arc::new(Shared {
            policies,
            board,
            journal: journal.clone(),
            presence,
            redactor: redactor.clone(),
            times: config.approval,
            groups: config.groups.clone(),
            policies_key,
        });

        let core = Core {
            judge,
            config,
            clock: self.clock,
            redactor,
            journal,
            watch,
            shared,
            on_request,
            approver: self.approver,
        };
        Ok(Runtime { core: Arc::new(core), tools })
    }
}

fn print_notice(home: Option<Home>) -> OnRequest {
    Box::new(move |request| {
        let Some(docket) = home.as_ref().map(Home::command) else { return };
        let Request { token, requested_at, expires_at, .. } = request;
        let state = if request.parked { "asking" } else { "waiting" };
        let notice = format!(
            "docket: {state} for approval: {}\n  {}\n  To answer within {}, run in another terminal:\n    {docket} approve {token}\n    {docket} deny {token}\n",
            visible(&request.rendered.excerpt(400)),
            visible(&request.reason),
            format_duration(until(*requested_at, *expires_at)),
        );
        let _ = std::io::stderr().write_all(notice.as_bytes());
    })
}
