use serde_json::json;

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
    let gemini = json!({"stats": {"models": {"a": {"tokens": {"prompt": 90, "cached": 30, "tool": 1, "candidates": 5, "thoughts": 2}}}}});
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

fn lines(events: &[&Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

#[test]
fn geminis_thinking_is_output() {
    let stats =
        json!({"total_tokens": 1060, "input_tokens": 110, "output_tokens": 50, "cached": 100, "input": 10});
    let result = json!({"type": "result", "stats": stats});
    assert_eq!(counts(Gemini, &lines(&[&result])), [Some(10), Some(950), Some(100), None]);

    let tokens =
        json!({"input": 110, "output": 50, "cached": 100, "thoughts": 900, "tool": 0, "total": 1060});
    let [first, second] = ["a", "b"].map(|id| json!({"id": id, "type": "gemini", "tokens": tokens}));
    for chat in [lines(&[&first, &first, &second]), format!("{:#}", json!({"messages": [first, second]}))] {
        assert_eq!(counts(Gemini, &chat), [Some(20), Some(1900), Some(200), None]);
    }
}

#[test]
fn claude_codes_messages_count_once_with_or_without_a_total() {
    let message = |id: &str, output: u64| json!({"id": id, "usage": {"input_tokens": 1, "output_tokens": output, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100}});
    let [a, a_whole, b] = [("a", 1), ("a", 7), ("b", 2)]
        .map(|(id, output)| json!({"type": "assistant", "message": message(id, output)}));
    let streamed = |event: Value| json!({"type": "stream_event", "parent_tool_use_id": null, "event": event});
    let start = streamed(json!({"type": "message_start", "message": message("a", 1)}));
    let end = streamed(json!({"type": "message_delta", "usage": {"output_tokens": 7}}));
    let total = |kind: &str, session: &str, each: u64| json!({"type": kind, "session_id": session, "modelUsage": {"m": {"inputTokens": each, "outputTokens": each, "cacheReadInputTokens": each, "cacheCreationInputTokens": each}}});
    let cases = [
        (lines(&[&a, &a_whole, &b, &a]), [2, 9, 20, 200]),
        (lines(&[&start, &a, &end, &a]), [1, 7, 10, 100]),
        (lines(&[&a, &b, &total("result", "s", 500)]), [500; 4]),
        (lines(&[&a, &total("cost-state", "s", 500), &a, &b]), [501, 502, 510, 600]),
        (
            lines(&[&total("result", "s", 300), &total("result", "s", 500), &total("result", "t", 1)]),
            [501; 4],
        ),
        (lines(&[&a, &total("result", "s", 0)]), [1, 1, 10, 100]),
    ];
    for (text, expected) in cases {
        assert_eq!(counts(Claude, &text), expected.map(Some), "{text}");
    }
}

#[test]
fn a_saved_codex_session_counts_each_request_once() {
    let used = |times: u64| json!({"input_tokens": 110 * times, "cached_input_tokens": 100 * times, "cache_write_input_tokens": 4 * times, "output_tokens": 7 * times, "reasoning_output_tokens": 3 * times});
    let count = |info: Value| json!({"type": "event_msg", "payload": {"type": "token_count", "info": info}});
    let [none, one, two] =
        [0, 1, 2].map(|times| count(json!({"total_token_usage": used(times), "last_token_usage": used(1)})));
    let [a, b] = ["a", "b"]
        .map(|id| json!({"type": "token_usage_record", "payload": {"response_id": id, "usage": used(1)}}));
    let [s, t] = ["s", "t"].map(|id| json!({"type": "session_meta", "payload": {"id": id}}));
    for text in [
        lines(&[&s, &count(Value::Null), &one, &one, &two, &two, &none]),
        lines(&[&s, &a, &one, &b, &two]),
        lines(&[&s, &a, &one, &b]),
        lines(&[&s, &one, &t, &one]),
    ] {
        assert_eq!(counts(Codex, &text), [12, 14, 200, 8].map(Some), "{text}");
    }
}
