//! Looks at the real file system to find what a call would run and touch.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::base::memory::check_room;
use crate::exec::disk::{Machine, Places};
use crate::exec::git_facts::GitForecast;
use crate::exec::sandbox::is_secret_file;
use crate::exec::tool::ToolSpec;
use crate::rules::shell::{
    self, Access, Command, Effects, PathScope, Programs, Surroundings, has_placeholders,
};

/// Arguments that are taken for paths, by rules that restrict, if a tool declares none.
const USUAL_PATHS: &[&str] =
    &["path", "paths", "file_path", "file", "filename", "source", "destination", "directory"];
const MOST_PATHS: usize = 10_000;
/// The sandbox still guards the protected files from the rest.
const MOST_GIT_COMMANDS: usize = 50;
const MOST_CARRIED: usize = 50_000;
/// What analysing takes, for a line of one-letter words or commands.
const MEMORY_PER_BYTE_OF_A_LINE: usize = 700;

/// A call's effects, with the places that they were worked out from.
#[derive(Debug, Clone)]
pub(crate) struct ResolvedEffects {
    pub(crate) effects: Effects,
    pub(crate) workspace: String,
    pub(crate) folder: String,
    pub(crate) machine: Arc<Machine>,
    /// On a server: a path that the effects depend on, and that the caller did not describe.
    pub(crate) unanswered: Option<String>,
}

impl ResolvedEffects {
    pub(crate) fn empty(workspace: &Path, folder: Option<&Path>, machine: Arc<Machine>) -> Self {
        let [workspace, folder] =
            [workspace, folder.unwrap_or(workspace)].map(|path| path.to_string_lossy().into_owned());
        Self { effects: Effects::default(), workspace, folder, machine, unanswered: None }
    }

    pub(crate) fn surroundings(&self) -> Surroundings<'_> {
        let Places { home, tmpdir, temporary } = self.machine.places();
        Surroundings {
            workspace: &self.workspace,
            folder: &self.folder,
            home,
            // The sandbox always sets it, to a folder in the user's or else in `/tmp`.
            tmpdir: tmpdir.as_deref().or(self.machine.is_sandboxed().then_some("/tmp")),
            temporary,
            files: &*self.machine,
        }
    }

    /// Whether a call to this tool can have any effects that docket can see.
    pub(crate) fn is_needed(spec: &ToolSpec, arguments: &Value) -> bool {
        spec.is_builtin
            || spec.shell_line.is_some()
            || !spec.paths.is_empty()
            || crate::rules::render::members(arguments).any(|(name, _)| USUAL_PATHS.contains(&name.as_str()))
    }

    /// The arguments that effects are worked out from.
    pub(crate) fn inputs<'v>(spec: &ToolSpec, arguments: &'v Value) -> impl Iterator<Item = &'v Value> {
        let declared = spec.paths.iter().map(|(pointer, _)| pointer).chain(&spec.shell_line);
        let usual = USUAL_PATHS.iter().chain(&["glob"]).filter_map(|name| arguments.get(name));
        declared.filter_map(|pointer| arguments.pointer(pointer)).chain(usual)
    }

    /// Adds the secret files inside each folder that is copied or moved, so that rules see them. The
    /// sandbox shows a command blank stand-ins for such files, so the copy would otherwise lose them in
    /// silence.
    pub(crate) fn add_carried_files(&mut self, is_hidden: impl Fn(&shell::File, &Surroundings) -> bool) {
        let mut commands = std::mem::take(&mut self.effects.commands);
        let (surroundings, mut budget) = (self.surroundings(), MOST_CARRIED);
        for command in &mut commands {
            let is_carried = |file: &&shell::File| {
                file.scope == PathScope::Tree
                    && file.access == Access::Read
                    && shell::within(&file.path, &self.workspace).is_some()
            };
            let mut folders: Vec<_> =
                command.files.iter().filter(is_carried).map(|file| file.path.clone()).collect();
            while let Some(folder) = folders.pop() {
                for (name, is_folder) in self.machine.entries(&folder).into_iter().take(budget) {
                    budget -= 1;
                    let file = read_of(&folder, &name);
                    if is_hidden(&file, &surroundings) {
                        command.files.push(file);
                    } else if is_folder && name != "node_modules" {
                        folders.push(file.path);
                    }
                }
                if budget == 0 {
                    command.mark_unknown("it moves or copies too many files to check for secrets");
                }
            }
        }
        self.effects.commands = commands;
    }

    /// Names the hidden files that another program's search picks with `globs`, nearest first. docket's own leaves them out.
    pub(crate) fn add_searched_files(
        &mut self,
        globs: &Value,
        is_hidden: impl Fn(&shell::File, &Surroundings) -> bool,
    ) {
        let Some(mut command) = self.effects.commands.pop() else { return };
        // Hosts take several patterns in one text.
        let texts = globs
            .as_array()
            .map_or(std::slice::from_ref(globs), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str);
        let globs = texts.flat_map(str::split_whitespace).flat_map(|glob| glob.split(',').chain([glob]));
        let globs: Vec<_> = globs
            .filter(|glob| !glob.starts_with('!'))
            .map(|glob| format!("**/{}", glob.trim_start_matches("./")))
            .collect();
        let mut folders: std::collections::VecDeque<_> =
            command.files.iter().map(|file| file.path.clone()).collect();
        let (surroundings, mut budget) =
            (self.surroundings(), if globs.is_empty() { 0 } else { MOST_CARRIED });
        while let Some(folder) = folders.pop_front().filter(|_| budget > 0) {
            for (name, is_folder) in self.machine.entries(&folder).into_iter().take(budget) {
                budget -= 1;
                let file = read_of(&folder, &name);
                if is_folder {
                    folders.extend((name != "node_modules").then_some(file.path));
                } else if globs.iter().any(|glob| fast_glob::glob_match(glob, &file.path[1..]))
                    && is_hidden(&file, &surroundings)
                {
                    command.files.push(file);
                }
            }
        }
        self.effects.commands.push(command);
    }

    /// Adds what each git command would do that its words do not show, so that rules see it.
    pub(crate) fn add_git_forecasts(&mut self, is_protected: impl Fn(&shell::File, &Surroundings) -> bool) {
        let mut commands = std::mem::take(&mut self.effects.commands);
        let written =
            |path: String| shell::File { path, access: Access::Write, scope: PathScope::Entry, link: None };
        for command in commands.iter_mut().filter(|command| command.program == "git").take(MOST_GIT_COMMANDS)
        {
            let is_protected = |path: &Path| {
                // To the rules, some control characters stand for the unknown parts of a word.
                let path = path.to_string_lossy().replace(|c: char| c.is_ascii_control(), "_");
                is_protected(&written(path), &self.surroundings())
            };
            let GitForecast { installs, must_read, must_write, .. } =
                self.machine.git_forecast(command, &is_protected);
            command.files.extend(installs.into_iter().map(written));
            command.needs.read.extend(must_read);
            command.needs.write.extend(must_write);
        }
        self.effects.commands = commands;
    }

    /// Handles a call that is judged on another machine than its files are on.
    ///
    /// On the caller's side, this also looks up every argument as a path, since the server may know a
    /// program that the caller does not. On the server's side, it marks the call unknown if the caller
    /// left out a path that the rules asked about.
    pub(crate) fn reconcile_with_server(&mut self) {
        if self.machine.is_noting() {
            let surroundings = self.surroundings();
            let words = self.effects.commands.iter().flat_map(|command| &command.arguments).take(MOST_PATHS);
            let paths = words.map(|word| word.rsplit('=').next().unwrap_or(word));
            for path in
                paths.filter(|path| !has_placeholders(path) && !path.contains('\n') && path.len() < 1024)
            {
                surroundings.resolve(&surroundings.absolute(path));
            }
            for file in self.effects.files().filter(|file| !has_placeholders(&file.path)).take(MOST_PATHS) {
                if Path::new(&file.path).is_file() {
                    surroundings.files.was_tracked(&file.path);
                    _ = is_secret_file(file, &surroundings) && surroundings.files.is_public(&file.path);
                }
            }
        }
        // A grant is bound to the scripts' content, so that must be known too.
        if matches!(*self.machine, Machine::Described { .. }) {
            for script in self.effects.commands.iter().flat_map(|command| &command.scripts) {
                self.machine.digest(script);
            }
        }
        self.unanswered = self.machine.unanswered().cloned();
        if let Some((path, command)) = self.unanswered.as_ref().zip(self.effects.commands.first_mut()) {
            command.mark_unknown(format!("its caller did not say what {path} is on its machine"));
        }
    }

    /// Works out the call's effects from its shell line and its paths. The error tells the model how to
    /// repair the call.
    pub(crate) fn look(
        mut self,
        spec: &ToolSpec,
        arguments: &Value,
        programs: &Programs,
    ) -> Result<Self, String> {
        let surroundings = self.surroundings();
        let mut effects = match &spec.shell_line {
            Some(pointer) => {
                let line = arguments
                    .pointer(pointer)
                    .and_then(Value::as_str)
                    .ok_or_else(|| format!("{pointer} must be a string that holds a bash line"))?;
                let room = check_room(line.len().min(shell::LONGEST_LINE) * MEMORY_PER_BYTE_OF_A_LINE);
                room.map_err(|fault| format!("the command holds {fault}"))?;
                shell::analyse(line, programs, &surroundings)?
            }
            None => Effects::default(),
        };
        effects.commands.extend(named_files(spec, arguments, &surroundings));
        self.effects = effects;
        Ok(self)
    }
}

