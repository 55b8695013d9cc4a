//! Small files in the home, which one of docket's processes leaves for another.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

/// The file appears whole and private, unless it is there already. A missing home is not made.
pub(crate) fn write_new(file: &Path, text: &str) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    match std::fs::DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&draft, text)?;
    Ok(draft.persist_noclobber(file).map(drop)?)
}

/// What cannot be removed now is tried again the next time.
pub(crate) fn remove_older(folder: &Path, age: Duration) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let written = entry.metadata().and_then(|file| file.modified());
        if written.is_ok_and(|written| written.elapsed().is_ok_and(|elapsed| elapsed > age)) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
