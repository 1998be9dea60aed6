//! Pins the bytes of version 1, as `docs/format.md` specifies them. They must never change.

mod common;

use offtrace_format::*;

const ENVELOPE: &str = "894f46465452430a 0100 03000000 00000000 6400000000000000 8813000000000000";

#[rustfmt::skip]
const BODY: &[&str] = &[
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

#[test]
fn the_writer_writes_the_specified_bytes() {
    let event = |kind| Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(200), kind };
    let events: Vec<Event> = common::every_kind(|| 5).into_iter().map(event).collect();
    let mut writer = Writer::new(Vec::new(), &common::header(3, 100)).unwrap();
    common::define(&mut writer);
    writer.anomaly(&Anomaly { name: "n".into(), count: 2 }).unwrap();
    events.iter().for_each(|event| writer.event(event).unwrap());
    writer.close(Nanos(5000)).unwrap();

    // The compressed bytes are zstd's own affair.
    let (envelope, body) = writer.sink().split_at(50);
    let plain = zstd::decode_all(body).unwrap();
    assert_eq!(hex(&plain), BODY.concat().replace(' ', ""));
    assert_eq!(hex(&envelope[..34]), ENVELOPE.replace(' ', ""));
    let closing = [
        body.len() as u32,
        plain.len() as u32,
        crc32fast::hash(body),
        crc32fast::hash(&envelope[..46]),
    ];
    assert_eq!(envelope[34..], closing.map(u32::to_le_bytes).concat());
    assert_eq!(common::read_all(writer.sink()).unwrap(), (events, Vec::new(), true));
}

#[test]
fn sites_are_an_optional_column_with_an_entry_for_each_sampled_switch() {
    let mut writer = Writer::new(Vec::new(), &common::header(3, 100)).unwrap();
    common::define(&mut writer);
    // Of the first five, only the last two are switch-outs with a sample.
    let sites = [Some(SiteId(1)), Some(SiteId(2)), None, None, Some(SiteId(300))];
    for (kind, site) in common::every_kind(|| 5).into_iter().zip(sites) {
        writer
            .event_at(&Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(200), kind }, site)
            .unwrap();
    }
    writer.close(Nanos(5000)).unwrap();

    let plain = zstd::decode_all(&writer.sink()[50..]).unwrap();
    // Site: none, then 300. END.
    assert!(hex(&plain).ends_with(&"1400 03000000 00 ad02  0780 00000000".replace(' ', "")));
    let Ok(Some(Item::Chunk(chunk))) = Reader::new(writer.sink().as_slice()).read() else {
        panic!()
    };
    assert_eq!(chunk.sites, [(4, SiteId(300))]);
}

#[test]
fn causes_are_kinds_and_numbers_that_the_first_release_passes_over() {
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
    let kinds = [
        EventKind::Wakeup(timeout),
        EventKind::Holder(Holder { tid, is_process: false }.into()),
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
    ];
    let events = kinds.map(|kind| Event { time: Nanos(400), cpu: Cpu(1), tid: Tid(2), kind });
    let mut writer = Writer::new(Vec::new(), &common::header(3, 100)).unwrap();
    events.iter().for_each(|event| writer.event(event).unwrap());
    writer.close(Nanos(5000)).unwrap();

    let plain = hex(&zstd::decode_all(&writer.sink()[50..]).unwrap());
    let columns = [
        "0180 0a000000 05 2b 2c 2d 2e 2f 30 31 32 33",
        "0e80 02000000 0201",
        "1180 2a000000 020600 0408017409 0c07017401740174010106 0174 0107 050501740505 020506",
        "020506 020101 020503 03020505",
    ];
    for column in columns {
        assert!(plain.contains(&column.replace(' ', "")), "{column} in {plain}");
    }
    assert_eq!(common::read_all(writer.sink()).unwrap().0, events);

    let config = bincode::config::standard();
    assert_eq!(bincode::encode_to_vec(timeout, config).unwrap(), [2, 0]);
}
