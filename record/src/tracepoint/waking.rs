//! Decodes `sched_waking`.

use offtrace_format::Waker;

use super::format_file::{Field, FormatError, FormatFile};
use crate::raw::{GlobalTid, RawWaker, Stamp};

const HARD_INTERRUPT: u32 = 0x08;
const SOFT_INTERRUPT: u32 = 0x10;
const NMI: u32 = 0x40;

#[derive(Clone, Debug)]
pub struct WakingLayout {
    pub id: u64,
    common_type: Field,
    common_flags: Field,
    common_pid: Field,
    pid: Field,
}

impl WakingLayout {
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        let file = FormatFile(text);
        Ok(Self {
            id: file.id()?,
            common_type: file.field("common_type")?,
            common_flags: file.field("common_flags")?,
            common_pid: file.field("common_pid")?,
            pid: file.field("pid")?,
        })
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        self.common_type.number(payload).map(u64::from) == Some(self.id)
    }

    /// Returns who was woken, and by whom. `running` is the task that the CPU ran.
    pub fn decode(&self, payload: &[u8], running: &Stamp) -> Option<(GlobalTid, RawWaker)> {
        let flags = self.common_flags.number(payload)?;
        let (wakee, task) =
            (GlobalTid(self.pid.number(payload)?), GlobalTid(self.common_pid.number(payload)?));
        // In an interrupt, the running task was merely in the way.
        let waker = if flags & (HARD_INTERRUPT | NMI) != 0 {
            Waker::HardInterrupt
        } else if flags & SOFT_INTERRUPT != 0 {
            Waker::SoftInterrupt
        } else if task == GlobalTid::IDLE {
            Waker::HardInterrupt
        } else if running.is_visible() {
            Waker::Thread(running.tid)
        } else if running.is_reaped() {
            return Some((wakee, RawWaker::Reaped(task)));
        } else {
            Waker::Invisible
        };
        Some((wakee, RawWaker::Known(waker)))
    }
}
