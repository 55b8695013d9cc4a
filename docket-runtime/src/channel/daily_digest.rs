//! When each recipient is due its digest, and how much of that it has had.
//!
//! A digest is stored before it is sent, so that a retry or another server sends the rest of the same one.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::outbox::save;
use crate::base::clock::{after, is_in_the_future};
use crate::base::error::{Error, Result};
use crate::base::settings::DigestChannel;
use crate::board::Digest;
use crate::checkpoint::Checkpoint;

const PLACES: &str = "digest";
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(1);
const FIRST_PERIOD: SignedDuration = SignedDuration::from_hours(24);
/// In each section. A chat is no place for more.
const MOST_LINES: usize = 40;

#[derive(Clone)]
pub(super) struct Schedule {
    checkpoint: Checkpoint,
    at: Time,
    zone: TimeZone,
}

/// How far one recipient has got.
#[derive(Clone, Serialize, Deserialize)]
struct Place {
    /// The day of its latest digest.
    day: Date,
    /// The start of what it has not been told in full.
    since: Timestamp,
    unsent: Option<Digest>,
    pages_sent: usize,
}

/// A digest that a recipient has yet to get.
pub(super) struct Due {
    recipient: String,
    pub(super) day: Date,
    pub(super) digest: Digest,
    pub(super) pages_sent: usize,
}

impl Schedule {
    /// `None` if the settings send this channel no digest.
    pub(super) fn of(checkpoint: &Checkpoint, channel: DigestChannel) -> Result<Option<Self>> {
        let settings = checkpoint.config().digest.as_ref();
        let Some(settings) =
            settings.filter(|digest| digest.to.as_ref().is_none_or(|to| to.contains(&channel)))
        else {
            return Ok(None);
        };
        let zone = TimeZone::get(settings.zone.trim()).map_err(|_| {
            Error::Setup(format!(
                "this machine knows no time zone {:.60?}; under [digest] in config.toml, write one such as \"Europe/Berlin\" or \"UTC\", or install tzdata",
                settings.zone
            ))
        })?;
        Ok(Some(Self { checkpoint: checkpoint.clone(), at: settings.at, zone }))
    }

    /// After days without a server, one digest covers them all.
    pub(super) async fn due(&self, recipient: &str) -> Result<Option<Due>> {
        let now = self.checkpoint.core.clock.now();
        let today = self.zone.to_datetime(now).date();
        let yesterday = today.yesterday().unwrap_or(today);
        let has_passed = self.zone.to_timestamp(today.to_datetime(self.at)).is_ok_and(|time| time <= now);
        let day = if has_passed { today } else { yesterday };

        // A time in the future is from a clock that was wrong.
        let known = self.checkpoint.core.journal.record::<Place>(PLACES, recipient).await?;
        let known = known.filter(|place| !is_in_the_future(now, place.since));
        let is_changed = known.as_ref().is_none_or(|place| place.day < day);
        let first = || Place { day: yesterday, since: now - FIRST_PERIOD, unsent: None, pages_sent: 0 };
        let mut place = known.unwrap_or_else(first);
        if place.day < day {
            let digest = self.checkpoint.board().digest(place.since).await?;
            (place.day, place.unsent, place.pages_sent) = (day, Some(digest), 0);
        }
        if is_changed {
            save(&self.checkpoint, PLACES, recipient, Some(place.clone())).await?;
        }
        let Place { day, unsent, pages_sent, .. } = place;
        Ok(unsent.map(|digest| Due { recipient: recipient.to_owned(), day, digest, pages_sent }))
    }

    /// Notes that one more of the digest's `pages` has arrived.
    pub(super) async fn note_page(&self, due: &Due, pages: usize) -> Result<()> {
        let Due { recipient, day, digest, pages_sent } = due;
        let (day, pages_sent) = (*day, pages_sent + 1);
        let place = if pages_sent < pages {
            Place { day, since: digest.since, unsent: Some(digest.clone()), pages_sent }
        } else {
            Place { day, since: after(digest.until, Duration::from_millis(1)), unsent: None, pages_sent: 0 }
        };
        save(&self.checkpoint, PLACES, recipient, Some(place)).await
    }
}

/// The digest's sections, in pages of at most `room` bytes that end with a line.
pub(super) fn pages(digest: &Digest, room: usize) -> Vec<String> {
    let mut pages = vec![String::new()];
    for (title, mut lines) in digest.sections() {
        let more = lines.len().saturating_sub(MOST_LINES);
        if more > 0 {
            lines.truncate(MOST_LINES);
            lines.push(format!("And {more} more: `docket fleet --since {:.0}`", digest.since));
        }
        for (at, line) in lines.into_iter().enumerate() {
            let line = if at == 0 { format!("\n{title}\n{line}") } else { line };
            let line = &line[..line.floor_char_boundary(room - 1)];
            match pages.last_mut().filter(|page| page.len() + line.len() < room) {
                Some(page) => page.extend([line, "\n"]),
                None => pages.push(format!("{line}\n")),
            }
        }
    }
    pages.iter().map(|page| page.trim().to_owned()).collect()
}
