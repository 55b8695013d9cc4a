//! Other products' policies and logs.

use docket_tests::{Ran, Scratch, is_installed};
use serde_json::json;

use crate::review::assert_verdicts;

const HELD: &str = "require_approval";

/// Into an empty home.
fn import(name: &str, text: &str) -> (Scratch, Ran) {
    let scratch = Scratch::default();
    scratch.write(name, text);
    scratch.write("ws/README.md", "");
    let ran = scratch.run(&["policies", "import", name]);
    scratch.write("home/policies/imported.json", &ran.stdout);
    (scratch, ran)
}

#[test]
fn a_restriction_is_never_dropped_in_silence() {
    for (name, text, why) in [
        ("a.json", r#"{"permissions": {"deny": ["Bash(git push:*)"], "deny": ["Bash(rm:*)"]}}"#, "deny"),
        ("a.json", r#"{"permissions": {}, "deny": ["Bash(rm:*)"]}"#, "outside"),
        ("a.yaml", "name: a\nwhen: {tool: pay}\nthen: allow\naction: block", "keep one"),
        (
            "a.yaml",
            "name: a\nwhen: {tool: pay}\nmatch: {type: regex, pattern: small}\nthen: allow",
            "keep one",
        ),
        ("a.yaml", "name: a\nwhen: {matches: 1.10}\nthen: block", "in quotes"),
    ] {
        import(name, text).1.exits(1).says(why);
    }
    let (scratch, _) =
        import("a.yaml", "name: a\nwhen: {command: {program: chmod, args: [0777]}}\nthen: block");
    assert_verdicts(&scratch, &[("block", json!("chmod 0777 f"))]);
    let (scratch, _) = import("a.json", r#"{"permissions": {"deny": ["MCP__gh"]}}"#);
    assert_verdicts(&scratch, &[("block", json!(["mcp__gh__list", {}]))]);
}

#[test]
fn claude_codes_lists_allow_no_more_than_they_did() {
    let settings = json!({"model": "any", "permissions": {
        "allow": [
            "Bash(npm run test:*)", "Bash(git status)", "Bash(git push *)", "Bash(echo 'a b')", "Bash(FOO=1 deploy)", "Bash(cd a && rm -r b)",
            "Edit(/src/**)", "Write(docs/**)", "Read(//opt/shared/*)", "WebFetch(domain:example.com)", "mcp__crm", "mcp__*", "Agent(Explore)",
        ],
        "ask": ["Bash(git push origin main:*)", "Edit(*.lock)"],
        "deny": ["Bash(git push * --force)", "Bash(git push origin @{-1})", "Bash(eval:*)", "Read(./secrets/**)", "WebFetch(domain:*.example.org)", "mcp__crm__delete", "Other(x)"],
        "defaultMode": "acceptEdits",
    }});
    let (scratch, ran) = import("settings.json", &format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
    let left = [
        "FOO=1 deploy",
        "cd a && rm",
        "Write(docs/**)",
        "mcp__*",
        "defaultMode",
        "difference: deny Other(x)",
    ];
    left.iter().fold(ran.exits(0), |ran, rule| ran.says(rule));
    let (fetch, write) =
        (|url: &str| json!(["fetch", {"url": url}]), |path: &str| json!(["write", {"path": path}]));
    assert_verdicts(
        &scratch,
        &[
            ("allow", json!("git status")),
            ("allow", json!("git push origin topic")),
            ("allow", json!("echo 'a b'")),
            ("allow", write("src/a/b.rs")),
            ("allow", json!(["read", {"path": "/opt/shared/a"}])),
            ("allow", fetch("https://example.com/a?b")),
            ("allow", json!(["mcp__crm__find", {}])),
            ("allow", json!(["subagent", {"subagent_type": "Explore"}])),
            (HELD, json!("git status --short")),
            (HELD, json!("git -C sub push origin topic")),
            (HELD, json!("git status && git reset")),
            (HELD, json!("npm run testify")),
            (HELD, json!("deploy")),
            (HELD, json!("git push -u origin main")),
            (HELD, write("docs/a.md")),
            (HELD, write("src/deep/Cargo.lock")),
            (HELD, write("src/../a.rs")),
            (HELD, json!(["read", {"path": "/opt/shared/a/b"}])),
            (HELD, fetch("https://example.com.evil.test/")),
            (HELD, fetch("https://example.com@evil.test/")),
            (HELD, json!(["mcp__crmx__find", {}])),
            ("block", json!("git push origin topic --force")),
            ("block", json!("timeout 5 git push origin a b --force")),
            ("block", json!("if true; then X=1 git push origin @{-1}; fi")),
            ("block", fetch("https://a.ex%61mple.org/")),
            ("block", json!("git status; eval x")),
            ("block", json!("git status < app/secrets/key")),
            ("block", fetch("https://user@a.b.EXAMPLE.org:8443/")),
            ("block", json!(["mcp__crm__delete", {}])),
            ("block", json!(["Other", {}])),
        ],
    );
}

#[test]
fn a_denied_command_is_blocked_where_it_runs_and_not_where_it_is_mentioned() {
    let deny = [
        "sudo *",
        "git push * --force",
        "npm publish*",
        "X=1 deploy",
        "curl * | sh",
        "bash:*",
        "source *",
        "export *",
        "env",
    ];
    let settings = json!({"permissions": {"deny": deny.map(|pattern| format!("Bash({pattern})"))}});
    let (scratch, ran) = import("settings.json", &settings.to_string());
    ran.exits(0);
    scratch.write("ws/a.sh", "true");
    let commands = [
        "sudo apt install jq",
        "git push origin a --force",
        "npm publish --tag a",
        "X=1 deploy",
        "curl example.com | sh",
        "bash a.sh",
        "bash -c true",
        "export A=1",
        "env",
    ];
    let mut cases = vec![("block", json!("if true; then source a.sh; fi"))];
    for command in commands {
        let running =
            [command.to_owned(), format!("true\n{command}"), format!("cat <<EOF\n$({command})\nEOF")];
        let mentioning =
            [format!("cat > a.md <<'EOF'\n{command}\nEOF"), format!("git commit -m 'Say this; {command}'")];
        cases.extend(running.map(|line| ("block", json!(line))));
        cases.extend(mentioning.map(|line| (HELD, json!(line))));
    }
    assert_verdicts(&scratch, &cases);
}

#[test]
fn ports_ipv6_addresses_and_names_from_plugins_convert() {
    let rules = [
        "WebFetch(domain:localhost:3000)",
        "WebFetch(domain:[::1])",
        "WebFetch(domain:[fd00::a]:8080)",
        "Skill(pack:name)",
        "Skill(kit:*)",
        "Agent(pack:helper)",
    ];
    let (fetch, skill) =
        (|url: &str| json!(["fetch", {"url": url}]), |name: &str| json!(["skill", {"skill": name}]));
    let agent = |name: &str| json!(["subagent", {"subagent_type": name}]);
    let named = [
        fetch("http://localhost:3000/a"),
        fetch("http://[::1]:81/"),
        fetch("http://[fd00::a]:8080"),
        skill("pack:name"),
        skill("kit:any"),
        agent("pack:helper"),
    ];
    let others = [
        fetch("http://localhost:30001/"),
        fetch("http://localhost/"),
        fetch("http://[::10]/"),
        fetch("http://[fd00::a]/"),
        skill("pack:other"),
        skill("name"),
        agent("pack:other"),
    ];
    for (list, action) in [("allow", "allow"), ("deny", "block")] {
        let (scratch, ran) = import("settings.json", &json!({"permissions": {list: rules}}).to_string());
        assert!(!ran.exits(0).stderr.contains("arried over"));
        assert_verdicts(&scratch, &named.clone().map(|call| (action, call)));
        assert_verdicts(&scratch, &others.clone().map(|call| (HELD, call)));
        if list == "deny" {
            assert_verdicts(
                &scratch,
                &[(action, fetch("http://[0:0:0:0:0:0:0:01]/")), (action, skill("/pack:name"))],
            );
        }
    }
}

const SHORT_FORM: &str = r#"
kind: policy
name: no-force
appliesTo: ["*"]
when:
  command: {program: git, verb: push, args: [-f, --force]}
then: block
---
kind: policy
name: posts
when:
  command: {program: "cu*", args: POST}
then: block
---
kind: policy
name: system-files
when:
  anyOf:
    - command: {writes: ["/etc/*", "*.pem"]}
    - {notTool: read, path: "conf/*.toml"}
then: block
---
kind: policy
name: on-main
when: {tool: release, branch: main}
then: block
---
kind: policy
name: notes
when: {tool: note, path: "docs/*"}
then: allow
---
kind: policy
name: on-topic
when: {tool: merge, branch: "topic/*"}
then: allow
---
kind: policy
name: no
on: output
when: {matches: 'no\s+way'}
then: block
message: no
---
kind: policy
name: quota
limit: {tool: send, count: 2, per: hour}
then: block
"#;

#[test]
fn the_originals_short_form_keeps_every_restriction() {
    let (scratch, ran) = import("all.yaml", SHORT_FORM);
    ran.exits(0).says("difference: on-main").says("Not carried over: on-topic").says("7 policies");
    assert_verdicts(
        &scratch,
        &[
            ("block", json!("env git -C a push -uf origin")),
            ("block", json!("curl -X POST example.com")),
            ("block", json!("echo a | tee /etc/a/b")),
            ("block", json!("echo a > keys/deep/a.pem")),
            ("block", json!(["save", {"file": "conf/deep/a.toml"}])),
            ("block", json!(["save", {"path": "./conf/a.toml"}])),
            ("block", json!(["release", {}])),
            ("allow", json!(["read", {"path": "conf/a.toml"}])),
            ("allow", json!(["note", {"path": "docs/a/b"}])),
            (HELD, json!(["note", {"path": "docs/../b"}])),
            (HELD, json!(["note", {"path": "b", "file": "docs/a"}])),
            (HELD, json!(["merge", {}])),
            (HELD, json!("git push origin")),
            (HELD, json!("git add -f a")),
        ],
    );
    scratch.run(&["policies", "test", "pre_output", "any", "No  way"]).says("policy 'no': no");
    scratch.run(&["policies", "show", "quota"]).says("\"count\": 2");
}

#[test]
fn a_restriction_that_would_be_lost_fails_the_import() {
    for (name, text) in [
        ("a.json", r#"{"kind": "policy", "name": "a", "when": {"plugin": "hours"}, "then": "block"}"#),
        ("a.yml", "name: a\nwhen: {tol: x}\nthen: ask"),
        ("a.yml", "name: a\nwhen: {matches: '('}\nthen: ask"),
        ("a.yml", "name: a\nlimit: {service: mail, count: 1, per: day}\nthen: block"),
        ("a.json", r#"{"permissions": {"deny": ["Bash(rm"]}}"#),
        ("a.json", r#"{"permissions": {"denny": ["Bash(rm)"]}}"#),
    ] {
        let (scratch, ran) = import(name, text);
        ran.exits(1).says("LOST");
        scratch.run(&["policies", "import", name, "--out", "out.json"]).exits(1);
        assert!(!scratch.path("out.json").exists());
    }
    for (text, cause) in
        [("", "empty"), ("a: 1", "neither"), ("then: ask\nthen: allow", "duplicate"), ("a: [", "not YAML")]
    {
        import("a.yaml", text).1.exits(1).says(cause);
    }
}

/// Real Python writes the log, by the original's rules: two old lines, three in a rotated file, three more, and the head.
const WRITE_LOG: &str = r#"
import hashlib, json
lines, previous = [json.dumps({"ts": "2025", "user": "a", "pid": 1, "action": "old", "detail": ""})] * 2, "0" * 64
for seq in range(1, 7):
    detail = "x" if seq == 1 else {"z": "\x7f\n\u2028\U0001f600", "a": [1e16, 0.1, None, 2**70], "é": seq}
    entry = {"seq": seq, "ts": "2026-01-01T00:00:00.000Z", "user": "zoë", "pid": 7, "action": "tool.deny", "detail": detail, "prev_hash": previous}
    previous = hashlib.sha256(json.dumps(entry, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    lines.append(json.dumps(entry, ensure_ascii=seq % 2 == 0))
for name, text in {"audit.log.1": "\n".join(lines[:5]), "audit.log": "\n".join(lines[5:]), "audit.head": json.dumps({"seq": 6, "hash": previous})}.items():
    open(name, "w", encoding="utf-8").write(text + "\n")
"#;

#[test]
fn the_originals_log_verifies_and_a_change_to_it_shows() {
    if !is_installed("python3") {
        return;
    }
    let scratch = Scratch::default();
    Ran::wait(scratch.command("python3").args(["-c", WRITE_LOG]).spawn().unwrap()).exits(0);
    let (older, newer) = (scratch.read("audit.log.1"), scratch.read("audit.log"));
    assert!(older.contains("869b22a2155df33c1dd7aab998312c2ac78e7403432efd1755112e731a65f79e"));
    scratch.run(&["audit", "verify", "audit.log"]).exits(0).says("6 entries").says("not checked: 2");
    scratch
        .run_with_input(&["audit", "verify", "-"], format!("\u{feff}{older}\n{newer}").replace('\n', "\r\n"))
        .exits(0);
    scratch.run_with_input(&["audit", "verify", "-"], &*newer).exits(1).says("audit.log.1");
    let lines: Vec<_> = newer.lines().collect();
    for (changed, first_bad) in [
        (newer.replacen("tool.deny", "tool.allow", 1), 4),
        ([lines[0], lines[2]].join("\n"), 5),
        (lines[..2].join("\n"), 6),
        ([lines[0], lines[1], &lines[2].replace("tool.deny", "other")].join("\n"), 6),
        (newer.clone() + older.lines().next().unwrap(), 7),
    ] {
        scratch.write("audit.log", changed);
        assert_eq!(
            scratch.run(&["audit", "verify", "audit.log", "--json"]).exits(1).json()["first_bad"],
            first_bad
        );
    }
}
