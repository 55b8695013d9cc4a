//! Takes a host's event to the checkpoint, and words the reply. Whatever goes wrong, the reply is a denial.

pub(super) mod after;
pub(super) mod before;
mod duplicates;
pub(super) mod event;
pub(super) mod handover;
mod outline;
pub(super) mod reply;
mod rewrite;
mod transcript;
mod user_prompt;

use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::sys::signal;
use serde_json::Value;

use super::agents::claude_code::skills;
use super::tools::{self, TranslatedCall};
use super::{Fault, HookOptions, Host};
use crate::api::Backend;
use crate::base::error::Result;
use crate::base::home::Home;
use crate::base::json_size::JsonSize;
use crate::base::settings::Config;
use crate::checkpoint::{Caller, Checkpoint, Rehearsal};
use crate::exec::sandbox::git::workspace_for;
use crate::rules::policy::PolicySet;
use event::{Event, Phase, SESSION_END, TYPED_COMMAND, USER_PROMPT};
use outline::outline;
use reply::Permission;

const LARGEST_EVENT_MIB: usize = 64;
/// A call is read in several ways, and under the host's rules too.
const COPIES_OF_AN_EVENT: usize = 8;
/// A first snapshot that takes longer goes on at the next call.
const LONGEST_SNAPSHOT: Duration = Duration::from_secs(60);

type Opener = dyn Fn(&Home) -> Result<Checkpoint> + Send + Sync;

/// Answers one event of a host.
///
/// It expects to run in a process that the host has started: it reads the host's variables from its own
/// environment, and the rules on the host's command line from its parent process.
pub struct HostHook {
    pub(super) host: Host,
    pub(super) home: Home,
    pub(super) options: HookOptions,
    open: Box<Opener>,
    /// The longest wait for a person.
    longest_wait: Duration,
    fallback: Fallback,
}

/// The reply for when a [`HostHook`] gives none, because it is late, is cancelled or panics.
/// A host runs the tool if its hook says nothing, so give it this instead.
#[derive(Clone)]
pub struct Fallback {
    host: Host,
    due_after: Duration,
    /// Unset for a call that has yet to run, and until the event has been read.
    to_stop: Arc<OnceLock<ToStop>>,
}

/// What a denial has to stop, since a host ignores a reply in the wrong form.
enum ToStop {
    Result(Value),
    TypedCommand,
    /// The session is over, or the event only reports a prompt.
    Nothing,
}

impl Fallback {
    /// How long the hook may take. This is a little less than the host waits.
    pub fn due_after(&self) -> Duration {
        self.due_after
    }

    /// The reply that stops the call, or withholds its result, for this reason.
    pub fn denial(&self, why: impl std::fmt::Display) -> Option<Value> {
        let why = format!("REFUSED [gate_failed]: {why}");
        match self.to_stop.get() {
            Some(ToStop::TypedCommand) => Some(skills::stop_typed_command(&why)),
            Some(ToStop::Nothing) => None,
            Some(ToStop::Result(result)) => {
                let why = format!("{why}. The tool did run; only its result is withheld");
                Some(self.host.reply_after(result, Err(why)))
            }
            None => self.host.reply_before(Permission::Deny(why), None),
        }
    }

    /// From now on, if this process aborts, as it does when memory runs out, it exits with the status that
    /// every host takes for a denial. Any other status would let the tool run.
    #[allow(unsafe_code, reason = "only a signal handler still runs after an abort")]
    pub fn deny_on_abort() {
        use nix::libc;
        extern "C" fn deny(_: libc::c_int) {
            const WHY: &[u8] = b"REFUSED [gate_failed]: docket could not go on; if it ran out of memory, send less in one call, or raise the cap on its memory\n";
            // SAFETY: both calls may be made in a signal handler, and the text is static.
            unsafe {
                libc::write(libc::STDERR_FILENO, WHY.as_ptr().cast(), WHY.len());
                libc::_exit(2);
            }
        }
        // SAFETY: the handler touches no state.
        let _ = unsafe { signal::signal(signal::SIGABRT, signal::SigHandler::Handler(deny)) };
    }

