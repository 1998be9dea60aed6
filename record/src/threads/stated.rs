//! What the trace has said of a thread since its last switch. A new segment repeats it.

use offtrace_format::{Holder, LastSeen, Nanos, Sample, Wakeup};

pub struct Stated {
    pub last: LastSeen,
    /// The first since then.
    pub wakeup: Option<(Nanos, Wakeup)>,
    pub probe: Option<Sample>,
    /// The last holder of its lock, and whether that was recorded.
    pub holder: Option<(Holder, bool)>,
}

impl Default for Stated {
    fn default() -> Self {
        Self { last: LastSeen::Nothing, wakeup: None, probe: None, holder: None }
    }
}

impl Stated {
    #[inline(always)]
    pub fn switch(&mut self, last: LastSeen) {
        (self.last, self.wakeup, self.probe, self.holder) = (last, None, None, None);
    }
}
