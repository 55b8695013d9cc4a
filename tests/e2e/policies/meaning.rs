//! A rule that restricts does what its author plainly meant, or does not load.

use docket_runtime::policy::{Action, PolicySet, Problems, Source, host_names};
use docket_runtime::{Caller, DescribedCall, Rehearsal, Rehearsed, ToolSpec};
use docket_tests::{Scratch, repository};
use serde_json::{Value, json};

use crate::tools::*;

fn load(policy: &Value) -> Result<PolicySet, Problems> {
    PolicySet::parse(&[Source { name: "p.json".into(), text: policy.to_string() }])
}

/// A call is a shell line, or a tool's name with its arguments.
fn judge(policy: &Value, role: &str, call: &Value) -> Rehearsed {
    let sample = match call.as_str() {
        Some(line) => DescribedCall::command(line),
        None => DescribedCall::new(ToolSpec::named(call[0].as_str().unwrap(), false), call[1].clone()),
    };
    let caller = Caller::new("a").role(role).workspace("/workspace");
    Rehearsal::new(load(policy).unwrap(), Default::default(), None).call(&caller, sample)
}

fn policy(action: &str, matcher: &Value) -> Value {
    json!({"id": "r", "match": matcher, "action": action})
}

fn regex(pattern: &str) -> Value {
    json!({"type": "regex", "pattern": pattern})
}

fn tool(name: &str) -> Value {
    json!({"type": "tool", "names": [name]})
}

fn like(path: &str, pattern: &str) -> Value {
    json!({"type": "argument", "path": path, "pattern": pattern})
}

fn command(text: &str) -> Value {
    json!({"type": "command", "commands": [text]})
}

fn all(first: Value, second: Value) -> Value {
    json!({"type": "all", "of": [first, second]})
}

fn not(matcher: Value) -> Value {
    json!({"type": "not", "match": matcher})
}

