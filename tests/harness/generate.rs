//! Large traces, shaped like those of a busy server: 64 threads hand work round on two CPUs.

use std::fs::File;
use std::path::Path;

use offtrace_format::*;

use crate::synthetic::{START, define_stacks, event, header, sample};

const THREADS: u32 = 64;
const STACKS: u32 = 1000;
const STACKS_PER_THREAD: u32 = 16;
/// About the recorder's limit on a segment's events.
const SEGMENT_SWITCHES: u64 = 1_400_000;
const SPARSE_PERIOD: u32 = 61;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// As the recorder writes a storm: few samples, and no wake-ups.
    Storm,
    /// Every switch has its sample and its wake-up.
    Full,
}

pub fn generate(path: &Path, switches: u64, detail: Detail) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut header =
        Header { options: vec![("wakeups".into(), "yes".into())], ..header("generated") };
    let mut writer = Writer::new(File::create(path).unwrap(), &header).unwrap();
    let mut now = START;
    let mut last = vec![LastSeen::Nothing; THREADS as usize];
    let mut running = [0, 1];
    for switch in 0..switches {
        if switch % SEGMENT_SWITCHES == 0 {
            if switch > 0 {
                (header.segment, header.start) = (header.segment + 1, now);
                writer.open_segment(&header).unwrap();
            }
            define_stacks(&mut writer, STACKS, 25);
            for (thread, &last) in (0..).zip(&last) {
                let comm = Text::new(format!("pool-{}", thread % 4));
                let present = Present {
                    pid: Pid(100),
                    parent: None,
                    first_seen: START,
                    comm,
                    last,
                    wakeup: None,
                    probe: None,
                };
                writer
                    .event(&event(now, 100 + thread, EventKind::Present(present.into())))
                    .unwrap();
            }
        }
        // Even threads have CPU 0, and odd ones CPU 1.
        let cpu = random.usize(..2);
        let (leaving, next) =
            (running[cpu], (running[cpu] + 2 * random.u32(1..THREADS / 2)) % THREADS);
        let stack = (leaving * 15 + random.u32(..STACKS_PER_THREAD)) % STACKS;
        let sample = match detail {
            Detail::Full => Some(sample(State::SLEEPING, stack, 1)),
            Detail::Storm => (switch % u64::from(SPARSE_PERIOD) == 0)
                .then(|| sample(State::SLEEPING, stack, SPARSE_PERIOD)),
        };
        let mut put = |thread, kind| {
            now += Nanos(random.u64(500..4000));
            writer.event(&event(now, 100 + thread, kind)).unwrap();
            now
        };
        if detail == Detail::Full {
            put(
                next,
                EventKind::Wakeup(Wakeup { waker: Waker::Thread(Tid(100 + leaving)), stack: None }),
            );
        }
        let out = SwitchOut { preempted: false, sample };
        last[leaving as usize] = LastSeen::SwitchOut(put(leaving, EventKind::SwitchOut(out)), out);
        put(next, EventKind::SwitchIn);
        (last[next as usize], running[cpu]) = (LastSeen::SwitchIn(Cpu(cpu as u32)), next);
    }
    writer.close(now).unwrap();
}
