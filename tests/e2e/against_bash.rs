//! Real bash is the oracle: whatever it runs or writes must have been predicted, or the line marked unknown.
//!
//! The only programs on the lines' PATH are stubs that record their arguments, and a few real wrappers.

use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use docket_runtime::{Access, Caller, DescribedCall, Effects, Rehearsal};
use docket_tests::Scratch;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// `C` is a command, `L` a list, `W` a word, `F` a file, `V` a variable, `N` a stub.
#[rustfmt::skip]
const GRAMMAR: &[(char, &[&str])] = &[
    ('N', &["stub1", "stub2", "st\"ub\"3", "s\\tub4", "'stub5'", "stu\\\nb6", "$'\\x73tub7'", "{stub8,x}", "fail"]),
    ('V', &["a", "b"]),
    ('F', &["f1", "f2", "d/f3", "\"f 4\"", "./d/../f5", "link/f6", "$a", "\"$b.x\"", "{f7,}", "${a%.c}.o", "../f8"]),
    ('W', &["x", "y.c", "'p q'", "a#b", "\\;", "$V", "\"$V\"", "${V:-W}", "\"${V:-$(L)}\"", "${V#$(L)}", "${V:+W}", "${V:=z}", "${V%.c}", "$(L)", "\"$(L)\"", "`N x`",
        "\"`N \\`N y\\``\"", "<(L)", "{m,n}W", "{1..3}", "*.c", "'$(N)'", "\"\\$(N)\"", "$((1 + 2))", "$(( $(N) + 1 ))", "\"'$(L)'\"", "WW", "\"$@\"", "$1", "\"\"", "$(echo x y)", "fi", "$(pwd)"]),
    ('C', &["N", "N W", "N W W", "N W > F", "N >> F W", "N 2>&1 &> F", "> F", "V=W", "V=W N W", "V+=x", "export V=W", "unset V", "cd d", "cd link", "cd missing", "cd d && cd ..",
        "( L )", "( ( L ) )", "{ L; }", "{ L; } > F", "if L; then L; else L; fi", "for V in W W; do L; done", "for V in f1 f2; do L; continue; L; done", "while L; do L; break; done",
        "case W in x) L ;; *) L ;; esac", "case W in (x|W) L ;& esac", "g() { L; }; g W", "g() { local a=W; L; return; }; g; L", "stub1() { N; }", "! C", "time N",
        "env Z=1 N W", "timeout 9 N W", "nice -n 1 N", "command N W", "bash -c 'N; stub9 > f9 \"$1\"' _ W", "eval N x", "echo x y | xargs N", "echo x | xargs -I{} N {}.o",
        "find . -name y.c -exec N {} \\;", "[[ W == W ]]", "[ -n \"$V\" ]", "(( 1 ))", "N <<< W", "{ N <<E\n$(N) '`N`' \\$(N)\nE\n}", "{ N <<'E' > F\n$(N)\nE\n}", "{ N # $(N)\n}", "exit 1", "read V <<< W"]),
    ('L', &["C", "C", "C", "C; C", "C && C", "C || C", "C | C", "C\nC", "C && C || C", "N & wait"]),
];

fn generate(template: &str, depth: usize, random: &mut TestRng) -> String {
    let mut text = String::new();
    for c in template.chars() {
        match GRAMMAR.iter().find(|(symbol, _)| *symbol == c) {
            // Deep down, only the first, simple forms are used.
            Some((_, forms)) => {
                text += &generate(
                    forms[random
                        .random_range(0..if depth > 4 && "CLW".contains(c) { 2 } else { forms.len() })],
                    depth + 1,
                    random,
                )
            }
            None => text.push(c),
        }
    }
    text
}

fn files_in(folder: &Path, found: &mut BTreeSet<PathBuf>) {
    for entry in std::fs::read_dir(folder).unwrap().flatten().filter(|entry| !entry.path().is_symlink()) {
        if entry.path().is_dir() { files_in(&entry.path(), found) } else { _ = found.insert(entry.path()) }
    }
}

