//! Says of each wait what step it is, and what ended it.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{List, NameIx, OutsiderIx, SignatureIx, StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::words::share;
use crate::compute::common::analysis::Analysis;
use crate::compute::why::step::{Head, Step, Vocabulary};
use crate::ingest::slice::{Actor, Wait, WaitKind, Waker};
use crate::model::catalog::Catalog;
use crate::stacks::classify::reasons::{Interrupt, ReasonIx};

/// What ended a blocked wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// For a thread that was not recorded.
    pub fn outside(&self, actor: Actor) -> Head {
        Head::Outside(if let Actor::Outsider(at) = actor { self.outsiders[at] } else { None })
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
