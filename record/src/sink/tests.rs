//! What a new segment repeats, and when segments and files end.

use std::fs::File;
use std::path::Path;

use offtrace_format::{
    Cpu, Event, EventKind, Exec, Fork, Header, Item, LastSeen, Loss, Nanos, Origin, Pid, Probe,
    Reader, Ring, Sample, State, SwitchOut, Tid,
};

use super::opening::Openings;
use super::{Break, Segments, Store};
use crate::stacks::intern::Definitions;
use crate::threads::table::{Thread, ThreadTable};
use crate::{ByteSize, Options, Output, Target};

const SLEEP: SwitchOut = SwitchOut { preempted: false, sample: None, site: None };

fn event(time: u64, cpu: u32, tid: u32, kind: EventKind) -> Event {
    Event { time: Nanos(time), cpu: Cpu(cpu), tid: Tid(tid), kind }
}

/// The table of threads, kept as its stage keeps it.
struct Threads {
    table: ThreadTable<()>,
    openings: Openings,
}

impl Threads {
    fn new() -> Self {
        Self { table: ThreadTable::new(false, Default::default()), openings: Openings::default() }
    }

    fn observe(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Fork(fork) => {
                self.table.insert(event.tid, Thread::new(fork.pid, fork.comm.clone(), event.time))
            }
            EventKind::Exit => drop(self.table.remove(event.tid)),
            _ => {}
        }
        self.openings.observe(event, &mut self.table);
    }
}

/// Thread 1 sleeps, 2 runs on CPU 1, and 3 has ended.
fn three_threads() -> Threads {
    let mut threads = Threads::new();
    for tid in 1..=3 {
        let fork = Fork { pid: Pid(1), parent_pid: Pid(0), parent_tid: Tid(0), comm: "t".into() };
        threads.observe(&event(1, 0, tid, EventKind::Fork(fork.into())));
    }
    threads.observe(&event(2, 0, 1, EventKind::SwitchOut(SLEEP)));
    threads.observe(&event(3, 1, 2, EventKind::SwitchIn));
    threads.observe(&event(4, 0, 3, EventKind::Exit));
    threads
}

fn last_seen(threads: &mut Threads) -> Vec<(u32, Nanos, LastSeen)> {
    let present = |event: Event| match event.kind {
        EventKind::Present(present) => Some((event.tid.0, present.first_seen, present.last)),
        _ => None,
    };
    threads
        .openings
        .restate(Nanos(10), &mut threads.table, |id| id)
        .into_iter()
        .filter_map(present)
        .collect()
}

#[test]
fn a_recording_opens_with_the_waits_that_began_before_it() {
    let mut threads = three_threads();
    threads.openings.recording_start = Some(Nanos(10));
    let expected = [
        (1, Nanos(10), LastSeen::SwitchOut(Nanos(2), SLEEP)),
        (2, Nanos(10), LastSeen::SwitchIn(Cpu(1))),
    ];
    assert_eq!(last_seen(&mut threads), expected);
}

#[test]
fn a_new_thread_that_is_found_asleep_is_not_waiting_for_its_first_turn() {
    for (state, last) in [(State::SLEEPING, LastSeen::Nothing), (State::RUNNABLE, LastSeen::Forked)]
    {
        let mut threads = Threads::new();
        let fork = Fork { pid: Pid(1), parent_pid: Pid(0), parent_tid: Tid(0), comm: "t".into() };
        threads.observe(&event(1, 0, 1, EventKind::Fork(fork.into())));
        let sample = Sample {
            origin: Origin::PROC,
            period: 1,
            state,
            raw_state: 0,
            priority: 0,
            next: None,
            stack: None,
            object: None,
        };
        threads.observe(&event(
            3,
            0,
            1,
            EventKind::Probe(Probe { since: Nanos(2), sample }.into()),
        ));
        assert_eq!(last_seen(&mut threads), [(1, Nanos(1), last)]);
    }
}

#[test]
fn an_exec_shows_a_thread_running_only_once_its_switches_are_seen() {
    for (start, last) in [(None, LastSeen::Nothing), (Some(Nanos(1)), LastSeen::SwitchIn(Cpu(1)))] {
        let mut threads = Threads::new();
        threads.openings.recording_start = start;
        let fork = Fork { pid: Pid(1), parent_pid: Pid(0), parent_tid: Tid(0), comm: "t".into() };
        threads.observe(&event(1, 0, 1, EventKind::Fork(fork.into())));
        let exec = Exec { former_tid: Tid(1), comm: "t".into() };
        threads.observe(&event(2, 1, 1, EventKind::Exec(exec.into())));
        assert_eq!(last_seen(&mut threads), [(1, Nanos(1), last)]);
    }
}

