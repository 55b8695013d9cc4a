//! What waiting for a person costs.

use std::time::{Duration, Instant};

use docket_runtime::{Answer, Caller, Effect, ToolSpec};
use docket_tests::Scratch;

use crate::measure::*;

/// The answer comes through a second runtime, which shares only the files, as another process would.
pub fn waiting() {
    let scratch = Scratch::default();
    let (agent, person) =
        (scratch.runtime().build().unwrap(), scratch.runtime().build().unwrap().approvals());
    let wait_for = async |idle: Duration| {
        let agent = agent.clone();
        let waiting = tokio::spawn(async move {
            agent.gate(&Caller::new("bench"), &ToolSpec::new("pay", Effect::Writes), "").await.unwrap();
            Instant::now()
        });
        tokio::time::sleep(idle).await;
        let token = person.pending().await.unwrap().remove(0).token;
        person.answer(&token, Answer::grant("bench")).await.unwrap().unwrap();
        let answered = Instant::now();
        waiting.await.unwrap().duration_since(answered).as_secs_f64()
    };
    let tokio = tokio();
    let delays: Vec<_> =
        (0..100).map(|round| tokio.block_on(wait_for(Duration::from_micros(30_000 + 370 * round)))).collect();
    duration("from the answer to the caller, median", median(delays.clone()));
    at_most("the slowest of 100, in ms", delays.into_iter().fold(0.0, f64::max) * 1000.0, 50.0);
    let before = cpu_seconds();
    let seconds = time(|| _ = tokio.block_on(wait_for(Duration::from_secs(3))));
    figure("processor use while waiting", (cpu_seconds() - before) / seconds * 100.0, "% of a core");
}
