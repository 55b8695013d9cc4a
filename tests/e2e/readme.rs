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
        let is_program = settings.contains("operands") || settings.contains("boundary.");
        scratch.write(if is_program { "home/policies/programs.toml" } else { "home/config.toml" }, settings);
        scratch.home.load_policies().unwrap();
        scratch.home.config().unwrap();
    }
}

/// A page's lines outside its code blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_in_the_manual_resolves() {
    let files = repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = files.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let (readme, mut broken) = (read("README.md"), Vec::new());
    for page in pages.chain([repository().join("README.md")]) {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(
            name == "README.md" || readme.contains(&format!("](docs/{name})")),
            "the README omits {name}"
        );
        let text = prose(&std::fs::read_to_string(&page).unwrap());
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_anchor =
                || anchors(&std::fs::read_to_string(&target).unwrap()).contains(&anchor.to_owned());
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
