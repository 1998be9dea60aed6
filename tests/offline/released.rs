//! A trace from any release opens, whole. Nothing in `fixtures/released` is ever regenerated.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use offtrace_format::{FORMAT_VERSION, Item, Reader};
use offtrace_tests::{Lab, assert_parts_add_up, repository, sum};

/// The records and the kinds of events that version 1 has.
const VERSION_1: &str = "header module symbol frame stack anomaly end SwitchIn SwitchOut Wakeup \
    CpuSample Present Fork Exit Exec Comm Title Cgroup Loss Probe Descriptor Outsider Counter";

fn traces(version: u16) -> Vec<PathBuf> {
    let folder = fs::read_dir(repository().join(format!("fixtures/released/v{version}"))).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "trace")).collect()
}

/// How many there are of each record and each kind of event.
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
            add(format!("{:?}", event.kind).split('(').next().unwrap(), 1);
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
fn those_of_version_1_use_every_record_and_every_kind_of_event() {
    let used = traces(1).into_iter().flat_map(|path| inventory(&path, 1).into_keys());
    let all = VERSION_1.split_whitespace().map(str::to_owned);
    assert_eq!(used.collect::<BTreeSet<_>>(), all.collect());
}
