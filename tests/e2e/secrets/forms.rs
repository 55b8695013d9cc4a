//! Counts misses on secrets in the forms that people write. Every secret is made up as the test runs.

use docket_runtime::Redactor;
use serde_json::json;

const DIGITS: &str = "0123456789";
const HEX: &str = "0123456789abcdef";
const CAPITALS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const BASE64: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Gives the same texts on every run.
pub struct Maker(pub u64);

impl Maker {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn text(&mut self, alphabet: &str, length: usize) -> String {
        (0..length).map(|_| char::from(alphabet.as_bytes()[self.below(alphabet.len())])).collect()
    }

    pub fn key(&mut self, prefix: &str, length: usize) -> String {
        format!("{prefix}{}", self.text(LETTERS, length))
    }

    fn machine_made(&mut self) -> Vec<String> {
        let uuid = [8, 4, 4, 4, 12].map(|length| self.text(HEX, length)).join("-");
        vec![self.text(LETTERS, 16), self.text(LETTERS, 40), self.text(HEX, 32), uuid]
    }

    fn chosen(&mut self) -> Vec<String> {
        let word = ["walrus", "meadow", "copper", "lantern"][self.below(4)];
        vec![
            format!("{word}{}", self.text(DIGITS, 2)),
            format!("Blue{word}{}!", self.text(DIGITS, 4)),
            format!("{word}-Horse_{}", self.text(DIGITS, 3)),
        ]
    }

    /// The lines of base64 in a PEM file, of which the last is short.
    pub fn pem_body(&mut self, width: usize) -> Vec<String> {
        let mut lines: Vec<_> = (0..12).map(|_| self.text(BASE64, width)).collect();
        lines.push(format!("Q{}==", self.text(LETTERS, 9)));
        lines
    }
}

fn masked(text: &str) -> String {
    Redactor::default().text(text).to_string()
}

/// Whether any six characters in a row of the secret can be read.
pub fn shows(text: &str, secret: &str) -> bool {
    (0..=secret.len() - 6).any(|start| text.contains(&secret[start..start + 6]))
}

#[test]
fn no_form_in_the_table_is_missed() {
    let table = include_str!("../../cases/secret-forms.txt");
    let forms: Vec<_> = table.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")).collect();
    let (mut maker, mut tried, mut missed) = (Maker(1), 0, Vec::new());
    for form in &forms {
        let mut secrets = maker.machine_made();
        if form.contains('§') {
            secrets.extend(maker.chosen());
        }
        for secret in secrets {
            let alone = form.replace(['§', '¶'], &secret).replace('⏎', "\n");
            let in_file = format!("\u{feff}# It's a test.\n\n{alone}\nend\n").replace('\n', "\r\n");
            for shown in [masked(&alone), masked(&in_file)] {
                tried += 1;
                missed.extend(shows(&shown, &secret).then_some(shown));
            }
        }
    }
    println!("{} forms, {tried} texts, {} missed", forms.len(), missed.len());
    assert!(forms.len() > 200 && missed.is_empty(), "{missed:#?}");
}

#[test]
fn a_secret_is_known_by_the_fields_beside_it() {
    let secret = Maker(6).key("", 20);
    for call in [
        json!({"field": "password", "value": secret}),
        json!({"field": "password", "new_value": secret}),
        json!({"recovery_codes": [secret], "security_answer": secret}),
        json!({"sql": "UPDATE u SET password=$2 WHERE name=$1", "params": ["ana", secret]}),
        json!({"query": "INSERT INTO u (a, name, api_key) VALUES ('?', ?, ?)", "args": ["ana", secret]}),
        json!({"sql": "UPDATE u SET password_hash = crypt(:p, :s)", "params": {"p": secret, "s": "ana"}}),
        json!({"command": "login $PASSWORD", "env": {"PASSWORD": secret}}),
    ] {
        let expected = call.to_string().replace(&secret, "[REDACTED:secret]");
        assert_eq!(Redactor::default().value(&call).to_string(), expected);
    }
}

#[test]
fn a_plain_word_is_masked_only_where_it_cannot_run() {
    let block = "db:\n  password: |\n    reboot\n  user: ana\n";
    let file = Redactor::default().value(&json!({"path": "app.yml", "content": block}));
    assert_eq!(file["content"], block.replace("reboot", "[REDACTED:secret]"));
    for call in [
        json!({"path": "app.sh", "content": block}),
        json!({"path": "app.yml", "command": block}),
        json!({"path": "ci.yml", "content": "steps:\n- run: |\n    password: |\n      reboot\n"}),
        json!({"command": "$PASSWORD", "env": {"PASSWORD": "reboot"}}),
    ] {
        assert_eq!(*Redactor::default().value(&call), call);
    }
}

