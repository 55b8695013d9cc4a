//! Reads when a quota or a rate limit resets, in the forms that vendors and agents use.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use super::text::{Pattern, compiled};

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

pub(super) fn find(text: &str, now: Timestamp) -> Option<Timestamp> {
    let in_seconds = |seconds| now.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok();
    epoch(text)
        .or_else(|| in_seconds(delay(text)?))
        .or_else(|| written_date(text))
        .or_else(|| in_seconds(delay_field(text)?))
        .or_else(|| wall_clock(text, now))
}

/// `usage limit reached|1795400000`, or `"resets_at": 1795400000`.
fn epoch(text: &str) -> Option<Timestamp> {
    static EPOCH: Pattern =
        Pattern::new(|| compiled(r"(?:reached\||resets?[_ -]?(?:at)?\W{1,6})([0-9]{10})(?:[0-9]{3})?\b"));
    Timestamp::from_second(EPOCH.captures(text)?[1].parse().ok()?).ok()
}

/// `try again in 4 days 2 hours`, or `reset after 3h19m30s`.
fn delay(text: &str) -> Option<f64> {
    const PART: &str = r"([0-9]+(?:\.[0-9]+)?) ?(milliseconds?|ms|weeks?|days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[dhms])";
    static ONE: Pattern = Pattern::new(|| compiled(PART));
    static ALL: Pattern = Pattern::new(|| {
        compiled(&format!(
            r"(?:(?:again|retry|resets?|available) (?:in|after)|wait|(?:retry|reset)Delay\W+) ?(?:about |~)?((?:{PART}(?:,? and |,? )?)+)"
        ))
    });
    let seconds = |part: regex::Captures| {
        let unit = match part[2].to_lowercase().as_bytes() {
            b"ms" | [b'm', b'i', b'l', ..] => 0.001,
            [b'w', ..] => 604_800.0,
            [b'd', ..] => 86_400.0,
            [b'h', ..] => 3600.0,
            [b'm', ..] => 60.0,
            _ => 1.0,
        };
        Some(part[1].parse::<f64>().ok()? * unit)
    };
    ONE.captures_iter(ALL.captures(text)?.get(1)?.as_str()).map(seconds).sum()
}

/// A header or a field that holds a bare number, such as `retry-after: 30`.
fn delay_field(text: &str) -> Option<f64> {
    static FIELD: Pattern = Pattern::new(|| {
        compiled(r"(?:retry[_ -]?(?:after|delay)|resets_in)[_-]?(ms|seconds)?\W{1,8}?([0-9]+(?:\.[0-9]+)?)")
    });
    let found = FIELD.captures(text)?;
    let is_in_ms = found.get(1).is_some_and(|unit| unit.as_str().eq_ignore_ascii_case("ms"));
    Some(found[2].parse::<f64>().ok()? / if is_in_ms { 1000.0 } else { 1.0 })
}

/// `regain access on 2027-02-01 at 00:00 UTC`, an RFC 3339 time, or the date of a `retry-after` header.
fn written_date(text: &str) -> Option<Timestamp> {
    static ISO: Pattern = Pattern::new(|| {
        compiled(
            r"(?:reset|again|access|until|retry)[\w -]{0,12}?\W+([0-9]{4}-[0-9]{2}-[0-9]{2})(?:T| at | )([0-9]{2}:[0-9:.]*[0-9]) ?(Z|UTC|GMT|[+-][0-9]{2}:?[0-9]{2})?",
        )
    });
    static HTTP: Pattern = Pattern::new(|| compiled(r"retry-after\W+(\w{3}, [\w :]+ GMT)"));
    if let Some(found) = HTTP.captures(text) {
        return Some(jiff::fmt::rfc2822::parse(&found[1]).ok()?.timestamp());
    }
    let found = ISO.captures(text)?;
    let time = format!("{}T{}", &found[1], &found[2]);
    match found.get(3).map(|zone| zone.as_str()) {
        Some(offset) if offset.starts_with(['+', '-']) => format!("{time}{offset}").parse().ok(),
        Some(_) => format!("{time}Z").parse().ok(),
        None => TimeZone::system().to_timestamp(time.parse().ok()?).ok(),
    }
}

