//! A trace from any release opens, whole. Nothing in `fixtures/released` is ever regenerated.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use offtrace_format::{EventKind, FORMAT_VERSION, Item, Reader};
use offtrace_tests::{Lab, assert_parts_add_up, repository, sum};

/// The records and the kinds of events that version 1 has.
const VERSION_1: &str = "header module symbol frame stack anomaly end SwitchIn SwitchOut Wakeup \
    CpuSample Present Fork Exit Exec Comm Title Cgroup Loss Probe Descriptor Outsider Counter";
/// What version 2 has beside those. The last thirteen are the actions of a `SocketCall`.
const ADDED_BY_VERSION_2: &str = "Holder LockName Socket Ready Throttled Rival Mark MarksLost \
    Trigger ExitStatus Blockers Signal Ending TcpDelay ListenOverflow KernelLock FileDevice DiskLoad \
    IoLimit MemoryLimit HostLoad Container Tasks InnerPid SocketCall Sent Received Arrived Accepted Connected Closed Failed UnseenSent \
    UnseenReceived SendsFrom ReceivesFrom Listens OtherEnd";

fn traces(version: u16) -> Vec<PathBuf> {
    let folder = fs::read_dir(repository().join(format!("fixtures/released/v{version}"))).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "trace")).collect()
}

fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").split('(').next().unwrap().to_owned()
}

/// How many there are of each record, each kind of event and each action on a socket.
fn inventory(path: &Path, version: u16) -> BTreeMap<String, u64> {
    let (mut reader, mut counts) = (Reader::new(File::open(path).unwrap()), BTreeMap::new());
    let mut add = |name: &str, count| *counts.entry(name.to_owned()).or_default() += count as u64;
    while let Some(item) = reader.read().unwrap() {
        let Item::Chunk(chunk) = item else { panic!("{path:?}: {item:?}") };
        assert_eq!(chunk.format_version, version);
        add("header", usize::from(chunk.header.is_some()));
        add("module", chunk.definitions.modules.len());
        add("symbol", chunk.definitions.symbols.len());
        add("frame", chunk.definitions.frames.len());
        add("stack", chunk.definitions.stacks.len());
        add("anomaly", chunk.anomalies.len());
        add("end", usize::from(chunk.closes_trace));
        for event in &chunk.events {
            add(&variant(&event.kind), 1);
            if let EventKind::SocketCall(call) = event.kind {
                add(&variant(&call.action), 1);
            }
        }
    }
    counts.retain(|_, count| *count > 0);
    counts
}

#[test]
fn each_opens_whole_and_holds_what_it_did_at_its_release() {
    let lab = Lab::default();
    for version in 1..=FORMAT_VERSION {
        assert!(!traces(version).is_empty(), "version {version} has no released trace");
        for path in traces(version) {
            fs::copy(&path, lab.path("offcpu.trace")).unwrap();
            assert_eq!(lab.json("info")["complete"], true, "{path:?}");
            let (threads, mut found) = (lab.json("threads"), inventory(&path, version));
            assert_parts_add_up(&threads);
            for key in ["waits", "on_cpu_ns", "blocked_ns", "runnable_ns", "unknown_ns"] {
                found.insert(key.to_owned(), sum(&threads, key));
            }
            let expected = fs::read(path.with_extension("json")).unwrap();
            let expected: BTreeMap<String, u64> = serde_json::from_slice(&expected).unwrap();
            assert_eq!(found, expected, "{path:?}");
            for view in ["", "folded", "flamegraph", "dump", "report -o -"] {
                assert_ne!(lab.analyze(view).ok().stdout, "", "{path:?}");
            }
        }
    }
}

#[test]
fn those_of_each_version_use_every_record_every_kind_of_event_and_every_socket_action() {
    let added_by_version: [&str; FORMAT_VERSION as usize] = [VERSION_1, ADDED_BY_VERSION_2];
    let mut all = BTreeSet::new();
    for (version, added) in (1..).zip(added_by_version) {
        all.extend(added.split_whitespace().map(str::to_owned));
        let used =
            traces(version).into_iter().flat_map(|path| inventory(&path, version).into_keys());
        assert_eq!(used.collect::<BTreeSet<_>>(), all, "version {version}");
    }
}
