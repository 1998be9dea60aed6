//! The busy periods of threads, from the wake-up of one idle wait to the start of the next.

use offtrace_format::Nanos;
use offtrace_reasons::MAX_RETRY_RUN;

use super::span::{Flaw, Found, Span};
use crate::base::ids::{GroupIx, List, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::requests::clocks::{Clocks, Reading};
use crate::compute::requests::request::TimeParts;
use crate::ingest::slice::{Actor, Cause, Wait};
use crate::model::segment::Segment;

#[derive(Clone, Copy)]
struct Open {
    group: GroupIx,
    since: Reading,
    /// Its idle wait timed out, and it has done nothing since but run for this long.
    run_since_timeout: Option<Nanos>,
    last_end: Nanos,
}

#[derive(Default)]
pub struct BusyPeriods {
    clocks: Clocks,
    parts: TimeParts,
    open: List<ThreadIx, Option<Open>>,
    /// In order, and only since the start of the open period.
    unknown: List<ThreadIx, Vec<Interval>>,
}

impl BusyPeriods {
    /// `idle` gives the group of a wait that is idle.
    pub fn read(
        &mut self,
        segment: &Segment,
        context: &Context,
        idle: impl Fn(&Wait) -> Option<GroupIx>,
        take: &mut impl FnMut(Found, &TimeParts),
    ) {
        for unknown in &segment.slices.unknown {
            self.unknown.entry(unknown.thread).push(unknown.time);
        }
        for wait in &segment.slices.waits {
            let (thread, slot) = (wait.thread, self.open.entry(wait.thread));
            if let Some(open) = slot {
                open.run_since_timeout =
                    open.run_since_timeout.map(|run| run + (wait.start - open.last_end));
                open.last_end = wait.end;
            }
            let Some(group) = idle(wait) else {
                self.clocks.add_wait(wait, context);
                if let Some(open) = slot.as_mut().filter(|_| wait.cause == Cause::Slept) {
                    open.run_since_timeout = None;
                }
                continue;
            };
            let run_since_timeout = (wait.actor == Some(Actor::Timer)).then_some(Nanos::ZERO);
            let end = self.clocks.read(thread, wait.start);
            self.clocks.add_wait(wait, context);
            let next = Open {
                group,
                since: self.clocks.read(thread, wait.ready),
                run_since_timeout,
                last_end: wait.end,
            };
            // A wake-up from before the trace began leaves the period's start unknown.
            let has_start =
                !(wait.is_cut_at_end || wait.is_cut_at_start && wait.blocked().is_empty());
            let open = std::mem::replace(slot, has_start.then_some(next));
            let unknown = self.unknown.entry(thread);
            let past = unknown.partition_point(|it| it.start < wait.start);
            let is_lost = unknown.drain(..past).count() > 0;
            // A thread that times out and finds nothing to do has served no request.
            let is_work = |it: &Open| it.run_since_timeout.is_none_or(|run| run > MAX_RETRY_RUN);
            if let Some(Open { since, .. }) = open.filter(|it| is_lost || is_work(it)) {
                let span =
                    Span { group, thread, time: Interval { start: since.time, end: wait.start } };
                end.parts_since(&since, &mut self.parts);
                take(
                    if is_lost { Found::Flawed(span, Flaw::Lost) } else { Found::Span(span) },
                    &self.parts,
                );
            }
        }
    }

    pub fn finish(self, take: &mut impl FnMut(Found, &TimeParts)) {
        for (thread, open) in self.open.iter() {
            if let Some(Open { group, since, .. }) = *open {
                let time = Interval { start: since.time, end: since.time };
                take(Found::Flawed(Span { group, thread, time }, Flaw::Unfinished), &self.parts);
            }
        }
    }
}
