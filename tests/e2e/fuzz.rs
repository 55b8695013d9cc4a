//! Seeded mutations of real inputs, for each parser that docket owns. `DOCKET_TEST_FUZZ=5m` is the long run of each.

use std::time::Instant;

use docket_runtime::policy::{Import, PolicySet, Source};
use docket_runtime::usage::{Dialect, Usage};
use docket_runtime::{Caller, DescribedCall, Rehearsal, Rehearsed, ShippedPolicy, parse_duration, visible};
use docket_tests::{Scratch, repository};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

const PIECES: &[&str] = &[
    "\"",
    "'",
    "\\",
    "`",
    "$(",
    ")",
    "${",
    "}",
    "{",
    "[",
    "]",
    "((",
    "))",
    "[[",
    "<<E\n",
    "\nE\n",
    "<(",
    "|",
    "&",
    ";",
    ";;",
    ">",
    "*",
    "**",
    "?",
    "~",
    "..",
    "/",
    ",",
    ":",
    "=",
    "-",
    "--",
    " ",
    "\n",
    "\t",
    "\0",
    "\u{1}",
    "\u{2}",
    "\u{1b}",
    "é",
    "ſ",
    "İ",
    "\u{301}",
    "\u{202e}",
    "\u{feff}",
    "😀",
    "\\u0000",
    "\\ud800",
    "$'\\x",
    "{1..99}",
    "{a,b}",
    "(?<=",
    "(?i",
    "{99999}",
    "^",
    "$",
    "#",
    "%",
    "!",
    "0",
    "-1",
    "1e999",
    "18446744073709551616",
    "null",
    "[]",
    "{}",
    "case ",
    " in ",
    "for ",
    " do ",
    "xargs ",
    "sh -c ",
    "password=",
    "sk-",
    "[REDACTED:",
    "[CUT",
];

struct Fuzzer {
    random: TestRng,
    corpus: Vec<String>,
}

impl Fuzzer {
    fn below(&mut self, end: usize) -> usize {
        self.random.next_u32() as usize % end.max(1)
    }

    fn sample(&mut self) -> String {
        let at = self.below(self.corpus.len());
        self.corpus[at].clone()
    }

    fn place(&mut self, text: &str) -> std::ops::Range<usize> {
        let start = text.floor_char_boundary(self.below(text.len() + 1));
        let longest = 1 << self.below(7);
        start..text.ceil_char_boundary(start + self.below(longest))
    }

    fn change_text(&mut self, text: &mut String) {
        let (at, piece) = (self.place(text), PIECES[self.below(PIECES.len())]);
        let new = match self.below(8) {
            0 => String::new(),
            1 => text[at.clone()].repeat(2 + self.below(40)),
            2 => {
                let other = self.sample();
                other[self.place(&other)].to_owned()
            }
            _ => piece.to_owned(),
        };
        text.replace_range(at, &new);
    }

    /// Most changes to the text of JSON only break its syntax, which tests nothing of docket's.
    fn change_value(&mut self, value: &mut Value) {
        let at = self.below(1000);
        match value {
            _ if self.below(15) == 0 => {
                *value = [
                    json!(null),
                    json!([]),
                    json!({}),
                    json!(-1),
                    json!(u64::MAX),
                    json!(""),
                    json!([*value]),
                ][at % 7]
                    .take()
            }
            Value::Array(items) if !items.is_empty() => self.change_value({
                let at = at % items.len();
                &mut items[at]
            }),
            Value::Object(members) => {
                let at = at % members.len().max(1);
                members.values_mut().nth(at).into_iter().for_each(|member| self.change_value(member));
            }
            Value::String(text) => self.change_text(text),
            _ => *value = json!(u64::MAX >> (at % 64)),
        }
    }

