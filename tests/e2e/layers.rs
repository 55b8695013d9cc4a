//! The library's modules import in one direction, so each can be read knowing only those below it.

use std::path::{Path, PathBuf};

use docket_tests::repository;

/// From the bottom up. A module may import only from those before it.
const LAYERS: &[&str] = &[
    "base",
    "rules",
    "store",
    "audit",
    "approval",
    "board",
    "policy_files",
    "exec",
    "checkpoint",
    "api",
    "review",
    "channel",
    "agent",
    "hosts",
    "mcp",
    "worker",
    "doctor",
    "runtime",
    "simulation",
];
/// What the rules must do without, so that a verdict depends only on what they are given.
const IMPURE: &[&str] =
    &["std::fs", "std::env", "Tcp", "Udp", "ToSocketAddrs", "std::process", "tokio::", "::now()"];

fn source() -> PathBuf {
    repository().join("docket-runtime/src")
}

/// Each file's code, without its comments and its unit tests.
fn code_in(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(code_in(&path));
        } else if path.extension().is_some_and(|ending| ending == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            files.push((
                path,
                lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            ));
        }
    }
    files
}

#[test]
fn the_library_is_a_few_folders() {
    for entry in source().read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        assert!(
            name == "lib.rs" || (entry.path().is_dir() && LAYERS.contains(&name.as_str())),
            "{name} has no layer"
        );
    }
}

#[test]
fn imports_point_one_way() {
    let mut faults = Vec::new();
    // The simulation is a test, and uses the library as an app does.
    for (number, layer) in LAYERS
        .iter()
        .enumerate()
        .filter(|(_, layer)| **layer != "simulation" && source().join(layer).exists())
    {
        for (path, code) in code_in(&source().join(layer)) {
            // A name from the crate's root would hide which module it comes from, and so would a climb to the root.
            let climb = "super::".repeat(
                path.strip_prefix(source()).unwrap().iter().count() - usize::from(path.ends_with("mod.rs")),
            );
            for after in code.split("crate::").skip(1).chain(code.split(&climb).skip(1)) {
                let name: String = after.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
                if !LAYERS[..=number].contains(&name.as_str()) {
                    faults.push(format!("{} uses crate::{}", path.display(), after.lines().next().unwrap()));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_rules_touch_no_file_and_read_no_clock() {
    for (path, code) in code_in(&source().join("rules")) {
        assert_eq!(IMPURE.iter().find(|word| code.contains(**word)), None, "in {}", path.display());
    }
}
