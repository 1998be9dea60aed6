//! How sentences name threads and processes.

use offtrace_format::{Pid, Sender, Signal, Text};

use super::analysis::Analysis;
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::base::words::shortened;
use crate::ingest::slice::{Actor, Waker};
use crate::model::catalog::Catalog;
use crate::stacks::classify::reasons::ReasonIx;

const MAX_TITLE_CHARACTERS: usize = 48;
/// They send a signal on another's behalf.
const SIGNALLING_TOOLS: [&[u8]; 3] = [b"kill", b"pkill", b"killall"];

pub fn thread(analysis: &Analysis, thread: ThreadIx) -> String {
    actor(analysis, Actor::Thread(thread))
}

pub fn actor(analysis: &Analysis, actor: Actor) -> String {
    let name = comm(analysis, actor);
    match (actor, analysis.catalog.tid_of(actor)) {
        (Actor::Outsider(_), Some(tid)) => format!("{name} (tid {tid}, not recorded)"),
        (_, Some(tid)) => format!("{name} (tid {tid})"),
        (_, None) => name,
    }
}

pub fn comm(analysis: &Analysis, actor: Actor) -> String {
    analysis.waker_name(Waker { actor, stack: None }, ReasonIx::OTHER)
}

pub fn process(catalog: &Catalog, at: ProcessIx) -> String {
    let process = &catalog.processes[at];
    format!(
        "{} (pid {})",
        command(catalog.process_name(process), catalog.shareable_title(process)),
        process.pid
    )
}

/// The start of its command line, without the program's folder.
pub fn command(comm: &Text, title: Option<&Text>) -> String {
    let (comm, title) = (comm.to_utf8(), title.map(Text::to_utf8).unwrap_or_default());
    let program_start =
        title.split(' ').next().and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1);
    // Masked arguments at its end tell nothing.
    let line = title[program_start..].trim().trim_end_matches(" ***").trim_end_matches(" -***");
    match shortened(line, MAX_TITLE_CHARACTERS) {
        line if line.is_empty() || line == comm => comm,
        line if line.contains(&comm) => format!("`{line}`"),
        line => format!("{comm} `{line}`"),
    }
}

/// Such as `SIGKILL from the OOM killer`.
pub fn signal(signal: &Signal) -> String {
    let process = |pid: Pid, comm: &Text| format!("{} (pid {pid})", comm.to_utf8());
    let sender = match &signal.sender {
        Sender::Kernel => "the kernel".into(),
        Sender::OomKiller => "the kernel's OOM killer".into(),
        Sender::Process { pid: Pid(0), comm, .. } => {
            format!("{}, outside the PID namespace", comm.to_utf8())
        }
        Sender::Process { comm, parent: Some((pid, name)), .. }
            if SIGNALLING_TOOLS.contains(&comm.as_bytes()) =>
        {
            format!("{}, which ran {}", process(*pid, name), comm.to_utf8())
        }
        Sender::Process { pid, comm, .. } => process(*pid, comm),
    };
    format!("{} from {sender}", Signal::name(signal.number))
}

/// Such as `was killed by SIGKILL from the kernel's OOM killer`, or `exited with status 1`.
pub fn ending(catalog: &Catalog, at: ProcessIx) -> Option<String> {
    let (process, fatal) = (&catalog.processes[at], catalog.fatal_signal(at));
    let sent = fatal.map(|sent| signal(&sent.signal));
    Some(match (process.exit_status?, sent) {
        (offtrace_format::ExitStatus::Signal(_), Some(sent)) => format!("was killed by {sent}"),
        (status, Some(sent)) => format!("{status} after {sent}"),
        (status, None) => status.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_keeps_the_name_that_the_kernel_has_for_it() {
        let named = |comm: &str, title: &str| command(&comm.into(), Some(&title.into()));
        assert_eq!(named("seq", "/usr/bin/seq 9"), "`seq 9`");
        assert_eq!(named("tr", "/bin/tr *** ***"), "tr");
        assert_eq!(named("fetch.sh", "/bin/sh ./fetch.sh"), "`sh ./fetch.sh`");
        assert_eq!(named("agent", "sleep 60"), "agent `sleep 60`");
    }
}
