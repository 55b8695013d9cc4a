//! One line of the log, and picking lines out.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// A SHA-256 hash.
pub(crate) type Hash = [u8; 32];

pub(crate) fn hash_of(entry: &[u8]) -> Hash {
    Sha256::digest(entry).into()
}

/// The action of an entry in the form that docket writes, without parsing it.
pub(crate) fn action_of(entry: &[u8]) -> Option<&[u8]> {
    const BEFORE_ACTOR: usize = r#"{"seq":1,"ts":"2026-01-05T10:00:00.000Z","#.len();
    // Inside the actor's name, a quote would be escaped.
    let rest = entry.get(BEFORE_ACTOR..)?;
    let action =
        memchr::memchr_iter(b',', rest).find_map(|comma| rest[comma..].strip_prefix(br#","action":""#))?;
    Some(&action[..memchr::memchr(b'"', action)?])
}

/// An entry of the log.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Entry<Detail = Value, Text = String> {
    /// From 1, with no gaps.
    pub seq: u64,
    /// When it was written.
    #[serde(serialize_with = "crate::base::clock::serialize_time")]
    #[schemars(with = "String")]
    pub ts: Timestamp,
    /// The agent or person who acted, or `docket`.
    pub actor: Text,
    /// What happened, such as `call.allowed`.
    pub action: Text,
    /// An object whose fields depend on the action.
    pub detail: Detail,
    /// The hex SHA-256 of the entry before.
    pub prev_hash: Text,
    /// For an allowed call, as read by [`AuditLog::last`](super::AuditLog::last): the status of its
    /// outcome, or `unknown`. It is no part of the stored entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
}

impl Entry {
    /// For showing stored bytes. Those that are no entry become one with the action `malformed`, so that the rest can be read.
    pub(crate) fn shown(seq: u64, bytes: &[u8]) -> Self {
        let entry = serde_json::from_slice::<Self>(bytes).ok().filter(|entry| entry.detail.is_object());
        entry.map(|entry| Self { seq, outcome: None, ..entry }).unwrap_or_else(|| {
            let start = String::from_utf8_lossy(&bytes[..bytes.len().min(2000)]);
            let detail = serde_json::json!({"rendered": start, "reason": "this entry is not well-formed; `docket audit verify` says more"});
            let (actor, action) = (String::new(), super::MALFORMED.to_owned());
            Self { seq, ts: Timestamp::UNIX_EPOCH, actor, action, detail, prev_hash: String::new(), outcome: None }
        })
    }

    /// A text field of its detail, or `""`.
    pub(crate) fn text(&self, field: &str) -> &str {
        self.detail[field].as_str().unwrap_or_default()
    }

    /// The call or the text that it is about, on one line.
    pub fn subject(&self) -> String {
        match (&self.detail["arguments"], &self.detail["text"], self.text("rendered")) {
            (Value::Null, Value::Null, "") if self.detail["rows"].is_object() => {
                let named =
                    ["signal", "task", "title", "family", "role", "branch"].map(|field| self.text(field));
                named.into_iter().filter(|name| !name.is_empty()).collect::<Vec<_>>().join(" ")
            }
            _ if self.action == super::RUN_ENDED => self.text("run_name").to_owned(),
            (Value::Null, Value::Null, "") => {
                ["tool", "name", "undoes"].map(|field| self.text(field)).concat()
            }
            (Value::Null, Value::Null, rendered) => rendered.to_owned(),
            (Value::Null, said, _) => format!("{} {said}", self.text("hook")),
            (arguments, ..) => crate::rules::render::render_call(self.text("tool"), arguments),
        }
    }

    /// How it went and why, in a few words.
    pub fn remarks(&self) -> String {
        let version = (self.action == "policies.loaded").then(|| {
            let count = &self.detail["count"];
            format!(
                "version {}, {count} {}",
                self.text("policies"),
                if *count == 1 { "rule" } else { "rules" }
            )
        });
        let version = version.or_else(|| {
            (self.action == super::archive::ARCHIVED)
                .then(|| format!("entries {} to {}", self.detail["first"], self.detail["last"]["seq"]))
        });
        let unknown = if self.outcome.as_deref() == Some("unknown") { "outcome unknown" } else { "" };
        let exit_code = self.detail["exit_code"].as_i64().map(|code| format!("exit status {code}"));
        let effects = self.effects();
        let all = [
            version.as_deref().unwrap_or_default(),
            // The usual last stage has the name of its status.
            if self.text("stage") == self.text("status") { "" } else { self.text("stage") },
            self.text("status"),
            exit_code.as_deref().unwrap_or_default(),
            &effects,
            self.text("execution"),
            self.text("note"),
            self.text("kind"),
            self.text("approval"),
            unknown,
            self.text("reason"),
        ];
        all.into_iter().filter(|remark| !remark.is_empty()).collect::<Vec<_>>().join(", ")
    }

    /// A list in its detail, or an empty one.
    pub(crate) fn list(&self, field: &str) -> &[Value] {
        self.detail[field].as_array().map_or(&[], Vec::as_slice)
    }

    /// How many of a finished call's changes its entry had no room to list.
    pub(crate) fn unlisted_changes(&self) -> usize {
        let all = self.detail["changed_count"].as_u64().unwrap_or_default() as usize;
        all.saturating_sub(self.list("changed").len())
    }

    /// What a finished call changed, such as `added a.txt, moved refs/heads/main`.
    fn effects(&self) -> String {
        const NAMED: usize = 3;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let changed = self.list("changed");
        let mut effects: Vec<_> = changed
            .iter()
            .take(NAMED)
            .map(|file| text(&file["change"]) + " " + &text(&file["path"]))
            .collect();
        let more = changed.len().saturating_sub(NAMED) + self.unlisted_changes();
        if more > 0 {
            effects.push(format!("changed {more} more"));
        }
        effects.extend(self.list("commits").iter().map(|moved| format!("moved {}", text(&moved["ref"]))));
        effects.extend(self.list("rebuilt").iter().map(|folder| format!("rebuilt {}", text(folder))));
        if self.action == super::UNDO_FINISHED {
            effects.push(format!("{} put back, {} left", self.detail["restored"], self.detail["left"]));
        }
        effects.join(", ")
    }
}

/// Which entries to read. Each field that is set must match.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Filter {
    /// At or after this time.
    pub since: Option<Timestamp>,
    /// At or before this time.
    pub until: Option<Timestamp>,
    /// By this agent or person.
    pub actor: Option<String>,
    /// A whole action such as `approval.granted`, or either half of one.
    pub action: Option<String>,
    /// Before the entry with this number.
    pub before: Option<u64>,
    /// With this text anywhere in it, in any case.
    pub text: Option<String>,
    /// Fields of the detail, such as `tool` or `call`, with the text that each must equal.
    pub detail: Vec<(String, String)>,
    /// Of a call in this run. Like the next two, it also takes in the call's outcome and approvals.
    pub run: Option<super::Run>,
    /// Of a call in this workspace.
    pub workspace: Option<String>,
    /// Of a call that the rule with this id matched.
    pub rule: Option<String>,
}

