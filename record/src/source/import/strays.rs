//! Drops the CPU samples that fall into a switch.
//!
//! A thread runs for a moment before its switch-in record, and after its switch-out record. A sample
//! from there would contradict the records, and so make the whole wait beside it unknown.

use offtrace_format::{Nanos, Tid};
use rustc_hash::FxHashMap;

use super::scan::Scan;
use crate::base::raw::{Body, Raw};

/// Samples that go on for longer show that a record is missing.
const MAX_SWITCH_TIME: Nanos = Nanos::from_millis(1);

struct OffCpu {
    since: Nanos,
    /// The first sample that is too late to belong to the switch-out.
    first_sample: Option<Nanos>,
}

#[derive(Default)]
pub struct StraySamples {
    off_cpu: FxHashMap<Tid, OffCpu>,
}

impl StraySamples {
    /// It is given every record, in time order.
    pub fn is_stray(&mut self, Raw { stamp, body }: &Raw, scan: &Scan) -> bool {
        let (tid, time) = (stamp.tid, stamp.time);
        match body {
            _ if !scan.has_running => {}
            Body::SwitchOut { .. } => {
                self.off_cpu.insert(tid, OffCpu { since: time, first_sample: None });
            }
            Body::SwitchIn(_) | Body::Exit => drop(self.off_cpu.remove(&tid)),
            Body::Running(..) => {
                if let Some(OffCpu { since, first_sample }) = self.off_cpu.get_mut(&tid) {
                    return time - *since < MAX_SWITCH_TIME
                        || time - *first_sample.get_or_insert(time) < MAX_SWITCH_TIME;
                }
                let first = scan.threads.get(&tid).and_then(|thread| thread.first_switch_in());
                return first.is_some_and(|first| time <= first && first - time < MAX_SWITCH_TIME);
            }
            _ => {}
        }
        false
    }
}
