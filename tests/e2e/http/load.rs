//! A server that has more connections than it may open files, or readers that have stopped reading.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use docket_tests::{Scratch, Service, eventually};
use serde_json::json;

/// Low, so that the tests stay within their own process's limit.
const FILES: usize = 256;
const TOO_MANY: usize = FILES + 6;

fn serve_with_few_files(scratch: &Scratch) -> Service {
    scratch.write("home/config.toml", "[server]\nrequests_per_second = 10000");
    let mut shell = scratch.command("sh");
    shell.args(["-c", &format!("ulimit -n {FILES} && exec \"$0\" serve --json --listen 127.0.0.1:0")]);
    Service::start(shell.arg(docket_tests::program("docket")))
}

fn connect_and_send(service: &Service, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(service.url.trim_start_matches("http://")).unwrap();
    // The bound only stops a test that would hang.
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn head(route: &str, token: &str, length: usize) -> String {
    format!(
        "{route} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n\r\n"
    )
}

fn status(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[test]
fn idle_connections_give_way_to_an_approver_and_then_time_out() {
    let scratch = Scratch::default();
    let (service, token) = (serve_with_few_files(&scratch), scratch.park(&json!({})));
    let mut half_a_body =
        connect_and_send(&service, &(head("POST /calls", &scratch.token("bot", "agent"), 9) + "{"));
    let starts = ["", "GET /approvals HT", "GET /health HTTP/1.1\r\nhost: x\r\n\r\n"];
    let idle: Vec<_> =
        starts.iter().cycle().take(TOO_MANY).map(|start| connect_and_send(&service, start)).collect();
    assert_eq!(
        service.post(&format!("/approvals/{token}"), &service.token, &json!({"action": "grant"})).0,
        200
    );

    for (mut stream, expected) in idle.into_iter().zip(["503", "503", "200"].iter().cycle()) {
        assert_eq!(status(&mut stream), *expected);
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_eq!(status(&mut half_a_body), "400");
}

#[test]
fn calls_that_find_no_room_get_503_and_approvers_and_other_agents_still_get_in() {
    let scratch = Scratch::default();
    let (service, agent) = (serve_with_few_files(&scratch), scratch.token("bot", "agent"));
    let call = |amount: usize| {
        let body = json!({"tool": "pay", "arguments": {"amount": amount}}).to_string();
        connect_and_send(&service, &(head("POST /calls", &agent, body.len()) + &body))
    };
    let mut calls: Vec<_> = (0..TOO_MANY).map(call).collect();
    assert_eq!(status(calls.last_mut().unwrap()), "503");

    let read = json!({"tool": "look", "arguments": {}, "read_only": true});
    assert_eq!(service.post("/calls", &scratch.token("other", "agent"), &read).0, 200);
    let first =
        eventually("a call waits", || service.get("/approvals", &service.token).1["pending"].get(0).cloned());
    let route = format!("/approvals/{}", first["token"].as_str().unwrap());
    assert_eq!(service.post(&route, &service.token, &json!({"action": "grant"})).0, 200);
    assert_eq!(status(&mut calls[first["arguments"]["amount"].as_u64().unwrap() as usize]), "200");

    drop(calls);
    eventually("their places are free again", || {
        (service.post("/calls", &agent, &read).0 == 200).then_some(())
    });
}

#[cfg(target_os = "linux")]
#[test]
fn readers_that_stall_hold_no_copy_of_the_requests_and_are_dropped() {
    const REQUESTS: usize = 40;
    const BYTES: usize = 200_000;
    let scratch = Scratch::default();
    for number in 0..REQUESTS {
        scratch.park(&json!({"number": number, "text": "word ".repeat(BYTES / 5)}));
    }
    let service = scratch.serve(&[]);
    let process = std::path::PathBuf::from(format!("/proc/{}", service.pid()));
    let peak_bytes = || {
        let status = std::fs::read_to_string(process.join("status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    };
    let open_files = || std::fs::read_dir(process.join("fd")).unwrap().count();
    assert_eq!(service.get("/approvals", &service.token).1["pending"].as_array().unwrap().len(), REQUESTS);

    let (peak_before, files_before) = (peak_bytes(), open_files());
    let routes = ["GET /events", "GET /approvals"].iter().cycle().take(10);
    let mut readers: Vec<_> =
        routes.map(|route| connect_and_send(&service, &head(route, &service.token, 0))).collect();
    readers.iter_mut().for_each(|reader| assert_eq!(status(reader), "200"));
    eventually("the readers are dropped", || (open_files() <= files_before).then_some(()));
    // A request holds its call twice, so this allows all ten readers two copies of the list between them.
    let growth = peak_bytes() - peak_before;
    assert!(growth < 2 * REQUESTS * 2 * BYTES, "{growth}");
}
