//! What every computation starts from, and the way to run one over the segments.

use rustc_hash::FxHashMap;

use super::activity::{Activity, ESTIMATED, runnable_reason};
use super::selection::Selection;
use crate::base::error::Error;
use crate::base::ids::{StackIx, ThreadIx};
use crate::ingest::slice::{Actor, Cause, Slice, Wait, WaitKind, Waker};
use crate::model::catalog::{Catalog, Parts, Sleeps, Thread};
use crate::model::segment::Segment;
use crate::model::store::Model;
use crate::query::options::Filter;
use crate::stacks::classify::classifier::Classifier;
use crate::stacks::classify::reasons::{Interrupt, ReasonIx};
use crate::stacks::symbolize::labels::Label;
use crate::stacks::symbolize::symbolizer::Stacks;

/// The model, its stacks and one selection.
pub struct Analysis<'a> {
    pub model: &'a Model,
    pub catalog: &'a Catalog,
    pub stacks: Stacks<'a>,
    pub classifier: Classifier<'a>,
    pub filter: &'a Filter,
    pub selection: Selection,
}

/// A computation over single waits. A pair of them is one too, and shares the reading.
pub trait Reducer: Sync {
    type Part: Send;
    type Output: Default;

    /// Runs in parallel.
    fn part(&self, segment: &Segment) -> Self::Part;

    /// The parts come from the last segment to the first.
    fn merge(&self, output: &mut Self::Output, part: Self::Part);
}

impl<A: Reducer, B: Reducer> Reducer for (&A, &B) {
    type Part = (A::Part, B::Part);
    type Output = (A::Output, B::Output);

    fn part(&self, segment: &Segment) -> Self::Part {
        (self.0.part(segment), self.1.part(segment))
    }

    fn merge(&self, output: &mut Self::Output, part: Self::Part) {
        self.0.merge(&mut output.0, part.0);
        self.1.merge(&mut output.1, part.1);
    }
}

impl<'a> Analysis<'a> {
    /// `sides` are all that the same filters apply to: this one, and the other in a comparison.
    pub fn new(
        filter: &'a Filter,
        (model, stacks): (&'a Model, Stacks<'a>),
        sides: &[(&Model, Stacks)],
    ) -> Result<Self, Error> {
        let classifier = Classifier::new(stacks, &Vec::from_iter(sides.iter().map(|side| side.1)))?;
        let selection = Selection::new(filter, model, &classifier, sides)?;
        Ok(Self { model, catalog: &model.catalog, stacks, classifier, filter, selection })
    }

    pub fn reduce<R: Reducer>(&self, reducer: &R) -> Result<R::Output, Error> {
        let mut output = R::Output::default();
        self.model.scan_backward(
            |segment| reducer.part(segment),
            |part| reducer.merge(&mut output, part),
        )?;
        Ok(output)
    }

    /// Hands out the selected waits, with their objects named, in the order of their ends.
    pub fn each_wait(&self, mut take: impl FnMut(Wait) -> Result<(), Error>) -> Result<(), Error> {
        self.model.scan_forward(|segment| {
            self.selection.named_waits(segment, self.catalog).try_for_each(&mut take)
        })
    }

    /// Hands out the selected waits, and the runs and unknown time of the selected threads. Those
    /// of one thread come in time order.
    pub fn each_slice(
        &self,
        mut take: impl FnMut(Slice) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.model.scan_forward(|segment| self.selection.slices(segment).try_for_each(&mut take))
    }

    /// The selected ones.
    pub fn threads(&self) -> impl Iterator<Item = (ThreadIx, &'a Thread)> {
        self.catalog.threads.iter().filter(|&(at, _)| self.selection.has_thread(at))
    }

    pub fn has_wakeups(&self) -> bool {
        self.catalog.any_recording_has("wakeups") || self.model.counts.wakeups > 0
    }

    /// Summed over the selected threads.
    pub fn parts(&self) -> Parts {
        let mut sum = Parts::default();
        self.threads().for_each(|(_, thread)| sum += thread.parts);
        sum
    }

    /// Summed over the selected threads.
    pub fn sleeps(&self) -> Sleeps {
        let mut sum = Sleeps::default();
        self.threads().for_each(|(_, thread)| sum += thread.sleeps);
        sum
    }

    /// That of the blocked part, if there can be one.
    pub fn reason(&self, kind: WaitKind) -> ReasonIx {
        match kind.cause {
            Cause::Slept => self.classifier.reason(kind.stack, kind.state),
            Cause::Preempted | Cause::Queued => runnable_reason(kind),
        }
    }

    /// Something for each kind of wait, as a table that the workers of a scan can share.
    pub fn by_kind<T>(&self, mut value: impl FnMut(WaitKind) -> T) -> FxHashMap<WaitKind, T> {
        self.model.totals.kinds.iter().map(|&kind| (kind, value(kind))).collect()
    }

    /// A stack, with the frames that follow it or stand in for one.
    pub fn frames(
        &self,
        activity: Activity,
        stack: Option<StackIx>,
        is_estimated: bool,
    ) -> Vec<Label> {
        let labels = stack.map(|stack| self.stacks.labels(stack, activity == Activity::Running));
        let markers = is_estimated.then_some(ESTIMATED).into_iter().chain(activity.marker(stack));
        labels.into_iter().flatten().chain(markers.map(Label::marker)).collect()
    }

    /// `reason` is that of the wait that it ended.
    pub fn waker_name(&self, Waker { actor, stack }: Waker, reason: ReasonIx) -> String {
        match actor {
            Actor::Thread(at) => self.catalog.threads[at].comm.to_utf8(),
            Actor::Outsider(at) => match self.catalog.outsider(at).comm.to_utf8() {
                comm if comm.is_empty() => "[unknown thread]".into(),
                comm => comm,
            },
            Actor::Invisible => "[outside the PID namespace]".into(),
            Actor::Timer => Interrupt::Timer.label().into(),
            Actor::HardInterrupt | Actor::SoftInterrupt => {
                let by_stack = stack.and_then(|stack| self.classifier.interrupt(stack));
                by_stack
                    .unwrap_or(Interrupt::ending(reason, actor == Actor::SoftInterrupt))
                    .label()
                    .into()
            }
        }
    }
}
