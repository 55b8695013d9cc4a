//! A host's commands in the sandbox: asking for access, what its shell keeps, its own rules, and the end of its run.
//! `tests/hosts/sandbox.test.js` shows the same with the real programs.

use docket_runtime::sandbox::is_running;
use docket_runtime::{Answer, Caller, ToolCall, builtin};
use docket_tests::{Ran, Scratch, eventually, program};
use serde_json::{Value, json};

use crate::hooks::decision;
use crate::host_rules::Host;
use crate::tools::with;

const FORM: &str = "docket exec OPTIONS -c 'LINE'";

impl Host {
    /// One with a folder in its workspace, and another beside it.
    fn with_folders(name: &'static str) -> Self {
        let host = Self::new(name);
        host.scratch.write("ws/sub/keep", "");
        host.scratch.write("outside/note", "a note\n");
        host
    }

    fn reply(&self, line: &str) -> Value {
        let event = with(self.shell(line), json!({"permission_mode": "default"}));
        self.replies(&self.hook("--ask host --timeout 1ms"), &event, &[]).pop().unwrap_or_default()
    }

    /// The line that the host is told to run.
    #[track_caller]
    fn rewritten(&self, line: &str) -> String {
        let reply = self.reply(line);
        let output = &reply["hookSpecificOutput"];
        let input = reply.get("modifiedArgs").or(output.get("updatedInput")).unwrap_or(&output["tool_input"]);
        input["command"].as_str().unwrap_or_else(|| panic!("{line}: {reply}")).to_owned()
    }

