//! A process died: by the OOM killer, by a crash, by a stranger's SIGKILL, or in any abnormal way after
//! which its relatives wait for ever.
//!
//! A request to end, and a parent's kill, are how programs are usually shut down.

use indexmap::IndexMap;
use offtrace_format::{ExitStatus, Nanos, Sender, Signal};

use super::story::Story;
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::words::counted;
use crate::compute::causes::standstill::{MIN_HANG, Standstill};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::names;
use crate::compute::findings::finding::{Finding, Kind, Stall, Words};
use crate::ingest::slice::Actor;
use crate::model::catalog::{Catalog, Process};

/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ and SIGSYS.
const CRASH_SIGNALS: [u8; 9] = [4, 5, 6, 7, 8, 11, 24, 25, 31];
const SIGPIPE: u8 = 13;
/// A kill just before the recording's end is what ended that.
const MIN_AFTERMATH: Nanos = Nanos::from_millis(300);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Death {
    OutOfMemory,
    Crash,
    KilledByStranger,
    /// It counts only if somebody hangs afterwards.
    Other,
}

fn death(catalog: &Catalog, at: ProcessIx) -> Option<Death> {
    let (process, sender) =
        (&catalog.processes[at], catalog.fatal_signal(at).map(|sent| &sent.signal.sender));
    let is_by_parent =
        matches!(sender, Some(Sender::Process { pid, .. }) if Some(*pid) == process.parent_pid);
    let is_survived = process.life.end + MIN_AFTERMATH <= catalog.recordings[process.recording].end;
    match process.exit_status? {
        _ if sender == Some(&Sender::OomKiller) => Some(Death::OutOfMemory),
        ExitStatus::Signal(number) if CRASH_SIGNALS.contains(&number) => Some(Death::Crash),
        ExitStatus::Code(0) | ExitStatus::Signal(SIGPIPE) => None,
        _ if is_by_parent || !is_survived => None,
        ExitStatus::Signal(Signal::KILL)
            if sender.is_some_and(|sender| is_stranger(catalog, process, sender)) =>
        {
            Some(Death::KilledByStranger)
        }
        _ => Some(Death::Other),
    }
}

fn is_stranger(catalog: &Catalog, victim: &Process, sender: &Sender) -> bool {
    let Sender::Process { pid, .. } = sender else { return true };
    *pid != victim.pid && catalog.find_process(victim.recording, *pid).is_none()
}

/// Its parent, or else a sibling, that has been stuck since. An exit status counts only if the wait is older.
fn stranded(catalog: &Catalog, quiet: &Standstill, dead: &Process) -> Option<(ThreadIx, Interval)> {
    let is_by_signal = matches!(dead.exit_status, Some(ExitStatus::Signal(_)));
    let waiting = quiet.waiters.iter().filter_map(|(&actor, waiter)| {
        let Actor::Thread(thread) = actor else { return None };
        let (process, since) = (
            catalog.process_of(thread),
            Interval { start: dead.life.end, end: quiet.moment }.within(waiter.time),
        );
        let is_relative = process.leader == thread
            && (Some(process.pid) == dead.parent_pid || process.parent_pid == dead.parent_pid);
        let is_since =
            waiter.time.start <= dead.life.end + if is_by_signal { MIN_HANG } else { Nanos::ZERO };
        (is_relative
            && is_since
            && waiter.is_stuck
            && !waiter.is_idle
            && since.length() >= MIN_HANG)
            .then_some((thread, since))
    });
    waiting.min_by_key(|&(thread, _)| Some(catalog.process_of(thread).pid) != dead.parent_pid)
}

/// `quiet` is the standstill at the end, if nothing runs any more.
pub fn detect(analysis: &Analysis, quiet: Option<&Standstill>) -> Vec<Finding> {
    let catalog = analysis.catalog;
    let mut deaths = IndexMap::<_, (ProcessIx, u64)>::new();
    for (at, process) in
        catalog.processes.iter().filter(|(_, of)| analysis.selection.has_thread(of.leader))
    {
        let is_in_window =
            catalog.recordings[process.recording].window.contains(process.life.end - Nanos(1));
        if let Some(death) =
            death(catalog, at).filter(|_| is_in_window && !analysis.filter.selects_waits())
        {
            let count = deaths.entry((catalog.process_name(process), death)).or_insert((at, 0));
            *count = (at, count.1 + 1);
        }
    }
    deaths
        .into_iter()
        .filter_map(|((_, death), (last, count))| finding(analysis, quiet, (death, last), count))
        .collect()
}

fn finding(
    analysis: &Analysis,
    quiet: Option<&Standstill>,
    (death, at): (Death, ProcessIx),
    count: u64,
) -> Option<Finding> {
    let (catalog, dead) = (analysis.catalog, &analysis.catalog.processes[at]);
    let stranded = quiet.and_then(|quiet| Some((quiet, stranded(catalog, quiet, dead)?)));
    let when = catalog.recordings[dead.recording].since_start(dead.life.end);
    let more = if count > 1 {
        format!(", and so did {} of that name", counted(count - 1, "more process"))
    } else {
        String::new()
    };
    let (mut fact, mut cause) = (
        format!("{} died at {when}{more}", names::process(catalog, at)),
        format!("It {}", names::ending(catalog, at)?),
    );
    let mut advice = match death {
        Death::OutOfMemory => "raise the memory limit of its cgroup, or have it use less; `dmesg` has the kernel's report".to_owned(),
        Death::Crash => "look at its output and its core dump, as with `coredumpctl`".into(),
        Death::KilledByStranger => "find out why it was killed".into(),
        Death::Other => stranded.map(|_| "find out why it ended so".into())?,
    };
    let mut stall = Stall {
        thread: dead.leader,
        time: dead.life.within(catalog.recordings[dead.recording].window),
    };
    if let Some((standstill, (thread, time))) = stranded {
        let (story, actor) = (Story { analysis, standstill }, Actor::Thread(thread));
        fact += &format!(", and {} has waited ever since", story.name(actor));
        cause +=
            &format!(". {} {}, and nothing runs any more", story.name(actor), story.doing(actor));
        advice += "; have the waiting side notice a death, or give its wait a timeout";
        stall = Stall { thread, time };
    }
    let words = Words {
        fact: Some(fact),
        cause,
        advice,
        culprit: Some(Actor::Thread(dead.leader)),
        ..Words::default()
    };
    let cost = stranded.map_or(Nanos::ZERO, |_| stall.time.length());
    Some(Finding { count, ..Finding::of_stall(Kind::Killed, stall, cost) }.saying(words))
}

#[cfg(test)]
mod tests {
    use crate::drawing::slow_findings;

    #[test]
    fn the_oom_killer_and_a_crash_count_and_a_request_to_end_does_not() {
        let with =
            |ending: &str| slow_findings(&format!("server  #s#s#s#s#s\nworker  #s#  {ending}"));
        with("killed 9 oom").first_is("killed", "SIGKILL from the kernel's OOM killer");
        with("killed 11 kernel").first_is("killed", "SIGSEGV");
        with("killed 9 watchdog").first_is("killed", "from watchdog (pid 99)");
        with("killed 15 watchdog").are_none();
    }

    #[test]
    fn a_death_after_which_a_relative_waits_for_ever_tells_both() {
        slow_findings(
            "pool    #ccccccccccccccccccc
             worker  #s#  killed 15 watchdog",
        )
        .first_is(
            "killed",
            "worker (pid 11) died at 300ms, and pool (pid 10) has waited ever since",
        );
    }
}
