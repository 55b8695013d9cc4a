//! What an agent does to the board: each verb is a call to the tool `task_VERB`, and takes all seven steps.
//!
//! This runs where the board lives, so a worker that uses a server sends the verb there unjudged.

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{CallError, Caller, Checkpoint, Refusal, RefusalKind};
use crate::base::error::{Error, Result};
use crate::base::ids::{LeaseToken, TaskId};
use crate::board::{Actor, Code, Leaseholder, NewTask, Reply, Verb};
use crate::exec::tool::{BoardUse, Effect, Registry, RunningCall, Tool, ToolCall, ToolError, ToolSpec};

/// The argument of `task_add` that names the new task's parent. Only docket sets it.
const CHILD_OF: &str = "child_of";
/// The fields that the board masks. Rules get them masked too, since no secret in them goes anywhere.
const TEXTS: &[&str] = &["title", "body", "note", "reason"];

/// When a verb that the checkpoint allows is carried out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// At once.
    Now,
    /// By the worker, once its agent has exited. For now, the board only checks the lease.
    Later,
}

/// What became of a verb that an agent asked for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Acted {
    /// The board's answer, or the checkpoint's refusal in the same form.
    pub reply: Reply,
    /// The verb with any changes of its approver's. `None` if the checkpoint refused it.
    pub allowed: Option<Verb>,
}

impl Acted {
    fn refused(reply: Reply) -> Self {
        Self { reply, allowed: None }
    }
}

/// A verb without the arguments that are judged.
#[derive(Clone)]
struct BoardCall {
    name: String,
    task: Option<TaskId>,
    lease: Option<LeaseToken>,
    timing: Timing,
}

impl BoardCall {
    fn with(&self, mut fields: Map<String, Value>) -> Result<Verb, String> {
        fields.remove(CHILD_OF);
        fields.insert("lease".into(), json!(self.lease));
        fields.extend(self.task.map(|task| ("task".into(), json!(task))));
        Verb::parse(&self.name, fields.into())?.tidied()
    }

    /// What the board is told now.
    fn for_board(&self, verb: Verb) -> Verb {
        match (self.timing, self.task.zip(self.lease.clone())) {
            (Timing::Later, Some((task, lease))) => Verb::Check { task, lease },
            _ => verb,
        }
    }
}

/// Tells the rules whether a new task is a child, whatever the model has said.
pub(super) fn name_parent(spec: &ToolSpec, caller: &Caller, arguments: &mut Value) {
    if let (Some(BoardUse::AddsTask), Some(fields)) = (spec.board_use, arguments.as_object_mut()) {
        fields.remove(CHILD_OF);
        fields.extend(caller.holding.as_ref().map(|holding| (CHILD_OF.into(), json!(holding.task))));
    }
}

impl Checkpoint {
    /// Like [`Board::act`](crate::board::Board::act), for a front end that people, programs and agents share.
    /// A task that a worker adds, or that is added under a worker's lease, is a call of `caller`'s.
    pub async fn act(&self, actor: &Actor, caller: &Caller, verb: Verb) -> Result<Reply> {
        let is_agents = match (&verb, actor) {
            (Verb::Add(_), Actor::Worker(_)) => true,
            (Verb::Add(NewTask { lease: Some(lease), .. }), Actor::Person(_)) => {
                let lease = lease.clone();
                let holding =
                    self.core.journal.read_async(move |store| Leaseholder::of(store, &lease)).await?;
                holding.is_some_and(|holding| holding.run.family.is_some())
            }
            _ => false,
        };
        match is_agents {
            true => Ok(self.act_for_agent(caller, verb, Timing::Now).await?.reply),
            false => self.board().act(actor, verb).await,
        }
    }

