//! Counts of what the events were, and of what was irregular about them.

use std::collections::BTreeMap;

use offtrace_format::{Nanos, Text};

use super::slice::Missing;

/// A trace can invent names, so only this many are kept.
const MAX_ANOMALY_NAMES: usize = 256;

#[derive(Debug, Default)]
pub struct EventCounts {
    pub format_version: u16,
    pub segments: u64,
    pub switches: u64,
    /// Switch-outs that came with a sample.
    pub sampled_switches: u64,
    /// Those whose stack lacks an interpreter's frames.
    pub native_only_switches: u64,
    /// Those whose sample stands for more than one.
    pub rate_limited_samples: u64,
    pub wakeups: u64,
    pub cpu_samples: u64,
    pub task_samples: u64,
    pub socket_calls: u64,
    pub lost_socket_events: u64,
    pub lost_timeline_events: u64,
    pub lost_samples: u64,
    /// Records were lost during the analyzed time.
    pub has_loss_in_window: bool,
    /// The analyzed time between segments that do not follow each other.
    pub gap: Nanos,
    pub anomalies: BTreeMap<Text, u64>,
}

impl EventCounts {
    pub fn lost_events(&self) -> u64 {
        self.lost_timeline_events
            .saturating_add(self.lost_samples)
            .saturating_add(self.lost_socket_events)
    }

    pub fn count_of(&self, anomaly: &str) -> u64 {
        self.anomalies.get(&anomaly.into()).copied().unwrap_or(0)
    }

    /// The recorder's container hid cgroups from it, and nothing else told of their throttling.
    pub fn may_lack_quotas(&self) -> bool {
        self.count_of("hidden_quotas") > 0
    }

    /// For one that the analysis found.
    #[cold]
    pub fn note(&mut self, anomaly: &'static str, count: u64) {
        if count > 0 {
            let sum = self.anomalies.entry(anomaly.into()).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn note_missing(&mut self, missing: Option<Missing>) {
        match missing {
            Some(Missing::SwitchIn) => self.note("missing_switch_ins", 1),
            Some(Missing::SwitchOut) => self.note("missing_switch_outs", 1),
            None => {}
        }
    }

    /// For one that a trace names.
    pub fn add_anomaly(&mut self, name: Text, count: u64) {
        if self.anomalies.len() < MAX_ANOMALY_NAMES || self.anomalies.contains_key(&name) {
            let sum = self.anomalies.entry(name).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn add(&mut self, mut other: Self) {
        self.format_version = self.format_version.max(other.format_version);
        self.segments += other.segments;
        self.switches += other.switches;
        self.sampled_switches += other.sampled_switches;
        self.rate_limited_samples += other.rate_limited_samples;
        self.native_only_switches += other.native_only_switches;
        self.wakeups += other.wakeups;
        self.cpu_samples += other.cpu_samples;
        self.task_samples += other.task_samples;
        self.socket_calls += other.socket_calls;
        self.lost_socket_events = self.lost_socket_events.saturating_add(other.lost_socket_events);
        self.lost_timeline_events =
            self.lost_timeline_events.saturating_add(other.lost_timeline_events);
        self.lost_samples = self.lost_samples.saturating_add(other.lost_samples);
        self.has_loss_in_window |= other.has_loss_in_window;
        self.gap += other.gap;
        while let Some((name, count)) = other.anomalies.pop_first() {
            self.add_anomaly(name, count);
        }
    }
}