/// `resets 3pm (Europe/Berlin)`, `resets Nov 4 at 1pm`, or `try again at Nov 1st, 2026 7:05 AM`.
/// It is the next such time, in this machine's zone if it names none.
fn wall_clock(text: &str, now: Timestamp) -> Option<Timestamp> {
    static CLOCK: Pattern = Pattern::new(|| {
        compiled(concat!(
            r"(?:resets?|again)(?: at| on)? (?:(?<weekday>mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?",
            r"(?:(?<month>[a-z]{3})[a-z]* (?<day>[0-9]{1,2})(?:st|nd|rd|th)?,? (?:(?<year>[0-9]{4}),? )?)?(?:at )?",
            r"(?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2}))?\s?(?<half>[ap]m)?(?: ?\((?<zone>[\w/+-]+)\)| (?<utc>UTC|GMT))?",
        ))
    });
    let found = CLOCK.captures(text)?;
    let word = |name| found.name(name).map(|part| part.as_str().to_lowercase());
    let number = |name| word(name)?.parse::<i8>().ok();
    let place = |name, among: &[&str]| word(name).and_then(|word| among.iter().position(|one| *one == word));
    let hour = match word("half") {
        Some(half) => number("hour")? % 12 + if half == "pm" { 12 } else { 0 },
        None => number("minute").and(number("hour"))?,
    };
    let time = Time::new(hour, number("minute").unwrap_or(0), 0, 0).ok()?;
    let zone = match found.name("zone").or(found.name("utc")) {
        Some(name) => TimeZone::get(name.as_str()).ok()?,
        None => TimeZone::system(),
    };
    let today = zone.to_datetime(now).date();
    let days: Vec<Date> = match (place("month", &MONTHS), number("day")) {
        (Some(month), Some(day)) => {
            let named = word("year").and_then(|year| year.parse().ok());
            let years = named.map_or(today.year()..=today.year() + 1, |year| year..=year);
            years.filter_map(|year| Date::new(year, month as i8 + 1, day).ok()).collect()
        }
        _ => {
            let weekday = place("weekday", &WEEKDAYS);
            let fits =
                |day: &Date| weekday.is_none_or(|at| day.weekday().to_monday_zero_offset() == at as i8);
            today.series(1.day()).take(8).filter(fits).collect()
        }
    };
    // A reset that has only just passed is not tomorrow's.
    let earliest = now.checked_sub(5.minutes()).ok()?;
    days.into_iter().filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok()).find(|at| *at > earliest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_vendors_form_gives_its_time() {
        let cases = [
            ("Claude AI usage limit reached|1795400000", "2026-11-23T02:13:20Z"),
            ("You've hit your limit · resets 3pm (Europe/Berlin)", "2026-11-02T14:00:00Z"),
            ("You've hit your session limit · resets 2:20am (UTC)", "2026-11-03T02:20:00Z"),
            ("You've hit your weekly limit · resets Jan 4 at 12pm (UTC)", "2027-01-04T12:00:00Z"),
            ("resets Fri 9am (UTC)", "2026-11-06T09:00:00Z"),
            ("or try again at Nov 7th, 2026 7:05 AM UTC.", "2026-11-07T07:05:00Z"),
            ("try again in 4 days 2 hours 1 minute.", "2026-11-06T14:01:00Z"),
            ("Please try again in 500ms.", "2026-11-02T12:00:00.5Z"),
            ("Your quota will reset after 3h19m30s.", "2026-11-02T15:19:30Z"),
            (r#"{"retryDelay": "39s"}"#, "2026-11-02T12:00:39Z"),
            (r#"{"retry-after":"90"}"#, "2026-11-02T12:01:30Z"),
            ("retry-after-ms: 2000", "2026-11-02T12:00:02Z"),
            ("Retry-After: Tue, 03 Nov 2026 07:28:00 GMT", "2026-11-03T07:28:00Z"),
            ("You will regain access on 2026-12-01 at 00:00 UTC.", "2026-12-01T00:00:00Z"),
            ("Try again later.", ""),
        ];
        let now = "2026-11-02T12:00:00Z".parse().unwrap();
        for (text, expected) in cases {
            assert_eq!(super::find(text, now), expected.parse().ok(), "{text}");
        }
    }
}
