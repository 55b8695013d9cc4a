//! The OpenAPI document: a table of the routes, with schemas generated from the types that their handlers use.

use axum::Json;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::digest::DigestPeriod;
use super::follow::{Patience, RequestStatus, ShownRequest};
use super::pages::{Overview, Period};
use super::problem::ProblemBody;
use super::requests::AnswerReceipt;
use super::run::{RunPage, TimelineQuery};
#[cfg(feature = "builtin")]
use super::run_files::{DiffQuery, Diffs, UndoOrder, UndoPreview, UndoReceipt};
use super::session::{SignIn, SignedIn};
use super::status::Done;
use super::task::{TaskOptions, TaskWithTimeline};
use super::verification::{LogCheck, LogState};
use crate::api::TextRequest;
use crate::api::bodies::{AnswerBody, LastingAnswers, OpenSignals, PendingRequests, TaskPage};
use crate::api::wire::{CallRequest, Decision, IDEMPOTENCY_HEADER, LEASE_HEADER, Outcome, ScreenedOutcome};
use crate::approval::LastingAnswer;
use crate::base::json::schema_of;
use crate::board::{Digest, Fleet, Listing, Reply, Signal, Turn, Verb};
use crate::channel::Token;
use crate::checkpoint::{Clearance, Refusal, Screened, ToolResult};
use crate::review::index::{FoundEntries, FoundRuns, FoundTasks, LogQuery, RunQuery, TaskQuery};

const SCOPES: &str = "Agent tokens may use /calls, /texts, /board and /tasks, and follow their own requests. Viewer tokens may read. Approver tokens may also answer.";
const PROBLEMS: &str = "400 the body does not fit, 401 without a valid token, 403 for the wrong scope, 404 not found, \
    409 it has ended another way, 413 too big, 429 too fast, 503 docket is too busy or cannot work.";
const NOT_DONE: &str = "The board did not do it, and `code` says why.";

