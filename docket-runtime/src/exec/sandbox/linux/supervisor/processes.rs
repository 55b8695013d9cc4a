//! What a command may do with processes: start programs, look at others in its run, and use up the machine.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::Signal;

use super::Supervisor;
use super::entries::Place;
use super::request::{Reply, Request, errno_of};
use super::root::{LastLink, Target};
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::linux::holder_process::Message;
use crate::exec::sandbox::shields::{Found, Reading};
use crate::rules::shell::Access;

/// What `ps`, `lsof` and `pgrep` read of a process. Another command may have more access, so the rest is closed.
const SHOWN_OF_OTHERS: &[&str] =
    &["stat", "statm", "status", "cmdline", "comm", "wchan", "cgroup", "limits", "fd", "fdinfo", "children"];
/// How often a command is tried to be killed, while it forks, before its whole run is ended.
const MOST_ROUNDS: usize = 50;
const USUAL_FREE_BYTES: u64 = 512 << 20;

impl Supervisor {
    /// The kernel reads the path again, so this stops a script and not a determined program. Such a one could as
    /// well bring its own copy of a blocked tool, which the sandbox contains like any other code.
    pub(super) fn execute(&self, request: &Request, (start, argument): Place) -> Result<Reply> {
        let named =
            |text: OsString| if text.is_empty() { request.path_of(start).map(Into::into) } else { Ok(text) };
        let Ok(text) = request.text(argument).and_then(named) else { return Ok(Reply::Proceed) };
        let Ok(target) = self.root.resolve(request, start, &text, LastLink::Follow) else {
            return Ok(Reply::Proceed);
        };
        let shields = &self.plan.shields;
        if !target.exists() {
            // It may still be a file that is only in memory.
            self.missing(&target.path, Access::Read);
            return Ok(Reply::Proceed);
        }
        if shields.blocks_program(Path::new(&text)) || shields.blocks_program(&target.path) {
            return Err(self.refuse(Kept::path(Why::Program, Path::new(&text))));
        }
        match shields.reading(&target.path, &target) {
            Reading::Refused(kept) | Reading::StandIn(_, Some(kept)) => Err(self.refuse(kept)),
            _ => Ok(Reply::Proceed),
        }
    }

    /// A signal can interrupt a call that waits for the supervisor. These shells do not expect that of a call on a
    /// file, so a background job's end could leave a `*` unexpanded. Their handler is made to restart the call.
    pub(super) fn restart_calls_of_shells(&self, request: &Request) -> Reply {
        // In the kernel's `struct sigaction`, the flags follow the handler.
        let flags_at = request.arguments[1].wrapping_add(8);
        if request
            .program()
            .is_some_and(|program| ["dash", "ash", "busybox"].iter().any(|shell| program.ends_with(shell)))
            && let Some(flags) = request.bytes(flags_at, 8).ok().and_then(|bytes| bytes.try_into().ok())
        {
            request.write(flags_at, &(u64::from_ne_bytes(flags) | libc::SA_RESTART as u64).to_ne_bytes());
        }
        Reply::Proceed
    }

    /// For a call that reads or changes the memory of the process with this number.
    pub(super) fn enter_process(&self, number: i32) -> Result<Reply> {
        match number == 0 || self.root.is_own_process(number.to_string().as_ref()) {
            true => Ok(Reply::Proceed),
            false => Err(self.refuse(Kept::new(Why::SystemCall, "tracing on another command's process"))),
        }
    }

    pub(super) fn check_process_file(&self, target: &Target, writes: bool) -> Result<()> {
        let mut names = target.path.iter().skip(2);
        let is_allowed = match names.next().filter(|name| is_number(name)) {
            Some(process) if self.root.is_own_process(process) => true,
            Some(_) => {
                let entry = names.find(|name| *name != "task" && !is_number(name));
                !writes && entry.is_none_or(|entry| SHOWN_OF_OTHERS.iter().any(|shown| entry == *shown))
            }
            None => !writes && target.is_public(),
        };
        if is_allowed { Ok(()) } else { Err(Errno::ACCESS) }
    }

    /// The terminal that the caller has made for itself, as `script` and `pexpect` do. It has no other.
    pub(super) fn terminal_of(&self, request: &Request) -> Result<PathBuf> {
        let status =
            std::fs::read(format!("/proc/{}/stat", request.thread)).map_err(|error| errno_of(&error))?;
        match field(&status, 7) {
            None | Some(0) => Err(Errno::NXIO),
            Some(device) => Ok(format!("/dev/pts/{}", rustix::fs::minor(device)).into()),
        }
    }

