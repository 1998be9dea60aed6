//! Finds who let go of the GIL when that woke nobody.
//!
//! A waiter's try can time out just before the release, and it then takes the GIL unwoken. The try
//! began with the GIL held, so the holder ran meanwhile. If only one other thread did, it is that one.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::timelines::{Doing, Timelines, WaitIx};
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::stacks::classify::reasons::ReasonIx;

/// A waiter that is back on a CPU has looked at the GIL within this time.
const MAX_RETURN: Nanos = Nanos(100_000);
/// Each is looked at for each release. Of more, hardly ever does only one run.
const MAX_THREADS: usize = 256;

#[derive(Default)]
pub struct SilentReleases {
    threads: Option<FxHashMap<ProcessIx, Vec<ThreadIx>>>,
}

impl SilentReleases {
    /// Who held the GIL during the try `at`, if that was the last and nobody ended it.
    pub fn holder(&mut self, timelines: &Timelines, at: WaitIx) -> Option<ThreadIx> {
        let is_for_gil = |at| timelines.traits(at).is_some_and(|of| of.reason == ReasonIx::GIL);
        let (wait, all) = (timelines.wait(at), &timelines.context.catalog.threads);
        let time = timelines.segment.time;
        let is_whole = !wait.is_cut_at_end && time.start <= wait.start && wait.end <= time.end;
        if !is_whole || timelines.last_retry(at) != at || !timelines.has_timed_out(at) {
            return None;
        }
        // Otherwise noise has split its retries, and it did not get the GIL.
        if timelines.next_blocked(at).is_some_and(is_for_gil) {
            return None;
        }
        let by_process = self.threads.get_or_insert_with(|| {
            let mut by_process = FxHashMap::<_, Vec<_>>::default();
            all.iter().for_each(|(at, of)| by_process.entry(of.process).or_default().push(at));
            by_process
        });
        let siblings = by_process.get(&all[wait.thread].process)?;
        let may_have_run =
            |&&thread: &&ThreadIx| match timelines.doing(thread, wait.end + MAX_RETURN) {
                _ if thread == wait.thread || all[thread].observed.end < wait.start => false,
                (Doing::Blocked(other) | Doing::Runnable(other), _) => {
                    timelines.wait(other).start > wait.start
                }
                (Doing::Unborn, _) => false,
                (Doing::Running | Doing::Lost, _) => true,
            };
        if siblings.len() > MAX_THREADS {
            return None;
        }
        let mut candidates = siblings.iter().filter(may_have_run);
        candidates.next().filter(|_| candidates.next().is_none()).copied()
    }
}
