//! The tracepoints that tell what an interrupt is doing, and what to filter each by.

use std::ffi::CString;

use super::format_file::{Field, FormatError, FormatFile};

/// The number of the soft interrupt that receives packets.
const NET_RX: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    /// The running task has queued a packet for this host.
    Sent,
    /// A soft interrupt has received the packets that were queued.
    Received,
    /// A soft interrupt has done something else, such as timers or a network card's packets.
    OtherWork,
    /// A thread's timeout is about to wake it.
    Timeout,
    /// The same for a timer of the timer wheel, which runs in a soft interrupt.
    WheelTimeout,
    /// A cgroup's CPU quota hands out new time.
    Refill,
}

/// The kernel's addresses of the functions that timers run. They are hidden without `CAP_SYSLOG`.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimerFunctions {
    hrtimer_timeout: Option<u64>,
    wheel_timeout: Option<u64>,
    refills: [Option<u64>; 2],
}

impl TimerFunctions {
    pub const NAMES: [&str; 4] =
        ["hrtimer_wakeup", "process_timeout", "sched_cfs_period_timer", "sched_cfs_slack_timer"];

    pub fn new([hrtimer_timeout, wheel_timeout, refills @ ..]: [Option<u64>; 4]) -> Self {
        Self { hrtimer_timeout, wheel_timeout, refills }
    }
}

/// A tracepoint, and what its records mean.
#[derive(Clone, Debug)]
pub struct ClueSource {
    pub name: &'static str,
    filter: String,
    clue: Clue,
    /// Where this field has this value, the record means something else.
    exception: Option<(&'static str, u32, Clue)>,
}

impl ClueSource {
    /// The sources of a group are of use only together.
    pub fn groups(functions: TimerFunctions, has_wakeups: bool) -> Vec<Vec<Self>> {
        let source =
            |name, filter: &str, clue| Self { name, filter: filter.into(), clue, exception: None };
        let timers = |name, functions: &[Option<u64>], clue| {
            let tests =
                functions.iter().flatten().map(|address| format!("function == {address:#x}"));
            let filter = tests.collect::<Vec<_>>().join(" || ");
            (!filter.is_empty()).then(|| source(name, &filter, clue))
        };
        let TimerFunctions { hrtimer_timeout, wheel_timeout, refills: [period, slack] } = functions;
        let timeout = hrtimer_timeout.filter(|_| has_wakeups);
        let hrtimers =
            timers("timer/hrtimer_expire_entry", &[timeout, period, slack], Clue::Refill);
        // The kernel's code is smaller than 4 GiB, so the low half of an address tells it apart.
        let exception = timeout.map(|address| ("function", address as u32, Clue::Timeout));
        let mut groups = Vec::from_iter(hrtimers.map(|source| vec![Self { exception, ..source }]));
        if !has_wakeups {
            return groups;
        }
        let wheel = timers("timer/timer_expire_entry", &[wheel_timeout], Clue::WheelTimeout);
        groups.extend(wheel.map(|source| vec![source]));
        let packets = vec![
            Self {
                exception: Some(("vec", NET_RX, Clue::Received)),
                ..source("irq/softirq_exit", "common_pid != 0", Clue::OtherWork)
            },
            // The queue of loopback and veth belongs to no device.
            source(
                "napi/napi_poll",
                r#"common_pid != 0 && dev_name != "(no_device)""#,
                Clue::OtherWork,
            ),
            // The flags are those of hard and soft interrupts.
            source("net/netif_rx", "common_pid != 0 && !(common_flags & 24)", Clue::Sent),
        ];
        groups.push(packets);
        groups
    }

    /// `text` is the tracepoint's `format` file.
    pub fn layout(self, text: &str) -> Result<ClueLayout, FormatError> {
        let file = FormatFile(text);
        let exception =
            self.exception.map(|(name, value, clue)| Ok((file.field(name)?, value, clue)));
        Ok(ClueLayout {
            id: file.id()?,
            filter: CString::new(self.filter).map_err(|_| FormatError("filter"))?,
            common_type: file.field("common_type")?,
            clue: self.clue,
            exception: exception.transpose()?,
        })
    }
}

#[derive(Clone, Debug)]
pub struct ClueLayout {
    pub id: u64,
    pub filter: CString,
    common_type: Field,
    clue: Clue,
    exception: Option<(Field, u32, Clue)>,
}

impl ClueLayout {
    /// `None` for a record of another tracepoint.
    #[inline]
    pub fn decode(&self, payload: &[u8]) -> Option<Clue> {
        self.common_type.number(payload).filter(|&id| u64::from(id) == self.id)?;
        Some(match self.exception {
            Some((field, value, clue)) if field.number(payload) == Some(value) => clue,
            _ => self.clue,
        })
    }
}
