//! Listing and answering requests. Every channel goes through here.

use std::sync::Arc;

use super::take::{take_answer, take_lasting};
use super::{Changes, LastingAnswer, Lasts, Presence, Request, State, StoredRequest};
use crate::audit::{Journal, Transaction};
use crate::base::clock::Clock;
use crate::base::error::Result;
use crate::base::ids::RequestToken;
use crate::rules::redact::{Redacted, Redactor};
use crate::store::{Durability, Store, block_on};

const LONGEST_REASON: usize = 2000;
const LONGEST_CHANGE: usize = 64 << 10;

type EndLeases = Arc<dyn Fn(&mut Transaction) -> Result<()> + Send + Sync>;

/// The requests of every process that shares the store.
#[derive(Clone)]
pub struct Approvals {
    pub(crate) journal: Arc<Journal>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) redactor: Redactor,
    pub(crate) clock: Clock,
    /// Ends the leases that have run out, and with them their requests.
    pub(crate) end_leases: EndLeases,
}

/// A person's answer. The channel that takes it vouches for who they are.
#[derive(Debug, Clone)]
pub struct Answer {
    pub(crate) grant: bool,
    by: String,
    pub(crate) reason: Option<String>,
    pub(crate) changes: Changes,
    /// With the id of the offer that the person was shown.
    pub(crate) lasting: Option<(Lasts, String)>,
}

impl Answer {
    /// Yes, from this person.
    pub fn grant(by: impl Into<String>) -> Self {
        Self { grant: true, by: by.into(), reason: None, changes: Changes::new(), lasting: None }
    }

    /// No, from this person.
    pub fn deny(by: impl Into<String>) -> Self {
        Self { grant: false, ..Self::grant(by) }
    }

    /// Makes a grant one for the call with these arguments changed. That call is judged again from the start.
    #[must_use]
    pub fn changing(self, changes: Changes) -> Self {
        Self { changes, ..self }
    }

    /// Makes a grant last, by saving the rules that [`Request::describe_rule`] gives for `shown`. Show them first.
    #[must_use]
    pub fn lasting(self, lasts: Lasts, shown: &Request) -> Self {
        self.for_offer(lasts, shown.details.offer.as_ref().map_or("", |offer| &offer.id))
    }

    pub(crate) fn for_offer(self, lasts: Lasts, id: &str) -> Self {
        Self { lasting: Some((lasts, id.into())), ..self }
    }

    /// Reads `amount=50` as a change. A value that is not JSON is text.
    pub fn parse_change(text: &str) -> Result<(String, serde_json::Value), String> {
        let (name, value) = text
            .split_once('=')
            .filter(|(name, _)| !name.trim().is_empty())
            .ok_or("write a change as NAME=VALUE, such as amount=50")?;
        Ok((name.trim().to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.trim().into())))
    }

    /// Adds a reason. A denial's reason reaches the model.
    #[must_use]
    pub fn because(mut self, reason: impl Into<String>) -> Self {
        self.reason = Some(reason.into()).filter(|reason| !reason.trim().is_empty());
        self
    }
}

/// An answer that stands.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Answered {
    /// The request afterwards. It is still pending if more people must approve.
    pub request: Request,
    /// Whether the same answer had been given already.
    pub repeated: bool,
    /// What an answer for a run or a project has saved.
    #[serde(default)]
    pub saved: Option<LastingAnswer>,
    /// The other requests that it covers, which no longer wait.
    #[serde(default)]
    pub released: Vec<RequestToken>,
    /// The policy file that an answer for always has saved.
    #[serde(skip)]
    pub file: Option<std::path::PathBuf>,
}

impl Answered {
    pub(super) fn of(request: Request, repeated: bool) -> Self {
        Self { request, repeated, saved: None, released: Vec::new(), file: None }
    }
}

