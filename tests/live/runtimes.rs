//! Python's and Java's frames are read from a running process, and are the runtime's own.

use offtrace_tests::{Lab, MS, Run, live_lab, number, row, shared_lab, wire};

use crate::findings::findings;
use crate::{CAPTURES, OWN_TMP};

/// Debian's is stripped.
pub const PYTHONS: [&str; 6] =
    ["python3.9", "python3.10", "/usr/bin/python3", "python3.12", "python3.13", "python3.14"];
const JAVAS: [&str; 3] = ["java", "java21", "java25"];

/// Attaches to a workload once it is ready, and lets it go on.
fn attach(lab: &Lab, capture: &str, command: &str, before: impl FnOnce(u32)) -> Run {
    let mut target = lab.start(command);
    let pid = target.ready();
    before(pid);
    let _ = std::fs::remove_file(lab.path("offcpu.trace"));
    let recorder = lab.start_recording(&format!("record {capture} -p {pid}"), "offcpu.trace");
    let run = target.finish().ok();
    recorder.finish().ok();
    run
}

/// The stack that a thread waited longest in.
fn stack_of(lab: &Lab, thread: &str, options: &str) -> Vec<String> {
    lab.folded(&format!("-U --comm ^{thread}$ {options}")).heaviest(thread)
}

#[test]
fn python_frames_are_those_of_its_own_tracebacks() {
    let lab = live_lab!("pythons");
    lab.take("workloads/frames.py");
    for (python, capture) in PYTHONS.into_iter().zip(CAPTURES.into_iter().cycle()) {
        let run = attach(&lab, capture, &format!("{python} frames.py"), drop);
        let truths = String::from_utf8(lab.read("truth")).unwrap();
        assert!(truths.lines().count() >= 2, "{python}: {truths}");
        for line in truths.lines() {
            let (thread, truth) = line.split_once(';').unwrap();
            let stack = stack_of(&lab, thread, "--lines");
            // A traceback has no class names.
            let interpreted = stack.iter().filter(|frame| frame.contains(".py:"));
            let interpreted = interpreted.map(|frame| {
                let (name, line) = frame.split_once(' ').unwrap();
                format!("{} {line}", name.rsplit('.').next().unwrap())
            });
            assert_eq!(Vec::from_iter(interpreted).join(";"), truth, "{python}: {stack:#?}");
            assert_ne!(stack[1], "[truncated]", "{python}");
        }

        let stack = stack_of(&lab, "shelf", "");
        let place = |name: &str| stack.iter().position(|frame| frame.ends_with(name));
        // Only a stripped interpreter has no name for the C function between these two.
        if let Some(sorted) = place("builtin_sorted").filter(|_| python != PYTHONS[2]) {
            assert!((place("__init__")..place("weigh")).contains(&Some(sorted)), "{stack:#?}");
        } else {
            assert!(place("weigh") > place("__init__").map(|at| at + 2), "{python}: {stack:#?}");
        }
        assert_eq!(lab.json("top --by reason --comm shelf")[0]["reason"], "condition", "{python}");

        let folded = lab.folded("");
        assert!(folded.time("in_worker") >= 500 * MS, "{python}: {folded:#?}");
        for caller in ["fetch_price", "fetch_stock"] {
            lab.assert_time(folded.time(caller), run.truth(caller), 15.0);
        }
        let own = lab.folded("--no-estimate").time("fetch_price");
        assert!(own > run.truth("fetch_price") * 2 / 3, "{python}: {own}");
        assert!(!wire::contains(&lab.read("offcpu.trace"), b"hunter2"));
    }
}

#[test]
fn python_in_a_container_has_its_frames_and_a_cycle_of_them_is_truncated() {
    let lab = live_lab!("pythons");
    lab.take("workloads/frames.py");
    let mut target = lab.start("unshare --pid --fork --mount-proc python3.10 frames.py cycle");
    target.ready();
    lab.record(&format!("-d 0.3 -p {}", target.pid()));
    target.finish().ok();
    assert!(stack_of(&lab, "shelf", "").contains(&"weigh".to_owned()));
    let stack = stack_of(&lab, "knot", "");
    assert_eq!(stack[1], "[truncated]");
    assert_eq!(stack.iter().filter(|frame| *frame == "tie_a_knot").count(), 1, "{stack:#?}");
}

#[test]
fn python_keeps_its_frames_in_a_subinterpreter_beside_a_jvm_and_without_the_gil() {
    let lab = shared_lab!("pythons", "jcmd");
    let nap = "import time\ndef nap():\n  time.sleep(0.3)\n";
    let inner = format!(
        "import _interpreters as all\ndef host():\n  all.run_string(all.create(), {nap:?} + 'nap()')\nhost()"
    );
    let jvm = format!(
        "{nap}from ctypes import *\nimport sys\nversion, out = (c_int * 6)(0x10008), (c_void_p * 2)()\n\
        CDLL(sys.argv[1]).JNI_CreateJavaVM(out, byref(out, 8), version)\nnap()"
    );
    let second = format!("{nap}import threading\nthreading.Thread(target=nap).start()");
    let library = lab
        .shell("realpath $(dirname $(realpath $(command -v java)))/../lib/server/libjvm.so")
        .ok()
        .stdout;
    for (python, script, frame) in [
        ("python3.13", inner, "nap (<"),
        ("python3.12", jvm, "nap (job.py:3)"),
        ("python3.14t", second, "nap (job.py:3)"),
    ] {
        lab.write("job.py", script);
        lab.record(&format!("-- {OWN_TMP} {python} job.py {}", library.trim()));
        let stacks = lab.analyze("folded --lines --reason sleep --min 290ms").ok().stdout;
        assert!(stacks.contains(frame), "{python}: {stacks}");
    }
}

