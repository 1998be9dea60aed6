//! Hands each event of one recording to the thread that it concerns.

use offtrace_format::{
    self as format, Chunk, Cpu, Event, EventKind, Header, LastSeen, Loss, Nanos, Present,
    RecordingId, Ring, Sample, StackId, State, Waker, Wakeup,
};

use super::machine::{OpenWait, Phase, Step};
use super::roster::{Newcomer, Roster};
use super::{Cause, Detail, Finding, Object, Output, Party, Recording, Span, Wake};
use crate::index::{RecordingIx, StackIx};

/// How a segment stands to those of its recording that were read before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    New,
    /// The one that was read last, of which this copy may hold more.
    Latest,
    Repeated,
    /// It was not read, and the timelines have passed its time.
    Misplaced,
}

pub struct Replay {
    id: RecordingId,
    recording: RecordingIx,
    window: Span,
    roster: Roster,
    segment: u32,
    segment_start: Nanos,
    /// How far the chunks have come.
    now: Nanos,
    /// Until then, some CPU's records are missing.
    lost_until: Nanos,
    /// The times that no segment covered, in order.
    gaps: Vec<Span>,
}

impl Replay {
    pub fn new(header: &Header, window: Span, out: &mut Output) -> Self {
        // The tracepoint formats are not needed again.
        let kept = Header { tracepoints: Vec::new(), ..header.clone() };
        let options = kept.options.iter().flat_map(|(name, value)| [name, value]);
        let texts = options.chain([&kept.host, &kept.arch, &kept.kernel, &kept.writer]);
        out.census.text_bytes += texts.map(|text| 128 + text.as_bytes().len()).sum::<usize>();
        let recording =
            out.census.recordings.push(Recording { header: kept, end: header.start, window });
        Self {
            id: header.recording,
            recording,
            window,
            roster: Roster::new(recording, window),
            segment: header.segment,
            segment_start: header.start,
            now: header.start,
            lost_until: Nanos::ZERO,
            gaps: vec![Span { start: Nanos::ZERO, end: header.start }],
        }
    }

    pub fn is_of(&self, header: &Header) -> bool {
        header.recording == self.id
    }

    pub fn has_passed(&self, time: Nanos) -> bool {
        time <= self.now
    }

    /// Only a new one is opened.
    pub fn open_segment(&mut self, header: &Header, out: &mut Output) -> Placement {
        if header.start < self.now {
            return self.place_earlier(header);
        } else if header.start > self.now {
            self.gaps.push(Span { start: self.now, end: header.start });
        }
        if header.start > self.now || header.segment != self.segment.wrapping_add(1) {
            out.tally.gap +=
                Span { start: self.now, end: header.start }.within(self.window).length();
            self.roster.suspend(self.now, out);
        }
        (self.segment, self.segment_start, self.now) = (header.segment, header.start, header.start);
        Placement::New
    }

    fn place_earlier(&self, header: &Header) -> Placement {
        let start = header.start;
        let gap = self.gaps.get(self.gaps.partition_point(|gap| gap.end <= start));
        let is_wanted = (self.window.start..self.window.end).contains(&start);
        if is_wanted && gap.is_some_and(|gap| gap.start <= start) {
            Placement::Misplaced
        } else if (header.segment, start) == (self.segment, self.segment_start) {
            Placement::Latest
        } else {
            Placement::Repeated
        }
    }

