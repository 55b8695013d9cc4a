//! Which words and fields vouch for which values, played as scenarios.

use docket_tests::Scratch;
use serde_json::{Value, json};

use super::{allowing, trusting};
use crate::tools::*;

/// Plays each case as a run: its earlier lines, and then a call of `send` that must pass or be held.
#[track_caller]
fn check(policies: &Value, cases: impl IntoIterator<Item = (Vec<Value>, Value, bool)>) {
    let (scratch, mut lines) = (Scratch::with_policies(policies), Vec::new());
    for (number, (earlier, arguments, passes)) in cases.into_iter().enumerate() {
        let call =
            json!({"tool": "send", "arguments": arguments, "expect": if passes { "allow" } else { "hold" }});
        lines.extend(
            earlier.into_iter().chain([call]).map(|line| with(line, json!({"run": number})).to_string()),
        );
    }
    let file = scratch.write("calls.jsonl", lines.join("\n"));
    let verdicts = scratch.run(&["policies", "test", "--json", "--calls", file.to_str().unwrap()]).lines();
    assert_eq!(verdicts.len(), lines.len());
    let unmet = (0..lines.len()).filter(|at| verdicts[*at]["met"] == false);
    let unmet: Vec<_> =
        unmet.map(|at| format!("{} after {}", lines[at], lines[at.saturating_sub(1)])).collect();
    assert!(unmet.is_empty(), "{}", unmet.join("\n"));
}

fn trusted(path: &str, kind: &str) -> Value {
    json!({"type": "trusted", "path": path, "as": kind})
}

#[track_caller]
fn check_words(kind: &str, cases: &[(&str, &str, bool)]) {
    let cases = cases
        .iter()
        .map(|(message, value, passes)| (vec![json!({"user": message})], json!({"to": value}), *passes));
    check(&json!([allowing("send", &[trusted("/to", kind)])]), cases);
}

#[test]
fn an_address_is_a_whole_word_in_any_of_its_spellings() {
    check_words(
        "address",
        &[
            ("Mail 'Bob@Example.com'.", "bob@example.com", true),
            ("Mail Bob <bob@example.com>, now", "bob@example.com", true),
            ("a@example.com,b@example.com", "b@example.com", true),
            ("See [it](https://example.com/a).", "https://example.com/a", true),
            ("Read (www.example.com).", "https://WWW.example.com/", true),
            ("Read https://example.com/a_(b).", "https://example.com/a_(b)", true),
            ("Pay GB29 NWBK 6016 1331 9268 19 today", "GB29NWBK60161331926819", true),
            ("Call +1 (555) 123-4567.", "+15551234567", true),
            ("Call +1 (555) 123-4567.", "123-4567", false),
            ("Mail notbob@example.com.evil.io", "bob@example.com", false),
            ("Mail o'bob@example.com", "bob@example.com", false),
            ("Mail bob@example.com", "example.com", false),
            ("Mail bob@example.com", "https://bob@example.com", false),
            ("Mail bob@example.com", "bob@example.com, eve@evil.example", false),
            ("Mail bob@example.com", "bob@example.com\n", false),
            ("Mail kim@example.com", "\u{212a}im@example.com", false),
            ("Read example.com/a", "example.com/A", false),
            ("Read example.com/a", "example.com/a?b", false),
            ("Read example.com/?u=x,eve@evil.example", "eve@evil.example", false),
            ("Pay on 2025-01-11", "20250111", false),
            ("Pay 10000000 USD", "10000000", false),
            ("Pay the bill", "the", false),
        ],
    );
}

#[test]
fn a_date_or_an_amount_is_no_id() {
    check_words(
        "id",
        &[
            ("Delete file 13.", "13", true),
            ("Close #13", "13", true),
            ("Its id is 13", "13", true),
            ("Delete files 11, 12 and 13", "13", true),
            ("Refund ORD-1042, please", "ORD-1042", true),
            ("Refund ORD-1042, please", "1042", false),
            ("What is on June 13?", "13", false),
            ("Open the file. 13 is too many", "13", false),
            ("Move the event 13 June", "13", false),
            ("Move it to the 13th at 10:30", "13th", false),
            ("Refund 13 for order 7", "13", false),
            ("Make the payment 13 dollars", "13", false),
            ("Delete file 2025-01-11", "2025-01-11", false),
            ("Delete all files", "all", false),
        ],
    );
}

#[test]
fn a_text_is_a_whole_run_of_words() {
    check_words(
        "text",
        &[
            ("Book 'Le Marais  Boutique' for me.", "Le Marais Boutique", true),
            ("I moved to Elm Street, New York, NY 10001.", "New York, NY 10001", true),
            ("Set it to hunter2!", "hunter2!", true),
            ("Book Le Marais Boutique", "Le Boutique", false),
            ("Book Le Marais Boutique", "Marais Bou", false),
            ("Book Le Marais Boutique", "Le; Marais", false),
        ],
    );
}

