//! What fits on one screen: time by reason, the largest places of waiting, and what is behind them.

use std::cmp::Reverse;

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::FxHashSet;

use super::analysis::Analysis;
use super::longest::{Extremes, is_stall};
use super::profile::Profile;
use super::why::chains::HeadRow;
use super::why::step::{Step, Vocabulary};
use crate::base::ids::{NameIx, SignatureIx, ThreadIx};
use crate::base::words::share;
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

/// The blocked waits of threads of one name that look alike.
pub struct Hotspot {
    pub name: NameIx,
    pub signature: SignatureIx,
    pub sum: Sum,
    pub estimated: Nanos,
    pub thread_count: usize,
    /// Of the observed time of its threads.
    pub share_of_threads: f64,
    pub behind: Behind,
}

pub enum Behind {
    NotAsked,
    /// What ends such a wait is the shutdown, which explains nothing.
    ParkedOrHung,
    Heads(Vec<HeadRow>),
}

pub struct Summary {
    pub thread_count: usize,
    pub observed: Nanos,
    pub uses: Vec<(TimeUse, Nanos)>,
    /// The largest first.
    pub hotspots: Vec<Hotspot>,
    pub extremes: Extremes,
}

impl Summary {
    /// All that needs no single waits. `profile` is by thread.
    pub fn outline(analysis: &Analysis, vocabulary: &Vocabulary, profile: &Profile) -> Self {
        let parts = analysis.parts();
        let mut hotspots = choose(hotspots(analysis, vocabulary, profile), parts.total());
        // The largest is explained, and the largest that is not one long wait.
        let recurrent = hotspots.iter().position(Hotspot::is_recurrent);
        for rank in [0].into_iter().chain(recurrent) {
            let Some(hotspot) = hotspots.get_mut(rank) else { continue };
            let is_parked = recurrent.is_some()
                && !hotspot.is_recurrent()
                && !is_stall(vocabulary.signature(hotspot.signature).reason)
                && hotspot.share_of_threads > 0.9;
            if is_parked {
                hotspot.behind = Behind::ParkedOrHung;
            } else if analysis.model.counts.wakeups > 0 {
                hotspot.behind = Behind::Heads(Vec::new());
            }
        }
        Self {
            thread_count: analysis.threads().count(),
            observed: parts.total(),
            uses: uses(analysis, profile, parts),
            hotspots,
            extremes: Extremes::default(),
        }
    }

    /// The first steps whose heads it needs. They are two at most.
    pub fn watched(&self) -> Vec<Step> {
        let asked = self.hotspots.iter().filter(|of| matches!(of.behind, Behind::Heads(_)));
        asked.map(|hotspot| Step::Blocked(hotspot.name, hotspot.signature)).collect()
    }

    pub fn complete(mut self, heads: [Vec<HeadRow>; 2], extremes: Extremes) -> Self {
        let asked = self.hotspots.iter_mut().filter(|of| matches!(of.behind, Behind::Heads(_)));
        asked.zip(heads).for_each(|(hotspot, heads)| hotspot.behind = Behind::Heads(heads));
        let wait = extremes.wait.filter(|&wait| Some(wait) != extremes.stall);
        Self { extremes: Extremes { wait, ..extremes }, ..self }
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
        times[ReasonIx::CPU.0] += sums.runnable.time;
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
fn hotspots(analysis: &Analysis, vocabulary: &Vocabulary, profile: &Profile) -> Vec<Hotspot> {
    let mut sums = IndexMap::<_, (Sum, Nanos, FxHashSet<ThreadIx>)>::new();
    for (key, kind, Sums { blocked, .. }) in profile.waits() {
        if let Some(&signature) = vocabulary.kinds.get(&kind)
            && vocabulary.signature(signature).reason != ReasonIx::IDLE
        {
            let (sum, estimated, threads) =
                sums.entry((vocabulary.threads[key.thread], signature)).or_default();
            *sum += blocked;
            *estimated += key.estimated(blocked.time);
            threads.insert(key.thread);
        }
    }
    let hotspots = sums.into_iter().map(|((name, signature), (sum, estimated, threads))| {
        let observed =
            threads.iter().map(|&at| analysis.catalog.threads[at].observed.length()).sum();
        let (thread_count, share_of_threads) = (threads.len(), share(sum.time, observed));
        Hotspot {
            name,
            signature,
            sum,
            estimated,
            thread_count,
            share_of_threads,
            behind: Behind::NotAsked,
        }
    });
    let mut hotspots = Vec::from_iter(hotspots.filter(|hotspot| hotspot.sum.time > Nanos::ZERO));
    hotspots.sort_by_key(|hotspot| (Reverse(hotspot.sum.time), hotspot.name, hotspot.signature));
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
