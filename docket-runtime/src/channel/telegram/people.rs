//! Who may answer on Telegram, where they are told, and pairing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use teloxide::prelude::*;

use super::Telegram;
use crate::audit::Transaction;
use crate::base::clock::{after, is_within};
use crate::base::error::{Error, Result};
use crate::channel::{check_name, hashed};
use crate::checkpoint::Checkpoint;
use crate::store::{Durability, block_on};

const PAIRED: &str = "telegram user";
const CODES: &str = "telegram code";
/// From a group's old id to its new one.
const MOVED: &str = "telegram move";
const CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);

/// A Telegram user who answers as a named person.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Paired {
    /// The person.
    pub name: String,
    /// Their user id.
    pub user: u64,
    /// The chat in which they paired, where requests are sent.
    pub chat: i64,
    /// The hash of the code that they used.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    code: String,
}

/// An invitation that works once, for ten minutes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Pairing {
    /// To send to the bot as `/start CODE`.
    pub code: String,
    /// Opens the bot and sends the code.
    pub link: String,
    /// When it stops working.
    pub expires_at: Timestamp,
}

impl Telegram {
    /// Invites whoever sends the code to answer as `name`.
    pub async fn invite(&self, name: &str) -> Result<Pairing> {
        check_name(name)?;
        #[cfg(feature = "server")]
        if crate::channel::Tokens::of(&self.checkpoint).scope_of_async(name).await?
            != crate::channel::Scope::Approver
        {
            return Err(Error::Setup(format!(
                "{name} is a viewer or an agent, and whoever is paired can answer requests; to make them an \
                 approver, first run `docket token create {name} --scope approver`"
            )));
        }
        let me = self.bot.get_me().await.map_err(|error| Error::Setup(self.explain(&error)))?;
        let code = crate::base::keys::random_secret()?[..16].to_owned();
        let (key, name) = (hashed(&code), name.to_owned());
        let work = move |transaction: &mut Transaction| {
            let expires_at = after(transaction.now, CODE_LIFETIME);
            transaction.store.put_record(CODES, &key, &(name, expires_at)).map(|()| expires_at)
        };
        let expires_at = self.checkpoint.core.journal.write(Durability::Synced, work).await?;
        Ok(Pairing {
            link: format!("https://t.me/{}?start={code}", me.user.username.unwrap_or_default()),
            code,
            expires_at,
        })
    }

    /// Blocks until the store answers. Async code uses [`Self::accepted_async`], which gives the same.
    pub fn accepted(&self, pairing: &Pairing) -> Result<Option<Paired>> {
        block_on(self.accepted_async(pairing))
    }

    /// Who has taken up the invitation, if anyone has.
    pub async fn accepted_async(&self, pairing: &Pairing) -> Result<Option<Paired>> {
        let all = self.checkpoint.core.journal.read_async(|store| store.records::<Paired>(PAIRED)).await?;
        Ok(all
            .into_iter()
            .map(|(_, paired)| paired)
            .find(|paired| paired.code == hashed(&pairing.code))
            .map(Paired::public))
    }

    /// Blocks until the store answers. Async code uses [`Self::paired_async`], which gives the same.
    pub fn paired(checkpoint: &Checkpoint) -> Result<Vec<Paired>> {
        block_on(Self::paired_async(checkpoint))
    }

    /// Everyone who is paired.
    pub async fn paired_async(checkpoint: &Checkpoint) -> Result<Vec<Paired>> {
        Ok(checkpoint
            .core
            .journal
            .read_async(|store| store.records::<Paired>(PAIRED))
            .await?
            .into_iter()
            .map(|(_, paired)| paired.public())
            .collect())
    }

    /// Ends a person's pairings, and says how many there were.
    pub async fn unpair(checkpoint: &Checkpoint, name: &str, by: &str) -> Result<usize> {
        let (name, by) = (name.to_owned(), by.to_owned());
        let work = move |transaction: &mut Transaction| {
            let mut theirs = transaction.store.records::<Paired>(PAIRED)?;
            theirs.retain(|(_, paired)| paired.name == name);
            for (key, paired) in &theirs {
                transaction.store.delete_record(PAIRED, key)?;
                transaction.append(&by, "telegram.unpaired", json!({"name": name, "user": paired.user}))?;
            }
            Ok(theirs.len())
        };
        checkpoint.core.journal.write(Durability::Synced, work).await
    }

    /// Spends a code, and returns the name that it was for.
    pub(super) async fn pair(&self, code: &str, user: u64, chat: i64) -> Result<Option<String>> {
        let key = hashed(&code.trim().to_lowercase());
        let work = move |transaction: &mut Transaction| {
            let invited = transaction.store.record::<(String, Timestamp)>(CODES, &key)?;
            transaction.store.delete_record(CODES, &key)?;
            let Some((name, _)) =
                invited.filter(|(_, expires_at)| is_within(transaction.now, *expires_at, CODE_LIFETIME))
            else {
                return Ok(None);
            };
            transaction.store.put_record(
                PAIRED,
                &user.to_string(),
                &Paired { name: name.clone(), user, chat, code: key },
            )?;
            transaction.append(
                &name,
                "telegram.paired",
                json!({"name": name, "user": user, "chat": chat}),
            )?;
            Ok(Some(name))
        };
        self.checkpoint.core.journal.write(Durability::Synced, work).await
    }

    /// Each user who may answer, with their name. The settings have the last word.
    pub(super) async fn people(&self) -> Result<BTreeMap<u64, String>> {
        let listed = self.approvers.iter().map(|user| (*user, format!("telegram:{user}")));
        let paired =
            Self::paired_async(&self.checkpoint).await?.into_iter().map(|paired| (paired.user, paired.name));
        let named =
            self.checkpoint.config().approvers.on_telegram().map(|(user, name)| (user, name.to_owned()));
        Ok(listed.chain(paired).chain(named).collect())
    }

    /// Where requests go: the shared chat, and each chat in which someone paired. With no shared chat, the others' own chats too.
    pub(super) async fn chats(&self) -> Result<BTreeSet<i64>> {
        let paired = Self::paired_async(&self.checkpoint).await?;
        let unpaired = self
            .people()
            .await?
            .into_keys()
            .filter(|user| self.chat.is_none() && paired.iter().all(|paired| paired.user != *user));
        let all: Vec<_> = self
            .chat
            .into_iter()
            .chain(paired.iter().map(|paired| paired.chat))
            .chain(unpaired.map(u64::cast_signed))
            .collect();
        let mut chats = BTreeSet::new();
        for chat in all {
            chats
                .insert(self.checkpoint.core.journal.record(MOVED, &chat.to_string()).await?.unwrap_or(chat));
        }
        Ok(chats)
    }

    pub(super) async fn note_move(&self, from: i64, to: i64) -> Result<()> {
        self.checkpoint
            .core
            .journal
            .write(Durability::Synced, move |transaction| {
                transaction.store.put_record(MOVED, &from.to_string(), &to)
            })
            .await?;
        self.has_new_chat.store(true, std::sync::atomic::Ordering::Relaxed);
        Ok(())
    }
}

impl Paired {
    fn public(self) -> Self {
        Self { code: String::new(), ..self }
    }
}
