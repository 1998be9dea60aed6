//! What fits on one screen: the findings, time by reason, and the largest places of waiting.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::FxHashSet;

use crate::base::ids::{PoolIx, SignatureIx, ThreadIx};
use crate::base::words::share;
use crate::compute::common::activity::runnable_reason;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::findings::diagnosis::Diagnosis;
use crate::compute::findings::finding::Finding;
use crate::compute::findings::hangs::quiet::Quiet;
use crate::compute::findings::trigger::Fired;
use crate::compute::path::jobs::Jobs;
use crate::compute::profiles::profile::Profile;
use crate::compute::tables::longest::Extremes;
use crate::compute::why::step::Vocabulary;
use crate::model::catalog::Parts;
use crate::model::totals::{Sum, Sums};
use crate::stacks::classify::reasons::ReasonIx;

const MAX_HOTSPOTS: usize = 5;
const MAX_RECURRENT_HOTSPOTS: usize = 3;
/// Smaller reasons and hotspots are not worth a line.
const MIN_SHARE: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUse {
    Waiting(ReasonIx),
    FilteredOut,
    Running,
    Unknown,
}

/// The blocked waits of one pool that look alike.
pub struct Hotspot {
    pub pool: PoolIx,
    pub signature: SignatureIx,
    pub sum: Sum,
    pub estimated: Nanos,
    pub thread_count: usize,
    /// Of the observed time of its threads.
    pub share_of_threads: f64,
}

pub struct Summary {
    /// The worst first.
    pub findings: Vec<Finding>,
    pub fired: Option<Fired>,
    /// What set the wall time of a launched command that ran others.
    pub jobs: Option<Jobs>,
    pub quiet: Option<Quiet>,
    /// The tasks of the programs' own runtimes, whose waits the kernel does not see.
    pub hidden_tasks: BTreeSet<&'static str>,
    pub thread_count: usize,
    pub parts: Parts,
    pub uses: Vec<(TimeUse, Nanos)>,
    /// The largest first.
    pub hotspots: Vec<Hotspot>,
    pub extremes: Extremes,
}

impl Summary {
    /// All that needs no single waits. `profile` is by thread.
    pub fn outline(
        analysis: &Analysis,
        vocabulary: &Vocabulary,
        pools: &Pools,
        profile: &Profile,
    ) -> Self {
        let parts = analysis.parts();
        let stacks = FxHashSet::from_iter(profile.waits().filter_map(|(key, ..)| key.stack));
        Self {
            findings: Vec::new(),
            fired: None,
            jobs: None,
            quiet: None,
            hidden_tasks: stacks
                .into_iter()
                .filter_map(|it| analysis.classifier.hides_tasks(it))
                .collect(),
            thread_count: analysis.threads().count(),
            parts,
            uses: uses(analysis, profile, parts),
            hotspots: choose(hotspots(analysis, vocabulary, pools, profile), parts.total()),
            extremes: Extremes::default(),
        }
    }

    /// So many, the largest first. Those of parked threads are the first to go.
    pub fn leading_hotspots(&self, limit: usize) -> impl Iterator<Item = &Hotspot> {
        let recurrent = self.hotspots.iter().filter(|it| it.is_recurrent()).count();
        let mut room = limit.saturating_sub(recurrent);
        let fits = move |it: &&Hotspot| {
            it.is_recurrent() || room.checked_sub(1).map(|left| room = left).is_some()
        };
        self.hotspots.iter().filter(fits).take(limit)
    }

    pub fn complete(
        self,
        analysis: &Analysis,
        mut diagnosis: Diagnosis,
        jobs: Option<Jobs>,
    ) -> Self {
        diagnosis.add_steps(analysis, jobs.as_ref());
        let Diagnosis { findings, fired, extremes, quiet } = diagnosis;
        let wait = extremes.wait.filter(|&wait| Some(wait) != extremes.stall);
        Self { findings, fired, jobs, quiet, extremes: Extremes { wait, ..extremes }, ..self }
    }
}

