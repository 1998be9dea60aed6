//! Follows the largest waits of one segment hop by hop, to build the tree of their chains.
//!
//! Many waits behind one busy thread make more pieces than the trace has events. Then instants are
//! sampled from the waits, and each is followed for the time that it stands for.

use offtrace_format::Nanos;

use super::slices::OffCpuSlices;
use super::step::{Head, Step};
use super::sweep::Swept;
use super::tree::{ChainTree, MAX_NODES};
use crate::base::ids::{NodeIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::wakeups::{Ending, WakeGraph};
use crate::ingest::slice::{Evidence, Wait};

/// These three are for a whole input, and are shared out among its segments.
const MIN_WORK: u64 = 1 << 20;
const MIN_SAMPLES: u64 = 1 << 11;
const MAX_SAMPLES: u64 = 1 << 16;
/// To learn how long the chains are.
const TRIAL_SAMPLES: u64 = 16;

/// A blocked stretch that is yet to be explained.
struct Pending {
    node: NodeIx,
    time: Interval,
    ending: Ending,
    hops: usize,
}

struct Walk<'a> {
    graph: &'a WakeGraph<'a>,
    all: OffCpuSlices<'a>,
    swept: &'a Swept,
    tree: ChainTree,
    pending: Vec<Pending>,
    /// The slices that were looked at.
    work: u64,
    /// What each nanosecond that is followed stands for.
    scale: u64,
}

pub fn walk(graph: &WakeGraph, all: OffCpuSlices, swept: &Swept) -> ChainTree {
    // A segment's part goes by its time, so that a short one takes little from the others.
    let part = |amount: u64| (amount as f64 * graph.share_of_input(all.bounds)).ceil() as u64;
    // How many slices it may look at.
    let budget = part(MIN_WORK).max(all.segment.slices.waits.len() as u64 / 4);
    let fresh = || Walk {
        graph,
        all,
        swept,
        tree: ChainTree::default(),
        pending: Vec::new(),
        work: 0,
        scale: 1,
    };
    if let Some(tree) = (swept.pieces <= budget).then(|| fresh().whole(4 * budget)).flatten() {
        return tree;
    }
    let work_per_sample = fresh().sample(TRIAL_SAMPLES).work.div_ceil(TRIAL_SAMPLES).max(1);
    fresh().sample((budget / work_per_sample).clamp(part(MIN_SAMPLES), part(MAX_SAMPLES))).tree
}

