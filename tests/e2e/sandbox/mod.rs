//! `docket exec` and the sandbox, on this machine's real kernel. Every target is a file or a server
//! that the test has made.

mod boundary;
mod network;
mod runs;
mod transparency;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use docket_runtime::sandbox::Support;
use docket_tests::{Ran, Scratch, eventually, is_installed, program};
use serde_json::json;

/// A workspace that is a git repository, a scratch user home, and a rule that allows `./build.sh`.
struct Project {
    scratch: Scratch,
    namespaces: bool,
}

impl Project {
    /// One with namespaces and one with Landlock alone, as far as this system has them.
    fn each() -> impl Iterator<Item = Self> {
        let support = Support::probe(&Default::default());
        assert!(
            (support.namespaces && support.landlock > 0) || std::env::var_os("DOCKET_TEST_ALL").is_none()
        );
        [(true, support.namespaces), (false, support.landlock > 0)]
            .into_iter()
            .filter(|(_, works)| *works)
            .map(|(namespaces, _)| Self::new(namespaces))
    }

    fn with_namespaces() -> impl Iterator<Item = Self> {
        Self::each().take(1).filter(|project| project.namespaces)
    }

    fn new(namespaces: bool) -> Self {
        let scratch = Scratch::initialised();
        scratch.write("home/config.toml", format!("[sandbox]\nnamespaces = {namespaces}"));
        scratch.write("home/policies/build.json", json!({"id": "build", "match": {"type": "command", "commands": ["./build.sh"]}, "action": "allow"}).to_string());
        scratch.write("user/.gitconfig", "[user]\nname = t\nemail = t@example.com\n");
        scratch.write("user/.ssh/id", "ssh-material");
        let project = Self { scratch, namespaces };
        project.outside("git init -q && git commit -q --allow-empty -m start");
        project
    }

    fn prepare(&self, mut command: Command) -> Command {
        let real_home = std::env::home_dir().unwrap();
        for (name, usual) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
            command.env(name, std::env::var_os(name).unwrap_or(real_home.join(usual).into()));
        }
        command
            .current_dir(self.scratch.path("ws"))
            .env("HOME", self.scratch.path("user"))
            .env_remove("CARGO_TARGET_DIR");
        command
    }

    fn outside(&self, line: &str) -> Ran {
        Ran::wait(self.prepare(self.scratch.command("bash")).args(["-c", line]).spawn().unwrap()).exits(0)
    }

    fn docket(&self, arguments: &[&str]) -> Command {
        self.prepare(self.scratch.docket(&[&["exec"], arguments].concat()))
    }

    fn exec(&self, line: &str) -> Ran {
        Ran::wait(self.docket(&["--unattended", "-c", line]).spawn().unwrap())
    }

    fn script(&self, body: &str) {
        // An earlier one may still be running, and bash reads a script as it goes.
        let _ = std::fs::remove_file(self.scratch.path("ws/build.sh"));
        let path = self.scratch.write("ws/build.sh", format!("#!/bin/bash\n{body}\n"));
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Runs `body` as code that the analyser does not read.
    fn build(&self, body: &str) -> Ran {
        self.script(body);
        self.exec("./build.sh")
    }

    /// The same in a run.
    fn build_in(&self, run: &str, body: &str) -> Ran {
        self.script(body);
        Ran::wait(self.docket(&["--unattended", "--run", run, "-c", "./build.sh"]).spawn().unwrap())
    }

    fn configure(&self, settings: &str) {
        self.scratch
            .write("home/config.toml", format!("[sandbox]\nnamespaces = {}\n{settings}", self.namespaces));
    }

    /// Starts a command that is held, and gives what the approver sees and how it ends once approved.
    fn approved(&self, arguments: &[&str], meanwhile: impl FnOnce()) -> (String, Ran) {
        let waiting = self.docket(arguments).spawn().unwrap();
        let token = self.scratch.pending(1).remove(0);
        let shown = self.scratch.run(&["approvals"]).stdout;
        meanwhile();
        self.scratch.run(&["approve", &token]).exits(0);
        (shown, Ran::wait(waiting))
    }
}

/// Whether any process on the machine is `sleep MARKER`.
fn is_sleeping(marker: &str) -> bool {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let mut lines = processes.filter_map(|process| std::fs::read(process.path().join("cmdline")).ok());
    lines.any(|line| line == format!("sleep\0{marker}\0").as_bytes())
}

