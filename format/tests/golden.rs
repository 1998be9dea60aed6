//! Pins the bytes of each version, as `docs/format.md` specifies them. They must never change.
#![allow(clippy::unwrap_used)]

mod common;

use offtrace_format::*;

/// The segment, the chunk's number, its start and its end.
const PLACE: &str = "03000000 00000000 6400000000000000 8813000000000000";

#[rustfmt::skip]
const DEFINITIONS: &[&str] = &[
    // HEADER: recording, segment, start, wall clock, host, arch, kernel, CPUs, writer, options, tracepoints
    "0180 2a000000 07070707070707070707070707070707 03 64 fd0000000000000010 0168 0161 016b 02 0177 01016f0176 00",
    // MODULE: kind, path, build id, one code range
    "0280 0c000000 00 022f6d 01ab 01 10 20 fb0010",
    // SYMBOL: module, offset, size, name
    "0380 05000000 00 10 08 0166",
    // FRAME: code, then a bare name
    "0480 06000000 00 00 14 01 0100",
    "0480 03000000 01 0167",
    // STACK: user, kernel, truncated
    "0580 05000000 0100 0101 01",
    // ANOMALY
    "0800 03000000 016e 02",
];

#[rustfmt::skip]
const VERSION_1_EVENTS: &[&str] = &[
    // EVENTS, with the columns Kind, TimeLow, TimeHigh, Cpu and Tid
    "0680 59010000",
    "0180 14000000 00 01 02 03 04 05 05 06 07 20 21 22 23 24 25 26 27 28 29 2a",
    "0280 13000000 00000000000000000000000000000000000000",
    "0380 13000000 00000000000000000000000000000000000000",
    "0480 14000000 0101010101010101010101010101010101010101",
    "0580 28000000 c801c801c801c801c801c801c801c801c801c801 c801c801c801c801c801c801c801c801c801c801",
    // Origin, Period, State, RawState, Priority, Next, Stack, Object
    "0680 02000000 0000", "0780 02000000 0505", "0880 02000000 5353", "0980 02000000 0505",
    "0a80 02000000 0909", "0b80 02000000 0606", "0c80 02000000 0101", "0d80 06000000 01808001 0203",
    // Waker, WakerStack, CpuSample
    "0e80 04000000 0005 0300", "0f80 02000000 0100", "1080 02000000 0501",
    // Details: present, fork, exec, comm, title, cgroup, loss, probe, descriptor, outsider, counter
    "1180 53000000",
    "1f 05 0105 05 0174 04 05 00 01 00055305090105 0100 0100fb0040 01 05 0005 0100 00",
    "05 05 05 05 0174", "03 05 0174", "02 0174", "02 0174", "02 0174", "03 01 05 05",
    "0d 05 00055305090105 0100 010103", "04 05 03 0174", "02 0174", "05 0174 05 05 05",
    // InTimeLow, InTimeHigh
    "1280 01000000 2c", "1380 01000000 01",
    // END
    "0780 00000000",
];

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[rustfmt::skip]
const VERSION_2_EVENTS: &[&str] = &[
    // EVENTS, with the columns Kind, TimeLow, TimeHigh and Cpu
    "0680 13010000",
    "0180 14000000 00 0c 0b 03 0d 05 0a 00 00 08 0e 0f 10 11 12 13 14 15 16 17",
    "0280 10000000 00000000000000000000000000000000",
    "0380 0d000000 00000000000000000000000000",
    "0480 13000000 01010101010101010101010101010101010101",
    // Tid: 200 is spelled out, and then runs on the CPU. 201 is spelled out, and 200 is in slot 75.
    "0580 15000000 c802 7d7d7d7d7d c902 4b 7d7d7d7d7d7d7d7d7d7d7d",
    // Origin, Period, State, RawState and Priority of the first wait, which the second repeats
    "0680 01000000 00", "0780 01000000 05", "0880 01000000 53", "0980 01000000 05", "0a80 01000000 09",
    // Next: 5 is spelled out, and is then the thread's last. Stack, Object
    "0b80 03000000 8601 7e", "0c80 01000000 01", "0d80 04000000 01808001",
    // Waker, WakerStack, InTimeLow, InTimeHigh
    "0e80 03000000 00 8501", "0f80 01000000 01", "1280 03000000 2c0000", "1380 03000000 010000",
    // Socket: 9000 is spelled out, and is then the thread's last. SocketValue
    "1480 0f000000 a847 7d7d7d7d7d7d7d7d7d7d7d7d7d",
    "1580 0b000000 07 ac02 00 01020304050607",
    // WakeTimeHigh, CallTimeHigh, Site
    "1680 01000000 00", "1780 02000000 0000", "1400 02000000 ad02",
    // END
    "0780 00000000",
];