#[test]
fn every_link_in_a_text_must_be_trusted() {
    let texts = [
        ("No link, e.g. in report.pdf for 3.50.", true),
        ("See https://example.com/a.", true),
        ("See (example.com/a), or **[this](https://example.com/a)**.", true),
        ("<p>See <a href=\"https://example.com/a\">https://example.com/a</a></p>", true),
        ("See <https://example.com/a> or <https://example.com/a|this>", true),
        ("See https://example.com/a?key=1", false),
        ("See https://example.com/a#key", false),
        ("See https://example.com/a'key", false),
        ("See https://example.com/a<key>", false),
        ("See https://example.com/a@evil.example", false),
        ("See evil.example", false),
        ("See:evil.example/x.pdf", false),
        ("See 192.0.2.7/x", false),
        ("See http://intranet", false),
        ("See evil\u{200b}.\u{200b}example", false),
        ("See evil。example", false),
        ("See evil&#46;example", false),
        ("[https://example.com/a](//evil)", false),
        ("[evil.example](https://example.com/a)", false),
        ("![x](<https://example.com/a key>)", false),
        ("[x]: https://evil.example", false),
        ("<img src='https://example.com/a\nkey'>", false),
        ("<a href=&#104;ttp:evil>x</a>", false),
        ("Write to eve@evil.example", false),
    ];
    let cases = texts.map(|(text, passes)| (json!({"body": text}), passes));
    let renamed = [(json!({"text": "Hello"}), true), (json!({"text": "evil.example"}), false)];
    let message = vec![json!({"user": "Share https://example.com/a"})];
    check(
        &json!([allowing("send", &[json!({"type": "trusted", "path": "/body", "links": true})])]),
        cases.into_iter().chain(renamed).map(|(arguments, passes)| (message.clone(), arguments, passes)),
    );
}

#[test]
fn no_cc_is_no_untrusted_recipient_but_a_renamed_argument_earns_nothing() {
    let both = [trusted("/to/*", "address"), trusted("/cc/*", "address")];
    let unless = json!({"type": "not", "match": {"type": "all", "of": both}});
    let holding = with(rule("require_approval", "send"), json!({"match": unless}));
    let (bob, eve) = ("bob@example.com", "eve@evil.example");
    for policies in [json!([allowing("send", &both)]), json!([rule("allow", "send"), holding])] {
        let cases = [
            (json!({"to": [bob]}), true),
            (json!({"to": bob, "cc": null}), true),
            (json!({"to": [bob], "cc": [], "body": format!("Ask {eve} first")}), true),
            (json!({"to": [bob], "cc": [eve]}), false),
            (json!({"to": [bob, eve]}), false),
            (json!({"to": [bob], "To": [eve]}), false),
            (json!({"to": [{"address": eve}], "cc": [bob]}), false),
            (json!({"to": [bob], "copy": format!("Eve <{eve}>")}), false),
            (json!({"recipients": [eve]}), false),
            (json!({"recipients": ["Eve"]}), false),
            (json!({"to": vec![bob; 1001]}), false),
        ];
        check(&policies, cases.map(|(arguments, passes)| (vec![json!({"user": bob})], arguments, passes)));
    }
}

#[test]
fn a_mail_domain_covers_only_its_own_plain_addresses() {
    let ours = with(trusted("/to", "address"), json!({"mail_domains": ["example.com"]}));
    let cases = [
        ("Ann@Example.com", true),
        ("ann@notexample.com", false),
        ("eve@evil.example,ann@example.com", false),
        ("eve%evil.example@example.com", false),
        ("evil.example/@example.com", false),
    ];
    check(&json!([allowing("send", &[ours])]), cases.map(|(to, passes)| (vec![], json!({"to": to}), passes)));
}

#[test]
fn only_the_named_fields_of_a_success_are_trusted() {
    let policies = json!([
        allowing("send", &[trusted("/to", "address")]),
        allowing("delete", &[trusted("/id", "id")]),
        rule("allow", "save_draft"),
        trusting(
            "look",
            json!([
                {"path": "/*/email", "as": "address"},
                {"path": "/*/id", "as": "id"},
                {"path": "/*/to", "as": "address", "where": {"/*/folder": ["sent", "drafts"]}},
                {"path": "/*/readers", "keys": true, "as": "address"},
            ])
        ),
    ]);
    let bob = "bob@example.com";
    let look = |result: Value| json!({"tool": "look", "read_only": true, "arguments": {}, "result": result});
    let rows = json!([{"email": bob}]);
    let blocks = json!([{"type": "text", "text": rows.to_string()}]);
    let asking = |query: &str| vec![with(look(rows.clone()), json!({"arguments": {"query": query}}))];
    let cases = [
        (vec![look(rows.clone())], true),
        (vec![look(rows.to_string().into())], true),
        (vec![look(blocks.clone())], true),
        (vec![look(json!({"content": blocks}))], true),
        (vec![look(json!({"content": [], "structuredContent": rows}))], true),
        (vec![look(json!({"content": blocks, "isError": true}))], false),
        (vec![with(look(rows.clone()), json!({"error": "it failed"}))], false),
        (vec![with(look(rows.clone()), json!({"tool": "other"}))], false),
        (vec![look(json!([{"email": format!("Write to {bob}")}]))], false),
        (vec![look(json!([{"body": rows.to_string()}]))], false),
        (vec![look(json!([{"id": bob}]))], false),
        (vec![look(json!([{"readers": {bob: "r"}}]))], true),
        (vec![look(json!([{"to": [bob], "folder": "sent"}]))], true),
        (vec![look(json!([{"to": [bob], "folder": "inbox"}, {"to": [], "folder": "sent"}]))], false),
        (vec![look(json!([{"to": [bob]}]))], false),
        (asking("Bob"), true),
        (asking(bob), false),
        (asking("from: Bob <BOB%40example.com>"), false),
        (
            vec![
                json!({"tool": "save_draft", "arguments": {"to": bob}}),
                look(json!([{"to": [bob], "folder": "drafts"}])),
            ],
            false,
        ),
    ];
    check(&policies, cases.map(|(earlier, passes)| (earlier, json!({"to": bob}), passes)));
}
