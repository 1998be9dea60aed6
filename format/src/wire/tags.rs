//! The numbers of records, columns and event kinds.

/// A reader that does not know a tag with this bit must refuse the trace.
pub const REQUIRED: u16 = 0x8000;

pub mod record {
    pub const HEADER: u16 = 0x8001;
    pub const MODULE: u16 = 0x8002;
    pub const SYMBOL: u16 = 0x8003;
    pub const FRAME: u16 = 0x8004;
    pub const STACK: u16 = 0x8005;
    pub const EVENTS: u16 = 0x8006;
    pub const END: u16 = 0x8007;
    pub const ANOMALY: u16 = 0x0008;
}

/// An optional column: the site of each switch-out with a sample.
pub const SITE_COLUMN: u16 = 0x0014;

/// The required columns of an `EVENTS` record, in the order of their tags.
#[derive(Clone, Copy)]
pub enum Column {
    Kind,
    TimeLow,
    TimeHigh,
    Cpu,
    Tid,
    Origin,
    Period,
    State,
    RawState,
    Priority,
    Next,
    Stack,
    Object,
    Waker,
    WakerStack,
    CpuSample,
    Details,
    InTimeLow,
    InTimeHigh,
    // From version 2 on.
    Socket,
    SocketValue,
    WakeTimeHigh,
    CallTimeHigh,
}

impl Column {
    pub const COUNT: usize = Self::CallTimeHigh as usize + 1;
    const FIRST_TAG: u16 = REQUIRED + 1;

    /// Where the time of an event of this kind goes: its low byte, and the rest.
    ///
    /// The low byte is noise, which would spoil the compression of the rest. A switch-in follows
    /// its switch-out, and a wake-up an arrival, so regularly that each compresses better on its own.
    #[inline]
    pub fn for_time(kind: u8, version: u16) -> [Self; 2] {
        match kind {
            kind::SWITCH_IN => [Self::InTimeLow, Self::InTimeHigh],
            kind::WAKEUP if version > 1 => [Self::TimeLow, Self::WakeTimeHigh],
            kind::SENT | kind::RECEIVED if version > 1 => [Self::TimeLow, Self::CallTimeHigh],
            _ => [Self::TimeLow, Self::TimeHigh],
        }
    }

    pub fn tags() -> impl Iterator<Item = u16> {
        (Self::FIRST_TAG..).take(Self::COUNT)
    }

    pub fn index_of(tag: u16) -> Option<usize> {
        tag.checked_sub(Self::FIRST_TAG).map(usize::from).filter(|&index| index < Self::COUNT)
    }
}

pub mod kind {
    pub const SWITCH_IN: u8 = 0;
    pub const SLEPT: u8 = 1;
    pub const PREEMPTED: u8 = 2;
    pub const SLEPT_SAMPLED: u8 = 3;
    pub const PREEMPTED_SAMPLED: u8 = 4;
    pub const WAKEUP: u8 = 5;
    pub const CPU_SAMPLE: u8 = 6;
    pub const EXIT: u8 = 7;

    // From version 2 on.
    pub const SLEPT_AGAIN: u8 = 8;
    pub const PREEMPTED_AGAIN: u8 = 9;
    /// It has the time, the CPU and the thread of the event before it. Any other is `READY`.
    pub const READY_SOCKET: u8 = 10;
    pub const SENT: u8 = 11;
    pub const RECEIVED: u8 = 12;
    pub const ARRIVED: u8 = 13;
    pub const ACCEPTED: u8 = 14;
    pub const CONNECTED: u8 = 15;
    pub const CLOSED: u8 = 16;
    pub const FAILED: u8 = 17;
    pub const UNSEEN_SENT: u8 = 18;
    pub const UNSEEN_RECEIVED: u8 = 19;
    pub const SENDS_FROM: u8 = 20;
    pub const RECEIVES_FROM: u8 = 21;
    pub const LISTENS: u8 = 22;
    pub const OTHER_END: u8 = 23;

    /// Every kind from here up, known or not, takes one entry of the `Details` column.
    pub const FIRST_WITH_DETAILS: u8 = 32;
    pub const PRESENT: u8 = 32;
    pub const FORK: u8 = 33;
    pub const EXEC: u8 = 34;
    pub const COMM: u8 = 35;
    pub const TITLE: u8 = 36;
    pub const CGROUP: u8 = 37;
    pub const LOSS: u8 = 38;
    pub const PROBE: u8 = 39;
    pub const DESCRIPTOR: u8 = 40;
    pub const OUTSIDER: u8 = 41;
    pub const COUNTER: u8 = 42;
    pub const HOLDER: u8 = 43;
    pub const LOCK_NAME: u8 = 44;
    pub const SOCKET: u8 = 45;
    pub const READY: u8 = 46;
    pub const THROTTLED: u8 = 47;
    pub const RIVAL: u8 = 48;
    pub const MARK: u8 = 49;
    pub const MARKS_LOST: u8 = 50;
    pub const TRIGGER: u8 = 51;
    pub const EXIT_STATUS: u8 = 52;
    pub const BLOCKERS: u8 = 53;
    pub const SIGNAL: u8 = 54;
    pub const ENDING: u8 = 55;
    pub const TCP_DELAY: u8 = 56;
    pub const LISTEN_OVERFLOW: u8 = 57;
    pub const KERNEL_LOCK: u8 = 58;
    pub const FILE_DEVICE: u8 = 59;
    pub const DISK_LOAD: u8 = 60;
    pub const IO_LIMIT: u8 = 61;
    pub const MEMORY_LIMIT: u8 = 62;
    pub const HOST_LOAD: u8 = 63;
    pub const CONTAINER: u8 = 64;
    pub const TASKS: u8 = 65;
    pub const INNER_PID: u8 = 66;
}

/// The first number of an entry in the `Object` column.
pub mod object {
    pub const NONE: u64 = 0;
    pub const FUTEX: u64 = 1;
    pub const DESCRIPTOR: u64 = 2;
}

/// The first number of an entry in the `Waker` column.
pub mod waker {
    pub const THREAD: u64 = 0;
    pub const INVISIBLE: u64 = 1;
    pub const HARD_INTERRUPT: u64 = 2;
    pub const SOFT_INTERRUPT: u64 = 3;

    /// The second number, after `HARD_INTERRUPT`.
    pub const TIMER: u64 = 1;
}