    /// Runs a line in the host's own shell, which then prints its folder as Claude Code's does.
    fn in_own_shell(&self, line: &str) -> Ran {
        Ran::wait(self.command("bash").args(["-c", r#"eval "$0" && pwd -P"#, line]).spawn().unwrap())
    }

    #[track_caller]
    fn run(&self, line: &str) -> Ran {
        self.in_own_shell(&self.rewritten(line))
    }

    fn logged(&self, action: &str) -> Vec<Value> {
        let entries = self.scratch.entries().into_iter();
        entries.filter(|entry| entry["action"] == action).map(|mut entry| entry["detail"].take()).collect()
    }

    /// Leaves a process that makes `made` once there is a file `go`, and then stays.
    fn start_writer(&self) {
        self.scratch
            .write("ws/writer.sh", "until [ -e go ]; do sleep 0.02; done; echo x > made; exec sleep 600");
        self.run("nohup sh writer.sh >/dev/null 2>&1 &").exits(0);
    }

    fn end_run(&self) -> bool {
        self.docket(&["runs", "end", "s", "--json"]).exits(0).json()["was_running"] == true
    }
}

#[test]
fn a_hint_that_is_followed_is_one_request_for_the_inner_line() {
    for name in ["claude-code", "gemini"] {
        let host = Host::with_folders(name);
        let outside = host.scratch.path("outside");
        host.scratch.write("ws/sub/make.sh", format!("echo \"$1\" > {}/\"$1\"", outside.display()));
        let docket = program("docket").display().to_string();
        let forms = [
            "docket exec --write ../outside -c 'sh sub/make.sh a'".to_owned(),
            format!("{docket} exec --write={} -- sh sub/make.sh b", outside.display()),
            "cd sub && docket exec --write ../../outside -c 'sh make.sh c # now' 2>&1 | tail -1".to_owned(),
        ];
        for (line, file) in forms.iter().zip(["a", "b", "c"]) {
            let reply = host.reply(line);
            let shown = format!("writing {}", outside.display());
            assert!(decision(&reply) == "ask" && reply.to_string().contains(&shown), "{line}: {reply}");
            host.run(line).exits(0);
            assert_eq!(host.scratch.read(&format!("outside/{file}")), format!("{file}\n"));
        }
        assert_eq!(host.logged("call.delegated")[0]["arguments"]["command"], "sh sub/make.sh a");
        assert_eq!(host.logged("call.finished").len(), 3);
        assert!(host.logged("approval.requested").is_empty());
    }
}

#[test]
fn nothing_but_access_can_be_asked_for_and_the_refusal_gives_the_form() {
    let host = Host::with_folders("claude-code");
    let lines = [
        "docket exec --role admin -c ls",
        "docket exec -c ls --agent other",
        "docket exec --run=other -c ls",
        "docket exec --workspace / -- ls",
        "docket exec --port 0 -c ls",
        "DOCKET_HOME=/tmp/other docket exec --network -c ls",
        "env docket exec --network -c ls",
        "ls; docket exec --network -c ls",
        "docket exec --network -c ls && ls",
        "docket exec --network -c ls | docket exec --sockets -c cat",
        "docket exec --write \"$(pwd)\" -c ls",
        "docket exec --network -c \"echo $PATH\"",
        "docket exec --network -c 'docket exec --sockets -c ls'",
        "docket exec --network -c 'docket exec --role admin -c ls'",
    ];
    for line in lines {
        let reply = host.reply(line);
        assert!(decision(&reply) == "deny" && reply.to_string().contains(FORM), "{line}: {reply}");
    }
    for line in ["docket exec --permit x -c ls", "docket exec -c 'docket runs end s'", "docket runs end s"] {
        assert_eq!(decision(&host.reply(line)), "deny", "{line}");
    }
    assert_eq!(decision(&host.reply("echo docket exec --role admin -c ls")), "allow");
    // More access than was approved is another call, which needs a person again.
    host.scratch.write("home/config.toml", "[approval]\ntimeout = \"1ms\"");
    host.in_own_shell(&host.rewritten("docket exec --sockets -c ls").replace("--sockets", "--network"))
        .exits(126);
}

#[test]
fn the_hosts_rules_judge_the_inner_line_and_the_files_that_it_asks_for() {
    let host = Host::with_folders("claude-code");
    let rules = json!({"permissions": {"deny": ["Bash(rm:*)", "Read(./private/**)"]}});
    host.scratch.write("user/.claude/settings.json", rules.to_string());
    for line in ["docket exec --network -c 'rm a'", "docket exec --read private/plan.txt -c ls"] {
        assert!(host.reply(line).to_string().contains("is denied by"), "{line}");
    }
    // Where docket cannot know those rules, the host gets the inner line to judge.
    host.scratch.write("user/.claude/settings.json", "{");
    let reply = host.reply("docket exec --network -c 'ls -l'");
    assert!(decision(&reply) == "ask" && reply.to_string().contains("outside docket's sandbox"), "{reply}");
    assert_eq!(reply["hookSpecificOutput"]["updatedInput"]["command"], "ls -l");
}

#[tokio::test]
async fn the_bash_tool_takes_the_same_request() {
    let scratch = Scratch::initialised();
    scratch.write("ws/make.sh", "echo made > ../outside/made");
    scratch.write("outside/note", "");
    let runtime =
        scratch.runtime().tool(builtin::bash()).approver(|_| Some(Answer::grant("ana"))).build().unwrap();
    let caller = Caller::new("agent").workspace(scratch.path("ws"));
    let run = async |line: &str| {
        runtime.dispatch_tool(&caller, ToolCall::new("bash", json!({"command": line}))).await
    };
    let result = run("docket exec --write ../outside -c 'sh make.sh'").await;
    assert!(scratch.path("outside/made").exists(), "{}", result.text());
    assert!(run("docket exec --role admin -c ls").await.text().contains(FORM));
    assert_eq!(scratch.actions().iter().filter(|action| *action == "approval.requested").count(), 1);
}

#[test]
fn claude_codes_shell_follows_a_line_into_its_folder_and_keeps_nothing_else() {
    let host = Host::with_folders("claude-code");
    let odd = "$(touch ran) `touch ran`'\"; *";
    host.scratch.write(&format!("ws/{odd}/keep"), "");
    let cases = [
        ("cd sub", "ws/sub"),
        ("mkdir new && cd new && ls", "ws/new"),
        ("cd \"$(echo sub | rev | rev)\" # a comment", "ws/sub"),
        ("cd sub && cat <<EOF\nEOF", "ws/sub"),
        ("cd ./*touch*", &format!("ws/{odd}")),
        ("cd sub && docket exec --sockets -c 'cd ..'", "ws/sub"),
        ("(cd sub)", "ws"),
        ("cd sub; exit 0", "ws"),
        ("docket exec --sockets -c 'cd sub'", "ws"),
    ];
    for (line, folder) in cases {
        let ran = host.run(line).exits(0);
        assert_eq!(
            (ran.stdout.trim_end(), &*ran.stderr),
            (host.scratch.path(folder).to_str().unwrap(), ""),
            "{line}"
        );
    }
    assert!(!host.scratch.path("ws/ran").exists());
    host.run("cd sub; (exit 3)").exits(3);
    host.run("set -e; cd sub; (exit 4); true").exits(4);
    let long = format!("cd sub && echo {} >/dev/null", "'a' ".repeat(40_000));
    assert!(host.run(&long).exits(0).stdout.trim_end().ends_with("sub"));
    host.run("my-alias").exits(127).says("aliases");
    let line = host.rewritten("cd sub; export KEPT=1; kept() { :; }");
    host.in_own_shell(&format!(r#"{line}; echo "[$KEPT$(type -t kept)]""#)).says("[]");
    let gemini = Host::with_folders("gemini");
    assert_eq!(gemini.run("cd sub").stdout.trim_end(), gemini.scratch.path("ws").to_str().unwrap());
}

#[test]
fn a_hooked_command_has_no_time_limit_of_dockets() {
    let host = Host::with_folders("claude-code");
    host.scratch.write("home/config.toml", "[limits]\ncommand_timeout = \"50ms\"");
    host.docket(&["exec", "-c", "sleep 30"]).exits(124);
    host.run("sleep 0.5").exits(0);
}

#[test]
fn the_hosts_own_rules_shape_the_sandbox() {
    let host = Host::with_folders("claude-code");
    let rules = json!({"permissions": {
        "deny": ["Read(./private/**)", "Edit(./docs/**)", "Bash(tac:*)", "Bash(uname -r:*)"],
        "ask": ["Read(./asked.txt)"],
    }});
    for file in ["private/plan.txt", "docs/a.md", "asked.txt"] {
        host.scratch.write(&format!("ws/{file}"), format!("text of {file}\n"));
    }
    let script = "cat private/plan.txt asked.txt; echo new > docs/a.md; tac docs/a.md && echo tac ran; uname && echo uname ran";
    host.scratch.write("ws/try.sh", script);
    host.scratch.write("user/.claude/settings.json", rules.to_string());
    let ran = host.run("sh try.sh").says("uname ran");
    assert!(!ran.stdout.contains("text of") && !ran.stdout.contains("tac ran"), "{}", ran.stdout);
    assert_eq!(host.scratch.read("ws/docs/a.md"), "text of docs/a.md\n");
    // The host has asked about this line.
    host.run("cat asked.txt").says("text of asked.txt");

    let line = host.rewritten("sh try.sh");
    std::fs::remove_dir_all(host.scratch.path("home/lines")).unwrap();
    host.in_own_shell(&line).exits(126);
    std::fs::remove_file(host.scratch.path("user/.claude/settings.json")).unwrap();
    host.run("sh try.sh").says("text of private/plan.txt").says("tac ran");
}

#[test]
fn so_do_the_rules_of_gemini_and_copilot() {
    let (gemini, mut copilot) = (Host::with_folders("gemini"), Host::with_folders("copilot"));
    let rule =
        "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'tac'\ndecision = 'deny'\npriority = 5";
    gemini.scratch.write("user/.gemini/policies/mine.toml", rule);
    copilot.options = vec!["--deny-tool", "shell(tac)", "--deny-tool", "write(a.md)"];
    for (host, text) in [(gemini, "new\n"), (copilot, "old\n")] {
        host.scratch.write("ws/sub/a.md", "old\n");
        host.scratch.write("ws/try.sh", "echo new > sub/a.md; tac try.sh || echo no tac");
        assert!(host.run("sh try.sh").stdout.starts_with("no tac"));
        assert_eq!(host.scratch.read("ws/sub/a.md"), text);
    }
}

#[test]
fn a_command_that_is_aimed_at_loopback_is_given_no_network() {
    let host = Host::with_folders("claude-code");
    std::fs::remove_file(host.scratch.path("home/policies/test.json")).unwrap();
    // These are only judged.
    let gets_network = |line: &str| host.reply(line).to_string().contains("it gets: the network");
    let loopback = [
        "curl -s localhost:3000/health",
        "curl -X POST -H 'Accept: */*' -d '{\"a\": 1}' http://127.0.0.1:3000/a http://[::1]:3000/b?c=d",
        "PORT=80; curl --retry 5 \"http://localhost:$PORT/$ID\"",
        "wget -qO- http://localhost:8000",
        "nc -z localhost 3000",
        "nc -l 3000",
        "psql -h localhost -U app -c 'select 1' shop",
        "psql postgres://app@127.0.0.1:5432/shop",
        "redis-cli ping",
    ];
    for line in loopback {
        assert!(!gets_network(line), "{line}");
    }
    let others = [
        "curl localhost example.com",
        "curl localhost --url example.com",
        "curl -x example.com:8080 localhost",
        "curl http://localhost:80@example.com",
        "curl localhost/$ID",
        "wget -i list.txt localhost",
        "nc example.com 80",
        "psql -h db.example.com",
        "psql -h localhost -d 'host=db.example.com'",
        "redis-cli -h example.com ping",
    ];
    for line in others {
        assert!(gets_network(line), "{line}");
    }
    assert_eq!(decision(&host.reply("sleep 1 & jobs -l; disown; wait -n; wait $!")), "allow");
}

#[test]
fn a_run_ends_with_its_conversation_or_when_a_person_says_so() {
    let host = Host::with_folders("claude-code");
    let ends = [
        ("claude-code", json!({"hook_event_name": "SessionEnd", "session_id": "s"})),
        ("cursor", json!({"hook_event_name": "sessionEnd", "conversation_id": "s"})),
        ("copilot", json!({"sessionId": "s"})),
    ];
    for (number, (name, event)) in ends.into_iter().enumerate() {
        host.start_writer();
        let event = with(event, json!({"cwd": host.scratch.path("ws"), "reason": "other"}));
        let hook = [format!("{} hook {name}", program("docket").display())];
        assert!(host.replies(&hook, &event, &[]).is_empty());
        assert_eq!(host.logged("run.ended").len(), number + 1, "{name}");
    }
    assert!(!host.end_run());
    host.start_writer();
    assert_eq!([host.end_run(), host.end_run()], [true, false]);
    assert_eq!(host.logged("run.ended").len(), 6);
    host.docket(&["runs", "end", "other"]).exits(1);
    host.scratch.assert_verifies();
}

#[test]
fn an_older_hook_is_told_that_it_ends_no_run() {
    let host = Host::with_folders("claude-code");
    host.docket(&["hook", "install", "claude-code"]).exits(0);
    assert!(!host.docket(&["doctor"]).stdout.contains("SessionEnd"));
    let mut settings: Value = serde_json::from_str(&host.scratch.read("user/.claude/settings.json")).unwrap();
    settings["hooks"].as_object_mut().unwrap().remove("SessionEnd").unwrap();
    host.scratch.write("user/.claude/settings.json", settings.to_string());
    host.docket(&["doctor"]).exits(0).says("SessionEnd").says("docket hook install claude-code");
}

#[test]
fn what_a_background_process_writes_is_the_runs_and_an_undo_ends_it_first() {
    for has_later_call in [false, true] {
        let host = Host::with_folders("claude-code");
        host.start_writer();
        host.run("touch go").exits(0);
        eventually("the file", || {
            std::fs::read(host.scratch.path("ws/made")).ok().filter(|text| !text.is_empty())
        });
        host.scratch.write("ws/between", "");
        if has_later_call {
            host.run("touch later").exits(0);
        }
        let plan = host.docket(&["undo", "--json"]).exits(1).json();
        let item =
            |path: &str| plan["items"].as_array().unwrap().iter().find(|item| item["path"] == path).unwrap();
        assert_eq!([&item("between")["uncertain"], &item("go")["uncertain"]], [true, false], "{plan}");
        host.scratch.write("ws/last", "");
        host.docket(&["undo", "--yes"]).exits(0).says("an undo ends first");
        assert!(
            ["made", "between", "go", "later", "last"].iter().all(|file| !host
                .scratch
                .path("ws")
                .join(file)
                .exists())
        );
        assert!(!host.end_run());
    }
}

#[test]
fn what_changes_after_a_run_has_ended_is_the_users() {
    let host = Host::with_folders("claude-code");
    host.start_writer();
    host.scratch.write("ws/go", "");
    eventually("the file", || host.scratch.path("ws/made").exists().then_some(()));
    assert!(host.end_run());
    host.scratch.write("ws/mine", "");
    let report = host.docket(&["report", "--json"]).exits(0).json();
    assert_eq!(report["changed"][1], json!({"path": "made", "change": "added", "uncertain": true}));
    host.docket(&["undo", "--yes"]).exits(0);
    assert_eq!(["made", "mine"].map(|file| host.scratch.path("ws").join(file).exists()), [false, true]);
}

#[test]
fn what_changes_once_its_processes_have_gone_by_themselves_is_the_users() {
    let host = Host::with_folders("claude-code");
    host.scratch.write("ws/once.sh", "until [ -e go ]; do sleep 0.02; done; echo x > made");
    host.run("sh once.sh >/dev/null 2>&1 &").exits(0);
    host.scratch.write("ws/go", "");
    eventually("the end", || {
        (!is_running(Some(&host.scratch.home), &host.scratch.path("ws"), "s")).then_some(())
    });
    std::thread::sleep(std::time::Duration::from_millis(500));
    host.scratch.write("ws/mine", "");
    host.run("ls").exits(0);
    host.docket(&["undo", "--yes"]).exits(0);
    assert_eq!(["made", "mine"].map(|file| host.scratch.path("ws").join(file).exists()), [false, true]);
}

#[tokio::test]
async fn an_app_ends_only_its_own_run() {
    let scratch = Scratch::initialised();
    scratch.write("ws/keep", "");
    let runtime = scratch.runtime().tool(builtin::bash()).build().unwrap();
    let of = |owner: &str| Caller::new("app").workspace(scratch.path("ws")).run("chat").run_owner(owner);
    for owner in ["ana", "ben"] {
        let call = ToolCall::new("bash", json!({"command": "sleep 600 >/dev/null 2>&1 &"}));
        runtime.dispatch_tool(&of(owner), call).await.output.unwrap();
    }
    for (owner, was_running) in [("ana", true), ("ana", false), ("ben", true)] {
        assert_eq!(runtime.end_run(&of(owner)).await.unwrap(), was_running, "{owner}");
    }
}