fn bytes(lines: &[&str]) -> Vec<u8> {
    let digits = lines.concat().replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

fn envelope(version: &str, body: &[u8], plain: &[u8]) -> Vec<u8> {
    let mut envelope = bytes(&["894f46465452430a", version, PLACE]);
    envelope.extend(
        [body.len() as u32, plain.len() as u32, crc32fast::hash(body)]
            .map(u32::to_le_bytes)
            .concat(),
    );
    envelope.extend(crc32fast::hash(&envelope).to_le_bytes());
    envelope
}

#[test]
fn the_bytes_of_version_1_are_read() {
    let plain = bytes(&[DEFINITIONS, VERSION_1_EVENTS].concat());
    let body = zstd::encode_all(&plain[..], 1).unwrap();
    let event = |kind| Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(200), kind };
    let events: Vec<Event> = common::kinds_of_version_1(|| 5).into_iter().map(event).collect();
    let trace = [envelope("0100", &body, &plain), body].concat();
    assert_eq!(common::read_all(&trace).unwrap(), (events, Vec::new(), true));
}

#[test]
fn the_writer_writes_the_specified_bytes() {
    use SocketAction::*;
    let call = |action| (200, EventKind::SocketCall(SocketCall { inode: 9000, action }));
    let old = common::kinds_of_version_1(|| 5);
    let EventKind::SwitchOut(wait) = old[3] else { panic!("{old:?}") };
    let wait = (200, EventKind::SwitchOut(SwitchOut { site: Some(SiteId(300)), ..wait }));
    let request = [
        (200, EventKind::SwitchIn),
        call(Received(7)),
        call(Sent(300)),
        wait.clone(),
        call(Arrived(Nanos::ZERO)),
        (200, old[5].clone()),
        (200, EventKind::Ready(9000)),
        (201, EventKind::SwitchIn),
        (200, EventKind::SwitchIn),
        wait,
    ];
    let others = [
        Accepted,
        Connected(1),
        Closed,
        Failed(2),
        UnseenSent(3),
        UnseenReceived(4),
        SendsFrom(5),
        ReceivesFrom(6),
        Listens,
        OtherEnd(7),
    ];
    let event = |(tid, kind)| Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(tid), kind };
    let events: Vec<Event> = request.into_iter().chain(others.map(call)).map(event).collect();
    let mut writer = Writer::new(Vec::new(), &common::header(3, 100)).unwrap();
    common::define(&mut writer);
    writer.anomaly(&Anomaly { name: "n".into(), count: 2 }).unwrap();
    events.iter().for_each(|event| writer.event(event).unwrap());
    writer.close(Nanos(5000)).unwrap();

    // The compressed bytes are zstd's own affair.
    let (written, body) = writer.sink().split_at(50);
    let plain = zstd::decode_all(body).unwrap();
    assert_eq!(hex(&plain), hex(&bytes(&[DEFINITIONS, VERSION_2_EVENTS].concat())));
    assert_eq!(written, envelope("0200", body, &plain));
    assert_eq!(common::read_all(writer.sink()).unwrap(), (events, Vec::new(), true));
}

