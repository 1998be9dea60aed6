//! The choice of a capture, and what each must get right for every kind of target.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{MS, live_lab, number, row, rows, sum, wait_until};

use crate::CAPTURES;

const CONTAINER: &str = "unshare --pid --fork --mount-proc --kill-child";

#[test]
fn auto_takes_ebpf_and_otherwise_says_why_not() {
    let lab = live_lab!();
    let capture_is = |name: &str| assert_eq!(lab.json("info")["capture"], name);
    assert_eq!(lab.record("-- true").stderr.lines().count(), 1);
    capture_is("ebpf");
    assert_eq!(lab.record("--capture perf -- true").stderr.lines().count(), 1);
    capture_is("perf");
    assert!(lab.run("record --check").ok().stdout.contains("yes  capture with eBPF"));

    let no_btf = "unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf; exec \"$@\"' sh";
    let run = lab.run(&format!("{no_btf} record -- true")).ok().says("CONFIG_DEBUG_INFO_BTF");
    assert_eq!(run.stderr.lines().count(), 2);
    capture_is("perf");
    lab.run(&format!("{no_btf} record --capture ebpf -- touch started"))
        .refuses(125, "use --capture perf");
    assert!(!lab.path("started").exists());
    let check = lab.run(&format!("{no_btf} record --check")).ok().stdout;
    assert!(
        check.contains("NO   capture with eBPF: it needs a kernel with")
            && check.contains("yes  capture with perf"),
        "{check}"
    );
}

#[test]
fn ebpf_needs_neither_root_nor_tracefs() {
    let lab = live_lab!();
    fs::copy(offtrace_tests::binary("record"), lab.path("record")).unwrap();
    lab.run("chmod 777 .").ok();
    lab.compile("rivals");
    let capabilities = "--inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon";
    lab.run(&format!("setpriv --reuid 65534 {capabilities} ./record --capture ebpf -- ./rivals 0"))
        .ok();
    let waits = lab.json("longest -n 0 --comm sleeper --focus ^tick$ --state S");
    assert_eq!(
        waits.as_array().unwrap().iter().filter(|wait| wait["waker"] != "rivals").count(),
        100
    );
}

#[test]
fn nothing_stays_in_the_kernel_after_sigkill() {
    let lab = live_lab!("bpftool");
    let target = lab.start("sleep 60");
    let recorder =
        lab.start_recording(&format!("record --capture ebpf -p {}", target.pid()), "offcpu.trace");
    let details = lab.shell(&format!("cat /proc/{}/fdinfo/*", recorder.pid())).stdout;
    let object =
        |line: &str| line.split_once("_id:").map(|(kind, id)| format!("{kind} show id {id}"));
    let is_bpf =
        |query: &String| ["prog ", "map ", "link "].iter().any(|kind| query.starts_with(kind));
    let queries: Vec<String> = details.lines().filter_map(object).filter(is_bpf).collect();
    let count = || {
        queries
            .iter()
            .filter(|query| lab.shell(&format!("bpftool {query}")).code == Some(0))
            .count()
    };
    assert!(queries.len() >= 10 && count() == queries.len(), "{queries:?}");
    recorder.signal("KILL");
    recorder.finish();
    wait_until("the programs and maps are gone", || count() == 0);
}

