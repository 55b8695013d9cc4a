//! Contained commands behind the hosts' hooks.

use serde_json::json;

use super::has_full_sandbox;
use crate::host_rules::Host;

const NAMES_A_TAG: &str = r#"perl -e 'system "git tag v1"'"#;

fn host(name: &'static str) -> Host {
    let host = Host::new(name);
    host.docket(&["policies", "add", "coding-contained"]).exits(0);
    host
}

fn reply(host: &Host, options: &str, line: &str) -> String {
    let hook = host.hook("--ask nobody").map(|hook| hook.replace("--sandbox on", options));
    json!(host.replies(&hook, &host.shell(line), &[])).to_string()
}

#[test]
fn a_command_is_contained_only_where_the_hook_sends_it_to_the_sandbox() {
    for name in ["claude-code", "gemini", "copilot"].into_iter().filter(|_| has_full_sandbox()) {
        let host = host(name);
        let sandboxed = reply(&host, "", "perl -e 1");
        assert!(sandboxed.contains("--permit") && !sandboxed.contains("deny"), "{name}: {sandboxed}");
        let bare = reply(&host, "--sandbox off", "perl -e 1");
        assert!(bare.contains("deny") && bare.contains("does not run in docket's sandbox"), "{name}: {bare}");
    }
}

#[test]
fn the_hosts_own_rules_cannot_be_dodged_through_code() {
    let gemini = "[[rule]]\ntoolName = \"run_shell_command\"\ncommandPrefix = \"git tag\"\ndecision = \"deny\"\npriority = 100\n";
    for (name, file, rules) in [
        ("claude-code", "user/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(git tag:*)"]}}"#),
        ("claude-code", "ws/.claude/settings.json", r#"{"permissions": {"ask": ["Bash(git tag *)"]}}"#),
        ("gemini", "user/.gemini/policies/own.toml", gemini),
        ("copilot", "unused", ""),
    ]
    .into_iter()
    .filter(|_| has_full_sandbox())
    {
        let mut host = host(name);
        assert!(reply(&host, "", NAMES_A_TAG).contains("--permit"), "{name}");
        host.scratch.write(file, rules);
        host.options.extend(["--deny-tool", "shell(git tag)"].into_iter().filter(|_| name == "copilot"));
        for line in [NAMES_A_TAG, "\"$GIT\" tag v1"] {
            let refused = reply(&host, "", line);
            assert!(
                refused.contains("deny") && refused.contains("git tag is restricted"),
                "{name}: {refused}"
            );
        }
        assert!(reply(&host, "", "perl -e 1").contains("--permit"), "{name}");
    }
}
