//! docket reaches PostgreSQL in the ways that `psql` does.

use std::os::unix::fs::PermissionsExt;

use docket_tests::{OwnServer, Ran, Scratch, new_database, postgres, run_sql, without_tls};
use serde_json::json;

const PASSWORD: &str = "scratch-password";

/// Gates a call that holds `text`, with only these `PG*` variables and the scratch folder as the user's home.
fn look(scratch: &Scratch, address: &str, variables: &[(&str, &str)], text: &str) -> Ran {
    let mut gate = scratch.docket(&[
        "gate",
        "--tool",
        "look",
        "--read-only",
        "--args",
        &json!({"at": text}).to_string(),
    ]);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PG")) {
        gate.env_remove(name);
    }
    gate.env("DOCKET_DATABASE_URL", address)
        .env("HOME", scratch.path("user"))
        .envs(variables.iter().copied());
    Ran::wait(gate.spawn().unwrap())
}

fn write_with_mode(scratch: &Scratch, name: &str, content: &str, mode: u32) {
    scratch.write(name, content);
    std::fs::set_permissions(scratch.path(name), std::fs::Permissions::from_mode(mode)).unwrap();
}

/// The port and the database's name.
fn parts(url: &str) -> (&str, &str) {
    without_tls(url).rsplit_once(':').unwrap().1.split_once('/').unwrap()
}

#[test]
fn a_password_is_found_where_psql_finds_it_and_is_masked() {
    let Some(server) = postgres() else { return };
    let url = new_database(&server);
    let (scratch, (port, database)) = (Scratch::on_database(&url), parts(&url));
    let bare = url.replace(&format!(":{PASSWORD}"), "");
    let passwords = format!(
        "\u{feff}# ours\r\n*:*:*:another:wrong\r\n127.0.0.1:{port}:*:docket:scratch\\-password\r\n*:*:*:*:wrong\r\n"
    );
    let services = format!(
        "[other]\nport=1\n\n[docket]\nhost=127.0.0.1\nport={port}\ndbname={database}\nuser=docket\npassword={PASSWORD}\n"
    );
    scratch.write("user/.pg_service.conf", services);
    write_with_mode(&scratch, "user/.pgpass", &passwords, 0o644);
    look(&scratch, &bare, &[], "").exits(2).says("mode 0600");
    write_with_mode(&scratch, "user/.pgpass", &passwords, 0o600);
    look(&scratch, &bare, &[("PGPASSWORD", "wrong")], "").exits(2).says("authentication failed");

    let everything = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", port),
        ("PGUSER", "docket"),
        ("PGDATABASE", database),
        ("PGPASSWORD", PASSWORD),
    ];
    let hosted = "ssl=true&channel_binding=require&gssencmode=disable&pgbouncer=true&supa=base-pooler.x&options=-c%20jit%3Don";
    let cases: [(String, &[_]); 8] = [
        (bare.clone(), &[]),
        (format!("{bare}&passfile=none"), &[("PGPASSWORD", PASSWORD)]),
        (url.clone(), &[("PGPASSWORD", "wrong"), ("PGPORT", "1")]),
        ("postgresql://".into(), &everything),
        (format!("host=127.0.0.1 port = {port} user=docket dbname='{database}' password='{PASSWORD}'"), &[]),
        ("service=docket".into(), &[]),
        (
            format!(
                "postgres:///{database}?hostaddr=127.0.0.1&port={port}&user=docket&password=scratch%2Dpassword"
            ),
            &[],
        ),
        (format!("{url}&{hosted}"), &[]),
    ];
    for (address, variables) in cases {
        look(&scratch, &address, variables, &format!("see {PASSWORD} here")).exits(0);
        let logged = scratch.entries().pop().unwrap()["detail"]["arguments"]["at"].to_string();
        assert!(logged.starts_with("\"see [REDACTED") && !logged.contains(PASSWORD), "{address}: {logged}");
    }
    for unmet in ["gssencmode=require", "require_auth=gss", "sslmod=disable"] {
        let refused = look(&scratch, &format!("{url}&{unmet}"), &[], "").exits(2);
        assert!(!refused.says(unmet.split('=').next().unwrap()).stderr.contains(PASSWORD));
    }
}

#[test]
fn a_client_certificate_signs_in_and_the_servers_is_still_checked() {
    let Some(server) = postgres().map(|_| OwnServer::start()) else { return };
    let scratch = Scratch::on_database(&server.url);
    let [authority, certificate, key, other_authority, other_key] =
        ["authority.pem", "client.crt", "client.key", "clients.crt", "clients.key"]
            .map(|name| server.file(name));
    let plain = without_tls(&server.url).replace(&format!("docket:{PASSWORD}"), "certified");
    let url = format!("{plain}?sslrootcert={authority}&sslcert={certificate}&sslkey={key}");
    look(&scratch, &url, &[], "").exits(0);
    look(
        &scratch,
        &plain,
        &[("PGSSLROOTCERT", &authority), ("PGSSLCERT", &certificate), ("PGSSLKEY", &key)],
        "",
    )
    .exits(0);
    let faults = [
        (format!("{plain}?sslrootcert={authority}"), "sslcert=FILE"),
        (url.replace(&authority, &other_authority), "invalid peer certificate"),
        (url.replace("127.0.0.1", "localhost"), "invalid peer certificate"),
        (url.replace(&key, "missing.key"), "missing.key"),
        (url.replace(&certificate, &other_authority), "not the key of its sslcert"),
        (url.replace(&key, &other_key), "PostgreSQL cannot be used"),
    ];
    scratch.write("home/config.toml", "[limits]\nstore_timeout = '2s'");
    for (url, fault) in faults {
        look(&scratch, &url, &[], "").exits(2).says(fault);
    }
    for (name, file) in [("root.crt", authority), ("postgresql.crt", certificate), ("postgresql.key", key)] {
        scratch.write(&format!("user/.postgresql/{name}"), std::fs::read_to_string(file).unwrap());
    }
    look(&scratch, &plain, &[("PGSSLMODE", "verify-full")], "").exits(0);
}

#[test]
fn pgbouncer_works_in_session_mode_and_is_refused_in_transaction_mode() {
    let Some(server) = postgres().map(|_| OwnServer::start()) else { return };
    let scratch = Scratch::on_database(&server.pool("session"));
    let [waiting, mut leaving] = ["pay", "send"].map(|tool| scratch.start(&["gate", "--tool", tool]));
    scratch.pending(2);
    leaving.kill().and_then(|()| leaving.wait()).unwrap();
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    Ran::wait(waiting).exits(0);
    scratch.assert_verifies();

    // The server itself sees whether docket's settings have come through the pooler.
    let check = "CHECK (current_setting('enable_seqscan') = 'off' AND current_setting('lock_timeout') = '10s') NOT VALID";
    run_sql(&server.url, &format!("ALTER TABLE audit ADD {check}"));
    scratch.run(&["gate", "--tool", "look", "--read-only"]).exits(0);

    let shared = server.pool("transaction");
    look(&scratch, &shared, &[], "");
    look(&scratch, &shared, &[], "").exits(2).says("session mode");
}
