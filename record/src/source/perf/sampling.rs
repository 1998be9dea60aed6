//! Chooses between a stack at every switch and a sample of them, for one CPU of the perf capture.
//! Switches, sites and wake-ups always go on.
//!
//! The kernel's own frequency mode is no use here: it samples quiet threads badly, and takes half a
//! minute to recover. Changing an event's period does not reach the children that have inherited
//! it. Enabling and disabling does, so each sampling event has a sparse twin.

use std::ops::Range;

use offtrace_format::{Cpu, Nanos};

use super::attach::{Attached, Role};
use super::events::sparse_period;
use crate::base::anomaly::{Anomalies, AnomalyKind};
use crate::base::host::clock;
use crate::source::rate_limit::RateLimiter;

const WAKER_STACK_RATE_FACTOR: u32 = 4;

/// What one CPU's rings held in one round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub switches: u32,
    pub wakeups: u32,
}

pub struct StackSampling {
    cpu: Cpu,
    period: u32,
    stacks: RateLimiter,
    waker_stacks: RateLimiter,
    /// The last time in which only the twin sampled.
    sparse: Range<Nanos>,
    updated: Nanos,
}

impl StackSampling {
    pub fn new(cpu: Cpu, max_rate: u32) -> Self {
        let now = clock::now();
        Self {
            cpu,
            period: sparse_period(max_rate),
            stacks: RateLimiter::new(max_rate, now),
            waker_stacks: RateLimiter::new(max_rate.saturating_mul(WAKER_STACK_RATE_FACTOR), now),
            sparse: Nanos::ZERO..Nanos::ZERO,
            updated: now,
        }
    }

    /// How many switches a sample of this time stands for.
    pub fn period_at(&self, time: Nanos) -> u32 {
        if self.sparse.contains(&time) { self.period } else { 1 }
    }

    pub fn is_sparse(&self) -> bool {
        !self.stacks.is_open()
    }

    pub fn limit_stacks(&mut self, per_second: u32) {
        self.stacks.per_second = per_second.into();
    }

    pub fn update(
        &mut self,
        traffic: Traffic,
        now: Nanos,
        events: &[Attached],
        anomalies: &mut Anomalies,
    ) {
        // The switches may be another process's, and then nothing else in the trace tells of them.
        let millis = |time: Nanos| time.0 / 1_000_000;
        let passed_ms =
            millis(now).saturating_sub(millis(std::mem::replace(&mut self.updated, now)));
        anomalies.add(AnomalyKind::StacksRateLimitedMs, passed_ms * u64::from(self.is_sparse()));
        if let Some(is_open) = self.waker_stacks.update(traffic.wakeups, now) {
            self.switch(events, Role::WakerStacks, is_open);
        }
        if self.stacks.update(traffic.switches, now).is_some() {
            let before = clock::now();
            self.apply(events);
            self.sparse = match self.is_sparse() {
                true => clock::now()..Nanos::MAX,
                false => self.sparse.start..before,
            };
        }
    }

    /// Enables the events that suit the present rate. They overlap, so that no switch is missed.
    pub fn apply(&self, events: &[Attached]) {
        let roles = [Role::EverySwitch, Role::SomeSwitches];
        self.switch(events, roles[usize::from(self.is_sparse())], true);
        self.switch(events, roles[usize::from(!self.is_sparse())], false);
    }

    fn switch(&self, events: &[Attached], role: Role, is_on: bool) {
        for Attached { event, .. } in
            events.iter().filter(|of| (of.cpu, of.role) == (self.cpu, role))
        {
            // It fails only for an event whose task is gone.
            let _ = if is_on { event.enable() } else { event.disable() };
        }
    }
}
