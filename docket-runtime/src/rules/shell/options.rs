//! What a program's options do: the files that they name, and what they make unknown.

use std::rc::Rc;

use super::arguments::SortedArguments;
use super::invoke::Folders;
use super::paths::{join, within};
use super::placeholders::{self, ANY, Argument, BELOW, has_placeholders, shown};
use super::programs::{OptionRole, Program};
use super::walk::Walk;
use super::{Access, PathScope};

impl Walk<'_> {
    pub(super) fn apply_options(
        &mut self,
        program: &Program,
        sorted: &SortedArguments,
        folders: &mut Folders,
    ) {
        for value in sorted
            .options
            .iter()
            .filter(|given| given.role == Some(OptionRole::Folder))
            .filter_map(|given| given.value.as_ref())
        {
            let target = if value.text.starts_with(ANY) { ANY.into() } else { value.text.clone() };
            *folders = Rc::new(folders.iter().map(|folder| join(folder, &target)).collect());
        }
        for given in &sorted.options {
            let name = shown(&given.name);
            match (given.role, &given.value.as_ref().map(|value| self.with_home(&value.text))) {
                (Some(OptionRole::Unknown | OptionRole::FileList), _) => self
                    .current
                    .mark_unknown(format!("with `{name}` it runs code, or uses files, that cannot be known")),
                (Some(OptionRole::Code), code) => {
                    self.current.inline_code.extend(code.as_ref().map(|code| code.text.clone()));
                    self.current.mark_unknown(format!(
                        "with `{name}` it runs code, or uses files, that cannot be known"
                    ));
                }
                (Some(OptionRole::Data), Some(data)) => self.sent_data(data, folders),
                (Some(OptionRole::InPlace), Some(suffix)) if suffix.text.contains(['/', '*', ANY]) => {
                    self.current.mark_unknown("its backups could go anywhere")
                }
                (Some(OptionRole::Write), Some(path)) if path.text != "-" => {
                    self.touch(path, folders, Access::Write, PathScope::Entry)
                }
                (Some(OptionRole::Output), Some(folder)) => self.output_folder(folder, folders),
                (Some(OptionRole::Read | OptionRole::NameAndRead | OptionRole::ScriptFile), Some(path))
                    if path.text != "-" =>
                {
                    self.touch(path, folders, Access::Read, PathScope::Content);
                }
                (Some(OptionRole::Names), Some(glob)) if !glob.text.starts_with('!') => {
                    let names = Argument::new(format!("{BELOW}/{}", placeholders::unquoted(&glob.text)));
                    self.touch(&names, folders, Access::Read, PathScope::Guess);
                }
                (Some(OptionRole::Setting), Some(setting)) => {
                    let (key, value) = setting.text.split_once('=').unwrap_or((&setting.text, ""));
                    if has_placeholders(key)
                        || !(self.programs.is_harmless(key, value)
                            || self.programs.is_harmless(&name, &setting.text))
                    {
                        self.current.mark_unknown(format!(
                            "the setting `{}` can change what it runs or writes",
                            shown(key)
                        ));
                    }
                }
                (Some(OptionRole::Maybe), Some(value)) => self.maybe_a_path(value, folders),
                (None, Some(value)) => self.undescribed_value(program, value, folders),
                _ => {}
            }
        }
        for text in sorted.possible_paths.iter().filter(|_| program.uses_files()) {
            if text.text.contains(['/', '.', ANY]) || self.exists(&text.text, folders) {
                self.undescribed_value(program, text, folders);
            }
        }
        if self.current.open_ended && program.has_risky_options() {
            self.current.mark_unknown("an argument that is not known could be any of its options");
        }
    }

    /// As curl reads it: `@FILE`, `NAME@FILE`, `NAME=@FILE;type=…` and `NAME=<FILE` send a file.
    fn sent_data(&mut self, data: &Argument, folders: &Folders) {
        let Some((before, files)) = data.text.split_once(['@', '<', ANY]) else { return };
        if before.strip_suffix('=').unwrap_or(before).contains(['=', '"', ' ']) {
            return;
        }
        if data.text[before.len()..].starts_with(ANY) {
            return self.maybe_a_path(data, folders);
        }
        let pieces = files.split([';', ',']).map(|piece| piece.trim_matches('"'));
        for file in std::iter::once(files).chain(pieces.filter(|piece| *piece != files)).take(16) {
            self.maybe_a_path(&Argument::new(file), folders);
        }
    }

    /// The value of an option that is not described may be a file, which a build tool may also write.
    fn undescribed_value(&mut self, program: &Program, value: &Argument, folders: &Folders) {
        self.maybe_a_path(value, folders);
        if !self.current.described || self.is_url(&value.text, folders) {
            return;
        }
        if program.description.runs_code || program.description.writes_here {
            self.touch(value, folders, Access::Write, PathScope::Guess);
        } else if !has_placeholders(&value.text) && self.exists(&value.text, folders) {
            // It may be a link that leads out of the workspace.
            self.touch(value, folders, Access::Read, PathScope::Content);
        }
    }

    /// A tool may empty its output folder, so in the workspace that must be a folder for build output.
    fn output_folder(&mut self, folder: &Argument, folders: &Folders) {
        let start = self.current.files.len();
        self.touch(folder, folders, Access::Write, PathScope::Tree);
        self.removes_files = true;
        let workspace = self.surroundings.workspace;
        let may_hold_source = |path: &str| match within(path, workspace) {
            Some(inside) => !inside
                .split('/')
                .take_while(|name| *name != "src")
                .any(|name| self.programs.is_output_folder(name)),
            None => within(workspace, path).is_some(),
        };
        if self.current.files[start..].iter().any(|file| may_hold_source(&file.path)) {
            self.current.mark_unknown(format!(
                "it may overwrite or empty `{}`, which may hold source",
                shown(&folder.text)
            ));
        }
    }

    /// The shell leaves the tilde of `--file=~/a` alone, but many programs expand it themselves.
    pub(super) fn with_home(&self, path: &str) -> Argument {
        Argument::new(
            path.strip_prefix("~/")
                .map_or_else(|| path.to_owned(), |rest| join(self.surroundings.home, rest)),
        )
    }

    /// What `@FILE` holds could be any options and operands.
    pub(super) fn refuse_argument_files(&mut self, arguments: &[Argument], folders: &Folders) {
        if arguments.iter().any(|argument| argument.text.starts_with('@') || argument.may_be_an_option())
            || self.glob_matches_a_name_starting('@', arguments, folders)
        {
            self.current
                .mark_unknown("an argument may be `@FILE`, which stands for arguments that are not known");
        }
    }
}
