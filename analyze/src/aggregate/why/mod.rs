//! Asks what a wait's waker was doing meanwhile, and so on to the head of the chain.
//!
//! A waker is running when it wakes, so all of its own earlier waits have ended and are known.
//! That is why one pass is enough.

mod history;
mod tree;

use offtrace_format::{Nanos, Text};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::analysis::{Analysis, Collector, Needs};
use crate::classify::{Interrupt, ReasonIx};
use crate::filter::WaitFilter;
use crate::index::{List, ThreadIx};
use crate::timeline::{Finding, Party, Span, Wait};
use history::{Ending, Histories, Past};
pub use tree::{Head, NameIx, NodeIx, Shape, Step, Tree};

const MAX_HOPS: usize = 64;
/// How many of its wakers' waits one wait is cut into at most.
const MAX_PIECES: usize = 1 << 18;

#[derive(Default)]
pub struct Why {
    pub tree: Tree,
    /// The time of each chain, by the last name of the thread that waited and the chain's leaf.
    pub chains: FxHashMap<(NameIx, NodeIx), Nanos>,
    pub filter: WaitFilter,
    histories: Histories,
    unsettled: List<ThreadIx, FxHashMap<NodeIx, Nanos>>,
    /// The threads' names, for one batch of findings.
    names: FxHashMap<ThreadIx, NameIx>,
    /// Reused, so that a wait costs no allocation.
    pending: Vec<Pending>,
}

/// A blocked stretch that is yet to be explained.
struct Pending {
    node: NodeIx,
    span: Span,
    ending: Ending,
    hops: usize,
}

impl Why {
    fn add_wait(&mut self, analysis: &Analysis, wait: &Wait) {
        let shape = self.tree.add_shape(analysis, wait.stack(), wait.state());
        let reason = self.tree.shape(shape).reason;
        let ending = self.ending(analysis, wait, reason);
        let Wait { thread, start, ready, end, .. } = *wait;
        self.histories.add(thread, Past { start, ready, end, wait: Some((shape, ending)) });

        let Some(wait) = self.filter.apply(analysis, wait) else { return };
        let name = name_of(&mut self.names, &mut self.tree, analysis, thread);
        let is_wanted = reason != ReasonIx::IDLE || analysis.sieve.asks_for(reason);
        if wait.blocked().length() > Nanos::ZERO && is_wanted {
            let node = self.tree.child(None, Step::Blocked(name, shape));
            self.explain(analysis, thread, Pending { node, span: wait.blocked(), ending, hops: 0 });
        }
        if wait.runnable().length() > Nanos::ZERO {
            let leaf = self.tree.child(None, Step::Busy(name, Head::RunQueue));
            *self.unsettled.entry(thread).entry(leaf).or_default() += wait.runnable().length();
        }
    }

    fn ending(&mut self, analysis: &Analysis, wait: &Wait, reason: ReasonIx) -> Ending {
        Ending::Head(match (reason, wait.wake.map(|wake| (wake.by, wake.stack))) {
            // Whichever kernel thread passes the news on, the device is the cause.
            (ReasonIx::DISK, _) => Head::Disk,
            (ReasonIx::MEMORY, _) => Head::Memory,
            (_, Some((Party::Thread(waker), _))) if waker != wait.thread => {
                return Ending::Thread(waker);
            }
            (_, Some((Party::Outsider(waker), _))) => {
                Head::Outside(self.tree.add_name(&analysis.census.outsider(waker).comm))
            }
            (_, Some((Party::Invisible, _))) => Head::Outside(self.tree.add_name(&Text::default())),
            (_, Some(waker @ (Party::HardInterrupt | Party::SoftInterrupt, _))) => {
                match analysis.classifier.interrupt(&analysis.stacks, waker, reason) {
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

    /// Books every nanosecond of `first` under exactly one leaf.
    fn explain(&mut self, analysis: &Analysis, waiter: ThreadIx, first: Pending) {
        let Self { tree, histories, unsettled, names, pending, .. } = self;
        let times = unsettled.entry(waiter);
        let mut book = |tree: &mut Tree, node, step, time| {
            if time > Nanos::ZERO {
                *times.entry(tree.child(Some(node), step)).or_default() += time;
            }
        };
        let mut pieces = 0;
        pending.push(first);
        while let Some(Pending { node, span, ending, hops }) = pending.pop() {
            let waker = match ending {
                Ending::Thread(waker)
                    if hops < MAX_HOPS && pieces < MAX_PIECES && !tree.is_full() =>
                {
                    waker
                }
                Ending::Thread(_) => {
                    book(tree, node, Step::End(Head::NotFollowed), span.length());
                    continue;
                }
                Ending::Head(head) => {
                    book(tree, node, Step::End(head), span.length());
                    continue;
                }
            };
            let name = name_of(names, tree, analysis, waker);
            let history = histories.of(waker);
            let born = analysis.census.threads[waker].observed.start.clamp(span.start, span.end);
            let kept_from = history.map_or(born, |of| of.kept_from.clamp(born, span.end));
            book(tree, node, Step::Busy(name, Head::NotStarted), born - span.start);
            book(tree, node, Step::Busy(name, Head::NotFollowed), kept_from - born);

            let span = Span { start: kept_from, ..span };
            let (mut off_cpu, mut runnable, mut lost) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
            for past in history.into_iter().flat_map(|history| history.during(span)) {
                let whole = Span { start: past.start, end: past.end }.within(span);
                let blocked = Span { start: past.start, end: past.ready }.within(span);
                (off_cpu, pieces) = (off_cpu + whole.length(), pieces + 1);
                let Some((shape, ending)) = past.wait else {
                    lost += whole.length();
                    continue;
                };
                runnable += whole.length() - blocked.length();
                if blocked.length() > Nanos::ZERO {
                    let node = tree.child(Some(node), Step::Blocked(name, shape));
                    pending.push(Pending { node, span: blocked, ending, hops: hops + 1 });
                }
            }
            book(tree, node, Step::Busy(name, Head::OnCpu), span.length() - off_cpu);
            book(tree, node, Step::Busy(name, Head::RunQueue), runnable);
            book(tree, node, Step::Busy(name, Head::Lost), lost);
        }
    }

    fn settle(&mut self, analysis: &Analysis, at: ThreadIx) {
        let (times, thread) =
            (std::mem::take(self.unsettled.entry(at)), &analysis.census.threads[at]);
        if thread.is_selected {
            let name = self.tree.add_name(&thread.comm);
            times
                .into_iter()
                .for_each(|(leaf, time)| *self.chains.entry((name, leaf)).or_default() += time);
        }
    }
}

fn name_of(
    names: &mut FxHashMap<ThreadIx, NameIx>,
    tree: &mut Tree,
    analysis: &Analysis,
    thread: ThreadIx,
) -> NameIx {
    *names.entry(thread).or_insert_with(|| tree.add_name(&analysis.census.threads[thread].comm))
}

impl Collector for Why {
    fn needs(&self) -> Needs {
        Needs { wakers: true, ..Needs::default() }
    }

    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error> {
        self.names.clear();
        for finding in findings {
            match *finding {
                Finding::Wait(ref wait) => self.add_wait(analysis, wait),
                Finding::Unknown(thread, Span { start, end }) => {
                    self.histories.add(thread, Past { start, ready: end, end, wait: None });
                }
                Finding::Settled(thread) => self.settle(analysis, thread),
                _ => {}
            }
        }
        Ok(())
    }
}
