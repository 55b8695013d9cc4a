//! `policies replay`, `suggest`, and the idle rules of `validate`.

use docket_runtime::{Access, Answer, ApprovalMode, Caller, Clock, Effect, Request, ToolSpec};
use docket_tests::{Ran, Scratch};
use serde_json::{Value, json};

/// Makes each call. A person grants it if its flag is set, and denies it otherwise.
async fn live(scratch: &Scratch, calls: &[(&str, Value, bool)]) {
    let caller = Caller::new("clerk").workspace(scratch.path("ws"));
    let [denying, granting] = [Answer::deny("lead"), Answer::grant("lead")]
        .map(|answer| scratch.runtime().approver(move |_: &Request| Some(answer.clone())).build().unwrap());
    for (tool, arguments, grants) in calls {
        let spec = ToolSpec::named(tool, tool.starts_with("find"));
        _ = if *grants { &granting } else { &denying }.gate(&caller, &spec, arguments.clone()).await;
    }
}

fn shell(line: &str, grants: bool) -> (&'static str, Value, bool) {
    ("bash", json!({"command": line}), grants)
}

fn rule(action: &str, matcher: Value) -> Value {
    json!({"id": format!("{action} {matcher}"), "action": action, "match": matcher})
}

fn tool(name: &str) -> Value {
    json!({"type": "tool", "names": [name]})
}

fn replay(scratch: &Scratch, policies: Value) -> Ran {
    scratch.write("candidate/all.json", policies.to_string());
    scratch.run(&["policies", "replay", "candidate", "--json"])
}

#[track_caller]
fn assert_counts(ran: Ran, wanted: Value) {
    let summary = ran.lines().pop().unwrap();
    let counts = summary
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, count)| *count != 0 && !["ok", "calls"].contains(&name.as_str()));
    assert_eq!(
        Value::Object(counts.map(|(name, count)| (name.clone(), count.clone())).collect()),
        wanted,
        "{ran:#?}"
    );
}

