//! A scripted worker for the stress test: it claims, makes one call under its lease, and advances, for ever.

use docket_runtime::board::{Actor, Claim, Verb};
use docket_runtime::{Caller, Effect, Runtime, ToolSpec};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, name, lease] = <[String; 3]>::try_from(std::env::args().collect::<Vec<_>>()).unwrap();
    let runtime = loop {
        match Runtime::builder().build() {
            Ok(runtime) => break runtime,
            Err(_) => std::thread::sleep(std::time::Duration::from_millis(100)),
        }
    };
    let (board, actor) = (runtime.board(), Actor::Worker(name));
    // Every verb is safe to retry, so a failure of the store needs no more thought than this.
    let act = async |verb: Verb| loop {
        match board.act(&actor, verb.clone()).await {
            Ok(reply) => break reply,
            Err(docket_runtime::Error::Store(_)) => continue,
            Err(other) => panic!("{other}"),
        }
    };
    let claim = Claim {
        role: "worker".into(),
        family: Some("scripted".into()),
        lease: Some(lease),
        ..Claim::default()
    };
    loop {
        let claimed = act(Verb::Claim(claim.clone())).await;
        let Some((task, lease)) = claimed.task.zip(claimed.lease) else {
            let _ = board.wait_for_work().await;
            continue;
        };
        // It ignores a refusal, as a stale worker would.
        let _ =
            runtime.gate(&Caller::new("").lease(&lease), &ToolSpec::new("look", Effect::Reads), "{}").await;
        act(Verb::Advance { task: task.id, lease, to: None, commit: None, branch: None, note: None }).await;
    }
}
