//! Counts of what the events were, and of what was irregular about them.

use std::collections::BTreeMap;

use offtrace_format::{Chunk, Nanos, Text};

/// A trace can invent names, so only this many are kept.
const MAX_ANOMALY_NAMES: usize = 256;

#[derive(Debug, Default)]
pub struct Tally {
    pub format_version: u16,
    pub segments: u64,
    pub switches: u64,
    /// Switch-outs that came with a sample.
    pub sampled_switches: u64,
    /// Those whose sample stands for more than one.
    pub thinned_samples: u64,
    pub wakeups: u64,
    pub cpu_samples: u64,
    pub lost_timeline_events: u64,
    pub lost_samples: u64,
    /// Records were lost during the analyzed time.
    pub has_loss_in_window: bool,
    /// The time between segments that do not follow each other.
    pub gap: Nanos,
    pub anomalies: BTreeMap<Text, u64>,
}

impl Tally {
    pub fn lost_events(&self) -> u64 {
        self.lost_timeline_events.saturating_add(self.lost_samples)
    }

    pub fn count_of(&self, anomaly: &str) -> u64 {
        self.anomalies.get(&anomaly.into()).copied().unwrap_or(0)
    }

    pub(super) fn add_chunk(&mut self, chunk: &Chunk) {
        self.format_version = self.format_version.max(chunk.format_version);
        self.segments += u64::from(chunk.header.is_some());
        for anomaly in &chunk.anomalies {
            if self.anomalies.len() < MAX_ANOMALY_NAMES
                || self.anomalies.contains_key(&anomaly.name)
            {
                self.add(anomaly.name.clone(), anomaly.count);
            }
        }
    }

    #[inline]
    pub(super) fn count_if(&mut self, happened: bool, anomaly: &'static str) {
        if happened {
            self.add(anomaly.into(), 1);
        }
    }

    fn add(&mut self, anomaly: Text, count: u64) {
        let sum = self.anomalies.entry(anomaly).or_default();
        *sum = sum.saturating_add(count);
    }
}
