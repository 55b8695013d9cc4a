//! What a channel that sends messages has yet to say, kept true across restarts and failures.
//!
//! The store holds a notice for each request that the channel has announced and not yet closed. At
//! the start, those notices and the pending requests are the work; after that, each change is.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::approval::{Follower, Request, State};
use crate::base::error::Result;
use crate::base::ids::RequestToken;
use crate::checkpoint::Checkpoint;
use crate::store::Durability;

const OWNERS: &str = "channel";
const PLACES: &str = "channel place";
const IDLE: Duration = Duration::from_millis(100);

/// A request that may need a message. Endings sort first, and then requests by their deadline.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Work {
    is_pending: bool,
    deadline: Timestamp,
    token: RequestToken,
}

impl Work {
    fn on(request: &Request) -> Self {
        Self {
            is_pending: request.state == State::Pending,
            deadline: request.expires_at,
            token: request.token.clone(),
        }
    }
}

pub(super) struct Outbox {
    checkpoint: Checkpoint,
    /// Also the kind of its records.
    channel: &'static str,
    follower: Follower,
    work: BTreeSet<Work>,
    /// Work that is put aside, with when to take it up again.
    later: HashMap<Work, Instant>,
    /// The last change that the store says was dealt with. A restart goes on from there.
    done_until: Option<u64>,
}

impl Outbox {
    pub(super) async fn open(checkpoint: &Checkpoint, channel: &'static str) -> Result<Self> {
        let mut outbox = Self {
            checkpoint: checkpoint.clone(),
            channel,
            follower: checkpoint.approvals().follow_async().await?,
            work: BTreeSet::new(),
            later: HashMap::new(),
            done_until: None,
        };
        outbox.done_until = checkpoint.core.journal.record(PLACES, channel).await?;
        outbox.follower.seen = outbox.done_until.unwrap_or(outbox.follower.seen);
        outbox.review().await?;
        Ok(outbox)
    }

    /// Looks again at all that is open.
    pub(super) async fn review(&mut self) -> Result<()> {
        let pending = self.checkpoint.approvals().pending_as(|request| Work::on(&request)).await?;
        let channel = self.channel;
        let announced =
            self.checkpoint.core.journal.read_async(move |store| store.record_keys(channel)).await?;
        let mut announced: BTreeSet<_> = announced.into_iter().map(RequestToken::from).collect();
        for work in pending {
            announced.remove(&work.token);
            self.work.insert(work);
        }
        self.work.extend(announced.into_iter().map(|token| Work {
            is_pending: false,
            deadline: Timestamp::MIN,
            token,
        }));
        Ok(())
    }

    /// The next request that may need a message, with its notice. `None` after a short wait, if there is none.
    pub(super) async fn next<T: DeserializeOwned + Send + 'static>(
        &mut self,
    ) -> Result<Option<(Request, Option<T>)>> {
        self.work.extend(self.follower.changes().await?.iter().map(Work::on));
        let now = Instant::now();
        self.work.extend(self.later.extract_if(|_, at| *at <= now).map(|(work, _)| work));
        let Some(Work { token, .. }) = self.work.pop_first() else {
            let (channel, seen) = (self.channel, self.follower.seen);
            if self.done_until.replace(seen) != Some(seen) {
                save(&self.checkpoint, PLACES, channel, Some(seen)).await?;
            }
            tokio::time::sleep(IDLE).await;
            return Ok(None);
        };
        let notice = self.checkpoint.core.journal.record(self.channel, &token).await?;
        Ok(self.checkpoint.approvals().get_async(&token).await?.ok().map(|request| (request, notice)))
    }

    pub(super) fn retry_at(&mut self, request: &Request, time: Instant) {
        self.later.insert(Work::on(request), time);
    }

    /// `None` once nothing more is to be said about the request.
    pub(super) async fn save(
        &self,
        token: &str,
        notice: Option<impl Serialize + Send + 'static>,
    ) -> Result<()> {
        save(&self.checkpoint, self.channel, token, notice).await
    }
}

