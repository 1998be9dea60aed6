//! Reads one ring, and tells exactly when records were lost.

use std::ops::Range;

use offtrace_format::{Nanos, Pid, State, Tid};

use super::attach::Attached;
use super::parse::{Keep, Parser, RingKind, Switches};
use super::rings::MappedRing;
use super::sampling::{StackSampling, Traffic};
use super::wakers::Wakers;
use crate::base::anomaly::AnomalyKind;
use crate::base::host::clock;
use crate::base::raw::{Body, Counts, Departure, Predecessor, ShortComm, Stamp};
use crate::source::collector::Collector;
use crate::source::perf_record::Parsed;
use crate::source::verdicts::{Verdict, Verdicts};

/// A ring with less room than this is taken to have overflowed.
const FULL_MARGIN_BYTES: usize = 256;
/// A switch-in that the kernel did not report is stamped with the switch-out after it, if it cannot
/// have been earlier by more than this. Otherwise the wait before it counts as unknown.
const MAX_SWITCH_IN_DELAY: Nanos = Nanos::from_millis(1);

/// What the reading of a ring needs, and what it adds to.
pub struct Round<'a> {
    /// Later records wait, so a busy ring cannot starve the others.
    pub until: Nanos,
    pub parser: &'a Parser,
    pub verdicts: &'a Verdicts,
    pub sampling: Option<&'a StackSampling>,
    pub traffic: &'a mut Traffic,
    pub collector: &'a mut Collector,
}

pub struct RingReader {
    pub ring: MappedRing,
    state: RingState,
}

#[derive(Default)]
struct RingState {
    /// The ring is known to be whole up to here.
    whole_until: Nanos,
    /// What the kernel's `LOST` records have told so far.
    lost_told: u64,
    /// The stretch of the coming `LOST` record has been reported already.
    overflow_reported: bool,
    /// The last reading of a group of counters, unless one was lost since.
    counts: Option<Counts>,
    /// The sample that precedes a thread's switch record.
    departure: Option<(Tid, Departure)>,
    /// Who got the CPU last, and when.
    running: (Tid, Nanos),
    /// Where switches come from records: who has just left it.
    predecessor: Option<Predecessor>,
    wakers: Wakers,
}

impl RingReader {
    pub fn new(ring: MappedRing) -> Self {
        Self { ring, state: RingState { whole_until: clock::now(), ..RingState::default() } }
    }

    pub fn drain(&mut self, round: &mut Round) {
        let Self { ring, state } = self;
        let Some(mut records) = ring.sampler.iter().map(|iter| iter.into_cow()) else { return };
        let (mut read_bytes, mut dropped) = (0, 0);
        while let Some(record) = records.lending_next() {
            let bytes = record.as_raw().as_bytes();
            read_bytes += bytes.len();
            let parsed = round.parser.parse(bytes, (ring.cpu, ring.kind), |tid| round.keep(tid));
            let Some((stamp, parsed)) = parsed else {
                round.collector.batch.anomalies.count(AnomalyKind::MalformedRecord);
                continue;
            };
            round.count(&parsed, &stamp);
            if matches!(parsed, Parsed::Departure(..)) {
                state.wakers.forget(|stamp, body| round.push(stamp, body));
            }
            match parsed {
                Parsed::Lost { count } => {
                    state.lost_told += count;
                    let known = std::mem::take(&mut state.overflow_reported);
                    let since = if known { stamp.time } else { state.whole_until };
                    report_loss(ring, since..stamp.time, count, round.collector);
                    read_bytes = 0;
                    state.forget(round);
                }
                // Once a record is dropped, so is the rest of the round: that makes it one loss.
                _ if dropped > 0 || !round.collector.has_room() => {
                    let is_both_sides = round.parser.switches == Switches::FromSamples
                        && matches!(parsed, Parsed::Departure(..));
                    dropped += u64::from(!matches!(parsed, Parsed::Clue(_)));
                    dropped += u64::from(is_both_sides);
                    state.forget(round);
                }
                Parsed::Clue(clue) => {
                    state.wakers.clue(&stamp, clue, |stamp, body| round.push(stamp, body));
                }
                Parsed::Record(Body::Waking { wakee, waker, .. }) => {
                    state
                        .wakers
                        .wakeup(stamp, (wakee, waker), |stamp, body| round.push(stamp, body));
                }
                Parsed::Mapping(file) => round.collector.push_mapping(stamp, file),
                Parsed::Departure(departure, name)
                    if round.parser.switches == Switches::FromSamples =>
                {
                    state.push_switch(stamp, (departure, name), round);
                }
                Parsed::Record(body @ (Body::SwitchIn(_) | Body::SwitchOut { .. }))
                    if round.parser.switches == Switches::FromSamples =>
                {
                    if matches!(body, Body::SwitchIn(_)) && state.running.0 != stamp.tid {
                        state.running = (stamp.tid, stamp.time);
                        round.push(stamp, body);
                    }
                }
                Parsed::Departure(departure, name) => {
                    state.departure = Some((stamp.tid, departure));
                    let is_cpu_wide = round.parser.switches == Switches::FromRecords;
                    state.predecessor = state.leaving(&stamp, name).filter(|_| is_cpu_wide);
                }
                Parsed::Record(mut body) => {
                    state.complete(&stamp, &mut body, round);
                    round.push(stamp, body);
                }
                Parsed::Unneeded => {}
            }
            if dropped == 0 {
                state.whole_until = stamp.time;
            }
            if stamp.time > round.until {
                break;
            }
        }
        state.wakers.release_as_sent(|stamp, body| round.push(stamp, body));
        // The kernel tells of a loss only ahead of the next record that fits, which on a quiet CPU
        // comes long after the other rings' records were released.
        let overflowed = read_bytes + FULL_MARGIN_BYTES >= ring.size_bytes;
        if overflowed || dropped > 0 {
            state.overflow_reported |= overflowed;
            let since = std::mem::replace(&mut state.whole_until, clock::now());
            report_loss(ring, since..state.whole_until, dropped, round.collector);
        }
    }

