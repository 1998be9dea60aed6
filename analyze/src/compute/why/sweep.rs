//! Goes back through one segment, and gives each instant of each wait to the head of its chain.

use std::collections::BinaryHeap;

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::forest::{Forest, Load};
use super::graph::{Ending, Link, OffCpuSlices, WakeGraph};
use super::step::{Head, Step};
use crate::base::ids::ThreadIx;
use crate::ingest::slice::{Evidence, Wait};

/// The group of a [`Load`] whose chains are to be walked.
pub const WALKED: usize = 1;

/// The last step of a chain and its head. The flag says that the step's stack is estimated.
pub type ChainEnd = (Head, Step, bool);
/// For each group of a [`Load`].
pub type Times = [Nanos; 4];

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

/// Going backwards, a wait is first woken and then begins. At one instant beginnings go first, so
/// that a thread that wakes another and sleeps at once is still running for the wake-up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Woken,
    Began,
}

struct Sweep<'a, F> {
    graph: &'a WakeGraph<'a>,
    all: OffCpuSlices<'a>,
    load_of: F,
    forest: Forest,
    nodes: FxHashMap<ThreadIx, usize>,
    /// By node.
    threads: Vec<ThreadState>,
    due: BinaryHeap<(Nanos, Edge, u32)>,
    out: Swept,
}

/// `load_of` says which groups a wait's blocked part counts in.
pub fn sweep(
    graph: &WakeGraph,
    all: OffCpuSlices,
    load_of: impl Fn(&Wait, &Link) -> Load,
) -> Swept {
    let (forest, nodes, due, out) = Default::default();
    let threads = vec![ThreadState::default()];
    let mut sweep = Sweep { graph, all, load_of, forest, nodes, threads, due, out };
    for position in all.backward() {
        let slice = all.get(position);
        if slice.time.is_empty() {
            continue;
        }
        sweep.go_back_to(slice.time.end);
        let node = sweep.node(slice.thread);
        let state = &mut sweep.threads[node];
        state.slices.push(position);
        let end = if slice.wait.is_some() { state.run_queue } else { state.lost };
        sweep.change(node, slice.time.end, end);
        let edge = if slice.ready > slice.time.start { Edge::Woken } else { Edge::Began };
        sweep.due.push((slice.ready, edge, node as u32));
    }
    sweep.go_back_to(Nanos::ZERO);
    let slices = |(thread, node): (ThreadIx, usize)| {
        (thread, std::mem::take(&mut sweep.threads[node].slices))
    };
    Swept { slices: sweep.nodes.into_iter().map(slices).collect(), ..sweep.out }
}

impl<F: Fn(&Wait, &Link) -> Load> Sweep<'_, F> {
    #[inline]
    fn go_back_to(&mut self, time: Nanos) {
        while let Some(&(at, edge, node)) = self.due.peek().filter(|(at, ..)| *at >= time) {
            self.due.pop();
            match edge {
                Edge::Woken => self.block(node as usize, at),
                Edge::Began => self.unblock(node as usize, at),
            }
        }
    }

    #[inline]
    fn block(&mut self, node: usize, time: Nanos) {
        let Some(&position) = self.threads[node].slices.last() else { return };
        let slice = self.all.get(position);
        self.due.push((slice.time.start, Edge::Began, node as u32));
        let Some((wait, link)) = slice.wait.and_then(|wait| Some((wait, self.graph.link(wait)?)))
        else {
            return;
        };
        let own = (self.load_of)(wait, &link);
        if own.0[WALKED] > 0 {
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
        self.nodes.get(&thread).copied().unwrap_or_else(|| self.add_thread(thread))
    }

    #[cold]
    fn add_thread(&mut self, thread: ThreadIx) -> usize {
        let (name, birth) = (self.graph.name(thread), self.graph.birth(thread));
        let [on_cpu, run_queue, not_started, lost] =
            [Head::OnCpu, Head::RunQueue, Head::NotStarted, Head::Lost]
                .map(|head| self.end((head, Step::Busy(name, head), false)));
        let state = ThreadState {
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
        self.nodes.insert(thread, node);
        node
    }

    fn end(&mut self, end: ChainEnd) -> usize {
        let entry = self.out.ends.entry(end);
        let position = entry.index();
        entry.or_default();
        position
    }
}
