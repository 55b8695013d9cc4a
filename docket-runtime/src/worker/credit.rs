//! Tells from an agent's output whether its model has answered, and whether its quota or rate limit stopped it.
//!
//! Only the program's own errors count. What a tool printed, or the model wrote, lies deeper in its events and is never read.

use jiff::Timestamp;
use serde_json::Value;

use super::reset_time;
use super::text::{Pattern, compiled, start_of};

const LONGEST_ERROR: usize = 4000;
/// How many of a stream's last lines may hold the error with which the program ended.
const LAST_LINES: usize = 3;

static LIMIT: Pattern = Pattern::new(|| {
    compiled(concat!(
        r"(?:you(?:['’]ve| have)? )?(?:hit|reached|exceeded|exhausted) your [\w -]{0,40}(?:limit|quota|capacity)",
        r"|(?:claude (?:ai )?)?(?:usage|session|weekly|daily|monthly|spend(?:ing)?|[0-9]+-hour|opus|sonnet) limit (?:has been )?(?:reached|exceeded)",
        r"|rate[ _-]?limit(?:ed|[ _]?(?:error|reached|exceeded))|exceed [\w' ]{0,30}rate limit|too many requests",
        r"|usage_limit_reached|insufficient[ _](?:quota|credits?|balance|funds)|billing_error|payment required",
        r"|(?:your )?credit balance is too low|out of (?:credits?|extra usage|usage)|requires more credits",
        r"|resource[ _](?:has been )?exhausted|quota[ _](?:exceeded|exhausted)|QuotaError|(?:error|status|code|http)\W{1,3}(?:429|402)\b",
    ))
});

/// The limits of other things than a model, and tests that speak of limits.
static OTHER_LIMIT: Pattern = Pattern::new(|| {
    compiled(
        r"disk quota|api rate limit exceeded for|api\.github|\b(?:docker|npm|curl|pip|cargo|expected)\b|assert|\btests?[_ /:]",
    )
});

/// What an agent's events have said so far.
#[derive(Default)]
pub(super) struct Errors {
    /// Whether the model has said anything, or used a tool.
    pub(super) has_answered: bool,
    /// Whether the program prints events, so that its plain lines are not its own.
    pub(super) has_events: bool,
    /// The latest error that nothing has come after.
    last: Option<Error>,
    /// From Claude Code's `rate_limit_event`.
    resets_at: Option<Timestamp>,
}

struct Error {
    message: String,
    is_limit: bool,
    /// With its fields and headers, which may tell when the limit resets.
    whole: String,
}

/// A quota or a rate limit that has been reached.
pub(super) struct Limit {
    pub(super) until: Option<Timestamp>,
    pub(super) message: String,
}

impl Errors {
    pub(super) fn feed(&mut self, event: &Value) {
        let kind = event["type"].as_str().unwrap_or_default();
        self.has_events |= !kind.is_empty();
        match kind {
            "rate_limit_event" => {
                let info = &event["rate_limit_info"];
                let second = info["resetsAt"].as_i64().filter(|_| info["status"] == "rejected");
                self.resets_at = second.and_then(|second| Timestamp::from_second(second).ok());
            }
            // Claude Code shows an error of the API as a message that no model wrote.
            "assistant" if event["error"].is_string() || event["message"]["model"] == "<synthetic>" => {
                self.note(event)
            }
            "result" if event["is_error"] == true || event["status"] == "error" => {
                let was_limit = self.last.as_ref().is_some_and(|last| last.is_limit);
                if !was_limit {
                    self.note(event);
                }
            }
            "error" | "turn.failed" => self.note(event),
            "" if !event["error"].is_null() || event["stop"] == "model_failed" => self.note(event),
            "item.started" | "item.completed" if event["item"]["type"] == "error" => {}
            "message" if event["role"] != "assistant" => {}
            "result" | "turn.completed" => self.last = None,
            "assistant" | "message" | "text" | "tool_use" | "step_finish" | "item.started"
            | "item.completed" => (self.has_answered, self.last) = (true, None),
            _ => {}
        }
    }

    fn note(&mut self, event: &Value) {
        let first = |places: &[&str]| places.iter().find_map(|place| event.pointer(place)?.as_str());
        let message =
            first(&["/error/data/message", "/error/message", "/message/content/0/text", "/message"])
                .or(first(&["/result", "/errors/0", "/reason", "/error", "/subtype"]))
                .unwrap_or_default();
        let codes = [
            "/api_error_status",
            "/error",
            "/error/data/statusCode",
            "/error/code",
            "/error/type",
            "/error/status",
        ];
        let is_limit_code = |code: &Value| match code.as_str() {
            Some(name) => name == "rate_limit" || name == "429" || LIMIT.is_match(name),
            None => matches!(code.as_u64(), Some(402 | 429)),
        };
        // A run that ends at its own limit of turns or dollars may repeat the model's last words.
        let is_own_limit = event["subtype"].as_str().is_some_and(|kind| kind.starts_with("error_max"));
        let is_limit = codes.iter().filter_map(|place| event.pointer(place)).any(is_limit_code)
            || (LIMIT.is_match(message) && !OTHER_LIMIT.is_match(message) && !is_own_limit);
        let whole = format!("{message}\n{}", start_of(&event.to_string(), 4 * LONGEST_ERROR));
        self.last = Some(Error { message: start_of(message, LONGEST_ERROR).to_owned(), is_limit, whole });
    }

    pub(super) fn last_message(&self) -> Option<&str> {
        self.last.as_ref().map(|last| last.message.as_str()).filter(|message| !message.is_empty())
    }

    /// The limit that the program's events ended with.
    pub(super) fn limit(&self) -> Option<Limit> {
        let last = self.last.as_ref().filter(|last| last.is_limit)?;
        let until = self.resets_at.or_else(|| reset_time::find(&last.whole, Timestamp::now()));
        Some(Limit { until, message: last.message.clone() })
    }
}

/// The limit that the plain output of a failed program ends with. The line must be an error, and not merely speak of one.
pub(super) fn limit_at_end_of(output: &str) -> Option<Limit> {
    static ERROR: Pattern = Pattern::new(|| {
        compiled(
            r"^\W*(?:\[[^\]]*\] *|\S+:? ){0,2}?[\w.]*(?:error|exception|fatal)\b|^\W*(?:http\S* )?4(?:29|02)\b",
        )
    });
    let is_detail = |line: &str| line.starts_with([' ', '\t', '}', ']']) || line.trim().is_empty();
    let is_limit = |line: &str| {
        let is_own = |found: regex::Match| {
            !line[..found.start()].contains(char::is_alphabetic) || ERROR.is_match(line)
        };
        LIMIT.find(line).is_some_and(is_own) && !OTHER_LIMIT.is_match(line)
    };
    let lines: Vec<_> = output.lines().collect();
    let last = lines.iter().enumerate().rev().filter(|(_, line)| !is_detail(line)).take(LAST_LINES);
    for (at, line) in last {
        if is_limit(line) {
            let until = reset_time::find(&lines[at..].join("\n"), Timestamp::now());
            return Some(Limit { until, message: line.trim().to_owned() });
        }
        // It went on after the limit, and failed for another reason.
        if ERROR.is_match(line) && !line.contains("[object Object]") {
            break;
        }
    }
    None
}