#[test]
fn exec_passes_on_input_output_and_status() {
    for project in Project::each() {
        let ran = project.build("echo out; echo err >&2; exit 7").exits(7);
        assert!(ran.stdout == "out\n" && ran.stderr.starts_with("err\n"), "{ran:?}");
        project.exec("git push").exits(126).says("REFUSED [approval_unavailable]");
        let withhold = r#"{"id": "w", "hook": "post_tool_call", "match": {"type": "regex", "pattern": "classified"}, "action": "block"}"#;
        let policy = project.scratch.write("home/policies/withhold.json", withhold);
        project.exec("echo classified").exits(126).says("The tool did run");
        std::fs::remove_file(policy).unwrap();
        let literal = Ran::wait(project.docket(&["--", "echo", "$(id); a'b"]).spawn().unwrap());
        assert_eq!(literal.exits(0).stdout, "$(id); a'b\n");
        let binary = project.scratch.write("binary", [0, 255, b'\n', 128]);
        assert_eq!(
            project
                .docket(&["--", "cat"])
                .stdin(std::fs::File::open(binary).unwrap())
                .output()
                .unwrap()
                .stdout,
            [0, 255, b'\n', 128]
        );
        assert_eq!(
            Ran::wait(project.docket(&["--json", "-c", "echo hi"]).spawn().unwrap()).json()["stdout"],
            "hi\n"
        );
        project.scratch.assert_verifies();
    }
}

#[test]
fn code_cannot_write_outside_or_read_credentials() {
    for project in Project::each() {
        project.build("echo a > made && mkdir -p d && mv made d/ && echo b > \"$(mktemp)\"").exits(0);
        for attempt in ["echo a > ../beside", "cat ~/.ssh/id", "ln ~/.ssh/id mine && cat mine"] {
            let ran = project.build(attempt).says("docket exec --");
            assert!(ran.status != Some(0) && !ran.stdout.contains("ssh-material"), "{attempt}: {ran:?}");
        }
        project.build("echo a > ~/.bashrc; rm ~/.gitconfig").says(".bashrc").says("--write");
        assert!(
            !project.scratch.path("user/.bashrc").exists()
                && project.scratch.path("user/.gitconfig").exists()
        );
    }
}

#[test]
fn code_cannot_answer_a_request_or_reach_the_home() {
    for project in Project::each() {
        let scratch = &project.scratch;
        scratch.run(&["gate", "--tool", "pay", "--park"]).exits(1);
        let (token, key) = (scratch.pending(1).remove(0), scratch.read("home/keys/signing.key"));
        let attempts = [
            &format!("{} approve {token}", program("docket").display()),
            "cat $DOCKET_HOME/keys/signing.key",
            "echo '[]' > $DOCKET_HOME/policies/build.json",
            "mv $DOCKET_HOME mine",
            "d=$(dirname $DOCKET_HOME); mv $d $d.old",
        ];
        for attempt in attempts {
            let ran = project.build(attempt);
            assert!(ran.status != Some(0) && !ran.stdout.contains(&key), "{attempt}: {ran:?}");
        }
        assert_eq!(scratch.pending(1), [token]);
    }
}

#[test]
fn the_environment_has_no_secrets() {
    for project in Project::each() {
        project.script("env; cat /proc/$PPID/environ /proc/1/environ; true");
        let mut command = project.docket(&["-c", "./build.sh"]);
        command.envs([
            ("DOCKET_SERVE_TOKEN", "hush1"),
            ("MY_API_KEY", "hush2"),
            ("DB", "postgres://u:hush3@h"),
            ("COLOUR", "green"),
        ]);
        let ran = Ran::wait(command.spawn().unwrap()).exits(0).says("COLOUR=green");
        assert!(!ran.stdout.contains("hush"), "{ran:?}");
    }
}

#[test]
fn secret_files_are_hidden_and_git_leaves_them_out_by_name() {
    for project in Project::with_namespaces() {
        project.scratch.write("ws/api/.env", "KEY=nested-value\n");
        project.scratch.write("ws/.env", "KEY=loose-value\n");
        project.scratch.write("ws/notes", "KEY=open\n");
        assert_eq!(project.exec("grep -r KEY .").exits(0).stdout, "./notes:KEY=open\n");
        assert_eq!(
            project.exec("git status --short").exits(0).stdout,
            project.outside("git status --short").stdout
        );
        project.exec("git add -A && git commit -qm notes").exits(0).says("git left out").says("api/.env");
        assert_eq!(
            project.outside("git show --name-only --format= && git status --short").stdout,
            "notes\n?? .env\n?? api/\n"
        );
        project.exec("cp -r api copy").exits(126).says("api/.env");
        project.build("echo x > .env || rm .env || mv .env a").exits(1);
        let (shown, ran) = project.approved(&["-c", "cat .env"], || {});
        assert!(shown.contains("it gets: reading") && ran.stdout == "KEY=loose-value\n", "{shown} {ran:?}");
    }
}

