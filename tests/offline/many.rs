//! Several traces at once, from different hosts and architectures.

use offtrace_tests::{Lab, VIEWS, number, row, sum, wire};

#[test]
fn a_folder_of_traces_is_summed_with_its_threads_kept_apart() {
    let lab = Lab::default();
    std::fs::create_dir(lab.path("fleet")).unwrap();
    lab.take_fixture("linux-6.12-arm64.trace", "arm");
    lab.take_fixture("linux-6.12.trace", "fleet/x86");
    lab.write("fleet/notes.txt", "not a trace");
    let run = offtrace_tests::synthetic::simulate(&mut fastrand::Rng::with_seed(1), 300);
    lab.write("fleet/simulated", offtrace_tests::synthetic::to_trace(&run.events, run.end));
    lab.write("fleet/arm.gz", crate::gzip(&lab.read("arm")));

    let alone =
        ["arm", "fleet/x86", "fleet/simulated"].map(|file| lab.json(&format!("threads {file}")));
    let count = |threads: &serde_json::Value| threads.as_array().unwrap().len();
    assert_eq!(count(&lab.json("threads fleet --strict")), alone.iter().map(count).sum::<usize>());
    let [arm, x86, simulated] = alone.map(|threads| sum(&threads, "off_cpu_ns"));
    let hosts = lab.json("top --by host fleet");
    assert_eq!(
        ["example", "simulated"].map(|host| number(row(&hosts, "host", host), "total_ns")),
        [arm + x86, simulated]
    );

    for view in VIEWS.into_iter().chain(["info", "dump", "report -o -"]) {
        assert_ne!(lab.analyze(&format!("{view} fleet")).ok().stdout, "");
    }
    std::fs::create_dir(lab.path("empty")).unwrap();
    lab.analyze("top empty").refuses(1, "without traces");
}

/// A recording of several segments as `offcpu.trace`, and as the parts `early` and `late`.
fn parted() -> Lab {
    let lab = Lab::default();
    lab.take_fixture("segments.trace", "offcpu.trace");
    let chunks = wire::split(&lab.read("offcpu.trace"));
    let border = chunks.iter().rposition(wire::RawChunk::opens_segment).unwrap();
    lab.write("early", wire::join(&chunks[..border]));
    lab.write("late", wire::join(&chunks[border..]));
    lab
}

#[test]
fn a_copy_that_was_taken_early_takes_nothing_from_the_whole_trace() {
    let lab = Lab::default();
    lab.take_fixture("shop.trace", "offcpu.trace");
    let chunks = wire::split(&lab.read("offcpu.trace"));
    assert!(chunks.len() > 2);
    for count in 1..chunks.len() {
        lab.write("copy", wire::join(&chunks[..count]));
        for files in ["copy offcpu.trace", "offcpu.trace copy"] {
            assert_eq!(lab.json(&format!("top {files}")), lab.json("top"), "{files}, {count}");
        }
    }
}

#[test]
fn parts_that_are_concatenated_out_of_order_are_not_whole() {
    let lab = parted();
    lab.take_fixture("shop.trace", "other");
    assert_eq!(lab.json("threads late early"), lab.json("threads"));
    for order in [&["late", "early"][..], &["early", "other", "late"]] {
        lab.write("joined", order.iter().flat_map(|part| lab.read(part)).collect::<Vec<u8>>());
        lab.analyze("threads joined --strict").exits(3).says("out of order");
    }
    lab.write("joined", [lab.read("offcpu.trace"), lab.read("offcpu.trace")].concat());
    assert_eq!(lab.json("threads joined --strict"), lab.json("threads"));
}

#[test]
fn a_recording_that_the_time_filters_leave_out_is_mentioned() {
    let lab = parted();
    lab.take_fixture("hang.trace", "other");
    lab.analyze("top offcpu.trace other --from 1ms --until 100ms").ok().says("1 of 2 recordings");
}

#[test]
fn a_damaged_gzip_file_is_read_as_far_as_it_goes() {
    let lab = parted();
    let whole = crate::gzip(&lab.read("offcpu.trace"));
    lab.write("padded", [&whole[..], &[0; 512]].concat());
    assert_eq!(lab.json("threads padded --strict"), lab.json("threads"));
    let mut broken = crate::gzip(&lab.read("late"));
    broken[10] |= 0b110; // A kind of block that does not exist.
    lab.write("broken", [crate::gzip(&lab.read("early")), broken].concat());
    assert_eq!(lab.json("threads broken"), lab.json("threads early"));
}
