//! Counts the masks that docket would put in the text files under some folders.
//!
//! `cargo run --release --example count_masks -- [--show] FOLDER…`

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use docket_runtime::Redactor;

const MASK_START: &str = "[REDACTED:";

#[derive(Default)]
struct Count {
    files: usize,
    bytes: usize,
    /// For each kind: its masks, and the files that have any.
    kinds: BTreeMap<String, (usize, usize)>,
}

fn main() -> std::io::Result<()> {
    let (options, folders): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word == "--show");
    for folder in folders {
        let mut count = Count::default();
        count.add_folder(Path::new(&folder), !options.is_empty())?;
        println!("{folder}: {} files, {} MB", count.files, count.bytes / 1_000_000);
        for (kind, (masks, files)) in count.kinds {
            println!("  {kind}: {masks} masks in {files} files");
        }
    }
    Ok(())
}

impl Count {
    fn add_folder(&mut self, folder: &Path, show: bool) -> std::io::Result<()> {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            if kind.is_dir() {
                self.add_folder(&path, show)?;
            } else if kind.is_file()
                && let Ok(text) = String::from_utf8(std::fs::read(&path)?)
            {
                self.add_file(&path, &text, show);
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, text: &str, show: bool) {
        self.files += 1;
        self.bytes += text.len();
        let masked = Redactor::default().text(text);
        let mut seen = HashSet::new();
        for (at, _) in masked.match_indices(MASK_START) {
            let kind = masked[at + MASK_START.len()..].split(']').next().unwrap_or_default();
            // The file may speak of masks itself.
            if text.contains(&format!("{MASK_START}{kind}")) {
                continue;
            }
            let (masks, files) = self.kinds.entry(kind.to_owned()).or_default();
            *masks += 1;
            *files += usize::from(seen.insert(kind));
            if show {
                let around =
                    masked.floor_char_boundary(at.saturating_sub(60))..masked.floor_char_boundary(at + 60);
                println!("{kind}\t{}\t{:?}", path.display(), &masked[around]);
            }
        }
    }
}