/// Why an answer was not taken.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Rejected {
    /// No request has this token or prefix.
    #[error("no request has that token; `docket approvals` lists the pending ones")]
    NotFound,
    /// No lasting answer has this id.
    #[error("no answer has that id; `docket answers` lists those in force")]
    NoSuchAnswer,
    /// Several have this prefix.
    #[error("several requests start with that ({}); give more of the token", .0.join(", "))]
    Ambiguous(Vec<String>),
    /// It has already ended another way.
    #[error("{} was already {}{}", .0.token, .0.ending(), if matches!(.0.state, State::Granted | State::Changed) { "" } else { "; nothing will run" })]
    Ended(Box<Request>),
    /// The change cannot be made; the request stays open.
    #[error("{0}")]
    BadChange(String),
    /// The answer cannot last; the request stays open.
    #[error("{0}")]
    NoRule(String),
    /// An answer that was to last came after the request had ended.
    #[error("{} was already {}, so no rule was saved", .0.token, .0.ending())]
    TooLate(Box<Request>),
    /// The person is not among its approvers.
    #[error("{person} may not answer {}; it needs {}", request.token, request.requirements.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "))]
    NotAnApprover {
        /// Who tried.
        person: Redacted,
        /// What they tried to answer.
        request: Box<Request>,
    },
}

impl Approvals {
    /// The requests that can be answered now, oldest first. Any that are overdue are ended on the way.
    pub async fn pending(&self) -> Result<Vec<Request>> {
        self.pending_as(|request| request).await
    }

    /// The same, keeping only what `keep` takes from each. Requests can be large, so it reads one at a time.
    pub(crate) async fn pending_as<T>(&self, keep: impl Fn(Request) -> T) -> Result<Vec<T>> {
        self.end_due_leases().await?;
        let now = self.clock.now();
        let (mut due, mut pending) = (Vec::new(), Vec::new());
        for token in self.journal.read_async(|store| store.tokens_due_by(i64::MAX)).await? {
            let presence = self.presence.clone();
            let load = move |store: &Store| {
                let stored = StoredRequest::load(store, &token)?;
                Ok(stored.map(|stored| (stored.due_ending(store, now, &presence).is_some(), stored)))
            };
            let Some((is_due, stored)) = self.journal.read_async(load).await? else { continue };
            if is_due {
                due.push(stored.request.token);
            } else if stored.request.state == State::Pending {
                let age = (stored.request.requested_at, stored.request.call.clone());
                pending.push((age, keep(stored.request)));
            }
        }
        self.settle(due).await?;
        pending.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(pending.into_iter().map(|(_, kept)| kept).collect())
    }

    /// Blocks until the store answers. Async code uses [`Self::count_pending_async`], which gives the same.
    pub fn count_pending(&self) -> Result<u64> {
        block_on(self.count_pending_async())
    }

    /// How many requests are pending.
    pub async fn count_pending_async(&self) -> Result<u64> {
        self.journal.read_async(Store::count_pending).await
    }

    /// Ends the requests that are overdue or whose caller has gone, at a cost that does not grow with the rest.
    pub(super) async fn sweep(&self) -> Result<()> {
        self.end_due_leases().await?;
        let (now, presence) = (self.clock.now().as_millisecond(), self.presence.clone());
        let find_due = move |store: &Store| {
            let mut due = store.tokens_due_by(now)?;
            let mut last = String::new();
            while let Some(waiter) = store.waiter_after(&last)? {
                if !presence.is_there(store, &waiter) {
                    due.extend(store.tokens_of_waiter(&waiter)?);
                }
                last = waiter;
            }
            Ok(due)
        };
        self.settle(self.journal.read_async(find_due).await?).await
    }

    pub(crate) async fn end_due_leases(&self) -> Result<()> {
        loop {
            let now = self.clock.now().as_millisecond();
            if self.journal.read_async(move |store| store.due_tasks(now)).await?.is_empty() {
                break;
            }
            let end_leases = self.end_leases.clone();
            let end = move |transaction: &mut Transaction| {
                let before = transaction.last_seq();
                end_leases(transaction).map(|()| transaction.last_seq() > before)
            };
            if !self.journal.write(Durability::Unsynced, end).await? {
                break;
            }
        }
        Ok(())
    }

    async fn settle(&self, tokens: Vec<RequestToken>) -> Result<()> {
        if tokens.is_empty() {
            return Ok(());
        }
        let presence = self.presence.clone();
        let settle_all = move |transaction: &mut Transaction| {
            for token in tokens {
                StoredRequest::load(transaction.store, &token)?
                    .map_or(Ok(()), |mut stored| stored.settle(transaction, &presence))?;
            }
            Ok(())
        };
        self.journal.write(Durability::Unsynced, settle_all).await
    }

