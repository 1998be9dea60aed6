//! Reads the command lines that the programs copy at each exec, and masks them at once.

use aya::maps::{MapData, RingBuf};
use offtrace_format::{Nanos, Pid};

use crate::CommandLines;
use crate::base::masking;
use crate::base::raw::{Body, Stamp};
use crate::source::collector::Collector;

pub struct CommandLineRing {
    pub ring: RingBuf<MapData>,
    pub policy: CommandLines,
}

impl CommandLineRing {
    /// While there is no room they stay in the ring.
    pub fn drain(&mut self, collector: &mut Collector) {
        while collector.has_room()
            && let Some(bytes) = self.ring.next()
        {
            if let Some((stamp, arguments)) = parse(&bytes) {
                let words = Vec::from_iter(arguments.split(|&byte| byte == 0));
                collector.push(stamp, Body::Title(masking::stored(&words, self.policy)));
            }
        }
    }
}

/// A `struct command_line`, and what follows it. `None` if the arguments could not be copied.
fn parse(bytes: &[u8]) -> Option<(Stamp, &[u8])> {
    let (time, rest) = bytes.split_first_chunk()?;
    let (pid, rest) = rest.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let arguments =
        rest.get(..u32::from_le_bytes(*length) as usize).filter(|all| !all.is_empty())?;
    let (time, pid) = (Nanos(u64::from_le_bytes(*time)), Pid(u32::from_le_bytes(*pid)));
    Some((Stamp { time, pid, tid: pid.leader(), ..Stamp::default() }, arguments))
}
