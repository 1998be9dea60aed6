//! Several traces at once, from different hosts and architectures.

use std::io::Write;

use offtrace_tests::{Lab, number, row, sum};

#[test]
fn a_folder_of_traces_is_summed_with_its_threads_kept_apart() {
    let lab = Lab::default();
    std::fs::create_dir(lab.path("fleet")).unwrap();
    lab.take_fixture("linux-6.12-arm64.trace", "arm");
    lab.take_fixture("linux-6.12.trace", "fleet/x86");
    lab.write("fleet/notes.txt", "not a trace");
    let run = offtrace_tests::synthetic::simulate(&mut fastrand::Rng::with_seed(1), 300);
    lab.write("fleet/simulated", offtrace_tests::synthetic::to_trace(&run.events, run.end));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&lab.read("arm")).unwrap();
    lab.write("fleet/arm.gz", gzip.finish().unwrap());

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

    for view in [
        "",
        "folded",
        "flamegraph",
        "longest",
        "processes",
        "histogram",
        "why",
        "info",
        "dump",
        "report -o -",
    ] {
        assert_ne!(lab.analyze(&format!("{view} fleet")).ok().stdout, "");
    }
    std::fs::create_dir(lab.path("empty")).unwrap();
    lab.analyze("top empty").refuses(1, "without traces");
}
