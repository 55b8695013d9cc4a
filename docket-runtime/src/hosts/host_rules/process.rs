//! The host's own process, whose command line can hold rules.

use std::path::Path;

use crate::hosts::Host;

/// Programs that may stand between a host and its hook.
const WRAPPERS: &[&str] = &["sh", "bash", "dash", "zsh", "fish", "env", "timeout", "nice"];

pub(crate) struct HostProcess {
    pub(crate) id: u32,
    words: Vec<String>,
}

impl HostProcess {
    /// The nearest ancestor of this process that is not a shell or the like. `None` if the system does not show it.
    pub(crate) fn find(session: &str) -> Option<Self> {
        // Claude Code names its process, but an agent that it has started would inherit that name.
        let is_claudes = std::env::var("CLAUDE_CODE_SESSION_ID").is_ok_and(|claudes| claudes == session);
        let named = std::env::var("CLAUDE_PID").ok().filter(|_| is_claudes).and_then(|id| id.parse().ok());
        let mut process = named.unwrap_or_else(std::os::unix::process::parent_id);
        loop {
            let (parent, words) = parent_and_words(process)?;
            if !WRAPPERS.contains(&file_name(words.first()?)) {
                return Some(Self { id: process, words });
            }
            process = parent;
        }
    }

    /// A script comes second, after its interpreter.
    pub(crate) fn is_program(&self, name: &str) -> bool {
        self.words.iter().take(2).any(|word| file_name(word).starts_with(name))
    }

    /// Whether this is a host that another agent's command has started, so that an agent wrote its prompt.
    pub(crate) fn is_run_by_an_agent(&self) -> bool {
        let Some(own) = agents_arguments(&self.words) else { return false };
        let first = parent_and_words(self.id).and_then(|(parent, _)| parent_and_words(parent));
        let ancestors = std::iter::successors(first, |(parent, _)| parent_and_words(*parent));
        // A host may be started by a script of its own, which passes on its arguments.
        let is_launcher = |words: &[String]| is_script(words) && agents_arguments(words) == Some(own);
        let mut others = ancestors.map(|(_, words)| words).take(64).skip_while(|words| is_launcher(words));
        others.any(|words| agents_arguments(&words).is_some())
    }

    pub(crate) fn has_option(&self, option: &str) -> bool {
        self.words.iter().any(|word| word == option)
    }

    /// The value of each use of an option that takes one.
    pub(crate) fn values(&self, spellings: &[&str]) -> Vec<&str> {
        self.following(spellings, 1)
    }

    /// All values of an option that takes every word up to the next option.
    pub(crate) fn lists(&self, spellings: &[&str]) -> Vec<&str> {
        self.following(spellings, usize::MAX)
    }

    fn following(&self, spellings: &[&str], most: usize) -> Vec<&str> {
        let (mut values, mut wanted) = (Vec::new(), 0);
        for word in &self.words {
            if word.starts_with('-') {
                let (option, attached) = word.split_once('=').unzip();
                wanted = if spellings.contains(&option.unwrap_or(word)) { most } else { 0 };
                if let Some(value) = attached.filter(|_| wanted > 0) {
                    values.push(value);
                    wanted -= 1;
                }
            } else if wanted > 0 {
                values.push(word);
                wanted -= 1;
            }
        }
        values
    }
}

fn is_script(words: &[String]) -> bool {
    words.first().is_some_and(|word| ["node", "bun"].contains(&file_name(word)))
}

/// The arguments of a command line that runs a host, or docket, which runs commands only for agents.
fn agents_arguments(words: &[String]) -> Option<&[String]> {
    let at =
        if is_script(words) { 1 + words[1..].iter().position(|word| !word.starts_with('-'))? } else { 0 };
    let name = file_name(words.get(at)?).split('.').next()?;
    (name == "docket" || Host::ALL.iter().any(|host| host.profile().program == name))
        .then(|| &words[at + 1..])
}

fn file_name(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}

fn parent_and_words(process: u32) -> Option<(u32, Vec<String>)> {
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
        let line = std::fs::read(format!("/proc/{process}/cmdline")).ok()?;
        let words: Vec<_> =
            String::from_utf8_lossy(&line).split_terminator('\0').map(str::to_owned).collect();
        // A program that sets its own title leaves only zeros where its options were.
        let is_overwritten = words.len() > 1 && words[1..].iter().all(String::is_empty);
        return (!is_overwritten).then_some((parent, words));
    }
    let mut ps = std::process::Command::new("/bin/ps");
    let listed = ps.args(["-ww", "-o", "ppid=,args=", "-p", &process.to_string()]).output().ok()?;
    let listed = String::from_utf8_lossy(&listed.stdout);
    let (parent, line) = listed.trim().split_once(' ')?;
    Some((parent.parse().ok()?, line.trim_start().split(' ').map(str::to_owned).collect()))
}
