//! A trace that uses every record and every kind of event.
#![allow(clippy::unwrap_used)]

use offtrace_format::*;

pub fn header(segment: u32, start: u64) -> Header {
    Header {
        recording: RecordingId([7; 16]),
        segment,
        start: Nanos(start),
        start_unix: Nanos(1 << 60),
        host: "h".into(),
        arch: "a".into(),
        kernel: "k".into(),
        cpus: 2,
        writer: "w".into(),
        options: vec![("o".into(), "v".into())],
        tracepoints: Vec::new(),
    }
}

/// Defines stack 0.
pub fn define(writer: &mut Writer<Vec<u8>>) {
    let code = vec![CodeRange { offset: 0x10, size: 0x20, address: 0x1000 }];
    let module = Module { kind: ModuleKind::File, path: "/m".into(), build_id: vec![0xab], code };
    let module = writer.module(&module).unwrap();
    let symbol =
        Some(writer.symbol(&Symbol { module, offset: 0x10, size: 8, name: "f".into() }).unwrap());
    let user =
        writer.frame(&Frame::Code { module, offset: 0x14, is_return: true, symbol }).unwrap();
    let kernel = writer.frame(&Frame::Name("g".into())).unwrap();
    writer.stack(&Stack { user: vec![user], kernel: vec![kernel], truncated: true }).unwrap();
}

/// One of each kind that the first recorder wrote. `number` supplies every value that can vary.
pub fn kinds_of_version_1(mut number: impl FnMut() -> u64) -> Vec<EventKind> {
    let stack = Some(StackId(0));
    let mut sample = |object| Sample {
        origin: Origin::TRACEPOINT,
        period: number() as u32,
        state: State::SLEEPING,
        raw_state: number() as u32,
        priority: (number() as i32).wrapping_neg(),
        next: Some(Tid(number() as u32)),
        stack,
        object,
    };
    let (futex, descriptor) =
        (sample(Some(Object::Futex(0x4000))), sample(Some(Object::Descriptor(3))));
    let out = |preempted, sample| SwitchOut { preempted, sample, site: None };
    let wakeup = Wakeup { waker: Waker::Thread(Tid(number() as u32)), stack };
    let (time, pid, tid, text) =
        (Nanos(number()), Pid(number() as u32), Tid(number() as u32), Text::from("t"));
    let present = Present {
        pid,
        parent: Some(pid),
        first_seen: time,
        comm: text.clone(),
        last: LastSeen::SwitchOut(time, out(false, Some(futex))),
        wakeup: Some((time, wakeup)),
        probe: None,
    };
    vec![
        EventKind::SwitchIn,
        EventKind::SwitchOut(out(false, None)),
        EventKind::SwitchOut(out(true, None)),
        EventKind::SwitchOut(out(false, Some(futex))),
        EventKind::SwitchOut(out(true, Some(descriptor))),
        EventKind::Wakeup(wakeup),
        EventKind::Wakeup(Wakeup { waker: Waker::SoftInterrupt, stack: None }),
        EventKind::CpuSample(CpuSample { period: time, stack }),
        EventKind::Exit,
        EventKind::Present(present.into()),
        EventKind::Fork(Fork { pid, parent_pid: pid, parent_tid: tid, comm: text.clone() }.into()),
        EventKind::Exec(Exec { former_tid: tid, comm: text.clone() }.into()),
        EventKind::Comm(text.clone()),
        EventKind::Title(text.clone()),
        EventKind::Cgroup(text.clone()),
        EventKind::Loss(Loss { ring: Ring::Stacks, until: time, count: number() }),
        EventKind::Probe(Probe { since: time, sample: descriptor }.into()),
        EventKind::Descriptor(Descriptor { since: time, number: 3, target: text.clone() }.into()),
        EventKind::Outsider(text.clone()),
        EventKind::Counter(
            Counter { name: text, value: number(), enabled: time, running: time }.into(),
        ),
    ]
}

/// The events of all good chunks, and the damage between them.
pub fn read_all(trace: &[u8]) -> Result<(Vec<Event>, Vec<Damage>, bool), ReadError> {
    let (mut events, mut damage, mut is_closed) = (Vec::new(), Vec::new(), false);
    let mut reader = Reader::new(trace);
    while let Some(item) = reader.read()? {
        match item {
            Item::Chunk(mut chunk) => {
                is_closed = chunk.closes_trace;
                events.append(&mut chunk.events);
            }
            Item::Damage(found) => damage.push(found),
        }
    }
    Ok((events, damage, is_closed))
}
