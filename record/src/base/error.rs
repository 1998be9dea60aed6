//! Why a recording cannot start or go on.

use std::io;

use offtrace_format::{Pid, Text, Tid, WriteError};
use rustix::thread::CapabilitySet;

use crate::ByteSize;
use crate::base::host::privilege::has;
use crate::base::host::sysctl;

/// The recorder's own failures. Each prints as one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel refuses to trace for this user.
    #[error(
        "tracing needs root or {capability}, which this process lacks \
         (kernel.perf_event_paranoid is {paranoid})"
    )]
    Unprivileged {
        /// The capability that this host asks for.
        capability: &'static str,
        /// The value of `kernel.perf_event_paranoid`.
        paranoid: i32,
    },
    /// The kernel refuses to trace although the capabilities are there.
    #[error(
        "perf_event_open is denied although this process is privileged ({0}); allow it in the \
         container's seccomp profile or the security policy, or record from the host"
    )]
    Forbidden(io::Error),
    /// The kernel cannot do what is needed.
    #[error(
        "cannot {action}: {source}; recording needs Linux 4.18 or later with CONFIG_PERF_EVENTS"
    )]
    Kernel {
        /// What was tried.
        action: &'static str,
        /// The kernel's answer.
        source: io::Error,
    },
    /// The process ran out of descriptors, threads or memory.
    #[error("cannot {action}: {source}; raise the limit with `ulimit`")]
    Resources {
        /// What was tried.
        action: &'static str,
        /// The kernel's answer.
        source: io::Error,
    },
    /// The ring buffers cannot be mapped.
    #[error(
        "cannot map a ring buffer of {size}: {source}; raise `ulimit -l` or pass a smaller \
         --buffer-size"
    )]
    Ring {
        /// The size that was refused.
        size: ByteSize,
        /// The kernel's answer.
        source: io::Error,
    },
    /// `/proc` does not describe this process's PID namespace.
    #[error("/proc is missing or belongs to another PID namespace; run `mount -t proc proc /proc`")]
    ForeignProc,
    /// A pid names nothing that is alive.
    #[error("no process has pid {0}; find it with `pgrep`")]
    NoSuchProcess(Pid),
    /// A tid names nothing that is alive.
    #[error("no thread has tid {0}; find it with `ps -eL`")]
    NoSuchThread(Tid),
    /// A name is no cgroup's.
    #[error("no cgroup is called {0}; `systemd-cgls` or /proc/PID/cgroup shows the path")]
    NoSuchCgroup(Text),
    /// A name is no user's.
    #[error("no user {0} is known to /etc/passwd or to `getent passwd`; give UID:GID instead")]
    NoSuchUser(Text),
    /// A thread's id was given as a process's.
    #[error("{tid} is a thread of process {pid}; use -t {tid} or -p {pid}")]
    NotAProcess {
        /// What was given.
        tid: Tid,
        /// Its process.
        pid: Pid,
    },
    /// The command cannot be started.
    #[error("cannot run `{program}`: {source}; check its name, PATH and permissions")]
    Command {
        /// Its name.
        program: Text,
        /// The cause.
        source: io::Error,
    },
    /// The output cannot be created.
    #[error("cannot create {path}: {source}; choose another file with -o")]
    CreateOutput {
        /// Its path.
        path: Text,
        /// The cause.
        source: io::Error,
    },
    /// The output cannot be written any further.
    #[error("cannot write the trace: {0}; what was written before can be analyzed")]
    Write(#[from] WriteError),
    /// A `perf.data` cannot be converted.
    #[error("cannot import {path}: {source}")]
    Import {
        /// Its path.
        path: Text,
        /// The cause.
        source: ImportError,
    },
    /// The options cannot be followed.
    #[error("{0}")]
    Options(&'static str),
    /// eBPF was asked for, and cannot be used for this reason.
    #[error("cannot capture with eBPF, because {0}; use --capture perf")]
    NoEbpf(String),
    /// The process may use only so much memory.
    #[error(
        "memory is limited to {limit}, and recording needs {needed}; raise `ulimit -v` and `ulimit -d`"
    )]
    LowMemory {
        /// The limit.
        limit: ByteSize,
        /// The least that will do.
        needed: ByteSize,
    },
    /// One end of a span is missing, could harm the target, or was refused by the kernel.
    #[error("cannot probe {probe}: {cause}")]
    Probe {
        /// As it was given.
        probe: Text,
        /// Why not, and what to do.
        cause: String,
    },
    /// The focus of the triggers is no regular expression.
    #[error("{option} {pattern} is no regular expression: {cause}; put \\ before ( [ * + or ?")]
    Pattern {
        /// The option that it was given to.
        option: &'static str,
        /// As it was given.
        pattern: Text,
        /// What is wrong with it.
        cause: String,
    },
    /// A rule for reasons lacks one of its halves.
    #[error("--reason-rule {0} is not NAME=REGEX; write it like 'idle=^next_job$'")]
    ReasonRule(Text),
    /// A dump does not fit under the limit on the size of all.
    #[error("a dump needs {needed}, and --max-size leaves it {room}; raise that")]
    NoRoom {
        /// The least that holds what the dump is for.
        needed: ByteSize,
        /// What it may take.
        room: ByteSize,
    },
    /// A dump does not fit under the limit that triggers have by default.
    #[error(
        "No space left for a dump: it needs {needed}, and the default bound on disk use leaves it \
         {room}; free some space, or set the bound with --max-size"
    )]
    NoSpace {
        /// The least that holds what the dump is for.
        needed: ByteSize,
        /// What it may take.
        room: ByteSize,
    },
    /// [`Control::stop`](crate::Control::stop) came during the set-up.
    #[error("stopped before the recording began; nothing was run or written")]
    Stopped,
}

