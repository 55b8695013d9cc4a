//! How wide an answer's rule is, with real git and the real sandbox. Every remote and server is the test's own.

use std::process::Child;

use docket_runtime::sandbox::Support;
use docket_tests::{Ran, Scratch, is_installed};
use serde_json::{Value, json};

/// A repository `ws` whose remotes `origin` and `other` are folders beside it.
struct Project(Scratch);

impl Project {
    /// `None` without the full sandbox.
    fn new() -> Option<Self> {
        let project = Self(Scratch::initialised());
        project.0.write("user/.gitconfig", "[user]\nname = t\nemail = t@example.com\n");
        project.0.write("ws/sub/notes.txt", "one\n");
        project.outside("git init -q -b main && git add . && git commit -qm start && git branch next");
        project.outside(
            "for r in origin other; do git init -q --bare ../user/$r.git; git remote add $r ~/$r.git; done",
        );
        (Support::probe(&Default::default()).namespaces && is_installed("curl")).then_some(project)
    }

    fn spawn(&self, command: &mut std::process::Command) -> Child {
        command.current_dir(self.0.path("ws")).env("HOME", self.0.path("user")).spawn().unwrap()
    }

    fn outside(&self, line: &str) -> String {
        Ran::wait(self.spawn(self.0.command("bash").args(["-c", line]))).exits(0).stdout
    }

    fn start(&self, options: &[&str], line: &str) -> Child {
        self.spawn(&mut self.0.docket(&[&["exec"], options, &["-c", line]].concat()))
    }

    fn exec(&self, options: &[&str], line: &str) -> Ran {
        Ran::wait(self.start(&[&["--unattended"], options].concat(), line))
    }

    /// Answers the line's request for the project, and gives the line's result and the rules that were saved.
    fn answered(&self, options: &[&str], line: &str) -> (Ran, Value) {
        let waiting = self.start(options, line);
        let approve = ["approve", &self.0.pending(1)[0], "--for", "project", "--yes", "--json"];
        let rules = self.0.run(&approve).exits(0).json()["answer"]["rules"].take();
        (Ran::wait(waiting), rules)
    }

    /// The line's request, which is then denied.
    fn request(&self, options: &[&str], line: &str) -> Value {
        Ran::wait(self.start(&[&["--park"], options].concat(), line)).exits(126).says("approval_parked");
        let request = self.0.run(&["approvals", "--json"]).json();
        self.0.run(&["deny", request["token"].as_str().unwrap()]).exits(0);
        request
    }

    fn action(&self, line: &str) -> Value {
        let test = &mut self.0.docket(&["policies", "test", "--json", "--command", line]);
        Ran::wait(self.spawn(test)).json()["action"].take()
    }
}

/// The port of a web server on the machine's loopback.
fn site() -> String {
    let address = docket_tests::host(axum::Router::new().fallback(|| async { "the page" }));
    address.rsplit(':').next().unwrap().into()
}

#[test]
fn a_push_gives_plain_pushes_to_that_remote_with_their_access() {
    let Some(project) = Project::new() else { return };
    project.answered(&[], "git push origin main").0.exits(0);
    project.exec(&[], "git status && git push -u origin next 2>&1 | tail -1").exits(0);
    assert_eq!(project.outside("git -C ~/origin.git branch --format='%(refname:short)'"), "main\nnext\n");
    let held = [
        "git push other main",
        "git push",
        "git push ./origin main",
        "git push -f origin main",
        "git push origin main --force-with-lease",
        "git push origin +main",
        "git push origin :next",
        "git push origin --del next",
        "git push --mirror origin",
        "git push --prune origin",
        "git push --no-verify origin main",
        "git push --repo=other origin",
        "git push -o origin other",
        "git push --receive-pack=./x origin",
        "git push origin $BRANCH",
        "git -c remote.origin.pushurl=x push origin",
        "git -C sub push origin main",
        "cd sub && git push origin main",
        "cd /tmp/made && git push origin main",
        "GIT_DIR=sub/.git git push origin main",
    ];
    held.iter().for_each(|line| assert_eq!(project.action(line), "require_approval", "{line}"));
}

#[test]
fn no_rule_is_offered_that_an_agent_could_bend_or_that_would_not_work() {
    let Some(project) = Project::new() else { return };
    project.answered(&[], "git remote add mine https://example.com/a.git && git fetch origin").0.exits(0);
    project.0.write("ws/query.sql", "select 1");
    let only_once = [
        ("git push --force origin main", "more than a plain push"),
        ("git push", "not given a remote by name"),
        ("git push 'orig*' main", "not given a remote by name"),
        ("git push mine main", "have not set up that remote"),
        ("git push absent main", "have not set up that remote"),
        ("cd sub && git push origin main", "top folder"),
        ("git push origin $BRANCH", "unknown"),
        ("npm test && git push origin main", "would share the access"),
        ("cat query.sql | psql -h db.example.com", "whatever it is fed"),
        ("cat .env", "the policy 'approve-secret-files' holds this"),
    ];
    for (line, why) in only_once {
        let request = project.request(&[], line);
        assert!(
            request["offer"].is_null() && request["only_once"].as_str().unwrap().contains(why),
            "{request:#}"
        );
    }
    for (tool, role) in [("mcp__shop__*", "default"), ("a,b", "default"), ("!a", "default"), ("mail", "*")] {
        project.0.run(&["gate", "--park", "--tool", tool, "--role", role]).exits(1);
    }
    let requests = project.0.run(&["approvals", "--json"]).lines();
    assert!(
        requests.iter().all(|request| request["offer"].is_null() && request["always"].is_null()),
        "{requests:#?}"
    );
}

