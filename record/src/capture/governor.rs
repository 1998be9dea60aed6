//! Thins stacks and pauses wake-ups on a CPU that is in a storm. Switch records always go on.
//!
//! The kernel's own frequency mode is no use here: it thins quiet threads, and takes half a minute
//! to recover. Changing an event's period does not reach the children that have inherited it.
//! Enabling and disabling does, so each sampling event has a sparse twin.

use std::ops::Range;

use offtrace_format::{Cpu, Nanos};

use super::attach::{Attached, Role};
use crate::anomaly::{Oddities, Oddity};
use crate::host::clock;

/// A burst of this much of a second's allowance is no storm.
const BURST_SECONDS: f64 = 0.1;
/// Detail returns after one such window that is calm, so at most two after the storm.
const CALM_WINDOW: Nanos = Nanos::from_millis(150);
const CALM_SHARE: f64 = 0.75;
const WAKEUP_RATE_FACTOR: u32 = 4;
/// How many CPUs may be at the limit together: half of them, so that the target keeps the rest, and
/// no more than one thread can unwind for.
const CPUS_AT_LIMIT: std::ops::RangeInclusive<u32> = 1..=5;
/// The fastest storm that the twin must bring under the limit, in switches a second.
const WORST_STORM: u32 = 600_000;
const PERIODS: std::ops::RangeInclusive<u32> = 17..=997;

/// The twin's period. A prime does not fall into step with a loop in the target.
pub fn sparse_period(max_rate: u32) -> u32 {
    let least = (WORST_STORM / max_rate.max(1)).clamp(*PERIODS.start(), *PERIODS.end());
    let is_prime = |number: &u32| (2..*number).all(|divisor| !number.is_multiple_of(divisor));
    (least..).find(is_prime).unwrap_or(least)
}

/// What one CPU's rings held in one round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub switches: u32,
    pub wakeups: u32,
}

/// Lowers each CPU's limit to an even share while all of them together switch too often.
pub struct Allotment {
    host: Gate,
    max_rate: u32,
    even_rate: u32,
}

impl Allotment {
    pub fn new(max_rate: u32, cpus: usize, now: Nanos) -> Self {
        let cpus = u32::try_from(cpus).unwrap_or(u32::MAX).max(1);
        let at_limit = (cpus / 2).clamp(*CPUS_AT_LIMIT.start(), *CPUS_AT_LIMIT.end());
        let host_rate = max_rate.saturating_mul(at_limit);
        Self { host: Gate::new(host_rate, now), max_rate, even_rate: host_rate.div_ceil(cpus) }
    }

    /// Takes a round's switches on all CPUs, and returns how many a second each may sample.
    pub fn update(&mut self, switches: u32, now: Nanos) -> u32 {
        self.host.update(switches, now);
        if matches!(self.host.state, GateState::Open(_)) { self.max_rate } else { self.even_rate }
    }
}

pub struct Governor {
    pub cpu: Cpu,
    period: u32,
    stacks: Gate,
    wakeups: Gate,
    /// The last time in which only the twin sampled.
    thinned: Range<Nanos>,
    has_paused_wakeups: bool,
    updated: Nanos,
}

impl Governor {
    pub fn new(cpu: Cpu, max_rate: u32) -> Self {
        let now = clock::now();
        Self {
            cpu,
            period: sparse_period(max_rate),
            stacks: Gate::new(max_rate, now),
            wakeups: Gate::new(max_rate.saturating_mul(WAKEUP_RATE_FACTOR), now),
            thinned: Nanos::ZERO..Nanos::ZERO,
            has_paused_wakeups: false,
            updated: now,
        }
    }

    /// How many switches a sample of this time stands for.
    pub fn period_at(&self, time: Nanos) -> u32 {
        if self.thinned.contains(&time) { self.period } else { 1 }
    }

    pub fn limit_stacks(&mut self, per_second: u32) {
        self.stacks.per_second = per_second.into();
    }

