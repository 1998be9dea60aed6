//! The manual's commands, run as they are written.

use offtrace_tests::{Lab, live_lab, manual, shared_lab};

/// Runs the commands of a page, for a program that is started with `line`, and returns what they print.
fn follow(lab: &Lab, page: &str, line: &str) -> String {
    let target = lab.start(line);
    let pid = target.pid();
    std::thread::sleep(std::time::Duration::from_millis(300));
    // This is root already, and need not wait as long as a reader would.
    let script =
        manual::blocks(page, "", "sh")[0].replace("sudo ", "").replace("1234", &pid.to_string());
    let run = lab.shell(&format!("exec 2>&1; {}", script.replace("-d 10s", "-d 1s")));
    assert_eq!(run.code, Some(0), "{page}:\n{}", run.stdout);
    run.prose()
}

#[track_caller]
fn assert_says(output: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(output.contains(phrase), "no {phrase:?} in {output}"));
}

#[test]
fn the_page_on_hangs_finds_a_deadlock() {
    let lab = shared_lab!();
    lab.compile("stalls");
    let output =
        follow(&lab, "docs/it-hangs.md", "bash -c 'exec ./stalls 0 deadlock < <(echo; exec cat)'");
    assert_says(&output, &["1. [deadlock]", "by holder"]);
}

#[test]
fn the_page_on_slowness_finds_the_holder_of_a_lock() {
    let lab = live_lab!();
    lab.compile("shop");
    let output = follow(&lab, "docs/it-is-slow.md", "./shop 2 100000");
    assert_says(&output, &["1. [lock]", "call_the_bank", "The critical path of"]);
    assert!(lab.path("incident.html").exists());
}

#[test]
fn the_page_on_rare_stalls_catches_one() {
    let lab = live_lab!();
    lab.compile("stalls");
    let mut target = lab.start("./stalls 300 lock");
    let pid = target.ready().to_string();
    let [record, analyses @ ..] = &manual::commands("docs/it-is-slow-sometimes.md")[..] else {
        panic!()
    };
    let recorder = lab.start(&record.replace("sudo ", "").replace("1234", &pid));
    // The recorder is past its start, and the stall has a past.
    std::thread::sleep(std::time::Duration::from_secs(2));
    target.send_line();
    offtrace_tests::wait_until("a dump", || lab.path("offcpu.trace.000001").exists());
    recorder.signal("INT");
    recorder.finish().ok();
    let output = lab.shell(&analyses.join("\n")).ok().stdout;
    assert_says(&output, &["The trigger wait=200ms fired", "hold_table", "the slowest"]);
}

#[test]
fn the_page_on_builds_finds_the_longest_chain() {
    let lab = live_lab!("make");
    lab.shell("for step in compile_parser build_docs; do cp /bin/sleep $step; done").ok();
    lab.write(
        "Makefile",
        "all: code docs ; sleep 0.1\ncode: ; ./compile_parser 0.4\ndocs: ; ./build_docs 0.1\n",
    );
    let output = follow(&lab, "docs/the-build-is-slow.md", "true");
    assert_says(
        &output,
        &["The critical path that set the wall time", "compile_parser (", "would take"],
    );
}

#[test]
fn the_page_on_regressions_finds_the_slower_call() {
    let lab = live_lab!();
    lab.compile("requests");
    for (build, micros) in [("old", 100), ("new", 600)] {
        lab.shell(&format!("mkdir {build}; printf '#!/bin/sh\\nexec ./requests 0 {micros}' >{build}/benchmark; chmod +x {build}/benchmark")).ok();
    }
    let [first, gate] = &manual::blocks("docs/it-got-slower.md", "", "sh")[..] else { panic!() };
    assert_says(&lab.shell(&first.replace("sudo ", "")).ok().stdout, &["query_backend"]);
    lab.shell(gate).exits(4).says("query_backend");
    lab.analyze("diff runs/old runs/new --metric span --comm worker --fail-above 10%")
        .exits(4)
        .says("spans of worker-*");
    lab.analyze("diff runs/new runs/old --metric mean --focus query_backend --fail-above 10%").ok();
    lab.analyze("diff runs/old runs/old --fail-above 0").ok();
    lab.analyze("diff before.trace runs/old --fail-above 50%").ok();
    lab.run("record -o runs/old/4.trace -- sh -c 'old/benchmark; exit 7'");
    lab.analyze("diff runs/new runs/old --fail-above 20%").exits(5).says("exited with status 7");
}

/// Those of the other pages need a reader's own programs and files, so only their usage is checked.
#[test]
fn no_page_has_a_command_of_wrong_usage() {
    let lab = shared_lab!();
    let pages = lab
        .shell(&format!("cd {}; ls README.md docs/*.md", offtrace_tests::repository().display()));
    let lines = pages.ok().stdout.lines().flat_map(manual::commands).collect::<Vec<_>>();
    let programs = regex::Regex::new(r"(?:^|[ /])((?:offtrace|record|analyze) [^|#]*)").unwrap();
    let mut checked = 0;
    for line in lines.iter().filter(|line| !line.contains("cargo ") && !line.starts_with("perf ")) {
        for found in programs.captures_iter(line.split(" #").next().unwrap()) {
            // Clap checks each option before it gets to this one.
            let options = found[1].split(" -- ").next().unwrap();
            let run = lab.shell(&format!("POSTMASTER=1 build=old run=1; {options} --help"));
            assert_eq!(run.code, Some(0), "{line}: {}", run.stderr);
            checked += 1;
        }
    }
    assert!(checked > 40, "{checked}");
}
