//! Sends the signed head out on a schedule, to where not even the holder of the key can take it back.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::outbox::{Trouble, save};
use crate::audit::{DOCKET, Head, Transaction};
use crate::base::clock::{after, until};
use crate::base::error::Result;
use crate::checkpoint::Checkpoint;
use crate::store::{Durability, off_thread};

/// When each channel last got one.
const SENT: &str = "witness";
const LOOK_AGAIN: Duration = Duration::from_secs(60);

pub(super) fn heading(head: &Head) -> String {
    format!("Checkpoint of docket's log at entry {}. Keep it, for docket audit verify --anchor.", head.seq())
}

/// A failed sending is tried again until the next one is due.
pub(super) async fn run<F: Future<Output = Result<(), String>>>(
    checkpoint: &Checkpoint,
    channel: &'static str,
    every: Option<Duration>,
    send: impl Fn(Head) -> F,
) -> Infallible {
    let Some(every) = every else { return std::future::pending().await };
    let (clock, mut trouble) = (&checkpoint.core.clock, Trouble::new(channel));
    loop {
        let round = async {
            let Some(head) = issue_when_due(checkpoint, channel, every).await? else { return Ok(()) };
            let next = after(clock.now(), every);
            while clock.now() < next {
                match send(head.clone()).await {
                    Ok(()) => {
                        return save(checkpoint, SENT, channel, Some(clock.now()))
                            .await
                            .map(|()| trouble.clear());
                    }
                    Err(why) => tokio::time::sleep(trouble.tell(&why)).await,
                }
            }
            Ok(())
        };
        if let Err(error) = round.await {
            tokio::time::sleep(trouble.tell(&error.to_string())).await;
        }
    }
}

/// `None` after a wait, if none is due or the log is empty.
async fn issue_when_due(
    checkpoint: &Checkpoint,
    channel: &'static str,
    every: Duration,
) -> Result<Option<Head>> {
    let (journal, now) = (&checkpoint.core.journal, checkpoint.core.clock.now());
    // A time in the future is from a clock that was wrong.
    let sent = journal.record::<Timestamp>(SENT, channel).await?.filter(|sent| *sent <= now);
    let wait = sent.map(|sent| until(now, after(sent, every))).filter(|wait| !wait.is_zero());
    let log = checkpoint.audit();
    let Some(head) = (if wait.is_none() { off_thread(move || log.checkpoint()).await? } else { None }) else {
        tokio::time::sleep(wait.unwrap_or(every).min(LOOK_AGAIN)).await;
        return Ok(None);
    };
    // This sync covers the head's entry too, so no power cut can make the log seem cut short.
    let detail = json!({"seq": head.seq(), "channel": channel});
    let note = move |transaction: &mut Transaction| transaction.append(DOCKET, "checkpoint.issued", detail);
    journal.write(Durability::Synced, note).await.map(|_| Some(head))
}