#[rustfmt::skip]
fn describe_routes(api: &mut Document) {
    api.route("post", "/calls", "gate", "Decide on a call, wait for a person if needed, and record it. Run the tool only on 200.")
        .header(IDEMPOTENCY_HEADER, "Repeating a key gives the same request and then the same answer, until the outcome is reported.")
        .body(schema_of::<CallRequest>()).gives::<Decision<Clearance>>()
        .refuses::<Decision<Refusal>>(&[403, 503], "Refused, or parked. The tool must not run.");
    api.route("post", "/calls/{call}/outcome", "report", "Record how a call ended, and screen its result. Name the call by its id or its reference.")
        .header(LEASE_HEADER, "A lease. The call must then belong to that lease's task.")
        .body(schema_of::<Outcome>()).gives::<ScreenedOutcome>()
        .refuses::<Decision<Refusal>>(&[403, 503], "The result is withheld from the model.");
    api.route("post", "/calls/board", "actForAgent", "For a worker: take a verb that its agent has asked for through the checkpoint, as the call `task_VERB`.")
        .body(schema_of::<crate::api::wire::BoardRequest>()).gives::<crate::checkpoint::Acted>();
    api.route("post", "/texts", "screen", "Screen a user's message or a model's reply. An input is also the run's message from its user. Pass on only the text of a 200.")
        .body(schema_of::<TextRequest>()).gives::<Decision<Screened>>()
        .refuses::<Decision<Refusal>>(&[403, 503], "Refused, or parked. The text must not be passed on.");
    api.route("post", "/tools/run", "runTool", "Run a built-in tool. Only a worker's endpoint does this; a server answers 403.")
        .body(schema_of::<CallRequest>()).gives::<ToolResult>();

    api.route("get", "/approvals", "listRequests", "The pending requests, oldest first.").gives::<PendingRequests>();
    api.route("get", "/approvals/{token}", "getRequest", "One request, in any state, by its token or a unique start of it. An agent gets the status of its own, by the whole token.")
        .query::<Patience>().gives::<ShownRequest>();
    api.route("delete", "/approvals/{token}", "withdrawRequest", "Withdraw a request that this agent's token made, with its grant if that is unused.").gives::<RequestStatus>();
    api.route("post", "/approvals/{token}", "answer", "Answer a request as the bearer.").body(schema_of::<AnswerBody>()).gives::<AnswerReceipt>();
    api.route("get", "/answers", "listAnswers", "The answers for runs and projects that are in force, oldest first.").gives::<LastingAnswers>();
    api.route("delete", "/answers/{id}", "revokeAnswer", "Take a lasting answer back, from the next call on.").gives::<LastingAnswer>();
    api.route("get", "/events", "followRequests", "A `request` event for each pending request, a `ready` event, then a `request` event for each change. A `head` event tells how long the log is, when it has grown and every few seconds.")
        .gives_text("text/event-stream");

    for (verb, summary, fields) in Verb::described() {
        api.route("post", &format!("/board/{verb}"), &format!("board_{verb}"), &summary)
            .body(fields).gives::<Reply>().refuses::<Reply>(&[403, 404, 409], NOT_DONE);
    }
    api.route("get", "/tasks", "listTasks", "One page of tasks, oldest first. Give the last id as `after` for the next.").query::<Listing>().gives::<TaskPage>();
    api.route("get", "/tasks/{id}", "showTask", "A task with its timeline, and what it waits for.").gives::<TaskWithTimeline>();
    api.route("post", "/tasks/{id}/turn", "takeTurn", "For a person: claim a task, and advance or reject it, in one step. If that cannot be done, nothing is recorded.")
        .body(schema_of::<Turn>()).gives::<Reply>().refuses::<Reply>(&[403, 404, 409], NOT_DONE);
    api.route("get", "/tasks/options", "showTaskOptions", "The workflows and repositories that a new task may name, and the stages that tasks are at.").gives::<TaskOptions>();
    api.route("get", "/fleet", "showFleet", "Counts, held tasks, those that need a person, track records and open signals.").gives::<Fleet>();
    api.route("get", "/signals", "listSignals", "The open signals, each with its evidence.").gives::<OpenSignals>();
    api.route("get", "/signals/{id}", "showSignal", "One signal, open or closed.").gives::<Signal>();
    api.route("get", "/digest", "showDigest", "What merged in a period, what it cost, what failed, and what needs a person.").query::<DigestPeriod>().gives::<Digest>();

    api.route("get", "/audit", "searchLog", "Entries of the log, newest first.").query::<LogQuery>().gives::<FoundEntries>();
    api.route("get", "/audit/verify", "verifyLog", "Whether the log is whole.").gives::<LogCheck>();
    api.route("get", "/audit/state", "showLogState", "The latest check of the log, at once. It starts another if one is due.").gives::<LogState>();
    api.route("get", "/overview", "showOverview", "What needs a person besides the requests, what has happened and what it cost.").query::<Period>().gives::<Overview>();
    api.route("get", "/runs", "listRuns", "One page of runs, newest first.").query::<RunQuery>().gives::<FoundRuns>();
    api.route("get", "/runs/{id}", "showRun", "What a run did, with one page of its calls.").query::<TimelineQuery>().gives::<RunPage>();
    #[cfg(feature = "builtin")]
    {
        api.route("get", "/runs/{id}/diff", "showDiff", "For an approver: the run's changes as unified diffs.").query::<DiffQuery>().gives::<Diffs>();
        api.route("get", "/runs/{id}/undo", "previewUndo", "For an approver: what an undo would do, or why this server cannot do one.").gives::<UndoPreview>();
        api.route("post", "/runs/{id}/undo", "undo", "For an approver: take the run's changes back, as previewed. If the files have changed since, it answers 409.")
            .body(schema_of::<UndoOrder>()).gives::<UndoReceipt>();
    }
    api.route("get", "/tasks/search", "searchTasks", "One page of tasks, newest first, by words and filters.").query::<TaskQuery>().gives::<FoundTasks>();

    api.route("get", "/session", "whoAmI", "The token's holder.").gives::<Token>();
    api.route("post", "/session", "signIn", "Spend a sign-in link's code on a token.").needs_no_token().body(schema_of::<SignIn>()).gives::<SignedIn>();
    api.route("delete", "/session", "signOut", "Revoke this token.").gives::<Done>();
    api.route("get", "/", "inbox", "The web pages. Without a token, the same page comes with status 401, and signs in by itself.").gives_text("text/html");

    api.route("get", "/health", "health", "Whether the server is up.").needs_no_token().gives::<Done>();
    api.route("get", "/metrics", "metrics", "Prometheus metrics.").gives_text("text/plain");
    api.route("get", "/openapi.json", "describe", "This description.").gives::<Value>();
}