/// A predicted text has control characters where a part of it is not known.
fn could_be(predicted: &str, real: &str) -> bool {
    match predicted.split_once(|c: char| c < '\u{7}') {
        None => predicted == real,
        Some((start, rest)) => real.strip_prefix(start).is_some_and(|real| {
            (0..=real.len()).any(|at| real.get(at..).is_some_and(|tail| could_be(rest, tail)))
        }),
    }
}

fn was_predicted(effects: &Effects, run: &[&str]) -> bool {
    effects.commands.iter().filter(|command| command.program == run[0]).any(|command| {
        // What is not known may be any number of arguments, so only those before it are compared.
        let known =
            command.arguments.iter().take_while(|argument| !argument.contains(|c: char| c < '\u{7}')).count();
        run.len() > known
            && command.arguments[..known] == run[1..=known]
            && (known < command.arguments.len() || run.len() == known + 1)
    })
}

#[test]
fn all_that_bash_runs_or_writes_is_predicted() {
    let scratch = Scratch::default();
    for name in (1..10).map(|number| format!("stub{number}")).chain(["fail".into()]) {
        let record = format!(
            "#!/bin/sh\nIFS='\u{1f}'\nprintf '%s\u{1e}' \"{name}${{1+\u{1f}}}$*\" >> \"$RECORD\"\nexit {}\n",
            u8::from(name == "fail")
        );
        std::fs::set_permissions(
            scratch.write(&format!("bin/{name}"), record),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    for wrapper in ["bash", "env", "timeout", "nice", "xargs", "find"] {
        let real = ["/usr/bin", "/bin"]
            .iter()
            .map(|folder| Path::new(folder).join(wrapper))
            .find(|path| path.exists());
        real.into_iter().for_each(|real| symlink(real, scratch.path("bin").join(wrapper)).unwrap());
    }
    let rehearsal = Rehearsal::new(scratch.home.load_policies().unwrap(), Default::default(), None);
    let (area, workspace) = (scratch.path("area"), scratch.path("area/a/b/c/ws"));
    let count = std::env::var("DOCKET_TEST_LINES").map_or(600, |count| count.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[3; 32]);
    let (mut known, mut runs) = (0, 0);
    for _ in 0..count {
        // The variables start out known, or most lines would be unknown.
        let line = generate("a=y.c; b='u v'; L; L", 0, &mut random);
        let _ = std::fs::remove_dir_all(&area);
        scratch.write("area/a/b/c/ws/d/e/y.c", "");
        scratch.write("area/a/b/c/ws/y.c", "");
        symlink("d/e", workspace.join("link")).unwrap();
        let effects = rehearsal
            .effects(&Caller::new("a").workspace(&workspace), DescribedCall::command(&line))
            .unwrap();
        let stays_inside = effects.files().all(|file| Path::new(&file.path).starts_with(&area));
        if effects.unknown().is_some() || !stays_inside {
            continue;
        }
        known += 1;
        let (mut before, mut after) = Default::default();
        files_in(&area, &mut before);
        let record = scratch.write("record", "");
        let mut bash = scratch.command(scratch.path("bin/timeout"));
        bash.args(["5", "bash", "-c", &line])
            .current_dir(&workspace)
            .env_clear()
            .env("PATH", scratch.path("bin"))
            .env("RECORD", record)
            .output()
            .unwrap();
        for run in scratch.read("record").split_terminator('\u{1e}') {
            runs += 1;
            assert!(
                was_predicted(&effects, &run.split('\u{1f}').collect::<Vec<_>>()),
                "{run:?} was not predicted for:\n{line}"
            );
        }
        files_in(&area, &mut after);
        for made in after.difference(&before) {
            let is_predicted = effects
                .files()
                .any(|file| file.access == Access::Write && could_be(&file.path, made.to_str().unwrap()));
            assert!(is_predicted, "{made:?} was not predicted for:\n{line}");
        }
    }
    assert!(known > count / 2 && runs > count, "only {known} lines were known, with {runs} runs");
}
