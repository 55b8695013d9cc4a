//! Options and inputs that several commands share.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use std::time::Duration;

use docket_runtime::{ApprovalMode, Caller, Home, Limits, Runtime, parse_duration};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;

#[derive(clap::Args)]
#[command(next_help_heading = "Caller")]
pub struct CallerOptions {
    /// The caller's name in the log
    #[arg(long, value_name = "NAME", default_value = "agent")]
    pub agent: String,
    /// The caller's role, which policies' applies_to is matched against
    #[arg(long, default_value = "default")]
    pub role: String,
    /// The caller's working folder [default: the current folder]
    #[arg(long, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    /// The run that the call belongs to, for rules with an "after" [default: the agent's last day]
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// The lease that the call belongs to; it names the agent and the role
    #[arg(long, env = "DOCKET_LEASE", hide_env_values = true)]
    pub lease: Option<String>,
}

impl CallerOptions {
    pub fn caller(self) -> Caller {
        let caller = self.run.into_iter().fold(Caller::new(self.agent).role(self.role), Caller::run);
        let caller = self.lease.into_iter().filter(|lease| !lease.is_empty()).fold(caller, Caller::lease);
        self.workspace.into_iter().fold(caller, Caller::workspace)
    }
}

pub fn runtime(home: &Home) -> docket_runtime::Result<Runtime> {
    Runtime::builder().home(home.clone()).build()
}

/// How a request for approval is handled.
#[derive(clap::Args, Default, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Approval")]
#[serde(default)]
pub struct ApprovalOptions {
    /// How long a request stays open, such as 30s or 15m [default: 120s, or 12h if parked]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Do not wait: leave the request open, and run this again later to pick up the answer
    #[arg(long)]
    park: bool,
    /// Nobody is there to ask: refuse what needs a person
    #[arg(long, conflicts_with = "park")]
    unattended: bool,
}

impl ApprovalOptions {
    pub fn apply(&self, caller: Caller) -> Caller {
        let caller = match (self.park, self.unattended) {
            (true, _) => caller.approval(ApprovalMode::Park),
            (_, true) => caller.approval(ApprovalMode::Refuse),
            _ => caller,
        };
        self.timeout.into_iter().fold(caller, Caller::timeout)
    }
}

/// Ends at SIGINT or SIGTERM, which from now on no longer end the process by themselves.
pub fn interrupted() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A signal drops the future, which withdraws its request and ends its command.
pub async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    tokio::select! {
        () = interrupted()? => Err(Failure::no("REFUSED [run_cancelled]: interrupted, so the call is withdrawn")),
        done = work => Ok(done),
    }
}

pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let ago = || Timestamp::now().checked_sub(parse_duration(text).ok()?).ok();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or_else(|| "write a time such as 2026-01-05, 2026-01-05T10:00Z, or 2h for two hours ago".into())
}

/// `-` is standard input.
pub fn open(path: &Path) -> Result<Box<dyn BufRead>, Failure> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::with_capacity(256 << 10, File::open(path).map_err(unreadable(path))?)))
}

pub fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::trouble(format_args!("cannot read {}: {error}", path.display()))
}

/// Reads a little more than `most` bytes at most, which is enough for whoever checks the limit to refuse it.
pub fn read_text(path: &Path, most: usize) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    open(path)?.take((most as u64).saturating_add(1)).read_to_end(&mut bytes).map_err(unreadable(path))?;
    if bytes.len() > most {
        return Ok(String::from_utf8_lossy(&bytes).into_owned());
    }
    String::from_utf8(bytes)
        .map_err(|_| Failure::trouble(format_args!("{} is not UTF-8 text; save it as UTF-8", path.display())))
}

/// The JSON of `--args`: itself, `-` for standard input, or `@FILE`.
pub fn arguments(given: String, limits: &Limits) -> Result<String, Failure> {
    match given.strip_prefix('@').or((given == "-").then_some("-")) {
        Some(path) => read_text(Path::new(path), limits.argument_bytes),
        None => Ok(given),
    }
}

/// Replaces a file all at once. A new one is for its owner alone.
pub fn save_json(file: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    std::fs::create_dir_all(folder)?;
    let new = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&new, serde_json::to_string_pretty(value)? + "\n")?;
    if let Ok(old) = file.metadata() {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    Ok(new.persist(file).map(drop)?)
}
