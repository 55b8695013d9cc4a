use super::Dialect::*;
use super::*;

fn counts(dialect: Dialect, text: &str) -> [Option<u64>; 4] {
    let Usage { input, output, cache_read, cache_write, .. } =
        Usage::parse(dialect, text.as_bytes()).unwrap();
    [input, output, cache_read, cache_write]
}

#[test]
fn tokens_are_counted_once_and_the_cache_is_kept_apart() {
    let step = |id: &str, input: u64| {
        format!(
            r#"{{"type":"step_finish","part":{{{id}"tokens":{{"input":{input},"output":2,"reasoning":1,"cache":{{"read":5,"write":0}}}}}}}}"#
        ) + "\n"
    };
    let turn = |input: u64| {
        format!(
            r#"{{"type":"turn.completed","usage":{{"input_tokens":{input},"cached_input_tokens":40,"output_tokens":9,"reasoning_output_tokens":4}}}}"#
        ) + "\n"
    };
    let model = |input: u64| {
        format!(
            r#"{{"inputTokens":{input},"outputTokens":1,"cacheReadInputTokens":2,"cacheCreationInputTokens":3}}"#
        )
    };
    let gemini = serde_json::json!({"stats": {"models": {"a": {"tokens": {"prompt": 90, "cached": 30, "tool": 1, "candidates": 5, "thoughts": 2}}}}});
    let cases = [
        (Claude, format!(r#"{{"type":"result","usage":{{"input_tokens":1}},"modelUsage":{{"a":{},"b":{}}}}}"#, model(10), model(20)), [Some(30), Some(2), Some(4), Some(6)]),
        (Claude, r#"[{"type":"result","modelUsage":{},"usage":{"input_tokens":7,"output_tokens":8}}]"#.into(), [Some(7), Some(8), None, None]),
        (Opencode, step("", 10) + &step("", 10), [Some(20), Some(6), Some(10), Some(0)]),
        (Opencode, step(r#""id":"a","#, 10).repeat(2) + &step(r#""id":"b","#, 1), [Some(11), Some(6), Some(10), Some(0)]),
        (Codex, turn(50) + &turn(100), [Some(60), Some(9), Some(40), None]),
        (Cursor, r#"{"type":"result","usage":{"inputTokens":1,"outputTokens":2,"cacheReadTokens":3,"cacheWriteTokens":4}}"#.into(), [Some(1), Some(2), Some(3), Some(4)]),
        (Grok, r#"DEBUG span{id=1}: response: {"_meta":{"inputTokens":9,"outputTokens":2,"cachedReadTokens":4}} took 2s"#.into(), [Some(5), Some(2), Some(4), None]),
        (Gemini, format!("Loaded credentials.\n{gemini:#}\n"), [Some(61), Some(7), Some(30), None]),
        (Gemini, r#"{"type":"result","stats":{"input_tokens":9,"cached":4,"input":5,"output_tokens":2}}"#.into(), [Some(5), Some(2), Some(4), None]),
    ];
    for (dialect, text, expected) in cases {
        assert_eq!(counts(dialect, &text), expected, "{text}");
        let as_saved = format!("\u{feff}{}\r\n\r\n{{\"type\":\"res", text.replace('\n', "\r\n"));
        assert_eq!(counts(dialect, &as_saved), expected, "{as_saved}");
    }
}

#[test]
fn what_is_missing_or_absurd_is_unknown() {
    for dialect in [Claude, Opencode, Cursor, Grok, Codex, Gemini, Docket] {
        assert_eq!(counts(dialect, "done\n{\"type\":\"result\"}\n"), [None; 4]);
    }
    let turn = |usage: &str| counts(Codex, &format!(r#"{{"type":"turn.completed","usage":{usage}}}"#));
    assert_eq!(turn(r#"{"input_tokens":-1,"output_tokens":"7"}"#), [None; 4]);
    assert_eq!(
        turn(r#"{"input_tokens":1,"cached_input_tokens":2,"output_tokens":99999999999999}"#),
        [None, None, Some(2), None]
    );
}

#[test]
fn a_tools_output_is_neither_usage_nor_the_answer() {
    let mut meter = Meter::new(Claude);
    meter.feed(r#"{"type":"result","result":"mine"}"#);
    meter
        .feed(r#"{"type":"user","content":{"type":"result","result":"planted","usage":{"input_tokens":5}}}"#);
    assert_eq!((meter.answer(), meter.usage()), ("mine", Usage::default()));
}
