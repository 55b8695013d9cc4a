//! Embeds the shipped policies, indexes the descriptions of programs by name, and hashes the code that reads rules.

use std::error::Error;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use toml::de::DeTable;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("policies.rs"), policies()?)?;
    let programs = tables("src/rules/shell/programs")?;
    if let Some(pair) = programs.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(format!("{} is described twice", pair[0].0).into());
    }
    fs::write(out.join("programs.rs"), format!("&{programs:?}"))?;
    fs::write(out.join("boundaries.rs"), format!("&{:?}", tables("src/rules/shell/programs/boundary")?))?;
    let mut hasher = DefaultHasher::new();
    env::var_os("CARGO_FEATURE_EXACT_NUMBERS").hash(&mut hasher);
    for folder in ["src/base", "src/rules"] {
        println!("cargo::rerun-if-changed={folder}");
        hash_all(Path::new(folder), &mut hasher)?;
    }
    println!("cargo::rustc-env=RULES_SOURCE_HASH={:x}", hasher.finish());
    Ok(())
}

fn hash_all(folder: &Path, hasher: &mut impl Hasher) -> Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() { hash_all(&path, hasher)? } else { fs::read(path)?.hash(hasher) }
    }
    Ok(())
}

/// The name and the text of each file in `folder` with this ending, sorted by name.
fn files(folder: &str, ending: &str) -> Result<Vec<(String, String)>> {
    println!("cargo::rerun-if-changed={folder}");
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(ending) {
            files.push((name.to_owned(), fs::read_to_string(entry.path())?));
        }
    }
    files.sort_by_key(|(name, _)| format!("{name}{ending}"));
    Ok(files)
}

/// A Rust slice of `ShippedPolicy`: the starter policies, then the optional ones.
fn policies() -> Result<String> {
    let mut items = String::new();
    for (folder, optional) in [("policies", false), ("policies/optional", true)] {
        for (name, text) in files(folder, ".json")? {
            writeln!(items, "ShippedPolicy {{ name: {name:?}, optional: {optional}, text: {text:?} }},")?;
        }
    }
    Ok(format!("&[{items}]"))
}

/// Each program's name with the text of its table, sorted by name.
fn tables(folder: &str) -> Result<Vec<(String, String)>> {
    let mut index = Vec::new();
    for (file, text) in files(folder, ".toml")? {
        let document = DeTable::parse(&text).map_err(|error| format!("{file}.toml: {error}"))?;
        // A table's span is its header, so its keys lie between that and the next table's span.
        let mut tables: Vec<_> = document.get_ref().iter().collect();
        tables.sort_by_key(|(_, table)| table.span().start);
        for (at, (names, table)) in tables.iter().enumerate() {
            let end = tables.get(at + 1).map_or(text.len(), |(_, next)| next.span().start);
            let (names, body) = (names.get_ref(), &text[table.span().end..end]);
            let alone = DeTable::parse(body)?;
            if !table.get_ref().as_table().is_some_and(|table| table.keys().eq(alone.get_ref().keys())) {
                return Err(format!("{file}.toml: write all keys of [{names}] under that one header").into());
            }
            index.extend(names.split(", ").map(|name| (name.to_owned(), body.to_owned())));
        }
    }
    index.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(index)
}
