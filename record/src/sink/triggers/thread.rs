//! Follows one thread through its waits and spans, and offers those that are too long.

use std::rc::Rc;

use offtrace_format::{Mark, Nanos, Pid, Text, Tid, TriggerKind};
use offtrace_reasons::{BUILT_IN, Purpose, ReasonIx, Role};

use super::alarm::{Alarm, Stall};
use super::idle_sites::IdleSiteLearner;
use super::places::Traits;
use super::sockets::Sockets;
use super::wait::{Judgement, Wait};
use crate::Trigger;

/// What is watched for, and what all threads share.
pub struct Watch {
    pub wait: Option<Nanos>,
    pub cpu: Option<Nanos>,
    pub span: Option<Nanos>,
    /// From this length on, a wait is judged.
    pub long: Nanos,
    /// Each span's name, and whether that passes the focus. Without any, requests and
    /// busy periods are spans.
    pub spans: Vec<(String, bool)>,
    pub has_focus: bool,
    pub sockets: Sockets,
    pub alarm: Alarm,
}

impl Watch {
    /// Marks say what a span is. A focus needs the stacks of one thread, as a busy period has them.
    fn times_requests(&self) -> bool {
        self.spans.is_empty() && !self.has_focus
    }
}

struct OpenSpan {
    /// `None` is a busy period.
    index: Option<u32>,
    since: Nanos,
    /// It began where the last one ended, so it takes in the time between jobs.
    is_lap: bool,
    is_in_focus: bool,
}

#[derive(Default)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Text,
    pub creator: Option<Tid>,
    pub habits: IdleSiteLearner,
    /// The last one, which may be over.
    pub wait: Option<Wait>,
    /// Since when it has been runnable, and whether its stack passes the focus.
    pub queued: Option<(Nanos, bool)>,
    /// It has been seen to switch, or been read from `/proc`.
    pub is_known: bool,
    /// It has answered a request, and read no other since.
    pub has_answered: bool,
    /// Its spans are requests, and not busy periods.
    serves_requests: bool,
    spans: Vec<OpenSpan>,
    last_end: Option<(u32, Nanos)>,
}

impl Thread {
    pub fn new(pid: Pid, tid: Tid, comm: Text) -> Self {
        Self { pid, tid, comm, ..Self::default() }
    }

    #[inline]
    pub fn open_wait(&self) -> Option<&Wait> {
        self.wait.as_ref().filter(|wait| wait.ended.is_none())
    }

    #[inline]
    pub fn open_wait_mut(&mut self) -> Option<&mut Wait> {
        self.wait.as_mut().filter(|wait| wait.ended.is_none())
    }

    /// Its events may be missing.
    pub fn lose(&mut self) {
        (self.wait, self.queued, self.is_known) = (None, None, false);
        self.spans.clear();
    }

    pub fn lose_marks(&mut self) {
        self.spans.clear();
    }

    #[inline]
    pub fn block(&mut self, mut next: Wait, watch: &mut Watch) {
        (self.queued, self.is_known) = (None, true);
        if let Some(last) = self.wait.take() {
            // Its retries are too many for each to have a stack.
            if next.traits.is_none() && next.site.is_some() && next.site == last.site {
                next.traits = last.traits.clone().filter(|traits| traits.reason == ReasonIx::GIL);
            }
            if last.is_retried_by(&next) {
                let Wait { since, is_cut, is_in_span, judgement, .. } = last;
                let tries = last.tries.saturating_add(1);
                let ran = last.ran + last.ended.map_or(Nanos::ZERO, |ended| next.since - ended);
                next = Wait { since, tries, ran, is_cut, is_in_span, judgement, ..next };
            } else if let Some(purpose) =
                last.purpose(self.pid, &watch.sockets).filter(|_| !last.is_in_span)
            {
                self.habits.learn(&last, purpose, watch.long);
            }
        }
        let now = next.began;
        self.wait = Some(next);
        self.settle(now, watch);
    }

    /// Takes the stack that `/proc` or a runtime has shown for the open wait.
    pub fn complete(&mut self, traits: Rc<Traits>, now: Nanos, watch: &mut Watch) {
        let Some(wait) = self.open_wait_mut() else { return };
        // Retries are told by the stack of their switch, so only a better reason replaces that.
        if wait
            .traits
            .as_ref()
            .is_none_or(|old| (old.role, old.is_in_focus) != (traits.role, traits.is_in_focus))
        {
            (wait.traits, wait.judgement) = (Some(traits), None);
            self.settle(now, watch);
        }
    }

