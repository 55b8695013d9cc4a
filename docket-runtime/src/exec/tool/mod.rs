//! A tool's name, schema and effect; the registry; a call.
//!
//! A tool's handler is private to this module. Only step 5 of the checkpoint runs it.

mod arguments;
mod call;
mod context;
mod described_call;
mod edit;
mod hosted;
mod logged_spec;
mod older_drafts;
mod registry;
mod run;
mod running_call;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::json::schema_of;
pub use call::{Arguments, ToolCall};
#[cfg(feature = "builtin")]
pub(crate) use context::ReachedHosts;
pub(crate) use context::{Context, FurtherCall, sandbox_name};
pub use described_call::{DescribedCall, ToolDescription};
pub(crate) use edit::replaced;
pub use hosted::{HostRules, HostedCommand};
pub(crate) use logged_spec::LoggedSpec;
pub(crate) use registry::Registry;
use run::Failure;
#[cfg(feature = "builtin")]
pub(crate) use run::on_own_thread;
pub(crate) use run::{Ending, ToolOutput};
pub use run::{OutcomeUnknown, Status};
pub use running_call::RunningCall;
pub(crate) use spec::BoardUse;
pub use spec::{Effect, ToolSpec};

/// The error of a tool. Any error converts to it with `?`, and text with `.into()`.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

type Handler =
    dyn Fn(&Value, RunningCall, Option<Context>) -> BoxFuture<'static, Result<Value, Failure>> + Send + Sync;

/// A function that a model may call.
#[derive(Clone)]
pub struct Tool {
    spec: ToolSpec,
    time_limit: Option<Duration>,
    handler: Arc<Handler>,
}

impl Tool {
    /// A tool whose schema is derived from the type of its arguments.
    pub fn new<A, R, F>(
        name: &str,
        description: &str,
        effect: Effect,
        run: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Serialize,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        Self::with_schema(name, description, effect, schema_of::<A>(), run)
    }

    /// A tool whose JSON Schema is written out. `A` may be [`serde_json::Value`].
    pub fn with_schema<A, R, F>(
        name: &str,
        description: &str,
        effect: Effect,
        schema: Value,
        run: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        Self::build(ToolSpec::new(name, effect).description(description), schema, move |arguments, _| {
            run(arguments)
        })
    }

    /// Like [`Self::new`], for a function that also takes the call's id, its caller and the app's context.
    pub fn with_call<A, R, F>(
        name: &str,
        description: &str,
        effect: Effect,
        run: impl Fn(A, RunningCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Serialize,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        Self::build(ToolSpec::new(name, effect).description(description), schema_of::<A>(), run)
    }

    pub(crate) fn build<A, R, F>(
        spec: ToolSpec,
        schema: Value,
        run: impl Fn(A, RunningCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        let handler = move |arguments: &Value, call, _| match A::deserialize(arguments) {
            Ok(arguments) => run(arguments, call)
                .map(|result| serde_json::to_value(result?).map_err(Failure::of_result))
                .boxed(),
            Err(error) => std::future::ready(Err(ToolError::from(error).into())).boxed(),
        };
        Self { spec: spec.schema(schema).read_as::<A>(), time_limit: None, handler: Arc::new(handler) }
    }

    /// A tool that blocks its thread. It runs on a thread of its own, which the time limit abandons
    /// but cannot stop.
    pub fn blocking<A, R>(
        name: &str,
        description: &str,
        effect: Effect,
        run: impl Fn(A) -> Result<R, ToolError> + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize + Send + 'static,
    {
        let run = Arc::new(run);
        Self::new(name, description, effect, move |arguments: A| {
            let run = run.clone();
            run::on_own_thread(move || run(arguments))
        })
    }

    /// One of docket's own tools, which is told what the checkpoint found out about its call.
    #[cfg(feature = "builtin")]
    pub(crate) fn builtin<A, F>(spec: ToolSpec, run: impl Fn(A, Context) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        let handler = move |arguments: &Value, _, context: Option<Context>| match (
            A::deserialize(arguments),
            context,
        ) {
            (Ok(arguments), Some(context)) => {
                run(arguments, context).map(|result| result.map_err(Failure::from)).boxed()
            }
            _ => std::future::ready(Err(
                ToolError::from("the call was not judged as a built-in tool's").into()
            ))
            .boxed(),
        };
        let mut spec = spec.schema(schema_of::<A>()).read_as::<A>();
        spec.is_builtin = true;
        Self { spec, time_limit: None, handler: Arc::new(handler) }
    }

    /// Declares that an argument, given by JSON Pointer, is a path or a list of paths, for `path`
    /// rules. A relative one is taken from the caller's workspace.
    #[must_use]
    pub fn path(self, pointer: impl Into<String>, access: crate::rules::shell::Access) -> Self {
        Self { spec: self.spec.path(pointer, access), ..self }
    }

    /// Declares that an argument, given by JSON Pointer, is a bash line, for `command` and `path` rules.
    #[must_use]
    pub fn shell_line(self, pointer: impl Into<String>) -> Self {
        Self { spec: self.spec.shell_line(pointer), ..self }
    }

    /// Replaces the `tool_timeout` setting for this tool.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }
}

impl AsRef<ToolSpec> for Tool {
    fn as_ref(&self) -> &ToolSpec {
        &self.spec
    }
}

impl AsRef<Self> for ToolSpec {
    fn as_ref(&self) -> &Self {
        self
    }
}