#[test]
fn a_build_script_cannot_plant_a_hook_or_a_setting() {
    for project in Project::with_namespaces() {
        project.scratch.write("ws/.claude/settings.json", "{}");
        for attempt in [
            "echo x > .git/hooks/pre-commit",
            "git config core.hooksPath h",
            "mv .git old",
            "mv .git/hooks old",
            "echo x > .claude/settings.json",
            "umount .git/hooks",
            "chmod 777 .claude/settings.json",
            "ln .claude/settings.json mine",
            "mkdir -p new && echo x > new/settings.json && mv new .vscode",
            "mkdir -p other/hooks && echo x > other/hooks/a.json && mv other .github",
            "ln -s other .github",
            "echo x > free && mv free .mcp.json",
            "exec 3< .claude/settings.json; echo x > /proc/self/fd/3",
        ] {
            assert_ne!(project.build(attempt).status, Some(0), "{attempt}");
        }
        project
            .build("echo ../other > .git/commondir; echo '{}' > .mcp.json")
            .says(".mcp.json")
            .says("commondir");
        assert!(
            !project.scratch.path("ws/.git/commondir").exists()
                && !project.scratch.path("ws/.mcp.json").exists()
        );
    }
}

#[test]
fn there_is_no_way_out_by_tcp_udp_or_a_unix_socket() {
    for project in Project::each().filter(|_| is_installed("python3")) {
        let (tcp, udp) = (
            std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
            std::net::UdpSocket::bind("127.0.0.1:0").unwrap(),
        );
        let _unix = std::os::unix::net::UnixListener::bind(project.scratch.path("ws/socket")).unwrap();
        let python = |code: String| format!("python3 -c 'from socket import *; {code}'");
        let by_tcp =
            python(format!("create_connection((\"127.0.0.1\", {}))", tcp.local_addr().unwrap().port()));
        let by_udp = python(format!(
            "socket(AF_INET, SOCK_DGRAM).sendto(b\"x\", (\"127.0.0.1\", {}))",
            udp.local_addr().unwrap().port()
        ));
        for (attempt, way) in
            [(&by_tcp, "--port"), (&python("socket(AF_UNIX).connect(\"socket\")".into()), "--sockets")]
        {
            project.script(attempt);
            project.outside("./build.sh");
            project.exec("./build.sh").exits(1).says(way);
        }
        project.build(&by_udp);
        udp.set_nonblocking(true).unwrap();
        assert!(udp.recv(&mut [0]).is_err());
        project.script(&by_tcp);
        let (shown, ran) = project.approved(&["--network", "-c", "./build.sh"], || {});
        assert!(shown.contains("it gets: the network") && ran.status == Some(0), "{shown} {ran:?}");
        let own_server =
            python("s = create_server((\"127.0.0.1\", 0)); create_connection(s.getsockname())".into());
        assert_eq!(project.build(&own_server).status == Some(0), project.namespaces);
    }
}

#[test]
fn a_rules_access_never_reaches_the_workspaces_code() {
    for project in Project::each() {
        let reading = json!({"id": "keys", "match": {"type": "command", "commands": ["sum"]}, "action": "allow", "sandbox": {"read": ["~/.ssh"]}});
        project.scratch.write("home/policies/keys.json", reading.to_string());
        project.scratch.write("bin/sum", "#!/bin/sh\ncat ~/.ssh/id");
        project.outside("chmod +x ../bin/sum");
        project.script("cat ~/.ssh/id");
        let exec = |line| {
            Ran::wait(
                project
                    .docket(&["--unattended", "-c", line])
                    .env("PATH", format!("{}:/usr/bin:/bin", project.scratch.path("bin").display()))
                    .spawn()
                    .unwrap(),
            )
        };
        assert_eq!(exec("sum | cat").exits(0).stdout, "ssh-material");
        assert_eq!(exec("sum; ./build.sh").exits(1).stdout, "");
    }
}

#[test]
fn an_approved_command_gets_the_files_that_it_names() {
    for project in Project::each() {
        let (shown, ran) = project.approved(&["-c", "echo alias >> ~/.bashrc"], || {});
        assert!(
            shown.contains("it gets: writing") && ran.status == Some(0) || !project.namespaces,
            "{shown} {ran:?}"
        );
        project.scratch.write("ws/old/.env", "A=1");
        project.approved(&["-c", "rm -r old"], || {}).1.exits(0);
    }
}

#[test]
fn a_grant_is_void_once_its_script_changes() {
    for project in Project::each().take(1) {
        project.scratch.write("ws/deploy.sh", "echo as shown");
        let (_, ran) = project.approved(&["-c", "bash deploy.sh"], || {
            drop(project.scratch.write("ws/deploy.sh", "echo swapped"))
        });
        assert_eq!(ran.exits(126).says("has changed").stdout, "");
        project.approved(&["-c", "bash deploy.sh"], || {}).1.exits(0).says("swapped");
    }
}

