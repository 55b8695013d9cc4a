//! A run's commands share one sandbox, which ends with the run.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use docket_tests::{Ran, eventually, is_installed};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{Project, is_sleeping};

fn with_python() -> impl Iterator<Item = Project> {
    Project::with_namespaces().filter(|_| is_installed("python3"))
}

/// A length of sleep by which a test knows its own process.
fn marker(test: u8) -> String {
    format!("8{}.{test}", std::process::id())
}

fn serve(port: u16) -> String {
    format!(
        "echo served > page; nohup python3 -m http.server -b 127.0.0.1 {port} &\nuntil (: > /dev/tcp/127.0.0.1/{port}) 2> /dev/null; do sleep 0.05; done"
    )
}

fn fetch(port: u16) -> String {
    format!(
        "set -e; exec 3<> /dev/tcp/127.0.0.1/{port}; printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    )
}

fn end(project: &Project, run: &str) -> bool {
    docket_runtime::sandbox::end_run(Some(&project.scratch.home), &project.scratch.path("ws"), run).unwrap()
}

#[test]
fn a_server_answers_the_next_command_and_no_other_run() {
    for project in with_python() {
        project.build_in("one", &serve(8123)).exits(0).says("--listen 8123");
        // Each request makes it write to an output whose command has ended.
        for _ in 0..2 {
            project.build_in("one", &fetch(8123)).exits(0).says("served");
        }
        project.build_in("two", &fetch(8123)).exits(1);
        project.build_in("two", "pgrep -f http.server").exits(1);
        project.build_in("one", "! command -v lsof || lsof -i :8123 | grep LISTEN").exits(0);
        project
            .build_in("one", "pkill -f http.server && while pgrep -f http.server; do sleep 0.05; done")
            .exits(0);
        project.build_in("one", &fetch(8123)).exits(1);
        eventually("the sandbox ends by itself", || (!end(&project, "one")).then_some(()));
    }
}

#[test]
fn background_processes_end_with_the_run_and_when_it_is_idle() {
    for project in Project::with_namespaces() {
        let marker = marker(1);
        let line = format!("setsid sleep {marker} &\nuntil pgrep -x sleep; do :; done");
        project.build_in("one", &line).exits(0);
        assert!(is_sleeping(&marker) && end(&project, "one") && !is_sleeping(&marker));
        project.configure("idle_time = \"1s\"");
        project.build_in("one", &line).exits(0);
        eventually("the idle run ends", || (!is_sleeping(&marker)).then_some(()));
        project.build_in("one", "sleep 1.5; echo never idle while it runs").exits(0).says("never idle");
    }
}

#[test]
fn killing_docket_ends_its_command_and_spares_the_rest_of_the_run() {
    for project in Project::with_namespaces() {
        let (spared, killed) = (marker(2), marker(3));
        project.build_in("one", &format!("sleep {spared} &")).exits(0);
        for signal in [Signal::SIGKILL, Signal::SIGHUP] {
            project.script(&format!("echo '{{}}' > .mcp.json; sleep {killed} & wait"));
            let docket = project.docket(&["--run", "one", "-c", "./build.sh"]).spawn().unwrap();
            eventually("it starts", || is_sleeping(&killed).then_some(()));
            kill(Pid::from_raw(docket.id().cast_signed()), signal).unwrap();
            Ran::wait(docket);
            eventually("it ends", || (!is_sleeping(&killed)).then_some(()));
            assert!(is_sleeping(&spared) && !project.scratch.path("ws/.mcp.json").exists());
        }
        end(&project, "one");
    }
}

#[test]
fn one_port_of_the_machine_is_opened_for_one_command() {
    for project in Project::each() {
        let [database, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, other_port] = [&database, &other].map(|listener| listener.local_addr().unwrap().port());
        std::thread::spawn(move || {
            database.incoming().flatten().for_each(|mut client| _ = client.write_all(b"rows"))
        });
        let query = |port| format!("cat < /dev/tcp/127.0.0.1/{port}");
        let refused = project.build_in("one", &format!("({}) 2>&1 | tail", query(port))).exits(0);
        refused.says(&if project.namespaces { format!("--port {port}") } else { "--port".into() });
        project.script(&format!("{} && ! {} && (sleep {} &)", query(port), query(other_port), marker(4)));
        let (shown, ran) =
            project.approved(&["--run", "one", "--port", &port.to_string(), "-c", "./build.sh"], || {});
        assert!(shown.contains(&format!("port {port}")) && ran.exits(0).stdout == "rows", "{shown}");
        project.build_in("one", &query(port)).exits(1);
        let rule = json!({"id": "db", "match": {"type": "command", "commands": ["./build.sh"]}, "action": "allow", "sandbox": {"ports": [port]}});
        project.scratch.write("home/policies/build.json", rule.to_string());
        project.build_in("one", &query(port)).exits(0).says("rows");
        end(&project, "one");
    }
}

#[test]
fn a_runs_port_is_shown_to_the_users_browser() {
    for project in with_python() {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        project.script(&serve(port));
        project
            .approved(&["--run", "one", "--listen", &port.to_string(), "-c", "./build.sh"], || {})
            .1
            .exits(0);
        let (mut browser, mut page) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        browser.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        browser.read_to_string(&mut page).unwrap();
        assert!(page.ends_with("served\n"), "{page}");
        end(&project, "one");
        eventually("the port closes", || TcpStream::connect(("127.0.0.1", port)).err());
    }
}

#[test]
fn a_run_cannot_prepare_the_ground_for_a_command_with_more_access() {
    for project in Project::with_namespaces() {
        project.scratch.write("user/vault/key", "vault-material");
        let prepare = "git config --global alias.st '!echo planted' && echo planted > \"$TMPDIR/x\"";
        project.build_in("one", prepare).exits(0);
        project.build_in("one", "git st").exits(0).says("planted");
        project.script(&format!("git st; cat \"$TMPDIR/x\"; exec 7< ~/vault/key; sleep {} &", marker(5)));
        let (_, ran) = project.approved(&["--run", "one", "--read", "~/vault", "-c", "./build.sh"], || {});
        assert!(!ran.exits(0).stdout.contains("planted"));
        let steal = "p=/proc/$(pgrep -x sleep); test -d $p/fd || exit 9; cat $p/fd/7 $p/root$HOME/vault/key $p/mem $p/environ; cd $p/root$HOME && cat vault/key";
        assert_eq!(project.build_in("one", steal).exits(1).stdout, "");
        project.script("pgrep -x sleep");
        project.approved(&["--run", "one", "--network", "-c", "./build.sh"], || {}).1.exits(1);
        end(&project, "one");
    }
}

#[test]
fn what_is_kept_from_a_background_process_is_told_by_the_next_command() {
    for project in Project::with_namespaces() {
        project.scratch.write("user/notes.txt", "private");
        project.build_in("one", "mkfifo go; (cat go ~/notes.txt; touch done) &> /dev/null &").exits(0);
        project.outside("echo > go");
        let told = || Some(project.build_in("one", "true")).filter(|ran| ran.stderr.contains("notes.txt"));
        eventually("it is told", told).says("an earlier command left running");
    }
}

#[test]
fn too_many_processes_too_much_memory_and_a_filling_disk_stop_a_command() {
    for project in with_python() {
        let marker = marker(6);
        project.configure("processes = 20");
        project
            .build(&format!("for n in {{1..40}}; do sleep {marker} & done; wait"))
            .exits(137)
            .says("over 20 processes");
        assert!(!is_sleeping(&marker));
        project.configure("memory_bytes = 50_000_000");
        project
            .build("python3 -c 'import time; a = b\"x\" * 100_000_000; time.sleep(60)'")
            .exits(137)
            .says("MiB of memory");
        project.configure("free_bytes = 1_000_000_000_000_000");
        project
            .build("for n in {1..600}; do head -c 100000 /dev/urandom >> big; sleep 0.05; done")
            .exits(137)
            .says("was left on the disk");
    }
}

#[test]
fn an_interrupted_command_gets_the_signal_and_can_clean_up() {
    for project in Project::each() {
        for (signal, run) in [(Signal::SIGINT, &[][..]), (Signal::SIGTERM, &["--run", "one"])] {
            let marker = marker(7);
            project.script(&format!("trap 'echo cleaned; exit 3' INT TERM; sleep {marker}"));
            let docket = project.docket(&[run, &["-c", "./build.sh"]].concat()).spawn().unwrap();
            eventually("it starts", || is_sleeping(&marker).then_some(()));
            kill(Pid::from_raw(docket.id().cast_signed()), signal).unwrap();
            Ran::wait(docket).exits(3).says("cleaned");
        }
    }
}