    /// Draws what follows from where the open wait is.
    #[inline]
    fn settle(&mut self, now: Nanos, watch: &mut Watch) {
        let Some(wait) = &self.wait else { return };
        if let Some(stall) = self.habits.arrive(wait) {
            self.offer_wait(&stall, stall.blocked_until(now), now, watch);
        }
        if self.spans.is_empty() {
            return;
        }
        let (purpose, traits) = (wait.purpose(self.pid, &watch.sockets), wait.traits.as_deref());
        let is_between_jobs =
            purpose.is_some_and(|purpose| self.habits.is_between_jobs(wait, purpose));
        // An error can leave a span without its end.
        let has_left_spans = traits.is_some_and(|traits| {
            traits.role == Role::Idle
                || self.habits.is_used_to(wait)
                || traits.place.is_idle.get() && purpose != Some(Purpose::Sleep)
        });
        let (began, is_in_focus) = (wait.began, traits.is_some_and(|traits| traits.is_in_focus));
        let mut spans = std::mem::take(&mut self.spans);
        spans.retain_mut(|span| {
            let is_over = if span.is_lap { is_between_jobs } else { has_left_spans };
            if is_over && span.is_lap && !self.habits.has_suspect() {
                self.offer_span(span, began, now, watch);
            }
            span.is_in_focus |= is_in_focus;
            !is_over
        });
        self.spans = spans;
        if let Some(wait) = &mut self.wait {
            wait.is_in_span = self.spans.iter().any(|span| !span.is_lap);
        }
    }

    /// The open wait has been judged, if it is long.
    #[inline]
    pub fn run(&mut self, now: Nanos, watch: &mut Watch) {
        self.check_waits(now, watch);
        let queued = self.queued.take();
        self.is_known = true;
        let Some(wait) = &mut self.wait else { return };
        if let Some(ended) = &mut wait.ended {
            return *ended += queued.map_or(Nanos::ZERO, |(since, _)| now - since);
        }
        wait.ended = Some(now);
        if watch.span.is_some() && watch.spans.is_empty() && !self.serves_requests {
            match wait.purpose(self.pid, &watch.sockets) {
                // It may have been idle.
                None => self.spans.clear(),
                Some(purpose) if self.habits.is_between_jobs(wait, purpose) => {
                    let (since, is_in_focus) = (wait.blocked_until(now), !watch.has_focus);
                    let busy = OpenSpan { index: None, since, is_lap: true, is_in_focus };
                    self.spans.clear();
                    self.spans.extend(self.habits.leads_to_job(wait, purpose).then_some(busy));
                }
                Some(_) => {}
            }
        }
    }

    /// It sends the answer to a request that arrived at `since`.
    #[inline]
    pub fn answer(&mut self, since: Nanos, now: Nanos, watch: &mut Watch) {
        self.has_answered = true;
        if watch.times_requests() {
            self.serves_requests = true;
            self.spans.clear();
            self.offer_request(since, now, watch);
        }
    }

    pub fn offer_request(&self, since: Nanos, now: Nanos, watch: &mut Watch) {
        let limit = watch.span.filter(|_| watch.times_requests());
        self.offer((TriggerKind::SPAN, limit), (since, now, now), "a request", &mut watch.alarm);
    }

    /// It runs, or waits for something that is surely not its next job.
    pub fn is_held_up(&self, watch: &Watch) -> bool {
        self.is_known
            && self.open_wait().is_none_or(|wait| {
                matches!(
                    wait.purpose(self.pid, &watch.sockets),
                    Some(Purpose::Lock | Purpose::Forced | Purpose::Answer | Purpose::Sleep)
                )
            })
    }

    pub fn mark(&mut self, Mark { span: index, is_end }: Mark, now: Nanos, watch: &mut Watch) {
        // A start that follows a start takes its place, because the end may never come.
        let open = self.spans.iter().position(|span| span.index == Some(index));
        let open = open.map(|at| self.spans.swap_remove(at));
        if is_end {
            self.last_end = Some((index, now));
            open.iter().for_each(|span| self.offer_span(span, now, now, watch));
        } else {
            let is_in_focus = watch.spans.get(index as usize).is_some_and(|(_, passes)| *passes);
            let is_lap = self.last_end == Some((index, now));
            self.spans.push(OpenSpan { index: Some(index), since: now, is_lap, is_in_focus });
        }
    }