/// Keeps, or with `None` forgets, what a channel has said.
pub(super) async fn save(
    checkpoint: &Checkpoint,
    kind: &'static str,
    key: &str,
    notice: Option<impl Serialize + Send + 'static>,
) -> Result<()> {
    let key = key.to_owned();
    let work = move |transaction: &mut crate::audit::Transaction| match notice {
        Some(notice) => transaction.store.put_record(kind, &key, &notice),
        None => transaction.store.delete_record(kind, &key),
    };
    checkpoint.core.journal.write(Durability::Unsynced, work).await
}

/// Waits until no other process on this store runs the channel, so that nothing is sent twice.
pub(super) async fn take_over(checkpoint: &Checkpoint, channel: &'static str) -> Result<()> {
    let presence = checkpoint.core.shared.presence.clone();
    loop {
        let presence = presence.clone();
        let claim = move |transaction: &mut crate::audit::Transaction| {
            let me = presence.announce()?;
            let is_free = transaction
                .store
                .record::<String>(OWNERS, channel)?
                .is_none_or(|owner| owner == me || !presence.is_there(transaction.store, &owner));
            if is_free {
                transaction.store.put_record(OWNERS, channel, &me).map(|()| true)
            } else {
                Ok(false)
            }
        };
        if checkpoint.core.journal.write(Durability::Unsynced, claim).await? {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Tells of a channel's trouble on standard error, once for each spell of it, and says how long to wait.
pub(super) struct Trouble {
    channel: &'static str,
    told: String,
    failures: u32,
}

impl Trouble {
    pub(super) fn new(channel: &'static str) -> Self {
        Self { channel, told: String::new(), failures: 0 }
    }

    pub(super) fn tell(&mut self, message: &str) -> Duration {
        if self.told != message {
            let _ = writeln!(
                std::io::stderr(),
                "docket: {}: {}",
                self.channel,
                crate::rules::render::visible(
                    &crate::rules::redact::Redactor::default().text(message).excerpt(600)
                )
            );
            message.clone_into(&mut self.told);
        }
        self.failures += 1;
        Duration::from_millis(250 << self.failures.min(7)).min(Duration::from_secs(30))
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.channel);
    }
}

/// The request in plain text, with control characters escaped. Much of it is a model's.
pub(super) fn describe(request: &Request) -> String {
    let Request { agent, role, run, workspace, rendered, reason, details, .. } = request;
    let task = request.task.map(|task| format!(" on {task}")).unwrap_or_default();
    let run = run.as_ref().map(|run| format!(", in the run {run}")).unwrap_or_default();
    let mut lines =
        vec![format!("{agent} as {role}{task}, in {workspace}{run}"), String::new(), rendered.to_string()];
    // Above the call, since a long call may be cut short.
    lines.splice(1..1, request.context_line());
    lines.splice(1..1, details.replaces.iter().map(|replaces| format!("It {replaces}.")));
    lines.extend(
        details
            .parts
            .iter()
            .filter(|_| details.parts.len() > 1)
            .map(|part| format!("{} {}", if part.covered { "  allowed" } else { "  HELD   " }, part.command)),
    );
    lines.extend(
        details
            .diff
            .iter()
            .flat_map(|diff| diff.split_terminator('\n'))
            .map(|line| line.replace('\t', "    ")),
    );
    lines.extend([String::new(), reason.clone()]);
    lines.extend(details.access.iter().map(|access| format!("If approved, it gets: {access}")));
    lines.extend(request.requirements.iter().map(|needed| format!("Needs {needed}.")));
    lines.iter().map(|line| crate::rules::render::visible(line)).collect::<Vec<_>>().join("\n")
}

/// How the request ended and, after a change, whether anything ran.
pub(super) fn describe_ending(request: &Request) -> String {
    match request.result_of_change() {
        Some(result) => format!("{}. {result}", request.ending()),
        None => request.ending(),
    }
}
