//! What the filters come to: which threads, waits and parts of waits count. Every view asks here.

use std::ops::RangeInclusive;

use offtrace_format::{Nanos, State, Text};
use rustc_hash::FxHashMap;

use super::activity::{Activity, ESTIMATED, MARKERS, RUN_QUEUE, THROTTLED, runnable_reason};
use super::pods;
use crate::base::error::Error;
use crate::base::ids::{List, RecordingIx, StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::ingest::slice::{Cause, Run, Slice, Unknown, Wait, WaitKind};
use crate::model::catalog::{Catalog, Recording};
use crate::model::segment::Segment;
use crate::model::store::Model;
use crate::query::options::Filter;
use crate::query::pattern::{Matcher, Pattern};
use crate::stacks::classify::classifier::Classifier;
use crate::stacks::classify::reasons::{ReasonIx, Reasons};
use crate::stacks::symbolize::functions::Function;
use crate::stacks::symbolize::labels::TRUNCATED;
use crate::stacks::symbolize::symbolizer::Stacks;

/// Plain tables, which the workers of a scan share.
pub struct Selection {
    threads: List<ThreadIx, bool>,
    lengths: RangeInclusive<Nanos>,
    /// `None` if every kind passes whole.
    kinds: Option<FxHashMap<WaitKind, Passed>>,
    reasons: Vec<ReasonIx>,
    focus: Option<Matcher>,
    ignore: Option<Matcher>,
    selects_waits: bool,
}

/// Which parts of a wait pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Passed {
    pub blocked: bool,
    pub runnable: bool,
    /// The blocked part would pass, but for `--hide-idle`.
    pub is_hidden_idle: bool,
}

/// Finds what is wrong with the filters whatever the trace is. Returns the lengths that pass.
pub fn check(filter: &Filter, reasons: &Reasons) -> Result<RangeInclusive<Nanos>, Error> {
    filter.reasons.iter().try_for_each(|reason| reasons.find(reason).map(drop))?;
    let lengths = filter.min.unwrap_or_default()..=filter.max.unwrap_or(Nanos::MAX);
    if lengths.is_empty() {
        return Err(Error::Usage("--min is above --max, so no wait can match".into()));
    }
    Ok(lengths)
}

impl Selection {
    /// A pattern that is a pasted name is looked for in all of `sides`.
    pub fn new(
        filter: &Filter,
        model: &Model,
        classifier: &Classifier,
        sides: &[(&Model, Stacks)],
    ) -> Result<Self, Error> {
        let for_frames = |pattern: &Pattern| {
            let functions = sides.iter().flat_map(|(_, stacks)| stacks.all_functions());
            pattern
                .resolve(functions.flat_map(Function::spellings).chain(MARKERS.map(String::from)))
        };
        let reasons = filter.reasons.iter().map(|reason| classifier.reasons.find(reason));
        let mut selection = Self {
            threads: select_threads(filter, &model.catalog, sides)?,
            lengths: model.scope.lengths.clone(),
            kinds: None,
            reasons: reasons.collect::<Result<_, _>>()?,
            focus: filter.focus.as_ref().map(for_frames).transpose()?,
            ignore: filter.ignore.as_ref().map(for_frames).transpose()?,
            selects_waits: filter.wants_only_waits() || filter.focus.is_some(),
        };
        if filter.looks_at_samples() {
            let judge = |&kind| (kind, selection.judge(kind, filter, classifier));
            selection.kinds = Some(model.totals.kinds.iter().map(judge).collect());
        }
        Ok(selection)
    }

    #[inline]
    pub fn has_thread(&self, thread: ThreadIx) -> bool {
        self.threads[thread]
    }

    /// No filter asks for something that only a wait has.
    pub fn admits_running(&self) -> bool {
        !self.selects_waits
    }

    /// Some wait that a quota held back passes, or none was mostly that.
    pub fn admits_throttling(&self) -> bool {
        let mut kinds = self.kinds.iter().flatten();
        self.admits_running() || kinds.any(|(kind, passed)| kind.is_throttled && passed.runnable)
    }

    pub fn asks_for(&self, reason: ReasonIx) -> bool {
        self.reasons.contains(&reason)
    }

    #[inline]
    pub fn parts(&self, kind: WaitKind) -> Passed {
        match &self.kinds {
            None => Passed { blocked: true, runnable: true, is_hidden_idle: false },
            Some(kinds) => kinds.get(&kind).copied().unwrap_or_default(),
        }
    }

