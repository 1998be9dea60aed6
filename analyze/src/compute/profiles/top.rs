//! Time summed by one key.

use std::cmp::Reverse;
use std::rc::Rc;

use indexmap::IndexMap;
use offtrace_format::{Nanos, Pid, Text, Tid};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::holders::HoldersReducer;
use super::profile::{self, Facet, FacetValue, Grouping, Profile};
use crate::base::error::Error;
use crate::base::ids::{ProcessIx, RecordingIx, ThreadIx};
use crate::compute::causes::context::Context;
use crate::compute::common::activity::{
    Activity, LOST, NO_WAKEUP, ON_CPU, RUN_QUEUE, THROTTLED, runnable_reason, weigh,
};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::{objects, pods, steps};
use crate::compute::why::step::Vocabulary;
use crate::ingest::slice::{Cause, Waker};
use crate::model::totals::{Sum, Sums};
use crate::query::choices::{By, Weight};
use crate::stacks::classify::reasons::ReasonIx;

/// What tells one row from another. A view fills in the fields that it sums by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub name: String,
    pub frames: Vec<Rc<str>>,
    pub reason: Option<ReasonIx>,
    pub thread: Option<ThreadIx>,
    pub process: Option<ProcessIx>,
    /// A waker, preemptor or holder, or the leader of a peer.
    pub actor: Option<(RecordingIx, Tid)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Amounts {
    pub sums: Sums,
    /// The time with this function as the leaf.
    pub own: Nanos,
    /// The time with an estimated stack.
    pub estimated: Nanos,
    /// The time with a holder that the lock did not name.
    pub inferred: Nanos,
}

pub struct Top {
    pub by: By,
    pub weight: Weight,
    /// The largest first.
    pub rows: Vec<(Key, Amounts)>,
    /// With those past the limit.
    pub row_count: usize,
    /// What the shares are of.
    pub total: Sum,
    /// What of an off-CPU total is unknown time.
    pub lost: Nanos,
    pub has_estimates: bool,
}

impl Top {
    pub fn share(&self, amounts: &Amounts) -> f64 {
        weigh(amounts.sums.whole, self.weight) as f64 / weigh(self.total, self.weight).max(1) as f64
    }

    pub fn shown_share(&self) -> f64 {
        let shown =
            self.rows.iter().map(|(_, of)| weigh(of.sums.whole, self.weight) as f64).sum::<f64>();
        (shown / weigh(self.total, self.weight).max(1) as f64).min(1.0)
    }
}

/// The profile that tells apart what `by` sums by.
pub fn profile_for(analysis: &Analysis, by: By) -> Result<Profile, Error> {
    let (grouping, facet) = match by {
        By::Thread => (Grouping::Thread, None),
        By::Process | By::Pod => (Grouping::Process, None),
        By::Object | By::Device => (Grouping::Process, Some(Facet::Object)),
        By::Waker => (Grouping::Recording, Some(Facet::Waker)),
        By::Preemptor => (Grouping::Recording, Some(Facet::Preemptor)),
        By::Peer => (Grouping::Recording, Some(Facet::Peer)),
        By::Holder => {
            let vocabulary = Vocabulary::new(analysis);
            let context = &Context::new(analysis, &vocabulary);
            return analysis.reduce(&HoldersReducer { context, selection: &analysis.selection });
        }
        By::Stack | By::Function | By::Reason | By::Host | By::Program => {
            (Grouping::Recording, None)
        }
    };
    profile::profile(analysis, grouping, facet)
}

pub fn top(analysis: &Analysis, profile: &Profile, by: By, weight: Weight, limit: usize) -> Top {
    let mut rows = IndexMap::<Key, Amounts, FxBuildHasher>::default();
    let (mut total, mut lost) = (Sum::default(), Nanos::ZERO);
    for (of, mut sums) in profile.rows().filter(|(key, _)| key.activity.has(weight)) {
        match of.activity {
            // Its count is of samples, which are not waits.
            Activity::Running => sums.whole.count = 0,
            Activity::Lost if weight == Weight::OffCpu => lost += sums.whole.time,
            _ => {}
        }
        total += split(analysis, (of, sums), by, &mut |key, sums, own| {
            if sums.whole.time > Nanos::ZERO {
                let row = rows.entry(key).or_default();
                row.sums += sums;
                row.own += own;
                row.estimated += of.estimated(sums.whole.time);
                if let Some(FacetValue::Holder(_, false)) = of.facet {
                    row.inferred += sums.whole.time;
                }
            }
        });
    }
    let mut rows = Vec::from_iter(rows);
    let size = |amounts: &Amounts| Reverse(weigh(amounts.sums.whole, weight));
    rows.sort_unstable_by(|a, b| (size(&a.1), &a.0).cmp(&(size(&b.1), &b.0)));
    let (row_count, has_estimates) =
        (rows.len(), rows.iter().any(|(_, of)| of.estimated > Nanos::ZERO));
    rows.truncate(limit);
    Top { by, weight, rows, row_count, total, lost, has_estimates }
}