    fn next(&mut self) -> String {
        let mut text = self.sample();
        for _ in 0..=self.below(4) {
            match serde_json::from_str(&text) {
                Ok(mut value) if self.below(10) > 0 => {
                    self.change_value(&mut value);
                    text = value.to_string();
                }
                _ => self.change_text(&mut text),
            }
        }
        text
    }
}

/// `check` says whether the input was accepted. Some must be, or the run has shown nothing.
fn fuzz(corpus: Vec<String>, rounds: usize, check: impl Fn(&str) -> bool) {
    let length = std::env::var("DOCKET_TEST_FUZZ").ok().map(|length| parse_duration(&length).unwrap());
    let mut fuzzer = Fuzzer { random: TestRng::from_seed(RngAlgorithm::ChaCha, &[11; 32]), corpus };
    let (start, mut tried, mut accepted, mut slowest) = (Instant::now(), 0, 0, Default::default());
    while length.map_or(tried < rounds, |length| start.elapsed() < length) {
        let (input, before) = (fuzzer.next(), Instant::now());
        let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&input)))
            .unwrap_or_else(|_| panic!("on {input:?}"));
        (tried, accepted, slowest) =
            (tried + 1, accepted + usize::from(passed), (before.elapsed(), input).max(slowest));
    }
    println!(
        "{tried} inputs, {accepted} accepted; the slowest took {:?}: {:.300}",
        slowest.0,
        slowest.1.escape_debug().to_string()
    );
    assert!(accepted > tried / 20);
}

