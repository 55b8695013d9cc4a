//! Types each walk-through's commands into a real shell, and compares what they print with the page.
//!
//! In a `console` block, a line that starts with `$ ` is a command and the lines below it are its output.
//! A block marked `second` is typed into a second terminal. In one marked `waits`, the last command is still
//! running when the block ends, and that terminal's next block starts with the rest of its output.
//! Only ids, times and the scratch folder's path may differ from the page.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use docket_runtime::os_user;
use docket_runtime::sandbox::Support;
use docket_tests::{Scratch, program, repository};

const PROMPT: &str = "<the command has ended>";
/// The user's home folder, as the pages show it.
const HOME: &str = "/home/you";

#[derive(Default)]
struct Step {
    terminal: usize,
    /// Empty if the step only shows more output of a command that was waiting.
    command: String,
    output: Vec<String>,
    waits: bool,
}

fn steps_of(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in page.split("```console").skip(1) {
        let (marks, text) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        let terminal = usize::from(marks.contains("second"));
        if !text.starts_with("$ ") {
            steps.push(Step { terminal, ..Step::default() });
        }
        for line in text.lines() {
            if let Some(command) = line.strip_prefix("$ ") {
                steps.push(Step { terminal, command: command.into(), ..Step::default() });
                continue;
            }
            let Step { command, output, .. } = steps.last_mut().unwrap();
            if command.ends_with('\\') || (command.contains("<<'EOF'") && !command.ends_with("\nEOF")) {
                *command += &format!("\n{line}");
            } else {
                output.push(line.into());
            }
        }
        steps.last_mut().unwrap().waits = marks.contains("waits");
    }
    steps
}

struct Shell {
    process: Child,
    printed: Lines<BufReader<ChildStdout>>,
}

impl Shell {
    fn open(scratch: &Scratch, home: &str) -> Self {
        let (binaries, examples) = (program(""), program("examples"));
        let path =
            format!("{}:{}:{}", binaries.display(), examples.display(), std::env::var("PATH").unwrap());
        let mut bash = scratch.command("bash");
        bash.env_clear().env("PATH", path).env("HOME", home).current_dir(home);
        for person in ["AUTHOR", "COMMITTER"] {
            bash.env(format!("GIT_{person}_NAME"), "you").env(format!("GIT_{person}_EMAIL"), "you@localhost");
        }
        let mut process = bash.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        Self { printed: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn enter(&mut self, command: &str) {
        // The last subshell restores `$?`, which the page's next command may print.
        let line = format!("{{ {command}\n}} </dev/null 2>&1; ended=$?; echo '{PROMPT}'; (exit $ended)");
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    fn read(&mut self, most_lines: usize) -> Vec<String> {
        self.printed.by_ref().map(Result::unwrap).take_while(|line| line != PROMPT).take(most_lines).collect()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // `wait` closes the shell's input first, which ends it.
        self.process.wait().unwrap();
    }
}

/// The real id for each id on the page. One id on the page must stand for the same real one throughout.
#[derive(Default)]
struct Ids(BTreeMap<String, String>);

impl Ids {
    fn is_same_line(&mut self, shown: &str, printed: &str) -> bool {
        let (shown, printed) = (words(shown), words(printed));
        shown.len() == printed.len()
            && shown.into_iter().zip(printed).all(|(shown, printed)| {
                if id_form(shown).is_some() && id_form(shown) == id_form(printed) {
                    return self.0.entry(shown.into()).or_insert_with(|| printed.into()) == printed;
                }
                shown == printed || (is_time(shown) && is_time(printed))
            })
    }

    fn fill_in(&self, command: &str) -> String {
        words(command).into_iter().map(|word| self.0.get(word).map_or(word, String::as_str)).collect()
    }
}

/// Cuts a line into words and the single characters between them, and loses nothing.
fn words(line: &str) -> Vec<&str> {
    let is_between = |c: char| !c.is_ascii_alphanumeric() && !"-:".contains(c);
    let pieces = line.split_inclusive(is_between);
    pieces
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(is_between).len())))
        .collect()
}

