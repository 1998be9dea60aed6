//! A trace that was cut or damaged is read as far as it can be, and never passes for whole.

use offtrace_analyze::{Format, Query, View};
use offtrace_tests::{Lab, assert_parts_add_up, number, sum, wire};

fn lab() -> (Lab, Vec<u8>) {
    let lab = Lab::default();
    lab.take_fixture("segments.trace", "whole.trace");
    let trace = lab.read("whole.trace");
    (lab, trace)
}

#[test]
fn no_cut_and_no_flipped_byte_passes_for_whole() {
    let (lab, trace) = lab();
    let is_whole = |bytes: &[u8]| {
        // To truncate a file would make ext4 write it to the disk.
        let _ = std::fs::remove_file(lab.path("damaged.trace"));
        lab.write("damaged.trace", bytes);
        let result = Query::new(lab.path("damaged.trace"))
            .write(&View::Threads(Format::Json), &mut Vec::new());
        result.is_ok_and(|outcome| outcome.is_whole)
    };
    assert!(is_whole(&trace));
    for at in 0..trace.len() {
        let mut flipped = trace.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(!is_whole(&trace[..at]) && !is_whole(&flipped), "byte {at}");
    }
}

#[test]
fn reading_resumes_at_the_next_segment_and_says_what_it_skipped() {
    let (lab, mut trace) = lab();
    let middle = trace.len() / 2;
    trace[middle] ^= 0xff;
    lab.write("offcpu.trace", &trace);
    for view in ["folded", "threads", "info", "dump"] {
        assert_ne!(
            lab.analyze(&format!("{view} --strict")).exits(3).says("is damaged at byte").stdout,
            ""
        );
        lab.analyze(view).ok().says("skipped");
    }
    let (damaged, whole) = (lab.json("threads"), lab.json("threads whole.trace"));
    assert_parts_add_up(&damaged);
    assert_eq!(sum(&damaged, "observed_ns"), sum(&whole, "observed_ns"));
    assert!((1..sum(&whole, "observed_ns") / 3).contains(&sum(&damaged, "unknown_ns")));
    assert_eq!(lab.json("info")["complete"], false);
}

#[test]
fn a_cut_trace_ends_with_its_last_whole_chunk() {
    let (lab, trace) = lab();
    lab.write("offcpu.trace", &trace[..trace.len() * 3 / 4]);
    lab.analyze("folded --strict").exits(3).says("cut short");
    let duration = |file| number(&lab.json(&format!("info {file}")), "duration_ns");
    assert!(
        (duration("whole.trace") / 3..duration("whole.trace")).contains(&duration("offcpu.trace"))
    );
    lab.write("offcpu.trace", &trace[..20]);
    lab.analyze("folded").refuses(1, "no part of the trace is readable");
}

#[test]
fn a_later_release_may_add_optional_records_but_not_required_ones() {
    let (lab, trace) = lab();
    let with_record = |tag| {
        let mut chunks = wire::split(&trace);
        chunks.iter_mut().for_each(|chunk| chunk.add_record(tag, b"from the future"));
        lab.write("offcpu.trace", wire::join(&chunks));
    };
    with_record(0x0123);
    assert_eq!(lab.json("threads --strict"), lab.json("threads whole.trace"));
    with_record(0x8123);
    lab.analyze("threads").refuses(1, "record 0x8123").says("upgrade");
}

#[test]
fn no_event_of_a_chunk_counts_that_is_found_malformed_only_at_its_end() {
    let (lab, trace) = lab();
    let mut chunks = wire::split(&trace);
    let largest = (0..chunks.len())
        .filter(|&at| !chunks[at].opens_segment())
        .max_by_key(|&at| chunks[at].plain.len());
    let mut without = chunks.clone();
    without.remove(largest.unwrap());
    lab.write("without", wire::join(&without));
    // A second header, after the events.
    chunks[largest.unwrap()].add_record(0x8001, b"");
    lab.write("offcpu.trace", wire::join(&chunks));
    lab.analyze("threads").ok().says("malformed");
    assert_eq!(lab.json("threads"), lab.json("threads without"));
}
