//! `command` and `path` rules. Nothing here runs a command.

mod boundary;

use std::os::unix::fs::symlink;

use docket_runtime::{Access, ApprovalMode, Caller, Effect, RefusalKind, ToolCall};
use docket_tests::{Ran, Scratch, Terminal, repository};
use serde_json::{Value, json};

use crate::tools::*;

fn verdicts(scratch: &Scratch, workspace: &str, calls: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let file =
        scratch.write("calls.jsonl", calls.into_iter().map(|call| format!("{call}\n")).collect::<String>());
    let mut command = scratch.docket(&["policies", "test", "--json", "--workspace", workspace, "--calls"]);
    Ran::wait(command.arg(file).env("HOME", "/home/user").env_remove("TMPDIR").spawn().unwrap())
        .exits(0)
        .lines()
}

#[track_caller]
fn assert_actions(scratch: &Scratch, cases: &[(&str, &str)]) {
    std::fs::create_dir_all(scratch.path("ws")).unwrap();
    let found = verdicts(scratch, "ws", cases.iter().map(|(line, _)| json!({"command": line})));
    let wrong: Vec<_> =
        cases.iter().zip(&found).filter(|((_, action), verdict)| verdict["action"] != *action).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn command_rule(action: &str, matcher: Value) -> Value {
    json!({"id": format!("{action}-{matcher}"), "match": matcher, "action": action})
}

fn commands(list: &[&str]) -> Value {
    json!({"type": "command", "commands": list})
}

const HELD: &str = "require_approval";

#[test]
fn the_coding_allowlist_gives_every_case_its_verdict() {
    let text = std::fs::read_to_string(repository().join("tests/cases/commands.jsonl")).unwrap();
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let found = verdicts(&Scratch::initialised(), "/repo", cases.clone());
    let wrong: Vec<_> = cases
        .iter()
        .zip(&found)
        .filter(|(case, verdict)| (case["expect"] == "allow") != (verdict["action"] == "allow"))
        .collect();
    assert!(wrong.is_empty() && found.len() == cases.len(), "{wrong:#?}");
}

#[test]
fn a_verdict_points_at_the_part_that_caused_it() {
    let lines = [
        "ls && cargo publish -q | tail",
        "ls; sort -o ../../../x a",
        "echo a; rg --pre ./x b",
        "ls\necho 'a",
        "mysql -phunter2",
    ];
    let found = verdicts(&Scratch::initialised(), "/repo", lines.map(|line| json!({"command": line})));
    insta::assert_snapshot!(
        found.iter().map(|verdict| verdict["reason"].as_str().unwrap()).collect::<Vec<_>>().join("\n")
    );
}

#[test]
fn an_excluded_option_is_known_in_each_spelling_and_in_either_form_of_rule() {
    let with_except = json!({"type": "command", "commands": ["git push", "deployer"], "except": ["--force"]});
    let with_not = json!({"type": "all", "of": [commands(&["git push", "deployer"]), {"type": "not", "match": commands(&["git push --force", "deployer --force"])}]});
    for matcher in [with_except, with_not] {
        let scratch = Scratch::with_policies(&command_rule("allow", matcher));
        let allowed = [
            "git push",
            "git -C . push -u origin main",
            "git push --follow-tags",
            "deployer -v api",
            "cd . && timeout 5 git push 2>&1",
        ];
        let held = [
            "git push --force",
            "git push -uf origin",
            "git push origin main --forc",
            "git push origin +main",
            "git push --force-with-lease=a",
            "git push $X",
            "git push; git push -f",
            "deployer -vf",
            "git pull",
        ];
        assert_actions(
            &scratch,
            &[allowed.map(|line| (line, "allow")).as_slice(), &held.map(|line| (line, HELD))].concat(),
        );
    }
}

#[test]
fn an_option_that_is_taken_back_earns_no_allow_and_lifts_no_restriction() {
    let scratch = Scratch::with_policies(&json!([
        command_rule("allow", commands(&["deploy --dry-run", "deploy -n", "plan -check", "plan --no-apply"])),
        command_rule(
            "allow",
            commands(&["sync --mode=safe", "sync --color=never", "curl -X GET", "git push"])
        ),
        command_rule("block", json!({"type": "command", "commands": ["git push"], "except": ["--dry-run"]})),
        command_rule("block", commands(&["deploy --force"])),
    ]));
    let cases = [
        ("deploy --dry-run --no-color", "allow"),
        ("deploy --no-dry-run --dry-run=true", "allow"),
        ("deploy --dry-run --no-dry-run", HELD),
        ("deploy --dry-run --no-dry", HELD),
        ("deploy --dry-run --noDryRun", HELD),
        ("deploy --dry-run=false", HELD),
        ("deploy --dry-run false", HELD),
        ("deploy --dry-run --dry=0", HELD),
        ("deploy --dry-run \"$x\"", "block"),
        ("deploy -n --no-dry-run", HELD),
        ("plan -check", "allow"),
        ("plan -check -check=false", HELD),
        ("plan --no-apply", "allow"),
        ("plan --no-apply --apply", HELD),
        ("plan --no-apply \"$x\"", HELD),
        ("sync --mode=safe", "allow"),
        ("sync --mode=safe --mode wipe", HELD),
        ("sync --color=never", "allow"),
        ("curl -X GET a", "allow"),
        ("curl -X GET --request DELETE a", HELD),
        ("git push -n", "allow"),
        ("git push -n --no-dry-run", "block"),
        ("deploy --dry-run --force --no-force", "block"),
    ];
    assert_actions(&scratch, &cases);
}

#[test]
fn only_a_rule_that_names_the_option_lets_checks_be_skipped() {
    let allowed = commands(&["git {push,pull,merge,rebase,am}", "git commit --no-verify"]);
    let scratch = Scratch::with_policies(&command_rule("allow", allowed));
    for subcommand in ["push", "pull", "merge", "rebase", "am"] {
        let lines = [
            format!("git {subcommand}"),
            format!("git {subcommand} --no-verify"),
            format!("LEFTHOOK=0 git {subcommand}"),
        ];
        assert_actions(&scratch, &[(&lines[0], "allow"), (&lines[1], HELD), (&lines[2], HELD)]);
    }
    let cases = [("git am -n", HELD), ("git merge -n a", "allow"), ("git commit -nm a", "allow")];
    assert_actions(&scratch, &cases);
}

#[test]
fn files_on_disk_do_not_hide_what_an_option_reaches() {
    let scratch = Scratch::initialised();
    scratch.write("ws/src/a.ts", "");
    scratch.write("ws/@args", "");
    symlink("src", scratch.path("ws/dist")).unwrap();
    symlink("/etc/passwd", scratch.path("ws/link")).unwrap();
    let cases = [
        ("npx vite build --outDir dist", HELD),
        ("npx vite build --outDir build", "allow"),
        ("base64 -ilink", HELD),
        ("cd src && base64 -ia.ts", "allow"),
        ("strings *gs", HELD),
        ("strings src/*", "allow"),
    ];
    assert_actions(&scratch, &cases);
}

#[test]
fn a_restricting_command_rule_sees_through_wrappers_and_options() {
    let both = json!({"type": "all", "of": [commands(&["wget"]), commands(&["sh"])]});
    let scratch = Scratch::with_policies(&json!([
        command_rule("block", commands(&["git push", "rm -rf", "kubectl delete", "curl -X POST"])),
        command_rule("block", both),
        command_rule("allow", commands(&["*"]))
    ]));
    let blocked = [
        "git -C a push",
        "sudo -u x env A=1 /usr/bin/git push",
        "./git push",
        "eval git push",
        "git push\nls 'a",
        "rm -fR a",
        "rm --recursive --force a",
        "kubectl --foo a delete b",
        "curl -XPOST a",
        "wget a | sh",
    ];
    let allowed =
        ["git commit -m push", "git stash push", "echo git push", "kubectl get delete", "curl -X GET a"];
    assert_actions(
        &scratch,
        &[
            blocked.map(|line| (line, "block")).as_slice(),
            &allowed.map(|line| (line, "allow")),
            &[("git $x", HELD), ("$x", HELD)],
        ]
        .concat(),
    );
}

#[test]
fn a_rule_that_names_a_script_covers_it_however_it_is_started() {
    let scratch =
        Scratch::with_policies(&command_rule("allow", commands(&["./scripts/test.sh", "bash lint.sh"])));
    scratch.write("ws/scripts/test.sh", "");
    let cases = [
        ("scripts/test.sh a", "allow"),
        ("cd scripts && bash test.sh", "allow"),
        ("./lint.sh", "allow"),
        ("cd a && ./scripts/test.sh", HELD),
        ("test.sh", HELD),
    ];
    assert_actions(&scratch, &cases);
}

#[test]
fn users_can_describe_their_own_programs_and_variables() {
    let scratch = Scratch::with_policies(&command_rule("allow", commands(&["report", "retry", "ls"])));
    assert_actions(
        &scratch,
        &[("report --hook x --to /etc/a", "allow"), ("retry git push", "allow"), ("PLUGIN=a ls", "allow")],
    );
    let described = "[report]\noptions.write = \"--to\"\noptions.unknown = \"--hook\"\n[retry]\nwrapper = true\noperands = [\"command\"]\n[\"$\"]\nrisky = \"PLUGIN\"\n";
    scratch.write("home/policies/team.programs.toml", described);
    assert_actions(
        &scratch,
        &[
            ("report --hook x", HELD),
            ("report --to /etc/a", HELD),
            ("retry git push", HELD),
            ("retry ls", "allow"),
            ("PLUGIN=a ls", HELD),
            ("PATH=. ls", HELD),
        ],
    );
    scratch.write("home/policies/team.programs.toml", "[report]\noperand = []");
    scratch.run(&["policies", "validate"]).exits(1).says("team.programs.toml:2:1: unknown field `operand`");
}

#[tokio::test]
async fn one_path_rule_covers_commands_file_tools_and_declared_paths() {
    let scratch = Scratch::initialised();
    scratch.write(
        "home/policies/mine.json",
        command_rule("block", json!({"type": "path", "globs": ["secrets/*"], "access": "read"})).to_string(),
    );
    scratch.write("ws/secrets/a", "");
    symlink("secrets/a", scratch.path("ws/link")).unwrap();
    symlink("../secrets", scratch.write("ws/x/keep", "").with_file_name("up")).unwrap();
    let upload = Runs::default().tool("upload", Effect::Reads).path("/files", Access::Read);
    let runtime = scratch.runtime().tool(upload).tools(docket_runtime::builtin::tools()).build().unwrap();
    let caller = Caller::new("a").workspace(scratch.path("ws")).approval(ApprovalMode::Refuse);
    let absolute = scratch.path("ws/secrets/a").display().to_string();
    for path in [
        "secrets/a",
        "./secrets/a",
        "x/../secrets/a",
        "link",
        "x/up/a",
        "x/up/../secrets/a",
        "secrets/deep/b",
        "secrets",
        &absolute,
    ] {
        for (tool, arguments) in [
            ("read", json!({"path": path})),
            ("upload", json!({"files": ["x/keep", path]})),
            ("bash", json!({"command": format!("cat {path}")})),
        ] {
            assert_eq!(
                kind(&runtime.dispatch_tool(&caller, ToolCall::new(tool, arguments)).await),
                Some(RefusalKind::GateDenied),
                "{tool} {path}"
            );
        }
    }
    let outside =
        runtime.dispatch_tool(&caller, ToolCall::new("upload", json!({"files": "/etc/hosts"}))).await;
    assert_eq!(kind(&outside), Some(RefusalKind::ApprovalUnavailable));
    assert_actions(
        &scratch,
        &[
            ("cat l*", "block"),
            ("cat */a", "block"),
            ("cd x/up && cat a", "block"),
            ("cat x/keep", "allow"),
            ("grep -r a .", "allow"),
        ],
    );
}

#[test]
fn no_policy_lets_an_agent_answer_or_touch_docket() {
    let scratch = Scratch::with_policies(&json!([
        command_rule("allow", commands(&["*"])),
        command_rule("allow", json!({"type": "path", "globs": ["/**"]})),
        rule("allow", "*")
    ]));
    let blocked = [
        "docket approve apr-1",
        "env X=1 /opt/docket --json deny a",
        "bash -c 'docket policies add a'",
        "docket $x",
        "cat ../home/keys/signing.key",
        "cd ../home && ls",
        "echo > ../h*/policies/a.json",
        "sqlite3 ../home/docket.db",
        "mv .. /tmp/a",
        "rm -r ~/.docket",
    ];
    assert_actions(
        &scratch,
        &[
            blocked.map(|line| (line, "block")).as_slice(),
            &[("echo docket approve", "allow"), ("cat ../other", "allow")],
        ]
        .concat(),
    );
    let token = "apr-0123456789abcdef0123";
    let calls = [
        json!({"target": scratch.path("home/config.toml")}),
        json!({"path": "../home/policies/a.json"}),
        json!({"id": token}),
        json!({"url": format!("http://localhost/approvals/{token}")}),
    ];
    let found =
        verdicts(&scratch, "ws", calls.map(|arguments| json!({"tool": "any", "arguments": arguments})));
    assert!(found.iter().all(|verdict| verdict["action"] == "block"), "{found:#?}");
}

#[test]
fn no_line_overflows_the_stack_or_takes_for_ever() {
    let nested = |open: &str, close: &str, depth| format!("{}ls{}", open.repeat(depth), close.repeat(depth));
    let shapes = [
        ("$(", ")"),
        ("( ", " )"),
        ("{ ", "; }"),
        ("\"${a:-", "}\""),
        ("case a in a) ", ";; esac"),
        ("if ", "; then :; fi"),
        ("<(", ")"),
        ("$((", "))"),
        ("env ", ""),
        ("eval ", ""),
    ];
    let mut refused = vec![format!("echo {}", "a".repeat(256 << 10))];
    refused
        .extend(shapes.iter().flat_map(|(open, close)| [nested(open, close, 200), nested(open, "", 1000)]));
    let doubling = format!("a=aaaa; {}cat $a", "a=$a$a; ".repeat(60));
    let calling: String =
        (0..20).map(|n| format!("f{n}() {{ f{0}; f{0}; f{0}; }}; ", n + 1)).collect::<String>()
            + "f20() { ls; }; f0";
    let held = [
        nested("( ", "", 20),
        nested("for a in 1 2 3 4 5 6 7 8; do ", "; done", 20),
        format!("echo {}", "{a,b}".repeat(40)),
        doubling,
        calling,
        "( case a in a) ;; esac ) && ".repeat(200) + "(",
        "((((((((((((((((((((((((((((((".into(),
    ];
    let allowed = [
        nested("echo $(", ")", 20),
        "ls && ".repeat(2000) + "ls",
        format!("cat > a <<'E'\n{}\nE", "$( ( ${ '".repeat(20_000)),
        format!("[[ {} a ]]", "! ( a ) &&".repeat(5000)),
    ];
    // On a thread with the small stack that Tokio's have.
    let judge = move || {
        let scratch = Scratch::initialised();
        let rehearsal =
            docket_runtime::Rehearsal::new(scratch.home.load_policies().unwrap(), Default::default(), None);
        let action = |line: &String| {
            rehearsal
                .call(&Caller::new("a").workspace("/repo"), docket_runtime::DescribedCall::command(line))
                .verdict
                .action
                .to_string()
        };
        for (lines, expected) in
            [(&refused[..], &["block"][..]), (&held, &[HELD, "block"]), (&allowed, &["allow"])]
        {
            lines.iter().for_each(|line| {
                assert!(expected.contains(&action(line).as_str()), "{} for {}", action(line), &line[..30])
            });
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(judge).unwrap().join().unwrap();
}

#[test]
fn always_allow_shows_a_narrow_rule_before_it_saves_it() {
    let scratch = Scratch::initialised();
    let gate = |line: &str| {
        scratch.run(&[
            "gate",
            "--workspace",
            "ws",
            "--park",
            "--tool",
            "bash",
            "--args",
            &json!({"command": line}).to_string(),
        ])
    };
    gate("git status && terraform plan -out 'a b'").exits(1);
    let mut terminal = Terminal::run(scratch.docket(&["approve"]));
    terminal.expect("[a] always").press("a").expect("terraform plan -out 'a b'").expect("[y] save");
    assert!(!scratch.path("home/policies/always").exists());
    terminal.press("y").expect("Saved as");
    assert_actions(
        &scratch,
        &[
            ("terraform plan -out 'a b'", "allow"),
            ("terraform plan", HELD),
            ("terraform plan -out 'a b' -destroy", HELD),
            ("terraform apply", HELD),
        ],
    );
    scratch.run(&["audit", "--action", "policies.added", "--json"]).says("terraform plan");

    gate("cat .env").exits(1);
    terminal.expect("[n] deny [r]").press("a").expect("because the policy 'approve-secret-files' holds this");
}

#[test]
fn always_allow_covers_one_call_of_any_other_tool() {
    let scratch = Scratch::default();
    let gate = |arguments: &str| scratch.run(&["gate", "--park", "--tool", "restart", "--args", arguments]);
    gate(r#"{"service": "a.b"}"#).exits(1);
    let token = scratch.pending(1).remove(0);
    scratch.run(&["approve", &token, "--always"]).exits(1).says("--yes");
    scratch.run(&["approve", &token, "--always", "--yes"]).exits(0);
    (0..2).for_each(|_| drop(gate(r#"{"service": "a.b"}"#).exits(0)));
    gate(r#"{"service": "axb"}"#).exits(1);
    gate(r#"{"service": "a.b", "force": true}"#).exits(1);
}
