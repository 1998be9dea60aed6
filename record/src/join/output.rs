//! What the join has produced, for the other stages to take.

use offtrace_format::{Event, EventKind, SiteId};

use crate::anomaly::Anomalies;
use crate::raw::{SiteRequest, Stamp};

#[derive(Default)]
pub struct Output {
    pub events: Vec<(Event, Option<SiteId>)>,
    pub anomalies: Anomalies,
    /// For the capture.
    pub site_requests: Vec<SiteRequest>,
}

impl Output {
    #[inline]
    pub fn emit(&mut self, stamp: &Stamp, kind: EventKind) {
        self.emit_at(stamp, kind, None);
    }

    #[inline]
    pub fn emit_at(&mut self, stamp: &Stamp, kind: EventKind, site: Option<SiteId>) {
        self.events.push((Event { time: stamp.time, cpu: stamp.cpu, tid: stamp.tid, kind }, site));
    }

    /// An event about a process names its leader.
    pub fn emit_for_process(&mut self, stamp: &Stamp, kind: EventKind) {
        self.emit(&Stamp { tid: stamp.pid.leader(), ..*stamp }, kind);
    }
}
