//! The trace says what lay behind a wait, and says nothing where nothing did.

use std::collections::{BTreeMap, BTreeSet};

use offtrace_format::{Cpu, Event, EventKind, Holder, Item, Nanos, Reader, State, Tid, Waker};
use offtrace_tests::{Lab, Limited, MS, Run, assert_near, live_lab, wait_until};

/// A thread's time from its switch-out, or from when it was first seen, to its switch-in.
#[derive(Debug, Default)]
struct Wait {
    start: Nanos,
    is_sleep: bool,
    waker: Option<Waker>,
    evidence: Vec<Event>,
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

/// It fails if evidence about a wait lies outside one.
fn waits(events: &[Event], tid: Tid) -> Vec<Wait> {
    use EventKind::*;
    let (mut waits, mut open) = (Vec::new(), None);
    for event in events.iter().filter(|event| event.tid == tid) {
        let new = || Wait { start: event.time, ..Wait::default() };
        match (&event.kind, &mut open) {
            (SwitchOut(out), _) => {
                let is_sleep = out.sample.is_some_and(|sample| sample.state == State::SLEEPING);
                open = Some(Wait { is_sleep, ..new() });
            }
            (Present(_) | Fork(_), None) => open = Some(new()),
            (SwitchIn, _) => waits.extend(open.take()),
            (Wakeup(wakeup), Some(wait)) => wait.waker = wait.waker.or(Some(wakeup.waker)),
            (Holder(_) | Ready(_) | Throttled(_) | Rival(_), wait) => {
                wait.as_mut().unwrap_or_else(|| panic!("{event:?}")).evidence.push(event.clone());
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
        let expected = [Waker::Thread(tid(&run, "server")), Waker::SoftInterrupt];
        assert_eq!(wakers.iter().find(|waker| !expected.contains(waker)), None, "{load}");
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

/// The holders of all the thread's waits, without repeats.
fn holders(events: &[Event], tid: Tid) -> Vec<Holder> {
    let evidence = waits(events, tid).into_iter().flat_map(|wait| wait.evidence);
    let mut holders = Vec::from_iter(evidence.filter_map(|event| match event.kind {
        EventKind::Holder(holder) => Some(holder),
        _ => None,
    }));
    holders.dedup();
    holders
}

#[track_caller]
fn assert_locks_are_known(run: &Run, events: &[Event]) {
    let holders = |name| holders(events, tid(run, name));
    let held_by = |name, is_process| [Holder { tid: tid(run, name), is_process }];
    for name in
        ["plain", "recursive", "robust", "inheriting", "on_heap", "timed", "reader", "writer"]
    {
        // When it is let go, the reader and the writer can wait for each other.
        assert_eq!(holders(name).get(..1), Some(&held_by("holder", false)[..]), "{name}");
    }
    for name in ["flock", "fcntl"] {
        assert_eq!(holders(name), held_by("locker", true), "{name}");
    }
    for name in ["after_readers", "semaphore", "rust_like", "foreign"] {
        assert_eq!(holders(name), [], "{name}");
    }
    let names = |address| {
        Vec::from_iter(events.iter().filter_map(|event| match &event.kind {
            EventKind::LockName(name) if name.address == run.truth(address) => {
                Some((event.tid, name.symbol.to_utf8(), name.offset))
            }
            _ => None,
        }))
    };
    assert_eq!(names("plain_address"), [(tid(run, "holder"), "plain".into(), 0)]);
    assert_eq!(names("timed_address"), [(tid(run, "holder"), "timed".into(), 8)]);
    assert_eq!(names("heap_address"), []);
}

for_each_capture!(a_lock_names_its_holder_also_in_a_container);
fn a_lock_names_its_holder_also_in_a_container(capture: &str) {
    let lab = live_lab!();
    lab.compile("locks");
    for place in ["", "unshare --pid --fork"] {
        let (run, events) = record(&lab, &format!("{capture} -- {place} ./locks"));
        assert_locks_are_known(&run, &events);
        let in_turn =
            ["holder", "relay"].map(|name| Holder { tid: tid(&run, name), is_process: false });
        assert_eq!(holders(&events, tid(&run, "last_in_line")), in_turn);

        // The programs read the owner at the switch-out, where no id has to be translated.
        let is_prompt = |wait: &Wait| wait.evidence.first().is_some_and(|of| of.time == wait.start);
        if capture.ends_with("ebpf") && place.is_empty() {
            for name in ["plain", "recursive", "robust", "inheriting", "timed", "reader", "writer"]
            {
                assert!(waits(&events, tid(&run, name)).iter().any(is_prompt), "{name}");
            }
        }
    }
}

for_each_capture!(every_file_of_a_hang_has_its_holders_and_lock_names);
fn every_file_of_a_hang_has_its_holders_and_lock_names(capture: &str) {
    let lab = live_lab!();
    lab.compile("locks");
    let target = lab.start("./locks hang");
    wait_until("it hangs", || lab.path("hung").exists());
    let line = format!("{capture} -p {} --no-children -d 1s", target.pid());
    lab.record(&format!("{line} --rotate 300ms -o part"));
    lab.record(&format!("{line} --flight-recorder 200ms -o dump"));
    let run = target.finish().ok();
    for file in ["part.000001", "part.000003"] {
        let events = events(&lab, file);
        let opening =
            Vec::from_iter(events.iter().take_while(|of| of.time == events[0].time).cloned());
        assert_locks_are_known(&run, &opening);
        assert_eq!(holders(&events, tid(&run, "condition")), []);
        let locker = (tid(&run, "locker"), &EventKind::Outsider("locker".into()));
        assert!(opening.iter().any(|event| (event.tid, &event.kind) == locker));
    }
    let holder = Holder { tid: tid(&run, "holder"), is_process: false };
    assert_eq!(holders(&events(&lab, "dump"), tid(&run, "plain")), [holder]);
}

fn all_waits(events: &[Event]) -> impl Iterator<Item = Wait> {
    let tids = BTreeSet::from_iter(events.iter().map(|event| event.tid));
    tids.into_iter().flat_map(|tid| waits(events, tid))
}

/// The time in which some thread was throttled, summed over the CPUs.
fn throttled_ns(events: &[Event], cgroup: &str, quota_ms: u64) -> u64 {
    let mut stretches = BTreeMap::<Cpu, Vec<_>>::new();
    for wait in all_waits(events) {
        for event in &wait.evidence {
            let EventKind::Throttled(found) = &event.kind else { continue };
            assert_eq!(
                (&*found.cgroup.to_utf8(), found.quota.0, found.period.0),
                (cgroup, quota_ms * MS, 100 * MS)
            );
            assert!((wait.start..event.time).contains(&found.since), "{wait:?}");
            stretches.entry(event.cpu).or_default().push((found.since, event.time));
        }
    }
    let union = |mut stretches: Vec<(Nanos, Nanos)>| {
        stretches.sort();
        let add = |(sum, covered): (u64, Nanos), (from, until): (Nanos, Nanos)| {
            (sum + (until - from.max(covered)).0, covered.max(until))
        };
        stretches.into_iter().fold((0, Nanos::ZERO), add).0
    };
    stretches.into_values().map(union).sum()
}

for_each_capture!(throttled_time_agrees_with_the_cgroups_own_count);
fn throttled_time_agrees_with_the_cgroups_own_count(capture: &str) {
    let lab = live_lab!();
    lab.compile("busy");
    for load in ["1 1", "4 2", "3 2 1"] {
        let cgroup = Limited::new(&lab, 20);
        let command = cgroup.command(&format!("./busy 1500 {load}"));
        let (_, events) = record(&lab, &format!("{capture} -- {command}"));
        assert!(cgroup.throttled_ns() > 500 * MS);
        assert_near(throttled_ns(&events, &cgroup.name, 20), cgroup.throttled_ns(), 10.0);
    }
}

for_each_capture!(contention_under_an_ample_quota_is_not_throttling);
fn contention_under_an_ample_quota_is_not_throttling(capture: &str) {
    let lab = live_lab!();
    lab.compile("busy");
    let _rival = lab.start("./busy 60000 2 1");
    let cgroup = Limited::new(&lab, 150);
    let (_, events) = record(&lab, &format!("{capture} -- {}", cgroup.command("./busy 1000 2 1")));
    assert_eq!((throttled_ns(&events, &cgroup.name, 150), cgroup.throttled_ns()), (0, 0));
    assert!(all_waits(&events).filter(|wait| !wait.is_sleep).count() > 20);
}

for_each_capture!(a_rival_is_named_unless_it_is_recorded);
fn a_rival_is_named_unless_it_is_recorded(capture: &str) {
    let lab = live_lab!();
    lab.compile("busy");
    lab.compile_as("busy", "batch_job", "");
    let start = "./batch_job 20000 1 1 >/dev/null & sleep 0.3";
    for place in ["", "unshare --pid --fork --mount-proc"] {
        let script = format!(
            "{start}; echo rival $(ls /proc/$!/task | grep -vx $!); record {capture} -- ./busy 600; kill $!"
        );
        let run = lab.run(&format!("{place} sh -c '{script}'")).ok();
        let (events, rival) = (events(&lab, "offcpu.trace"), tid(&run, "rival"));
        let name = EventKind::Outsider("batch_job".into());
        assert!(events.iter().any(|event| event.tid == rival && event.kind == name));
        let (mut kept_off, mut is_late) = (0, Vec::new());
        for wait in all_waits(&events) {
            for event in &wait.evidence {
                let EventKind::Rival(found) = &event.kind else { continue };
                assert!(wait.start.0 + MS <= event.time.0, "{wait:?}");
                if found.tid == rival && !wait.is_sleep {
                    is_late.push(found.since >= wait.start);
                    kept_off += (event.time - found.since.max(wait.start)).0;
                }
            }
        }
        // But for a thread's creation and its move there, it had that CPU before the rival.
        assert!(count(&is_late, false) <= 4, "{is_late:?}");
        // It gets half of the 600 ms, and less on a busy machine.
        assert!((50 * MS..=400 * MS).contains(&kept_off), "{place}: {kept_off}");
    }

    let (_, events) = record(&lab, &format!("{capture} -- ./busy 300 2 1"));
    let recorded = BTreeSet::from_iter(
        events.iter().filter(|of| of.kind == EventKind::SwitchIn).map(|of| of.tid),
    );
    assert!(
        !events
            .iter()
            .any(|of| matches!(&of.kind, EventKind::Rival(rival) if recorded.contains(&rival.tid)))
    );
}
