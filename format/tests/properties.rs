//! Round trips and damage, on seeded random traces.
#![allow(clippy::unwrap_used)]

mod common;

use common::read_all;
use offtrace_format::*;

fn socket_kinds(mut number: impl FnMut() -> u64) -> Vec<EventKind> {
    use SocketAction::*;
    let (inode, value) = (number() >> 1, number());
    let with_value =
        [Sent, Received, Connected, Failed, UnseenSent, UnseenReceived, SendsFrom, ReceivesFrom];
    let others = [Arrived(Nanos(value)), Accepted, Closed, Listens, OtherEnd(value)];
    let actions = with_value.map(|action| action(value as u32)).into_iter().chain(others);
    let calls = actions.map(|action| EventKind::SocketCall(SocketCall { inode, action }));
    calls.chain([EventKind::Ready(inode)]).collect()
}

/// Returns the trace, and the events of each of its segments.
fn random_trace(seed: u64, events_per_segment: usize) -> (Vec<u8>, Vec<Vec<Event>>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut writer = Writer::new(Vec::new(), &common::header(0, 0)).unwrap();
    let (mut segments, mut time) = (Vec::new(), Nanos::ZERO);
    for segment in 0..3 {
        if segment > 0 {
            writer.flush(time).unwrap();
            writer.open_segment(&common::header(segment, time.0)).unwrap();
        }
        common::define(&mut writer);
        let mut events = Vec::new();
        for _ in 0..events_per_segment {
            time += Nanos(random.u64(..) >> random.u32(20..64));
            // Few values make events repeat each other, and some of them share a slot.
            let mut of_any_width = || match seed % 2 {
                0 => random.u64(..3) + 125 * random.u64(..2),
                _ => random.u64(..) >> random.u32(..64),
            };
            let (cpu, tid) = (Cpu(of_any_width() as u32), Tid(of_any_width() as u32));
            let kinds = [common::kinds_of_version_1(&mut of_any_width), socket_kinds(of_any_width)]
                .concat();
            let event = Event { time, cpu, tid, kind: random.choice(kinds).unwrap() };
            writer.event(&event).unwrap();
            events.push(event);
            if random.usize(..events_per_segment) == 0 {
                writer.flush(time).unwrap();
            }
        }
        segments.push(events);
    }
    writer.close(time).unwrap();
    (std::mem::take(writer.sink()), segments)
}

#[test]
fn what_is_written_is_read() {
    for (seed, count) in (0..200).map(|seed| (seed, 50)).chain([(200, 70_000), (201, 70_000)]) {
        let (trace, segments) = random_trace(seed, count);
        assert!(read_all(&trace).unwrap() == (segments.concat(), Vec::new(), true), "seed {seed}");
    }
}

#[test]
fn every_prefix_gives_a_prefix_and_is_not_closed() {
    let (trace, segments) = random_trace(1, 10);
    let mut longest = 0;
    for length in 0..trace.len() {
        if let Ok((events, _, is_closed)) = read_all(&trace[..length]) {
            assert!(segments.concat().starts_with(&events) && !is_closed, "cut at {length}");
            longest = events.len();
        }
    }
    assert!(longest >= 20);
}

#[test]
fn every_flipped_bit_is_noticed_and_costs_at_most_its_segment() {
    let (trace, segments) = random_trace(2, 10);
    for bit in 0..trace.len() * 8 {
        let mut damaged = trace.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let (events, damage, _) = read_all(&damaged).unwrap();
        assert_eq!(damage.len(), 1, "bit {bit}");
        assert!(
            events.iter().all(|event| segments.iter().any(|all| all.contains(event))),
            "bit {bit}"
        );
        let is_whole = |segment: &&Vec<Event>| segment.iter().all(|event| events.contains(event));
        assert!(segments.iter().filter(is_whole).count() >= 2, "bit {bit}");
    }
}

#[test]
fn the_writer_refuses_what_the_reader_would() {
    let mut writer = Writer::new(Vec::new(), &common::header(0, 100)).unwrap();
    let event = |time, kind| Event { time: Nanos(time), cpu: Cpu(0), tid: Tid(1), kind };
    assert!(writer.event(&event(99, EventKind::Exit)).is_err());
    let undefined = CpuSample { period: Nanos(1), stack: Some(StackId(0)) };
    assert!(writer.event(&event(100, EventKind::CpuSample(undefined))).is_err());
    assert!(writer.stack(&Stack { user: vec![FrameId(0)], ..Stack::default() }).is_err());
}
