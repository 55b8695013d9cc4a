//! `examples/assistant`, against stand-ins for its models and its bot check.

mod adapters;
mod documents;
mod guards;
mod replies;
mod tickets;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command};

use docket_tests::{Scratch, eventually, program, reply};
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

const ORIGIN: &str = "https://help.example.com";
const PRINTER: &str =
    "# Paper jams\n\nOpen the rear door, and pull the sheet out.\n\n# Toner\n\nPress the green lever.";

/// A running desk. Its data folder is the scratch folder, and dropping it kills it.
struct Desk {
    child: Child,
    _output: BufReader<ChildStdout>,
    http: Client,
    url: String,
    editor: String,
    client: String,
}

fn command(scratch: &Scratch, environment: &[(&str, &str)]) -> Command {
    let mut command = scratch.command(program("assistant"));
    command.env_clear().envs(environment.iter().copied());
    command.args(["--data", ".", "--listen", "127.0.0.1:0", "--inbox", "127.0.0.1:0"]);
    command
}

fn with_model(url: &str) -> [(&str, &str); 2] {
    [("OPENAI_BASE_URL", url), ("DOCKET_MODEL", "writer")]
}

/// The `docket` command, on the desk's home.
fn docket(scratch: &Scratch, words: &[&str]) -> docket_tests::Ran {
    docket_tests::Ran::wait(scratch.docket(words).env("DOCKET_HOME", scratch.path("docket")).spawn().unwrap())
}

fn log(scratch: &Scratch) -> Vec<Value> {
    docket(scratch, &["audit", "export"]).exits(0).lines()
}

impl Desk {
    fn start(scratch: &Scratch, environment: &[(&str, &str)], options: &[&str]) -> Self {
        let mut command = command(scratch, environment);
        command.args(["--origin", ORIGIN, "--no-bot-check"]).args(options);
        let mut child = command.stderr(File::create(scratch.path("notes")).unwrap()).spawn().unwrap();
        let (mut output, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        let url =
            line.strip_prefix("Chat").unwrap_or_else(|| panic!("{}", scratch.read("notes"))).trim().into();
        let http = Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(false)
            .timeout(None)
            .pool_max_idle_per_host(0)
            .build()
            .unwrap();
        Self {
            child,
            _output: output,
            http,
            url,
            editor: scratch.read("editor.key"),
            client: scratch.read("client.key"),
        }
    }

    fn with_manual(self) -> Self {
        self.upload("printer.md", PRINTER);
        self
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/{path}", self.url))
    }

    fn as_editor(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, path).bearer_auth(&self.editor)
    }

    fn get(&self, path: &str) -> Value {
        reply(self.as_editor(Method::GET, path)).1
    }

    fn put(&self, name: &str, text: impl Into<Vec<u8>>) -> u16 {
        reply(self.as_editor(Method::PUT, &format!("documents/{name}")).body(text.into())).0
    }

    fn upload(&self, name: &str, text: &str) {
        assert_eq!(self.put(name, text), 202);
        self.wait_until_all_are("ready");
    }

    fn wait_until_all_are(&self, state: &str) {
        let is_so =
            || self.get("documents")["documents"].as_array().unwrap().iter().all(|one| one["state"] == state);
        eventually(state, || is_so().then_some(()));
    }

    fn complete(&self, request: &Value) -> (u16, Value) {
        reply(self.request(Method::POST, "v1/chat/completions").bearer_auth(&self.client).json(request))
    }

    /// Through the API: the reply, and the section of each citation.
    fn ask(&self, question: &str) -> (String, Vec<String>) {
        let (status, answer) = self.complete(&json!({"messages": [{"role": "user", "content": question}]}));
        assert_eq!(status, 200, "{answer}");
        let sections =
            answer["citations"].as_array().unwrap().iter().map(|one| one["section"].as_str().unwrap().into());
        (answer["choices"][0]["message"]["content"].as_str().unwrap().into(), sections.collect())
    }

    /// As the page sends it, with these headers besides. It waits for the reply to a question.
    fn visit(&self, path: &str, headers: &[(&str, &str)], body: &Value) -> (u16, Value) {
        let mut request = self.request(Method::POST, &format!("conversation/{path}")).json(body);
        let own_origin =
            [("origin", ORIGIN)].into_iter().filter(|_| headers.iter().all(|(name, _)| *name != "origin"));
        for (name, value) in own_origin.chain(headers.iter().copied()) {
            request = request.header(name, value);
        }
        let (status, shown) = reply(request);
        let Some(pass) = shown["pass"].as_str() else { return (status, shown) };
        let look = || reply(self.request(Method::GET, "conversation").header("x-visitor-pass", pass));
        let has_replies =
            |shown: &Value| shown["turns"].as_array().unwrap().iter().all(|turn| turn["text"].is_string());
        eventually("the reply comes", || Some(look()).filter(|(_, shown)| has_replies(shown)))
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
