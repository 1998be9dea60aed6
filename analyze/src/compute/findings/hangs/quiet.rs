//! Nothing runs. That is no finding, since a supervisor or an idle server looks the same, but the
//! summary says so, and shows who waits for whom.

use offtrace_format::Nanos;
use rustc_hash::FxHashSet;

use super::story::Story;
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::base::words::share;
use crate::compute::causes::standstill::Standstill;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::selection::Selection;
use crate::compute::path::subject::command_process;
use crate::ingest::slice::{Actor, Cause};
use crate::model::segment::Segment;

/// Of one CPU. A runtime's timers tick also when its program does nothing.
const MAX_BUSY_SHARE: f64 = 0.02;
/// A few wake-ups are a runtime's own housekeeping.
const MAX_WAKEUPS_PER_SECOND: u64 = 4;
/// A kill this close to the recording's end has cut the job off.
const MAX_SHUTDOWN: Nanos = Nanos::from_millis(1000);
/// The wake-ups of an exit are no work.
const EXIT_TIME: Nanos = Nanos::from_millis(50);
const MIN_OF_A_COMMAND: Nanos = Nanos::from_millis(200);

/// The last stretch of the one recording, in which the threads may all have stood still.
#[derive(Clone, Copy)]
pub struct QuietTime {
    pub time: Interval,
    pub is_ended_by_kill: bool,
}

/// What the selected threads did in it.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    off_cpu: Nanos,
    /// Those by something other than a timer.
    wakeups: u64,
}

impl QuietTime {
    /// A job that is cut off may have worked at first, so its second half counts. One that ends by
    /// itself must have done nothing but start.
    pub fn of(analysis: &Analysis) -> Option<Self> {
        let catalog = analysis.catalog;
        let recording =
            catalog.recordings.values().next().filter(|_| catalog.recordings.len() == 1)?;
        let whole = Some(recording.analyzed()).filter(|_| !analysis.filter.selects_waits())?;
        let kills = catalog.processes.values().filter_map(|process| process.killed_at);
        let kill =
            kills.filter(|&time| whole.contains(time) && whole.end - time <= MAX_SHUTDOWN).min();
        let has_ended = command_process(catalog).is_some_and(|at| {
            catalog.processes[at].has_exited && catalog.processes[at].life.end <= whole.end
        });
        let (end, length) = match kill {
            None if has_ended => (whole.end - EXIT_TIME, whole.length().0 * 4 / 5),
            _ => (kill.unwrap_or(whole.end), whole.length().0 / 2),
        };
        let time = Interval { start: end - Nanos(length), end }.within(whole);
        (!recording.is_of_command() || time.length() >= MIN_OF_A_COMMAND)
            .then_some(Self { time, is_ended_by_kill: kill.is_some() })
    }

    pub fn activity(&self, segment: &Segment, selection: &Selection) -> Activity {
        let (waits, mut activity) = (&segment.slices.waits, Activity::default());
        let later = &waits[waits.partition_point(|wait| wait.end <= self.time.start)..];
        for wait in later.iter().filter(|wait| selection.has_thread(wait.thread)) {
            activity.off_cpu +=
                Interval { start: wait.start, end: wait.end }.within(self.time).length();
            let is_woken = wait.cause == Cause::Slept
                && !matches!(wait.actor, None | Some(Actor::Timer | Actor::HardInterrupt));
            let is_by_sibling = matches!(wait.actor, Some(Actor::Thread(_)))
                && wait.blocked().length() < Nanos::from_millis(1);
            activity.wakeups += u64::from(
                is_woken
                    && !is_by_sibling
                    && self.time.contains(wait.ready + Nanos::from_millis(1)),
            );
        }
        activity
    }
}

impl std::ops::AddAssign for Activity {
    fn add_assign(&mut self, other: Self) {
        self.off_cpu += other.off_cpu;
        self.wakeups += other.wakeups;
    }
}