    pub fn update(
        &mut self,
        traffic: Traffic,
        now: Nanos,
        events: &[Attached],
        oddities: &mut Oddities,
    ) {
        // The storm may be another process's, and then nothing else in the trace tells of it.
        let millis = |time: Nanos| time.0 / 1_000_000;
        let passed_ms =
            millis(now).saturating_sub(millis(std::mem::replace(&mut self.updated, now)));
        oddities.add(Oddity::StacksThinnedMs, passed_ms * u64::from(self.thinned.contains(&now)));
        oddities.add(Oddity::WakeupsPausedMs, passed_ms * u64::from(self.has_paused_wakeups));
        let switch = |role: Role, is_on: bool| {
            for Attached { event, .. } in
                events.iter().filter(|of| (of.cpu, of.role) == (self.cpu, role))
            {
                // It fails only for an event whose task is gone.
                let _ = if is_on { event.enable() } else { event.disable() };
            }
        };
        // Wake-ups of the whole host count, but they cannot be counted while they are paused.
        if let Some(is_open) = self.wakeups.update(traffic.switches.max(traffic.wakeups), now) {
            switch(Role::Wakeups, is_open);
            self.has_paused_wakeups = !is_open && events.iter().any(|of| of.role == Role::Wakeups);
        }
        match self.stacks.update(traffic.switches, now) {
            Some(false) => {
                switch(Role::SomeSwitches, true);
                switch(Role::EverySwitch, false);
                self.thinned = clock::now()..Nanos::MAX;
            }
            Some(true) => {
                self.thinned.end = clock::now();
                switch(Role::EverySwitch, true);
                switch(Role::SomeSwitches, false);
            }
            None => {}
        }
    }
}

struct Gate {
    per_second: f64,
    state: GateState,
    since: Nanos,
}

enum GateState {
    /// With what is left of the allowance for a burst.
    Open(f64),
    /// With the count in the window under way.
    Closed(f64),
}

impl Gate {
    fn new(per_second: u32, since: Nanos) -> Self {
        let per_second = f64::from(per_second);
        Self { per_second, state: GateState::Open(per_second * BURST_SECONDS), since }
    }

    /// Returns whether it is open, when that changes.
    fn update(&mut self, count: u32, now: Nanos) -> Option<bool> {
        let (count, burst) = (f64::from(count), self.per_second * BURST_SECONDS);
        let allowed = self.per_second * (now - self.since).0 as f64 / 1e9;
        let (state, change) = match self.state {
            GateState::Open(left) if left + allowed < count => {
                (GateState::Closed(0.0), Some(false))
            }
            GateState::Open(left) => (GateState::Open(burst.min(left + allowed - count)), None),
            GateState::Closed(seen) if now < self.since + CALM_WINDOW => {
                self.state = GateState::Closed(seen + count);
                return None;
            }
            GateState::Closed(seen) if seen + count > allowed * CALM_SHARE => {
                (GateState::Closed(0.0), None)
            }
            GateState::Closed(_) => (GateState::Open(burst), Some(true)),
        };
        (self.state, self.since) = (state, now);
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which the gate changes, when it is told of `count` every ten.
    fn changes(count: impl Fn(u64) -> u32) -> Vec<(u64, bool)> {
        let mut gate = Gate::new(10_000, Nanos::ZERO);
        let change =
            |millis| Some((millis, gate.update(count(millis), Nanos::from_millis(millis))?));
        (10..3000).step_by(10).filter_map(change).collect()
    }

    #[test]
    fn a_storm_closes_the_gate_at_once_and_its_end_opens_it_soon() {
        assert_eq!(
            changes(|millis| if (500..1000).contains(&millis) { 3000 } else { 1 }),
            [(500, false), (1250, true)]
        );
    }

    #[test]
    fn the_limit_itself_and_a_short_burst_pass() {
        assert_eq!(changes(|_| 100), []);
        assert_eq!(changes(|millis| if millis % 500 == 0 { 900 } else { 10 }), []);
    }

    #[test]
    fn many_cpus_that_are_just_under_the_limit_get_a_lower_one() {
        let limit = |cpus, per_second_in_all: u32| {
            let mut allotment = Allotment::new(10_000, cpus, Nanos::ZERO);
            let round =
                |at: u64| allotment.update(per_second_in_all / 100, Nanos::from_millis(10 * at));
            (1..100).map(round).last().unwrap()
        };
        assert_eq!([limit(2, 10_000), limit(2, 14_000)], [10_000, 5_000]);
        assert_eq!([limit(100, 50_000), limit(100, 900_000)], [10_000, 500]);
        assert_eq!(limit(1, 900_000), 10_000);
    }

    #[test]
    fn the_period_is_prime() {
        assert_eq!([1, 10_000, 20_000, u32::MAX].map(sparse_period), [997, 61, 31, 17]);
    }
}
