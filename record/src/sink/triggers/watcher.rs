//! Hands each event to its thread, and looks at all threads in each round.

use offtrace_format::{
    Event, EventKind, LastSeen, Loss, Nanos, Pid, Present, Ring, Sample, SocketAction, SocketCall,
    State, SwitchOut, Tid, TriggerKind, Waker,
};
use offtrace_reasons::Role;
use offtrace_reasons::{BUILT_IN, Purpose, ReasonIx};
use regex::Regex;
use rustc_hash::FxHashMap;

use super::alarm::{Alarm, Firing};
use super::idle_sites::IdleSiteLearner;
use super::places::{Focus, Places};
use super::requests::Requests;
use super::sockets::{End, Sockets};
use super::thread::{Thread, Watch};
use super::wait::Wait;
use crate::stacks::intern::Definitions;
use crate::{Error, Options};

pub struct Watcher {
    threads: FxHashMap<Tid, Thread>,
    places: Places,
    watch: Watch,
    requests: Requests,
    requests_lost_until: Nanos,
    lost_until: Nanos,
    marks_lost_until: Nanos,
}

impl Watcher {
    /// `None` without triggers. The last dump of an earlier run was written at `last_dump`.
    pub fn new(options: &Options, last_dump: Option<Nanos>) -> Result<Option<Self>, Error> {
        let Some(flight) = options.flight_recorder.filter(|_| !options.triggers.is_empty()) else {
            return Ok(None);
        };
        let limit =
            |kind| options.triggers.iter().filter(|of| of.kind == kind).map(|of| of.limit).min();
        let [wait, cpu, span] = [TriggerKind::WAIT, TriggerKind::CPU, TriggerKind::SPAN].map(limit);
        let focus = options
            .trigger_focus
            .as_deref()
            .map(|text| pattern("--trigger-focus", text))
            .transpose()?;
        let own_rules =
            options.reason_rules.iter().map(|text| reason_rule(text)).collect::<Result<_, _>>()?;
        let named =
            |name: &String| (name.clone(), focus.as_ref().is_none_or(|of| of.matches(name)));
        let quiet_until = last_dump.map_or(Nanos::ZERO, |time| time + options.cooldown);
        let watch = Watch {
            wait,
            cpu,
            span,
            long: wait.into_iter().chain(span).min().unwrap_or(Nanos::MAX),
            spans: options.spans.iter().map(|span| named(&span.name)).collect(),
            has_focus: focus.is_some(),
            sockets: Sockets::default(),
            alarm: Alarm::new(flight, options.cooldown, quiet_until),
        };
        let (threads, requests, requests_lost_until, lost_until, marks_lost_until) =
            Default::default();
        Ok(Some(Self {
            threads,
            places: Places::new(focus, own_rules),
            watch,
            requests,
            requests_lost_until,
            lost_until,
            marks_lost_until,
        }))
    }

    /// The ids of stacks start afresh.
    pub fn begin_segment(&mut self) {
        self.places.begin_segment();
        self.watch.sockets.begin_segment();
    }

    /// Returns the event of a trigger that this one has fired.
    #[inline]
    pub fn observe(&mut self, event: &Event, names: &Definitions) -> Option<Event> {
        let Event { time, tid, .. } = *event;
        match &event.kind {
            EventKind::SwitchIn
            | EventKind::SwitchOut(_)
            | EventKind::Probe(_)
            | EventKind::Mark(_)
                if time < self.lost_until => {}
            EventKind::SwitchIn => {
                let thread = self.threads.get_mut(&tid)?;
                match thread.due(time, true, &self.watch) {
                    None => thread.run(time, &mut self.watch),
                    Some(purpose) => {
                        self.judge(tid, purpose);
                        self.threads.get_mut(&tid)?.run(time, &mut self.watch);
                    }
                }
            }
            EventKind::SwitchOut(out) => self.switch_out(tid, time, out, names)?,
            EventKind::Wakeup(wakeup) => self.wake(tid, time, wakeup.waker)?,
            EventKind::Mark(mark) if time >= self.marks_lost_until => {
                self.threads.get_mut(&tid)?.mark(*mark, time, &mut self.watch);
            }
            &EventKind::SocketCall(call) => self.socket_call(tid, time, call)?,
            _ => self.observe_rare(event, names)?,
        }
        self.watch.alarm.announce()
    }