/// One line of the tree.
pub struct WaitingThread {
    pub depth: usize,
    pub actor: Actor,
    pub name: String,
    pub doing: String,
    pub relation: Option<&'static str>,
    pub parties: Vec<Actor>,
}

pub struct Quiet {
    /// For how long nothing has run, at least, and the CPU time that was used meanwhile.
    pub length: Nanos,
    pub on_cpu: Nanos,
    pub is_whole_recording: bool,
    /// Each thread comes before those that it waits for. Of the others, only main threads are here.
    pub tree: Vec<WaitingThread>,
}

/// Returns it with its standstill.
pub fn detect<'a>(
    analysis: &Analysis,
    (quiet, activity): (QuietTime, Activity),
    standstills: &'a [Standstill],
) -> Option<(Quiet, &'a Standstill)> {
    let (time, whole) = (quiet.time, analysis.catalog.duration());
    let on_cpu =
        analysis.threads().map(|(_, thread)| thread.observed.within(time).length()).sum::<Nanos>()
            - activity.off_cpu;
    let is_woken = activity.wakeups * 1_000_000_000 > MAX_WAKEUPS_PER_SECOND * time.length().0;
    let standstill = standstills
        .iter()
        .find(|standstill| standstill.moment == time.end)
        .filter(|_| !is_woken)?;
    let tree = tree(Story { analysis, standstill });
    let all_on_cpu = analysis.parts().on_cpu;
    let is_whole_recording = share(all_on_cpu, whole) <= MAX_BUSY_SHARE
        && analysis.catalog.processes.values().all(|of| !of.was_forked);
    let (length, shown) =
        if is_whole_recording { (whole, all_on_cpu) } else { (time.length(), on_cpu) };
    let is_quiet = share(on_cpu, time.length()) <= MAX_BUSY_SHARE && !tree.is_empty();
    is_quiet.then_some((Quiet { length, on_cpu: shown, is_whole_recording, tree }, standstill))
}

fn tree(story: Story) -> Vec<WaitingThread> {
    let (analysis, waiters) = (story.analysis, &story.standstill.waiters);
    let awaited = FxHashSet::from_iter(
        waiters
            .iter()
            .flat_map(|(actor, of)| of.party_threads.iter().filter(move |other| *other != actor)),
    );
    let is_notable = |thread: ThreadIx| {
        analysis.selection.has_thread(thread)
            && (analysis.catalog.process_of(thread).leader == thread
                || analysis.filter.selects_threads()
                || waiters[&Actor::Thread(thread)].dependency.is_some())
    };
    let mut roots = Vec::from_iter(
        waiters
            .keys()
            .filter(|actor| matches!(actor, Actor::Thread(thread) if is_notable(*thread))),
    );
    roots.sort_by_key(|actor| awaited.contains(actor));
    let (mut rows, mut shown) = (Vec::new(), FxHashSet::default());
    let mut unvisited = Vec::from_iter(roots.into_iter().rev().map(|&actor| (actor, 0)));
    while let Some((actor, depth)) = unvisited.pop() {
        let Some(waiter) = waiters.get(&actor).filter(|_| shown.insert(actor)) else { continue };
        let (relation, parties) =
            (waiter.dependency.as_ref().map(|of| of.relation.name()), waiter.party_threads.clone());
        unvisited.extend(parties.iter().rev().map(|&party| (party, depth + 1)));
        rows.push(WaitingThread {
            depth,
            actor,
            name: story.name(actor),
            doing: story.doing(actor),
            relation,
            parties,
        });
    }
    rows
}

#[cfg(test)]
mod tests {
    use crate::drawing::slow_findings;

    #[test]
    fn a_supervisor_is_no_finding_but_the_summary_shows_whom_it_waits_for() {
        let summary = slow_findings(
            "watchdog  wwwwwwwwww  child server
             server    ssssssssss",
        );
        summary.are_none().says("Nothing ran").says("for its child server (pid 11)");
        slow_findings("server  s#s#s#s#s#").says("Nothing stands out");
    }
}
