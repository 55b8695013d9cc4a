use serde_json::json;

use super::*;

fn masked(text: &str) -> String {
    Redactor::default().text(text).to_string()
}

/// Made at run time, so that no scanner takes this file for a leak.
fn key(prefix: &str, length: usize) -> String {
    prefix.chars().chain("A1b2C3d4E5f6G7h8".chars().cycle().take(length)).collect()
}

#[test]
fn providers_keys_are_masked_wherever_they_stand() {
    let aws = format!("AKIA{}", "Q7".repeat(8));
    let prefixes = [
        "sk-",
        "sk-proj-",
        "sk-ant-api03-",
        "sk_live_",
        "ghp_",
        "github_pat_",
        "glpat-",
        "AIza",
        "xoxb-1",
        "hf_",
        "npm_",
        "gsk_",
        "123456789:AA",
    ];
    for secret in prefixes.map(|prefix| key(prefix, 36)).into_iter().chain([aws]) {
        for (before, after) in
            [("", ""), ("use ", " now"), ("é", "é"), ("a\\n", "\""), ("q=x%3D", "&y=1"), ("(", ")")]
        {
            assert_eq!(
                masked(&format!("{before}{secret}{after}")),
                format!("{before}[REDACTED:api_key]{after}")
            );
        }
    }
}