fn read_of(folder: &str, name: &str) -> shell::File {
    shell::File {
        path: format!("{}/{name}", folder.trim_end_matches('/')),
        access: Access::Read,
        scope: PathScope::Entry,
        link: None,
    }
}

fn named_files(spec: &ToolSpec, arguments: &Value, surroundings: &Surroundings) -> Option<Command> {
    let mut command = Command::default();
    let declared = spec
        .paths
        .iter()
        .filter_map(|(pointer, access)| Some((arguments.pointer(pointer)?, *access, PathScope::Entry)));
    let accesses = if spec.effect == crate::exec::tool::Effect::Reads {
        &[Access::Read][..]
    } else {
        &[Access::Read, Access::Write]
    };
    let usual = USUAL_PATHS.iter().filter(|_| spec.paths.is_empty()).filter_map(|name| arguments.get(name));
    for (value, access, scope) in declared
        .chain(usual.flat_map(|value| accesses.iter().map(move |access| (value, *access, PathScope::Guess))))
    {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for (number, value) in values.iter().filter(|value| !value.is_null()).enumerate().take(MOST_PATHS + 1)
        {
            let path = value.as_str().filter(|path| !has_placeholders(path) && number < MOST_PATHS);
            match path.and_then(|path| surroundings.file(&surroundings.absolute(path), access, scope)) {
                // An edit shows what the file holds, by whether it applies.
                Some(file) if spec.name == "edit" && scope != PathScope::Guess => {
                    command.files.extend([shell::File { access: Access::Read, ..file.clone() }, file])
                }
                Some(file) => command.files.push(file),
                None if scope == PathScope::Guess => {}
                None => command.unknown = Some("one of its paths cannot be resolved".into()),
            }
        }
    }
    (!command.files.is_empty() || command.unknown.is_some()).then_some(command)
}
