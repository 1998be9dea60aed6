//! Tries out what this host allows.

use std::fs;
use std::path::Path;

use rustix::thread::CapabilitySet;

use crate::base::host::{cgroup, privilege, proc};
use crate::inspect::code::KernelSymbols;
use crate::source::{SocketCalls, Tracer, try_counter};
use crate::{Capture, Counter, Error, Notice, Options, Target};

/// One thing that a recording can use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ability {
    /// What it is.
    pub name: &'static str,
    /// Nothing can be recorded without it.
    pub is_essential: bool,
    /// If it is missing: what that costs and how to fix it, as one line.
    pub problem: Option<String>,
}

/// Says what this host lets this process record. It records nothing and changes nothing.
pub fn check() -> Vec<Ability> {
    let mut notices = Vec::new();
    let ebpf = try_out(Capture::Ebpf, &mut Vec::new());
    let rings = try_out(Capture::Perf, &mut notices);
    // eBPF needs neither tracefs nor an event for wake-ups.
    notices.retain(|it| {
        ebpf.is_err() || !matches!(it, Notice::NoTracepoints(_) | Notice::NoWakeups(_))
    });
    let notice = |is_it: fn(&Notice) -> bool| {
        notices.iter().find(|notice| is_it(notice)).map(ToString::to_string)
    };
    let unless = |is_fine: bool, problem: &str| (!is_fine).then(|| problem.to_owned());
    let no_tracepoints = notice(|it| matches!(it, Notice::NoTracepoints(_)));
    let essential = [
        (
            "/proc of this PID namespace",
            unless(proc::is_own_namespace(), &Error::ForeignProc.to_string()),
        ),
        (
            "switches and stacks",
            rings.as_ref().err().map(|error| match error {
                Error::Unprivileged { capability, .. } => {
                    format!(
                        "{error}; use sudo, or run: sudo setcap {}+ep {}",
                        capability.to_lowercase(),
                        own_path()
                    )
                }
                _ => error.to_string(),
            }),
        ),
    ];
    let optional = [
        (
            "capture with eBPF",
            ebpf.as_ref().err().map(|error| match error {
                Error::NoEbpf(cause) => {
                    format!("{cause}; perf events record the same at a higher cost")
                }
                _ => "it needs perf events too".into(),
            }),
        ),
        (
            "socket calls",
            match ebpf {
                Ok(SocketCalls::All) => None,
                Ok(SocketCalls::Transfers) => {
                    Some("accept, connect and close need tracefs and CONFIG_FTRACE_SYSCALLS".into())
                }
                _ => Some("they need eBPF, and Linux 6.5 or later".into()),
            },
        ),
        ("capture with perf events", unless(rings.is_ok(), "they cannot be opened")),
        ("sleep states and preemptors", no_tracepoints.clone()),
        (
            "wake-ups",
            notice(|it| matches!(it, Notice::NoWakeups(_)))
                .or(no_tracepoints.map(|_| "they need tracefs too".into())),
        ),
        (
            "kernel function names",
            unless(KernelSymbols::are_visible(), &Notice::NoKernelSymbols.to_string()),
        ),
        (
            "full-size ring buffers",
            notice(|it| matches!(it, Notice::SmallRings(_))).or(unless(rings.is_ok(), "not tried")),
        ),
        (
            "kernel stacks of sleeping threads",
            unless(
                fs::read("/proc/self/stack").is_ok(),
                "/proc/PID/stack needs CAP_SYS_ADMIN and CONFIG_STACKTRACE; run as root",
            ),
        ),
        (
            "other users' binaries and stacks",
            unless(
                privilege::has(CapabilitySet::SYS_PTRACE),
                "only this user's processes get names; run as root, or add CAP_SYS_PTRACE",
            ),
        ),
        (
            "cgroups, for -G",
            unless(
                !cgroup::mounts().is_empty(),
                "none is mounted; run: mount -t cgroup2 none /sys/fs/cgroup",
            ),
        ),
        (
            "hardware counters",
            unless(
                try_counter(Counter::Cycles).is_ok(),
                "--counters has no cycles, instructions or cache-misses; a virtual machine needs a virtual PMU",
            ),
        ),
    ];
    let ability = |is_essential| move |(name, problem)| Ability { name, is_essential, problem };
    essential
        .into_iter()
        .map(ability(true))
        .chain(optional.into_iter().map(ability(false)))
        .collect()
}

/// Sets a capture up for a command that is never started.
fn try_out(capture: Capture, notices: &mut Vec<Notice>) -> Result<SocketCalls, Error> {
    let options = Options { capture, ..Options::new(Target::Command) };
    let (backlog, verdicts) = Default::default();
    let (mut tracer, _reader) = Tracer::open(&options, None, backlog, verdicts, notices)?;
    tracer.attach(None, Some(proc::own_tid()), notices)?;
    Ok(tracer.coverage.socket_calls)
}

fn own_path() -> offtrace_format::Text {
    crate::base::host::path_text(
        &std::env::current_exe().unwrap_or_else(|_| Path::new("record").into()),
    )
}
