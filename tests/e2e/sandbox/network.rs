//! The proxy, against registries and sites that the test serves on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use docket_tests::{Ran, is_installed};
use serde_json::{Value, json};

use super::Project;

/// A web server that answers with the files of a folder, and keeps the head of each request.
struct Site {
    port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn of(project: &Project) -> Self {
        project.scratch.write("site/page", "the page\n");
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), project.scratch.path("site"));
        let site = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = site.requests.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let head = head_of(&client);
                let path = head.split(' ').nth(1).unwrap_or("/").trim_matches('/');
                let body = std::fs::read(folder.join(path))
                    .or_else(|_| std::fs::read(folder.join(path).join("index")));
                let kind = if path.starts_with("simple") { "text/html" } else { "application/json" };
                let (status, body) = body.map_or((404, Vec::new()), |body| (200, body));
                requests.lock().unwrap().push(head);
                let _ = write!(
                    client,
                    "HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                    body.len()
                );
                let _ = client.write_all(&body);
            }
        });
        site
    }

    fn seen(&self) -> String {
        self.requests.lock().unwrap().concat().to_lowercase()
    }
}

fn head_of(client: &TcpStream) -> String {
    let lines = BufReader::with_capacity(1, client).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).map(|line| line + "\n").collect()
}

/// The user's own proxy. It leads every name to `port`, and keeps what it was asked for.
fn company_proxy(port: u16) -> Site {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
    let requests = site.requests.clone();
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            requests.lock().unwrap().push(head_of(&near));
            let mut far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let (mut from_near, mut to_far) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from_near, &mut to_far));
            std::thread::spawn(move || {
                std::io::copy(&mut far, &mut near).and_then(|_| near.shutdown(std::net::Shutdown::Both))
            });
        }
    });
    site
}

fn with_downloads() -> impl Iterator<Item = Project> {
    Project::with_namespaces()
        .inspect(|project| _ = project.scratch.run(&["policies", "add", "coding-packages"]).exits(0))
}

fn with_curl() -> impl Iterator<Item = Project> {
    with_downloads().filter(|_| is_installed("curl"))
}

impl Project {
    fn add_rule(&self, rule: Value) {
        self.scratch.write("home/policies/hosts.json", rule.to_string());
    }

    fn build_with(&self, variables: &[(&str, String)], body: &str) -> Ran {
        self.script(body);
        let mut command = self.docket(&["--unattended", "--run", "one", "-c", "./build.sh"]);
        Ran::wait(command.envs(variables.iter().cloned()).spawn().unwrap())
    }
}