#[test]
fn a_loss_spares_only_the_threads_that_run_on_another_cpu() {
    let mut threads = three_threads();
    threads.observe(&event(
        5,
        0,
        0,
        EventKind::Loss(Loss { ring: Ring::Timeline, until: Nanos(6), count: 1 }),
    ));
    assert_eq!(
        last_seen(&mut threads),
        [(1, Nanos(1), LastSeen::Lost), (2, Nanos(1), LastSeen::SwitchIn(Cpu(1)))]
    );
}

/// Writes a switch every 100 µs for a second.
fn record(path: &Path, change: impl FnOnce(&mut Options)) {
    let mut options = Options { output: Output::File(path.into()), ..Options::new(Target::All) };
    change(&mut options);
    let (store, staged) = Store::open(&options).unwrap();
    let mut segments = Segments::begin(store, Header::default(), &options).unwrap();
    staged.put_in_place().unwrap();
    for step in 0..10_000_u64 {
        let switch = event(
            step * 100_000 + step * step % 9973,
            0,
            (step * step * step % 99_991) as u32,
            EventKind::SwitchIn,
        );
        if segments.full_at.is_some() {
            break;
        } else if let Some(cause @ (Break::File | Break::Segment)) = segments.break_due(switch.time)
        {
            segments.next_segment(cause, switch.time, switch.time).unwrap();
        }
        segments.write(&switch, &mut Definitions::default()).unwrap();
    }
    segments.finish(Nanos::from_millis(1000)).unwrap();
}

/// The time that a file covers, in milliseconds. It must be whole.
fn covered(path: &Path) -> (u64, u64) {
    let (mut reader, mut chunks) = (Reader::new(File::open(path).unwrap()), Vec::new());
    while let Some(item) = reader.read().unwrap() {
        let Item::Chunk(chunk) = item else { panic!("{item:?}") };
        chunks.push(chunk);
    }
    let last = chunks.last().unwrap();
    assert!(last.closes_trace);
    (chunks[0].start.0 / 1_000_000, last.end.0 / 1_000_000)
}

fn names(folder: &Path) -> Vec<String> {
    let name = |entry: std::fs::DirEntry| entry.file_name().into_string().unwrap();
    let mut names = Vec::from_iter(folder.read_dir().unwrap().flatten().map(name));
    names.sort();
    names
}

#[test]
fn only_listed_files_that_still_hold_their_recording_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let rotate = |options: &mut Options| {
        (options.rotate, options.keep) = (Some(Nanos::from_millis(600)), Some(2));
    };
    record(&path("t"), rotate);
    // Copies of the series' own files, and someone's text in the place of one.
    for copy in ["t.000005", "t.20261230"] {
        std::fs::copy(path("t.000001"), path(copy)).unwrap();
    }
    std::fs::write(path("t.000002"), "notes").unwrap();
    record(&path("t"), rotate);
    let expected = [".t.series", "t.000002", "t.000005", "t.000006", "t.000007", "t.20261230"];
    assert_eq!(names(folder.path()), expected);
}

#[test]
fn rotation_keeps_the_newest_files_and_leaves_no_gap() {
    let folder = tempfile::tempdir().unwrap();
    record(&folder.path().join("t"), |options| {
        (options.rotate, options.keep) = (Some(Nanos::from_millis(300)), Some(2));
    });
    assert_eq!(names(folder.path()), [".t.series", "t.000003", "t.000004"]);
    assert_eq!(
        ["t.000003", "t.000004"].map(|name| covered(&folder.path().join(name))),
        [(600, 900), (900, 1000)]
    );
}

#[test]
fn the_flight_recorder_keeps_its_span_and_an_eighth_at_most() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t");
    record(&path, |options| options.flight_recorder = Some(Nanos::from_millis(240)));
    let (start, end) = covered(&path);
    assert!(end == 1000 && (730..=760).contains(&start), "{start} to {end}");
}

#[test]
fn the_size_limit_ends_the_trace_early_and_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t");
    record(&path, |options| options.max_size = Some(ByteSize(24 << 10)));
    assert!((16 << 10..=24 << 10).contains(&path.metadata().unwrap().len()));
    assert!(covered(&path).1 < 1000);
}
