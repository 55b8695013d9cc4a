//! Refuses JSON that would take too much memory once it is parsed, which can be fifty times its length.

use std::path::Path;

use serde_json::Value;

use super::settings::Limits;

/// What a list or an object counts as, since even a short one takes the memory of so many values.
const CONTAINER: usize = 4;
/// The most that one copy of a parsed value takes, and that its text does in all its spellings.
const BYTES_PER_VALUE: usize = 130;
const BYTES_PER_BYTE: usize = 6;
/// Shorter text is within any limit, and is not worth a look.
const SMALL: usize = 64 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct JsonSize {
    bytes: usize,
    /// Its keys and values.
    values: usize,
}

impl JsonSize {
    pub(crate) fn of_text(text: &[u8]) -> Self {
        if text.len() < SMALL {
            return Self::default();
        }
        let (mut values, mut bytes) = (1, text.iter());
        while let Some(byte) = bytes.next() {
            match byte {
                b',' | b':' => values += 1,
                b'[' | b'{' => values += CONTAINER,
                b'"' => {
                    while bytes.find(|inside| matches!(inside, b'"' | b'\\')) == Some(&b'\\') {
                        bytes.next();
                    }
                }
                _ => {}
            }
        }
        Self { bytes: text.len(), values }
    }

    /// `bytes` is its length as text.
    pub(crate) fn of_value(value: &Value, bytes: usize) -> Self {
        fn count(value: &Value) -> usize {
            match value {
                Value::Array(items) => CONTAINER + items.iter().map(count).sum::<usize>().max(1),
                Value::Object(members) => {
                    CONTAINER + members.values().map(|member| 1 + count(member)).sum::<usize>().max(1)
                }
                _ => 1,
            }
        }
        if bytes < SMALL { Self::default() } else { Self { bytes, values: count(value) } }
    }

    /// Whether it is too large for the default settings, which can only be raised.
    #[cfg(feature = "hosts")]
    pub(crate) fn needs_settings(self) -> bool {
        self.values > Limits::default().most_values()
    }

    /// The error follows words such as "the arguments hold".
    pub(crate) fn check_limit(self, limits: &Limits) -> Result<(), String> {
        match limits.most_values() {
            most if self.values > most => Err(format!(
                "more than the limit of {most} keys and values, which grows with `argument_bytes`; send fewer in one call, or send them as one string"
            )),
            _ => Ok(()),
        }
    }

    /// Whether this process can get the memory for so many copies. Running out would end it with no answer at all.
    pub(crate) fn check_room(self, copies: usize) -> Result<(), String> {
        let needed = (self.values * BYTES_PER_VALUE + self.bytes * BYTES_PER_BYTE).saturating_mul(copies);
        if needed == 0 || (can_reserve(needed) && room_in_own_cgroup().is_none_or(|room| needed <= room)) {
            return Ok(());
        }
        Err(format!(
            "too much for the memory that docket may use here: judging it takes about {} MiB; send less in one call, or raise the cap on docket's memory",
            needed.div_ceil(1 << 20)
        ))
    }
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
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_as_large_as_its_text() {
        let value =
            json!({"a": [1, [], {}, [[null]], {"b": "\\\",:[{", "c": true}], "pad": ",".repeat(SMALL)});
        let text = value.to_string();
        assert_eq!(JsonSize::of_text(text.as_bytes()), JsonSize::of_value(&value, text.len()));
        assert_eq!(JsonSize::of_text(text.as_bytes()).values, 39);
    }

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
