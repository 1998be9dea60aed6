//! Notices a freeze by the version 1 freezer. Since Linux 6.1 that wakes no sleeping thread, so
//! only `/proc` shows it: as the state `D` in a wait that began in the state `S`.

use std::ops::RangeInclusive;

use offtrace_format::Nanos;

/// A process that does not run is asked about at pauses of an eighth of that time, within these.
const PAUSES: RangeInclusive<Nanos> = Nanos::from_millis(50)..=Nanos::from_millis(5000);

#[derive(Default)]
pub struct FreezerWatch {
    pub last_run: Nanos,
    last_asked: Nanos,
    is_frozen: bool,
}

impl FreezerWatch {
    pub fn is_due(&mut self, now: Nanos) -> bool {
        if self.last_run == Nanos::ZERO {
            self.last_run = now;
        }
        let pause = Nanos((now - self.last_run).0 / 8).clamp(*PAUSES.start(), *PAUSES.end());
        let quiet_since = if self.is_frozen { Nanos::ZERO } else { self.last_run };
        let is_due = now >= self.last_asked.max(quiet_since) + pause;
        if is_due {
            self.last_asked = now;
        }
        is_due
    }

    /// Returns whether that is news, so that the process's threads have to be read.
    pub fn learn(&mut self, is_frozen: bool) -> bool {
        std::mem::replace(&mut self.is_frozen, is_frozen) != is_frozen
    }
}
