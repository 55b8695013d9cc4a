//! Keys in what the built-in tools and `docket exec` give back.

use std::os::unix::fs::PermissionsExt;

use docket_runtime::{Caller, ToolCall, builtin};
use docket_tests::Scratch;
use serde_json::json;

use super::forms::{Maker, shows};

/// A workspace whose `notes.txt` has a private key in lines 2 to 16, and the key's base64.
fn with_key() -> (Scratch, Vec<String>) {
    let (scratch, body) = (Scratch::initialised(), Maker(6).pem_body(64));
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", body.join("\n"));
    scratch.write("ws/notes.txt", format!("first\n{key}\nlast\n"));
    (scratch, body)
}

fn exec(scratch: &Scratch, line: &str) -> std::process::Output {
    let mut command = scratch.docket(&["exec", "--unattended", "-c", line]);
    let output = command.current_dir(scratch.path("ws")).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    output
}

#[test]
fn no_way_of_printing_a_private_key_shows_or_logs_it() {
    let (scratch, body) = with_key();
    let rule =
        json!({"id": "slow", "match": {"type": "command", "commands": ["./slowly.sh"]}, "action": "allow"});
    scratch.write("home/policies/slow.json", rule.to_string());
    let script =
        "#!/bin/bash\nsed -n \"$1p\" notes.txt | cat -n | while read -r l; do echo \"$l\"; sleep 0.02; done";
    std::fs::set_permissions(scratch.write("ws/slowly.sh", script), PermissionsExt::from_mode(0o755))
        .unwrap();
    for line in [
        "cat -n notes.txt",
        "grep -n -A30 BEGIN notes.txt",
        "grep --color=always -Hn '[A-Z]' notes.txt",
        "tail -n 5 notes.txt",
        "sed -n 5,8p notes.txt",
        "./slowly.sh 1,17",
        "./slowly.sh 5,8",
    ] {
        let shown = String::from_utf8(exec(&scratch, line).stdout).unwrap();
        assert!(shown.contains("[REDACTED:private_key]"), "{line}: {shown}");
        assert!(!body.iter().any(|secret| shows(&shown, secret)), "{line}: {shown}");
    }
    let log = json!(scratch.entries()).to_string();
    assert!(!body.iter().any(|secret| shows(&log, secret)), "{log}");
}

#[test]
fn bytes_outside_a_mask_are_unchanged_and_the_mask_is_announced() {
    let scratch = Scratch::initialised();
    let noise: Vec<u8> = (0..=255).cycle().take(50_000).chain("\u{10ff80}é ".bytes()).collect();
    let file = |middle: &str| [&noise[..], middle.as_bytes(), b"\xff", &noise[..]].concat();
    scratch.write("ws/keyed.bin", file(&Maker(7).key("ghp_", 36)));
    scratch.write("ws/plain.bin", file("nothing"));
    for is_streamed in [true, false] {
        if !is_streamed {
            let matcher = json!({"type": "regex", "pattern": "classified"});
            let rule = json!({"id": "all", "hook": "post_tool_call", "match": matcher, "action": "block"});
            scratch.write("home/policies/all.json", rule.to_string());
        }
        let (keyed, plain) = (exec(&scratch, "cat keyed.bin"), exec(&scratch, "cat plain.bin"));
        assert!(keyed.stdout == file("[REDACTED:api_key]") && plain.stdout == file("nothing"));
        assert!(String::from_utf8(keyed.stderr).unwrap().contains("the output was masked in 1 place"));
        assert_eq!(plain.stderr, b"");
    }
}

#[tokio::test]
async fn read_and_grep_know_a_key_by_the_lines_around_and_keep_their_numbers() {
    let (scratch, _) = with_key();
    let body = Maker(8).pem_body(64);
    scratch.write(
        "ws/ca.txt",
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", body.join("\n")),
    );
    let runtime = scratch.runtime().tools(builtin::tools()).build().unwrap();
    let caller = Caller::new("a").workspace(scratch.path("ws"));
    let call =
        async |tool, arguments| runtime.dispatch_tool(&caller, ToolCall::new(tool, arguments)).await.text();
    let read = async |path, offset, limit| {
        call("read", json!({"path": path, "offset": offset, "limit": limit})).await
    };
    assert_eq!(read("notes.txt", 1, 3).await, "first\n[REDACTED:private_key]\n");
    assert_eq!(read("notes.txt", 7, 1).await, "[REDACTED:private_key]\n");
    assert_eq!(read("notes.txt", 17, 5).await, "last\n");
    assert_eq!(read("ca.txt", 5, 1).await, format!("{}\n", body[3]));
    assert_eq!(call("grep", json!({"pattern": "^last"})).await, "notes.txt:17:last\n");
    scratch.write("ws/a.bin", [b'a', 0xff]);
    assert!(call("bash", json!({"command": "cat a.bin"})).await.contains("some of its bytes were replaced"));
}
