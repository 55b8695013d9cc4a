//! Private addresses, with a resolver that leads every name to a server of the test's own.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::*;
use crate::rules::policy::{PolicySet, Source};

/// What comes back for `line`, with `PORT` that of a server on loopback, and how often a name was looked up.
fn through_proxy(rule: Value, given: &[&str], line: &str) -> (String, usize) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client
                .read(&mut [0; 1000])
                .and_then(|_| client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\ninside"));
        }
    });
    let lookups = Arc::new(AtomicUsize::new(0));
    let counted = lookups.clone();
    let resolver = move |_: &str| {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(vec![Ipv4Addr::LOCALHOST.into()])
    };
    let permissions = Permissions {
        policies: PolicySet::parse(&[Source { name: "test".into(), text: rule.to_string() }]).unwrap().into(),
        host_rules: None,
        role: "default".into(),
        given: given.iter().flat_map(|host| HostRequest::of_authority(host)).collect(),
        settings: UserSettings::default(),
        go: Default::default(),
    };
    let upstream = Upstream::new(&permissions.settings, Arc::new(resolver));
    let proxy = Proxy::of(Shared {
        permissions,
        upstream,
        authority: Authority::new().unwrap(),
        kept: Arc::default(),
    });
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut client, mut answer) = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), [0; 1000]);
    proxy.serve(listener, None).unwrap();
    client
        .write_all(format!("{} HTTP/1.1\r\nhost: x\r\n\r\n", line.replace("PORT", &port)).as_bytes())
        .unwrap();
    let length = client.read(&mut answer).unwrap();
    (String::from_utf8_lossy(&answer[9..length.min(12)]).into(), lookups.load(Ordering::Relaxed))
}

fn allowing(names: &[&str]) -> Value {
    json!({"id": "hosts", "match": {"type": "host", "names": names}, "action": "allow"})
}

#[test]
fn a_private_address_needs_a_rule_or_a_person_that_names_it() {
    let mut private = allowing(&["*.corp.test"]);
    private["sandbox"] = json!({"private_network": true});
    let blocked =
        json!([private, {"id": "never", "match": {"type": "host", "names": ["127.*"]}, "action": "block"}]);
    let cases: [(Value, &[&str], &str, &str); 11] = [
        (allowing(&["*"]), &[], "wiki.corp.test", "403"),
        (allowing(&["*"]), &[], "127.0.0.1", "403"),
        (allowing(&["*"]), &[], "localhost", "403"),
        (allowing(&["*"]), &[], "[::ffff:7f00:1]", "403"),
        (allowing(&["*"]), &[], "2130706433", "400"),
        (allowing(&["wiki.corp.test"]), &[], "wiki.corp.test", "403"),
        (json!([]), &["wiki.corp.test"], "wiki.corp.test", "403"),
        (blocked, &[], "wiki.corp.test", "403"),
        (allowing(&["wiki.corp.test", "127.0.0.1"]), &[], "WIKI.corp.test.", "200"),
        (json!([]), &["wiki.corp.test", "127.0.0.1"], "wiki.corp.test", "200"),
        (private, &[], "wiki.corp.test", "200"),
    ];
    for (rule, given, host, status) in cases {
        for line in [format!("GET http://{host}:PORT/"), format!("CONNECT {host}:PORT")] {
            assert_eq!(
                through_proxy(rule.clone(), given, &line).0,
                status,
                "{line} with {rule} and {given:?}"
            );
        }
    }
}

#[test]
fn a_name_is_looked_up_once_and_only_if_it_is_allowed() {
    let rule = allowing(&["wiki.corp.test", "127.0.0.1"]);
    assert_eq!(through_proxy(rule.clone(), &[], "GET http://wiki.corp.test:PORT/"), ("200".into(), 1));
    assert_eq!(through_proxy(rule, &[], "GET http://data.example.test:PORT/"), ("403".into(), 0));
}

#[test]
fn gos_registry_is_asked_only_for_modules_of_known_sites() {
    let go = go::KnownModules::default();
    for path in [
        "github.com/!burnt!sushi/toml/@v/list",
        "golang.org/x/text/@latest",
        "sumdb/sum.golang.org/supported",
        "lookup/github.com/a/b@v1.0.0",
        "tile/8/0/001",
    ] {
        assert_eq!(go.check(path), Ok(()), "{path}");
    }
    for path in [
        "example.test/data/@v/list",
        "github.com.example.test/a/@v/list",
        "github.com/%2e%2e/example.test/@latest",
        "sumdb/sum.golang.org/lookup/example.test/a@v1.0.0",
        "lookup/example.test/a@v1",
    ] {
        assert!(go.check(path).is_err(), "{path}");
    }
}