impl Error {
    /// Sorts a failed system call by its cure.
    pub(crate) fn from_kernel(action: &'static str, source: io::Error) -> Self {
        match source.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => explain_refusal(source),
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN) => {
                Self::Resources { action, source }
            }
            _ => Self::Kernel { action, source },
        }
    }
}

/// Says why `perf_event_open` answered `EACCES` or `EPERM`.
fn explain_refusal(source: io::Error) -> Error {
    let paranoid = sysctl("kernel/perf_event_paranoid").unwrap_or(2);
    // Debian's level 3 accepts nothing less, and CAP_PERFMON (38) came with Linux 5.8.
    let needs_admin = paranoid > 2 || sysctl("kernel/cap_last_cap").is_some_and(|n| n < 38);
    if has(CapabilitySet::SYS_ADMIN) || (!needs_admin && has(CapabilitySet::PERFMON)) {
        return Error::Forbidden(source);
    }
    let capability = if needs_admin { "CAP_SYS_ADMIN" } else { "CAP_PERFMON" };
    Error::Unprivileged { capability, paranoid }
}

const PERF_LINE: &str =
    "perf record -e sched:sched_switch --switch-events --call-graph dwarf -o perf.data -- COMMAND";

pub(crate) const SIMPLEPERF_WITHOUT_SWITCHES: &str =
    "simpleperf wrote no switch records into it, so nothing tells when threads got a CPU";

/// Who has simpleperf is on Android, and has no perf.
fn recording_line(reason: &str) -> &'static str {
    match reason {
        SIMPLEPERF_WITHOUT_SWITCHES => {
            "simpleperf record --trace-offcpu -e cpu-clock -g (a recent one, on Linux 4.2 or later)"
        }
        _ => PERF_LINE,
    }
}

/// Why a `perf.data` cannot be converted.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// It cannot be read.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// It is some other file.
    #[error("it is no perf.data; make one with: {PERF_LINE}")]
    NotPerfData,
    /// The named part breaks perf's format.
    #[error("{0} is malformed; copy the file again")]
    Malformed(&'static str),
    /// It is of a kind that is not read, for this reason.
    #[error("{0}; make another with: {line}", line = recording_line(.0))]
    Unsupported(&'static str),
    /// It has neither switch records nor `sched_switch` samples.
    #[error("it has no scheduler data; record with: {PERF_LINE}")]
    NoSchedulerData,
    /// Its samples are those of single tasks, which tell only when they left a CPU.
    #[error(
        "it tells when threads left a CPU, but not when they got one again; record with: {PERF_LINE}"
    )]
    NoSwitchIns,
}