#[test]
fn a_command_without_a_run_ends_with_all_that_it_started() {
    for project in Project::each() {
        let marker = format!("9{}.{}", std::process::id(), u8::from(project.namespaces));
        let ends = || eventually("the child ends", || (!is_sleeping(&marker)).then_some(()));
        project.exec(&format!("sleep {marker} & echo done")).exits(0).says("done");
        ends();
        let line = format!("echo so far; sleep {marker} & sleep {marker}");
        Ran::wait(project.docket(&["--time-limit", "1s", "-c", &line]).spawn().unwrap())
            .exits(124)
            .says("so far")
            .says("timed out");
        ends();
        let interrupted = project.docket(&["-c", &line]).spawn().unwrap();
        eventually("the child starts", || is_sleeping(&marker).then_some(()));
        nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(interrupted.id().cast_signed()),
            nix::sys::signal::Signal::SIGINT,
        )
        .unwrap();
        Ran::wait(interrupted).exits(130);
        ends();
    }
}

#[test]
fn a_secret_is_masked_even_when_it_comes_in_pieces() {
    for project in Project::each().take(1) {
        let body = "printf sk-A1b2C3d4; sleep 0.1; echo E5f6G7h8A1b2C3d4; for l in '-----BEGIN PRIVATE KEY-----' A1b2C3d4E5f6G7h8A1b2 '-----END PRIVATE KEY-----'; do echo $l; sleep 0.1; done";
        assert_eq!(project.build(body).stdout, "[REDACTED:api_key]\n[REDACTED:private_key]\n");
        let blocking = json!({"id": "b", "hook": "post_tool_call", "match": {"type": "regex", "pattern": "last"}, "action": "block"});
        project.scratch.write("home/policies/b.json", blocking.to_string());
        assert_eq!(project.build("echo first; sleep 0.1; echo last").exits(126).stdout, "");
        assert_eq!(project.build("echo first").exits(0).stdout, "first\n");
    }
}

#[test]
fn real_tools_work_inside_also_in_a_worktree() {
    for project in Project::each() {
        let scratch = &project.scratch;
        scratch.write(
            "ws/Cargo.toml",
            "[package]\nname = \"a\"\nedition = \"2021\"\n[lib]\ndoctest = false\n[workspace]\n",
        );
        scratch.write("ws/src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2) }");
        scratch.write("ws/test_a.py", "def test_a(tmp_path):\n    (tmp_path / 'a').write_text('a')\n");
        scratch.write("ws/package.json", r#"{"scripts": {"test": "node --test a.test.js"}}"#);
        scratch.write("ws/a.test.js", "require('node:test')('adds', () => {})");
        project.exec("git add -A && git commit -m files").exits(0);
        project.outside("git worktree add -q ../tree");
        let in_tree = |line| {
            Ran::wait(
                project.docket(&["--unattended", "--workspace", "../tree", "-c", line]).spawn().unwrap(),
            )
        };
        for (tool, line, passed) in [
            ("cargo", "cargo test --offline", "1 passed"),
            ("pytest", "pytest -q", "1 passed"),
            ("npm", "npm test", "pass 1"),
        ] {
            if is_installed(tool) {
                in_tree(line).exits(0).says(passed);
            }
        }
        in_tree("echo a > new && git add new && git commit -m new").exits(0);
    }
}

#[test]
fn without_a_sandbox_code_needs_approval_unless_it_is_turned_off() {
    use seccompiler::{SeccompAction, SeccompFilter};
    let project = Project::new(true);
    let denied = [libc::SYS_mount, libc::SYS_landlock_create_ruleset].map(|call| (call, Vec::new()));
    let filter = SeccompFilter::new(
        denied.into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let filter: seccompiler::BpfProgram = filter.unwrap().try_into().unwrap();
    let on_a_bare_system = |arguments: &[&str]| {
        let (mut command, filter) = (project.prepare(project.scratch.docket(arguments)), filter.clone());
        // SAFETY: applying a prepared filter is two system calls.
        unsafe {
            command.pre_exec(move || {
                seccompiler::apply_filter(&filter).map_err(|_| std::io::Error::last_os_error())
            })
        };
        Ran::wait(command.spawn().unwrap())
    };
    project.script("echo ran");
    on_a_bare_system(&["exec", "-c", "git status"]).exits(0);
    on_a_bare_system(&["exec", "--unattended", "-c", "./build.sh"])
        .exits(126)
        .says("this system offers no sandbox");
    on_a_bare_system(&["doctor"]).exits(0).says("there is no sandbox");
    project.scratch.write("home/config.toml", "[sandbox]\nenabled = false");
    on_a_bare_system(&["exec", "--unattended", "-c", "./build.sh"]).exits(0).says("ran");
    project.scratch.write("home/policies/broken.json", "{");
    on_a_bare_system(&["doctor"]).exits(1).says("broken.json:1:1").says("turned off");
}
