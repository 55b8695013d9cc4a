//! The files in which `psql` looks for a service's parameters and for a password.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::parameters::{Parameters, variable};

const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Where the local server has its socket.
pub(super) fn socket_folder() -> &'static str {
    let [usual, fallback] = SOCKET_FOLDERS;
    if Path::new(usual).is_dir() { usual } else { fallback }
}

/// A file in the user's home folder, if it is there.
pub(super) fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name)).filter(|file| file.is_file())
}

fn read_lines(file: &Path) -> Vec<String> {
    let bytes = std::fs::read(file).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines.filter(|line| !line.trim_start().starts_with('#')).map(str::to_owned).collect()
}

/// The parameters under `[name]` in the user's service file, or else in the system's.
pub(super) fn service(name: &str) -> Result<Vec<(String, String)>, String> {
    let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
    let system = variable("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let heading = format!("[{name}]");
    for file in own.into_iter().chain([Path::new(&system).join("pg_service.conf")]) {
        let lines = read_lines(&file);
        let mut lines = lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty());
        if lines.any(|line| line == heading) {
            let pair = |line: &str| {
                let wrong =
                    || format!("names a service in {}, where each line must be NAME=VALUE", file.display());
                line.split_once('=')
                    .map(|(name, value)| (name.trim().into(), value.trim().into()))
                    .ok_or_else(wrong)
            };
            return lines.take_while(|line| !line.starts_with('[')).map(pair).collect();
        }
    }
    Err(format!(
        "or PGSERVICE names a service, but there is no {heading} in ~/.pg_service.conf or PGSERVICEFILE"
    ))
}

/// The password of the first line, `HOST:PORT:DATABASE:USER:PASSWORD`, that fits. As in `psql`, a file
/// that others may read is not used.
pub(super) fn password(parameters: &Parameters) -> Option<String> {
    let file = parameters.get("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"))?;
    file.metadata().ok().filter(|about| about.is_file() && about.permissions().mode() & 0o077 == 0)?;
    let lines: Vec<_> = read_lines(&file).iter().map(|line| fields(line)).collect();
    let user = parameters.get("user").map_or_else(crate::base::platform::os_user, str::to_owned);
    let database = parameters.get("dbname").unwrap_or(&user);
    let ports = parameters.get("port").unwrap_or_default().split(',').cycle();
    parameters.hosts().into_iter().zip(ports).find_map(|(host, port)| {
        let host = if SOCKET_FOLDERS.contains(&host) { "localhost" } else { host };
        let wanted = [host, if port.is_empty() { "5432" } else { port }, database, &user];
        let fits = |line: &&Vec<String>| {
            line.len() > wanted.len()
                && line.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
        };
        Some(lines.iter().find(fits)?[wanted.len()].clone())
    })
}

/// A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
