//! Decodes `sched_waking` and `sched_wakeup`.

use offtrace_format::{Tid, Waker};

use super::format_file::{Field, FormatError, FormatFile};
use crate::base::raw::{GlobalTid, RawWaker, Stamp};

const HARD_INTERRUPT: u32 = 0x08;
const SOFT_INTERRUPT: u32 = 0x10;
const NMI: u32 = 0x40;
/// No thread has this id, so it gets no name.
const UNKNOWN_WAKER: Waker = Waker::Thread(Tid(0));

#[derive(Clone, Debug)]
pub struct WakingLayout {
    pub id: u64,
    common_type: Field,
    common_flags: Field,
    common_pid: Field,
    pid: Field,
    /// `sched_wakeup` fires once the thread is queued, which the waker may leave to the other CPU.
    may_be_remote: bool,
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
            may_be_remote: text.starts_with("name: sched_wakeup\n"),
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
        let is_hard_interrupt = flags & (HARD_INTERRUPT | NMI) != 0;
        let is_idle = task == GlobalTid::IDLE && flags & SOFT_INTERRUPT == 0;
        let waker = if self.may_be_remote && (is_hard_interrupt || is_idle) {
            // A timer or a device looks just like a thread on another CPU.
            UNKNOWN_WAKER
        } else if is_hard_interrupt || is_idle {
            // The running task was merely in the way.
            Waker::HardInterrupt
        } else if flags & SOFT_INTERRUPT != 0 {
            Waker::SoftInterrupt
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
