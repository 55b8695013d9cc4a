//! Tokens for the HTTP API. The store keeps only their hashes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{check_name, hashed};
use crate::audit::{Journal, Transaction};
use crate::clock::{Clock, after};
use crate::error::Result;
use crate::keys::random_secret;
use crate::runtime::Runtime;
use crate::store::Durability;

const TOKENS: &str = "token";
const LINKS: &str = "sign-in link";
const LINK_LIFETIME: Duration = Duration::from_secs(15 * 60);
const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Serialize, Deserialize)]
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
    pub expires_at: Option<Timestamp>,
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
        }
    }

    fn is_live(&self, now: Timestamp) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }
}

/// Makes, lists and revokes tokens. Each change is in the log, and holds at once in every process.
#[derive(Clone)]
pub struct Tokens {
    journal: Arc<Journal>,
    clock: Clock,
}

impl Tokens {
    /// The tokens of this runtime's store.
    pub fn of(runtime: &Runtime) -> Self {
        Self { journal: runtime.core.journal.clone(), clock: runtime.core.clock.clone() }
    }

    /// Returns the secret, which cannot be had again.
    pub async fn create(&self, token: Token, by: &str) -> Result<String> {
        check_name(&token.name)?;
        let by = by.to_owned();
        self.journal.write(Durability::Synced, move |transaction| issue(transaction, &token, &by)).await
    }

    /// Those that still work.
    pub fn list(&self) -> Result<Vec<Token>> {
        let all = self.journal.read(|store| store.records::<Token>(TOKENS))?;
        let mut live: Vec<_> =
            all.into_iter().map(|(_, token)| token).filter(|token| token.is_live(self.clock.now())).collect();
        live.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(live)
    }

    /// Ends every token, browser session and sign-in link of this name, and says how many there were.
    pub async fn revoke(&self, name: &str, by: &str) -> Result<usize> {
        let (name, by) = (name.to_owned(), by.to_owned());
        let work = move |transaction: &mut Transaction| {
            let count = remove(transaction, |token| token.name == name)?;
            if count > 0 {
                transaction.append(&by, "token.revoked", json!({"name": name, "count": count}))?;
            }
            Ok(count)
        };
        self.journal.write(Durability::Synced, work).await
    }

    /// A code that signs one browser in as this approver, once, within 15 minutes. The link is the inbox's address, `#`, and the code.
    pub async fn sign_in_code(&self, name: &str) -> Result<String> {
        check_name(name)?;
        let (code, name) = (random_secret()?, name.to_owned());
        let key = hashed(&code);
        let work = move |transaction: &mut Transaction| {
            let now = transaction.now;
            remove(transaction, |token| !token.is_live(now))?;
            transaction.store.put_record(
                LINKS,
                &key,
                &Token { expires_at: Some(after(now, LINK_LIFETIME)), ..Token::new(name, Scope::Approver) },
            )
        };
        self.journal.write(Durability::Synced, work).await.map(|()| code)
    }

    /// Spends a sign-in code on a browser's token.
    pub(super) async fn redeem(&self, code: &str) -> Result<Option<String>> {
        let key = hashed(code);
        if self.journal.read(|store| store.record::<Token>(LINKS, &key))?.is_none() {
            return Ok(None);
        }
        let work = move |transaction: &mut Transaction| {
            let link =
                transaction.store.record::<Token>(LINKS, &key)?.filter(|link| link.is_live(transaction.now));
            transaction.store.delete_record(LINKS, &key)?;
            let session =
                link.map(|link| Token { expires_at: Some(after(transaction.now, SESSION_LIFETIME)), ..link });
            session.map(|session| issue(transaction, &session, &session.name)).transpose()
        };
        self.journal.write(Durability::Synced, work).await
    }

    pub(super) fn find(&self, hash: &str) -> Result<Option<Token>> {
        Ok(self
            .journal
            .read(|store| store.record::<Token>(TOKENS, hash))?
            .filter(|token| token.is_live(self.clock.now())))
    }

    pub(super) async fn sign_out(&self, hash: String, name: String) -> Result<()> {
        let work = move |transaction: &mut Transaction| {
            transaction.append(&name, "token.revoked", json!({"name": name, "count": 1}))?;
            transaction.store.delete_record(TOKENS, &hash)
        };
        self.journal.write(Durability::Synced, work).await
    }
}

fn issue(transaction: &mut Transaction, token: &Token, by: &str) -> Result<String> {
    let secret = format!("dkt_{}", random_secret()?);
    transaction.store.put_record(TOKENS, &hashed(&secret), token)?;
    transaction.append(by, "token.created", token)?;
    Ok(secret)
}

fn remove(transaction: &Transaction, is_unwanted: impl Fn(&Token) -> bool) -> Result<usize> {
    let mut count = 0;
    for kind in [TOKENS, LINKS] {
        for (key, _) in
            transaction.store.records::<Token>(kind)?.into_iter().filter(|(_, token)| is_unwanted(token))
        {
            transaction.store.delete_record(kind, &key)?;
            count += 1;
        }
    }
    Ok(count)
}