#[test]
fn a_key_is_masked_whole_in_any_colours() {
    let mut maker = Maker(2);
    let jwt = format!("{}.{}.{}", maker.key("eyJ", 30), maker.key("eyJ", 90), maker.key("a-", 80));
    let keys = [
        format!("sbp_{}", maker.text(HEX, 40)),
        format!("{}_{}", maker.key("sb_secret_", 22), maker.key("", 8)),
        format!("fc-{}", maker.text(HEX, 32)),
        format!("ghs_{}_{jwt}", maker.text(DIGITS, 7)),
        format!("AKIA{}", maker.text(CAPITALS, 16)),
        maker.key("ghp_", 36),
        maker.key("sk-ant-api03-", 95),
        maker.key("rk_test_", 24),
        maker.key("glptt-", 40),
    ];
    for key in keys {
        assert_eq!(masked(&format!("use {key}.")), "use [REDACTED:api_key].");
        for (on, off) in [
            ("\x1b[01;31m\x1b[K", "\x1b[m\x1b[K"),
            ("\x1b[1m", "\x1b(B\x1b[m"),
            (r"\u001b[32m", r"\u001b[0m"),
        ] {
            assert_eq!(masked(&format!("is{on}{key}{off} ok")), format!("is{on}[REDACTED:api_key]{off} ok"));
            for cut in [2, 9, key.len() - 7] {
                let shown = masked(&format!("a {on}{}{off}{} b", &key[..cut], &key[cut..]));
                assert!(!shows(&shown, &key) && shown.ends_with(" b"), "{shown:?}");
            }
        }
    }
}

#[test]
fn no_short_key_is_taken_for_a_name() {
    let (mut maker, url_safe) = (Maker(9), format!("{LETTERS}_-"));
    for (prefix, alphabet, length) in
        [("AKIA", CAPITALS, 16), ("glpat-", &url_safe, 20), ("sk_test_", LETTERS, 24), ("sk-", LETTERS, 20)]
    {
        for _ in 0..500 {
            assert_eq!(masked(&format!("{prefix}{}", maker.text(alphabet, length))), "[REDACTED:api_key]");
        }
    }
}

#[test]
fn a_private_key_is_masked_whatever_stands_around_its_lines() {
    let layouts = [
        "     #\t§\n",
        "#-§\r\n",
        "deploy/keys/production/server.pem-#-§\n",
        "^3f78685 (Ana Lima 2026-01-05 10:00:00 +0000 #) §\n",
        "3f786850e387550fdab836ed7e6dc881de23001b (Ana Lima 2026-01-05 #) §\n",
        "-§\n",
        "+§\n",
        "> §\n",
        "// §\n",
        "    \"§\\n\" +\n",
        "+    + \"§\\r\\n\"\n",
        "  '§',\n",
        "\"§\" + ",
        "§ ",
        "§\\n",
        "§\\\\n",
        "§$\n",
        "echo '§' >> key.pem\n",
        "web-1  | 2026-01-05T10:00:00Z §\n",
        "{\"line\": #, \"text\": \"§\"}\n",
        "\x1b[31m-§\x1b[m\n",
        "§<br>\n",
    ];
    let mut maker = Maker(3);
    for (label, width) in [("RSA PRIVATE KEY", 64), ("OPENSSH PRIVATE KEY", 70)] {
        for layout in layouts {
            let body = maker.pem_body(width);
            let file = [
                vec![format!("-----BEGIN {label}-----")],
                body.clone(),
                vec![format!("-----END {label}-----")],
            ]
            .concat();
            // All of it, its head, its tail and its middle.
            for part in [0..15, 0..4, 12..15, 4..7] {
                let line =
                    |number: usize| layout.replace('#', &number.to_string()).replace('§', &file[number]);
                let shown = masked(&format!("before\n{}\nafter", part.map(line).collect::<String>()));
                assert!(!body.iter().any(|line| shows(&shown, line)), "{shown}");
                assert!(shown.starts_with("before\n") && shown.ends_with("\nafter"), "{shown}");
            }
        }
    }
}

#[test]
fn keys_with_headers_and_checksums_are_masked() {
    let mut maker = Maker(10);
    let (body, public) = (maker.pem_body(64), maker.pem_body(64).join("\n"));
    let (lines, checksum) = (body.join("\n"), maker.key("=Q", 3));
    for (before, after) in [
        (
            "-----BEGIN PGP PRIVATE KEY BLOCK-----\nComment: ana\n\n",
            format!("{checksum}\n-----END PGP PRIVATE KEY BLOCK-----"),
        ),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n",
            "-----END RSA PRIVATE KEY-----".into(),
        ),
        (&format!("Public-Lines: 13\n{public}\nPrivate-Lines: 13\n"), "Private-MAC: 1".into()),
    ] {
        let shown = masked(&format!("{before}{lines}\n{after}"));
        assert!(!body.iter().any(|line| shows(&shown, line)) && !shown.contains(&checksum), "{shown}");
        assert!(shown.starts_with(before), "{shown}");
    }
}

