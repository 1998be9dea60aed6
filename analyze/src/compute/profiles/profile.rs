//! Time by thread and stack: what every output of sums is made from.

use indexmap::IndexMap;
use offtrace_format::{Nanos, State};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::error::Error;
use crate::base::ids::{List, SocketIx, StackIx, ThreadIx};
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::{Analysis, Reducer};
use crate::compute::common::selection::Selection;
use crate::ingest::slice::{Actor, Cause, Object, WaitKind, Waker};
use crate::model::catalog::Catalog;
use crate::model::segment::Segment;
use crate::model::totals::{Sum, Sums};

/// Which threads are summed together. Threads of different names never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Recording,
    Process,
    Thread,
}

/// What waits are told apart by, beyond their kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facet {
    Object,
    Waker,
    Preemptor,
    Peer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FacetValue {
    Object(Object),
    Waker(Waker),
    Preemptor(Actor),
    Peer(SocketIx),
    /// The flag says that the lock named it.
    Holder(Actor, bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The first thread of its group.
    pub thread: ThreadIx,
    pub activity: Activity,
    pub stack: Option<StackIx>,
    pub state: State,
    pub is_estimated: bool,
    pub is_throttled: bool,
    pub facet: Option<FacetValue>,
}

impl Key {
    pub fn of_wait(thread: ThreadIx, kind: WaitKind, facet: Option<FacetValue>) -> Self {
        let WaitKind { cause, state, stack, is_estimated, is_throttled } = kind;
        Self {
            thread,
            activity: Activity::Waiting(cause),
            stack,
            state,
            is_estimated,
            is_throttled,
            facet,
        }
    }

    pub fn bare(thread: ThreadIx, activity: Activity, stack: Option<StackIx>) -> Self {
        Self {
            thread,
            activity,
            stack,
            state: State::UNKNOWN,
            is_estimated: false,
            is_throttled: false,
            facet: None,
        }
    }

    /// `None` unless it is of waits.
    pub fn kind(&self) -> Option<WaitKind> {
        let Self {
            activity: Activity::Waiting(cause),
            state,
            stack,
            is_estimated,
            is_throttled,
            ..
        } = *self
        else {
            return None;
        };
        Some(WaitKind { cause, state, stack, is_estimated, is_throttled })
    }

    /// What of `time` has an estimated stack.
    pub fn estimated(&self, time: Nanos) -> Nanos {
        if self.is_estimated { time } else { Nanos::ZERO }
    }
}

#[derive(Default)]
pub struct Profile {
    rows: IndexMap<Key, Sums, FxBuildHasher>,
    /// What `--hide-idle` alone left out.
    pub hidden_idle: Nanos,
    /// Blocked time without a stack that the filters left out, and could not judge.
    pub unjudged: Nanos,
}

impl Profile {
    pub fn rows(&self) -> impl Iterator<Item = (Key, Sums)> + Clone {
        self.rows.iter().map(|(&key, &sums)| (key, sums))
    }

    pub fn waits(&self) -> impl Iterator<Item = (Key, WaitKind, Sums)> + Clone {
        self.rows().filter_map(|(key, sums)| Some((key, key.kind()?, sums)))
    }

    /// The blocked time that has no value for its facet, and all blocked time.
    pub fn without_facet(&self) -> (Nanos, Nanos) {
        let time = |only_bare: bool| {
            let rows = self.rows().filter(|(key, _)| !only_bare || key.facet.is_none());
            rows.map(|(_, sums)| sums.blocked.time).sum()
        };
        (time(true), time(false))
    }

    /// Keeps the parts that the selection passes.
    pub fn add_waits(&mut self, selection: &Selection, mut key: Key, kind: WaitKind, sums: Sums) {
        let passed = selection.parts(kind);
        if passed.is_hidden_idle {
            self.hidden_idle += sums.blocked.time;
        } else if !passed.blocked && kind.stack.is_none() {
            self.unjudged += sums.blocked.time;
        }
        if !passed.blocked && kind.cause == Cause::Slept {
            (key.activity, key.state) = (Activity::Waiting(Cause::Queued), State::RUNNABLE);
        }
        match (passed.blocked, passed.runnable) {
            (true, true) => self.add(key, sums),
            (true, false) => self.add(key, sums.blocked_part()),
            (false, true) => self.add(key, sums.runnable_part()),
            (false, false) => {}
        }
    }

    pub fn add(&mut self, key: Key, sums: Sums) {
        if sums != Sums::default() {
            *self.rows.entry(key).or_default() += sums;
        }
    }
}

pub fn profile(
    analysis: &Analysis,
    grouping: Grouping,
    facet: Option<Facet>,
) -> Result<Profile, Error> {
    let (selection, groups) = (&analysis.selection, &groups(analysis, grouping));
    let mut profile = Profile::default();
    match facet {
        Some(facet) => {
            profile =
                analysis.reduce(&Summing { catalog: analysis.catalog, selection, groups, facet })?
        }
        None => analysis.model.each_total(|(thread, kind, sums)| {
            if selection.has_thread(thread) {
                profile.add_waits(selection, Key::of_wait(groups[thread], kind, None), kind, sums);
            }
        })?,
    }
    if !analysis.filter.wants_only_waits() {
        add_running_and_lost(analysis, groups, &mut profile);
    }
    Ok(profile)
}

/// For each thread, the first of its group.
fn groups(analysis: &Analysis, grouping: Grouping) -> List<ThreadIx, ThreadIx> {
    let mut firsts = FxHashMap::default();
    let groups = analysis.catalog.threads.iter().map(|(at, thread)| {
        let process = match grouping {
            Grouping::Process if analysis.selection.has_thread(at) => Some(thread.process),
            Grouping::Recording if analysis.selection.has_thread(at) => None,
            _ => return at,
        };
        let recording = analysis.catalog.processes[thread.process].recording;
        *firsts.entry((recording, process, &thread.comm)).or_insert(at)
    });
    groups.collect()
}

struct Summing<'a> {
    catalog: &'a Catalog,
    selection: &'a Selection,
    groups: &'a List<ThreadIx, ThreadIx>,
    facet: Facet,
}

