//! Whether this process can get the memory that a job needs. Running out would end it with no answer at all.

use std::path::Path;

/// The error follows words such as "the arguments hold".
pub(crate) fn check_room(needed: usize) -> Result<(), String> {
    const NOT_WORTH_A_LOOK: usize = 2 << 20;
    if needed < NOT_WORTH_A_LOOK
        || (can_reserve(needed) && room_in_own_cgroup().is_none_or(|room| needed <= room))
    {
        return Ok(());
    }
    Err(format!(
        "too much for the memory that docket may use here: judging it takes about {} MiB; send less in one call, or raise the cap on docket's memory",
        needed.div_ceil(1 << 20)
    ))
}

/// Fails under a limit such as `ulimit -v`. The memory is never touched, so trying costs nothing.
fn can_reserve(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let is_granted = trial.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(&trial);
    is_granted
}

/// A container's cap refuses no reservation. It kills the process that goes past it.
fn room_in_own_cgroup() -> Option<usize> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    room_in(Path::new("/sys/fs/cgroup"), groups.lines().find_map(|line| line.strip_prefix("0::/"))?)
}

/// The least room in the group and those above it. Cached files give way, so they do not count as used.
fn room_in(root: &Path, group: &str) -> Option<usize> {
    let room = |group: &Path| {
        let read = |name| std::fs::read_to_string(root.join(group).join(name)).ok();
        let cap: usize = read("memory.max")?.trim().parse().ok()?;
        let used = read("memory.stat")?.lines().find_map(|line| line.strip_prefix("anon ")?.parse().ok())?;
        Some(cap.saturating_sub(used))
    };
    Path::new(group).ancestors().filter_map(room).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cap_above_a_group_is_its_room() {
        let root = tempfile::tempdir().unwrap();
        for (group, cap, used) in [("a", "1000\n", 700), ("a/b", "max\n", 5), ("a/b/c", "900\n", 100)] {
            let folder = root.path().join(group);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join("memory.max"), cap).unwrap();
            std::fs::write(folder.join("memory.stat"), format!("anon {used}\nfile 999\n")).unwrap();
        }
        assert_eq!(room_in(root.path(), "a/b/c"), Some(300));
        assert_eq!(room_in(root.path(), "other"), None);
    }
}
