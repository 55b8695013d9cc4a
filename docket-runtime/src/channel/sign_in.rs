//! Sign-in links, and the browser sessions that they are spent on. Neither gives a name more than its tokens do.

use std::time::Duration;

use super::tokens::{LAST_SCOPES, LINKS, SESSION_LIFETIME, TOKENS, issue, remove};
use super::{Scope, Token, Tokens, check_name, hashed};
use crate::audit::Transaction;
use crate::base::clock::{after, is_within};
use crate::base::error::{Error, Result};
use crate::base::keys::random_secret;
use crate::store::{Durability, block_on};

const LINK_LIFETIME: Duration = Duration::from_secs(15 * 60);

impl Tokens {
    /// Blocks until the store answers. Async code uses [`Self::scope_of_async`], which gives the same.
    pub fn scope_of(&self, name: &str) -> Result<Scope> {
        block_on(self.scope_of_async(name))
    }

    /// The widest scope among this person's tokens or, if none works any more, the narrowest that they had.
    /// A name that never had a token is a new approver's.
    pub async fn scope_of_async(&self, name: &str) -> Result<Scope> {
        Ok(self.widest_token_of(name).await?.scope)
    }

    /// A code that signs one browser in with [this person's scope](Self::scope_of_async), once, within 15 minutes.
    /// The link is the server's address, `#`, and the code.
    pub async fn sign_in_code(&self, name: &str) -> Result<String> {
        let token = self.widest_token_of(name).await?;
        if token.scope == Scope::Agent {
            return Err(Error::Setup(format!(
                "{name} is an agent's name, and an agent cannot sign in; name a person, or first run \
                 `docket token create {name} --scope viewer` (or `--scope approver`)"
            )));
        }
        self.code_for(Token::new(token.name, token.scope)).await
    }

    pub(super) async fn code_for(&self, person: Token) -> Result<String> {
        check_name(&person.name)?;
        let code = random_secret()?;
        let key = hashed(&code);
        let work = move |transaction: &mut Transaction| {
            let now = transaction.now;
            remove(transaction, |_, token| token.is_session && !token.is_live(now))?;
            let link = Token { expires_at: Some(after(now, LINK_LIFETIME)), is_session: true, ..person };
            transaction.store.put_record(LINKS, &key, &link)
        };
        self.journal.write(Durability::Synced, work).await.map(|()| code)
    }

    /// Spends a sign-in code on a browser's token.
    pub(super) async fn redeem(&self, code: &str) -> Result<Option<String>> {
        let key = hashed(code);
        let Some(link) = self.journal.record::<Token>(LINKS, &key).await? else {
            return Ok(None);
        };
        let widest = self.widest_token_of(&link.name).await?;
        let token_ends = widest.expires_at.filter(|_| widest.scope == link.scope);
        let work = move |transaction: &mut Transaction| {
            let now = transaction.now;
            let is_unspent = transaction.store.record::<Token>(LINKS, &key)?.is_some();
            transaction.store.delete_record(LINKS, &key)?;
            if !is_unspent || !link.expires_at.is_some_and(|end| is_within(now, end, LINK_LIFETIME)) {
                return Ok(None);
            }
            let expires_at = token_ends.into_iter().chain([after(now, SESSION_LIFETIME)]).min();
            let session = Token { expires_at, is_session: true, ..link };
            issue(transaction, &session, &session.name).map(Some)
        };
        self.journal.write(Durability::Synced, work).await
    }

    /// Of several with one scope, the one that lasts longest. A person is the same under any letter case or linked name.
    async fn widest_token_of(&self, name: &str) -> Result<Token> {
        check_name(name)?;
        let person = |name: &str| self.people.name_of(name).to_lowercase();
        let is_theirs = |token: &Token| person(&token.name) == person(name);
        let width = |token: &Token| {
            let scope =
                [Scope::Agent, Scope::Viewer, Scope::Approver].iter().position(|scope| *scope == token.scope);
            (scope, token.expires_at.is_none(), token.expires_at)
        };
        let (tokens, last_scopes) = self
            .journal
            .read_async(|store| Ok((store.records::<Token>(TOKENS)?, store.records::<Scope>(LAST_SCOPES)?)))
            .await?;
        let (live, expired): (Vec<_>, Vec<_>) = tokens
            .into_iter()
            .map(|(_, token)| token)
            .filter(|token| !token.is_session && is_theirs(token))
            .partition(|token| token.is_live(self.clock.now()));
        let former = expired.into_iter().map(|token| (token.name, token.scope)).chain(last_scopes);
        let narrowest_former =
            former.map(|(name, scope)| Token::new(name, scope)).filter(is_theirs).min_by_key(width);
        Ok(live
            .into_iter()
            .max_by_key(width)
            .or(narrowest_former)
            .unwrap_or_else(|| Token::new(name, Scope::Approver)))
    }
}
