//! Learns where a thread gets its work, and so tells a wait inside a job from one between jobs.
//!
//! A wait for work and a wait for an answer can have the same stack, and a pause between rounds
//! the same as a sleep in a request. Where the thread's past does not tell, the wait is idle.

use std::rc::Rc;

use offtrace_format::Nanos;
use offtrace_reasons::Purpose;

use super::places::UserStack;
use super::wait::{Judgement, Wait};

/// After this many waits at one site, it is taken for the thread's idle loop.
const HABIT: u32 = 5;
/// An idle loop with twice as many waits, and this old, is no part of a start-up.
const SETTLED: Nanos = Nanos::from_millis(1000);
const MAX_DETOURS: usize = 8;

/// The place where a thread waits between jobs, as far as can be told.
struct Base {
    place: Rc<UserStack>,
    purpose: Purpose,
    visits: u32,
    /// Since when it has had no long wait elsewhere.
    since: Nanos,
    /// It waited here first of all, before it had asked anyone for anything.
    is_first: bool,
    /// It had asked when it first waited here, so it may be a client that waits for answers.
    is_asking: bool,
    /// Its last wait here was ended by work, and not by a timer.
    was_woken: bool,
}

impl Base {
    /// The thread surely got a job here, and has not come back.
    fn gave_job(&self) -> bool {
        let is_sure = self.purpose == Purpose::Work || self.is_first || self.place.is_idle.get();
        is_sure && self.was_woken && self.purpose != Purpose::Sleep
    }
}

/// A long wait that has ended, and was a stall if the thread comes back to `base`.
struct PossibleStall {
    wait: Wait,
    base: Rc<UserStack>,
}

#[derive(Default)]
pub struct IdleSiteLearner {
    base: Option<Base>,
    /// The places where it has waited since it left its base, and how often.
    detours: Vec<(Rc<UserStack>, u32)>,
    suspect: Option<Box<PossibleStall>>,
    /// It has been watched from its birth or its exec on.
    is_seen_whole: bool,
    /// It has woken or created another thread.
    pub has_asked: bool,
}

impl IdleSiteLearner {
    pub fn of_newborn() -> Self {
        Self { is_seen_whole: true, ..Self::default() }
    }

    pub fn has_suspect(&self) -> bool {
        self.suspect.is_some()
    }

    fn base_at(&self, wait: &Wait) -> Option<&Base> {
        self.base.as_ref().filter(|base| wait.is_at(&base.place))
    }

    /// The thread has waited here again and again.
    pub fn is_used_to(&self, wait: &Wait) -> bool {
        self.base_at(wait).is_some_and(|base| base.visits > 1)
    }

