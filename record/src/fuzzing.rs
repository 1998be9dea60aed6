//! The ways into the private parsers for `tests/fuzz`. Only `cargo fuzz` builds this module.

use offtrace_format::{Cpu, Nanos};

use crate::base::raw::Stamp;
use crate::inspect::code::JitMap;
use crate::source::tracepoint::{SwitchLayout, WakingLayout};
use crate::source::{Keep, Parser, RingKind, Switches};

const FORMAT: &str = "ID: 1
field:short common_type; offset:0; size:2;
field:char common_flags; offset:2; size:1;
field:int common_pid; offset:4; size:4;
field:char prev_comm[16]; offset:8; size:16;
field:int prev_pid; offset:24; size:4;
field:int pid; offset:24; size:4;
field:int prev_prio; offset:28; size:4;
field:long prev_state; offset:32; size:8;
field:char next_comm[16]; offset:40; size:16;
field:int next_pid; offset:56; size:4;
print fmt: { 1, \"S\" }, { 2, \"D\" }, { 4, \"N\" }";

/// Parses a record as every kind of ring would.
pub fn perf_record(record: &[u8]) {
    thread_local! {
        static PARSERS: [Parser; 2] = [true, false].map(|is_root| Parser {
            switches: if is_root { Switches::FromSamples } else { Switches::FromPrograms },
            switch: is_root.then(|| SwitchLayout::parse(FORMAT).unwrap()),
            waking: is_root.then(|| WakingLayout::parse(FORMAT).unwrap()),
            clues: Vec::new(),
            has_stack_copy: is_root,
            running_period: Nanos(1),
        });
    }
    use RingKind::{Marks, Running, SoftwareCounts, Stacks, Timeline};
    for kind in [Timeline, Stacks, Running, SoftwareCounts, Marks] {
        PARSERS.with(|parsers| {
            parsers
                .iter()
                .for_each(|parser| drop(parser.parse(record, (Cpu(0), kind), |_| Keep::All)))
        });
    }
}

/// Parses a `format` file, and decodes its own bytes as a payload.
pub fn tracefs_format(text: &str) {
    let payload = text.as_bytes();
    let _ = SwitchLayout::parse(text).map(|layout| layout.decode(payload));
    let _ = WakingLayout::parse(text)
        .map(|layout| (layout.matches(payload), layout.decode(payload, &Stamp::default())));
}

/// Reads a map that grows at each NUL. An address is only ever named by a line that covers it.
pub fn jit_map(bytes: &[u8]) {
    let mut map = JitMap::default();
    for (time, reading) in (0..).step_by(2).zip(bytes.split(|&byte| byte == 0)) {
        map.add_lines(reading, (Nanos(time), Nanos(time + 2)));
        for address in [0, 0x10, 0x1000, 0x1010, 0x1fff, u64::MAX - 1] {
            let entry = map.find(address, Nanos(time.saturating_sub(address % 3)));
            assert!(entry.is_none_or(|entry| entry.code.contains(&address)));
        }
    }
}
