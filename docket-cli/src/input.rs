//! The files that commands read and write.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use docket_runtime::{Home, Limits, Runtime};

use crate::failure::Failure;

pub fn runtime(home: &Home) -> docket_runtime::Result<Runtime> {
    Runtime::builder().home(home.clone()).build()
}

/// `-` is standard input.
pub fn open(path: &Path) -> Result<Box<dyn BufRead>, Failure> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::with_capacity(256 << 10, File::open(path).map_err(unreadable(path))?)))
}

pub fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::trouble(format_args!("cannot read {}: {error}", path.display()))
}

/// Reads a little more than `most` bytes at most, which is enough for whoever checks the limit to refuse it.
pub fn read_text(path: &Path, most: usize) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    open(path)?.take((most as u64).saturating_add(1)).read_to_end(&mut bytes).map_err(unreadable(path))?;
    if bytes.len() > most {
        return Ok(String::from_utf8_lossy(&bytes).into_owned());
    }
    String::from_utf8(bytes)
        .map_err(|_| Failure::trouble(format_args!("{} is not UTF-8 text; save it as UTF-8", path.display())))
}

/// The JSON of `--args`: itself, `-` for standard input, or `@FILE`.
pub fn arguments(given: String, limits: &Limits) -> Result<String, Failure> {
    match given.strip_prefix('@').or((given == "-").then_some("-")) {
        Some(path) => read_text(Path::new(path), limits.argument_bytes),
        None => Ok(given),
    }
}

/// Replaces a file all at once. A new one is for its owner alone.
pub fn save_json(file: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    std::fs::create_dir_all(folder)?;
    let new = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&new, serde_json::to_string_pretty(value)? + "\n")?;
    if let Ok(old) = file.metadata() {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    Ok(new.persist(file).map(drop)?)
}

/// Asks the person at the terminal. Anything but a yes is a no.
pub fn says_yes(question: &str) -> io::Result<bool> {
    crate::output::note(format_args!("{question} [y/N]"));
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}
