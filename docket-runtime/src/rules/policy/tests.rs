use serde_json::{Value, json};

use super::Action::*;
use super::*;
use crate::base::settings::Config;
use crate::checkpoint::{Caller, Rehearsal, Rehearsed};
use crate::exec::tool::{DescribedCall, Effect, ToolSpec};

fn parse(text: &str) -> Result<PolicySet, Problems> {
    PolicySet::parse(&[Source { name: "p.json".into(), text: text.into() }])
}

fn rehearsal(policies: &Value) -> Rehearsal {
    Rehearsal::new(parse(&policies.to_string()).unwrap(), Config::default(), None)
}

/// One rule on a tool for which the default is the opposite of the rule's action.
fn judged(action: Action, matcher: &Value, arguments: Value) -> Rehearsed {
    let effect = if action == Allow { Effect::Writes } else { Effect::Reads };
    let rehearsal = rehearsal(&json!({"id": "r", "match": matcher, "action": action}));
    rehearsal.call(&Caller::new("a"), DescribedCall::new(ToolSpec::new("t", effect), arguments))
}

fn applies(action: Action, matcher: &Value, arguments: Value) -> bool {
    judged(action, matcher, arguments).verdict.action == action
}

fn regex(pattern: &str) -> Value {
    json!({"type": "regex", "pattern": pattern})
}

fn not(matcher: &Value) -> Value {
    json!({"type": "not", "match": matcher})
}

