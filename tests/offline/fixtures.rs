//! Replays the real traces in `fixtures/` against their expected outputs.

use std::fs;

use offtrace_tests::{Lab, assert_parts_add_up, repository};

fn check(fixture: &str, name: &str, arguments: &str) {
    let lab = Lab::default();
    lab.take_fixture(&format!("{fixture}.trace"), "offcpu.trace");
    let found = lab.analyze(arguments).ok().stdout;
    let path = repository().join(format!("fixtures/expected/{fixture}/{name}.txt"));
    if std::env::var_os("OFFTRACE_BLESS").is_some() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        return fs::write(path, found).unwrap();
    }
    let cure =
        "run `OFFTRACE_BLESS=1 cargo test -p offtrace-tests --test fixtures`, and read `git diff`";
    let expected =
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}; {cure}"));
    let difference =
        expected.lines().zip(found.lines()).find(|(expected, found)| expected != found);
    assert!(
        expected == found,
        "{path:?} differs, first in {difference:#?}; if that is meant, {cure}"
    );
}

/// One test for each expected file.
macro_rules! expect {
    ($($module:ident $fixture:literal { $($name:ident: $arguments:literal,)* })*) => {$(
        mod $module {$(
            #[test]
            fn $name() {
                super::check($fixture, stringify!($name), $arguments);
            }
        )*}
    )*};
}

expect! {
    shop "shop" {
        summary: "",
        folded: "folded",
        folded_untrimmed: "folded --no-trim --offsets --reason lock",
        folded_user: "folded -U --weight count",
        folded_kernel: "folded -K",
        folded_wakers: "folded --wakers --comm clerk",
        flamegraph: "flamegraph",
        top_stacks: "top -n 5",
        top_functions: "top --by function -n 12",
        top_threads: "top --by thread --format csv",
        top_reasons: "top --by reason --format json",
        top_objects: "top --by object",
        top_wakers: "top --by waker",
        longest: "longest -n 4 --from 0.2 --until 0.3",
        threads: "threads",
        threads_json: "threads --format json",
        histogram: "histogram",
        why: "why --comm clerk",
        summary_json: "summary --format json",
        path: "path",
        path_of_a_wait: "path -t 19 --at 0.1 --format json",
        folded_path: "folded --critical-path -U",
        top_holders: "top --by holder",
        info: "info",
        dump: "dump --from 0.1 --until 0.14",
    }
    family "family" {
        folded: "folded -U",
        processes: "processes",
        top_processes: "top --by process -n 3",
    }
    hang "hang" {
        summary: "",
        folded: "folded",
        longest: "longest --format json",
        threads: "threads",
    }
    reasons "reasons" {
        top_stacks: "top --min 1ms -U",
        top_reasons: "top --by reason",
        top_objects: "top --by object",
        top_wakers: "top --by waker",
    }
    rivals "rivals" {
        top_preemptors: "top --by preemptor",
        threads: "threads",
    }
    loss "loss" {
        summary: "",
        threads: "threads",
        info: "info --format json",
    }
    sites "sites" {
        top_objects: "top --by object",
    }
    running "running" {
        folded_wall: "folded --weight wall -U",
        top_on_cpu: "top --weight on-cpu --by function -n 8",
        threads: "threads",
        processes_window: "processes --from 0.2 --until 0.4 --format json",
    }
    nodejs "nodejs" {
        folded: "folded -U --focus placeOrder --min 1ms",
        summary: "",
    }
    python "python" {
        folded: "folded -U --focus place_order --min 1ms",
        summary: "",
    }
    dotnet "dotnet" {
        folded: "folded -U --focus PlaceOrder --min 10ms",
        summary: "",
    }
    jvm "jvm" {
        folded: "folded -U --focus placeOrder --min 10ms",
        summary: "",
    }
    linux_6_1 "linux-6.1" {
        top_stacks: "top --min 20ms",
    }
    linux_6_12 "linux-6.12" {
        top_stacks: "top --min 20ms",
    }
    linux_6_12_arm64 "linux-6.12-arm64" {
        top_stacks: "top --min 20ms",
    }
    hostile "hostile" {
        folded: "folded -U",
        threads: "threads --format csv",
    }
}

#[test]
fn the_four_parts_add_up_in_every_fixture() {
    let lab = Lab::default();
    let entries =
        fs::read_dir(repository().join("fixtures")).unwrap().map(|entry| entry.unwrap().path());
    let traces: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|end| end == "trace")).collect();
    assert!(traces.len() >= 7);
    for trace in traces {
        fs::copy(&trace, lab.path("offcpu.trace")).unwrap();
        assert_parts_add_up(&lab.json("threads"));
        assert_parts_add_up(&lab.json("threads --from 10ms --until 70ms"));
    }
}