impl Reducer for Summing<'_> {
    type Part = FxHashMap<(ThreadIx, WaitKind, Option<FacetValue>), Sums>;
    type Output = Profile;

    fn part(&self, segment: &Segment) -> Self::Part {
        let mut rows = Self::Part::default();
        for whole in &segment.slices.waits {
            let Some(wait) = self.selection.candidate(whole, segment.window) else { continue };
            let facet = match self.facet {
                Facet::Object => segment.object(whole, self.catalog).map(FacetValue::Object),
                Facet::Waker => wait.waker().map(FacetValue::Waker),
                Facet::Preemptor => wait.preemptor().map(FacetValue::Preemptor),
                Facet::Peer => segment.socket(whole, self.catalog).map(FacetValue::Peer),
            };
            rows.entry((self.groups[wait.thread], wait.kind(), facet)).or_default().add(&wait);
        }
        rows
    }

    fn merge(&self, profile: &mut Profile, rows: Self::Part) {
        for ((thread, kind, facet), sums) in rows {
            profile.add_waits(self.selection, Key::of_wait(thread, kind, facet), kind, sums);
        }
    }
}

/// Samples tell where the running time went; how much there was is known exactly.
fn add_running_and_lost(
    analysis: &Analysis,
    groups: &List<ThreadIx, ThreadIx>,
    profile: &mut Profile,
) {
    let mut samples =
        Vec::from_iter(analysis.model.totals.cpu_samples.iter().map(|(&key, &sum)| (key, sum)));
    samples.sort_unstable();
    let mut verdicts = FxHashMap::default();
    let mut add = |thread, activity: Activity, stack, time, count| {
        let admits =
            || analysis.selection.admits_frames(analysis.stacks, stack, &[activity.marker(stack)]);
        if *verdicts.entry((activity, stack)).or_insert_with(admits) {
            let whole = Sum { time, count, ..Sum::default() };
            profile
                .add(Key::bare(groups[thread], activity, stack), Sums { whole, ..Sums::default() });
        }
    };
    for (at, thread) in analysis.threads() {
        let own = &samples[samples.partition_point(|((of, _), _)| *of < at)..];
        let own = &own[..own.partition_point(|((of, _), _)| *of == at)];
        let times = divide(thread.parts.on_cpu, own.iter().map(|(_, (period, _))| *period));
        for (time, &((_, stack), (_, count))) in times.zip(own) {
            add(at, Activity::Running, stack, time, count);
        }
        if own.is_empty() {
            add(at, Activity::Running, None, thread.parts.on_cpu, 0);
        }
        add(at, Activity::Lost, None, thread.parts.unknown, 0);
    }
}

/// In proportion to the weights. It rounds at the borders between the shares, which loses nothing.
fn divide(
    amount: Nanos,
    weights: impl Iterator<Item = Nanos> + Clone,
) -> impl Iterator<Item = Nanos> {
    let is_even = weights.clone().all(|weight| weight == Nanos::ZERO);
    let weights = weights.map(move |weight| if is_even { Nanos(1) } else { weight });
    let total = u128::from(weights.clone().sum::<Nanos>().0);
    let up_to =
        move |border: Nanos| (u128::from(amount.0) * u128::from(border.0) + total / 2) / total;
    weights.scan(Nanos::ZERO, move |border, weight| {
        let from = std::mem::replace(border, *border + weight);
        Some(Nanos((up_to(*border) - up_to(from)) as u64))
    })
}