pub(super) async fn document() -> Json<Value> {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Document { paths: json!({}), schemas: settings.for_serialize().into_generator() };
    describe_routes(&mut api);
    let problem =
        json!({"description": PROBLEMS, "content": as_json(api.schemas.subschema_for::<ProblemBody>())});
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "docket", "version": "1", "description": SCOPES},
        "security": [{"token": []}],
        "paths": api.paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Problem": problem},
            "schemas": api.schemas.take_definitions(true),
        },
    }))
}

struct Document {
    paths: Value,
    /// Collects the named schemas of responses. A request's schema is written in its place instead, since
    /// a type may have fewer required fields when it is read than when it is written.
    schemas: SchemaGenerator,
}

/// One method of one path, while it is being described.
struct Operation<'a> {
    fields: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Document {
    fn route(&mut self, method: &str, path: &str, id: &str, summary: &str) -> Operation<'_> {
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameter =
            |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        let fields = &mut self.paths[path][method];
        *fields = json!({
            "operationId": id,
            "summary": summary,
            "parameters": names.map(parameter).collect::<Value>(),
            "responses": {"default": {"$ref": "#/components/responses/Problem"}},
        });
        Operation { fields, schemas: &mut self.schemas }
    }
}

impl Operation<'_> {
    fn needs_no_token(&mut self) -> &mut Self {
        self.fields["security"] = json!([]);
        self
    }

    fn parameter(&mut self, parameter: Value) -> &mut Self {
        if let Some(parameters) = self.fields["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
        self
    }

    fn header(&mut self, name: &str, description: &str) -> &mut Self {
        self.parameter(
            json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}}),
        )
    }

    fn query<T: JsonSchema>(&mut self) -> &mut Self {
        for (name, schema) in schema_of::<T>()["properties"].as_object().into_iter().flatten() {
            self.parameter(json!({"name": name, "in": "query", "schema": schema}));
        }
        self
    }

    fn body(&mut self, schema: Value) -> &mut Self {
        self.fields["requestBody"] = json!({"required": true, "content": as_json(schema)});
        self
    }

    fn gives<T: JsonSchema>(&mut self) -> &mut Self {
        let content = as_json(self.schemas.subschema_for::<T>());
        self.fields["responses"]["200"] = json!({"description": "Done.", "content": content});
        self
    }

    fn gives_text(&mut self, media_type: &str) {
        self.fields["responses"]["200"] =
            json!({"description": "Done.", "content": {media_type: {"schema": {"type": "string"}}}});
    }

    /// These statuses come with a `T` if the handler refuses, and with a problem if the request never reaches it.
    fn refuses<T: JsonSchema>(&mut self, statuses: &[u16], description: &str) {
        let either = json!({"anyOf": [self.schemas.subschema_for::<T>(), self.schemas.subschema_for::<ProblemBody>()]});
        for status in statuses {
            self.fields["responses"][status.to_string()] =
                json!({"description": description, "content": as_json(&either)});
        }
    }
}

fn as_json(schema: impl serde::Serialize) -> Value {
    json!({"application/json": {"schema": schema}})
}
