//! What an agent does to the board through its worker.

use super::*;

fn calls(scratch: &Scratch, tool: &str) -> Vec<String> {
    let entries = scratch.entries();
    let of_tool = entries.iter().filter(|entry| entry["detail"]["tool"] == tool);
    of_tool.map(|entry| entry["action"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn each_verb_is_judged_once_where_the_board_is() {
    for is_remote in [false, true] {
        let hub = project(
            &json!({"attempts": 1, "stages": [{"name": "todo", "role": "implementer"}, {"name": "done"}]}),
        );
        let no_advance =
            json!({"id": "no", "match": {"type": "tool", "names": ["task_advance"]}, "action": "block"});
        hub.write("home/policies/no.json", no_advance.to_string());
        add(&hub, "Parent");
        let agent = r#"[ $DOCKET_TASK = task-1 ] || exec docket task block $DOCKET_TASK --reason 'Which one?'
            echo two >>notes.txt; docket task add Child; docket task progress $DOCKET_TASK --note half
            docket task advance $DOCKET_TASK; exit 0"#;
        let mut command = worker(&hub, "implementer", &["--until-empty"], agent);
        let (service, machine) = (hub.serve(&[]), Scratch::initialised());
        if is_remote {
            let token =
                hub.run(&["token", "create", "box", "--scope", "agent", "--role", "implementer"]).stdout;
            command.env("DOCKET_HOME", machine.home.path());
            command.env("DOCKET_SERVER", &service.url).env("DOCKET_TOKEN", token.trim());
        }
        assert_eq!(outcomes(Ran::wait(command.spawn().unwrap())), ["failed", "blocked"]);
        assert_eq!(task(&hub, "task-2")["parent"], "task-1");
        for tool in ["task_add", "task_progress", "task_block"] {
            assert_eq!(calls(&hub, tool), ["call.allowed", "call.finished"], "{tool}");
        }
        assert_eq!(calls(&hub, "task_advance"), ["call.refused"]);
        assert!(task(&hub, "task-1")["reason"].as_str().unwrap().contains("REFUSED [gate_denied]"));
        hub.assert_verifies();
    }
}

#[test]
fn a_task_that_needs_a_person_parks_the_one_that_adds_it() {
    let scratch = project(&with_merging("true"));
    std::fs::remove_file(scratch.path("home/policies/child-tasks.json")).unwrap();
    scratch.write("home/config.toml", "[swarm]\npark_after = '100ms'");
    add(&scratch, "Parent");
    let agent = "echo two >>notes.txt; [ $DOCKET_TASK = task-2 ] || docket task add Child
        env -u DOCKET_DOOR -u DOCKET_LEASE docket task add Stray; true";
    assert_eq!(work(&scratch, "implementer", agent), ["parked"]);
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    assert_eq!(work(&scratch, "implementer", agent), ["advanced"; 2]);
    let titles: Vec<_> =
        scratch.run(&["task", "list", "--json"]).lines().iter().map(|task| task["title"].clone()).collect();
    assert_eq!(titles, ["Parent", "Child"]);
}

#[test]
fn an_agents_word_on_its_spend_can_only_add_to_it() {
    let usage = |tokens: u32| json!({"type": "turn.completed", "usage": {"input_tokens": tokens, "output_tokens": 0}});
    let say = |tokens| {
        format!(
            "echo two >>notes.txt; echo '{}' | docket task spend $DOCKET_TASK --dialect codex -",
            usage(tokens)
        )
    };
    let scratch = project(&with_merging("true"));
    add(&scratch, "Unmeasured");
    assert_eq!(work(&scratch, "implementer", &say(7)), ["advanced"]);
    let run = &task(&scratch, "task-1")["runs"][0];
    assert_eq!(
        json!([run["usage"], run["spent"]["tokens"], run["spent"]["runs_without_tokens"]]),
        json!([null, 7, 1])
    );

    add(&scratch, "Measured");
    let agent = format!("{}; echo '{}'", say(7), usage(900));
    assert_eq!(
        outcomes(Ran::wait(start(&scratch, &["--until-empty", "--dialect", "codex"], &agent))),
        ["advanced"]
    );
    assert_eq!(task(&scratch, "task-2")["runs"][0]["spent"]["tokens"], 900);
}
