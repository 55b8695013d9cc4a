//! A worker on another machine: the server decides, grants access and keeps the log.

use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command};

use docket_tests::{Ran, Scratch, Service, eventually, is_installed, program};
use serde_json::{Value, json};

use super::{ACCEPT, add, git, outcomes, project, task, with_merging, worker};

/// Defines `post PATH BODY` for an agent. It prints the status, and leaves the answer in the file `answer`.
const POST: &str = r#"post() { curl -s --noproxy '*' -o answer -w '%{http_code}\n' -H "Authorization: Bearer $DOCKET_LEASE" -d "$2" "$DOCKET_DOOR$1"; }"#;

/// A server with the starter policies and one task, and a worker's machine with no policies and a plain folder `ws`.
struct TwoMachines {
    service: Service,
    server: Scratch,
    machine: Scratch,
    token: String,
}

impl TwoMachines {
    fn new() -> Self {
        let (server, machine) = (Scratch::initialised(), Scratch::default());
        let workflow = json!({"stages": [{"name": "todo", "role": "implementer"}, {"name": "done"}]});
        server.write("home/workflows/default.json", workflow.to_string());
        add(&server, "Afar");
        machine.write("ws/plain.txt", "plain\n");
        // The server gets mounts of its own where the system allows that, so that it cannot see the worker's disk.
        let trial = Command::new("unshare").args(["-rm", "true"]).output();
        let service = if trial.is_ok_and(|trial| trial.status.success()) {
            let mut serve = server.command("unshare");
            serve
                .args(["-rm", "sh", "-c", r#"mount -t tmpfs none "$0" && exec "$@""#])
                .arg(machine.folder.path());
            Service::start(serve.arg(program("docket")).args(["serve", "--json", "--listen", "127.0.0.1:0"]))
        } else {
            server.serve(&[])
        };
        let created = server.run(&["token", "create", "box", "--scope", "agent", "--role", "implementer"]);
        Self { service, token: created.exits(0).stdout.trim().into(), server, machine }
    }

    /// Puts a bash script on the worker's `PATH`.
    fn install(&self, name: &str, script: &str) {
        let file = self.machine.write(&format!("bin/{name}"), format!("#!/bin/bash\n{script}\n"));
        std::fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn start(&self, options: &[&str], agent: &str) -> Child {
        let (own, docket) = (self.machine.path("bin"), program(""));
        let path = format!("{}:{}:{}", own.display(), docket.display(), std::env::var("PATH").unwrap());
        let agent = format!("echo 'NO CHANGE: it only makes calls'; {agent}");
        worker(&self.machine, "implementer", options, &agent)
            .envs([("DOCKET_SERVER", &self.service.url), ("DOCKET_TOKEN", &self.token), ("PATH", &path)])
            .envs([("GH_TOKEN", "made-up-for-gh"), ("OTHER_TOKEN", "made-up-for-another")])
            .env_remove("GITHUB_TOKEN")
            .env("HOME", self.machine.path("user"))
            .spawn()
            .unwrap()
    }

    fn work(&self, agent: &str) {
        assert_eq!(outcomes(Ran::wait(self.start(&["--until-empty"], agent))), ["advanced"]);
    }

    /// Approves the one request that the agent raises, and returns it as the approver saw it.
    fn work_with_approval(&self, agent: &str) -> Value {
        let running = self.start(&["--until-empty"], agent);
        let token = &self.server.pending(1)[0];
        let shown = self.service.approval(token);
        self.server.run(&["approve", token]).exits(0);
        assert_eq!(outcomes(Ran::wait(running)), ["advanced"]);
        shown
    }

    /// The actions and the details of the server's entries about calls.
    fn calls(&self) -> (Vec<String>, Vec<Value>) {
        let parts = |entry: Value| (entry["action"].as_str().unwrap().to_owned(), entry["detail"].clone());
        self.server.entries().into_iter().map(parts).filter(|(action, _)| action.starts_with("call.")).unzip()
    }
}

fn allow(command: &str, sandbox: &Value) -> String {
    json!({"id": "own", "match": {"type": "command", "commands": [command]}, "action": "allow", "sandbox": sandbox})
        .to_string()
}

#[test]
fn machines_share_a_board_through_a_server_and_commits_through_a_remote() {
    let mut workflow = with_merging("true");
    (workflow["remote"], workflow["branch"]) = ("origin".into(), "main".into());
    let hub = project(&workflow);
    git(&hub, "clone -q --bare . ../shared.git");
    let service = hub.serve(&[]);
    let post =
        |token: &str, verb: &str, fields: Value| service.post(&format!("/board/{verb}"), token, &fields);
    assert_eq!(post(&service.token, "add", json!({"title": "Afar"})).1["task"]["stage"], "todo");
    let agent = "docket exec -c 'echo two >>notes.txt' && ! docket exec --park -c 'git push --force' && docket task advance $DOCKET_TASK";
    hub.write(
        "home/policies/push.json",
        json!({"id": "push", "match": {"type": "command", "commands": ["git push"]}, "action": "block"})
            .to_string(),
    );
    for (role, script) in [
        ("implementer", agent),
        ("reviewer", &format!("grep -q two notes.txt && {ACCEPT}")),
        ("integrator", ""),
    ] {
        let token = hub
            .run(&["token", "create", role, "--scope", "agent", "--role", role, "--family", "pinned"])
            .stdout
            .trim()
            .to_owned();
        assert_eq!(post(&token, "claim", json!({"role": "admin"})).1["code"], "not_eligible");
        assert_eq!(
            (post(&token, "cancel", json!({"task": "task-1"})).0, service.get("/fleet", &token).0),
            (403, 403)
        );
        let machine = Scratch::default();
        Ran::wait(
            machine
                .command("git")
                .args(["clone", "-q"])
                .arg(hub.path("shared.git"))
                .arg("ws")
                .spawn()
                .unwrap(),
        )
        .exits(0);
        let mut command = worker(&machine, role, &["--until-empty"], script);
        assert_eq!(
            outcomes(Ran::wait(
                command.env("DOCKET_SERVER", &service.url).env("DOCKET_TOKEN", token).spawn().unwrap()
            )),
            ["advanced"]
        );
        assert!(!machine.path("home/docket.db").exists());
    }
    assert_eq!(git(&hub, "-C ../shared.git show main:notes.txt"), "one\ntwo");
    let timeline = service.get("/tasks/task-1", &service.token).1["timeline"].to_string();
    assert!(
        ["call.finished", "gate_denied", "pinned"].iter().all(|part| timeline.contains(part)),
        "{timeline}"
    );
    hub.assert_verifies();
}

#[test]
fn an_approved_command_gets_exactly_the_access_that_the_approver_was_shown() {
    for has_own_rule in [false, true] {
        let (both, outside) = (TwoMachines::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = outside.local_addr().unwrap().port();
        let secrets = "echo ${GH_TOKEN:+GH_TOKEN} ${OTHER_TOKEN:+OTHER_TOKEN}";
        both.install("gh", &format!("echo >/dev/tcp/127.0.0.1/{port} && echo network; {secrets}"));
        if has_own_rule {
            // The approver hears nothing of this rule, so it must give nothing.
            both.machine
                .write("home/policies/own.json", allow("gh pr merge", &json!({"env": ["OTHER_TOKEN"]})));
        }
        let request = both.work_with_approval("docket exec --network -c 'gh pr merge 1' >got");

        let (actions, details) = both.calls();
        assert_eq!(actions, ["call.allowed", "call.finished"]);
        let parts = |text: String| ["network", "GH_TOKEN", "OTHER_TOKEN"].map(|part| text.contains(part));
        let got = parts(both.machine.read("ws/got"));
        assert_eq!([parts(request["access"].to_string()), parts(details[0]["access"].to_string())], [got; 2]);
        let [network, gh_token, other_token] = got;
        assert!(network && !other_token && gh_token, "{got:?}");
    }
}

#[test]
fn a_harmless_command_that_asks_for_the_network_is_logged_as_it_went() {
    let both = TwoMachines::new();
    both.work_with_approval(
        "docket exec --unattended --network -c ls >refused; echo $? >>refused; docket exec --network -c ls >listed",
    );
    assert_eq!(both.machine.read("ws/refused"), "126\n");
    assert!(both.machine.read("ws/listed").contains("plain.txt"));
    let (actions, details) = both.calls();
    assert_eq!(actions, ["call.refused", "call.allowed", "call.finished"]);
    assert_eq!((&details[1]["access"], &details[2]["status"]), (&json!({"network": true}), &json!("ok")));
}

#[test]
fn a_lease_lost_during_a_networked_call_blocks_its_task() {
    for (network, status) in [(true, "blocked"), (false, "ready")] {
        let both = TwoMachines::new();
        both.server.write("home/policies/own.json", allow("upload", &json!({"network": network})));
        both.install("upload", "touch started; sleep 600");
        let mut running = both.start(&["--lease", "3s"], "docket exec -c upload");
        eventually("the command starts", || both.machine.path("ws/started").exists().then_some(()));
        running.kill().and_then(|()| running.wait()).unwrap();
        let after = eventually("the lease runs out", || {
            Some(task(&both.server, "1")).filter(|task| task["status"] != "held")
        });
        assert_eq!(after["status"], status, "{after}");
        assert_eq!(both.calls().1[0]["access"]["network"] == true, network);
    }
}

#[test]
fn a_malformed_outcome_is_refused_and_the_real_one_still_counts() {
    if is_installed("curl") {
        let both = TwoMachines::new();
        both.work(&format!(
            r#"{POST}
            post /calls '{{"tool": "look", "read_only": true}}' >statuses
            call=$(grep -o 'call-[0-9a-f]*' answer | head -1)
            for body in 'it broke' '[]' '{{"eror": "it broke"}}' '{{"error": 5}}' '{{"error": "it broke"}}'; do
                post /calls/$call/outcome "$body" >>statuses
            done"#
        ));
        assert_eq!(both.machine.read("ws/statuses"), "200\n400\n400\n400\n400\n200\n");
        let (actions, details) = both.calls();
        assert_eq!(actions, ["call.allowed", "call.finished"]);
        assert_eq!(details[1]["status"], "error");
    }
}

#[test]
fn the_servers_rules_see_where_a_link_on_the_workers_disk_leads() {
    let both = TwoMachines::new();
    symlink(both.machine.write("ws/deploy/id_rsa", "made up"), both.machine.path("ws/notes.txt")).unwrap();
    both.work(
        "for file in plain.txt notes.txt; do docket exec --unattended -c \"cat $file\"; echo $?; done >got",
    );
    assert_eq!(both.machine.read("ws/got"), "plain\n0\n126\n");
    let (actions, details) = both.calls();
    assert_eq!(actions, ["call.allowed", "call.finished", "call.refused"]);
    assert!(details[2]["rules"].to_string().contains("approve-secret-files"), "{}", details[2]);
}

#[test]
fn a_call_to_an_unknown_tool_is_in_the_servers_log() {
    if is_installed("curl") {
        let both = TwoMachines::new();
        both.work(&format!(r#"{POST}; post /tools/run '{{"tool": "teleport", "arguments": {{}}}}'"#));
        assert!(both.machine.read("ws/answer").contains("invalid_call"));
        let (actions, details) = both.calls();
        assert_eq!(actions, ["call.refused"]);
        assert_eq!((&details[0]["tool"], &details[0]["kind"]), (&json!("teleport"), &json!("invalid_call")));
    }
}

#[test]
fn a_workers_own_rule_that_needs_the_history_keeps_it_from_working() {
    let (both, bash) = (TwoMachines::new(), json!({"type": "tool", "names": ["bash"]}));
    let rule =
        |field: &str, value: &Value| json!({"id": "careful", "match": bash, "action": "block", field: value});
    for (field, value) in [("limit", &json!({"count": 1, "per": "1h"})), ("after", &bash)] {
        both.machine.write("home/policies/own.json", rule(field, value).to_string());
        let refused = Ran::wait(both.start(&["--until-empty"], "true")).exits(2);
        refused.says("careful").says(&format!("\"{field}\"")).says("Move the rule to the server");
    }
    assert_eq!(task(&both.server, "1")["runs"], json!([]));

    std::fs::remove_file(both.machine.path("home/policies/own.json")).unwrap();
    let running = both.start(&[], "true");
    eventually("the task is done", || (task(&both.server, "1")["stage"] == "done").then_some(()));
    both.machine.write("home/policies/own.json", rule("after", &bash).to_string());
    Ran::wait(running).exits(2).says("careful");
}

#[test]
fn an_agent_gets_one_run_for_one_yes_and_cannot_report_on_a_command_that_docket_runs() {
    if !is_installed("curl") {
        return;
    }
    let both = TwoMachines::new();
    both.server.write("home/policies/slow.json", allow("slow", &json!({})));
    both.install("slow", "echo ran >>runs; until [ -e go ]; do sleep 0.05; done");
    both.work(&format!(
        r#"{POST}
        run() {{ curl -s --noproxy '*' -H "Authorization: Bearer $DOCKET_LEASE" -H 'Idempotency-Key: k' -d '{{"command": "slow", "reference": "r"}}' "$DOCKET_DOOR/tools/run"; }}
        run >first &
        until [ -e runs ]; do sleep 0.05; done
        run >second
        post /calls/r/outcome '{{"result": "forged"}}' >statuses
        post /calls '{{"tool": {{"name": "bash", "shell_line": "/note"}}, "arguments": {{"command": "git push", "note": "ls"}}, "mode": "refuse"}}' >>statuses
        touch go; wait"#
    ));
    assert_eq!([both.machine.read("ws/runs"), both.machine.read("ws/statuses")], ["ran\n", "404\n403\n"]);
    assert!(both.machine.read("ws/second").contains("has already run"));
    let (actions, details) = both.calls();
    assert_eq!(actions, ["call.allowed", "call.refused", "call.refused", "call.finished"]);
    assert_eq!(details[3]["result"]["exit_code"], 0);
}

#[test]
fn what_a_workers_own_policies_cannot_do_is_never_passed_over() {
    let both = TwoMachines::new();
    let two_people = json!({"id": "two", "match": {"type": "tool", "names": ["bash"]}, "action": "require_approval", "approval": {"quorum": 2}});
    both.machine.write("home/policies/own.json", two_people.to_string());
    Ran::wait(both.start(&["--until-empty"], "true")).exits(2).says(r#"an "approval""#);

    both.machine.write("home/policies/own.json", "[]");
    both.work(&format!("! docket exec -c '{}ls{}'", "$(".repeat(30), ")".repeat(30)));
    assert_eq!(both.calls().0, ["call.refused"]);
}

#[test]
fn a_server_passes_what_its_worker_contains() {
    if !docket_runtime::sandbox::Support::probe(&Default::default()).namespaces {
        return;
    }
    let block = |command: &str| {
        json!({"id": "own", "match": {"type": "command", "commands": [command]}, "action": "block"})
            .to_string()
    };
    // The rules of both machines are looked for in what the run has written.
    for restricted in ["git tag", "git gc"] {
        let machines = TwoMachines::new();
        machines.server.run(&["policies", "add", "coding-contained"]).exits(0);
        machines.server.write("home/policies/own.json", block("git tag"));
        machines.machine.write("home/policies/own.json", block("git gc"));
        let agent = format!(
            r#"set -e; docket exec -c 'perl -e "mkdir q(made); open F, q(>made/a)"'; test -e made/a
            docket exec -c 'rm -r made'; docket exec -c 'echo echo {restricted} > own.sh'
            docket exec -c 'bash own.sh'"#
        );
        assert_eq!(outcomes(Ran::wait(machines.start(&["--until-empty"], &agent))), ["parked"]);
        let shown = machines.service.approval(&machines.server.pending(1)[0]);
        assert!(shown.to_string().contains("own.sh, which this run wrote"), "{shown}");
    }
}

#[test]
fn a_port_that_the_server_gives_for_the_run_reaches_the_workers_proxy() {
    if !is_installed("curl") || !docket_runtime::sandbox::Support::probe(&Default::default()).namespaces {
        return;
    }
    let two = TwoMachines::new();
    let site = docket_tests::host(axum::Router::new().fallback(|| async { "the page" }));
    let port = site.rsplit(':').next().unwrap();
    two.server.write("home/policies/own.json", allow("curl", &json!({})));
    let fetch = format!("-c 'curl -sf {site}'");
    let agent = format!(
        "docket exec --port {port} {fetch} && docket exec --port {port} {fetch} && docket exec {fetch}"
    );
    let running = two.start(&["--until-empty"], &agent);
    two.server.run(&["approve", &two.server.pending(1)[0], "--for", "run", "--yes"]).exits(0);
    assert_eq!(outcomes(Ran::wait(running)), ["advanced"]);
    assert_eq!(two.server.run(&["answers", "--json"]).stdout, "");
}
