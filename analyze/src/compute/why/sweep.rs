//! Goes back through one segment, and gives each instant of each wait to the head of its chain.

use std::collections::binary_heap::{BinaryHeap, PeekMut};

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::forest::{Forest, Load, PlainForest};
use super::link_cut::LinkCutForest;
use super::slices::OffCpuSlices;
use super::step::{Head, Step};
use crate::base::ids::{Position, ThreadIx};
use crate::compute::causes::wakeups::{Ending, Link, WakeGraph};
use crate::ingest::slice::{Evidence, Wait};

/// The group of a [`Load`] whose chains are to be walked.
pub const WALKED: usize = 1;

/// The last step of a chain and its head. The flag says that the step's stack is estimated.
pub type ChainEnd = (Head, Step, bool);
/// For each group of a [`Load`].
pub type Times = [Nanos; 2];

#[derive(Default)]
pub struct Swept {
    pub ends: IndexMap<ChainEnd, Times, FxBuildHasher>,
    /// The waits whose chains are to be walked, by their first step.
    pub walked: IndexMap<Step, Vec<u32>, FxBuildHasher>,
    /// Into how many pieces their chains cut them.
    pub pieces: u64,
    /// For each thread, the positions of its slices, the last first.
    pub slices: FxHashMap<ThreadIx, Vec<u32>>,
}

/// What a thread is doing at the sweep's instant. All positions are in [`Swept::ends`].
#[derive(Default)]
struct ThreadState {
    thread: Option<ThreadIx>,
    /// Where time goes that ends at it.
    end: usize,
    /// The time after this has been booked.
    booked_from: Nanos,
    /// The waits whose chains end at it.
    load: Load,
    /// That of its own wait, while it is blocked.
    own: Load,
    is_linked: bool,
    birth: Nanos,
    on_cpu: usize,
    run_queue: usize,
    not_started: usize,
    lost: usize,
    slices: Vec<u32>,
}

/// An edge of a wait that the sweep has yet to pass, as one number that is quick to compare: its
/// time, whether it is the beginning, and its thread's node.
///
/// Going backwards, a wait is first woken and then begins. At one instant beginnings go first, so
/// that a thread that wakes another and sleeps at once is still running for the wake-up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge(u128);

impl Edge {
    #[inline]
    fn new(time: Nanos, is_beginning: bool, node: usize) -> Self {
        Self(u128::from(time.0) << 64 | u128::from(is_beginning) << 32 | node as u128)
    }

    #[inline]
    fn parts(self) -> (Nanos, bool, usize) {
        (Nanos((self.0 >> 64) as u64), self.0 >> 32 & 1 == 1, self.0 as u32 as usize)
    }
}

struct Sweep<'a, F, L> {
    graph: &'a WakeGraph<'a>,
    all: OffCpuSlices<'a>,
    load_of: &'a L,
    forest: F,
    /// For each thread of the model, its node or 0.
    nodes: Vec<u32>,
    /// By node.
    threads: Vec<ThreadState>,
    due: BinaryHeap<Edge>,
    out: Swept,
}

/// `load_of` says which groups a wait's blocked part counts in.
pub fn sweep(
    graph: &WakeGraph,
    all: OffCpuSlices,
    load_of: impl Fn(&Wait, &Link) -> Load,
) -> Swept {
    let plain = Sweep::<PlainForest, _>::new(graph, all, &load_of).run();
    plain.or_else(|| Sweep::<LinkCutForest, _>::new(graph, all, &load_of).run()).unwrap_or_default()
}

impl<'a, F: Forest, L: Fn(&Wait, &Link) -> Load> Sweep<'a, F, L> {
    fn new(graph: &'a WakeGraph<'a>, all: OffCpuSlices<'a>, load_of: &'a L) -> Self {
        let (forest, due, out) = Default::default();
        let (nodes, threads) = (vec![0; graph.thread_count()], vec![ThreadState::default()]);
        Self { graph, all, load_of, forest, nodes, threads, due, out }
    }

    /// `None` if the chains are too long for this kind of forest.
    fn run(mut self) -> Option<Swept> {
        // The last slice's wake-up is usually the next edge of all, and then needs no queueing.
        let mut woken = None;
        for position in self.all.backward() {
            let slice = self.all.get(position);
            if slice.time.is_empty() {
                continue;
            }
            self.go_back_to(slice.time.end, woken)?;
            let node = self.node(slice.thread);
            let state = &mut self.threads[node];
            state.slices.push(position);
            let end = if slice.wait.is_some() { state.run_queue } else { state.lost };
            self.change(node, slice.time.end, end);
            woken = Some(Edge::new(slice.ready, slice.ready == slice.time.start, node));
        }
        self.go_back_to(Nanos::ZERO, woken)?;
        let slices =
            self.threads.into_iter().filter_map(|state| Some((state.thread?, state.slices)));
        Some(Swept { slices: slices.collect(), ..self.out })
    }