    /// Counts the records whose `LOST` record never came, on kernels that can tell.
    pub fn report_final_loss(&self, events: &[Attached], end: Nanos, collector: &mut Collector) {
        let Self { ring, state } = self;
        let own = events.iter().filter(|of| (of.cpu, of.kind) == (ring.cpu, ring.kind));
        let lost: u64 = own.filter_map(|of| of.event.stat().ok()?.lost_records).sum();
        if lost > state.lost_told {
            let since = if state.overflow_reported { end } else { state.whole_until.min(end) };
            report_loss(ring, since..end, lost - state.lost_told, collector);
        }
    }
}

fn report_loss(ring: &MappedRing, stretch: Range<Nanos>, count: u64, collector: &mut Collector) {
    if ring.kind == RingKind::Marks {
        return collector.lose_marks(stretch, count);
    } else if ring.kind == RingKind::Tasks && !stretch.is_empty() {
        collector.lose_tasks(ring.cpu, stretch.clone());
    }
    collector.lose(ring.cpu, ring.kind.ring(), stretch, count);
}

impl RingState {
    /// Records are missing, so the next ones owe nothing to those before.
    fn forget(&mut self, round: &mut Round) {
        (self.counts, self.departure, self.predecessor) = (None, None, None);
        self.running = Default::default();
        self.wakers.forget(|stamp, body| round.push(stamp, body));
    }

    /// The sample does not tell the next thread's process.
    #[inline]
    fn push_switch(
        &mut self,
        stamp: Stamp,
        (departure, name): (Departure, Option<ShortComm>),
        round: &mut Round,
    ) {
        let next = Stamp { pid: Pid(0), tid: Tid(departure.next.0), ..stamp };
        let predecessor = self.leaving(&stamp, name);
        let (running, since) = std::mem::replace(&mut self.running, (next.tid, stamp.time));
        if running != stamp.tid
            && stamp.time < since + MAX_SWITCH_IN_DELAY
            && round.verdicts.is(stamp.tid, Verdict::Target)
        {
            round.collector.batch.anomalies.count(AnomalyKind::DelayedSwitchIn);
            round.push(stamp, Body::SwitchIn(None));
        }
        let preempted = departure.state == State::RUNNABLE;
        round.push(stamp, Body::SwitchOut { preempted, departure: Some(departure) });
        round.push(next, Body::SwitchIn(predecessor));
    }

    #[inline]
    fn leaving(&self, stamp: &Stamp, name: Option<ShortComm>) -> Option<Predecessor> {
        let (tid, since) = self.running;
        (stamp.is_visible() && tid == stamp.tid).then_some(Predecessor { tid, since, name })
    }

    /// Adds what a record owes to those before it.
    #[inline]
    fn complete(&mut self, stamp: &Stamp, body: &mut Body, round: &mut Round) {
        match body {
            Body::SwitchIn(predecessor) => {
                (*predecessor, self.running) = (self.predecessor.take(), (stamp.tid, stamp.time));
            }
            Body::SwitchOut { departure, .. } => {
                let own = self.departure.take().filter(|&(tid, _)| tid == stamp.tid);
                *departure = own.map(|(_, departure)| departure);
            }
            Body::Sample(sample) => {
                if let Some(sampling) = round.sampling {
                    sample.period = sampling.period_at(stamp.time);
                }
                let anomalies = &mut round.collector.batch.anomalies;
                anomalies.add(AnomalyKind::StackCopyDropped, sample.stack.is_cut.into());
            }
            Body::Counts(counts) => {
                *counts = counts.since(&self.counts.replace(*counts).unwrap_or(*counts));
            }
            Body::Fork { .. } => round.verdicts.set(stamp.tid, Verdict::Open),
            _ => {}
        }
    }
}

impl Round<'_> {
    fn keep(&self, tid: Tid) -> Keep {
        match self.collector.has_room_for_stack_copies() {
            _ if self.verdicts.is(tid, Verdict::Outsider) => Keep::Nothing,
            true => Keep::All,
            false => Keep::Addresses,
        }
    }

    #[inline]
    fn count(&mut self, parsed: &Parsed, stamp: &Stamp) {
        match parsed {
            // The idle task's switches take no stack.
            Parsed::Departure(departure, _) => {
                let is_task = stamp.tid.0 != 0 || departure.prev.0 != 0;
                self.traffic.switches += u32::from(is_task);
            }
            Parsed::Record(Body::Waking { .. }) => self.traffic.wakeups += 1,
            _ => {}
        }
    }

    #[inline]
    fn push(&mut self, stamp: Stamp, body: Body) {
        let subject = match &body {
            Body::SwitchIn(_) | Body::SwitchOut { .. } if !stamp.is_visible() => return,
            Body::Hit(_) => Some(stamp.tid),
            Body::SwitchIn(_) | Body::SwitchOut { .. }
                if self.parser.switches == Switches::FromSamples =>
            {
                Some(stamp.tid)
            }
            Body::Waking { wakee, .. } if self.parser.switches == Switches::FromSamples => {
                Some(Tid(wakee.0))
            }
            _ => None,
        };
        if subject.is_none_or(|tid| !self.verdicts.is(tid, Verdict::Outsider)) {
            self.collector.push(stamp, body);
        }
    }
}
