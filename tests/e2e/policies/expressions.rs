//! The `expression` match.

use docket_runtime::policy::{Action, Hook, PolicySet, Problems, Source, Verdict};
use docket_runtime::{Caller, Rehearsal, ToolSpec};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Answer {
    Yes,
    No,
    Doubt,
}
use Answer::{Doubt, No, Yes};

pub(super) fn load(policy: &Value) -> Result<PolicySet, Problems> {
    PolicySet::parse(&[Source { name: "p.json".into(), text: policy.to_string() }])
}

pub(super) fn rehearsal(action: &str, matcher: &Value) -> Rehearsal {
    let policies = load(&json!({"id": "r", "match": matcher, "action": action}));
    Rehearsal::new(
        policies.unwrap_or_else(|problems| panic!("{matcher}: {problems}")),
        Default::default(),
        None,
    )
}

pub(super) fn verdict(action: &str, matcher: &Value, tool: &str, arguments: &Value) -> Verdict {
    let context = json!({"customer": "c1", "limits": {"eur": 50}, "banned": ["mallory"], "pattern": "^a+$"});
    let caller = Caller::new("ada").role("support").context(context);
    rehearsal(action, matcher).verdict(&caller, &ToolSpec::named(tool, false), arguments)
}

pub(super) fn not(matcher: &Value) -> Value {
    json!({"type": "not", "match": matcher})
}

/// What a match answers, as its verdicts show it: in doubt it blocks, also under `not`, and does not allow.
pub(super) fn answer_of(matcher: &Value, tool: &str, arguments: &Value) -> Answer {
    let is = |action, matcher: &Value, wanted| verdict(action, matcher, tool, arguments).action == wanted;
    let blocks = (is("block", matcher, Action::Block), is("block", &not(matcher), Action::Block));
    match (blocks, is("allow", matcher, Action::Allow)) {
        ((true, false), true) => Yes,
        ((false, true), false) => No,
        ((true, true), false) => Doubt,
        other => panic!("{matcher} gives {other:?}"),
    }
}

fn expression(text: &str) -> Value {
    json!({"type": "expression", "cel": text})
}

