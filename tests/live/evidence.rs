//! The trace says what lay behind a wait, and says nothing where nothing did.

use offtrace_format::{Event, EventKind, Item, Reader, State, Tid, Waker};
use offtrace_tests::{Lab, Run, live_lab};

/// A thread's time from its switch-out, or from when it was first seen, to its switch-in.
#[derive(Debug, Default)]
struct Wait {
    is_sleep: bool,
    waker: Option<Waker>,
}

fn events(lab: &Lab, file: &str) -> Vec<Event> {
    let bytes = lab.read(file);
    let (mut reader, mut events) = (Reader::new(&bytes[..]), Vec::new());
    while let Some(item) = reader.read().unwrap() {
        if let Item::Chunk(chunk) = item {
            events.extend(chunk.events);
        }
    }
    events
}

fn record(lab: &Lab, arguments: &str) -> (Run, Vec<Event>) {
    (lab.record(arguments), events(lab, "offcpu.trace"))
}

fn tid(run: &Run, name: &str) -> Tid {
    Tid(run.truth(name) as u32)
}

fn waits(events: &[Event], tid: Tid) -> Vec<Wait> {
    let (mut waits, mut open) = (Vec::new(), None);
    for event in events.iter().filter(|event| event.tid == tid) {
        let new = Wait::default;
        match (&event.kind, &mut open) {
            (EventKind::SwitchOut(out), _) => {
                let is_sleep = out.sample.is_some_and(|sample| sample.state == State::SLEEPING);
                open = Some(Wait { is_sleep, ..new() });
            }
            (EventKind::Present(_) | EventKind::Fork(_), None) => open = Some(new()),
            (EventKind::SwitchIn, _) => waits.extend(open.take()),
            (EventKind::Wakeup(wakeup), Some(wait)) => {
                wait.waker = wait.waker.or(Some(wakeup.waker))
            }
            _ => {}
        }
    }
    waits.extend(open);
    waits
}

/// Who ended the thread's sleeps. A wake-up that races with the switch-out is not among them.
fn wakers(events: &[Event], tid: Tid) -> Vec<Waker> {
    let sleeps = waits(events, tid).into_iter().filter(|wait| wait.is_sleep);
    sleeps.filter_map(|wait| wait.waker).collect()
}

fn count<T: PartialEq>(all: &[T], wanted: T) -> usize {
    all.iter().filter(|&one| *one == wanted).count()
}

for_each_capture!(a_packet_over_loopback_wakes_in_its_senders_name);
fn a_packet_over_loopback_wakes_in_its_senders_name(capture: &str) {
    let lab = live_lab!();
    lab.compile("sockets");
    for (load, least) in [("tcp read 40 5", 36), ("udp epoll 40 5", 36), ("tcp read 20000 0", 2000)]
    {
        let (run, events) =
            record(&lab, &format!("{capture} --max-stack-rate 500 -- ./sockets {load}"));
        let wakers = wakers(&events, tid(&run, "client"));
        let by_server = count(&wakers, Waker::Thread(tid(&run, "server")));
        // A busy kernel can leave a packet to ksoftirqd.
        let deferred = count(&wakers, Waker::SoftInterrupt);
        assert_eq!(by_server + deferred, wakers.len(), "{load}");
        assert!(
            by_server >= least && deferred <= 1 + by_server / 100,
            "{load}: {by_server}, {deferred}"
        );
    }

    let (run, events) =
        record(&lab, &format!("{capture} --no-children -- ./sockets tcp read 40 5"));
    let server = tid(&run, "server");
    assert!(count(&wakers(&events, tid(&run, "client")), Waker::Thread(server)) >= 36);
    let name = EventKind::Outsider("server".into());
    assert!(events.iter().any(|event| event.tid == server && event.kind == name));
}

for_each_capture!(a_timeout_is_a_timer_and_a_bystander_is_no_waker);
fn a_timeout_is_a_timer_and_a_bystander_is_no_waker(capture: &str) {
    let lab = live_lab!();
    lab.compile("sockets");
    let (run, events) = record(&lab, &format!("{capture} -- ./sockets timeouts"));
    let found = wakers(&events, tid(&run, "client"));
    // A hypervisor can pause the CPU for a whole timeout, or between the timer and its wake-up.
    assert!(count(&found, Waker::Timer) >= 47, "{found:?}");

    let (run, events) = record(&lab, &format!("{capture} -- ./sockets bystander"));
    let found = wakers(&events, tid(&run, "client"));
    assert_eq!(found, [Waker::SoftInterrupt, Waker::HardInterrupt].repeat(3));
}
