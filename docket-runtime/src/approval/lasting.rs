//! Answers that last: the rules that people have saved for a run or a project.
//!
//! They are records in the store. So one is saved in the transaction that grants its request, and every
//! process that shares the store finds it at its next call.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Approvals, Lasts, Offer, Presence, Rejected, State, StoredRequest};
use crate::audit::{DOCKET, Transaction};
use crate::base::clock::{after, is_within, serialize_time};
use crate::base::error::{Error, Result};
use crate::base::ids::{RequestToken, TaskId};
use crate::base::keys::hashed;
use crate::rules::policy::{PolicySet, Source};
use crate::rules::redact::{Redacted, Redactor};
use crate::store::{Durability, Store};

/// The kind of record. Each holds the answers of one run or one project.
pub(crate) const LASTING_ANSWERS: &str = "lasting answers";
/// What their rules have in place of a file's name.
pub(crate) const RULES_FILE: &str = "a lasting answer";
/// How their rules' ids start.
pub(crate) const ORIGIN: &str = "answer";
/// docket is not told of every run's end.
const LONGEST_RUN: Duration = Duration::from_secs(24 * 3600);

/// An answer that is in force.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct LastingAnswer {
    /// Its name: `ans-…`.
    pub id: String,
    /// How long it lasts.
    #[serde(rename = "for")]
    pub lasts: Lasts,
    /// Where it holds, in words.
    pub place: Redacted,
    /// What it allows, in words.
    pub allows: Vec<Redacted>,
    /// The same, as policies.
    pub rules: Vec<Value>,
    /// Who gave it.
    pub by: Redacted,
    /// When.
    #[serde(serialize_with = "serialize_time")]
    #[schemars(with = "String")]
    pub given_at: Timestamp,
    /// The request that it answered.
    pub approval: RequestToken,
}

/// One role in one run or project.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// The record's key. A run's can be made from what the log shows of it, so that whoever ends the run finds it.
    pub(crate) key: String,
    /// A hash of all that must be the same, with nothing masked or cut.
    pub(crate) digest: String,
}

/// The scopes that one call is in.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scopes {
    pub(crate) run: Option<Scope>,
    pub(crate) project: Scope,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    digest: String,
    answer: LastingAnswer,
}

impl Kept {
    fn is_in_force(&self, now: Timestamp) -> bool {
        self.answer.lasts != Lasts::Run
            || is_within(now, after(self.answer.given_at, LONGEST_RUN), LONGEST_RUN)
    }
}

fn load(store: &Store, key: &str) -> Result<Vec<Kept>> {
    Ok(store.record(LASTING_ANSWERS, key)?.unwrap_or_default())
}

impl Scope {
    pub(crate) fn key_of_run(name: &str, workspace: &str, owner: Option<&str>) -> String {
        format!("run {}", hashed(&json!([name, workspace, owner]).to_string()))
    }

    /// A task has one attempt at a time.
    pub(crate) fn key_of_attempt(task: TaskId) -> String {
        format!("run {task}")
    }
}

impl Scopes {
    pub(crate) fn answers(&self, store: &Store, now: Timestamp) -> Result<Vec<LastingAnswer>> {
        let mut answers = Vec::new();
        for Scope { key, digest } in self.run.iter().chain([&self.project]) {
            let here =
                load(store, key)?.into_iter().filter(|kept| kept.digest == *digest && kept.is_in_force(now));
            answers.extend(here.map(|kept| kept.answer));
        }
        Ok(answers)
    }

    fn of(&self, lasts: Lasts) -> Option<&Scope> {
        if lasts == Lasts::Run { self.run.as_ref() } else { Some(&self.project) }
    }
}

impl LastingAnswer {
    /// Every answer in force, oldest first, each with its scope's digest.
    pub(crate) fn all(store: &Store, now: Timestamp) -> Result<Vec<(String, Self)>> {
        let all = store.records::<Vec<Kept>>(LASTING_ANSWERS)?.into_iter().flat_map(|(_, kept)| kept);
        let mut all: Vec<_> =
            all.filter(|kept| kept.is_in_force(now)).map(|kept| (kept.digest, kept.answer)).collect();
        all.sort_by_key(|(_, answer)| answer.given_at);
        Ok(all)
    }

    /// The policies with these answers' rules. `None` if one cannot be read, which only leaves more calls held.
    pub(crate) fn add_to(policies: &PolicySet, answers: &[Self]) -> Option<PolicySet> {
        let mut rules: Vec<_> = answers.iter().flat_map(|answer| &answer.rules).collect();
        rules.sort_by_key(|rule| rule["id"].as_str());
        rules.dedup();
        policies.with(&Source { name: RULES_FILE.into(), text: json!(rules).to_string() }).ok()
    }

    fn record(&self, transaction: &mut Transaction, actor: &str, action: &str) -> Result<()> {
        let Self { id, lasts, place, allows, rules, approval, .. } = self;
        let rendered = allows.iter().map(|words| words.as_str()).collect::<Vec<_>>().join(" And ");
        let mut detail = json!({"answer": id, "for": lasts, "rendered": rendered, "note": place});
        if action == SAVED {
            (detail["rules"], detail["approval"]) = (json!(rules), json!(approval));
        }
        transaction.append(actor, action, detail).map(drop)
    }
}