#[test]
fn sites_are_an_optional_column_with_an_entry_for_each_sampled_switch() {
    let mut writer = Writer::new(Vec::new(), &common::header(3, 100)).unwrap();
    common::define(&mut writer);
    // Of the first five, only the last two are switch-outs with a sample.
    let sites = [Some(SiteId(1)), Some(SiteId(2)), None, None, Some(SiteId(300))];
    for (mut kind, site) in common::kinds_of_version_1(|| 5).into_iter().zip(sites) {
        if let EventKind::SwitchOut(out) = &mut kind {
            out.site = site;
        }
        writer.event(&Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(200), kind }).unwrap();
    }
    writer.close(Nanos(5000)).unwrap();

    let plain = zstd::decode_all(&writer.sink()[50..]).unwrap();
    // Site: none, then 300. END.
    assert!(hex(&plain).ends_with(&"1400 03000000 00 ad02  0780 00000000".replace(' ', "")));
    let Ok(Some(Item::Chunk(chunk))) = Reader::new(writer.sink().as_slice()).read() else {
        panic!()
    };
    let sites = chunk.events.iter().map(|event| match event.kind {
        EventKind::SwitchOut(out) => out.site,
        _ => None,
    });
    assert_eq!(Vec::from_iter(sites), [None, None, None, None, Some(SiteId(300))]);
}

#[test]
fn causes_and_markers_have_the_specified_bytes() {
    let (time, tid, text) = (Nanos(5), Tid(6), Text::from("t"));
    let timeout = Wakeup { waker: Waker::Timer, stack: None };
    let socket = Socket {
        inode: 7,
        protocol: text.clone(),
        local: text.clone(),
        remote: text.clone(),
        is_server: true,
        peer: Some((Pid(6), text.clone())),
    };
    let (pid, title) = (Pid(7), text.clone());
    let blockers = Blockers {
        since: time,
        relation: Relation::PIPE_ROOM,
        object: text.clone(),
        parties: vec![Party { tid, pid, is_process: true, is_heir: false, is_gone: true, title }],
        is_exclusive: false,
        is_complete: true,
        sighting: Some(Sighting {
            state: b'S',
            function: text.clone(),
            asleep_since: time,
            thread_count: 2,
        }),
    };
    let sender = Sender::Process { pid, comm: text.clone(), parent: Some((Pid(1), text.clone())) };
    let kinds = [
        EventKind::Wakeup(timeout),
        EventKind::Holder(Holder { tid, is_process: false }),
        EventKind::LockName(LockName { address: 8, symbol: text.clone(), offset: 9 }.into()),
        EventKind::Socket(socket.into()),
        EventKind::Ready(7),
        EventKind::Throttled(
            Throttled { since: time, cgroup: text, quota: time, period: time }.into(),
        ),
        EventKind::Rival(Rival { since: time, tid }.into()),
        EventKind::Mark(Mark { span: 1, is_end: true }),
        EventKind::MarksLost(MarksLost { until: time, count: 3 }),
        EventKind::Trigger(Trigger { kind: TriggerKind::SPAN, since: time, limit: time }.into()),
        EventKind::ExitStatus(ExitStatus::Signal(9)),
        EventKind::Blockers(blockers.into()),
        EventKind::Signal(Signal { number: 19, sender }.into()),
        EventKind::Ending(ExitStatus::Code(3)),
    ];
    let events = kinds.map(|kind| Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(2), kind });
    let mut writer = Writer::new(Vec::new(), &common::header(3, 100)).unwrap();
    events.iter().for_each(|event| writer.event(event).unwrap());
    writer.close(Nanos(5000)).unwrap();

    let plain = hex(&zstd::decode_all(&writer.sink()[50..]).unwrap());
    let columns = [
        "0180 0e000000 05 2b 2c 2d 0a 2f 30 31 32 33 34 35 36 37",
        "0e80 02000000 0201",
        "1180 4d000000 020600 0408017409 0c07017401740174010106 0174 050501740505 020506",
        "020506 020101 020503 03020505 020109",
        "14 05 04 0174 01 06070100010174 00 01 01 5301740502",
        "09 13 02 07 0174 01 01 0174  02 0003",
    ];
    for column in columns {
        assert!(plain.contains(&column.replace(' ', "")), "{column} in {plain}");
    }
    assert_eq!(common::read_all(writer.sink()).unwrap().0, events);

    let config = bincode::config::standard();
    assert_eq!(bincode::encode_to_vec(timeout, config).unwrap(), [4, 0]);
}