/// The prefix and the length of an id such as `apr-89b7d287`, or `None` for any other word.
fn id_form(word: &str) -> Option<(&str, usize)> {
    let (prefix, digits) = word.split_once('-').unwrap_or(("", word));
    (digits.len() >= 8 && digits.chars().all(|c| c.is_ascii_hexdigit())).then_some((prefix, digits.len()))
}

fn is_time(word: &str) -> bool {
    word.replace(|c: char| c.is_ascii_digit(), "0") == "0000-00-00T00:00:00Z"
}

/// Each command whose output differs from the page's, with what it really printed.
fn differences(page: &str) -> Vec<String> {
    let scratch = Scratch::default();
    let home = scratch.path("you").to_str().unwrap().to_owned();
    std::fs::create_dir(&home).unwrap();
    let mut shells = [Shell::open(&scratch, &home), Shell::open(&scratch, &home)];
    let (mut ids, mut differences) = (Ids::default(), Vec::new());
    // The log has the id of the user who ran a command in a column of its own.
    let user = format!("  {}  ", os_user());
    let steps = steps_of(page);
    assert!(!steps.is_empty());
    for Step { terminal, command, output, waits } in steps {
        let shell = &mut shells[terminal];
        if !command.is_empty() {
            shell.enter(&ids.fill_in(&command));
        }
        let printed = shell.read(if waits { output.len() } else { usize::MAX });
        let printed: Vec<_> =
            printed.iter().map(|line| line.replace(&home, HOME).replace(&user, "  you  ")).collect();
        let same = output.iter().zip(&printed).filter(|(shown, real)| ids.is_same_line(shown, real)).count();
        if same != output.len() || same != printed.len() {
            differences.push(format!("$ {command}\n{}", printed.join("\n")));
        }
    }
    differences
}

fn read(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

fn follow(name: &str) {
    let differences = differences(&read(name));
    assert!(differences.is_empty(), "{name} does not show what these print:\n\n{}", differences.join("\n\n"));
}

/// For a page that shows the whole sandbox at work. `.ci/run` sets `DOCKET_TEST_ALL`, so there it is never skipped.
fn follow_in_sandbox(name: &str) {
    let support = Support::probe(&Default::default());
    if (support.namespaces && support.landlock > 0) || std::env::var_os("DOCKET_TEST_ALL").is_some() {
        follow(name);
    } else {
        // Not `eprintln!`, which the harness would hide.
        let _ = writeln!(std::io::stderr(), "skipped: {name}, which needs namespaces and Landlock");
    }
}

#[test]
fn the_readme_prints_what_it_shows() {
    follow("README.md");
}

#[test]
fn the_first_app_prints_what_its_page_shows() {
    assert!(read("docs/first-app.md").contains(&read("examples/first_tool.rs")));
    follow("docs/first-app.md");
}

#[test]
fn the_first_coding_agent_prints_what_its_page_shows() {
    follow_in_sandbox("docs/first-coding-agent.md");
}

#[test]
fn the_first_swarm_prints_what_its_page_shows() {
    follow_in_sandbox("docs/first-swarm.md");
}

#[test]
fn only_ids_and_times_may_differ_from_the_page() {
    for (printed, shown, passes) in [
        ("apr-0123abcd at 2026-01-02T03:04:05Z", "apr-ffff0000 at 2031-11-12T13:14:15Z", true),
        ("allow", "block", false),
        ("8 entries", "9 entries", false),
        ("a  b", "a b", false),
        ("apr-0123abcd", "call-0123abcd", false),
        ("0123abcd 4567abcd", "ffff0000 ffff0000", false),
        (r"one\ntwo", "one", false),
        ("one", "one\ntwo", false),
    ] {
        let page = format!("```console\n$ printf '{printed}\\n'\n{shown}\n```");
        assert_eq!(differences(&page).is_empty(), passes, "{page}");
    }
}
