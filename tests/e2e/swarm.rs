//! A board on a clock that the test moves, with short ways to say the verbs.

use std::time::Duration;

use docket_runtime::board::{Actor, Board, Code, Reply, Task, Verb};
use docket_runtime::{ApprovalMode, Caller, Clock, Effect, Refusal, Runtime, ToolSpec};
use docket_tests::Scratch;
use serde_json::{Value, json};

pub struct Swarm {
    pub scratch: Scratch,
    pub runtime: Runtime,
    pub board: Board,
    pub clock: Clock,
}

/// A task and its lease, as the fields of a verb.
pub struct Held(pub Value);

impl Held {
    pub fn of(reply: Reply) -> Self {
        assert_eq!(reply.code, Code::Ok, "{reply:?}");
        Self(json!({"task": reply.task.unwrap().id, "lease": reply.lease}))
    }

    pub fn id(&self) -> &str {
        self.0["task"].as_str().unwrap()
    }

    pub fn caller(&self) -> Caller {
        Caller::new("anyone").lease(self.0["lease"].as_str().unwrap()).approval(ApprovalMode::Park)
    }
}

impl Swarm {
    pub fn new(scratch: Scratch, config: &str) -> Self {
        scratch.write("home/config.toml", config);
        let clock = Clock::manual();
        let runtime = scratch.runtime().clock(clock.clone()).build().unwrap();
        Self { board: runtime.board(), runtime, clock, scratch }
    }

    pub fn wait(&self, minutes: u64) {
        self.clock.advance(Duration::from_secs(60 * minutes));
    }

    pub async fn order(&self, verb: &str, fields: Value) -> Reply {
        self.board.act(&Actor::Person("ana".into()), Verb::parse(verb, fields).unwrap()).await.unwrap()
    }

    pub async fn by(&self, worker: &str, verb: &str, fields: Value) -> Reply {
        self.board.act(&Actor::Worker(worker.into()), Verb::parse(verb, fields).unwrap()).await.unwrap()
    }

    pub async fn add(&self, mut fields: Value) -> String {
        fields["title"] = "Work".into();
        self.order("add", fields).await.task.unwrap().id.to_string()
    }

    /// The worker `cheap.1` is of the family `cheap`.
    pub async fn try_claim(&self, worker: &str, role: &str) -> Reply {
        self.by(worker, "claim", json!({"role": role, "family": worker.split('.').next()})).await
    }

    pub async fn claim(&self, worker: &str, role: &str) -> Held {
        Held::of(self.try_claim(worker, role).await)
    }

    pub async fn say(&self, held: &Held, verb: &str, mut fields: Value) -> Code {
        fields.as_object_mut().unwrap().extend(held.0.as_object().cloned().unwrap());
        self.by("anyone", verb, fields).await.code
    }

    pub async fn ok(&self, held: &Held, verb: &str) {
        let fields =
            if matches!(verb, "reject" | "block") { json!({"reason": "no tests"}) } else { json!({}) };
        assert_eq!(self.say(held, verb, fields).await, Code::Ok, "{verb}");
    }

    pub async fn task(&self, id: &str) -> Task {
        self.board.task(id.parse().unwrap()).await.unwrap().unwrap().task
    }

    /// Returns the call's id. A tool whose name starts with `pay` writes, and so is held.
    pub async fn call(&self, caller: &Caller, tool: &str) -> Result<String, Refusal> {
        let effect = if tool.starts_with("pay") { Effect::Writes } else { Effect::Reads };
        Ok(self.runtime.gate(caller, &ToolSpec::new(tool, effect), "{}").await?.call.into())
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.runtime.audit().verify(None, &mut |_, _| {}).unwrap().fault, None);
        }
    }
}
