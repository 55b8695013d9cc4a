//! Whether each host's hook is in place and would run, for `docket doctor`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use super::install::{InstalledHook, installed_hooks};
use super::settings::{self, strings};
use crate::base::home::Home;
use crate::hosts::Host;
use crate::hosts::agents::codex;

/// What was found about one hook. The text names the host, and the fix for any fault.
pub(crate) enum HookHealth {
    Working(String),
    /// The host's calls, or some of them, do not come to this home.
    Unguarded(String),
    /// It is installed, but cannot do its job.
    Broken(String),
}

/// Looks at the user's settings and this project's, for each host that is on this machine.
pub(crate) fn check_hooks(home: &Home, project: &Path) -> Vec<HookHealth> {
    let mut found = Vec::new();
    for &host in Host::ALL {
        let files = [None, Some(project)].map(|project| host.hook_file(project));
        let mut hooks = installed_hooks(host, project);
        if !host.profile().loads_hooks_from_above {
            hooks.retain(|hook| files.iter().flatten().any(|file| *file == hook.file));
        }
        if let Some(why) = files.iter().flatten().find_map(|file| settings::read_json(file).err()) {
            found.push(HookHealth::Broken(format!(
                "{host}: {why}; mend it, and run `docket hook install {host}`"
            )));
        } else if hooks.is_empty()
            && (is_on_this_machine(host) || files[1].as_ref().is_ok_and(|file| file.exists()))
        {
            found.push(HookHealth::Unguarded(format!(
                "{host}: the hook is not installed, so docket sees none of its calls; run `docket hook install {host}`"
            )));
        }
        found.extend(hooks.iter().map(|hook| check(hook, home, project)));
    }
    if found.is_empty() {
        let none = "no coding agent was found here; `docket hook install HOST` guards one";
        found.push(HookHealth::Working(none.into()));
    }
    found
}

fn is_on_this_machine(host: Host) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    host.settings_folder().is_ok_and(|folder| folder.exists())
        || std::env::split_paths(&path).any(|folder| is_program(&folder.join(host.profile().program)))
}

fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn check(hook: &InstalledHook, home: &Home, project: &Path) -> HookHealth {
    let InstalledHook { host, file, line, .. } = hook;
    let level = if host.hook_file(None).is_ok_and(|users| users == *file) { "" } else { " --project" };
    let fix = format!("run `docket hook install {host}{level}`");
    let subject = format!("{host}: the hook in {}", file.display());
    let words = shlex::split(line).unwrap_or_default();
    let program = words.windows(2).find(|pair| pair[1] == "hook").map(|pair| Path::new(&pair[0]));
    let its_home = words.iter().find_map(|word| word.strip_prefix("DOCKET_HOME=")).map(Path::new);
    let has_server = words.iter().any(|word| word == "--server");

    if let Some(program) = program.filter(|program| program.is_absolute() && !is_program(program)) {
        let program = program.display();
        return HookHealth::Broken(format!(
            "{subject} runs {program}, which is gone, so it denies every call; {fix}"
        ));
    }
    if let Some(gone) = its_home.filter(|its_home| !has_server && !its_home.is_dir()) {
        let gone = gone.display();
        return HookHealth::Broken(format!(
            "{subject} uses the home {gone}, which is gone, so it denies every call; put that back, or {fix}"
        ));
    }
    match switched_off(hook, project) {
        Ok(Some(why)) => return HookHealth::Broken(format!("{subject} does not run: {why}")),
        Err(why) => return HookHealth::Broken(format!("{subject} may not run: {why}; mend that file")),
        Ok(None) => {}
    }
    if let Some(event) = hook.missing_event {
        return HookHealth::Unguarded(format!("{subject} is not set for the event {event}; {fix}"));
    }
    if let Some(other) =
        its_home.filter(|its_home| its_home.canonicalize().ok() != home.path().canonicalize().ok())
    {
        return HookHealth::Unguarded(format!(
            "{subject} uses another home, {}; for this one, {fix}",
            other.display()
        ));
    }
    if *host == Host::Codex && !codex::trusts_hooks_in(file) {
        return HookHealth::Unguarded(format!(
            "{subject} runs only once you trust it; start Codex, and use /hooks"
        ));
    }
    if !hook.ends_runs {
        return HookHealth::Unguarded(format!(
            "{subject} is not set for the event {}, so what a conversation leaves running ends only once it is idle; {fix}",
            host.session_end_event()
        ));
    }
    if !hook.hears_prompts && home.load_policies().is_ok_and(|policies| policies.asks_for_trust()) {
        return HookHealth::Unguarded(format!(
            "{subject} is not set for the event {}, so nothing that you type is trusted; {fix}",
            host.profile().prompt_event
        ));
    }
    HookHealth::Working(format!("{host}: installed in {}", file.display()))
}

/// The setting that keeps the host from running the hook, and what to do about it.
fn switched_off(hook: &InstalledHook, project: &Path) -> Result<Option<String>, String> {
    let files = (hook.host.profile().switch_files)(project, &hook.file)?;
    let levels = files
        .iter()
        .map(|file| Ok((file.display(), settings::read(file)?)))
        .collect::<Result<Vec<_>, String>>()?;
    for (name, off) in hook.host.profile().off_switches {
        let pointer = format!("/{}", name.replace('.', "/"));
        let last_word = levels.iter().rev().find_map(|(file, level)| Some((file, level.pointer(&pointer)?)));
        if let Some((file, _)) = last_word.filter(|(_, value)| *value == off) {
            return Ok(Some(format!("{name} is {off} in {file}; take that out")));
        }
    }
    let lists_it = |level: &Value| strings(&level["hooksConfig"]["disabled"]).any(|name| name == "docket");
    let listing = levels.iter().find(|(_, level)| lists_it(level));
    Ok(listing.map(|(file, _)| format!("hooksConfig.disabled names it in {file}; take it off that list")))
}
