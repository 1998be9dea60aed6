//! Scripts and builds, told in the commands that their authors wrote.

use std::collections::BTreeSet;
use std::time::Instant;

use offtrace_tests::{Lab, live_lab, number, row, rows, shared_lab};
use serde_json::Value;

use crate::hangs::{findings, only};

#[test]
fn the_shortest_processes_have_their_command_lines_masked() {
    let lab = shared_lab!();
    lab.record("-- sh -c 'for n in $(seq 500); do /bin/true ./item$n --token=hunter$n; done'");
    let processes = lab.json("processes");
    let line = |row: &&Value| row["title"].as_str().unwrap_or_default().to_owned();
    let lines = BTreeSet::from_iter(rows(&processes, "comm", "true").iter().map(line));
    assert_eq!(lines, (1..=500).map(|n| format!("/bin/true ./item{n} --token=***")).collect());
}

#[test]
fn many_small_steps_add_up_and_one_run_for_all_items_is_healthy() {
    let lab = live_lab!();
    lab.write("each.sh", "for n in $(seq 600); do cut -d, -f1 each.sh; done >/dev/null");
    lab.write("all.sh", "seq 600 | cut -d, -f1 >/dev/null");
    lab.record("-o all.trace -- sh all.sh");
    assert_eq!(lab.json("summary all.trace")["findings"], Value::Array(Vec::new()));
    lab.record("-- sh each.sh");
    only(&lab, "many-steps", &["`cut` ran 600 times, one after another", "each.sh"]);
    assert_eq!(number(row(&lab.json("top --by program"), "program", "cut"), "count"), 600);
    assert_eq!(lab.json("diff all.trace offcpu.trace --by program")[0]["program"], "cut");
}

fn wall_time(lab: &Lab, line: &str) -> u64 {
    let began = Instant::now();
    lab.run(line).ok();
    began.elapsed().as_nanos() as u64
}

/// `fetch.sh` sleeps and computes, and the other chain sets the time once that is gone.
#[test]
fn a_build_without_a_step_or_with_a_faster_one_takes_as_long_as_predicted() {
    let lab = live_lab!("make", "ninja");
    lab.write("fetch.sh", "[ $PART = 0 ] && exit; sleep 0.$((2 * PART)); perl -e \"1 while (times)[0] + (times)[1] < 0.$PART\"");
    lab.write("Makefile", "all: code docs ; sleep 0.1\nfetch: ; sh fetch.sh\ncode: fetch ; sleep 0.2\ndocs: ; sleep 0.3\n");
    lab.write(
        "build.ninja",
        "rule run\n command = $line\nbuild fetch: run\n line = sh fetch.sh\nbuild code: run fetch\n line = sleep 0.2\n\
         build docs: run\n line = sleep 0.3\nbuild all: run code docs\n line = sleep 0.1\n",
    );
    for build in ["make -sj4", "ninja -j4"] {
        let line = |part| format!("env -u MAKEFLAGS PART={part} {build}");
        lab.record(&format!("-- {}", line(2)));
        assert!(lab.analyze("").ok().prose().contains("in fetch.sh"));
        assert_eq!(findings(&lab), [] as [Value; 0]);
        let faster = lab.json("what-if --remove fetch.sh --by 50%");
        lab.assert_time(number(&faster, "predicted_ns"), wall_time(&lab, &line(1)), 10.0);
        // `docs` ended before `code` began, so the trace cannot tell that it is no prerequisite.
        let (removed, truth) = (lab.json("what-if --remove fetch.sh"), wall_time(&lab, &line(0)));
        assert!((number(&removed, "at_best_ns")..number(&removed, "at_worst_ns")).contains(&truth));
        let in_order = wall_time(&lab, &line(0).replace("-sj4", "-sj1").replace("-j4", "-j1"));
        lab.assert_time(number(&removed, "at_worst_ns"), in_order, 10.0);
        lab.analyze("what-if --remove fecth.sh").refuses(1, "fecth.sh");
    }
}
