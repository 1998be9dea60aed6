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
}

/// The kernel's addresses of the functions that timers run. They are hidden without `CAP_SYSLOG`.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimerFunctions {
    pub hrtimer_timeout: Option<u64>,
    pub wheel_timeout: Option<u64>,
}

impl TimerFunctions {
    pub const NAMES: [&str; 2] = ["hrtimer_wakeup", "process_timeout"];

    pub fn new([hrtimer_timeout, wheel_timeout]: [Option<u64>; 2]) -> Self {
        Self { hrtimer_timeout, wheel_timeout }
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
    pub fn groups(functions: TimerFunctions) -> Vec<Vec<Self>> {
        let source =
            |name, filter: &str, clue| Self { name, filter: filter.into(), clue, exception: None };
        let timeout = |name, function: Option<u64>| {
            Some(vec![source(name, &format!("function == {:#x}", function?), Clue::Timeout)])
        };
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
        let timers = [
            timeout("timer/hrtimer_expire_entry", functions.hrtimer_timeout),
            timeout("timer/timer_expire_entry", functions.wheel_timeout),
        ];
        timers.into_iter().flatten().chain([packets]).collect()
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