    /// A segment opens by naming every live thread. Whoever is not named ended in the gap.
    pub fn begin<'a>(
        &mut self,
        chunk: &'a Chunk,
        stacks: &[StackIx],
        out: &mut Output,
    ) -> &'a [Event] {
        let opening = chunk.events.partition_point(|event| event.time <= self.segment_start);
        let (opening, rest) = chunk.events.split_at(opening);
        self.feed(opening, stacks, out);
        if chunk.end > self.segment_start {
            self.roster.end_suspended(out);
        }
        rest
    }

    pub fn feed(&mut self, events: &[Event], stacks: &[StackIx], out: &mut Output) {
        events.iter().for_each(|event| self.handle(event, stacks, out));
    }

    pub fn advance(&mut self, end: Nanos, out: &mut Output) {
        self.now = end;
        out.census.recordings[self.recording].end = self.now;
        self.roster.settle_due(self.now, out);
    }

    pub fn finish(mut self, out: &mut Output) {
        self.roster.suspend(self.now, out);
        self.roster.end_suspended(out);
        self.roster.settle_due(Nanos::MAX, out);
    }

    #[inline]
    fn handle(&mut self, event: &Event, stacks: &[StackIx], out: &mut Output) {
        let Event { time, cpu, tid, .. } = *event;
        match &event.kind {
            EventKind::SwitchIn => self.roster.step(tid, time, Step::SwitchIn(cpu), out),
            EventKind::SwitchOut(switch) => {
                out.tally.switches += 1;
                out.tally.sampled_switches += u64::from(switch.sample.is_some());
                out.tally.thinned_samples +=
                    u64::from(switch.sample.is_some_and(|of| of.period > 1));
                let detail = switch.sample.map(|sample| self.detail(&sample, stacks, out));
                self.roster.step(
                    tid,
                    time,
                    Step::SwitchOut { preempted: switch.preempted, detail },
                    out,
                );
                if time < self.lost_until {
                    // Its next switch-in may be among the lost records.
                    self.roster.step(tid, time, Step::Edge, out);
                }
            }
            EventKind::Wakeup(wakeup) => {
                out.tally.wakeups += 1;
                let wake = self.wake(time, wakeup, stacks, out);
                self.roster.step(tid, time, Step::Woken(wake), out);
            }
            _ => self.handle_rare(event, stacks, out),
        }
    }

    #[inline(never)]
    fn handle_rare(&mut self, event: &Event, stacks: &[StackIx], out: &mut Output) {
        let Event { time, cpu, tid, .. } = *event;
        let is_in_window = (self.window.start..self.window.end).contains(&time);
        let is_lost = time < self.lost_until;
        match &event.kind {
            EventKind::Present(present) => {
                let phase = if is_lost { Phase::Unknown } else { self.phase(present, stacks, out) };
                let Present { pid, parent, first_seen, ref comm, .. } = **present;
                let newcomer = Newcomer { pid, tid, parent, first_seen, comm, was_forked: false };
                self.roster.confirm(&newcomer, time, phase, out);
            }
            EventKind::Fork(fork) => {
                let queued = Phase::Waiting(OpenWait::new(Some(time), Cause::Queued, None));
                let parent = (fork.parent_pid.0 != 0).then_some(fork.parent_pid);
                let (pid, comm) = (fork.pid, &fork.comm);
                let newcomer =
                    Newcomer { pid, tid, parent, first_seen: time, comm, was_forked: true };
                self.roster.add(
                    &newcomer,
                    time,
                    if is_lost { Phase::Unknown } else { queued },
                    out,
                );
            }
            EventKind::Exec(exec) => self.roster.exec(tid, exec, time, cpu, out),
            EventKind::Exit => self.roster.exit(tid, time, out),
            EventKind::Comm(comm) => self.roster.rename(tid, comm, out),
            EventKind::Title(title) => self.roster.retitle(tid, title, out),
            EventKind::Cgroup(cgroup) => self.roster.regroup(tid, cgroup, out),
            EventKind::Outsider(comm) => self.roster.name_outsider(tid, comm, out),
            EventKind::Loss(loss) => self.lose(time, cpu, loss, out),
            EventKind::Probe(probe) if probe.since >= self.lost_until => {
                let detail = self.detail(&probe.sample, stacks, out);
                self.roster.step(tid, time, Step::Probed { since: probe.since, detail }, out);
            }
            EventKind::Descriptor(descriptor) => {
                let process = self.roster.process(tid);
                out.findings
                    .extend(process.map(|of| Finding::Descriptor(of, time, descriptor.clone())));
            }
            EventKind::CpuSample(sample) => {
                out.tally.cpu_samples += 1;
                if !is_lost {
                    self.roster.step(tid, time, Step::SeenRunning(cpu), out);
                }
                if let Some(thread) = self.roster.thread(tid).filter(|_| is_in_window) {
                    let (period, stack) = (sample.period, translate(sample.stack, stacks));
                    out.findings.push(Finding::CpuSample { thread, period, stack });
                }
            }
            // A reading tells the growth up to its time, so the window's end is the closed one.
            EventKind::Counter(counter) if time > self.window.start && time <= self.window.end => {
                let thread = self.roster.thread_even_if_exited(tid);
                out.findings.extend(thread.map(|thread| Finding::Counter(thread, counter.clone())));
            }
            _ => {}
        }
    }

    fn lose(&mut self, time: Nanos, cpu: Cpu, loss: &Loss, out: &mut Output) {
        let count = match loss.ring {
            Ring::Timeline => &mut out.tally.lost_timeline_events,
            _ => &mut out.tally.lost_samples,
        };
        *count = count.saturating_add(loss.count);
        if loss.ring == Ring::Timeline && loss.until > time {
            out.tally.has_loss_in_window |=
                time < self.window.end && loss.until > self.window.start;
            self.lost_until = self.lost_until.max(loss.until);
            self.roster.lose(cpu, time, out);
        }
    }

    fn phase(&mut self, present: &Present, stacks: &[StackIx], out: &mut Output) -> Phase {
        let probe = present.probe.map(|sample| self.detail(&sample, stacks, out));
        let wake = present.wakeup.map(|(time, wakeup)| self.wake(time, &wakeup, stacks, out));
        match present.last {
            LastSeen::Nothing => Phase::Unseen { probe, wake },
            LastSeen::Lost if probe.is_some() => Phase::Unseen { probe, wake },
            LastSeen::Forked => Phase::Waiting(OpenWait::new(None, Cause::Queued, None)),
            LastSeen::SwitchIn(cpu) => Phase::Running { cpu, wake: None },
            LastSeen::SwitchOut(time, switch) => {
                let sampled = switch.sample.map(|sample| self.detail(&sample, stacks, out));
                let asleep = probe.filter(|probe| probe.state != State::RUNNABLE);
                let wait = OpenWait::after_switch(time, switch.preempted, sampled.or(asleep));
                Phase::Waiting(OpenWait { wake, ..wait })
            }
            _ => Phase::Unknown,
        }
    }

    #[inline(always)]
    fn detail(&mut self, sample: &Sample, stacks: &[StackIx], out: &mut Output) -> Detail {
        let preemptor = sample.next.filter(|_| sample.state == State::RUNNABLE);
        Detail {
            state: sample.state,
            stack: translate(sample.stack, stacks),
            period: sample.period,
            is_probed: sample.origin == format::Origin::PROC,
            object: match sample.object {
                Some(format::Object::Futex(address)) => Some(Object::Futex(address)),
                Some(format::Object::Descriptor(number)) => Some(Object::Descriptor(number)),
                _ => None,
            },
            preemptor: preemptor.map(|tid| self.roster.party(tid, out)),
        }
    }

    #[inline(always)]
    fn wake(&mut self, time: Nanos, wakeup: &Wakeup, stacks: &[StackIx], out: &mut Output) -> Wake {
        let by = match wakeup.waker {
            Waker::Thread(tid) => self.roster.party(tid, out),
            Waker::HardInterrupt => Party::HardInterrupt,
            Waker::SoftInterrupt => Party::SoftInterrupt,
            _ => Party::Invisible,
        };
        Wake { time, by, stack: translate(wakeup.stack, stacks) }
    }
}

#[inline]
fn translate(id: Option<StackId>, stacks: &[StackIx]) -> Option<StackIx> {
    stacks.get(id?.0 as usize).copied()
}
