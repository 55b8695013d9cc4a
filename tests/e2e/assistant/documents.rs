use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use docket_tests::{Ran, is_installed, repository};

use super::*;
use crate::model_api::{ModelApi, says};

#[test]
fn with_nothing_indexed_it_refuses_and_does_not_ask_the_model() {
    let (scratch, model) = (Scratch::default(), ModelApi::replying([says("I know [1].")]));
    let (text, cited) = Desk::start(&scratch, &with_model(&model.url), &[]).ask("How do I clear a jam?");
    assert!(text.contains("no documents") && cited.is_empty() && model.requests().is_empty(), "{text}");
}

#[test]
fn a_document_is_replaced_kept_across_restarts_and_removed() {
    let scratch = Scratch::default();
    let desk = Desk::start(&scratch, &[], &[]).with_manual();
    assert_eq!(desk.ask("\"jams* NEAR(\0 -x").1, ["Paper jams"]);
    desk.upload("copy.md", PRINTER);
    assert_eq!(desk.ask("toner").1, ["Toner"]);
    reply(desk.as_editor(Method::DELETE, "documents/copy.md"));
    desk.upload("Printer.MD", "\u{feff}# Stuck paper\r\n\r\n\r\nFor a jam,\r\ncall us.\r\n");
    drop(desk);

    let desk = Desk::start(&scratch, &[], &[]);
    assert_eq!(
        desk.ask("A jam!"),
        ("The documents say:\n\nFor a jam, call us. [1]".into(), vec!["Stuck paper".into()])
    );
    for unknown in ["Where is the green lever?", "the?"] {
        assert_eq!(desk.ask(unknown), ("I found nothing about that in the documents.".into(), vec![]));
    }
    assert_eq!([(); 2].map(|()| reply(desk.as_editor(Method::DELETE, "documents/printer.md")).0), [204, 404]);
    assert!(desk.ask("A jam!").0.contains("no documents"));
}

#[test]
fn subfolders_and_parent_headings_are_searched_and_cited() {
    let scratch = Scratch::default();
    scratch.write("kb/devices/all.md", "# Router X100\n## Reset\nHold it.\n# Camera C5\n## Reset\nTap it.");
    scratch.write("kb/devices/scan.pdf", "%PDF-");
    scratch.write("kb/.drafts/plan.md", "Not yet.");
    let desk = Desk::start(&scratch, &[], &["kb"]);
    desk.upload("a/b.txt", "Warranty\n\nIt lasts two years.");
    let listed = desk.get("documents")["documents"].take();
    assert_eq!(
        Vec::from_iter(listed.as_array().unwrap().iter().map(|one| &one["name"])),
        ["a/b.txt", "devices/all.md"]
    );
    assert!(scratch.read("notes").contains("devices/scan.pdf is left out"));
    assert_eq!(desk.ask("Router X100").1, ["Router X100 > Reset"]);
    assert_eq!(desk.ask("Reset the camera").1, ["Camera C5 > Reset"]);
    assert!(desk.ask("warranty").0.contains("two years"));
    assert_eq!(reply(desk.as_editor(Method::DELETE, "documents/a/b.txt")).0, 204);
}

#[test]
fn code_is_quoted_as_it_is_written_and_html_only_in_a_fence() {
    let (scratch, snippet) =
        (Scratch::default(), "```\n<script src=\"https://example.com/w.js\"></script>\n```");
    let desk = Desk::start(&scratch, &[], &[]);
    desk.upload("code.md", &format!("# Ports\nSet `ports[0]` to vec![1, 2].\n# Widget\n{snippet}"));
    assert_eq!(desk.ask("ports").0, "The documents say:\n\nSet `ports[0]` to vec![1, 2]. [1]");
    assert_eq!(desk.ask("widget").0, format!("````\nThe documents say:\n\n{snippet}\n[1]\n````"));
}

#[test]
fn an_upload_needs_an_editors_key_and_a_bad_one_changes_nothing() {
    let scratch = Scratch::default();
    let desk = Desk::start(&scratch, &[], &[]).with_manual();
    let put =
        |key: &str| reply(desk.request(Method::PUT, "documents/printer.md").bearer_auth(key).body("Gone.")).0;
    assert_eq!([put(""), put("dkt_guess"), put(&desk.client)], [401, 401, 403]);
    for bad in [&b" \n"[..], b"# Only a heading", b"caf\xe9", b"PK\x03\x04\0\0"] {
        assert_eq!(desk.put("printer.md", bad), 400);
    }
    assert_eq!(desk.put("printer.md", vec![b'a'; (1 << 20) + 1]), 413);
    assert_eq!(desk.ask("toner").1, ["Toner"]);
    docket(&scratch, &["token", "revoke", "editor"]).exits(0);
    assert_eq!(put(&desk.editor), 401);
}

#[test]
fn indexing_goes_on_after_a_kill_and_embeddings_find_what_words_miss() {
    let is_up = Arc::new(AtomicBool::new(false));
    let switch = is_up.clone();
    let embedder = ModelApi::start(move |_, request| {
        let vector = |text: &Value| {
            ["sheet hoja", "lever palanca", "almuerzo"]
                .map(|words| 3 * u8::from(words.split(' ').any(|word| text.to_string().contains(word))))
        };
        // In reverse, since only `index` gives the order.
        let inputs = request["input"].as_array().unwrap().iter().enumerate().rev();
        let data: Value =
            inputs.map(|(index, text)| json!({"index": index, "embedding": vector(text)})).collect();
        if switch.load(Ordering::SeqCst) {
            json!({"data": data})
        } else {
            json!({"status": 400, "error": "no such model"})
        }
    });
    let scratch = Scratch::default();
    let start = |model| {
        Desk::start(&scratch, &[("EMBEDDINGS_BASE_URL", &embedder.url), ("EMBEDDINGS_MODEL", model)], &[])
    };
    let desk = start("small");
    desk.put("printer.md", PRINTER);
    eventually("the trouble shows", || {
        desk.get("documents")["trouble"].as_str()?.contains("no such model").then_some(())
    });
    desk.wait_until_all_are("embedding");
    assert_eq!(desk.ask("toner").1, ["Toner"]);
    drop(desk);

    is_up.store(true, Ordering::SeqCst);
    for model in ["small", "another"] {
        let desk = start(model);
        desk.wait_until_all_are("ready");
        assert_eq!(embedder.requests().last().unwrap()["model"], model);
        assert_eq!(desk.ask("¿Qué palanca?").1, ["Toner"]);
        assert_eq!(desk.ask("Una hoja").1, ["Paper jams"]);
        assert!(desk.ask("¿Y el almuerzo?").1.is_empty());
    }
}

#[test]
fn the_sample_manuals_pass_the_evaluation_and_bad_answers_fail_it() {
    if !is_installed("python3") {
        return;
    }
    let (folder, model) = (repository().join("examples/assistant"), ModelApi::replying([says("NO_ANSWER")]));
    for (environment, status) in [(&[][..], 0), (&with_model(&model.url), 1)] {
        let scratch = Scratch::default();
        let desk = Desk::start(&scratch, environment, &[folder.join("manuals").to_str().unwrap()]);
        let mut python = scratch.command("python3");
        python.args([folder.join("scripts/evaluate.py"), folder.join("questions.jsonl")]);
        python.args(["--desk", &desk.url, "--key", "editor.key"]).env("no_proxy", "127.0.0.1");
        Ran::wait(python.spawn().unwrap()).exits(status).says("of 12 right");
    }
}
