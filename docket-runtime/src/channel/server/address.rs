//! Where a home's servers listen, so that a sign-in link can lead to one.
//!
//! Each server holds a lock on an empty file that is named by its address. So one that was killed misleads nobody.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::Server;
use crate::base::home::Home;
use crate::base::platform;

fn folder(home: &Home) -> PathBuf {
    home.path().join("servers")
}

/// The address at which a browser on this machine reaches a server that listens on this one.
pub(super) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

/// It holds for as long as the file is open.
pub(super) fn announce(home: &Home, address: SocketAddr) -> std::io::Result<File> {
    platform::create_private_folder(&folder(home))?;
    for (path, _) in announced(home).filter(|(_, file)| file.try_lock_shared().is_ok()) {
        let _ = std::fs::remove_file(path);
    }
    let path = folder(home).join(reachable(address).to_string());
    let file = platform::private_file().create(true).truncate(true).open(path)?;
    file.lock().map(|()| file)
}

fn announced(home: &Home) -> impl Iterator<Item = (PathBuf, File)> {
    let entries = std::fs::read_dir(folder(home)).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), File::open(entry.path()).ok()?)))
}

impl Server {
    /// Where this home's server listens, if one is running. Of several, the one that started last.
    pub fn address_in(home: &Home) -> Option<SocketAddr> {
        let alive = announced(home).filter(|(_, file)| file.try_lock_shared().is_err());
        let started = |(path, file): (PathBuf, File)| {
            Some((
                file.metadata().ok()?.modified().ok()?,
                path.file_name()?.to_str()?.parse::<SocketAddr>().ok()?,
            ))
        };
        alive.filter_map(started).max().map(|(_, address)| address)
    }
}
