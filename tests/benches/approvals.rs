//! What waiting for a person costs.

use std::time::{Duration, Instant};

use docket_runtime::{Answer, ApprovalMode, Caller, Effect, ToolSpec};
use docket_tests::Scratch;
use serde_json::json;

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

/// A real `docket serve`, with an event stream open, over 10 and over 10,000 pending requests.
pub fn backlog() {
    const ROUNDS: usize = 200;
    let tokio = tokio();
    let [few, many] = [10, 10_000].map(|pending| {
        let scratch = Scratch::default();
        scratch.write("home/config.toml", "[server]\nrequests_per_second = 100000");
        let agent = scratch.runtime().build().unwrap();
        let caller = Caller::new("bench").approval(ApprovalMode::Park).timeout(Duration::from_secs(3600));
        let park = move |tokio: &tokio::runtime::Runtime, number: usize| {
            let (tool, arguments) = (ToolSpec::new("pay", Effect::Writes), json!({"invoice": number}));
            tokio.block_on(agent.gate(&caller, &tool, arguments)).unwrap_err().token.unwrap()
        };
        (1..pending).for_each(|number| _ = park(&tokio, ROUNDS + number));
        (scratch.serve(&[]), park, scratch)
    });
    let mut stream = many.0.request(reqwest::Method::GET, "/events", &many.0.token).send().unwrap();
    std::thread::spawn(move || std::io::copy(&mut stream, &mut std::io::sink()));
    let [mut with_few, mut with_many] = [&few, &many].map(|(service, park, _)| {
        let (mut number, tokio) = (0, &tokio);
        move || {
            let route = format!("/approvals/{}", park(tokio, number));
            number += 1;
            time(|| assert_eq!(service.post(&route, &service.token, &json!({"action": "deny"})).0, 200))
        }
    });
    let [with_few, with_many] = alternate(ROUNDS, [&mut with_few, &mut with_many]);
    duration("an answer over HTTP, with 10 pending", with_few);
    duration("with 10,000 pending", with_many);
    at_most("10,000 over 10", with_many / with_few, 2.0);
    assert_eq!(many.0.get("/approvals", &many.0.token).1["pending"].as_array().unwrap().len(), 9_999);
    if let Some((before, peak)) = cpu_seconds_of(many.0.pid()).zip(peak_mib(many.0.pid())) {
        at_most("the server's peak memory, in MiB", peak, 100.0);
        let seconds = time(|| std::thread::sleep(Duration::from_secs(5)));
        let used = cpu_seconds_of(many.0.pid()).unwrap() - before;
        figure("its processor use while idle", used / seconds * 100.0, "% of a core");
    }
}
