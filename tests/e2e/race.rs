//! Every channel and the deadline, at once.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use docket_runtime::{Answer, Caller, Effect, ToolCall};
use docket_tests::{Scratch, eventually};
use serde_json::{Value, json};

use crate::bot_api::BotApi;
use crate::tools::*;

const ROUNDS: u64 = 1000;
const AT_ONCE: u64 = 5;

#[test]
fn a_thousand_races_have_one_outcome_each_and_run_only_what_was_granted() {
    let (scratch, api, runs) = (Scratch::default(), BotApi::start(), Runs::default());
    scratch.write("home/config.toml", "[server]\nrequests_per_second = 100000");
    let service = scratch.serve(&api.environment(&[("DOCKET_TELEGRAM_APPROVERS", "42")]));
    let web = scratch.token("web", "approver");
    let mut mcp = scratch.docket(&["mcp", "serve", "--approver"]).stdin(Stdio::piped()).spawn().unwrap();
    let (input, replies) =
        (std::sync::Mutex::new(mcp.stdin.take().unwrap()), BufReader::new(mcp.stdout.take().unwrap()));
    let replies = std::thread::spawn(move || replies.lines().count());
    let tell_mcp = |message: Value| {
        writeln!(input.lock().unwrap(), "{}", with(message, json!({"jsonrpc": "2.0"}))).unwrap()
    };
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "race", "version": "1"}});
    tell_mcp(json!({"id": "hello", "method": "initialize", "params": hello}));
    tell_mcp(json!({"method": "notifications/initialized"}));

    let tokio = tokio::runtime::Runtime::new().unwrap();
    let race = |first: u64| {
        let (sender, requests) = std::sync::mpsc::channel();
        let builder = scratch.runtime().tool(runs.tool("pay", Effect::Writes));
        let runtime =
            builder.on_request(move |request| sender.send(request.token.clone()).unwrap()).build().unwrap();
        for round in (first..ROUNDS).step_by(AT_ONCE as usize) {
            // The same scatter in every run, of who grants and of when each starts.
            let bits = (round + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
            let grants = |channel: u64| bits >> channel & 1 == 1;
            let action = |channel| if grants(channel) { "grant" } else { "deny" };
            let pause = |channel: u64| Duration::from_millis(bits >> (4 + 5 * channel) & 31);
            let (agent, caller) =
                (runtime.clone(), Caller::new("racer").timeout(pause(4) * 2 + Duration::from_millis(1)));
            let waiting = tokio.spawn(async move {
                agent.dispatch_tool(&caller, ToolCall::new("pay", json!({"round": round}))).await
            });
            let token: docket_runtime::RequestToken = requests.recv_timeout(Duration::from_secs(60)).unwrap();
            let channels: [&(dyn Fn() + Sync); 4] = [
                &|| api.press(42, &format!("{}:{token}", action(0))),
                &|| {
                    assert!([200, 409].contains(
                        &service.post(&format!("/approvals/{token}"), &web, &json!({"action": action(1)})).0
                    ))
                },
                &|| {
                    let call = json!({"name": if grants(2) { "approve" } else { "deny" }, "arguments": {"token": token}});
                    tell_mcp(json!({"id": round, "method": "tools/call", "params": call}));
                },
                &|| {
                    let answer = if grants(3) { Answer::grant("terminal") } else { Answer::deny("terminal") };
                    _ = tokio.block_on(runtime.approvals().answer(&token, answer)).unwrap();
                },
            ];
            std::thread::scope(|threads| {
                for (channel, answer) in (0..).zip(channels) {
                    // Telegram is polled, so it needs the head start.
                    threads.spawn(move || {
                        (std::thread::sleep(pause(channel) * channel.min(1) as u32), answer())
                    });
                }
            });
            let result = tokio.block_on(waiting).unwrap();
            assert_eq!(result.output.is_ok(), runs.all().contains(&json!({"round": round})), "{result:?}");
        }
    };
    std::thread::scope(|threads| (0..AT_ONCE).for_each(|first| _ = threads.spawn(move || race(first))));
    eventually("every press is answered", || (api.world().toasts.len() as u64 >= ROUNDS).then_some(()));
    drop(input);
    mcp.wait().unwrap();
    assert_eq!(replies.join().unwrap() as u64, ROUNDS + 1);

    let mut endings = BTreeMap::<String, Vec<Value>>::new();
    let is_ending = |entry: &Value| {
        ["granted", "denied", "expired", "cancelled"]
            .iter()
            .any(|state| entry["action"] == format!("approval.{state}"))
    };
    for entry in scratch.entries().into_iter().filter(is_ending) {
        endings.entry(entry["detail"]["approval"].as_str().unwrap().into()).or_default().push(entry);
    }
    assert_eq!(endings.len() as u64, ROUNDS);
    let mut granted = Vec::new();
    for (token, entries) in &endings {
        assert_eq!(entries.len(), 1, "{entries:?}");
        granted.extend(
            (entries[0]["action"] == "approval.granted")
                .then(|| service.approval(token)["arguments"].clone()),
        );
    }
    let mut ran = runs.all();
    [&mut ran, &mut granted]
        .into_iter()
        .for_each(|all| all.sort_by_key(|arguments| arguments["round"].as_u64()));
    assert_eq!(ran, granted);
    let winners: std::collections::BTreeSet<_> =
        endings.values().map(|entries| entries[0]["actor"].to_string()).collect();
    assert!(winners.len() >= 4, "it was no race: {winners:?}");
    scratch.assert_verifies();
}