    /// The wait within the window, if its thread and its length pass.
    #[inline]
    pub fn candidate(&self, wait: &Wait, window: Interval) -> Option<Wait> {
        let wait = wait.within(window).filter(|wait| self.has_thread(wait.thread))?;
        self.lengths.contains(&wait.length()).then_some(wait)
    }

    /// The wait, cut down to the parts that pass.
    #[inline]
    pub fn apply(&self, wait: &Wait, window: Interval) -> Option<Wait> {
        let mut wait = self.candidate(wait, window)?;
        let passed = self.parts(wait.kind());
        if !passed.runnable {
            wait.end = wait.ready;
        }
        if !passed.blocked && wait.cause == Cause::Slept {
            (wait.start, wait.cause) = (wait.ready, Cause::Queued);
            (wait.state, wait.object) = (State::RUNNABLE, None);
        }
        (wait.start < wait.end).then_some(wait)
    }

    pub fn waits(&self, segment: &Segment) -> impl Iterator<Item = Wait> {
        segment.slices.waits.iter().filter_map(|wait| self.apply(wait, segment.window))
    }

    /// The same, with the file, pipe or socket behind each descriptor.
    pub fn named_waits(&self, segment: &Segment, catalog: &Catalog) -> impl Iterator<Item = Wait> {
        segment.slices.waits.iter().filter_map(|whole| {
            let wait = self.apply(whole, segment.window)?;
            Some(Wait { object: wait.object.and_then(|_| segment.object(whole, catalog)), ..wait })
        })
    }

    /// The selected waits, and the runs and unknown time of the selected threads, by their ends.
    pub fn slices(&self, segment: &Segment) -> impl Iterator<Item = Slice> {
        self.slices_with(segment, |wait| self.apply(wait, segment.window))
    }

    /// The same with all waits of the selected threads.
    pub fn unfiltered_slices(&self, segment: &Segment) -> impl Iterator<Item = Slice> {
        self.slices_with(segment, |wait| {
            wait.within(segment.window).filter(|it| self.has_thread(it.thread))
        })
    }

    fn slices_with(
        &self,
        segment: &Segment,
        select: impl Fn(&Wait) -> Option<Wait>,
    ) -> impl Iterator<Item = Slice> {
        let (all, window) = (&segment.slices, segment.window);
        let ends =
            all.waits.iter().map(|wait| wait.end).chain(all.runs.iter().map(|run| run.time.end));
        let mut order: Vec<(Nanos, usize)> =
            ends.chain(all.unknown.iter().map(|unknown| unknown.time.end)).zip(0..).collect();
        order.sort_unstable();
        let clip = move |thread, time: Interval| {
            Some(time.within(window)).filter(|time| !time.is_empty() && self.has_thread(thread))
        };
        order.into_iter().filter_map(move |(_, position)| {
            let Some(position) = position.checked_sub(all.waits.len()) else {
                return select(&all.waits[position]).map(Slice::Wait);
            };
            if let Some(&run) = all.runs.get(position) {
                return Some(Slice::Run(Run { time: clip(run.thread, run.time)?, ..run }));
            }
            let Unknown { thread, time } = all.unknown[position - all.runs.len()];
            Some(Slice::Unknown(Unknown { thread, time: clip(thread, time)? }, None))
        })
    }

    /// Whether `--focus` and `--ignore` pass a stack that is shown with `markers`.
    pub fn admits_frames(
        &self,
        stacks: Stacks,
        stack: Option<StackIx>,
        markers: &[Option<&str>],
    ) -> bool {
        let has = |matcher: &Matcher| {
            let truncated = || stack.filter(|&stack| stacks.is_truncated(stack)).map(|_| TRUNCATED);
            let markers = || markers.iter().copied().chain([truncated()]).flatten();
            stack.is_some_and(|stack| {
                stacks.functions_of(stack).any(|function| function.matches(matcher))
            }) || matcher.is_about_output() && markers().any(|marker| matcher.is_match(marker))
        };
        self.focus.as_ref().is_none_or(has) && !self.ignore.as_ref().is_some_and(has)
    }

