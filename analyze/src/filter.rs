//! Decides which threads, waits and parts of waits count.

use std::cell::RefCell;

use offtrace_format::{Nanos, State, Text};

use crate::analysis::Analysis;
use crate::classify::{Classifier, ReasonIx};
use crate::index::{List, StackIx, ThreadIx};
use crate::symbolize::Stacks;
use crate::timeline::{Cause, Census, Detail, Wait};
use crate::{Error, Filter, Pattern};

pub struct Sieve {
    pub filter: Filter,
    reasons: Vec<ReasonIx>,
    lengths: std::ops::RangeInclusive<Nanos>,
    /// Any filter looks at states, reasons or stacks.
    pub is_choosy: bool,
    stack_verdicts: RefCell<List<StackIx, Option<bool>>>,
}

/// Which parts of a wait pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Passed {
    pub blocked: bool,
    pub runnable: bool,
    /// The blocked part would pass, but for `--hide-idle`.
    pub is_hidden_idle: bool,
}

impl Sieve {
    pub fn new(filter: &Filter, classifier: &Classifier) -> Result<Self, Error> {
        let lengths = filter.min.unwrap_or_default()..=filter.max.unwrap_or(Nanos::MAX);
        if lengths.is_empty() {
            return Err(Error::Usage("--min is above --max, so no wait can match".into()));
        } else if filter.from.unwrap_or_default() >= filter.until.unwrap_or(Nanos::MAX) {
            return Err(Error::Usage("--until must be later than --from".into()));
        }
        let reasons = filter.reasons.iter().map(|reason| classifier.find(reason));
        Ok(Self {
            filter: filter.clone(),
            reasons: reasons.collect::<Result<_, _>>()?,
            lengths,
            is_choosy: !filter.states.is_empty()
                || !filter.reasons.is_empty()
                || filter.hide_idle
                || filter.focus.is_some()
                || filter.ignore.is_some(),
            stack_verdicts: RefCell::default(),
        })
    }

    pub fn has_thread_filters(&self) -> bool {
        let Filter { pids, tids, comm, cmdline, cgroup, .. } = &self.filter;
        !pids.is_empty()
            || !tids.is_empty()
            || comm.is_some()
            || cmdline.is_some()
            || cgroup.is_some()
    }

    /// Whether a filter asks for something that only a wait has: a state, a reason or a length.
    pub fn wants_only_waits(&self) -> bool {
        let Filter { states, reasons, min, max, .. } = &self.filter;
        !states.is_empty() || !reasons.is_empty() || min.is_some() || max.is_some()
    }

    pub fn has_wait_filters(&self) -> bool {
        self.is_choosy || self.wants_only_waits()
    }

    pub fn asks_for(&self, reason: ReasonIx) -> bool {
        self.reasons.contains(&reason)
    }

    pub fn admits_thread(&self, census: &Census, at: ThreadIx) -> bool {
        let Filter { pids, tids, comm, cmdline, cgroup, from, until, .. } = &self.filter;
        let (thread, process) = (&census.threads[at], census.process_of(at));
        let matches = |pattern: &Option<Pattern>, text: &Text| {
            pattern.as_ref().is_none_or(|pattern| pattern.is_match(&text.to_utf8()))
        };
        // A process that ended before its command line was read still has its name.
        let title = process.title.as_deref().unwrap_or(&census.threads[process.leader].comm);
        let is_in =
            |wanted: &String| process.cgroup.as_ref().is_some_and(|own| is_within(own, wanted));
        (thread.observed.length() > Nanos::ZERO || from.is_none() && until.is_none())
            && (pids.is_empty() || pids.contains(&process.pid))
            && (tids.is_empty() || tids.contains(&thread.tid))
            && matches(comm, &thread.comm)
            && matches(cmdline, title)
            && cgroup.as_ref().is_none_or(is_in)
    }

    #[inline]
    pub fn admits_length(&self, length: Nanos) -> bool {
        self.lengths.contains(&length)
    }

    pub fn admits_stack(&self, stacks: &Stacks, stack: Option<StackIx>) -> bool {
        let Filter { focus, ignore, .. } = &self.filter;
        let Some(stack) = stack.filter(|_| focus.is_some() || ignore.is_some()) else {
            return focus.is_none();
        };
        *self.stack_verdicts.borrow_mut().entry(stack).get_or_insert_with(|| {
            let has = |pattern: &Pattern| {
                stacks.all_functions(stack).any(|of| pattern.is_match(&of.name))
            };
            focus.as_ref().is_none_or(has) && !ignore.as_ref().is_some_and(has)
        })
    }

    #[inline]
    pub fn parts(&self, analysis: &Analysis, stack: Option<StackIx>, state: State) -> Passed {
        if !self.is_choosy {
            return Passed { blocked: true, runnable: true, is_hidden_idle: false };
        } else if !self.admits_stack(&analysis.stacks, stack) {
            return Passed::default();
        }
        let states = &self.filter.states;
        let admits = |state, reason| {
            (states.is_empty() || states.contains(&state))
                && (self.reasons.is_empty() || self.reasons.contains(&reason))
        };
        let needs_reason = self.filter.hide_idle || !self.reasons.is_empty();
        let reason = if needs_reason { analysis.reason(stack, state) } else { ReasonIx::OTHER };
        let is_hidden_idle =
            admits(state, reason) && self.filter.hide_idle && reason == ReasonIx::IDLE;
        Passed {
            blocked: admits(state, reason) && !is_hidden_idle,
            runnable: admits(State::RUNNABLE, ReasonIx::CPU),
            is_hidden_idle,
        }
    }
}

/// `wanted` may be typed with or without the mount point and the slashes at its ends.
fn is_within(own: &Text, wanted: &str) -> bool {
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup/perf_event", "/sys/fs/cgroup"];
    let wanted = mounts.iter().find_map(|mount| wanted.strip_prefix(mount)).unwrap_or(wanted);
    let own = own.to_utf8();
    let mut own = own.split('/').filter(|part| !part.is_empty());
    wanted.split('/').filter(|part| !part.is_empty()).all(|part| own.next() == Some(part))
}

/// Applies the filters to single waits, which never borrow a stack.
#[derive(Default)]
pub struct WaitFilter {
    hidden_idle: List<ThreadIx, Nanos>,
}

impl WaitFilter {
    /// The wait, cut down to the parts that pass.
    #[inline]
    pub fn apply(&mut self, analysis: &Analysis, wait: &Wait) -> Option<Wait> {
        if !analysis.sieve.admits_length(wait.length()) {
            return None;
        }
        let passed = analysis.sieve.parts(analysis, wait.stack(), wait.state());
        if passed.is_hidden_idle && wait.cause == Cause::Slept {
            *self.hidden_idle.entry(wait.thread) += wait.blocked().length();
        }
        let start = if passed.blocked { wait.start } else { wait.ready };
        let end = if passed.runnable { wait.end } else { wait.ready };
        let mut part = Wait { start, end, ..*wait };
        if !passed.blocked && wait.cause == Cause::Slept {
            part.cause = Cause::Queued;
            part.detail = wait.detail.map(|detail| Detail { object: None, ..detail });
        }
        (start < end).then_some(part)
    }

    pub fn hidden_idle(&self, census: &Census) -> Nanos {
        let selected = self.hidden_idle.iter().filter(|(at, _)| census.threads[*at].is_selected);
        selected.map(|(_, &time)| time).sum()
    }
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
