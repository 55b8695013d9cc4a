//! The lists that the pages read: entries, runs and tasks.

use docket_tests::{Scratch, Service, eventually, new_database, postgres};
use serde_json::{Value, json};

use crate::tools::rule;

struct Site {
    scratch: Scratch,
    service: Service,
    agent: String,
}

fn on_each_store(test: fn(&mut Site)) {
    let on_postgres = postgres().map(|server| Scratch::on_database(&new_database(&server)));
    for scratch in [Some(Scratch::default()), on_postgres].into_iter().flatten() {
        let mut rules = json!([rule("allow", "refund"), rule("block", "erase")]);
        (rules[0]["id"], rules[1]["id"]) = ("refunds".into(), "no-erasing".into());
        scratch.write("home/policies/rules.json", rules.to_string());
        scratch.write("home/config.toml", "[server]\nrequests_per_second = 100000");
        let service = scratch.serve(&[]);
        test(&mut Site { agent: scratch.token("billing-bot", "agent"), scratch, service });
    }
}

impl Site {
    fn get(&self, path: &str) -> Value {
        let (status, body) = self.service.get(path, &self.service.token);
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    fn call(&self, run: &str, tool: &str, amount: u32) {
        let call = json!({"tool": tool, "arguments": {"amount": amount}, "run": run, "mode": "park"});
        self.service.post("/calls", &self.agent, &call);
    }

    fn order(&self, verb: &str, fields: Value) {
        let (status, reply) = self.service.post(&format!("/board/{verb}"), &self.service.token, &fields);
        assert_eq!(status, 200, "{reply}");
    }

    /// One field of every item, from page to page.
    fn all(&self, path: &str, list: &str, field: &str) -> Vec<Value> {
        let (mut found, mut page) = (Vec::new(), self.get(path));
        loop {
            let items = page[list].as_array().unwrap().iter();
            found.extend(items.map(|item| item.pointer(field).cloned().unwrap_or_default()));
            match &page["next"] {
                Value::Null => return found,
                next => page = self.get(&format!("{path}&before={}", next.to_string().trim_matches('"'))),
            }
        }
    }

    fn entries(&self, query: &str) -> Vec<Value> {
        self.all(&format!("/audit?{query}"), "entries", "/entry/seq")
    }

    /// The same as the exported log gives it.
    fn entries_where(&self, is_wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let found: Vec<_> = self.scratch.entries().into_iter().rev().filter(is_wanted).collect();
        assert!(!found.is_empty());
        found.iter().map(|entry| entry["seq"].clone()).collect()
    }
}

#[test]
fn filters_and_pages_give_what_reading_the_whole_log_gives() {
    on_each_store(|site| {
        for number in 0..36 {
            site.call(["one", "two"][number % 2], ["refund", "erase", "pay"][number % 3], number as u32);
        }
        let is_erasing = |entry: &Value| entry["detail"]["tool"] == "erase";
        for paging in ["limit=500", "limit=5", "limit=3&scan=2"] {
            let found = |query: &str| site.entries(&format!("{paging}&{query}"));
            assert_eq!(found(""), site.entries_where(|_| true));
            assert_eq!(
                found("agent=Billing-Bot"),
                site.entries_where(|entry| entry["actor"] == "billing-bot")
            );
            assert_eq!(found("rule=no-erasing"), site.entries_where(is_erasing));
            assert_eq!(found("verdict=block&tool=erase"), site.entries_where(is_erasing));
            let in_two = |entry: &Value| is_erasing(entry) && entry["detail"]["run_name"] == "two";
            assert_eq!(found("run=two&tool=erase"), site.entries_where(in_two));
            assert_eq!(found("rule=refunds&tool=erase"), [Value::Null; 0]);
            let log = site.scratch.entries();
            let [since, until] = [10, 30].map(|place| log[place]["ts"].as_str().unwrap());
            let is_between = |entry: &Value| (since..=until).contains(&entry["ts"].as_str().unwrap());
            assert_eq!(found(&format!("since={since}&until={until}")), site.entries_where(is_between));
        }
    });
}

#[test]
fn a_search_finds_the_words_that_an_entry_shows_and_whole_numbers_only() {
    on_each_store(|site| {
        [20, 200, 120].into_iter().for_each(|amount| site.call("one", "refund", amount));
        site.call("one", "erase", 20);
        let subjects = |words: &str| site.all(&format!("/audit?q={words}"), "entries", "/subject");
        assert_eq!(subjects("amount%3D20").len(), 2);
        assert_eq!(subjects("billing-bot+REFUND").len(), 3);
        let [only] = &subjects("refund+amount%3D20")[..] else { panic!() };
        assert!(only.as_str().unwrap().ends_with("amount=20"), "{only}");
    });
}

#[test]
fn any_task_can_be_found_and_the_counts_follow_the_board() {
    on_each_store(|site| {
        (1..=120).for_each(|number| site.order("add", json!({"title": format!("Mend part {number}b")})));
        assert_eq!(site.get("/tasks/search?status=open")["total"], 120);
        site.order("cancel", json!({"task": "task-7", "reason": "it mended itself"}));
        let found = |query: &str| site.all(&format!("/tasks/search?{query}"), "tasks", "/id");
        assert_eq!(found("limit=7").len(), 120);
        for query in ["q=task-7", "q=ITSELF+mended", "status=cancelled"] {
            assert_eq!(found(query), ["task-7"], "{query}");
        }
        assert_eq!(site.get("/tasks/search?status=open")["total"], 119);
        let in_the_terminal = site.scratch.run(&["fleet", "--json"]).json();
        assert_eq!(site.get("/fleet")["counts"], in_the_terminal["counts"]);
    });
}

#[test]
fn runs_are_listed_by_their_latest_call_with_what_happened_in_them() {
    on_each_store(|site| {
        for (run, tool) in
            [("one", "refund"), ("two", "refund"), ("one", "erase"), ("one", "pay"), ("one", "pay")]
        {
            site.call(run, tool, 1);
        }
        let of_each = |field| site.all("/runs?limit=1", "runs", field);
        assert_eq!(of_each("/run"), ["one", "two"]);
        assert_eq!(of_each("/calls"), [3, 1]);
        assert_eq!(of_each("/refused"), [1, 0]);
        let activity = &site.get("/overview")["activity"];
        assert_eq!(
            [&activity["calls_allowed"], &activity["calls_refused"], &activity["requests"]],
            [2, 1, 1]
        );
        assert_eq!(site.entries("action=refusal").len(), 1);
        for path in ["/runs", "/overview", "/tasks/search", "/audit", "/audit/state"] {
            assert_eq!(site.service.get(path, &site.agent).0, 403, "{path}");
        }
    });
}

#[test]
fn a_malformed_entry_is_marked_alone_and_the_next_check_names_it() {
    on_each_store(|site| {
        (0..4).for_each(|amount| site.call("one", "refund", amount));
        let checked = |is_ok: bool| {
            let latest = || Some(site.get("/audit/state")["latest"].clone());
            eventually("a check", || latest().filter(|check| check["ok"] == is_ok))
        };
        let (sound, calls) = (checked(true), site.entries("tool=refund"));
        site.scratch.tamper(&format!("UPDATE audit SET entry = 'torn' WHERE seq = {}", calls[1]));
        let broken = checked(false);
        assert_eq!(broken["fault"]["seq"], calls[1]);
        assert_ne!(broken["checked_at"], sound["checked_at"]);
        let actions = site.all("/audit?tool=refund", "entries", "/entry/action");
        assert_eq!(actions, ["call.allowed", "malformed", "call.allowed", "call.allowed"]);
        assert_eq!(site.entries("q=refund+amount").len(), 3);
        site.get("/fleet");
    });
}

#[test]
fn an_index_that_is_damaged_is_built_again_from_the_log_and_its_archive() {
    on_each_store(|site| {
        (0..4).for_each(|amount| site.call("one", "refund", amount));
        let before = site.entries("rule=refunds");
        site.scratch.run(&["audit", "archive", "--before", "0s"]).exits(0);
        std::mem::replace(&mut site.service, Scratch::default().serve(&[])).stop();
        site.scratch
            .write("home/index.db", "This is no database, though it is long enough to have a header.");
        site.service = site.scratch.serve(&[]);
        assert_eq!((before.len(), site.entries("rule=refunds")), (4, before));
    });
}