    fn judge(&self, kind: WaitKind, filter: &Filter, classifier: &Classifier) -> Passed {
        let own = Activity::Waiting(kind.cause).marker(kind.stack);
        // A reason that refines another passes under both names.
        let admits = |state, reasons: [ReasonIx; 2], [first, second]: [Option<&str>; 2]| {
            let markers = [own, kind.is_estimated.then_some(ESTIMATED), first, second];
            (filter.states.is_empty() || filter.states.contains(&state))
                && (self.reasons.is_empty() || reasons.iter().any(|&it| self.asks_for(it)))
                && self.admits_frames(classifier.stacks, kind.stack, &markers)
        };
        let has_slept = kind.cause == Cause::Slept;
        let reasons = match has_slept && (filter.hide_idle || !self.reasons.is_empty()) {
            true => [Classifier::reason, Classifier::broad_reason]
                .map(|reason| reason(classifier, kind.stack, kind.state)),
            false => [ReasonIx::OTHER; 2],
        };
        let blocked = has_slept && admits(kind.state, reasons, [None; 2]);
        let is_hidden_idle = blocked && filter.hide_idle && reasons[0] == ReasonIx::IDLE;
        let markers = [has_slept.then_some(RUN_QUEUE), kind.is_throttled.then_some(THROTTLED)];
        let runnable = admits(State::RUNNABLE, [runnable_reason(kind), ReasonIx::CPU], markers);
        Passed { blocked: blocked && !is_hidden_idle, runnable, is_hidden_idle }
    }
}

fn select_threads(
    filter: &Filter,
    catalog: &Catalog,
    sides: &[(&Model, Stacks)],
) -> Result<List<ThreadIx, bool>, Error> {
    let catalogs = || sides.iter().map(|(model, _)| &model.catalog);
    let comms = catalogs().flat_map(|of| of.threads.values().map(|thread| thread.comm.to_utf8()));
    let titles =
        catalogs().flat_map(|of| of.processes.values().map(|own| of.title_or_name(own).to_utf8()));
    let comm = filter.comm.as_ref().map(|pattern| pattern.resolve(comms)).transpose()?;
    let cmdline = filter.cmdline.as_ref().map(|pattern| pattern.resolve(titles)).transpose()?;
    let matches = |matcher: &Option<Matcher>, text: &Text| {
        matcher.as_ref().is_none_or(|matcher| matcher.is_match(&text.to_utf8()))
    };
    let is_wanted = |recording: &Recording| {
        let id = recording.header.recording.to_string();
        filter.recording.as_ref().is_none_or(|wanted| id.starts_with(&wanted.to_lowercase()))
    };
    let recordings: List<RecordingIx, bool> = catalog.recordings.values().map(is_wanted).collect();
    let passes = catalog.threads.values().map(|thread| {
        let process = &catalog.processes[thread.process];
        let is_in =
            |wanted: &String| process.cgroup.as_ref().is_some_and(|own| is_within(own, wanted));
        (!thread.observed.is_empty() || !filter.has_window())
            && (filter.pids.is_empty() || filter.pids.contains(&process.pid))
            && (filter.tids.is_empty() || filter.tids.contains(&thread.tid))
            && matches(&comm, &thread.comm)
            && matches(&cmdline, catalog.title_or_name(process))
            && filter.cgroup.as_ref().is_none_or(is_in)
            && filter.pod.as_ref().is_none_or(|name| {
                process.container.as_ref().is_some_and(|own| own.is_called(name))
                    || pods::of_process(process).as_deref() == Some(name.trim())
            })
            && recordings[process.recording]
    });
    Ok(passes.collect())
}

/// `wanted` may be typed with or without the mount point and the slashes at its ends.
fn is_within(own: &Text, wanted: &str) -> bool {
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup/perf_event", "/sys/fs/cgroup"];
    let wanted = mounts.iter().find_map(|mount| wanted.strip_prefix(mount)).unwrap_or(wanted);
    let own = own.to_utf8();
    let mut own = own.split('/').filter(|part| !part.is_empty());
    wanted.split('/').filter(|part| !part.is_empty()).all(|part| own.next() == Some(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_holds_its_descendants_and_not_its_namesakes() {
        let own = Text::from("/system.slice/db.service/main");
        for wanted in
            ["/", "system.slice", "/system.slice/db.service/", "/sys/fs/cgroup/system.slice"]
        {
            assert!(is_within(&own, wanted), "{wanted}");
        }
        for wanted in ["/system", "db.service", "/system.slice/db.service/main/more"] {
            assert!(!is_within(&own, wanted), "{wanted}");
        }
    }
}
