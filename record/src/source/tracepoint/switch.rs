//! Decodes `sched_switch`.

use offtrace_format::State;

use super::format_file::{Field, FormatError, FormatFile};
use crate::base::raw::{GlobalTid, SwitchFields};

#[derive(Clone, Debug)]
pub struct SwitchLayout {
    pub id: u64,
    prev_comm: Field,
    prev_pid: Field,
    prev_prio: Field,
    prev_state: Field,
    next_comm: Field,
    next_pid: Field,
    letters: Vec<(u32, u8)>,
    state_shift: u32,
}

impl SwitchLayout {
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        let file = FormatFile(text);
        let letters = file.flags();
        if letters.is_empty() {
            return Err(FormatError("print fmt"));
        }
        Ok(Self {
            id: file.id()?,
            prev_comm: file.field("prev_comm")?,
            prev_pid: file.field("prev_pid")?,
            prev_prio: file.field("prev_prio")?,
            prev_state: file.field("prev_state")?,
            next_comm: file.field("next_comm")?,
            next_pid: file.field("next_pid")?,
            letters,
            state_shift: 0,
        })
    }

    /// For kernels that report each state one bit above what their format file says.
    pub fn with_shifted_states(self) -> Self {
        Self { state_shift: 1, ..self }
    }

    pub fn decode(&self, payload: &[u8]) -> Option<SwitchFields> {
        let raw_state = self.prev_state.number(payload)?;
        Some(SwitchFields {
            prev: GlobalTid(self.prev_pid.number(payload)?),
            prev_comm: self.prev_comm.comm(payload).unwrap_or_default(),
            priority: self.prev_prio.number(payload)?.cast_signed(),
            raw_state,
            state: self.state(raw_state >> self.state_shift),
            next: GlobalTid(self.next_pid.number(payload)?),
            next_comm: self.next_comm.comm(payload).unwrap_or_default(),
        })
    }

    /// The bit for "preempted" moves from kernel to kernel, but it never has a letter.
    fn state(&self, bits: u32) -> State {
        let set = self.letters.iter().filter(|(bit, _)| bits & bit != 0);
        let mut letters = set.map(|&(_, letter)| letter);
        match letters.next() {
            None => State::RUNNABLE,
            // Before Linux 4.14, an idle kernel thread was uninterruptible and "no load".
            Some(b'D') if letters.any(|letter| letter == b'N') => State(b'I'),
            Some(letter) => State(letter),
        }
    }
}