    fn observe_rare(&mut self, event: &Event, names: &Definitions) -> Option<()> {
        let Event { time, tid, .. } = *event;
        match &event.kind {
            EventKind::Present(present) => self.introduce(tid, time, present, names),
            EventKind::Fork(fork) => {
                let mut thread = Thread::new(fork.pid, tid, fork.comm.clone());
                (thread.creator, thread.habits) =
                    (Some(fork.parent_tid), IdleSiteLearner::of_newborn());
                thread.queued =
                    Some((time, !self.watch.has_focus)).filter(|_| time >= self.lost_until);
                self.threads.insert(tid, thread);
                self.threads.get_mut(&fork.parent_tid)?.habits.has_asked = true;
            }
            EventKind::Exec(exec) => {
                self.threads.remove(&exec.former_tid);
                let mut thread = Thread::new(Pid(tid.0), tid, exec.comm.clone());
                (thread.is_known, thread.habits) = (true, IdleSiteLearner::of_newborn());
                self.threads.insert(tid, thread);
            }
            EventKind::Exit => drop(self.threads.remove(&tid)),
            EventKind::Comm(comm) => self.threads.get_mut(&tid)?.comm = comm.clone(),
            EventKind::Probe(probe) => self.probe(tid, time, &probe.sample, names)?,
            EventKind::Holder(holder) => {
                self.threads.get_mut(&tid)?.open_wait_mut()?.holder = Some(holder.tid);
            }
            EventKind::Ready(inode) => {
                let wait = self.threads.get_mut(&tid)?.open_wait_mut()?;
                wait.socket = Some(*inode).filter(|_| wait.wakeup.is_none());
            }
            EventKind::Descriptor(of) => self.watch.sockets.take_descriptor(Pid(tid.0), time, of),
            EventKind::Socket(socket) => self.watch.sockets.take_socket(socket),
            EventKind::Loss(Loss { ring: Ring::Timeline, until, .. }) if *until > time => {
                self.lost_until = self.lost_until.max(*until);
                self.threads.values_mut().for_each(Thread::lose);
                self.lose_requests(*until);
            }
            EventKind::Loss(Loss { ring: Ring::Sockets, until, .. }) => self.lose_requests(*until),
            EventKind::MarksLost(lost) => {
                self.marks_lost_until = self.marks_lost_until.max(lost.until);
                self.threads.values_mut().for_each(Thread::lose_marks);
            }
            _ => {}
        }
        Some(())
    }

    /// Finds the stalls that go on. Returns the event of a trigger that fires.
    pub fn tick(&mut self, now: Nanos) -> Option<Event> {
        let due = |thread: &Thread| Some((thread.tid, thread.due(now, false, &self.watch)?));
        for (tid, purpose) in Vec::from_iter(self.threads.values().filter_map(due)) {
            self.judge(tid, purpose);
        }
        self.threads.values().for_each(|thread| thread.check(now, &mut self.watch));
        let limit = self.watch.span.unwrap_or(Nanos::MAX);
        for request in self.requests.open().filter(|request| now - request.whole_since >= limit) {
            // Where the thread has gone back to waiting for work, no answer may be due at all.
            if let Some(thread) =
                self.threads.get(&request.tid).filter(|thread| thread.is_held_up(&self.watch))
            {
                thread.offer_request(request.since, now, &mut self.watch);
            }
        }
        self.watch.alarm.announce()
    }

    /// The firing whose dump is to be written now.
    pub fn take_due(&mut self, now: Nanos, is_last_chance: bool) -> Option<Firing> {
        self.watch.alarm.take_due(now, is_last_chance)
    }

    /// A stall that has not fired because of the cooldown, once.
    pub fn take_skipped(&mut self) -> Option<String> {
        self.watch.alarm.take_skipped()
    }

    #[inline]
    fn socket_call(
        &mut self,
        tid: Tid,
        time: Nanos,
        SocketCall { inode, action }: SocketCall,
    ) -> Option<()> {
        if action == SocketAction::Listens {
            self.watch.sockets.take_listener(inode);
        }
        self.watch
            .sockets
            .end(inode)
            .filter(|&end| end == End::Server && time >= self.requests_lost_until)?;
        let (answered, thread) =
            (self.requests.take(inode, action, tid, time), self.threads.get_mut(&tid)?);
        if matches!(action, SocketAction::Received(1..) | SocketAction::Accepted) {
            thread.has_answered = false;
        } else if let Some(request) = answered {
            thread.answer(request.since, time, &mut self.watch);
        }
        Some(())
    }

    fn lose_requests(&mut self, until: Nanos) {
        self.requests_lost_until = self.requests_lost_until.max(until);
        self.requests.clear();
    }

    fn introduce(&mut self, tid: Tid, time: Nanos, present: &Present, names: &Definitions) {
        self.threads.insert(tid, Thread::new(present.pid, tid, present.comm.clone()));
        if let LastSeen::SwitchOut(_, out) = &present.last {
            self.switch_out(tid, time, out, names);
            if let Some(wait) = self.threads.get_mut(&tid).and_then(Thread::open_wait_mut) {
                wait.is_cut = true;
            }
        }
        present.probe.iter().for_each(|sample| _ = self.probe(tid, time, sample, names));
        present.wakeup.iter().for_each(|(_, wakeup)| _ = self.wake(tid, time, wakeup.waker));
    }

