//! The cost of one decision: beside Cedar, as the rules grow, and as the arguments do.

use std::collections::BTreeSet;
use std::hint::black_box;

use cedar_policy::{Authorizer, Context, Decision, Entities, Request, RestrictedExpression};
use docket_runtime::policy::{Action, PolicySet, Source};
use docket_runtime::{Caller, DescribedCall, Effect, Rehearsal, ToolSpec, render_call};
use docket_tests::{Scratch, repository};
use serde_json::{Value, json};

use crate::measure::*;

/// The calls of the file in `DOCKET_BENCH_CALLS`, or else the tests' own cases.
fn corpus() -> Vec<(ToolSpec, Value)> {
    let path = std::env::var_os("DOCKET_BENCH_CALLS")
        .map_or_else(|| repository().join("tests/cases/calls.jsonl"), Into::into);
    let call = |line: &str| {
        let row: Value = serde_json::from_str(line).unwrap();
        let name = row["tool"].as_str().or(row["tool"]["name"].as_str())?;
        row["arguments"].is_object().then(|| (ToolSpec::new(name, Effect::Reads), row["arguments"].clone()))
    };
    std::fs::read_to_string(path).unwrap().lines().filter_map(call).collect()
}

/// What each rule forbids: some text in calls to a tool, or in any call. They are drawn from the calls, so that some match.
fn bans(calls: &[(ToolSpec, Value)], count: usize) -> Vec<(Option<&str>, String)> {
    fn ban((tool, arguments): &(ToolSpec, Value)) -> Option<(&str, String)> {
        let is_plain = |text: &&str| {
            text.len() > 7
                && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b' ')
                && !text.contains("  ")
        };
        Some((
            tool.name(),
            arguments.as_object()?.values().filter_map(Value::as_str).find(is_plain)?.to_lowercase(),
        ))
    }
    let real: BTreeSet<_> = calls.iter().filter_map(ban).collect();
    let spread = real.iter().step_by((real.len() / count).max(1)).cloned();
    let all = spread.chain((0..).map(|number| ("deploy", format!("release {number} now"))));
    all.take(count)
        .enumerate()
        .map(|(number, (tool, text))| ((number % 2 == 0).then_some(tool), text))
        .collect()
}

pub fn policies(bans: &[(Option<&str>, String)]) -> String {
    let rule = |(number, (tool, text)): (usize, &(Option<&str>, String))| {
        let pattern = json!({"type": "regex", "pattern": text});
        let matcher = tool.map_or(
            pattern.clone(),
            |tool| json!({"type": "all", "of": [{"type": "tool", "names": [tool]}, pattern]}),
        );
        json!({"id": format!("rule-{number}"), "match": matcher, "action": "block"})
    };
    Value::from_iter(bans.iter().enumerate().map(rule)).to_string()
}

fn rehearsal(bans: &[(Option<&str>, String)]) -> Rehearsal {
    Rehearsal::new(
        PolicySet::parse(&[Source { name: "bench".into(), text: policies(bans) }]).unwrap(),
        Default::default(),
        None,
    )
}

pub fn beside_cedar() {
    let (calls, caller) = (corpus(), Caller::new("bench"));
    let [ten, hundred, thousand] = [10, 100, 1000].map(|count| rehearsal(&bans(&calls, count)));
    let forbid = |(tool, text): &(Option<&str>, String)| {
        let scope = tool.map_or(String::new(), |tool| format!(" == Action::{:?}", tool.to_lowercase()));
        format!("forbid(principal, action{scope}, resource) when {{ context.call like \"*{text}*\" }};")
    };
    let cedar: cedar_policy::PolicySet = (bans(&calls, 100).iter().map(forbid).collect::<String>()
        + "permit(principal, action, resource);")
        .parse()
        .unwrap();
    // Cedar is handed its requests ready made, and in lower case. docket renders each call within its own time.
    let request = |(tool, arguments): &(ToolSpec, Value)| {
        let call = RestrictedExpression::new_string(render_call(tool.name(), arguments).to_lowercase());
        let [principal, action, resource] =
            [r#"Agent::"bench""#, &format!("Action::{:?}", tool.name().to_lowercase()), r#"World::"all""#]
                .map(|name| name.parse().unwrap());
        Request::new(principal, action, resource, Context::from_pairs([("call".into(), call)]).unwrap(), None)
            .unwrap()
    };
    let (requests, authorizer, entities): (Vec<_>, _, _) =
        (calls.iter().map(request).collect(), Authorizer::new(), Entities::empty());
    let ours = |rules: &Rehearsal| -> Vec<bool> {
        calls
            .iter()
            .map(|(tool, arguments)| rules.verdict(&caller, tool, arguments).action == Action::Block)
            .collect()
    };
    let theirs = || -> Vec<bool> {
        requests
            .iter()
            .map(|request| authorizer.is_authorized(request, &cedar, &entities).decision() == Decision::Deny)
            .collect()
    };
    assert!(ours(&hundred) == theirs(), "the two engines disagree, so the rules are not equivalent");
    let each = |decide: &dyn Fn() -> Vec<bool>| time(|| drop(black_box(decide()))) / calls.len() as f64;
    let [few, some, many, peer] = alternate(
        15,
        [
            &mut || each(&|| ours(&ten)),
            &mut || each(&|| ours(&hundred)),
            &mut || each(&|| ours(&thousand)),
            &mut || each(&theirs),
        ],
    );
    for (count, rules, seconds) in [(10, &ten, few), (100, &hundred, some), (1000, &thousand, many)] {
        let blocked = ours(rules).iter().filter(|blocked| **blocked).count();
        duration(&format!("a decision under {count} rules ({blocked} of {} blocked)", calls.len()), seconds);
    }
    duration("Cedar's, under the same 100", peer);
    at_most("docket / Cedar", some / peer, 0.05);
    at_most("1,000 rules / 10", many / few, 3.0);
}

pub fn large_arguments() {
    let rehearsal =
        Rehearsal::new(Scratch::initialised().home.load_policies().unwrap(), Default::default(), None);
    let (caller, commands) = (Caller::new("bench"), crate::commands::corpus().join("\n"));
    let texts = [
        ("real commands", commands.as_str()),
        ("nothing but secrets", "password=hunter2 sk-example0example0example0 é\t4111 1111 1111 1111\n"),
    ];
    for (what, text) in texts {
        let [small, large] = [100_000, 1_000_000].map(|size| {
            let text = text.repeat(size / text.len() + 1);
            json!({"title": "Notes", "body": text[..text.floor_char_boundary(size)]}).to_string()
        });
        let judge =
            |arguments: &str| {
                time(|| {
                    drop(rehearsal.call(
                        &caller,
                        DescribedCall::new(ToolSpec::new("add_note", Effect::Writes), arguments),
                    ))
                })
            };
        let [small, large] = alternate(7, [&mut || judge(&small), &mut || judge(&large)]);
        duration(&format!("judging and masking 100 KB of {what}"), small);
        duration("1 MB of the same", large);
        at_most("per byte, 1 MB / 100 KB", large / small / 10.0, 1.25);
    }
}