impl Filter {
    pub(super) fn chooses_calls(&self) -> bool {
        self.run.is_some() || self.workspace.is_some() || self.rule.is_some()
    }

    /// Whether the entry itself names the run, the workspace and the rule.
    pub(super) fn chooses(&self, entry: &Entry) -> bool {
        self.run.as_ref().is_none_or(|run| run.covers(entry))
            && self.workspace.as_ref().is_none_or(|workspace| entry.text("workspace") == workspace)
            && self.rule.as_ref().is_none_or(|rule| entry.list("rules").iter().any(|id| id == rule))
    }

    pub(super) fn admits(&self, entry: &Entry) -> bool {
        let is_action = |wanted: &String| {
            entry.action.split('.').chain([&*entry.action]).any(|part| part.eq_ignore_ascii_case(wanted))
        };
        let has_text = |text: &String| {
            format!("{} {} {}", entry.actor, entry.action, entry.detail)
                .to_lowercase()
                .contains(&text.to_lowercase())
        };
        self.since.is_none_or(|since| entry.ts >= since)
            && self.before.is_none_or(|before| entry.seq < before)
            && self.text.as_ref().is_none_or(has_text)
            && self.until.is_none_or(|until| entry.ts <= until)
            && self.actor.as_ref().is_none_or(|actor| entry.actor == *actor)
            && self.action.as_ref().is_none_or(is_action)
            && self.detail.iter().all(|(field, wanted)| entry.detail[field] == *wanted)
    }
}