    fn note_what_to_stop(&self, event: &Event) {
        let to_stop = match &event.phase {
            Phase::After(Ok(result)) => ToStop::Result(result.clone()),
            Phase::Before if event.tool == TYPED_COMMAND => ToStop::TypedCommand,
            Phase::Before if [SESSION_END, USER_PROMPT].contains(&event.tool.as_str()) => ToStop::Nothing,
            _ => return,
        };
        _ = self.to_stop.set(to_stop);
    }
}

/// An event that could not be read whole.
struct Unreadable {
    why: Fault,
    /// The reference of its call, if that has run already.
    finished_call: Option<String>,
}

impl HostHook {
    /// `open` gives the home's checkpoint. It is not called if a server or a worker decides.
    pub fn new(
        host: Host,
        home: Home,
        options: HookOptions,
        open: impl Fn(&Home) -> Result<Checkpoint> + Send + Sync + 'static,
    ) -> Self {
        let limit = options.host_timeout.unwrap_or(Duration::from_secs(host.profile().timeout_seconds));
        let margin = (limit / 10).min(Duration::from_secs(5));
        let fallback = Fallback { host, due_after: limit - margin, to_stop: Arc::default() };
        // A home that was moved or mistyped would otherwise be made anew, with no rules.
        let home = home.existing();
        Self { host, home, options, open: Box::new(open), longest_wait: limit - 2 * margin, fallback }
    }

    /// What to tell the host if this hook does not reply.
    pub fn fallback(&self) -> Fallback {
        self.fallback.clone()
    }

    /// The JSON to give the host for this event. With `None`, give it nothing, and it goes on as it would without docket.
    pub async fn reply(self, event: &str) -> Option<Value> {
        self.reply_from(&mut event.as_bytes()).await
    }

    /// Like [`Self::reply`], for an event of any size. It reads the event, and blocks for that, before it returns.
    pub fn reply_from(self, input: &mut dyn Read) -> impl Future<Output = Option<Value>> + use<> {
        let event = self.read_event(input);
        async move { self.reply_to(event).await.unwrap_or_else(|fault| self.fallback.denial(fault)) }
    }

    async fn reply_to(&self, event: Result<Option<Event>, Unreadable>) -> Result<Option<Value>, Fault> {
        if let Some(endpoint) = Backend::of_worker() {
            // On any event at all, since this is how `docket work` knows that the hook is in place.
            endpoint?.person().await?;
        }
        let event = match event {
            Ok(Some(event)) => event,
            Ok(None) => return Ok(None),
            Err(Unreadable { why, finished_call }) => {
                if let Some(reference) = finished_call {
                    let outcome = Err(format!("its result was withheld: {why}"));
                    // The denial withholds the result, whether or not docket knows its call.
                    let backend = self.backend()?;
                    let _ = backend.report(Some(&self.identity()), &reference, outcome.into()).await;
                }
                return Err(why);
            }
        };
        if self.uses_own_home() {
            self.home.check_exists()?;
        }
        if event.tool == SESSION_END {
            return self.end_session(&event).await.map(|()| None);
        }
        if event.tool == USER_PROMPT {
            self.note_user_prompt(&event).await?;
            return Ok((self.host == Host::Cursor).then(|| serde_json::json!({"continue": true})));
        }
        let abstention =
            self.host.reply_before(Permission::Abstain, None).filter(|_| event.phase == Phase::Before);
        if self.leaves_it_to_another_hook(&event) {
            return Ok(abstention);
        }
        if event.tool == TYPED_COMMAND {
            return self.before_typed_command(&event).await;
        }
        let readings = tools::translate(self.host.sender_of(&event), &event);
        match (&event.phase, readings.first()) {
            (_, None) => Ok(abstention),
            (Phase::Before, Some(_)) => self.before(&event, readings).await,
            (Phase::After(result), Some(call)) => self.after(&event, call, result).await,
        }
    }

    /// Ends the conversation's run. A worker ends its own runs, and under a server no command is in docket's sandbox.
    async fn end_session(&self, event: &Event) -> Result<(), Fault> {
        if self.uses_own_home() {
            let caller = self.identity().workspace(self.workspace(event)).run(&event.session);
            (self.open)(&self.home)?.end_run(&caller).await?;
        }
        Ok(())
    }