    /// As far as can be told before the wait is long.
    pub fn is_between_jobs(&self, wait: &Wait, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Work | Purpose::Pace => true,
            Purpose::Forced | Purpose::Send => false,
            _ if wait.place().is_some_and(|place| place.is_idle.get()) => true,
            Purpose::Lock | Purpose::Answer => false,
            Purpose::Sleep | Purpose::Message => {
                self.base.is_none() || self.base_at(wait).is_some()
            }
        }
    }

    /// What follows this wait between jobs is a job, and not more of a start-up.
    pub fn leads_to_job(&self, wait: &Wait, purpose: Purpose) -> bool {
        let is_idle =
            purpose == Purpose::Work || wait.place().is_some_and(|place| place.is_idle.get());
        let visits = self.base_at(wait).map_or(0, |base| base.visits).saturating_add(wait.tries);
        is_idle && wait.was_woken() || visits >= HABIT && purpose != Purpose::Pace
    }

    /// For a wait that has become long, and that the thread chose.
    pub fn judge(&self, wait: &Wait, purpose: Purpose, place: &UserStack) -> Judgement {
        let base = self.base.as_ref().filter(|base| !wait.is_at(&base.place));
        let has_job = base.is_some_and(Base::gave_job);
        let judgement = match (purpose, base) {
            (Purpose::Work | Purpose::Pace, _) => Judgement::Idle,
            _ if wait.is_cut => Judgement::Idle,
            (Purpose::Answer, _) => {
                // A client may also wait for news, which nobody owes it.
                let (short, long) = (place.short_waits.get(), place.long_waits.get());
                let is_rare = short >= HABIT && long <= short / 4;
                return if has_job || is_rare { Judgement::Stall } else { Judgement::Idle };
            }
            (Purpose::Sleep, Some(base)) if has_job && base.purpose == Purpose::Work => {
                Judgement::Stall
            }
            (Purpose::Sleep | Purpose::Message, _)
                if has_job && (purpose == Purpose::Sleep || !place.is_idle.get()) =>
            {
                // A thread that stays here for a second long wait has moved on for good.
                match self
                    .suspect
                    .as_ref()
                    .is_some_and(|of| wait.place().is_some_and(|own| of.wait.is_at(own)))
                {
                    true => Judgement::Idle,
                    false if place.is_in_job.get() => Judgement::Stall,
                    false => Judgement::PossibleStall,
                }
            }
            (Purpose::Sleep, Some(base)) if !place.is_idle.get() && !base.is_asking => {
                match base.visits {
                    ..HABIT => Judgement::Idle,
                    visits if visits >= 2 * HABIT && wait.since - base.since >= SETTLED => {
                        Judgement::Stall
                    }
                    _ => Judgement::PossibleStall,
                }
            }
            (Purpose::Message, Some(base)) => {
                // Either of the two may be where it gets its work, so neither will fire.
                if base.purpose == Purpose::Message && !base.is_asking && base.visits >= HABIT {
                    base.place.is_idle.set(true);
                }
                Judgement::Idle
            }
            _ => Judgement::Idle,
        };
        if judgement == Judgement::Idle && purpose != Purpose::Answer {
            place.is_idle.set(true);
        }
        judgement
    }

    /// The thread has begun this wait. Returns the earlier one that this shows to be a stall.
    #[inline]
    pub fn arrive(&mut self, wait: &Wait) -> Option<Wait> {
        if !self.detours.is_empty() && self.base_at(wait).is_some() {
            self.detours.drain(..).for_each(|(place, _)| place.is_in_job.set(true));
        }
        Some(self.suspect.take_if(|suspect| wait.is_at(&suspect.base))?.wait)
    }

    /// Takes a wait whose last retry is over. From `long` on, a wait is judged.
    #[inline]
    pub fn learn(&mut self, wait: &Wait, purpose: Purpose, long: Nanos) {
        let Some(place) = wait.place() else { return };
        let end = wait.blocked_until(wait.began);
        match purpose {
            Purpose::Lock | Purpose::Forced | Purpose::Send | Purpose::Pace => {}
            Purpose::Answer => {
                let is_long = wait.is_cut || end - wait.since >= long;
                let count = if is_long { &place.long_waits } else { &place.short_waits };
                count.set(count.get().saturating_add(1));
            }
            Purpose::Work | Purpose::Sleep | Purpose::Message => {
                // A thread whose timer is slow does not go round, but keeps house.
                let is_round = wait.was_woken() || end - wait.began < long;
                match self.base.as_mut().filter(|base| wait.is_at(&base.place)) {
                    Some(base) => {
                        base.visits =
                            base.visits.saturating_add(if is_round { wait.tries } else { 0 });
                        base.was_woken = wait.was_woken();
                    }
                    None => self.learn_detour(wait, purpose, place, end),
                }
            }
        }
    }

    fn learn_detour(&mut self, wait: &Wait, purpose: Purpose, place: &Rc<UserStack>, end: Nanos) {
        let is_doubted =
            matches!(wait.judgement, Some(Judgement::Stall | Judgement::PossibleStall));
        if let Some(base) = self.base.as_mut().filter(|_| is_doubted) {
            // Who sleeps for far longer than it has worked is keeping house.
            let worked = wait.since - std::mem::replace(&mut base.since, end);
            if !base.gave_job() && end - wait.since > worked + worked {
                place.is_idle.set(true);
            } else if wait.judgement == Some(Judgement::PossibleStall) && self.suspect.is_none() {
                self.suspect =
                    Some(PossibleStall { wait: wait.clone(), base: base.place.clone() }.into());
            }
        } else if wait.judgement.is_some() {
            self.suspect = None;
        }
        let known = self.detours.iter().position(|(of, _)| Rc::ptr_eq(of, place));
        let earlier = known.map_or(0, |at| self.detours.swap_remove(at).1);
        let visits = earlier.saturating_add(if is_doubted { 1 } else { wait.tries });
        let is_new_base = self.base.as_ref().is_none_or(|base| {
            purpose == Purpose::Work
                || place.is_idle.get() && (purpose == Purpose::Message || !base.gave_job())
                || visits >= 2 * HABIT && visits > base.visits
        });
        if !is_new_base {
            self.detours.truncate(MAX_DETOURS - 1);
            return self.detours.push((place.clone(), visits));
        }
        let is_first = self.base.is_none() && self.is_seen_whole && purpose == Purpose::Message;
        if purpose == Purpose::Work {
            place.is_idle.set(true);
        }
        self.detours.clear();
        self.base = Some(Base {
            place: place.clone(),
            purpose,
            visits,
            since: wait.since,
            is_first: is_first && !self.has_asked,
            is_asking: is_first && self.has_asked,
            was_woken: wait.was_woken(),
        });
    }
}