    fn own_processes(&self) -> impl Iterator<Item = PathBuf> {
        let all = self.root.names_in(Path::new("/proc")).unwrap_or_default().into_iter();
        all.filter(|name| is_number(name) && self.root.is_own_process(name))
            .map(|name| Path::new("/proc").join(name))
    }

    /// Returns how many processes this command has.
    pub(super) fn signal_all(&self, signal: Signal) -> usize {
        let open = |process: PathBuf| self.root.open(&process, OFlags::DIRECTORY, Mode::empty());
        let mut count = 0;
        for process in self.own_processes().flat_map(open) {
            let _ = rustix::process::pidfd_send_signal(process, signal);
            count += 1;
        }
        count
    }

    /// Ends every process of this command, also those that have left its group.
    pub(super) fn kill_all(&self) {
        for _ in 0..MOST_ROUNDS {
            if self.signal_all(Signal::KILL) == 0 {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        self.holder.tell(Message::EndRun);
    }

    /// Stops the command if it has too many processes, takes too much memory, or is filling a disk.
    pub(super) fn enforce_limits(&self, free_before: &mut Vec<u64>) {
        let (settings, page) = (&self.plan.settings, rustix::param::page_size() as u64);
        let read = |path: PathBuf| self.root.at(&path).ok()?.content();
        let (mut threads, mut memory) = (0, 0);
        for process in self.own_processes() {
            threads += read(process.join("stat")).and_then(|status| field(&status, 20)).unwrap_or(0);
            let pages = read(process.join("statm")).map(|text| String::from_utf8_lossy(&text).into_owned());
            if let [_, resident, shared, ..] =
                pages.unwrap_or_default().split(' ').flat_map(str::parse::<u64>).collect::<Vec<_>>()[..]
            {
                memory += resident.saturating_sub(shared) * page;
            }
        }
        let shields = &self.plan.shields;
        let disks = [&shields.view.workspace, &shields.temporary.own.path, &self.plan.scratch.0];
        let room = |disk| {
            rustix::fs::statvfs(disk).map_or((u64::MAX, 0), |found| {
                (
                    found.f_bavail * found.f_frsize,
                    settings.free_bytes.unwrap_or(USUAL_FREE_BYTES.min(found.f_blocks * found.f_frsize / 20)),
                )
            })
        };
        let free = disks.map(room);
        let filling = (0..free_before.len())
            .find(|&disk| free[disk].0 < free[disk].1 && free[disk].0 < free_before[disk]);
        *free_before = free.iter().map(|(bytes, _)| *bytes).collect();
        let most_memory = settings.memory_bytes.unwrap_or_else(three_quarters_of_memory);
        // The quick count has the memory that forked processes share once for each of them.
        let exact_memory = || {
            let summaries = self.own_processes().filter_map(|process| read(process.join("smaps_rollup")));
            let own_kibibytes = |summary: Vec<u8>| {
                String::from_utf8_lossy(&summary)
                    .split("Pss_Anon:")
                    .nth(1)?
                    .split_whitespace()
                    .next()?
                    .parse::<u64>()
                    .ok()
            };
            summaries.filter_map(own_kibibytes).sum::<u64>() << 10
        };
        let cause = match filling {
            _ if threads > settings.processes => {
                format!("it had over {} processes and threads (`processes`", settings.processes)
            }
            _ if memory > most_memory && exact_memory() > most_memory => {
                format!("it took over {} MiB of memory (`memory_bytes`", most_memory >> 20)
            }
            Some(disk) => format!(
                "less than {} MiB was left on the disk of {} (`free_bytes`",
                free[disk].1 >> 20,
                disks[disk].display()
            ),
            None => return,
        };
        self.plan.kept.add(Kept::new(Why::Limit, format!("{cause} under [sandbox] in config.toml)")));
        self.kill_all();
    }
}

fn three_quarters_of_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit) / 4 * 3
}

fn is_number(name: &OsStr) -> bool {
    name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
}

/// A field of `/proc/N/stat`, by its number in `proc_pid_stat(5)`.
fn field(status: &[u8], number: usize) -> Option<u64> {
    String::from_utf8_lossy(status).rsplit(')').next()?.split_whitespace().nth(number - 3)?.parse().ok()
}