/// Books a profile's row under its keys, and returns what it adds to the total.
fn split(
    analysis: &Analysis,
    (of, sums): (profile::Key, Sums),
    by: By,
    book: &mut dyn FnMut(Key, Sums, Nanos),
) -> Sum {
    let catalog = analysis.catalog;
    let named = |name: &str| Key { name: name.to_owned(), ..Key::default() };
    let (blocked, runnable) = (sums.blocked_part(), sums.runnable_part());
    let reason = || of.kind().map(|kind| analysis.reason(kind));
    let actor = |waker: Waker| {
        let name = analysis.waker_name(waker, reason().unwrap_or(ReasonIx::OTHER));
        let recording = catalog.process_of(of.thread).recording;
        Key {
            name,
            actor: catalog.tid_of(waker.actor).map(|tid| (recording, tid)),
            ..Key::default()
        }
    };
    let frames = || analysis.frames(of.activity, of.stack, false);
    let (comm, process) =
        (&catalog.threads[of.thread].comm, Some(catalog.threads[of.thread].process));
    let (key, sums) = match (by, of.facet) {
        (By::Stack, _) => {
            let frames = frames().into_iter().map(|label| label.text).collect();
            (Key { frames, reason: reason(), ..named(&comm.to_utf8()) }, sums)
        }
        (By::Function, _) => {
            let (labels, mut seen) = (frames(), FxHashSet::default());
            let has_slept = of.activity == Activity::Waiting(Cause::Slept);
            let own = if has_slept { sums.blocked.time } else { sums.whole.time };
            for (height, label) in
                labels.iter().rev().enumerate().filter(|(_, of)| seen.insert(&*of.text))
            {
                book(named(&label.text), sums, if height == 0 { own } else { Nanos::ZERO });
            }
            if has_slept {
                book(named(RUN_QUEUE), runnable, sums.runnable.time);
            }
            return sums.whole;
        }
        _ if of.activity == Activity::Lost => (named(LOST), sums),
        (By::Thread, _) => {
            (Key { thread: Some(of.thread), process, ..named(&comm.to_utf8()) }, sums)
        }
        (By::Program, _) => (named(&steps::program(catalog, catalog.process_of(of.thread))), sums),
        (By::Process, _) => {
            let name = catalog.process_name(catalog.process_of(of.thread));
            (Key { process, ..named(&name.to_utf8()) }, sums)
        }
        (By::Pod, _) => (
            named(&pods::of_process(catalog.process_of(of.thread)).unwrap_or("[no pod]".into())),
            sums,
        ),
        (By::Device, facet) => {
            let recording = catalog.process_of(of.thread).recording;
            let object =
                if let Some(FacetValue::Object(object)) = facet { Some(object) } else { None };
            if !matches!(reason(), Some(ReasonIx::DISK | ReasonIx::PAGE_FAULT)) {
                return Sum::default();
            }
            let name = catalog.device(recording, object).map_or("[unknown]".into(), Text::to_utf8);
            let host = catalog
                .has_many_hosts()
                .then(|| format!(" on {}", catalog.host_of(of.thread).to_utf8()));
            (named(&(name + &host.unwrap_or_default())), blocked)
        }
        (By::Host, _) => (named(&catalog.host_of(of.thread).to_utf8()), sums),
        (By::Reason, _) => {
            let Some((reason, kind)) = reason().zip(of.kind()) else {
                book(named(ON_CPU), sums, Nanos::ZERO);
                return sums.whole;
            };
            book(named(analysis.classifier.name(reason)), blocked, Nanos::ZERO);
            book(named(analysis.classifier.name(runnable_reason(kind))), runnable, Nanos::ZERO);
            return Sum { count: sums.blocked.count + sums.runnable.count, ..sums.whole };
        }
        (By::Object, Some(FacetValue::Object(object))) => {
            let name = objects::full_name(catalog, catalog.threads[of.thread].process, object);
            let process = process.filter(|_| !objects::is_shared(catalog, object));
            (Key { process, name, ..Key::default() }, blocked)
        }
        (By::Object, _) => (named("[no object]"), blocked),
        (By::Waker, Some(FacetValue::Waker(waker))) => (actor(waker), blocked),
        (By::Waker, _) => (named(NO_WAKEUP), blocked),
        (By::Holder, Some(FacetValue::Holder(by, _))) => {
            (actor(Waker { actor: by, stack: None }), blocked)
        }
        (By::Holder, _) => (named("[unknown]"), blocked),
        (By::Peer, Some(FacetValue::Peer(socket))) => {
            let ((name, pid), recording) = (
                objects::peer_name(catalog, of.thread, socket),
                catalog.process_of(of.thread).recording,
            );
            (
                Key { name, actor: pid.map(|pid| (recording, Pid::leader(pid))), ..Key::default() },
                blocked,
            )
        }
        (By::Peer, _) => (named("[no peer]"), blocked),
        (By::Preemptor, Some(FacetValue::Preemptor(by))) => {
            (actor(Waker { actor: by, stack: None }), sums)
        }
        (By::Preemptor, _) if of.activity == Activity::Waiting(Cause::Preempted) => {
            (named(if of.is_throttled { THROTTLED } else { "[unknown]" }), sums)
        }
        (By::Preemptor, _) => return Sum::default(),
    };
    book(key, sums, Nanos::ZERO);
    sums.whole
}