fn check(cases: &[(&str, &str, Answer)]) {
    let wrong = cases.iter().filter_map(|(text, arguments, expected)| {
        let answer = answer_of(&expression(text), "refund", &serde_json::from_str(arguments).unwrap());
        (answer != *expected).then(|| format!("{text} on {arguments}: {answer:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn an_expression_sees_the_call_its_caller_and_its_context() {
    check(&[
        ("args.customer == context.customer", r#"{"customer": "c1"}"#, Yes),
        ("args.customer == context.customer", r#"{"customer": "c2"}"#, No),
        ("tool == 'refund' && agent == 'ada' && role in ['support', 'lead']", "{}", Yes),
        ("args.n <= context.limits[args.currency]", r#"{"n": 50, "currency": "eur"}"#, Yes),
        ("args.user in context.banned", r#"{"user": "bob"}"#, No),
        ("args.name.matches(context.pattern)", r#"{"name": "aaa"}"#, Yes),
        ("has(args.a) && !has(args.b) && 'a' in args && args.a == null", r#"{"a": null}"#, Yes),
        ("args['a-b'] == 1 && args.`a-b` == 1", r#"{"a-b": 1}"#, Yes),
        ("args.?a.b.orValue(3) == 3 && !args.?c.hasValue()", r#"{"c": null}"#, Yes),
        ("args.l[1] == 'b' && size(args.l) == 2 && args.l == ['a', 'b']", r#"{"l": ["a", "b"]}"#, Yes),
        ("args.m == {'a': [1.0]} && args.m.all(k, k == 'a')", r#"{"m": {"a": [1]}}"#, Yes),
        ("args.l.exists_one(x, x > 1) && args.l.filter(x, x > 1) == [2]", r#"{"l": [1, 2]}"#, Yes),
        ("args.l.map(x, x > 1, x * 2) + args.l.map(x, -x) == [4, -1, -2]", r#"{"l": [1, 2]}"#, Yes),
        ("args.l.all(x, args.l.exists(y, x < y || y == 2))", r#"{"l": [1, 2]}"#, Yes),
        ("args.to.split('@')[1].lowerAscii().trim() == 'a.org'", r#"{"to": "b@A.org "}"#, Yes),
        ("args.s.replace('a', 'bb').substring(1, 3).indexOf('c') == 1", r#"{"s": "ac"}"#, Yes),
        ("args.l.join('-') + string(1.50) == 'a-b1.5' && size('é') == 1", r#"{"l": ["a", "b"]}"#, Yes),
        (
            "type(args.a) == string && type(args.n) == int && type(args.n) == double",
            r#"{"a": "", "n": 1}"#,
            Yes,
        ),
        ("args.a ? args.b : false", r#"{"a": true, "b": true}"#, Yes),
        ("size(bytes(args.s)) == 2 && b'a' < b'b' && bool('true')", r#"{"s": "é"}"#, Yes),
        ("now > timestamp('2020-01-01T00:00:00Z') + duration('1h30m')", "{}", Yes),
        ("now - timestamp(args.at) < duration('720h')", r#"{"at": "2001-01-01T00:00:00Z"}"#, No),
        ("timestamp(args.at).getHours() == 3", r#"{"at": "2001-01-01T12:00:00+09:00"}"#, Yes),
    ]);
}

#[test]
fn numbers_are_exact_whether_or_not_they_have_a_fraction() {
    check(&[
        ("args.n <= 50", r#"{"n": 20}"#, Yes),
        ("args.n <= 50", r#"{"n": 20.5}"#, Yes),
        ("args.n <= 50", r#"{"n": 5e1}"#, Yes),
        ("args.n <= 50", r#"{"n": 50.00000000000000000001}"#, No),
        ("args.n <= 50", r#"{"n": 1e300}"#, No),
        ("args.n >= 0", r#"{"n": -1e-300}"#, No),
        ("args.n == 0 && args.n < 0.5 && args.n > -1e300", r#"{"n": -0.0}"#, Yes),
        ("args.n * 1.1 == 110 && args.n + 1 == 101.0 && args.n - 0.5 == 99.5", r#"{"n": 100}"#, Yes),
        ("args.a + args.b == 0.3 && [args.a, args.b, 1u].sum() == 1.3", r#"{"a": 0.1, "b": 0.2}"#, Yes),
        ("args.n / 2 == 2.5 && args.n % 2 == 1 && 5 / 2 == 2 && int(args.n / -2) == -2", r#"{"n": 5}"#, Yes),
        ("args.n / 3 > 0.333 && args.n / 3 < 0.334 && 100 / 7 == 14", r#"{"n": 1}"#, Yes),
        ("args.n == 9007199254740992", r#"{"n": 9007199254740993}"#, No),
        ("args.a == args.b", r#"{"a": 9007199254740993, "b": 9007199254740992.0}"#, No),
        ("args.a == args.b", r#"{"a": 18446744073709551617, "b": 18446744073709551616}"#, No),
        ("args.a - args.b == 1", r#"{"a": 18446744073709551617, "b": 18446744073709551616}"#, Yes),
        ("double(args.s) == 12.5 && int('-7') == -7", r#"{"s": "12.50"}"#, Yes),
        ("args.n * args.n > 0", r#"{"n": 123456789012345678901234567}"#, Doubt),
        ("args.n > 0", r#"{"n": 1234567890123456789012345678901234567890123}"#, Doubt),
        ("1 / args.n > 0", r#"{"n": 0}"#, Doubt),
        ("double(args.s) > 0", r#"{"s": "NaN"}"#, Doubt),
    ]);
}

#[test]
fn what_cannot_be_told_gives_the_stricter_verdict() {
    check(&[
        ("args.amount > 500", "{}", Doubt),
        ("args.amount > 500", r#"{"amount": "900"}"#, Doubt),
        ("args.amount > 500", r#"{"amount": null}"#, Doubt),
        ("args.amount == 900", r#"{"amount": "900"}"#, Doubt),
        ("args.amount in [1, 900]", r#"{"amount": "900"}"#, Doubt),
        ("args.amount in ['all', 900]", r#"{"amount": 5}"#, No),
        ("args.amount > 500", r#"{"amount": 1, "Amount": 900}"#, Doubt),
        ("has(args.bcc)", r#"{"BCC": "x"}"#, Doubt),
        ("args.?bcc.hasValue()", r#"{"bcc\u200b": "x"}"#, Doubt),
        ("args.force", r#"{"force": "yes"}"#, Doubt),
        ("args.force == true", r#"{"force": 1}"#, Doubt),
        ("args.env == 'prod'", r#"{"env": "Prod "}"#, Doubt),
        ("args.env == 'prod'", r#"{"env": ["prod"]}"#, Doubt),
        ("args.env == 'prod'", r#"{"env": "production"}"#, No),
        ("args.env in ['prod']", r#"{"env": "ｐr\u200bod"}"#, Doubt),
        ("args.q.contains('drop table')", r#"{"q": "DROP\n TABLE a"}"#, Doubt),
        ("args.q.contains('\\n')", r#"{"q": "a b"}"#, No),
        ("args.to.endsWith('@evil.example')", r#"{"to": "a@EVIL.example "}"#, Doubt),
        ("args.to.matches('^root@')", r#"{"to": " Root@a"}"#, Doubt),
        ("args.to.matches('(?-i)^[A-Z]+$')", r#"{"to": "abc"}"#, No),
        ("args.tenant == context.tenant", r#"{"tenant": "a"}"#, Doubt),
        ("duration(args.d) < duration('2h')", r#"{"d": "1h9d"}"#, Doubt),
        ("now.getHours(args.zone) < 24", r#"{"zone": "Mars"}"#, Doubt),
        ("args.l[2] == 1", r#"{"l": [1]}"#, Doubt),
        ("args.l.all(x, x > 0)", r#"{"l": ["a", 1]}"#, Doubt),
        ("args.l.all(x, x > 0)", r#"{"l": ["a", 0]}"#, No),
        ("args.amount > 500 && tool == 'pay'", "{}", No),
        ("args.amount > 500 || tool == 'refund'", "{}", Yes),
    ]);
    assert_eq!(answer_of(&expression("tool == 'refund'"), "mcp__shop__refund", &json!({})), Doubt);
}

#[test]
fn the_reason_names_the_doubt_and_quotes_no_value() {
    for (text, arguments, says) in [
        ("args.amount > 5", json!({}), "args.amount is missing"),
        (
            "args.amount > 5",
            json!({"amount": "hunter2"}),
            "at args.amount, `>` is given a string and a number",
        ),
        ("context.limits[args.key] > 5", json!({"key": "hunter2"}), "context.limits[args.key] is missing"),
        ("timestamp(args.at) < now", json!({"at": "hunter2"}), "at args.at, `timestamp` cannot"),
        ("'a'.matches(args.p)", json!({"p": "(hunter2"}), "a pattern is invalid"),
        ("args.a", json!({"a": "hunter2"}), "it gives a string"),
    ] {
        for matcher in [expression(text), not(&expression(text))] {
            let reason = verdict("block", &matcher, "refund", &arguments).reason;
            assert!(reason.contains(says) && !reason.contains("hunter2"), "{reason}");
        }
    }
}

#[test]
fn a_mistake_is_refused_at_load_with_its_fix() {
    let (nested, long) = ("[(".repeat(2000) + "true" + &")]".repeat(2000), "true || ".repeat(2000) + "true");
    let (sum, chain) = ("1+".repeat(4000) + "1 > 0", "args".to_owned() + &".a".repeat(4000));
    let (signs, choices) = ("-!".repeat(4000) + "args.a", "args.a?1:".repeat(900) + "2");
    let wrong: Vec<_> = [
        ("args.a = 1", "write `==`"),
        ("args.a === 1", "write `==`"),
        ("args.a > 1 and args.b", "write `&&`"),
        ("args.a not in [1]", "write `!`"),
        ("(args.a > 1", "a bracket is missing"),
        ("args.a.matches('\\d')", "raw string"),
        ("args?.a == 1", "`.?`"),
        ("  ", "cannot be read"),
        ("arg.a == 1", "did you mean `args`?"),
        ("ctx.a == 1", "did you mean `context`?"),
        ("amount > 5", "`args.amount`"),
        ("args.a == True", "did you mean `true`?"),
        ("args.l.all(x, true) && x", "unknown variable `x`"),
        ("text == 'a'", "no `text` at the hook pre_tool_call"),
        ("args.a.startswith('a')", "did you mean `startsWith`?"),
        ("len(args.a) > 1", "did you mean `size`?"),
        ("args.l.any(x, x)", "did you mean `exists`?"),
        ("args.l.all(true)", "takes a name and an expression"),
        ("contains(args.a, 'b')", "is a method"),
        ("args.a.contains()", "give it 1"),
        ("['a'].contains(args.a)", "test a list with `in`"),
        ("now.getHours('Berlin') > 8", "'Europe/Berlin'"),
        ("now.getHours('Europe/Berlim') > 8", "'Europe/Berlin'"),
        ("now.hour > 8", "getHours"),
        ("agent.name == 'a'", "is a string"),
        ("args.a.matches('(')", "unclosed group"),
        ("args.a.matches('(a{1000}){1000}')", "too big"),
        ("now - timestamp(args.a) > duration('1d')", "a day is '24h'"),
        ("now - timestamp(args.a) > duration('1h30')", "'1h30m'"),
        ("now > timestamp('2030-01-31')", "2030-01-31T09:00:00Z"),
        ("now > '2030-01-31'", "write timestamp("),
        ("now.getHours() == '9'", "without quotes"),
        ("now.getDayOfWeek() in ['Monday']", "give them its type"),
        ("0 < args.a < 5", "with `&&`"),
        ("args.?a == 1", "orValue"),
        ("args.a == 9007199254740993.0", "too many digits"),
        ("args.a + 1", "must be true or false"),
        ("tool", "must be true or false"),
        ("tool == 'a' || 'b'", "'b' is a string where true or false is needed"),
        (&nested, "nested too deeply"),
        (&sum, "nested too deeply"),
        (&chain, "nested too deeply"),
        (&choices, "nested too deeply"),
        (&signs, "expression"),
        (&long, "8192 bytes"),
    ]
    .into_iter()
    .filter_map(|(text, says)| {
        let loaded = load(&json!({"id": "r", "match": expression(text), "action": "block"}));
        let message = loaded.err().map(|problems| problems.to_string()).unwrap_or_default();
        (!message.contains(says)).then(|| format!("{text:.40}: {message:.300}"))
    })
    .collect();
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn office_hours_follow_their_zone_through_summer_time() {
    let at = |times: &[&str]| times.iter().map(|at| json!({"tool": "deploy", "at": at})).collect::<Vec<_>>();
    let open = "now.getDayOfWeek('Europe/Berlin') in [1, 2, 3, 4, 5] \
        && now.getHours('Europe/Berlin') >= 9 && now.getHours('Europe/Berlin') < 17";
    let examples = json!({
        "match": at(&["2027-03-26T08:00:00Z", "2027-03-26T15:59:59Z", "2027-03-29T07:00:00Z"]),
        "no_match": at(&["2027-03-26T07:59:59Z", "2027-03-28T12:00:00Z", "2027-03-29T15:00:00Z"]),
    });
    let policies =
        load(&json!({"id": "r", "match": expression(open), "action": "allow", "examples": examples}));
    let results: Vec<_> = Rehearsal::new(policies.unwrap(), Default::default(), None).examples().collect();
    assert!(results.len() == 6 && results.iter().all(|result| result.failure.is_none()), "{results:?}");
}

#[test]
fn a_text_and_a_result_have_their_own_variables() {
    let policy = |hook, text| json!({"id": "r", "hook": hook, "match": expression(text), "action": "block"});
    let replies =
        Rehearsal::new(load(&policy("pre_output", "size(text) > 3")).unwrap(), Default::default(), None);
    let action = |text| replies.text(Hook::PreOutput, &Caller::new("a"), text).verdict.action;
    assert_eq!([action("long"), action("ok")], [Action::Block, Action::Allow]);
    assert!(load(&policy("pre_input", "args.a")).unwrap_err().to_string().contains("no `args` at the hook"));

    let mut results = policy("post_tool_call", "result.owner != args.customer");
    let call =
        |owner| json!([{"tool": "order", "arguments": {"customer": "c1"}, "result": {"owner": owner}}]);
    results["examples"] = json!({"match": call("c2"), "no_match": call("c1")});
    let results: Vec<_> =
        Rehearsal::new(load(&results).unwrap(), Default::default(), None).examples().collect();
    assert!(results.len() == 2 && results.iter().all(|result| result.failure.is_none()), "{results:?}");
}

#[test]
fn costly_work_runs_out_of_steps_and_ordinary_work_does_not() {
    let arguments = json!({
        "l": (0..20_000).collect::<Vec<_>>(),
        "s": "a".repeat(200_000),
        "patterns": (0..500).map(|n| format!("b{n}")).collect::<Vec<_>>(),
    });
    let doubled = "[args.s]".to_owned() + &".map(x, x + x)".repeat(30) + ".size() == 1";
    let shared = "[1]".to_owned() + &".map(x, [x, x])".repeat(40);
    for text in [
        "args.l.all(a, args.l.all(b, a + b >= 0)) || true",
        "args.l.all(a, a in args.l)",
        "args.l.all(a, !args.s.contains('b'))",
        "args.s.replace('a', args.s) != ''",
        "args.s.indexOf(args.s + 'b') < 0",
        "args.l.map(a, 'x').join(args.s) != ''",
        "args.patterns.all(p, !'a'.matches(p))",
        &doubled,
        &format!("{shared} == {shared}"),
    ] {
        let reason = verdict("block", &expression(text), "t", &arguments).reason;
        assert!(reason.contains("more than 1000000 steps"), "{text}: {reason}");
    }
    let deepest = "args.l.exists(x, ".repeat(20) + "x == 0" + &")".repeat(20);
    let choices = (1..300).map(|n| format!("args.l[0] == {n} || ")).collect::<String>() + "true";
    for text in [
        "args.l.map(a, a * 2).all(a, a >= 0 && string(a).matches('^[0-9]+$'))",
        "args.l.all(a, 'aa'.matches(context.pattern))",
        &("args.l[1] + ".repeat(40) + "0 == 40"),
        &deepest,
        &choices,
    ] {
        assert_eq!(verdict("allow", &expression(text), "t", &arguments).action, Action::Allow, "{text}");
    }
}

#[test]
fn an_outside_recipient_is_found_in_any_field_and_a_mail_needs_no_cc() {
    let inside = expression(
        r"[args.to, args.?cc.orValue([]), args.?bcc.orValue([])].flatten()
            .all(a, a.lowerAscii().matches(r'^[a-z0-9._+-]+@example\.com$'))",
    );
    for (arguments, expected) in [
        (json!({"to": "a@example.com"}), Yes),
        (json!({"to": ["A@Example.com"], "cc": null, "bcc": []}), Yes),
        (json!({"to": ["a@example.com"], "cc": "b@example.com"}), Yes),
        (json!({"to": ["a@example.com"], "bcc": "x@evil.example"}), No),
        (json!({"to": ["a@example.com"], "cc": ["b@example.com", "x@evil.example"]}), No),
        (json!({"to": "x@evil.example, a@example.com"}), No),
        (json!({"to": ["a@example.com"], "BCC": ["x@evil.example"]}), Doubt),
        (json!({"to": [{"address": "x@evil.example"}]}), Doubt),
    ] {
        assert_eq!(answer_of(&inside, "send", &arguments), expected, "{arguments}");
    }
}

#[test]
fn a_star_means_any_element_to_restrict_and_all_of_at_least_one_to_allow() {
    let inside = json!({"type": "argument", "path": "/cc/*", "pattern": r"@example\.com$"});
    for (cc, expected) in [
        (json!(["a@example.com", "b@example.com"]), Yes),
        (json!(["a@example.com", "x@evil.example"]), Doubt),
        (json!("a@example.com"), Doubt),
        (json!(["x@evil.example"]), No),
        (json!([]), No),
        (json!(null), No),
    ] {
        assert_eq!(answer_of(&inside, "send", &json!({"cc": cc})), expected, "{cc}");
    }
}