    /// Takes a verb that a model has asked for through the checkpoint. Adding a task needs a rule or a person, like
    /// any call that writes, and the task is a child of the one that the caller holds. A verb on that task
    /// itself is allowed unless a rule restricts it. No other verb is for a model.
    pub async fn act_for_agent(&self, caller: &Caller, verb: Verb, timing: Timing) -> Result<Acted> {
        let no = |why: &str| Ok(Acted::refused(Reply::no(Code::NotEligible, why)));
        let (verb, mut caller) = (verb.tidied().map_err(Error::Setup)?, caller.clone());
        let task = match &verb {
            Verb::Add(new) => {
                caller.lease = caller.lease.or(new.lease.clone());
                if caller.lease.is_none() {
                    let mut held = self.leases_of(&caller.agent).await?;
                    caller.lease = held.pop();
                    if !held.is_empty() {
                        return no(
                            "this worker holds several tasks; send the lease of the new task's parent",
                        );
                    }
                }
                if new.budget.is_some() {
                    caller.options.invalid = Some("only a person sets a budget; leave it out".into());
                }
                None
            }
            Verb::Progress { task, lease, execution: None, .. }
            | Verb::Advance { task, lease, .. }
            | Verb::Reject { task, lease, .. }
            | Verb::Release { task, lease, .. }
            | Verb::Block { task, lease: Some(lease), .. } => {
                caller.lease = Some(lease.clone());
                Some(*task)
            }
            _ => return no("an agent may not do that"),
        };
        let (name, fields) = verb.parts();
        let (call, done) = (BoardCall { name, task, lease: caller.lease.clone(), timing }, Arc::default());
        let tool = self.board_tool(call.clone(), "", json!({"type": "object"}), Arc::clone(&done));
        let asked = ToolCall::new(tool.as_ref().name(), self.as_arguments(fields));
        let checkpoint = Self { core: self.core.clone(), tools: Arc::new(Registry::new(vec![tool])?) };
        let output = checkpoint.dispatch_tool(&caller, asked).await.output;
        let done = done.lock().take();
        match (output, done) {
            (Err(withheld @ CallError::Withheld(_)), Some(Acted { reply, allowed })) => {
                Ok(Acted { reply: Reply::no(reply.code, withheld.to_string()), allowed })
            }
            (_, Some(acted)) => Ok(acted),
            // An ended lease moves nothing. The board tells a repeat from a late result, which it logs.
            (Err(CallError::Refused(refusal)), None)
                if refusal.kind == RefusalKind::LeaseLost && task.is_some() =>
            {
                self.board().act(&Actor::Worker(caller.agent), call.for_board(verb)).await.map(Acted::refused)
            }
            (Err(CallError::Refused(refusal)), None) => as_reply(refusal).map(Acted::refused),
            (failed, None) => Err(Error::Store(failed.err().map(|why| why.to_string()).unwrap_or_default())),
        }
    }

    /// The same checkpoint with one more tool, `task_add`, for an agent whose calls are under this lease.
    pub fn offering_task_add(&self, lease: impl Into<LeaseToken>) -> Result<Self> {
        let call =
            BoardCall { name: "add".into(), task: None, lease: Some(lease.into()), timing: Timing::Now };
        let mut schema = crate::base::json::schema_of::<NewTask>();
        if let Some(keywords) = schema.as_object_mut() {
            keywords.remove("additionalProperties");
        }
        if let Some(fields) = schema["properties"].as_object_mut() {
            fields.retain(|name, _| !["budget", "repository", "checkout", "lease"].contains(&name.as_str()));
        }
        let description = "Adds a task for work that should be done apart from this one.";
        let tool = self.board_tool(call, description, schema, Arc::default());
        Ok(Self { core: self.core.clone(), tools: Arc::new(self.tools.with(tool)?) })
    }

    async fn leases_of(&self, worker: &str) -> Result<Vec<LeaseToken>> {
        let (board, worker, now) = (self.core.shared.board.clone(), worker.to_owned(), self.core.clock.now());
        self.core.journal.read_async(move |store| board.leases_of(store, &worker, now)).await
    }

    fn as_arguments(&self, mut fields: Map<String, Value>) -> Value {
        fields.retain(|name, value| name != "lease" && !value.is_null() && *value != json!([]));
        for (_, text) in fields.iter_mut().filter(|(name, _)| TEXTS.contains(&name.as_str())) {
            *text = Value::clone(&self.core.redactor.value(text));
        }
        fields.into()
    }

    /// The log and the rules for results get only a short result. The board's whole answer is left in `done`.
    fn board_tool(
        &self,
        call: BoardCall,
        description: &str,
        schema: Value,
        done: Arc<Mutex<Option<Acted>>>,
    ) -> Tool {
        let mut spec = ToolSpec::new(format!("task_{}", call.name), Effect::Writes).description(description);
        spec.board_use = Some(if call.task.is_some() { BoardUse::OwnTask } else { BoardUse::AddsTask });
        let board = self.board();
        Tool::build(spec, schema, move |fields: Map<String, Value>, running: RunningCall| {
            let (board, call, done) = (board.clone(), call.clone(), done.clone());
            async move {
                let verb = call.with(fields)?;
                let reply = board.act(&Actor::Worker(running.agent), call.for_board(verb.clone())).await?;
                let result: Result<_, ToolError> = match reply.code {
                    Code::Ok => Ok(
                        json!({"code": reply.code, "task": reply.task.as_ref().map(|task| task.id).or(call.task)}),
                    ),
                    code => Err(format!("{code}: {}", reply.reason.as_deref().unwrap_or_default()).into()),
                };
                *done.lock() = Some(Acted { reply, allowed: Some(verb) });
                result
            }
        })
    }
}

/// A refusal in the form that the board's callers read. A failure of docket's own stays an error.
fn as_reply(refusal: Refusal) -> Result<Reply> {
    let code = match refusal.kind {
        RefusalKind::GateFailed => return Err(Error::Store(refusal.reason.to_string())),
        RefusalKind::LeaseLost => Code::LeaseLost,
        RefusalKind::ApprovalParked => Code::Blocked,
        _ => Code::NotEligible,
    };
    let mut reply = Reply::no(code, refusal.to_string());
    reply.request = refusal.token;
    Ok(reply)
}