    /// `None` for an event that docket has no use for.
    fn read_event(&self, input: &mut dyn Read) -> Result<Option<Event>, Unreadable> {
        let broken = |error: std::io::Error| Unreadable { why: error.into(), finished_call: None };
        let (mut bytes, most) = (Vec::new(), LARGEST_EVENT_MIB << 20);
        Read::take(&mut *input, most as u64 + 1).read_to_end(&mut bytes).map_err(broken)?;
        let parsed = match bytes.len() > most {
            true => {
                Err(format!("the event is over the limit of {LARGEST_EVENT_MIB} MiB; ask for less at a time"))
            }
            false => self.check_size(&bytes).and_then(|()| {
                let text = std::str::from_utf8(&bytes);
                Event::parse(
                    self.host,
                    text.map_err(|error| format!("the event is not UTF-8 text ({error})"))?,
                )
            }),
        };
        let why = match parsed {
            Ok(event) => return Ok(event.inspect(|event| self.fallback.note_what_to_stop(event))),
            Err(why) => why.into(),
        };
        // The event's outline still says what the denial must stop.
        let outline = outline(bytes.as_slice().chain(input)).map_err(broken)?;
        let event = Event::parse(self.host, &outline).ok().flatten();
        let event = event.inspect(|event| self.fallback.note_what_to_stop(event));
        let finished_call = event.filter(|event| event.phase != Phase::Before).map(|event| event.reference());
        Err(Unreadable { why, finished_call })
    }

    /// A hook that ran out of memory would give no reply, and its host would then run the tool.
    fn check_size(&self, event: &[u8]) -> Result<(), String> {
        let size = JsonSize::of_text(event);
        let within_limit = match size.needs_settings() {
            true => size.check_limit(&self.home.config().unwrap_or_default().limits),
            false => Ok(()),
        };
        let fits = within_limit.and_then(|()| size.check_room(COPIES_OF_AN_EVENT));
        fits.map_err(|fault| format!("the event holds {fault}"))
    }

    pub(super) fn backend(&self) -> Result<Backend> {
        Backend::choose(self.options.server.as_deref(), || (self.open)(&self.home))?
            .keeping_snapshots(&self.home)
    }

    /// False if a server or a worker decides.
    pub(super) fn uses_own_home(&self) -> bool {
        Backend::of_worker().is_none() && self.options.server.as_deref().is_none_or(str::is_empty)
    }

    /// For asking what the rules would say, with no entry in the log. A server's rules are not known here.
    fn rehearsal(&self, backend: &Backend) -> Result<Rehearsal> {
        Ok(match backend {
            Backend::Local(checkpoint) => {
                Rehearsal::new(checkpoint.policies()?, checkpoint.config().clone(), Some(&self.home))
            }
            _ => Rehearsal::new(PolicySet::parse(&[])?, Config::default(), None),
        })
    }

    fn agent(&self) -> &str {
        self.options.agent.as_deref().unwrap_or(self.host.name())
    }

    /// Who makes the calls. A lease names another agent and role, so every step must bring it.
    fn identity(&self) -> Caller {
        let caller = Caller::new(self.agent()).role(&self.options.role);
        // A held call takes a snapshot before its wait and another after it, and the person needs time too.
        let caller = caller.snapshot_time_limit(LONGEST_SNAPSHOT.min(self.longest_wait / 4));
        match std::env::var("DOCKET_LEASE") {
            Ok(lease) if !lease.is_empty() => caller.lease(lease),
            _ => caller,
        }
    }

    /// Who makes this call, and where.
    pub(super) fn caller(&self, event: &Event, call: &TranslatedCall) -> Caller {
        self.identity()
            .workspace(self.workspace(event))
            .folder(event.folder.join(&call.folder))
            .run(&event.session)
    }

    pub(super) fn workspace(&self, event: &Event) -> PathBuf {
        self.options.workspace.clone().unwrap_or_else(|| workspace_for(&event.project))
    }
}
