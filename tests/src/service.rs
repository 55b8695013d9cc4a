//! A running `docket serve`, and local servers for it to talk to.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

use crate::{Ran, Scratch};

pub struct Service {
    child: Option<Child>,
    http: Client,
    pub url: String,
    /// An approver's.
    pub token: String,
}

impl Scratch {
    pub fn serve(&self, environment: &[(&str, &str)]) -> Service {
        self.home.set_up().unwrap();
        let mut command = self.docket(&["serve", "--json", "--listen", "127.0.0.1:0"]);
        Service::start(command.envs(environment.iter().copied()))
    }

    pub fn token(&self, name: &str, scope: &str) -> String {
        self.run(&["token", "create", name, "--scope", scope]).exits(0).stdout.trim().into()
    }

    /// Parks a call of `pay`, and returns its request's token.
    pub fn park(&self, arguments: &Value) -> String {
        let gate = ["gate", "--json", "--tool", "pay", "--park", "--args", "-"];
        self.run_with_input(&gate, arguments.to_string()).json()["token"].as_str().unwrap().into()
    }
}

impl Service {
    /// `command` runs `docket serve --json`.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let Ok(started) = serde_json::from_str::<Value>(&line) else { panic!("{:?}", Ran::wait(child)) };
        let text = |name: &str| started[name].as_str().unwrap_or_default().to_owned();
        let http = Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        Self { child: Some(child), http, url: text("url"), token: text("token") }
    }

    pub fn request(&self, method: Method, path: &str, token: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(token)
    }

    pub fn get(&self, path: &str, token: &str) -> (u16, Value) {
        reply(self.request(Method::GET, path, token))
    }

    pub fn post(&self, path: &str, token: &str, body: &Value) -> (u16, Value) {
        reply(self.request(Method::POST, path, token).json(body))
    }

    /// A request for approval, as it now stands.
    pub fn approval(&self, token: &str) -> Value {
        self.get(&format!("/approvals/{token}"), &self.token).1
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub fn stop(mut self) -> Ran {
        self.signal(Signal::SIGTERM);
        Ran::wait(self.child.take().unwrap())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// The status, and the body as JSON or else as a string.
pub fn reply(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    let (status, text) = (response.status().as_u16(), response.text().unwrap());
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

/// Serves `routes` on loopback until the tests end, and returns the URL.
pub fn host(routes: axum::Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || {
        tokio.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await })
    });
    url
}