#[test]
fn glob_characters_in_an_exact_rule_stay_text() {
    let Some(project) = Project::new() else { return };
    let line = "gh issue close '*' '{1,2}'";
    Ran::wait(project.start(&["--park"], line)).exits(126);
    project.0.run(&["approve", &project.0.pending(1)[0], "--for", "project", "--yes"]).exits(0);
    let actions = [line, "gh issue close 7 1", "gh issue close '*' 1"].map(|line| project.action(line));
    assert_eq!(actions, ["allow", "require_approval", "require_approval"]);
}

#[test]
fn a_port_or_a_host_is_given_to_every_command_and_not_asked_for_again() {
    let Some(project) = Project::new() else { return };
    let curl = json!({"id": "curl", "match": {"type": "command", "commands": ["curl"]}, "action": "allow"});
    project.0.write("home/policies/curl.json", curl.to_string());
    let [first, second, closed] = [site(), site(), site()];
    let get = |port: &str| format!("curl -sf 127.0.0.1:{port}");
    let host = format!("127.0.0.1:{second}");
    for (options, port, name) in
        [(["--port", &first], &first, &format!("localhost:{first}")), (["--host", &host], &second, &host)]
    {
        assert_ne!(project.exec(&[], &get(port)).status, Some(0));
        let (ran, rules) = project.answered(&options, &get(port));
        ran.exits(0).says("the page");
        assert_eq!(
            (&rules[0]["match"], &rules[1]),
            (&json!({"type": "host", "names": [name]}), &Value::Null)
        );
        project.exec(&options, &get(port)).exits(0).says("the page");
        project.exec(&[], &get(port)).exits(0).says("the page");
    }
    assert!(!project.exec(&[], &get(&closed)).stdout.contains("the page"));
    let more: [&[&str]; 3] =
        [&["--port", &closed], &["--host", "127.0.0.1"], &["--port", &first, "--network"]];
    more.iter()
        .for_each(|options| drop(project.exec(options, "true").exits(126).says("approval_unavailable")));

    let holds = json!({"id": "careful", "match": {"type": "host", "names": ["127.0.0.1"]}, "action": "require_approval"});
    project.0.write("home/policies/careful.json", holds.to_string());
    assert!(project.request(&["--host", &host], "true")["only_once"].as_str().unwrap().contains("'careful'"));
}

#[test]
fn a_curl_gives_its_host_and_never_the_whole_network_where_there_is_a_proxy() {
    let Some(project) = Project::new() else { return };
    let rules = |line| project.request(&[], line)["offer"]["rules"].as_str().unwrap().to_owned();
    let proxied = rules("curl -s https://API.example.com/v1/orders");
    assert!(proxied.contains(r#""names":["api.example.com"]"#) && !proxied.contains("network"), "{proxied}");
    project.0.write("home/config.toml", "[sandbox]\nnamespaces = false");
    let direct = rules("curl -s https://api.example.com/v1/items");
    assert!(direct.contains(r#""exact":true"#) && !direct.contains(r#""host""#), "{direct}");
}

#[test]
fn contained_code_needs_no_rule_but_the_one_for_its_host() {
    let Some(project) = Project::new() else { return };
    project.0.run(&["policies", "add", "coding-contained"]).exits(0);
    let port = site();
    let unlisted = format!(r#"perl -e 'exec qw(curl -sf 127.0.0.1:{port})'"#);
    let (ran, rules) = project.answered(&["--port", &port], &unlisted);
    ran.exits(0).says("the page");
    assert_eq!((&rules[0]["match"]["type"], &rules[1]), (&json!("host"), &Value::Null));
    project.exec(&[], &unlisted).exits(0).says("the page");

    Ran::wait(project.start(&["--park"], "curl -s https://api.example.com/a")).exits(126);
    project.0.run(&["approve", &project.0.pending(1)[0], "--for", "project", "--yes"]).exits(0);
    let actions =
        ["api.example.com/b", "example.com/a"].map(|page| project.action(&format!("curl https://{page}")));
    assert_eq!(actions, ["allow", "require_approval"]);
    project.answered(&[], "git push origin main").0.exits(0);
    project.exec(&[], "git push origin next").exits(0);
}

#[test]
fn other_access_goes_only_to_that_exact_command() {
    let Some(project) = Project::new() else { return };
    let data = project.0.write("user/data/list", "the list");
    project.0.write("ws/Makefile", format!("test:\n\t@cat {0}\ncheck:\n\t@cat {0}\n", data.display()));
    project.answered(&["--read", "~/data"], "make test").0.exits(0).says("the list");
    project.exec(&["--read", "~/data"], "make test").exits(0).says("the list");
    project.exec(&["--read", "~/data"], "make check").exits(126);
    project.exec(&["--write", "~/data"], "make test").exits(126);
    assert!(!project.exec(&[], "make check").stdout.contains("the list"));
}
