use docket_runtime::policy::{PolicySet, Source};
use docket_tests::{Ran, Scratch, Terminal, program, repository};

fn read(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

#[test]
fn the_demo_times_out_without_a_terminal_and_leaves_the_real_home_alone() {
    let scratch = Scratch::default();
    let ran = Ran::wait(scratch.command(program("examples/support")).spawn().unwrap()).exits(0);
    let ran = ran
        .says("no terminal")
        .says("[approval_timeout]")
        .says("[REDACTED:url_password]")
        .says("[gate_denied]")
        .says("The log verifies");
    assert!(!ran.stdout.contains("s3cr3t") && !scratch.home.path().exists());
}

#[test]
fn the_demo_takes_its_answer_from_the_terminal() {
    let scratch = Scratch::default();
    let mut terminal = Terminal::run(scratch.command(program("examples/support")));
    terminal.expect("Approve?").press("y\n").expect("Opened T-1").expect("The log verifies");
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn the_readmes_program_waits_for_another_terminal() {
    assert!(read("README.md").contains(&read("examples/first_tool.rs")));
    let scratch = Scratch::default();
    let app = scratch.command(program("examples/first_tool")).spawn().unwrap();
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    Ran::wait(app).exits(0).says("opened: Printer jam");
    scratch.assert_verifies();
}

#[test]
fn a_file_of_calls_goes_through_the_checkpoint() {
    let scratch = Scratch::default();
    let row = |kind: &str| {
        format!(
            r#"{{"tool": {{"name": "a.b", "parameters": {{"properties": {{"n": {{"type": "{kind}"}}}}}}}}, "arguments": {{"n": 1}}}}"#
        )
    };
    for (second, status, summary) in
        [("number", 0, "2 ran, 2 of them"), ("string", 1, "1 refused as invalid_call")]
    {
        let file = scratch.write("calls.jsonl", [row("integer"), row(second)].join("\n"));
        Ran::wait(scratch.command(program("examples/dispatch_file")).arg(file).spawn().unwrap())
            .exits(status)
            .says(summary);
    }
}

#[test]
fn the_policies_and_settings_in_the_manual_load() {
    let pages = std::fs::read_dir(repository().join("docs"))
        .unwrap()
        .filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok());
    let manual = pages.collect::<String>() + &read("README.md");
    let blocks = |language: &str| {
        manual
            .split(&format!("```{language}\n"))
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let policies: Vec<_> = blocks("json").into_iter().filter(|block| block.contains("\"match\"")).collect();
    assert!(!policies.is_empty() && !blocks("toml").is_empty());
    for text in policies {
        PolicySet::parse(&[Source { name: text.clone(), text }]).unwrap();
    }
    for settings in blocks("toml").into_iter().filter(|block| !block.contains("[dependencies]")) {
        let scratch = Scratch::default();
        scratch.write(
            if settings.contains("operands") { "home/policies/programs.toml" } else { "home/config.toml" },
            settings,
        );
        scratch.home.load_policies().unwrap();
        scratch.home.config().unwrap();
    }
}
