//! What the default policies ask about beforehand. Nothing here runs a command.

use docket_tests::{Scratch, repository};
use serde_json::{Value, json};

use super::verdicts;

/// A new home with the default policies, and a repository `ws` with a folder of source.
/// `None` where the machine has no full sandbox, since no command is then contained.
fn project() -> Option<Scratch> {
    let scratch = Scratch::default();
    scratch.home.init().unwrap();
    scratch.write("ws/src/a.rs", "fn main() {}\n");
    for arguments in ["init -q", "add -A", "-c user.name=a -c user.email=a@example.com commit -qm start"] {
        let mut git = scratch.command("git");
        assert!(git.current_dir(scratch.path("ws")).args(arguments.split(' ')).status().unwrap().success());
    }
    let [probe] = &verdicts(&scratch, "ws", [json!({"command": "./probe"})])[..] else { unreachable!() };
    if probe["action"] == "allow" {
        return Some(scratch);
    }
    let lacks_sandbox = probe["reason"].as_str().unwrap().contains("sandbox");
    assert!(lacks_sandbox && std::env::var_os("DOCKET_TEST_ALL").is_none(), "{probe}");
    eprintln!("skipped: a test that needs the full sandbox");
    None
}

#[test]
fn the_default_policies_give_every_case_its_verdict() {
    let Some(scratch) = project() else { return };
    let text = std::fs::read_to_string(repository().join("tests/cases/contained.jsonl")).unwrap();
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let found = verdicts(&scratch, "ws", cases.clone());
    let wrong: Vec<_> = (cases.iter().zip(&found))
        .filter(|(case, verdict)| (case["expect"] == "allow") != (verdict["action"] == "allow"))
        .map(|(case, verdict)| format!("{case}: {}", verdict["reason"]))
        .collect();
    assert!(wrong.is_empty() && found.len() == cases.len(), "{}", wrong.join("\n"));
}

#[test]
fn users_can_say_what_crosses_the_boundary() {
    let Some(scratch) = project() else { return };
    let tables = r#"
        [shipit]
        boundary.outward."sends a build to customers" = ["send|promote", "not --dry-run"]
        ["shipit queue"]
        boundary.discards."empties the queue" = ["purge"]
        [ourgit]
        like = "git"
        [git]
        boundary.outward."mirrors the repository" = ["mirror"]
        ["$"]
        boundary.words.shipping = "go-live"
    "#;
    let cases = [
        ("shipit --region eu send", "it sends a build to customers"),
        ("npx shipit@2 $ACTION", "it sends a build to customers"),
        ("shipit queue purge", "it empties the queue"),
        ("ourgit push", "it changes a remote repository"),
        ("git mirror", "it mirrors the repository"),
        ("make docs go-live", "named for publishing or deploying"),
    ];
    let judge = |line: &str| verdicts(&scratch, "ws", [json!({"command": line})]).remove(0);
    for (line, _) in cases {
        assert_eq!(judge(line)["action"], "allow", "{line}");
    }
    scratch.write("home/policies/programs.toml", tables);
    for (line, reason) in cases {
        let verdict = judge(line);
        assert!(
            verdict["action"] != "allow" && verdict["reason"].as_str().unwrap().contains(reason),
            "{verdict}"
        );
    }
    for line in ["shipit status send", "shipit send --dry-run", "shipit send --help", "shipit purge"] {
        assert_eq!(judge(line)["action"], "allow", "{line}");
    }
}

#[test]
fn a_mistake_in_a_use_is_named() {
    let scratch = Scratch::initialised();
    for (mistake, message) in
        [("<dir>", "`<dir>` means nothing"), ("run $shiping", "there is no list `$shiping`")]
    {
        scratch.write("home/policies/programs.toml", format!("[a]\nboundary.outward.b = [{mistake:?}]"));
        scratch.run(&["policies", "test", "--command", "ls"]).says(message);
    }
}

#[test]
fn a_host_rule_sees_the_method_that_a_command_will_use() {
    let Some(scratch) = project() else { return };
    let reading = json!({"type": "host", "names": ["docs.example.com"], "methods": ["GET", "HEAD"]});
    scratch.write(
        "home/policies/docs.json",
        json!({"id": "docs", "match": reading, "action": "allow"}).to_string(),
    );
    let cases = [
        ("curl -sL https://docs.example.com/a", true),
        ("curl -I docs.example.com/.env", true),
        ("wget -qO- https://docs.example.com", true),
        ("curl -d a=b https://docs.example.com", false),
        ("curl -X GET -d a=b https://docs.example.com", false),
        ("curl -X DELETE https://docs.example.com", false),
        ("curl https://docs.example.com@example.org", false),
        ("git clone https://docs.example.com/a.git", false),
    ];
    let found = verdicts(&scratch, "ws", cases.map(|(line, _)| json!({"command": line})));
    for ((line, passes), verdict) in cases.iter().zip(found) {
        assert_eq!(verdict["action"] == "allow", *passes, "{line}: {verdict}");
    }
}