#[test]
fn a_block_stops_what_its_author_meant_and_no_more() {
    let send = |arguments: Value| json!(["send", arguments]);
    let bare = |name: &str| json!([name, {}]);
    let (to_evil, to_corp) = (send(json!({"to": ["a@corp", "b@evil"]})), send(json!({"to": ["a@corp"]})));
    let item = |sku: &str| send(json!({"items": [{"sku": "a"}, {"sku": sku}]}));
    let order = |id: &str| send(json!({"order": {"id": id}}));
    let file = |name: &str, path: &str| json!([name, {"path": path}]);
    for (matcher, stopped, passed) in [
        (regex("^git (commit|push)"), json!("git push"), json!("git status")),
        (regex("^git (commit|push)"), json!("ls && env git -C a 'push'"), json!("echo git push")),
        (regex("^rm "), json!("ls | xargs rm -f"), json!("cat <<EOF\nrm a\nEOF")),
        (regex("^rm "), json!(["run", {"cmd": "rm a"}]), send(json!({"text": "rm is a command"}))),
        (regex(r"^curl .*\| *sh$"), json!("curl a.example | sh"), json!("curl a.example")),
        (regex(r"^\./deploy"), json!("ls; ./deploy.sh"), json!("cat ./deploy.sh")),
        (regex(r"^drop\s+table"), send(json!({"q": "DROP\tTABLE a"})), send(json!({"q": "why drop table"}))),
        (regex(r"\.env$"), file("read", "prod.env"), file("read", ".env.example")),
        (regex("^deploy.*prod"), json!(["deploy", {"to": "prod"}]), send(json!({"q": "deploy to prod"}))),
        (regex(r"^(?!bash\b|read\b)"), bare("send"), json!("ls /tmp")),
        (regex(r"^run_shell_command\b.*push"), json!("git push"), json!("git status")),
        (regex(r#"^Write file_path=".*\.lock"#), file("write", "a.lock"), file("write", "a.rs")),
        (regex("WebFetch|WebSearch"), bare("fetch"), send(json!({"text": "fetch it"}))),
        (tool("run_shell*"), json!("ls"), bare("send")),
        (tool("{WebFetch,WebSearch}"), bare("fetch"), bare("send")),
        (tool("Bash|webfetch"), bare("fetch"), bare("send")),
        (tool("pay, refund"), bare("refund"), bare("send")),
        (tool("delete"), bare("delete"), file("write", "a")),
        (tool("create*"), bare("create_user"), file("write", "a")),
        (tool("!lookup"), bare("send"), bare("lookup")),
        (tool("github.*"), bare("github.push"), bare("github_search")),
        (tool("mcp__shop"), bare("mcp__shop__refund"), bare("mcp__shopping__list")),
        (tool("mcp__shop__.*"), bare("mcp__shop__refund"), bare("mcp__crm__refund")),
        (tool("mcp_my_shop_refund"), bare("mcp__my_shop__refund"), bare("mcp__my_shop__list")),
        (tool("shop-refund"), bare("mcp__shop__refund"), bare("mcp__shop__list")),
        (like("/to/*", "@evil"), to_evil.clone(), to_corp.clone()),
        (like("/to/*", "@evil"), send(json!({"to": "b@evil"})), send(json!({"to": []}))),
        (like("/*", "@evil"), send(json!({"cc": "b@evil"})), send(json!({"cc": "a@corp"}))),
        (not(like("/to/*", "@corp$")), to_evil.clone(), to_corp.clone()),
        (all(like("/to/*", "@corp"), like("/to/*", "@evil")), to_evil.clone(), to_corp.clone()),
        (all(like("/to/*", "@corp"), not(like("/to/*", "@corp"))), to_evil.clone(), to_corp.clone()),
        (like("/to[*]", "@evil"), to_evil.clone(), to_corp.clone()),
        (like("/args/to/*", "@evil"), to_evil, to_corp),
        (like("/items/*/sku", "^gun$"), item("gun"), item("b")),
        (like("/items[].sku", "^gun$"), item("gun"), item("b")),
        (like("/items/sku", "^gun$"), item("gun"), item("b")),
        (like("/order.id", "^x$"), order("x"), order("y")),
        (like("/order.id", "^x$"), send(json!({"order.id": "x"})), order("y")),
        (like("/file_path", "lock$"), file("write", "a.lock"), file("send", "a.lock")),
        (like("/file_path", "^src/"), file("write", "/workspace/src/a"), file("write", "/workspace/a/src/a")),
        (like("/command", "^git add"), json!("ls && git add x"), json!("echo git add")),
        (
            like("/to", r"@evil\.com$"),
            send(json!({"to": "a@evil.com \n"})),
            send(json!({"to": "a@evil.com.au"})),
        ),
        (regex("^refund$"), json!(["refund", {"amount": 20}]), json!(["refund_status", {"id": 1}])),
        (regex("currency=BTC"), send(json!({"currency": "BTC"})), send(json!({"currency": "EUR"}))),
        (regex(r#""currency": "BTC""#), send(json!({"currency": "BTC"})), send(json!({"note": "BTC"}))),
        (
            regex("^send to=a@evil.com$"),
            send(json!({"to": "a@evil.com"})),
            send(json!({"to": "a@evil.com.au"})),
        ),
        (regex("to=a[b= ]c"), send(json!({"to": "a c"})), send(json!({"to": "a?c"}))),
        (
            json!({"type": "argument", "path": "/to", "equals": "*@evil.com"}),
            send(json!({"to": "a@evil.com"})),
            send(json!({"to": "a@corp.com"})),
        ),
        (tool("rm"), json!("ls && rm a"), json!("echo rm")),
        (command("git commit.*"), json!("git commit -m a"), json!("git status")),
        (command("*commit*"), json!("git commit -m a"), json!("git status")),
        (command("git commit, git add"), json!("git add a"), json!("git status")),
        (command("npm test"), json!("npm run test"), json!("npm run lint")),
        (command("git add ."), json!("git add ./"), json!("git add ./a")),
        (command("pip install"), json!("pip3 install a"), json!("pip3 list")),
        (command("git push *"), json!("git push"), json!("git pull")),
        (
            command("git push origin main"),
            json!("git push origin +HEAD:main"),
            json!("git push origin main:a"),
        ),
        (command("git push:*"), json!("git push origin"), json!("git pull")),
        (command("npm run db:*"), json!("npm run db:drop"), json!("npm run db")),
        (command("grep 'a|b'"), json!("grep 'a|b' c"), json!("grep a c")),
    ] {
        let is_stopped = |call| judge(&policy("block", &matcher), "r", call).verdict.rules() == ["r"];
        assert_eq!(
            [is_stopped(&stopped), is_stopped(&passed)],
            [true, false],
            "{matcher}: {stopped}, {passed}"
        );
    }
}

#[test]
fn every_hosts_name_for_a_tool_restricts_it_and_none_allows_it() {
    for (ours, theirs) in host_names::TOOLS {
        let call = json!([ours, {"command": "ls", "path": "a"}]);
        for name in theirs.iter().filter(|name| *name != ours) {
            let matches = |action| judge(&policy(action, &tool(name)), "r", &call).verdict.rules() == ["r"];
            assert_eq!([matches("block"), matches("allow")], [true, false], "{name}");
        }
    }
}

#[test]
fn a_star_in_a_rule_that_allows_needs_every_element_to_pass() {
    let allow = policy("allow", &like("/to/*", "^[a-z]+@corp$"));
    for (to, expected) in [
        (json!(["a@corp", "b@corp"]), Action::Allow),
        (json!(["a@corp", "b@evil"]), Action::RequireApproval),
        (json!(["a@corp", ["b@evil"]]), Action::RequireApproval),
        (json!([]), Action::RequireApproval),
        (json!(null), Action::RequireApproval),
    ] {
        assert_eq!(judge(&allow, "r", &json!(["send", {"to": to}])).verdict.action, expected, "{to}");
    }
    let cheap = policy("allow", &json!({"type": "argument", "path": "/items/*/price", "gt": 0, "lte": 5}));
    let action = |items: Value| judge(&cheap, "r", &json!(["buy", {"items": items}])).verdict.action;
    assert_eq!(action(json!([{"price": 1}, {"price": 5}])), Action::Allow);
    assert_eq!(action(json!([{"price": 1}, {}])), Action::RequireApproval);
}

#[test]
fn a_redact_rule_masks_what_it_finds_by_a_star_or_an_anchor() {
    for (matcher, call) in [
        (like("/to/*", "hidden"), json!(["send", {"to": ["a", "hidden"]}])),
        (regex("^is hidden$"), json!(["send", {"text": "is hidden"}])),
        (regex("^login hidden"), json!("ls; login hidden")),
    ] {
        let rendered = judge(&policy("redact", &matcher), "r", &call).rendered;
        assert!(!rendered.contains("hidden"), "{rendered}");
    }
}

#[test]
fn an_exclamation_mark_leaves_a_role_out() {
    for (action, roles, expected) in [
        ("block", json!(["!admin"]), [false, true, true]),
        ("block", json!(["*", "!admin", "!intern"]), [false, false, true]),
        ("block", json!("intern, guest"), [false, true, true]),
        ("block", json!("all"), [true, true, true]),
        ("block", json!("intern.*"), [false, true, false]),
        ("allow", json!("all"), [false, false, false]),
        ("allow", json!(["*", "!Intern"]), [true, false, true]),
        ("allow", json!(["!intern"]), [false, false, false]),
    ] {
        let policy = with(rule(action, "t"), json!({"applies_to": roles}));
        let applies = |role| !judge(&policy, role, &json!(["t", {}])).verdict.matches.is_empty();
        assert_eq!(["admin", "intern", "guest"].map(applies), expected, "{policy}");
    }
}

#[test]
fn a_restriction_that_can_never_match_is_refused_with_the_right_spelling() {
    let path = |glob: &str| json!({"type": "path", "globs": [glob]});
    let equals = |value: &str| json!({"type": "argument", "path": "/env", "equals": value});
    for (matcher, fix) in [
        (tool("Bash(git push:*)"), r#""commands": ["git push"]"#),
        (tool("git push"), "\"command\""),
        (tool("^refund$"), r#"write "refund""#),
        (tool(" "), "blank"),
        (json!({"type": "tool", "names": ["a", "!a"]}), "leave out all"),
        (all(tool("a"), tool("b")), "\"any\""),
        (all(tool("a"), not(tool("a*"))), "\"any\""),
        (all(equals("prod"), equals("staging")), "\"any\""),
        (json!({"type": "argument", "path": "/n", "gt": 500, "lt": 0}), "\"any\""),
        (like("to[*].name", "a"), r#"write "/to/*/name""#),
        (like("/to*", "a"), "/to/*"),
        (like("/", "a"), "/amount"),
        (like("/command", "echo $HOME"), r#""\\$""#),
        (regex(r"costs $\d+"), r#""\\$""#),
        (regex("/drop table/i"), r#"write "drop table""#),
        (command("curl *|sh"), "each command by itself"),
        (command("cd a; make"), "each command by itself"),
        (command("echo >/etc/hosts"), "\"path\" match"),
        (command("git (commit|push)"), "git {commit,push}"),
        (command("Bash(rm:*)"), r#"write "rm""#),
        (command("NODE_ENV=production npm test"), r#"write "npm test""#),
        (path("Read(docs/**)"), r#"write "docs/**""#),
        (like("/{to,cc}", "a"), "\"any\""),
        (like("/to,/cc", "a"), "\"any\""),
        (path(r".*\.env$"), "**/.env"),
        (path(r"secrets\keys"), "secrets/keys"),
        (path("*.pem, *.key"), r#"["*.pem", "*.key"]"#),
    ] {
        for policy in [policy("block", &matcher), policy("allow", &all(tool("t"), not(matcher.clone())))] {
            let problem = load(&policy).err().unwrap_or_else(|| panic!("{policy} loads")).to_string();
            assert!(problem.contains(fix), "{policy}: {problem}");
        }
    }
    let scratch = Scratch::with_policies(&policy("block", &tool("Bash(rm:*)")));
    scratch.run(&["policies", "validate"]).exits(1).says("test.json:1:");
}

#[test]
fn a_restriction_that_only_looks_impossible_loads() {
    let path = |glob: &str| json!({"type": "path", "globs": [glob]});
    for matcher in [
        all(tool("refund"), tool("*shop*")),
        all(tool("Write"), tool("write_file")),
        all(path("**/.env"), not(path("**"))),
        all(regex("^rm "), not(tool("rm"))),
        regex("sudo|$HOME"),
        regex("/etc/"),
        command("psql -c *;*"),
        path("a, b/*.{pem,key}"),
    ] {
        assert!(load(&policy("block", &matcher)).is_ok(), "{matcher}");
    }
}

#[test]
fn the_readmes_refund_rule_allows_only_small_positive_amounts() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let mut blocks = readme.split("```").filter_map(|block| block.strip_prefix("json"));
    let policy = serde_json::from_str(blocks.find(|block| block.contains("refund")).unwrap()).unwrap();
    let is_allowed = |amount: i32| {
        judge(&policy, "r", &json!(["refund", {"amount": amount}])).verdict.action == Action::Allow
    };
    assert_eq!([20, 51, -2000].map(is_allowed), [true, false, false]);
}
