//! Timing, and the lines of the report.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The seconds that `work` takes.
pub fn time(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The median of each side over `rounds`, after one round to warm up.
pub fn alternate<const N: usize>(rounds: usize, mut sides: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let samples: Vec<[f64; N]> = (0..=rounds).map(|_| sides.each_mut().map(|side| side())).skip(1).collect();
    std::array::from_fn(|side| median(samples.iter().map(|round| round[side]).collect()))
}

/// The processor time that this process has used.
pub fn cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    [usage.user_time(), usage.system_time()]
        .iter()
        .map(|time| time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6)
        .sum()
}

/// The most memory, in MiB, that a running process has held.
pub fn peak_mib(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

pub fn duration(what: &str, seconds: f64) {
    println!("  {what:58} {:.1?}", Duration::from_secs_f64(seconds));
}

pub fn figure(what: &str, value: f64, unit: &str) {
    println!("  {what:58} {value:.1} {unit}");
}

pub fn at_most(what: &str, value: f64, target: f64) {
    println!(
        "  {what:58} {value:.3}  (target: at most {target}, {})",
        if value <= target { "met" } else { "MISSED" }
    );
}

pub fn at_least(what: &str, value: f64, target: f64) {
    println!(
        "  {what:58} {value:.3}  (target: at least {target}, {})",
        if value >= target { "met" } else { "MISSED" }
    );
}

pub fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap()
}

/// Another process's time on a processor, where `/proc` tells it.
pub fn cpu_seconds_of(pid: u32) -> Option<f64> {
    let nanoseconds = |thread: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(thread.ok()?.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    Some(std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.filter_map(nanoseconds).sum::<f64>() / 1e9)
}
