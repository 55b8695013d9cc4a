//! Puts the parts together: a [`Runtime`], and how to build one.

use std::io::Write;
use std::ops::Deref;

use crate::approval::{Answer, Request};
use crate::audit::Journal;
use crate::base::clock::{Clock, format_duration, until};
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::settings::Config;
use crate::checkpoint::{Approver, Caller, Checkpoint, OnRequest, Setup, ToolResult};
use crate::exec::tool::{Registry, Tool, ToolCall};
use crate::policy_files::LivePolicies;
use crate::rules::policy::{PolicySet, Source};
use crate::rules::redact::Redactor;
use crate::rules::render::visible;

/// docket's own secrets, which are masked like those that the app registers.
const OWN_SECRETS: &[&str] = &[
    "DOCKET_TOKEN",
    "DOCKET_SERVE_TOKEN",
    "DOCKET_MCP_TOKEN",
    "DOCKET_TELEGRAM_TOKEN",
    "DOCKET_WEBHOOK_SECRET",
    "DOCKET_WEBHOOK_URL",
];

/// A [`Checkpoint`] with an app's tools behind it. Clones share everything, and any number of tasks
/// and processes may use one home at once. It needs a Tokio runtime with timers on.
#[derive(Clone)]
pub struct Runtime(Checkpoint);

impl Deref for Runtime {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.0
    }
}

impl From<Runtime> for Checkpoint {
    fn from(runtime: Runtime) -> Self {
        runtime.0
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
        self.0.with_tools(tools).map(Self)
    }

    /// Takes a model's call through the checkpoint and, if it passes, runs the tool. See [`Checkpoint::dispatch_tool`].
    pub async fn dispatch_tool(&self, caller: &Caller, call: ToolCall) -> ToolResult {
        self.0.dispatch_tool(caller, call).await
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
    #[cfg(feature = "client")]
    server: Option<crate::api::Client>,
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

    /// Has this server decide, ask and record. The home's own rules can then only make a verdict stricter,
    /// and nothing is stored on this machine.
    #[cfg(feature = "client")]
    pub fn server(mut self, client: crate::api::Client) -> Self {
        (self.server, self.in_memory) = (Some(client), true);
        self
    }

    /// Opens the store, making the home if it is new. A broken policy file is no error here: it
    /// refuses each call until it is mended.
    pub fn build(self) -> Result<Runtime> {
        let tools = Registry::new(self.tools)?;
        let home = if self.home.is_some() || self.in_memory { self.home } else { Some(Home::from_env()?) };
        let own = OWN_SECRETS.iter().filter_map(|name| std::env::var(name).ok());
        #[cfg(feature = "postgres")]
        let own = own.chain(home.as_ref().and_then(Home::database_url).and_then(crate::store::password_in));
        let own = own.filter(|secret| secret.trim().len() >= 12);
        let redactor =
            Redactor::with_secrets(&own.chain(self.secrets).collect::<Vec<_>>()).map_err(Error::Setup)?;
        let version_in_code = PolicySet::parse(&self.policies)?.version().to_owned();
        let config =
            self.config.map_or_else(|| home.as_ref().map_or(Ok(Config::default()), Home::config), Ok)?;
        let policies = LivePolicies::new(home.clone(), self.policies, !self.in_memory);
        let stored_in = home.clone().filter(|_| !self.in_memory);
        let on_request = self.on_request.unwrap_or_else(|| print_notice(stored_in.clone()));
        let open = || Journal::open(stored_in.clone(), self.clock.clone(), config.limits.store_timeout);
        // The two take about as long, and a hook pays for both at every call.
        let journal = std::thread::scope(|threads| {
            let opening = std::thread::Builder::new().spawn_scoped(threads, open);
            drop(policies.current());
            opening.ok().and_then(|opening| opening.join().ok()).unwrap_or_else(open)
        })?;
        #[cfg(feature = "client")]
        let server = self.server.map(|client| std::sync::Arc::new(client) as _);
        #[cfg(not(feature = "client"))]
        let server = None;
        let (clock, approver) = (self.clock, self.approver);
        let setup = Setup {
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
        };
        Checkpoint::new(setup).map(Runtime)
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