#[test]
fn readings_of_the_network_of_resources_and_of_tasks_have_the_specified_bytes() {
    use offtrace_format::*;
    let (since, text, pid) = (Nanos(5), || Text::from("t"), Pid(7));
    let delay = TcpDelay {
        inode: 1,
        since,
        held_until: Nanos(6),
        sent_bytes: 7,
        retransmits: 8,
        out_of_order: 9,
        window_limited: Nanos(10),
        min_rtt: Nanos(11),
        is_connecting: false,
        has_nagle: true,
    };
    let top_user = Some(DiskUser { pid, comm: text(), child: None, bytes: 9 });
    let disk = DiskLoad {
        since,
        device: text(),
        requests: 1,
        bytes: 2,
        request_time: Nanos(3),
        busy: Nanos(4),
        top_user,
    };
    let io = IoLimit {
        since,
        cgroup: text(),
        device: "d".into(),
        is_for_writes: true,
        is_in_bytes: false,
        per_second: 2,
        used: 3,
    };
    let memory = MemoryLimit { since, cgroup: text(), limit_bytes: 1, hits: 2, refaulted_bytes: 3 };
    let host = HostLoad {
        since,
        cpu_time: Nanos(1),
        stolen: Nanos(2),
        scanned_bytes: 3,
        refaulted_bytes: 4,
        swapped_in_bytes: 6,
        compactions: 7,
    };
    let container =
        Container { id: "a".into(), name: "b".into(), pod: "c".into(), pod_uid: "d".into() };
    let group = TaskGroup {
        stack: StackId(0),
        count: 2,
        is_runnable: false,
        longest_ms: 3,
        holder: Some(StackId(0)),
        sockets: vec![9],
    };
    let cases = [
        (EventKind::TcpDelay(delay.into()), "0a 01 05 06 07 08 09 0a 0b 00 01"),
        (
            EventKind::ListenOverflow(
                ListenOverflow { address: text(), backlog: 1, drops: 2 }.into(),
            ),
            "04 0174 01 02",
        ),
        (EventKind::KernelLock(KernelLock::Inode(text()).into()), "03 01 0174"),
        (
            EventKind::FileDevice(FileDevice { path: text(), device: "d".into() }.into()),
            "04 0174 0164",
        ),
        (EventKind::DiskLoad(disk.into()), "0d 05 0174 01 02 03 04 01 07 0174 00 09"),
        (EventKind::IoLimit(io.into()), "09 05 0174 0164 01 00 02 03"),
        (EventKind::MemoryLimit(memory.into()), "06 05 0174 01 02 03"),
        (EventKind::HostLoad(host.into()), "07 05 01 02 03 04 06 07"),
        (EventKind::Container(container.into()), "08 0161 0162 0163 0164"),
        (
            EventKind::Tasks(Tasks { since, runtime: text(), groups: vec![group] }.into()),
            "0c 05 0174 01 00 02 00 03 0100 0109",
        ),
        (EventKind::InnerPid(pid), "01 07"),
    ];
    let details = String::from_iter(cases.iter().map(|(_, bytes)| bytes.replace(' ', "")));
    let events = cases.map(|(kind, _)| Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(2), kind });
    let mut writer = Writer::new(Vec::new(), &common::header(3, 100)).unwrap();
    common::define(&mut writer);
    events.iter().for_each(|event| writer.event(event).unwrap());
    writer.close(Nanos(5000)).unwrap();

    let plain = hex(&zstd::decode_all(&writer.sink()[50..]).unwrap());
    assert!(
        plain.contains("01800b00000038393a3b3c3d3e3f404142") && plain.contains(&details),
        "{plain}"
    );
    assert_eq!(common::read_all(writer.sink()).unwrap().0, events);
}