#[test]
fn a_python_of_an_unknown_version_has_native_frames_and_a_warning() {
    let lab = shared_lab!();
    lab.write(
        "python.c",
        "#include <unistd.h>\n\
         const unsigned long Py_Version = 0x036300f0; char _PyRuntime[999]; void Py_GetVersion(void) {}\n\
         __attribute__((noipa)) int _PyEval_EvalFrameDefault(void) { return usleep(300000) + 1; }\n\
         int main(void) { return _PyEval_EvalFrameDefault() - 1; }",
    );
    lab.run("cc -O2 -rdynamic -o python python.c").ok();
    lab.record("-- ./python");
    assert!(lab.folded("").time("python;main;_PyEval_EvalFrameDefault") >= 299 * MS);
    lab.analyze("folded").ok().says("does not know this version");
}

#[test]
fn the_holder_of_the_gil_is_named_with_what_it_runs() {
    let lab = live_lab!("pythons");
    let script = "import threading, time\n\
        def add_up(): sum(range(40_000_000))\n\
        def crunch(): time.sleep(0.2); add_up(); time.sleep(0.05)\n\
        cruncher = threading.Thread(target=crunch); cruncher.start()\n\
        while cruncher.is_alive(): time.sleep(0.01)";
    lab.write("hog.py", script);
    for (python, capture) in [PYTHONS[2], PYTHONS[5]].into_iter().zip(CAPTURES) {
        lab.record(&format!("{capture} -- {python} hog.py"));
        let first = &findings(&lab)[0];
        assert_eq!(first["kind"], "gil", "{first}");
        assert!(first["text"].to_string().contains("crunch → add_up"), "{first}");
    }
}

#[test]
fn java_frames_are_those_of_jstack_and_only_a_collection_is_gc() {
    let lab = live_lab!("jcmd", "java21");
    lab.take("workloads/Frames.java");
    lab.run("javac Frames.java").ok();
    for (java, capture) in JAVAS.into_iter().zip(CAPTURES.into_iter().cycle()) {
        let mut dump = String::new();
        let command = format!("{OWN_TMP} {java} -Xbatch -XX:+UseG1GC Frames");
        let run = attach(&lab, capture, &command, |pid| {
            dump = lab.run(&format!("nsenter --mount --target {pid} jstack {pid}")).ok().stdout;
        });
        for thread in ["compiled", "initializer", "pool-1-thread-1"] {
            let block = dump.split("\n\"").find(|block| block.starts_with(thread)).unwrap();
            let methods =
                block.lines().filter_map(|line| line.strip_prefix("\tat ")?.split('(').next());
            // jstack leaves out the methods that the library marks as hidden.
            let is_shown = |name: &&str| !name.contains("$$Lambda") && !name.ends_with(".runWith");
            let stack = stack_of(&lab, thread, "");
            let is_java =
                |name: &&str| ["Frames", "java.", "jdk."].iter().any(|of| name.starts_with(of));
            let ours = stack.iter().map(String::as_str).filter(is_java).filter(is_shown).rev();
            assert_eq!(Vec::from_iter(ours), Vec::from_iter(methods.filter(is_shown)), "{java}");
            assert_ne!(stack[1], "[truncated]", "{java}: {stack:#?}");
        }
        assert_eq!(lab.json("top --by reason --comm pool-1")[0]["reason"], "idle");
        let reasons = lab.json("top --by reason --comm bystander");
        let stopped = number(row(&reasons, "reason", "gc"), "total_ns");
        assert!(
            (run.truth("paused") / 2..run.truth("paused") * 5 / 4).contains(&stopped),
            "{reasons}"
        );

        attach(&lab, capture, &format!("{command} dump"), drop);
        assert!(lab.folded("--comm bystander").time("SafepointSynchronize::block") > 0);
        assert_eq!(lab.folded("--comm bystander").time("[gc pause]"), 0);
    }
}

#[test]
fn a_java_method_does_not_get_the_name_of_an_unloaded_one_at_its_address() {
    let lab = shared_lab!("jcmd", "java21");
    lab.take("workloads/Tenants.java");
    lab.run("javac Tenants.java").ok();
    for java in JAVAS {
        lab.record(&format!("-- {java} -XX:-UsePerfData -XX:+UseSerialGC Tenants"));
        let folded = lab.folded("--no-estimate --weight count --min 79ms --focus JVM_Sleep");
        let waits = |number| -> u64 {
            folded.through(&format!("Tenant{number}.call")).map(|(_, count)| count).sum()
        };
        let waits = Vec::from_iter((10..30).map(waits));
        // A recorder that is short of CPU can come too late to read a wait.
        assert!(waits.iter().all(|&count| count <= 1), "{java}: {waits:?}");
        assert!(waits.iter().sum::<u64>() >= 15, "{java}: {waits:?}");
    }
}