#[test]
fn a_restricting_regex_sees_through_spelling() {
    for (pattern, text) in [
        (r"drop\s+table", "DROP\tTABLE"),
        (r"drop table", "drop \r\n table"),
        (r"drop\s+table", "d\u{ad}r\u{2060}op\u{a0}ｔａｂｌｅ"),
        (r"drop\s+table", "drop\u{200b}table"),
        (r"drop\s+table", r#"{"sql": "\u0064rop\ttable"}"#),
        (r"drop.*cascade", "drop\ncascade"),
        (r"nómina", "NO\u{301}MINA"),
        (r"kiss", "\u{212a}i\u{17f}\u{17f}"),
        (r#"say "hi""#, "say \"hi\""),
        (r"a\nb", "a\nb"),
        (r"a\\nb", "a\nb"),
        (r"caf\\u00e9", "café"),
        (r"(?<!safe )mode\b", "un\tmode"),
    ] {
        assert!(
            applies(Block, &regex(pattern), json!({"x": [{"y": text}], "z": 1})),
            "{pattern} missed {text:?}"
        );
    }
}

#[test]
fn look_ahead_does_not_mistake_an_escape_for_text() {
    let unfiltered = regex(r"delete\s+from\s+\w+\b(?!\s+where)");
    assert!(!applies(Block, &unfiltered, json!({"sql": "delete from t\n\twhere id = 1"})));
    assert!(applies(Block, &unfiltered, json!({"sql": "delete\nfrom t\n"})));
}

#[test]
fn a_line_inside_an_argument_is_not_the_start_of_the_call() {
    assert!(!applies(Block, &regex(r"^open_ticket\b"), json!({"q": "x\nopen_ticket"})));
}

#[test]
fn the_order_of_keys_does_not_matter_to_a_restricting_regex() {
    let tool = ToolSpec::new("t", Effect::Reads)
        .schema(json!({"properties": {"a": {}, "b": {"properties": {"c": {}, "d": {}}}}}));
    for pattern in [r"^t a=1 b=", r"^t a=1$", r#"\{"c": 2, "d": 3\}"#] {
        let rehearsal = rehearsal(&json!({"id": "r", "match": regex(pattern), "action": "block"}));
        let call = DescribedCall::new(tool.clone(), json!({"z": 0, "b": {"d": 3, "c": 2}, "a": 1}));
        assert_eq!(rehearsal.call(&Caller::new("a"), call).verdict.action, Block, "{pattern}");
    }
}

#[test]
fn an_allowing_regex_is_literal() {
    let rule = regex(r#"t to="ana"( |$)"#);
    assert!(applies(Allow, &rule, r#"{"to": "ana", "cc": "x"}"#.into()));
    for arguments in [
        json!({"cc": "x", "to": "ana"}),
        json!({"to": "a\u{200b}na"}),
        json!({"to": "ana\" "}),
        json!({"to=\"ana\" x": 1}),
        json!({"x": "t to=\"ana\" "}),
    ] {
        assert!(!applies(Allow, &rule, arguments.clone()), "{arguments}");
    }
    let unless_dropping = json!({"type": "all", "of": [regex("t"), not(&regex(r"drop\s+table"))]});
    assert!(applies(Allow, &unless_dropping, json!({"sql": "select 1"})));
    assert!(!applies(Allow, &unless_dropping, json!({"sql": "drop\ttable t"})));
}

#[test]
fn doubt_gives_the_stricter_verdict_also_under_not() {
    let argument = |test: &str, operand: Value| json!({"type": "argument", "path": "/v", test: operand});
    let v = |value: Value| json!({"v": value});
    for (matcher, arguments, answer) in [
        (argument("gt", json!(500)), v(json!(500.01)), Some(true)),
        (argument("gt", json!(500)), v(json!(5e2)), Some(false)),
        (argument("gte", json!(-1.5)), v(json!(-2)), Some(false)),
        (argument("lt", json!(0.01)), v(json!(0.009)), Some(true)),
        (argument("lte", json!(0)), v(json!(-0.0)), Some(true)),
        (argument("gt", json!(9007199254740992u64)), v(json!(9007199254740993u64)), Some(true)),
        (argument("gt", json!(500)), v(json!("1,000")), None),
        (argument("gt", json!(500)), v(json!([1])), None),
        (argument("gt", json!(500)), v(json!(null)), None),
        (argument("gt", json!(500)), json!({}), None),
        (argument("gt", json!(500)), json!({"v": 1, "V": 900}), None),
        (argument("equals", json!(1)), v(json!(1.0)), Some(true)),
        (argument("equals", json!(1)), v(json!("1")), None),
        (argument("equals", json!(true)), v(json!("true")), None),
        (argument("equals", json!("prod")), v(json!("dev")), Some(false)),
        (argument("equals", json!("prod")), v(json!("Pr\u{200b}od ")), None),
        (argument("equals", json!("prod")), v(json!(["prod"])), None),
        (argument("equals", json!("prod")), json!({}), Some(false)),
        (argument("one_of", json!(["a", 2])), v(json!("b")), Some(false)),
        (argument("one_of", json!(["a", "b"])), v(json!("b")), Some(true)),
        (argument("pattern", json!("^ana$")), v(json!("ana")), Some(true)),
        (argument("pattern", json!("^ana$")), v(json!("eve\nana")), Some(false)),
        (argument("pattern", json!("^ana$")), v(json!("an\u{200b}a")), None),
        (argument("pattern", json!("^ana$")), v(json!(["ana", "eve"])), None),
    ] {
        let found = [(Block, &matcher), (Allow, &matcher), (Block, &not(&matcher)), (Allow, &not(&matcher))]
            .map(|(action, matcher)| applies(action, matcher, arguments.clone()));
        let expected =
            [answer != Some(false), answer == Some(true), answer != Some(true), answer == Some(false)];
        assert_eq!(found, expected, "{matcher} on {arguments}");
    }
}

#[test]
fn a_pattern_that_runs_out_of_steps_refuses_the_call() {
    let verdict =
        judged(Warn, &regex(r"((?=a)a+)+\1b"), json!({"x": format!("b {}", "a".repeat(60))})).verdict;
    assert_eq!(verdict.action, Block);
    assert!(verdict.reason.contains("ran out of steps"), "{}", verdict.reason);
}

#[test]
fn patterns_written_for_python_keep_their_meaning() {
    for (pattern, text) in [
        (r"\<\|end\|\>", "<|end|>"),
        (r"[[\]]x", "[x"),
        (r"[a&&b]!", "&!"),
        (r"\${home}", "${HOME}"),
        (r#"end"\Z"#, "end"),
        (r"(?P<w>ab)(?P=w)", "abab"),
        (r"\.ssh\/", ".ssh/"),
    ] {
        assert!(applies(Block, &regex(pattern), json!({"x": text})), "{pattern} missed {text}");
    }
}

#[test]
fn a_redact_rule_masks_what_it_matched_and_no_more() {
    let hidden = "[REDACTED:policy]";
    for (matcher, arguments, expected) in [
        (
            regex(r"\d{3}-\d{4}"),
            json!({"a": "é\n555-01\u{200b}00!", "b": "x"}),
            format!(r#"t a="é\n{hidden}!" b="x""#),
        ),
        (regex(r#"ssn="\d+""#), json!({"n": "7", "ssn": "123"}), format!(r#"t n="7" ssn="{hidden}""#)),
        (
            json!({"type": "argument", "path": "/pay", "gt": 5}),
            r#"{"pay": 9, "b": 9}"#.into(),
            format!(r#"t pay="{hidden}" b=9"#),
        ),
        (json!({"type": "tool", "names": ["t"]}), json!({"a": ["x"]}), format!(r#"t a=["{hidden}"]"#)),
    ] {
        assert_eq!(*judged(Redact, &matcher, arguments).rendered, expected);
    }
}

#[test]
fn names_restrict_in_any_case_and_allow_only_as_written() {
    for name in ["T", "T*", "{T,u}", "[T]"] {
        let matcher = json!({"type": "tool", "names": [name]});
        assert!(applies(Block, &matcher, json!({})) && !applies(Allow, &matcher, json!({})), "{name}");
    }
}

#[test]
fn only_command_rules_allow_a_shell_command() {
    let rehearsal = rehearsal(
        &json!([{"id": "a", "match": regex("bash"), "action": "allow"}, {"id": "b", "match": {"type": "tool", "names": ["*"]}, "action": "allow"}]),
    );
    assert_eq!(
        rehearsal.call(&Caller::new("a"), DescribedCall::command("git push")).verdict.action,
        RequireApproval
    );
}

#[test]
fn a_problem_names_its_place_and_the_fix() {
    let good = r#""id": "a", "action": "block", "match": {"type": "regex", "pattern": "x"}"#;
    let with_match =
        |matcher: &str| format!("{{\"id\": \"a\", \"action\": \"block\", \"match\":\n{matcher}}}");
    for (text, expected) in [
        (
            format!("\u{feff}{{{good},\r\n  \"mesage\": 1}}"),
            r#"2:3: unknown field "mesage"; did you mean "message"?"#,
        ),
        (
            format!("{{{good},\n\"hook\": \"pre_tool\"}}"),
            r#"2:9: unknown hook "pre_tool"; did you mean "pre_tool_call"?"#,
        ),
        (format!("[{{{good}}},\n{{{good}}}]"), r#"2:8: duplicate id "a", also in p.json"#),
        (format!("{{{good},\n\"id\": \"b\"}}"), r#"2:4: the key "id" appears twice"#),
        (format!("{{{good},\n}}"), "2:1: trailing comma; remove"),
        (format!("// note\n{{{good}}}"), "1:1: expected value; JSON has no comments"),
        (format!("{{{good},\n\"applies_to\": []}}"), "2:15: this list is empty"),
        (format!("{{{good},\n\"limit\": {{\"count\": 2, \"per\": \"often\"}}}}"), "2:30: unknown period"),
        (
            with_match(r#"{"type": "regex", "pattern": "é\bx"}"#),
            r#"2:30: in JSON, "\b" with one backslash is a backspace; write "\\b""#,
        ),
        (
            with_match(r#"{"type": "regex", "pattern": "é\sx"}"#),
            r#"2:33: invalid escape; JSON needs two backslashes: write "\\s""#,
        ),
        (
            with_match(r#"{"type": "any", "of": [{"type": "regex", "pattern": "("}]}"#),
            "2:53: invalid pattern",
        ),
        (with_match(r#"{"type": "regex", "pattern": "(\\w{900}){900}"}"#), "2:30: invalid pattern"),
        (
            with_match(r#"{"type": "argument", "path": "a.b", "gt": 1}"#),
            r#"2:30: a path is a JSON Pointer; write "/a/b""#,
        ),
        (
            with_match(r#"{"type": "argument", "path": "/a", "gt": "1"}"#),
            "2:42: expected a number without quotes",
        ),
        (format!("```json\n{{{good}}}\n```"), "1:1: expected value; remove the ```"),
        (String::new(), "1:1: EOF while parsing a value; the file is empty"),
    ] {
        let problem = parse(&text).unwrap_err().to_string();
        assert!(problem.starts_with(&format!("p.json:{expected}")), "{problem}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_index_never_hides_a_rule_that_matches(
        pattern in r"(ab|K|s|é|\\b|\.|\[ak\]|\(ab\|s\)|\(ks\)\?|b\*|a\+|\(\?=k\)|\(\?!a\)|\|s){1,4}",
        text in "(a|B|ab|k|\u{212a}|\u{17f}|S|É| ){0,6}",
    ) {
        let set = parse(&json!({"id": "r", "hook": "pre_input", "match": regex(&pattern), "action": "block"}).to_string()).unwrap();
        let (text, redactor) = (Value::from(text), crate::rules::redact::Redactor::default());
        let input = RuleInput::of_text(Hook::PreInput, "r", &text);
        let rendered = RenderedInput::new(input, &redactor);
        let indexed = set.judge(&rendered, None, Defaults::default()).unwrap().matches().len();
        proptest::prop_assert_eq!(indexed == 1, set.rules()[0].find(&rendered).unwrap().is_some());
    }
}