    /// The purpose of the open wait, if that is long and has not been judged.
    #[inline]
    pub fn due(&self, now: Nanos, is_ending: bool, watch: &Watch) -> Option<Purpose> {
        let wait =
            self.open_wait().filter(|of| of.judgement.is_none() && now - of.since >= watch.long)?;
        // At its end, nothing more will be learned of it.
        let purpose = match is_ending {
            true => Wait { ended: Some(now), ..wait.clone() }.purpose(self.pid, &watch.sockets),
            false => wait.purpose(self.pid, &watch.sockets),
        };
        let purpose =
            purpose.or(wait.is_in_span.then_some(Purpose::Forced).filter(|_| is_ending))?;
        let is_chosen = matches!(purpose, Purpose::Sleep | Purpose::Message) && !wait.is_in_span;
        (!is_chosen || wait.blocked_until(now) - wait.since >= watch.long).then_some(purpose)
    }

    /// `is_pool_queue` says that an idle thread holds the lock that it waits for.
    pub fn judge(&mut self, purpose: Purpose, is_pool_queue: bool) {
        let Some(wait) = &mut self.wait else { return };
        let judgement = match (purpose, wait.place()) {
            (Purpose::Lock, Some(place)) if is_pool_queue || place.is_idle.get() => {
                place.is_idle.set(true);
                Judgement::Idle
            }
            (Purpose::Lock | Purpose::Forced, _) | (_, None) => Judgement::Stall,
            _ if wait.is_in_span => Judgement::Stall,
            (Purpose::Message, Some(place)) if self.has_answered => {
                place.is_idle.set(true);
                Judgement::Idle
            }
            (_, Some(place)) => self.habits.judge(wait, purpose, place),
        };
        wait.judgement = Some(judgement);
        if judgement == Judgement::Idle {
            self.spans.clear();
        }
    }

    /// Offers all that goes on and is too long.
    pub fn check(&self, now: Nanos, watch: &mut Watch) {
        self.check_waits(now, watch);
        let is_working = self.open_wait().is_none_or(|wait| match wait.judgement {
            Some(judgement) => judgement == Judgement::Stall,
            None => wait.is_in_span && wait.traits.is_some(),
        });
        let is_in_doubt = self.habits.has_suspect()
            || self
                .wait
                .as_ref()
                .is_some_and(|wait| wait.judgement == Some(Judgement::PossibleStall));
        for span in self.spans.iter().filter(|span| is_working && !(span.is_lap && is_in_doubt)) {
            self.offer_span(span, now, now, watch);
        }
    }

    #[inline]
    fn check_waits(&self, now: Nanos, watch: &mut Watch) {
        if let Some((since, true)) = self.queued {
            self.offer(
                (TriggerKind::CPU, watch.cpu),
                (since, now, now),
                "for a CPU",
                &mut watch.alarm,
            );
            self.offer(
                (TriggerKind::WAIT, watch.wait),
                (since, now, now),
                "for a CPU",
                &mut watch.alarm,
            );
        }
        if let Some(wait) = self.open_wait().filter(|of| of.judgement == Some(Judgement::Stall)) {
            self.offer_wait(wait, now, now, watch);
        }
    }

    fn offer_wait(&self, wait: &Wait, until: Nanos, now: Nanos, watch: &mut Watch) {
        let traits = wait.traits.as_deref();
        if traits.map_or(!watch.has_focus, |traits| traits.is_in_focus) {
            let reason =
                traits.and_then(|traits| BUILT_IN.get(traits.reason.0)).unwrap_or(&"no stack");
            self.offer(
                (TriggerKind::WAIT, watch.wait),
                (wait.since, until, now),
                reason,
                &mut watch.alarm,
            );
        }
    }

    fn offer_span(&self, span: &OpenSpan, until: Nanos, now: Nanos, watch: &mut Watch) {
        let name = span.index.and_then(|index| watch.spans.get(index as usize));
        let name = name.map_or("a busy period", |(name, _)| name);
        if span.is_in_focus {
            self.offer(
                (TriggerKind::SPAN, watch.span),
                (span.since, until, now),
                name,
                &mut watch.alarm,
            );
        }
    }

    #[inline]
    fn offer(
        &self,
        (kind, limit): (TriggerKind, Option<Nanos>),
        (since, until, now): (Nanos, Nanos, Nanos),
        detail: &str,
        alarm: &mut Alarm,
    ) {
        if let Some(limit) = limit.filter(|&limit| until - since >= limit) {
            let stall = Stall { tid: self.tid, trigger: Trigger { kind, limit }, since };
            alarm.offer(stall, (until, now), &self.comm, detail);
        }
    }
}