fn cases(name: &str) -> Vec<String> {
    std::fs::read_to_string(repository().join("tests/cases").join(name))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

fn starter() -> Rehearsal {
    Rehearsal::new(Scratch::initialised().home.load_policies().unwrap(), Default::default(), None)
}

/// The checkpoint turns a panic into a refusal, which is safe, and still a fault.
fn judge(rehearsal: &Rehearsal, sample: DescribedCall) {
    let Rehearsed { verdict, rendered, .. } =
        rehearsal.call(&Caller::new("fuzz").workspace("/workspace"), sample);
    assert!(!verdict.reason.contains("please report"), "{}", verdict.reason);
    let arguments = rendered.split_once('=').map_or("", |(_, arguments)| arguments);
    assert!(verdict.action == docket_runtime::policy::Action::Block || visible(arguments) == arguments);
}

#[test]
fn shell_lines() {
    let command =
        |case: &String| serde_json::from_str::<Value>(case).unwrap()["command"].as_str().unwrap().to_owned();
    let rehearsal = starter();
    fuzz(cases("commands.jsonl").iter().map(command).collect(), 3000, |line| {
        judge(&rehearsal, DescribedCall::command(line));
        rehearsal
            .effects(&Caller::new("fuzz"), DescribedCall::command(line))
            .is_ok_and(|effects| effects.unknown().is_none())
    });
}

#[test]
fn calls() {
    let rehearsal = starter();
    fuzz(cases("calls.jsonl"), 2000, |line| {
        DescribedCall::parse(line).map(|sample| judge(&rehearsal, sample)).is_ok()
    });
}

#[test]
fn policies() {
    let rules = |policy: ShippedPolicy| {
        let written: Value = serde_json::from_str(policy.text).unwrap();
        written.as_array().cloned().unwrap_or_else(|| vec![written])
    };
    fuzz(ShippedPolicy::all().flat_map(rules).map(|rule| rule.to_string()).collect(), 300, |text| {
        let Ok(policies) = PolicySet::parse(&[Source { name: "fuzz".into(), text: text.into() }]) else {
            return false;
        };
        policies.idle_rules();
        let rehearsal = Rehearsal::new(policies, Default::default(), None);
        rehearsal.examples().for_each(drop);
        judge(&rehearsal, DescribedCall::command("git -C a push --force > .env; cat ~/x/*"));
        true
    });
}

#[test]
fn imports() {
    let rules = [
        "Bash(git * --force:*)",
        "Read(./a/**/*.{b})",
        "Edit(//a)",
        "WebFetch(domain:*.a.b)",
        "mcp__a__*",
        "Agent(A)",
    ];
    let when = json!({"tool": "a", "path": "a/[!b-c]*.d", "anyOf": [{"matches": "a+"}, {"command": {"program": "a", "args": ["-f"], "writes": "*/a/*"}}]});
    let corpus = [
        json!({"permissions": {"allow": rules, "deny": rules}}),
        json!({"name": "a", "when": when, "then": "ask"}),
    ];
    fuzz(corpus.iter().map(Value::to_string).collect(), 300, |text| {
        let mut import = Import::default();
        let is_read = serde_json::from_str(text).is_ok_and(|document| import.add(&document, None).is_ok());
        PolicySet::parse(&[Source { name: "fuzz".into(), text: json!(import.policies).to_string() }])
            .unwrap();
        is_read
    });
}

#[test]
fn usage_reports() {
    let counts = json!({"input_tokens": 9, "output_tokens": 2, "cached_input_tokens": 4, "cache_read_input_tokens": 1, "inputTokens": 3, "outputTokens": 1});
    let tokens = json!({"input": 5, "output": 1, "reasoning": 2, "cache": {"read": 1, "write": 1}, "prompt": 7, "cached": 2, "candidates": 1, "thoughts": 1});
    let corpus = [
        json!({"type": "result", "usage": counts, "modelUsage": {"a": counts, "b": counts}}),
        json!({"type": "turn.completed", "usage": counts}),
        json!({"type": "assistant", "message": {"id": "m", "usage": counts}}),
        json!({"type": "step_finish", "part": {"id": "p", "tokens": tokens}}),
        json!({"stats": {"models": {"a": {"tokens": tokens}, "b": {"tokens": tokens}}}}),
    ];
    fuzz(corpus.iter().map(Value::to_string).collect(), 2000, |text| {
        let read = |name: &str| {
            Usage::parse(name.parse::<Dialect>().unwrap(), format!("{text}\n{text}").as_bytes()).unwrap()
        };
        ["claude", "opencode", "cursor", "grok", "codex", "gemini"]
            .map(read)
            .iter()
            .any(|usage| usage.tokens().is_some())
    });
}

/// A host runs the tool if its hook crashes, so whatever comes in, one answer must come out.
#[test]
fn hook_events() {
    let event = |name: &str, tool: &str, input: Value| json!({"hook_event_name": name, "session_id": "s", "cwd": "/workspace", "tool_name": tool, "tool_input": input});
    let corpus = [
        event("PreToolUse", "Bash", json!({"command": "git status | head"})),
        event("BeforeTool", "web_fetch", json!({"prompt": "read https://example.com"})),
        event("PreToolUse", "apply_patch", json!({"command": "*** Begin Patch\n*** Add File: a\n+b"})),
        event("preToolUse", "Grep", json!({"pattern": "a", "path": "src", "glob": "*.{rs,md}"})),
        json!({"hook_event_name": "PostToolUse", "tool_name": "Read", "tool_input": {"file_path": "a"}, "tool_response": {"text": "b"}}),
        json!({"toolName": "edit", "toolArgs": r#"{"path": "a", "old_str": "b", "new_str": "c"}"#, "cwd": "/workspace"}),
    ];
    let scratch = Scratch::initialised();
    fuzz(corpus.iter().map(Value::to_string).collect(), 60, |text| {
        let host = ["claude-code", "codex", "gemini", "cursor", "copilot"][text.len() % 5];
        let ran =
            scratch.run_with_input(&["hook", host, "--ask", "nobody", "--sandbox", "off"], text).exits(0);
        assert!(
            ran.lines().len() <= 1
                && !ran.stdout.contains("please report")
                && !ran.stderr.contains("panicked"),
            "{ran:?}"
        );
        !ran.stdout.contains("gate_failed")
    });
    scratch.assert_verifies();
}