impl Hotspot {
    /// Its threads come back to it, and are not just parked there.
    fn is_recurrent(&self) -> bool {
        self.sum.count > 4 * self.thread_count as u64
    }
}

fn uses(analysis: &Analysis, profile: &Profile, parts: Parts) -> Vec<(TimeUse, Nanos)> {
    let mut times = vec![Nanos::ZERO; analysis.classifier.reasons.names().len()];
    for (_, kind, sums) in profile.waits() {
        times[analysis.reason(kind).0] += sums.blocked.time;
        times[runnable_reason(kind).0] += sums.runnable.time;
    }
    let filtered_out = parts.off_cpu() - times.iter().copied().sum();
    let mut uses =
        Vec::from_iter((0..).map(|reason| TimeUse::Waiting(ReasonIx(reason))).zip(times));
    uses.sort_by_key(|&(of, time)| (of == TimeUse::Waiting(ReasonIx::IDLE), Reverse(time)));
    uses.extend([(TimeUse::FilteredOut, filtered_out), (TimeUse::Running, parts.on_cpu)]);
    uses.retain(|&(_, time)| share(time, parts.total()) >= MIN_SHARE);
    uses.extend((parts.unknown > Nanos::ZERO).then_some((TimeUse::Unknown, parts.unknown)));
    uses
}

/// All that are not idle, the largest first.
fn hotspots(
    analysis: &Analysis,
    vocabulary: &Vocabulary,
    pools: &Pools,
    profile: &Profile,
) -> Vec<Hotspot> {
    let mut sums = IndexMap::<_, (Sum, Nanos, FxHashSet<ThreadIx>)>::new();
    for (key, kind, Sums { blocked, .. }) in profile.waits() {
        if let Some(&signature) = vocabulary.kinds.get(&kind)
            && vocabulary.signature(signature).reason != ReasonIx::IDLE
        {
            let (sum, estimated, threads) =
                sums.entry((pools.of(key.thread), signature)).or_default();
            *sum += blocked;
            *estimated += key.estimated(blocked.time);
            threads.insert(key.thread);
        }
    }
    let hotspots = sums.into_iter().map(|((pool, signature), (sum, estimated, threads))| {
        let observed =
            threads.iter().map(|&at| analysis.catalog.threads[at].observed.length()).sum();
        let (thread_count, share_of_threads) = (threads.len(), share(sum.time, observed));
        Hotspot { pool, signature, sum, estimated, thread_count, share_of_threads }
    });
    let mut hotspots = Vec::from_iter(hotspots.filter(|hotspot| hotspot.sum.time > Nanos::ZERO));
    hotspots.sort_by_key(|hotspot| (Reverse(hotspot.sum.time), hotspot.pool, hotspot.signature));
    hotspots
}

/// Threads that are parked must not push out the places where the work waits.
fn choose(hotspots: Vec<Hotspot>, observed: Nanos) -> Vec<Hotspot> {
    let is_notable = |rank: usize| share(hotspots[rank].sum.time, observed) >= MIN_SHARE;
    let recurrent = (0..hotspots.len()).filter(|&rank| hotspots[rank].is_recurrent()).enumerate();
    let recurrent =
        recurrent.filter(|&(nth, rank)| nth == 0 || is_notable(rank)).map(|(_, rank)| rank);
    let mut chosen: Vec<usize> = recurrent.take(MAX_RECURRENT_HOTSPOTS).collect();
    let others = (0..hotspots.len()).filter(|rank| !chosen.contains(rank) && is_notable(*rank));
    chosen.extend(Vec::from_iter(others.take(MAX_HOTSPOTS - chosen.len())));
    let ranked = hotspots.into_iter().enumerate();
    ranked.filter(|(rank, _)| chosen.contains(rank)).map(|(_, hotspot)| hotspot).collect()
}