#[test]
fn every_kind_of_target_has_true_times_and_wakers_on_the_host_and_in_a_container() {
    let lab = live_lab!();
    lab.compile("phases");
    let later = "timeout 60 sh await && exec ./phases";
    lab.write("await", "until [ -e offcpu.trace ]; do sleep 0.05; done");
    let attach = |flag| format!("rm -f offcpu.trace; ({later}) & record CAPTURE {flag} $!; wait");
    let mut scripts = vec![(CONTAINER, "record CAPTURE -a -- ./phases".to_owned())];
    for place in ["", CONTAINER] {
        scripts.extend(
            ["record CAPTURE -- ./phases".into(), attach("-p"), attach("-t")]
                .map(|script| (place, script)),
        );
    }
    for (capture, (place, script)) in
        CAPTURES.iter().flat_map(|of| scripts.iter().map(move |script| (of, script)))
    {
        let line = format!("{place} sh -c '{}; true'", script.replace("CAPTURE", capture));
        let run = lab.run(&line).ok();
        let folded = lab.folded("--strict");
        for phase in ["wait_for_timer", "wait_for_pipe"] {
            lab.assert_time(folded.time(&format!("main;{phase}")), run.truth(phase), 2.0);
        }
        let waker = |phase| {
            lab.json(&format!("top --by waker --state S --focus {phase}"))[0]["waker"].clone()
        };
        assert_eq!(waker("wait_for_timer"), "[timer]", "{line}");
        let threads = lab.json("threads");
        let partner = waker("wait_for_pipe");
        assert!(!partner.to_string().contains('['), "{line}: {partner}");
        assert_eq!(rows(&threads, "comm", partner).is_empty(), script.contains("-t"), "{line}");
    }
}

#[test]
fn the_waits_under_way_at_the_start_have_stacks() {
    let lab = live_lab!();
    lab.compile("crowd");
    // Each thread sleeps 3 ms at a time, so none could be read from /proc after the start.
    let mut target = lab.start("./crowd 20 0 3");
    let pid = target.ready();
    for capture in CAPTURES {
        lab.record(&format!("{capture} -p {pid} -d 50ms"));
        let folded = lab.folded("--no-estimate --until 3ms --state S");
        assert!(folded.time("stand_by") > 30 * MS, "{folded:#?}");
        assert_eq!(lab.folded("--no-estimate").time("[no stack]"), 0);
    }
}

#[test]
fn thousands_of_sleeping_threads_are_all_known_in_a_short_recording() {
    let lab = live_lab!();
    lab.compile("crowd");
    for capture in CAPTURES {
        let start =
            "sleep 60 | ./crowd 4000 >ready & until [ -s ready ]; do sleep 0.05; done; sleep 0.2";
        lab.run(&format!("{CONTAINER} sh -c '{start}; record {capture} -p $! -d 100ms; rm ready'"))
            .ok();
        let threads = lab.json("threads --strict");
        assert_eq!((threads.as_array().unwrap().len(), sum(&threads, "unknown_ns")), (4001, 0));
        assert_eq!(lab.folded("").time("stand_by"), 4000 * 100 * MS);
    }
}

#[test]
fn a_library_that_was_loaded_during_a_loss_has_its_names() {
    let lab = live_lab!();
    lab.compile("mappings");
    lab.compile_as("callers", "plugin", "-shared -fPIC -DPLUGIN=loaded_unseen");
    for (capture, file) in CAPTURES.into_iter().zip(["one", "other"]) {
        let mut target = lab.start("./mappings 5000 ./plugin");
        let line = format!("record {capture} --buffer-size 128K -o {file} -p {}", target.ready());
        let recorder = lab.start_recording(&line, file);
        recorder.signal("STOP");
        target.send_line();
        target.ready();
        recorder.signal("CONT");
        sleep(Duration::from_millis(200));
        target.finish().ok();
        recorder.finish().ok();
        let threads = lab.json(&format!("threads {file}"));
        assert!(number(row(&threads, "comm", "mappings"), "unknown_ns") > 0);
        // The first of the three sleeps may begin before the loss has ended.
        assert!(
            lab.folded(file).time("main;loaded_unseen;rest") >= 200 * MS,
            "{:#?}",
            lab.folded(file)
        );
    }
}

#[test]
fn the_stack_after_very_many_mappings_is_whole() {
    let lab = live_lab!();
    lab.compile("mappings");
    lab.shell("record -- ./mappings 60000 </dev/null").ok();
    assert!(lab.folded("--strict").time("mappings;main;rest") >= 300 * MS);
}
