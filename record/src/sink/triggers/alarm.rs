//! Decides which stall fires, and when its dump is due.

use std::fmt;

use offtrace_format::{Cpu, Event, EventKind, Nanos, Text, Tid, TriggerKind};

use crate::Trigger;

/// A dump goes on for this long after its stall, and for at most the longer time after the firing.
/// Both shrink to a part of a short flight, so that most of a dump is what came before.
const AFTER_END: Nanos = Nanos::from_millis(250);
const AFTER_FIRING: Nanos = Nanos::from_millis(2000);

const MAX_REPORTED_SKIPS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub tid: Tid,
    pub trigger: Trigger,
    pub since: Nanos,
}

/// It prints as what fired.
#[derive(Clone, Debug)]
pub struct Firing {
    pub stall: Stall,
    pub time: Nanos,
    comm: Text,
    /// A reason, or the name of a span.
    detail: String,
    /// When the stall was last seen going on.
    lasted_until: Nanos,
}

impl Firing {
    pub fn event(&self) -> Event {
        let Stall { tid, trigger: Trigger { kind, limit }, since } = self.stall;
        let trigger = offtrace_format::Trigger { kind, since, limit };
        Event { time: self.time, cpu: Cpu(0), tid, kind: EventKind::Trigger(trigger.into()) }
    }
}

impl fmt::Display for Firing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "trigger {} fired: {}", self.stall.trigger, self.cause())
    }
}

impl Firing {
    fn cause(&self) -> String {
        let Self { stall: Stall { tid, trigger, since }, comm, detail, lasted_until, .. } = self;
        let verb = if trigger.kind == TriggerKind::SPAN { "spent" } else { "waited" };
        let length = *lasted_until - *since;
        format!("thread {tid} ({comm}) {verb} at least {length} ({detail})")
    }
}

pub struct Alarm {
    cooldown: Nanos,
    after_end: Nanos,
    after_firing: Nanos,
    quiet_until: Nanos,
    /// What had passed its limit by then is in the last dump.
    dumped_until: Nanos,
    pending: Option<Firing>,
    is_announced: bool,
    /// The last stall that fell in a cooldown, whether that has been reported, and how many did in this one.
    skipped: Option<Firing>,
    is_skip_reported: bool,
    skipped_count: u32,
}

impl Alarm {
    pub fn new(flight: Nanos, cooldown: Nanos, quiet_until: Nanos) -> Self {
        Self {
            cooldown,
            after_end: AFTER_END.min(Nanos(flight.0 / 8)),
            after_firing: AFTER_FIRING.min(Nanos(flight.0 / 4)),
            quiet_until,
            dumped_until: Nanos::ZERO,
            pending: None,
            is_announced: true,
            skipped: None,
            is_skip_reported: true,
            skipped_count: 0,
        }
    }

    /// Takes a stall that has passed its limit and lasted until `until`. One that goes on is
    /// offered again and again, so it fires when the cooldown is over.
    pub fn offer(&mut self, stall: Stall, (until, now): (Nanos, Nanos), comm: &Text, detail: &str) {
        let is_new = stall.since + stall.trigger.limit > self.dumped_until;
        match &mut self.pending {
            Some(firing) if firing.stall == stall => firing.lasted_until = until,
            // Of those that are found at once, the first to begin fires.
            Some(firing) if self.is_announced || firing.stall.since <= stall.since => {}
            _ if is_new && now >= self.quiet_until => {
                let (comm, detail) = (comm.clone(), detail.into());
                self.pending = Some(Firing { stall, time: now, comm, detail, lasted_until: until });
                (self.is_announced, self.skipped_count) = (false, 0);
            }
            _ if is_new => match &mut self.skipped {
                // Stalls that overlap are one incident.
                Some(last) if stall.since <= last.lasted_until => {
                    last.lasted_until = last.lasted_until.max(until)
                }
                _ => {
                    let (comm, detail) = (comm.clone(), detail.into());
                    self.skipped =
                        Some(Firing { stall, time: now, comm, detail, lasted_until: until });
                    self.skipped_count = self.skipped_count.saturating_add(1);
                    self.is_skip_reported = self.skipped_count > MAX_REPORTED_SKIPS;
                }
            },
            _ => {}
        }
    }

    pub fn take_skipped(&mut self) -> Option<String> {
        let is_reported = std::mem::replace(&mut self.is_skip_reported, true);
        let firing = self.skipped.as_ref().filter(|_| !is_reported)?;
        let rest = if self.skipped_count == MAX_REPORTED_SKIPS {
            "; further ones in this cooldown are not logged"
        } else {
            ""
        };
        Some(format!(
            "trigger {} is in its --cooldown, so no dump is written: {}{rest}",
            firing.stall.trigger,
            firing.cause()
        ))
    }

    /// The event for a firing, once.
    #[inline]
    pub fn announce(&mut self) -> Option<Event> {
        let is_announced = std::mem::replace(&mut self.is_announced, true);
        self.pending.as_ref().filter(|_| !is_announced).map(Firing::event)
    }

    /// The firing whose dump is to be written now.
    pub fn take_due(&mut self, now: Nanos, is_last_chance: bool) -> Option<Firing> {
        let firing = self.pending.take_if(|of| {
            is_last_chance
                || now >= (of.lasted_until + self.after_end).min(of.time + self.after_firing)
        })?;
        (self.dumped_until, self.quiet_until) = (now, firing.time + self.cooldown);
        Some(firing)
    }
}