impl Walk<'_> {
    fn whole(mut self, max_work: u64) -> Option<ChainTree> {
        for &position in self.swept.walked.values().flatten() {
            self.begin(position, self.blocked(position));
            while self.advance() {
                if self.work > max_work || self.tree.len() > MAX_NODES {
                    return None;
                }
            }
        }
        Some(self.tree)
    }

    /// Each first step's time is cut into equal parts, and one random instant stands for each.
    fn sample(mut self, count: u64) -> Self {
        let (swept, mut random) = (self.swept, fastrand::Rng::with_seed(0));
        let time = |waits: &Vec<u32>| {
            waits.iter().map(|&wait| self.blocked(wait).length()).sum::<Nanos>().0
        };
        let times: Vec<u64> = swept.walked.values().map(time).collect();
        let total = times.iter().map(|&time| u128::from(time)).sum::<u128>().max(1);
        for (waits, time) in swept.walked.values().zip(times) {
            let parts = (u128::from(count) * u128::from(time)).div_ceil(total).min(time.into());
            let border = |part: u128| (u128::from(time) * part / parts) as u64;
            let (mut waits, mut passed) = (&waits[..], 0_u64);
            for part in 0..parts {
                let offset = random.u64(border(part)..border(part + 1));
                while let [first, rest @ ..] = waits
                    && let after = passed.saturating_add(self.blocked(*first).length().0)
                    && after <= offset
                {
                    (waits, passed) = (rest, after);
                }
                let Some(&position) = waits.first() else { break };
                let start = self.blocked(position).start + Nanos(offset - passed);
                self.scale = border(part + 1) - border(part);
                self.begin(position, Interval { start, end: start + Nanos(1) });
                while self.advance() {}
            }
        }
        self.tree.is_sampled = true;
        self
    }

    fn blocked(&self, position: u32) -> Interval {
        let slice = self.all.get(position);
        Interval { start: slice.time.start, end: slice.ready }
    }

    fn begin(&mut self, position: u32, time: Interval) {
        if let Some(wait) = self.all.get(position).wait
            && let Some((link, _)) = self.all.link(self.graph, position, wait, time.end)
            && let Some(node) = self.tree.follow(None, link.step)
        {
            self.queue((position, wait), node, time, 0);
        }
    }

    /// One piece for each thread that the wait was for during `time`.
    fn queue(
        &mut self,
        (position, wait): (u32, &Wait),
        node: NodeIx,
        mut time: Interval,
        hops: usize,
    ) {
        while !time.is_empty()
            && let Some((link, since)) = self.all.link(self.graph, position, wait, time.end)
        {
            let piece = Interval { start: since.max(time.start), ..time };
            self.pending.push(Pending { node, time: piece, ending: link.ending, hops });
            time.end = piece.start;
        }
    }

    /// Takes one hop. Returns false if there was none to take.
    fn advance(&mut self) -> bool {
        let Some(Pending { node, time, ending, hops }) = self.pending.pop() else { return false };
        self.work += 1;
        match ending {
            Ending::Head(head) => self.book(node, Step::End(head), time.length()),
            // More hops than threads are a cycle, which only missing records make.
            _ if hops > self.swept.slices.len() => {
                self.book(node, Step::End(Head::Lost), time.length())
            }
            Ending::Thread(waker) => self.divide(node, time, waker, hops),
        }
        true
    }

    /// Gives every nanosecond of `whole` to exactly one thing that the waker was doing.
    fn divide(&mut self, node: NodeIx, whole: Interval, waker: ThreadIx, hops: usize) {
        let (all, name) = (self.all, self.graph.name(waker));
        let time =
            Interval { start: self.graph.birth(waker).clamp(whole.start, whole.end), ..whole };
        let slices = self.swept.slices.get(&waker).map_or(&[][..], Vec::as_slice);
        let first = slices.partition_point(|&slice| all.get(slice).time.start >= time.end);
        let during = slices[first..].iter().map(|&position| (position, all.get(position)));
        let (mut off_cpu, mut runnable, mut lost) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
        for (position, slice) in during.take_while(|(_, slice)| slice.time.end > time.start) {
            let (length, blocked) = (
                slice.time.within(time).length(),
                Interval { end: slice.ready, ..slice.time }.within(time),
            );
            (off_cpu, self.work) = (off_cpu + length, self.work + 1);
            let Some(wait) = slice.wait else {
                lost += length;
                continue;
            };
            runnable += length - blocked.length();
            let Some((link, _)) = (!blocked.is_empty())
                .then(|| all.link(self.graph, position, wait, blocked.end))
                .flatten()
            else {
                continue;
            };
            let Some(next) = self.tree.follow(Some(node), link.step) else {
                self.tree.book(node, self.scaled(blocked.length()));
                continue;
            };
            if wait.evidence == Evidence::Estimated {
                self.tree.book_estimated(node, next, self.scaled(blocked.length()));
            }
            self.queue((position, wait), next, blocked, hops + 1);
        }
        self.book(node, Step::Busy(name, Head::NotStarted), time.start - whole.start);
        self.book(node, Step::Busy(name, Head::OnCpu), time.length() - off_cpu);
        self.book(node, Step::Busy(name, Head::RunQueue), runnable);
        self.book(node, Step::Busy(name, Head::Lost), lost);
    }

    fn book(&mut self, node: NodeIx, step: Step, time: Nanos) {
        if time > Nanos::ZERO {
            let leaf = self.tree.follow(Some(node), step).unwrap_or(node);
            self.tree.book(leaf, self.scaled(time));
        }
    }

    fn scaled(&self, time: Nanos) -> Nanos {
        Nanos(time.0.saturating_mul(self.scale))
    }
}