    /// Logs an attempt to answer by someone whom a channel does not know.
    pub async fn note_stranger(&self, token: &str, who: &str) -> Result<()> {
        let (token, who) = (token.to_owned(), self.redactor.text(who).excerpt(200));
        let work = move |transaction: &mut Transaction| {
            find(transaction.store, &token)?
                .map_or(Ok(()), |stored| stored.record(transaction, &who, "approval.unauthorised", None))
        };
        self.journal.write(Durability::Unsynced, work).await
    }

    /// Blocks until the store answers. Async code uses [`Self::get_async`], which gives the same.
    pub fn get(&self, token: &str) -> Result<Result<Request, Rejected>> {
        block_on(self.get_async(token))
    }

    /// The request with this token, or with this unique prefix of one, in whatever state.
    pub async fn get_async(&self, token: &str) -> Result<Result<Request, Rejected>> {
        let token = token.to_owned();
        Ok(self.journal.read_async(move |store| find(store, &token)).await?.map(|stored| stored.request))
    }

    pub(crate) async fn load(&self, token: RequestToken) -> Result<Option<StoredRequest>> {
        self.journal.read_async(move |store| StoredRequest::load(store, &token)).await
    }

    /// Answers the request with this token or prefix. The outer error is a failure of docket itself.
    pub async fn answer(&self, token: &str, answer: Answer) -> Result<Result<Answered, Rejected>> {
        self.end_due_leases().await?;
        let (token, presence) = (token.to_owned(), self.presence.clone());
        let person = self.redactor.text(&answer.by).excerpt(200);
        let reason = answer.reason.map(|reason| self.redactor.text(&reason).excerpt(LONGEST_REASON));
        let changes = serde_json::Value::from(answer.changes.clone());
        if crate::base::json::is_deeper_than(&changes, 16)
            || changes.to_string().len() > LONGEST_CHANGE
            || *self.redactor.value(&changes) != changes
        {
            let fault = "a change is stored and logged, so it cannot hold a secret or be over 64 KiB; deny the request with a reason instead";
            return Ok(Err(Rejected::BadChange(fault.into())));
        }
        let has_home = self.journal.home().is_some();
        let work = move |transaction: &mut Transaction| {
            let mut stored = match find(transaction.store, &token)? {
                Ok(stored) => stored,
                Err(rejected) => return Ok(Err(rejected)),
            };
            stored.settle(transaction, &presence)?;
            if !stored.request.may_be_answered_by(&person) {
                stored.record(transaction, &person, "approval.unauthorised", None)?;
                return Ok(Err(Rejected::NotAnApprover { person, request: Box::new(stored.request) }));
            }
            match answer.lasting {
                None => take_answer(transaction, stored, (answer.grant, answer.changes), person, reason),
                Some(_) if !answer.grant || !answer.changes.is_empty() => Ok(Err(Rejected::BadChange(
                    "only a grant of the call as it is can last; answer once to deny or to change it".into(),
                ))),
                Some((Lasts::Always, _)) if !has_home => Ok(Err(Rejected::NoRule(
                    "a runtime in memory has no policy folder to save a rule in".into(),
                ))),
                Some(lasting) => take_lasting(transaction, stored, lasting, (person, reason), &presence),
            }
        };
        let mut answered = self.journal.write(Durability::Synced, work).await?;
        // The file comes last, since only the transaction knows whether this answer is the first.
        if let (Ok(Answered { request, repeated: false, file, .. }), Some(home)) =
            (&mut answered, self.journal.home())
            && let (Some(Lasts::Always), Some(text)) = (request.lasts, &request.details.always)
        {
            *file = Some(home.add_always_allowed(text)?);
        }
        Ok(answered)
    }
}

/// Ended requests count too, so a prefix meant for one that has just expired never reaches a newer one.
fn find(store: &Store, typed: &str) -> Result<Result<StoredRequest, Rejected>> {
    let typed = typed.trim().to_ascii_lowercase();
    let digits = typed.strip_prefix("apr-").unwrap_or(&typed);
    let tokens = store.tokens_starting_with(&format!("apr-{digits}"))?;
    Ok(match tokens.as_slice() {
        [token] if !digits.is_empty() => StoredRequest::load(store, token)?.ok_or(Rejected::NotFound),
        [] | [_] => Err(Rejected::NotFound),
        _ => Err(Rejected::Ambiguous(tokens)),
    })
}