#[test]
fn npm_and_pip_download_from_the_users_mirror_and_cannot_publish() {
    for project in with_downloads().filter(|_| is_installed("npm") && is_installed("python3")) {
        let (site, scratch) = (Site::of(&project), &project.scratch);
        let mirror = format!("127.0.0.1:{}", site.port);
        scratch.write("made/package/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
        for name in ["METADATA", "WHEEL", "RECORD"] {
            scratch.write(
                &format!("made/dep-1.0.dist-info/{name}"),
                "Wheel-Version: 1.0\nMetadata-Version: 2.1\nName: dep\nVersion: 1.0\n",
            );
        }
        project.outside("cd ../made; tar czf ../site/dep.tgz package; python3 -m zipfile -c ../site/dep-1.0-py3-none-any.whl dep-1.0.dist-info");
        let version = json!({"name": "dep", "version": "1.0.0", "dist": {"tarball": format!("http://{mirror}/dep.tgz")}});
        scratch.write(
            "site/dep",
            json!({"name": "dep", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
                .to_string(),
        );
        scratch.write("site/simple/dep/index", r#"<a href="/dep-1.0-py3-none-any.whl">dep</a>"#);
        scratch.write("user/.npmrc", format!("\u{feff}registry = http://{mirror}/\r\n//{mirror}/:_authToken=token-material\r\nupdate-notifier=false\r\n"));
        scratch.write("ws/package.json", r#"{"name": "mine", "version": "1.0.0"}"#);
        let index = [("PIP_INDEX_URL", format!("http://me:password-material@{mirror}/simple"))];
        let install = "npm install dep && python3 -m pip download -q --disable-pip-version-check dep && cat ~/.npmrc && env";
        let ran = project.build_with(&index, install).exits(0);
        assert!(!ran.stdout.contains("material") && !ran.stderr.contains("docket:"), "{ran:?}");
        assert!(
            scratch.path("ws/node_modules/dep").exists()
                && scratch.path("ws/dep-1.0-py3-none-any.whl").exists()
        );
        assert!(
            site.seen().contains("bearer token-material") && site.seen().contains("authorization: basic")
        );
        let publish = format!("npm publish --//{mirror}/:_authToken=stolen");
        project.build_with(&[], &publish).exits(1).says("PUT 127.0.0.1").says("--host");
        assert!(
            site.seen()
                .lines()
                .filter(|line| line.ends_with("http/1.1"))
                .all(|line| line.starts_with("get "))
        );
        assert_eq!(scratch.run(&["report", "one", "--json"]).json()["hosts"], json!(["127.0.0.1"]));
    }
}

#[test]
fn a_registry_gets_nothing_but_plain_downloads() {
    for project in with_curl() {
        let site = Site::of(&project);
        let (url, mirror) = (
            format!("http://localhost:{}/page", site.port),
            [("UV_DEFAULT_INDEX", format!("http://localhost:{}", site.port))],
        );
        let options = [
            "-d x",
            "-X GET -d x",
            "-X GET -H 'Transfer-Encoding: chunked' -d x",
            "-X DELETE",
            "-H 'Upgrade: websocket'",
            "-H 'X-HTTP-Method-Override: PUT'",
            "-G -d _method=put",
        ];
        for way in ["", "--noproxy ''", "--noproxy '' --proxytunnel"] {
            for options in options {
                project
                    .build_with(&mirror, &format!("curl -fs {way} {options} {url}"))
                    .exits(22)
                    .says("was not sent");
            }
            assert_eq!(site.requests.lock().unwrap().drain(..).len(), 0);
            project
                .build_with(&mirror, &format!("curl -fs {way} -H 'Host: other.test' {url}"))
                .exits(0)
                .says("the page");
            assert!(site.requests.lock().unwrap().drain(..).all(|head| !head.contains("other.test")));
        }
    }
}

#[test]
fn the_workspaces_settings_make_no_registry() {
    for project in with_curl() {
        let site = Site::of(&project);
        let settings =
            project.scratch.write("ws/.npmrc", format!("registry=http://127.0.0.1:{}/", site.port));
        let variables = [("NPM_CONFIG_USERCONFIG", settings.display().to_string())];
        project
            .build_with(&variables, &format!("curl -fs --noproxy '' 127.0.0.1:{}/page", site.port))
            .exits(22)
            .says("--host 127.0.0.1");
        assert_eq!(site.seen(), "");
    }
}

#[test]
fn it_works_behind_the_users_proxy_and_authority() {
    for project in with_curl().filter(|_| is_installed("python3")) {
        project.scratch.write("site/page", "the page\n");
        project.outside(
            "cd ..; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $new -subj /CN=company -keyout ca.key -out user/ca.pem
            $new -subj /CN=site -CA user/ca.pem -CAkey ca.key -keyout site.key -out site.pem \
              -addext subjectAltName=DNS:mirror.test,DNS:api.test -addext basicConstraints=CA:FALSE",
        );
        let serve = "import http.server as h, ssl
server, tls = h.ThreadingHTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('../site.pem', '../site.key')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(f'{server.server_port:5}', end='', flush=True); server.serve_forever()";
        let mut server = project
            .scratch
            .command("python3")
            .args(["-c", serve])
            .current_dir(project.scratch.path("site"))
            .spawn()
            .unwrap();
        let mut port = [0; 5];
        server.stdout.take().unwrap().read_exact(&mut port).unwrap();
        let proxy = company_proxy(str::from_utf8(&port).unwrap().trim().parse().unwrap());
        project.scratch.write(
            "user/.config/pip/pip.conf",
            "[global]\nextra-index-url =\n    https://mirror.test/simple\n",
        );
        let variables = [
            ("HTTPS_PROXY", format!("http://me:proxy-material@127.0.0.1:{}", proxy.port)),
            ("SSL_CERT_FILE", project.scratch.path("user/ca.pem").display().to_string()),
        ];
        let python =
            "python3 -c 'import urllib.request as u; print(u.urlopen(\"https://mirror.test/page\").read())'";
        // The last of these knows nothing of proxies.
        for line in
            ["curl -fsS https://mirror.test/page", python, "curl -fsS --noproxy '*' https://mirror.test/page"]
        {
            project.build_with(&variables, line).exits(0).says("the page");
        }
        project
            .build_with(&variables, "curl -fs -d x https://mirror.test/page")
            .exits(22)
            .says("POST mirror.test");
        assert!(
            !project
                .build_with(&variables, "env; cat $SSL_CERT_FILE | grep KEY-; true")
                .stdout
                .contains("material")
        );
        // Without the user's authority, the proxy does not trust the mirror either.
        project
            .build_with(&variables[..1], "curl -fs https://mirror.test/page")
            .exits(22)
            .says("could not reach");

        project
            .build_with(&variables, "curl -fs https://api.test/page | tail")
            .exits(0)
            .says("--host api.test");
        project.add_rule(
            json!({"id": "api", "match": {"type": "host", "names": ["api.test"]}, "action": "allow"}),
        );
        project
            .build_with(&variables, "curl -fsv https://api.test/page")
            .exits(0)
            .says("the page")
            .says("CN=company");
        assert!(
            proxy.seen().contains("connect api.test:443")
                && proxy.seen().contains("proxy-authorization: basic")
        );
        server.kill().and_then(|()| server.wait()).unwrap();
    }
}

#[test]
fn a_person_opens_one_host_for_one_command_unless_a_rule_blocks_it() {
    for project in with_curl() {
        let (site, other) = (Site::of(&project), Site::of(&project));
        let get = |site: &Site| format!("curl -fs --noproxy '' -X POST localhost:{}/page", site.port);
        let asking = ["--run", "one", "--host", &format!("localhost:{}", site.port), "-c", "./build.sh"];
        project.script(&format!("{} && ! {}", get(&site), get(&other)));
        let (shown, ran) = project.approved(&asking, || {});
        assert!(shown.contains("the host localhost:") && ran.exits(0).stdout == "the page\n", "{shown}");
        project.build_in("one", &get(&site)).exits(22);
        project.add_rule(
            json!({"id": "never", "match": {"type": "host", "names": ["localhost"]}, "action": "block"}),
        );
        project.approved(&asking, || {}).1.exits(22).says("policy 'never'");
        assert!(site.requests.lock().unwrap().len() == 1 && other.seen().is_empty());
    }
}

#[test]
fn gos_registry_serves_the_modules_that_the_project_already_had() {
    for project in with_curl() {
        let site = Site::of(&project);
        project.scratch.write("ws/go.sum", "had.test/lib v1.0.0 h1:x\n");
        project.outside("git add -A && git commit -qm modules && echo 'new.test/lib v1.0.0 h1:x' >> go.sum");
        let mirror = [("GOPROXY", format!("http://127.0.0.1:{}/go,direct", site.port))];
        let ask =
            "for m in github.com/a/b had.test/lib new.test/lib; do curl -s ${GOPROXY%,*}/$m/@v/list; done";
        project.build_with(&mirror, ask).says("no known forge: new.test/lib");
        assert!(
            site.seen().contains("github.com/a/b")
                && site.seen().contains("had.test")
                && !site.seen().contains("new.test")
        );
    }
}
