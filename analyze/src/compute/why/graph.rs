//! Says of each wait what step it is, and what ended it.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::step::{Head, Step, Vocabulary};
use crate::base::ids::{List, NameIx, OutsiderIx, SignatureIx, StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::words::share;
use crate::compute::analysis::Analysis;
use crate::ingest::slice::{Actor, Wait, WaitKind, Waker};
use crate::model::catalog::Catalog;
use crate::model::segment::Segment;
use crate::stacks::classify::reasons::{Interrupt, ReasonIx};

/// What ended a blocked wait.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Thread(ThreadIx),
    Head(Head),
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub step: Step,
    pub reason: ReasonIx,
    pub ending: Ending,
}

/// Plain tables, which the workers of a scan share.
pub struct WakeGraph<'a> {
    catalog: &'a Catalog,
    duration: Nanos,
    threads: &'a List<ThreadIx, NameIx>,
    outsiders: &'a List<OutsiderIx, Option<NameIx>>,
    /// By the bits of the kind.
    kinds: FxHashMap<u64, (SignatureIx, ReasonIx)>,
    interrupts: FxHashMap<StackIx, Interrupt>,
}

impl<'a> WakeGraph<'a> {
    pub fn new(analysis: &Analysis<'a>, vocabulary: &'a Vocabulary) -> Self {
        let with_reason = |(kind, &signature): (&WaitKind, _)| {
            (kind.bits(), (signature, vocabulary.signature(signature).reason))
        };
        let interrupt = |stack| Some((stack, analysis.classifier.interrupt(stack)?));
        Self {
            catalog: analysis.catalog,
            duration: analysis.catalog.duration(),
            threads: &vocabulary.threads,
            outsiders: &vocabulary.outsiders,
            kinds: vocabulary.kinds.iter().map(with_reason).collect(),
            interrupts: analysis.model.dictionary.stacks().filter_map(interrupt).collect(),
        }
    }

    #[inline]
    pub fn name(&self, thread: ThreadIx) -> NameIx {
        self.threads[thread]
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    pub fn share_of_input(&self, time: Interval) -> f64 {
        share(time.length(), self.duration)
    }

    pub fn birth(&self, thread: ThreadIx) -> Nanos {
        self.catalog.threads[thread].observed.start
    }

    /// `None` for a wait that has no blocked part in the window.
    #[inline(always)]
    pub fn link(&self, wait: &Wait, last_retry: &Wait) -> Option<Link> {
        let &(signature, reason) = self.kinds.get(&wait.kind().bits())?;
        let step = Step::Blocked(self.name(wait.thread), signature);
        Some(Link { step, reason, ending: self.ending(last_retry, reason) })
    }

    #[inline(always)]
    fn ending(&self, wait: &Wait, reason: ReasonIx) -> Ending {
        let waker = wait.waker().map(|Waker { actor, stack }| (actor, stack));
        Ending::Head(match (reason, waker) {
            // Whichever kernel thread passes the news on, the device is the cause.
            (ReasonIx::DISK, _) => Head::Disk,
            (ReasonIx::MEMORY, _) => Head::Memory,
            (_, Some((Actor::Thread(waker), _))) if waker != wait.thread => {
                return Ending::Thread(waker);
            }
            (_, Some((Actor::Outsider(waker), _))) => Head::Outside(self.outsiders[waker]),
            (_, Some((Actor::Timer, _))) => Head::Timer,
            (_, Some((Actor::Invisible, _))) => Head::Outside(None),
            (_, Some((actor @ (Actor::HardInterrupt | Actor::SoftInterrupt), stack))) => {
                let by_stack = stack.and_then(|stack| self.interrupts.get(&stack).copied());
                match by_stack.unwrap_or(Interrupt::ending(reason, actor == Actor::SoftInterrupt)) {
                    Interrupt::Timer => Head::Timer,
                    Interrupt::Disk => Head::Disk,
                    Interrupt::Network => Head::Network,
                    Interrupt::Hard | Interrupt::Soft => Head::Interrupt,
                }
            }
            (ReasonIx::SLEEP, _) => Head::Timer,
            _ if wait.is_cut_at_end => Head::StillWaiting,
            _ => Head::NoWakeup,
        })
    }
}

/// A slice in which a thread did not run, clipped to one segment and the window.
#[derive(Clone, Copy)]
pub struct OffCpu<'a> {
    pub thread: ThreadIx,
    pub time: Interval,
    /// The end of its blocked part.
    pub ready: Nanos,
    /// `None` is unknown time.
    pub wait: Option<&'a Wait>,
}

/// All of those that overlap a segment, by position.
#[derive(Clone, Copy)]
pub struct OffCpuSlices<'a> {
    pub segment: &'a Segment,
    pub bounds: Interval,
    /// For each wait, the last of its stall.
    last_retries: &'a [u32],
}

impl<'a> OffCpuSlices<'a> {
    pub fn new(segment: &'a Segment, last_retries: &'a [u32]) -> Self {
        Self { segment, bounds: segment.time.within(segment.window), last_retries }
    }

    /// A timed retry is put down to what ended the last.
    #[inline(always)]
    pub fn link(&self, graph: &WakeGraph, position: u32, wait: &Wait) -> Option<Link> {
        match self.last_retries[position as usize] {
            last if last == position => graph.link(wait, wait),
            last => graph.link(wait, self.get(last).wait?),
        }
    }

    #[inline]
    pub fn get(&self, position: u32) -> OffCpu<'a> {
        let Segment { slices, unfinished, .. } = self.segment;
        let mut position = position as usize;
        for waits in [&slices.waits, &unfinished.waits] {
            if let Some(wait) = waits.get(position) {
                let time = Interval { start: wait.start, end: wait.end }.within(self.bounds);
                let ready = wait.ready.max(time.start).min(time.end);
                return OffCpu { thread: wait.thread, time, ready, wait: Some(wait) };
            }
            position -= waits.len();
        }
        let unknown = slices.unknown.get(position);
        let unknown =
            unknown.unwrap_or_else(|| &unfinished.unknown[position - slices.unknown.len()]);
        let time = unknown.time.within(self.bounds);
        OffCpu { thread: unknown.thread, time, ready: time.start, wait: None }
    }

    /// Their positions, the last to end first.
    pub fn backward(self) -> impl Iterator<Item = u32> {
        let Segment { slices, unfinished, .. } = self.segment;
        let first_unknown = slices.waits.len() + unfinished.waits.len();
        let later_unknown = first_unknown + slices.unknown.len();
        let unfinished = (slices.waits.len()..first_unknown)
            .chain(later_unknown..later_unknown + unfinished.unknown.len());
        let (mut waits, mut unknown) = (&slices.waits[..], &slices.unknown[..]);
        let finished = std::iter::from_fn(move || {
            if unknown
                .last()
                .is_some_and(|last| waits.last().is_none_or(|wait| wait.end < last.time.end))
            {
                unknown.split_off_last().map(|_| first_unknown + unknown.len())
            } else {
                waits.split_off_last().map(|_| waits.len())
            }
        });
        unfinished.chain(finished).map(|position| position as u32)
    }
}
