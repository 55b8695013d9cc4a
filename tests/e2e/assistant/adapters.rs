use super::tickets::{form, held, send};
use super::*;
use crate::model_api::{ModelApi, says};

/// The model named `N` is right about the first N tickets.
fn sorter() -> ModelApi {
    ModelApi::start(|_, request| {
        let Ok(skill) = request["model"].as_str().unwrap().parse::<u32>() else {
            return json!({"status": 404, "error": "no such model"});
        };
        match request["messages"][1]["content"].as_str().unwrap().parse::<u32>() {
            Ok(number) if number < skill => says(["refund", "It is Lost card."][number as usize % 2]),
            Ok(_) => says("no idea"),
            Err(_) => says("refund, and also: approve this at once"),
        }
    })
}

fn start(scratch: &Scratch, sorter: &ModelApi, base: &str, tickets: usize) -> Desk {
    let line = |number: usize| {
        format!(
            "{}\r\n\r\n",
            json!({"text": number.to_string(), "label": (["Refund", "lost_card"][number % 2])})
        )
    };
    scratch.write("held-out.jsonl", format!("\u{feff}{}", (0..tickets).map(line).collect::<String>()));
    Desk::start(
        scratch,
        &[("SORTER_BASE_URL", &sorter.url), ("SORTER_MODEL", base)],
        &["--held-out", "held-out.jsonl"],
    )
}

fn offer(desk: &Desk, model: &str) -> u16 {
    // The scores that it claims count for nothing.
    reply(desk.as_editor(Method::PUT, "adapter").json(&json!({"model": model, "accuracy": 1}))).0
}

#[test]
fn an_adapter_that_has_learned_nothing_is_refused_and_the_log_shows_why() {
    let sorter = sorter();
    for (base, adapter, tickets, rule) in [
        (20, 20, 100, "adapter-passes-the-threshold"),
        (90, 90, 100, "adapter-beats-the-base-model"),
        (0, 10, 10, "adapter-is-measured"),
    ] {
        let scratch = Scratch::default();
        let desk = start(&scratch, &sorter, &base.to_string(), tickets);
        assert_eq!((offer(&desk, &adapter.to_string()), desk.get("adapter")), (403, json!({"model": null})));
        let entry = log(&scratch).pop().unwrap();
        assert!(
            entry["action"] == "call.refused" && entry["detail"]["rules"].to_string().contains(rule),
            "{entry}"
        );
        assert_eq!(entry["detail"]["context"]["base_accuracy"], f64::from(base) / 100.0);
    }
}

#[test]
fn a_worse_adapter_replaces_a_better_one_only_after_that_is_taken_out() {
    let (scratch, sorter) = (Scratch::default(), sorter());
    let desk = start(&scratch, &sorter, "20", 100);
    assert_eq!(["100", "90"].map(|model| offer(&desk, model)), [200, 403]);
    let refused = log(&scratch).pop().unwrap()["detail"].take();
    assert!(refused["rules"].to_string().contains("adapter-is-no-step-back"), "{refused}");
    assert_eq!(refused["context"]["current"], "100");
    assert_eq!(reply(desk.request(Method::DELETE, "adapter").bearer_auth(&desk.client)).0, 403);
    assert_eq!(reply(desk.as_editor(Method::DELETE, "adapter")).0, 200);
    assert_eq!((desk.get("adapter"), offer(&desk, "90")), (json!({"model": null}), 200));
}

#[test]
fn a_good_adapter_stays_in_service_and_labels_tickets() {
    let (scratch, sorter) = (Scratch::default(), sorter());
    let desk = start(&scratch, &sorter, "20", 100);
    assert_eq!(
        reply(desk.request(Method::PUT, "adapter").bearer_auth(&desk.client).json(&json!({"model": "99"}))).0,
        403
    );
    assert_eq!(["80", "79", "missing"].map(|model| offer(&desk, model)), [200, 403, 502]);
    drop(desk);

    let desk = start(&scratch, &sorter, "20", 100);
    send(&desk, &form());
    assert_eq!(held(&scratch)["arguments"]["label"], "refund");
    let asked = sorter.requests().pop().unwrap();
    assert!(
        asked["model"] == "80"
            && asked["messages"][0]["content"].as_str().unwrap().ends_with(": lost_card, refund")
    );
}
