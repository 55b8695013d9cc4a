//! Tokens for the HTTP API. The store keeps only their hashes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{check_name, hashed};
use crate::audit::{Journal, Transaction};
use crate::base::clock::{Clock, is_within};
use crate::base::error::Result;
use crate::base::keys::random_secret;
use crate::base::settings::People;
use crate::checkpoint::Checkpoint;
use crate::store::{Durability, block_on};

pub(super) const TOKENS: &str = "token";
pub(super) const LINKS: &str = "sign-in link";
/// By name, the scope of its last token. It outlives the token, so that a former viewer's link is still a viewer's.
pub(super) const LAST_SCOPES: &str = "last scope";
pub(super) const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Gate its own calls, and work on the board in its role.
    Agent,
    /// See and answer requests, and read the log.
    Approver,
    /// See requests, the log and the metrics.
    Viewer,
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Who holds a token.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Token {
    /// The agent's or the person's name.
    pub name: String,
    /// What it may do.
    pub scope: Scope,
    /// An agent's role.
    pub role: String,
    /// An agent's workspace, if it may not name its own.
    pub workspace: Option<String>,
    /// A worker's family, if it may not name its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// When it stops working, if ever.
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
    /// Whether it comes from a sign-in link.
    #[serde(default, rename = "session", skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_session: bool,
}

impl Token {
    /// In the role `default`, and for good.
    pub fn new(name: impl Into<String>, scope: Scope) -> Self {
        Self {
            name: name.into(),
            scope,
            role: "default".into(),
            workspace: None,
            family: None,
            expires_at: None,
            is_session: false,
        }
    }

    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        self.expires_at
            .is_none_or(|end| if self.is_session { is_within(now, end, SESSION_LIFETIME) } else { now < end })
    }
}

/// Makes, lists and revokes tokens. Each change is in the log, and holds at once in every process.
#[derive(Clone)]
pub struct Tokens {
    pub(super) journal: Arc<Journal>,
    pub(super) clock: Clock,
    pub(super) people: People,
}

impl Tokens {
    /// The tokens of this runtime's store.
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self {
            journal: checkpoint.core.journal.clone(),
            clock: checkpoint.core.clock.clone(),
            people: checkpoint.config().approvers.clone(),
        }
    }

    /// Returns the secret, which cannot be had again.
    pub async fn create(&self, token: Token, by: &str) -> Result<String> {
        check_name(&token.name)?;
        let by = by.to_owned();
        let work = move |transaction: &mut Transaction| {
            transaction.store.put_record(LAST_SCOPES, &token.name, &token.scope)?;
            issue(transaction, &token, &by)
        };
        self.journal.write(Durability::Synced, work).await
    }

    /// Blocks until the store answers. Async code uses [`Self::list_async`], which gives the same.
    pub fn list(&self) -> Result<Vec<Token>> {
        block_on(self.list_async())
    }

    /// The tokens that still work.
    pub async fn list_async(&self) -> Result<Vec<Token>> {
        let all = self.journal.read_async(|store| store.records::<Token>(TOKENS)).await?;
        let mut live: Vec<_> =
            all.into_iter().map(|(_, token)| token).filter(|token| token.is_live(self.clock.now())).collect();
        live.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(live)
    }

    /// Ends every token, browser session and sign-in link of this name, and says how many there were.
    pub async fn revoke(&self, name: &str, by: &str) -> Result<usize> {
        let (name, by) = (name.to_owned(), by.to_owned());
        let work = move |transaction: &mut Transaction| {
            let count = remove(transaction, |_, token| token.name == name)?;
            if count > 0 {
                transaction.append(&by, "token.revoked", json!({"name": name, "count": count}))?;
            }
            Ok(count)
        };
        self.journal.write(Durability::Synced, work).await
    }

    /// Who holds this secret, if it is a token that still works. For an app that takes docket's tokens on routes of its own.
    pub async fn holder(&self, secret: &str) -> Result<Option<Token>> {
        self.find(&hashed(secret)).await
    }

    pub(super) async fn find(&self, hash: &str) -> Result<Option<Token>> {
        Ok(self.journal.record::<Token>(TOKENS, hash).await?.filter(|token| token.is_live(self.clock.now())))
    }

    /// Why a token that was sent is not accepted, and what to do. Nothing is kept of one that was revoked.
    pub(super) async fn why_refused(&self, hash: &str) -> Result<String> {
        const NEW_LINK: &str = "`docket token link` makes a new sign-in link";
        const NEW_TOKEN: &str = "`docket token create` makes a new token";
        Ok(match self.journal.record::<Token>(TOKENS, hash).await? {
            Some(Token { is_session: true, .. }) => format!("this sign-in has expired; {NEW_LINK}"),
            Some(Token { expires_at: Some(end), .. }) => {
                format!("this token expired at {end:.0}; {NEW_TOKEN}")
            }
            _ => format!(
                "this token or sign-in has been revoked or has expired, or was never valid here; {NEW_LINK}, and {NEW_TOKEN}"
            ),
        })
    }

    pub(super) async fn sign_out(&self, hash: String, name: String) -> Result<()> {
        let work = move |transaction: &mut Transaction| {
            transaction.append(&name, "token.revoked", json!({"name": name, "count": 1}))?;
            remove(transaction, |other, _| other == hash).map(drop)
        };
        self.journal.write(Durability::Synced, work).await
    }
}

pub(super) fn issue(transaction: &mut Transaction, token: &Token, by: &str) -> Result<String> {
    let secret = format!("dkt_{}", random_secret()?);
    transaction.store.put_record(TOKENS, &hashed(&secret), token)?;
    transaction.append(by, "token.created", token)?;
    Ok(secret)
}

/// Removes the tokens and links that `is_unwanted` picks, given each one's hash, and says how many there were.
pub(super) fn remove(transaction: &Transaction, is_unwanted: impl Fn(&str, &Token) -> bool) -> Result<usize> {
    let (store, mut count) = (transaction.store, 0);
    for kind in [TOKENS, LINKS] {
        for (hash, token) in store.records::<Token>(kind)? {
            if !is_unwanted(&hash, &token) {
                continue;
            }
            if !token.is_session && store.record::<Scope>(LAST_SCOPES, &token.name)?.is_none() {
                store.put_record(LAST_SCOPES, &token.name, &token.scope)?;
            }
            store.delete_record(kind, &hash)?;
            count += 1;
        }
    }
    Ok(count)
}
