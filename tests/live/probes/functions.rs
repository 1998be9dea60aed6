//! A function's probes see each of its calls from start to end, or are refused.

use offtrace_tests::{Lab, shared_lab};

use super::{events, marks, rows};

fn span(function: &str) -> String {
    format!("--span {function}={function},{function}%return")
}

#[track_caller]
fn assert_refused(lab: &Lab, function: &str, cause: &str) {
    lab.run(&format!("record {} -- ./exits", span(function))).refuses(125, cause);
}

#[test]
fn a_span_ends_after_its_wait_however_the_function_leaves() {
    let lab = shared_lab!();
    let functions = [
        "into_library",
        "into_shared",
        "pointed_into_private",
        "switches",
        "has_cold_part",
        "cloned",
    ];
    for flags in ["-g", "-fno-pie -no-pie"] {
        lab.compile_as("exits", "exits", flags);
        lab.record(&format!("{} -- ./exits", functions.map(span).join(" ")));
        let events = events(&lab, "offcpu.trace");
        for (index, function) in (0..).zip(functions) {
            assert_eq!(marks(&events, index), ["()".repeat(10)], "{function} {flags}");
            assert!(!rows(&events, index)[0].contains("()"), "{function} {flags}");
        }
        assert_refused(&lab, "pointed_into_shared", "tail call");
        assert_refused(&lab, "pointed_into_pointer", "tail call");
    }
}

#[test]
fn a_function_whose_calls_would_be_miscounted_is_refused_with_a_cure_that_works() {
    let lab = shared_lab!();
    for flags in ["-g", "-gdwarf-4 -gz", "-g -flto"] {
        lab.compile_as("exits", "exits", flags);
        assert_refused(&lab, "partly_inlined", "inlined into round_of_calls");
    }
    lab.compile("exits");
    assert_refused(&lab, "wholly_inlined", "nothing calls its code");
    assert_refused(&lab, "lock_table", "shares its code with unlock_table");
    assert_refused(&lab, "loops", "jumps back");
    assert_refused(&lab, "indirect", "IFUNC");
    assert_refused(&lab, "split", "mark split.part.0");
    lab.record(&format!("{} {} -- ./exits", span("split.part.0"), span("chosen")));
    let events = events(&lab, "offcpu.trace");
    assert_eq!([marks(&events, 0), marks(&events, 1)], [["()".repeat(10)], ["()".repeat(10)]]);
}

#[test]
fn a_program_that_switches_stacks_inside_a_tail_call_is_unharmed() {
    let lab = shared_lab!();
    lab.compile("fibers");
    assert_eq!(lab.record(&format!("{} -- ./fibers", span("take_turns"))).truth("calls"), 10);
    assert_eq!(marks(&events(&lab, "offcpu.trace"), 0), [format!("(({}", ")(".repeat(10))]);
}

#[test]
fn every_version_of_a_symbol_is_probed() {
    let lab = shared_lab!();
    lab.compile("plugin");
    for flags in ["", "-s"] {
        super::files::compile_library(&lab, "work.so", flags);
        lab.record("--span call=work@work.so,work%return@work.so -- ./plugin ./work.so");
        assert_eq!(marks(&events(&lab, "offcpu.trace"), 0), ["()".repeat(10)], "{flags}");
    }
}
