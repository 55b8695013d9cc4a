//! Time, handed to whatever needs it so that tests can move it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;

/// A clock may be corrected by this much without ending anything.
pub(crate) const SLACK: Duration = Duration::from_secs(5 * 60);

/// The source of time for deadlines, limits and log entries.
#[derive(Debug, Clone, Default)]
pub struct Clock {
    manual: Option<watch::Sender<Timestamp>>,
    /// In microseconds: how far the store's clock is ahead of this machine's.
    ahead: Arc<AtomicI64>,
}

impl Clock {
    /// A clock for tests, which stands still until it is moved. Clones move together.
    pub fn manual() -> Self {
        Self { manual: Some(watch::Sender::new(Timestamp::now())), ..Self::default() }
    }

    /// The current time.
    pub fn now(&self) -> Timestamp {
        let of_store = || Timestamp::now() + SignedDuration::from_micros(self.ahead.load(Ordering::Relaxed));
        self.manual.as_ref().map_or_else(of_store, |now| *now.borrow())
    }

    /// Keeps a database server's time, so that all machines agree on a deadline.
    pub(crate) fn follow(&self, time_there: Option<Timestamp>) {
        if let Some(time) = time_there {
            self.ahead.store(time.as_microsecond() - Timestamp::now().as_microsecond(), Ordering::Relaxed);
        }
    }

    /// Sets a manual clock. The system's clock is left alone.
    pub fn set(&self, time: Timestamp) {
        if let Some(now) = &self.manual {
            now.send_replace(time);
        }
    }

    /// Moves a manual clock forward.
    pub fn advance(&self, by: Duration) {
        self.set(after(self.now(), by));
    }

    /// Ends at `deadline`. Setting the system's clock back does not lengthen the sleep.
    pub(crate) fn sleep_until(&self, deadline: Timestamp) -> impl Future<Output = ()> + use<> {
        let manual = self.manual.as_ref().map(watch::Sender::subscribe);
        let sleep = tokio::time::sleep(until(self.now(), deadline));
        async move {
            match manual {
                Some(mut now) => drop(now.wait_for(|now| *now >= deadline).await),
                None => sleep.await,
            }
        }
    }
}

pub(crate) fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Whether `time` was written by a clock that ran ahead, and has been set back since.
pub(crate) fn is_in_the_future(now: Timestamp, time: Timestamp) -> bool {
    time > after(now, SLACK)
}

/// Whether something that lasts for `lifetime` and ends at `deadline` still holds. A deadline that is
/// further off than that was set by a clock that ran ahead, so it counts as passed.
pub(crate) fn is_within(now: Timestamp, deadline: Timestamp, lifetime: Duration) -> bool {
    now < deadline && !is_in_the_future(after(now, lifetime), deadline)
}

/// The time from `now` to `deadline`, or zero once it has passed.
pub fn until(now: Timestamp, deadline: Timestamp) -> Duration {
    now.duration_until(deadline).try_into().unwrap_or_default()
}

/// Reads a duration such as `30s`, `15m` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
    // Lower case, because to humantime `15M` is fifteen months.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(format!("{text:?} is longer than ten years; write a shorter duration")),
        Err(_) => Err(format!(
            "{text:?} is not a duration; write a number and a unit, as in \"30s\", \"15m\" or \"2h\""
        )),
    }
}

/// Reads a time such as `2026-01-05`, which is in UTC, or `2026-01-05T10:00Z`; or `2h`, for so long before `now`.
pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let ago = || now.checked_sub(parse_duration(text).ok()?).ok();
    let in_utc = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or_else(|| "write a time such as 2026-01-05, 2026-01-05T10:00Z, or 2h for two hours ago".into())
}

/// Writes a duration for people, to the nearest second once it is that long.
pub fn format_duration(duration: Duration) -> String {
    let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let rounded = if millis < 1000 { millis } else { millis.saturating_add(500) / 1000 * 1000 };
    humantime::format_duration(Duration::from_millis(rounded)).to_string()
}

/// UTC with milliseconds, the one form in which docket writes a time.
pub(crate) fn serialize_time<S: serde::Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{time:.3}"))
}