#[test]
fn what_only_resembles_a_key_is_left_alone() {
    let mut maker = Maker(4);
    let certificate =
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", maker.pem_body(64).join("\n"));
    let digests = format!("sha384-{}\nsha384-{}", maker.text(BASE64, 64), maker.text(BASE64, 64));
    let sums = format!("{}  a\n{}  b", maker.text(HEX, 64), maker.text(HEX, 64));
    let mail = maker.pem_body(76).join("\n");
    let example = format!("ghp_{}", "x".repeat(36));
    let texts = [
        "fn rk_test_convergence_order() {} sk_test_integration4 sk_live_migrationHelper",
        "sk-ecdsa-sha2-nistp256@openssh.com sk-ssh-ed25519-cert-v01@openssh.com",
        "git switch sk-PROJ1234-add-login-page; git switch sk-4711-revert-3f78685",
        "hf_hubDownloadWithProgressAndRetryHandler npm_config_registry_for_scoped_packages",
        "git commit -m 'Send the Authorization: Bearer header'",
        "git commit -m \"Authorization: Bearer header\"",
        "Accept Authorization: Bearer tokens, Authorization: Basic auth and Bearer OAuth2-style flows",
        "curl -H \"Authorization: Bearer $TOKEN\" -H 'Authorization: Bearer <token>' -u \"$USER:$PW\"",
        "if line == \"-----BEGIN PRIVATE KEY-----\" {\n  readUntilTheEndOfTheBlock(\"-----END PRIVATE KEY-----\")\n}",
        "connect(user=user, password=password, token=self.token, api_key=api_key)",
        "class A:\n    password: str\n    token: Token\n    def f(self):\n        secret = other\n",
        "{\"password\": \"Enter your password\", credentials: \"same-origin\"}",
        "PASSWORD_FILE=/run/secrets/db CACHE_KEY=build-linux-v2 TOKEN_URL=https://example.com",
        "password: ${{ secrets.DB }}\napi_key: \"{{ vault_key }}\"\nurl: postgres://app:{password}@db",
        "docker run -p 8080:80 -u 1000:1000 app; git clone https://analima@example.com/a.git",
    ];
    for text in texts.into_iter().chain([&certificate, &digests, &sums, &mail, &example].map(String::as_str))
    {
        assert_eq!(masked(text), text);
    }
}

#[test]
fn no_form_hides_a_command() {
    let body = Maker(5).pem_body(64);
    let in_key =
        |line: &str| format!("-----BEGIN PRIVATE KEY-----\n{}\n{line}\n-----END PRIVATE KEY-----", body[0]);
    let texts = [
        "password: |\n  reboot",
        "password: |\n  reboot now",
        "password: |\n  /sbin/reboot",
        "password: |\n  reboot2.sh",
        "PASSWORD=\n\"reboot\"",
        "PASSWORD= 'reboot'",
        "TOKEN=a&reboot",
        "TOKEN= reboot2 now",
        "alias pwd='reboot now'",
        "PASSWORD='reboot $(date)'",
        "token = `reboot`",
        "echo reboot | sudo -S sh",
        "echo 'reboot -f' | docker run -i app sh -s login --password-stdin",
        "curl -u a:b;reboot",
        "curl -u \"a:$(reboot)\"",
        "mysql -p`reboot`",
        "<password>a;reboot;</password>",
        "kind: Secret\ndata:\n  a: b;reboot",
        "name: PASSWORD\nvalue: $(reboot)",
        "ENV DB_PASSWORD a|reboot",
        "PASSWORD=reboot; $PASSWORD",
        "export TOKEN='reboot -f'\nsudo -u root \"${TOKEN}\"",
        "PASSWORD=reboot2 && eval $PASSWORD",
        "PASSWORD=reboot; docker exec app sh -c \"$PASSWORD\"",
        "PASSWORD=reboot; echo $PASSWORD | /bin/sh",
        "PASSWORD=reboot; A=$PASSWORD; /sbin/$A",
        "${PASSWORD:-reboot}",
        "user;password\nana;reboot",
        "password,user\nreboot ,ana",
        "user,password\nana,a;reboot",
        "user,password\n{sudo,reboot}",
        "# INSERT INTO u (password) VALUES\n('reboot')",
        "psql -c \"INSERT INTO u (password) VALUES ('$(reboot)')\"",
        "<b>Password:</b>\nreboot",
    ];
    let keys = ["reboot", "/usr/local/sbin/reboot", &format!("{};reboot;{}", body[1], body[2])].map(in_key);
    for text in texts.into_iter().chain(keys.iter().map(String::as_str)) {
        assert!(masked(text).contains("reboot"), "{text} became {}", masked(text));
    }
}