    #[inline]
    fn switch_out(
        &mut self,
        tid: Tid,
        time: Nanos,
        out: &SwitchOut,
        names: &Definitions,
    ) -> Option<()> {
        let (thread, stack) = (self.threads.get_mut(&tid)?, out.sample.and_then(|of| of.stack));
        if thread.open_wait().is_some() || thread.queued.is_some() {
            // The switch-in is missing, so nothing tells how long that wait was.
            thread.lose();
        }
        if out.preempted {
            let is_in_focus = |id| self.places.of(id, State::RUNNABLE, names).is_in_focus;
            thread.queued = Some((time, !self.watch.has_focus || stack.is_some_and(is_in_focus)));
            thread.is_known = true;
        } else {
            let state = out.sample.map_or(State::UNKNOWN, |sample| sample.state);
            let traits = stack.map(|id| self.places.of(id, state, names));
            let object = out.sample.and_then(|sample| sample.object);
            thread.block(
                Wait { traits, site: out.site, object, ..Wait::new(time, state) },
                &mut self.watch,
            );
        }
        Some(())
    }

    #[inline]
    fn wake(&mut self, tid: Tid, time: Nanos, waker: Waker) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let wait = thread.open_wait_mut().filter(|wait| wait.wakeup.is_none())?;
        wait.wakeup = Some((time, waker));
        let traits = wait.traits.as_deref();
        let is_request = traits.is_none_or(|of| of.role != Role::Exclusion);
        let is_in_focus = traits.map_or(!self.watch.has_focus, |of| of.is_in_focus);
        thread.queued = Some((time, is_in_focus));
        if let Waker::Thread(waker) = waker {
            // To tell its creator that it is ready is to ask for nothing.
            let waker = self.threads.get_mut(&waker)?;
            waker.habits.has_asked |= is_request && waker.creator != Some(tid);
        }
        Some(())
    }

    fn probe(&mut self, tid: Tid, time: Nanos, sample: &Sample, names: &Definitions) -> Option<()> {
        let thread = self.threads.get_mut(&tid).filter(|_| sample.state != State::RUNNABLE)?;
        if !thread.is_known {
            thread.block(Wait { is_cut: true, ..Wait::new(time, sample.state) }, &mut self.watch);
        }
        let wait = thread.open_wait_mut()?;
        wait.object = wait.object.or(sample.object);
        // A thread that is woken while it is read shows no user frames.
        let says_more = |&id: &_| wait.traits.is_none() || !names.stack_by_id(id).user.is_empty();
        let traits = self.places.of(sample.stack.filter(says_more)?, sample.state, names);
        thread.complete(traits, time, &mut self.watch);
        Some(())
    }

    fn judge(&mut self, tid: Tid, purpose: Purpose) {
        let is_pool_queue =
            purpose == Purpose::Lock && self.is_pool_queue(tid).is_some_and(|is| is);
        self.threads.entry(tid).and_modify(|thread| thread.judge(purpose, is_pool_queue));
    }

    /// In some pools one thread holds a lock while it waits for work, and the others queue for that
    /// lock in the same function.
    fn is_pool_queue(&self, tid: Tid) -> Option<bool> {
        let waiter = self.threads.get(&tid)?;
        let wait = waiter.open_wait()?;
        let traits = wait.traits.as_deref()?;
        // For a thread that waits in that function: whether it waits for work.
        let leads = |peer: &Thread| {
            let other =
                peer.wait.as_ref().filter(|of| of.ended.is_none_or(|end| end > wait.since))?;
            other
                .traits
                .as_deref()
                .filter(|of| traits.has_caller_in(of) && !other.is_at(&traits.place))?;
            let purpose = other.purpose(peer.pid, &self.watch.sockets).unwrap_or(Purpose::Message);
            Some(
                matches!(purpose, Purpose::Work | Purpose::Message)
                    && peer.habits.is_between_jobs(other, purpose),
            )
        };
        match wait.holder {
            Some(holder) => leads(self.threads.get(&holder)?),
            None => {
                let peers = self.threads.values().filter(|peer| peer.pid == waiter.pid);
                let mut peers = peers.filter_map(leads);
                Some(peers.next()? && peers.next().is_none())
            }
        }
    }
}

/// A reason that is not built in says no more about a wait than `other` does.
fn reason_rule(text: &str) -> Result<(ReasonIx, Focus), Error> {
    let parts =
        crate::base::span::unquoted(text).split_once('=').filter(|(_, regex)| !regex.is_empty());
    let (name, regex) = parts.ok_or_else(|| Error::ReasonRule(text.into()))?;
    let known = BUILT_IN.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
    Ok((known.map_or(ReasonIx::OTHER, ReasonIx), pattern("--reason-rule", regex)?))
}

fn pattern(option: &'static str, pattern: &str) -> Result<Focus, Error> {
    let pattern = crate::base::span::unquoted(pattern);
    Regex::new(pattern).map(Focus).map_err(|error| {
        // The crate draws the pattern over several lines, and ends with the cause.
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::Pattern { option, pattern: pattern.into(), cause: cause.into() }
    })
}
