//! Databases on a real PostgreSQL server.

use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Scratch, repository};

/// The server in `DOCKET_TEST_POSTGRES`, as `tests/postgres start` printed it. `.ci/run` starts one.
pub fn postgres() -> Option<String> {
    let url = std::env::var("DOCKET_TEST_POSTGRES").ok();
    assert!(
        url.is_some() || std::env::var_os("DOCKET_TEST_ALL").is_none(),
        "DOCKET_TEST_POSTGRES is not set"
    );
    if url.is_none() {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(
            std::io::stderr(),
            "skipped: {test} needs PostgreSQL; set DOCKET_TEST_POSTGRES to what `tests/postgres start FOLDER` prints"
        );
    }
    url
}

/// The same address, for a client that does not check certificates.
pub fn without_tls(url: &str) -> &str {
    url.split('?').next().unwrap()
}

pub async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, connection) =
        tokio_postgres::connect(without_tls(url), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

pub fn run_sql(url: &str, sql: &str) {
    let tokio = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let run = || tokio().block_on(async { connect(url).await.batch_execute(sql).await.unwrap() });
    std::thread::scope(|threads| threads.spawn(run).join().unwrap());
}

/// The URL of a new, empty database.
pub fn new_database(server: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    run_sql(server, &format!("CREATE DATABASE {name}"));
    server.replacen("/postgres?", &format!("/{name}?"), 1)
}

impl Scratch {
    pub fn on_database(url: &str) -> Self {
        let scratch = Self::default();
        Self { home: scratch.home.with_database(url), database_url: Some(url.to_owned()), ..scratch }
    }

    /// Changes the store behind docket's back.
    pub fn tamper(&self, sql: &str) {
        match &self.database_url {
            Some(url) => run_sql(url, sql),
            None => self.database().execute_batch(sql).unwrap(),
        }
    }
}

/// A server of one test's own, which it may crash.
pub struct OwnServer {
    folder: tempfile::TempDir,
    pub url: String,
}

impl OwnServer {
    pub fn start() -> Self {
        let mut server = Self { folder: tempfile::tempdir().unwrap(), url: String::new() };
        server.url = server.control("start");
        server
    }

    /// Starts PgBouncer before it, and gives that URL.
    pub fn pool(&self, mode: &str) -> String {
        self.script("pool", &[mode])
    }

    /// One of the files that `tests/postgres` has made.
    pub fn file(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn control(&self, action: &str) -> String {
        self.script(action, &[])
    }

    fn script(&self, action: &str, rest: &[&str]) -> String {
        let output = Command::new(repository().join("tests/postgres"))
            .arg(action)
            .arg(self.folder.path())
            .args(rest)
            .output()
            .unwrap();
        assert!(output.status.success() || action == "stop", "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.control("stop");
    }
}

/// Runs each `async fn(Scratch)` as two tests, one on each store.
#[macro_export]
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                super::$test($crate::Scratch::default()).await;
            }

            #[tokio::test]
            async fn postgres() {
                let Some(server) = $crate::postgres() else { return };
                super::$test($crate::Scratch::on_database(&$crate::new_database(&server))).await;
            }
        }
    )*};
}
