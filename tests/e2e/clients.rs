//! A browser and other people's clients, from `tests/node`; the TypeScript client; and the Python example.

mod embedded_mcp;
mod pages;

use docket_tests::{Ran, Scratch, is_installed, program, repository};

fn node_test(name: &str) {
    node_test_in(&Scratch::default(), name);
}

fn node_test_in(scratch: &Scratch, name: &str) {
    let folder = repository().join("tests/node");
    if is_installed("node") && is_installed(folder.join("node_modules/.bin/eslint").to_str().unwrap()) {
        let mut node = scratch.command("node");
        Ran::wait(node.arg(folder.join(name)).env("DOCKET", program("docket")).spawn().unwrap())
            .exits(0)
            .says("# fail 0");
    }
}

#[test]
fn the_official_mcp_client() {
    node_test("mcp.test.js");
}

#[test]
fn the_standard_webhooks_verifier_and_a_telegram_emulator() {
    node_test("chat.test.js");
}

#[test]
fn the_typescript_client_with_the_vercel_ai_sdk() {
    let folder = repository().join("clients/typescript");
    if is_installed("npm") && is_installed(folder.join("node_modules/.bin/tsc").to_str().unwrap()) {
        let scratch = Scratch::default();
        let mut npm = scratch.command("npm");
        Ran::wait(npm.arg("test").current_dir(folder).env("DOCKET", program("docket")).spawn().unwrap())
            .exits(0)
            .says("# fail 0");
    }
}

#[test]
fn the_python_example_runs_what_the_person_approved() {
    if !is_installed("python3") {
        return;
    }
    let scratch = Scratch::initialised();
    let (service, agent) = (scratch.serve(&[]), scratch.token("support", "agent"));
    let answered = |answer: &str, more: &[&str]| {
        let mut python = scratch.command("python3");
        python
            .arg(repository().join("examples/gate.py"))
            .env("DOCKET_SERVER", &service.url)
            .env("DOCKET_TOKEN", &agent);
        let waiting = python.spawn().unwrap();
        scratch.run(&[&[answer, &scratch.pending(1)[0]], more].concat()).exits(0);
        Ran::wait(waiting)
    };
    assert!(
        !answered("deny", &["--reason", "too much"]).exits(1).says("too much").stdout.contains("Refunded")
    );
    answered("approve", &["--set", "amount=50"]).exits(0).says("Refunded 50 ");
    assert_eq!(scratch.entries().last().unwrap()["actor"], "support");
}

#[test]
fn the_proxy_between_official_clients_and_servers() {
    node_test("proxy.test.js");
}