    #[inline]
    fn go_back_to(&mut self, time: Nanos, mut fresh: Option<Edge>) -> Option<()> {
        let bound = Edge::new(time, false, 0);
        if let Some(edge) = fresh.take_if(|edge| *edge < bound || Some(&*edge) < self.due.peek()) {
            self.due.push(edge);
        }
        while let Some(edge) = fresh.take().or_else(|| self.pop_due(bound)) {
            match edge.parts() {
                (at, true, node) => self.unblock(node, at),
                (at, false, node) => self.block(node, at),
            }
            if self.forest.is_too_slow() {
                return None;
            }
        }
        Some(())
    }

    #[inline]
    fn pop_due(&mut self, bound: Edge) -> Option<Edge> {
        self.due.peek_mut().filter(|next| **next >= bound).map(PeekMut::pop)
    }

    #[inline]
    fn block(&mut self, node: usize, time: Nanos) {
        let Some(&position) = self.threads[node].slices.last() else { return };
        let slice = self.all.get(position);
        let found = slice
            .wait
            .and_then(|wait| Some((wait, self.all.link(self.graph, position, wait, time)?)));
        let since = found.map_or(Nanos::ZERO, |(_, (_, since))| since);
        self.due.push(Edge::new(since.max(slice.time.start), true, node));
        if since > slice.time.start {
            // Before that it waited for another.
            self.due.push(Edge::new(since, false, node));
        }
        let Some((wait, (link, _))) = found else { return };
        let own = (self.load_of)(wait, &link);
        if own.0[WALKED] > 0 && time == slice.ready {
            self.out.walked.entry(link.step).or_default().push(position);
        }
        self.book(node, time);
        let state = &mut self.threads[node];
        (state.own, state.load) = (own, state.load + own);
        let head = match link.ending {
            Ending::Head(head) => head,
            Ending::Thread(waker) => {
                let waker = self.node(waker);
                if let Some(root) = self.forest.link(node, waker, own) {
                    self.book(root, time);
                    self.threads[node].is_linked = true;
                    self.threads[root].load =
                        self.threads[root].load + std::mem::take(&mut self.threads[node].load);
                    return;
                }
                // Threads that wake each other while both are blocked: some records are missing.
                Head::Lost
            }
        };
        self.threads[node].end = self.end((head, link.step, wait.evidence == Evidence::Estimated));
    }

    #[inline]
    fn unblock(&mut self, node: usize, time: Nanos) {
        self.change(node, time, self.threads[node].on_cpu);
        let state = &mut self.threads[node];
        let own = std::mem::take(&mut state.own);
        if std::mem::take(&mut state.is_linked) {
            let (root, below) = self.forest.cut(node, own);
            state.load = below;
            self.book(root, time);
            self.threads[root].load = self.threads[root].load - below - own;
        } else {
            state.load = state.load - own;
        }
    }

    #[inline]
    fn change(&mut self, node: usize, time: Nanos, end: usize) {
        self.book(node, time);
        self.threads[node].end = end;
    }

    /// Books the time from `time` on, before the thread's load or activity changes.
    #[inline]
    fn book(&mut self, node: usize, time: Nanos) {
        let state = &mut self.threads[node];
        let until = std::mem::replace(&mut state.booked_from, time);
        if state.load == Load::default() || until <= time {
            return;
        }
        self.out.pieces += u64::from(state.load.0[WALKED]);
        let mut add = |end: usize, length: Nanos| {
            for (sum, count) in self.out.ends[end].iter_mut().zip(state.load.0) {
                sum.0 = sum.0.wrapping_add(length.0.wrapping_mul(count.into()));
            }
        };
        let birth = state.birth.clamp(time, until);
        add(state.end, until - birth);
        if birth > time {
            add(state.not_started, birth - time);
        }
    }

    #[inline]
    fn node(&mut self, thread: ThreadIx) -> usize {
        match self.nodes[thread.get()] {
            0 => self.add_thread(thread),
            node => node as usize,
        }
    }

    #[cold]
    fn add_thread(&mut self, thread: ThreadIx) -> usize {
        let (name, birth) = (self.graph.name(thread), self.graph.birth(thread));
        let [on_cpu, run_queue, not_started, lost] =
            [Head::OnCpu, Head::RunQueue, Head::NotStarted, Head::Lost]
                .map(|head| self.end((head, Step::Busy(name, head), false)));
        let state = ThreadState {
            thread: Some(thread),
            end: on_cpu,
            birth,
            on_cpu,
            run_queue,
            not_started,
            lost,
            ..Default::default()
        };
        self.threads.push(state);
        let node = self.forest.add_node();
        self.nodes[thread.get()] = node as u32;
        node
    }

    fn end(&mut self, end: ChainEnd) -> usize {
        let entry = self.out.ends.entry(end);
        let position = entry.index();
        entry.or_default();
        position
    }
}