#[test]
fn secrets_are_masked_by_the_words_around_them() {
    for (text, expected) in [
        ("postgres://app:hunter2@db/main", "postgres://app:[REDACTED:url_password]@db/main"),
        ("redis://:p@ss&w/rd@db", "redis://:[REDACTED:url_password]@ss&w/rd@db"),
        ("amqp://u:p@ss&x@db/a@b", "amqp://u:[REDACTED:url_password]@db/a@b"),
        ("psql 'postgres://u:a;b@db'", "psql 'postgres://u:[REDACTED:url_password]@db'"),
        ("https://h/a?access_token=abc&page=2", "https://h/a?access_token=[REDACTED:secret]&page=2"),
        ("login --password hunter2 --user bob", "login --password [REDACTED:secret] --user bob"),
        ("login --api-key=abc -v", "login --api-key=[REDACTED:secret] -v"),
        ("<db><password>hunter2</password></db>", "<db><password>[REDACTED:secret]</password></db>"),
        ("{\"password\":\n  \"none of yours\"}", "{\"password\":\n  \"[REDACTED:secret]\"}"),
        ("Server=x;Password=a(1)b;Uid=u", "Server=x;Password=[REDACTED:secret];Uid=u"),
        (r"https:\/\/u:hunter2@h", r"https:\/\/u:[REDACTED:url_password]@h"),
        ("login --password 'a;$c' -v", "login --password '[REDACTED:secret]' -v"),
        ("mysql -u root -phunter2 app", "mysql -u root -p[REDACTED:secret] app"),
        ("sshpass -p hunter2 ssh -p 22 h", "sshpass -p [REDACTED:secret] ssh -p 22 h"),
        ("curl -s -u bob:hunter2 https://h", "curl -s -u bob:[REDACTED:secret] https://h"),
        ("password: correct horse battery", "password: [REDACTED:secret]"),
        ("mysql -pmy_password app", "mysql -p[REDACTED:secret] app"),
        ("PGPASSWORD=swordfish psql", "PGPASSWORD=[REDACTED:secret] psql"),
        ("db:\n  password: swordfish\n  user: bob", "db:\n  password: [REDACTED:secret]\n  user: bob"),
        (r#"{"client_secret": "a b", "id": 1}"#, r#"{"client_secret": "[REDACTED:secret]", "id": 1}"#),
        (r#"curl -d "{\"password\":\"abc\"}""#, r#"curl -d "{\"password\":\"[REDACTED:secret]\"}""#),
        (r#"{"password": "cut-of"#, r#"{"password": "[REDACTED:secret]"#),
        ("my password is Tr0ub4dor, thanks", "my password is [REDACTED:secret], thanks"),
        ("-H 'Authorization: Bearer abc' x", "-H 'Authorization: Bearer [REDACTED:bearer]' x"),
        ("authorization: Basic Ym9iOng=", "authorization: Basic [REDACTED:bearer]"),
        ("Cookie: a=1; sid=xyz", "Cookie: [REDACTED:secret]"),
        ("t eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln t", "t [REDACTED:jwt] t"),
        ("pay 4111 1111 1111 1111 12/30", "pay [REDACTED:card] 12/30"),
        ("pay 3782-822463-10005.", "pay [REDACTED:card]."),
        ("1234 5555555555554444", "1234 [REDACTED:card]"),
    ] {
        assert_eq!(masked(text), expected);
    }
}

#[test]
fn a_private_key_is_masked_whole_even_when_cut_off() {
    let body = format!("{}\n{}", key("", 64), key("", 64));
    let begin = "-----BEGIN RSA PRIVATE KEY-----";
    assert_eq!(
        masked(&format!("a\n{begin}\n{body}\nQQ==\n-----END RSA PRIVATE KEY-----\nb")),
        "a\n[REDACTED:private_key]\nb"
    );
    assert_eq!(masked(&format!("{begin}\\n{}", body.replace('\n', "\\n"))), "[REDACTED:private_key]");
}

#[test]
fn what_an_approver_needs_stays_readable() {
    for text in [
        "task-0123456789abcdef0123456789abcdef",
        "risk-assessment-2026-q1-final-draft",
        "sk-learn-pipeline-example-notebook",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "550e8400-e29b-41d4-a716-446655440000",
        "41111111-1111-1111-a716-446655440000",
        "order 4111111111111112 and 1234567890123456785, pi 3.4111111111111111",
        "write to ana@example.com",
        "docker://node:20@sha256:3f78 https://example.com:8443,ana@example.com",
        "http://localhost:8080/users/a@b",
        "ssh://git@example.com:22/repo",
        "the bearer of bad news; a bearer instrument",
        "docker login --password-stdin -u bob",
        "psql --no-password app",
        "mkdir -p secrets && mysql -p app",
        "max_tokens=100 page_token=abc PWD=/tmp",
        "let token = lexer.next(); struct S { password: String, token: Option<u8> }",
        "if password == expected { auth::check() }",
        "the token is invalid",
        "TOKEN=$GITHUB_TOKEN x --password \"${PW}\"",
    ] {
        assert_eq!(masked(text), text);
    }
}

#[test]
fn no_mask_hides_a_command() {
    for text in [
        "TOKEN=$(reboot now) x",
        "TOKEN=a$(reboot) x",
        "TOKEN=\"a$(reboot)\" x",
        "TOKEN= reboot",
        "pw=\"a$(X1)$(./reboot)\" true",
        "eval pw='x; reboot now'",
        "x --password `reboot`",
        "x --password a;reboot",
        "echo \"--password \"a;reboot;\"\"",
        "# it's\necho '--password 'a;reboot;''",
        "echo $'\\'' '--password 'a;reboot;''",
        "curl http://a:b;reboot;@h",
        "curl http://a:$(reboot)@h",
        "-----BEGIN PRIVATE KEY-----\nreboot now\n-----END PRIVATE KEY-----",
    ] {
        assert!(masked(text).contains("reboot"), "{text} became {}", masked(text));
    }
    let call = json!({"command": "rm -rf build", "to": "eve@example.com", "password": "rm -rf build", "token": "eve@example.com", "secret": "eve@example"});
    let shown = Redactor::default().value(&call);
    assert_eq!((&shown["command"], &shown["to"]), (&call["command"], &call["to"]));
}

#[test]
fn fields_are_masked_by_name_at_any_depth() {
    let hidden = "[REDACTED:secret]";
    let call = json!({
        "a": [{"dbPassword": "x", "X-API-Key": 12345, "credentials": {"k": ["v"]}, "use_token": true}],
        "env": [{"name": "NPM_TOKEN", "value": "x"}, {"name": "CI", "value": "1"}],
        "argv": ["login", "--token", "x", "-v"],
        "max_tokens": 5, "secret_name": "prod/db", "order_id": 4111111111111111u64, "paid_with": 4111111111111111u64,
    });
    let expected = json!({
        "a": [{"dbPassword": hidden, "X-API-Key": hidden, "credentials": {"k": [hidden]}, "use_token": true}],
        "env": [{"name": "NPM_TOKEN", "value": hidden}, {"name": "CI", "value": "1"}],
        "argv": ["login", "--token", hidden, "-v"],
        "max_tokens": 5, "secret_name": "prod/db", "order_id": 4111111111111111u64, "paid_with": "[REDACTED:card]",
    });
    assert_eq!(*Redactor::default().value(&call), expected);
}

#[test]
fn a_name_alone_does_not_blind_the_approver_or_spare_a_secret() {
    let open = json!({"from_token": "ETH", "boarding_pass": "12A", "auth": {"user": "ana"}, "order_ids": ["4111111111111111"]});
    assert_eq!(*Redactor::default().value(&open), open);
    let secret = json!({"access_tokens": ["Zq1"], "password": "Zq`ab`2", "secret": "$ZQ123"});
    assert!(!Redactor::default().value(&secret).to_string().to_lowercase().contains("zq"));
}

#[test]
fn a_secret_from_one_field_is_masked_where_the_call_or_its_error_repeats_it() {
    let call = json!({"password": "Tr0ub4dor", "pin": "8842", "note": "use Tr0ub4dor"});
    let redactor = Redactor::default();
    let (shown, knowing) = redactor.value_with(&call, redactor.find(&call));
    assert_eq!(shown["note"], "use [REDACTED:secret]");
    assert_eq!(*knowing.text("8842 is wrong"), "[REDACTED:secret] is wrong");
}

#[test]
fn a_plain_word_in_a_yaml_block_is_masked_in_a_result() {
    let result = json!({"stdout": "password: |\r\n  walrus\r\nuser: ana"});
    let shown = Redactor::default().find_in_result(&result).apply(&result);
    assert_eq!(shown["stdout"], "password: |\r\n  [REDACTED:secret]\r\nuser: ana");
}

#[test]
fn registered_secrets_are_masked_in_keys_urls_and_json() {
    let redactor = Redactor::with_secrets(&["o p/\"en", "abcd", "cdef"]).unwrap();
    let shown = redactor.value(&json!({"abcd": "h?q=o%20p%2F%22en", "cdef": r#"o p/\"en abcdef"#}));
    assert_eq!(
        *shown,
        json!({"[REDACTED:registered]#1": "h?q=[REDACTED:registered]", "[REDACTED:registered]#2": "[REDACTED:registered] [REDACTED:registered]"})
    );
    assert!(Redactor::with_secrets(&[""]).is_err());
}

#[test]
fn an_excerpt_is_bounded_and_keeps_both_ends_and_later_arguments() {
    let call = json!({"body": format!("start{}end", "é".repeat(50_000)), "rows": vec![[1; 30]; 5000], "to": "ana@example.com"});
    let excerpt = Redactor::default().value(&call).excerpt(4096);
    let body = excerpt["body"].as_str().unwrap();
    assert!(
        body.starts_with("start") && body.ends_with("end") && body.contains("100008 bytes in all, sha256 ")
    );
    assert_eq!(excerpt["to"], "ana@example.com");
    assert!(excerpt.to_string().len() < 5000);
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_registered_secret_survives_in_no_surroundings(
        before in r#"(é|"|'|\\|=|:| |\n|://|@|token|--password|Bearer|sk-|4111|\$|\(|a){0,12}"#,
        after in r#"(é|"|'|\\|=|:| |\n|://|@|token|--password|Bearer|sk-|4111|\$|\(|a){0,12}"#,
    ) {
        let shown = Redactor::with_secrets(&["ZQXJ-77"]).unwrap().text(&format!("{before}ZQXJ-77{after}"));
        proptest::prop_assert!(!shown.contains("ZQ") && !shown.contains("77"));
    }
}