const SAVED: &str = "answer.saved";

impl Offer {
    fn policies(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.rules)?)
    }
}

/// Saves the offer of a request that has just been granted.
pub(super) fn save(
    transaction: &mut Transaction,
    stored: &StoredRequest,
    lasts: Lasts,
    person: &Redacted,
) -> Result<LastingAnswer> {
    let missing = || Error::Internal("a request's offer has no scope".into());
    let offer = stored.request.details.offer.as_ref().ok_or_else(missing)?;
    let Scope { key, digest } = stored.scopes().and_then(|scopes| scopes.of(lasts)).ok_or_else(missing)?;
    let answer = LastingAnswer {
        id: format!("ans-{}", &hashed(&stored.request.token)[..10]),
        lasts,
        place: offer.place(lasts).ok_or_else(missing)?.clone(),
        allows: offer.allows.clone(),
        rules: offer.policies()?,
        by: person.clone(),
        given_at: transaction.now,
        approval: stored.request.token.clone(),
    };
    let now = transaction.now;
    for key in transaction.store.record_keys(LASTING_ANSWERS)?.iter().filter(|key| key.starts_with("run ")) {
        remove(transaction, key, (DOCKET, ENDED), |kept| !kept.is_in_force(now))?;
    }
    let mut all = load(transaction.store, key)?;
    all.push(Kept { digest: digest.clone(), answer: answer.clone() });
    transaction.store.put_record(LASTING_ANSWERS, key, &all)?;
    answer.record(transaction, person, SAVED).map(|()| answer)
}

/// Grants the other pending requests in the answer's scope that were offered no rule but those now saved.
/// Each call is judged again, and is asked about anew if the rules do not let it through.
pub(super) fn release_others(
    transaction: &mut Transaction,
    answered: &StoredRequest,
    answer: &LastingAnswer,
    presence: &Presence,
) -> Result<Vec<RequestToken>> {
    let scope = answered.scopes().and_then(|scopes| scopes.of(answer.lasts));
    let mut released = Vec::new();
    for mut other in StoredRequest::all_open(transaction.store)? {
        let scopes = other.scopes().filter(|scopes| scopes.of(answer.lasts) == scope);
        let Some((scopes, offer)) = scopes.zip(other.request.details.offer.as_ref()) else { continue };
        let saved = scopes.answers(transaction.store, transaction.now)?;
        let is_covered =
            offer.policies()?.iter().all(|rule| saved.iter().any(|saved| saved.rules.contains(rule)));
        other.settle(transaction, presence)?;
        if is_covered && other.request.state == State::Pending {
            let reason = Redactor::default().text(&format!("the answer {} covers it", answer.id));
            other.approve_lasting(transaction, &answer.by, answer.lasts, Some(reason))?;
            released.push(other.request.token);
        }
    }
    Ok(released)
}

const ENDED: &str = "answer.ended";

/// Ends the answers of the run with this key.
pub(crate) fn end_answers(transaction: &mut Transaction, key: &str) -> Result<()> {
    remove(transaction, key, (DOCKET, ENDED), |_| true).map(drop)
}

fn remove(
    transaction: &mut Transaction,
    key: &str,
    (actor, action): (&str, &str),
    is_meant: impl Fn(&Kept) -> bool,
) -> Result<Vec<LastingAnswer>> {
    let (gone, left): (Vec<_>, Vec<_>) = load(transaction.store, key)?.into_iter().partition(is_meant);
    match (gone.is_empty(), left.is_empty()) {
        (true, _) => {}
        (false, true) => transaction.store.delete_record(LASTING_ANSWERS, key)?,
        (false, false) => transaction.store.put_record(LASTING_ANSWERS, key, &left)?,
    }
    gone.into_iter()
        .map(|kept| kept.answer.record(transaction, actor, action).map(|()| kept.answer))
        .collect()
}

impl Approvals {
    /// The answers for runs and projects that are in force, oldest first.
    pub async fn lasting(&self) -> Result<Vec<LastingAnswer>> {
        let now = self.clock.now();
        let all = self.journal.read_async(move |store| LastingAnswer::all(store, now)).await?;
        Ok(all.into_iter().map(|(_, answer)| answer).collect())
    }

    /// Takes an answer back, from the next call on. The outer error is a failure of docket itself.
    pub async fn revoke(&self, id: &str, by: &str) -> Result<Result<LastingAnswer, Rejected>> {
        let id = format!("ans-{}", id.trim().to_ascii_lowercase().trim_start_matches("ans-"));
        let person = self.redactor.text(by).excerpt(200);
        let revoke = move |transaction: &mut Transaction| {
            for key in transaction.store.record_keys(LASTING_ANSWERS)? {
                let is_meant = |kept: &Kept| kept.answer.id == id;
                if let Some(gone) = remove(transaction, &key, (&person, "answer.revoked"), is_meant)?.pop() {
                    return Ok(Ok(gone));
                }
            }
            Ok(Err(Rejected::NoSuchAnswer))
        };
        self.journal.write(Durability::Synced, revoke).await
    }
}