#[tokio::test]
async fn a_replay_counts_each_change_and_fails_on_a_denied_call() {
    let scratch = Scratch::default();
    let refund = |amount: u32, grants| ("refund", json!({"amount": amount}), grants);
    live(
        &scratch,
        &[
            refund(5, true),
            refund(9, true),
            refund(900, false),
            ("find_a", json!({}), true),
            ("find_b", json!({}), true),
        ],
    )
    .await;
    let entries = scratch.entries();
    let up_to = |most: u32| rule("allow", json!({"type": "argument", "path": "/amount", "lte": most}));
    assert_counts(scratch.run(&["policies", "replay", "--json"]).exits(0), json!({"unchanged": 5}));
    assert_counts(
        replay(
            &scratch,
            json!([up_to(50), rule("block", tool("find_a")), rule("require_approval", tool("find_b"))]),
        )
        .exits(0),
        json!({"unchanged": 1, "newly_allowed": 2, "newly_held": 1, "newly_blocked": 1, "prompts_saved": 2}),
    );
    replay(&scratch, up_to(1000)).exits(1).says(r#""change":"denied_now_allowed""#);
    insta::assert_snapshot!("replay", scratch.run(&["policies", "replay", "candidate"]).exits(1).stdout);
    assert_eq!(scratch.entries(), entries);

    let elsewhere = Scratch::default();
    let export = elsewhere.write("log.jsonl", scratch.run(&["audit", "export"]).stdout.replace('\n', "\r\n"));
    let candidate = scratch.path("candidate");
    elsewhere
        .run(&["policies", "replay", candidate.to_str().unwrap(), "--log", export.to_str().unwrap()])
        .exits(1);
    for broken in [String::new(), elsewhere.read("log.jsonl").replace("approval.denied", "approval.expired")]
    {
        scratch.write("broken.jsonl", broken);
        scratch
            .run(&["policies", "replay", "candidate", "--log", "broken.jsonl"])
            .exits(2)
            .says("broken.jsonl");
    }
    scratch.run(&["policies", "replay", "candidate", "--since", "2100-01-01"]).exits(0).says("0 calls");
    scratch.run(&["policies", "replay", "no-such-folder"]).exits(1).says("cannot read");
}

#[tokio::test]
async fn neither_a_time_limit_nor_tampering_hides_a_denial() {
    let scratch = Scratch::default();
    let purge = |grants| ("purge", json!({"x": 1}), grants);
    live(&scratch, &[purge(false)]).await;
    std::thread::sleep(std::time::Duration::from_millis(2));
    live(&scratch, &[purge(true), purge(true), purge(true)]).await;
    let requested =
        scratch.entries().into_iter().filter(|entry| entry["action"] == "approval.requested").nth(1).unwrap();
    let suggested = scratch.run(&["policies", "suggest", "--since", requested["ts"].as_str().unwrap()]);
    suggested.exits(0).says("0 rules, from 3 approvals");
    scratch.tamper("UPDATE audit SET entry = replace(entry, 'approval.denied', 'approval.granted')");
    replay(&scratch, rule("allow", tool("purge"))).exits(1).says("cannot be trusted");
    scratch.run(&["policies", "suggest"]).exits(1).says("cannot be trusted");
}

#[tokio::test]
async fn a_verdict_that_hangs_on_a_cut_call_is_not_guessed() {
    let scratch = Scratch::initialised();
    let runs = |program: &str| json!({"type": "command", "commands": [program]});
    let mut rules = [rule("require_approval", tool("find_send")), rule("block", runs("echo"))];
    (rules[0]["after"], rules[1]["limit"]) = (runs("cat"), json!({"count": 2, "per": "day"}));
    scratch.write("home/policies/history.json", json!(rules).to_string());
    let cut = format!("cat a.txt; echo '{}'", "a ".repeat(10_000));
    live(
        &scratch,
        &[shell(&cut, true), ("find_send", json!({}), false), shell("echo 2", true), shell("echo 3", true)],
    )
    .await;
    assert_counts(
        scratch.run(&["policies", "replay", "--json"]).exits(0),
        json!({"unchanged": 1, "unjudged": 3, "denied_unjudged": 1}),
    );
}

#[tokio::test]
async fn a_place_is_opened_only_to_the_program_that_wrote_there() {
    let scratch = Scratch::initialised();
    live(
        &scratch,
        &["a", "b", "c", "d"].map(|name| shell(&format!("git -C /srv/other add {name}.go"), true)),
    )
    .await;
    apply_suggestions(&scratch);
    assert_verdicts(
        &scratch,
        &[
            ("allow", json!("git -C /srv/other add a.go")),
            (HELD, json!("git -C /srv/other reset --hard")),
            (HELD, json!("cd /srv/other && make")),
            (HELD, json!("mv /srv/other ./x")),
        ],
    );
}

#[test]
fn a_parked_call_counts_once_and_its_denial_counts_though_it_never_came_back() {
    let scratch = Scratch::default();
    let token = scratch.park(&json!({"amount": 1}));
    assert_eq!(scratch.park(&json!({"amount": 1})), token);
    scratch.run(&["deny", &token]).exits(0);
    assert_counts(
        replay(&scratch, rule("allow", tool("pay"))).exits(1),
        json!({"newly_allowed": 1, "prompts_saved": 1, "denied_now_allowed": 1}),
    );
}

#[tokio::test]
async fn a_hidden_part_leaves_a_call_unjudged_only_where_it_matters() {
    let scratch = Scratch::default();
    let calls = [
        ("login", json!({"user": "ana", "password": "hunter2hunter2"}), false),
        ("login", json!({"user": "ana", "note": "word ".repeat(9000)}), true),
        shell("curl -H 'Authorization: Bearer abcdef123456' https://example.com", true),
    ];
    live(&scratch, &calls).await;
    let on = |name: &str| json!({"type": "argument", "path": name, "pattern": "a"});
    let by_text = rule("block", json!({"type": "regex", "pattern": "hunter"}));
    let for_others = rule("block", json!({"type": "regex", "pattern": "^deploy\\b.*hunter"}));
    let allowed = json!({"newly_allowed": 2, "unjudged": 1, "prompts_saved": 2, "denied_now_allowed": 1});
    assert_counts(replay(&scratch, json!([rule("allow", on("/user")), for_others])).exits(1), allowed);
    assert_counts(
        replay(&scratch, json!([rule("allow", tool("login")), by_text])).exits(0),
        json!({"unjudged": 3, "denied_unjudged": 1}),
    );
    assert_counts(
        replay(&scratch, rule("allow", on("/password"))).exits(0),
        json!({"unchanged": 1, "unjudged": 2, "denied_unjudged": 1}),
    );
    let allowed_if = |text: &str| rule("allow", json!({"type": "expression", "cel": text}));
    assert_counts(
        replay(&scratch, allowed_if("args.password.contains('a')")).exits(0),
        json!({"unchanged": 1, "unjudged": 2, "denied_unjudged": 1}),
    );
    assert_counts(
        replay(&scratch, allowed_if("args.user == 'ana' && has(args.password)")).exits(1),
        json!({"unchanged": 1, "newly_allowed": 1, "unjudged": 1, "prompts_saved": 1, "denied_now_allowed": 1}),
    );
    assert_counts(
        replay(&scratch, json!([rule("block", tool("login")), by_text])).exits(0),
        json!({"newly_blocked": 2, "unjudged": 1}),
    );
}

#[tokio::test]
async fn unchanged_policies_replay_unchanged_with_limits_runs_paths_and_order() {
    let mut limited = rule("block", tool("find"));
    limited["limit"] = json!({"count": 2, "per": "hour"});
    let mut remembering = rule("block", tool("send"));
    remembering["after"] = tool("find");
    let in_order = rule("block", json!({"type": "regex", "pattern": "a=1 b=2"}));
    let secret = rule("block", json!({"type": "path", "globs": ["sub/secret"]}));
    let scratch = Scratch::with_policies(&json!([limited, remembering, in_order, secret]));
    let clock = Clock::manual();
    let runtime = scratch.runtime().clock(clock.clone()).build().unwrap();
    let caller = Caller::new("a").workspace(scratch.path("ws")).approval(ApprovalMode::Refuse);
    let reads = |name: &str| ToolSpec::new(name, Effect::Reads);
    let passes = async |caller: Caller, tool: ToolSpec, arguments: Value| {
        runtime.gate(&caller, &tool, arguments).await.is_ok()
    };
    for wanted in [true, true, false] {
        assert_eq!(passes(caller.clone().run("one"), reads("find"), json!({})).await, wanted);
    }
    clock.advance(std::time::Duration::from_secs(3601));
    assert!(passes(caller.clone().run("one"), reads("find"), json!({})).await);
    assert!(!passes(caller.clone().run("one"), reads("send"), json!({})).await);
    assert!(passes(caller.clone().run("two"), reads("send"), json!({})).await);
    assert!(
        !passes(
            caller.clone(),
            reads("t").schema(json!({"properties": {"a": {}, "b": {}}})),
            json!({"b": 2, "a": 1})
        )
        .await
    );
    assert!(
        !passes(
            caller.clone().folder("sub"),
            reads("open").path("/name", Access::Read),
            json!({"name": "secret"})
        )
        .await
    );
    assert_counts(scratch.run(&["policies", "replay", "--json"]).exits(0), json!({"unchanged": 8}));
}

/// Applies what is suggested, and returns it.
fn apply_suggestions(scratch: &Scratch) -> Vec<Value> {
    let version = scratch.home.load_policies().unwrap().version().to_owned();
    let suggested = scratch.run(&["policies", "suggest", "--json", "--out", "new.json"]).exits(0).lines();
    assert_eq!(scratch.home.load_policies().unwrap().version(), version);
    if !suggested.is_empty() {
        scratch.write("home/policies/new.json", scratch.read("new.json"));
    }
    scratch.run(&["policies", "test"]).exits(0);
    scratch.run(&["policies", "replay"]).exits(0);
    suggested
}

#[track_caller]
pub fn assert_verdicts(scratch: &Scratch, cases: &[(&str, Value)]) {
    let as_call = |call: &Value| {
        if call.is_string() {
            json!({"command": call})
        } else {
            json!({"tool": call[0], "arguments": call[1]})
        }
    };
    let calls: String = cases.iter().map(|(_, call)| format!("{}\n", as_call(call))).collect();
    let verdicts = scratch
        .run_with_input(&["policies", "test", "--json", "--workspace", "ws", "--calls", "-"], calls)
        .exits(0)
        .lines();
    let wrong: Vec<_> =
        cases.iter().zip(&verdicts).filter(|((wanted, _), verdict)| verdict["action"] != *wanted).collect();
    assert!(wrong.is_empty() && verdicts.len() == cases.len(), "{wrong:#?}");
}

const HELD: &str = "require_approval";

#[tokio::test]
async fn suggestions_cover_what_was_approved_and_little_else() {
    let scratch = Scratch::initialised();
    let mut calls = Vec::new();
    for number in 1..=8 {
        calls.push(shell(&format!("gh pr view {number} --json title | head -3"), true));
        calls.push(shell(&format!("git push origin feature/f{number}"), true));
        calls.push((
            "add_note",
            json!({"order": format!("ord-{number}"), "text": format!("Note {number}"), "hours": number % 4}),
            true,
        ));
    }
    calls.extend([shell("terraform plan", true), shell("terraform plan", true)]);
    live(&scratch, &calls).await;
    let suggested = apply_suggestions(&scratch);
    let figures = |rule: &Value| {
        ["learnt_from", "prompts_saved", "saved_later"].map(|name| rule[name].as_u64().unwrap())
    };
    assert_eq!(suggested.iter().map(figures).collect::<Vec<_>>(), [[6, 8, 2]; 3], "{suggested:#?}");
    let note = |order: &str, hours: u32| json!(["add_note", {"order": order, "text": "Any", "hours": hours}]);
    assert_verdicts(
        &scratch,
        &[
            ("allow", json!("gh pr view 99 --json title")),
            ("allow", json!("git push origin feature/new")),
            ("allow", note("ord-77", 2)),
            (HELD, json!("gh pr merge 99 --json title")),
            (HELD, json!("gh pr view 99 --json title --web")),
            (HELD, json!("gh pr view 9-x --json title")),
            (HELD, json!("echo 1 | gh pr view 9 --json title")),
            (HELD, json!("{ gh pr view 9 --json title; } < a.txt")),
            (HELD, json!("git push origin main")),
            (HELD, json!("git push origin feature/a:main")),
            (HELD, json!("git push --force origin feature/new")),
            (HELD, json!("git push origin feature/new main")),
            (HELD, json!("terraform plan")),
            (HELD, note("ord-77", 40)),
            (HELD, note("all", 2)),
            (HELD, json!(["add_note", {"order": "ord-1", "text": "Any", "hours": 1, "notify": true}])),
        ],
    );
    assert_eq!(scratch.run(&["policies", "suggest", "--json"]).stdout, "");
}

#[tokio::test]
async fn no_suggestion_covers_a_denied_call_or_an_interpreter() {
    let scratch = Scratch::initialised();
    let mut calls = vec![shell("make release && git push", false)];
    for number in 1..=6 {
        let lines = [
            "make release",
            "python3",
            "python3.12-dbg",
            "nodejs",
            "python3 -c 'print(1)'",
            "echo 1 | julia",
            "psql shop < fix.sql",
            "bash -s",
            "deno repl",
            "docker exec -i app sh",
            "sqlite3 app.db",
            "echo 1 | unheard-of",
            "cat .env",
        ];
        calls.extend(lines.map(|line| shell(line, true)));
        calls.push(shell(&format!("node scripts/s{number}.js"), true));
        calls.push(("run_code", json!({"text": format!("print({number})")}), true));
        for tool in ["prevent_outage", "runEventScript", "notebook_edit"] {
            calls.push((tool, json!({"body": format!("step {number}")}), true));
        }
        calls.push(("executeSql", json!({"text": format!("select {number}")}), true));
        calls.push(("refund", json!({"amount": number * 10}), true));
        calls.push(("connect", json!({"port": number}), true));
    }
    calls.extend([
        ("refund", json!({"amount": 25}), false),
        ("connect", json!({"port": "x".repeat(20_000)}), false),
    ]);
    live(&scratch, &calls).await;
    scratch.run(&["policies", "suggest"]).exits(0).says("denied: 3");
    assert_eq!(apply_suggestions(&scratch), [json!(null); 0]);
}

#[test]
fn validate_names_the_rules_that_can_never_take_effect() {
    let amount = |test: &str, bound: u32| json!({"type": "argument", "path": "/amount", test: bound});
    let all = |a: Value, b: Value| json!({"type": "all", "of": [a, b]});
    let command = |line: &str| json!({"type": "command", "commands": [line]});
    let path = |glob: &str| json!({"type": "path", "globs": [glob]});
    let regex = |pattern: &str| json!({"type": "regex", "pattern": pattern});
    let cases = [
        (true, all(tool("a"), tool("b")), None),
        (true, all(amount("gt", 5), amount("lte", 5)), None),
        (true, all(tool("a"), json!({"type": "not", "match": tool("*")})), None),
        (true, regex("^bash command=\"ls"), None),
        (true, tool("bash"), None),
        (true, tool("crm_get"), Some(tool("crm_*"))),
        (true, tool("deploy"), Some(regex("^deploy\\b"))),
        (true, all(tool("pay"), amount("gt", 900)), Some(amount("gte", 500))),
        (true, command("git push origin"), Some(command("git push"))),
        (true, path("secrets/a/*.txt"), Some(path("secrets/**"))),
        (false, all(tool("a*"), tool("*b")), None),
        (false, all(amount("gte", 5), amount("lte", 5)), None),
        (false, tool("crm_*"), Some(tool("crm_get"))),
        (false, tool("deploy"), Some(regex("^deploy$"))),
        (false, regex("^pay\\b"), Some(tool("pay"))),
        (false, amount("gte", 500), Some(amount("gt", 500))),
        (false, command("git push"), Some(command("git push --force"))),
        (false, path("**"), Some(path("secrets/**"))),
    ];
    for (is_idle, allowed, held) in cases {
        let policies: Vec<_> =
            [rule("allow", allowed)].into_iter().chain(held.map(|held| rule(HELD, held))).collect();
        let found = Scratch::with_policies(&json!(policies)).home.load_policies().unwrap().idle_rules();
        assert_eq!(found.len(), usize::from(is_idle), "{policies:?} {found:?}");
    }
    Scratch::with_policies(&rule("allow", tool("bash")))
        .run(&["policies", "validate"])
        .exits(0)
        .says("can never take effect");
    let shipped = Scratch::default();
    shipped.home.install(docket_runtime::ShippedPolicy::all()).unwrap();
    assert_eq!(shipped.run(&["policies", "validate", "--json"]).json()["idle"], json!([]));
}
