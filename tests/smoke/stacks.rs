//! Stacks are whole, named, and weigh what the workload says.

use offtrace_tests::{MS, live_lab, number, row, rows, wire};

const PHASES: [&str; 3] = ["wait_for_timer", "wait_for_poll", "wait_for_pipe"];

#[test]
fn time_by_function_is_what_the_program_measured() {
    let lab = live_lab!();
    for hops in [0, 1] {
        lab.compile("phases");
        let run = lab.record(&format!("-- ./phases {hops}"));
        std::fs::remove_file(lab.path("phases")).unwrap();

        let (folded, functions) = (lab.folded("--strict"), lab.json("top --by function -n 0"));
        for phase in PHASES {
            let frames = folded.heaviest(phase);
            assert_eq!(frames[..5], ["phases", "main", "run_rounds", "timed", phase]);
            assert!(
                frames.iter().any(|frame| frame.contains("sys_")),
                "no kernel part in {frames:?}"
            );
            lab.assert_time(folded.time(phase), run.truth(phase), 2.0);
            lab.assert_time(
                number(row(&functions, "function", phase), "total_ns"),
                run.truth(phase),
                2.0,
            );
        }
    }
}

for_each_capture!(stack_memory_never_reaches_the_trace);
fn stack_memory_never_reaches_the_trace(capture: &str) {
    let lab = live_lab!();
    lab.compile("phases");
    lab.record(&format!("{capture} --waker-stacks -- ./phases"));
    let trace = lab.read("offcpu.trace");
    assert!(wire::contains(&trace, b"wait_for_pipe"));
    // Any eight bytes of it could pass for an address.
    for part in b"s3cr3t-0n-st4ck!".windows(6) {
        assert!(!wire::contains(&trace, part));
    }
}

for_each_capture!(short_lives_libraries_and_every_kind_of_binary_get_their_names);
fn short_lives_libraries_and_every_kind_of_binary_get_their_names(capture: &str) {
    let lab = live_lab!();
    lab.compile("family");
    lab.compile_as("nap", "plugin.so", "-shared -fPIC -DNAP=plugin_nap");
    lab.compile_as("nap", "fixed", "-no-pie -fno-pie -DNAP=fixed_nap");
    lab.compile_as("nap", "static", "-static -DNAP=static_nap");
    lab.record(&format!("{capture} -- ./family ./plugin.so ./fixed ./static"));

    let folded = lab.folded("--strict");
    assert!(folded.time("family;main;child_nap") >= 30 * 19 * MS, "{folded:#?}");
    for function in ["plugin_nap", "fixed_nap", "static_nap"] {
        assert_eq!(folded.heaviest(function)[..3], ["static", "main", function]);
        assert!(folded.time(function) >= 19 * MS, "{function}");
    }
    let processes = lab.json("processes");
    assert_eq!(rows(&processes, "depth", 1).len(), 30);
    assert_eq!(row(&processes, "depth", 0)["comm"], "static");
    for child in rows(&processes, "depth", 1) {
        assert!(child["exited"] == true && number(child, "lifetime_ns") >= 20 * MS, "{child}");
    }

    lab.record(&format!("{capture} --no-children -- ./family ./plugin.so ./fixed"));
    assert_eq!(lab.json("processes").as_array().unwrap().len(), 1);
}

#[test]
fn rust_and_cpp_names_are_demangled() {
    let lab = live_lab!();
    let workloads = offtrace_tests::repository().join("tests/workloads");
    offtrace_tests::Run::of(lab.command("c++ -O2 -o cpp").arg(workloads.join("inlined.cpp"))).ok();
    offtrace_tests::Run::of(lab.command("rustc -O -o rust").arg(workloads.join("inlined.rs"))).ok();
    lab.record("-- sh -c './cpp; ./rust'");
    let folded = lab.folded("");
    assert!(folded.time("cpp;main;store::Table<int>::flush") >= 19 * MS, "{folded:#?}");
    assert!(folded.time("rust;inlined::main;inlined::store::flush") >= 19 * MS, "{folded:#?}");
}

#[test]
fn each_unwind_method_gives_what_it_promises() {
    let lab = live_lab!();
    lab.compile_as("phases", "phases", "-fno-omit-frame-pointer");
    let frames = |options: &str| {
        lab.record(&format!("{options} -- ./phases"));
        lab.folded("--reason sleep --comm phases").heaviest("phases")
    };
    // The C library keeps no frame pointers, so its callers may be skipped.
    assert!(frames("--unwind fp").contains(&"run_rounds".to_owned()));
    assert!(frames("--unwind none")[1].contains("sys_"));
    // Frame pointers continue where a small copy runs out.
    assert_eq!(frames("--stack-size 256")[1..5], ["main", "run_rounds", "timed", "wait_for_timer"]);

    // Without them, only a wait that lasts has the rest of its stack read.
    lab.compile("pingpong");
    lab.record("--stack-size 64 -- ./pingpong -n 2000 -s 1");
    assert_eq!(lab.folded("--reason pipe --max 1ms").heaviest("ping")[1], "[truncated]");
    assert_eq!(lab.folded("").heaviest("stall")[1..3], ["main", "stall"]);
    lab.analyze("folded --max 1ms").ok().says("record with --stack-size 64K");

    if cfg!(target_arch = "x86_64") {
        lab.compile("hard_stacks");
        lab.record("--stack-size 64K -- ./hard_stacks computed");
        let advice = lab.analyze("folded").ok().says("build it with frame pointers").stderr;
        assert!(!advice.contains("--stack-size"), "{advice}");
    }
}

#[test]
fn a_parent_that_waits_in_vfork_has_its_callers() {
    let lab = live_lab!();
    for flags in ["", "-fno-omit-frame-pointer"] {
        lab.compile_as("brief", "brief", flags);
        lab.record("-- ./brief vfork");
        let folded = lab.folded("--reason child");
        assert!(folded.time("brief;main;spawn") >= 30 * offtrace_tests::MS, "{folded:#?}");
    }
}
