//! What bounds the board, and how it says that it is stuck.

mod agents;
mod budgets;
mod children;
mod hooked;
mod repositories;
mod steering;
mod stuck;

use docket_runtime::board::{Code, Reply, SignalKind};
use serde_json::{Value, json};

use crate::swarm::{Held, Swarm};
use crate::tools::with;

impl Swarm {
    async fn signal_kinds(&self) -> Vec<SignalKind> {
        self.board.signals_async().await.unwrap().iter().map(|signal| signal.kind).collect()
    }

    async fn answer_first_signal(&self, action: &str) -> Code {
        let signal = self.board.signals_async().await.unwrap().remove(0);
        self.order("answer", json!({"signal": signal.id, "action": action})).await.code
    }

    async fn add_child(&self, parent: &Held, fields: Value) -> Reply {
        self.by("w", "add", with(json!({"title": "More", "lease": parent.0["lease"]}), fields)).await
    }

    async fn claim_task(&self, worker: &str, role: &str, id: &str) -> Held {
        Held::of(
            self.by(worker, "claim", json!({"role": role, "family": worker.split('.').next(), "task": id}))
                .await,
        )
    }

    /// Reports a run's total so far, in cents.
    async fn spend(&self, held: &Held, cents: u64) {
        let usage = json!({"input": 10, "output": 10, "micro_usd": cents * 10_000});
        assert_eq!(self.say(held, "spend", json!({"usage": usage})).await, Code::Ok);
    }

    async fn holds(&self, held: &Held) -> bool {
        self.say(held, "check", json!({})).await == Code::Ok
    }

    async fn interrupt(&self, held: &Held, cause: Value) {
        assert_eq!(
            self.say(held, "interrupt", json!({"cause": cause, "reason": "it said no"})).await,
            Code::Ok
        );
    }
}
