//! What the stages have produced: events for the sink, and requests for those before them.

use offtrace_format::{Event, EventKind, Nanos, Pid, Tid};

use crate::base::anomaly::Anomalies;
use crate::base::raw::Stamp;
use crate::inspect::{Need, Question, Request};

#[derive(Default)]
pub struct Output {
    pub events: Vec<Event>,
    pub anomalies: Anomalies,
    pub requests: Vec<Request>,
}

impl Output {
    #[inline(always)]
    pub fn emit(&mut self, stamp: &Stamp, kind: EventKind) {
        self.events.push(Event { time: stamp.time, cpu: stamp.cpu, tid: stamp.tid, kind });
    }

    /// The answer arrives later, as a record.
    pub fn ask(&mut self, pid: Pid, tid: Tid, question: Question) {
        self.requests.push(Request::Ask((pid, tid, question)));
    }

    /// The stamp's thread is in a wait that began at `began`, or before the recording.
    #[inline]
    pub fn watch(&mut self, stamp: &Stamp, began: Option<Nanos>, need: Need) {
        let Stamp { pid, tid, .. } = *stamp;
        self.requests.push(Request::Watch { pid, tid, began: began.unwrap_or_default(), need });
    }

    /// An event about a process names its leader.
    pub fn emit_for_process(&mut self, stamp: &Stamp, kind: EventKind) {
        self.emit(&Stamp { tid: stamp.pid.leader(), ..*stamp }, kind);
    }
}
